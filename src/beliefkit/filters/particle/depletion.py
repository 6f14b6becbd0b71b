"""Telling how many independent particles a cloud is worth.

Resampling leaves copies side by side, and only the motion's noise moves them apart. In a sound cloud, adjacent
particles differ as much as distant ones. In one of F families, they differ by F/N of that in some direction.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs.history import History
from beliefkit.filters.particle.cloud import Cloud
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.ir.looped import LoopedArrays
from beliefkit.jit.ir.ops import apply, is_nan, where
from beliefkit.jit.runtime import native
from beliefkit.numerics.factored import decompose
from beliefkit.numerics.spaces import Space

_PAIRS, _MOST_PAIRS = 256, 100_000
POINTS_A_DIRECTION = 20  # With fewer, the least eigenvalue of a sample covariance is mostly noise.


def fewest_independent(count: int) -> float:
    """The independent particles below which a cloud of `count` is depleted."""
    return min(10, count / 10)


def effective_count(labels: np.ndarray) -> float:
    """The effective number of distinct labels among equally weighted particles."""
    return len(labels) ** 2 / float(np.square(np.bincount(labels)).sum())


@lru_cache(maxsize=64)
def least_share(count: int) -> float:
    """The ratio of adjacent to distant variance below which a cloud is worn. A large cloud can afford less."""
    return min(0.35, 11 / math.sqrt(count))


@lru_cache(maxsize=32)
def _wear_kernel(space: Space) -> native.Kernel:
    """Whether the adjacent covariance, less a share of the distant one, fails to be semidefinite."""

    size = space.size

    def write(k: Builder) -> None:
        ops, states = Arrays(k) if size <= 6 else LoopedArrays(k), k.array(0)
        pairs, stride, share = k.arguments[1], k.arguments[2], apply("float", k.arguments[3]) * 1e-9
        along, total = states.stride(0), ops.slot(ops.empty(space.dof, space.dof))

        def gap(a: Any, b: Any) -> Any:
            first, second = (ops.array([states[j * along + i] for j in range(size)]) for i in (a, b))
            return space.minus(first, second, ops)

        for pair in k.range(0, pairs):
            first = pair * stride
            near, far, sums = gap(first, first + 1), gap(first, first + pairs * stride), total.get()
            for j in ops.range(0, space.dof):
                sums[j] += near[j] * near[:] - share * far[j] * far[:]
            total.set(sums)
        weights = ops.entries(decompose(ops, total.get()).weights)
        k.result.value = where(is_nan(sum(weights)), 1, 0)

    return native.kernel(("wear", space), write)


class WearTest:
    """A quick look at a few hundred pairs, which passes a sound cloud."""

    def __init__(self, space: Space) -> None:
        self._kernel, self._pairs = _wear_kernel(space), max(_PAIRS, 16 * space.size)

    def __call__(self, states: np.ndarray, held: int, count: int) -> bool:
        """`states` has a row for each component of `held` of the `count` particles, with relatives side by side."""
        pairs = min(held // 2, self._pairs)
        return count >= 20 and bool(self._kernel((states,), pairs, held // 2 // pairs, int(least_share(count) * 1e9)))


def whitener(deviations: np.ndarray, mean: np.ndarray, points_a_direction: int = POINTS_A_DIRECTION) -> np.ndarray:
    """What makes these columns' covariance the identity: a row for each direction that varies by more than rounding.

    With too few columns for that, it only scales each component.
    """
    size, count = deviations.shape
    scale = np.sqrt(np.einsum("ij,ij->i", deviations, deviations) / count)
    varies = scale > 1e-13 * np.abs(mean)
    scaling = np.eye(size)[varies] / scale[varies, None]
    if not 1 < len(scaling) < count / points_a_direction:
        return scaling
    variances, axes = np.linalg.eigh(scaling @ (deviations @ deviations.T / count) @ scaling.T)
    kept = variances > 1e-12 + np.square(1e-13 * np.abs(scaling @ mean).max())
    return (axes[:, kept] / np.sqrt(variances[kept])).T @ scaling


def whitener_of(points: np.ndarray, space: Space) -> np.ndarray:
    """The same for steps between these states, which are rows."""
    mean, deviations = space.centred(points)
    return whitener(deviations.T, space.pooled(mean))


def shares(white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Half the mean squares of whitened differences between pairs, ascending, and their principal axes as rows."""
    rank, count = white.shape
    if 1 < rank < count / POINTS_A_DIRECTION:
        values, axes = np.linalg.eigh(white @ white.T / (2 * count))
        return values, axes.T
    values = np.einsum("ij,ij->i", white, white) / (2 * count)
    return np.sort(values), np.eye(rank)[values.argsort()]


class Families(NamedTuple):
    """How many families a cloud is worth along each of the `directions` in which it is spread, in ascending order."""

    counts: np.ndarray
    directions: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, space: Space) -> "Families":
        if len(points) < 2:
            return cls(np.empty(0), np.empty((0, space.dof)))
        stride = 1 + len(points) // _MOST_PAIRS
        white = whitener_of(points[::stride], space)
        values, axes = shares(white @ space.minus(points[1::stride], points[:-1:stride]).T)
        return cls(len(points) * values, axes @ white)

    @property
    def fewest(self) -> float:
        return float(self.counts.min(initial=math.inf))

    def independent(self, ess: float, count: int) -> float:
        """What an effective sample size among `count` particles is worth, where near copies count as one."""
        return ess * min(1.0, self.fewest / count)

    @property
    def rank(self) -> int:
        return len(self.counts)


def founders(classes: np.ndarray, history: History, cloud: Cloud) -> float:
    """The effective number of the start's particles behind a discrete cloud, whose states keep to their `classes`."""
    *_, start = history.backwards()
    assert start.states is not None
    first, now = (np.take(classes, states[0].astype(int), mode="clip") for states in (start.states, cloud.points.T))
    counts, probs = np.bincount(first, minlength=now.max() + 1), np.bincount(now, np.exp(cloud.log_weights))
    return float(1 / (probs**2 / np.maximum(counts[: len(probs)], 1)).sum())
