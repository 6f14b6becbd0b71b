"""SciPy's fitted interpolators. Each is a weighted sum of a few neighbouring entries of a table."""

import math
from typing import Any

import numpy as np
from scipy import interpolate

from beliefkit.jit.library import replaces
from beliefkit.jit.library.stencils import Stencil, weighted_sum, widened

_EXTRAPOLATE, _ZEROS, _RAISE, _CONSTANT = range(4)
_MODES = {"extrapolate": _EXTRAPOLATE, "zeros": _ZEROS, "raise": _RAISE, "const": _CONSTANT}


def _held(fitted: Any, name: str) -> Any:
    """Newer versions keep an array behind a property, through which it would not be read in place."""
    return getattr(fitted, f"_{name}") if hasattr(fitted, f"_{name}") else getattr(fitted, name)


def _points(x: Any) -> Any:
    x = np.asarray(x, float)
    if np.any(np.isnan(x)):
        raise ValueError("what NaN gives is left to SciPy")
    return x


def _interval(knots: Any, x: Any, first: int, last: int) -> Any:
    """The place of the knot at or before x."""
    return np.clip(np.searchsorted(knots, x, side="right") - 1, first, last)


def _basis(t: Any, k: int, x: Any, nu: int = 0) -> Stencil:
    """The B-splines that are not zero at x, or their derivatives, by the recurrence of Cox and de Boor."""
    i = _interval(t, x, k, len(t) - k - 2)
    if not 0 <= nu <= k or np.any(t[i] == t[i + 1]):
        raise ValueError("the derivative's order is out of range, or the last interval is empty")
    weights: list[Any] = [1.0]
    for degree in list(range(1, k + 1)):
        raised: list[Any] = [0.0] * (degree + 1)
        for j, weight in enumerate(weights):
            left, right = t[i + j + 1 - degree], t[i + j + 1]
            down, up = (right - x, x - left) if degree <= k - nu else (-degree, degree)
            share = weight / (right - left)
            raised[j], raised[j + 1] = raised[j] + share * down, share * up
        weights = raised
    return [(i - k + j, weight) for j, weight in enumerate(weights)]


def _wrapped(x: Any, start: Any, end: Any, extrapolate: Any) -> Any:
    return start + (x - start) % (end - start) if extrapolate == "periodic" else x


def _finished(values: Any, x: Any, start: Any, end: Any, extrapolate: Any, axis: int) -> Any:
    """With NaN outside the range unless it extrapolates, and with the axes of x at `axis`."""
    if not extrapolate:
        values = np.where(widened((x < start) | (x > end), values), np.nan, values)
    own, rest = list(range(np.ndim(x))), list(range(np.ndim(x), np.ndim(values)))
    return np.transpose(np.asarray(values), rest[:axis] + own + rest[axis:])


