import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import beliefkit as bk

WALK = """
[motion]
matrix = 1
noise_cov = 1
[sensor]
matrix = 1
noise_cov = 1
columns = "z"
[start]
mean = 0
cov = 1
"""
BUOY = """
[motion]
kind = "constant_velocity"
dimensions = 2
noise_density = 0.1
[sensor]
sees = ["x", "y"]
noise_cov = 4
columns = ["east", "north"]
gate = 0.9999
[start]
mean = 0
cov = [25, 25, 1, 1]
"""
LIGHT = """
states = ["off", "on"]
observations = ["dark", "bright"]
[transition]
wait = [[0.9, 0.1], [0.2, 0.8]]
toggle = [[0.2, 0.8], [0.7, 0.3]]
[observation]
wait = [[0.7, 0.3], [0.3, 0.7]]
toggle = [[0.6, 0.4], [0.4, 0.6]]
"""
TWO_SENSORS = """
[motion]
kind = "constant_velocity"
dimensions = 2
noise_density = 0.1
[sensors.gps]
sees = ["x", "y"]
noise_cov = 4
columns = ["east", "north"]
[sensors.log]
sees = ["vx"]
noise_cov = 0.01
columns = "speed"
[start]
mean = 0
cov = [25, 25, 1, 1]
"""
STATE = ["x", "y", "vx", "vy"]


def buoy_log(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    time = np.cumsum(rng.integers(1, 9, rows)) / 4
    east, north = 0.5 * time + rng.normal(0, 2, (2, rows))
    east[rng.random(rows) < 0.1] = np.nan
    return pd.DataFrame({"time": time, "east": east, "north": north})


def textbook(log):
    """A plain Kalman filter that takes each filled cell in turn."""
    mean, cov, means = np.zeros(4), np.diag([25.0, 25, 1, 1]), []
    for dt, (_, row) in zip(np.diff(log.time, prepend=log.time.iloc[0]), log.iterrows(), strict=True):
        move = np.kron([[1, dt], [0, 1]], np.eye(2))
        mean, cov = (
            move @ mean,
            move @ cov @ move.T + 0.1 * np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2)),
        )
        for axis, (name, noise) in enumerate([("east", 4), ("north", 4), ("speed", 0.01)]):
            if not np.isnan(row.get(name, np.nan)):
                gain = cov[axis] / (cov[axis, axis] + noise)
                mean, cov = mean + gain * (row[name] - mean[axis]), cov - np.outer(gain, cov[axis])
        means.append(mean)
    return np.array(means)


@pytest.fixture(params=[97, 1 << 21], ids=["small blocks", "one block"])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr("beliefkit.io.tables.delimited.BLOCK_BYTES", request.param)


@pytest.mark.parametrize("kind", ["kalman", "extended", "unscented"])
def test_beliefs_match_the_textbook_filter(command, any_block_size, kind):
    log = buoy_log()
    outcome = command("track", "m.toml", "log.csv", "--filter", kind, files={"m.toml": BUOY, "log.csv": log})
    np.testing.assert_allclose(outcome.table[STATE], textbook(log), atol=1e-9)
    assert outcome.table.time.tolist() == log.time.tolist()
    assert "60 rows" in outcome.err


def test_a_discrete_model_takes_named_actions_and_observations(command):
    log = "Action,Observation\ntoggle,bright\nWait,bright\ntoggle,dark\n"
    table = command("track", "m.toml", files={"m.toml": LIGHT}, stdin=log).table
    np.testing.assert_allclose(table.p_off, [6 / 17, 0.257336, 0.666579], atol=1e-6)
    assert table.most_likely.tolist() == ["on", "on", "off"]


def test_a_pomdp_file_is_a_model(command, shared):
    log = "action,observation\nlisten,tiger-left\nlisten,tiger-left\n"
    table = command("track", shared / "data/general/pomdp/tiger.aaai.pomdp", stdin=log).table
    np.testing.assert_allclose(table["p_tiger-left"], [0.85, 0.85**2 / (0.85**2 + 0.15**2)])


def test_a_blank_cell_is_a_missing_reading(command):
    files = {"m.toml": WALK + "predict_first = false", "log.csv": "z\n1\n\n2\n"}
    assert command("track", *files, files=files).table.x0.iloc[-1] == pytest.approx(11 / 7)


