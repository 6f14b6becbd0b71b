"""Functions that take a whole cloud."""

import pickle

import numpy as np
import pytest
from scipy import stats

import beliefkit as bk

START = bk.Gaussian([1.0, 0.5], 0.1)
READINGS, PUSHES = [1.2, None, 1.9, 2.0], [0.1, 0.2, None, 0.0]


def move(x, push=0.3):
    return np.stack([x[..., 0] + 0.1 * np.sin(x[..., 1]) + push, 0.9 * x[..., 1]], axis=-1)


def see(x):
    return np.hypot(x[..., 0], x[..., 1])


def model(vectorized):
    return bk.Model(bk.Motion(move, 0.05, vectorized=vectorized), bk.Sensor(see, 0.1, vectorized=vectorized))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "make",
    [
        bk.ExtendedKalmanFilter,
        bk.UnscentedKalmanFilter,
        lambda model: bk.ParticleFilter(model, 1003, rng=0),
        lambda model: bk.EnsembleKalmanFilter(model, members=20, rng=0),
    ],
)
def test_a_filter_gives_what_it_does_one_state_at_a_time(make):
    found, expected = (make(model(flag)).run(START, READINGS, push=PUSHES) for flag in (True, False))
    assert found.mean == pytest.approx(expected.mean, rel=1e-6)


def test_simulation_and_batches_agree_too():
    found, expected = (model(flag).simulate(START, 3, rng=0).observations for flag in (True, False))
    assert found == pytest.approx(expected)
    states, compiled = np.random.default_rng(0).normal(size=(50, 2)), pickle.loads(pickle.dumps(model(True))).compile()
    assert compiled.move(states, push=1.0) == pytest.approx(move(states, 1.0))
    assert compiled.log_likelihood(states, 1.0) == pytest.approx(stats.norm.logpdf(1.0, see(states), 0.1**0.5))
    assert compiled.sensor_jacobian(states)[:, 0] == pytest.approx(states / see(states)[:, None], abs=1e-6)


def test_a_sampler_and_a_likelihood_are_each_called_once_a_step():
    sizes = []

    def draw(x, rng):
        sizes.append(len(x))
        x += rng.normal(size=x.shape)
        return x

    def score(x, observation):
        sizes.append(len(x))
        return stats.norm.logpdf(observation, x[:, 0], 2)

    def density(x, next_state):
        return stats.norm.logpdf(next_state - x)

    motion = bk.Motion.from_sampler(draw, log_density=density, vectorized=True)
    tracker = bk.ParticleFilter(bk.Model(motion, bk.Sensor.from_log_likelihood(score, vectorized=True)), 5000, rng=0)
    exact, start = bk.KalmanFilter(bk.Model(bk.Motion(1, 1), bk.Sensor(1, 4))), bk.Gaussian([0], 1)
    tracker.run(start, [1.0])
    sizes.clear()
    assert tracker.run(start, [1, 2, 1]).mean == pytest.approx(exact.run(start, [1, 2, 1]).mean, abs=0.1)
    assert sizes == [5000] * 6
    assert tracker.smooth(start, [1, 2, 1]).mean == pytest.approx(exact.smooth(start, [1, 2, 1]).mean, abs=0.15)


@pytest.mark.parametrize("function", [lambda x: x.T, lambda x: x[0], lambda x: x - x[:, :1].T[:, :1] * x[:, 0]])
def test_a_result_without_a_row_for_each_state_is_refused(function):
    with pytest.raises(bk.ModelError):
        bk.Model(bk.Motion(function, 1, vectorized=True), bk.Sensor(see, 1)).simulate(START, 1)


def test_the_warning_names_the_line_and_the_cure():
    sensor = bk.Sensor(lambda x: np.frombuffer(x.tobytes()), 1)
    with pytest.warns(bk.CompileWarning, match=r"(?s)line \d+.*frombuffer.*vectorized=True"):
        bk.ParticleFilter(bk.Model(bk.Motion(np.eye(2), 1), sensor)).correct(START, [1, 1])


@pytest.mark.parametrize("optimal", [True, False])
def test_with_a_proposal_it_still_gets_the_whole_cloud(optimal):
    sizes = set()

    def counted(function):
        return lambda x: sizes.add(len(x)) or function(x)

    def halfway(x, observation):
        return x + 0.2 * (observation - x[..., :1])

    def make(flag):
        motion = bk.Motion(counted(move) if flag else move, 0.05, vectorized=flag)
        sensor = bk.Sensor([1, 0], 0.1) if optimal else bk.Sensor(counted(see) if flag else see, 0.1, vectorized=flag)
        proposal = "optimal" if optimal else bk.Motion(halfway, 0.2, vectorized=flag)
        return bk.ParticleFilter(bk.Model(motion, sensor), 1003, proposal=proposal, rng=0)

    assert make(True).run(START, READINGS).mean == pytest.approx(make(False).run(START, READINGS).mean)
    assert sizes == {2, 3, 1003}  # The small ones find the result's shape.


def test_each_of_several_sensors_is_called_for_its_own_readings():
    def make(flag):
        scored = bk.Sensor.from_log_likelihood(lambda x, observation: -((x - observation) ** 2), vectorized=flag)
        sensors = {"range": bk.Sensor(see, 0.1, vectorized=flag), "both": scored, "first": bk.Sensor([1, 0], 1)}
        return bk.ParticleFilter(bk.Model(bk.Motion(move, 0.05), sensors), 500, rng=0)

    readings, names = [1.4, [1.5, None], 2.0, [2.1, 0.3]], ["range", "both", "first", "both"]
    found, expected = (make(flag).run(START, readings, sensor=names) for flag in (True, False))
    assert found.mean == pytest.approx(expected.mean)
