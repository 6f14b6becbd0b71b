"""`beliefkit screen`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from beliefkit.cli import options, printable
from beliefkit.cli.listing import Format, Output, fail_for, problem_with, write_rows
from beliefkit.errors import ModelError

_FIELDS = (
    *("tca", "object", "number", "designator", "miss_m", "radial_m", "transverse_m", "normal_m", "speed_mps"),
    *("at_edge", "probability", "standard_error", "is_bound", "method", "notes"),
)


def screen(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="The catalogue: TLEs, OMMs, OEMs, OPMs or fitted orbits.")
    ],
    name: Annotated[
        str | None, typer.Option("--object", metavar="NAME", help="The satellite's name, number or designator.")
    ] = None,
    orbit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The satellite's own orbit. By default the catalogue's.")
    ] = None,
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="UTC, or now. By default its orbit's epoch.")
    ] = None,
    days: Annotated[float, typer.Option(help="The length of the window.")] = 1.0,
    distance_km: Annotated[float, typer.Option(metavar="KM", help="List approaches closer than this.")] = 10.0,
    radius: Annotated[
        float | None, typer.Option(metavar="METRES", help="Both hard-body radii, summed, for probabilities.")
    ] = None,
    form: Format = None,
    output: Output = None,
) -> None:
    """Find one satellite's close approaches with a catalogue."""
    options.check_outputs([*files, orbit], output)
    if name is None and orbit is None:
        raise ModelError("say which satellite to screen, with --object NAME or --orbit FILE")

    import numpy as np

    from beliefkit.space.earth.times import iso, utc
    from beliefkit.space.screening import approaches, inputs

    catalogue, problems = [], []
    for file in files:
        try:
            catalogue += inputs.read_orbits(file)
        except (ValueError, OSError) as error:
            if len(files) == 1:
                raise
            problems.append(problem_with(file, error))
    begin = None if start is None else utc(np.datetime64("now") if start == "now" else start, "--start")
    try:
        own, begin = inputs.picked(inputs.read_orbits(orbit) if orbit else catalogue, name, begin, bool(orbit))
    except ModelError:
        fail_for(problems, len(files), "files could not be read, and the satellite is not in the others")
        raise
    found = approaches.screen(own, catalogue, begin, days, 1000 * distance_km, radius)
    rows = [_row(approach) for approach in found]
    write_rows(rows, _FIELDS, [_shown(row) for row in rows], form, output)
    for row in rows:
        if row["notes"]:
            print(printable(f"note: {row['object']} at {row['tca'][:19]}: {row['notes']}"), file=sys.stderr)
    window = f"in {24 * days:g} hours from {iso(begin)[:19]}"
    print(printable(f"{own[0].name}: {len(rows)} within {distance_km:g} km {window}"), file=sys.stderr)
    fail_for(problems, len(files), "files could not be read, so their objects were not screened")


def _row(approach: Any) -> dict[str, Any]:
    from beliefkit.space.earth.times import iso

    other, found = approach.secondary, approach.probability
    values = [str(iso(approach.time)), other.name, getattr(other, "number", 0) or None, other.designator or None]
    values += [approach.miss_distance, *approach.miss.tolist(), approach.speed, approach.at_edge]
    if found:
        values += [found.value, found.error, found.is_bound, found.method, "; ".join(found.notes) or None]
    return dict.fromkeys(_FIELDS) | dict(zip(_FIELDS, values, strict=False))


def _shown(row: dict[str, Any]) -> dict[str, str]:
    return {
        "TCA": row["tca"][:23] + (" (edge)" if row["at_edge"] else ""),
        "miss m": f"{row['miss_m']:.0f}",
        "radial m": f"{row['radial_m']:+.0f}",
        "speed m/s": f"{row['speed_mps']:.5g}",
        "probability": "" if row["method"] is None else f"{'<' if row['is_bound'] else ''}{row['probability']:.2e}",
        "number": str(row["number"] or ""),
        "object": row["object"],
    }
