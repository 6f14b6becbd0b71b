import math
import tracemalloc

import numpy as np
import pytest
from scipy import integrate, sparse, stats

import beliefkit as bk

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_discrete_gain_is_the_entropy_that_an_update_is_expected_to_remove(form):
    rng = np.random.default_rng(0)
    moves, sights = ({a: form(rng.multinomial(4, np.full(n, 1 / n), 5) / 4) for a in "ab"} for n in (5, 3))
    model = bk.DiscreteModel(moves, sights, observations=list("xyz"), start=[0.5, 0.2, 0.3, 0, 0])
    tracker = bk.DiscreteFilter(model)
    for action in "ab":
        chances = bk.observation_distribution(model, model.start, action)
        after = {z: tracker.update(model.start, z, action) for z in "xyz"}
        assert chances.probs == pytest.approx([math.exp(after[z].step.log_likelihood) for z in "xyz"])
        drop = tracker.predict(model.start, action).entropy() - sum(chances[z] * after[z].entropy() for z in "xyz")
        assert bk.information_gain(tracker, model.start, action) == pytest.approx(drop)


def test_a_discrete_models_particles_are_read_as_their_histogram():
    model = bk.DiscreteModel(np.eye(2), np.eye(2), reward=[0, 4])
    tracker = bk.ParticleFilter(model, rng=0)
    cloud = tracker.predict(model.start)
    assert bk.expected_reward(model, cloud) == {None: pytest.approx(4 * cloud.probs[1])}
    assert bk.information_gain(tracker, cloud) == pytest.approx(stats.entropy(cloud.probs))


def test_a_discrete_model_with_continuous_readings_matches_quadrature():
    model = bk.DiscreteModel(
        np.eye(2), lambda z: -0.5 * (z - np.array([0, 2])) ** 2, sampler=lambda s, rng: rng.normal(2 * s)
    )
    entropy = integrate.quad(lambda z: -(p := stats.norm.pdf(z, [0, 2]).mean()) * math.log(p), -9, 11)[0]
    assert bk.information_gain(model, model.start) == pytest.approx(entropy - stats.norm.entropy(), abs=0.025)
    assert bk.observation_distribution(model, model.start).mean == pytest.approx([1], abs=0.15)


@pytest.mark.parametrize("kind", [bk.KalmanFilter, bk.UnscentedKalmanFilter])
@pytest.mark.parametrize(("n", "m"), [(1, 1), (3, 2), (9, 4)])
def test_a_linear_model_matches_the_closed_form(kind, n, m):
    rng = np.random.default_rng(n)
    f, h, root, noise = (rng.normal(size=shape) for shape in ((n, n), (m, n), (n, n), (m, m)))
    model = bk.Model(bk.Motion(f, noise_cov=0.5, control=np.ones((n, 1))), bk.Sensor(h, noise_cov=noise @ noise.T))
    belief = bk.Gaussian(np.ones(n), root @ root.T)
    spread = h @ (f @ belief.cov @ f.T + 0.5 * np.eye(n)) @ h.T + noise @ noise.T
    reading = bk.observation_distribution(kind(model), belief, [2.0])
    assert reading.mean == pytest.approx(h @ (f @ belief.mean + 2))
    assert reading.cov == pytest.approx(spread)
    gain = math.log(np.linalg.det(spread) / np.linalg.det(noise @ noise.T)) / 2
    assert bk.information_gain(kind(model), belief, [2.0]) == pytest.approx(gain)


def ranging(x, beacon):
    return np.array([np.hypot(*(x - beacon))])


MODEL = bk.Model(
    bk.Motion(np.eye(2), noise_cov=lambda dt: 3 * dt),
    {
        "range": bk.Sensor(ranging, noise_cov=1),
        "east": bk.Sensor([[1, 0]], noise_cov=1, gate=0.999),
        "exact": bk.Sensor([[1, 0]], noise_cov=0),
    },
)
BELIEF = bk.Gaussian([0, 0], [3, 0.25])


@pytest.mark.parametrize(
    ("kind", "error"), [(bk.ExtendedKalmanFilter, 1e-9), (bk.UnscentedKalmanFilter, 1e-3), (bk.ParticleFilter, 0.06)]
)
def test_each_sensor_and_place_has_its_own_gain(kind, error):
    tracker = kind(MODEL, particles=4000, rng=0) if kind is bk.ParticleFilter else kind(MODEL)
    for inputs, variance in [
        ({"sensor": "east", "dt": 0}, 3),
        ({"sensor": "east", "dt": 1}, 6),
        ({"sensor": "range", "dt": 0, "beacon": [0, 500]}, 0.25),
    ]:
        assert bk.information_gain(tracker, BELIEF, **inputs) == pytest.approx(math.log1p(variance) / 2, abs=error)
        reading = bk.observation_distribution(tracker, BELIEF, **inputs)
        assert reading.cov[0, 0] == pytest.approx(variance + 1, rel=2 * error)
    with pytest.raises(bk.ModelError, match="sensor"):
        bk.information_gain(tracker, BELIEF, dt=1)
    with pytest.raises(bk.ModelError, match="beacon"):
        bk.information_gain(tracker, BELIEF, dt=1, sensor="range")


