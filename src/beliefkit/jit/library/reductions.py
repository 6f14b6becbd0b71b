"""Sums, moments and extremes along axes. They also work on what a traced mask selects."""

from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.jit.library import replaces


def _given(option: Any, default: Any) -> Any:
    """NumPy's own code passes a marker for an option that was left out."""
    return default if option is np._NoValue else option  # type: ignore[attr-defined]


def _reduce(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
    **options: Any,
) -> Any:
    return ufunc.reduce(a, axis, dtype, out, keepdims=_given(keepdims, False), where=_given(where, True), **options)


def _total(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda *args, **options: _reduce(ufunc, *args, **options)


def _of_type(ufunc: np.ufunc, dtype: Any) -> Callable[..., Any]:
    return lambda a, axis=None, *args, **options: _reduce(ufunc, a, axis, dtype, *args, **options)


def _running(ufunc: np.ufunc) -> Callable[..., Any]:
    def function(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
        return ufunc.accumulate(np.ravel(a) if axis is None else a, axis or 0, dtype, out)

    return function


replaces(np.sum)(_total(np.add))
replaces(np.prod)(_total(np.multiply))
replaces(np.max, np.amax)(_of_type(np.maximum, None))
replaces(np.min, np.amin)(_of_type(np.minimum, None))
replaces(np.nanmax)(_of_type(np.fmax, None))
replaces(np.nanmin)(_of_type(np.fmin, None))
replaces(np.any)(_of_type(np.logical_or, bool))
replaces(np.all)(_of_type(np.logical_and, bool))
replaces(np.cumsum)(_running(np.add))
replaces(np.cumprod)(_running(np.multiply))
replaces(np.count_nonzero)(lambda a, axis=None, *, keepdims=False: np.sum(np.asarray(a, bool), axis, keepdims=keepdims))


@replaces(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype, out)


def _average(a: Any, axis: Any, dtype: Any, out: Any, keepdims: Any, where: Any, ddof: float = 0) -> Any:
    a = np.asarray(a)
    total = np.sum(a, axis, dtype or (None if a.dtype.kind == "f" else float), keepdims=keepdims, where=where)
    count = np.sum(np.ones_like(a, total.dtype), axis, keepdims=keepdims, where=where)
    return np.divide(total, np.maximum(count - ddof, 0) if ddof else count, out=out).astype(total.dtype, copy=False)


@replaces(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, where: Any = True) -> Any:
    return _average(a, axis, dtype, out, keepdims, where)


@replaces(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: float = 0,
) -> Any:
    if ddof and correction:
        raise ValueError("ddof and correction cannot both be given")
    deviations = np.subtract(a, _average(a, axis, dtype, None, True, where) if mean is None else mean)
    return _average(np.square(deviations), axis, dtype, out, keepdims, where, ddof or correction)


@replaces(np.std)
def std(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **options: Any) -> Any:
    return np.sqrt(var(a, axis, dtype, None, *args, **options), out=out)


def _without_nan(moment: Callable[..., Any]) -> Callable[..., Any]:
    def function(a: Any, *args: Any, where: Any = True, **options: Any) -> Any:
        return moment(a, *args, where=~np.isnan(a) & _given(where, True), **options)

    return function


replaces(np.nanmean)(_without_nan(mean))
replaces(np.nanvar)(_without_nan(var))
replaces(np.nanstd)(_without_nan(std))


def _arg_best(better: np.ufunc) -> Callable[..., Any]:
    def function(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
        rows = np.ravel(a) if axis is None else np.moveaxis(np.asarray(a), axis, 0)
        best, index = rows[0], np.zeros(rows.shape[1:], int)
        for i, row in enumerate(rows[1:], 1):
            wins = (better(row, best) | np.isnan(row)) & ~np.isnan(best)
            best, index = np.where(wins, row, best), np.where(wins, i, index)
        if _given(keepdims, False):
            return index.reshape([1] * np.ndim(a)) if axis is None else np.expand_dims(index, axis)
        return index[()]

    return function


replaces(np.argmax)(_arg_best(np.greater))
replaces(np.argmin)(_arg_best(np.less))


def _nan_as(stand_in: float, a: Any, axis: int | None) -> Any:
    if np.any(np.all(np.isnan(a), axis)):
        raise ValueError("All-NaN slice encountered")
    return np.where(np.isnan(a), stand_in, a)


replaces(np.nanargmax)(lambda a, axis=None, **options: np.argmax(_nan_as(-np.inf, a, axis), axis, **options))
replaces(np.nanargmin)(lambda a, axis=None, **options: np.argmin(_nan_as(np.inf, a, axis), axis, **options))


@replaces(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    """Only `minlength` can fix the length of the result."""
    x = np.asarray(x).astype(int, casting="safe")
    if x.ndim != 1 or np.any((x < 0) | (x >= minlength)):
        raise ValueError("the length of the counts depends on the values")
    hits = x[:, None] == np.arange(minlength)
    return np.sum(hits if weights is None else np.where(hits, np.asarray(weights, float)[:, None], 0.0), 0)
