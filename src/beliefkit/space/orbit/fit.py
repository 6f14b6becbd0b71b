"""A fitted orbit, and what it says of any time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.step import Step
from beliefkit.errors import expecting_lost_tracks
from beliefkit.filters.run import Run
from beliefkit.numerics.spaces import wrap
from beliefkit.space.earth.times import seconds_between
from beliefkit.space.orbit.arc import cartesian, derivative
from beliefkit.space.orbit.observations import Observations
from beliefkit.space.orbit.propagator import SIZE
from beliefkit.space.orbit.smoothing import Solution
from beliefkit.space.orbit.trajectory import DENSITY, Trajectory, beliefs_at, checked_times, gaussian_at

_ELEMENTS = ("mean_motion", "ex", "ey", "hx", "hy", "longitude")
_COEFFICIENTS = ("drag", "radiation")


@dataclass(frozen=True, eq=False, repr=False)
class OrbitFit:
    """The result of `determine_orbit`. Arrays have a row for each of the `observations`.

    Attributes:
        run: The smoothed run: equinoctial elements, then the biases and the coefficients, as in `run.names`.
        residuals: Each reading less the smoothed orbit's, shaped like the readings and in their units. Those of right
            ascension are arcs on the sky.
        innovations: The same against the filter's prediction, before it saw the reading.
        problems: Why the fit is not to be trusted, in words. Empty if it is `good`.
    """

    observations: Observations
    run: Run
    residuals: np.ndarray
    innovations: np.ndarray
    problems: tuple[str, ...]
    _solution: Solution

    @property
    def good(self) -> bool:
        return not self.problems

    @property
    def outliers(self) -> np.ndarray:
        """The indices of the rejected readings. `observations.sources` says where each came from."""
        return np.flatnonzero(self.run.steps.rejected)

    @property
    def noise_density(self) -> float | None:
        """The process noise that was given or that the readings called for, in m^2/s^3; None for the default."""
        return None if self._solution.density == DENSITY else float(self._solution.density)

    @property
    def biases(self) -> dict[str, tuple[float, float]]:
        """The estimate and standard deviation of each bias at the last reading, in radians, metres and seconds."""
        return self._estimates(slice(6, -2))

    @property
    def coefficients(self) -> dict[str, tuple[float, float]]:
        """Likewise Cd A / m for "drag" and Cr A / m for "radiation", in m^2/kg, at the last reading."""
        return self._estimates(slice(-2, None))

    def _estimates(self, part: slice) -> dict[str, tuple[float, float]]:
        pairs = zip(self.run.final.mean[part].tolist(), self.run.final.std[part].tolist(), strict=True)
        return dict(zip((self.run.names or ())[part], pairs, strict=True))

    def at(self, time: Any = None) -> Any:
        """GCRS position and velocity at any UTC time, given all the readings; by default at the last of them.

        One time gives a `Gaussian`, and is refused after re-entry. A list of times gives a `Stack`, whose `mean`
        (n, 6), `cov` and `std` are NaN there.
        """
        times = self._checked(time)
        return beliefs_at(times, *self._moments(np.ravel(times)))

    def trajectory(self, time: Any = None) -> Trajectory:
        """What is known at one time, with the coefficients, from which it can be predicted without the fit."""
        time = self._checked(time)
        (mean,), (cov,) = self._moments(np.ravel(time))
        return Trajectory(gaussian_at(time, mean, cov), time, self._solution.density)

    def _checked(self, time: Any) -> Any:
        return checked_times(self.observations.times[-1] if time is None else time, self.observations.times[-1])

    @expecting_lost_tracks()
    def _moments(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        solution, problem = self._solution, self._solution.arc.problem
        mean, cov = np.empty((len(times), SIZE)), np.empty((len(times), SIZE, SIZE))
        before, after = times < problem.times[0], times >= problem.times[-1]
        for outside, step in (before, 0), (after, -1):
            if outside.any():
                time = problem.times[step]
                end = Trajectory(gaussian_at(time, *solution.belief(step)), time, solution.density)
                mean[outside], cov[outside] = end.moments(times[outside])
        if (within := ~before & ~after).any():
            seconds, places = np.unique(seconds_between(problem.epoch, times[within]), return_inverse=True)
            arc, added = solution.arc.with_times(seconds)
            used = added.copy()
            used[~added] = solution.used
            run = arc.run(solution.density, used)
            elements = arc.elements[added] + run.mean[added, :SIZE]
            slopes = derivative(elements)
            mean[within] = cartesian(elements)[places]
            cov[within] = (slopes @ run.cov[added, :SIZE, :SIZE] @ slopes.mT)[places]
        return mean, cov

    def __repr__(self) -> str:
        rejected = f", {len(self.outliers)} rejected" if len(self.outliers) else ""
        return f"OrbitFit({len(self.observations)} readings{rejected}: {'; '.join(self.problems) or 'a good fit'})"


def fit_of(solution: Solution, problems: list[str]) -> OrbitFit:
    """The solution in the readings' own units, without the prior's steps."""
    arc, run, read = solution.arc, solution.run, solution.arc.is_reading
    seen, used = arc.problem.tracking.seen, solution.used[read]
    known = np.where(np.isnan(seen.values), np.nan, 1.0)
    whitened = np.where(used[:, None], run.steps.innovation[read], solution.residuals[read])
    residuals, innovations = (
        np.matvec(arc.roots, each)[:, : known.shape[1]] * known for each in (solution.residuals[read], whitened)
    )
    unwhitening = (3 - arc.counts[read]) * np.log(2 * np.pi) / 2 - np.linalg.slogdet(arc.roots)[1]
    steps = Step(
        log_likelihood=used * (run.steps.log_likelihood[read] + unwhitening),
        nis=np.where(arc.counts[read] > 0, np.where(used, run.steps.nis[read], solution.distances[read]), np.nan),
        innovation=innovations,
        rejected=~used,
        lost=np.zeros_like(used),
    )
    order = np.r_[:6, SIZE : run.mean.shape[1], 6:SIZE]
    mean = np.hstack([solution.elements, run.mean[:, SIZE:]])[read][:, order]
    mean[:, 5], cov = wrap(mean[:, 5]), run.cov[np.ix_(read, order, order)]
    names = [*_ELEMENTS, *(name for bias in arc.setting.biases for name in bias.names), *_COEFFICIENTS]
    whole = Run(steps, Gaussian(mean[-1], cov[-1]), mean, cov, names=names, angles=(5,))
    return OrbitFit(seen, whole, residuals, innovations, tuple(problems), solution)
