"""An IMU's samples as the readings and inputs of the model."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.models.imu import alignment
from beliefkit.models.imu.calibration import MOST_BIAS, Calibration, calibrate
from beliefkit.models.imu.equations import GRAVITY
from beliefkit.models.imu.signals import SILENCE, Signal

HISTORY = 4.0  # No step depends on samples that are more seconds before it.
_LONGEST_INTERVAL = 0.25  # One sample counts for no more seconds than this.
_STEADY_RATE, _STEADY_FORCE, _STEADY_FIELD = 0.005, 0.1, 0.005  # What may vary at rest: rad/s, m/s² and a share.
_CRUISING_SWAY = 0.1  # A vehicle's rate of tilt varies by less than this many rad/s, and a hand's by more.
_LOST_ANGLE = 0.5  # A gap that may have hidden a larger turn calls for a new alignment.
_UNSEEN_RATE, _UNSEEN_FORCE, _SMOOTH_SECONDS = 0.1, 1.0, 0.1  # What may start in a gap, and how soon motion changes.


def steps(time: ArrayLike, gyro: ArrayLike, accel: ArrayLike, mag: ArrayLike | None = None) -> dict[str, Any]:
    """The arguments of `run` or `smooth`, to be passed with `**`. There is a step for each row.

    Args:
        time: In seconds, shape (rows,).
        gyro, accel, mag: Shape (rows, 3), in rad/s, m/s² and any unit. NaN is no sample.
    """
    time = checks.vector("time", time)
    if (back := np.flatnonzero(np.diff(time) < 0)).size:
        raise ModelError(f"time: goes back at row {back[0] + 1}. Sort the rows")
    given = {"gyro": gyro, "accel": accel, "mag": np.full((len(time), 3), np.nan) if mag is None else mag}
    arrays = {name: checks.floats(name, values) for name, values in given.items()}
    for name, values in arrays.items():
        if values.shape != (len(time), 3):
            raise ModelError(f"{name}: has shape {values.shape}, not {(len(time), 3)}")
        if np.isinf(values).any():
            raise ModelError(f"{name}: holds infinity. Give NaN for a missing sample")
    samples = np.hstack(list(arrays.values()))
    return later_steps(time, samples, calibrate(time, samples), 0, alignment.NOTHING)[0]


def later_steps(
    time: np.ndarray, samples: np.ndarray, calibration: Calibration, first: int, known: int
) -> tuple[dict[str, Any], np.ndarray]:
    """As `steps`, for the rows of nine numbers from `first` on.

    `known` is what the last alignment before them found. What is known after each of them comes back too.
    """
    gyro, accel, mag = calibration.corrected(time, samples)
    dt = np.diff(time, prepend=time[0])
    gaps = np.column_stack([_gap(gyro, dt, _UNSEEN_RATE), _gap(accel, dt, _UNSEEN_FORCE)])
    turns = gyro.increments(dt > 0)

    sighted = gyro.age <= SILENCE
    lost = gyro.fresh & ((gyro.interval >= SILENCE) | (gaps[:, 0] * gyro.interval > _LOST_ANGLE**2))
    due = np.array([lost | (sighted & accel.fresh), lost | (sighted & mag.fresh), lost])
    alignments = alignment.alignments(time, turns, accel, mag, due, first, known)
    aligns = alignments[:, -1] > 0
    knowns = np.append(known, alignment.found(alignments[aligns]))[np.cumsum(aligns)]
    upright = sighted & (knowns >= alignment.TILT)
    headed = sighted & (knowns == alignment.HEADING) & (mag.age <= _LONGEST_INTERVAL)

    steady = (gyro.variance < _STEADY_RATE**2) & (accel.variance < _STEADY_FORCE**2)
    resting = steady & _unturned(gyro, mag, time - np.maximum.accumulate(np.where(lost, time, -np.inf)))
    bias = np.tile(calibration.gyro_bias, (len(time), 1))  # The filter takes it off again, as a part of its state.
    rest_rate = 2 * gyro.mean(1.0) - gyro.mean(0.5) + bias  # Half a second ago, since a move is not noticed at once.
    turning = np.linalg.norm(gyro.mean(1.0), axis=1) > MOST_BIAS
    tilting = Signal(time, np.where(gyro.fresh[:, None], np.cross(gyro.held, accel.mean(1.0) / GRAVITY), np.nan))
    readings = np.hstack([rest_rate, np.zeros_like(turns), mag.held])
    seen = np.column_stack([gyro.fresh & resting, accel.fresh & upright, mag.fresh & headed])
    inputs = {
        "observations": np.where(np.repeat(seen, 3, axis=1), readings, np.nan),
        "dt": np.where(aligns, np.maximum(dt, 1e-9), dt),  # An alignment is a move, and a step of no time makes none.
        "delta_angle": turns + np.outer(dt, calibration.gyro_bias),
        "delta_velocity": accel.increments(dt > 0),
        "alignment": alignments,
        "coarse_bias": bias,
        "gaps": gaps,
        "gyro": gyro.held + bias,
        "rest_rate": rest_rate,
        "mag": mag.held * headed[:, None],
        "mag_age": np.where(headed, mag.age, 0),
        "shake": accel.departure(GRAVITY),
        "cruising": (turning | ~steady) / (1 + (tilting.variance / _CRUISING_SWAY**2) ** 2),
        "intervals": np.column_stack([each.interval for each in (gyro, accel, mag)]).clip(1e-6, _LONGEST_INTERVAL),
    }
    return {name: values[first:] for name, values in inputs.items()}, knowns[first:]


def _gap(signal: Signal, dt: np.ndarray, least: float) -> np.ndarray:
    """The noise density that an overdue sample adds to the signal's integral. After a silence it is large."""
    overdue = signal.overdue(dt)
    variance = np.where(np.isinf(signal.age), (10 * least) ** 2, signal.variance + least**2)
    return variance * overdue * np.minimum(overdue / _SMOOTH_SECONDS, 1) ** 2


def _unturned(gyro: Signal, mag: Signal, watched: np.ndarray) -> np.ndarray:
    """Whether a steady rate may be all bias, after the seconds `watched`. The field shows a slow turn in three."""
    earlier, later = 2 * mag.mean(3.0) - mag.mean(1.5), mag.mean(1.5)
    same_field = np.linalg.norm(later - earlier, axis=1) < _STEADY_FIELD * np.linalg.norm(later, axis=1)
    confirmed = np.where(np.isinf(mag.age), watched > 1, same_field & (watched > 3))
    return confirmed & (np.linalg.norm(gyro.mean(1.0), axis=1) < MOST_BIAS)
