"""`Model.compile` against the model's own functions, SciPy's densities and finite differences."""

import ctypes

import numpy as np
import pytest
from scipy import linalg, stats

import beliefkit as bk

close = np.testing.assert_allclose
STATES, R = np.random.default_rng(0).normal(size=(21, 3)), np.array([[0.3, 0.1], [0.1, 0.2]])


def drive(x, u, dt):
    return x + dt * np.array([u * np.cos(x[2]), u * np.sin(x[2]), 3])


def sight(x, landmark):
    return np.array([np.hypot(*(landmark - x[:2])), np.arctan2(landmark[1] - x[1], landmark[0] - x[0]) - x[2]])


def wrap(angle):
    return np.angle(np.exp(1j * angle))


@pytest.fixture(params=["traced", "called back"])
def robot(request, recwarn):
    def opaque(x, u, dt):
        return drive(np.array([float(repr(float(entry))) for entry in x]), u, dt)

    motion = bk.Motion(drive if request.param == "traced" else opaque, lambda x: 0.1 + x**2, angles=[2])
    return bk.Model(motion, bk.Sensor(sight, R, angles=[1])).compile()


def test_means_and_noise_are_the_functions_own(robot):
    expected = np.array([drive(x, 2, 0.5) for x in STATES])
    expected[:, 2] = wrap(expected[:, 2])
    close(robot.move(STATES, 2, dt=0.5), expected)
    close(robot.move(STATES[3], 2, dt=0.5), expected[3])
    close(robot.observe(STATES, landmark=[5, 4])[:, 0], np.hypot(*([5, 4] - STATES[:, :2]).T))
    close(robot.motion_noise(STATES, 2, dt=0.5), 0.1 + STATES**2)
    close(robot.sensor_noise(STATES[0], landmark=[5, 4]), R)


def test_jacobians_are_central_differences(robot):
    for method, function, inputs in (
        (robot.motion_jacobian, drive, {"u": 2, "dt": 0.5}),
        (robot.sensor_jacobian, sight, {"landmark": np.array([5.0, 4])}),
    ):
        steps = 1e-6 * np.eye(3)
        expected = [[(function(x + h, **inputs) - function(x - h, **inputs)) / 2e-6 for h in steps] for x in STATES]
        keywords = {"action" if name == "u" else name: value for name, value in inputs.items()}
        close(method(STATES, **keywords), np.swapaxes(expected, 1, 2), atol=1e-6)


def test_the_likelihood_leaves_out_what_is_missing(robot):
    errors = [6, 3] - np.array([sight(x, np.array([5, 4])) for x in STATES])
    errors[:, 1] = wrap(errors[:, 1])
    close(robot.log_likelihood(STATES, [6, 3], landmark=[5, 4]), stats.multivariate_normal(cov=R).logpdf(errors))
    close(robot.log_likelihood(STATES, [6, None], landmark=[5, 4]), stats.norm(0, 0.3**0.5).logpdf(errors[:, 0]))
    assert not robot.log_likelihood(STATES, None, landmark=[5, 4]).any()


def test_draws_have_the_noise_and_repeat_with_a_seed(robot):
    same = np.tile([1.0, 2, 0], (20_000, 1))
    drawn = robot.draw_next(same, 2, dt=0.1, rng=0)
    close(np.cov(drawn.T), np.diag([1.1, 4.1, 0.1]), atol=0.1)
    close(np.cov(robot.draw_observation(same, landmark=[5, 4], rng=0).T), R, atol=0.01)
    assert (robot.draw_next(same[:77], 2, dt=0.1, rng=0) == drawn[:77]).all()


