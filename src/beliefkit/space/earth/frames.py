"""Rotations between the Earth-fixed, celestial and orbital frames."""

from dataclasses import dataclass
from typing import Any

import erfa
import numpy as np

from beliefkit.errors import ModelError
from beliefkit.space.earth.times import DAY, days, iso, leap_seconds, terrestrial_time, utc

EARTH_RATE = 7.292115146706979e-5
EME2000_TO_GCRS = erfa.bp06(erfa.DJ00, 0.0)[0].T


@dataclass(frozen=True, eq=False)
class EarthOrientation:
    """Rows of an IERS table: modified Julian date, polar motion in arcseconds, and UT1 minus UTC in seconds."""

    mjd: Any
    xp: Any
    yp: Any
    ut1_minus_utc: Any

    def __post_init__(self) -> None:
        for name, limit in (("mjd", 125000), ("xp", 2), ("yp", 2), ("ut1_minus_utc", 10)):
            column = np.array(getattr(self, name), float, ndmin=1)
            if column.shape != (np.size(self.mjd),) or not column.size or not np.all(np.abs(column) < limit):
                raise ModelError(f"{name}: expected one number for each date, each smaller than {limit}")
            object.__setattr__(self, name, column)
        if self.mjd[0] < 35839 or np.any(np.diff(self.mjd) <= 0):
            raise ModelError("mjd: expected increasing modified Julian dates, from 1957 on")

    def at(self, times: Any) -> tuple[Any, Any, Any]:
        """Polar motion in radians and UT1 minus UTC, interpolated. A time over a day outside the table is refused."""
        mjd = days(times) + erfa.DJM00
        outside = (mjd < self.mjd[0] - 1) | (mjd > self.mjd[-1] + 1)
        if np.any(outside):
            raise ModelError(
                f"earth orientation: the table covers MJD {self.mjd[0]:g} to {self.mjd[-1]:g}, "
                f"but is needed at {iso(np.extract(outside, times)[0])} (MJD {np.extract(outside, mjd)[0]:.0f})"
            )
        dates = np.datetime64("1858-11-17", "s") + (self.mjd * DAY).astype("m8[s]")
        smooth = self.ut1_minus_utc - leap_seconds(dates)  # UT1 minus TAI does not jump at a leap second.
        xp, yp, ut1 = (np.interp(mjd, self.mjd, column) for column in (self.xp, self.yp, smooth))
        return xp * erfa.DAS2R, yp * erfa.DAS2R, ut1 + leap_seconds(times)


def fixed_to_celestial(times: Any, earth: EarthOrientation | None = None) -> np.ndarray:
    """Matrices (..., 3, 3) from ITRF to GCRS. Without `earth`, UT1 is UTC and there is no polar motion."""
    times = utc(times)
    xp, yp, ut1 = (0.0, 0.0, 0.0) if earth is None else earth.at(times)
    return np.swapaxes(erfa.c2t00b(*terrestrial_time(times), erfa.DJ00, days(times) + ut1 / DAY, xp, yp), -1, -2)


def teme_to_celestial(times: Any) -> np.ndarray:
    """Matrices (..., 3, 3) from SGP4's frame to GCRS."""
    return fixed_to_celestial(times) @ erfa.rz(erfa.gmst82(erfa.DJ00, days(times)), np.eye(3))


def rotated(rotation: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Positions and velocities (..., 6), each turned by `rotation` (..., 3, 3)."""
    turned = states.reshape(*states.shape[:-1], 2, 3) @ np.swapaxes(rotation, -1, -2)
    return turned.reshape(*turned.shape[:-2], 6)


def from_fixed(states: Any, times: Any, earth: EarthOrientation | None = None) -> np.ndarray:
    """GCRS positions and velocities (..., 6) from Earth-fixed ones."""
    states = np.array(states, float)
    states[..., 3:] += np.cross([0.0, 0.0, EARTH_RATE], states[..., :3])
    return rotated(fixed_to_celestial(times, earth), states)


def orbital_axes(states: np.ndarray) -> np.ndarray:
    """Matrices (..., 3, 3) whose columns are the radial, transverse and normal (RTN) directions."""
    radial, normal = states[..., :3], np.cross(states[..., :3], states[..., 3:6])
    axes = np.stack([radial, np.cross(normal, radial), normal], axis=-1)
    return axes / np.linalg.norm(axes, axis=-2, keepdims=True)
