"""One three-axis sensor's samples, which may be uneven and have blanks. No result looks at a later row."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

SILENCE = 1.0  # After this many seconds a sample says nothing about the present.
_WINDOW, _VIBRATION = 1.5, 0.1  # The seconds over which motion is judged, and over which vibration averages out.


class Signal:
    """Every attribute has an entry for each row of the log.

    Attributes:
        fresh: Whether the row has a sample.
        held, age: The latest sample and the seconds since. After a `SILENCE` they are zero and infinite.
        interval: The seconds between the latest sample and the one before; `SILENCE` if there was none.
        period: The recent mean of those.
    """

    def __init__(self, time: np.ndarray, values: np.ndarray) -> None:
        self.fresh = ~np.isnan(values).any(axis=1)
        self._time, self._times, self._values = time, time[self.fresh], values[self.fresh]
        self._latest = np.cumsum(self.fresh) - 1
        self._intervals = np.minimum(np.diff(self._times, prepend=-np.inf), SILENCE)
        self.age = time - np.append(self._times, -np.inf)[self._latest]
        self._latest[self.age > SILENCE], self.age[self.age > SILENCE] = -1, np.inf
        self.held, self.interval = self._by_row(self._values), self._by_row(self._intervals, SILENCE)
        self._periods = self._mean(np.minimum(self._intervals, _VIBRATION))
        self.period = self._by_row(self._periods)

    def _by_row(self, values: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
        return np.concatenate([values, np.full((1, *values.shape[1:]), otherwise)])[self._latest]

    def _mean(self, values: np.ndarray, seconds: float = _WINDOW) -> np.ndarray:
        """Over the seconds up to each sample. The half microsecond keeps rounding from deciding the window's edge."""
        first = np.searchsorted(self._times, self._times - seconds + 5e-7)
        sums = np.cumsum(np.insert(values, 0, 0, axis=0), axis=0)
        return ((sums[1:] - sums[first]).T / (np.arange(1, len(sums)) - first)).T

    @cached_property
    def variance(self) -> np.ndarray:
        """Of late, summed over the axes, and without vibration."""
        smooth = self._mean(self._values, _VIBRATION)
        variances = self._mean(np.sum(smooth**2, axis=1)) - np.sum(self._mean(smooth) ** 2, axis=1)
        return self._by_row(np.maximum(variances, 0))

    def mean(self, seconds: float) -> np.ndarray:
        """Over the seconds up to the latest sample."""
        return self._by_row(self._mean(self._values, seconds))

    def departure(self, length: float) -> np.ndarray:
        """The recent root mean square of how far the vector's length, without vibration, is from this one."""
        lengths = np.linalg.norm(self._mean(self._values, _VIBRATION), axis=1)
        return self._by_row(np.sqrt(np.abs(self._mean((lengths - length) ** 2))))

    def noise_density(self) -> float:
        """Per √Hz, from second differences of short means in the quieter times. Zero if an axis ever has none."""
        smooth = self._mean(self._values, _VIBRATION)
        before = np.searchsorted(self._times, self._times - _VIBRATION + 5e-7) - 1
        changes = smooth - 2 * smooth[before] + smooth[before[before]]
        changes[self._times <= self._times[:1] + 3 * _VIBRATION] = 0
        variances = self._mean(changes**2)[self._times > self._times[:1] + _WINDOW] / 6
        if not len(variances) or variances.min() < 1e-14:
            return 0.0
        return float(np.sqrt(np.quantile(variances.mean(axis=1), 0.02) * max(_VIBRATION, np.median(self._intervals))))

    def increments(self, moves: np.ndarray) -> np.ndarray:
        """The integral over each step that `moves`.

        A sample is the mean over the period that ends at it, and the trapezoid rule spans the rest of its interval.
        A row with no sample goes on at the last one, and the next sample makes up the difference.
        """
        before = np.roll(self._values, 1, axis=0)
        spans = self._intervals[:, None]
        areas = self._values * spans - (self._values - before) * (spans - self._periods[:, None]) / 2
        totals = np.cumsum(np.where(spans < SILENCE, areas, 0), axis=0)
        integral = self._by_row(totals) + self.held * np.minimum(self.age, SILENCE)[:, None]
        moves = np.append(True, moves[1:])
        integral, heard = integral[moves], np.isfinite(self.age[moves])
        steps = np.zeros((len(moves), 3))
        steps[np.flatnonzero(moves)[1:]] = np.diff(integral, axis=0) * (heard[1:] & heard[:-1])[:, None]
        return steps

    def overdue(self, dt: np.ndarray) -> np.ndarray:
        """How long overdue a sample was by each row."""
        waited = np.where(self.fresh, np.maximum(self.interval, dt), np.minimum(self.age, SILENCE))
        return np.maximum(waited - 1.5 * self.period, 0)


def signals(
    time: np.ndarray, samples: np.ndarray, bias: ArrayLike = 0.0, offset: ArrayLike = 0.0
) -> tuple[Signal, Signal, Signal]:
    """The gyro less its bias, the accelerometer, and the magnetometer less its offset, from rows of nine numbers.

    Loggers write zeros or repeat a reading where they have no new one. A gyro alone may truly read zero.
    """
    gyro, accel, mag = np.split(samples.copy(), 3, axis=1)
    gyro[~samples[:, :6].any(axis=1)] = np.nan
    for values in (accel, mag):
        values[~values.any(axis=1)] = np.nan
    read = np.flatnonzero(~np.isnan(mag).any(axis=1))
    mag[read[1:][~np.diff(mag[read], axis=0).any(axis=1)]] = np.nan
    return Signal(time, gyro - bias), Signal(time, accel), Signal(time, mag - offset)
