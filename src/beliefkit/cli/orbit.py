"""`beliefkit orbit`."""

import json
import math
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from beliefkit.cli import options, printable
from beliefkit.cli.listing import Output, write_text
from beliefkit.errors import ModelError

if TYPE_CHECKING:
    from numpy import datetime64

    from beliefkit.space.formats.catalogue import ElementSet


def _option(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


def orbit(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Observations, as CCSDS TDM, CSV, SP3 or IOD.")
    ],
    station: Annotated[
        str | None,
        typer.Option(metavar="FILE|LAT,LON,HEIGHT", help="A list of stations, or degrees north and east and metres."),
    ] = None,
    earth_orientation: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An IERS table, in place of the installed one.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="The result's time. By default the last reading's.")
    ] = None,
    output: Output = None,
    residuals: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the residuals as CSV too.")] = None,
    opm: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the result as a CCSDS OPM too.")] = None,
    oem: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an OEM from the result's time on.")] = None,
    days: Annotated[float, typer.Option(min=0.01, max=60, help="The span of the OEM, at a state a minute.")] = 1.0,
    report: options.Report = None,
    prior: Annotated[Path | None, _option("Prior", "FILE", "TLEs, OMMs or an earlier result. Optional.")] = None,
    object_name: Annotated[
        str | None, _option("Prior", "NAME", "The name or number to take. By default the readings'.", "--object")
    ] = None,
    state: Annotated[str | None, _option("Prior", "X,Y,Z,VX,VY,VZ", "Or a state, in GCRS, metres and seconds.")] = None,
    epoch: Annotated[str | None, _option("Prior", "TIME", "The time of --state, UTC.")] = None,
    position_std: Annotated[float | None, _option("Prior", "M", "On each axis. By default 10,000.")] = None,
    velocity_std: Annotated[float | None, _option("Prior", "M/S", "By default that times the mean motion.")] = None,
    noise_density: Annotated[float | None, _option("Prior", "M2/S3", "Process noise. By default it is chosen.")] = None,
    angle_noise: Annotated[float | None, _option("Sensors", "ARCSEC", "By default 1, or 72 for az/el.")] = None,
    range_noise: Annotated[float | None, _option("Sensors", "M", "By default 20.")] = None,
    range_rate_noise: Annotated[float | None, _option("Sensors", "M/S", "By default it is estimated.")] = None,
    position_noise: Annotated[
        float | None, _option("Sensors", "M", "On each axis. By default it is estimated.")
    ] = None,
    angle_bias_std: Annotated[
        float | None, _option("Sensors", "ARCSEC", "By default the noise, or 0 for az/el.")
    ] = None,
    range_bias_std: Annotated[float | None, _option("Sensors", "M", "Estimate each station's range bias.")] = None,
    range_offset: Annotated[float, _option("Sensors", "M", "A known excess in every range.")] = 0.0,
    range_is: Annotated[
        Literal["one-way", "round-trip"] | None,
        _option("Sensors", None, "Needed for a TDM's ranges. A CSV's are one-way by default."),
    ] = None,
    time_shift: Annotated[float, _option("Sensors", "SECONDS", "Add this to every time tag.")] = 0.0,
    aberration: Annotated[
        bool, _option("Sensors", None, "Annual aberration is left in RA/dec.", "--aberration")
    ] = False,
    refraction: Annotated[
        Literal["radio", "optical", "none"], _option("Sensors", None, "In elevations and ranges.")
    ] = "radio",
    target: Annotated[str | None, _option("Sensors", "NAME", "Use only this satellite's readings.")] = None,
) -> None:
    """Fit an orbit to observations, and write it with its covariance and residuals as JSON."""
    options.check_outputs([*files, station, earth_orientation, prior], output, residuals, opm, oem, report)
    if (prior and state) or (state is None) != (epoch is None):
        raise ModelError("give either --prior FILE, or --state with --epoch, or neither")
    if not (prior or state) and (position_std, velocity_std) != (None, None):
        raise ModelError("--position-std and --velocity-std are those of a prior. For fixes, use --position-noise")

    import numpy as np

    from beliefkit import space
    from beliefkit.space.earth.times import shifted, utc
    from beliefkit.space.formats.results import is_orbit, orbit_record, residual_columns

    earth = space.read_earth_orientation(earth_orientation) if earth_orientation else None
    seen = _picked(space.Observations.joined(space.read_observations(file, range_is, earth) for file in files), target)
    if not abs(time_shift) < 86400 or not abs(range_offset) < 1e9:
        raise ModelError("--time-shift must be under a day, and --range-offset a finite distance")
    seen = replace(seen, times=shifted(seen.times, time_shift))
    if station is None:
        if set(seen.kinds) != {"position"}:
            raise ModelError("--station: is needed for readings from the ground")
        stations = []
    elif "," in station and not Path(station).exists():
        stations = [space.Station("", *_numbers(station, 3, "--station"))]
    else:
        stations = space.read_stations(station)
    stations = [replace(each, range_bias=each.range_bias + range_offset) for each in stations]
    spread = (10e3 if position_std is None else position_std), velocity_std
    belief, start, name = None, None, object_name or ""
    if prior and is_orbit(prior):
        earlier = space.read_trajectory(prior)
        belief, start = earlier.belief, earlier.epoch
        if position_std is not None or velocity_std is not None:
            belief = space.orbit_prior(belief.mean[:6], *spread)
        elif start >= seen.times[0]:
            warnings.warn(
                f"{prior} is no earlier than the first reading. Any that it was fitted to count twice: "
                "give only the new ones, or loosen it with --position-std",
                stacklevel=1,
            )
    elif prior:
        elements = _nearest(prior, object_name, max(seen.targets), seen.times[0])
        start, name = min(max(elements.epoch, seen.times[0]), seen.times[-1]), str(elements.number or elements.name)
        belief = space.orbit_prior(elements.state(start), *spread)
    elif state:
        belief, start = space.orbit_prior(_numbers(state, 6, "--state"), *spread), utc(epoch, "--epoch")

    noise = _by_kind(angle_noise, range=range_noise, range_rate=range_rate_noise, position=position_noise)
    bias = _by_kind(angle_bias_std, range=range_bias_std)
    fit = space.determine_orbit(
        seen, stations, belief, start, earth, noise, bias, noise_density, aberration, refraction
    )
    time = seen.times[-1] if at is None else utc(at, "--at")
    record = orbit_record(fit, time, name)
    summary = _summary(record)
    if oem and fit.good:  # These two formats have no place for a warning.
        times = shifted(time, 60 * np.arange(math.ceil(days * 1440) + 1))
        space.write_oem(oem, times, fit.at(times), record["object"])
    if opm and fit.good:
        space.write_opm(opm, time, fit.at(time), record["object"])
    if report:
        from beliefkit.viz.report import orbit_report

        title = f"Orbit from {files[0].name}" + (f" and {len(files) - 1} more" if len(files) > 1 else "")
        orbit_report(report, title, summary, record, fit.run)
    if residuals:
        from beliefkit.io.tables.output import write_csv

        write_csv(residuals, residual_columns(fit))
    write_text(json.dumps(record, indent=1), output)
    print(*map(printable, summary), sep="\n", file=sys.stderr)
    if not fit.good:
        raise ModelError(f"this is not a good fit: {'; '.join(fit.problems)}")


