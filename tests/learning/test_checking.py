import numpy as np
import pytest

import beliefkit as bk

START = bk.Gaussian(np.zeros(4), [25, 25, 1, 1])


def buoy(process=1.0, sensor=1.0, **options):
    return bk.Model(
        bk.Motion.constant_velocity(2, 0.3 * process), bk.Sensor(np.eye(2, 4), noise_cov=4 * sensor, **options)
    )


def simulated(seed=0, steps=1000):
    return buoy().simulate(START, steps, rng=seed, dt=1.0)


def test_a_tuned_filter_rarely_gets_a_finding():
    tracker = bk.KalmanFilter(buoy())
    verdicts = [
        bk.check(tracker.run(START, seen, dt=1.0), truth) for truth, seen in map(simulated, range(100), [300] * 100)
    ]
    assert sum(not verdict.ok for verdict in verdicts) <= 3
    for figure, ideal in {"nis": 1, "nees": 1, "coverage": 0.95, "truth_coverage": 0.95}.items():
        assert np.mean([getattr(verdict, figure) for verdict in verdicts]) == pytest.approx(ideal, abs=0.025)


@pytest.mark.parametrize(
    ("process", "sensor", "expected"),
    [
        (0.05, 1, ("too small", None)),
        (20, 1, ("too large", None)),
        (1, 0.1, (None, "too small")),
        (1, 10, (None, "too large")),
        (0.2, 0.2, ("too small", "too small")),
        (5, 5, ("too large", "too large")),
    ],
)
def test_the_noise_at_fault_is_named(process, sensor, expected):
    verdict = bk.check(bk.KalmanFilter(buoy(process, sensor)).run(START, simulated().observations, dt=1.0))
    assert (verdict.process_noise, verdict.sensor_noise) == expected
    assert f"noise looks {expected[0] or expected[1]}" in str(verdict)


def test_outliers_are_told_from_too_little_noise_and_a_gate_cures_them():
    seen = simulated().observations
    seen[50::100] += 60
    assert "outliers" in str(bk.check(bk.KalmanFilter(buoy()).run(START, seen, dt=1.0)))
    gated = bk.check(bk.KalmanFilter(buoy(gate=0.9999)).run(START, seen, dt=1.0))
    assert (gated.ok, gated.rejected) == (True, 10)


def test_the_sensor_at_fault_is_named():
    sensors = {"good": bk.Sensor(np.eye(2, 4), noise_cov=4), "modest": bk.Sensor(np.eye(2, 4), noise_cov=400)}
    names = ["good"] * 9 + ["modest"]
    tracker = bk.KalmanFilter(bk.Model(buoy().motion, sensors))
    verdict = bk.check(tracker.run(START, simulated().observations, dt=1.0, sensor=names * 100), sensor=names * 100)
    assert verdict.sensor_noise == "too large"
    assert "modest" in str(verdict)
    assert "good" not in str(verdict)


def test_the_truth_shows_a_bias_that_the_innovations_cannot():
    truth, seen = simulated()
    run = bk.KalmanFilter(buoy()).run(START, seen + 3, dt=1.0)
    truth[::2, 2:] = np.nan
    assert bk.check(run).ok
    assert "overconfident" in str(bk.check(run, truth))


def test_particles_need_the_truth():
    truth, seen = simulated(steps=200)
    run = bk.ParticleFilter(buoy(), particles=3000, rng=0).run(START, seen, dt=1.0)
    assert (bk.check(run).ok, bk.check(run, truth).ok) == (None, True)
    with pytest.raises(bk.ModelError, match="truth"):
        bk.check(run, truth[:, :2])


def test_a_discrete_filter_that_trusts_its_sensor_too_much_is_overconfident():
    def model(error):
        return bk.DiscreteModel([[0.9, 0.1], [0.1, 0.9]], [[1 - error, error], [error, 1 - error]], states=["a", "b"])

    truth, seen = model(0.3).simulate([0.5, 0.5], 2000, rng=0)
    assert [bk.check(bk.DiscreteFilter(model(e)).run([0.5, 0.5], seen), truth).ok for e in (0.3, 0.001)] == [
        True,
        False,
    ]
