"""Putting particles where the cloud has none: fresh draws, widening and roughening."""

from typing import Any

import numpy as np

from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.source import Source
from beliefkit.filters.particle.cloud import Cloud
from beliefkit.filters.particle.replay import to_uniform
from beliefkit.filters.particle.samples import in_whole_rotations
from beliefkit.numerics.spaces import Space

_DRAWN_AT_ONCE = 1 << 13  # Fits the cache, and is too few for BLAS to wake threads that would then spin.


def draw_into(target: np.ndarray, belief: Any, rng: np.random.Generator) -> None:
    """Fill rows with draws, a few at a time so that no second cloud is held."""
    for start in range(0, len(target), _DRAWN_AT_ONCE):
        part = target[start : start + _DRAWN_AT_ONCE]
        discrete = isinstance(belief, Categorical)
        part[:] = belief.sample_indices(len(part), rng)[:, None] if discrete else belief.sample(len(part), rng)


def normalize(points: np.ndarray, space: Space) -> None:
    """In place, a few rows at a time."""
    if space.angles or space.rotations:
        for start in range(0, len(points), _DRAWN_AT_ONCE):
            points[start : start + _DRAWN_AT_ONCE] = space.normalize(points[start : start + _DRAWN_AT_ONCE])


def source_of(belief: Any, space: Space) -> Source | None:
    """A belief's, unless it has none or does not know the space's rotations."""
    source = belief._source() if isinstance(belief, Continuous) else None
    return source if source is not None and source.fits(space) else None


def inject(cloud: Cloud, belief: Any, count: int, rng: np.random.Generator) -> tuple[Source, np.ndarray] | None:
    """Replace particles at random, as a motion would that sometimes jumps. Gives the source, and a birth's draws."""
    places, logs = rng.choice(cloud.count, count, replace=False), cloud.log_weights
    source = source_of(belief, cloud.space)
    fresh, draws = np.empty((count, cloud.size)), np.empty(0)
    if source is None:
        draw_into(fresh, belief, rng)
        normalize(fresh, cloud.space)
    else:
        draws = rng.standard_normal((1 + sum(source.counts), cloud.count))
        draws[0], draws[0, places], own = 1, -1, draws[1:, places]
        own[source.counts[0] :] = to_uniform(own[source.counts[0] :])
        fresh = source.states(own, cloud.space)
    cloud.points[places] = fresh
    cloud.settle(logs)
    return source and (source, draws)


def _continuous(cloud: Cloud) -> np.ndarray:
    """Whether each entry of a step is of a component that takes more than whole numbers."""
    some = cloud.points[:: 1 + cloud.count // 2000]
    return cloud.space.pooled((some != np.rint(some)).any(axis=0)) > 0


def widen(cloud: Cloud, scale: np.ndarray, rng: np.random.Generator) -> Source:
    """Draw afresh each component whose `scale` is not 1, from a Gaussian that many times as wide as the cloud."""
    space, logs = cloud.space, cloud.log_weights
    kept, kept_components = in_whole_rotations(space, (scale == 1) | ~_continuous(cloud))
    mean, deviations = space.moments(cloud.points, np.exp(logs))
    root = np.zeros((min(cloud.count, (~kept).sum()), space.dof))
    root[:, ~kept] = np.linalg.qr((deviations * scale)[:, ~kept], "r")
    source = Source.normal(np.where(kept_components, cloud.points, mean), np.exp(logs), root[None])
    cloud.points[:] = space.plus(source.centres, rng.standard_normal((cloud.count, len(root))) @ root)
    cloud.settle(logs)
    return source


def roughen(cloud: Cloud, strength: float, rng: np.random.Generator) -> None:
    """Gordon, Salmond and Smith's jitter, sparing whole numbers."""
    space, points = cloud.space, cloud.points
    extent = np.ptp(space.minus(points, points[0]), axis=0) * _continuous(cloud)
    points[:] = space.plus(
        points, rng.normal(0, strength * extent * cloud.count ** (-1 / space.dof), (cloud.count, space.dof))
    )
