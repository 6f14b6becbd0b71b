"""Operators, ufuncs and the functions of `math` on traced numbers and arrays, with NumPy's and Python's types."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from beliefkit.jit.ir.graph import PRIMITIVES, Value
from beliefkit.jit.ir.ops import apply, equal, is_finite, is_nan, negate, where
from beliefkit.jit.trace.recording import Untraceable, as_in_python, current
from beliefkit.jit.trace.ufuncs import rule_for
from beliefkit.jit.trace.values import (
    BINARY,
    DOUBLE,
    INTRINSICS,
    LONG,
    MIXED,
    OTHERS,
    PYTHON_TYPES,
    SINGLE,
    TRUTH,
    Array,
    Number,
    Selection,
    Subarray,
    as_array,
    cast,
    described,
    entries,
    is_conditional,
    is_number,
    is_object,
    is_sequence,
    is_traced,
    mapped,
    scalar,
)

_ON_BITS = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_COUNTING = (np.add, np.subtract, np.invert, np.negative)  # On truth values, Python counts where NumPy does logic.


def _promoted_as(item: Any) -> Any:
    """A dtype, or the type of a Python number, which takes the other operand's precision."""
    if not is_number(item):
        return item.dtype
    _, dtype, weak = described(item)
    return PYTHON_TYPES[dtype.kind] if weak and dtype != TRUTH else dtype


@cache
def _loop_types(ufunc: np.ufunc, dtype: Any, *operands: tuple[bool, Any]) -> tuple[np.dtype, ...]:
    options: Any = {} if dtype is None else {"signature": (*[None] * ufunc.nin, np.dtype(dtype))}
    found = ufunc.resolve_dtypes((*(operand for _, operand in operands), None), **options)
    return tuple(DOUBLE if each.kind == "O" else each for each in found)


def _types(ufunc: np.ufunc, operands: Sequence[Any], dtype: Any = None) -> tuple[np.dtype, ...]:
    mixed = [is_traced(item) and bool(item.dtype.metadata) for item in operands]

    def resolved(mixed_as: type) -> tuple[np.dtype, ...]:
        kinds = [_promoted_as(item) for item in operands]
        for place in itertools.compress(range(len(kinds)), mixed):
            kinds[place] = mixed_as if kinds[place] is float else np.dtype(mixed_as)
        return _loop_types(ufunc, dtype, *((type(kind) is type, kind) for kind in kinds))

    found = resolved(float)
    return (*found[:-1], MIXED) if any(mixed) and found[-1] == DOUBLE and resolved(int)[-1].kind != "f" else found


def _operand(item: Any) -> Any:
    item = stacked(item)
    return item if is_number(item) or is_traced(item) else as_array(item)


def stacked(item: Any) -> Any:
    """A list of selections by one mask as a single selection. Anything else is unchanged."""
    if not (is_sequence(item) and item and type(first := item[0]) is Selection):
        return item
    if not all(type(part) is Selection and part.matches(first.mask, first.axis) for part in item):
        return item
    return Selection(as_array([part.full for part in item]), first.mask, first.axis)


def result_of(found: Any, dtype: np.dtype) -> Any:
    """Entries as a ufunc gives them: a scalar if they have no axes."""
    if type(found) is np.ndarray:
        return Array(found, dtype) if found.ndim else scalar(found.item(), dtype)
    return scalar(found, dtype)


def over_selections(function: Callable[..., Any], *operands: Any) -> Any:
    """An entrywise function, which keeps the mask that its operands share. Absent entries are taken to be 1."""
    first = next((operand for operand in operands if type(operand) is Selection), None)
    if first is None:
        return function(*operands)

    def fits(item: Any) -> bool:
        if type(item) is Selection:
            return item.matches(first.mask, first.axis)
        return is_number(item) or item.ndim < -first.axis or item.shape[first.axis] == 1

    operands = tuple(map(_operand, operands))
    if not all(map(fits, operands)):
        return function(*(item.compact() if type(item) is Selection else item for item in operands))
    full = function(*(item.full if type(item) is Selection else item for item in operands))
    return Selection(full, first.mask, first.axis)


