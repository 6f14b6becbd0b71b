"""The attitude as roll, pitch and yaw."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from beliefkit.models.imu.equations import ATTITUDE, FIELD

_UNIFORM_STD = np.pi / np.sqrt(3)  # Of an angle that may be anything.
# No filter can see these. A sample's time is uncertain by the chip's delay, and by where in its period it was taken;
# and until the sensor has been turned over, an accelerometer's bias is a tilt.
_DELAY_STD, _TILT_STD = 0.002, 0.003


def euler_angles(run: Any, steps: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Roll, pitch and yaw, and their standard deviations: radians, each of shape (steps, 3).

    Yaw is about up, anticlockwise from east; then pitch is about the new y axis, and roll about the body's x axis.
    """
    with warnings.catch_warnings(action="ignore"):  # At gimbal lock, the spread says it.
        angles = Rotation.from_quat(run.mean[:, ATTITUDE]).as_euler("xyz")
    (sin, sin_pitch), (cos, cos_pitch) = np.sin(angles[:, :2]).T, np.cos(angles[:, :2]).T
    # The Euler rates for a turn in the body's frame.
    yaw = np.column_stack([0 * sin, sin, cos]) / np.maximum(cos_pitch, 1e-9)[:, None]
    jacobian = np.stack([yaw * sin_pitch[:, None] + [1, 0, 0], np.column_stack([0 * sin, cos, -sin]), yaw], axis=1)
    blur = steps["gyro"] * np.hypot(_DELAY_STD, steps["intervals"][:, :1] / 3)
    cov = run.cov[:, :3, :3] + blur[:, :, None] * blur[:, None] + _TILT_STD**2 * np.eye(3)
    std = np.sqrt(np.sum(jacobian @ cov * jacobian, axis=2))
    std[~run.mean[:, FIELD].any(axis=1), 2] = _UNIFORM_STD
    return angles, np.minimum(std, _UNIFORM_STD)
