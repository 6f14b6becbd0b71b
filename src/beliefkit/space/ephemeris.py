"""A table of one object's states, with covariances at some times."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.space.earth.times import iso, seconds_between, utc

_NODES = 4  # Hermite's polynomial through 4 positions and velocities has degree 7.
_WIDEST_STEP = 0.8  # Radians of orbit between states, at which that polynomial is about 10 m off in a low orbit.


@dataclass(frozen=True, eq=False, repr=False)
class Ephemeris:
    """An unbroken stretch of an orbit, in GCRS, metres and seconds; or a single state.

    Attributes:
        times: UTC, increasing, shape (n,).
        states: Positions and velocities, shape (n, 6).
        covs: Covariances, shape (m, 6, 6), if any are known.
        cov_times: Their times. By default `times`.
        name: The object's name.
        designator: Its international designator or catalogue number, if known.
        span: The first and last time at which it may be used. By default those of `times`.
        coefficients: Cd A / m and Cr A / m in m^2/kg, for predicting from a single state; NaN where not known.
    """

    times: Any
    states: Any
    covs: Any = None
    cov_times: Any = None
    name: str = ""
    designator: str = ""
    span: Any = None
    coefficients: tuple[float, float] = (np.nan, np.nan)

    def __post_init__(self) -> None:
        times, states = np.ravel(utc(self.times, "times")), np.array(self.states, float, ndmin=2)
        if states.shape != (len(times), 6) or not len(times) or np.any(times[1:] <= times[:-1]):
            raise ModelError("states: expected shape (n, 6), for n increasing times")
        radii, speeds = np.linalg.norm(states.reshape(-1, 2, 3), axis=2).T
        if (wrong := ~((radii > 6e6) & (radii < 1e10) & (speeds < 2e4))).any():
            raise ModelError(f"states: that at {iso(times[wrong][0])} is not one of an Earth satellite")
        turns = np.diff(seconds_between(times[0], times)) * np.maximum(speeds[1:] / radii[1:], speeds[:-1] / radii[:-1])
        if np.any(turns > _WIDEST_STEP):
            raise ModelError(f"times: the step after {iso(times[turns.argmax()])} is too long to interpolate")
        covs = np.empty((0, 6, 6)) if self.covs is None else np.array(self.covs, float, ndmin=3)
        cov_times = times if self.cov_times is None else np.ravel(utc(self.cov_times, "cov_times"))
        if not len(covs):
            cov_times = times[:0]
        if covs.shape != (len(cov_times), 6, 6) or not np.isfinite(covs).all():
            raise ModelError("covs: expected a finite covariance of shape (6, 6) for each of their times")
        span = times[[0, -1]] if self.span is None else np.clip(utc(self.span, "span"), times[0], times[-1])
        checked = {"times": times, "states": states, "covs": covs, "cov_times": cov_times, "span": span}
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def state(self, time: Any) -> np.ndarray:
        """Position and velocity (..., 6) by Hermite interpolation; NaN outside its times."""
        t = seconds_between(self.times[0], time)
        if len(self.times) == 1:
            return np.where(np.asarray(t)[..., None] == 0, self.states[0], np.nan)
        return np.concatenate([self._path(t), self._path(t, 1)], axis=-1)

    @cached_property
    def _path(self) -> Any:
        from scipy.interpolate import PPoly

        t, nodes = seconds_between(self.times[0], self.times), min(_NODES, len(self.times))
        rows = np.clip(np.arange(len(t) - 1) - 1, 0, len(t) - nodes)[:, None] + np.arange(nodes)
        width = (t[rows[:, -1]] - t[rows[:, 0]])[:, None, None]
        x, powers = (t[rows] - t[:-1, None])[..., None] / width, np.arange(2 * nodes)
        conditions = np.hstack([x**powers, powers * x ** np.maximum(powers - 1, 0)])
        values = np.hstack([self.states[rows, :3], self.states[rows, 3:] * width])
        coefficients = np.linalg.solve(conditions, values) / width ** powers[:, None]
        return PPoly(coefficients.swapaxes(0, 1)[::-1], t, extrapolate=False)

    def __repr__(self) -> str:
        return f"Ephemeris({self.name!r}, {len(self.times)} states from {iso(self.times[0])})"
