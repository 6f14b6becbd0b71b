"""The filter that is chosen for the user repeats a correction when, and only when, one pass is poor."""

import math

import numpy as np
import pytest
from scipy.stats import chi2

import beliefkit as bk

BEACONS = np.array([[0, 0], [100, 0], [0, 100.0]])


def radar(x):
    return np.array([np.hypot(x[0], x[1]), np.arctan2(x[1], x[0])])


def ranges(x):
    return np.sqrt(np.sum((x - BEACONS) ** 2, axis=1))


def corrected(tracker, start, function, variances):
    """One correction for each of 400 states drawn from the start, and its NEES."""
    rng = np.random.default_rng(0)
    truth = start.sample(400, rng)
    readings = np.array([np.ravel(function(x)) for x in truth])
    readings += np.sqrt(variances) * rng.normal(size=readings.shape)
    run = tracker.run_many(start, readings[:, None])
    errors = run.mean[:, 0] - truth
    return run, np.sum(errors * np.linalg.solve(run.cov[:, 0], errors[..., None])[..., 0], axis=1)


@pytest.mark.parametrize(
    ("function", "variances", "start"),
    [
        (radar, [0.01, 1e-6], bk.Gaussian([100, 0], 400)),
        (lambda x: radar(x)[1], [1e-6], bk.Gaussian([100, 0], 400)),  # Sigma points on the axes see no curve.
        (ranges, [0.01] * 3, bk.Gaussian([50, 50], 1600)),  # Each range folds, but together they do not.
        (lambda x: x**2, [0.01], bk.Gaussian([0.5], 1)),  # Repeating would be sure of the wrong sign one time in ten.
    ],
)
def test_the_chosen_filter_is_calibrated(function, variances, start):
    model, size = bk.Model(bk.Motion(np.eye(len(start.mean))), bk.Sensor(function, variances)), len(start.mean)
    _, nees = corrected(bk.choose_filter(model, start), start, function, variances)
    assert 0.7 < np.median(nees) / chi2.median(size) < 1.3
    assert np.mean(nees > chi2.ppf(0.999, size)) < 0.04


def test_a_mild_curve_keeps_the_textbooks_result():
    model, start = bk.Model(bk.Motion(np.eye(2)), bk.Sensor(radar, [1, 1e-4])), bk.Gaussian([100, 0], 4)
    trackers = bk.choose_filter(model, start), bk.UnscentedKalmanFilter(model)
    chosen, textbook = (corrected(tracker, start, radar, [1, 1e-4])[0] for tracker in trackers)
    np.testing.assert_allclose(chosen.mean, textbook.mean, rtol=1e-12)
    np.testing.assert_allclose(chosen.cov, textbook.cov, rtol=1e-12)


@pytest.mark.filterwarnings("ignore::beliefkit.CompileWarning")
def test_a_gated_outlier_does_not_take_the_sensor_out_of_its_domain():
    def level(x):
        return math.log(float(repr(float(x[0]))))

    tracker = bk.choose_filter(bk.Model(bk.Motion(1), bk.Sensor(level, 1e-4, gate=0.999)))
    assert tracker.update(bk.Gaussian([10], 1), -5.0).step.rejected


def test_iterations_are_a_count_or_auto():
    with pytest.raises(bk.ModelError, match="iterations: .*'auto'"):
        bk.UnscentedKalmanFilter(bk.Model(bk.Motion(1), bk.Sensor(np.sin, 1)), iterations="many")
