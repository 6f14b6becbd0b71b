"""Compiled `scipy.special` and `scipy.stats`, against SciPy itself."""

import numpy as np
import pytest
from scipy import special, stats

import beliefkit as bk
from beliefkit.jit.backends.cuda import emit_cuda
from beliefkit.jit.ir.borrowed import borrow
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.ir.evaluation import Evaluator
from beliefkit.jit.ir.ops import apply
from beliefkit.jit.trace.tracer import STATE, trace

POINTS = np.random.default_rng(0).uniform(0.05, 0.95, (4, 3))
OF_ONE = "expit logit log_expit erf erfcx erfinv erfcinv gammaln loggamma gamma digamma ndtr log_ndtr ndtri i0 i0e j0"
OF_ONE += " k0 y0 log1p exprel entr factorial logsumexp softmax log_softmax"
OF_TWO = "xlogy xlog1py betaln binom comb gammainc iv ive poch huber rel_entr"
CONTINUOUS = {"norm": (), "t": (4,), "laplace": (), "cauchy": (), "expon": (), "uniform": (), "logistic": ()}
CONTINUOUS |= {"gamma": (2,), "beta": (2, 3), "lognorm": (0.5,), "chi2": (3,), "weibull_min": (1.5,), "rayleigh": ()}
DISCRETE = {"poisson": (3,), "binom": (5, 0.3), "nbinom": (5, 0.3), "bernoulli": (0.3,), "geom": (0.3,)}
TAILS = ["cdf", "sf", "logcdf", "logsf"]
CASES = [(name, method) for name in CONTINUOUS for method in ["pdf", "logpdf", *TAILS, "ppf", "isf"]]
CASES += [(name, method) for name in DISCRETE for method in ["pmf", "logpmf", "cdf", "sf"]]
CASES += [(name, method) for name in ("truncnorm", "vonmises") for method in ("pdf", "logpdf")]
SHAPES = CONTINUOUS | DISCRETE | {"truncnorm": (0.5, 3), "vonmises": (4,)}


def compare(function, points, jacobian=False):
    traced = trace(function, {STATE: ((len(points[0]),), "f")})
    assert not traced.refusals
    for x in np.array(points, float):
        swept = Evaluator(traced.constants).differentiate(traced.program, x.tolist(), len(x) * jacobian)
        with np.errstate(all="ignore"):
            expected = function(x)
        assert not swept.fault and traced.shape == np.shape(expected)
        np.testing.assert_allclose(np.array(swept.outputs, float), np.ravel(expected), rtol=1e-11, atol=1e-15)
        if jacobian:
            slopes = [np.ravel(function(x + step) - function(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))]
            np.testing.assert_allclose(swept.jacobian(len(x)).astype(float), slopes, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", [*OF_ONE.split(), *OF_TWO.split()])
def test_a_special_function_has_scipys_values_and_slopes(name):
    function = getattr(special, name)
    compare((lambda x: function(x)) if name in OF_ONE.split() else lambda x: function(3 * x[0], x[1:]), POINTS, True)


@pytest.mark.parametrize("name", ["expit", "logit", "log_expit", "ndtr", "logsumexp", "softmax", "xlogy", "xlog1py"])
def test_a_rewritten_function_holds_at_the_extremes(name):
    function = getattr(special, name)
    points = [[0, 0], [0, -1], [1, 800], [-800, -30], [-np.inf, 1e-300], [0, np.nan], [0.5 + 1e-12, 1]]
    compare(lambda x: function(*x) if name.startswith("x") else function(x), points)


@pytest.mark.parametrize(("name", "method"), CASES)
def test_a_distribution_has_scipys_values_inside_and_outside_its_support(name, method):
    def function(x):
        shapes, options = [x[3] * shape for shape in SHAPES[name]], {} if name in DISCRETE else {"scale": x[2]}
        return getattr(getattr(stats, name), method)(x[0], *shapes, loc=x[1], **options)

    points = [[at, 0, 1, 1] for at in (-1, 0, 0.3, 1, 2, 7, np.nan)] + [[0.9, 0.2, 2, 1], [1, 0, -1, 1], [1, 0, 1, -1]]
    compare(function, points)


COV = np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]])
FROZEN, JOINT = stats.t(3, scale=[1, 2, 3]), stats.multivariate_normal([1, 2, 3], COV)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: FROZEN.logpdf(x),
        lambda x: stats.gamma(x[0], scale=x[1]).cdf([[1], [2]]),
        lambda x: stats.poisson(5 * x).logpmf([0, 1, 7]),
        lambda x: stats.truncnorm.logpdf(1, -x[0] / x[1], np.inf, x[0], x[1]),
        lambda x: stats.truncnorm.cdf(x[2], -x[0], 1 + x[1]) - stats.truncnorm.sf(x[0], 0, 2),
        lambda x: stats.triang.pdf(x[0], x[1]),
        lambda x: stats.norm.logpdf(np.outer(x, np.arange(30)).ravel()[np.repeat(x, 30) > 0.5], x[0], x[1]).sum(),
        lambda x: stats.t.logpdf(np.repeat(x, 30)[np.arange(90) > 90 * x[0]], 1 + x[1]).sum(),
        lambda x: JOINT.pdf(x),
        lambda x: stats.multivariate_normal.logpdf([x, 2 * x], x[::-1], COV + np.diag(x)),
        lambda x: stats.multivariate_normal(x, x[0]).pdf([1, 2, 3]),
        lambda x: stats.multivariate_normal.pdf(x, x[0], cov=x[1]),
        lambda x: special.logsumexp(np.outer(x, x), axis=1, b=x, keepdims=True),
    ],
)
def test_frozen_distributions_and_arrays_have_scipys_values_and_slopes(function):
    compare(function, POINTS, True)


@pytest.mark.filterwarnings("error::beliefkit.CompileWarning")
def test_borrowed_routines_run_in_lanes_and_in_scalars():
    def sense(x):
        return special.betainc(x[0], x[1], x[2]) + special.gammaln(20 * x[0])

    points = np.random.default_rng(1).uniform(0.1, 0.9, (20, 3))
    model = bk.Model(bk.Motion(np.eye(3), 1), bk.Sensor(sense, 100))
    tracker = bk.ParticleFilter(model, 20, rng=0, rescue=False, resample_below=0)
    expected = special.softmax(-((sense(points.T) - 9) ** 2) / 200)
    np.testing.assert_allclose(tracker.correct(bk.Particles(points), 9).weights, expected, rtol=1e-10)
    step = bk.ExtendedKalmanFilter(model).correct(bk.Gaussian(points[0], 1e-4), 9).step
    np.testing.assert_allclose(step.innovation, 9 - sense(points[0]))


def test_the_gpu_refuses_a_borrowed_routine_by_name():
    k = Builder()
    memory = k.memory(k.arguments[1])
    memory.store(0, apply(borrow(special.i0), memory.load(0, 1)), 1)
    with pytest.raises(bk.ModelError, match="scipy.special.i0.*only on the processor"):
        emit_cuda(k)
