"""NumPy's functions, `math` and `copy` in traced code, against the real ones."""

import copy
import dataclasses
import math

import numpy as np
import pytest

from tests.jit.agreement import assert_agrees, flattened, traced

KNOTS = np.linspace(-1, 1.3, 7)
CUBES = KNOTS**3
SOFT = np.vectorize(lambda a, b: a * b if a > 0 else math.sin(a))


@dataclasses.dataclass
class Body:
    place: np.ndarray
    alias: np.ndarray


BODY = Body(KNOTS, KNOTS)


def table(x):
    return np.outer(x[:3], np.cos(x)) + np.sin(np.arange(12).reshape(3, 4))


def changed(function, array, *args, **options):
    function(array, *args, **options)
    return array


def copies(x):
    body = Body(x, x)
    deep, shallow, captured = copy.deepcopy(body), copy.copy(body), copy.deepcopy(BODY)
    deep.place[0] += 1
    shallow.place[1] *= 2
    captured.place[2] = x[3]
    return deep.alias, body.alias, captured.alias


CASES = {
    "moments": lambda x: (x.std(), np.var(table(x), 0, ddof=1), table(x).mean(1, keepdims=True), np.std([x[0], 2])),
    "masked moments": lambda x: (table(x)[table(x) > -0.5].std(), np.mean(table(x), where=table(x) > 0)),
    "masked entries": lambda x: (
        x[x > 0].clip(0.5, 1).sum(),
        np.round(x[x > 0], 1).sum(),
        np.nan_to_num(x[x > 0]).sum(),
    ),
    "masked norm": lambda x: np.linalg.norm(table(x)[table(x) > 0]),
    "without NaN": lambda x: [
        f(np.append(x, np.nan)) for f in (np.nansum, np.nanmean, np.nanstd, np.nanmax, np.nanargmin)
    ],
    "round": lambda x: (np.round(100 * x, -1), x.round(2), np.round((9 * x).astype(int)) // 2),
    "clip": lambda x: (x.clip(min=0), np.clip(x, None, [0, 1, 0, 1]), changed(lambda a: a.clip(0, 1, out=a), 2 * x)),
    "sort": lambda x: (
        np.sort(table(x), None),
        np.sort(table(x), 0),
        np.argsort(table(x)),
        changed(lambda a: a.sort(), x),
    ),
    "stable sort": lambda x: np.argsort(np.floor(table(x).ravel()[:11]), kind="stable"),
    "ranks": lambda x: (np.median(x), np.median(table(x), 0), np.percentile(x, [10, 70]), np.partition(x, 1)[1]),
    "medians": lambda x: (np.median(table(x)[table(x) > 0]), np.nanmedian(np.c_[table(x), [np.nan, 1, 2]], 1)),
    "take": lambda x: (x.take([0, 5], mode="wrap"), np.take(table(x), x.argmax(), 1), np.take(KNOTS, int(x[0]))),
    "choose": lambda x: (np.choose((x > 0) * 1, [x, 2.0]), np.select([x > 1, x > 0], [x, 2 * x], -1)),
    "flat indices": lambda x: np.ravel_multi_index(np.unravel_index(table(x).argmax(), (3, 4)), (5, 5)),
    "put": lambda x: (changed(np.put, x.copy(), [0, 2], x[1]), changed(np.putmask, x.copy(), x > 0, -x)),
    "at": lambda x: changed(np.add.at, np.zeros(3), np.abs(x).astype(int), x),
    "counts": lambda x: (np.bincount(np.abs(x).astype(int), x, 3), np.count_nonzero(table(x) > 0, axis=0)),
    "build": lambda x: (np.block([[table(x)], [x]]), np.insert(KNOTS, 1, x[0]), np.delete(x, 1), np.pad(x, 1, "edge")),
    "grids": lambda x: (np.linspace(x[0], x[1], 4), np.linspace(0, x[1], 3), np.meshgrid(x, x[:2]), np.diagflat(x)),
    "fill": lambda x: (np.full_like(x, x[0]), np.fromiter((a * a for a in x), float), np.ediff1d(x), np.unwrap(3 * x)),
    "products": lambda x: (np.kron(x, x[:2]), np.vdot(x, x), np.vecdot(table(x), x), np.matvec(table(x), x)),
    "trace": lambda x: (table(x).trace(1), np.vecmat(x[:3], table(x))),
    "cross": lambda x: (np.cross(x[:3], [1, 2, 3]), np.cross(table(x), x[1:], axisa=0, axisc=0)),
    "correlate": lambda x: [
        f(x, KNOTS[:n], mode)
        for f in (np.correlate, np.convolve)
        for n in (2, 3, 6)
        for mode in ("full", "same", "valid")
    ],
    "interp": lambda x: (np.interp(x, KNOTS, CUBES, -5, x[0]), np.interp(x, KNOTS, CUBES, period=1.7)),
    "interp tables": lambda x: (np.interp(0.3, np.sort(x), x), np.interp(x, KNOTS[::-1], CUBES)),
    "ufuncs": lambda x: (
        np.divmod(x, 0.7),
        np.modf(x),
        np.ldexp(x, 3),
        np.logaddexp2(x, 1),
        np.lcm((9 * x).astype(int), 6),
    ),
    "vectorize": lambda x: (SOFT(x, b=2), np.vectorize(math.sin)(x), np.vectorize(lambda a: (a, a > 0))(x)),
    "along an axis": lambda x: np.apply_along_axis(lambda row: row @ row, 1, table(x)),
    "math": lambda x: (math.gamma(3 * x[0]), math.modf(x[1]), math.ldexp(x[2], 2), math.gcd(int(20 * x[3]), 12)),
    "counting": lambda x: [
        f(int(abs(5 * x[0]))) for f in (math.factorial, math.isqrt, math.perm, lambda k: math.comb(6, k))
    ],
    "copies": copies,
}


@pytest.mark.parametrize("name", CASES)
def test_a_traced_call_gives_the_values_and_slopes_of_the_real_one(name):
    assert_agrees(CASES[name])


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) >= "2.5.0", reason="NumPy no longer has it")
@pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")
def test_the_cross_product_of_vectors_in_the_plane_compiles():
    assert_agrees(lambda x: (np.cross(x[:2], x[2:]), np.cross(x[:2], table(x)[:, :3])))


def test_nan_and_infinity_are_sorted_searched_and_replaced_as_in_numpy():
    def function(x):
        ordered = np.sort(x)
        places = [np.searchsorted(ordered, x, side) for side in ("left", "right")]
        return ordered, places, np.argsort(x, stable=True), np.nan_to_num(x, nan=3, posinf=4), np.median(x)

    x = np.array([np.nan, np.inf, 1.0, -np.inf])
    np.testing.assert_array_equal(traced(function)(x).outputs, flattened(function(x)))


@pytest.mark.parametrize(
    "function",
    [
        np.argsort,
        lambda x: np.take(KNOTS, int(9 * x[0])),
        lambda x: math.factorial(int(x[3])),
        lambda x: math.gamma(x[3]),
        np.vectorize(lambda a: 0 if a > 0 else a / 2),
    ],
)
def test_errors_and_choices_that_are_the_librarys_own_are_left_to_it(function):
    assert traced(function)([1.0, 1.0, 0.5, -1.0]).fault
