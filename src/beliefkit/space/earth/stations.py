"""Ground stations: where they are in the sky's frame, and what they can see."""

from dataclasses import dataclass
from typing import Any

import erfa
import numpy as np

from beliefkit.errors import ModelError
from beliefkit.space.earth.frames import fixed_to_celestial, from_fixed
from beliefkit.space.earth.orientation import EarthOrientation
from beliefkit.space.earth.times import terrestrial_time, utc
from beliefkit.space.orbit.elements import EARTH_RADIUS

_DARK_BELOW = -12.0  # The Sun's elevation at the end of nautical twilight, degrees.


def sun_position(times: Any) -> np.ndarray:
    """The Sun from the Earth's centre (..., 3), metres."""
    return -erfa.ufunc.epv00(*terrestrial_time(times))[0]["p"] * erfa.DAU


@dataclass(frozen=True)
class Station:
    """A place on the WGS-84 ellipsoid, in degrees north and east and metres up.

    Its known biases, in degrees and metres, are measured minus true.
    """

    name: str
    latitude: float
    longitude: float
    height: float = 0.0
    azimuth_bias: float = 0.0
    elevation_bias: float = 0.0
    range_bias: float = 0.0

    def __post_init__(self) -> None:
        for name, limit in (("latitude", 90), ("longitude", 360), ("height", 10_000)):
            if not abs(getattr(self, name)) <= limit:
                raise ModelError(f"{name}: expected a number from {-limit} to {limit}, not {getattr(self, name)}")

    def site(self, times: Any, earth: EarthOrientation | None = None) -> np.ndarray:
        """The `site` input of the ground sensors, shape (..., 19).

        In GCRS: position, velocity, east, north, up, and the Earth's velocity about the Sun; then the height.
        """
        times = utc(times)
        longitude, latitude = np.radians([self.longitude, self.latitude])
        state = from_fixed([*erfa.gd2gc(erfa.WGS84, longitude, latitude, self.height), 0, 0, 0], times, earth)
        east, up = erfa.s2c(longitude + np.pi / 2, 0.0), erfa.s2c(longitude, latitude)
        axes = np.array([east, np.cross(up, east), up]) @ np.swapaxes(fixed_to_celestial(times, earth), -1, -2)
        orbital = erfa.ufunc.epv00(*terrestrial_time(times))[1]["v"] * erfa.DAU / erfa.DAYSEC
        height = np.full((*np.shape(times), 1), float(self.height))
        return np.concatenate([state, axes.reshape(*np.shape(times), 9), orbital, height], axis=-1)

    def visible(self, states: Any, times: Any, lowest: float = 15.0, optical: bool = True) -> np.ndarray:
        """Whether each GCRS state (..., times, 6) stands above `lowest` degrees of elevation.

        For an `optical` sensor it must also be outside the Earth's shadow, with the Sun 12 degrees below the horizon.
        """
        site, positions = self.site(times), np.asarray(states, float)[..., :3]

        def above(points: np.ndarray, degrees: float) -> np.ndarray:
            line = points - site[..., :3]
            return np.vecdot(line, site[..., 12:15]) > np.sin(np.radians(degrees)) * np.linalg.norm(line, axis=-1)

        if not optical:
            return above(positions, lowest)
        sun = sun_position(utc(times))
        sunward = np.vecdot(positions, sun) / np.linalg.norm(sun, axis=-1)
        lit = (sunward > 0) | (np.vecdot(positions, positions) - sunward**2 > EARTH_RADIUS**2)
        return above(positions, lowest) & lit & ~above(sun, _DARK_BELOW)
