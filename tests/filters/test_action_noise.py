"""Noise on the action, against the same noise written out as a covariance or drawn by hand."""

import numpy as np
import pytest

import beliefkit as bk

F, B = np.array([[1, 0.5], [0, 0.9]]), np.array([[0.1, 0, 0.3], [0.5, -1, 0]])
M, Q = np.array([[2, 0.5, 0], [0.5, 1, 0], [0, 0, 0.3]]), np.diag([0.01, 0.0])
START, SENSOR = bk.Gaussian([1, -1], 1), bk.Sensor([1, 0], 0.5)
MOTIONS = {
    "control": lambda: bk.Motion(F, Q, B, action_noise_cov=M),
    "function": lambda: bk.Motion(lambda x, action: F @ x + B @ action, Q, action_noise_cov=M),
    "both": lambda: bk.Motion(lambda x, u: F @ x + 0.25 * B @ u, Q, 0.75 * B, action_noise_cov=lambda: M),
}


@pytest.fixture(scope="module")
def exact():
    model, actions = bk.Model(bk.Motion(F, Q + B @ M @ B.T, B), SENSOR), np.arange(60).reshape(20, 3) % 4
    readings = model.simulate(START, 20, actions, rng=0).observations
    return bk.KalmanFilter(model), readings, actions


@pytest.mark.parametrize("motion", MOTIONS)
def test_on_a_linear_model_it_adds_b_m_b(exact, motion):
    (reference, *series), model = exact, bk.Model(MOTIONS[motion](), SENSOR)
    for verb in ("run", "smooth"):
        found, wanted = (getattr(each, verb)(START, *series) for each in (bk.KalmanFilter(model), reference))
        assert np.allclose(found.mean, wanted.mean) and np.allclose(found.cov, wanted.cov)


@pytest.mark.parametrize("motion", MOTIONS)
@pytest.mark.parametrize("make", [bk.ParticleFilter, bk.EnsembleKalmanFilter])
def test_clouds_draw_it(exact, motion, make):
    reference, *series = exact
    found, wanted = (
        make(bk.Model(MOTIONS[motion](), SENSOR), 5000, rng=0).run(START, *series),
        reference.run(START, *series),
    )
    assert np.abs((found.mean - wanted.mean) / wanted.std).max() < 0.2 and np.allclose(found.std, wanted.std, 0.12)


def test_a_draw_goes_through_the_motion_and_a_gaussian_through_its_jacobian():
    def stride(x, u):
        return x + u[0] * np.array([np.cos(u[1]), np.sin(u[1])])

    model, origin = bk.Model(bk.Motion(stride, action_noise_cov=[0, 0.25]), SENSOR), bk.Gaussian([0, 0], 0)
    ends = model.compile().draw_next(np.zeros((20_000, 2)), [2, 0], rng=0)
    assert np.allclose(np.hypot(*ends.T), 2) and np.isclose(np.arctan2(ends[:, 1], ends[:, 0]).std(), 0.5, 0.02)
    for make in (bk.ExtendedKalmanFilter, bk.UnscentedKalmanFilter):
        assert np.allclose(make(model).predict(origin, [2, 0]).cov, np.diag([0, 1]))


def test_a_matrix_that_depends_on_the_action_and_a_step_without_one():
    def growth(action=None):
        return [[1.0 if action is None else action]]

    tracker = bk.KalmanFilter(bk.Model(bk.Motion(growth, action_noise_cov=0.01), bk.Sensor(1, 1)))
    assert np.allclose(tracker.forecast(bk.Gaussian(3, 0), 3, [2, None, 1]).cov.ravel(), [0.09, 0.09, 0.45])


def test_mistakes_with_action_noise_are_named():
    tracker = bk.KalmanFilter(bk.Model(MOTIONS["control"](), SENSOR))
    negative = bk.KalmanFilter(bk.Model(bk.Motion(F, Q, B, action_noise_cov=lambda: -1), SENSOR))
    mistakes = {
        "action_noise_cov: the motion takes no action": lambda: bk.Motion(F, action_noise_cov=1),
        "action_noise_cov: a vectorized": lambda: bk.Motion(lambda x, u: x, action_noise_cov=1, vectorized=True),
        "action_noise_cov: variance 0 is negative": lambda: negative.predict(START, [0, 0, 0]),
        "action: a motion with action_noise_cov needs one": lambda: tracker.predict(START),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(bk.ModelError, match=message):
            mistake()
