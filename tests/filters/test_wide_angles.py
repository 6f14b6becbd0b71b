"""The unscented filter on angles of any spread, against the moments of the wrapped normal."""

import numpy as np
import pytest

import beliefkit as bk

pytestmark = pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")


def drive(x):
    return x + np.array([np.cos(x[2]), np.sin(x[2]), 0])


def unscented(function, size, angles, noise=0):
    return bk.UnscentedKalmanFilter(
        bk.Model(bk.Motion(function, noise, angles=angles), bk.Sensor(np.eye(2, size), 0.25))
    )


@pytest.mark.parametrize("variance", [0.65, 1, 2.5, 4, 10, 100, 1e12])
def test_a_step_along_a_vague_heading_has_the_exact_moments(variance):
    belief = unscented(drive, 3, [2]).predict(bk.Gaussian([0, 0, 0], [0, 0, variance]))
    assert belief.mean == pytest.approx([np.exp(-variance / 2), 0, 0], abs=0.01)
    along, across = (1 - np.exp(-variance)) ** 2 / 2, (1 - np.exp(-2 * variance)) / 2
    assert belief.cov.diagonal() == pytest.approx([along, across, variance], rel=1e-9, abs=0.01)


def test_a_heading_that_grows_vague_leaves_the_mean_where_it_belongs():
    run = unscented(drive, 3, [2], [1e-3, 1e-3, 0.1]).forecast(bk.Gaussian([0, 0, 0], 0.01), 300)
    assert run.mean[-1, 0] == pytest.approx(np.exp(-(0.01 + 0.1 * np.arange(300)) / 2).sum(), abs=0.5)


@pytest.mark.parametrize("cov", [np.eye(2), 9 * np.eye(2), [[9, 9], [9, 9.1]], np.diag([99, 0.1]), 2 * np.eye(7)])
def test_several_vague_angles_may_be_tied_to_each_other(cov):
    count = len(cov)
    full = np.pad(cov, (2, 0))
    function = lambda x: np.append([np.cos(x[2:].sum()), np.cos(x[2] - x[3])], x[2:])  # noqa: E731
    belief = unscented(function, count + 2, range(2, count + 2)).predict(bk.Gaussian(np.zeros(count + 2), full))
    variances = np.array([full.sum(), full[2, 2] + full[3, 3] - 2 * full[2, 3]])
    assert belief.mean[:2] == pytest.approx(np.exp(-variances / 2), abs=0.05)
    np.testing.assert_allclose(belief.cov[2:, 2:], cov, atol=1e-9)


@pytest.mark.parametrize("variance", [3.3, 100])
def test_position_fixes_find_an_unknown_heading(variance):
    tracker, start = unscented(drive, 3, [2], 1e-3), bk.Gaussian([0, 0, 0], [0.25, 0.25, variance])
    for seed in range(30):
        truth, z = tracker.model.simulate(start, 40, rng=seed)
        assert np.cos(tracker.run(start, z).mean[-1, 2] - truth[-1, 2]) > 0.9


def test_a_bearing_finds_an_unknown_heading_at_once():
    sensor = bk.Sensor(lambda x: np.arctan2(5 - x[1], 5 - x[0]) - x[2], 1e-4, angles=[0])
    tracker = bk.UnscentedKalmanFilter(bk.Model(bk.Motion(drive, 0, angles=[2]), sensor))
    belief = tracker.correct(bk.Gaussian([0, 0, 0], [1e-6, 1e-6, 50]), np.pi / 4 - 2.9)
    assert (belief.mean[2], belief.std[2]) == pytest.approx((2.9, 0.01), abs=1e-3)
