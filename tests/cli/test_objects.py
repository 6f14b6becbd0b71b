import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import beliefkit as bk

TOML = """
[motion]
kind = "constant_velocity"
dimensions = 2
noise_density = 0.01
[sensor]
sees = ["x", "y"]
noise_cov = 0.25
columns = ["x", "y"]
[start]
mean = 0
cov = 1
[objects]
detection = 0.95
"""
PYTHON = """
import numpy as np
import beliefkit as bk
model = bk.Model(bk.Motion.constant_velocity(2, 0.01), bk.Sensor(np.eye(2, 4), noise_cov=0.25))
tracker = bk.MultiTracker(bk.KalmanFilter(model), lambda z: bk.Gaussian([*z, 0, 0], [0.25, 0.25, 1, 1]), 0.95)
columns = {"observation": ["x", "y"]}
"""
RNG = np.random.default_rng(0)
FRAMES = [
    np.vstack([RNG.normal([[10 + t, 20], [70, 80 - t]], 0.5), RNG.uniform(0, 100, (RNG.poisson(2), 2))]).round(3)
    for t in range(30)
]


def log_of(frames, column="time", step=1.0):
    rows = [(step * t, *z) for t, frame in enumerate(frames) for z in frame]
    return pd.DataFrame(rows, columns=[column, "x", "y"])


def expected(frames, dt=1.0):
    exec(PYTHON, names := {})
    return names["tracker"].run(None, frames, dt=dt).to_frame().reset_index()


def assert_matches(table, wanted, step=1.0):
    columns = ["id", "x", "y", "vx", "x_std", "existence"]
    np.testing.assert_allclose(table[columns], wanted[columns], atol=1e-9)
    np.testing.assert_allclose(table.time, step * wanted.step)


@pytest.mark.parametrize(("name", "text"), [("m.toml", TOML), ("m.py", PYTHON)], ids=["toml", "python"])
def test_the_command_gives_the_librarys_tracks_and_the_lines_that_they_took(command, name, text):
    log = log_of(FRAMES, step=0.5)
    outcome = command("track", name, "log.csv", "--report", "r.html", files={name: text, "log.csv": log})
    assert_matches(table := outcome.table, expected(FRAMES, 0.5), 0.5)
    np.testing.assert_allclose(log.loc[table.dropna().line - 2, ["x", "y"]], table.dropna()[["x", "y"]], atol=2)
    assert "frames: 30" in outcome.err and "tracks confirmed: 2" in outcome.err
    assert Path("r.html").read_text(encoding="utf-8").count("<img") == 2


@pytest.mark.parametrize("how", ["frame", "period", "blank", "dt"])
def test_frames_with_no_reading_count_as_misses(command, how):
    frames = [frame[:0] if t in (9, 10, 20) else frame for t, frame in enumerate(FRAMES)]
    written = [frame if len(frame) or how != "blank" else [[None, None]] for frame in frames]
    files = {"m.toml": TOML + "period = 1\n" * (how == "period")}
    files["log.csv"] = log_of(written, "frame" if how == "frame" else "time")
    table = command("track", "m.toml", "log.csv", *(["--dt", 0.7] if how == "dt" else []), files=files).table
    assert_matches(table, expected(frames, 0.7 if how == "dt" else 1.0))


def test_a_long_silence_ends_every_track_at_little_cost(command):
    log = pd.concat([log_of(FRAMES, "frame"), log_of(FRAMES, "frame").eval("frame = frame + 1e9")])
    table = command("track", "m.toml", "log.csv", files={"m.toml": TOML, "log.csv": log}).table
    assert set(table.id[table.time < 1e9]) == {1, 2} and set(table.id[table.time >= 1e9]) == {3, 4}


def test_a_motchallenge_file_needs_no_columns(command):
    text = TOML.replace("dimensions = 2", "dimensions = 4").replace('["x", "y"]', "[0, 1, 2, 3]", 1)
    rows = "".join(f"{t + 1},-1,{10 + t},20,30,60,0.9,-1,-1,-1\n" for t in range(12) if t != 8)
    files = {"m.toml": text.replace('columns = ["x", "y"]', ""), "det.txt": rows}
    table = command("track", "m.toml", "det.txt", files=files).table
    assert table.id.unique().tolist() == [1] and table.time[table.line.isna()].tolist() == [9]
    np.testing.assert_allclose(table.iloc[-1, 2:6].astype(float), [21, 20, 30, 60], atol=0.1)


