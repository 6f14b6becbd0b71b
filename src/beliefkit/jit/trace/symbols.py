"""Stand-ins for numbers and arrays, which record what ordinary NumPy code does to them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.jit.ir.graph import FLOAT, Scalar, Value
from beliefkit.jit.ir.ops import apply, as_number, negate, where
from beliefkit.jit.ir.program import LookupTable
from beliefkit.jit.trace.ufuncs import RULES, Rule, truth

_LARGEST_EDITABLE = 1 << 16
_A_VIEW = object()
# NumPy functions that look at their arguments' values, in forms that trace. `overrides.py` fills it.
OVERRIDES: dict[Any, Callable[..., Any]] = {}


class Untraceable(Exception):
    """The code does something that a kernel cannot."""


def unwrap(item: object) -> Scalar:
    """A symbol's value, or a plain number as a Python one."""
    if type(item) is Symbol:
        return item.value
    if isinstance(item, np.ndarray) and item.ndim == 0:
        return unwrap(item.item())
    if isinstance(item, bool | np.bool_):
        return bool(item)
    if isinstance(item, int | float | np.integer | np.floating):
        return float(item)
    raise Untraceable(f"it computes with a {type(item).__name__}")


def symbol(value: Scalar) -> Any:
    return Symbol(value) if type(value) is Value else value


def is_symbolic(item: object) -> bool:
    if isinstance(item, np.ndarray):
        return item.dtype == object and any(type(entry) is Symbol for entry in item.flat)
    return any(map(is_symbolic, item)) if isinstance(item, list | tuple) else type(item) is Symbol


def lift(item: Any) -> Any:
    """Arrays in a form that can hold symbols and be indexed by them."""
    if isinstance(item, np.ndarray) and type(item) in (np.ndarray, SymbolArray):
        editable = item.dtype == np.float64 and item.size <= _LARGEST_EDITABLE
        return (np.asarray(item).astype(object) if editable else item).view(SymbolArray)
    return type(item)(map(lift, item)) if type(item) in (list, tuple) else item


def lower(item: Any) -> Any:
    """Arrays as plain ones: of numbers if they hold no symbol."""
    if isinstance(item, SymbolArray):
        item = item.view(np.ndarray)
        return item if item.dtype != object or is_symbolic(item) else np.array(item.tolist()).reshape(item.shape)
    return type(item)(map(lower, item)) if type(item) in (list, tuple) else item


def objects(item: Any) -> np.ndarray:
    """A plain array of objects, from a symbol, a number, an array or nested lists of them."""
    if isinstance(item, list | tuple):
        return np.stack([objects(entry) for entry in item]) if item else np.empty(0, object)
    return np.asarray(item).astype(object, copy=False)


def elementwise(rule: Rule, count: int) -> np.ufunc:
    """A rule on values, as a ufunc on symbols."""
    return np.frompyfunc(lambda *items: symbol(rule(*map(unwrap, items))), count, 1, identity=None)


