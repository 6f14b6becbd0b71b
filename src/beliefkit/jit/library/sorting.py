"""Sorting, searching and interpolating, in a number of steps that does not depend on the values."""

from typing import Any

import numpy as np

from beliefkit.jit.library import replaces


def _network(size: int) -> list[tuple[Any, Any]]:
    """The pairs of places that each pass of Batcher's odd-even merge sort compares."""
    passes, places = [], np.arange(size)
    for level in list(range((size - 1).bit_length())):
        run = 2**level
        for gap in [run >> shift for shift in range(level + 1)]:
            same_merge = places // (2 * run) == (places + gap) // (2 * run)
            low = places[same_merge & (places + gap < size) & (places // gap % 2 == (gap < run))]
            passes.append((low, low + gap))
    return passes


def _precedes(a: Any, b: Any) -> Any:
    """NaN sorts last."""
    return (a < b) | (np.isnan(b) & ~np.isnan(a))


def _along(a: Any, axis: int | None) -> Any:
    return np.array(np.ravel(a) if axis is None else np.moveaxis(np.asarray(a), axis, 0))


def _exchange(rows: Any, low: Any, high: Any, swap: Any) -> None:
    rows[low], rows[high] = np.where(swap, rows[high], rows[low]), np.where(swap, rows[low], rows[high])


@replaces(np.sort)
def sort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Any:
    rows = _along(a, axis)
    for low, high in _network(len(rows)):
        _exchange(rows, low, high, _precedes(rows[high], rows[low]))
    return np.moveaxis(rows, 0, axis or 0)


@replaces(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Any:
    rows = _along(a, axis)
    order = np.indices(rows.shape)[0]
    for low, high in _network(len(rows)):
        swap = np.where(order[high] < order[low], ~_precedes(rows[low], rows[high]), _precedes(rows[high], rows[low]))
        _exchange(rows, low, high, swap)
        _exchange(order, low, high, swap)
    if not (stable or kind in ("stable", "mergesort")) and not np.all(_precedes(rows[:-1], rows[1:])):
        raise ValueError("the order of ties is NumPy's own")
    return np.moveaxis(order, 0, axis or 0)


def _check_ranks(a: Any, kth: Any, axis: int | None) -> None:
    size = np.size(a, axis)
    if np.any(np.less(kth, -size) | np.greater_equal(kth, size)):
        raise ValueError("kth is out of bounds")


@replaces(np.partition)
def partition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    """NumPy leaves the order on each side of `kth` undefined. Here it is sorted."""
    _check_ranks(a, kth, axis)
    return sort(a, axis)


@replaces(np.argpartition)
def argpartition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    _check_ranks(a, kth, axis)
    return argsort(a, axis)


def _middle(a: Any, present: Any, axis: int | None, keepdims: bool) -> Any:
    """The median of the entries that are present."""
    ordered, count = sort(_along(np.where(present, a, np.nan), axis), 0), np.sum(_along(present, axis), 0)
    middle = np.stack([np.maximum(count - 1, 0) // 2, count // 2])
    found = np.mean(np.take_along_axis(ordered, middle, 0), 0)
    if keepdims:
        return found.reshape([1] * a.ndim) if axis is None else np.expand_dims(found, axis)
    return found


@replaces(np.nanmedian)
def nanmedian(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    a = np.asarray(a)
    return _middle(a, ~np.isnan(a), axis, keepdims)


@replaces(np.median)
def median(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    a = np.asarray(a)
    full, present = getattr(a, "unselected", (a, True))
    if axis is not None and np.ndim(present) not in (0, a.ndim - axis % a.ndim):  # The mask is along another axis.
        raise ValueError("the number of medians depends on the values")
    found = _middle(full, np.broadcast_to(present, full.shape), axis, keepdims)
    return np.where(np.any(np.isnan(a), axis, keepdims=keepdims), np.nan, found)[()]


@replaces(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    """Bisection, with the same number of steps for every `v`."""
    a, v = np.asarray(a) if sorter is None else np.take(a, sorter), np.asarray(v)
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError("it searches a vector, from the left or the right")
    index = np.zeros_like(v, int)
    for bit in reversed(range(len(a).bit_length())):
        probe = index + 2**bit
        entry = a[np.minimum(probe, len(a)) - 1]
        passed = _precedes(entry, v) if side == "left" else (entry <= v) | np.isnan(v)
        index = np.where((probe <= len(a)) & passed, probe, index)
    return index[()]


@replaces(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, xp, fp = np.asarray(x, float), np.asarray(xp), np.asarray(fp)
    if xp.shape != fp.shape or (period is not None and period == 0):
        raise ValueError("xp and fp must be of one length, and a period must not be zero")
    if period is not None:
        period = abs(period)
        order = np.argsort(xp % period)
        xp, fp = (xp % period)[order], fp[order]
        xp, fp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])
        return interp(x % period, xp, fp)
    if xp[0] > xp[-1] and not np.any(np.isnan(x)):  # Every point is then past one end.
        ends = fp[-1] if right is None else right, fp[0] if left is None else left
        return np.where(x > xp[-1], *ends).astype(float)[()]
    knots = xp[:: 1 + len(xp) // 1000]  # A sample, so that a large table still costs nothing.
    if np.any(knots[1:] < knots[:-1]):
        raise ValueError("xp does not increase")
    i = np.clip(searchsorted(xp, x, "right"), 1, len(xp) - 1)
    x0, x1, y0, y1 = [np.asarray(end, float) for end in (xp[i - 1], xp[i], fp[i - 1], fp[i])]
    found = np.where(x < xp[0], fp[0] if left is None else left, y0 + (y1 - y0) / (x1 - x0) * (x - x0))
    found = np.where(x >= xp[-1], fp[-1], found)
    found = found if right is None else np.where(x > xp[-1], right, found)
    if np.any(np.isnan(found)):
        raise ValueError("NumPy has rules of its own for a table that is not finite")
    return found[()]
