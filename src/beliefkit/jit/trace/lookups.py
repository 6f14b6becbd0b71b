"""Captured dicts, lists and tuples that are too large to copy entry by entry, such as a map."""

import operator
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from beliefkit.jit.ir.ops import negate
from beliefkit.jit.trace.recording import Untraceable, certain, current
from beliefkit.jit.trace.stand_ins import Origin
from beliefkit.jit.trace.values import NUMBERS, Array, Number, Sealed, described, is_traced, read_only, scalar

_SPARSEST = 16  # A dict's table has at most this many places for each key.


def _is_traced(key: Any) -> bool:
    traced = [part for part in (key if type(key) is tuple else [key]) if is_traced(part)]
    if any(type(part) is not Number or part.dtype.kind not in "iu" for part in traced):
        raise Untraceable("it picks from a large container by something other than whole numbers")
    return bool(traced)


class Lookup(Sealed):
    """The trace rests on the plain keys that it asks for. For a traced key it rests on all, laid out as a table."""

    __class__ = property(lambda self: type(self._origin.target))  # type: ignore[assignment]
    __iter__ = None

    def __init__(self, origin: Origin) -> None:
        self._origin = origin

    def _read(self, expression: str, key: Any, value: Any) -> Any:
        target, sandbox, guarded = self._origin
        return sandbox.read(expression.format(*map(sandbox.guards.name, (target, key))), value, guarded)

    @cached_property
    def _table(self) -> tuple[Array, Array | None, bool | None]:
        """Its numbers; where a dict has keys; and whether the numbers are Python's."""
        target, sandbox, guarded = self._origin
        values = list(target.values()) if type(target) is dict else target
        if len(set(map(type, values))) > 1 or not isinstance(values[0], NUMBERS):
            raise Untraceable("it picks by a traced key among many things that are not numbers of one type")
        if guarded and type(target) is not tuple:
            sandbox.guards.holds(f"{sandbox.guards.name(target)} == {sandbox.guards.name(target.copy())}")
        numbers, weak = np.array(values), described(values[0])[2]
        if type(target) is not dict:
            return Array(read_only(numbers), numbers.dtype), None, weak
        keys = np.array(list(target))
        places = tuple(keys.reshape(len(keys), -1).T)
        if keys.dtype.kind != "i" or keys.min() < 0 or np.prod(keys.max(axis=0) + 1.0) > _SPARSEST * len(keys):
            raise Untraceable("it picks by a traced key from a large dict whose keys do not fill a grid")
        table, held = (np.zeros(keys.max(axis=0) + 1, dtype) for dtype in (numbers.dtype, bool))
        table[places], held[places] = numbers, True
        return Array(read_only(table), table.dtype), Array(read_only(held), held.dtype), weak

    def _place(self, key: Any) -> tuple[Any, Any]:
        """An index that is within a dict's table, and whether the key is there."""
        held: Any = self._table[1]
        parts = key if type(key) is tuple else (key,)
        if len(parts) != held.ndim or (type(key) is tuple) != (type(next(iter(self._origin.target))) is tuple):
            raise Untraceable("it asks a large dict for a key of another form")
        inside = current().call(np.all, [(at >= 0) & (at < size) for at, size in zip(parts, held.shape, strict=True)])
        place = tuple(part * inside for part in parts)
        return place, inside & held[place]

    def __contains__(self, key: Any) -> bool:
        target = self._origin.target
        if _is_traced(key) and type(target) is dict:
            return bool(self._place(key)[1])
        if not issubclass(type(key), (str, int, np.integer, tuple)):
            raise Untraceable("it looks for something other than a plain name or number in a large container")
        return self._read("({1} in {0})", key, key in target)

    def __getitem__(self, key: Any) -> Any:
        target = self._origin.target
        if _is_traced(key):
            table, held, weak = self._table
            if held is not None:
                key, there = self._place(key)
                current().fault(negate(described(there)[0]))
            return scalar(*described(table[key])[:2], weak)
        if not (key in self if type(target) is dict else -len(self) <= operator.index(key) < len(self)):
            raise certain(KeyError(key) if type(target) is dict else IndexError("index out of range"))
        return self._read("{0}[{1}]", key, target[key])

    def __len__(self) -> int:
        return self._read("len({0})", None, len(self._origin.target))

    def __getattr__(self, name: str) -> Any:
        if name == "get" and type(self._origin.target) is dict:
            return self._get
        raise Untraceable(f"it uses {name} of a large container")

    def _get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __eq__(self, other: object) -> NoReturn:
        raise Untraceable("it compares a large container")

    __hash__ = None  # type: ignore[assignment]
