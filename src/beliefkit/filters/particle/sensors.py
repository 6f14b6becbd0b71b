"""What a cloud remembers of its sensors' readings."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from beliefkit.beliefs.particles import RECORD_FIELDS
from beliefkit.filters.gating import Gate
from beliefkit.jit.ir.ops import maximum, minimum, where

_SLOW, _FAST = 0.02, 0.3  # The rates of the two averages in augmented Monte Carlo localisation.
_GATE_ROWS = [1, *range(5, 12)]
LEVEL_ROWS = slice(12, RECORD_FIELDS)
# Page's cumulative sum, in nats. Four bad readings in a row raise the alarm, and one good one ends it.
_RATE, _WARM_UP, _SLACK, _MOST_A_READING, _ALARM = 0.05, 3, 1.0, 10.0, 30.0


def watch(level: Sequence[Any], score: Any, seen: Any, plunge: Any, sqrt: Any = math.sqrt) -> tuple[list[Any], Any]:
    """The next `level` of a sensor that gives only a log-likelihood, and whether the cloud is lost. Also for kernels.

    A level is a count of readings, their log-likelihood's running mean, the variance of its falls below that, the sum
    of those falls past two standard deviations, and the mean number of components `seen`. A single fall of `plunge`
    past four is enough. A fall that the number of components can explain does not count.
    """
    count, mean, variance, total, width = level
    mean, width = where(count > 0.0, mean, score), where(count > 0.0, width, seen)
    fall, spread = minimum(mean, mean * seen / width) - score, sqrt(variance)
    usual = where(count < _WARM_UP, math.inf, 2 * spread + _SLACK)
    total = maximum(0.0, minimum(total, _ALARM) + minimum(fall - usual, _MOST_A_READING))
    lost = (total > _ALARM) | (fall > plunge + 4 * spread)
    rate, excess = where(lost, 0.0, maximum(_RATE, 1 / (count + 1))), maximum(fall - usual, 0.0)
    mean, drop = mean + rate * (score + excess - mean), maximum(fall - excess, 0.0)
    return [count + 1, mean, variance + rate * (2 * drop * drop - variance), total, width + rate * (seen - width)], lost


class SensorRecords:
    """`table` has a column for each sensor, and rows for its `gating.Record`, for its level, and for these:

    Attributes:
        seen, slow, fast: For adaptive injection: a count, and the logarithms of two averages of the likelihood.
    """

    def __init__(self, table: Any, sensors: int) -> None:
        known = np.shape(table) == (RECORD_FIELDS, sensors)
        self.table: Any = np.array(table) if known else np.zeros((RECORD_FIELDS, sensors))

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

    def has_fallen(self, sensor: int, log_likelihood: float, seen: int, plunge: float) -> bool:
        """Take in a reading's log-likelihood, and give whether it has fallen so far that the cloud is lost."""
        level = self.table[LEVEL_ROWS, sensor].tolist()
        self.table[LEVEL_ROWS, sensor], lost = watch(level, log_likelihood, float(seen), plunge)
        return bool(lost)

    def forget_level(self, sensor: int) -> None:
        self.table[LEVEL_ROWS, sensor] = 0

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
