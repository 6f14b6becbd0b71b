"""Worked examples, known faults of other libraries, and numerically hard problems, for the Gaussian filters."""

import json

import numpy as np
import pytest

import beliefkit as bk
from beliefkit.filters.gaussian import driver as gaussian

FILTERS = [bk.KalmanFilter, bk.ExtendedKalmanFilter, bk.UnscentedKalmanFilter]
UNIT = bk.Gaussian(0, 1)
approx = pytest.approx


@pytest.fixture(params=FILTERS)
def make(request):
    return lambda motion=None, sensor=None: request.param(
        bk.Model(motion or bk.Motion(1, 1), sensor or bk.Sensor(1, 1))
    )


def opaquely(x):
    """The identity, in a form that is not seen to be linear, so that sigma points are really used."""
    return np.where(x > 1e300, 0, x)


def test_kayak(make):
    tracker = make(bk.Motion(1, 1, control=1), bk.Sensor(1, 4))
    predicted = tracker.predict(bk.Gaussian(0, 9), 2)
    belief = tracker.correct(predicted, 3.5)
    assert (predicted.mean[0], predicted.cov[0, 0]) == approx((2, 10))
    assert (belief.step.innovation[0], belief.step.gain[0, 0]) == approx((1.5, 5 / 7))
    assert (belief.mean[0], belief.cov[0, 0]) == approx((43 / 14, 20 / 7))
    run = tracker.run(belief, np.arange(100.0) ** 2, 2)
    assert (run.cov[-1, 0, 0], run.steps.gain[-1, 0, 0]) == approx(((17**0.5 - 1) / 2, 0.3903882032), abs=1e-10)


@pytest.mark.parametrize(("variance", "expected"), [(1, (0.8, 11.6, 0.8)), (0, (1, 12, 0)), (1e300, (0, 10, 4))])
def test_gain_at_the_extremes(make, variance, expected):
    belief = make(sensor=bk.Sensor(1, variance)).correct(bk.Gaussian(10, 4), 12)
    assert (belief.step.gain[0, 0], belief.mean[0], belief.cov[0, 0]) == approx(expected)


def test_buoy(make):
    tracker = make(bk.Motion.constant_velocity(2, 0.003), bk.Sensor(np.eye(2, 4), 4))
    run = tracker.run(bk.Gaussian(np.zeros(4), [25, 25, 1, 1]), np.zeros((30, 2)), dt=1)
    assert run.std[-1, :2] == approx(0.91406248, abs=1e-8)


def test_first_step_missing_readings_order_and_likelihood(make):
    tracker, still = make(), make(bk.Motion(1, 0))
    assert tracker.run(UNIT, [3]).mean[0, 0] == approx(2)
    assert tracker.run(UNIT, [3], predict_first=False).mean[0, 0] == approx(1.5)
    gappy = tracker.run(UNIT, [1, np.nan, 2], predict_first=False)
    assert gappy.final.mean[0] == approx(11 / 7)
    assert gappy.log_likelihood == approx(-(np.log(2 * np.pi * 2) + 1 / 2 + np.log(2 * np.pi * 3.5) + 1.5**2 / 3.5) / 2)
    assert still.correct(still.correct(UNIT, 3), 3).mean[0] == approx(2)
    assert tracker.predict(tracker.predict(UNIT)).cov[0, 0] == approx(3)
    assert tracker.correct(UNIT, 3).step.log_likelihood == approx(-3.515512, abs=1e-6)


@pytest.mark.parametrize("dtype", [int, np.float32])
def test_integers_and_single_precision_are_as_doubles(make, dtype):
    one = np.ones((1, 1), dtype)
    tracker = make(bk.Motion(one, one), bk.Sensor(one, one))
    assert tracker.run(bk.Gaussian(0 * one[0], one), np.array([1], dtype)).mean[0, 0] == approx(2 / 3, abs=1e-15)


@pytest.mark.parametrize("function", [1, opaquely])
def test_unscented_on_a_linear_model_is_kalman_even_with_an_exact_sensor(function):
    def tracker(variance):
        return bk.UnscentedKalmanFilter(bk.Model(bk.Motion(function, 1), bk.Sensor(function, variance)))

    noisy, exact = tracker(1).update(UNIT, 3), tracker(0).run(UNIT, [3, 4]).final
    assert (noisy.mean[0], noisy.cov[0, 0], exact.mean[0], exact.cov[0, 0]) == approx((2, 2 / 3, 4, 0), abs=1e-14)


