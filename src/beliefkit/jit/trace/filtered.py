"""Lists whose length depends on traced values, such as of the landmarks in sight.

Each item stands beside the condition under which it is there. A list with few conditions stays a list, and has a path
for each choice of them.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from beliefkit.jit.ir.graph import Scalar
from beliefkit.jit.ir.ops import apply, as_number, equal, negate, where
from beliefkit.jit.trace import regions
from beliefkit.jit.trace.heap import FEW_CONDITIONS, PADDED
from beliefkit.jit.trace.recording import Untraceable, current
from beliefkit.jit.trace.values import (
    DOUBLE,
    LONG,
    Array,
    Conditional,
    Number,
    Selection,
    as_array,
    described,
    is_number,
    is_sequence,
    scalar,
)


class Filtered(Conditional):
    """It can only grow. `_held` has each item and then its condition, and a merge pads it to the longest."""

    __class__ = property(lambda self: list)  # type: ignore[assignment]
    __array_ufunc__ = __hash__ = None  # type: ignore[assignment]

    def __init__(self) -> None:
        self._held: list[Any] = [PADDED]

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        place = 1
        while place < len(self._held):  # A loop over it may add to it.
            yield self._held[place], self._held[place + 1]
            place += 2

    def append(self, item: Any) -> None:
        self._held += [item, True]

    def extend(self, items: Iterable[Any]) -> None:
        self._held += [part for pair in regions.pairs(items) for part in pair]

    def __iadd__(self, items: Iterable[Any]) -> "Filtered":  # type: ignore[misc]
        self.extend(items)
        return self

    def _counts(self) -> list[Any]:
        """How many are there before each item, and then in all."""
        counts: list[Scalar] = [0.0]
        for _, there in self.pairs():
            counts.append(apply("add", counts[-1], as_number(described(there)[0])))
        return counts

    def length(self) -> Any:
        return scalar(self._counts()[-1], LONG, True)

    def __len__(self) -> int:
        length, most = self.length(), len(self._held) // 2
        return next((count for count in range(most) if length == count), most)

    def __bool__(self) -> bool:
        return bool(self.length() > 0)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            return list(self)[key]
        if not is_number(key) or described(key)[1].kind == "f":
            raise TypeError("list indices must be whole numbers")
        counts, index = self._counts(), as_number(described(key)[0])
        index = where(index < 0.0, index + counts[-1], index)
        current().fault(negate((index >= 0.0) & (index < counts[-1])))
        place: Scalar = 0.0
        for own, before in enumerate(counts[:-1]):  # The last that has this many before it is the one that is there.
            place = where(equal(before, index), float(own), place)
        return regions.item(self._held[1::2], scalar(place, LONG, True))

    def __iter__(self) -> Iterator[Any]:
        return iter([self[index] for index in range(len(self))])

    def for_numpy(self) -> Any:
        """A selection, if the items are numbers of one dtype and shape. Else a list."""
        items = self._held[1::2]
        if not all(is_number(item) or type(item) is Array or is_sequence(item) for item in items):
            return list(self)
        if len({(array.dtype, array.shape) for array in map(as_array, items)}) != 1:
            return list(self)
        full, mask = as_array(items), np.array([described(there)[0] for there in self._held[2::2]], object)
        if full.ndim > 1 or full.dtype != DOUBLE:  # An empty list makes a vector of doubles.
            current().fault(equal(self._counts()[-1], 0.0))
        return Selection(full, mask, -full.ndim)

    def _refuse(self, *args: Any) -> NoReturn:
        raise Untraceable("it changes or compares a list whose length depends on traced values")

    __eq__ = __ne__ = __setitem__ = __delitem__ = sort = reverse = insert = remove = pop = clear = _refuse
    __add__ = __radd__ = __mul__ = __rmul__ = __repr__ = copy = index = count = _refuse


def comprehension(items: Iterable[Any], results: Callable[[Any], list[Any]]) -> Any:
    """`results` gives what one item adds."""

    def add(part: Filtered, item: Any, there: Any) -> None:
        if there:
            part.extend(results(item))

    found = Filtered()
    for item, there in regions.pairs(items):
        regions.region(partial(add, part := Filtered()), item, there)
        found.extend(part)
    if sum(type(there) is Number for _, there in found.pairs()) > FEW_CONDITIONS:
        return found
    return [item for item, there in found.pairs() if there]
