"""Putting particles where the cloud has none: fresh draws, widening and roughening."""

import math
from typing import Any

import numpy as np

from beliefkit.beliefs.categorical import Categorical
from beliefkit.errors import ModelError
from beliefkit.filters.particle.cloud import Cloud
from beliefkit.filters.particle.clusters import on_grid
from beliefkit.numerics.spaces import Space

_DRAWN_AT_ONCE = 1 << 13  # Fits the cache, and is too few for BLAS to wake threads that would then spin.


def draw_into(target: np.ndarray, belief: Any, space: Space, rng: np.random.Generator) -> None:
    """Fill rows with draws, a few at a time so that no second cloud is held."""
    for start in range(0, len(target), _DRAWN_AT_ONCE):
        part = target[start : start + _DRAWN_AT_ONCE]
        discrete = isinstance(belief, Categorical)
        drawn = belief.sample_indices(len(part), rng)[:, None] if discrete else belief.sample(len(part), rng)
        if drawn.shape != part.shape:
            raise ModelError(f"inject: has {drawn.shape[1]} components, but the state has {part.shape[1]}")
        part[:] = space.normalize(drawn) if space.angles else drawn


def inject(cloud: Cloud, belief: Any, count: int, rng: np.random.Generator) -> None:
    """Replace particles at random, and give the new ones their share of the weight."""
    fresh = np.empty((count, cloud.size))
    draw_into(fresh, belief, cloud.space, rng)
    places, logs = rng.choice(cloud.count, count, replace=False), cloud.log_weights
    cloud.points[places], logs[places] = fresh, -math.inf
    if (top := logs.max()) > -math.inf:
        logs += math.log1p(-count / cloud.count) - top - math.log(np.exp(logs - top).sum())
    logs[places] = -math.log(cloud.count if top > -math.inf else count)
    cloud.settle(logs)


def _continuous(cloud: Cloud) -> np.ndarray:
    """Whether each component takes more than whole numbers or the points of a grid."""
    return np.array([not on_grid(np.unique(values)) for values in cloud.points[:: 1 + cloud.count // 2000].T])


def widened(cloud: Cloud, scale: np.ndarray) -> np.ndarray:
    """The points with each component's deviations multiplied by its `scale`, sparing discrete ones."""
    space, points = cloud.space, cloud.points
    _, deviations = space.centred(points, np.exp(cloud.log_weights))
    return space.plus(points, deviations * (scale - 1) * _continuous(cloud))


def roughen(cloud: Cloud, strength: float, rng: np.random.Generator) -> None:
    """Gordon, Salmond and Smith's jitter, sparing discrete components."""
    space, points = cloud.space, cloud.points
    extent = np.ptp(space.minus(points, points[0]), axis=0) * _continuous(cloud)
    points[:] = space.plus(points, rng.normal(0, strength * extent * cloud.count ** (-1 / cloud.size), points.shape))
