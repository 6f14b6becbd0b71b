"""A fitted orbit in the units of files, and back as the prior of the next fit."""

import json
import os
from typing import Any

import numpy as np

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.errors import FormatError
from beliefkit.io.text import read_text
from beliefkit.space.earth.times import iso, utc
from beliefkit.space.orbit.determination import OrbitFit
from beliefkit.space.orbit.elements import EARTH_RADIUS, MU, elements_from
from beliefkit.space.orbit.observations import ARCSECOND
from beliefkit.space.orbit.tracking import PARTS

_FORMAT = "beliefkit orbit 1"


def _unit(part: str) -> tuple[str, float]:
    return ("m", 1.0) if part == "range" else ("arcsec", ARCSECOND)


def residual_columns(fit: OrbitFit) -> dict[str, np.ndarray]:
    """A table with a row for each reading: its time, its station, its residuals and the filter's NIS."""
    seen = fit.observations
    columns = {"time": iso(seen.times), "station": seen.stations}
    for kind, parts in PARTS.items():
        if kind not in seen.kinds:
            continue
        for index, part in enumerate(parts):
            unit, size = _unit(part)
            columns[f"{part}_residual_{unit}"] = np.where(seen.kinds == kind, fit.residuals[:, index] / size, np.nan)
    return columns | {"nis": fit.run.steps.nis}


def orbit_record(fit: OrbitFit, time: Any = None) -> dict[str, Any]:
    """The orbit at `time`, by default the last reading's, and the quality of the fit, ready for JSON."""
    time = fit.observations.times[-1] if time is None else utc(time)
    belief, columns = fit.at(time), residual_columns(fit)
    n, ex, ey, hx, hy, _ = elements_from(belief.mean).tolist()
    axis, eccentricity = (MU / n**2) ** (1 / 3), float(np.hypot(ex, ey))
    biases = {}
    for name, (value, std) in fit.biases.items():
        unit, size = _unit(name.split()[-1])
        biases[name] = {"value": value / size, "std": std / size, "unit": unit}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return {
        "format": _FORMAT,
        "good_fit": fit.good,
        "problems": list(fit.problems),
        "epoch": str(iso(time)),
        "frame": "GCRS",
        "units": "metres, seconds",
        "state": belief.mean.tolist(),
        "covariance": belief.cov.tolist(),
        "period_minutes": 2 * np.pi / n / 60,
        "perigee_height_km": (axis * (1 - eccentricity) - EARTH_RADIUS) / 1000,
        "apogee_height_km": (axis * (1 + eccentricity) - EARTH_RADIUS) / 1000,
        "inclination_deg": float(np.degrees(2 * np.arctan(np.hypot(hx, hy)))),
        "noise_density": fit.noise_density,
        "biases": biases,
        "rms": {
            name: float(np.sqrt(np.nanmean(column**2)))
            for name, column in columns.items()
            if "_residual_" in name and np.isfinite(column).any()
        },
        "residuals": [{name: cell for name, cell in zip(columns, row, strict=True) if cell == cell} for row in rows],
    }


def is_orbit(path: str | os.PathLike[str]) -> bool:
    """Whether a file holds an `orbit_record`."""
    with open(path, "rb") as stream:
        return _FORMAT.encode() in stream.read(200)


def read_orbit(path: str | os.PathLike[str]) -> tuple[Gaussian, np.datetime64]:
    """The belief and its epoch from what `beliefkit orbit` wrote."""
    try:
        record = json.loads(read_text(path, 200))
        if not record["good_fit"]:
            raise ValueError("its fit was not good")
        return Gaussian(record["state"], record["covariance"]), utc(record["epoch"], "epoch")
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise FormatError(f"{path}: cannot serve as an orbit: {error}") from None
