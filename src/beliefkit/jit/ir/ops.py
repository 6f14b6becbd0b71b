"""Operations that take plain numbers and symbolic values alike."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.jit.ir.graph import BOOL, PRIMITIVES, Scalar, Value, width_of

TINY = float(np.finfo(float).tiny)


def apply(op: str, *args: Scalar) -> Any:
    """A primitive's result: a number if all arguments are numbers, and otherwise a value."""
    for arg in args:
        if type(arg) is Value:
            return arg.graph.make(op, *args)
    with np.errstate(all="ignore"):
        result = PRIMITIVES[op].plain(*args)
    return result.item() if isinstance(result, np.generic) else result


def call(op: str, *args: Scalar) -> Any:
    """`apply`, but inlined where that is faster than the C library."""
    primitive = PRIMITIVES[op]
    if primitive.inlined and Value in map(type, args) and (primitive.always_inline or width_of(*args) > 1):
        return primitive.inlined(*args)
    return apply(op, *args)


def where(condition: Scalar, a: Any, b: Any) -> Any:
    """`a` where the condition holds and `b` elsewhere. Either may be an array of values."""
    if type(condition) is not Value:
        return a if condition else b
    if type(a) is np.ndarray or type(b) is np.ndarray:
        return each(lambda a, b: where(condition, a, b), a, b)
    return condition.graph.make("select", condition, a, b)


def each(function: Callable[..., object], *arrays: Any) -> Any:
    """The function of each entry of arrays that broadcast together."""
    with np.errstate(all="ignore"):
        return np.frompyfunc(function, len(arrays), 1)(*arrays)


def as_number(x: Scalar) -> Scalar:
    """A truth value as 0 or 1; anything else unchanged."""
    if isinstance(x, Value):
        return apply("float", x) if x.kind == BOOL else x
    return float(x)


def equal(a: Scalar, b: Scalar) -> Any:
    return apply("eq", a, b)


def negate(condition: Scalar) -> Any:
    return apply("xor", condition, True)


def is_nan(x: Scalar) -> Any:
    return apply("ne", x, x)


def is_finite(x: Any) -> Any:
    return abs(x) < math.inf


def maximum(a: Scalar, b: Scalar) -> Any:
    """The greater; `b` if either is NaN."""
    return where(a > b, a, b)


def minimum(a: Scalar, b: Scalar) -> Any:
    """The lesser; `b` if either is NaN."""
    return where(a < b, a, b)


def sqrt(x: Scalar) -> Any:
    return apply("sqrt", x)


def divide(a: Scalar, b: Scalar) -> Any:
    """As in C: a plain 0 for `b` gives an infinity or NaN, and no exception."""
    return apply("div", a, b)


def reciprocal(x: Scalar) -> Any:
    """1/x for a positive x, and 0 where that is out of range: the pseudo-inverse of a variance."""
    return where(x > TINY, divide(1.0, x), 0.0)
