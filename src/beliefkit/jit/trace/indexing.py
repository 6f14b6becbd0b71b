"""Indexing by traced numbers, index arrays, masks and slices."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from beliefkit.jit.ir.evaluation import any_of
from beliefkit.jit.ir.graph import FLOAT, Scalar, Value
from beliefkit.jit.ir.ops import apply, as_number, equal, negate, where
from beliefkit.jit.ir.program import Table
from beliefkit.jit.trace.arithmetic import filled
from beliefkit.jit.trace.recording import Untraceable, as_in_python, certain, current
from beliefkit.jit.trace.values import (
    INTRINSICS,
    LONG,
    TRUTH,
    Array,
    Number,
    Selection,
    as_array,
    base_of,
    described,
    entries,
    is_modelled,
    is_number,
    is_sequence,
    is_traced,
    mapped,
    read_only,
    scalar,
)

_ALL = slice(None)
_NEAR = 16


def numbers_of(array: Array) -> np.ndarray | None:
    """The array as plain numbers, or None if an entry is traced. This does not guard a captured array."""
    view = array.peek()
    try:
        return view.astype(array.dtype) if view.dtype == object else view
    except TypeError:
        return None


def _plain_part(part: Any) -> Any:
    if not (type(part) is Array or is_sequence(part)):
        return part
    array = as_array(part)
    array.read()
    numbers = numbers_of(array)
    return array if numbers is None else numbers if numbers.size or type(part) is Array else numbers.astype(int)


def _is_traced(part: Any) -> bool:
    return any(map(is_traced, (part.start, part.stop))) if type(part) is slice else is_traced(part)


def _axes_taken(part: Any) -> int:
    if part is None or part is ...:
        return 0
    return part.ndim if getattr(part, "dtype", None) == TRUTH else 1


def _spelled_out(parts: list[Any], ndim: int) -> Iterator[tuple[int, Any]]:
    """Each part with its first axis, and a slice for every axis that no part names."""
    axis, spare = 0, ndim - sum(map(_axes_taken, parts))
    if spare < 0:
        raise IndexError("too many indices for the array")
    for part in parts if any(part is ... for part in parts) else [*parts, ...]:
        plain_mask = type(part) is np.ndarray and part.dtype == bool and part.ndim
        for each in [_ALL] * spare if part is ... else part.nonzero() if plain_mask else [part]:
            yield axis, each
            axis += _axes_taken(each)


def _bounded(index: Scalar, size: int, wraps: bool = True) -> Scalar:
    """An index that is safe to use. One outside the axis is a fault."""
    if not size:
        raise IndexError("the axis is empty")
    index = as_number(index)
    index = where(index < 0.0, index + float(size), index) if wraps else index
    inside = (index >= 0.0) & (index < float(size))
    current().fault(negate(inside))
    return where(inside, index, 0.0)


def _offset(value: Any) -> tuple[dict[Value, float], float]:
    """A value as a sum of multiples of others, and a number."""
    if type(value) is not Value:
        return {}, value
    if value.op in ("add", "sub", "mul"):
        (a, first), (b, second) = map(_offset, value.args)
        sign = -1 if value.op == "sub" else 1
        if value.op != "mul":
            return {term: a.get(term, 0) + sign * b.get(term, 0) for term in a | b}, first + sign * second
        if not (a and b):
            return {term: times * (second if a else first) for term, times in (a or b).items()}, first * second
    return {value: 1.0}, 0.0


def _window(part: slice, size: int) -> Array | slice:
    """The indices of a slice of known length at a traced place. Any other has a path for each place."""
    if type(part.start) is type(part.stop) is Number and part.step is None:
        (base, low), (other, high) = _offset(part.start.value), _offset(part.stop.value)
        if base == other and 0 < high - low <= size and {part.start.dtype.kind, part.stop.dtype.kind} <= {"i", "u"}:
            start = _bounded(part.start.value, size + 1 - int(high - low), wraps=False)
            return Array(np.array([start + float(i) for i in range(int(high - low))], object), LONG)
    return decided(part)


def decided(part: Any) -> Any:
    """A number or slice with a path for each value."""
    if type(part) is slice:
        return slice(*map(decided, (part.start, part.stop, part.step)))
    if type(part) is Number and part.dtype == LONG:  # Several sizes made of one number then share its paths.
        terms, offset = _offset(part.value)
        if len(terms) == 1 and abs(offset) <= _NEAR:
            ((term, times),) = terms.items()
            return int(times * operator.index(Number(term, LONG, True)) + offset)
    return operator.index(part) if is_traced(part) else part


def _coordinates(shape: tuple[int, ...], parts: list[Any]) -> list[np.ndarray]:
    """For each axis, the place along it of each entry of the result. NumPy works that out, on stand-in indices."""
    lengths, key, traced = list(shape), [], {}
    for axis, part in _spelled_out(parts, len(shape)):
        if type(part) is slice and _is_traced(part) and type(part := _window(part, shape[axis])) is Array:
            traced[axis], part = entries(part), _ALL
        elif is_traced(part):
            if part.dtype.kind not in "iu":
                raise IndexError("only whole numbers, slices and masks are valid indices")
            traced[axis] = mapped(lambda index: _bounded(index, shape[axis]), entries(part)).ravel()  # noqa: B023
            part = np.arange(part.size).reshape(part.shape)
        lengths[axis : axis + 1] = [len(traced[axis])] if axis in traced else lengths[axis : axis + 1]
        key.append(part)
    places = [np.asarray(np.broadcast_to(grid, lengths)[tuple(key)]) for grid in np.indices(lengths, sparse=True)]
    return [np.asarray(traced[axis][at], object) if axis in traced else at for axis, at in enumerate(places)]


def _look_up(numbers: np.ndarray, captured: bool, places: list[np.ndarray]) -> np.ndarray:
    """A captured table is read where it lies, so that it may be large and may change."""
    recording = current()
    if not (is_modelled(numbers.dtype) and numbers.dtype.isnative):
        raise Untraceable(f"it looks up {numbers.dtype} numbers")
    key = (
        (numbers.ctypes.data, numbers.shape, numbers.strides)
        if captured
        else (numbers.dtype.str, numbers.strides, numbers.tobytes())
    )
    base = recording.make("table", recording.tables.setdefault(key, Table(numbers)), kind=FLOAT)

    def entry(*place: Any) -> Scalar:
        address = base
        for index, stride in zip(place, numbers.strides, strict=True):
            address = address + index * float(stride)
        found = recording.make("lookup", numbers.dtype.str, address, kind=FLOAT)
        return found > 0.0 if numbers.dtype == bool else found

    return mapped(entry, *places)


def _pick(values: Any, place: tuple[Any, ...]) -> Any:
    if not place:
        return values
    if type(place[0]) is not Value:
        return _pick(values[int(place[0])], place[1:])
    found = _pick(values[0], place[1:])
    for index in range(1, len(values)):
        found = where(equal(place[0], float(index)), _pick(values[index], place[1:]), found)
    return found


def _put(values: np.ndarray, place: tuple[Any, ...], new: Any, when: Any) -> None:
    for index in range(len(values)) if type(place[0]) is Value else [int(place[0])]:
        here = apply("and", when, equal(place[0], float(index)))
        if len(place) > 1:
            _put(values[index], place[1:], new, here)
        else:
            values[index] = where(here, new, values[index])


def _unmasked(shape: tuple[int, ...], parts: list[Any]) -> tuple[list[Any], np.ndarray | None, int]:
    """The key for every place that a traced mask may pick; the mask; and its axis in the result, from the end."""
    key, marker, masks = [], [], []
    for axis, part in _spelled_out(parts, len(shape)):
        if type(part) is Selection and part.ndim == 1 and part.dtype != TRUTH:
            masks.append(part.mask)
            key.append(_plain_part(filled(part, 0)))
        elif is_traced(part) and part.dtype == TRUTH:
            if not part.ndim:
                raise Untraceable("it indexes an array by a single traced truth value")
            if as_array(part).shape != shape[axis : axis + part.ndim]:
                raise IndexError("the mask does not match the array")
            masks.append(entries(part).ravel())
            key += np.indices(part.shape).reshape(part.ndim, -1).tolist()
        else:
            key.append(_plain_part(part.compact()) if type(part) is Selection else part)
            marker.append(key[-1])
    if not masks:
        return parts, None, 0
    others = [part for part in marker if not (part is None or type(part) is slice or is_number(part))]
    if others or not all(len(mask) == len(masks[0]) and all(map(operator.is_, mask, masks[0])) for mask in masks):
        raise Untraceable("it mixes a traced mask with other arrays of indices")
    # Neighbouring arrays of indices keep their place in the result, and parted ones go first.
    picking = [i for i, part in enumerate(key) if not (part is None or type(part) is slice)]
    after = len(key) - 1 - picking[-1] if picking[-1] - picking[0] < len(picking) else len(key) - len(picking)
    return [_plain_part(part) for part in key], masks[0], -1 - after


def _parts(key: Any) -> list[Any]:
    return [_plain_part(base_of(part)) for part in (key if issubclass(type(key), tuple) else [key])]


def _with_an_axis(array: Any, key: Any) -> tuple[Any, Any]:
    """A mask with no axes picks the whole array or nothing, along a new axis."""
    if type(array) is Array and is_traced(key) and key.dtype == TRUTH and not key.ndim:
        return array[None], as_array(key)[None]
    return array, key


def get(array: Any, key: Any) -> Any:
    if type(array) is Selection:
        return _of_selection(array, base_of(key))
    if type(array) is Number and array.weak:
        raise certain(TypeError(f"{array.__class__.__name__!r} object is not subscriptable"))
    if type(array) is Number and array.weak is None and current().catches:
        raise current().strategy.avoid(current().untyped, "it indexes a number whose type depends on the path")
    array = as_array(array)
    if type(key) is int and array.ndim == 1 and array.cells.dtype == object and -len(array) <= key < len(array):
        return scalar(array.peek()[key], array.dtype)
    array, key = _with_an_axis(array, key)
    parts = _parts(key)
    if not any(map(_is_traced, parts)):
        with as_in_python(IndexError):
            found = array.peek()[tuple(parts)]
        if array.storage.guard is not None and type(found) is not np.ndarray:
            Array(array.cells[(*parts, ...)], array.dtype, array.storage).read()  # It rests on that entry alone.
            return found
        return array.part(found)
    picks, mask, axis = _unmasked(array.shape, parts)
    places, numbers = _coordinates(array.shape, picks), numbers_of(array)
    if numbers is not None and any(place.dtype == object for place in places):
        found = _look_up(numbers, array.cells.dtype != object, places)
    else:
        values = entries(array)
        found = mapped(lambda *place: _pick(values, place), *places)
    if mask is not None:
        return Selection(Array(found, array.dtype), mask, axis)
    if not found.ndim:
        return scalar(found.item(), array.dtype)
    if any(type(part) in (Array, np.ndarray) for part in parts):
        return Array(found, array.dtype)
    if array.cells.flags.writeable and get in current().strategy.avoided:  # A true view, with a path for each place.
        return get(array, tuple(_placed(parts, array.shape)))
    result = Array(found if array.cells.flags.writeable else read_only(found), array.dtype)
    if array.cells.flags.writeable:
        result.storage.source, result.storage.sites = (array, tuple(parts)), {get}
        for whole in array.storage.lineage():
            result.storage.sites |= whole.sites
            for storage in (whole, *(twin for twin in whole.twins if twin.source is None)):
                storage.twins.add(result.storage)
    return result


def _axis_kept(selection: Selection, parts: list[Any]) -> int | None:
    """Where plain slices and numbers leave the masked axis, if they leave it whole."""
    if not all(part is None or part is ... or type(part) in (slice, int) for part in parts):
        return None
    spelled = list(_spelled_out(parts, selection.ndim))
    own = next(
        i for i, (axis, part) in enumerate(spelled) if axis == selection.axis + selection.ndim and part is not None
    )
    return -sum(type(part) is not int for _, part in spelled[own:]) if spelled[own][1] == _ALL else None


def _of_selection(selection: Selection, key: Any) -> Any:
    if type(key) is Selection and key.dtype == TRUTH and selection.axis == -selection.ndim:
        if key.ndim == 1 and key.matches(selection.mask, -1):
            return Selection(selection.full.copy(), entries(filled(key, False)), selection.axis)
    elif (axis := _axis_kept(selection, _parts(key))) is not None:
        return Selection(selection.full[key], selection.mask, axis)
    return selection.compact()[key]


def _fitted(new: Any, mask: np.ndarray, axis: int) -> Any:
    """What is to be stored through a mask, with an entry for each place that the mask may pick."""
    if type(new) is Selection and new.matches(mask, axis):
        return new.full
    new = new if is_number(new) else as_array(new)
    if np.ndim(new) < -axis or new.shape[axis] == 1:
        return new
    picked = [current().decide(present) for present in mask]
    if sum(picked) != new.shape[axis]:
        raise ValueError("the mask does not pick as many places as there are entries")
    return Array(np.take(entries(new), np.maximum(np.cumsum(picked) - 1, 0), axis), new.dtype) if any(picked) else 0


def _are_whole(values: np.ndarray) -> Scalar:
    return negate(any_of([apply("ne", value, apply("trunc", value)) for value in values.flat]))


def put(array: Any, key: Any, new: Any) -> None:
    _store(*_with_an_axis(array, base_of(key)), base_of(new))
    if type(array) is Array and (storage := array.storage).source:
        put(*storage.source, Array(storage.base, array.dtype))
        recording = current()
        recording.effects = recording.effects._replace(stale=recording.effects.stale - {storage})


def _at_zero(array: Array, parts: Any) -> Any:
    """The view that a basic index gives if each traced number is 0, or None for any other index."""
    if not all(part is None or part is ... or is_number(part) or type(part) is slice for part in parts):
        return None
    if any(type(part) is slice and _is_traced(part) or getattr(part, "dtype", None) == TRUTH for part in parts):
        return None
    return array.cells[
        (*(0 if type(part) is Number else part for part in parts), *[...] * all(part is not ... for part in parts))
    ]


def _may_overlap(array: Array, parts: list[Any], new: Array) -> bool:
    """NumPy copies along one axis with no buffer, so a row that crosses its source reads entries already written."""
    if array.storage not in new.storage.lineage() or not (new.storage.source or Number in map(type, parts)):
        return False
    source = new.cells if new.storage is array.storage else _at_zero(*new.storage.source)  # type: ignore[misc]
    if (target := _at_zero(array, parts)) is None or source is None or target.ndim != 1 or not source.ndim:
        return False
    return source.strides[-1] != target.strides[0] or (
        new.storage is not array.storage and new.cells is not new.storage.base
    )


def _placed(parts: list[Any], shape: tuple[int, ...]) -> Iterator[Any]:
    """A basic index, with a path for each place along an axis."""
    for axis, part in _spelled_out(parts, len(shape)):
        if type(part) is Number:
            place, last = position(part, shape[axis]), shape[axis] - 1
            part = next((each for each in range(last) if current().decide(equal(place, float(each)))), last)
        yield decided(part)


def _store(array: Any, key: Any, new: Any) -> None:
    if type(array) is Selection:
        if type(key) is Selection and key.dtype == TRUTH and key.matches(array.mask, -1) and array.axis == -array.ndim:
            return put(array.full, filled(key, False), new)
        if _axis_kept(array, _parts(key)) is None:
            raise Untraceable("it changes single entries of what a traced mask selects")
        target = _of_selection(array, key)
        return put(array.full, key, _fitted(new, target.mask, target.axis))
    parts = _parts(key)
    if type(new) is Array and _may_overlap(array, parts, new):
        if new.storage.source and new.storage is not array.storage:
            raise current().strategy.avoid({get}, "it copies between parts of an array that traced numbers pick")
        parts = list(_placed(parts, array.shape))
    picks, mask, axis = _unmasked(array.shape, parts) if any(map(_is_traced, parts)) else (parts, None, 0)
    values = entries(new if mask is None else _fitted(new, mask, axis), array.dtype)
    view = array.write()
    if array.dtype.metadata:  # On a path where it has whole numbers, NumPy would drop the fractions or raise.
        current().fault(apply("and", _are_whole(view), negate(_are_whole(values))))
    if not any(map(_is_traced, parts)):
        single = type(view[tuple(parts)]) is not np.ndarray
        if single and values.ndim:  # NumPy's own error, or its warning.
            np.zeros((), array.dtype)[()] = np.zeros(values.shape, array.dtype)
        view[tuple(parts)] = values.item() if single else values
        return None
    when = True if mask is None else mask.reshape(-1, *[1] * (-1 - axis))
    places = _coordinates(array.shape, picks)
    # `np.array` copies, as the values may be a view of what is written.
    values, when = (np.broadcast_to(np.array(part, object), places[0].shape) for part in (values, when))
    for index in np.ndindex(values.shape):
        _put(view, tuple(place[index] for place in places), values[index], when[index])
    return None


def position(index: Number, size: int) -> Scalar:
    """A traced index into a list."""
    value, dtype, _ = described(index)
    if dtype.kind == "f":
        raise TypeError("list indices must be whole numbers")
    return _bounded(value, size)


INTRINSICS |= {operator.getitem: get, operator.setitem: put}
