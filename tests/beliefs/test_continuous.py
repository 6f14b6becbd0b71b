"""Beliefs over real numbers, against closed forms."""

import pickle

import numpy as np
import pytest
from scipy import stats

import beliefkit as bk

approx = pytest.approx
GAUSSIAN = bk.Gaussian([1, 2], [[4, 1], [1, 3]])
BELIEFS = [
    GAUSSIAN,
    bk.Gaussian([1, 2], [[1, 2], [2, 4]]),
    bk.Uniform([0, -1], [3, 1]),
    bk.Mixture([GAUSSIAN, bk.Gaussian([-3, 0], 1)], [1, 3]),
    bk.Particles([[0, 1], [2, 5], [1, -1]], [1, 2, 1]),
]


@pytest.mark.parametrize("belief", BELIEFS)
def test_samples_have_the_beliefs_moments(belief):
    drawn = belief.sample(100_000, rng=0)
    np.testing.assert_allclose([drawn.mean(axis=0), *np.cov(drawn.T)], [belief.mean, *belief.cov], atol=0.06)
    np.testing.assert_allclose(belief.to_gaussian().std, belief.std)
    assert belief.sample(rng=0).shape == (2,) and type(belief).__name__ in repr(belief) and belief.step is None


@pytest.mark.parametrize("belief", BELIEFS)
def test_a_belief_cannot_be_changed(belief):
    for twin in (belief, pickle.loads(pickle.dumps(belief))):
        with pytest.raises(AttributeError):
            twin.mean = 0
        before = twin.mean.copy(), twin.cov.copy()
        for array in (twin.mean, twin.cov):
            if array.flags.writeable:
                array += 1
        assert (twin.mean == before[0]).all() and (twin.cov == before[1]).all()


def test_entropy():
    assert GAUSSIAN.entropy() == approx(stats.multivariate_normal(GAUSSIAN.mean, GAUSSIAN.cov).entropy())
    assert BELIEFS[1].entropy() == -np.inf and BELIEFS[2].entropy() == approx(np.log(6))


def test_a_cloud_gives_quantiles_probabilities_and_expectations():
    x = np.linspace(-6, 8, 20_001)
    cloud, normal = bk.Particles(x, stats.norm.pdf(x, 1)), stats.norm(1)
    assert cloud.quantile([0.05, 0.5]).ravel() == approx(normal.ppf([0.05, 0.5]), abs=1e-3)
    assert cloud.probability(lambda x: x[0] > 2) == approx(normal.sf(2), abs=1e-3)
    assert cloud.probability((0, np.inf)) == approx(normal.sf(0), abs=1e-3)
    assert cloud.expectation(lambda x: [x[0] ** 2, np.exp(x[0])]) == approx([2, np.exp(1.5)])
    assert bk.Particles([0, 1, 2], [2, 1, 1]).ess == approx(8 / 3)


def test_a_cloud_of_angles_is_summarized_across_the_cut():
    cloud = bk.Particles([3.0, -3.0, 3.1], angles=[0])
    unwrapped = np.array([3.0, 2 * np.pi - 3, 3.1])
    assert (cloud.mean[0], cloud.std[0], cloud.quantile(0.5)[0]) == approx((unwrapped.mean(), unwrapped.std(), 3.1))
    assert cloud.probability((3.05, 3.4)) == approx(2 / 3)
