import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

import beliefkit as bk
from beliefkit.io.tables import delimited
from beliefkit.models import imu

GYRO, ACCEL, MAG = ([f"{name}_{axis}" for axis in "xyz"] for name in ("gyro", "accel", "mag"))
QUATERNION, ANGLES = ["qx", "qy", "qz", "qw"], ["roll", "pitch", "yaw"]
SPREADS = [f"{name}_std" for name in ANGLES]
FIELD, BIAS = np.array([0.0, 20.0, -42.0]), np.array([0.01, -0.02, 0.015])


def carried(seed=0, seconds=30, rate=100, rest=0.0, push=None, first=None):
    """A log of a sensor that is swung about by hand from any attitude, and its true attitude."""
    rng = np.random.default_rng(seed)
    time, dt = np.arange(round(seconds * rate)) / rate, 1 / rate
    first = Rotation.random(random_state=seed) if first is None else first
    waves = rng.uniform(0.3, 2.5, (2, 3, 3)), rng.uniform(0, 7, (2, 3, 3))

    def swing(t, which):
        ramp = np.sin(np.clip((t - rest) / 2 + (rest == 0) * 2, 0, 1) * np.pi / 2) ** 4
        return ramp[:, None] * np.sin(waves[0][which] * t[:, None, None] + waves[1][which]).sum(axis=2)

    def attitude(t):
        return first * Rotation.from_rotvec(0.5 * swing(t, 0))

    middle = time - dt / 2
    acceleration = 0.15 * (swing(middle + dt, 1) - 2 * swing(middle, 1) + swing(middle - dt, 1)) / dt**2
    force = acceleration + [0, 0, 9.81] + (push(time) if push else 0)
    gyro = (attitude(time - dt).inv() * attitude(time)).as_rotvec() / dt * 1.005 + BIAS
    samples = np.hstack([gyro, attitude(middle).inv().apply(force), attitude(time).inv().apply(FIELD)])
    samples += rng.normal(size=samples.shape) * np.repeat([2e-4, 4e-3, 0.04], 3) * rate**0.5
    return pd.DataFrame({"time": time, **dict(zip(GYRO + ACCEL + MAG, samples.T, strict=True))}), attitude(time)


def errors(table, truth):
    return np.degrees((Rotation.from_quat(table[QUATERNION].to_numpy(copy=True)) * truth.inv()).magnitude())


def tilt_errors(table, truth):
    ups = (each.inv().apply([0, 0, 1]) for each in (Rotation.from_quat(table[QUATERNION].to_numpy(copy=True)), truth))
    return np.degrees(np.arccos(np.sum(next(ups) * next(ups), axis=1).clip(-1, 1)))


def scores(table, truth):
    """Each Euler angle's error, in its own standard deviations."""
    offsets = table[ANGLES].to_numpy() - truth.as_euler("xyz", degrees=True)
    return ((offsets + 180) % 360 - 180) / table[SPREADS].to_numpy()


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.fixture
def track(command):
    return lambda log, *options: command("track", "imu", "log.csv", *options, files={"log.csv": log})


@pytest.mark.parametrize(("seed", "rate"), [(0, 50), (1, 100), (2, 200), (3, 1000)])
def test_a_log_that_starts_in_motion_at_any_attitude_is_tracked_at_any_rate(track, seed, rate):
    log, truth = carried(seed, 30, rate)
    online, smoothed = track(log).table, track(log, "--smooth").table
    assert rms(errors(online, truth)[10 * rate :]) < 1.5
    assert rms(errors(smoothed, truth)) < 1
    assert np.mean(np.abs(scores(online, truth)) < 2) > 0.95
    assert online[[f"gyro_bias_{axis}" for axis in "xyz"]].iloc[-1].to_numpy() == pytest.approx(BIAS, abs=0.003)


def test_the_angles_are_from_the_body_to_east_north_up(track):
    log, _ = carried(seconds=5, rest=99, first=Rotation.from_euler("ZYX", [120, -30, 170], degrees=True))
    assert track(log, "--gyro-unit", "rad/s").table[ANGLES].iloc[-1].tolist() == pytest.approx([170, -30, 120], abs=0.5)


