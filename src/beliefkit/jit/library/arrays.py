"""NumPy's functions on arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.jit.library import replaces


def _reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda a, axis=None, dtype=None, **options: ufunc.reduce(a, axis, dtype, **options)


replaces(np.sum)(_reduction(np.add))
replaces(np.prod)(_reduction(np.multiply))
replaces(np.max, np.amax)(_reduction(np.maximum))
replaces(np.min, np.amin)(_reduction(np.minimum))
replaces(np.any)(lambda a, axis=None, **options: np.logical_or.reduce(a, axis, bool, **options))
replaces(np.all)(lambda a, axis=None, **options: np.logical_and.reduce(a, axis, bool, **options))
replaces(np.cumsum)(lambda a, axis=None: np.add.accumulate(np.ravel(a) if axis is None else a, axis or 0))
replaces(np.cumprod)(lambda a, axis=None: np.multiply.accumulate(np.ravel(a) if axis is None else a, axis or 0))
replaces(np.copy)(lambda a: np.array(a))
replaces(np.full)(lambda shape, fill_value, dtype=None: np.array(np.broadcast_to(fill_value, shape), dtype))
replaces(np.round, np.around)(lambda a, decimals=0: np.rint(np.multiply(a, 10.0**decimals)) / 10.0**decimals)


@replaces(np.broadcast)
class Broadcast:
    def __init__(self, *arrays: Any) -> None:
        self.shape = np.broadcast_shapes(*map(np.shape, arrays))
        self.ndim, self.size = len(self.shape), math.prod(self.shape)


@replaces(np.mean)
def mean(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return np.sum(a, axis, keepdims=keepdims) / np.sum(np.ones_like(a, float), axis, keepdims=keepdims)


@replaces(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for bound, limit in ((a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum)):
        a = a if bound is None else limit(a, bound)
    return a


@replaces(np.nan_to_num)
def nan_to_num(x: Any, nan: float = 0.0) -> Any:
    largest = np.finfo(float).max
    return np.where(np.isnan(x), nan, clip(x, -largest, largest))[()]


@replaces(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    """Bisection, with the same number of steps for every `v`. NaN sorts last."""
    a, index = np.asarray(a), np.zeros_like(v, int)
    for bit in reversed(range(len(a).bit_length())):
        probe = index + 2**bit
        entry = a[np.minimum(probe, len(a)) - 1]
        index = np.where((probe <= len(a)) & ~(entry >= v if side == "left" else entry > v), probe, index)
    return index[()]


@replaces(np.interp)
def interp(x: Any, xp: Any, fp: Any) -> Any:
    xp, fp = np.asarray(xp), np.asarray(fp)
    x = clip(x, xp[0], xp[-1])
    i = clip(searchsorted(xp, x, "right"), 1, len(xp) - 1)
    return np.where(x >= xp[-1], fp[-1], fp[i - 1] + (fp[i] - fp[i - 1]) / (xp[i] - xp[i - 1]) * (x - xp[i - 1]))[()]


def _arg_best(better: np.ufunc) -> Callable[..., Any]:
    def function(a: Any, axis: int | None = None) -> Any:
        rows = np.ravel(a) if axis is None else np.moveaxis(np.asarray(a), axis, 0)
        best, index = rows[0], np.zeros(rows.shape[1:], int)
        for i, row in enumerate(rows[1:], 1):
            wins = (better(row, best) | np.isnan(row)) & ~np.isnan(best)
            best, index = np.where(wins, row, best), np.where(wins, i, index)
        return index[()]

    return function


replaces(np.argmax)(_arg_best(np.greater))
replaces(np.argmin)(_arg_best(np.less))
