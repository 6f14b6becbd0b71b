"""Solving an arc: Gauss-Newton smoothing that chooses the process noise, and rejects outliers, by likelihood."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.errors import ModelError
from beliefkit.filters.run import Run
from beliefkit.space.orbit.arc import Arc, Setting, cartesian, derivative
from beliefkit.space.orbit.elements import MOST_ECCENTRIC
from beliefkit.space.orbit.propagator import SIZE
from beliefkit.space.orbit.tracking import Bias
from beliefkit.space.orbit.trajectory import DENSITY

# For the kinds whose noise is estimated: what is expected, with the weight of three readings, and the least allowed.
ESTIMATED_NOISE = {"position": (10.0, 1.0), "range_rate": (0.1, 0.01)}
_DENSITIES = (DENSITY, *10.0 ** np.arange(-11, -3))
_COST_OF_A_DECADE = 1.5  # The log-likelihood that ten times the process noise must gain.
_FALSE_OUTLIER = 1e-3  # The chance that any good reading of a fit is rejected.
_MOST_PASSES, _FREE_PASSES, _MOST_ROUNDS = 25, 8, 30
_SETTLED = 0.1  # In standard deviations.


@dataclass(frozen=True, eq=False)
class Solution:
    """The smoothed `run` of an arc, with process noise of this `density` and the `used` steps' readings.

    It is `settled` if linearising about it again would change nothing.
    """

    arc: Arc
    density: float
    used: np.ndarray
    run: Run
    settled: bool = False

    @cached_property
    def elements(self) -> np.ndarray:
        return self.arc.elements + self.run.mean[:, :SIZE]

    @cached_property
    def residuals(self) -> np.ndarray:
        """Whitened, shape (steps, 3)."""
        return self.arc.readings - np.matvec(self.arc.design, self.run.mean)

    @cached_property
    def _leverage(self) -> np.ndarray:
        return self.arc.design @ self.run.cov @ self.arc.design.mT

    @cached_property
    def distances(self) -> np.ndarray:
        """The squared Mahalanobis distance of each reading from what all the other used ones predict."""
        variances, axes = np.linalg.eigh(np.eye(3) + np.where(self.used, -1, 1)[:, None, None] * self._leverage)
        return np.sum(np.vecmat(self.residuals, axes) ** 2 / variances.clip(1e-4), axis=1) * self.arc.is_reading

    @cached_property
    def limits(self) -> np.ndarray:
        """The `distances` past which a reading is an outlier. They grow where most of its kind are too far."""
        counts = self.arc.counts.clip(1)
        limits = chdtri([1, 2, 3], _FALSE_OUTLIER / len(counts))[counts - 1]
        for kind in set(self.arc.kinds):
            these = self.arc.kinds == kind
            limits[these] *= max(1, np.median(self.distances[these] / chdtri([1, 2, 3], 0.5)[counts[these] - 1]))
        return limits

    @cached_property
    def score(self) -> float:
        """The log-likelihood, less a cost for each outlier and for process noise above the default."""
        excess = (self.distances / self.limits)[~self.used].clip(1)
        outliers = np.sum(self.limits[~self.used] + self.arc.counts[~self.used] * np.log(excess)) / 2
        unwhitened = self.run.log_likelihood - np.linalg.slogdet(self.arc.roots)[1].sum()
        return unwhitened - outliers - _COST_OF_A_DECADE * np.log10(max(self.density / DENSITY, 1))

    def belief(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The Cartesian mean (8) and covariance at a step."""
        slope = derivative(self.elements[step])
        return cartesian(self.elements[step]), slope @ self.run.cov[step, :SIZE, :SIZE] @ slope.T

    def biases(self) -> Iterator[tuple[Bias, np.ndarray]]:
        """Each with its estimate (readings, components)."""
        start = SIZE
        for bias in self.arc.setting.biases:
            yield bias, self.run.mean[self.arc.is_reading, start : start + len(bias.names)]
            start += len(bias.names)

    def next_setting(self) -> Setting:
        """With the noise and the sizes of the coefficients that this solution shows."""
        arc, noise = self.arc, dict(self.arc.setting.noise)
        free = self.used & np.isnan(arc.problem.noise[arc.problem.rows[arc.steps].clip(0)])
        for kind, (usual, least) in ESTIMATED_NOISE.items():
            these = free & (arc.kinds == kind)
            squares = np.sum(self.residuals[these] ** 2) * noise[kind] ** 2
            spare = np.sum(arc.counts[these] - np.trace(self._leverage[these], axis1=1, axis2=2))
            noise[kind] = max(least, np.sqrt((3 * usual**2 + squares) / (3 + max(spare, 0))))
        sizes = np.sqrt(np.mean(self.elements[:, 6:] ** 2 + self.run.std[:, 6:SIZE] ** 2, axis=0))
        late = sum(values[:, 0] * bias.rows for bias, values in self.biases() if bias.cause == "clock")
        return Setting(self.density, noise, sizes, arc.setting.biases, late)


