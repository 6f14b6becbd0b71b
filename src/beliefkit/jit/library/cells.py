"""What a function gets for an input that is a tuple of whole numbers."""

import operator
from typing import Any

import numpy as np


class Cell(tuple[Any, ...]):
    """A tuple as an index, as a key and beside another tuple in `==`. In all else it is an array, like any input."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(_array(self), name)

    def __getitem__(self, key: Any) -> Any:
        return Cell(_array(self)[key]) if isinstance(key, slice) else _array(self)[key]

    def __eq__(self, other: object) -> Any:
        return (
            np.bool_(np.array_equal(_array(self), list(other))) if isinstance(other, tuple) else _array(self) == other
        )

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    __hash__ = tuple.__hash__


def _array(cell: Cell) -> np.ndarray:
    return np.array(list(cell))


def _as_for_an_array(function: Any, swapped: bool = False) -> Any:
    if swapped:
        return lambda cell, other: function(other, _array(cell))
    return lambda cell, *others: function(_array(cell), *others)


_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
for _name in f"{_BINARY} lt le gt ge neg pos abs invert".split():
    setattr(Cell, f"__{_name}__", _as_for_an_array(getattr(operator, f"__{_name}__")))
for _name in _BINARY.split():
    setattr(Cell, f"__r{_name}__", _as_for_an_array(getattr(operator, f"__{_name}__"), swapped=True))
