"""The mutable things that a piece of code can reach: saving them, putting them back, and merging their states."""

import datetime
import enum
import functools
import operator
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from beliefkit.jit.ir.graph import Scalar, Value
from beliefkit.jit.ir.ops import as_number
from beliefkit.jit.trace.recording import current
from beliefkit.jit.trace.values import (
    DOUBLE,
    LONG,
    MIXED,
    NUMBERS,
    TRUTH,
    Array,
    Number,
    Sealed,
    Selection,
    Storage,
    Subarray,
    described,
    entries,
    is_instance,
    is_number,
    read_only,
    scalar,
)

UNBOUND = Sealed()
PADDED = Sealed()  # Heads a list of items and their conditions, whose states may differ in length.
FEW_CONDITIONS = 6  # A list that grows under no more than these has a path for each choice of them.
_ATOMS = (*NUMBERS, Value, Number, Sealed, type, str, bytes, complex, range, frozenset, enum.Enum, np.dtype, np.generic)
_ATOMS += (types.NoneType, types.EllipsisType, types.MethodDescriptorType, types.ModuleType, np.ufunc)  # type: ignore[assignment]
_ATOMS += (datetime.timedelta, datetime.date)  # type: ignore[assignment]
_MOST_WATCHED = 2000  # Each is looked at after every path.
Pick = Callable[..., Scalar]  # From what an entry is in each state, what it is in the merged one.


class Unmergeable(Exception):
    """The states differ in more than numbers."""


class Maybe(NamedTuple):
    """A variable that has this value only where `bound` holds. Elsewhere it is `absent`: None or `UNBOUND`."""

    value: Any
    bound: Any
    absent: Any


class Either(NamedTuple):
    """A variable whose values on several paths could not be merged. `resolve` takes one path, and gives its place."""

    resolve: Callable[[], int]
    options: list[Any]


def _is_instance(item: object) -> bool:
    return is_instance(item) or type(item) is types.SimpleNamespace


def _contents(container: Any) -> Any:
    if type(container) is Storage:
        return container.base.copy()
    if type(container) is not types.CellType:
        return container.copy()
    try:
        return container.cell_contents
    except ValueError:
        return UNBOUND


def _fill(container: Any, contents: Any) -> None:
    if type(container) is Storage:
        container.base[...] = contents
    elif type(container) is list:
        container[:] = contents
    elif type(container) is not types.CellType:
        container.clear()
        container.update(contents)
    else:
        container.cell_contents = contents
        if contents is UNBOUND:
            del container.cell_contents


def _referents(item: Any) -> Sequence[Any]:
    kind = type(item)
    if kind is Array:
        return [item.storage] if item.storage.base.flags.writeable else []
    if kind is Either:
        return item.options
    if kind in (Selection, types.CellType):
        return [item.full if kind is Selection else _contents(item)]
    if kind in (dict, list, set) or issubclass(kind, tuple):
        return [*item.values()] if kind is dict else [*item]
    if kind is types.FunctionType:
        return [*(item.__closure__ or ()), item.__defaults__]
    if kind in (types.MethodType, types.BuiltinFunctionType):
        return [item.__self__]
    if kind is functools.partial:
        return [item.func, item.args, *item.keywords.values()]
    if kind in (Storage, slice):
        return [item.source[0]] if kind is Storage and item.source else []
    if _is_instance(item) and not issubclass(kind, list | dict | set):
        return [vars(item), item._held] if issubclass(kind, Subarray) else [vars(item)]
    raise Unmergeable


class Heap:
    """What is reachable from some roots. Raises `Unmergeable` for a thing that cannot be saved, such as an iterator."""

    def __init__(self, *roots: Any) -> None:
        self.reached: dict[int, Any] = {}
        pending = list(roots)
        while pending:
            item = pending.pop()
            if not issubclass(type(item), _ATOMS) and id(item) not in self.reached:
                self.reached[id(item)] = item
                pending += _referents(item)
        kinds = (Storage, types.CellType, list, dict, set)
        self.containers = [item for item in self.reached.values() if type(item) in kinds]

    def save(self) -> list[Any]:
        return [_contents(container) for container in self.containers]

    def restore(self, state: list[Any]) -> None:
        for container, contents in zip(self.containers, state, strict=True):
            _fill(container, contents)


def _identical(items: Sequence[Any]) -> bool:
    return all(item is items[0] for item in items)


def _merged_type(dtypes: Sequence[np.dtype]) -> np.dtype:
    return MIXED if any(dtype != dtypes[0] or dtype.metadata for dtype in dtypes) else dtypes[0]


def _same_view(a: Array, b: Array) -> bool:
    return a.storage is b.storage and a.cells.__array_interface__ == b.cells.__array_interface__


