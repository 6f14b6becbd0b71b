"""Coarse alignment: the attitude at one row from the seconds after it, which need not be at rest."""

import numpy as np
from scipy.spatial.transform import Rotation

from beliefkit.models.imu.signals import Signal

SECONDS = 2.0
NOTHING, TILT, HEADING = range(3)  # What an alignment has found.
_UNKNOWN = np.array([0, 0, 0, 1, 0, 0, np.pi])
# The error in radians: at rest, for each m/s² of acceleration, and from a single sample.
_LEAST_STD, _STD_PER_ACCELERATION, _SINGLE_STD = 0.06, 0.03, 0.3


def found(alignment: np.ndarray) -> np.ndarray:
    """`NOTHING`, `TILT` or `HEADING`, for one alignment or for each row of them."""
    return np.where(alignment[..., 4:6].any(axis=-1), HEADING, np.where(alignment[..., 6] < np.pi, TILT, NOTHING))


def alignments(
    time: np.ndarray, turns: np.ndarray, accel: Signal, mag: Signal, due: np.ndarray, first: int, known: int
) -> np.ndarray:
    """A row of the quaternion, the field's north and up, and the error in radians; zeros where none is made.

    One is made at the next row for which `due[known]` is true, from the row `first` on.
    """
    result, rows = np.zeros((len(time), 7)), [np.append(np.flatnonzero(each), len(time)) for each in due]
    while (row := rows[known][np.searchsorted(rows[known], first)]) < len(time):
        lost = rows[HEADING][np.searchsorted(rows[HEADING], row + 1)]
        window = slice(row, min(lost, np.searchsorted(time, time[row] + SECONDS)))
        result[row] = _align(time[window] - time[row], turns[window], accel, mag, window)
        first, known = row + 1, int(found(result[row]))
    return result


def _align(time: np.ndarray, turns: np.ndarray, accel: Signal, mag: Signal, window: slice) -> np.ndarray:
    """TRIAD, on the means of the samples once the gyro has turned them back into the first row's frame."""
    if not accel.fresh[window].any():
        return _UNKNOWN
    back = _accumulated(np.concatenate([np.zeros((1, 3)), turns[1:]]))
    taper = np.sin(np.pi * time / (time[-1] or 1)) ** 2 + 1e-9  # Hann's window, which leaks little of a swing.
    forces, weights = back.apply(accel.held[window]), taper * accel.fresh[window]
    up = np.average(forces, axis=0, weights=weights)
    acceleration = np.sqrt(np.average((forces - up) ** 2, axis=0, weights=weights).max())
    std = min(_LEAST_STD + _STD_PER_ACCELERATION * acceleration + _SINGLE_STD * (1 - time[-1] / SECONDS) ** 2, 1)
    roll, pitch = np.arctan2(up[1], up[2]), np.arctan2(-up[0], np.hypot(up[1], up[2]))
    east = north = vertical = 0.0
    if mag.fresh[window].any():
        field = np.average(back.apply(mag.held[window]), axis=0, weights=taper * mag.fresh[window])
        east, north, vertical = Rotation.from_euler("xy", [roll, pitch]).apply(field)
    attitude = Rotation.from_euler("xyz", [roll, pitch, np.arctan2(east, north)])
    return np.array([*attitude.as_quat(), np.hypot(east, north), vertical, std])


def _accumulated(turns: np.ndarray) -> Rotation:
    """The running product of these rotation vectors, by a parallel scan."""
    quaternions, reach = Rotation.from_rotvec(turns).as_quat(), 1
    while reach < len(turns):
        earlier, later = Rotation.from_quat(quaternions[:-reach]), Rotation.from_quat(quaternions[reach:])
        quaternions[reach:], reach = (earlier * later).as_quat(), 2 * reach
    return Rotation.from_quat(quaternions)
