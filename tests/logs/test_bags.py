import json
import sqlite3
import sys
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import beliefkit as bk
from beliefkit.errors import FormatError
from beliefkit.io.recordings.definitions import decoder
from beliefkit.io.tables import request

pytestmark = pytest.mark.portability
START, NAN = 1_700_000_000, np.nan
STORAGES = ["ros1", "ros1-bz2", "ros1-lz4", "sqlite3", "sqlite3-file", "sqlite3-message", "mcap", "mcap-storage"]


def speeds(ros, count=3, topic="/speed", shift=0.0):
    return [(topic, i + 0.25, ros.speed(i + shift, 10 + i)) for i in range(count)]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("storage", STORAGES)
def test_topics_are_merged_by_their_stamps_and_others_are_not_decoded(ros, read, tmp_path, storage):
    ros = ros(storage)
    late = [("/gps/fix", i + 1.5, ros.fix(i + 0.125, 50.0 + i, 8.0)) for i in range(2)]
    path = ros.write(tmp_path / "run", [*speeds(ros), *late, ("/camera", 1, ("sensor_msgs/msg/Image", b"no image"))])
    times, values = read(path, "/speed.vector.x", "gps/fix/latitude")
    assert_array_equal(times - START, [0, 0.125, 1, 1.125, 2])
    assert_array_equal(values, [[10, NAN], [NAN, 50], [11, NAN], [NAN, 51], [12, NAN]])
    times, _ = read(path, "/speed.vector.x", "latitude", time="received", time_unit="ns")
    assert_array_equal(times - START, [0.25, 1.25, 1.5, 2.25, 2.5])


@pytest.mark.parametrize(("storage", "ending"), [("sqlite3", "db3"), ("mcap-storage", "mcap")])
def test_a_bag_is_read_by_its_file_and_without_its_metadata(ros, read, tmp_path, storage, ending):
    ros = ros(storage)
    folder = ros.write(tmp_path / "run", speeds(ros))
    assert_array_equal(read(folder / "metadata.yaml", "vector.x")[1].ravel(), [10, 11, 12])
    (folder / "metadata.yaml").unlink()
    assert_array_equal(read(folder, "vector.x")[1].ravel(), [10, 11, 12])
    file = (folder / f"run.{ending}").rename(tmp_path / "50%25 #1.log")
    assert_array_equal(read(file, "vector.x")[1].ravel(), [10, 11, 12])


def test_a_bag_with_no_definitions_uses_those_of_ros(ros, read, tmp_path):
    ros = ros("sqlite3")
    path = ros.write(tmp_path / "run", speeds(ros)) / "run.db3"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM message_definitions")
    assert_array_equal(read(path, "vector.x")[1].ravel(), [10, 11, 12])
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE topics SET type = 'mine/msg/Speed'")
    with pytest.raises(FormatError, match="mine/msg/Speed is not one of ROS's"):
        read(path, "vector.x")


@pytest.mark.parametrize("name", ["run", "run/run.db3"])
def test_messages_still_in_the_journal_are_not_lost_in_silence(ros, read, tmp_path, name):
    ros = ros("sqlite3")
    (ros.write(tmp_path / "run", speeds(ros)) / "run.db3-wal").write_bytes(b"pages")
    with pytest.raises(FormatError, match="was not closed"):
        read(tmp_path / name, "vector.x")


def test_split_bags_are_one_series(ros, read, tmp_path):
    ros = ros("ros1")
    paths = [ros.write(tmp_path / f"part{i}", [("/v", 900 * i, ros.speed(900 * i, i))]) for i in (1, 0)]
    assert_array_equal(read(paths, "/v.vector.x")[1].ravel(), [0, 1])


@pytest.mark.parametrize(
    ("stamps", "cause"),
    [([500, 501, 502], "clocks of .* are 499.75 s apart"), ([9, 0, 1], "go back"), ([1, 1, 1], "stand still")],
)
def test_stamps_that_are_not_of_one_clock_give_way_to_the_times_of_receipt(ros, read, tmp_path, stamps, cause):
    ros = ros("mcap")
    other = [("/other", i + 0.5, ros.speed(stamp, i)) for i, stamp in enumerate(stamps)]
    path = ros.write(tmp_path / "run", speeds(ros) + other)
    with pytest.warns(UserWarning, match=cause):
        times, _ = read(path, "/speed.vector.x", "/other.vector.x")
    assert_array_equal(times - START, [0.25, 0.5, 1.25, 1.5, 2.25, 2.5])


