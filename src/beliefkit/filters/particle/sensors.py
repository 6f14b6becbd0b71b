"""What a cloud remembers of its sensors' readings."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs.particles import RECORD_FIELDS
from beliefkit.filters.gating import Gate, far
from beliefkit.jit.ir.builder import Array, Builder
from beliefkit.jit.ir.ops import maximum, minimum, sqrt, where
from beliefkit.jit.runtime import native

_SLOW, _FAST = 0.02, 0.3  # The rates of the two averages in augmented Monte Carlo localisation.
_GATE_ROWS = [1, *range(5, 12)]
_LEVEL_ROWS = slice(12, RECORD_FIELDS)
# Page's cumulative sum, in nats. Four bad readings in a row raise the alarm, and one good one ends it.
_RATE, _WARM_UP, _SLACK, _MOST_A_READING, _ALARM = 0.05, 3, 1.0, 10.0, 30.0
LONG_STREAK = 8  # Of poor readings, after which the filter looks for a state that explains them.


class Level(NamedTuple):
    """What a sensor's log-likelihood usually is.

    Attributes:
        mean, variance: Its running mean, and the variance of its falls below that.
        total: The sum of those falls past two standard deviations.
        width: The mean number of components that were seen.
        streak, bar: How many readings in a row have been below the bar: a standard deviation under the earlier mean.
    """

    readings: Any
    mean: Any
    variance: Any
    total: Any
    width: Any
    streak: Any
    bar: Any

    @classmethod
    def load(cls, levels: Array, sensor: Any) -> "Level":
        """In a kernel, from a table with a column for each sensor."""
        return cls(*(levels[sensor + field * levels.stride(0)] for field in range(len(cls._fields))))

    def save(self, levels: Array, sensor: Any) -> None:
        for field, value in enumerate(self):
            levels[sensor + field * levels.stride(0)] = value


@cache
def plunge(components: int) -> float:
    """The fall in one reading's log-likelihood that only a lost state explains."""
    return far(components) / 2 + 10


def watch(level: Level, score: Any, seen: Any, plunge: Any) -> tuple[Level, Any]:
    """In a kernel: the level after a reading with `seen` components, and whether the cloud is lost.

    A single fall of `plunge` past four standard deviations is enough. One that `seen` can explain does not count.
    """
    count, mean, variance, total, width, streak, bar = level
    mean, width = where(count > 0.0, mean, score), where(count > 0.0, width, seen)
    # A few readings say little of the variance, so it starts from 1 for each component.
    fall, spread = minimum(mean, mean * seen / width) - score, sqrt(variance + seen / (count + 1))
    is_building = total >= _MOST_A_READING  # An alarm that is under way must not be learned away.
    usual = where(count < _WARM_UP, math.inf, 2 * spread + _SLACK)
    total = maximum(0.0, minimum(total, _ALARM) + minimum(fall - usual, _MOST_A_READING))
    lost = (total > _ALARM) | (fall > plunge + 4 * spread)
    bar = where(streak > 0.0, bar, mean - spread - _SLACK)
    rate, excess = where(lost | is_building, 0.0, maximum(_RATE, 1 / (count + 1))), maximum(fall - usual, 0.0)
    mean, drop = mean + rate * (score + excess - mean), maximum(fall - excess, 0.0)
    variance, width = variance + rate * (2 * drop * drop - variance), width + rate * (seen - width)
    return Level(count + 1, mean, variance, total, width, where(score < bar, streak + 1, 0.0), bar), lost


def _write_watch(k: Builder) -> None:
    levels, numbers, sensor = k.array(0), k.array(1), k.arguments[1]
    level, lost = watch(Level.load(levels, sensor), numbers[0], numbers[1], numbers[2])
    level.save(levels, sensor)
    k.result.value = where(lost, 1, 0) + where(level.streak >= LONG_STREAK, 2, 0)


_watch_kernel = cache(lambda: native.kernel("watch", _write_watch))


class SensorRecords:
    """`table` has a column for each sensor, and rows for its `gating.Record`, for its level, and for these:

    Attributes:
        seen, slow, fast: For adaptive injection: a count, and the logarithms of two averages of the likelihood.
    """

    def __init__(self, table: Any, sensors: int) -> None:
        known = np.shape(table) == (RECORD_FIELDS, sensors)
        self.table: Any = np.array(table) if known else np.zeros((RECORD_FIELDS, sensors))
        self.levels = self.table[_LEVEL_ROWS]

    @property
    def is_clean(self) -> bool:
        """Whether no gate has rejected anything of late."""
        return not self.table[_GATE_ROWS[:2]].any()

    @property
    def gate(self) -> Gate:
        return Gate(self.table[_GATE_ROWS].T.tolist())

    @gate.setter
    def gate(self, gate: Gate) -> None:
        self.table[_GATE_ROWS] = np.transpose(gate.records)

    def watch(self, sensor: int, score: float, seen: float, plunge: float) -> tuple[bool, bool]:
        """Take in a reading. Gives whether the cloud is lost, and whether a streak of poor readings is long."""
        found = _watch_kernel()((self.levels, np.array([score, seen, plunge])), sensor)
        return bool(found & 1), found > 1

    def level(self, sensor: int) -> Level:
        return Level(*self.levels[:, sensor].tolist())

    def set_level(self, sensor: int, level: Level | None) -> None:
        self.levels[:, sensor] = level or 0

    def average(self, sensor: int, log_likelihood: float) -> None:
        seen, slow, fast = self.table[2:5]
        seen[sensor] += 1
        for averages, usual in ((slow, _SLOW), (fast, _FAST)):
            rate = max(usual, 1 / seen[sensor])
            kept = averages[sensor] + math.log1p(-rate) if rate < 1 else -math.inf
            averages[sensor] = np.logaddexp(kept, log_likelihood + math.log(rate))

    def injection_share(self, sensor: int) -> float:
        """A likelihood that stays above half its average calls for none."""
        slow, fast = self.table[3:5, sensor]
        return min(0.5, 1 - 2 * math.exp(min(fast - slow, 0)))
