"""What a cloud remembers of its sensors' readings."""

import math
from typing import Any

import numpy as np

from beliefkit.beliefs.particles import HISTORY_FIELDS
from beliefkit.filters.gating import Gate

_SLOW, _FAST = 0.02, 0.3  # The rates of the two averages in augmented Monte Carlo localisation.
_UNKNOWN = -1e300
_RECORD_ROWS = [1, *range(5, HISTORY_FIELDS)]


class History:
    """`table` has a column for each sensor, and rows for the fields of its `gating.Record` and for these:

    Attributes:
        last: The log-likelihood of its last reading that the cloud explained.
        seen, slow, fast: For adaptive injection: a count, and the logarithms of two averages of the likelihood.
    """

    def __init__(self, table: Any, sensors: int) -> None:
        known = np.shape(table) == (HISTORY_FIELDS, sensors)
        self.table: Any = np.array(table) if known else np.zeros((HISTORY_FIELDS, sensors))
        self.last, _, self.seen, self.slow, self.fast, *_ = self.table
        if not known:
            self.last[:] = _UNKNOWN

    @property
    def is_clean(self) -> bool:
        """Whether no gate has rejected anything of late."""
        return not self.table[_RECORD_ROWS[:2]].any()

    @property
    def gate(self) -> Gate:
        return Gate(self.table[_RECORD_ROWS].T.tolist())

    @gate.setter
    def gate(self, gate: Gate) -> None:
        self.table[_RECORD_ROWS] = np.transpose(gate.records)

    def average(self, sensor: int, log_likelihood: float) -> None:
        self.seen[sensor] = seen = self.seen[sensor] + 1
        for averages, usual in ((self.slow, _SLOW), (self.fast, _FAST)):
            rate = max(usual, 1 / seen)
            kept = averages[sensor] + math.log1p(-rate) if rate < 1 else -math.inf
            averages[sensor] = np.logaddexp(kept, log_likelihood + math.log(rate))

    def injection_share(self, sensor: int) -> float:
        """A likelihood that stays above half its average calls for none."""
        return min(0.5, 1 - 2 * math.exp(min(self.fast[sensor] - self.slow[sensor], 0)))