def test_each_named_sensor_has_its_own_frames(command):
    sensors = '[sensors.near]\nsees = ["x", "y"]\nnoise_cov = 0.25\n[sensors.far]\nsees = ["x", "y"]\nnoise_cov = 1'
    text = TOML.replace('[sensor]\nsees = ["x", "y"]\nnoise_cov = 0.25\ncolumns = ["x", "y"]', sensors)
    text = text.replace("detection = 0.95", "detection = {near = 0.95, far = 0.5}")
    log = pd.concat([log_of(FRAMES).assign(sensor="near"), log_of(FRAMES)[::2].assign(sensor="far")])
    files = {"m.toml": text, "log.csv": log.sort_values("time").sample(frac=1, random_state=0).sort_values("time")}
    table = command("track", "m.toml", "log.csv", "--observation", "x,y", "--report", "r.html", files=files).table
    last = table[table.time == 29]
    assert last.sensor.tolist() == ["near", "near", "far", "far"]
    np.testing.assert_allclose(last.sort_values("x")[["x", "y"]], [[39, 20]] * 2 + [[70, 51]] * 2, atol=1.5)


def test_two_logs_with_a_saved_state_are_one(command):
    log = log_of(FRAMES)
    files = {"m.toml": TOML, "a.csv": log[log.time < 15], "b.csv": log[log.time >= 15]}
    first = command("track", "m.toml", "a.csv", "--save", "s.bk", files=files).table
    assert_matches(pd.concat([first, command("track", "m.toml", "b.csv", "--resume", "s.bk").table]), expected(FRAMES))
    assert len(bk.load("s.bk")["objects"]) == 2
    alone = {"one.toml": TOML.partition("[objects]")[0]}
    assert (
        "saved with the filter MultiTracker"
        in command("track", "one.toml", "b.csv", "--resume", "s.bk", files=alone).error
    )


def test_a_pipe_is_answered_frame_by_frame_and_keeps_what_came_before_a_bad_row(tmp_path):
    (tmp_path / "m.toml").write_text(TOML)
    lines, count = log_of(FRAMES).to_csv(index=False).splitlines(True), sum(map(len, FRAMES[:10]))
    arguments = [sys.executable, "-m", "beliefkit", "track", "m.toml", "--save", "s.bk"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(arguments, cwd=tmp_path, text=True, **pipes) as process:
        process.stdin.write("".join(lines[: count + 2]))
        process.stdin.flush()
        early = [process.stdout.readline() for _ in range(1 + len(expected(FRAMES[:10])))]
        rest, errors = process.communicate("".join(lines[count + 2 :]) + "30,oops,1\n")
    assert early[-1].startswith("9") and "oops" in errors and process.returncode == 1
    (tmp_path / "out.csv").write_text("".join(early) + rest)
    assert_matches(pd.read_csv(tmp_path / "out.csv"), expected(FRAMES))
    np.testing.assert_allclose(bk.load(tmp_path / "s.bk")["objects"].mean[:, 0], expected(FRAMES).x[-2:])


def test_a_log_of_nothing_gives_a_header_and_a_report(command):
    files = {"m.toml": TOML, "log.csv": "time,x,y\n0,,\n1,,\n"}
    table = command("track", "m.toml", "log.csv", "--report", "r.html", files=files).table
    assert not len(table) and "vx_std" in table and Path("r.html").exists()


def test_an_input_of_the_birth_is_read_and_must_hold_for_its_frame(command):
    files = {"m.py": PYTHON.replace("lambda z:", "lambda z, wind:").replace("*z, 0, 0", "*z, wind, 0")}
    files["log.csv"] = log = log_of(FRAMES).assign(wind=0.0)
    assert_matches(command("track", "m.py", "log.csv", files=files).table, expected(FRAMES))
    log.loc[1, "wind"] = 2
    assert "line 3: wind differs from line 2" in command("track", "m.py", "log.csv", files=files).error


@pytest.mark.parametrize(
    ("arguments", "change", "message"),
    [
        (["track", "--smooth"], "", "--smooth: is not for"),
        (["track", "--track", "x"], "", "track: is for labelled readings"),
        (["track", "--filter", "particle"], "", "needs Gaussian beliefs"),
        (["fit"], "", "only `track` can do"),
        (["track"], "cluter = 1", "m.toml: objects.cluter: is not a key that belongs here. Is it 'clutter'?"),
        (["track"], "survival = 2", "m.toml: objects.survival: expected a number from 0 to 1"),
        (["track"], "period = 0", "period: expected a length of time"),
    ],
)
def test_what_cannot_be_done_gets_one_line(command, arguments, change, message):
    files = {"m.toml": TOML + change, "log.csv": log_of(FRAMES)}
    assert message in command(arguments[0], "m.toml", "log.csv", *arguments[1:], files=files).error


def test_a_log_needs_its_frames_told_apart_and_in_order(command):
    files = {"m.toml": TOML, "a.csv": log_of(FRAMES, "scan"), "b.csv": log_of(FRAMES)[::-1]}
    assert "is called 'time' or 'frame'" in command("track", "m.toml", "a.csv", files=files).error
    assert "the time goes back" in command("track", "m.toml", "b.csv").error
