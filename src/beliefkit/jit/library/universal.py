"""Entrywise functions that are made of other ufuncs, and the method `at`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.jit.library import replaces

replaces(np.divmod)(lambda a, b: (np.floor_divide(a, b), np.remainder(a, b)))
replaces(np.logaddexp2)(lambda a, b: np.logaddexp(*[np.multiply(x, math.log(2)) for x in (a, b)]) / math.log(2))
replaces(np.lcm)(lambda a, b: np.abs(a) // np.maximum(np.gcd(a, b), 1) * np.abs(b))


@replaces(np.modf)
def modf(x: Any) -> tuple[Any, Any]:
    whole = np.trunc(np.multiply(x, 1.0))
    return np.where(np.isinf(x), 0.0, x - whole)[()], whole


@replaces(np.ldexp)
def ldexp(x: Any, exponent: Any) -> Any:
    exponent, x = np.asarray(exponent).astype(int, casting="safe"), np.multiply(x, 1.0)
    if np.any(np.abs(exponent) > 1022):
        raise OverflowError("the power of two is out of range")
    return (x * np.exp2(exponent)).astype(x.dtype)


@replaces(np.gcd)
def gcd(a: Any, b: Any) -> Any:
    """Euclid's algorithm."""
    zero = np.bitwise_and(np.multiply(a, 0), np.multiply(b, 0))  # It has the result's shape, and refuses floats.
    a, b = np.abs(a) + zero, np.abs(b) + zero
    while np.any(b != 0):
        a, b = np.where(b != 0, b, a)[()], a % np.maximum(b, 1)
    return a


@replaces(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None) -> Any:
    a = np.array(a)[()]
    for bound, limit in ((a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum)):
        a = a if bound is None else limit(a, bound)
    return _stored(a, out)


@replaces(np.round, np.around)
def rounded(a: Any, decimals: int = 0, out: Any = None) -> Any:
    a = np.asarray(a)
    if a.dtype.kind == "b":
        raise TypeError("truth values round to half precision")
    if decimals < 0:
        return _stored((np.rint(a / 10.0**-decimals) * 10.0**-decimals).astype(a.dtype), out)
    return _stored(np.rint(a * 10.0**decimals) / 10.0**decimals if a.dtype.kind == "f" else +a, out)


@replaces(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = np.array(x, copy=copy or None)
    if x.dtype.kind == "f":
        largest = np.finfo(x.dtype).max
        found = np.where(x == math.inf, largest if posinf is None else posinf, x)
        found = np.where(x == -math.inf, -largest if neginf is None else neginf, found)
        x[...] = np.where(np.isnan(x), nan, found)
    return x[()]


def _stored(result: Any, out: Any) -> Any:
    if out is None:
        return result
    np.copyto(out, result)
    return out


def _at(ufunc: np.ufunc) -> Callable[..., None]:
    def at(a: Any, indices: Any, b: Any) -> None:
        flat = a.flatten()
        places = np.arange(a.size).reshape(a.shape)[indices]
        for place, operand in list(zip(np.ravel(places), np.broadcast_to(b, np.shape(places)).ravel(), strict=True)):
            flat[place] = ufunc(flat[place], operand)
        a[...] = flat.reshape(a.shape)

    return at


for _ufunc in (np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.logical_or, np.logical_and):
    replaces(_ufunc.at)(_at(_ufunc))