def test_the_library_gives_what_the_command_does(track):
    log, _ = carried(seconds=6)
    steps = imu.steps(log.time, log[GYRO], log[ACCEL], log[MAG])
    run = bk.ExtendedKalmanFilter(imu.model()).run(imu.start(), **steps)
    table = track(log).table
    assert np.degrees(np.hstack(imu.euler_angles(run, steps))) == pytest.approx(table[ANGLES + SPREADS], abs=1e-3)


def test_the_library_names_a_bad_argument():
    with pytest.raises(bk.ModelError, match=r"accel: has shape \(3, 2\)"):
        imu.steps([0, 1], np.zeros((2, 3)), np.zeros((3, 2)))
    with pytest.raises(bk.ModelError, match="time: goes back at row 1"):
        imu.steps([1, 0], np.zeros((2, 3)), np.zeros((2, 3)))


@pytest.mark.parametrize("columns", [GYRO + ACCEL + MAG, GYRO + ACCEL])
@pytest.mark.parametrize("rest", [0, 4])
def test_units_are_told_from_the_samples(track, columns, rest):
    log = carried(seconds=8, rest=rest)[0]
    other = log * np.repeat([1, 180 / np.pi, 1 / 9.80665, 1e-6], [1, 3, 3, 3])
    outcome = track(other[["time", *columns]])
    assert "gyro unit deg/s; accelerometer unit g" in outcome.err
    assert outcome.table[ANGLES].to_numpy() == pytest.approx(track(log[["time", *columns]]).table[ANGLES], abs=1e-3)


def test_unclear_units_are_said_and_can_be_stated(track):
    log = carried(seconds=6)[0]
    counts = log * np.repeat([1, 1000, 400, 1], [1, 3, 3, 3])
    assert "--accel-unit" in track(counts).error
    assert "--gyro-unit" in track(counts, "--accel-unit", 1 / 400).error
    stated = track(counts, "--accel-unit", 1 / 400, "--gyro-unit", 0.001).table
    assert stated[ANGLES].to_numpy() == pytest.approx(track(log).table[ANGLES], abs=1e-3)
    assert "gyro_unit: expected rad/s, deg/s" in track(log, "--gyro-unit", "rpm").error
    resting = carried(seconds=4, rest=99)[0]
    resting[GYRO] *= 8  # As noisy as a good gyro in deg/s, or a poor one in rad/s.
    assert "turns too little to tell" in track(resting).err
    assert "--time-unit ms" in track(log.assign(time=log.time * 1000)).error


def sensed(attitude, force, seconds=30, noise=0.002, bias=0.0):
    """A log at 50 Hz, from the attitude and the specific force in the body's frame as functions of time."""
    time, rng = np.arange(seconds * 50) / 50, np.random.default_rng(0)
    gyro = (attitude(time - 0.02).inv() * attitude(time)).as_rotvec() * 50 + bias
    samples = np.hstack([gyro, force(time) + 0 * gyro, attitude(time).inv().apply(FIELD)])
    samples += rng.normal(size=samples.shape) * np.repeat([noise, 0.03, 0.3], 3)
    return pd.DataFrame({"time": time, **dict(zip(GYRO + ACCEL + MAG, samples.T, strict=True))}), attitude(time)


def turning(rate):
    return lambda time: Rotation.from_rotvec(np.outer(time, [0, 0, rate]))


def level(time):
    return np.array([0, 0, 9.81])


@pytest.mark.parametrize(("unit", "factor"), [("rad/s", 1), ("deg/s", 180 / np.pi)])
def test_the_unit_is_told_for_a_multirotor_whose_accelerometer_shows_no_tilt(track, unit, factor):
    log, _ = sensed(lambda time: Rotation.from_rotvec(0.3 * np.sin(np.outer(time, [1.1, 0.8, 0.3]))), level)
    log[GYRO] *= factor
    said = track(log.drop(columns=MAG)).err
    assert f"gyro unit {unit}" in said
    assert "warning" not in said


