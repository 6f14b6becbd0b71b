"""Maximising a smooth log-likelihood in few evaluations.

A filter gives a term for each step, so the differences that give the gradient also give each step's score, and the
scores' outer product is a curvature that costs nothing (Berndt, Hall, Hall and Hausman). BFGS refines it near the
top, where a full Hessian then confirms the maximum. Every step and tolerance is measured in standard errors, so
nothing depends on the units or origin of the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

# Gains in log-likelihood: below the first the climb stops, and below the second a point counts as the top.
_LAST_GAIN, _NO_GAIN = 1e-5, 1e-3
_MAX_STEPS, _MAX_ROUNDS = 150, 8
_MAX_LOG_STEP = 2.0
_MAX_LOG = 600.0


@dataclass(frozen=True)
class Point:
    """Coordinates, with the log-likelihood of each step and their sum, which is -inf where the model is invalid."""

    z: np.ndarray
    terms: np.ndarray
    value: float


@dataclass(frozen=True)
class Optimum:
    """Where a search ended.

    Attributes:
        failure: Why this is not known to be a maximum; empty if it is.
        cov: The covariance of the coordinates, zero for those at a bound.
        at_bound: Which coordinates are at a limit of their value.
        undetermined: Which coordinates can move without changing the likelihood.
    """

    point: Point
    failure: str
    cov: np.ndarray
    at_bound: np.ndarray
    undetermined: np.ndarray

    @classmethod
    def failed(cls, point: Point, failure: str) -> "Optimum":
        none = np.zeros(len(point.z), bool)
        return cls(point, failure, np.full(2 * point.z.shape, np.nan), none, none)


class Objective:
    """A log-likelihood over free coordinates. `terms(z)` gives one term per step, or None for an invalid model."""

    def __init__(self, terms: Callable[[np.ndarray], np.ndarray | None], bounded: np.ndarray) -> None:
        self._terms, self.bounded = terms, bounded

    def at(self, z: np.ndarray) -> Point:
        terms = None if (np.abs(z[self.bounded]) > _MAX_LOG).any() else self._terms(z)
        if terms is None or not np.isfinite(value := terms.sum()):
            return Point(z, np.empty(0), -np.inf)
        return Point(z, terms, float(value))

    def shifted(self, here: Point, axis: int, distance: float) -> Point:
        z = here.z.copy()
        z[axis] += distance
        return self.at(z)

    def bracket(self, here: Point, direction: np.ndarray) -> Point:
        """The best point on a line, in either sense, to within about one `direction`."""
        for length in (1.0, -1.0):
            start = here
            while (there := self.at(here.z + length * direction)).value > here.value + _NO_GAIN:
                here, length = there, 2 * length
            while abs(length) > 2:
                length /= 2
                sides = (self.at(here.z + sign * length * direction) for sign in (1, -1))
                here = max(here, *sides, key=lambda point: point.value)
            if here is not start:
                break
        return here


def maximise(objective: Objective, here: Point) -> Optimum:
    """Climb from `here` to the nearest maximum."""
    origin = here.z
    increments = 1e-5 * np.where(objective.bounded | (here.z == 0), 1, np.abs(here.z))
    for _ in range(_MAX_ROUNDS):
        here = _ascend(objective, here, increments)
        there, optimum = _inspect(objective, here, increments, origin)
        if optimum is not None:
            return optimum
        if there.value <= here.value:
            return Optimum.failed(here, "the likelihood is not smooth here, or it rises to where the model is invalid")
        here = there
    return Optimum.failed(here, "the likelihood was still rising when the search gave up")


def _perturbed(
    objective: Objective, here: Point, axis: int, increments: np.ndarray, aim: float, longest: float
) -> Point:
    """A point about `aim` standard errors along an axis. `increments` remembers the distance for the next time."""
    aim = max(aim, 1e-7 * float(np.linalg.norm(here.terms)))  # Far from the top, rounding is the limit.
    longest = longest if objective.bounded[axis] else 1e100
    for _ in range(12):
        there = objective.shifted(here, axis, increments[axis])
        if there.value == -np.inf:
            increments[axis] /= -4
            continue
        wanted = abs(increments[axis]) * aim / max(float(np.linalg.norm(there.terms - here.terms)), aim * 1e-6)
        factor = min(wanted, longest) / abs(increments[axis])
        increments[axis] *= factor
        if 0.1 < factor < 10:
            break
    return there


def _scores(objective: Objective, here: Point, increments: np.ndarray) -> np.ndarray:
    scores = np.zeros((len(here.z), len(here.terms)))
    for axis in range(len(here.z)):
        there = _perturbed(objective, here, axis, increments, 1e-4, 1e-3)
        if there.value > -np.inf and (distance := there.z[axis] - here.z[axis]):
            scores[axis] = (there.terms - here.terms) / distance
    return scores


def _newton_step(gradient: np.ndarray, curvature: np.ndarray, bounded: np.ndarray) -> np.ndarray:
    """The step to the top of a quadratic, damped along each logarithm until none moves far."""
    diagonal = np.diag(curvature)
    damping = 1e-9 * diagonal + (diagonal == 0)
    for _ in range(60):
        scale = np.sqrt(diagonal + damping)
        step = np.linalg.solve((curvature + np.diag(damping)) / np.outer(scale, scale), gradient / scale) / scale
        excess = np.where(bounded, np.abs(step) / _MAX_LOG_STEP, 0)
        if excess.max() <= 1:
            break
        damping = np.where(excess > 1, 2 * damping + np.abs(gradient) / (4 * _MAX_LOG_STEP), damping)
    return step


def _line_search(objective: Objective, here: Point, step: np.ndarray, slope: float) -> Point:
    """A higher point along a step, whose first-order gain is `slope`; `here` if there is none."""
    length, best = 1.0, here
    longest = 2 * _MAX_LOG_STEP / max(np.abs(step[objective.bounded]).max(initial=0), 1e-12)
    for _ in range(20):
        there = objective.at(here.z + length * step)
        share = (there.value - here.value) / (length * slope)
        to_top = 0.5 / (1 - share) if share < 1 else np.inf  # Of the parabola through both points.
        if there.value <= best.value:
            if best is not here or length * slope < _LAST_GAIN / 100:
                break
            length *= max(to_top, 0.1)
            continue
        best = there
        if 0.7 < to_top < 1.6 or (to_top > 1 and length >= longest):
            break
        length = min(length * min(to_top, 8), longest)
    return best


def _ascend(objective: Objective, here: Point, increments: np.ndarray) -> Point:
    last: tuple[Point, np.ndarray, np.ndarray] | None = None
    for _ in range(_MAX_STEPS):
        scores = _scores(objective, here, increments)
        gradient, curvature = scores.sum(axis=1), scores @ scores.T
        if not np.isfinite(curvature).all():
            break
        if last is not None and here.value - last[0].value < 2:
            moved, change = here.z - last[0].z, last[1] - gradient
            expected = last[2] @ moved
            if change @ moved > 0 and expected @ moved > 0:
                curvature = last[2] + np.outer(change, change / (change @ moved))
                curvature -= np.outer(expected, expected / (expected @ moved))
                curvature = curvature if np.diag(curvature).min() >= 0 else scores @ scores.T
        step = _newton_step(gradient, curvature, objective.bounded)
        slope = float(gradient @ step)
        if not slope > 2 * _LAST_GAIN:
            break
        last, here = (here, gradient, curvature), _line_search(objective, here, step, slope)
        if here.value - last[0].value < _LAST_GAIN / 10 or (slope < _NO_GAIN and _far_from_bounds(curvature)):
            break
    return here


def _far_from_bounds(curvature: np.ndarray) -> bool:
    return bool(np.diag(curvature).min() > 0.1)


def _derivatives(
    objective: Objective, here: Point, increments: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Each step's score, the negated Hessian and the differencing steps, by central differences."""
    count = len(here.z)
    steps = np.where(objective.bounded, np.minimum(100 * np.abs(increments), 0.02), 100 * np.abs(increments))
    scores, second = np.empty((count, len(here.terms))), np.empty((count, count))
    for axis in range(count):
        ahead = _perturbed(objective, here, axis, steps, 0.01, 0.02)
        steps[axis] = ahead.z[axis] - here.z[axis]
        behind = objective.shifted(here, axis, -steps[axis])
        if min(ahead.value, behind.value) == -np.inf or not steps[axis]:
            return None
        scores[axis] = (ahead.terms - behind.terms) / (2 * steps[axis])
        second[axis, axis] = np.sum(2 * here.terms - ahead.terms - behind.terms)
    for i, j in combinations(range(count), 2):
        move = np.zeros(count)
        move[[i, j]] = steps[[i, j]]
        both = 2 * here.value - objective.at(here.z + move).value - objective.at(here.z - move).value
        second[i, j] = second[j, i] = (both - second[i, i] - second[j, j]) / 2
    return (scores, second / np.outer(steps, steps), steps) if np.isfinite(second).all() else None


