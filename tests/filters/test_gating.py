"""Outliers, faulty sensors and lost tracks: every continuous filter follows one rule."""

import numpy as np
import pytest

import beliefkit as bk

pytestmark = pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
FILTERS = {
    "extended": bk.ExtendedKalmanFilter,
    "unscented": bk.UnscentedKalmanFilter,
    "switching": lambda model: bk.InteractingFilter([bk.KalmanFilter(model)] * 2, [[0.9, 0.1], [0.1, 0.9]]),
    "particles": lambda model: bk.ParticleFilter(model, 3000, rng=0),
    "ensemble": lambda model: bk.EnsembleKalmanFilter(model, 500, rng=0),
}
RANDOM = FILTERS["particles"], FILTERS["ensemble"]


@pytest.fixture(params=FILTERS)
def make(request):
    return FILTERS[request.param]


def vehicle(between, fixes, axes=1):
    """A GPS, and an odometer with this many readings between two fixes."""
    sensors = {"gps": bk.Sensor(np.eye(axes, 2 * axes), 4, gate=0.999)}
    sensors["odometer"] = bk.Sensor(np.eye(1, 2 * axes, axes), 0.01, gate=0.999)
    model, start = bk.Model(bk.Motion.constant_velocity(axes, 0.01), sensors), bk.Gaussian([0] * axes + [10] * axes, 1)
    inputs = {"sensor": np.array((["gps"] + ["odometer"] * between) * fixes), "dt": 1 / (between + 1)}
    return model, start, inputs, *model.simulate(start, len(inputs["sensor"]), rng=0, **inputs)