def test_a_hard_shake_is_not_taken_for_a_noisy_gyro_at_rest(track):
    log, _ = sensed(
        lambda time: Rotation.from_rotvec(0.02 * np.sin(np.outer(time, [23, 29, 31]))),
        lambda time: level(time) + 5 * np.sin(np.outer(time, [11, 13, 7])),
        seconds=6,
    )
    assert "give --gyro-unit" in track(log.drop(columns=MAG)).error


def test_a_unit_that_matters_and_cannot_be_told_is_asked_for(track):
    log, _ = sensed(turning(0.5), level, noise=0.03)
    assert "give --gyro-unit" in track(log.drop(columns=MAG)).error
    assert "gyro unit rad/s" in track(log).err


@pytest.mark.parametrize("mag", ["mag_{} [mG]", "magn_{}", "compass{}", "B{}", "h{} (nT)"])
def test_names_with_units_are_found_and_honoured(track, mag):
    log, _ = carried(seconds=3, rate=50)
    other = log * np.repeat([1, 180e3 / np.pi, 1 / 9.80665e-3, 10], [1, 3, 3, 3])
    expected = pytest.approx(track(log).table[ANGLES], abs=1e-3)
    assert track(other, "--gyro-unit", "mdps", "--accel-unit", "mg").table[ANGLES].to_numpy() == expected
    other.columns = ["time", *(name.format(axis) for name in ("gyro_{} [mdps]", "acc_{} [mg]", mag) for axis in "xyz")]
    assert track(other).table[ANGLES].to_numpy() == expected


def test_columns_like_a_magnetometers_are_mentioned_if_unused(track):
    log, _ = carried(seconds=3, rate=50)
    assert (
        "'Magnet1', 'Magnet2', 'Magnet3' look like"
        in track(log.rename(columns=dict(zip(MAG, ["Magnet1", "Magnet2", "Magnet3"], strict=True)))).err
    )
    assert "warning" not in track(log.drop(columns=MAG).assign(Hz=50)).err


def test_rows_of_zeros_are_a_gap(track):
    log, _ = carried(seconds=10, rate=50)
    zeros, blanks = log.copy(), log.copy()
    zeros.loc[250:299, GYRO + ACCEL + MAG], blanks.loc[250:299, GYRO + ACCEL + MAG] = 0.0, np.nan
    assert track(zeros).table.equals(track(blanks).table)


def test_a_wrong_axis_or_unit_is_a_warning_that_names_it(track):
    log = carried(rate=50)[0]
    assert "seem to be the gyro's x, y, -z" in track(log.assign(gyro_z=-log.gyro_z).drop(columns=MAG), "-q").err
    assert "The likely cause is the unit" in track(log, "--gyro-unit", "deg/s").err


@pytest.mark.parametrize("bias", [(0.17, -0.07, 0.15), (0, 0, 0.17), (0.3, 0.3, -0.3)])
def test_a_large_bias_at_rest_is_learned_and_is_no_hard_iron(track, bias):
    log, truth = sensed(turning(0), level, bias=np.array(bias))
    outcome = track(log, "--gyro-unit", "rad/s")
    assert errors(outcome.table, truth).max() < 1
    assert outcome.table.filter(like="bias").iloc[-1].tolist() == pytest.approx(bias, abs=1e-3)
    assert "hard iron" not in outcome.err


@pytest.mark.parametrize("options", [[], ["--smooth"]])
def test_without_a_magnetometer_yaw_is_carried_over_a_gap(track, options):
    log, _ = sensed(turning(0.2), level, seconds=12)
    table = track(log.drop(columns=MAG, index=range(400, 470)), *options).table
    assert table.yaw[399] == pytest.approx(np.degrees(1.6), abs=2)
    assert table.yaw[400] == pytest.approx(table.yaw[399], abs=1)
    assert table.yaw_std.min() > 100


