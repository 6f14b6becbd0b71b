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


@pytest.mark.parametrize(("assumed", "fault"), [(0.4, None), (0.2, "overconfident"), (0.48, "underconfident")])
def test_a_discrete_belief_is_judged_by_the_probability_that_it_gives_the_truth(assumed, fault):
    def model(error):
        return bk.DiscreteModel([[0.9, 0.1], [0.1, 0.9]], [[1 - error, error], [error, 1 - error]])

    truth, seen = model(0.4 if assumed <= 0.4 else 0.1).simulate([0.5, 0.5], 2000, rng=0)
    verdict = bk.check(bk.DiscreteFilter(model(assumed)).run([0.5, 0.5], seen), truth)
    assert verdict.ok == (fault is None) and (fault or "noise was not tested") in str(verdict)


@pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
@pytest.mark.parametrize("process", [0.003, 0.1, 3])
def test_the_readings_in_which_a_filter_recovers_are_not_outliers_with_another_sensor_between(process):
    sensors = {"fix": bk.Sensor(np.eye(2, 4), 4), "speed": bk.Sensor([0, 0, 1, 0], 0.04)}
    model, names = bk.Model(buoy(process).motion, sensors), ["fix", "speed"] * 400
    seen = model.simulate(START, 800, rng=0, dt=0.5, sensor=names).observations
    seen[[200, 600], [1, 0]] += 9999
    assert bk.check(bk.KalmanFilter(model).run(START, seen, dt=0.5, sensor=names), sensor=names).outliers == 2


def test_findings_name_the_columns():
    run = bk.KalmanFilter(buoy(sensor=np.array([1, 9]))).run(START, simulated().observations, dt=1.0)
    assert bk.check(run, columns={None: ["east", "north"]}).findings[0].startswith("For north, the sensor noise")


def level(process=0.1, sensor=1.0, gate=None):
    return bk.Model(bk.Motion(1, process), bk.Sensor(1, sensor, gate=gate))


@pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
@pytest.mark.parametrize("gate", [0.8, 0.95, 0.999])
def test_a_true_model_passes_behind_any_gate_with_two_sensors_and_missing_components(gate):
    sensors = {"fix": bk.Sensor(np.eye(2, 4), 4, gate=gate), "speed": bk.Sensor([0, 0, 1, 0], 0.1, gate=0.99)}
    model, names, passed = bk.Model(buoy().motion, sensors), ["fix", "speed"] * 400, 0
    for seed in range(40):
        truth, seen = model.simulate(START, 800, rng=seed, dt=1.0, sensor=names)
        seen[np.random.default_rng(seed).random(seen.shape) < 0.1] = np.nan
        passed += bk.check(bk.KalmanFilter(model).run(START, seen, dt=1.0, sensor=names), truth, names).ok
    assert passed >= 38


@pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
@pytest.mark.parametrize("gate", [None, 0.95, 0.9999])
@pytest.mark.parametrize("wild", [[40], [30, -200, 9999]])
@pytest.mark.parametrize(
    ("process", "sensor", "expected"),
    [
        (0.1, 1, (None, None)),
        (0.5, 5, ("too large", "too large")),
        (0.05, 0.5, ("too small", "too small")),
        (0.005, 1, ("too small", None)),
    ],
)
def test_wild_readings_neither_hide_a_wrong_noise_nor_feign_one(gate, wild, process, sensor, expected):
    start = bk.Gaussian([0], 1)
    seen = level().simulate(start, 1000, rng=0).observations
    seen[[200, 500, 800][: len(wild)], 0] += wild
    verdict = bk.check(bk.KalmanFilter(level(process, sensor, gate)).run(start, seen))
    assert (verdict.process_noise, verdict.sensor_noise) == expected
    assert verdict.outliers >= len(wild)
    assert "outliers" in str(verdict)


@pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
def test_a_jump_that_loses_the_track_is_a_finding():
    seen = simulated().observations
    seen[500:] += 200
    verdict = bk.check(bk.KalmanFilter(buoy(gate=0.95)).run(START, seen, dt=1.0))
    assert not verdict.ok
    assert any("lost" in finding for finding in verdict.findings)


def test_uneven_tracks_are_checked_together():
    seen = [simulated(seed, steps).observations for seed, steps in enumerate([300, 5, 100])]
    run = bk.KalmanFilter(buoy()).run_many(START, seen, dt=1.0)
    assert bk.check(run).ok
    assert bk.check(run).nis == pytest.approx(np.nanmean(run.steps.nis) / 2)


@pytest.mark.parametrize(("scale", "ok"), [(1, True), (3, False), (0.3, False)])
def test_a_large_ensemble_is_judged_against_the_truth_with_no_covariance(scale, ok):
    steps, members, size = 40, 20, 1500
    draws = np.random.default_rng(0).normal(size=(steps, members + 1, size))
    clouds = [bk.Particles(states) for states in draws[:, 1:]]
    mean, deviations = np.array([cloud.mean for cloud in clouds]), np.array([cloud.deviations for cloud in clouds])
    run = bk.Run(bk.Step(log_likelihood=np.zeros(steps)), clouds[-1], mean, deviations=deviations)
    verdict = bk.check(run, mean + scale * (draws[:, 0] - mean))
    assert verdict.ok is ok and vars(run)["cov"] is None
    assert verdict.nees == pytest.approx(scale**2 * (members + 1) / (members - 3), rel=0.03)  # From Student's t.


def test_an_error_in_an_angle_goes_the_short_way_round():
    noise = np.random.default_rng(0).normal(0, 0.1, (200, 1))
    run = bk.Run(bk.Step(log_likelihood=np.zeros(200)), None, np.pi + noise, np.full((200, 1, 1), 0.01), angles=[0])
    assert bk.check(run, np.full(200, -np.pi)).nees == pytest.approx(np.mean(noise**2) / 0.01)


@pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
@pytest.mark.parametrize("size", [0, 12, 15])
def test_outliers_just_past_the_gate_are_not_blamed_on_the_noise(size):
    model = bk.Model(bk.Motion.constant_velocity(1, 0.1), bk.Sensor([[1, 0]], 4, gate=0.999))
    start, verdicts = bk.Gaussian([0, 0], 100), []
    for seed in range(50):
        rng = np.random.default_rng(seed)
        z = model.simulate(start, 600, dt=1, rng=rng).observations
        z = z + size * rng.choice([-1, 0, 1], z.shape, p=[0.015, 0.97, 0.015])
        verdicts.append(bk.check(bk.KalmanFilter(model).run(start, z, dt=1)))
    assert sum(bool(verdict.process_noise or verdict.sensor_noise) for verdict in verdicts) <= 3
    assert sum(bool(verdict.outliers) for verdict in verdicts) == pytest.approx(50 if size else 0, abs=1)
