"""Gravity and the field as witnesses of the gyro: a direction u that is fixed in the world obeys du/dt = u × ω."""

from itertools import permutations, product

import numpy as np

from beliefkit.models.imu.signals import Signal

BASELINE = 0.5  # The seconds over which a turn is compared.
_MOST_COMPARED = 5000
# Every order and sign of three axes, those with the fewest changes first.
_AXES = sorted(
    (np.eye(3)[list(order)] * signs for order in permutations(range(3)) for signs in product([1, -1], repeat=3)),
    key=lambda axes: np.count_nonzero(axes.diagonal() != 1),
)
_LEAST_CORRELATION, _LEAST_MOVE = 0.7, 0.03  # Smaller moves, in radians, may be noise or drift.


class Witness:
    """How far a sensor's direction moves over the baseline, at the times when the gyro says that it moves most.

    Attributes:
        claimed, seen: The moves by the gyro, taken to be in rad/s, and by the sensor itself; shape (times, 3).
    """

    def __init__(self, time: np.ndarray, gyro: Signal, sensor: Signal, baseline: float = BASELINE) -> None:
        directions = sensor.mean(baseline / 5)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
        turns = gyro.mean(baseline / 5) * np.minimum(np.diff(time, prepend=time[0]), baseline)[:, None]
        moments, before = np.cumsum(directions[:, :, None] * turns[:, None], axis=0), time.searchsorted(time - baseline)
        rows = np.flatnonzero(np.isfinite(sensor.age + sensor.age[before] + gyro.age + gyro.age[before]))
        rows = rows[time[rows] > time[0] + 1.2 * baseline]  # Earlier means are of too few samples.
        rows = rows[:: len(rows) // _MOST_COMPARED + 1]
        self._moments = moments[rows] - moments[before[rows]]
        sizes = np.linalg.norm(self._claimed(np.eye(3)), axis=1)
        most = sizes >= sizes.max(initial=0) / 3
        self._moments, rows = self._moments[most], rows[most]
        self.claimed, self.seen = self._claimed(np.eye(3)), directions[rows] - directions[before[rows]]

    def _claimed(self, axes: np.ndarray) -> np.ndarray:
        """The integral of u × (axes ω)."""
        moments = self._moments @ axes.T
        return (moments - moments.transpose(0, 2, 1))[:, [1, 2, 0], [2, 0, 1]]

    def denies(self, scale: float, least: float) -> bool:
        """Whether the gyro, times this scale, claims moves of over `least` radians which the sensor hardly shows."""
        claimed, seen = (np.linalg.norm(each, axis=1).sum() for each in (self.claimed * scale, self.seen))
        return bool(claimed > max(least * len(self.seen), 10 * seen))

    def scale(self) -> float | None:
        """The rad/s in one of the gyro's units by least squares, if the sensor clearly follows the gyro."""
        common, claimed = np.sum(self.claimed * self.seen), np.sum(self.claimed**2)
        seen = np.sum(self.seen**2)
        follows = seen > _LEAST_MOVE**2 * len(self.seen) and common > _LEAST_CORRELATION * np.sqrt(claimed * seen)
        return float(common / claimed) if follows else None

    def better_axes(self) -> str | None:
        """An order and signs of the gyro's axes, such as "x, y, -z", that fit far better. The fewest changes win."""
        misfits = np.array([np.sum((self._claimed(axes) - self.seen) ** 2) for axes in _AXES])
        best = np.argmax(misfits <= 1.2 * misfits.min())
        if misfits[best] >= min(misfits[0], np.sum(self.seen**2)) / 2:
            return None
        return ", ".join("-" * int(row.sum() < 0) + "xyz"[np.abs(row).argmax()] for row in _AXES[best])


def likely_fault(time: np.ndarray, gyro: Signal, accel: Signal, mag: Signal) -> str:
    """A sentence on what would make the gyro, in rad/s, agree with the other sensors; empty if nothing is found."""
    for name, sensor in (("accelerometer", accel), ("magnetometer", mag)):
        witness = Witness(time, gyro, sensor)
        if axes := witness.better_axes():
            return f"The likely cause is the axes: the {name}'s x, y, z seem to be the gyro's {axes}."
        if (scale := witness.scale()) and not 0.7 < scale < 1.4:
            return f"The likely cause is the unit of the gyro or of time: the {name} turns {scale:.2g} times as far."
    return ""
