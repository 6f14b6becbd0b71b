import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from beliefkit.errors import FormatError
from beliefkit.io.recordings import ulog

pytestmark = pytest.mark.portability
NAN = np.nan


def stamps(*seconds):
    return (np.array(seconds) * 1e6).astype(np.uint64)


@pytest.fixture
def flight(shared):
    pytest.importorskip("pyulog")
    return shared.resolve() / "data/robots/logs/sample_px4_events.ulg"


def test_a_real_flight_gives_what_pyulog_reads(flight, read):
    from pyulog import ULog

    log = ULog(str(flight))
    imu, field = (log.get_dataset(name).data for name in ("sensor_combined", "vehicle_magnetometer"))
    times, values = read(flight, "gyro_y", "accel_z", "mag_x")
    has_imu, has_field = ~np.isnan(values[:, [0, 2]].T)
    assert (has_imu.sum(), has_field.sum()) == (7783, 459) and (np.diff(times) > 0).all()
    assert_array_equal(times[has_imu], imu["timestamp"] / 1e6)
    assert_array_equal(times[has_field], field["timestamp_sample"] / 1e6)
    assert_array_equal(values[has_imu, :2].T, [imu["gyro_rad[1]"], imu["accelerometer_m_s2[2]"]])
    assert_array_equal(values[has_field, 2], field["magnetometer_ga[0]"])


def test_gps_on_a_real_flight(flight, command):
    outcome = command("track", "gps", flight)
    assert "146 of 583 messages have no fix" in outcome.err and len(outcome.table) == 437
    assert_allclose(outcome.table[["latitude", "longitude"]], [[47.397742, 8.545594]] * 437, atol=2e-6, rtol=0)


def test_integer_fixes_and_second_instances(write_ulog, read, tmp_path):
    def receiver(latitude):
        degrees = {"lat": np.int32([0, latitude]), "lon": np.int32([0, -1_225_000_001])}
        return {"timestamp": stamps(1, 2), **degrees, "eph": np.float32([99, 1.5]), "fix_type": np.uint8([0, 3])}

    path = write_ulog(tmp_path / "a", {("sensor_gps", 0): receiver(374_000_001), ("sensor_gps", 1): receiver(5)})
    with pytest.warns(UserWarning) as caught:
        assert_array_equal(read(path, "latitude", "longitude", "fix_std")[1], [[37.4000001, -122.5000001, 1.5]])
        assert_array_equal(read(path, "latitude", topics="sensor_gps_1")[1], [[5e-7]])
    assert "For sensor_gps_1, give --topic" in str(caught[0].message)
    assert_array_equal(read(path, "sensor_gps.lat", "sensor_gps_1.lat")[1], [[0, 0], [374_000_001, 5]])


def test_an_old_log_repeats_the_field_which_is_read_once(write_ulog, read, tmp_path):
    vectors = {name: np.ones((3, 3), np.float32) for name in ("gyro_rad", "accelerometer_m_s2")}
    columns = {
        "timestamp": stamps(1, 2, 3),
        **vectors,
        "magnetometer_ga": np.float32([[1, 2, 3], [1, 2, 3], [1, 2, 4]]),
    }
    path = write_ulog(tmp_path / "a.ulg", {("sensor_combined", 0): columns})
    assert_array_equal(read(path, "gyro_x", "mag_x")[1], [[1, 1], [1, NAN], [1, 1]])


@pytest.mark.parametrize("cut", range(1, 21, 2))
def test_a_cut_inside_a_message_is_reported(write_ulog, read, tmp_path, cut):
    path = write_ulog(tmp_path / "a.ulg", {("t", 0): {"timestamp": stamps(1, 2, 3), "x": np.arange(3.0)}})
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.warns(UserWarning, match="is cut short"):
        assert_array_equal(read(path, "x")[1].ravel(), [0, 1])


def test_damage_is_reported_and_nothing_is_printed(write_ulog, read, tmp_path, capsys):
    path = write_ulog(tmp_path / "a.ulg", {("t", 0): {"timestamp": stamps(1, 2), "x": np.arange(2.0)}})
    path.write_bytes(path.read_bytes() + b"\x02\x00D\x09\x09")
    with pytest.warns(UserWarning, match="is damaged"):
        assert len(read(path, "x")[0]) == 2
    assert not capsys.readouterr().out


def test_limits(write_ulog, read, tmp_path, monkeypatch):
    path = write_ulog(tmp_path / "a.ulg", {("t", 0): {"timestamp": stamps(1), "abcdefghijklm": np.zeros(1)}})
    path.write_bytes(path.read_bytes().replace(b"double abcdefghijklm", b"double[65535] abcdef"))
    with pytest.raises(FormatError, match="larger than a message can be"):
        read(path, "x")
    monkeypatch.setattr(ulog, "MOST_BYTES", 10)
    with pytest.raises(FormatError, match="may be up to"):
        read(path, "x")


def test_a_binary_format_on_standard_input_is_refused(command):
    assert "Name its file" in command("track", "gps", stdin="ULog\x01 and so on").error