def test_an_unclear_decimal_mark_can_be_stated(command):
    files = {"m.toml": WALK, "log.csv": "n;z\n1;1.500\n"}
    assert "thousands or decimals" in command("track", *files, files=files).error
    assert command("track", *files, "--decimal", ".").table.x0[0] == pytest.approx(1)


def test_equal_times_are_no_motion(command):
    files = {"m.toml": WALK + "predict_first = false", "log.csv": "time,z\n5,3\n5,3\n"}
    assert command("track", *files, files=files).table.x0.tolist() == pytest.approx([1.5, 2])


def test_smoothing_follows_the_actions(command):
    files = {"m.toml": WALK.replace("[sensor]", "control = 1\n[sensor]"), "log.csv": {"action": 10, "z": [11, 19, 32]}}
    table = command("track", *files, "--smooth", files=files).table
    np.testing.assert_allclose(table.x0, [10.47619, 20.190476, 31.095238], atol=1e-5)


def test_a_held_action_lasts_from_its_row_to_the_next_one_given(command, any_block_size):
    model = WALK.replace("[sensor]", "control = 1\n[sensor]") + "[columns]\nhold_action = true\n"
    files = {"m.toml": model, "log.csv": "time,action,z\n0,2,\n1,,\n2,5,\n3,,\n"}
    assert command("track", *files, files=files).table.x0.tolist() == [0, 2, 4, 9]


def test_a_smoothed_discrete_log_has_a_path_and_its_forecast_has_none(command):
    files = {"m.toml": LIGHT, "log.csv": {"action": "wait", "observation": ["bright"] * 4}}
    table = command("track", *files, "--smooth", "--forecast", 1, files=files).table
    assert table.path.fillna("").tolist() == ["on"] * 4 + [""]
    assert table.p_on[4] == pytest.approx(0.1 * table.p_off[3] + 0.8 * table.p_on[3])


def test_a_forecast_goes_on_in_dates_at_the_last_velocity(command):
    log = buoy_log(5).assign(time=pd.date_range("2024-02-28 23:59:50", periods=5, freq="2s"))
    files = {"m.toml": BUOY, "log.csv": log}
    table = command("track", *files, "--forecast", 2, "--forecast-step", 10, files=files).table
    assert table.time.tolist()[-2:] == ["2024-02-29T00:00:08", "2024-02-29T00:00:18"]
    assert table.forecast.tolist() == [0] * 5 + [1] * 2
    assert table.x[6] == pytest.approx(table.x[4] + 20 * table.vx[4])


def two_sensor_log():
    log = buoy_log()
    log.loc[log.index % 3 > 0, ["east", "north"]] = np.nan
    return log.assign(speed=np.where(log.index % 2, 0.5, np.nan))


def test_sensors_read_at_their_own_rates_from_their_own_columns(command, any_block_size):
    files = {"m.toml": TWO_SENSORS, "log.csv": two_sensor_log()}
    np.testing.assert_allclose(
        command("track", *files, files=files).table[STATE], textbook(files["log.csv"]), atol=1e-9
    )


def test_a_column_may_name_each_rows_sensor(command):
    wide = two_sensor_log()
    gps = wide[["time", "east", "north"]].set_axis(["time", "a", "b"], axis=1).assign(sensor="GPS")
    long = pd.concat([gps, pd.DataFrame({"time": wide.time, "a": wide.speed, "sensor": "log"})]).sort_index(
        kind="stable"
    )
    files = {"m.toml": TWO_SENSORS, "log.csv": long}
    table = command("track", *files, "--observation", "a,b", files=files).table
    np.testing.assert_allclose(table[STATE][1::2], textbook(wide), atol=1e-9)


