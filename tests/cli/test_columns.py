"""How `track` finds a log's columns when it is not told them all."""

import numpy as np
import pandas as pd
import pytest


def blind(motion):
    """A model file whose sensor says next to nothing, so that the mean follows the motion alone."""
    return (
        "import beliefkit as bk\n"
        f"model = bk.Model(bk.Motion(lambda {motion}, noise_cov=1), bk.Sensor(1, noise_cov=1e30))\n"
        "start = bk.Gaussian([0], 1)\n"
    )


@pytest.mark.parametrize(
    ("motion", "columns", "options"),
    [
        ("x, u: x + u", {"u": [2, 3]}, []),
        ("x, u=0: x + u", {"action": [2, 3]}, []),
        ("x, wind=0: x + wind", {"wind": [2, 3]}, []),
        ("x, dt: x + dt", {"dt": [2, 3]}, []),
        ("x, dt=1: x + dt", {"dt": [2, 3]}, []),
        ("x, dt=1: x + dt", {"gap": [2, 3]}, ["--input", "dt=gap"]),
        ("x, push: x + push[0] - push[1]", {"a": [3, 4], "b": 1}, ["--input", "push=a,b"]),
    ],
)
def test_an_input_in_the_log_reaches_the_model(command, motion, columns, options):
    files = {"m.py": blind(motion), "log.csv": {**columns, "observation": 0}}
    assert command("track", *files, *options, files=files).table.x0.tolist() == pytest.approx([2, 5])


def test_a_missing_or_unknown_input_says_what_to_do(command):
    files = {"m.py": blind("x, push: x + push"), "log.csv": {"a": [1], "observation": 0}}
    assert "--input" in command("track", *files, files=files).error
    assert "no input called 'shove'" in command("track", *files, "--input", "shove=a").error
    assert "such as landmark=" in command("track", *files, "--input", "a").error


def test_times_of_day_go_on_past_midnight_with_late_rows_and_a_resume(command):
    files = {
        "m.py": blind("x, dt: x + dt"),
        "a.csv": {"time": ["23:59:50", "00:00:02", "23:59:58"], "observation": 0},
        "b.csv": {"time": ["00:00:10"], "observation": 0},
    }
    table = command("track", "m.py", "a.csv", "--window", 5, "--save", "state.bk", files=files).table
    assert table.x0.tolist() == pytest.approx([0, 8, 12])
    assert command("track", "m.py", "b.csv", "--resume", "state.bk").table.x0.tolist() == pytest.approx([20])


def test_a_column_of_durations_is_not_joined_to_the_date(command):
    log = {"date": ["2025-03-14", "2025-03-15"], "lap": ["06:45", "07:10"], "observation": 0}
    files = {"m.py": blind("x, dt: x + dt"), "log.csv": log}
    assert command("track", *files, files=files).table.x0.tolist() == pytest.approx([0, 86400])


def test_mixed_tracks_and_a_coarse_clock_are_pointed_out(command):
    log = pd.DataFrame({"time": np.arange(40) // 2, "vehicle_id": [*"ab" * 20], "observation": 0})
    files = {"m.py": blind("x, dt: x + dt"), "named.csv": log, "bare.csv": log.drop(columns="vehicle_id")}
    assert "'vehicle_id' tells tracks apart" in command("track", "m.py", "named.csv", files=files).err
    assert "20 of 40 readings have the time of the one before" in command("track", "m.py", "bare.csv").err
    assert "warning" not in command("track", "m.py", "named.csv", "--track", "vehicle_id").err
    assert "warning" not in command("track", "m.py", "bare.csv", "--dt", 0.5).err
