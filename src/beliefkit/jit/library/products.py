"""Products of vectors and matrices."""

from typing import Any

import numpy as np

from beliefkit.jit.library import replaces

replaces(np.vdot)(lambda a, b: np.dot(np.ravel(a), np.ravel(b)))
replaces(np.matvec)(lambda a, b: np.matmul(a, np.asarray(b)[..., :, None])[..., 0])
replaces(np.vecmat)(lambda a, b: np.matmul(np.asarray(a)[..., None, :], b)[..., 0, :])


@replaces(np.vecdot)
def vecdot(a: Any, b: Any, *, axis: int = -1) -> Any:
    a, b = np.moveaxis(np.asarray(a), axis, -1), np.moveaxis(np.asarray(b), axis, -1)
    return np.matmul(a[..., None, :], b[..., :, None])[..., 0, 0][()]


@replaces(np.cross)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(np.asarray(a), axisa, 0), np.moveaxis(np.asarray(b), axisb, 0)
    np.cross(np.zeros(len(a)), np.zeros(len(b)))  # NumPy's own error or warning for these lengths.
    (ax, ay, az), (bx, by, bz) = [*a, 0][:3], [*b, 0][:3]
    if len(a) == len(b) == 2:
        return np.asarray(ax * by - ay * bx)
    return np.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], axisc if a.ndim + b.ndim > 2 else 0)


@replaces(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = np.asarray(a), np.asarray(v)
    if a.ndim != 1 or v.ndim != 1 or not (len(a) and len(v)):
        raise ValueError("it correlates two vectors that are not empty")
    if len(a) < len(v):
        return correlate(v, a, mode)[::-1]
    n, m = len(a), len(v)
    lags = {"valid": range(n - m + 1), "same": range(-(m // 2), n - m // 2), "full": range(1 - m, n)}[mode]
    return np.array([np.dot(a[max(lag, 0) : lag + m], v[max(-lag, 0) : n - lag]) for lag in lags])


@replaces(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = np.atleast_1d(a, v)
    return correlate(a, v[::-1], mode) if len(a) >= len(v) else correlate(v, a[::-1], mode)