def test_unset_stamps_and_late_messages_find_their_places(ros, read, tmp_path):
    ros = ros("mcap")
    sent = [(0.25, 0), (1.25, None), (2.25, 2), (3.25, 3), (3.5, 2.5)]
    path = ros.write(tmp_path / "run", [("/v", at, ros.speed(stamp, at)) for at, stamp in sent])
    times, values = read(path, "vector.x")
    assert_array_equal(times - START, [0, 1, 2, 2.5, 3])
    assert_array_equal(values.ravel(), [0.25, 1.25, 2.25, 3.5, 3.25])


def test_entries_of_arrays_are_columns_and_out_of_range_is_missing(ros, read, tmp_path):
    ros = ros("sqlite3")
    layout = ros.new("std_msgs/MultiArrayLayout", dim=[], data_offset=0)
    rows = [[], [1.0, 2.0], [np.inf, 4.0], [5.0]]
    arrays = [ros.new("std_msgs/Float64MultiArray", layout=layout, data=np.array(row)) for row in rows]
    path = ros.write(tmp_path / "run", [("/ranges", i, array) for i, array in enumerate(arrays)])
    assert_array_equal(read(path, "data[0]", "data[1]")[1], [[NAN, NAN], [1, 2], [NAN, 4], [5, NAN]])


def test_a_wrong_name_lists_what_is_there(ros, read, tmp_path):
    ros = ros("ros1")
    path = ros.write(tmp_path / "run", [*speeds(ros), ("/gps/fix", 0, ros.fix(0, 1.0, 2.0))])
    for columns in ({}, {"topics": "/sped"}):
        with pytest.raises(FormatError, match="The topics are /gps/fix, /speed$"):
            read(path, "/sped.vector.x", **columns)
    for name in ("/speed.vector.w", "/speed.vector", "/speed"):
        with pytest.raises(FormatError, match="/speed has no .*header.frame_id, vector.x, vector.y, vector.z$"):
            read(path, name)
    with pytest.raises(FormatError, match="no topic is of a kind known to hold the IMU"):
        read(path, "gyro_x")
    assert len(read(path, "vector.x", topics="speed")[0]) == 3


def test_an_imu_is_paired_with_the_magnetometer_in_its_namespace(ros, read, tmp_path):
    ros = ros("mcap")
    messages = [("/camera/imu", i / 2, ros.imu(i / 2, [9, 9, 9], [9, 9, 9])) for i in range(4)]
    messages += [("/imu/data", i, ros.imu(i, [1, 2, 3], [4, 5, 6])) for i in range(2)]
    messages += [("/imu/mag", t, ros.field(t, [7, 8, 9])) for t in (0, 0.5)]
    path = ros.write(tmp_path / "run", messages)
    with pytest.warns(UserWarning, match="IMU is taken from /imu/data. For /camera/imu, give --topic"):
        _, values = read(path, "gyro_z", "accel_x", "mag_y")
    assert_array_equal(values, [[3, 4, 8], [NAN, NAN, 8], [3, 4, NAN]])
    assert_array_equal(read(path, "gyro_z", topics="/camera/imu")[1].ravel(), [9] * 4)


def test_a_held_action_from_one_topic_drives_the_readings_of_another(ros, tmp_path):
    ros = ros("mcap")
    path = ros.write(tmp_path / "run", speeds(ros) + [("/place", 1.5, ros.speed(1.5, 15.5))])
    model = bk.Model(bk.Motion(lambda x, action, dt: x + action * dt, noise_cov=0), bk.Sensor(1, noise_cov=1))
    log = bk.read_log(path, model, observation="/place.vector.x", action="/speed.vector.x", hold_action=True)
    assert_allclose(bk.ExtendedKalmanFilter(model).run(bk.Gaussian([0], 1), **log).mean[:, 0], [0, 10, 15.5, 21])


