from datetime import datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import beliefkit as bk
from beliefkit.errors import FormatError
from beliefkit.io.tables import parquet

pytestmark = pytest.mark.portability
NAN = np.nan


@pytest.fixture
def write(tmp_path):
    def write(name="a[1].parquet", **columns):
        with open(tmp_path / name, "wb") as stream:
            pl.DataFrame(columns).write_parquet(stream)
        return tmp_path / name

    return write


def test_structs_lists_nulls_and_categories(write, read):
    path = write(
        time=[0, 1],
        pose=[{"at": [{"x": 1.0}]}, None],
        ranges=[[2, 3], [4]],
        fixed=pl.Series([[5, 6], [7, 8]], dtype=pl.Array(pl.Int8, 2)),
        level=pl.Series(["9.5", "10"], dtype=pl.Categorical),
        exact=[Decimal("0.25"), None],
        image=[b"\xff", b""],
    )
    _, values = read(path, "pose.at[0].x", "ranges[1]", "fixed[1]", "level", "exact")
    assert_array_equal(values, [[1, 3, 6, 9.5, 0.25], [NAN, NAN, 8, 10, NAN]])
    with pytest.raises(FormatError, match=r"no column is called 'ranges'.*'pose.at\[i\]', 'ranges\[i\]'"):
        read(path, "ranges")


@pytest.mark.parametrize(
    "times",
    [
        pl.Series([datetime(2024, 3, 31, 1, 59, 59), datetime(2024, 3, 31, 3, 0, 0, 500_000)]).dt.replace_time_zone(
            "Europe/Berlin"
        ),
        pl.Series([timedelta(0), timedelta(seconds=1.5)]).dt.cast_time_unit("ms"),
        [time(23, 59, 59), time(0, 0, 0, 500_000)],
        ["2024-01-31T00:00:00Z", "2024-01-31T01:00:01.5+01:00"],
    ],
)
def test_every_type_of_time_gives_seconds(write, times):
    model = bk.Model(bk.Motion.random_walk(1, 1.0), bk.Sensor(1, noise_cov=1))
    assert list(bk.read_log(write(time=times, observation=[1, 2]), model)["dt"]) == [0, 1.5]


def test_the_command_gives_what_it_gives_for_csv(write, command, monkeypatch):
    monkeypatch.setattr(parquet, "_BLOCK_CELLS", 20)
    nanoseconds, names = 1_700_000_000 * 10**9 + np.arange(20) * 10**9, pl.Series(["a", "b"] * 10, dtype=pl.Categorical)
    path = write("fleet.dat", timestamp=nanoseconds, lat=50 + np.arange(20) / 1e5, lon=np.full(20, 8.0), car=names)
    pl.read_parquet(path).write_csv("fleet.csv")
    from_parquet, from_csv = (command("track", "gps", log, "--track", "car").table for log in (path, "fleet.csv"))
    assert from_parquet.equals(from_csv) and len(from_csv) == 20


def test_a_folder_is_one_series(write, read):
    write("b.parquet", time=[0], x=[1])
    assert_array_equal(read(write("a.parquet", time=[5], x=[2]).parent, "x")[1].ravel(), [1, 2])


def test_errors_name_the_file_and_the_row(write, command):
    path = write(time=[0, 1], lat=[1.0, 91.0], lon=[1.0, 1.0])
    assert f"{path}, row 2: the fix is" in command("track", "gps", path).error
    path.write_bytes(path.read_bytes()[:-9])
    assert f"{path}: is damaged, cut short or not Parquet" in command("track", "gps", path).error
    assert "there are no rows" in command("track", "gps", write(lat=pl.Series([], dtype=float))).error
