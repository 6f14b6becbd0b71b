"""Every method of the `rng` that a compiled sampler gets, against scipy.stats."""

import random

import numpy as np
import pytest
from scipy import stats

import beliefkit as bk
from beliefkit.jit.library.draws import Generator
from beliefkit.jit.runtime.redo import Replay

COUNT = 200_000
COV = [[2, 1, 0], [1, 3, -1], [0, -1, 1]]
# Ways to call each method, with their distributions. `two` is 2, but known only when the kernel runs.
CALLS = {
    "standard_normal": [(lambda draw, two: draw(), stats.norm()), (lambda draw, two: draw(4).sum(), stats.norm(0, 2))],
    "random": [
        (lambda draw, two: draw(), stats.uniform()),
        (lambda draw, two: draw((2, 1)).sum(), stats.triang(0.5, 0, 2)),
        (lambda draw, two: 1 if draw() < 0.2 else 0, stats.bernoulli(0.2)),
    ],
    "normal": [
        (lambda draw, two: draw(1, two, size=1)[0], stats.norm(1, 2)),
        (lambda draw, two: draw([1, 2], [3, 4]).sum(), stats.norm(3, 5)),
    ],
    "lognormal": [(lambda draw, two: draw(0.5, two), stats.lognorm(2, scale=np.exp(0.5)))],
    "uniform": [(lambda draw, two: draw(-1, two + 1), stats.uniform(-1, 4))],
    "integers": [
        (lambda draw, two: draw(2, 7), stats.randint(2, 7)),
        (lambda draw, two: draw(two, endpoint=True), stats.randint(0, 3)),
    ],
    "exponential": [(lambda draw, two: draw(two), stats.expon(scale=2))],
    "standard_exponential": [(lambda draw, two: draw(), stats.expon())],
    "laplace": [(lambda draw, two: draw(1, two), stats.laplace(1, 2))],
    "standard_t": [(lambda draw, two: draw(3), stats.t(3)), (lambda draw, two: draw(two), stats.t(2))],
    "standard_cauchy": [(lambda draw, two: draw(), stats.cauchy())],
    "logistic": [(lambda draw, two: draw(1, two), stats.logistic(1, 2))],
    "gumbel": [(lambda draw, two: draw(1, two), stats.gumbel_r(1, 2))],
    "rayleigh": [(lambda draw, two: draw(two), stats.rayleigh(scale=2))],
    "weibull": [(lambda draw, two: draw(two + 1), stats.weibull_min(3))],
    "pareto": [(lambda draw, two: draw(two), stats.lomax(2))],
    "power": [(lambda draw, two: draw(two), stats.powerlaw(2))],
    "triangular": [(lambda draw, two: draw(1, two, 5), stats.triang(0.25, 1, 4))],
    "wald": [(lambda draw, two: draw(two, 5), stats.invgauss(0.4, scale=5))],
    "standard_gamma": [(lambda draw, two: draw(two / 20), stats.gamma(0.1))],
    "gamma": [(lambda draw, two: draw([two, 1], 3).sum(), stats.gamma(3, scale=3))],
    "chisquare": [(lambda draw, two: draw(1e6 * two), stats.chi2(2e6))],
    "noncentral_chisquare": [(lambda draw, two: draw(0.5, two), stats.ncx2(0.5, 2))],
    "f": [(lambda draw, two: draw(two, 7), stats.f(2, 7))],
    "noncentral_f": [(lambda draw, two: draw(3, 7, two), stats.ncf(3, 7, 2))],
    "beta": [(lambda draw, two: draw(0.5, two), stats.beta(0.5, 2))],
    "dirichlet": [(lambda draw, two: draw([1, two, 0.5], 1)[0, 1], stats.beta(2, 1.5))],
    "vonmises": [
        (lambda draw, two: draw(0, two), stats.vonmises(2)),
        (lambda draw, two: draw(1, two - 2), stats.uniform(-np.pi, 2 * np.pi)),
        (lambda draw, two: draw(1, 5e11 * two), stats.norm(1, 1e-6)),
    ],
    "poisson": [(lambda draw, two, m=m: draw(m * two / 2), stats.poisson(m)) for m in (0.3, 19.9, 20, 1e9)],
    "binomial": [
        *(
            (lambda draw, two, n=n, p=p: draw(int(n * two / 2), p), stats.binom(n, p))
            for n, p in ((4, 0.3), (39, 0.5), (40, 0.5), (1000, 0.9), (10**12, 1e-3), (10**12, 1e-12))
        ),
        (lambda draw, two: draw([0, 3, 50, 1], [0.5, two - 2, two - 1, 0.5]).sum(), stats.bernoulli(0.5, 50)),
    ],
    "negative_binomial": [(lambda draw, two: draw(two, 0.1), stats.nbinom(2, 0.1))],
    "geometric": [(lambda draw, two: draw(0.1 * two), stats.geom(0.2))],
    "hypergeometric": [(lambda draw, two: draw(7, 9, int(3 * two)), stats.hypergeom(16, 7, 6))],
    "logseries": [(lambda draw, two: draw(0.4 * two), stats.logser(0.8))],
    "zipf": [(lambda draw, two: draw(two + 1), stats.zipf(3))],
    "multinomial": [(lambda draw, two: draw(90, [0.1 * two, 0.5, 0.3])[1], stats.binom(90, 0.5))],
    "permutation": [(lambda draw, two: draw([two, 0, 1, 3])[2], stats.randint(0, 4))],
    "shuffle": [(lambda draw, two: draw(deck := [0, 1, two]) or deck[1], stats.randint(0, 3))],
    "multivariate_normal": [
        (lambda draw, two: draw([1, two], [[2, 1], [1, 3]]).sum(), stats.norm(3, 7**0.5)),
        (lambda draw, two: draw([0, 0, 1], COV, size=2).sum(0) @ [1, -1, 2], stats.norm(4, 22**0.5)),
        (lambda draw, two: draw([0, 0], [[1, two], [two, two**2]]).sum(), stats.norm(0, 3)),
    ],
    "choice": [
        (lambda draw, two: draw([0, 1, 2], p=[0.49, 0.42, 0.09]), stats.binom(2, 0.3)),
        (lambda draw, two: draw([5, 3, 4]), stats.randint(3, 6)),
        (lambda draw, two: draw(2, size=3).sum(), stats.binom(3, 0.5)),
        (lambda draw, two: 10 - draw(5, 4, replace=False).sum(), stats.randint(0, 5)),
        (lambda draw, two: draw(2, 2, replace=False, p=[0.1 * two, 0.8])[1], stats.bernoulli(0.2)),
    ],
}
SEEDED = stats.multivariate_normal([0, 2], [1, 3], seed=1)
OTHERS = [
    (lambda rng, two: SEEDED.rvs().sum(), stats.norm(2, 2)),
    (lambda rng, two: stats.vonmises.rvs(two, random_state=rng), stats.vonmises(2)),
    (lambda rng, two: np.random.randint(two, 5), stats.randint(2, 5)),
    (lambda rng, two: np.random.ranf(), stats.uniform()),
    (lambda rng, two: np.random.default_rng().normal(two), stats.norm(2)),
    (lambda rng, two: random.randrange(9, 0, -2) // 2, stats.randint(0, 5)),
    (lambda rng, two: random.choice([two, 3, 4]), stats.randint(2, 5)),
    (lambda rng, two: random.choices([0, 1], [two, 6])[0], stats.bernoulli(0.75)),
    (lambda rng, two: 3 - sum(random.sample([0, 1, two], 2)), stats.randint(0, 3)),
    (lambda rng, two: random.triangular(1, 5, two), stats.triang(0.25, 1, 4)),
    (lambda rng, two: random.expovariate(two), stats.expon(scale=0.5)),
    (lambda rng, two: random.gammavariate(two, 3), stats.gamma(2, scale=3)),
    (lambda rng, two: random.weibullvariate(two, 3), stats.weibull_min(3, scale=2)),
    (lambda rng, two: (rng.random() < 0.5) + (rng.random() < 0.5), stats.binom(2, 0.5)),
    (lambda rng, two: stats.gamma(two, 1).rvs(2, rng).sum(), stats.gamma(4, 2)),
    (lambda rng, two: stats.binom.rvs(9, 0.1 * two), stats.binom(9, 0.2)),
    (lambda rng, two: stats.truncnorm.rvs(1, two, random_state=rng), stats.truncnorm(1, 2)),
    (lambda rng, two: stats.multivariate_normal([0, two], [1, 3]).rvs(random_state=rng).sum(), stats.norm(2, 2)),
]
pytestmark = pytest.mark.filterwarnings("error::beliefkit.CompileWarning")


def moved(sampler, start, count):
    tracker = bk.ParticleFilter(bk.Model(bk.Motion.from_sampler(sampler), bk.Sensor(1, 1)), count, rng=0)
    states = tracker.predict(start).states[:, 0]
    assert tracker.compiled
    return states


def check_distribution(sampler, distribution):
    drawn = np.sort(moved(sampler, bk.Gaussian(2, 0), COUNT))
    edges = distribution.ppf([1e-3, *np.linspace(0.01, 0.99, 50), 1 - 1e-3])
    expected = distribution.cdf(edges)
    errors = np.abs(drawn.searchsorted(edges, "right") / COUNT - expected)
    assert (errors <= 4.5 * np.sqrt(expected * (1 - expected) / COUNT) + 1e-12).all()


@pytest.mark.parametrize("method", [name for name in dir(Generator) if not name.startswith("_")])
def test_a_compiled_draw_has_numpys_distribution(method):
    for call, distribution in CALLS[method]:
        check_distribution(lambda x, rng, call=call: [call(getattr(rng, method), x[0])], distribution)


@pytest.mark.parametrize(("call", "distribution"), OTHERS)
def test_draws_from_other_generators_and_from_scipy_have_their_distributions(call, distribution):
    check_distribution(lambda x, rng: [call(rng, x[0])], distribution)


def outcome(call, rng):
    try:
        drawn = call(rng)
    except Exception as error:
        return type(error)
    return type(drawn), np.shape(drawn), np.asarray(drawn).dtype


@pytest.mark.parametrize(
    "call",
    [
        lambda rng: rng.normal(),
        lambda rng: rng.normal([1, 2], 1, 3),
        lambda rng: rng.uniform(1, 0),
        lambda rng: rng.random(2, np.float32),
        lambda rng: rng.integers(3),
        lambda rng: rng.integers(0),
        lambda rng: rng.integers(3, size=2, dtype=np.int8),
        lambda rng: rng.poisson(3),
        lambda rng: rng.poisson([3, 40], (3, 2)),
        lambda rng: rng.poisson(np.nan),
        lambda rng: rng.binomial(3.0, 0.5),
        lambda rng: rng.binomial(np.array([3.0]), 0.5),
        lambda rng: rng.binomial(3, 1.5),
        lambda rng: rng.gamma(np.nan),
        lambda rng: rng.beta(0, 1),
        lambda rng: rng.multinomial([3, 4], [0.5, 0.5], (3, 2)),
        lambda rng: rng.multivariate_normal([0, 0], np.eye(2), (3, 4)),
        lambda rng: rng.multivariate_normal([0, 0], np.ones((2, 2)), method="cholesky"),
        lambda rng: rng.choice(3),
        lambda rng: rng.choice(3, 4, replace=False),
        lambda rng: rng.choice(np.ones((2, 3)), axis=1),
        lambda rng: rng.choice(2, p=[0.5, 0.6]),
        lambda rng: rng.bytes(3),
        lambda rng: stats.poisson.rvs(3, random_state=rng),
    ],
)
def test_a_replayed_draw_has_numpys_type_shape_and_errors(call):
    source = np.random.default_rng(0)
    replay = Generator(Replay(lambda kind, index: getattr(source, kind)()))
    assert outcome(call, replay) == outcome(call, np.random.default_rng(0))


def test_a_bad_parameter_in_one_particle_is_an_error():
    with pytest.raises(bk.ModelError, match="lam < 0"):
        moved(lambda x, rng: [rng.poisson(x[0])], bk.Gaussian(2, 1), 1000)


@pytest.mark.parametrize(
    "call",
    [
        lambda: np.random.default_rng(3).normal(),
        lambda: stats.norm.rvs(random_state=3),
        lambda: stats.dirichlet.rvs([1, 2], random_state=3)[0, 0],
        lambda: stats.multivariate_normal(0, 1, seed=3).rvs(),
    ],
)
def test_a_generator_seeded_inside_the_function_keeps_giving_its_own_numbers(call):
    model = bk.Model(bk.Motion.from_sampler(lambda x, rng: x + call()), bk.Sensor(1, 1))
    with pytest.warns(bk.CompileWarning, match="seed"):
        states = bk.ParticleFilter(model, 10, rng=0).predict(bk.Gaussian(0, 0)).states
    np.testing.assert_allclose(states, call())
