"""The topics in which ROS and PX4 keep a satellite fix, an IMU's readings and a magnetometer's."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True)
class Usual:
    """Columns that a kind of message gives. A field that a message lacks is null.

    Attributes:
        sensor: What it measures. One topic is read for each sensor.
        kinds: The types of message, without their package, case or underscores.
        columns: Each column, from the message's fields.
        has_fix: Which messages to keep, for a receiver that also writes when it has no fix.
        proof: A field that the message must have, where only some versions of its type do.
    """

    sensor: str
    kinds: tuple[str, ...]
    columns: Mapping[str, pl.Expr]
    has_fix: pl.Expr | None = None
    proof: str | None = None

    def takes(self, kind: str) -> bool:
        return kind.replace(".", "/").rpartition("/")[2].replace("_", "").lower() in self.kinds


def _number(field: str) -> pl.Expr:
    return pl.col(field).cast(pl.Float64)


def _axes(column: str, fields: str, axes: str = "xyz") -> dict[str, pl.Expr]:
    return {f"{column}_{name}": _number(fields.format(axis)) for name, axis in zip("xyz", axes, strict=True)}


def _ros_axes(column: str, vector: str) -> dict[str, pl.Expr]:
    """A covariance that starts with -1 says that there is no such reading."""
    measured = _number(f"{vector}_covariance[0]").ne_missing(-1)
    return {name: pl.when(measured).then(value) for name, value in _axes(column, vector + ".{}").items()}


_ROS_VARIANCE = (_number("position_covariance[0]") + _number("position_covariance[4]")) / 2
_ROS_FIX = {
    **{name: _number(name) for name in ("latitude", "longitude", "altitude")},
    "fix_std": pl.when(_number("position_covariance_type") > 0, _ROS_VARIANCE > 0).then(_ROS_VARIANCE.sqrt()),
}
_PX4_FIX = {  # PX4 before 1.15 wrote integers.
    "latitude": pl.coalesce(_number("latitude_deg"), _number("lat") / 1e7),
    "longitude": pl.coalesce(_number("longitude_deg"), _number("lon") / 1e7),
    "altitude": pl.coalesce(_number("altitude_msl_m"), _number("alt") / 1e3),
    "fix_std": pl.when(_number("eph") > 0).then(_number("eph")),
}
_PX4_IMU = _axes("gyro", "gyro_rad[{}]", "012") | _axes("accel", "accelerometer_m_s2[{}]", "012")
_PX4_FIELD = _axes("mag", "magnetometer_ga[{}]", "012")
# Until 1.8 the field was part of each IMU message, and was repeated until the next reading.
_IS_NEW_FIELD = pl.any_horizontal(value.ne_missing(value.shift()) for value in _PX4_FIELD.values())
_OLD_PX4_FIELD = {name: pl.when(_IS_NEW_FIELD).then(value) for name, value in _PX4_FIELD.items()}

# For each sensor, in order of preference. PX4's `vehicle_` topics are calibrated, and logged at the full rate.
USUAL = (
    Usual("fix", ("navsatfix", "gpsfix", "locationfix"), _ROS_FIX, _number("status.status").fill_null(0) >= 0),
    Usual("fix", ("vehiclegpsposition",), _PX4_FIX, _number("fix_type") >= 2),
    Usual("fix", ("sensorgps",), _PX4_FIX, _number("fix_type") >= 2),
    Usual("IMU", ("imu",), _ros_axes("gyro", "angular_velocity") | _ros_axes("accel", "linear_acceleration")),
    Usual("IMU", ("sensorcombined",), _PX4_IMU),
    Usual("magnetometer", ("magneticfield",), _axes("mag", "magnetic_field.{}")),
    Usual("magnetometer", ("vehiclemagnetometer",), _PX4_FIELD),
    Usual("magnetometer", ("sensorcombined",), _OLD_PX4_FIELD, proof="magnetometer_ga"),
    Usual("magnetometer", ("sensormag",), _axes("mag", "{}")),
)
