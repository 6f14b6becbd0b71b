"""Components that a model never couples are filtered apart, and any coupling at all is still honoured."""

import numpy as np
import pytest
from pytest import approx

import beliefkit as bk

F, H = np.eye(4) + np.eye(4, k=2), np.eye(2, 4)
Q, R, P = np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2)), np.diag([1.0, 4.0]), np.eye(4)


def tied(matrix, i, j, symmetric=True):
    matrix = matrix.copy()
    matrix[i, j] = 0.1
    matrix[j, i] = 0.1 if symmetric else matrix[j, i]
    return matrix


def textbook(F, Q, H, R, P, readings):
    x, results = np.zeros(len(F)), []
    for z in readings:
        x, P = F @ x, F @ P @ F.T + Q
        K = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
        x, P = x + K @ (z - H @ x), P - K @ H @ P
        results.append((x, P))
    return map(np.array, zip(*results, strict=True))


CASES = {
    "apart": (F, Q, H, R, P),
    "by the motion": (tied(F, 0, 1, False), Q, H, R, P),
    "by its noise": (F, tied(Q, 2, 3), H, R, P),
    "by the sensor": (F, Q, tied(H, 0, 1, False), R, P),
    "by its own noise": (F, Q, H, tied(R, 0, 1), P),
    "through a reading of nothing": (F, Q, np.vstack([np.zeros(4), H]), tied(tied(np.eye(3), 0, 1), 0, 2), P),
    "by the start": (F, Q, H, R, tied(P, 0, 3)),
    "twelve": tuple(np.kron(each, np.eye(3)) for each in (F, Q, H, R, P)),
}


@pytest.mark.parametrize("as_functions", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_every_verb_gives_the_textbook_s_answer(name, as_functions):
    F, Q, H, R, P = CASES[name]
    readings = np.random.default_rng(0).normal(size=(6, len(H)))
    means, covs = textbook(*CASES[name], readings)
    parts = (lambda x: F @ x, lambda dt: dt * Q, lambda x: H @ x) if as_functions else (F, Q, H)
    tracker = bk.ExtendedKalmanFilter(bk.Model(bk.Motion(*parts[:2]), bk.Sensor(parts[2], R)))
    belief = start = bk.Gaussian(np.zeros(len(F)), P)
    tracker.update(bk.Gaussian(np.zeros(len(F)), 1), readings[0], dt=1.0)
    for z in readings:
        belief = tracker.update(belief, z, dt=1.0)
    run = tracker.run(start, readings, dt=1.0)
    assert run.mean == approx(means) and run.cov == approx(covs)
    assert belief.mean == approx(means[-1]) and belief.cov == approx(covs[-1])


def test_a_smoother_and_many_tracks_agree_with_the_dense_algebra():
    tracker, readings = bk.KalmanFilter(bk.Model(bk.Motion(F, Q), bk.Sensor(H, R))), np.arange(12.0).reshape(6, 2)
    apart, dense = (bk.Gaussian(np.zeros(4), cov) for cov in (P, P + 1e-12))
    assert tracker.smooth(apart, readings).cov == approx(tracker.smooth(dense, readings).cov, abs=1e-10)
    starts = [apart, bk.Gaussian(np.zeros(4), tied(P, 0, 1))]
    assert tracker.run_many(starts, [readings] * 2).cov[1] == approx(tracker.run(starts[1], readings).cov)


def test_a_branch_that_only_python_can_take_may_couple_them():
    def move(x):
        return F @ x if x[0] < 50 else tied(F, 0, 1, False) @ x * len(memoryview(x)) / 4

    tracker = bk.ExtendedKalmanFilter(bk.Model(bk.Motion(move, Q), bk.Sensor(H, R)))
    tracker.run(bk.Gaussian(np.zeros(4), P), [None])
    assert tracker.run(bk.Gaussian([60, 0, 0, 0], P), [None]).cov[0, 0, 1] == approx(0.1, rel=1e-4)
