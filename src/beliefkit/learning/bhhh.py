"""Maximising a smooth log-likelihood in few evaluations.

A filter gives a term for each step, so the differences that give the gradient also give each step's score, and the
scores' outer product estimates the information at no cost (BHHH: Berndt, Hall, Hall and Hausman, 1974). BFGS refines
it near the maximum, which a full Hessian then confirms. Every step and tolerance is measured in standard errors, so
nothing depends on the units or origin of the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

# Gains in log-likelihood: below the first the ascent stops, and below the second a point counts as the maximum.
_LAST_GAIN, NO_GAIN = 1e-5, 1e-3
_MAX_STEPS, _MAX_ROUNDS = 150, 8
_MAX_LOG_STEP = 2.0
_MAX_LOG = 700.0  # exp overflows at 709.


@dataclass(frozen=True)
class Point:
    """Coordinates, with the log-likelihood of each step and their sum, which is -inf where the model is invalid."""

    z: np.ndarray
    terms: np.ndarray
    value: float


def highest(*points: Point) -> Point:
    return max(points, key=lambda point: point.value)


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
        return cls(point, failure, np.full((len(none), len(none)), np.nan), none, none)


class Objective:
    """A log-likelihood over free coordinates. `terms(z)` gives one term per step, or None for an invalid model.

    `bounded` marks the coordinates that are logarithms or logits, along which the value nears a limit.
    """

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
            while (there := self.at(here.z + length * direction)).value > here.value + NO_GAIN:
                here, length = there, 2 * length
            while abs(length) > 2:
                length /= 2
                here = highest(here, self.at(here.z + length * direction), self.at(here.z - length * direction))
            if here is not start:
                break
        return here

    def plateau_edge(self, here: Point, axis: int, sense: int, change: float) -> Point | None:
        """The nearest point along a bounded axis where the log-likelihood differs by `change`; None if it never does.

        The distance is doubled and then bisected, since a variance can lie hundreds of e-folds below its edge.
        """
        near, far, edge = 0.0, np.inf, None
        while far - near > 0.5:
            distance = 2 * near + 2 if far == np.inf else (near + far) / 2
            there = self.shifted(here, axis, sense * distance)
            if abs(there.value - here.value) < change:
                near = distance
            else:
                far, edge = distance, there
        return edge if edge is not None and edge.value > -np.inf else None


def maximise(objective: Objective, here: Point) -> Optimum:
    """The nearest maximum uphill from `here`."""
    increments = first_increments(objective, here)
    for _ in range(_MAX_ROUNDS):
        here = ascend(objective, here, increments)
        result = _confirm(objective, here, increments)
        if isinstance(result, Optimum):
            return result
        if result.value <= here.value:
            return Optimum.failed(here, "the likelihood is not smooth here, or it rises to where the model is invalid")
        here = result
    return Optimum.failed(here, "the likelihood was still rising when the search gave up")


def first_increments(objective: Objective, here: Point) -> np.ndarray:
    """A finite-difference step for each coordinate. Each use adapts it in place."""
    return 1e-5 * np.where(objective.bounded | (here.z == 0), 1, np.abs(here.z))


def _perturbed(
    objective: Objective, here: Point, axis: int, increments: np.ndarray, aim: float, longest: float
) -> Point:
    """A point about `aim` standard errors along an axis, and at most `longest` along a bounded one."""
    aim = max(aim, 1e-7 * float(np.linalg.norm(here.terms)))  # Far from the maximum, rounding is the limit.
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


def scores_at(objective: Objective, here: Point, increments: np.ndarray) -> np.ndarray:
    """The gradient of each step's term by forward differences, of shape (coordinates, steps)."""
    scores = np.zeros((len(here.z), len(here.terms)))
    for axis in range(len(here.z)):
        there = _perturbed(objective, here, axis, increments, 1e-4, 1e-3)
        if there.value > -np.inf and (distance := there.z[axis] - here.z[axis]):
            scores[axis] = (there.terms - here.terms) / distance
    return scores


def _newton_step(gradient: np.ndarray, curvature: np.ndarray, bounded: np.ndarray) -> np.ndarray:
    """Newton's step, with Levenberg-Marquardt damping on each bounded coordinate that would move too far."""
    diagonal = np.diag(curvature)
    damping = 1e-9 * diagonal + (diagonal == 0)
    for _ in range(60):
        scale = np.sqrt(diagonal + damping)
        step = np.linalg.solve((curvature + np.diag(damping)) / np.outer(scale, scale), gradient / scale) / scale
        too_far = bounded & (np.abs(step) > _MAX_LOG_STEP)
        if not too_far.any():
            break
        damping = np.where(too_far, 2 * damping + np.abs(gradient) / (4 * _MAX_LOG_STEP), damping)
    return step


def _line_search(objective: Objective, here: Point, step: np.ndarray, slope: float) -> Point:
    """A higher point along a step, whose first-order gain is `slope`; `here` if there is none."""
    length, best = 1.0, here
    longest = 2 * _MAX_LOG_STEP / max(np.abs(step[objective.bounded]).max(initial=0), 1e-12)
    for _ in range(20):
        there = objective.at(here.z + length * step)
        share = (there.value - here.value) / (length * slope)
        vertex = 0.5 / (1 - share) if share < 1 else np.inf  # Of the parabola through both points, in lengths.
        if there.value <= best.value:
            if best is not here or length * slope < _LAST_GAIN / 100:
                break
            length *= max(vertex, 0.1)
            continue
        best = there
        if 0.7 < vertex < 1.6 or (vertex > 1 and length >= longest):
            break
        length = min(length * min(vertex, 8), longest)
    return best


