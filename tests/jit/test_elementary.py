"""Vector math against mpmath, and the random numbers against their distributions."""

import mpmath
import numpy as np
import pytest
from scipy import stats

from beliefkit.jit.ir.builder import LANES
from beliefkit.jit.ir.graph import PRIMITIVES
from beliefkit.jit.ir.ops import call
from beliefkit.jit.ir.random import Draws
from beliefkit.jit.runtime import native

SPECIAL = [0.0, -0.0, 1.0, -1.0, 5e-324, -5e-324, 2e-308, 1e-300, 1e300, -1e300, 1.7e308, np.inf, -np.inf, np.nan]
SPECIAL += [709.7, 709.9, -708.5, -745.1, -745.2, -746.5, 1e22, 1e6, np.pi, np.pi / 2]
UNARY, BINARY = ([name for name, p in PRIMITIVES.items() if p.inlined and p.arity == arity] for arity in (1, 2))
UNARY.remove("lgamma")  # It has roots, where only its absolute error can be small.


@pytest.fixture(params=["", "generic"], autouse=True)
def cpu(request, monkeypatch):
    monkeypatch.setenv("BELIEFKIT_CPU", request.param)


def in_lanes(name, *columns):
    count = len(columns[0])
    columns = [np.resize(np.asarray(column, float), count + -count % LANES) for column in columns]

    def write(k):
        for i in k.range(0, k.arguments[1], LANES):
            arguments = [k.array(j + 1).load(i, LANES) for j in range(len(columns))]
            k.array(0).store(i, call(name, *arguments), LANES)

    result = np.empty_like(columns[0])
    native.kernel(("test", name), write)((result, *columns), len(result))
    return result[:count]


def worst_ulps(name, *columns):
    found = in_lanes(name, *columns)
    with np.errstate(all="ignore"), mpmath.workprec(120):
        usable = np.isfinite(PRIMITIVES[name].plain(*columns))
        exact = [getattr(mpmath, name)(*map(mpmath.mpf, row)) for row in np.transpose(columns)[usable]]
        return max(abs(e - f) / np.spacing(abs(float(e))) for e, f in zip(exact, found[usable], strict=True))


def spread_out(rng):
    wide = rng.choice([-1, 1], 500) * 10 ** rng.uniform(-310, 308, 500)
    near_roots = np.pi / 2 * rng.integers(-600_000, 600_000, 200)
    ordinary = [rng.uniform(-size, size, 400) for size in (1, 10, 750, 1e6)]
    return rng.permutation(np.concatenate([wide, near_roots, 1 + rng.normal(0, 1e-6, 100), *ordinary]))


def test_lgamma_is_good_to_a_small_absolute_error_by_its_roots():
    x = np.append(abs(spread_out(np.random.default_rng(0))), [*SPECIAL, 1, 2, -2.5])
    expected = [PRIMITIVES["lgamma"].plain(each) if not each > 1e305 else np.inf for each in x.tolist()]
    usable = ~(x > 1e305) & (x != -np.inf)
    np.testing.assert_allclose(in_lanes("lgamma", x)[usable], np.array(expected)[usable], rtol=1e-14, atol=2e-14)


@pytest.mark.parametrize("name", UNARY)
def test_a_function_is_within_four_ulp(name):
    x = spread_out(np.random.default_rng(0))
    assert worst_ulps(name, x[x > -1e4] if name.startswith("exp") else x) <= 4


@pytest.mark.parametrize("name", BINARY)
def test_a_function_of_two_is_within_four_ulp(name):
    rng = np.random.default_rng(1)
    assert worst_ulps(name, spread_out(rng), spread_out(rng)) <= 4


@pytest.mark.parametrize("name", [*UNARY, *BINARY, "pow"])
def test_special_values_are_numpys(name):
    columns = [np.array(SPECIAL)] if name in UNARY else [grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL)]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(in_lanes(name, *columns), PRIMITIVES[name].plain(*columns), rtol=1e-15, atol=1e-323)


def test_draws_are_independent_with_the_right_distributions():
    def write(k):
        for i in k.range(0, 80_000, LANES):
            draws = Draws(12345, i + k.pack(list(range(LANES))))
            for row, value in enumerate([draws.normal(), draws.normal(), draws.normal(), draws.uniform()]):
                k.array(0).store(i + row * 80_000, value, LANES)

    drawn = np.empty((4, 80_000))
    native.kernel("test draws", write)((drawn,))
    uniform = np.vstack([stats.norm.cdf(drawn[:3]), drawn[3:]])
    assert min(stats.kstest(row, "uniform").pvalue for row in uniform) > 1e-3
    views = np.vstack([uniform, np.roll(uniform, 1, axis=1), (uniform - 0.5) ** 2])
    assert np.abs(np.corrcoef(views) - np.eye(12)).max() < 0.015
