"""Telescopes and radio stations as sensors of an orbit.

Each needs the input `site`, from `Station.site`, and allows for light time. `noise` is a standard deviation, in
radians or metres. `bias` is the index in the state of the first of the sensor's own bias states, if it has any.
"""

from typing import Any

import erfa
import numpy as np

from beliefkit.errors import ModelError
from beliefkit.models.sensor import Sensor
from beliefkit.space.earth.frames import EARTH_RATE
from beliefkit.space.orbit.elements import MU
from beliefkit.space.orbit.forces import dot
from beliefkit.space.orbit.motion import cartesian_reader, checked_size

# Refractivity at sea level in parts per million, and the metres over which it falls by a factor of e.
_REFRACTIONS = {"radio": (315.0, 7350.0), "optical": (283.0, 10400.0), "none": (0.0, 1.0)}
_ZENITH_DELAY = 2.4  # Metres at sea level, for radio and for light.


def ra_dec(noise: float, elements: str = "equinoctial", aberration: bool = False, bias: int | None = None) -> Sensor:
    """Right ascension and declination in the ICRF.

    Noise and bias are arcs on the sky, so it also needs the input `cos_dec`, the cosine of the measured declination.
    `aberration` is for angles read off catalogue stars with the stars' annual aberration left in.
    """
    cartesian, variance = cartesian_reader(elements), checked_size(noise, "noise") ** 2

    def read(x: Any, site: Any, cos_dec: Any) -> Any:
        angles = sky_angles(cartesian(x), site, aberration)
        return angles if bias is None else angles + np.array([x[bias] / cos_dec, x[bias + 1]])

    return Sensor(read, noise_cov=lambda cos_dec: np.array([variance / cos_dec**2, variance]), angles=[0])


def az_el(noise: float, elements: str = "equinoctial", refraction: str = "radio", bias: int | None = None) -> Sensor:
    """Azimuth, from north through east, and elevation, raised by "radio" or "optical" refraction or by "none"."""
    cartesian, refraction = cartesian_reader(elements), checked_refraction(refraction)

    def read(x: Any, site: Any) -> Any:
        angles = horizon_angles(cartesian(x), site, refraction)
        return angles if bias is None else angles + x[bias : bias + 2]

    return Sensor(read, noise_cov=checked_size(noise, "noise") ** 2, angles=[0])


def two_way_range(noise: float, elements: str = "equinoctial", bias: int | None = None) -> Sensor:
    """Half the distance that a signal covers from the station to the satellite and back, timed at its return."""
    cartesian = cartesian_reader(elements)

    def read(x: Any, site: Any) -> Any:
        return slant_range(cartesian(x), site, "none") + (0.0 if bias is None else x[bias])

    return Sensor(read, noise_cov=checked_size(noise, "noise") ** 2)


def checked_refraction(refraction: str) -> str:
    if refraction not in _REFRACTIONS:
        raise ModelError(f"refraction: expected one of {', '.join(_REFRACTIONS)}, not {refraction!r}")
    return refraction


# The readings themselves. States, sites and results have their components first, and may have further axes.


def _sight(state: Any, position: Any, velocity: Any) -> Any:
    """From an observer to where the satellite was when the signal left it, in a frame moving at `velocity`."""
    line = state[:3] - position
    return line - (state[3:6] - velocity) * (np.sqrt(dot(line, line)) / erfa.CMPS)


def sky_angles(state: Any, site: Any, aberration: bool) -> Any:
    line = _sight(state, site[:3], -site[15:18] if aberration else 0.0)
    return np.array([np.arctan2(line[1], line[0]), np.arctan2(line[2], np.hypot(line[0], line[1]))])


def horizon_angles(state: Any, site: Any, refraction: str) -> Any:
    line = _sight(state, site[:3], site[3:6])
    east, north, up = dot(line, site[6:9]), dot(line, site[9:12]), dot(line, site[12:15])
    elevation = np.arctan2(up, np.hypot(east, north))
    return np.array([np.arctan2(east, north), elevation + _bending(elevation, site[18], refraction)])


def slant_range(state: Any, site: Any, refraction: str) -> Any:
    """With the dry troposphere's delay, by Black and Eisner's mapping function."""
    line = _sight(state, site[:3], site[3:6])
    distance = np.sqrt(dot(line, line))
    if refraction == "none":
        return np.array([distance])
    sine = dot(line, site[12:15]) / distance
    return np.array([distance + _ZENITH_DELAY * np.exp(-site[18] / 8400) * 1.001 / np.sqrt(0.002001 + sine * sine)])


def range_rate(state: Any, site: Any) -> Any:
    """The rate of `slant_range`: that of the distance when the signal turned back, slowed as the light time grows."""
    line, r = _sight(state, site[:3], site[3:6]), state[:3]
    distance = np.sqrt(dot(line, line))
    acceleration = -MU * r / dot(r, r) ** 1.5 - EARTH_RATE * np.array([-site[4], site[3], 0 * site[5]])
    rate = dot(line, state[3:6] - site[3:6] - acceleration * distance / erfa.CMPS) / distance
    return np.array([rate / (1 + rate / erfa.CMPS)])


def position_fix(state: Any, site: Any) -> Any:
    return state[:3]


def _bending(elevation: Any, height: Any, refraction: str) -> Any:
    """Radians: the refractivity of a standard atmosphere times the cotangent, with Saemundsson's low-angle term."""
    refractivity, scale_height = _REFRACTIONS[refraction]
    e = np.maximum(elevation * (180 / np.pi), -1.0)
    return 1e-6 * refractivity * np.exp(-height / scale_height) / np.tan((e + 10.3 / (e + 5.11)) * (np.pi / 180))
