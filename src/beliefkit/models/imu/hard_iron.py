"""The offset of a magnetometer that was not calibrated, which is too large to be learned while tracking."""

import numpy as np

from beliefkit.models.imu import alignment
from beliefkit.models.imu.equations import GRAVITY
from beliefkit.models.imu.signals import Signal

_BASELINE = 0.5  # The seconds over which a turn is compared with the field's change.
_RIDGE = 0.01  # Turns about one axis hide the offset along it, and this takes that to be zero.
_LEAST_TURNING = 1.0  # In rad² s.
_LEAST_CHANGE = 0.03  # A sensor whose field varies by a smaller share did not turn, whatever its gyro says.
_LEAST_OFFSET, _MOST_UNEXPLAINED = 0.05, 0.5  # Shares of the field, and of the squared changes that the gyro misses.


def hard_iron(time: np.ndarray, gyro: Signal, accel: Signal, mag: Signal) -> np.ndarray:
    """The offset, if the turns clearly show one that was there from the start; otherwise zero."""
    rows = np.flatnonzero(mag.fresh & accel.held.any(axis=1))
    turns = np.cumsum(gyro.increments(np.diff(time, prepend=time[0]) > 0), axis=0)
    time, field, forces = time[rows], mag.held[rows], accel.held[rows]
    if len(rows) < 2 or mag.mean(_BASELINE)[rows].var(axis=0).sum() < _LEAST_CHANGE**2 * np.mean(field**2) * 3:
        return np.zeros(3)
    if (offset := _fit(time, field, turns[rows], gyro.held[rows])) is None:
        return np.zeros(3)
    later = _strength_and_vertical(field - offset, forces)
    first = time < time[0] + alignment.SECONDS  # A magnet may have come after these.
    with_it, without = (
        np.linalg.norm(_strength_and_vertical(field[first] - each, forces[first]) - later) for each in (offset, 0)
    )
    return offset if with_it < without and np.linalg.norm(offset) > _LEAST_OFFSET * later[0] else np.zeros(3)


def _fit(time: np.ndarray, field: np.ndarray, turns: np.ndarray, rates: np.ndarray) -> np.ndarray | None:
    """A reading with an offset h and a delay d obeys dm/dt ≈ m × ω + ω × h − d m × dω/dt, which is linear in both."""
    before = np.searchsorted(time, time - _BASELINE)

    def swept(values: np.ndarray) -> np.ndarray:
        """The integral of m × d(values) over the baseline."""
        sums = np.cumsum(np.cross((field[1:] + field[:-1]) / 2, np.diff(values, axis=0)), axis=0)
        sums = np.insert(sums, 0, 0, axis=0)
        return sums - sums[before]

    turn, missed = turns - turns[before], (field - field[before] - swept(turns)).ravel()
    if np.sum(turn**2) * np.ptp(time) < _LEAST_TURNING * len(time):
        return None
    by_offset = np.column_stack([np.cross(turn, axis).ravel() for axis in np.eye(3)])
    by_delay = swept(rates).reshape(-1, 1)
    missed, by_offset = (
        each - by_delay @ np.linalg.lstsq(by_delay, each, rcond=None)[0] for each in (missed, by_offset)
    )
    offset = np.linalg.solve(by_offset.T @ by_offset + _RIDGE * np.sum(turn**2) * np.eye(3), by_offset.T @ missed)
    return offset if np.sum((missed - by_offset @ offset) ** 2) < _MOST_UNEXPLAINED * np.sum(missed**2) else None


def _strength_and_vertical(field: np.ndarray, forces: np.ndarray) -> np.ndarray:
    return np.array([np.median(np.linalg.norm(field, axis=1)), np.mean(np.sum(field * forces, axis=1)) / GRAVITY])
