"""Elementary functions as plain arithmetic, so that they run in SIMD lanes.

Each is good to a few ulp. Arguments outside a formula's range go to the C library, one lane at a time.
The polynomials are Chebyshev fits, lowest power first.
"""

import math
from collections.abc import Sequence
from typing import Any

from beliefkit.jit.ir.graph import Scalar, Value
from beliefkit.jit.ir.ops import TINY, apply, call, divide, equal, maximum, minimum, negate, sqrt, where

# fmt: off
_EXP = (0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326136, 0.001388888888888375,
        0.00019841269874815834, 2.480158732554432e-05, 2.7557255406285044e-06, 2.7557273647451087e-07,
        2.5105214474751413e-08, 2.0914685161418067e-09)
_LOG = (0.666666666666667, 0.3999999999989945, 0.28571428626001427, 0.22222211130560726, 0.18182889433757515,
        0.15331711346672997, 0.14616576421644387)
_SIN = (-0.16666666666666666, 0.008333333333330946, -0.000198412698367542, 2.7557316100283695e-06,
        -2.5051131372218632e-08, 1.5918095236696272e-10)
_COS = (0.041666666666666664, -0.0013888888888887395, 2.480158729876295e-05, -2.755731727031051e-07,
        2.087614597263508e-09, -1.1382611119025631e-11)
_ATAN = (-0.3333333333333333, 0.19999999999995513, -0.1428571428466518, 0.11111111015146714, -0.0909090457366906,
         0.07692183087342026, -0.06664509989818045, 0.058581362519061465, -0.05085383488842831,
         0.03922974453661223, -0.019174543572021332)
# fmt: on
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)
# Constants split into 32-bit parts, whose products with a small whole number are exact (Cody and Waite).
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32)
_LN2 = (0.6931471803691238, 1.9082149292705877e-10)
_LARGEST_ANGLE = 1e6  # Its number of right angles has 20 bits, so those products stay exact.
_ROUNDER = 1.5 * 2**52  # Adding it leaves the nearest whole number in the low bits.


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """Horner's rule on the even and the odd terms side by side, which halves the chain of dependent operations."""
    square, halves = x * x, []
    for terms in (coefficients[0::2], coefficients[1::2]):
        total: Scalar = terms[-1]
        for term in terms[-2::-1]:
            total = total * square + term
        halves.append(total)
    return halves[0] + x * halves[1]


def _unless(rare: Value, usual: Value, name: str, *args: Scalar) -> Value:
    """`usual`, but the C library's function `name` in the lanes where `rare` holds."""
    return rare.graph.make("unless", rare, usual, name, *args, kind=usual.kind)


def _reduce(x: Value, parts: Sequence[float]) -> tuple[Value, Value]:
    """The nearest multiple of a constant, as an integer's low bits, and what is left over."""
    shifted = x * (1 / sum(parts)) + _ROUNDER
    multiple = shifted - _ROUNDER
    for part in parts:
        x = x - multiple * part
    return apply("bits", shifted), x


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """2^k and exp(r) - 1, where x = k log 2 + r."""
    k, r = _reduce(x, _LN2)
    return apply("from_bits", (k + 1023) << 52), r + r * r * _polynomial(r, _EXP)


def exp(x: Value) -> Value:
    scale, excess = _exp_parts(x)
    usual = where(x < -746.0, 0.0, scale + scale * excess)
    return _unless((abs(x) > 708.0) & (x >= -746.0), usual, "exp", x)


def exp_of_negative(x: Value) -> Value:
    """exp(x) for x of at most 0, with 0 in place of results below 1e-150, whose squares would underflow."""
    scale, excess = _exp_parts(x)
    return where(x < -345.0, 0.0, scale + scale * excess)


def expm1(x: Value) -> Value:
    scale, excess = _exp_parts(maximum(-60.0, x))
    return _unless(x > 708.0, (scale - 1.0) + scale * excess, "expm1", x)


def log_of_normal(x: Scalar) -> Value:
    """log(x) for a positive, finite x that is not subnormal."""
    if type(x) is not Value:
        return apply("log", x)
    bits = apply("bits", x)
    exponent = (bits + (0x3FF0000000000000 - 0x3FE6A09E667F3BCD)) >> 52  # Puts the rest between √½ and √2.
    f = apply("from_bits", bits - ((exponent - 1023) << 52)) - 1.0
    k = apply("from_bits", exponent | 0x4330000000000000) - (2.0**52 + 1023)
    s = f / (2.0 + f)
    z = s * s
    return k * _LN2[0] + (f - (s * (f - z * _polynomial(z, _LOG)) - k * _LN2[1]))


