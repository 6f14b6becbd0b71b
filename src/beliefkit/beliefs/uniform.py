"""A box of equally likely states."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import Continuous, brief
from beliefkit.beliefs.source import Source
from beliefkit.errors import ModelError


class Uniform(Continuous):
    """Each component lies anywhere from its `low` to its `high`."""

    __slots__ = ("_low", "_high")

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self._low, self._high = checks.vector("low", low), checks.vector("high", high)
        if self._low.shape != self._high.shape:
            raise ModelError(f"high: has {len(self._high)} components, but low has {len(self._low)}")
        if (self._high < self._low).any():
            raise ModelError(f"high: component {(self._high < self._low).argmax()} is below low")

    @property
    def low(self) -> np.ndarray:
        return self._low

    @property
    def high(self) -> np.ndarray:
        return self._high

    @property
    def mean(self) -> np.ndarray:
        return (self._low + self._high) / 2

    @property
    def cov(self) -> np.ndarray:
        return np.diag((self._high - self._low) ** 2 / 12)

    def entropy(self) -> float:
        """In nats; minus infinity if the box is flat."""
        with np.errstate(divide="ignore"):
            return float(np.log(self._high - self._low).sum())

    def _draw(self, count: int, rng: "np.random.Generator") -> np.ndarray:
        return rng.uniform(self._low, self._high, (count, len(self._low)))

    def _source(self) -> Source:
        return Source.samples(self._low[None], np.ones(1), self.space)._replace(widths=self._high - self._low)

    def __reduce__(self) -> Any:
        return Uniform, (self._low, self._high)

    def __repr__(self) -> str:
        return f"Uniform(low={brief(self._low)}, high={brief(self._high)})"

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"low": self._low, "high": self._high}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Uniform":
        return cls(arrays["low"], arrays["high"])
