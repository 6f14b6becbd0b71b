"""The classic 2-D collision probability: a Gaussian integrated over a disc or a square, for many cases at once."""

import math
from functools import cache
from typing import Any

import numba
import numpy as np

from beliefkit.errors import ModelError
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.runtime import parallel
from beliefkit.jit.runtime.cached import cached
from beliefkit.jit.runtime.native import Kernel

TOLERANCE = 1e-7
_NARROWEST = 1e-7  # A standard deviation below this share of the radius is lost in rounding.
_CHUNK = 20_000  # Cases between two looks for Ctrl-C.
_CASES_FOR_A_THREAD = 1000


def plane_probability(miss: Any, cov: Any, radius: Any, square: bool = False) -> Any:
    """The probability that N(`miss`, `cov`) falls within `radius` of the origin, to a relative error of 1e-7.

    Shapes are (..., 2), (..., 2, 2), and (...) or a scalar. With `square`, the region is instead the square of side
    2 `radius` along the covariance's principal axes, as in the value that the US Space Force prints.
    """
    miss, cov, radius = (np.asarray(array, float) for array in (miss, cov, radius))
    shape = miss.shape[:-1]
    if miss.shape[-1:] != (2,) or cov.shape != (*shape, 2, 2) or radius.shape not in ((), shape):
        raise ModelError(
            f"miss, cov and radius: expected shapes (..., 2), (..., 2, 2) and (...), "
            f"not {miss.shape}, {cov.shape} and {radius.shape}"
        )
    cases = np.column_stack([miss.reshape(-1, 2), cov.reshape(-1, 4), np.broadcast_to(radius, shape).reshape(-1)])
    cases, result = np.ascontiguousarray(cases), np.empty(len(cases))
    kernel, _function = _compiled()
    for start in range(0, len(cases), _CHUNK):
        end = min(start + _CHUNK, len(cases))
        parallel.share(kernel, (cases, result), start, end, int(square), _CASES_FOR_A_THREAD)
    if np.isnan(result).any():
        raise ModelError(
            f"miss, cov or radius: case {np.isnan(result).argmax()} needs finite numbers, "
            "a symmetric, positive semidefinite covariance and a positive radius"
        )
    return result.reshape(shape)[()]


@cache
def _compiled() -> tuple[Kernel, object]:
    """A kernel that calls `_integrate`, and the C function that must outlive it."""
    doubles, integer = numba.types.CPointer(numba.float64), numba.int64
    signature = integer(doubles, doubles, integer, integer, integer)
    function, k = cached(numba.cfunc, signature, error_model="numpy")(_integrate), Builder()
    k.call(function.address, k.array(0).address, k.array(1).address, *k.arguments[1:])
    return Kernel(k), function


def _integrate(rows: Any, out: Any, first: int, end: int, square: int) -> int:
    cases = numba.carray(rows, (end, 7))
    for i in range(first, end):
        radius = cases[i, 6]
        u, v = cases[i, 0] / radius, cases[i, 1] / radius
        a, b, c = cases[i, 2] / radius**2, cases[i, 3] / radius**2, cases[i, 5] / radius**2
        half_gap = math.hypot((a - c) / 2, b)
        wide = (a + c) / 2 + half_gap
        narrow = (a * c - b * b) / wide if wide > 0 else (a + c) / 2 - half_gap
        symmetric = abs(b - cases[i, 4] / radius**2) <= 1e-6 * wide
        if not (radius > 0 and radius + abs(u) + abs(v) + wide < 1e100 and symmetric and narrow >= -1e-9 * wide):
            out[i] = np.nan
            continue
        turn = math.atan2(2 * b, a - c) / 2
        x, y = abs(v * math.cos(turn) - u * math.sin(turn)), abs(u * math.cos(turn) + v * math.sin(turn))
        sx, sy = math.sqrt(max(narrow, _NARROWEST**2)), math.sqrt(max(wide, _NARROWEST**2))
        out[i] = _within(1.0, x, sx) * _within(1.0, y, sy) if square else min(_disc(x, y, sx, sy), 1.0)
    return 0


@cached(numba.njit, error_model="numpy")
def _within(half_width: float, mean: float, std: float) -> float:
    z, h = mean / std, half_width / std
    if h * (1 + z) < 1e-2:  # The difference of two erfc would cancel.
        return h * math.sqrt(2 / math.pi) * math.exp(-z * z / 2) * (1 + h * h * (z * z - 1) / 6)
    return (math.erfc((z - h) / math.sqrt(2)) - math.erfc((z + h) / math.sqrt(2))) / 2


@cached(numba.njit, error_model="numpy")
def _disc(x: float, y: float, sx: float, sy: float) -> float:
    """The unit disc. Along the wide axis y the integral is exact. Along x = cos(angle) it is periodic and analytic,
    so the trapezoid rule converges exponentially; its nodes double until it settles, skipping those that underflow.
    """
    if x - 39 * sx > 1 or y - 39 * sy > 1:
        return 0.0
    first, last = math.acos(min(x + 39 * sx, 1.0)), math.acos(max(x - 39 * sx, 0.0))
    step = math.pi / 2 / math.ceil(1.5 + 1.5 / sx)
    total, stride, estimate = 0.0, 1, -1.0
    for _ in range(12):
        for node in range(int(first / step) // 2 * 2 + 1, int(last / step + 0.5) + 1, stride):
            c, s = math.cos(node * step), math.sin(node * step)
            density = math.exp(-0.5 * ((c - x) / sx) ** 2)
            if c > step / 2:  # The node's mirror image, unless it is its own.
                density += math.exp(-0.5 * ((c + x) / sx) ** 2)
            total += density * s * _within(s, y, sy)
        previous, estimate = estimate, total * step / (sx * math.sqrt(2 * math.pi))
        if abs(estimate - previous) <= TOLERANCE * estimate + 1e-305:
            break
        step, stride = step / 2, 2
    return estimate
