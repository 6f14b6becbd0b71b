"""NumPy's ufuncs as operations on graph values. They round as NumPy does, with no fused products."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from beliefkit.jit.ir.graph import BOOL, PRIMITIVES, Scalar, Value
from beliefkit.jit.ir.ops import apply, as_number, divide, equal, is_finite, is_nan, negate, sqrt, where

Rule = Callable[..., Scalar]


def truth(x: Scalar) -> Any:
    if type(x) is not Value:
        return bool(x)
    return x if x.kind == BOOL else apply("ne", x, 0.0)


def _power(x: Scalar, y: Scalar) -> Scalar:
    """Small whole and half powers are products and a root."""
    if isinstance(y, Value) or abs(y) > 16 or 2 * y != round(2 * y):
        return apply("pow", x, y)
    if y < 0:
        return divide(1.0, _power(x, -y))
    if y <= 1:
        return {0: 1.0, 0.5: sqrt(x), 1: x}[y]
    if y < 2:
        return apply("mul", x, sqrt(x))
    half = _power(x, y // 2)
    return apply("mul", apply("mul", half, half), _power(x, y % 2))


def _divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    quotient = apply("floor", divide(a, b))
    rest = apply("fma", -quotient, b, a)
    rounded_up = where(b > 0.0, rest, -rest) < 0.0
    return where(rounded_up, quotient - 1.0, quotient), where(rounded_up, apply("add", rest, b), rest)


def _maximum(a: Scalar, b: Scalar) -> Scalar:
    return where((a > b) | is_nan(a), a, b)


def _minimum(a: Scalar, b: Scalar) -> Scalar:
    return where((a < b) | is_nan(a), a, b)


def _logaddexp(a: Scalar, b: Scalar) -> Scalar:
    gap = where(equal(a, b), 0.0, -abs(apply("sub", a, b)))
    return apply("add", _maximum(a, b), apply("log1p", apply("exp", gap)))


def _of_truths(rule: Rule) -> Rule:
    def checked(*args: Scalar) -> Scalar:
        if any(truth(arg) is not arg for arg in args):
            raise TypeError("it uses the bits of a traced number")
        return rule(*args)

    return checked


_ON_NUMBERS: dict[np.ufunc, Rule] = {
    **{p.plain: partial(apply, name) for name, p in PRIMITIVES.items() if isinstance(p.plain, np.ufunc)},
    np.negative: partial(apply, "neg"),
    np.absolute: abs,
    np.equal: equal,
    np.not_equal: partial(apply, "ne"),
    np.less: lambda a, b: a < b,
    np.less_equal: lambda a, b: a <= b,
    np.greater: lambda a, b: a > b,
    np.greater_equal: lambda a, b: a >= b,
    np.positive: lambda x: x,
    np.conjugate: lambda x: x,
    np.square: lambda x: apply("mul", x, x),
    np.reciprocal: lambda x: divide(1.0, x),
    np.power: _power,
    np.float_power: _power,
    np.floor_divide: lambda a, b: _divmod(a, b)[0],
    np.remainder: lambda a, b: _divmod(a, b)[1],
    np.maximum: _maximum,
    np.minimum: _minimum,
    np.fmax: lambda a, b: where((a > b) | is_nan(b), a, b),
    np.fmin: lambda a, b: where((a < b) | is_nan(b), a, b),
    np.sign: lambda x: where(x > 0.0, 1.0, where(x < 0.0, -1.0, where(is_nan(x), math.nan, 0.0))),
    np.heaviside: lambda x, at_zero: where(x > 0.0, 1.0, where(x < 0.0, 0.0, where(is_nan(x), math.nan, at_zero))),
    np.exp2: lambda x: apply("pow", 2.0, x),
    np.log2: lambda x: divide(apply("log", x), math.log(2)),
    np.log10: lambda x: divide(apply("log", x), math.log(10)),
    np.logaddexp: _logaddexp,
    np.isnan: is_nan,
    np.isinf: lambda x: equal(abs(x), math.inf),
    np.isfinite: is_finite,
    **dict.fromkeys((np.radians, np.deg2rad), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.degrees, np.rad2deg), lambda x: x * (180 / math.pi)),
}


def on_numbers(rule: Rule) -> Rule:
    return lambda *args: rule(*map(as_number, args))


def _not_of_truths(name: str) -> Rule:
    def checked(a: Scalar, b: Scalar) -> Scalar:
        if truth(a) is a and truth(b) is b:  # True + True is 2 in Python, but True in NumPy.
            raise TypeError("it adds or subtracts two truth values. Multiply one by 1.0")
        return apply(name, as_number(a), as_number(b))

    return checked


RULES: dict[np.ufunc, Rule] = {
    **{ufunc: on_numbers(rule) for ufunc, rule in _ON_NUMBERS.items()},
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
