"""Noticing that a cloud has lost the state, and helping it find it again."""

import math
from typing import Any

import numpy as np

from beliefkit.beliefs.continuous import moments, wrap
from beliefkit.beliefs.particles import HISTORY_FIELDS
from beliefkit.errors import ModelError
from beliefkit.filters.gating import WIDENING, Reading, Record, recorded
from beliefkit.filters.particle.cloud import Cloud
from beliefkit.filters.particle.clusters import on_grid

_SLOW, _FAST = 0.02, 0.3
_UNKNOWN = -1e300
_RECORD_ROWS = [1, *range(5, HISTORY_FIELDS)]
_DRAWN_AT_ONCE = 1 << 13  # Fits the cache, and is too few for BLAS to wake threads that would then spin.


class History:
    """What each sensor's readings have been like. `table` has a column for each sensor, and these rows:

    Attributes:
        last: The log-likelihood of its last reading that the cloud explained.
        rejections: The first field of its `gating.Record`. The other fields are the last rows.
        seen, slow, fast: For adaptive injection: a count, and the logarithms of two averages of the likelihood.
    """

    def __init__(self, table: Any, sensors: int) -> None:
        known = np.shape(table) == (HISTORY_FIELDS, sensors)
        self.table: Any = np.array(table) if known else np.zeros((HISTORY_FIELDS, sensors))
        self.last, self.rejections, self.seen, self.slow, self.fast, *_ = self.table
        if not known:
            self.last[:] = _UNKNOWN

    @property
    def records(self) -> list[Record]:
        return [Record(*column) for column in self.table[_RECORD_ROWS].T.tolist()]

    def record(self, sensor: int, rejected: bool, reading: Reading) -> None:
        self.table[_RECORD_ROWS, sensor] = recorded(self.records, sensor, rejected, reading)

    def average(self, sensor: int, log_likelihood: float) -> None:
        self.seen[sensor] += 1
        for averages, rate in ((self.slow, _SLOW), (self.fast, _FAST)):
            seen = self.seen[sensor]
            averages[sensor] = (
                log_likelihood if seen == 1 else _toward(averages[sensor], log_likelihood, max(rate, 1 / seen))
            )

    def injection_share(self, sensor: int) -> float:
        """A likelihood that stays above half its average calls for none."""
        return min(0.5, 1 - 2 * math.exp(min(self.fast[sensor] - self.slow[sensor], 0)))


def _toward(average: float, new: float, rate: float) -> float:
    if new > average:
        return new + math.log(rate + (1 - rate) * math.exp(average - new))
    return average + math.log(1 - rate + rate * math.exp(new - average))


def draw_into(target: np.ndarray, belief: Any, angles: tuple[int, ...], rng: Any) -> None:
    """Fill rows with draws, a few at a time so that no second cloud is held."""
    for start in range(0, len(target), _DRAWN_AT_ONCE):
        part = target[start : start + _DRAWN_AT_ONCE]
        discrete = hasattr(belief, "sample_indices")
        drawn = belief.sample_indices(len(part), rng)[:, None] if discrete else belief.sample(len(part), rng)
        if drawn.shape != part.shape:
            raise ModelError(f"inject: has {drawn.shape[1]} components, but the state has {part.shape[1]}")
        part[:] = drawn
        for i in angles:
            part[:, i] = wrap(part[:, i])


def inject(cloud: Cloud, belief: Any, count: int, rng: Any) -> None:
    """Replace particles at random, and give the new ones their share of the weight."""
    fresh = np.empty((count, cloud.size))
    draw_into(fresh, belief, cloud.angles, rng)
    places, logs = rng.choice(cloud.count, count, replace=False), cloud.log_weights
    cloud.points[places], logs[places] = fresh, -math.inf
    if (top := logs.max()) > -math.inf:
        logs += math.log1p(-count / cloud.count) - top - math.log(np.exp(logs - top).sum())
    logs[places] = -math.log(cloud.count if top > -math.inf else count)
    cloud.settle(logs)


def _is_discrete(values: np.ndarray) -> bool:
    return on_grid(np.unique(values[:: 1 + len(values) // 2000]))


def widen(cloud: Cloud, components: list[int]) -> None:
    """Multiply the variance of these components by `WIDENING`, sparing discrete ones."""
    mean, _ = moments(cloud.points, np.exp(cloud.log_weights), cloud.angles)
    for j in components:
        values = cloud.points[:, j]
        if j in cloud.angles:
            values[:] = wrap(mean[j] + math.sqrt(WIDENING) * wrap(values - mean[j]))
        elif not _is_discrete(values):
            values[:] = mean[j] + math.sqrt(WIDENING) * (values - mean[j])


def roughen(cloud: Cloud, strength: float, rng: Any) -> None:
    """Gordon, Salmond and Smith's jitter, sparing discrete components."""
    for j, values in enumerate(cloud.points.T):
        if not _is_discrete(values):
            extent = np.ptp(wrap(values - values[0]) if j in cloud.angles else values)
            values += rng.normal(0, strength * extent * cloud.count ** (-1 / cloud.size), cloud.count)
            if j in cloud.angles:
                values[:] = wrap(values)
