import gymnasium
import numpy as np
import pytest
import scipy.sparse
from gymnasium.utils.env_checker import check_env

import beliefkit as bk
from beliefkit.neural import BeliefObservation, ModelEnv, ModelVectorEnv


def with_readings():
    return bk.DiscreteModel(
        {10: np.eye(2), 20: [[0, 1], [1, 0]]},
        lambda state, observation: -0.5 * (observation - 3 * state) ** 2,
        sampler=lambda state, rng: rng.normal(3 * state),
        reward=[0, 1],
    )


@pytest.mark.filterwarnings("error", "ignore:.*different from the unwrapped")
@pytest.mark.parametrize("kind", ["tiger", "sparse", "readings", "no actions"])
def test_environments_pass_gymnasiums_checker(kind, tiger):
    model = {
        "tiger": lambda: tiger,
        "sparse": lambda: tiger.replace(transition=scipy.sparse.eye_array(2)),
        "readings": with_readings,
        "no actions": lambda: bk.DiscreteModel(np.full((2, 2), 0.5), np.eye(2), reward=[0, 1]),
    }[kind]()
    env = gymnasium.make("beliefkit/Model-v0", model=model).unwrapped
    check_env(env)
    check_env(BeliefObservation(env))
    copies = gymnasium.make_vec("beliefkit/Model-v0", 3, model=model, steps=2)
    assert isinstance(copies, ModelVectorEnv) and copies.reset(seed=0)[0] in copies.observation_space
    assert all(copies.step(copies.action_space.sample())[0] in copies.observation_space for _ in range(5))


def test_steps_follow_the_models_tables(tiger):
    copies = ModelVectorEnv(tiger, 20_000)
    seen, info = copies.reset(seed=0)
    assert (seen == 2).all() and info["state"].mean() == pytest.approx(0.5, abs=0.015)
    seen, rewards, _, _, after = copies.step(np.zeros(20_000, int))
    assert (seen == info["state"]).mean() == pytest.approx(0.85, abs=0.01) and (rewards == -1).all()
    rewards = copies.step(np.ones(20_000, int))[1]
    np.testing.assert_array_equal(rewards, np.where(after["state"] == 0, -100, 10))


@pytest.mark.parametrize("steps", [3, 100])
def test_the_vector_environment_restarts_as_gymnasiums_own_does(corridor, steps):
    model = corridor.replace(start={0: 1})
    ours = ModelVectorEnv(model, 2, steps)
    theirs = gymnasium.vector.SyncVectorEnv([lambda: ModelEnv(model, steps)] * 2)
    np.testing.assert_equal(ours.reset(seed=0), theirs.reset(seed=0))
    results = [(ours.step(np.arange(2)), theirs.step(np.arange(2))) for _ in range(12)]
    np.testing.assert_equal(*zip(*results, strict=True))
    assert [any(result[flag].any() for result, _ in results) for flag in (2, 3)] == [steps == 100, steps == 3]


def test_the_wrapper_observes_the_exact_belief(tiger):
    env = BeliefObservation(ModelEnv(tiger))
    env.reset(seed=1)
    bare = ModelEnv(tiger)
    bare.reset(seed=1)
    odds = 1.0
    for _ in range(6):
        odds *= (0.85 / 0.15) ** (1 - 2 * bare.step(0)[0])
        assert env.step(0)[0][0] == pytest.approx(odds / (1 + odds))
    np.testing.assert_allclose(env.reset()[0], 0.5)


def test_the_wrapper_takes_any_filter(tiger):
    class Dial(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Box(-9, 9, (1,)), gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.array([2.0]), {}

        def step(self, action):
            return np.array([4.0]), 0.0, False, False, {}

    model = bk.Model(bk.Motion([[1.0]], noise_cov=0.5), bk.Sensor([[1.0]], noise_cov=1.0))
    env = BeliefObservation(Dial(), bk.KalmanFilter(model), bk.Gaussian([0.0], 1.0))
    np.testing.assert_allclose([env.reset()[0], env.step(0)[0]], [[1, 0.5], [2.5, 0.5]])

    cloud = BeliefObservation(ModelEnv(tiger), bk.ParticleFilter(tiger, particles=20_000))
    exact = BeliefObservation(ModelEnv(tiger))
    np.testing.assert_allclose(cloud.reset(seed=0)[0], exact.reset(seed=0)[0])
    np.testing.assert_allclose(cloud.step(0)[0], exact.step(0)[0], atol=0.02)


def test_misuse_is_named(tiger):
    with pytest.raises(bk.ModelError, match="reward"):
        ModelEnv(tiger.replace(reward=None))
    env = ModelEnv(tiger)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    env.reset()
    for action in (-1, 3, 0.5, [0, 1]):
        with pytest.raises(bk.ModelError, match="action"):
            env.step(action)


class Gauge(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (1,), float), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.array([2.0]), {}

    def step(self, action):
        return np.array([4.0]), 0.0, False, False, {}


def test_a_filter_and_a_belief_of_ones_own_are_observed():
    class Point(bk.Belief):
        def __init__(self, x):
            self.mean, self.cov = np.array(x, float), np.eye(1)

    class Halfway(bk.Filter):
        def predict(self, belief, action=None, **inputs):
            return Point(belief.mean + action)

        def correct(self, belief, observation, action=None, **inputs):
            return Point((belief.mean + observation) / 2)

    env = BeliefObservation(Gauge(), Halfway(), Point([0]))
    np.testing.assert_allclose([env.reset(seed=0)[0], env.step(1)[0]], [[1, 1], [3, 1]])
    with pytest.raises(bk.ModelError, match="start: expected a belief"):
        BeliefObservation(Gauge(), Halfway())


def test_an_overridden_verb_reaches_the_observation(tiger):
    class Deaf(bk.DiscreteFilter):
        def correct(self, belief, observation, action=None, **inputs):
            return belief

    env = BeliefObservation(ModelEnv(tiger), Deaf(tiger))
    env.reset(seed=0)
    assert env.step(0)[0].tolist() == [0.5, 0.5]


def test_a_large_ensemble_shows_its_variances_and_a_seed_leaves_the_callers_filter_alone():
    model = bk.Model(bk.Motion(lambda x: x, 0.1), bk.Sensor(lambda x: x[:1], 1))
    tracker = bk.EnsembleKalmanFilter(model, 8, rng=5)
    env = BeliefObservation(Gauge(), tracker, bk.Gaussian(np.zeros(600), 1))
    first, second = ((env.reset(seed=1), env.step(0)[0])[1] for _ in range(2))
    np.testing.assert_allclose(first, np.append(env.belief.states.mean(0), env.belief.states.var(0)), atol=1e-12)
    assert np.array_equal(first, second) and first in env.observation_space
    assert tracker.rng.random() == np.random.default_rng(5).random()
