"""Functions of NumPy, `math` and the builtins that look at values, in forms that trace."""

import builtins
import math
import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from beliefkit.jit.ir.graph import BOOL, PRIMITIVES, Scalar, kind_of
from beliefkit.jit.ir.ops import apply, as_number, where
from beliefkit.jit.trace.symbols import OVERRIDES, Symbol, Untraceable, elementwise, is_symbolic, lift, lower, objects
from beliefkit.jit.trace.ufuncs import on_numbers, truth


def _select(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """`where` on values, of which either choice may be a truth value."""
    if kind_of(a) == kind_of(b) == BOOL:
        return where(truth(condition), a, b)
    return where(truth(condition), as_number(a), as_number(b))


def _where(condition: Any, a: Any, b: Any) -> Any:
    return lift(objects(elementwise(_select, 3)(objects(condition), objects(a), objects(b))))


def _pick(condition: Any, a: Any, b: Any) -> Any:
    return _where(condition, a, b)[()]


def _array(item: Any, dtype: Any = float, *, ndmin: int = 0, copy: Any = True, **_: Any) -> Any:
    array = lift(np.array(objects(item), ndmin=ndmin, copy=copy or None))
    return array if dtype in (None, float, object) else array.astype(dtype)


def _asarray(item: Any, dtype: Any = float, **_: Any) -> Any:
    return item if isinstance(item, np.ndarray) and dtype in (None, float) else _array(item, dtype)


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for bound, limit in ((a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum)):
        x = x if bound is None else limit(_array(x), bound)
    return x


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _array(x)
    if ord is None or ord == "fro" or (ord == 2 and (x.ndim == 1 or isinstance(axis, int))):
        return np.sqrt((x * x).sum(axis, keepdims=keepdims))
    if x.ndim == 1 and ord in (1, np.inf):
        return abs(x).sum() if ord == 1 else abs(x).max()
    raise Untraceable("this norm has no compiled form")


def _eliminate(matrix: Any, right: Any) -> tuple[Any, Any]:
    """The solution and the determinant, by Gauss-Jordan elimination with partial pivoting."""
    size = len(matrix)
    rows = list(lift(np.hstack([objects(matrix), objects(right).reshape(size, -1)])))
    determinant: Any = 1.0
    for j in range(size):
        for i in range(j + 1, size):
            swap = abs(rows[i][j]) > abs(rows[j][j])
            rows[i], rows[j] = _where(swap, rows[j], rows[i]), _where(swap, rows[i], rows[j])
            determinant = _pick(swap, -determinant, determinant)
        determinant, rows[j] = determinant * rows[j][j], rows[j] / rows[j][j]
        rows = [row if i == j else row - row[j] * rows[j] for i, row in enumerate(rows)]
    return objects(rows)[:, size:].reshape(np.shape(right)), determinant


def _searchsorted(table: Any, x: Any, side: str = "left") -> Any:
    """Bisection, with the same number of steps for every `x`."""
    table, before = lift(np.asarray(lower(table))), np.less if side == "left" else np.less_equal

    def search(x: Any) -> Any:
        index: Any = 0
        for bit in reversed(range(len(table).bit_length())):
            probe = index + 2**bit
            entry = table[np.minimum(probe, len(table)) - 1]
            index = _pick((probe <= len(table)) & before(entry, x), probe, index)
        return index

    return np.frompyfunc(search, 1, 1)(objects(x))


def _interp(x: Any, xp: Any, fp: Any) -> Any:
    if np.ndim(x):
        return objects([_interp(entry, xp, fp) for entry in x])
    xp, fp = lift(np.asarray(lower(xp))), lift(np.asarray(lower(fp)))
    x = _clip(x, xp[0], xp[-1])
    i = _clip(_searchsorted(xp, x, "right"), 1, len(xp) - 1)
    i = i if is_symbolic(i) else int(i)
    return _pick(x >= xp[-1], fp[-1], fp[i - 1] + (fp[i] - fp[i - 1]) / (xp[i] - xp[i - 1]) * (x - xp[i - 1]))


def _arg_best(better: Callable[[Any, Any], Any], x: Any) -> Any:
    entries, index = objects(x).ravel(), 0
    best = entries[0]
    for i, entry in enumerate(entries[1:], 1):
        index, best = _pick(better(entry, best), i, index), _pick(better(entry, best), entry, best)
    return index


def _block_diag(*blocks: Any) -> Any:
    arrays = [np.atleast_2d(objects(block)).copy() for block in blocks]
    return np.block([[a if a is b else np.zeros((len(a), b.shape[1])) for b in arrays] for a in arrays])


def _primitive(name: str, *args: Any) -> Any:
    return elementwise(on_numbers(partial(apply, name)), len(args))(*map(objects, args))


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return np.broadcast_to(objects(fill_value), shape).copy()


def _like(fill: float) -> Callable[..., Any]:
    return lambda x, dtype=None: np.full(np.shape(x), fill, dtype or float)


_AS_IN_NUMPY = ("pow", "exp2", "log2", "log10", "degrees", "radians", "isnan", "isinf", "isfinite")
OVERRIDES |= {
    **{getattr(math, name): partial(_primitive, name) for name in PRIMITIVES if hasattr(math, name)},
    **{getattr(math, name): getattr(np, name) for name in _AS_IN_NUMPY},
    "block_diag": _block_diag,
    np.array: _array,
    np.copy: _array,
    np.asarray: _asarray,
    np.asanyarray: _asarray,
    np.full: _full,
    np.full_like: lambda x, fill_value: _full(np.shape(x), fill_value),
    np.zeros_like: _like(0.0),
    np.empty_like: _like(0.0),
    np.ones_like: _like(1.0),
    np.dot: lambda a, b: np.dot(objects(a), objects(b)),
    np.nan_to_num: lambda x, nan=0.0: _where(np.isnan(x), nan, _clip(x, -sys.float_info.max, sys.float_info.max))[()],
    np.where: _where,
    np.clip: _clip,
    np.round: lambda x, decimals=0: np.rint(_array(x) * 10.0**decimals) / 10.0**decimals,
    np.isscalar: lambda x: type(x) is Symbol,
    np.isclose: lambda a, b, rtol=1e-5, atol=1e-8: abs(a - b) <= atol + rtol * abs(b),
    np.sinc: lambda x: _where(x == 0, 1.0, np.sin(np.pi * x) / (np.pi * x))[()],
    np.searchsorted: _searchsorted,
    np.interp: _interp,
    np.argmax: partial(_arg_best, np.greater),
    np.argmin: partial(_arg_best, np.less),
    np.linalg.norm: _norm,
    np.linalg.solve: lambda a, b: _eliminate(a, b)[0],
    np.linalg.inv: lambda a: _eliminate(a, np.eye(len(a)))[0],
    np.linalg.det: lambda a: _eliminate(a, np.zeros(len(a)))[1],
    math.log: lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    math.hypot: lambda *sides: reduce(np.hypot, sides[1:], abs(sides[0])),
    math.dist: lambda a, b: _norm(_array(a) - _array(b)),
    math.remainder: lambda a, b: a - b * np.rint(a / b),
    math.isclose: lambda a, b, rel_tol=1e-9, abs_tol=0.0: (
        abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    ),
    math.fsum: sum,
    math.prod: math.prod,
}


def _extremum(plain: Callable[..., Any], better: np.ufunc) -> Callable[..., Any]:
    def function(*args: Any, **options: Any) -> Any:
        items = list(args[0] if len(args) == 1 else args)
        if options or not is_symbolic(items) or any(np.ndim(item) for item in items):
            return plain(items, **options)
        return reduce(lambda best, item: _pick(better(item, best), item, best), items)

    return function


def _stand_in(plain: type, convert: Callable[[Any], Any]) -> type:
    """A class to take the place of `float` or `int`, whose call accepts a symbol."""

    class Meta(type):
        def __call__(cls, *args: Any) -> Any:
            return convert(objects(args[0]).item()) if is_symbolic(args) else plain(*lower(args))

        def __instancecheck__(cls, item: Any) -> bool:
            return isinstance(item, plain) or (type(item) is Symbol and issubclass(plain, float))

    return Meta(plain.__name__, (), {"stands_for": plain, "dtype": np.dtype(plain)})


STAND_INS: dict[Any, Any] = {
    **{plain: _stand_in(plain, lambda x: x + 0.0) for plain in (float, np.float64)},
    **{plain: _stand_in(plain, np.trunc) for plain in (int, np.int64)},
    builtins.min: _extremum(min, np.less),
    builtins.max: _extremum(max, np.greater),
}
