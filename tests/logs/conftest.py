"""Logs written by the formats' own libraries."""

import runpy
import struct
from pathlib import Path

import numpy as np
import pytest

import beliefkit as bk

command = runpy.run_path(str(Path(__file__).parents[1] / "cli" / "conftest.py"))["command"]

START = 1_700_000_000 * 10**9


class Ros:
    """Messages and bags. Times are in seconds after `START`."""

    def __init__(self, storage):
        from rosbags.typesys import Stores, get_typestore

        self.storage, self.ros1 = storage, storage.startswith("ros1")
        self.store = get_typestore(Stores.ROS1_NOETIC if self.ros1 else Stores.ROS2_JAZZY)

    def new(self, kind, **fields):
        return self.store.types[kind.replace("/", "/msg/")](**fields)

    def header(self, seconds):
        sec, nanosec = (0, 0) if seconds is None else divmod(START + round(seconds * 1e9), 10**9)
        stamp = self.new("builtin_interfaces/Time", sec=sec, nanosec=nanosec)
        return self.new("std_msgs/Header", stamp=stamp, frame_id="base", **({"seq": 0} if self.ros1 else {}))

    def vector(self, values):
        return self.new("geometry_msgs/Vector3", **dict(zip("xyz", map(float, values), strict=True)))

    def speed(self, seconds, x):
        return self.new("geometry_msgs/Vector3Stamped", header=self.header(seconds), vector=self.vector([x, 0, 0]))

    def fix(self, seconds, latitude, longitude, std=None, status=0):
        return self.new(
            "sensor_msgs/NavSatFix",
            header=self.header(seconds),
            status=self.new("sensor_msgs/NavSatStatus", status=status, service=1),
            latitude=latitude,
            longitude=longitude,
            altitude=0.0,
            position_covariance=np.eye(3).ravel() * (std or 0) ** 2,
            position_covariance_type=2 if std else 0,
        )

    def imu(self, seconds, gyro, accel):
        return self.new(
            "sensor_msgs/Imu",
            header=self.header(seconds),
            orientation=self.new("geometry_msgs/Quaternion", x=0.0, y=0.0, z=0.0, w=1.0),
            angular_velocity=self.vector(gyro),
            linear_acceleration=self.vector(accel),
            **{
                f"{name}_covariance": np.zeros(9) for name in ("orientation", "angular_velocity", "linear_acceleration")
            },
        )

    def field(self, seconds, values):
        fields = {"magnetic_field": self.vector(values), "magnetic_field_covariance": np.zeros(9)}
        return self.new("sensor_msgs/MagneticField", header=self.header(seconds), **fields)

    def write(self, path, messages):
        """Each message is a topic, a time of receipt, and a message or else a type and its bytes."""
        from rosbags import rosbag1, rosbag2

        if self.ros1:
            writer = rosbag1.Writer(path := path.with_suffix(".bag"))
            if self.storage != "ros1":
                writer.set_compression(writer.CompressionFormat[self.storage[5:].upper()])
        else:
            plugin, _, mode = self.storage.upper().partition("-")
            writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[plugin])
            if mode:
                writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
        serialize, connections = self.store.serialize_ros1 if self.ros1 else self.store.serialize_cdr, {}
        with writer:
            for topic, seconds, message in sorted(messages, key=lambda entry: entry[1]):
                raw = isinstance(message, tuple)
                kind, data = message if raw else (message.__msgtype__, serialize(message, message.__msgtype__))
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=self.store)
                writer.write(connections[topic], START + round(seconds * 1e9), data)
        return path


@pytest.fixture
def ros():
    pytest.importorskip("rosbags")
    return Ros


@pytest.fixture
def write_ulog():
    """pyulog writes only what it has read, so this follows the format's specification."""
    pytest.importorskip("pyulog")
    types = {"uint64": "uint64_t", "int32": "int32_t", "uint8": "uint8_t", "float32": "float", "float64": "double"}

    def message(kind, payload):
        return struct.pack("<HB", len(payload), ord(kind)) + payload

    def write(path, topics):
        """`topics` maps a name and an instance to columns, of which an array field has two dimensions."""
        formats, data = {}, b""
        for key, ((name, instance), columns) in enumerate(topics.items()):
            sizes = {field: f"[{values.shape[1]}]" if values.ndim > 1 else "" for field, values in columns.items()}
            fields = "".join(f"{types[columns[field].dtype.name]}{size} {field};" for field, size in sizes.items())
            formats[name] = message("F", f"{name}:{fields}".encode())
            data += message("A", struct.pack("<BH", instance, key) + name.encode())
            for row in zip(*columns.values(), strict=True):
                data += message("D", struct.pack("<H", key) + b"".join(cell.tobytes() for cell in row))
        path.write_bytes(b"ULog\x01\x12\x35\x01" + bytes(8) + b"".join(formats.values()) + data)
        return path

    return write


@pytest.fixture
def read():
    """The times, and the readings in some columns, as `read_log` gives them."""

    def read(source, *names, **columns):
        model = bk.Model(bk.Motion.random_walk(len(names), 1.0), bk.Sensor(np.eye(len(names)), noise_cov=1))
        log = bk.read_log(source, model, observation=list(names), **columns)
        return log.times, log["observations"]

    return read