def test_the_library_reads_the_same_table(tmp_path):
    sensors = {"gps": bk.Sensor(np.eye(2, 4), noise_cov=4), "log": bk.Sensor([[0, 0, 1, 0]], noise_cov=0.01)}
    model, frame = bk.Model(bk.Motion.constant_velocity(2, 0.1), sensors), two_sensor_log()
    dated = frame.assign(time=pd.Timestamp("2024-01-01", tz="CET") + pd.to_timedelta(frame.time, "s")).set_index("time")
    frame.to_csv(tmp_path / "log.csv")
    for source in (frame, dated, tmp_path / "log.csv"):
        log = bk.read_log(source, model, observation={"gps": ["east", "north"], "log": "speed"})
        run = bk.KalmanFilter(model).run(bk.Gaussian(np.zeros(4), [25, 25, 1, 1]), **log)
        np.testing.assert_allclose(run.mean[np.diff(log.lines, append=-1) != 0], textbook(frame), atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_late_rows_within_the_window_give_the_sorted_logs_beliefs(command, any_block_size, seed):
    log = buoy_log(seed=seed)
    late = log.iloc[np.argsort(log.time + np.random.default_rng(seed).uniform(0, 5, len(log)))]
    files = {"m.toml": BUOY, "log.csv": late}
    np.testing.assert_allclose(
        command("track", *files, "--window", 5, files=files).table[STATE], textbook(log), atol=1e-9
    )
    assert "goes back" in command("track", *files).error
    assert "longer window" in command("track", *files, "--window", 0.3).error


@pytest.mark.parametrize("options", [[], ["--smooth"], ["--window", 2]])
def test_each_track_is_followed_as_if_it_were_alone(command, any_block_size, options):
    logs = {f"b{i}": buoy_log(rows, seed=i) for i, rows in enumerate([9, 9, 12, 15, 1, 40, 8, 10])}
    mixed = pd.concat([log.assign(buoy=name) for name, log in logs.items()]).sort_values("time", kind="stable")
    table = command(
        "track", "m.toml", "all.csv", "--track", "buoy", *options, files={"m.toml": BUOY, "all.csv": mixed}
    ).table
    for name, log in logs.items():
        alone = command("track", "m.toml", "one.csv", *options, files={"one.csv": log}).table
        np.testing.assert_allclose(table[table.track == name].drop(columns="track"), alone, atol=1e-9)
    assert "--window" in options or table.track.tolist() == mixed.buoy.tolist()


def test_the_gate_rejects_a_wild_reading_and_the_summary_names_its_line(command):
    log = buoy_log()
    log.loc[30, "north"] = 500
    outcome = command("track", "m.toml", "log.csv", files={"m.toml": BUOY, "log.csv": log})
    assert np.flatnonzero(outcome.table.rejected).tolist() == [30]
    assert "rejected by the gate: 1 (line 32)" in outcome.err


def test_a_track_that_jumps_is_found_again_and_reported(command, any_block_size):
    log = buoy_log(120)
    log.loc[30:, "north"] += 5000
    outcome = command("track", "m.toml", "log.csv", files={"m.toml": BUOY, "log.csv": log})
    assert "track was lost" in outcome.err
    assert abs(outcome.table.y.iloc[-1] - log.north.iloc[-1]) < 10


def test_modes_switch_when_the_target_turns(command):
    mode = '[modes.{}]\nkind = "constant_velocity"\ndimensions = 2\nnoise_density = {}\n'
    model = "switching = [[0.97, 0.03], [0.1, 0.9]]\n" + mode.format("straight", 1e-3) + mode.format("turning", 20)
    time = np.arange(60.0)
    log = {"time": time, "east": 10 * np.minimum(time, 30), "north": 10 * np.maximum(time - 30, 0)}
    files = {"m.toml": model + BUOY[BUOY.index("[sensor]") :].replace("gate = 0.9999", ""), "log.csv": log}
    table = command("track", *files, files=files).table
    assert table.p_turning[[25, 55]].max() < 0.1 < 0.9 < table.p_turning[31:34].max()


PYTHON = """
import numpy as np
import beliefkit as bk

def sight(x, beacon):
    return np.hypot(*(beacon - x))

print("loading")
model = bk.Model(bk.Motion(np.eye(2), noise_cov=1e-4), bk.Sensor(sight, noise_cov=0.01))
belief = bk.Gaussian([1, 1], 1)
columns = {"observation": "range", "inputs": {"beacon": ["bx", "by"]}}
"""


@pytest.mark.parametrize("options", [[], ["--iterations", 5], ["--particles", 2000, "--resampling", "residual"]])
def test_a_python_model_takes_its_inputs_from_columns(command, options):
    beacons = np.tile([[10, 0], [0, 10], [-10, -10]], (10, 1))
    log = {"bx": beacons[:, 0], "by": beacons[:, 1], "range": np.hypot(*(beacons - [2, 0.5]).T)}
    table = command("track", "m.py", "log.csv", *options, files={"m.py": PYTHON, "log.csv": log}).table
    np.testing.assert_allclose(table[["x0", "x1"]].iloc[-1], [2, 0.5], atol=0.03)


@pytest.mark.parametrize("options", [[], ["--particles", 200], ["--particles", 200, "--track", "id"]])
def test_a_resumed_log_goes_on_exactly(command, options):
    log = buoy_log().assign(id=[*"ab" * 20, *"abcd" * 5])
    files = {"m.toml": BUOY, "all.csv": log, "a.csv": log[:25], "b.csv": log[25:]}
    whole = command("track", "m.toml", "all.csv", *options, files=files).out.splitlines()
    assert len(whole) == 61
    command("track", "m.toml", "a.csv", "--save", "state.bk", *options, "--forecast", 3)
    assert command("track", "m.toml", "b.csv", "--resume", "state.bk", *options).out.splitlines()[1:] == whole[26:]
    assert "goes back" in command("track", "m.toml", "a.csv", "--resume", "state.bk", *options).error


def test_a_saved_state_is_refused_by_another_kind_of_job(command):
    files = {"m.toml": WALK, "log.csv": {"id": ["a"], "z": 1}}
    assert command("track", *files, "--save", "state.bk", files=files).status == 0
    assert "must have tracks" in command("track", *files, "--resume", "state.bk", "--track", "id").error
    assert "with the filter KalmanFilter" in command("track", *files, "--resume", "state.bk", "--particles", 9).error


def test_particles_follow_a_discrete_model(command):
    log = "action,observation\ntoggle,bright\nwait,bright\ntoggle,dark\n"
    table = command("track", "m.toml", "--particles", 20_000, files={"m.toml": LIGHT}, stdin=log).table
    np.testing.assert_allclose(table.p_off, [6 / 17, 0.257336, 0.666579], atol=0.02)


def test_a_differential_equation_gets_the_time_and_a_default_dt_gives_way(command):
    model = "import beliefkit as bk\nmodel = bk.Model({}, bk.Sensor(1, noise_cov=1))\nbelief = bk.Gaussian([0], 0)\n"
    files = {
        "m.py": model.format("bk.Motion.from_ode(lambda x, t: 0 * x + 2 * t)"),
        "log.csv": "time,observation\n1,\n3,\n",
    }
    assert command("track", *files, files=files).table.x0.tolist() == pytest.approx([0, 8])
    files["m.py"] = model.format("bk.Motion(lambda x, dt=1: x + dt)")
    assert command("track", *files, files=files).table.x0.tolist() == [0, 2]


@pytest.mark.parametrize("options", [[], ["--window", 5]])
def test_memory_does_not_grow_with_the_log(command, monkeypatch, options):
    monkeypatch.setattr("beliefkit.io.tables.delimited.BLOCK_BYTES", 1 << 16)
    command(
        "track",
        "m.toml",
        "a.csv",
        files={"m.toml": BUOY, "a.csv": buoy_log(5), "b.csv": buoy_log(6000), "c.csv": buoy_log(60_000)},
    )
    peaks = []
    for log in ("b.csv", "c.csv"):
        tracemalloc.start()
        assert command("track", "m.toml", log, "-o", "out.csv", *options).status == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_the_check_names_the_noise_at_fault(command):
    files = {"m.toml": BUOY.replace("noise_cov = 4", "noise_cov = 400"), "log.csv": buoy_log(500)}
    assert "sensor noise looks too large" in command("track", *files, "--check", files=files).err


def test_names_from_the_log_stay_text_in_a_spreadsheet(command):
    files = {"m.toml": WALK, "log.csv": {"id": ["=1+2", "-7", "@a"], "z": 1}}
    assert command("track", *files, "--track", "id", files=files).table.track.tolist() == ["'=1+2", "-7", "'@a"]


@pytest.mark.parametrize(
    ("model", "log", "message"),
    [
        (WALK, "z\n1\noops\n", "log.csv, line 3: z is 'oops'"),
        (WALK, "time,z\n2,1\n1,1\n", "log.csv, line 3: the time goes back by 1, from 2 to 1"),
        (WALK, "time,z\n2,1\n,1\n", "log.csv, line 3: time is ''"),
        (BUOY, "east,north\n1,2\n", "log.csv: the model needs each row's time"),
        (LIGHT, "action,observation\nwait,dark\n,dark\n", "log.csv, line 3: action"),
        (LIGHT, "action,observation\nwait,dim\n", "log.csv, line 2: observation is 'dim'"),
        (
            'observations = ["a", "b"]\ntransition = [[1]]\nobservation = [[1, 0]]',
            "observation\na\nb\n",
            "log.csv, line 3: observation 'b' is impossible",
        ),
        (WALK.replace("[sensor]", "control = 1\n[sensor]"), "action,z\n1,1\n,1\n", "log.csv, line 3: action"),
        (
            WALK.replace("columns", "colums"),
            "z\n1\n",
            "m.toml: sensor.colums: is not a key that belongs here. Is it 'columns'?",
        ),
        (WALK.replace("noise_cov = 1", "noise_cov = -1"), "z\n1\n", "m.toml: motion.noise_cov"),
        (WALK.replace("cov = 1", 'cov = "1"'), "z\n1\n", "m.toml: motion.noise_cov: expected numbers"),
        (WALK.replace("mean = 0", "mean = [0, 0]"), "z\n1\n", "m.toml: start.mean"),
        (WALK + "oops", "z\n1\n", "m.toml: this is not valid TOML"),
        (LIGHT.replace("0.9, 0.1", "0.8, 0.1"), "z\n1\n", "m.toml: transition['wait']: row 0"),
    ],
)
def test_bad_input_gives_one_line_and_leaves_the_old_output_whole(command, model, log, message):
    outcome = command(
        "track", "m.toml", "log.csv", "-o", "out.csv", files={"m.toml": model, "log.csv": log, "out.csv": "old"}
    )
    assert message in outcome.error
    assert Path("out.csv").read_text() == "old"
    assert sorted(os.listdir()) == ["log.csv", "m.toml", "out.csv"]


def test_other_mistakes_give_one_line(command):
    files = {"m.toml": WALK, "log.csv": "z\n1\n", "m.py": "x = 1\ny = z\n"}
    assert "m.py, line 2: NameError" in command("track", "m.py", "log.csv", files=files).error
    assert "nowhere.csv: No such file" in command("track", "m.toml", "nowhere.csv").error
    assert "The model comes first" in command("track", "log.csv", "m.toml").error
    assert "would write over" in command("track", "m.toml", "log.csv", "-o", "log.csv").error
    assert "not a file from" in command("track", "m.toml", "log.csv", "--resume", "m.toml").error
    assert "none of 'discrete'" in command("track", "m.toml", "log.csv", "--filter", "best").error


@pytest.fixture
def live(tmp_path):
    (tmp_path / "m.toml").write_text(WALK)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-m", "beliefkit", "track", "m.toml"], cwd=tmp_path, bufsize=0, **pipes
    ) as process:
        process.stdin.write(b"z\n3\n")
        assert process.stdout.readline().startswith(b"x0,")
        assert float(process.stdout.readline().split(b",")[0]) == pytest.approx(2)
        yield process
        process.kill()


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_a_pipe_is_answered_row_by_row_and_ctrl_c_ends_it_quietly(live):
    live.stdin.write(b"2\n")
    assert float(live.stdout.readline().split(b",")[0]) == pytest.approx(2)
    live.send_signal(signal.SIGINT)
    assert live.wait(30) == 130
    assert live.stderr.read().strip() == b""