@pytest.mark.parametrize("function", [1, lambda x: np.arctan2(np.sin(x), np.cos(x))])
@pytest.mark.parametrize("kind", FILTERS[1:])
def test_angles_meet_across_the_cut(kind, function):
    model = bk.Model(bk.Motion(function, 0, angles=[0]), bk.Sensor(function, 0.01, angles=[0]))
    belief = kind(model).update(bk.Gaussian(3.1, 0.01), -3)
    assert (belief.mean[0] % (2 * np.pi), belief.cov[0, 0]) == approx((3.191593, 0.005), abs=1e-6)


@pytest.mark.parametrize("variance", [2.5, 40])
@pytest.mark.parametrize("settings", [{}, {"alpha": 0.1}, {"alpha": 1, "kappa": 2}])
def test_a_wide_heading_keeps_its_mean_and_variance(settings, variance):
    model = bk.Model(bk.Motion(lambda x: np.arctan2(np.sin(x), np.cos(x)), 0, angles=[0]), bk.Sensor(1, 1))
    belief = bk.UnscentedKalmanFilter(model, **settings).predict(bk.Gaussian(0, variance))
    assert (belief.mean[0], belief.cov[0, 0]) == approx((0, variance))


def test_smoother_with_control_a_singular_belief_and_changing_noise(make):
    pushed = make(bk.Motion(1, 1, control=1)).smooth(UNIT, [11, 19, 32], action=10)
    assert pushed.mean.ravel() == approx([10.47619, 20.190476, 31.095238], abs=1e-5)
    singular = make(bk.Motion(np.eye(2), 0), bk.Sensor([1, 1], 1)).smooth(bk.Gaussian([0, 2], [1, 0]), [3, 4, 5])
    np.testing.assert_allclose(singular.mean, [[1.5, 2]] * 3)
    changing = make(bk.Motion(1, lambda q: q)).smooth(UNIT, [1, 2, 4], predict_first=False, q=[np.nan, 0.5, 4])
    assert changing.mean.ravel() == approx([1, 1.5, 3.5])


def test_a_reading_that_contradicts_exact_knowledge_is_impossible(make):
    tracker = make(bk.Motion(np.eye(2), 0), bk.Sensor([0.3, 0.7], 0))
    start = bk.Gaussian([0, 0], [[2, 0.3], [0.3, 1]])
    once, thrice = tracker.update(start, 1.1), tracker.run(start, [1.1] * 3).final
    np.testing.assert_allclose(thrice.cov, once.cov, rtol=1e-12)
    with pytest.raises(bk.ImpossibleObservation, match="step 1: observation 1.2"):
        tracker.run(start, [1.1, 1.2])
    assert tracker.update(once, 1.1).mean == approx(once.mean)


@pytest.mark.parametrize(("largest_unrolled", "cpu"), [(6, ""), (0, ""), (6, "generic"), (0, "generic")])
def test_hard_cases(shared, monkeypatch, largest_unrolled, cpu):
    monkeypatch.setattr(gaussian, "LARGEST_UNROLLED", largest_unrolled)
    monkeypatch.setenv("BELIEFKIT_CPU", cpu)
    cases = [case for case in json.loads((shared / "cases/hard_cases.json").read_text()) if case["kind"] == "linear"]
    assert cases
    for case, kind in ((case, kind) for case in cases for kind in FILTERS):
        given, expected = case["model"], case["expected"]
        model = bk.Model(bk.Motion(given["F"], given["Q"], given.get("B")), bk.Sensor(given["H"], given["R"]))
        steps = [step for step in case["steps"] for _ in range(step.get("repeat", 1))]
        start = bk.Gaussian(given["mean"], given["cov"])
        run = kind(model).run(start, [s["observation"] for s in steps], [s["action"] for s in steps])
        std = np.sqrt(np.diag(expected["cov"]))
        std[std == 0] = 1
        total = expected["log_likelihood"] or 0
        errors = {
            "mean": np.max(abs(run.final.mean - expected["mean"]) / np.maximum(np.abs(expected["mean"]), std)),
            "cov": np.max(abs(run.final.cov - expected["cov"]) / np.outer(std, std)),
            "log_likelihood": abs(run.log_likelihood - total) / max(1, abs(total)),
        }
        for name, tolerance in case["tolerance"].items():
            assert errors[name] <= tolerance, (case["name"], name)