def two_gauges(second_std, steps=400):
    sensors = {"a": bk.Sensor(1, 1, gate=0.999), "b": bk.Sensor(1, second_std**2, gate=0.999)}
    model, start, names = bk.Model(bk.Motion(1, 0.01), sensors), bk.Gaussian(0, 1), np.array(["a", "b"] * (steps // 2))
    return model, start, names, *model.simulate(start, steps, rng=0, sensor=names)


@pytest.mark.parametrize(("between", "stuck", "axes"), [(10, 65535, 1), (1, 0, 2), (60, -9999, 1), (3, 1e30, 4)])
def test_a_stuck_sensor_does_no_more_harm_than_a_missing_one(make, between, stuck, axes):
    model, start, inputs, truth, z = vehicle(between, 600 // (between + 1), axes)
    faulty = ((inputs["sensor"] == "odometer") & (np.arange(len(z)) > 130))[:, None] & ~np.isnan(z)
    run, gappy = (make(model).run(start, np.where(faulty, value, z), **inputs) for value in (stuck, np.nan))
    assert run.steps.rejected[faulty[:, 0]].all() and not run.steps.lost.any()
    assert abs(run.mean - truth).max() < 1.5 * abs(gappy.mean - truth).max()
    assert make in RANDOM or (run.mean == gappy.mean).all()


def test_two_stuck_sensors_do_not_outvote_a_sound_one_through_an_outage(make):
    sensors = {name: bk.Sensor(1, 1, gate=0.999) for name in "abc"}
    z = np.tile([0.0, 500, -9999], 150)
    z[:30], z[120::3] = 0, np.nan
    run = make(bk.Model(bk.Motion(1, 0.01), sensors)).run(bk.Gaussian(0, 1), z, sensor=list("abc") * 150)
    assert abs(run.mean).max() < 1


@pytest.mark.parametrize("noise", [1e-6, 1e-2])
@pytest.mark.parametrize(("jump", "speed"), [(30, 0), (1e4, 0), (0, 5), (0, 100)])
def test_a_lone_sensor_finds_the_track_again(make, noise, jump, speed):
    model = bk.Model(bk.Motion.constant_velocity(1, noise), bk.Sensor([1, 0], 4, gate=0.999))
    truth, z = model.simulate(start := bk.Gaussian([0, 1], 1), 200, rng=0, dt=1)
    change = np.append(np.zeros(100), jump + speed * np.arange(100))
    run = make(model).run(start, z[:, 0] + change, dt=1)
    assert abs(run.mean[:, 0] - truth[:, 0] - change)[150:].max() < 4
    assert run.steps.lost[100:150].any() and not run.steps.lost[:100].any()


def test_a_sensor_that_cannot_see_the_error_does_not_stand_in_the_way(make):
    model, start, inputs, truth, z = vehicle(5, 70)
    z[120::6] += 500
    run = make(model).run(start, z, **inputs)
    assert abs(run.mean[-1, 0] - truth[-1, 0] - 500) < 2
    assert abs(run.mean - truth)[20:, 1].max() < 0.5


@pytest.mark.parametrize("second_std", [1, 3, 10, 100])
def test_a_real_jump_is_followed_however_coarse_the_other_sensor(make, second_std):
    model, start, names, truth, z = two_gauges(second_std)
    z[200:] += 30
    assert abs(make(model).run(start, z, sensor=names).mean - truth - 30)[280:].max() < 1.5


def test_a_sensor_that_has_fallen_silent_holds_nothing(make):
    model, start, names, truth, z = two_gauges(1)
    z[201::2], z[280::2] = np.nan, z[280::2] + 50
    assert abs(make(model).run(start, z, sensor=names).mean[-1, 0] - truth[-1, 0] - 50) < 1.5


def test_a_stuck_sensor_spoils_only_its_own_bias(make):
    sensors = {"biased": bk.Sensor([1, 1], 1, gate=0.999), "true": bk.Sensor([1, 0], 1)}
    z = np.random.default_rng(0).normal(size=300)
    z[100::2] = 9999
    model = bk.Model(bk.Motion(np.eye(2), [0.01, 0]), sensors)
    assert abs(make(model).run(bk.Gaussian([0, 0], 1), z, sensor=["biased", "true"] * 150).mean[20:, 0]).max() < 1.5


def test_a_lock_out_leaves_alone_what_the_sensor_cannot_observe(make):
    model = bk.Model(bk.Motion(np.eye(2), [0.01, 0]), bk.Sensor([1, 0], 1, gate=0.999))
    end = make(model).run(bk.Gaussian([0, 5], [1, 1e-4]), np.repeat([0, -9999, 0], 60)).final
    assert end.mean == pytest.approx([0, 5], abs=0.2) and abs(end.mean[1] - 5) < 0.005
    assert end.std[1] == pytest.approx(0.01, rel=0.3 if make in RANDOM else 1e-9)


def test_a_lock_out_leaves_alone_a_combination_that_the_sensor_cannot_observe():
    tracker = bk.KalmanFilter(bk.Model(bk.Motion(np.eye(2), 0), bk.Sensor([1, 1], 1, gate=0.999)))
    end, difference = tracker.run(bk.Gaussian([0, 0], 1), np.repeat([0, 1000], 60)).final, np.array([1, -1])
    assert [end.mean.sum(), end.mean @ difference, difference @ end.cov @ difference] == pytest.approx(
        [1000, 0, 2], abs=0.01
    )


@pytest.mark.filterwarnings("ignore::beliefkit.CompileWarning")
def test_what_a_function_in_python_reads_is_known_too():
    speed = bk.Sensor(lambda x: float(repr(float(x[1]))), 0.01)
    model = bk.Model(bk.Motion.constant_velocity(1, 1e-4), {"gps": bk.Sensor([1, 0], 4, gate=0.999), "speed": speed})
    z = np.append(np.zeros(60), np.tile([500, 0], 50))
    run = bk.ExtendedKalmanFilter(model).run(bk.Gaussian([0, 0], 1), z, sensor=["gps", "speed"] * 80, dt=0.5)
    assert run.final.mean == pytest.approx([500, 0], abs=0.5)


def test_a_lock_out_goes_the_same_way_step_by_step_saved_or_among_many_tracks(make, tmp_path):
    model, start, inputs, _, z = vehicle(3, 40)
    z[41::4], z[80::4] = 9999, z[80::4] + 300
    run, tracker, belief = make(model).run(start, z, **inputs), make(model), start
    for t, reading in enumerate(z):
        belief = tracker.update(belief, reading, sensor=inputs["sensor"][t], dt=inputs["dt"])
        assert (belief.step.lost, belief.step.rejected) == (run.steps.lost[t], run.steps.rejected[t])
        if t % 11 == 0:
            bk.save(tmp_path / "belief", belief)
            belief = bk.load(tmp_path / "belief")
    assert run.steps.lost.any() and belief.mean == pytest.approx(run.final.mean, rel=1e-9)
    if make not in RANDOM:
        many = tracker.run_many(start, [z[::-1], z], sensor=[inputs["sensor"][::-1], inputs["sensor"]], dt=inputs["dt"])
        np.testing.assert_allclose(many.mean[1], run.mean, rtol=1e-7)


def test_a_reading_that_nothing_explains_is_marked_lost_without_a_gate(make):
    z = np.zeros(30)
    z[-1] = 1000
    with pytest.warns(bk.LostTrackWarning, match="step 29"):
        steps = make(bk.Model(bk.Motion(1, 1), bk.Sensor(1, 1))).run(bk.Gaussian(0, 1), z).steps
    assert np.flatnonzero(steps.lost).tolist() == [29] and not steps.rejected.any()


def test_a_million_sound_readings_are_never_lost():
    model, start = bk.Model(bk.Motion(1, 1), bk.Sensor(1, 1)), bk.Gaussian(0, 1)
    assert not bk.KalmanFilter(model).run(start, model.simulate(start, 10**6, rng=0).observations).steps.lost.any()


def test_a_rejected_reading_scores_alike_in_every_filter(make):
    from scipy import stats

    variance, limit = 1.001, stats.chi2.ppf(0.999, 1)
    expected = stats.norm(0, variance**0.5).logpdf((limit * variance) ** 0.5) - np.log(50**2 / variance / limit)
    tracker = make(bk.Model(bk.Motion(1), bk.Sensor(1, 1, gate=0.999)))
    score = tracker.correct(bk.Gaussian(0, 0.001), 50).step.log_likelihood
    assert score == pytest.approx(expected, abs=0.01 if make in RANDOM else 1e-9)


def drive(x):
    return x + 0.5 * np.array([np.cos(x[2]), np.sin(x[2]), 0.1])


def sight(x, landmark):
    dx, dy = landmark - x[:2]
    return np.array([np.hypot(dx, dy), np.arctan2(dy, dx) - x[2]])


@pytest.mark.parametrize("kind", [bk.ExtendedKalmanFilter, bk.UnscentedKalmanFilter])
@pytest.mark.parametrize("named", [False, True])
def test_a_kidnapped_robot_is_found_though_one_landmark_still_fits(kind, named):
    landmarks, turns = np.array([[10.0, 0], [-10, 5], [0, 20]]), np.arange(500) % 3
    options = {"noise_cov": [0.04, 4e-4], "angles": [1], "gate": 0.999}
    sensors = {i: bk.Sensor(lambda x, i=i: sight(x, landmarks[i]), **options) for i in range(3)}
    model = bk.Model(
        bk.Motion(drive, [2e-3, 2e-3, 5e-4], angles=[2]), sensors if named else bk.Sensor(sight, **options)
    )
    inputs, tracker = {"sensor": turns} if named else {"landmark": landmarks[turns]}, kind(model)
    found = []
    for seed in range(40):
        elsewhere = bk.Uniform([-8, -8, -3], [8, 8, 3])
        truth, z = model.simulate(elsewhere, 500, rng=seed, **inputs)
        run = tracker.run(bk.Gaussian([0, 0, 0], 0.01), z, **inputs)
        found.append(abs(run.mean - truth)[-50:, :2].max() < 1)
        assert found[-1] or run.steps.lost[-50:].any()
    # With the heading half a turn out, a linearization can lead further astray.
    assert sum(found) >= (38 if named and kind is bk.ExtendedKalmanFilter else 40)


@pytest.mark.parametrize("other", [np.eye(2), [[1, -1], [1, -1]]])
def test_a_sensor_holds_no_more_than_its_readings_determine(make, other):
    sensors = {"x": bk.Sensor([1, 0], 1, gate=0.999), "other": bk.Sensor(other, 1, gate=0.999)}
    z = np.tile([[0.0, np.nan], [np.nan, 0]], (100, 1))
    z[100::2, 0] = 50
    run = make(bk.Model(bk.Motion(np.eye(2), 0.01), sensors)).run(
        bk.Gaussian([0, 0], 1), z, sensor=["x", "other"] * 100
    )
    assert run.final.mean[0] == pytest.approx(50, abs=1)


def test_a_sensor_that_is_wild_every_other_time_is_not_taken_for_a_lock_out(make):
    z = np.random.default_rng(0).normal(size=300)
    z[::2] = 9999
    run = make(bk.Model(bk.Motion(1, 0.01), bk.Sensor(1, 1, gate=0.999))).run(bk.Gaussian(0, 1), z)
    assert not run.steps.lost.any() and abs(run.mean[10:]).max() < 1