def test_gps_weighs_each_fix_by_its_stated_error(ros, command, tmp_path):
    ros, rng = ros("sqlite3"), np.random.default_rng(0)
    stds = np.where(np.arange(200) // 10 % 2, 8.0, 0.05)
    errors = rng.normal(size=(200, 2)) * stds[:, None]
    degrees = (errors + np.outer(np.arange(200), [1, 0])) / [110_574.3, 111_319.5]
    messages = [("/fix", i, ros.fix(i, *degrees[i], std=stds[i])) for i in range(200)]
    messages += [("/fix", 0.5, ros.fix(0.5, 1.0, 1.0, status=-1))]
    outcome = command("track", "gps", ros.write(tmp_path / "run", messages))
    table = outcome.table
    assert len(table) == 200 and "1 of 201 messages have no fix" in outcome.err
    bare = {"time": np.arange(200), "lat": degrees[:, 0], "lon": degrees[:, 1]}
    unweighted = command("track", "gps", "bare.csv", files={"bare.csv": bare}).table
    assert np.linalg.norm(table.longitude) < np.linalg.norm(unweighted.longitude) / 2  # The truth is 0.
    assert table.position_std[stds < 1].median() < 0.1 < table.position_std[stds > 1].mean()


@pytest.mark.parametrize("version", [1, 2])
def test_mcap_from_the_ros_writers(read, tmp_path, version):
    library = pytest.importorskip(f"mcap_ros{version}.writer")
    path, definition = tmp_path / "run.mcap", "float64 INFINITE=1e999\nfloat32[2] place\nint32 from"
    with library.Writer(str(path)) as writer:
        if version == 2:
            schema = writer.register_msgdef("mine/msg/Place", definition)
            for i in range(3):
                writer.write_message("/p", schema, {"place": [i, 2 * i], "from": 7}, log_time=i * 10**9)
        else:
            from mcap_ros1._vendor.genpy import dynamic

            place = dynamic.generate_dynamic("mine/Place", definition.partition("\n")[2])["mine/Place"]
            for i in range(3):
                writer.write_message("/p", place([i, 2 * i], 7), log_time=i * 10**9)
    times, values = read(path, "/p.place[1]", "/p.from_")
    assert_array_equal(np.column_stack([times, values]), [[0, 0, 7], [1, 2, 7], [2, 4, 7]])


def test_mcap_of_protobuf(read, tmp_path):
    library = pytest.importorskip("mcap_protobuf.writer")
    from google.protobuf.duration_pb2 import Duration

    with library.Writer(str(path := tmp_path / "run.mcap")) as writer:
        for i in range(3):
            writer.write_message("/d", Duration(seconds=i), log_time=i * 10**9, publish_time=0)
    assert_array_equal(read(path, "seconds")[1].ravel(), [0, 1, 2])
    with pytest.raises(FormatError, match="Its fields are seconds, nanos"):
        read(path, "minutes")


def write_json(path, count, **options):
    library = pytest.importorskip("mcap.writer")
    with open(path, "wb") as stream:
        writer = library.Writer(stream, chunk_size=500, **options)
        writer.start()
        channel = writer.register_channel("pose", "json", 0)
        for i in range(count):
            writer.add_message(channel, i * 10**9, json.dumps({"at": [{"x": i / 2 if i % 2 else i // 2}]}).encode(), 0)
        writer.finish()
    return path


@pytest.mark.parametrize(
    "options", [{}, {"use_chunking": False}, {"use_statistics": False}, {"repeat_channels": False}]
)
def test_mcap_cut_anywhere_gives_its_first_messages_and_says_so(read, tmp_path, options):
    path = write_json(tmp_path / "run.mcap", 100, **options)
    assert_array_equal(read(path, "pose.at[0].x")[1].ravel(), np.arange(100) / 2)
    whole, counts = path.read_bytes(), []
    for size in np.linspace(len(whole) // 4, len(whole) - 1, 12, dtype=int):
        path.write_bytes(whole[:size])
        with pytest.warns(UserWarning, match="is cut short"):
            values = read(path, "pose.at[0].x")[1].ravel()
        assert_array_equal(values, np.arange(len(values)) / 2)
        counts.append(len(values))
    assert counts == sorted(counts) and counts[0] < counts[-1] == 100


@pytest.mark.parametrize(("storage", "name"), [("ros1", ""), ("sqlite3", "run.db3"), ("mcap-storage", "run.mcap")])
@pytest.mark.parametrize("kept", [0, 0.01, 0.5])
def test_a_broken_bag_gets_one_line(ros, command, tmp_path, storage, name, kept):
    ros = ros(storage)
    path = ros.write(tmp_path / "run", [("/fix", i, ros.fix(i, 1.0, 2.0)) for i in range(300)])
    (path / name).write_bytes((path / name).read_bytes()[: int(kept * (path / name).stat().st_size)])
    assert command("track", "gps", path).error.startswith(f"beliefkit: error: {path}")


def test_no_text_of_a_definition_but_plain_names_reaches_the_generated_code(ros, monkeypatch):
    decode = decoder("mine/msg/A", "string NOTE=a'); raise SystemExit\nuint8 x", "msg", ros1=True)
    assert decode(b"\x07").x == 7 and not hasattr(decode(b"\x07"), "NOTE")
    for types in ({"a/msg/B": ([], [("x = 1", (1, ("uint8", 0)))])}, {"a/msg/B()": ([], [])}):
        monkeypatch.setattr("rosbags.typesys.get_types_from_msg", lambda *_, types=types: types)
        with pytest.raises(ValueError, match="is not a name"):
            decoder("a/msg/B", "", "msg", ros1=False)


def test_a_definition_in_idl(ros):
    idl = "=" * 80 + "\nIDL: mine/msg/A\nmodule mine { module msg { struct A { octet x; }; }; };\n"
    assert decoder("mine/msg/A", idl, "idl", ros1=False)(b"\0\1\0\0\x07").x == 7


def test_too_many_messages_are_refused_before_any_is_decoded(ros, read, tmp_path, monkeypatch):
    path = ros("mcap").write(tmp_path / "run", [("/v", i, ("std_msgs/msg/Float64", b"")) for i in range(3)])
    monkeypatch.setattr(request, "MOST_ROWS_AT_ONCE", 2)
    with pytest.raises(FormatError, match="at most 2 rows"):
        read(path, "data")


@pytest.mark.parametrize("start", ["#ROSBAG V2.0\n", "ULog\x01", "SQLite format 3\0", "$GPGGA,1\n"])
def test_a_missing_library_gives_one_line_that_says_what_to_install(command, monkeypatch, start):
    for name in [name for name in sys.modules if name.startswith("rosbags")] + ["rosbags", "pyulog", "pynmeagps"]:
        monkeypatch.setitem(sys.modules, name, None)
    assert command("track", "gps", "a.log", files={"a.log": start}).error.endswith('pip install "beliefkit[logs]"')


def test_a_named_topic_comes_before_the_usual_one(ros, read, tmp_path):
    ros = ros("mcap")
    ros.store.register({"mine/msg/Place": ([], [("latitude", ros.store.fielddefs["std_msgs/msg/Float64"][1][0][1])])})
    messages = [("/imu", 0, ros.imu(0, [1, 1, 1], [1, 1, 1])), ("/gyro", 0, ros.vector([2, 2, 2]))]
    messages += [("/fix", 0, ros.fix(0, 3.0, 3.0)), ("/mine", 0, ros.new("mine/Place", latitude=4.0))]
    path = ros.write(tmp_path / "run", messages)
    assert read(path, "gyro.x")[1] == 2 and read(path, "latitude", topics="/mine")[1] == 4
    with pytest.raises(FormatError, match="no column would come from /imu"):
        read(path, "latitude", topics="/imu")


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_slow_simulator_keeps_its_own_clock(ros, read, tmp_path):
    ros = ros("mcap")
    messages = [("/a", 10 * i, ros.speed(i, 0)) for i in range(9)] + [("/b", 75, ros.speed(7.5, 0))]
    times, _ = read(ros.write(tmp_path / "run", messages), "/a.vector.x", "/b.vector.x")
    assert_array_equal(times - START, [0, 1, 2, 3, 4, 5, 6, 7, 7.5, 8])


def test_a_bag_is_merged_with_a_table(ros, read, tmp_path):
    ros = ros("ros1")
    table = {"when": ["2023-11-14T22:13:20.5Z"], "depth": [3]}
    times, values = read([ros.write(tmp_path / "run", speeds(ros, 2)), table], "/speed.vector.x", "depth", time="when")
    assert_array_equal(np.column_stack([times - START, values]), [[0, 10, NAN], [0.5, NAN, 3], [1, 11, NAN]])


def test_imu_finds_its_topics(ros, command, tmp_path):
    """A level body whose x axis points north, so its yaw from east is a right angle."""
    ros = ros("ros1")
    messages = [("/imu/data", i / 100, ros.imu(i / 100, [0, 0, 0], [0, 0, 9.81])) for i in range(300)]
    messages += [("/imu/mag", t, ros.field(t, [2e-5, 0, -4e-5])) for t in 0.005 + np.arange(30) / 10]
    last = command("track", "imu", ros.write(tmp_path / "run", messages)).table.iloc[-1]
    assert_allclose([last.roll, last.pitch, last.yaw], [0, 0, 90], atol=0.1)


@pytest.mark.parametrize("jump", [30, 10**6])
def test_stamps_that_jump_ahead_of_even_receipts_give_way_to_them(ros, read, tmp_path, jump):
    ros = ros("mcap")
    path = ros.write(tmp_path / "run", [("/v", i, ros.speed(i + jump * (i > 2), i)) for i in range(8)])
    with pytest.warns(UserWarning, match="jump .* s ahead"):
        assert_array_equal(read(path, "/v.vector.x")[0] - START, range(8))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("pace", [1, 0.01], ids=["live", "converted"])
def test_a_true_gap_in_the_stamps_is_kept(ros, read, tmp_path, pace):
    ros, stamps = ros("mcap"), [0, 1, 2, 33, 34, 35]
    received = stamps if pace == 1 else [pace * i for i in range(6)]
    path = ros.write(tmp_path / "run", [("/v", r, ros.speed(s, 0)) for r, s in zip(received, stamps, strict=True)])
    assert_array_equal(read(path, "/v.vector.x")[0] - START, stamps)