class _Iterate(NamedTuple):
    point: Point
    gradient: np.ndarray
    curvature: np.ndarray


def _bfgs(last: _Iterate, here: Point, gradient: np.ndarray) -> np.ndarray | None:
    """B + y y' / y's - B s s' B / s'B s, or None where that would not be positive definite."""
    s, y = here.z - last.point.z, last.gradient - gradient
    bs = last.curvature @ s
    if not (y @ s > 0 and bs @ s > 0):
        return None
    curvature = last.curvature + np.outer(y, y / (y @ s)) - np.outer(bs, bs / (bs @ s))
    return curvature if np.diag(curvature).min() >= 0 else None


def ascend(objective: Objective, here: Point, increments: np.ndarray, tolerance: float = _LAST_GAIN) -> Point:
    """Take BHHH steps, and BFGS steps once they gain little, until the next promises less than `tolerance`."""
    last: _Iterate | None = None
    for _ in range(_MAX_STEPS):
        scores = scores_at(objective, here, increments)
        gradient, curvature = scores.sum(axis=1), scores @ scores.T
        if not np.isfinite(curvature).all():
            break
        if last is not None and here.value - last.point.value < 2:
            updated = _bfgs(last, here, gradient)
            curvature = curvature if updated is None else updated
        step = _newton_step(gradient, curvature, objective.bounded)
        slope = float(gradient @ step)
        if not slope > 2 * tolerance:
            break
        last = _Iterate(here, gradient, curvature)
        here = _line_search(objective, here, step, slope)
        interior = np.diag(curvature).min() > 0.1  # Towards a bound, convergence is only linear.
        if here.value - last.point.value < _LAST_GAIN / 10 or (slope < NO_GAIN and interior):
            break
    return here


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


def _shortened(step: np.ndarray, objective: Objective) -> np.ndarray:
    return step / max(1, np.abs(step[objective.bounded]).max(initial=0) / _MAX_LOG_STEP)


def _null_space(scores: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Directions with no score and no curvature. The scores come first, as first differences round less."""
    information, directions = np.linalg.eigh(scores @ scores.T)
    unscored = directions[:, information < 1e-7]
    eigenvalues, eigenvectors = np.linalg.eigh(unscored.T @ curvature @ unscored)
    return unscored @ eigenvectors[:, np.abs(eigenvalues) < 0.02]


def _confirm(objective: Objective, here: Point, increments: np.ndarray) -> Optimum | Point:
    """The optimum if `here` is next to one, and otherwise a point from which to go on."""
    derivatives = _derivatives(objective, here, increments)
    if derivatives is None:
        return here
    scores, curvature, steps = derivatives
    gradient, diagonal = scores.sum(axis=1), np.abs(np.diag(curvature))
    at_bound = objective.bounded & (diagonal < NO_GAIN) & (np.abs(gradient) < NO_GAIN)
    undetermined = ~objective.bounded & (diagonal == 0) & (gradient == 0)
    for axis in np.flatnonzero(at_bound).tolist():
        edges = [edge for sense in (1, -1) if (edge := objective.plateau_edge(here, axis, sense, 10 * NO_GAIN))]
        if (there := highest(here, *edges)) is not here:
            return there
        at_bound[axis], undetermined[axis] = bool(edges), not edges

    # Principal axes, in units of each coordinate's standard error with the others held.
    kept = ~(at_bound | undetermined)
    units = np.diag(np.abs(steps) / np.sqrt(np.maximum(diagonal * steps**2, 1e-12)))[:, kept]
    null = _null_space(units.T @ scores, units.T @ curvature @ units)
    undetermined[kept] = (np.abs(null) > 0.03).any(axis=1)
    units = units @ np.linalg.svd(null)[0][:, null.shape[1] :]
    eigenvalues, eigenvectors = np.linalg.eigh(units.T @ curvature @ units)
    axes = units @ eigenvectors
    cov = (axes / np.abs(eigenvalues)) @ axes.T
    step = cov @ gradient
    slope = float(gradient @ step)
    if slope < 2 * NO_GAIN and (eigenvalues > 0).all():
        best = highest(here, objective.at(here.z + step))
        # Two standard errors away it must be lower, or this is only local noise in the likelihood.
        for move in (2 * axes / np.sqrt(eigenvalues)).T:
            for sign in (1, -1):
                if (there := objective.at(best.z + sign * _shortened(move, objective))).value > best.value + NO_GAIN:
                    return there
        return Optimum(best, "", cov, at_bound, undetermined)
    step = _shortened(step, objective)
    there = _line_search(objective, here, step, float(gradient @ step)) if slope > 0 else here
    if eigenvalues[0] <= 0:  # A saddle, as when two states start alike: follow the negative curvature.
        there = objective.bracket(there, _shortened(axes[:, 0] * 0.3 / np.sqrt(1e-12 - eigenvalues[0]), objective))
    return there
