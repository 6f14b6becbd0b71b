"""Polar motion and UT1 from a table, and how well they are known."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import erfa
import numpy as np

from beliefkit.errors import ModelError
from beliefkit.space.earth.times import DAY, days, iso, leap_seconds

# Errors of polar motion in arcseconds, and of UT1 in seconds. The first row is for each day of prediction, about twice
# what Bulletin A states at a year; the second for each day that a last value is held; the third is their whole spread.
_ERRORS = np.array([[2e-4, 2e-4], [3e-3, 1.5e-3], [0.2, 0.5]])


@dataclass(frozen=True, eq=False)
class EarthOrientation:
    """Rows of an IERS table: modified Julian date, polar motion in arcseconds, and UT1 minus UTC in seconds.

    Rows after the date `measured_until` are predictions. Outside its dates the table is refused, or if it is `held`
    keeps its nearest row.
    """

    mjd: Any
    xp: Any
    yp: Any
    ut1_minus_utc: Any
    measured_until: float = np.inf
    held: bool = False

    def __post_init__(self) -> None:
        for name, limit in (("mjd", 125000), ("xp", 2), ("yp", 2), ("ut1_minus_utc", 10)):
            column = np.array(getattr(self, name), float, ndmin=1)
            if column.shape != (np.size(self.mjd),) or not column.size or not np.all(np.abs(column) < limit):
                raise ModelError(f"{name}: expected one number for each date, each smaller than {limit}")
            object.__setattr__(self, name, column)
        if self.mjd[0] < 35839 or np.any(np.diff(self.mjd) <= 0):
            raise ModelError("mjd: expected increasing modified Julian dates, from 1957 on")

    def at(self, times: Any) -> tuple[Any, Any, Any]:
        """Polar motion in radians and UT1 minus UTC, interpolated. A time up to a day outside the table is allowed."""
        mjd = days(times) + erfa.DJM00
        outside = (mjd < self.mjd[0] - 1) | (mjd > self.mjd[-1] + 1)
        if np.any(outside) and not self.held:
            raise ModelError(
                f"earth orientation: the table covers MJD {self.mjd[0]:g} to {self.mjd[-1]:g}, "
                f"but is needed at {iso(np.extract(outside, times)[0])} (MJD {np.extract(outside, mjd)[0]:.0f})"
            )
        xp, yp, ut1 = (np.interp(mjd, self.mjd, column) for column in (self.xp, self.yp, self._ut1_minus_tai))
        leaps = np.where(outside, np.interp(mjd, self.mjd, self.ut1_minus_utc) - ut1, leap_seconds(times))
        return xp * erfa.DAS2R, yp * erfa.DAS2R, ut1 + leaps

    @cached_property
    def _ut1_minus_tai(self) -> np.ndarray:
        """This does not jump at a leap second."""
        return self.ut1_minus_utc - leap_seconds(np.datetime64("1858-11-17", "s") + (self.mjd * DAY).astype("m8[s]"))

    def error(self, times: Any) -> np.ndarray:
        """Standard deviations (..., 3) of the Earth's turn about its own x, y and z axes, in radians."""
        mjd = np.asarray(days(times) + erfa.DJM00)[..., None]
        nearest = mjd.clip(self.mjd[0], self.mjd[-1])
        predicted, held = np.maximum(nearest - self.measured_until, 0), np.abs(mjd - nearest) * self.held
        errors = np.minimum(predicted * _ERRORS[0] + held * _ERRORS[1], _ERRORS[2])
        return (errors * [erfa.DAS2R, erfa.DS2R])[..., [0, 0, 1]]
