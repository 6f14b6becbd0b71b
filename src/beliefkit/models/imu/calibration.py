"""What is too large to be learned while tracking, and is found from the rows at hand when a track starts."""

from dataclasses import dataclass, field

import numpy as np

from beliefkit.models.imu import alignment
from beliefkit.models.imu.equations import GRAVITY, strength
from beliefkit.models.imu.hard_iron import hard_iron
from beliefkit.models.imu.signals import Signal, signals

MOST_BIAS = 0.05  # In rad/s, what the filter learns by itself. A faster steady rate may be a turn.
_MOST_COARSE_BIAS = 0.7  # 20 deg/s on each axis, which is the worst in data sheets.
_STEADY_RATE, _STILL_DIRECTION = 0.004, 0.015  # In rad/s: how much a gyro varies at rest, and a direction moves.
_MOST_NOISE = 1e-3  # In rad/s/√Hz.
_SAME_FIELD, _OTHER_FIELD = 0.05, 0.1  # Shares of its strength.


@dataclass(frozen=True)
class Calibration:
    """The defaults stand for nothing found.

    Attributes:
        hard_iron, gyro_bias: The offsets of the magnetometer and of the gyro.
        mag_from: The time before which the magnetometer was disturbed, and is left out.
    """

    hard_iron: np.ndarray = field(default_factory=lambda: np.zeros(3))
    gyro_bias: np.ndarray = field(default_factory=lambda: np.zeros(3))
    mag_from: float = -np.inf

    def corrected(self, time: np.ndarray, samples: np.ndarray) -> tuple[Signal, Signal, Signal]:
        """The three sensors, less their offsets."""
        samples = samples.copy()
        samples[time < self.mag_from, 6:] = np.nan
        return signals(time, samples, self.gyro_bias, self.hard_iron)


def calibrate(time: np.ndarray, samples: np.ndarray) -> Calibration:
    """From rows of nine numbers in SI units."""
    bias = _coarse_bias(time, *signals(time, samples))
    gyro, accel, mag = signals(time, samples, bias)
    offset = hard_iron(time, gyro, accel, mag)
    return Calibration(offset, bias, _undisturbed_from(time, accel, mag, offset))


def _coarse_bias(time: np.ndarray, gyro: Signal, accel: Signal, mag: Signal) -> np.ndarray:
    """A large steady rate that gravity or the field would show if it were a turn, and that neither does."""
    rate = gyro.mean(1.5)
    size = np.linalg.norm(rate, axis=1)
    noise = 60 * min(gyro.noise_density(), _MOST_NOISE) ** 2  # Twice what white noise adds to the variance.
    steady = (gyro.variance < _STEADY_RATE**2 + noise) & (time > time[0] + 1.5) & (gyro.age < 0.1)
    force, field = accel.mean(1.5), mag.mean(1.5)
    # The accelerometer is steady in a banked turn too, but then it reads gravity along the turn's axis.
    by_force = accel.held.any(axis=1) & (np.abs(np.sum(force * rate, axis=1)) < 0.9 * GRAVITY * size)
    by_field = np.linalg.norm(np.cross(field, rate), axis=1) > 2 * _STILL_DIRECTION * strength(field)
    resting = steady & (by_force | by_field) & (size > MOST_BIAS) & (size < _MOST_COARSE_BIAS)
    for sensor, middle in ((accel, force), (mag, field)):
        resting &= np.linalg.norm(sensor.mean(0.75) - middle, axis=1) / 0.375 < _STILL_DIRECTION * strength(middle)
    lasts = np.diff(time, prepend=time[0])[resting].sum() > 0.3 and resting.sum() > steady.sum() / 3
    return np.median(rate[resting], axis=0) if lasts and rate[resting].std(axis=0).max() < 0.01 else np.zeros(3)


def _undisturbed_from(time: np.ndarray, accel: Signal, mag: Signal, offset: np.ndarray) -> float:
    """If the log starts briefly in another field than the steady one of most of it, the time when that one comes."""
    rows = mag.fresh & accel.held.any(axis=1)
    if not rows.any():
        return -np.inf
    time, readings = time[rows], mag.held[rows] - offset
    vertical = np.sum(readings * accel.held[rows], axis=1) / GRAVITY
    fields = Signal(time, np.column_stack([np.linalg.norm(readings, axis=1), vertical])).mean(1.0)
    usual = np.median(fields, axis=0)
    misfit = np.linalg.norm(fields - usual, axis=1) / usual[0]
    same = misfit < _SAME_FIELD
    if same.mean() < 0.5 or np.median(misfit[time < time[0] + alignment.SECONDS]) < _OTHER_FIELD:
        return -np.inf
    lasting = Signal(time, same[:, None] * 1.0).mean(alignment.SECONDS)[:, 0] > 0.99
    return float(time[lasting.argmax()] - alignment.SECONDS)
