"""NumPy's ufuncs as operations on graph values, for each dtype. They round as NumPy does, with no fused products."""

import math
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from beliefkit.jit.ir.graph import PRIMITIVES, Scalar, Value
from beliefkit.jit.ir.ops import apply, as_number, divide, equal, is_finite, is_nan, negate, sqrt, where
from beliefkit.jit.trace.recording import Untraceable, current
from beliefkit.jit.trace.values import LARGEST_WHOLE, LONG, SINGLE, TRUTH, in_range, is_modelled, truth

Rule = Callable[..., Scalar]


def _power(x: Scalar, y: Scalar) -> Scalar:
    """Small whole and half powers are products and a root."""
    if isinstance(y, Value) or not abs(y) <= 16 or 2 * y != round(2 * y):
        return apply("pow", x, y)
    if y < 0:
        return divide(1.0, _power(x, -y))
    if y <= 1:
        return sqrt(x) if y == 0.5 else x if y else 1.0
    if y < 2:
        return apply("mul", x, sqrt(x))
    half = _power(x, y // 2)
    return apply("mul", apply("mul", half, half), _power(x, y % 2))


def _divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    quotient = apply("floor", divide(a, b))
    rest = apply("fma", -quotient, b, a)
    rounded_up = where(b > 0.0, rest, -rest) < 0.0
    return where(rounded_up, quotient - 1.0, quotient), where(rounded_up, apply("add", rest, b), rest)


def _remainder(a: Scalar, b: Scalar) -> Scalar:
    """It needs the quotient to the last unit."""
    current().fault(abs(divide(a, b)) >= LARGEST_WHOLE)
    return _divmod(a, b)[1]


def _maximum(a: Scalar, b: Scalar) -> Scalar:
    return where((a > b) | is_nan(a), a, b)


def _minimum(a: Scalar, b: Scalar) -> Scalar:
    return where((a < b) | is_nan(a), a, b)


def _logaddexp(a: Scalar, b: Scalar) -> Scalar:
    gap = where(equal(a, b), 0.0, where(a > b, apply("sub", b, a), apply("sub", a, b)))
    return apply("add", _maximum(a, b), apply("log1p", apply("exp", gap)))


def _on_bits(op: str) -> Rule:
    def whole(x: Any) -> Value:
        """LLVM leaves the conversion of a number that is out of range undefined."""
        return current().make("int", where(abs(in_range(x, LONG)) < LARGEST_WHOLE, x, 0.0))

    return lambda *args: apply("float", apply(op, *map(whole, args)))


RULES: dict[np.ufunc, Rule] = {
    **{p.plain: partial(apply, name) for name, p in PRIMITIVES.items() if isinstance(p.plain, np.ufunc)},
    np.add: partial(apply, "add"),
    np.subtract: partial(apply, "sub"),
    np.multiply: partial(apply, "mul"),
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
    np.remainder: _remainder,
    np.maximum: _maximum,
    np.minimum: _minimum,
    np.fmax: lambda a, b: where((a > b) | is_nan(b), a, b),
    np.fmin: lambda a, b: where((a < b) | is_nan(b), a, b),
    np.sign: lambda x: where(x > 0.0, 1.0, where(x < 0.0, -1.0, where(is_nan(x), math.nan, 0.0))),
    np.signbit: lambda x: apply("copysign", 1.0, x) < 0.0,
    np.heaviside: lambda x, at_zero: where(x > 0.0, 1.0, where(x < 0.0, 0.0, where(is_nan(x), math.nan, at_zero))),
    np.exp2: lambda x: apply("pow", 2.0, x),
    np.logaddexp: _logaddexp,
    np.isnan: is_nan,
    np.isinf: lambda x: equal(abs(x), math.inf),
    np.isfinite: is_finite,
    np.logical_and: lambda a, b: truth(a) & truth(b),
    np.logical_or: lambda a, b: truth(a) | truth(b),
    np.logical_xor: lambda a, b: apply("xor", truth(a), truth(b)),
    np.logical_not: lambda x: negate(truth(x)),
    np.bitwise_and: _on_bits("and"),
    np.bitwise_or: _on_bits("or"),
    np.bitwise_xor: _on_bits("xor"),
    np.invert: lambda x: -1.0 - x,
    np.left_shift: lambda a, b: a * _power(2.0, b),
    np.right_shift: lambda a, b: apply("floor", divide(a, _power(2.0, b))),
    **dict.fromkeys((np.radians, np.deg2rad), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.degrees, np.rad2deg), lambda x: x * (180 / math.pi)),
}
if _clip := getattr(sys.modules.get("numpy._core._multiarray_umath"), "clip", None):
    RULES[_clip] = lambda x, low, high: _minimum(_maximum(x, low), high)
_ON_TRUTHS: dict[np.ufunc, Rule] = {
    **dict.fromkeys((np.add, np.maximum, np.fmax, np.bitwise_or, np.logical_or), partial(apply, "or")),
    **dict.fromkeys((np.multiply, np.minimum, np.fmin, np.bitwise_and, np.logical_and), partial(apply, "and")),
    **dict.fromkeys((np.invert, np.logical_not), negate),
}
_DIVISIONS = (np.floor_divide, np.remainder, np.fmod)
_OF_WHOLE_POWERS = (np.power, np.left_shift, np.right_shift)


def _on_wholes(ufunc: np.ufunc, dtype: np.dtype) -> Rule:
    """The rule on doubles, with a fault wherever whole numbers behave otherwise."""
    if ufunc is np.reciprocal:
        raise Untraceable("the reciprocal of a whole number has no compiled form")

    def rule(*args: Scalar) -> Scalar:
        if ufunc in _DIVISIONS:
            current().fault(equal(in_range(args[1], LONG), 0.0))
            in_range(args[0], LONG)
        elif ufunc in _OF_WHOLE_POWERS:
            current().fault(args[1] < 0.0)
            args = args[0], apply("fabs", args[1])  # Even at a fault the result must be whole: it may index a table.
        result = RULES[ufunc](*args)
        # Sums of 64-bit numbers take too long to overflow.
        return in_range(result, dtype) if dtype != LONG or ufunc in (np.multiply, *_OF_WHOLE_POWERS) else result

    return rule


@cache
def rule_for(ufunc: np.ufunc, given: np.dtype, result: np.dtype) -> Rule:
    """The ufunc on entries of the `given` dtype."""
    if ufunc not in RULES or not is_modelled(result):
        raise Untraceable(f"{ufunc.__name__} has no compiled form for {result} numbers")
    if given == TRUTH and ufunc in _ON_TRUTHS:
        return _ON_TRUTHS[ufunc]
    rule = _on_wholes(ufunc, result) if result.kind in "iu" else RULES[ufunc]
    rounded: Any = partial(apply, "single") if result == SINGLE else truth if result == TRUTH else lambda x: x
    return lambda *args: rounded(rule(*map(as_number, args)))
