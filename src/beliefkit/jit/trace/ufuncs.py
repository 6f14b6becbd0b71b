"""NumPy's ufuncs as operations on graph values. They round as NumPy does, with no fused products."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from beliefkit.jit.ir.graph import BOOL, Value
from beliefkit.jit.ir.ops import apply, equal, is_finite, is_nan, negate, sqrt, where
from beliefkit.jit.ir.program import as_number


def truth(x: Any) -> Any:
    if type(x) is not Value:
        return bool(x)
    return x if x.kind == BOOL else apply("ne", x, 0.0)


def _power(x: Any, y: Any) -> Any:
    """Small whole and half powers are products and a root."""
    if type(y) is Value or abs(y) > 16 or 2 * y != round(2 * y):
        return apply("pow", x, y)
    if y < 0:
        return apply("div", 1.0, _power(x, -y))
    if y <= 1:
        return {0: 1.0, 0.5: sqrt(x), 1: x}[y]
    if y < 2:
        return apply("mul", x, sqrt(x))
    half = _power(x, y // 2)
    return apply("mul", apply("mul", half, half), _power(x, y % 2))


def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    quotient = apply("floor", apply("div", a, b))
    rest = apply("fma", -quotient, b, a)
    rounded_up = where(b > 0.0, rest, -rest) < 0.0
    return where(rounded_up, quotient - 1.0, quotient), where(rounded_up, apply("add", rest, b), rest)


def _maximum(a: Any, b: Any) -> Any:
    return where((a > b) | is_nan(a), a, b)


def _minimum(a: Any, b: Any) -> Any:
    return where((a < b) | is_nan(a), a, b)


def _logaddexp(a: Any, b: Any) -> Any:
    gap = where(equal(a, b), 0.0, -abs(apply("sub", a, b)))
    return apply("add", _maximum(a, b), apply("log1p", apply("exp", gap)))


def _of_truths(rule: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*args: Any) -> Any:
        if any(truth(arg) is not arg for arg in args):
            raise TypeError("it uses the bits of a traced number")
        return rule(*args)

    return checked


_NAMED = "divide:div negative:neg absolute:abs fabs:abs less:lt less_equal:le"
_NAMED += " equal:eq not_equal:ne arcsin:asin arccos:acos arctan:atan arctan2:atan2 arcsinh:asinh arccosh:acosh"
_NAMED += " arctanh:atanh sin cos tan sinh cosh tanh exp expm1 log log1p cbrt hypot fmod sqrt floor ceil trunc rint"
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{pair.split(":")[0]: partial(apply, pair.split(":")[-1]) for pair in (_NAMED + " copysign").split()},
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "square": lambda x: apply("mul", x, x),
    "reciprocal": lambda x: apply("div", 1.0, x),
    "power": _power,
    "float_power": _power,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "maximum": _maximum,
    "minimum": _minimum,
    "fmax": lambda a, b: where((a > b) | is_nan(b), a, b),
    "fmin": lambda a, b: where((a < b) | is_nan(b), a, b),
    "sign": lambda x: where(x > 0.0, 1.0, where(x < 0.0, -1.0, where(is_nan(x), math.nan, 0.0))),
    "heaviside": lambda x, at_zero: where(x > 0.0, 1.0, where(x < 0.0, 0.0, where(is_nan(x), math.nan, at_zero))),
    "exp2": lambda x: apply("pow", 2.0, x),
    "log2": lambda x: apply("div", apply("log", x), math.log(2)),
    "log10": lambda x: apply("div", apply("log", x), math.log(10)),
    "logaddexp": _logaddexp,
    "isnan": is_nan,
    "isinf": lambda x: equal(abs(x), math.inf),
    "isfinite": is_finite,
    **dict.fromkeys(("radians", "deg2rad"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("degrees", "rad2deg"), lambda x: x * (180 / math.pi)),
}


def on_numbers(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: rule(*map(as_number, args))


def _not_of_truths(name: str) -> Callable[..., Any]:
    def checked(a: Any, b: Any) -> Any:
        if truth(a) is a and truth(b) is b:  # Python's would be counted, and NumPy's joined by "or".
            raise TypeError("it adds or subtracts two truth values. Multiply one by 1.0")
        return apply(name, as_number(a), as_number(b))

    return checked


RULES: dict[np.ufunc, Callable[..., Any]] = {
    **{getattr(np, name): on_numbers(rule) for name, rule in _ON_NUMBERS.items()},
    np.add: _not_of_truths("add"),
    np.subtract: _not_of_truths("sub"),
    np.multiply: lambda a, b: a & b if truth(a) is a and truth(b) is b else apply("mul", as_number(a), as_number(b)),
    np.logical_and: lambda a, b: truth(a) & truth(b),
    np.logical_or: lambda a, b: truth(a) | truth(b),
    np.logical_xor: lambda a, b: apply("xor", truth(a), truth(b)),
    np.logical_not: lambda x: negate(truth(x)),
    np.bitwise_and: _of_truths(partial(apply, "and")),
    np.bitwise_or: _of_truths(partial(apply, "or")),
    np.bitwise_xor: _of_truths(partial(apply, "xor")),
    np.invert: _of_truths(negate),
}
