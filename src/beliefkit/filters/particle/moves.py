"""Spreading out a cloud that repeated resampling has worn down to a few families.

That happens when the motion's noise is too small to move the copies of a particle apart. Resampling leaves copies
side by side, so the test compares the covariance of differences between adjacent particles with that between distant
ones. In a sound cloud the two are equal.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from beliefkit.filters.particle.clusters import Cluster, clusters, unwrapped
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.ir.looped import LoopedArrays
from beliefkit.jit.ir.ops import apply, is_nan, where
from beliefkit.jit.runtime import native
from beliefkit.numerics.factored import decompose
from beliefkit.numerics.spaces import Space

_PAIRS = 256
_AT_ONCE = 50_000


def _least_share(count: int) -> float:
    """The ratio of adjacent to distant variance below which a cloud is depleted. A large cloud can afford less."""
    return min(0.35, 11 / math.sqrt(count))


@lru_cache(maxsize=32)
def _depletion_kernel(space: Space) -> native.Kernel:
    """Whether the adjacent covariance, less a share of the distant one, fails to be semidefinite."""

    size = space.size

    def write(k: Builder) -> None:
        ops, states = Arrays(k) if size <= 6 else LoopedArrays(k), k.array(0)
        pairs, stride, share = k.arguments[1], k.arguments[2], apply("from_bits", k.arguments[3])
        along, total = states.stride(0), ops.slot(ops.empty(size, size))

        def gap(a: Any, b: Any) -> Any:
            first, second = (ops.array([states[j * along + i] for j in range(size)]) for i in (a, b))
            return space.minus(first, second, ops)

        for pair in k.range(0, pairs):
            first = pair * stride
            near, far, sums = gap(first, first + 1), gap(first, first + pairs * stride), total.get()
            for j in ops.range(0, size):
                sums[j] += near[j] * near[:] - share * far[j] * far[:]
            total.set(sums)
        weights = ops.entries(decompose(ops, total.get()).weights)
        k.result.value = where(is_nan(sum(weights)), 1, 0)

    return native.kernel(("depletion", space), write)


def is_depleted(states: np.ndarray, held: int, count: int, space: Space) -> bool:
    """`states` has a row for each component of `held` of the `count` particles, with relatives side by side."""
    pairs, share = min(held // 2, max(_PAIRS, 16 * len(states))), np.float64(_least_share(count)).view(np.int64).item()
    return count >= 20 and bool(_depletion_kernel(space)((states,), pairs, held // 2 // pairs, share))


def _move(points: np.ndarray, part: Cluster, rng: np.random.Generator) -> np.ndarray:
    """A step that leaves the cluster's mean and covariance as they are (Liu and West, 2001)."""
    white, width = (points - part.mean) @ part.whiten, part.width
    noise = rng.standard_normal(white.shape)
    if len(points) > 4 * white.shape[1] + 4:  # Exactly so, or errors would add up over many moves.
        known = np.column_stack([np.ones(len(points)), white])
        noise -= known @ np.linalg.solve(known.T @ known + 1e-9 * np.eye(known.shape[1]), known.T @ noise)
        noise = noise @ np.linalg.inv(np.linalg.cholesky(noise.T @ noise / len(points))).T
    moved = points + ((math.sqrt(1 - width**2) - 1) * white + width * noise) @ part.root
    for j in np.flatnonzero(part.root.any(axis=0) & (np.isfinite(part.low) | np.isfinite(part.high))):
        if part.low[j] <= moved[:, j].min() and moved[:, j].max() <= part.high[j]:
            continue
        # Against a bound, the component keeps its own distribution and takes only its new order.
        levels, counts = np.unique(points[:, j], return_counts=True)
        ranks = moved[:, j].argsort().argsort() + 0.5
        knots = np.concatenate([[0], counts.cumsum() - counts / 2, [len(points)]])
        ends = np.clip([2 * levels[0] - levels[:2][-1], 2 * levels[-1] - levels[-2:][0]], part.low[j], part.high[j])
        moved[:, j] = np.interp(ranks, knots, np.concatenate([ends[:1], levels, ends[1:]]))
    return moved


def refresh(points: np.ndarray, space: Space, limits: np.ndarray, rng: np.random.Generator) -> None:
    """Move equally weighted points apart, in place, each within its cluster."""
    shares = -(-len(points) // _AT_ONCE)
    for share in range(shares):
        own = unwrapped(points[share::shares], space.angles)
        for part in clusters(own, np.ones(len(own)), space.angles, limits):
            if len(part.root):
                own[part.members] = _move(own[part.members], part, rng)
        points[share::shares] = space.normalize(own)