class _Traced:
    """NumPy hands its ufuncs and functions over to these methods."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if not is_symbolic(inputs):
            result = _on_numbers(getattr(ufunc, method), inputs, options)
        elif ufunc is np.matmul:
            result = np.matmul(*map(objects, inputs))
        elif ufunc in RULES and options.pop("where", True) is True:
            options.pop("dtype", None)
            if ufunc is np.add and method != "__call__":  # A sum counts truth values.
                inputs = (inputs[0] + 0.0, *inputs[1:])
            result = getattr(elementwise(RULES[ufunc], ufunc.nin), method)(*map(objects, inputs), **options)
        else:
            raise Untraceable(f"{ufunc.__name__} has no compiled form")
        if out is None or out[0] is None:
            return lift(result)
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return call_numpy(function, args, options)


def _on_numbers(function: Any, args: Any, options: dict[str, Any]) -> Any:
    """Call on plain copies of the arrays, and pass on any change to them. `_A_VIEW` stands for a view of a copy."""
    given = [*args, *options.values()]
    plain = lower(given)
    result = function(*plain[: len(args)], **dict(zip(options, plain[len(args) :], strict=True)))
    for original, copy in zip(given, plain, strict=True):
        if type(original) is SymbolArray and original.dtype == object:
            if copy.tobytes() != lower(original).tobytes():
                original[...] = copy
            if isinstance(result, np.ndarray) and result.dtype == np.float64 and np.may_share_memory(result, copy):
                return _A_VIEW
    return lift(result)


def call_numpy(function: Any, args: Any, options: dict[str, Any]) -> Any:
    """Call a library function with arguments that may hold symbols."""
    if not is_symbolic((args, tuple(options.values()))):
        result = _on_numbers(function, args, options)
        if result is not _A_VIEW:
            return result
    # SciPy's functions go by name, so that it need not be imported.
    if override := OVERRIDES.get(function) or OVERRIDES.get(getattr(function, "__name__", None)):
        return lift(override(*args, **options))
    if isinstance(function, np.ufunc):
        return function(*(objects(arg).view(SymbolArray) for arg in args), **options)
    if not (getattr(function, "__module__", None) or "").startswith("numpy"):
        raise Untraceable(f"it passes a traced value to {getattr(function, '__name__', function)}")
    return lift(getattr(function, "_implementation", function)(*args, **options))


class Symbol(_Traced):
    """A traced number."""

    shape, ndim, size = (), 0, 1
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, value: Value) -> None:
        self.value: Any = value

    def __bool__(self) -> bool:
        condition = truth(self.value)
        return bool(self.value.graph.decide(condition) if type(condition) is Value else condition)

    def __float__(self) -> float:
        raise Untraceable("it needs a traced value as a plain number")

    __index__ = __int__ = __complex__ = __float__

    def __format__(self, spec: str) -> str:
        raise Untraceable("it turns a traced value into text")

    def __round__(self, digits: int | None = None) -> Any:
        return OVERRIDES[np.round](self, digits or 0)

    def __divmod__(self, other: Any) -> Any:
        return np.floor_divide(self, other), np.remainder(self, other)  # type: ignore[call-overload]

    def item(self) -> Symbol:
        return self

    copy = conjugate = sum = item

    def astype(self, dtype: Any) -> Any:
        return objects(self).view(SymbolArray).astype(dtype)[()]


def _method(ufunc: np.ufunc, swapped: bool = False) -> Callable[..., Any]:
    rule = RULES[ufunc]

    def method(*items: Any) -> Any:
        items = items[::-1] if swapped else items
        if any(isinstance(item, np.ndarray | list | tuple) for item in items):
            return ufunc(*items)
        return symbol(rule(*map(unwrap, items)))

    return method


_ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"}
_ARITHMETIC |= {"mod": "remainder", "pow": "power", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_UNSWAPPED = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal"}
_UNSWAPPED |= {"ne": "not_equal", "neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}
for _name, _ufunc in (_ARITHMETIC | _UNSWAPPED).items():
    setattr(Symbol, f"__{_name}__", _method(getattr(np, _ufunc)))
    if _name in _ARITHMETIC:
        setattr(Symbol, f"__r{_name}__", _method(getattr(np, _ufunc), swapped=True))
for _rule in RULES:  # On a plain array of objects, NumPy looks for a method with the ufunc's name.
    if not hasattr(Symbol, _rule.__name__):
        setattr(Symbol, _rule.__name__, _method(_rule))


def choose(conditions: list[Any], options: list[Any]) -> Any:
    """The option whose condition holds, or NaN if none does."""
    result: Any = math.nan
    for condition, option in zip(conditions, options, strict=True):
        result = np.where(condition, objects(option).view(SymbolArray), result)
    return result[()]


class SymbolArray(_Traced, np.ndarray):  # type: ignore[misc]
    """An array that may hold symbols."""

    def __getitem__(self, key: Any) -> Any:
        keys = key if type(key) is tuple else (key,)
        if not any(type(part) is Symbol for part in keys):
            return super().__getitem__(tuple(map(lower, keys)))
        if not all(type(part) in (Symbol, int, slice) for part in keys):
            raise Untraceable("it mixes a traced index with an array of indices")
        shift: Any = 0.0
        for axis, part in enumerate(keys):
            if type(part) is Symbol:
                index, size = apply("trunc", as_number(part.value)), float(self.shape[axis])
                index = where(index < 0.0, index + size, index)
                outside = negate((index >= 0.0) & (index < size))
                shift = shift + where(outside, math.nan, index) * float(math.prod(self.shape[axis + 1 :]))
        first = tuple(0 if type(part) is Symbol else part for part in keys)
        places, entries = np.arange(self.size).reshape(self.shape)[first], lower(self).ravel()
        table = None if entries.dtype == object else LookupTable(entries)

        def pick(place: int) -> Any:
            if table is None:
                return choose([symbol(shift) + place == i for i in range(self.size)], list(entries))
            return Symbol(shift.graph.make("lookup", table, shift + float(place), kind=FLOAT))

        return lift(np.frompyfunc(pick, 1, 1)(places))

    def __setitem__(self, key: Any, new: Any) -> None:
        if isinstance(key, SymbolArray) and is_symbolic(key) and key.shape == self.shape and np.ndim(new) == 0:
            key, new = ..., np.where(key, new, self)
        if self.dtype == object:
            new = objects(new)
            new = new.item() if new.size == 1 else new
        super().__setitem__(lower(key), new)

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        dtype = np.dtype(getattr(dtype, "stands_for", dtype))
        if options.get("copy") is False and dtype == np.float64 and self.dtype == object:
            return self
        if not is_symbolic(self):
            return lift(lower(self).astype(dtype))
        if dtype == np.float64 or dtype == np.int64:
            return np.trunc(self) if dtype == np.int64 else self + 0.0
        raise Untraceable(f"it converts a traced value to {dtype}")

    def clip(self, *args: Any, **options: Any) -> Any:
        return np.clip(self, *args, **options)

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return np.dot(self, other)

    def argmax(self) -> Any:  # type: ignore[override]
        return np.argmax(self)

    def argmin(self) -> Any:  # type: ignore[override]
        return np.argmin(self)
