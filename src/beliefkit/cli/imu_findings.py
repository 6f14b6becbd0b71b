"""Signs, in the answers of the `imu` preset, that its three sensors disagree."""

import numpy as np

from beliefkit.models.imu import equations

_DISTURBED, _FIELD_MOVED = 0.15, 0.15  # Shares of the field's strength.
_MOST_BIAS, _MOST_SCALE = 0.4, 0.05


class Findings:
    """Counts over all the answers so far.

    Attributes:
        cause: A sentence on the likely cause of any disagreement, if one is known.
        readings: How many the magnetometer gave.
    """

    def __init__(self) -> None:
        self.cause = ""
        self.readings = self._disturbed = self._rows = self._lost = 0
        self._bias = self._scale = 0.0
        self._first_fields: dict[int, np.ndarray] = {}
        self._field_moved = False

    def add(self, states: np.ndarray, disturbances: np.ndarray, tracks: np.ndarray) -> None:
        """Take in some rows, with a disturbance for each of those at which the magnetometer read."""
        self.readings += len(disturbances)
        self._disturbed += int(np.sum(disturbances > _DISTURBED))
        self._rows += len(states)
        self._lost += int(np.sum(np.linalg.norm(states[:, equations.VELOCITY], axis=1) > 1.5 * equations.LOST_SPEED))
        self._bias, self._scale = (np.abs(states[-1, part]).max() for part in (equations.BIAS, equations.SCALE))
        fields = states[(tracks == tracks[-1]) & states[:, equations.FIELD].any(axis=1), equations.FIELD]
        if len(fields):
            first, last = np.abs(self._first_fields.setdefault(int(tracks[-1]), fields[0])), np.abs(fields[-1])
            self._field_moved = np.linalg.norm(last - first) > _FIELD_MOVED * np.linalg.norm(last)

    def sentences(self) -> list[str]:
        """One for each sign, and the cause after the last."""
        found = []
        if self._disturbed > self.readings / 4:
            found.append(
                f"{self._disturbed / self.readings:.0%} of the magnetometer's readings are far from a steady field, so "
                "yaw may be worse than its spread. Calibrate it, check that its axes are the gyro's, or leave it out "
                "with --observation and six columns."
            )
        elif self._field_moved:
            found.append(
                "The field ends far from how it began, so yaw may be worse than its spread. Start away from magnets."
            )
        if self._lost > self._rows / 10:
            found.append(
                f"For {self._lost / self._rows:.0%} of the time the accelerometer does not average to gravity, so the "
                "tilt is in doubt. Unless the acceleration was that hard, check the units, axes and gyro's range."
            )
        if self._bias > _MOST_BIAS or self._scale > _MOST_SCALE:
            found.append(
                f"The gyro seems to be off by {self._bias:.2g} rad/s and {self._scale:.0%}, so the attitude is in "
                "doubt. Check its unit and axes, and the clock."
            )
        if found and self.cause:
            found[-1] += f" {self.cause}"
        return found