def _leave_plateau(objective: Objective, here: Point, axis: int, inward: float) -> tuple[Point, bool]:
    """Look far along a flat logarithm. Gives the best point, and whether the likelihood ever changed."""
    for sense in (inward, -inward):
        best = here
        for distance in range(3, 90, 3):
            there = objective.shifted(here, axis, sense * distance)
            if there.value < best.value - 10 * _NO_GAIN:
                if there.value > -np.inf or best is not here:
                    return best, True
                break
            best = there if there.value > best.value + _NO_GAIN else best
        if best is not here:
            return best, True
    return here, False


def _shortened(step: np.ndarray, objective: Objective) -> np.ndarray:
    return step / max(1, np.abs(step[objective.bounded]).max(initial=0) / _MAX_LOG_STEP)


def _null_space(scores: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Directions in which no step's term changes and the sum does not bend. The scores tell them the more sharply."""
    sizes, directions = np.linalg.eigh(scores @ scores.T)
    level = directions[:, sizes < 1e-7]
    eigenvalues, turned = np.linalg.eigh(level.T @ curvature @ level)
    return level @ turned[:, np.abs(eigenvalues) < 0.02]


def _inspect(
    objective: Objective, here: Point, increments: np.ndarray, origin: np.ndarray
) -> tuple[Point, Optimum | None]:
    """The optimum if `here` is next to one, and otherwise a point from which to climb on."""
    derivatives = _derivatives(objective, here, increments)
    if derivatives is None:
        return here, None
    scores, curvature, steps = derivatives
    gradient, diagonal = scores.sum(axis=1), np.abs(np.diag(curvature))
    at_bound = objective.bounded & (diagonal < _NO_GAIN) & (np.abs(gradient) < _NO_GAIN)
    undetermined = ~objective.bounded & (diagonal == 0) & (gradient == 0)
    for axis in np.flatnonzero(at_bound).tolist():
        there, matters = _leave_plateau(objective, here, axis, 1.0 if origin[axis] >= here.z[axis] else -1.0)
        if there is not here:
            return there, None
        at_bound[axis], undetermined[axis] = matters, not matters

    # Principal axes, in units of each coordinate's standard error with the others held.
    kept = ~(at_bound | undetermined)
    units = np.diag(np.abs(steps) / np.sqrt(np.maximum(diagonal * steps**2, 1e-12)))[:, kept]
    ridges = _null_space(units.T @ scores, units.T @ curvature @ units)
    undetermined[kept] = (np.abs(ridges) > 0.03).any(axis=1)
    units = units @ np.linalg.svd(ridges)[0][:, ridges.shape[1] :]
    eigenvalues, turned = np.linalg.eigh(units.T @ curvature @ units)
    axes = units @ turned
    cov = (axes / np.abs(eigenvalues)) @ axes.T
    step = cov @ gradient
    slope = float(gradient @ step)
    if slope < 2 * _NO_GAIN and (eigenvalues > 0).all():
        top = max(here, objective.at(here.z + step), key=lambda point: point.value)
        # Two standard errors away it must be lower, or this is only a bump on a rough slope.
        moves = (
            _shortened(2 * axis / np.sqrt(value), objective) for axis, value in zip(axes.T, eigenvalues, strict=True)
        )
        around = (objective.at(top.z + sign * move) for move in moves for sign in (1, -1))
        higher = next((point for point in around if point.value > top.value + _NO_GAIN), None)
        return (higher, None) if higher else (top, Optimum(top, "", cov, at_bound, undetermined))
    step = _shortened(step, objective)
    there = _line_search(objective, here, step, float(gradient @ step)) if slope > 0 else here
    if eigenvalues[0] <= 0:  # A saddle, as when two states start alike.
        there = objective.bracket(there, _shortened(axes[:, 0] * 0.3 / np.sqrt(1e-12 - eigenvalues[0]), objective))
    return there, None
