"""The Rao-Blackwellized filter against exact answers."""

import itertools
import pickle
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import beliefkit as bk

approx = pytest.approx
pytestmark = pytest.mark.filterwarnings("error::beliefkit.CompileWarning")
example = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "examples/slam.py"))


def linear(size):
    rng = np.random.default_rng(size)
    F, G, S = 0.9 * np.linalg.qr(rng.normal(size=(size, size)))[0], *rng.normal(size=(2, size, size))
    model = bk.Model(bk.Motion(F, 0.1 * G @ G.T / size), bk.Sensor(rng.normal(size=(2, size)), [[1, 0.3], [0.3, 1]]))
    start = bk.Gaussian(rng.normal(size=size), S @ S.T / size)
    readings = model.simulate(start, 20, rng=0).observations
    readings[3], readings[5, 0] = np.nan, np.nan
    return model, start, readings


def assert_near(run, exact, tolerance=0.15):
    assert np.sqrt(np.mean((run.space.minus(run.mean, exact.mean) / exact.std) ** 2)) < tolerance
    assert np.abs((run.cov - exact.cov) / exact.std[:, None] / exact.std[..., None]).mean() < tolerance / 2
    assert run.log_likelihood == approx(exact.log_likelihood, abs=6 * tolerance)


@pytest.mark.parametrize(("size", "sampled"), [(3, [1]), (4, [0, 3]), (2, [0, 1]), (12, [5]), (40, [0])])
def test_a_linear_model_gives_the_kalman_filters_answer(size, sampled):
    model, start, readings = linear(size)
    run = bk.RaoBlackwellizedFilter(model, sampled, 1000, 0).run(start, readings)
    assert_near(run, bk.KalmanFilter(model).run(start, readings))


def test_it_passes_the_conformance_suite():
    bk.testing.check_filter(lambda model: bk.RaoBlackwellizedFilter(model, [0], 2000, 0))


def switching(x, rng):
    mode = 1 - x[0] if rng.random() < 0.2 else x[0]
    return np.array([mode, (0.9 - 1.5 * mode) * x[1] + rng.normal(0, 0.3 + mode)])


def test_a_sampler_that_switches_modes_has_its_normal_noise_integrated_out():
    sensor, start = bk.Sensor([0, 1], 1e-4), bk.Gaussian([0, 0], [0, 1])
    model = bk.Model(bk.Motion.from_sampler(switching), sensor)
    readings, given = (
        model.simulate(start, 7, rng=1).observations,
        bk.Model(bk.Motion(lambda mode: [[0.9 - 1.5 * mode]], lambda mode: (0.3 + mode) ** 2), bk.Sensor(1, 1e-4)),
    )
    paths, exact = np.array(list(itertools.product([0.0, 1.0], repeat=7))), bk.KalmanFilter(given)
    switches = np.abs(np.diff(paths, prepend=0)).sum(axis=1)
    runs = [exact.run(bk.Gaussian(0, 1), readings, mode=path) for path in paths]
    weights = 0.2**switches * 0.8 ** (7 - switches) * np.exp([run.log_likelihood for run in runs])
    run = bk.RaoBlackwellizedFilter(model, [0], 4000, 0).run(start, readings)
    assert run.log_likelihood == approx(np.log(weights.sum()), abs=0.15) and run.steps.ess.min() > 400
    assert run.mean[-1, 0] == approx(weights @ paths[:, -1] / weights.sum(), abs=0.03)
    assert set(run.final.cloud.states[:, 0]) <= {0, 1}


@pytest.mark.parametrize("sensor", ["likelihood", "student"])
def test_a_sensor_of_any_kind_may_read_the_sampled_components(sensor):
    sensor = {
        "likelihood": bk.Sensor.from_log_likelihood(lambda x, observation: -abs(observation - np.sin(x[0])) / 0.3),
        "student": bk.Sensor(lambda x: np.sin(x[0]), 0.1, degrees_of_freedom=3),
    }[sensor]
    motion = bk.Motion([[1, 0.2], [0, 0.9]], lambda x: np.diag([0.01, 0.02 * (1 + x[0] ** 2)]))
    model, start, readings = bk.Model(motion, sensor), bk.Gaussian([0, 0], 0.1), np.linspace(0, 0.6, 12)
    exact = bk.ParticleFilter(model, 200_000, 0).run(start, readings)
    assert_near(bk.RaoBlackwellizedFilter(model, [0], 3000, 0).run(start, readings), exact, 0.1)
    with pytest.raises(bk.ModelError, match="sampled: must hold"):
        bk.RaoBlackwellizedFilter(model, [1]).run(start, readings)


@pytest.mark.parametrize("sampled", [[0, 1, 2, 3], [4]])
def test_rotations_and_noisy_actions_may_be_sampled_or_not(sampled):
    def turn(x, u):
        return np.append((Rotation.from_quat(x[:4]) * Rotation.from_rotvec(u * (1 + x[4]))).as_quat(), x[4])

    motion = bk.Motion(turn, [0, 0, 0, 1e-4], rotations=[0], action_noise_cov=1e-3)
    model = bk.Model(motion, bk.Sensor(lambda x: x[:4], 0.01, rotations=[0]))
    start, turns = bk.Gaussian([0.6, 0, 0, 0.8, 0], 0.01, rotations=[0]), np.tile([0.3, 0.1, 0.2], (15, 1))
    readings = model.simulate(start, 15, turns, rng=0).observations
    run = bk.RaoBlackwellizedFilter(model, sampled, 2000, 0).run(start, readings, turns)
    assert_near(run, bk.UnscentedKalmanFilter(model).run(start, readings, turns))