@replaces(interpolate.PPoly.__call__)
def piecewise_polynomial(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    """Horner's rule."""
    breaks, c = _held(self, "x"), _held(self, "c")
    if not isinstance(self, interpolate.PPoly) or breaks[0] > breaks[-1] or not 0 <= nu < len(c):
        raise TypeError("only a power series on increasing breakpoints compiles")
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    x = _wrapped(_points(x), breaks[0], breaks[-1], extrapolate)
    i, values = _interval(breaks, x, 0, len(breaks) - 2), 0.0
    for power in reversed(list(range(nu, len(c)))):
        term = c[len(c) - 1 - power][i] * math.perm(power, nu)
        values = values * widened(x - breaks[i], term) + term
    return _finished(values, x, breaks[0], breaks[-1], extrapolate, self.axis)


@replaces(interpolate.BSpline.__call__)
def b_spline(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    t, k, extrapolate = _held(self, "t"), int(self.k), self.extrapolate if extrapolate is None else extrapolate
    x = _wrapped(_points(x), t[k], t[-k - 1], extrapolate)
    return _finished(weighted_sum(_held(self, "c"), [_basis(t, k, x, nu)]), x, t[k], t[-k - 1], extrapolate, self.axis)


@replaces(interpolate.splev)
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    if isinstance(tck, interpolate.BSpline):
        if ext != _EXTRAPOLATE or _held(tck, "c").ndim > 1:
            raise ValueError("a BSpline must be of one dimension, and extrapolate")
        return b_spline(tck, x, der, True)
    t, c, k = tck
    if np.ndim(c[0]):
        return [splev(x, (t, each, k), der, ext) for each in c]
    x, t, k = _points(x), np.asarray(t, float), int(k)
    outside = (x < t[k]) | (x > t[-k - 1])
    if ext not in (_EXTRAPOLATE, _ZEROS, _RAISE, _CONSTANT) or (ext == _CONSTANT and der) or (der and der == k):
        raise ValueError("this case is left to FITPACK")
    if ext == _RAISE and np.any(outside):
        raise ValueError("x is out of range")
    if ext == _CONSTANT:
        x = np.clip(x, t[k], t[-k - 1])
    values = weighted_sum(np.asarray(c, float), [_basis(t, k, x, der)])
    return np.where(outside, 0.0, values) if ext == _ZEROS else np.asarray(values)


@replaces(interpolate.UnivariateSpline.__call__)
def univariate_spline(self: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    return splev(x, self._eval_args, nu, self.ext if ext is None else _MODES.get(ext, ext))


@replaces(interpolate.RectBivariateSpline.__call__)
def bivariate_spline(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
    """Outside its range it takes the value at the edge."""
    (tx, ty, c), (kx, ky), x, y = self.tck[:3], map(int, self.degrees), _points(x), _points(y)
    if (dx or dy) and (dx >= kx or dy >= ky):
        raise ValueError("the derivative's order is too high")
    if grid:
        if x.ndim > 1 or y.ndim > 1:
            raise ValueError("a grid is given by two vectors")
        x, y = x.reshape(-1, 1), y.reshape(1, -1)
        if np.any(x[1:] < x[:-1]) or np.any(y[:, 1:] < y[:, :-1]):
            raise ValueError("a grid must be increasing")
    axes = (tx, kx, x, dx), (ty, ky, y, dy)
    stencils = [_basis(t, k, np.clip(at, t[k], t[-k - 1]), nu) for t, k, at, nu in axes]
    rows, columns = len(tx) - kx - 1, len(ty) - ky - 1
    return np.asarray(weighted_sum(c[: rows * columns].reshape(rows, columns), stencils))


@replaces(interpolate.interp1d.__call__)
def interp1d(self: Any, x: Any) -> Any:
    if not isinstance(self, interpolate.interp1d):
        raise TypeError("of its kin, only interp1d compiles")
    x = _points(x)
    flat = x.reshape(-1)
    values = self._call(self, flat)
    if not self._extrapolate:
        below, above = flat < self.x[0], flat > self.x[-1]
        if self.bounds_error and np.any(below | above):
            raise ValueError("x is out of range")
        if not self.bounds_error:
            for outside, fill in ((below, self._fill_value_below), (above, self._fill_value_above)):
                values = np.where(widened(outside, values), fill, values).astype(values.dtype)
    return _finished(values.reshape(x.shape + self._y_extra_shape), x, None, None, True, self._y_axis)


def _on_grid(grid: Any, values: Any, xi: Any, method: str, bounds_error: bool, fill: Any, spline: Any = None) -> Any:
    xi = _as_rows(xi, len(grid))
    if xi.shape[-1] != len(grid) or min(map(len, grid)) < 2:
        raise ValueError("the points do not fit the grid")
    stencils, outside = [], False
    for axis, knots in enumerate(grid):
        x = xi[..., axis]
        outside = outside | (x < knots[0]) | (x > knots[-1])
        if method in ("linear", "nearest"):
            i = _interval(knots, x, 0, len(knots) - 2)
            share = (x - knots[i]) / (knots[i + 1] - knots[i])
            stencils.append([(i, 1 - share), (i + 1, share)] if method == "linear" else [(i + (share > 0.5), 1.0)])
        else:
            stencils.append(_basis(spline.t[axis], int(spline.k[axis]), x))
    if bounds_error and np.any(outside):
        raise ValueError("a point is out of range")
    found = np.asarray(weighted_sum(values if method in ("linear", "nearest") else _held(spline, "c"), stencils))
    if bounds_error or fill is None:
        return found
    return np.where(widened(outside, found), fill, found).astype(found.dtype)


def _as_rows(xi: Any, dimensions: int) -> Any:
    """A tuple holds the coordinates apart, and a vector holds points end to end."""
    if isinstance(xi, tuple) and len(xi) == 1:
        xi = xi[0]
    if isinstance(xi, tuple):
        shape = np.broadcast_shapes(*map(np.shape, xi))
        return _points(np.stack([np.broadcast_to(x, shape) for x in xi], axis=-1))
    xi = _points(xi)
    return xi.reshape(-1, dimensions) if xi.ndim == 1 else xi


@replaces(interpolate.RegularGridInterpolator.__call__)
def regular_grid(self: Any, xi: Any, method: str | None = None) -> Any:
    method = method or self.method
    if method not in ("linear", "nearest", self.method):
        raise TypeError("it would have to fit another spline")
    grid, spline = _held(self, "grid"), getattr(self, "_spline", None)
    return _on_grid(grid, _held(self, "values"), xi, method, self.bounds_error, self.fill_value, spline)


@replaces(interpolate.interpn)
def interpn(
    points: Any, values: Any, xi: Any, method: str = "linear", bounds_error: bool = True, fill_value: Any = np.nan
) -> Any:
    grid, values = [np.asarray(knots, float) for knots in points], np.asarray(values)
    xi = _as_rows(xi, len(grid))
    xi = xi.reshape(1, -1) if xi.ndim == 1 else xi
    increasing = all(np.all(knots[1:] > knots[:-1]) for knots in grid)
    if method in ("linear", "nearest") and increasing and values.shape[: len(grid)] == tuple(map(len, grid)):
        return _on_grid(grid, values, xi, method, bounds_error, fill_value)
    return interpolate.RegularGridInterpolator(points, values, method, bounds_error, fill_value)(xi)
