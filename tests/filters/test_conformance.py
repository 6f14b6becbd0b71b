"""What every filter promises."""

import pickle

import numpy as np
import pytest

import beliefkit as bk
from beliefkit import testing

pytestmark = pytest.mark.filterwarnings("error")
STEPS = testing.STEPS


def drive(x, u, dt):
    return x + dt * np.array([u * np.cos(x[2]), u * np.sin(x[2]), 0.3])


def sight(x, landmark):
    dx, dy = landmark - x[:2]
    return np.array([np.hypot(dx, dy), np.arctan2(dy, dx) - x[2]])


def robot():
    model = bk.Model(
        bk.Motion(drive, lambda dt: dt * np.eye(3) / 50, angles=[2]), bk.Sensor(sight, [1, 0.1], angles=[1])
    )
    inputs = {
        "action": np.linspace(0, 2, STEPS),
        "dt": np.tile([0.5, 0, 1], 4),
        "landmark": np.tile([9.0, 4], (STEPS, 1)),
    }
    return model, bk.Gaussian([0, 0, 3], 0.1), inputs


def linear(size=2, noise=0.2):
    matrix = 0.9 * np.eye(size) + 0.1 * np.eye(size, k=1)
    model = bk.Model(bk.Motion(matrix, noise, control=np.ones(size)), bk.Sensor(np.eye(2, size), [[2, 1], [1, 2]]))
    return model, bk.Gaussian(np.zeros(size), 1), {"action": np.arange(STEPS) % 3, "dt": np.tile([1, 0, 1], 4)}


def spring():
    motion = bk.Motion.from_ode(lambda x, u: np.array([x[1], u - np.sin(x[0])]), [0, 0.1])
    return (
        bk.Model(motion, bk.Sensor(np.eye(2), 1)),
        bk.Gaussian([1, 0], 0.1),
        {**linear()[2], "action": np.full(STEPS, 0.1)},
    )


def discrete():
    model = bk.DiscreteModel({0: [[0.9, 0.1], [0.2, 0.8]], 1: [[0.2, 0.8], [0.7, 0.3]]}, [[0.7, 0.3], [0.3, 0.7]])
    return model, model.start, {"action": np.arange(STEPS) % 2, "dt": np.tile([1, 0, 1], 4)}


def switching(model):
    return bk.InteractingFilter(
        [bk.ExtendedKalmanFilter(model), bk.UnscentedKalmanFilter(model)], [[0.9, 0.1], [0.3, 0.7]]
    )


def particles(model):
    return bk.ParticleFilter(model, 1501, rng=0)


SETUPS = {
    "discrete": (bk.DiscreteFilter, discrete),
    "kalman": (bk.KalmanFilter, linear),
    "kalman looped": (bk.KalmanFilter, lambda: linear(11)),
    "extended": (bk.ExtendedKalmanFilter, robot),
    "iterated": (lambda model: bk.ExtendedKalmanFilter(model, 5), robot),
    "unscented": (bk.UnscentedKalmanFilter, robot),
    "unscented ode": (bk.UnscentedKalmanFilter, spring),
    "switching": (switching, robot),
    "particles": (particles, robot),
    "particles ode": (particles, spring),
    "particles looped": (particles, lambda: linear(30, 0.2 * np.eye(30) + 0.01)),
    "particles discrete": (particles, discrete),
}


@pytest.fixture(scope="module", params=SETUPS)
def case(request):
    make, problem = SETUPS[request.param]
    model, start, inputs = problem()
    return testing.Case(make, model, start, **inputs)


@pytest.mark.parametrize("check", testing.CHECKS, ids=lambda check: check.__name__)
def test_every_filter_conforms(case, check):
    check(case)


def test_it_compiles_and_reports_on_every_correction(case):
    tracker, inputs = case.make(case.model), {name: values[0] for name, values in case.inputs.items()}
    assert tracker.update(case.start, None, **inputs).step.log_likelihood == 0
    assert tracker.compiled
    three = {name: np.array([value] * 3) for name, value in inputs.items()}
    stack = tracker.update(bk.Stack([case.start] * 3), np.array([case.observations[0]] * 3), **three)
    assert stack.step.log_likelihood.shape == (3,)


def test_plain_pickle_takes_a_filter_whose_model_has_lambdas(case):
    tracker = case.make(case.model)
    twin = pickle.loads(pickle.dumps(tracker))
    ends = (each.run(case.start, case.observations, **case.inputs).log_likelihood for each in (tracker, twin))
    assert next(ends) == next(ends)


@pytest.mark.parametrize("length", [0, 1, 2, 3, STEPS])
def test_smoothing_ends_where_filtering_does(case, length):
    series = case.start, case.observations[:length]
    inputs = {name: values[:length] for name, values in case.inputs.items()}
    run, smoothed = case.make(case.model).run(*series, **inputs), case.make(case.model).smooth(*series, **inputs)
    field = "probs" if run.mean is None else "mean"
    assert len(smoothed) == len(smoothed.to_frame()) == length
    np.testing.assert_allclose(getattr(smoothed, field)[-1:], getattr(run, field)[-1:], rtol=1e-11, atol=1e-12)
    assert smoothed.log_likelihood == pytest.approx(run.log_likelihood, rel=1e-11)
    assert length < STEPS or field == "probs" or smoothed.std[:, :2].mean() < run.std[:, :2].mean()
