"""Tests of a run's innovations: which readings are outliers, and whether the rest are white and the size expected."""

from dataclasses import dataclass

import numpy as np
from scipy import special

FALSE_ALARMS = 0.003  # For each of the three kinds of test, so about 1% of tuned runs get a finding.
MIN_READINGS = 10
# On a long run anything is significant, so a finding must also be large enough to matter.
_MIN_RATIO, _MIN_CORRELATION = 1.15, 0.05
_WINDOWS = np.array([1, 4, 16, 64])
_SETTLING = 2  # The readings after a rejection in which the filter makes up most of the correction that it missed.
_LONGEST_LULL = 20  # Readings that look sound while a filter that was thrown off swings through the truth.
_MAD_EFFICIENCY = 0.37  # A scale from the median of n normals is as good as a variance from 0.37 n.


@dataclass(frozen=True)
class Channel:
    """The standardised innovations of one component of one sensor.

    Attributes:
        scores: Those that a tuned filter has as standard normals, rejected or not.
        accepted: Those that corrected the belief, in order.
        retained: The share of an innovation's variance that the gate lets through; 1 with no gate.
    """

    scores: np.ndarray
    accepted: np.ndarray
    retained: float

    def test(self, tests: int) -> tuple[int, int]:
        """Whether the innovations are too large (1) or too small (-1), and the sign of their correlation, or 0."""
        variance, retained = float(np.mean(self.scores**2)), self.retained
        size = side(variance, bounds(len(self.scores), tests, retained**-0.5))
        if size > 0 and retained < 1 and self.accepted.any():  # The gate then cuts off more than it was meant to.
            retained = min(retained, float(np.mean(self.accepted**2)) / variance)
        return size, self._correlation(tests, retained)

    def _correlation(self, tests: int, retained: float) -> int:
        """The sign of the autocorrelation, summed over lags: a slow filter's is small at each lag, but lasts."""
        count = len(self.accepted)
        if count < MIN_READINGS:
            return 0
        windows = _WINDOWS[max(1, count // 50) >= _WINDOWS]
        sums = np.cumsum(autocorrelation(self.accepted, windows[-1]))[windows - 1]
        # One plus twice the sum is the power at low frequency, whose logarithm is nearer to normal.
        sums = np.where(windows > 1, np.log(np.maximum(1 + 2 * sums, 1e-9)) / 2, sums)
        # The accepted innovations must follow the state alone, so a gate raises that power by up to 1 / retained.
        # In simulation a filter of high gain also overshoots after a rejection, by up to a third as much.
        allowance = -np.log(retained) / 2
        sums -= np.clip(sums, -allowance / 3, allowance)
        strength = np.abs(sums) * np.sqrt(count / windows) * (np.abs(sums) > _MIN_CORRELATION)
        limit = -special.ndtri(FALSE_ALARMS / tests / len(windows) / 2)
        return int(np.sign(sums[strength.argmax()])) if strength.max() > limit else 0


def bounds(count: float, tests: int = 1, allowance: float = 1.0) -> tuple[float, float]:
    """The range for the mean of `count` squared normals whose variance is from 1 to `allowance`."""
    tail = FALSE_ALARMS / tests / 2
    low, high = special.chdtri(count, [1 - tail, tail]) / count
    return float(min(low, 1 / _MIN_RATIO)), float(max(high, _MIN_RATIO) * allowance)


def side(value: float, limits: tuple[float, float]) -> int:
    return int(value > limits[1]) - int(value < limits[0])


def autocorrelation(series: np.ndarray, lags: int) -> np.ndarray:
    """At lags from 1, about zero and not about the mean, so that a bias counts."""
    power = np.abs(np.fft.rfft(series, 1 << int(len(series) + lags).bit_length())) ** 2
    products = np.fft.irfft(power)[: lags + 1]
    return products[1:] / (products[0] or 1)


def retained_variance(nis: np.ndarray, sizes: np.ndarray) -> float:
    """The variance of a standard normal inside the gate that rejected these readings: F(m + 2, c) / F(m, c).

    F is the chi-square distribution, m the number of components and c the gate's edge (Tallis, 1963), for which the
    nearest rejected reading stands in.
    """
    if not len(nis):
        return 1.0
    return float(np.min(special.chdtr(sizes + 2, nis) / special.chdtr(sizes, nis)))


def settled(rejected: np.ndarray) -> np.ndarray:
    """Which readings do not closely follow a rejection.

    A sound reading is rejected most often when the belief is off, and it then stays off. The choice rests only on
    earlier readings, so it truncates nothing.
    """
    after = np.convolve(rejected, [0] + [1] * _SETTLING)[: len(rejected)] > 0
    if len(after) >= 5 * MIN_READINGS and np.count_nonzero(~after) < MIN_READINGS:
        return np.ones_like(after)  # No tuned filter rejects so many.
    return ~after


def find_outliers(
    squares: np.ndarray, sensors: np.ndarray, rejected: np.ndarray, lost: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which readings lie far outside the spread of the others, and which follow one that threw the belief off.

    `squares` has a row for each reading, with NaN where missing. Each column of each sensor is scaled by its own
    median, so that a wrong noise neither makes outliers nor hides them.
    """
    outlying, disturbed = np.zeros((2, len(squares)), bool)
    count = int(np.count_nonzero(~np.isnan(squares)))
    for _ in range(2):  # The first pass's scale is inflated by the disturbed readings, which it finds.
        scaled, chances = np.full((2, *squares.shape), np.nan)
        for name in np.unique(sensors):
            for column, values in enumerate(squares.T):
                own = (sensors == name) & ~np.isnan(values)
                sample = values[own & ~outlying & ~disturbed]
                scale, freedom = 1.0, np.inf
                if len(sample) >= MIN_READINGS and (middle := np.median(sample)) > 0:
                    scale, freedom = middle / special.chdtri(1, 0.5), _MAD_EFFICIENCY * len(sample)
                scaled[own, column] = values[own] / scale
                chances[own, column] = 2 * special.stdtr(freedom, -np.sqrt(scaled[own, column]))
        # Within 4 of the filter's own deviations nothing is an outlier: a coarse sensor's median may be 0.
        outlying = ((chances < FALSE_ALARMS / 3 / count) & (squares > 16)).any(axis=1)
        least = np.fmin.reduce(chances, axis=1)
        outlying |= rejected & (least <= _crowded_tail(least[rejected], count))
        disturbed = _transients(np.nanmean(scaled, axis=1), (outlying & ~rejected) | lost, sensors)
    return outlying, disturbed


def _crowded_tail(chances: np.ndarray, count: int) -> float:
    """The tail probability below which so many of `count` readings lie that nine in ten must be outliers, or -1.

    This is Benjamini and Hochberg's step-up rule, applied only where the crowd is itself significant.
    """
    ordered = np.sort(chances[chances < 0.01])
    ranks = np.arange(1, len(ordered) + 1)
    significant = special.bdtrc(ranks - 1, count, ordered) < FALSE_ALARMS / 100
    return float(ordered[significant & (ordered * count <= 0.1 * ranks)].max(initial=-1))


def _transients(power: np.ndarray, shocks: np.ndarray, sensors: np.ndarray) -> np.ndarray:
    """The readings after each shock until `power`, which is 1 on average, has returned to that.

    A shock inside a transient is a part of it, unless it is twice the size of the one that began it.
    """
    # Page's CUSUM for a change from twice the usual power: the transient ends where the sum peaks.
    sums = np.cumsum(np.minimum(power, 9) - 1.5)
    following = np.arange(len(power))  # Each reading's successor from the same sensor.
    for name in np.unique(sensors):
        own = np.flatnonzero(sensors == name)
        following[own[:-1]] = own[1:]
    disturbed, starts, first = np.zeros(len(power), bool), np.flatnonzero(shocks).tolist(), 0
    for start, stop in zip(starts, [*starts[1:], len(power)], strict=False):
        if not disturbed[start] or power[start] > 4 * power[first]:
            first, disturbed[start] = start, False
        own = sums[start:stop]
        ended = np.maximum.accumulate(own) - own > 30
        peak = start + int(own[: ended.argmax() if ended.any() else None].argmax())
        tail = min((peak - first) // 2, peak - start + _LONGEST_LULL)  # Half as long again.
        disturbed[start + 1 : max(peak + 1, following[start]) + 1 + tail] = True
    return disturbed
