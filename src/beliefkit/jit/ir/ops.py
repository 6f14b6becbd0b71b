"""Operations that take plain numbers and symbolic values alike."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.jit.ir.graph import Value

TINY = float(np.finfo(float).tiny)


def _lgamma(x: float) -> float:
    return math.inf if x <= 0 and x == np.floor(x) else math.lgamma(x)


# The C library's functions, by their C names, with what computes each on plain numbers.
LIBRARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "cbrt", "hypot", "fmod")},
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")},
    **{"pow": np.float_power, "erf": math.erf, "erfc": math.erfc, "lgamma": _lgamma},
}
_PLAIN: dict[str, Callable[..., Any]] = {
    **LIBRARY,
    **{name: getattr(operator, name) for name in ["add", "sub", "mul", "neg", "abs", "lt", "le", "eq", "ne", "xor"]},
    **{name: getattr(np, name) for name in ["sqrt", "floor", "ceil", "trunc", "rint", "copysign"]},
    **{"div": np.divide, "and": operator.and_, "or": operator.or_, "float": float, "int": int, "any": bool},
    "fma": lambda a, b, c: float(np.longdouble(a) * b + c),
    "select": lambda condition, a, b: a if condition else b,
}


def apply(op: str, *args: Any) -> Any:
    """The operation's result: a number if all arguments are numbers, and otherwise a value."""
    for arg in args:
        if type(arg) is Value:
            return arg.graph.make(op, *args)
    with np.errstate(all="ignore"):
        result = _PLAIN[op](*args)
    return result.item() if isinstance(result, np.generic) else result


def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` where the condition holds and `b` elsewhere. Either may be an array of values."""
    if type(condition) is not Value:
        return a if condition else b
    if type(a) is np.ndarray or type(b) is np.ndarray:
        return each(lambda a, b: where(condition, a, b), a, b)
    return condition.graph.make("select", condition, a, b)


def each(function: Callable[..., Any], *arrays: Any) -> Any:
    """The function of each entry of arrays that broadcast together."""
    with np.errstate(all="ignore"):
        return np.frompyfunc(function, len(arrays), 1)(*arrays)


def equal(a: Any, b: Any) -> Any:
    return apply("eq", a, b)


def negate(condition: Any) -> Any:
    return apply("xor", condition, True)


def is_nan(x: Any) -> Any:
    return apply("ne", x, x)


def is_finite(x: Any) -> Any:
    return abs(x) < math.inf


def maximum(a: Any, b: Any) -> Any:
    """The greater; `b` if either is NaN."""
    return where(a > b, a, b)


def minimum(a: Any, b: Any) -> Any:
    """The lesser; `b` if either is NaN."""
    return where(a < b, a, b)


def sqrt(x: Any) -> Any:
    return apply("sqrt", x)


def reciprocal(x: Any) -> Any:
    """1/x for a positive x, and 0 where that is out of range: the pseudo-inverse of a variance."""
    return where(x > TINY, apply("div", 1.0, x), 0.0)
