"""What the names of merged tables' columns mean: units of time, and which table is meant."""

import pytest
from numpy.testing import assert_allclose

import beliefkit as bk

MOTION = bk.Motion.constant_velocity(1, 1)
ONE = bk.Model(MOTION, bk.Sensor([[1, 0]], 1))
TWO = bk.Model(MOTION, {"a": ONE.sensor, "b": bk.Sensor([[0, 1]], 1)})


def gaps(first, second, **options):
    tables = [{**first, "x": [0, 1]}, {**second, "v": [1, 1]}]
    return bk.read_log(tables, TWO, observation={"a": "x", "b": "v"}, **options)["dt"]


def test_a_named_unit_gives_the_same_dt_alone_and_merged():
    for unit, scale in ((None, 1), ("ms", 1e-3)):
        table = {"time_ms": [0, 400, 800, 1000], "x": [0] * 4}
        alone = bk.read_log(table, ONE, observation="x", time="time_ms", time_unit=unit)["dt"]
        assert_allclose(alone / scale, [0, 400, 400, 200])
        assert_allclose(gaps({"time_ms": [0, 1000]}, {"time_ms": [400, 800]}, time_unit=unit), alone)


@pytest.mark.parametrize(("other", "unit"), [({"time": [0, 1]}, "s"), ({"time_us": [0, 10**6]}, "us")])
def test_mixed_units_are_refused_with_a_cure_that_gives_seconds(other, unit):
    with pytest.raises(bk.FormatError, match=f"unit of dt is unclear.* to '{unit}'"):
        gaps(other, {"time_ms": [400, 800]})
    assert_allclose(gaps(other, {"time_ms": [400, 800]}, time_unit=unit), [0, 0.4, 0.4, 0.2])


def test_time_unit_does_not_override_a_name():
    assert_allclose(gaps({"time": [0, 1000]}, {"time_s": [0.4, 0.8]}, time_unit="ms"), [0, 0.4, 0.4, 0.2])
    with pytest.raises(bk.FormatError, match="counts ms, but the time unit is 'us'"):
        gaps({"time_ms": [0, 1000]}, {"time_ms": [400, 800]}, time_unit="us")


def test_a_name_in_two_different_tables_is_ambiguous_but_pieces_join():
    gps, odom = {"time": [0], "x": [1000], "sats": [8]}, {"time": [1], "x": [1], "v": [1]}
    with pytest.raises(bk.FormatError, match=r"'gps\.x', 'odom\.x'"):
        bk.read_log({"gps": gps, "odom": odom}, ONE, observation="x")
    later = {"sats": [7], "time": [1], "X": [1001]}
    assert bk.read_log([gps, later], ONE, observation="x")["observations"].ravel().tolist() == [1000, 1001]
