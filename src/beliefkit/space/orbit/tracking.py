"""What each reading should be for a given orbit, and how that changes with the orbit and with a station's errors."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from unicodedata import normalize

import erfa
import numpy as np

from beliefkit.errors import ModelError
from beliefkit.numerics.spaces import wrap
from beliefkit.space.earth.frames import EARTH_RATE, fixed_to_celestial
from beliefkit.space.earth.iers import packaged_orientation
from beliefkit.space.earth.orientation import EarthOrientation
from beliefkit.space.earth.stations import Station
from beliefkit.space.formats.ccsds import folded
from beliefkit.space.orbit import sensors
from beliefkit.space.orbit.elements import EARTH_RADIUS, MU
from beliefkit.space.orbit.observations import ARCSECOND, PARTS, Observations

ANGLES = ("radec", "azel")
MOST_BIASES = 60
_STEPS = np.repeat([10.0, 1.0], 3)  # For central differences, in metres and m/s.
_LEAST_TURN = 0.3 / EARTH_RADIUS  # A smaller error in the Earth's orientation is left out.
# The size that makes a thousand of each kind's units about as large a fault as a station that is a kilometre out.
_UNITS = {"radec": ARCSECOND, "azel": ARCSECOND, "range": 1.0, "range_rate": 1e-3, "position": 1.0}


class Bias(NamedTuple):
    """Errors that are estimated with the orbit.

    Attributes:
        cause: "earth", a station's "place" or "clock", or a kind of reading.
        names: One for each component.
        rows: A mask of the readings that it affects.
        std: The prior's standard deviation.
        lasts: Its correlation time in seconds, as a first-order Gauss-Markov process. By default it is constant.
    """

    cause: str
    names: tuple[str, ...]
    rows: np.ndarray
    std: float
    lasts: float = np.inf


class Linearized(NamedTuple):
    """Readings (n, 3) less their predictions, and the predictions' derivatives. Unused components are 0.

    Attributes:
        by_state: By position and velocity, shape (n, 3, 6).
        by_time: By the time of the reading, shape (n, 3).
        by_turn: By a turn of the Earth about each GCRS axis, shape (n, 3, 3).
    """

    residuals: np.ndarray
    by_state: np.ndarray
    by_time: np.ndarray
    by_turn: np.ndarray


class Tracking:
    """Observations with their stations. `bias` is the prior of each station's bias, by kind of reading.

    Right ascension is scaled by the cosine of the declination, so that residuals are arcs on the sky.
    """

    def __init__(
        self,
        seen: Observations,
        stations: Sequence[Station],
        earth: EarthOrientation | None,
        bias: Mapping[str, float],
        aberration: bool,
        refraction: str,
    ) -> None:
        self.seen, self.refraction = seen, sensors.checked_refraction(refraction)
        self._readers: dict[str, Callable[..., Any]] = {
            "radec": partial(sensors.sky_angles, aberration=aberration),
            "azel": partial(sensors.horizon_angles, refraction=refraction),
            "range": partial(sensors.slant_range, refraction=refraction),
            "range_rate": sensors.range_rate,
            "position": sensors.position_fix,
        }
        self.values = np.pad(seen.values, [(0, 0), (0, 3 - seen.values.shape[1])], constant_values=np.nan)
        self.sites, self.station_names = np.zeros((len(seen), 19)), np.full(len(seen), "", object)
        self.grounded = seen.kinds != "position"
        labels = np.unique(seen.stations[self.grounded]).tolist()
        for label in labels:
            rows, station = self.grounded & (seen.stations == label), _station(label, labels, stations)
            self.sites[rows], self.station_names[rows] = station.site(seen.times[rows], earth), station.name
            self.values[rows & (seen.kinds == "azel"), :2] -= np.radians([station.azimuth_bias, station.elevation_bias])
            self.values[rows & (seen.kinds == "range"), 0] -= station.range_bias
        self.scales = np.isfinite(self.values).astype(float)
        self.scales[:, 0] *= np.cos(np.where(seen.kinds == "radec", np.nan_to_num(self.values[:, 1]), 0.0))
        self.biases = [each._replace(std=bias[each.cause]) for each in self.faults() if bias.get(each.cause)]
        if (count := sum(len(each.names) for each in self.biases)) > MOST_BIASES:
            raise ModelError(f"bias: adds {count} states, past the limit of {MOST_BIASES}. Set it to 0")
        turning = self.grounded | seen.earth_fixed
        errors = (earth or packaged_orientation()).error(seen.times) * turning[:, None]
        self._axes = fixed_to_celestial(seen.times)
        if errors.max() > _LEAST_TURN:
            self._turns = errors / errors.max(axis=0)
            for axis, name in enumerate("xyz"):
                self.biases.append(Bias("earth", (f"earth {name}_turn",), turning, float(errors[:, axis].max())))

    def expects(self, bias: Bias) -> bool:
        """Whether it was among the biases from the start."""
        return any(bias is given for given in self.biases)

    def faults(self) -> list[Bias]:
        """Each way in which a station may be wrong, with a unit of its size as `std`."""
        found = []
        for name in dict.fromkeys(self.station_names.tolist()):
            rows, prefix = self.station_names == name, f"{name} " if name else ""
            for kind in dict.fromkeys(self.seen.kinds[rows].tolist()):
                parts = tuple(prefix + part for part in PARTS[kind])
                found.append(Bias(kind, parts, rows & (self.seen.kinds == kind), _UNITS[kind]))
            if (rows := rows & self.grounded).any():
                found.append(Bias("place", tuple(prefix + axis for axis in ("east", "north", "up")), rows, 1.0))
                found.append(Bias("clock", (prefix + "clock",), rows, 1e-4))
        return found

    def residuals(self, rows: np.ndarray, states: np.ndarray, late: Any = 0.0) -> np.ndarray:
        """Shape (..., rows, 3), for states (..., rows, 6) at the readings' times, whose tags are `late` (rows, 1)."""
        kinds, found = self.seen.kinds[rows], np.zeros((*states.shape[:-1], 3))
        if (sent := self.seen.transmitted[rows] & self.grounded[rows]).any() or np.any(late):
            flight = 2 * self.distances(rows, states)[..., None] / erfa.CMPS * sent[:, None]
            states, sites = states + flight * _rate(states), self.sites[rows] + (flight - late) * self._spin(rows)
        else:
            sites = np.broadcast_to(self.sites[rows], (*states.shape[:-1], 19))
        for kind in set(kinds.tolist()):
            these, size = kinds == kind, len(PARTS[kind])
            expected = self._readers[kind](states[..., these, :].T, sites[..., these, :].T).T
            difference = self.values[rows[these], :size] - expected
            found[..., these, :size] = wrap(difference) if kind in ANGLES else difference
        return np.where(self.scales[rows] > 0, found * self.scales[rows], 0.0)

    def distances(self, rows: np.ndarray, states: np.ndarray) -> np.ndarray:
        """From the station, or for a position fix from the Earth's centre."""
        return np.linalg.norm(states[..., :3] - self.sites[rows, :3], axis=-1)

    def misses(self, rows: np.ndarray, states: np.ndarray) -> np.ndarray:
        """The residuals of every kind as about the angles, in radians, that they would make at the station."""
        kinds = self.seen.kinds[rows]
        lengths = np.where(kinds == "range_rate", 3000.0, self.distances(rows, states))
        return self.residuals(rows, states) / np.where(np.isin(kinds, ANGLES), 1.0, lengths)[..., None]

    def linearized(self, rows: np.ndarray, states: np.ndarray, late: np.ndarray) -> Linearized:
        offsets = np.vstack([np.zeros(6), np.diag(_STEPS), -np.diag(_STEPS)])
        found = self.residuals(rows, states + offsets[:, None], late)
        change = found[7:] - found[1:7]
        angles = np.isin(self.seen.kinds[rows], ANGLES)[:, None]
        change = np.where(angles & (np.abs(change) > 1e-2), 0.0, change)  # A residual of half a turn wraps round.
        by_state = np.moveaxis(change, 0, -1) / (2 * _STEPS)
        # Turning the station is like turning the satellite back, except for angles against the stars.
        starry = (self.seen.kinds[rows] == "radec")[:, None]
        lever = np.where(starry, self.sites[rows, :6], states)[:, None]
        by_turn = np.cross(by_state[..., :3], lever[..., :3]) + np.cross(by_state[..., 3:], lever[..., 3:])
        spin = EARTH_RATE * self._axes[rows, :, 2] * self.grounded[rows, None]
        by_time = np.matvec(by_state, _rate(states)) + np.matvec(by_turn, spin)
        return Linearized(found[0] - by_time * late, by_state, by_time, by_turn)

    def columns(self, bias: Bias, rows: np.ndarray, linear: Linearized) -> np.ndarray:
        """The derivative (rows, 3, components) of the predictions by a bias."""
        east, north, up = self.sites[rows, 6:15].reshape(-1, 3, 3).swapaxes(0, 1)
        if bias.cause == "earth":
            axis = "xyz".index(bias.names[0].split()[1][0])
            columns = [np.matvec(linear.by_turn, self._axes[rows, :, axis] * self._turns[rows, axis, None])]
        elif bias.cause == "place":
            columns = [np.matvec(linear.by_turn, axis / EARTH_RADIUS) for axis in (north, -east)]
            columns.append(-np.matvec(linear.by_state[..., :3], up))
        elif bias.cause == "clock":
            columns = [-linear.by_time]
        else:
            columns = [(self.scales[rows] > 0) * unit for unit in np.eye(len(bias.names), 3)]
        return np.stack(columns, axis=-1) * bias.rows[rows, None, None]

    def _spin(self, rows: np.ndarray) -> np.ndarray:
        """The rate of each site."""
        turning = np.cross(EARTH_RATE * self._axes[rows, None, :, 2], self.sites[rows, :15].reshape(-1, 5, 3))
        return np.pad(turning.reshape(-1, 15), [(0, 0), (0, 4)])


def unit_of(name: str) -> tuple[str, float]:
    """The unit in which a part of a reading, or a bias, is shown, and its size."""
    part = name.split()[-1]
    if part in ("ra", "dec", "az", "el") or part.endswith("_turn"):
        return "arcsec", ARCSECOND
    return {"range_rate": "m_s", "clock": "s"}.get(part, "m"), 1.0


def _rate(states: np.ndarray) -> np.ndarray:
    r = states[..., :3]
    return np.concatenate([states[..., 3:], -MU * r / np.vecdot(r, r)[..., None] ** 1.5], axis=-1)


def _station(label: str, labels: list[str], stations: Sequence[Station]) -> Station:
    key = folded(normalize("NFKC", label))
    named = [station for station in stations if folded(normalize("NFKC", station.name)) == key]
    if len(stations) == len(labels) == 1 and not (label and stations[0].name):
        return stations[0]
    if len(named) != 1:
        known = ", ".join(repr(station.name) for station in stations[:10]) or "none"
        raise ModelError(f"stations: expected one called {label!r}, as in the observations, among {known}")
    return named[0]