def filled(selection: Selection, absent: Any) -> Array:
    """The full array, with this number where the mask is false."""
    absent = bool(absent) if selection.dtype == TRUTH else float(absent)
    return Array(mapped(where, selection.present, entries(selection.full), absent), selection.dtype)


def _entrywise(ufunc: np.ufunc, dtype: Any, *operands: Any) -> Any:
    *given, result = _types(ufunc, operands, dtype)
    if any(type(item) is Number and item.weak is None for item in operands):
        as_pythons = [scalar(0, a.dtype, True) if type(a) is Number and a.weak is None else a for a in operands]
        if result.kind in "iu" and _types(ufunc, as_pythons, dtype)[-1] != result:
            raise current().strategy.avoid(current().blurred, "the width of a whole number depends on the path")
        if given[0] != SINGLE and _types(ufunc, as_pythons, dtype)[0] == SINGLE:
            raise current().strategy.avoid(current().untyped, "the precision of a number depends on the path")
    rule = rule_for(ufunc, given[0], result)
    if all(map(is_number, operands)):
        return scalar(rule(*(cast(*described(a)[:2], to) for a, to in zip(operands, given, strict=True))), result)
    return result_of(mapped(rule, *map(entries, operands, given)), result)


def call_ufunc(ufunc: np.ufunc, *operands: Any, out: Any = None, where: Any = True, dtype: Any = None, **_: Any) -> Any:
    out = operands[ufunc.nin] if len(operands) > ufunc.nin else out[0] if type(out) is tuple else out
    if ufunc in (np.equal, np.not_equal) and any(operand is None for operand in operands[:2]):
        (other,) = (operand for operand in operands[:2] if operand is not None)
        return written(current().call(np.full, np.shape(other), ufunc is np.not_equal)[()], out)
    result = over_selections(partial(_entrywise, ufunc, dtype), *map(_operand, operands[: ufunc.nin]))
    return written(result if where is True else INTRINSICS[np.where](where, result, out), out)


def written(result: Any, out: Any) -> Any:
    if out is None or out is ...:
        return result if out is None else INTRINSICS[np.asarray](result)
    if not np.can_cast(result.dtype, out.dtype, "same_kind") or result.ndim > out.ndim:
        raise TypeError("the result does not fit the array that is to hold it")
    out[...] = result
    return out


def reduce(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: bool = False, **more: Any
) -> Any:
    array, identity = array if type(array := stacked(array)) is Selection else as_array(array), ufunc.identity
    identity = {np.maximum: -math.inf, np.minimum: math.inf}.get(ufunc, identity)  # type: ignore[call-overload]
    result = ufunc.reduce(np.ones((1,), array.dtype), dtype=dtype).dtype
    initial = more.pop("initial", np._NoValue)  # type: ignore[attr-defined]
    present, kept = more.pop("where", True), None
    if more:
        raise Untraceable(f"the option {next(iter(more))} has no compiled form")
    if type(array) is Selection:
        axes = range(array.ndim) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, array.ndim)
        if array.axis + array.ndim not in axes:
            kept = array.mask, array.axis + (not keepdims) * sum(a > array.axis + array.ndim for a in axes)
            array = array.full
        elif identity is None or present is not True:
            array = array.compact()
        else:
            if ufunc.identity is None and not is_number(initial):
                current().fault(equal(described(array.size)[0], 0.0))
            array, present = array.full, Array(array.present, TRUTH)
    values, rule = entries(array, result), rule_for(ufunc, result, result)
    if present is not True:
        values = mapped(where, entries(present), values, bool(identity) if result == TRUTH else float(identity))
    options = {"initial": entries(initial, result).item()} if is_number(initial) else {}
    if not values.size and ufunc.identity is not None:
        options = {"initial": result.type(identity).item(), **options}
    found = np.frompyfunc(rule, 2, 1, identity=None).reduce(values, axis, keepdims=keepdims, **options)
    if ufunc is np.add and array.dtype == TRUTH and type(found) is Value and present is True and not options:
        current().counted[found] = entries(array).flatten()
    return written(Selection(Array(found, result), *kept) if kept else result_of(found, result), out)


def accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    result = ufunc.accumulate(np.ones(1, as_array(array).dtype), dtype=dtype).dtype
    found = np.frompyfunc(rule_for(ufunc, result, result), 2, 1).accumulate(entries(array, result), axis)
    return written(Array(found, result), out)


def outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    return call_ufunc(ufunc, as_array(a)[(..., *[None] * as_array(b).ndim)], as_array(b))


UFUNC_METHODS: dict[str, Callable[..., Any]] = {"reduce": reduce, "accumulate": accumulate, "outer": outer}


def _of_python_numbers(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    """Python has errors for what NumPy gives as NaN, and counts with its truth values."""
    values, dtypes, weak = zip(*map(described, operands), strict=True)
    if set(dtypes) == {TRUTH} and None in weak and ufunc in _COUNTING:
        raise Untraceable("it counts with truth values that are Python's on one path and NumPy's on another")
    if set(dtypes) == {TRUTH} and ufunc not in _ON_BITS:
        operands = [scalar(cast(value, TRUTH, LONG), LONG) for value in values]
    negative_power = ufunc is np.power and type(values[1]) is not Value and values[1] < 0
    value, dtype, _ = described(_entrywise(ufunc, DOUBLE if negative_power else None, *operands))
    if ufunc in (np.divide, np.floor_divide, np.remainder):
        current().fault(equal(cast(values[1], dtypes[1], DOUBLE), 0.0))
    elif ufunc is np.power and not (type(values[1]) is not Value and values[1] in (0, 1, 2)):
        current().fault(negate(is_finite(value)))
    return scalar(value, dtype, None if None in weak else True)


def _gives_way(item: Any, other: Any) -> bool:
    """Whether the operator is left to the other operand, which is of a user's class."""
    if not is_object(other):
        return type(item) is Number and is_conditional(other)
    if type(item) is Number and item.weak is not False:
        return True
    if issubclass(type(other), Subarray):
        return type(item) is not Number
    kind = vars(other.__class__).get("stands_for", other.__class__)
    if hasattr(kind, "__array_ufunc__"):
        return kind.__array_ufunc__ is None
    return getattr(kind, "__array_priority__", 0) > 0


def _operate(ufunc: np.ufunc, function: Callable[..., Any], *operands: Any) -> Any:
    if len(operands) == 2 and is_traced(operands[0]) and _gives_way(*operands):
        return NotImplemented
    if all(map(is_number, operands)):
        if all(described(operand)[2] is not False for operand in operands):
            return _of_python_numbers(ufunc, operands)
        return _entrywise(ufunc, None, *operands)
    if any(type(operand) is Number for operand in operands) and any(map(is_sequence, operands)):
        if ufunc is np.multiply and all(is_sequence(a) or a.dtype.kind != "f" for a in operands):
            return function(*(a if is_sequence(a) else operator.index(a) for a in operands))
        if any(type(operand) is Number and operand.weak for operand in operands):
            return NotImplemented
    if any(operand is None or type(operand) is str for operand in operands) and all(map(np.isscalar, operands[:1])):
        return NotImplemented
    if ufunc is np.power and type(operands[0]) is Array and operands[0].dtype == TRUTH and is_number(operands[1]):
        return _power_of_truths(*operands)
    return current().call(ufunc, *operands)


def _power_of_truths(array: Array, power: Any) -> Any:
    """NumPy takes `square` for a power of 2, which gives a narrower dtype."""
    if type(power) is Number and power.dtype.kind != "f":
        current().fault(equal(cast(power.value, power.dtype, DOUBLE), 2.0))
    found = current().call(np.power, array, power)
    return found if type(power) is Number else found.astype((np.ones(1, bool) ** power).dtype)


def _in_place(ufunc: np.ufunc, array: Any, other: Any) -> Any:
    if issubclass(type(other), Subarray):
        return current().call(ufunc, array, other, out=(array,))
    return written(current().call(ufunc, array, other), array)


def as_float(item: Any) -> Any:
    """What a user's class of numbers converts itself to. Anything else is unchanged."""
    return item.__float__() if is_object(item) and hasattr(item.__class__, "__float__") else item


def of_math(name: str, *args: Any) -> Any:
    """A function of `math`. It gives a Python float, and has an error wherever the result is not finite."""
    if name in ("floor", "ceil", "trunc") and not is_traced(args[0]) and hasattr(args[0], f"__{name}__"):
        return getattr(args[0], f"__{name}__")()
    values = [entries(as_float(arg), DOUBLE).item() for arg in args]
    result = apply(name, *values)
    if name in ("floor", "ceil", "trunc"):
        return scalar(cast(result, DOUBLE, LONG), LONG, True)
    if name in _NAN_ON_ERROR:
        current().fault(is_nan(result))
    elif name not in _WITHOUT_ERRORS:
        current().fault(negate(is_finite(result)))
    return scalar(result, DOUBLE, True)


def converted(kind: type, item: Any = 0) -> Any:
    """What calling `float`, `int`, `bool` or one of NumPy's scalar types gives."""
    dtype, weak = np.dtype(kind), kind in PYTHON_TYPES.values()
    if kind is bool and not (is_number(item) or is_traced(item)):
        return bool(item)
    if kind in (float, np.float64):
        item = as_float(item)
    if weak and not is_number(item) and (kind is not bool and as_array(item).ndim or as_array(item).size != 1):
        with as_in_python(TypeError, ValueError):
            kind(np.zeros(item.shape) if type(item) is Array else [] if is_sequence(item) else 0)
        raise TypeError("only an array with no axes can be converted to a scalar")
    found = entries(item, dtype)
    return scalar(found.item(), dtype, weak) if weak or not found.ndim else Array(found.copy(), dtype)


def _round(number: Any, digits: int | None = None) -> Any:
    if not hasattr(number.__class__, "__round__"):
        raise TypeError(f"type {number.__class__.__name__} doesn't define __round__ method")
    if digits is None:
        return converted(int, number if number.dtype.kind != "f" else np.rint(number))
    rounded = np.round(number, digits)
    if number.weak is not False and digits:  # Python settles a tie by the exact decimal, and NumPy after scaling.
        current().fault(described(abs(number * 10.0**digits % 1 - 0.5) < 1e-9)[0])
    return converted(PYTHON_TYPES[number.dtype.kind], rounded) if number.weak else rounded


_NAN_ON_ERROR = ("sqrt", "sin", "cos", "tan", "asin", "acos", "acosh", "fmod")
_OF_MORE_ARGUMENTS = {"hypot", "log"}  # `library/standard.py` has these.
_WITHOUT_ERRORS = ("fabs", "copysign", "atan", "atan2", "tanh", "asinh", "erf", "erfc", "cbrt")
INTRINSICS |= {
    **{
        getattr(math, name): partial(of_math, name)
        for name in PRIMITIVES.keys() - _OF_MORE_ARGUMENTS
        if hasattr(math, name)
    },
    divmod: lambda a, b: (a // b, a % b),
    round: _round,
}
for _name, _ufunc in (BINARY | OTHERS).items():
    _function = getattr(operator, f"__{_name}__")
    INTRINSICS[_function] = partial(_operate, _ufunc, _function)
for _name, _ufunc in BINARY.items():
    INTRINSICS[getattr(operator, f"__i{_name}__")] = partial(_in_place, _ufunc)
