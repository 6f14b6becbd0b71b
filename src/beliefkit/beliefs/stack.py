"""Beliefs about independent tracks that step together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from beliefkit.beliefs.step import Step


class Stack(Sequence[Any]):
    """One belief for each of several independent tracks, or of none.

    Every verb of a filter takes a stack, with one observation and one entry of each input per track.
    `mean`, `cov`, `std`, `probs` and the fields of `step` have the tracks along their first axis.
    A slice, a mask or a list of indices picks a stack, and `+` joins it to another or to a list of beliefs.
    """

    _make: Callable[[int], Any]
    _arrays: Callable[[], Mapping[str, Any]]
    _packed: Any
    _like: Any = None  # A belief that gives an empty stack's arrays their shapes.

    def __init__(self, beliefs: Iterable[Any] = ()) -> None:
        given = tuple(beliefs)
        self._count, self._make, self._arrays, self._packed = len(given), given.__getitem__, dict, None

    @classmethod
    def _lazy(cls, count: int, make: Callable[[int], Any], arrays: Callable[[], Any], packed: Any) -> "Stack":
        """A stack that makes a belief, or the stacked attributes that are at hand, only when asked.

        `packed` lets the filter that made it go on without making any.
        """
        stack = cls()
        stack._count, stack._make, stack._arrays, stack._packed = count, make, cache(arrays), packed
        return stack

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice) and not np.ndim(index):
            return self._make(range(self._count)[index])
        picked = Stack(map(self._make, np.arange(self._count)[index].tolist()))
        if not picked:
            picked._like = self[0] if self else self._like
        return picked

    def __add__(self, other: Sequence[Any]) -> "Stack":
        if not isinstance(other, Stack | list | tuple):
            return NotImplemented
        return Stack([*self, *other]) if other else self

    def __radd__(self, other: Sequence[Any]) -> "Stack":
        return Stack(other) + self if isinstance(other, list | tuple) else NotImplemented

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._arrays():
            return self._arrays()[name]
        values = [getattr(belief, name) for belief in self]
        if name == "step":
            if not values or any(step is None for step in values):
                return None
            return Step(**{field: np.array([step[field] for step in values]) for field in values[0]})
        return np.array(values) if self._like is None else np.array([getattr(self._like, name)])[:0]

    def __reduce__(self) -> Any:
        return Stack, (list(self),), {"_like": self._like}

    def __repr__(self) -> str:
        return f"Stack({len(self)} beliefs)"
