"""Beliefs about independent tracks that step together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from beliefkit.beliefs.step import Step


class Stack(Sequence[Any]):
    """One belief for each of several independent tracks.

    Every verb of a filter takes a stack, with one observation and one entry of each input per track.
    `mean`, `cov`, `std`, `probs` and the fields of `step` have the tracks along their first axis.
    """

    def __init__(self, beliefs: Iterable[Any]) -> None:
        self._beliefs: Sequence[Any] = tuple(beliefs)
        self._arrays: Any = {}

    @classmethod
    def _view(cls, beliefs: Sequence[Any], arrays: Mapping[str, Any] | Callable[[], Any]) -> "Stack":
        """A stack over a sequence that makes its beliefs on demand, with stacked attributes or what makes them."""
        stack = cls(())
        stack._beliefs, stack._arrays = beliefs, arrays
        return stack

    def __len__(self) -> int:
        return len(self._beliefs)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Stack(self._beliefs[track] for track in range(len(self))[index])
        return self._beliefs[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(self._arrays):
            self._arrays = self._arrays()
        if name in self._arrays:
            return self._arrays[name]
        values = [getattr(belief, name) for belief in self._beliefs]
        if name != "step":
            return np.array(values)
        if not values or any(step is None for step in values):
            return None
        return Step(**{field: np.array([step[field] for step in values]) for field in values[0]})

    def __reduce__(self) -> Any:
        return Stack, (list(self),)

    def __repr__(self) -> str:
        return f"Stack({len(self)} beliefs)"