def _same_items(a: Any, b: Any) -> bool:
    """For two lists or two dicts."""
    a, b = ([*items, *items.values()] if type(items) is dict else items for items in (a, b))
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _note_lengths(container: Any, lengths: set[int]) -> None:
    """Start again, with a `Filtered` in its place, if a list has often kept paths apart by its length."""
    if len(lengths) > 1 and (made := current().lists.get(id(container))):
        _, site, longest = made
        longest.add(max(lengths))
        if len(longest) > FEW_CONDITIONS:
            raise current().strategy.avoid({site}, "it makes a list whose length depends on traced values")


def check_watched() -> None:
    """A merged object is a copy of those that it stands for, which is sound only while none of them is changed."""
    recording = current()
    for container, contents, sites in recording.watched.values():
        if not _same_items(container, contents):
            raise recording.strategy.avoid(sites, "it changes an object that it picked by a traced value")


def sites_watching(item: Any) -> set[Hashable]:
    found = current().watched.get(id(vars(item) if _is_instance(item) else item))
    return found[2] if found else set()


class Merger:
    """Makes one value of several, which differ only in their numbers.

    Args:
        site: The code that merges, which is to be avoided if that turns out to matter to an array's identity.
        otherwise: Gives what a variable holds, from values that cannot be merged.
        stale: For each state, the storages that are outdated in it.

    Attributes:
        widened: Whether some result is of another type than the first of its values.
        outdated: The storages that it has made from outdated ones.
    """

    def __init__(
        self, pick: Pick, heap: Heap, site: Hashable, otherwise: Callable[[list[Any]], Any], stale: Sequence[Any] = ()
    ) -> None:
        self.pick, self.heap, self.site, self.otherwise, self.widened = pick, heap, site, otherwise, False
        self.stale, self.outdated = stale, set[Storage]()
        self._made: dict[tuple[int, ...], Any] = {}
        self._held: dict[Storage, list[np.ndarray]] = {}  # What a storage holds in each state.
        self._changed: set[int] = set()  # The lists and dicts that differ between the states.

    def install(self, states: Sequence[list[Any]], skipped: Callable[[Any], bool] = lambda container: False) -> None:
        """Arrays go first, since what else is merged may be a view of one."""
        rows = list(zip(self.heap.containers, *states, strict=True))
        for container, first, *others in rows:
            if type(container) in (list, dict) and not all(_same_items(first, other) for other in others):
                self._changed.add(id(container))
                _note_lengths(container, {len(first), *map(len, others)})
        for container, *contents in sorted(rows, key=lambda row: type(row[0]) is not Storage):
            if type(container) is not Storage:
                _fill(container, (self.variable if type(container) is types.CellType else self._items)(contents))
            elif all(np.array_equal(contents[0], other) for other in contents[1:]):
                _fill(container, contents[0])
            else:
                self._held[container] = contents
                _fill(container, contents[0] if skipped(container) else self._entries(contents))

    def _entries_in(self, state: int, array: Array) -> np.ndarray:
        storage = array.storage
        if storage not in self._held:
            return entries(array)
        merged = _contents(storage)
        _fill(storage, self._held[storage][state])
        found = entries(array).copy()
        _fill(storage, merged)
        return found

    def _entries(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        columns = zip(*(array.flat for array in arrays), strict=True)
        picked = [self.pick(*(float(value) if type(value) is int else value for value in column)) for column in columns]
        return np.array(picked, object).reshape(arrays[0].shape)

    def variable(self, values: list[Any]) -> Any:
        if _identical(values):
            return values[0]
        absent = [value.absent if type(value) is Maybe else value for value in values]
        absent = [value for value in absent if value is None or value is UNBOUND]
        missing = [value is None or value is UNBOUND for value in values]
        if all(missing) or not _identical(absent):
            return self.otherwise(values)
        bare = [value.value if type(value) is Maybe else value for value in values]
        filled = [bare[missing.index(False)] if gap else value for gap, value in zip(missing, bare, strict=True)]
        try:
            merged = self.value(filled, anew=any(missing))
        except Unmergeable:
            return self.otherwise(values)
        bound = self.pick(*(v.bound if type(v) is Maybe else not gap for gap, v in zip(missing, values, strict=True)))
        return merged if bound is True else Maybe(merged, bound, absent[0])

    def value(self, values: Sequence[Any], anew: bool = False) -> Any:
        """`anew` makes a new value even of identical ones."""
        first, key = values[0], tuple(map(id, values))
        if all(map(is_number, values)):
            return first if _identical(values) and not anew else self._number(values)
        if _identical(values) and not (anew and type(first) in (Array, tuple, list)):
            return first
        if len(set(map(type, values))) > 1:
            raise Unmergeable
        if key not in self._made:
            self._made[key] = self._array(values, anew) if type(first) is Array else self._object(values, anew)
        return self._made[key]

    def _blur_types(self) -> None:
        """Unless the code has been found to ask for a type."""
        if (self.site, type) in current().strategy.avoided:
            raise Unmergeable
        current().untyped.add((self.site, type))

    def _number(self, numbers: Sequence[Any]) -> Any:
        values, dtypes, weak = zip(*map(described, numbers), strict=True)
        if len(set(dtypes)) > 1 and not set(dtypes) <= {DOUBLE, LONG}:
            raise Unmergeable
        dtype, either = _merged_type(dtypes), weak[0] if len(set(weak)) == 1 else None
        value = self.pick(*(values if dtype == TRUTH else map(as_number, values)))
        if dtype == LONG and either is None:
            if type(value) is not Value or self.site in current().strategy.avoided:
                raise Unmergeable
            current().blurred.add(self.site)
        if dtype.metadata or either is None:
            self._blur_types()
        self.widened |= (dtype, either) != (dtypes[0], weak[0])
        if value == values[0] and either is not None:
            return numbers[0] if dtype == dtypes[0] else scalar(value, dtype, either)
        return scalar(value, dtype, either)

    def _array(self, arrays: Sequence[Array], anew: bool) -> Array:
        if not anew and all(_same_view(arrays[0], array) for array in arrays):
            return arrays[0]
        dtypes = {array.dtype for array in arrays}
        alike = len({array.shape for array in arrays}) == 1 and (len(dtypes) == 1 or dtypes == {DOUBLE, LONG})
        if not alike or self.site in current().strategy.avoided or arrays[0].size > 1 << 14:
            raise Unmergeable
        if len(dtypes) > 1:
            self._blur_types()
        found = self._entries([self._entries_in(state, array) for state, array in enumerate(arrays)])
        writable = all(array.cells.flags.writeable for array in arrays)
        merged = Array(
            found if writable else read_only(found), _merged_type([array.dtype for array in arrays]), Storage(found)
        )
        if any(array.storage in stale for array, stale in zip(arrays, self.stale, strict=False)):
            self.outdated.add(merged.storage)
        if not all(array.cells.flags.c_contiguous for array in arrays):
            merged.storage.blurred.add(self.site)
        merged.storage.blurred.update(*(array.storage.blurred for array in arrays))
        merged.storage.flattened = any(array.storage.flattened for array in arrays)
        merged.storage.may_be([array.storage for array in arrays], self.site)
        self.widened |= merged.dtype != arrays[0].dtype
        return merged

    def _object(self, values: Sequence[Any], anew: bool) -> Any:
        first, kind = values[0], type(values[0])
        if kind in (str, bytes, complex, range) and len(set(values)) == 1:
            return first
        if issubclass(kind, tuple) and kind is not Either:
            return tuple.__new__(kind, self._items([list(value) for value in values], anew))
        if kind in (list, dict):
            return self._copy(values, anew)
        if not _is_instance(first) or issubclass(kind, list | dict | set):
            raise Unmergeable
        if any(type(vars(value)) is not dict for value in values):  # One is captured.
            raise Unmergeable
        merged = kind() if kind is types.SimpleNamespace else object.__new__(kind)
        if issubclass(kind, Subarray):
            object.__setattr__(merged, "_held", self._copy([value._held for value in values], anew))
        vars(merged).update(self._copy([vars(value) for value in values], anew))
        self._watch([vars(merged)])
        return merged

    def _copy(self, containers: Sequence[Any], anew: bool) -> Any:
        """One list or dict that stands for several, any of which may have other names."""
        recording, places = current(), set(map(id, containers))
        if self.site in recording.strategy.avoided or places & self._changed or len(recording.watched) > _MOST_WATCHED:
            raise Unmergeable
        self._changed |= places  # One that holds itself is then not followed for ever.
        try:
            merged = self._items(containers, anew)
        finally:
            self._changed -= places
        self._watch([merged, *containers])
        return merged

    def _watch(self, containers: Sequence[Any]) -> None:
        for container in containers:
            current().watched.setdefault(id(container), (container, container.copy(), set()))[2].add(self.site)

    def _items(self, containers: Sequence[Any], anew: bool = False) -> Any:
        if type(containers[0]) is list and containers[0] and containers[0][0] is PADDED:
            absent = max(containers, key=len).copy()
            absent[2::2] = [False] * (len(absent) // 2)
            containers = [[*container, *absent[len(container) :]] for container in containers]
        first = containers[0]
        if any(len(other) != len(first) or (type(first) is not list and [*other] != [*first]) for other in containers):
            raise Unmergeable
        if type(first) is dict:
            return {key: self.value([other[key] for other in containers]) for key in first}
        return first if type(first) is set else [self.value(items, anew) for items in zip(*containers, strict=True)]
