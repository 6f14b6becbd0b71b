"""Particles over angles and rotations, against the Gaussian filters and closed forms."""

import pickle

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import beliefkit as bk

approx = pytest.approx
pytestmark = pytest.mark.filterwarnings("error::beliefkit.CompileWarning")
STARS = np.array([[0, 0, 1.0], [1, 0, 0]])


def spin(x, u):
    return np.append((Rotation.from_quat(x[:4]) * Rotation.from_rotvec(u - x[4:])).as_quat(), x[4:])


def sight(x):
    return Rotation.from_quat(x[:4]).inv().apply(STARS).ravel()


MOTION = bk.Motion(spin, [1e-4] * 3 + [1e-7] * 3, rotations=[0])
START = bk.Gaussian([0.5, -0.5, 0.5, 0.5, 0, 0, 0], [0.04] * 3 + [1e-4] * 3, rotations=[0])
TURNS = np.tile([0.2, 0.1, -0.15], (40, 1))
SENSORS = {"stars": bk.Sensor(sight, 0.03**2), "quaternion": bk.Sensor(lambda x: x[:4], 0.03**2, rotations=[0])}


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("verb", ["run", "smooth"])
def test_attitude_agrees_with_the_unscented_filter_whatever_the_sign_of_a_reading(sensor, verb):
    model = bk.Model(MOTION, SENSORS[sensor])
    readings = model.simulate(START, 40, TURNS, rng=0).observations
    exact = getattr(bk.UnscentedKalmanFilter(model), verb)(START, readings, TURNS)
    if sensor == "quaternion":
        readings[::2] *= -1
    run = getattr(bk.ParticleFilter(model, 3000, 0), verb)(START, readings, TURNS)
    assert np.sqrt(np.mean((run.space.minus(run.mean, exact.mean) / exact.std) ** 2)) < 0.3
    assert np.mean(run.std / exact.std) == approx(1, abs=0.1) and run.log_likelihood == approx(
        exact.log_likelihood, abs=3
    )
    assert np.linalg.norm(run.final.states[:, :4], axis=1) == approx(1, abs=1e-12)


@pytest.mark.parametrize("std", [0.01, 0.4, 3])
@pytest.mark.parametrize("more", [0, 10])
def test_the_moments_of_rotations_are_those_of_the_cloud(std, more):
    rng, size = np.random.default_rng(0), 5 + more
    turns = Rotation.from_rotvec([1, 2, 0]) * Rotation.from_rotvec(rng.normal(0, std, (1500, 3)) * [1, 0.3, 0.1])
    states = np.hstack([rng.normal(size=(1500, 1 + more)), turns.as_quat() * rng.choice([-1, 1], (1500, 1))])
    model = bk.Model(bk.Motion(lambda x: x, rotations=[size - 4]), bk.Sensor(np.eye(1, size), 1))
    found = bk.ParticleFilter(model).correct(bk.Particles(states), 0.3)
    steps = (Rotation.from_quat(found.mean[-4:]).inv() * Rotation.from_quat(found.states[:, -4:])).as_rotvec()
    assert found.weights @ steps == approx(0, abs=1e-6 * std)
    assert found.cov[-3:, -3:] == approx(steps.T * found.weights @ steps, rel=1e-5, abs=1e-7 * std**2)


@pytest.mark.filterwarnings("ignore:the cloud is depleted at step 0 .1 in all")
def test_an_attitude_is_found_from_no_knowledge():
    model = bk.Model(bk.Motion(lambda x: x, 0.05**2, rotations=[0]), bk.Sensor(sight, 0.02**2))
    truth, start = Rotation.from_rotvec([2, -1, 0.5]), bk.Particles(Rotation.random(2000, 0).as_quat(), rotations=[0])
    run = bk.ParticleFilter(model, rng=0).run(start, [sight(truth.as_quat())] * 15)
    assert (Rotation.from_quat(run.mean[-1]).inv() * truth).magnitude() < 0.01


@pytest.mark.parametrize("options", [{}, {"roughening": 0.1}, {"inject": START, "inject_share": 0.01}])
def test_a_stored_cloud_of_rotations_goes_on_as_the_run_does(options, tmp_path):
    model, rng = bk.Model(MOTION, SENSORS["stars"]), np.random.default_rng(0)
    readings = model.simulate(START, 40, TURNS, rng=0).observations
    whole, tracker = (bk.ParticleFilter(model, 500, each, **options) for each in (0, rng))
    bk.save(tmp_path / "cloud.bk", tracker.run(START, readings[:5], TURNS[:5]).final)
    rest = tracker.run(pickle.loads(pickle.dumps(bk.load(tmp_path / "cloud.bk"))), readings[5:], TURNS[5:])
    np.testing.assert_array_equal(rest.final.states, whole.run(START, readings, TURNS).final.states)


@pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
def test_a_gate_recovers_from_a_jump_in_attitude():
    model = bk.Model(
        bk.Motion(lambda x: x, 1e-4, rotations=[0]), bk.Sensor(lambda x: x, 1e-3, rotations=[0], gate=0.999)
    )
    readings = Rotation.from_rotvec([[0, 0, 0]] * 10 + [[0.8, 0, 0.5]] * 30).as_quat()
    run = bk.ParticleFilter(model, 1000, 0).run(bk.Gaussian([0, 0, 0, 1], 0.01, rotations=[0]), readings)
    assert run.steps.rejected[10] and abs(run.mean[-1] @ readings[-1]) > 0.9999


@pytest.mark.parametrize("start", [bk.Gaussian(3.1, 0.3**2), bk.Gaussian(7, 0.5**2), bk.Uniform(0, 2 * np.pi)])
def test_a_start_that_reaches_past_pi_is_moved_exactly(start):
    model = bk.Model(bk.Motion(1, angles=[0]), bk.Sensor(1, 1e-8, angles=[0]))
    reading = start.mean[0] + 0.6
    belief = bk.ParticleFilter(model, 2000, 0).correct(start, reading)
    density = (
        1 / (2 * np.pi) if isinstance(start, bk.Uniform) else np.exp(-0.18 / start.cov) / np.sqrt(2 * np.pi * start.cov)
    )
    assert np.cos(belief.mean[0] - reading) > 1 - 1e-9 and belief.std[0] == approx(1e-4, rel=0.1)
    assert belief.step.log_likelihood == approx(np.log(density).item(), abs=0.3) and not belief.step.lost
