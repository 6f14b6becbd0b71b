"""Beliefs about independent tracks that step together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from beliefkit.beliefs.step import Step


class Stack(Sequence[Any]):
    """One belief for each of several independent tracks.

    Every verb of a filter takes a stack, with one observation and one entry of each input per track.
    `mean`, `cov`, `std`, `probs` and the fields of `step` have the tracks along their first axis.
    """

    _make: Callable[[int], Any]
    _arrays: Callable[[], Mapping[str, Any]]
    _packed: Any

    def __init__(self, beliefs: Iterable[Any]) -> None:
        given = tuple(beliefs)
        self._count, self._make, self._arrays, self._packed = len(given), given.__getitem__, dict, None

    @classmethod
    def _lazy(cls, count: int, make: Callable[[int], Any], arrays: Callable[[], Any], packed: Any) -> "Stack":
        """A stack that makes a belief, or the stacked attributes that are at hand, only when asked.

        `packed` lets the filter that made it go on without making any.
        """
        stack = cls(())
        stack._count, stack._make, stack._arrays, stack._packed = count, make, cache(arrays), packed
        return stack

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        tracks = range(self._count)[index]
        return Stack(map(self._make, tracks)) if isinstance(tracks, range) else self._make(tracks)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._arrays():
            return self._arrays()[name]
        values = [getattr(belief, name) for belief in self]
        if name != "step":
            return np.array(values)
        if not values or any(step is None for step in values):
            return None
        return Step(**{field: np.array([step[field] for step in values]) for field in values[0]})

    def __reduce__(self) -> Any:
        return Stack, (list(self),)

    def __repr__(self) -> str:
        return f"Stack({len(self)} beliefs)"