def log(x: Value) -> Value:
    return _unless(negate((x >= TINY) & (x < math.inf)), log_of_normal(x), "log", x)


def log1p(x: Value) -> Value:
    u = 1.0 + x
    return _unless(negate((u >= TINY) & (u < 1e300)), log_of_normal(u) + (x - (u - 1.0)) / u, "log1p", x)


def sin_and_cos(quadrant: Value, r: Value) -> tuple[Value, Value]:
    """The sine and cosine of `quadrant` right angles plus `r`, which is at most π/4."""
    z = r * r
    sine, cosine = r + r * z * _polynomial(z, _SIN), 1.0 + z * (z * _polynomial(z, _COS) - 0.5)
    even = equal(quadrant & 1, 0)

    def signed(value: Value, turn: Value) -> Value:
        return apply("from_bits", apply("bits", value) ^ ((turn & 2) << 62))

    return signed(where(even, sine, cosine), quadrant), signed(where(even, cosine, sine), quadrant + 1)


def sin(x: Value) -> Value:
    return _unless(abs(x) > _LARGEST_ANGLE, sin_and_cos(*_reduce(x, _HALF_PI))[0], "sin", x)


def cos(x: Value) -> Value:
    return _unless(abs(x) > _LARGEST_ANGLE, sin_and_cos(*_reduce(x, _HALF_PI))[1], "cos", x)


def tan(x: Value) -> Value:
    return _unless(abs(x) > _LARGEST_ANGLE, divide(*sin_and_cos(*_reduce(x, _HALF_PI))), "tan", x)


def _extreme(x: Scalar) -> Value:
    return negate((x > 1e-290) & (x < 1e290))


def atan2(y: Any, x: Any) -> Value:
    steep = abs(y) > abs(x)
    low, high = where(steep, abs(x), abs(y)), where(steep, abs(y), abs(x))
    folded = low > math.tan(math.pi / 8) * high
    t = where(folded, low - high, low) / where(folded, low + high, high)
    z = t * t
    angle = where(folded, math.pi / 4, 0.0) + (t + t * z * _polynomial(z, _ATAN))
    angle = where(steep, math.pi / 2 - angle, angle)
    angle = where(x < 0.0, math.pi - angle, angle)
    return _unless(_extreme(low + high), apply("copysign", angle, y), "atan2", y, x)


def hypot(x: Scalar, y: Scalar) -> Value:
    square = x * x + y * y
    return _unless(_extreme(square), sqrt(square), "hypot", x, y)


def tanh(x: Value) -> Value:
    grown = expm1(2.0 * minimum(20.0, abs(x)))
    return apply("copysign", grown / (grown + 2.0), x)


def lgamma(x: Value) -> Value:
    """Stirling's series (Abramowitz and Stegun 6.1.40), after seven steps of the recurrence if x is below 7."""
    small, pair = x < 7.0, x * (x + 6.0)
    z, product = where(small, x + 7.0, x), where(small, pair * (pair + 5.0) * (pair + 8.0) * (x + 3.0), 1.0)
    r = 1.0 / z
    tail = r * _polynomial(r * r, _STIRLING) + (math.log(math.tau) - 1) / 2
    usual = (z - 0.5) * (log_of_normal(z) - 1.0) - log_of_normal(product) + tail
    return _unless(_extreme(x), where(equal(x, 1.0) | equal(x, 2.0), 0.0, usual), "lgamma", x)


def digamma(x: Scalar) -> Scalar:
    """By reflection, recurrence and the asymptotic series (Abramowitz and Stegun 6.3.7, 6.3.5 and 6.3.18)."""
    y = where(x < 0.0, 1.0 - x, x)
    z = 1.0 / ((y + 10.0) * (y + 10.0))
    series = z * _polynomial(z, (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12))
    psi = call("log", y + 10.0) - 0.5 / (y + 10.0) - series - sum(divide(1.0, y + i) for i in range(10))
    return where(x < 0.0, psi - divide(math.pi, call("tan", math.pi * (x - apply("rint", x)))), psi)