def _numbers(text: str, count: int, name: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if len(numbers) != count:
        raise ModelError(f"{name}: expected {count} numbers with commas between them, not {text!r}")
    return numbers


def _by_kind(arcseconds: float | None, **others: float | None) -> dict[str, float]:
    angles = {} if arcseconds is None else dict.fromkeys(("radec", "azel"), math.radians(arcseconds / 3600))
    return angles | {kind: size for kind, size in others.items() if size is not None}


def _picked(seen: Any, target: str | None) -> Any:
    names = sorted(set(seen.targets.tolist()) - {""})
    if target not in names and (target is not None or len(names) > 1):
        raise ModelError(
            f"--target: expected one of the satellites observed: {', '.join(names[:12]) or 'none is named'}"
        )
    return seen if target is None else seen[seen.targets == target]


def _nearest(path: Path, wanted: str | None, observed: str, time: "datetime64") -> "ElementSet":
    """The chosen object's element set that is nearest in time. Without a choice, the name `observed` is tried."""
    from beliefkit.space.formats.catalogue import read_elements

    sets = read_elements(path)
    name = observed if wanted is None else wanted
    named = [s for s in sets if s.is_called(name)]
    sets = sets if wanted is None and not named else named
    if (count := len({s.identity for s in sets})) != 1:
        called = "" if wanted is None else f" called {wanted!r}"
        raise ModelError(f"{path}: has {count} objects{called}. Pick one with --object and its catalogue number")
    return min(sets, key=lambda s: abs(s.epoch - time))


def _summary(record: dict[str, Any]) -> list[str]:
    spread = math.sqrt(sum(record["covariance"][axis][axis] for axis in range(3)))
    rms = (name.replace("_residual_", f" {value:.3g} ").replace("m_s", "m/s") for name, value in record["rms"].items())
    outliers = record["outliers"]
    more = f"; and {len(outliers) - 10:,} more" if len(outliers) > 10 else ""
    return [
        f"{len(record['residuals'])} readings; RMS residuals: {', '.join(rms)}",
        *([f"rejected as outliers: {'; '.join(outliers[:10])}{more}"] if outliers else []),
        f"orbit: {record['perigee_height_km']:.0f} by {record['apogee_height_km']:.0f} km at "
        f"{record['inclination_deg']:.2f} degrees; position known to {spread:,.1f} m (1 sigma) at {record['epoch']}",
    ]