def without_outliers(arc: Arc, density: float, used: np.ndarray | None = None) -> Solution:
    """Reject the worst readings first, since an outlier also pulls the fit away from its neighbours."""
    used = np.ones(len(arc.counts), bool) if used is None else used
    for round_ in range(_MOST_ROUNDS):
        solution = Solution(arc, density, used, arc.run(density, used))
        excess = solution.distances / solution.limits
        worst = excess[used].max()
        rejected = used & (excess > 1) & (excess >= worst * (1.0 if round_ < 3 else 0.5))
        restored = ~used & (excess <= 1) & (round_ < _MOST_ROUNDS // 2)
        if not (rejected | restored).any():
            break
        used = used & ~rejected | restored
    return solution


def densities(arc: Arc) -> tuple[float, ...]:
    return _DENSITIES if arc.problem.noise_density is None else (arc.problem.noise_density,)


def likeliest(arc: Arc) -> Solution:
    """The solution with the best score. The search goes down from the most process noise, which rejects least."""
    everything = np.ones(len(arc.counts), bool)
    best = solution = without_outliers(arc, densities(arc)[-1], everything)
    for density in densities(arc)[-2::-1]:
        solution = without_outliers(arc, density, solution.used)
        if solution.score > best.score:
            best = solution
        elif solution.score < best.score - 10 * _COST_OF_A_DECADE - solution.limits.max() * 3:
            break
    return best


def settle(arc: Arc, passes: int = _MOST_PASSES) -> Solution:
    """Linearise about the last solution until that changes nothing."""
    solution = likeliest(arc)
    for count in range(1, passes):
        setting = solution.next_setting()
        steady = all(abs(np.log(setting.noise[kind] / old)) < 0.02 for kind, old in arc.setting.noise.items())
        steady &= np.allclose(setting.sizes, arc.setting.sizes, rtol=0.2, atol=0)
        if steady and np.all(np.abs(solution.run.mean[:, :SIZE]) <= _SETTLED * solution.run.std[:, :SIZE]):
            solution = replace(solution, settled=True)
            break
        arc = _moved(solution, setting, 1.0 if count < 2 * _FREE_PASSES else 0.5)
        solution = likeliest(arc) if count < _FREE_PASSES else without_outliers(arc, solution.density, solution.used)
    if not _is_closed(solution.elements, 1.0):
        raise ModelError("observations: no closed orbit fits")
    return solution


def _is_closed(elements: np.ndarray, most_eccentric: float) -> bool:
    return bool(np.all((elements[:, 0] > 0) & (np.hypot(elements[:, 1], elements[:, 2]) < most_eccentric)))


def with_positive_coefficients(solution: Solution) -> Solution:
    """Drag and sunlight cannot pull, so a coefficient that is below 0 by chance is moved to 0, and the orbit with it.

    One that is clearly below 0 stands for a thrust, and stays.
    """
    for row in range(6, SIZE):
        value, variance, arc = solution.elements[0, row], solution.run.cov[0, row, row], copy(solution.arc)
        if -3 * np.sqrt(variance) < value < 0:
            shift = np.eye(len(arc.start.mean))[row] * value * arc.start.cov[row, row] / variance
            arc.start = Gaussian(arc.start.mean - shift, arc.start.cov)
            solution = replace(solution, arc=arc, run=arc.run(solution.density, solution.used))
    return solution


def _moved(solution: Solution, setting: Setting, share: float) -> Arc:
    """The arc about the solution, or about an orbit part of the way there if the solution's is open or comes down."""
    arc = solution.arc
    for _ in range(8):
        elements = arc.elements + share * solution.run.mean[:, :SIZE]
        if _is_closed(elements, MOST_ECCENTRIC):
            with suppress(ModelError):
                return Arc(arc.problem, arc.steps, elements, setting, arc.world)
        share /= 2
    raise ModelError("observations: no closed orbit fits")
