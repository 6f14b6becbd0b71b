"""Rotations between the Earth-fixed, celestial and orbital frames."""

from typing import Any

import erfa
import numpy as np

from beliefkit.space.earth.iers import packaged_orientation
from beliefkit.space.earth.orientation import EarthOrientation
from beliefkit.space.earth.times import DAY, days, terrestrial_time, utc

EARTH_RATE = 7.292115146706979e-5
EME2000_TO_GCRS = erfa.bp06(erfa.DJ00, 0.0)[0].T


def fixed_to_celestial(times: Any, earth: EarthOrientation | None = None) -> np.ndarray:
    """Matrices (..., 3, 3) from ITRF to GCRS. By default `earth` is the table of astropy-iers-data."""
    times = utc(times)
    xp, yp, ut1 = (earth or packaged_orientation()).at(times)
    return np.swapaxes(erfa.c2t00b(*terrestrial_time(times), erfa.DJ00, days(times) + ut1 / DAY, xp, yp), -1, -2)


def teme_to_celestial(times: Any) -> np.ndarray:
    """Matrices (..., 3, 3) from SGP4's frame to GCRS."""
    rotation = erfa.c2t00b(*terrestrial_time(times), erfa.DJ00, days(times), 0.0, 0.0)  # UT1 cancels.
    return rotation.mT @ erfa.rz(erfa.gmst82(erfa.DJ00, days(times)), np.eye(3))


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
