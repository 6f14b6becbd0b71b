"""Mean element sets, moved by SGP4 for as long as the object is in orbit."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sgp4.alpha5 import from_alpha5
from sgp4.api import WGS72, Satrec
from sgp4.earth_gravity import wgs72

from beliefkit.errors import ModelError
from beliefkit.space.earth.frames import rotated, teme_to_celestial
from beliefkit.space.earth.times import DAY, days, iso, utc
from beliefkit.space.formats.ccsds import folded

GROUND, MU = 1e3 * wgs72.radiusearthkm, 1e9 * wgs72.mu
PER_MINUTE = 2 * np.pi / 1440  # Radians a minute, for one revolution a day.
_SECOND = np.timedelta64(1, "s")
# Seconds from the epoch at which the perigee is looked at. SGP4's drag polynomial takes the orbit under the ground and
# out again over a span of at least a factor of 2 in time, and the Moon does so in no less than a week.
_CHECKS = np.cumsum(np.minimum(np.r_[0, 600 * 1.5 ** np.arange(20), np.full(30_000, np.inf)], 3 * DAY))
_LOW_PERIGEE = GROUND + 100e3
_GRAZING = GROUND + 5e3  # A perigee within 30 s is at most g * 30^2 / 2 lower.


@dataclass(frozen=True)
class ElementSet:
    """One object's mean elements at `epoch` (UTC). The mean motion is in revolutions a day and angles in degrees.

    An OMM may add the international `designator`, the time by which the object had `decayed`, and `cov`, the covariance
    of its state at the epoch in GCRS, metres and seconds.
    """

    name: str
    number: int
    epoch: np.datetime64
    mean_motion: float
    eccentricity: float
    inclination: float
    node: float
    perigee: float
    anomaly: float
    bstar: float = 0.0
    designator: str = field(default="", compare=False)
    decayed: np.datetime64 | None = field(default=None, repr=False)
    cov: np.ndarray | None = field(default=None, repr=False, compare=False)

    @property
    def identity(self) -> int | tuple[str, str]:
        """The same for all element sets of one object."""
        return self.number or (folded(self.name), self.designator)

    def is_called(self, name: str) -> bool:
        """Whether `name` is its name, its designator, or its number in digits or in Alpha-5."""
        return folded(name) in {folded(self.name), self.designator} - {""} or 0 < self.number == catalogue_number(name)

    def state(self, time: Any = None) -> np.ndarray:
        """Position and velocity (..., 6) by SGP4, in GCRS, metres and seconds; by default at the epoch."""
        times = utc(self.epoch if time is None else time)
        states = catalogue_states([self], times)[0]
        if (failed := np.isnan(states[:, 0])).any():
            when = iso(np.ravel(times)[failed.argmax()])
            raise ModelError(f"time: SGP4 fails for {self.name} at {when}: it has decayed, or that is too far off")
        return states.reshape(*np.shape(times), 6)


def catalogue_number(text: str) -> int | None:
    """The number in digits or in Alpha-5, where A0001 is 100001; None for any other text."""
    with suppress(ValueError, IndexError):
        return int(text) if text.isdecimal() else from_alpha5(text.upper()) if len(text) == 5 else None
    return None


def catalogue_states(element_sets: Sequence[ElementSet], times: Any) -> np.ndarray:
    """States (objects, times, 6) by SGP4, in GCRS, metres and seconds; NaN from the time that it first fails.

    That is mostly a re-entry, after which SGP4's own formulas would bring the object back.
    """
    times = np.ravel(utc(times))
    if not len(times) or not len(element_sets):
        return np.empty((len(element_sets), len(times), 6))
    sgp4, seconds = Sgp4(element_sets, times[0]), (times - times[0]) / _SECOND
    first, last = sgp4.lifetimes(seconds.min(), seconds.max())
    objects = np.repeat(np.arange(len(element_sets)), len(times))
    states = sgp4.teme(objects, np.tile(seconds, len(element_sets))).reshape(-1, len(times), 6)
    states[(seconds < first[:, None]) | (seconds > last[:, None])] = np.nan
    return rotated(teme_to_celestial(times), states)


class Sgp4:
    """Element sets ready to be moved, each to times of its own, in seconds on the UTC clock from `origin`."""

    def __init__(self, element_sets: Sequence[ElementSet], origin: np.datetime64) -> None:
        epochs = np.array([s.epoch for s in element_sets], "M8[ns]")
        self.epochs = (epochs - origin) / _SECOND
        self._decays = (np.array([s.decayed for s in element_sets], "M8[ns]") - origin) / _SECOND
        self._records = [Satrec() for _ in element_sets]
        angles = np.radians([(s.perigee, s.inclination, s.anomaly, s.node) for s in element_sets]).tolist()
        since_1950 = (days(epochs) + 18263.5).tolist()
        for record, s, epoch, (*others, node) in zip(self._records, element_sets, since_1950, angles, strict=True):
            record.sgp4init(
                WGS72, "i", 0, epoch, s.bstar, 0, 0, s.eccentricity, *others, s.mean_motion * PER_MINUTE, node
            )

    def teme(self, objects: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """States (n, 6) in SGP4's frame, NaN where it fails, for n indices of objects, which should be grouped."""
        errors, states = np.empty(len(objects), np.uint8), np.empty((len(objects), 6))
        elapsed = (seconds - self.epochs[objects]) / DAY
        starts = np.flatnonzero(np.diff(objects, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(objects)], strict=False):
            record, rows = self._records[objects[start]], slice(start, stop)
            whole, fraction = np.full(stop - start, record.jdsatepoch), elapsed[rows] + record.jdsatepochF
            errors[rows], states[rows, :3], states[rows, 3:] = record.sgp4_array(whole, fraction)
        states *= 1000
        states[errors > 0] = np.nan
        return states

    def lifetimes(self, start: float, stop: float) -> tuple[np.ndarray, np.ndarray]:
        """The first and last time from `start` to `stop` that each object reaches from its epoch with no failure."""
        first = np.maximum(start, self.epochs - self._survival(self.epochs - start, -1))
        last = np.minimum(stop, self.epochs + self._survival(stop - self.epochs, 1))
        return first, np.fmin(last, self._decays)

    def _survival(self, spans: np.ndarray, direction: int) -> np.ndarray:
        """The seconds from each epoch to the first failure; infinite if there is none within its span."""
        counts = np.where(spans > 0, np.searchsorted(_CHECKS, spans) + 2, 0)
        objects = np.repeat(np.arange(len(spans)), counts)
        checks = np.arange(len(objects)) - np.repeat(np.cumsum(counts) - counts, counts)
        r, v = np.split(self.teme(objects, self.epochs[objects] + direction * _CHECKS[checks]), 2, axis=1)
        momentum, distance = np.cross(r, v), np.linalg.norm(r, axis=1, keepdims=True)
        eccentricity = np.linalg.norm(np.cross(v, momentum) / MU - r / distance, axis=1)
        is_low = ~(np.vecdot(momentum, momentum) / MU / (1 + eccentricity) > _LOW_PERIGEE)
        survival = np.full(len(spans), np.inf)
        is_suspect = is_low | np.roll(is_low, 1) | np.roll(is_low, -1)  # Failures flicker before they last.
        for row in np.flatnonzero(is_suspect & (checks > 0)):
            if np.isinf(survival[index := objects[row]]):
                survival[index] = self._first_failure(index, direction, *_CHECKS[checks[row] - 1 : checks[row] + 1])
        return survival

    def _first_failure(self, index: int, direction: int, start: float, stop: float) -> float:
        """The last second of flight, looked for each minute and then each second near the ground or a failure."""

        def radii(ages: np.ndarray) -> np.ndarray:
            states = self.teme(np.full(len(ages), index), self.epochs[index] + direction * ages)
            return np.linalg.norm(states[:, :3], axis=1)

        minutes = np.arange(start, stop + 60, 60)
        for minute in minutes[~(radii(minutes) > _GRAZING)]:
            ages = np.maximum(minute + np.arange(-60, 31), 0)
            if (failed := np.isnan(radii(ages))).any():
                return float(ages[failed.argmax()] - 1)
        return np.inf
