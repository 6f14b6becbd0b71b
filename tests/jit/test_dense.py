"""Dense algebra on the state, and other long programs, in the filters' kernels."""

import sys

import numpy as np
import pytest

import beliefkit as bk
from beliefkit.jit.trace.tracer import trace
from tests.jit.agreement import assert_agrees, traced

NOISE = np.random.default_rng(0).normal(size=(20, 20))


def matrix(x, n):
    """It needs pivoting."""
    return NOISE[:n, :n] + np.outer(np.resize(x, n), np.sin(np.resize(x[::-1], n)))


def guarded(x):
    """At a turn rate of 0, the branch that is taken does not depend on it."""
    rate, big = x[0], matrix(x[1:], 14)
    return (big @ big @ big)[0, : len(x)] * 1e-3 + (np.sin(rate + rate**2) / rate if abs(rate) > 1e-6 else 1.0)


CASES = {
    "solve": (9, lambda x: np.linalg.solve(matrix(x, 9), x)),
    "inv": (14, lambda x: np.linalg.inv(matrix(x, 14)) @ x),
    "a small state": (3, lambda x: (np.linalg.inv(matrix(x, 20)) @ matrix(x, 20).T)[0, :3]),
    "a stack": (8, lambda x: np.linalg.solve([matrix(k * x / 9, 7) for k in range(1, 9)], np.ones(7))[:, 0]),
    "products": (16, lambda x: np.linalg.matrix_power(matrix(x, 16) / 4, 3) @ x),
    "a guard": (8, guarded),
}


@pytest.mark.parametrize("name", CASES)
def test_filters_get_pythons_values_and_slopes(name):
    n, function = CASES[name]
    model, x = bk.Model(bk.Motion(function, 0), bk.Sensor(np.eye(n), 1)), np.linspace(0, 0.9, n)
    tracker = bk.ExtendedKalmanFilter(model)
    found = tracker.predict(bk.Gaussian(x, 1e-4))
    slopes = np.array([function(x + step) - function(x - step) for step in 1e-5 * np.eye(n)]) / 2e-5
    np.testing.assert_allclose(found.mean, function(x), rtol=1e-9)
    np.testing.assert_allclose(found.cov, 1e-4 * slopes.T @ slopes, atol=1e-5 * found.cov.max())
    assert tracker.compiled

    cloud = x + np.random.default_rng(0).normal(size=(19, n))
    moved = bk.ParticleFilter(model, len(cloud), rng=0).predict(bk.Particles(cloud))
    np.testing.assert_allclose(moved.states, [function(state) for state in cloud], rtol=1e-8)


def test_a_dense_system_is_one_instruction():
    assert_agrees(lambda x: np.linalg.solve(matrix(x, 8), matrix(x, 8)[:2].T))
    assert len(trace(lambda x: np.linalg.inv(matrix(x, 20)), {"": ((20,), "f")}).program.instructions) < 2500


def test_a_singular_dense_system_raises_as_in_numpy():
    def function(x):
        return np.linalg.solve(np.outer(np.resize(x, 8), np.resize(x, 8)) + x[0] * np.eye(8), np.ones(8))[:4]

    assert traced(function)([0, 1, 2, 4]).fault
    tracker = bk.ExtendedKalmanFilter(bk.Model(bk.Motion(function, 0), bk.Sensor(np.eye(4), 1)))
    with pytest.raises(bk.ModelError, match="Singular"):
        tracker.predict(bk.Gaussian([0, 1, 2, 4], 1))


def test_a_system_whose_matrix_is_of_inputs_is_linear_in_the_state():
    forms = {"": ((8,), "f"), "dt": ((), "f")}
    assert trace(lambda x, dt: np.linalg.solve(np.eye(8) - dt * NOISE[:8, :8], x), forms).is_affine
    assert not trace(lambda x, dt: np.linalg.solve(np.eye(8) - x[0] * NOISE[:8, :8], x), forms).is_affine


def test_a_dense_system_is_solved_in_cuda_c(host_cupy, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", host_cupy)

    def function(x):
        return np.linalg.solve(matrix(x, 7), np.ones(7))[:3]

    model, cloud = bk.Model(bk.Motion(function, 0), bk.Sensor(np.eye(3), 1)), NOISE[:, :3]
    moved = bk.ParticleFilter(model, len(cloud), rng=0, device="cuda").predict(bk.Particles(cloud))
    np.testing.assert_allclose(moved.states, [function(state) for state in cloud], rtol=1e-8)