def test_an_exact_sensor_tells_everything_or_nothing_new():
    tracker = bk.ExtendedKalmanFilter(MODEL)
    assert bk.information_gain(tracker, BELIEF, sensor="exact", dt=0) == math.inf
    assert bk.information_gain(tracker, bk.Gaussian([0, 0], [0, 1]), sensor="exact", dt=0) == 0


def test_looking_ahead_leaves_a_particle_filters_draws_alone():
    tracker = bk.ParticleFilter(MODEL, rng=0)
    bk.information_gain(tracker, BELIEF, samples=5, sensor="east", dt=1)
    assert tracker.rng.random() == np.random.default_rng(0).random()


def test_modes_give_a_mixture_and_the_gain_of_its_moments():
    modes = [bk.KalmanFilter(bk.Model(bk.Motion(f, noise_cov=1), bk.Sensor(1, noise_cov=2))) for f in (1, 3)]
    tracker, belief = bk.InteractingFilter(modes, np.eye(2)), bk.Gaussian([1], 0)
    assert [part.mean[0] for part in bk.observation_distribution(tracker, belief).components] == [1, 3]
    assert bk.information_gain(tracker, belief) == pytest.approx(math.log(2) / 2)


def test_a_reward_function_is_averaged_over_a_continuous_belief():
    def reward(x, action):
        return -((x[0] - action) ** 2)

    assert bk.expected_reward(reward, bk.Particles([0, 4], [0.75, 0.25]), [0, 1]) == pytest.approx({0: -4, 1: -3})
    assert bk.expected_reward(reward, bk.Gaussian([1], 2), [1, 3]) == pytest.approx({1: -2, 3: -6}, rel=0.02)


class Point(bk.Belief):
    def __init__(self, mean, cov):
        self.mean, self.cov = mean, cov


class Widening(bk.Filter):
    def predict(self, belief, action=None, **inputs):
        return Point(belief.mean, 4 * belief.cov)

    def correct(self, belief, observation, action=None, **inputs):
        return belief


class WideningKalman(bk.ExtendedKalmanFilter):
    def predict(self, belief, action=None, **inputs):
        return bk.Mixture([bk.Gaussian(belief.mean, 4 * belief.cov)] * 2)


@pytest.mark.parametrize("kind", [Widening, WideningKalman])
def test_a_prediction_of_ones_own_is_what_is_looked_at(kind):
    assert bk.observation_distribution(kind(MODEL), BELIEF, sensor="east").cov[0, 0] == pytest.approx(13)
    assert bk.information_gain(kind(MODEL), BELIEF, sensor="east") == pytest.approx(math.log(13) / 2)


def test_a_discrete_prediction_of_ones_own_counts_even_if_the_filter_draws():
    class Forgetting(bk.Filter):
        rng = np.random.default_rng(0)

        def predict(self, belief, action=None, **inputs):
            return bk.Categorical([0.25, 0.75])

        correct = Widening.correct

    model = bk.DiscreteModel(np.eye(2), np.eye(2))
    assert bk.observation_distribution(Forgetting(model), model.start).probs == pytest.approx([0.25, 0.75])
    assert bk.information_gain(Forgetting(model), model.start) == pytest.approx(stats.entropy([0.25, 0.75]))
    with pytest.raises(bk.ModelError, match="a filter that has one"):
        bk.information_gain(Forgetting(), model.start)


@pytest.mark.parametrize("noise", [np.diag([1e-6, 2]), np.array([[1e-6, 1e-3], [1e-3, 2]])])
def test_an_ensembles_gain_is_the_kalman_filters_however_few_its_members(noise):
    tracker = bk.EnsembleKalmanFilter(bk.Model(bk.Motion(np.eye(2), 0), bk.Sensor(np.eye(2), noise)), 4, rng=0)
    gain = math.log(np.linalg.det(BELIEF.cov + noise) / np.linalg.det(noise)) / 2
    assert bk.information_gain(tracker, BELIEF) == pytest.approx(gain) and gain > math.log(4)
    with pytest.raises(bk.ModelError, match="needs noise in every component"):
        bk.information_gain(bk.EnsembleKalmanFilter(MODEL), BELIEF, sensor="exact", dt=0)


def test_a_large_localized_ensemble_looks_ahead_without_its_covariance():
    size = 2000
    model = bk.Model(bk.Motion(lambda x: x, 0), bk.Sensor(lambda x: x, 1))
    tracker = bk.EnsembleKalmanFilter(model, localization=sparse.eye_array(size), rng=0)
    cloud = bk.Particles(np.random.default_rng(0).normal(size=(8, size)))
    tracker.update(cloud, np.zeros(size))
    tracemalloc.start()
    try:
        gain, readings = bk.information_gain(tracker, cloud), bk.observation_distribution(tracker, cloud, samples=100)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert gain == pytest.approx(np.log1p(cloud.std**2).sum() / 2) and peak < 8 * size**2
    assert np.mean(readings.std**2) == pytest.approx(np.mean(cloud.std**2) + 1, rel=0.05)