@pytest.mark.parametrize(
    "start",
    [
        bk.Uniform([0, 1, 2], [1, 3, 5]),
        bk.Mixture(
            [bk.Gaussian([0, 0, 0], [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 2]]), bk.Gaussian([3, 1, 2], 0.5)], [1, 2]
        ),
        bk.Particles(np.random.default_rng(0).exponential(size=(500, 3)), np.linspace(0, 1, 500)),
    ],
)
def test_any_start_keeps_its_moments(start):
    model = bk.Model(bk.Motion(np.eye(3)), bk.Sensor([1, 0, 0], 1))
    belief = bk.RaoBlackwellizedFilter(model, [0], 20_000, 0).predict(start)
    for found in (belief, bk.Particles(belief.sample(20_000, 0))):
        assert found.mean == approx(start.mean, abs=0.05) and found.cov == approx(start.cov, abs=0.1)
    assert belief.std == approx(np.sqrt(belief.cov.diagonal()))


def test_growing_and_shrinking_agree_with_the_gaussian():
    model, start, _ = linear(4)
    belief = bk.RaoBlackwellizedFilter(model, [0], 5, 0).predict(start)
    new, chosen = bk.Gaussian([1, 2], [[2, 1], [1, 3]]), [5, 0, 2, 4]
    for arguments in [(new,), (new, lambda x, z: z * x[0] + np.sin(x[2:])), (None, lambda x: x[:2] * x[3])]:
        found = belief.augment(*arguments).marginal(chosen)
        expected = belief.gaussian(3).augment(*arguments).marginal(chosen)
        assert found.gaussian(3).mean == approx(expected.mean) and found.sampled == (1,)
        assert found.gaussian(3).cov == approx(expected.cov, abs=1e-6)


def test_a_cloned_heading_stays_an_angle():
    tracker = bk.RaoBlackwellizedFilter(example.model, [0, 1, 2], 2000, 0)
    belief = tracker.predict(bk.Gaussian([0, 0, 3.1], 0.02), [0, 0], dt=1).augment(function=lambda x: x[1:3])
    belief = tracker.predict(belief, [0, 0], dt=1)
    assert np.cos(belief.mean[4] - 3.1) > 0.999 and belief.std[4] == approx(0.145, rel=0.1)


def test_a_stored_belief_goes_on_as_the_run_does(tmp_path):
    model, start, readings = linear(4)
    whole, tracker = (bk.RaoBlackwellizedFilter(model, [1], 50, 0) for _ in range(2))
    bk.save(tmp_path / "belief.bk", tracker.run(start, readings[:8]).final)
    tracker, belief = pickle.loads(pickle.dumps((tracker, bk.load(tmp_path / "belief.bk"))))
    for reading in readings[8:]:
        belief = tracker.update(belief, reading)
    np.testing.assert_array_equal(belief.cov, whole.run(start, readings).final.cov)


@pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
def test_a_gate_refuses_an_outlier_and_gives_way_to_a_jump():
    model = bk.Model(bk.Motion(np.eye(2), 0.01), bk.Sensor(np.eye(2), 1, gate=0.999))
    readings = np.repeat([0, 99, 0, 20], [10, 1, 10, 40])[:, None] * [1, 1]
    run = bk.RaoBlackwellizedFilter(model, [0], 500, 0).run(bk.Gaussian([0, 0], 1), readings)
    assert run.steps.rejected[10] and abs(run.mean[10]).max() < 0.2 and run.steps.lost[21:].any()
    assert run.mean[-1] == approx([20, 20], abs=1.5)


def test_sampled_constants_that_thin_out_are_flagged_though_each_reading_is_mild():
    model = bk.Model(bk.Motion(np.eye(3), [0, 0, 1]), bk.Sensor(np.eye(3), 1))
    with pytest.warns(bk.LostTrackWarning, match="depleted"):
        run = bk.RaoBlackwellizedFilter(model, [0, 1], 200, 0).run(bk.Gaussian([0, 0, 0], 1), np.zeros((500, 3)))
    assert run.steps.ess.min() > 50


def test_each_landmark_stays_apart_so_a_large_map_takes_little_memory():
    tracker = bk.RaoBlackwellizedFilter(example.model, [0, 1, 2], 100, 0)
    belief = tracker.predict(
        bk.Gaussian(np.append([0, 0, 0], np.full(1000, 5)), [1e-4] * 3 + [0.01] * 1000), [1, 0], dt=1
    )
    for landmark in (0, 499, 0):
        belief = tracker.update(belief, [6.4, 0.9], [0, 0], dt=0.1, landmark=landmark)
    assert len(pickle.dumps(belief)) < 4 * belief.cloud.states.nbytes and belief.std[-1] < 0.1 == approx(belief.std[-3])


@pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
def test_fastslam_maps_a_real_robots_landmarks(shared):
    start, steps, truth, places = example.read_log(shared / "data/general/robot/mrclam6_robot1")
    belief, path, barcodes = example.slam(bk.RaoBlackwellizedFilter(example.model, [0, 1, 2], rng=0), start, steps)
    assert example.rmse(path, truth) < 0.7
    assert example.rmse(belief.mean[3:].reshape(-1, 2), [places[code] for code in barcodes], aligned=True) < 0.15
