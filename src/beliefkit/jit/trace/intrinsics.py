"""The array methods and NumPy functions that are written in C, and that the rest of NumPy is written with."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg  # type: ignore[attr-defined]

from beliefkit.jit.ir.graph import FLOAT, Value
from beliefkit.jit.ir.ops import as_number, where
from beliefkit.jit.trace.arithmetic import filled, over_selections, result_of, stacked, written
from beliefkit.jit.trace.indexing import numbers_of
from beliefkit.jit.trace.recording import Untraceable, certain, current, lazily
from beliefkit.jit.trace.stand_ins import classes_of, untyped
from beliefkit.jit.trace.values import (
    DOUBLE,
    INTRINSICS,
    LONG,
    TRUTH,
    Array,
    Number,
    Selection,
    as_array,
    cast,
    described,
    entries,
    is_complex,
    is_number,
    is_sequence,
    is_traced,
    mapped,
    read_only,
    scalar,
)

_REARRANGING = {"reshape", "transpose", "swapaxes", "squeeze", "diagonal", "repeat"}


def _setting(item: Any) -> Any:
    """An argument that is a shape, a count or an axis."""
    if type(item) is Array and (numbers := numbers_of(item)) is not None:
        item.read()
        return numbers
    return [_setting(part) for part in item] if type(item) is list else item


def _rearranged(function: Callable[..., Any], item: Any, *args: Any, **options: Any) -> Any:
    array, options = as_array(item), {name: _setting(value) for name, value in options.items()}
    if array.storage.blurred and function in (np.ravel, np.reshape, np.ndarray.reshape, np.ndarray.flatten):
        if any(type(order) is str and order in "KA" for order in (*args, *options.values())):
            raise current().strategy.avoid(array.storage.blurred, "it asks for a layout that depends on the path")
        array.storage.flattened |= function is np.ravel or (function is not np.ndarray.flatten and array.ndim > 1)
    return array.part(function(array.peek(), *map(_setting, args), **options))


def _flattened(function: Callable[..., Any], item: Any, order: str = "C") -> Any:
    if type(item) is not Selection or (order != "C" and item.ndim > 1):
        return _rearranged(function, item, order)
    if item.ndim == 1:
        return item.copy() if function is np.ndarray.flatten else item
    full = Array(read_only(entries(item.full).flatten()), item.dtype)
    return Selection(full, np.broadcast_to(item.present, item.full.shape).flatten(), -1)


def _array(item: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: Any = 0, ndmin: int = 0) -> Any:
    item = stacked(item)
    if hasattr(copy, "name"):  # One of NumPy's own copy modes.
        copy = copy.name == "ALWAYS"
    if type(item) is Selection and ndmin <= item.ndim:
        same = dtype is None or item.dtype == dtype
        return item if same and not copy else Selection(_array(filled(item, 0), dtype), item.mask, item.axis)
    array = as_array(item)
    dtype = array.dtype if dtype is None else np.dtype(dtype)
    if copy or dtype != array.dtype:
        return Array(np.array(entries(array, dtype), object, ndmin=ndmin, order=order), dtype)
    return array[(None,) * (ndmin - array.ndim)] if ndmin > array.ndim else array


def _asarray(
    item: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, device: Any = None, like: Any = None
) -> Any:
    return _array(item, dtype, copy=copy, order=order or "K")


def _astype(item: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: Any = 1, copy: Any = True) -> Any:
    dtype = getattr(dtype, "stands_for", dtype)
    if not np.can_cast(item.dtype, dtype, casting):
        raise TypeError(f"the cast is not {casting}")
    converted = current().call(np.array, item, dtype, copy=copy or None, order=order)
    return converted[()] if type(item) is Number else converted


def _item(array: Any, *index: Any) -> Any:
    if not index and array.size != 1:
        raise ValueError("only an array of one entry converts to a Python number")
    return scalar(*described(as_array(array).ravel()[index or 0] if len(index) < 2 else array[index])[:2], True)


def _tolist(array: Any) -> Any:
    return [_tolist(row) for row in map(as_array, array)] if array.ndim else _item(array)


def _flat(array: Any) -> Array:
    flat = as_array(array).ravel()
    return flat if flat.storage is as_array(array).storage else Array(read_only(flat.cells), flat.dtype)


def _transposed(item: Any) -> Any:
    if type(item) is Selection:
        return Selection(item.full.T, item.mask, -1 - (item.axis + item.ndim))
    return item if type(item) is Number else item.transpose()


def _in_place(function: Callable[..., Any], array: Array, *args: Any, **options: Any) -> None:
    array[...] = current().call(function, array, *args, **options)


_PROPERTIES: dict[str, Callable[[Any], Any]] = {
    "T": _transposed,
    "mT": lambda array: array.swapaxes(-1, -2),
    "real": lambda array: np.real(array) if is_complex(array) else array,
    "imag": lambda array: np.imag(array) if is_complex(array) else current().call(np.zeros_like, array)[()],
    "flags": lambda array: as_array(array).peek().view().flags,
    "device": lambda array: "cpu",
    "nbytes": lambda array: array.size * array.dtype.itemsize,
    "flat": _flat,
    "itemsize": lambda array: array.dtype.itemsize,
}
_METHODS: dict[str, Callable[..., Any]] = {
    "astype": _astype,
    "copy": lambda item, order="C": item if type(item) is Number else current().call(np.array, item, order=order),
    "ravel": partial(_flattened, np.ravel),
    "flatten": partial(_flattened, np.ndarray.flatten),
    "item": _item,
    "tolist": _tolist,
    "fill": lambda array, value: array.__setitem__(..., value),
    "sort": partial(_in_place, np.sort),
    "partition": partial(_in_place, np.partition),
    "compress": lambda array, condition, axis=None: current().call(np.compress, condition, array, axis),
    "clip": lambda item, min=None, max=None, out=None: current().call(np.clip, item, min, max, out),
    "view": lambda *args, **options: lazily("subclasses").view(*args, **options),
    **dict.fromkeys(("conj", "conjugate"), lambda item: np.conjugate(item) if is_complex(item) else item),
    "is_integer": lambda number: number % 1 == 0,
    **{name: partial(_rearranged, getattr(np.ndarray, name)) for name in _REARRANGING},
}


def _attribute(item: Any, name: str) -> Any:
    if name == "unselected" and type(item) is Selection:  # For `jit/library`: all entries, and which are present.
        return item.full, Array(item.present, TRUTH)
    if type(item) is Number and current().catches and len({hasattr(kind, name) for kind in classes_of(item)}) > 1:
        raise untyped()
    if not hasattr(item.__class__, name):
        raise certain(AttributeError(f"{item.__class__.__name__!r} object has no attribute {name!r}"))
    if name in _PROPERTIES:
        return _PROPERTIES[name](item)
    if name in _METHODS:
        return partial(_METHODS[name], item)
    if not callable(getattr(np.ndarray, name, None)):
        raise Untraceable(f"an array's {name} has no compiled form")
    return partial(current().call, getattr(np if hasattr(np, name) and name != "resize" else np.ndarray, name), item)


def _result_type(*items: Any) -> np.dtype:
    def stand_in(item: Any) -> Any:
        return scalar(0, *described(item)[1:]) if is_number(item) else item.dtype if is_traced(item) else item

    return np.result_type(*map(stand_in, items))


def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return _nonzero(condition)

    def choose(condition: Any, a: Any, b: Any) -> Array:
        dtype = _result_type(*(item if is_number(item) else as_array(item) for item in (a, b)))
        number = (lambda value: value) if dtype == TRUTH else as_number
        parts = entries(condition, TRUTH), entries(a, dtype), entries(b, dtype)
        current().may_discard([*parts[1].flat, *parts[2].flat])
        return Array(mapped(lambda c, a, b: where(c, number(a), number(b)), *parts), dtype)

    return over_selections(choose, condition, *choices)


def _nonzero(item: Any) -> tuple[Selection, ...]:
    mask = entries(item, TRUTH)
    places = np.indices(mask.shape).reshape(mask.ndim, -1).astype(object)
    return tuple(Selection(Array(along, LONG), mask.ravel(), -1) for along in places)


def _concatenate(items: Any, axis: Any = 0, out: Any = None, dtype: Any = None, casting: Any = None) -> Any:
    if not is_sequence(items):
        items = list(items)
    first = items[0]
    alike = all(type(item) is Selection and item.matches(first.mask, first.axis) for item in items)
    if alike and axis is not None and axis % first.ndim != first.axis + first.ndim:
        return Selection(_concatenate([item.full for item in items], axis), first.mask, first.axis)
    arrays = [as_array(item) for item in items]
    dtype = np.dtype(dtype or _result_type(*arrays))
    return written(Array(np.concatenate([entries(array, dtype) for array in arrays], axis), dtype), out)


def _product(function: Callable[..., Any], *operands: Any, out: Any = None) -> Any:
    """A sum of products, which NumPy can do on any objects."""
    out = out[0] if type(out) is tuple else out
    if function is np.matmul and type(operands[0]) is Selection and operands[0].axis < -1:
        selection, other = operands[0], as_array(operands[1])
        if other.ndim <= 2:
            return Selection(_product(function, selection.full, other), selection.mask, selection.axis + 2 - other.ndim)
    if len(operands) == 2 and all(type(item) is Selection and item.ndim == 1 for item in operands):
        return (operands[0] * operands[1]).sum()
    arrays = [as_array(operand) for operand in operands]
    dtype = _result_type(*arrays)
    found = function(*(mapped(as_number, entries(array)) for array in arrays))
    return written(result_of(mapped(lambda value: cast(value, DOUBLE, dtype), found), dtype), out)


def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    blank = np.empty(as_array(operands[0]).shape) if len(operands) == 1 else None
    if blank is not None and np.may_share_memory(blank, np.einsum(subscripts, blank)):  # It sums nothing.
        return _rearranged(partial(np.einsum, subscripts), *operands)
    return _product(partial(np.einsum, subscripts), *operands)


def _solve(a: Array, b: Array) -> Any:
    """One instruction, if the matrix is mostly traced. Otherwise it is better written out, so that numbers fold."""
    if 2 * sum(type(entry) is Value for entry in entries(a).flat) <= a.size:
        return NotImplemented
    make, system = current().make, mapped(as_number, np.hstack([entries(a), entries(b)]))
    solution = make("solve", len(a), *system.flat, kind="loop")
    results = [make("result", place, solution, kind=FLOAT) for place in range(b.size)]
    return Array(np.array(results, object).reshape(b.shape), DOUBLE)


def _like(create: Callable[..., Any], item: Any, dtype: Any = None, *_: Any, shape: Any = None, **options: Any) -> Any:
    if type(item) is Selection and shape is None:
        return Selection(_like(create, item.full, dtype), item.mask, item.axis)
    array = as_array(item)
    return current().call(create, array.shape if shape is None else shape, dtype or array.dtype)


def _broadcast_to(item: Any, shape: Any, subok: bool = False) -> Array:
    array = as_array(item)
    return Array(np.broadcast_to(array.peek(), shape), array.dtype, array.storage)


def _described_by(name: str) -> Callable[[Any], Any]:
    return lambda item: getattr(item if is_traced(item) else as_array(item), name)


# These look only at how an array is laid out, and so never make a trace rest on what a captured one holds.
STRUCTURAL: dict[Any, Callable[..., Any]] = {
    np.asarray: _asarray,
    np.asanyarray: _asarray,
    np.shape: _described_by("shape"),
    np.ndim: _described_by("ndim"),
    np.zeros_like: partial(_like, np.zeros),
    np.empty_like: partial(_like, np.zeros),
    np.ones_like: partial(_like, np.ones),
    np.result_type: _result_type,
    np.iscomplexobj: lambda item: _described_by("dtype")(item).kind == "c",
}
INTRINSICS |= {
    **STRUCTURAL,
    getattr: _attribute,
    np.array: _array,
    np.ascontiguousarray: lambda item, dtype=None: _array(item, dtype, ndmin=1, order="C"),
    np.ravel: partial(_flattened, np.ravel),
    np.where: _where,
    np.nonzero: _nonzero,
    np.concatenate: _concatenate,
    inspect.unwrap(np.concatenate): _concatenate,  # As `np.block` calls it.
    np.asfortranarray: lambda item, dtype=None: _array(item, dtype, ndmin=1, order="F"),
    np.can_cast: lambda item, *args, **options: np.can_cast(item.dtype, *args, **options),
    np.broadcast_to: _broadcast_to,
    np.einsum: _einsum,
    _umath_linalg.solve: _solve,
    np.isscalar: lambda item: is_number(item),
    **{function: partial(_product, function) for function in (np.dot, np.matmul, np.inner)},
    **{getattr(np, name): partial(_rearranged, getattr(np, name)) for name in _REARRANGING},
}
