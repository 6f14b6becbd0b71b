"""Every method of the `rng` that a compiled sampler gets, against scipy.stats."""

import numpy as np
import pytest
from scipy import stats

import beliefkit as bk
from beliefkit.jit.library.draws import Generator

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
    "binomial": [(lambda draw, two: draw(4, 0.15 * two), stats.binom(4, 0.3))],
    "multivariate_normal": [
        (lambda draw, two: draw([1, two], [[2, 1], [1, 3]]).sum(), stats.norm(3, 7**0.5)),
        (lambda draw, two: draw([0, 0, 1], COV, size=2).sum(0) @ [1, -1, 2], stats.norm(4, 22**0.5)),
        (lambda draw, two: draw([0, 0], [[1, two], [two, 4]]).sum(), stats.norm(0, 3)),
    ],
    "choice": [
        (lambda draw, two: draw([0, 1, 2], p=[0.49, 0.42, 0.09]), stats.binom(2, 0.3)),
        (lambda draw, two: draw([5, 3, 4]), stats.randint(3, 6)),
        (lambda draw, two: draw(2, size=3).sum(), stats.binom(3, 0.5)),
    ],
}


@pytest.mark.filterwarnings("error::beliefkit.CompileWarning")
@pytest.mark.parametrize("method", [name for name in vars(Generator) if not name.startswith("_")])
def test_a_compiled_draw_has_numpys_distribution(method):
    for call, distribution in CALLS[method]:
        motion = bk.Motion.from_sampler(lambda x, rng, call=call: [call(getattr(rng, method), x[0])])
        tracker = bk.ParticleFilter(bk.Model(motion, bk.Sensor(1, 1)), COUNT, rng=0)
        drawn = np.sort(tracker.predict(bk.Gaussian(2, 0)).states[:, 0])
        edges = distribution.ppf([1e-3, *np.linspace(0.01, 0.99, 50), 1 - 1e-3])
        expected = distribution.cdf(edges)
        errors = np.abs(drawn.searchsorted(edges, "right") / COUNT - expected)
        assert (errors <= 4.5 * np.sqrt(expected * (1 - expected) / COUNT) + 1e-12).all()
        assert tracker.compiled