def test_a_magnet_at_the_start_does_not_set_the_heading(track):
    log, truth = carried(rest=3, rate=50)
    log.loc[:249, MAG] += truth[0].inv().apply([25, 0, -10])
    outcome = track(log)
    assert "starts in a disturbed field" in outcome.err
    assert np.abs(scores(outcome.table, truth)).max() < 3
    assert errors(outcome.table, truth)[750:].max() < 3


def test_a_steady_banked_turn_is_not_taken_for_bias():
    bank = Rotation.from_euler("x", 0.3)
    log, _ = sensed(lambda time: turning(0.3)(time) * bank, lambda time: level(time) / np.cos(0.3), seconds=6)
    assert not imu.steps(log.time, log[GYRO], log[ACCEL])["coarse_bias"].any()


@pytest.mark.parametrize(("start", "most"), [(3, 2), (-9, 3)])
def test_the_spread_covers_a_car_in_a_long_gentle_turn(track, start, most):
    log, truth = sensed(
        lambda time: turning(0.1)(np.maximum(time - start, 0)),
        lambda time: level(time) + np.outer(time > start, [0, 0.8, 0]),
        seconds=40,
    )
    assert np.mean(np.abs(scores(track(log).table, truth)) < most) > 0.95


def test_without_a_magnetometer_yaw_starts_at_zero_and_its_spread_is_that_of_any_angle(track):
    log, truth = carried(rest=5)
    table = track(log.drop(columns=MAG)).table
    assert table.yaw[0] == pytest.approx(0, abs=0.1)
    assert table.yaw_std.to_numpy() == pytest.approx(360 / 12**0.5, abs=1e-3)
    assert rms(tilt_errors(table, truth)) < 0.6
    drift = Rotation.from_quat(table[QUATERNION].to_numpy(copy=True)) * truth.inv()
    assert np.degrees((drift[-1] * drift[400].inv()).magnitude()) < 1.5
    assert track(log, "--observation", ",".join(GYRO + ACCEL)).table.equals(table)


@pytest.mark.parametrize("attached", [False, True])
def test_a_magnet_hardly_moves_the_heading(track, attached):
    log, truth = carried(seconds=40, rest=3)
    magnet = np.outer(log.time.between(20, 30), [25, -10, 15])
    log[MAG] += magnet if attached else truth.inv().apply(magnet)
    table = track(log).table
    assert rms(errors(table, truth)[2000:]) < 2
    assert table.mag_disturbance[2100:2900].min() > 0.3 > 0.1 > table.mag_disturbance[:1900].max()


def test_a_magnetometer_that_was_not_calibrated_is_calibrated(track):
    log, truth = carried(rest=3)
    log[MAG] += [30, -15, 20]
    outcome = track(log)
    offset = outcome.err.split("magnetometer: ")[1].split(",")
    assert np.array(offset, float) == pytest.approx([30, -15, 20], abs=1)
    assert rms(errors(outcome.table, truth)) < 2


def test_a_slow_steady_turn_is_not_taken_for_bias(track):
    log, _ = carried(seconds=40, rest=99, first=Rotation.identity())
    truth = Rotation.from_rotvec(np.outer(log.time, [0, 0, 0.02]))
    log["gyro_z"] += 0.02
    log[MAG] = truth.inv().apply(log[MAG].to_numpy(copy=True))
    assert errors(track(log).table, truth)[1500:].max() < 1