def test_no_time_is_no_motion_and_errors_name_their_cause(robot):
    assert (robot.draw_next(STATES, 2, dt=0) == STATES).all()
    for message, call in {
        "dt": lambda: robot.move(STATES, 2, dt=-1),
        "landmark": lambda: robot.observe(STATES),
        "states": lambda: robot.move([[0, np.nan, 0]], 2, dt=1),
        "observation": lambda: robot.log_likelihood(STATES, [1, 2, 3], landmark=[5, 4]),
        "sensor: <lambda> gave": lambda: (
            bk.Model(bk.Motion(1), bk.Sensor(lambda x: np.log(x), 1)).compile().observe([[1], [-1]])
        ),
    }.items():
        with pytest.raises(bk.ModelError, match=message):
            call()


def test_samplers_heavy_tails_and_differential_equations():
    sensors = {
        "t": bk.Sensor([1, 0], 4, degrees_of_freedom=3),
        "own": bk.Sensor.from_log_likelihood(lambda x, observation: -abs(x[0] - observation)),
    }
    A = np.array([[0, 1], [-2, -0.1]])
    flow, origin = bk.Model(bk.Motion.from_ode(lambda x: A @ x, [0, 1]), sensors).compile(), np.zeros((5000, 2))
    close(flow.motion_jacobian([1, 0], dt=0.7), linalg.expm(0.7 * A), atol=1e-7)
    close(np.cov(flow.draw_next(origin, dt=0.7, rng=0).T), flow.motion_noise([0, 0], dt=0.7), atol=0.03)
    assert stats.kstest(flow.draw_observation(origin, sensor="t", rng=0).ravel(), stats.t(3, 0, 2).cdf).pvalue > 0.01
    close(flow.log_likelihood(STATES[:, :2], 1.0, sensor="own"), -abs(STATES[:, 0] - 1))
    jumps = bk.Model(bk.Motion.from_sampler(lambda x, rng: x + rng.exponential()), sensors).compile()
    assert stats.kstest(jumps.draw_next(origin, rng=0)[:, 0], "expon").pvalue > 0.01
    with pytest.raises(bk.ModelError, match="no mean"):
        jumps.move(origin)


def test_native_code_can_call_it_through_a_pointer():
    compiled = bk.Model(bk.Motion(drive, 0.1), bk.Sensor(sight, R)).compile()
    pointer, out = compiled.pointer("move", STATES[0], action=1.0, dt=1.0), np.empty(3)
    pointer.values[3:5] = 2, 0.5
    function = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4)(pointer.address)
    function(*(array.ctypes.data for array in (pointer.constants, STATES[5], pointer.values, out)))
    close(out, drive(STATES[5], 2, 0.5))


def test_large_equations_with_different_zeros_share_no_kernel():
    for density in np.eye(7)[:2]:
        tracker = bk.KalmanFilter(bk.Model(bk.Motion.from_ode(lambda x: 0 * x, density), bk.Sensor(np.eye(7), 1)))
        close(tracker.predict(bk.Gaussian(np.zeros(7), 0), dt=2).cov, np.diag(2 * density), atol=1e-9)


def test_a_space_steps_round_the_circle_in_numpy_and_in_a_traced_function():
    space = bk.Space(2, (1,))
    close(space.minus([[1, 3.1]], [0, -3.1]), [[1, 6.2 - 2 * np.pi]])
    close(space.mean(np.array([[0, 3.0], [2, -3.1]])), [1, np.pi - 0.05])
    model = bk.Model(bk.Motion(lambda x: space.plus(x, np.array([1, 3.0])), 1), bk.Sensor([1, 0], 1)).compile()
    close(model.move([0, 1]), [1, 4 - 2 * np.pi])
    assert model.compiled


def test_results_that_are_all_zeros_and_ones():
    compiled = bk.Model(bk.Motion(np.eye(2)), bk.Sensor(np.eye(2), 1)).compile()
    close(compiled.sensor_jacobian(STATES[:, :2]), [np.eye(2)] * 21)
    close([compiled.sensor_noise([3, 4]), compiled.motion_noise([3, 4])], [[1, 1], [0, 0]])
