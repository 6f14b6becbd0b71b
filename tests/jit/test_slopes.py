"""Jacobians where forward mode alone would mislead, against closed forms."""

import numpy as np
import pytest

import beliefkit as bk
from beliefkit.jit.ir.searches import searched
from beliefkit.jit.trace.tracer import trace


def bisected(target, low, high, turns):
    for _ in range(turns):
        middle = (low + high) / 2
        if middle**3 + middle > target:
            high = middle
        else:
            low = middle
    return (low + high) / 2


def to_a_tolerance(x):
    low, high = 0.0, 1 + abs(x[0])
    while high - low > 1e-10:
        middle = low + 0.5 * (high - low)
        low, high = (low, middle) if middle**3 + middle > x[0] else (middle, high)
    return low


def by_halved_steps(x):
    root, step = 0.0, 4.0
    for _ in range(40):
        root, step = root - step * np.sign(root**3 + root - x[0]), step / 2
    return root


def kepler(x):
    anomaly = x[0]
    while abs(error := anomaly - 0.5 * np.sin(anomaly) - x[0]) > 1e-12:
        anomaly -= error / (1 - 0.5 * np.cos(anomaly))
    return anomaly


def model_of(function, size=1):
    return bk.Model(bk.Motion(np.eye(size), 0), bk.Sensor(function, 0.01))


@pytest.mark.parametrize("size", [2, 30])
@pytest.mark.parametrize("search", [lambda x: bisected(x[0], -9.0, 9.0, 60), to_a_tolerance, by_halved_steps])
def test_a_search_has_the_slope_of_its_root(search, size):
    model, x = model_of(lambda x: search(x) + x[1], size), np.r_[2.0, np.zeros(size - 1)]
    np.testing.assert_allclose(model.compile().sensor_jacobian(x), [[0.25, 1, *x[2:]]], atol=1e-5)
    tracker = bk.ExtendedKalmanFilter(model)
    belief = tracker.correct(bk.Gaussian(x, 0.1), 1.1)
    assert belief.mean[0] == pytest.approx(2 + 0.025 * 0.1 / (0.1 / 16 + 0.11), abs=1e-5) and tracker.compiled


def test_a_short_search_that_is_written_out_has_a_slope():
    tracker = bk.ExtendedKalmanFilter(model_of(lambda x: bisected(x[0], 0.0, 2.0, 12)))
    assert tracker.correct(bk.Gaussian(2, 1), 1.0).cov.item() == pytest.approx(1 / (1 + 100 / 16), rel=0.05)


def test_other_loops_and_choices_keep_their_exact_slopes():
    marks = np.random.default_rng(0).normal(size=(20, 2))

    def clipped(x):
        for _ in range(50):
            x = np.clip(x + 0.1 * x[::-1], -1, 1)
        return x

    for function in (kepler, clipped, lambda x: x - marks[np.argmin(np.linalg.norm(marks - x, axis=1))], np.sort):
        assert not any(searched(trace(function, {"": ((2,), "f")}).program, 2))


@pytest.mark.parametrize(("function", "slope"), [(kepler, 2), (lambda x: np.sign(x) * abs(x), 1)])
def test_a_single_state_on_a_tie(function, slope):
    assert model_of(function).compile().sensor_jacobian([0.0]).item() == pytest.approx(slope)


@pytest.mark.parametrize("size", [1, 30])
@pytest.mark.parametrize(
    "saturated", [lambda z: 1 / (1 + np.exp(-z)), lambda z: np.exp(-np.exp(-z)), lambda z: 1 / np.cosh(z) ** 2]
)
def test_a_function_that_saturates_after_an_overflow(saturated, size):
    model, x = model_of(lambda x: x[0] + saturated(100 * x[0]), size), np.full(size, -8.0)
    assert model.compile().sensor_jacobian(x)[0, 0] == pytest.approx(1)
    assert bk.ExtendedKalmanFilter(model).correct(bk.Gaussian(x, 0.01), -7.8).mean[0] == pytest.approx(-7.9)