def test_a_px4_log_gives_the_autopilots_attitude_but_for_the_declination(command, shared):
    path = shared / "data/robots/logs/sample_px4_events.ulg"
    own = pytest.importorskip("pyulog").ULog(str(path)).get_dataset("vehicle_attitude").data
    to_east_north_up = Rotation.from_matrix([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
    truth = to_east_north_up * Rotation.from_quat(np.column_stack([own[f"q[{i}]"] for i in (1, 2, 3, 0)]))
    outcome = command("track", "imu", path)
    table = outcome.table.iloc[outcome.table.time.searchsorted(own["timestamp"][:-1] / 1e6)]
    assert "warning" not in outcome.err
    assert rms(tilt_errors(table, truth[:-1])) < 0.2
    assert np.median(errors(table, truth[:-1])) == pytest.approx(3.5, abs=0.3)


def test_a_long_log_is_smoothed_in_pieces_that_join(track, monkeypatch):
    log, _ = carried(seconds=40, rate=25)
    whole = track(log, "--smooth").table
    monkeypatch.setattr("beliefkit.cli.imu._SMOOTHED_ROWS", 200)
    monkeypatch.setattr("beliefkit.cli.imu._LAG_ROWS", 500)
    pieces = track(log, "--smooth").table
    assert pieces.time.equals(whole.time)
    assert 0 < errors(pieces, Rotation.from_quat(whole[QUATERNION].to_numpy(copy=True))).max() < 0.3


@pytest.mark.parametrize("missed", [1.2, 2.8])
def test_a_turn_that_the_gyro_missed_is_made_good(track, missed):
    log, truth = carried(1, seconds=45, rest=3)
    log.loc[1000:1049, "gyro_x"] += 2 * missed
    table = track(log).table
    assert table[SPREADS][1100:1500].min(axis=1).max() > 5
    assert errors(table, truth)[3500:].max() < 3


def test_a_value_that_stands_for_no_reading_is_refused(track):
    log, _ = carried(seconds=1)
    log.loc[7, "mag_y"] = 3.4e38
    assert "line 9: mag_y is '3.4e+38', which no sensor reads" in track(log).error


def test_long_acceleration_is_not_taken_for_tilt(track):
    log, truth = carried(seconds=40, rest=3, push=lambda time: np.outer((time > 20) & (time < 28), [2.5, 0, 0]))
    assert tilt_errors(track(log).table, truth).max() < 3  # The accelerometer's direction is 14 degrees off.


def test_blanks_uneven_times_and_a_slow_magnetometer_on_rows_of_its_own(track):
    log, truth = carried(rate=400, seconds=20, rest=3)
    rng = np.random.default_rng(0)
    own = np.arange(len(log)) % 40 == 39
    log.loc[own, GYRO + ACCEL], log.loc[~own, MAG] = np.nan, np.nan
    log[GYRO + ACCEL] = log[GYRO + ACCEL].mask(rng.random((len(log), 6)) < 0.02)
    kept = own | (rng.random(len(log)) < 0.6)
    assert rms(errors(track(log[kept]).table, truth[kept])[1000:]) < 1


@pytest.mark.parametrize("gap", [0.1, 0.6, 5])
@pytest.mark.parametrize("blank", [False, True])
def test_the_spread_covers_a_gap_and_the_attitude_comes_back(track, gap, blank):
    log, truth = carried(rest=3)
    kept = ~log.time.between(10, 10 + gap).to_numpy()
    if blank:
        log.loc[~kept, GYRO + ACCEL + MAG], kept = np.nan, np.ones(len(log), bool)
    table = track(log[kept]).table
    assert np.abs(scores(table, truth[kept])).max() < 4
    assert errors(table, truth[kept])[-500:].max() < 1.5


def test_a_magnetometer_may_have_a_file_of_its_own(command, track):
    log, _ = carried(seconds=4, rate=50)
    files = {"imu.csv": log.drop(columns=MAG), "mag.csv": log[["time", *MAG]]}
    merged = command("track", "imu", "imu.csv", "mag.csv", files=files).table
    assert merged.to_numpy() == pytest.approx(track(log).table, abs=1e-3)


def test_a_magnetometer_that_starts_late_gives_the_heading_from_then_on(track):
    log, truth = carried(rest=3)
    log.loc[:999, MAG] = np.nan
    table = track(log).table
    assert table.yaw_std[:1000].min() > 100
    assert np.abs(scores(table, truth)).max() < 3
    assert errors(table, truth)[2500:].max() < 2


def test_a_magnetometer_with_other_axes_is_reported(track):
    log, _ = carried()
    assert "looks tuned" in track(log, "--check").err
    said = track(log.assign(mag_x=log.mag_y, mag_y=log.mag_x, mag_z=-log.mag_z), "--check").err
    assert "does not look tuned" in said
    assert "check that its axes are the gyro's" in said


def test_pipes_resuming_and_tracks_give_what_one_file_does(command, track, monkeypatch):
    log = carried(seconds=12, rate=50)[0].drop(range(300, 380)).reset_index(drop=True)
    whole = track(log).table
    track(log[:200], "--save", "state.bk")
    assert track(log[200:], "--resume", "state.bk").table.to_numpy() == pytest.approx(
        whole[200:], abs=2e-4, nan_ok=True
    )

    other = carried(1, seconds=3, rate=50)[0]
    both = track(pd.concat([log.assign(id="a"), other.assign(id="b")]).sort_values("time"), "--track", "id").table
    assert both[both.track == "a"][ANGLES].to_numpy() == pytest.approx(whole[ANGLES], abs=2e-4)

    monkeypatch.setattr(delimited, "BLOCK_BYTES", 3000)
    monkeypatch.setattr("beliefkit.io.logs.log.Log.is_live", True)
    piped = command("track", "imu", "-", "-o", "out.csv", stdin=log.to_csv(index=False))
    assert piped.status == 0, piped.err
    assert pd.read_csv("out.csv").to_numpy() == pytest.approx(whole, abs=2e-4, nan_ok=True)


def test_a_pipe_stops_when_its_rows_prove_the_guessed_unit_wrong(command, monkeypatch):
    log, _ = carried(seconds=8, rate=50, rest=4)
    log.loc[:199, GYRO] = 0.0
    log[GYRO] = np.degrees(log[GYRO])
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 3000)
    monkeypatch.setattr("beliefkit.io.logs.log.Log.is_live", True)
    assert "Start again with --gyro-unit deg/s" in command("track", "imu", stdin=log.to_csv(index=False)).error


def test_a_pipe_is_answered_while_it_is_open():
    arguments = [sys.executable, "-m", "beliefkit", "track", "imu", "-q"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdin.write(carried(seconds=3, rate=50)[0].to_csv(index=False, lineterminator="\n"))
        process.stdin.flush()
        lines = [process.stdout.readline() for _ in range(151)]
    assert lines[-1].startswith("2.98,")


def test_a_forecast_goes_on_turning_and_grows_less_sure(track):
    log, truth = carried(seconds=10)
    table = track(log[:-10], "--forecast", 10).table
    assert errors(table, truth)[-1] < 3
    assert (table[SPREADS].iloc[-1] > table[SPREADS].iloc[-11]).all()


def test_the_report_has_a_verdict_and_one_picture(track, tmp_path):
    assert track(carried(seconds=4, rate=50)[0], "--report", "report.html").status == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "looks tuned" in page
    assert page.count("<img") == 1


def test_the_broad_trials_beat_vqf(shared):
    tracker, found = bk.ExtendedKalmanFilter(imu.model()), []
    for path in sorted((shared / "data/robots/imu").glob("*.npz")):
        trial = np.load(path)
        steps = imu.steps(np.arange(len(trial["gyro"])) / trial["rate"], trial["gyro"], trial["accel"], trial["mag"])
        scored = trial["moving"] & ~np.isnan(trial["truth"][:, 0])
        truth = Rotation.from_quat(trial["truth"][scored])
        for verb in (tracker.run, tracker.smooth):
            run = verb(imu.start(), **steps)
            values = np.hstack([run.mean[:, :4], np.degrees(np.hstack(imu.euler_angles(run, steps)))])
            table = pd.DataFrame(values[scored], columns=QUATERNION + ANGLES + SPREADS)
            found.append(rms(errors(table, truth)))
            assert 0.5 < rms(scores(table, truth)) < 1.2
    assert np.mean(found[::2]) <= 1.5
    assert np.mean(found[1::2]) <= 1.0
