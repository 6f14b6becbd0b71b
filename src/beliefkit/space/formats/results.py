"""A fitted orbit in the units of files, and back as the prior of the next fit."""

import json
import os
from typing import Any

import numpy as np

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.errors import FormatError
from beliefkit.io.text import read_text
from beliefkit.space.earth.times import iso, utc
from beliefkit.space.orbit.elements import EARTH_RADIUS, MU, elements_from
from beliefkit.space.orbit.fit import OrbitFit
from beliefkit.space.orbit.observations import PARTS
from beliefkit.space.orbit.tracking import unit_of
from beliefkit.space.orbit.trajectory import DENSITY, Trajectory

_FORMAT = "beliefkit orbit 1"


def residual_columns(fit: OrbitFit) -> dict[str, np.ndarray]:
    """A table with a row for each reading: its time, its station, its residuals, the filter's NIS, and its source."""
    seen = fit.observations
    columns = {"time": iso(seen.times), "station": seen.stations}
    for kind, parts in PARTS.items():
        if kind not in seen.kinds:
            continue
        for index, part in enumerate(parts):
            unit, size = unit_of(part)
            columns[f"{part}_residual_{unit}"] = np.where(seen.kinds == kind, fit.residuals[:, index] / size, np.nan)
    return columns | {"nis": fit.run.steps.nis, "outlier": fit.run.steps.rejected, "source": seen.sources}


def orbit_record(fit: OrbitFit, time: Any = None, name: str = "") -> dict[str, Any]:
    """The orbit at `time`, by default the last reading's, and the quality of the fit, ready for JSON."""
    time = fit.observations.times[-1] if time is None else utc(time)
    belief, whole, columns = fit.at(time), fit.trajectory(time).belief, residual_columns(fit)
    n, ex, ey, hx, hy, _ = elements_from(belief.mean).tolist()
    axis, eccentricity = (MU / n**2) ** (1 / 3), float(np.hypot(ex, ey))
    biases = {}
    for bias, (value, std) in fit.biases.items():
        unit, size = unit_of(bias)
        biases[bias] = {"value": value / size, "std": std / size, "unit": unit}
    coefficients = {
        force: {"value": whole.mean[row], "std": whole.std[row], "unit": "m2/kg", "covariance": whole.cov[row].tolist()}
        for row, force in enumerate(fit.coefficients, 6)
    }
    kept = ~columns["outlier"]
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return {
        "format": _FORMAT,
        "good_fit": fit.good,
        "problems": list(fit.problems),
        "object": name or max(fit.observations.targets.tolist()),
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
        "coefficients": coefficients,
        "biases": biases,
        "outliers": fit.observations.sources[fit.outliers].tolist(),
        "rms": {
            key: float(np.sqrt(np.nanmean(column[kept] ** 2)))
            for key, column in columns.items()
            if "_residual_" in key and np.isfinite(column[kept]).any()
        },
        "residuals": [{key: cell for key, cell in zip(columns, row, strict=True) if cell == cell} for row in rows],
    }


def is_orbit(path: str | os.PathLike[str]) -> bool:
    """Whether a file holds an `orbit_record`."""
    with open(path, "rb") as stream:
        return _FORMAT.encode() in stream.read(200)


def read_orbit(path: str | os.PathLike[str]) -> tuple[Gaussian, np.datetime64]:
    """The belief about position and velocity, and its epoch, from what `beliefkit orbit` wrote."""
    trajectory = read_trajectory(path)
    return Gaussian(trajectory.belief.mean[:6], trajectory.belief.cov[:6, :6]), trajectory.epoch


def read_trajectory(path: str | os.PathLike[str]) -> Trajectory:
    """The same with its coefficients and process noise, so that its `at` predicts as the fit's did."""
    try:
        record = json.loads(read_text(path, 200))
        if not record["good_fit"]:
            raise ValueError("its fit was not good")
        mean, cov = record["state"], record["covariance"]
        if "coefficients" in record:
            parts = [record["coefficients"][force] for force in ("drag", "radiation")]
            rows = np.array([part["covariance"] for part in parts], float)
            mean, cov = [*mean, *(part["value"] for part in parts)], np.vstack([np.hstack([cov, rows.T[:6]]), rows])
        density = record.get("noise_density")
        return Trajectory.of(Gaussian(mean, cov), record["epoch"], DENSITY if density is None else density)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise FormatError(f"{path}: cannot serve as an orbit: {error}") from None
