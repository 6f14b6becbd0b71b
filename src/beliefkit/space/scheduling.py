"""Which objects should a telescope look at next?

The task is linear, in hours and arcseconds. Each object strays from its catalogue orbit by an angle and a drift on
each of two axes. Now and then it starts a hidden campaign of manoeuvres, which adds to the noise of the drift. The
catalogue is a Kalman filter that assumes the average noise, and the score is its mean true error.
Every array has independent episodes along its first axis and objects along its second.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from beliefkit.beliefs.base import Belief
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.mixture import Mixture
from beliefkit.beliefs.stack import Stack
from beliefkit.errors import ModelError, expecting_lost_tracks
from beliefkit.filters.base import Filter
from beliefkit.filters.extended import KalmanFilter
from beliefkit.filters.imm import InteractingFilter
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.sensor import Sensor
from beliefkit.progress import progress

FIVE_OBJECTS = (0.05, 0.1, 0.15, 0.2, 0.3)
HOURS = 72
_CAMPAIGN_NOISE, _STARTS, _ENDS = 100.0, 0.005, 0.025
_BUSY = _STARTS / (_STARTS + _ENDS)
_START_STD = np.array([1.0, 1.0, 0.3, 0.3])


def _kalman(extra: float) -> KalmanFilter:
    motion = Motion.constant_velocity(2, noise_density=lambda q: q + extra)
    return KalmanFilter(Model(motion, Sensor(np.eye(2, 4), noise_cov=1.0)))


class _Tracks:
    """A belief about every object of every episode."""

    def __init__(self, tracker: Filter, start: Belief, drift_noise: Sequence[float], episodes: int) -> None:
        noise = np.array(drift_noise, float)
        if noise.ndim != 1 or not noise.size or not np.all((noise >= 0) & (noise < np.inf)) or episodes < 1:
            raise ModelError("drift_noise: expected a size, 0 or more, for each object, and at least one episode")
        self.tracker, self.q = tracker, np.tile(noise**2, (episodes, 1))
        self.beliefs = Stack([start] * self.q.size)

    def predict(self) -> np.ndarray:
        """Move on an hour, and give the expected angles."""
        self.beliefs = self.tracker.predict(self.beliefs, dt=1.0, q=self.q.ravel())
        return self.angles()

    @expecting_lost_tracks()  # Objects manoeuvre, and losing one is what a scheduler is scored on.
    def correct(self, readings: np.ndarray) -> None:
        self.beliefs = self.tracker.correct(self.beliefs, readings.reshape(-1, 2))

    def angles(self) -> np.ndarray:
        return self.beliefs.mean[:, :2].reshape(*self.q.shape, 2)


def _catalogue(drift_noise: Sequence[float], episodes: int) -> _Tracks:
    return _Tracks(_kalman(_BUSY * _CAMPAIGN_NOISE), Gaussian(np.zeros(4), _START_STD**2), drift_noise, episodes)


class Sky:
    """The simulated truth and its catalogue. `drift_noise` is the root of each object's noise density when quiet."""

    def __init__(self, drift_noise: Sequence[float] = FIVE_OBJECTS, episodes: int = 1, rng: Any = None) -> None:
        self._rng, self._catalogue = np.random.default_rng(rng), _catalogue(drift_noise, episodes)
        self.shape = self._catalogue.q.shape
        self._angles, self._drifts = np.split(self._rng.standard_normal((*self.shape, 4)) * _START_STD, 2, axis=-1)
        self._busy = self._rng.random(self.shape) < _BUSY

    def step(self, looks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An hour passes, and the objects at which `looks` is true are observed.

        Gives the residuals against the catalogue (episodes, objects, 2), NaN where unseen, and then the corrected
        catalogue's true error (episodes, objects). The random numbers drawn do not depend on `looks`.
        """
        self._busy ^= self._rng.random(self.shape) < np.where(self._busy, _ENDS, _STARTS)
        kick, rest, noise = self._rng.standard_normal((3, *self.shape, 2))
        size = np.sqrt(self._catalogue.q + _CAMPAIGN_NOISE * self._busy)[..., None]
        self._angles = self._angles + self._drifts + size * (kick / 2 + rest / np.sqrt(12))  # Integrated white noise.
        self._drifts = self._drifts + size * kick
        readings = np.where(looks[..., None], self._angles + noise, np.nan)
        residuals = readings - self._catalogue.predict()
        self._catalogue.correct(readings)
        return residuals, np.linalg.norm(self._angles - self._catalogue.angles(), axis=-1)


class Scheduler(Protocol):
    """Each hour it is asked for `priorities` (episodes, objects), and then shown the residuals of `Sky.step`."""

    def priorities(self) -> np.ndarray: ...

    def observe(self, residuals: np.ndarray) -> None: ...


class RoundRobin:
    """Look at whatever has waited longest."""

    def __init__(self, drift_noise: Sequence[float] = FIVE_OBJECTS, episodes: int = 1) -> None:
        self._waited = np.zeros((episodes, len(drift_noise)))

    def priorities(self) -> np.ndarray:
        return self._waited

    def observe(self, residuals: np.ndarray) -> None:
        self._waited = np.where(np.isnan(residuals[..., 0]), self._waited + 1, 0)


class BeliefScheduler:
    """Look where the catalogue's expected error is largest, under a filter that switches between quiet and busy."""

    def __init__(self, drift_noise: Sequence[float] = FIVE_OBJECTS, episodes: int = 1) -> None:
        transition = [[1 - _STARTS, _STARTS], [_ENDS, 1 - _ENDS]]
        switching = InteractingFilter([_kalman(0.0), _kalman(_CAMPAIGN_NOISE)], transition)
        start = Mixture([Gaussian(np.zeros(4), _START_STD**2)] * 2, [1 - _BUSY, _BUSY])
        self._truth = _Tracks(switching, start, drift_noise, episodes)
        self._catalogue = _catalogue(drift_noise, episodes)  # Its own copy, rebuilt from the residuals alone.

    def priorities(self) -> np.ndarray:
        offset = self._truth.predict() - self._catalogue.predict()
        cov = self._truth.beliefs.cov
        return np.sqrt(np.vecdot(offset, offset) + (cov[:, 0, 0] + cov[:, 1, 1]).reshape(offset.shape[:2]))

    def observe(self, residuals: np.ndarray) -> None:
        readings = self._catalogue.angles() + residuals
        self._truth.correct(readings)
        self._catalogue.correct(readings)


def score_scheduler(
    scheduler: Scheduler, sky: Sky, hours: int = HOURS, looks: int = 1, visible: Any = None
) -> np.ndarray:
    """The catalogue's error in arcseconds (episodes, objects), averaged over `hours`.

    Each hour the `looks` objects of highest priority are observed, among those that are `visible` (objects, hours).
    """
    visible = np.ones((sky.shape[1], hours), bool) if visible is None else np.asarray(visible, bool)
    if visible.shape != (sky.shape[1], hours) or hours < 1 or looks < 0:
        raise ModelError(f"visible: expected shape (objects, hours) = {sky.shape[1], hours}, with hours and looks > 0")
    total = np.zeros(sky.shape)
    with progress("Hours", hours) as report:
        for hour, up in enumerate(visible.T):
            best = np.argsort(np.where(up, -scheduler.priorities(), np.inf), axis=1, kind="stable")[:, :looks]
            chosen = np.zeros(sky.shape, bool)
            np.put_along_axis(chosen, best, True, axis=1)
            residuals, errors = sky.step(chosen & up)
            scheduler.observe(residuals)
            total += errors
            report(hour)
    return total / hours
