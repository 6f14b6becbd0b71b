"""Telling an IMU's units from its samples."""

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.models.imu.equations import GRAVITY
from beliefkit.models.imu.signals import Signal

GYRO_UNITS = {"rad/s": 1.0, "deg/s": np.pi / 180}
ACCEL_UNITS = {"m/s2": 1.0, "g": 9.80665}

_FASTEST_RATE = 40.0  # rad/s, just past the widest usual range of 2,000 deg/s.
_BASELINE, _CLEAR_TURN = 0.5, 0.1  # In so many seconds, a turn of so many radians is more than bias.
_MOST_NOISE = 0.03  # rad/s between samples, beside a quiet accelerometer.


def accel_unit(accel: Signal) -> str:
    """The unit in which the gentler samples are about as large as gravity."""
    length = np.quantile(np.linalg.norm(accel.held[accel.fresh], axis=1), 0.25)
    for name, scale in ACCEL_UNITS.items():
        if 0.4 < length * scale / GRAVITY <= 3.9:
            return name
    raise ModelError(
        f"the accelerometer reads about {length:.3g}, which is gravity in neither m/s² nor g. It must include gravity. "
        "Give --accel-unit: m/s2, g, or the m/s² in one unit"
    )


def gyro_unit(time: np.ndarray, gyro: Signal, accel: Signal, mag: Signal) -> tuple[str, bool]:
    """The unit, and whether that is clear. It is the first that gives no impossible rate, and no turn which neither
    the field nor, without one, gravity shows. Samples that barely turn leave only their noise to go by."""
    claimed, seen = _turning(time, gyro, mag if np.isfinite(mag.age).mean() > 0.5 else accel)
    fastest = np.quantile(np.abs(gyro.held[gyro.fresh]).max(axis=1), 0.99)
    for name, scale in GYRO_UNITS.items():
        turn = claimed * scale
        if fastest * scale > _FASTEST_RATE or (turn > _CLEAR_TURN and seen < turn / 10):
            continue
        if turn > _CLEAR_TURN or fastest > _FASTEST_RATE:
            return name, True
        quiet = _jitter(accel) < 0.02 * np.median(np.linalg.norm(accel.held[accel.fresh], axis=1))
        return "deg/s" if quiet and _jitter(gyro) > _MOST_NOISE else name, False
    raise ModelError(
        f"the gyro reads up to {fastest:.3g}, which fits the other sensors in neither rad/s nor deg/s. "
        "Check the unit of time, or give --gyro-unit: rad/s, deg/s, or the rad/s in one unit"
    )


def _jitter(signal: Signal) -> float:
    changes = np.diff(signal.held[signal.fresh], axis=0)
    return float(np.sqrt(np.mean(changes**2))) if len(changes) else 0.0


def _turning(time: np.ndarray, gyro: Signal, witness: Signal) -> tuple[float, float]:
    """How far the witness's direction turns in `_BASELINE` seconds, by the gyro in rad/s and by itself, at the times
    when the gyro says it turns most. A vector that is fixed in the world obeys du/dt = u × ω."""
    directions = witness.mean(_BASELINE / 5)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
    dt = np.diff(time, prepend=time[0])
    path = np.cumsum(np.cross(directions, gyro.mean(_BASELINE / 5)) * np.minimum(dt, _BASELINE)[:, None], axis=0)
    before = np.searchsorted(time, time - _BASELINE)
    usable = np.isfinite(witness.age + witness.age[before])
    claimed, seen = (np.linalg.norm(each - each[before], axis=1)[usable] for each in (path, directions))
    most = claimed >= claimed.max(initial=0) / 3
    return (claimed[most].mean(), seen[most].mean()) if most.any() else (0.0, 0.0)