def test_a_closed_pipe_ends_it_quietly(live):
    live.stdout.close()
    live.stdin.write(b"2\n")
    assert live.wait(30) == 141
    assert live.stderr.read() == b""


def test_start_up_imports_nothing_heavy():
    code = "import sys, beliefkit.cli.app; print(*{'numpy', 'numba', 'pandas', 'polars', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""


def test_an_output_never_replaces_the_state_that_is_resumed(command):
    files = {"m.toml": WALK, "log.csv": {"z": [1]}}
    assert len(command("track", *files, "--save", "state.bk", "-o", "-", files=files).table) == 1
    assert "would write over" in command("track", *files, "--resume", "state.bk", "-o", "state.bk").error
    assert command("track", *files, "--resume", "state.bk", "--save", "state.bk").status == 0


def test_a_spreadsheets_day_numbers_are_not_silently_taken_for_seconds(command):
    log = buoy_log(20).assign(time=45363 + np.arange(20) / 144)
    files = {"m.toml": BUOY, "days.csv": log, "seconds.csv": log.assign(time=45363 + np.arange(20) / 100)}
    assert "--time-unit d" in command("track", "m.toml", "days.csv", files=files).err
    assert "warning" not in command("track", "m.toml", "days.csv", "--time-unit", "d").err
    assert "warning" not in command("track", "m.toml", "seconds.csv").err
