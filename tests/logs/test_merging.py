import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import beliefkit as bk
from beliefkit.errors import FormatError

pytestmark = pytest.mark.portability
NAN = np.nan


@pytest.fixture
def files(tmp_path):
    def write(**texts):
        for name, text in texts.items():
            (tmp_path / f"{name}.csv").write_text(text)
        return [tmp_path / f"{name}.csv" for name in texts]

    return write


@pytest.mark.parametrize("seed", range(5))
def test_merging_is_an_outer_join_on_time(read, seed):
    rng = np.random.default_rng(seed)
    times = [np.sort(rng.choice(40, rng.integers(1, 30), replace=False)) / 10 for _ in "abc"]
    tables = [pd.DataFrame({"time": t, name: rng.normal(size=len(t))}) for t, name in zip(times, "abc", strict=True)]
    joined = pd.concat([table.set_index("time") for table in tables], axis=1).sort_index()
    merged_times, values = read(tables, *"abc")
    assert_array_equal(merged_times, joined.index)
    assert_array_equal(values, joined)


def test_repeated_times_lose_no_row(read):
    _, values = read([{"time": [1, 1, 1], "a": [1, 2, 3]}, {"time": [1, 1], "b": [4, 5]}], "a", "b")
    assert_array_equal(values, [[1, 4], [2, 5], [3, NAN]])


def test_each_table_has_its_own_spelling_of_time(read, files):
    paths = files(
        a="when,a\n2023-11-14T23:13:20+01:00,1\n",
        b="time_ms,b\n1700000000500,2\n",
        c="stamp,c\n1700000001000000000,3\n",
    )
    times, values = read(paths, *"abc", time="stamp", time_unit="ns")
    assert_array_equal(times, [1_700_000_000, 1_700_000_000.5, 1_700_000_001])
    assert_array_equal(np.diag(values), [1, 2, 3])
    assert_array_equal(read(paths[::2], *"ac", time="stamp")[0], times[::2])
    times, _ = read(files(a="time,a\n23:59:59,1\n00:00:01,1\n", b="time,b\n23:59:59.5,2\n"), "a", "b")
    assert_array_equal(np.diff(times) / np.timedelta64(1, "s"), [0.5, 1.5])


def test_a_label_tells_equal_names_apart(read, files):
    paths = files(gps="time,x\n0,1\n", odometry="time,x,v\n1,2,3\n")
    assert_array_equal(read(paths, "gps.x", "odometry.x")[1], [[1, NAN], [NAN, 2]])
    assert_array_equal(read({"p": paths[0], "q": pd.read_csv(paths[1])}, "q.x", "p.x")[1], [[NAN, 1], [2, NAN]])
    with pytest.raises(FormatError, match="several tables have the column 'x'. Say which: 'gps.x', 'odometry.x'"):
        read(paths, "x", "v")


def test_tracks_are_kept_apart(read):
    a = {"time": [0, 1, 0, 1], "id": ["07", "07", "7", "7"], "a": [1, 2, 3, 4]}
    _, values = read([a, {"time": [1, 0.5], "id": ["07", "7"], "b": [5, 6]}], "a", "b", track="id")
    assert_array_equal(values[0], [[1, NAN], [2, 5]])
    assert_array_equal(values[1], [[3, NAN], [NAN, 6], [4, NAN]])


def test_labels_of_a_discrete_model():
    model = bk.DiscreteModel({"go": np.eye(2), "stay": np.eye(2)}, np.eye(2), observations=["dark", "bright"])
    log = bk.read_log([{"time": [0, 1], "observation": ["Dark", "bright"]}, {"t": [0, 1], "u": ["stay", "go"]}], model)
    assert list(log["observations"]) == [0, 1] and list(log["action"]) == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,b\n0,1\n3,1\n2,1\n", "b.csv, line 4: the time goes back"),
        ("time,b\n0,1\n1,oops\n", "b.csv, line 3: b is 'oops'"),
        ("time,b\n0,1\n,1\n", "b.csv, line 3: time is ''"),
        ("time,b\n1700000000,1\n", "b.csv: starts 1.7e.09 s after .*a.csv ends"),
        ("n,b\n0,1\n", "b.csv: has no time to merge by"),
        ("time,c\n0,1\n", "b.csv, line 1: there is no column called 'a' or 'b'. The columns are 'time', 'c'"),
        ("time,a\n0,1\n", "there is no column called 'b'.*a.csv has 'time', 'a'"),
    ],
)
def test_errors_name_the_file_and_its_own_line(read, files, text, message):
    with pytest.raises(FormatError, match=message):
        read(files(a="time,a\n0.5,1\n1.5,1\n", b=text), "a", "b")


def test_a_window_puts_late_rows_in_their_places(read, files):
    paths = files(a="time,a\n0.5,1\n2.5,1\n", b="time,b\n0,1\n3,1\n2,1\n")
    assert_array_equal(read(paths, "a", "b", window=2)[0], [0, 0.5, 2, 2.5, 3])


MODEL = """
[motion]
kind = "constant_velocity"
dimensions = 1
noise_density = 0.1
[sensors.gps]
sees = ["x"]
noise_cov = 4
columns = "east"
[sensors.wheel]
sees = ["vx"]
noise_cov = 0.1
columns = "speed"
[start]
mean = 0
cov = 9
"""


def test_the_command_gives_what_it_gives_for_one_file(command):
    files = {
        "m.toml": MODEL,
        "gps.csv": "A title\ntime;east\n0;0,5\n2;2,25\n",
        "wheel.csv": "t,speed\n0.5,1\n2,1.5\n",
        "all.csv": "time,east,speed\n0,0.5,\n0.5,,1\n2,2.25,1.5\n",
    }
    alone = command("track", "m.toml", "all.csv", files=files).table
    assert command("track", "m.toml", "gps.csv", "wheel.csv").table.equals(alone)
    assert command("track", "m.toml", "-", "wheel.csv", stdin=files["gps.csv"]).table.equals(alone)
    assert "would write over" in command("track", "m.toml", "gps.csv", "wheel.csv", "-o", "wheel.csv").error
