"""Manoeuvres in a history of element sets, found without looking ahead.

A Kalman filter follows the level and rate of the semi-major axis, and another those of the inclination. Each learns
the size of its noise as it goes. A set that disagrees is held back; if the next one disagrees the same way, the level
has jumped, and the filter starts again from it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.errors import ModelError, expecting_lost_tracks
from beliefkit.filters.extended import KalmanFilter
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.sensor import Sensor
from beliefkit.space.earth.times import DAY, days
from beliefkit.space.element_sets import ElementSet
from beliefkit.space.orbit.elements import MU

LEARNING_SETS = 12
_LEVEL_NOISE, _RATE_NOISE = 0.12, 0.003  # Per day, against a reading's variance of 1.
_NOISE_MEMORY, _DRIFT_MEMORY_DAYS, _QUIET_DAYS = 15, 100.0, 3.5


class _Rule(NamedTuple):
    """In standard deviations: when a set is held back, when the next confirms it, and when one is enough alone."""

    suspect: float
    confirm: float
    alone: float
    resolution: float


_AXIS = _Rule(1.2, 3.0, 4.0, resolution=1e-3)
_INCLINATION = _Rule(5.0, 10.0, np.inf, resolution=5e-5)


@dataclass(frozen=True)
class Manoeuvre:
    """A jump in an orbit.

    Attributes:
        after: The epoch of the last element set that still fitted the old orbit, UTC.
        alarm: The epoch of the set that raised the alarm. No later one was used.
        element: "semi-major axis" or "inclination".
        change: The size of the jump, in metres or degrees.
        sigmas: The same in standard deviations of the prediction.
    """

    after: np.datetime64
    alarm: np.datetime64
    element: str
    change: float
    sigmas: float


@expecting_lost_tracks()
def find_manoeuvres(history: Sequence[ElementSet]) -> list[Manoeuvre]:
    """The manoeuvres in one object's element sets, given in any order. Of sets with one epoch the last counts."""
    if len(numbers := {element_set.identity for element_set in history}) > 1:
        raise ModelError(f"history: holds {len(numbers)} objects. Give the element sets of one")
    sets = sorted({element_set.epoch: element_set for element_set in history}.values(), key=lambda s: s.epoch)
    if len(sets) <= LEARNING_SETS:
        raise ModelError(f"history: has {len(sets)} epochs, but the first {LEARNING_SETS} only teach the noise level")
    t = days(np.array([s.epoch for s in sets]))
    axis = (MU / (np.array([s.mean_motion for s in sets]) * 2 * np.pi / DAY) ** 2) ** (1 / 3)
    series = {"semi-major axis": (axis, _AXIS), "inclination": (np.array([s.inclination for s in sets]), _INCLINATION)}
    model = Model(
        Motion(lambda dt: np.array([[1, dt], [0, 1]]), noise_cov=_process_noise), Sensor([[1, 0]], noise_cov=1)
    )
    tracker = KalmanFilter(model)
    jumps = [(*jump, name) for name, (values, rule) in series.items() for jump in _jumps(tracker, t, values, rule)]
    found, last = [], -np.inf
    for index, fitted, change, sigmas, name in sorted(jumps, key=lambda jump: jump[0]):
        if t[index] - last > _QUIET_DAYS:  # Element sets take days to settle after one burn.
            found.append(Manoeuvre(sets[fitted].epoch, sets[index].epoch, name, change, sigmas))
            last = t[index]
    return found


def _process_noise(dt: float) -> np.ndarray:
    return _RATE_NOISE * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]) + np.diag([_LEVEL_NOISE * dt, 0])


def _jumps(tracker: KalmanFilter, t: np.ndarray, y: np.ndarray, rule: _Rule) -> Iterator[tuple[int, int, float, float]]:
    """The index of each alarm, that of the last reading before the jump, and its size in units and in deviations."""
    belief = Gaussian([y[0], 0.0], [1.0, 10.0])
    noise = max(float(np.median(np.abs(np.diff(y[:LEARNING_SETS])))), rule.resolution)
    drift, held_back, fitted = 0.0, 0.0, 0  # `held_back` is the normalised innovation of a suspect set, or 0.
    for i, dt in enumerate(np.diff(t).tolist(), 1):
        belief = tracker.predict(belief, dt=dt)
        (level, rate), cov = belief.mean.tolist(), belief.cov
        change = float(y[i]) - level
        z = change / (noise * float(cov[0, 0] + 1) ** 0.5)
        noise = max(noise * (1 + (min(abs(z), 4.0) / 0.8 - 1) / min(i + 3, _NOISE_MEMORY)), rule.resolution)
        confirmed = held_back * z > 0 and abs(z) > rule.confirm
        # Station keeping undoes the natural drift, and many days of it, so other jumps need more evidence.
        evidence = abs(z) / (2.5 if change * drift > 0 else 1.0)
        twice = confirmed and evidence > rule.confirm and abs(change) > 2 * abs(drift)
        if i >= LEARNING_SETS and (twice or (evidence > rule.alone and abs(change) > 20 * abs(drift))):
            yield i, fitted, change, abs(z)
        if confirmed:
            belief, held_back, fitted = Gaussian([y[i], rate], [1.0, cov[1, 1]]), 0.0, i
        elif abs(z) > rule.suspect:
            held_back = z
        else:
            belief, held_back, fitted = tracker.correct(belief, [y[i]]), 0.0, i
        drift += (rate - drift) * min(1.0, dt / _DRIFT_MEMORY_DAYS)
