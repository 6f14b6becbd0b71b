"""An orbit that is known at one time, and so at any other."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.stack import Stack
from beliefkit.errors import ModelError
from beliefkit.space.earth.times import DAY, iso, seconds_between, utc
from beliefkit.space.orbit.elements import MU, elements_from
from beliefkit.space.orbit.forces import USUAL_COEFFICIENTS, Environment, environment
from beliefkit.space.orbit.motion import MOST_DAYS, checked_size
from beliefkit.space.orbit.propagator import SIZE, Legs, propagate

# In m^2/s^3, for the forces that have no model, such as the Earth's own light: 3e-8 m/s^2 for 1,000 s.
DENSITY = 2e-12
# Cd A / m runs from 0.005 to 0.1 for whole satellites, and the Sun's cycle changes the air's density severalfold.
COEFFICIENT_STDS = (0.05, 0.03)
MOST_TIMES = 500_000


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A `belief` at `epoch` about GCRS position and velocity, then the coefficients of drag and radiation pressure."""

    belief: Gaussian
    epoch: np.datetime64
    noise_density: float = DENSITY

    @classmethod
    def of(cls, belief: Gaussian, epoch: Any, noise_density: float = DENSITY) -> "Trajectory":
        """A belief about position and velocity alone is given the coefficients of a usual satellite."""
        if not isinstance(belief, Gaussian) or len(belief.mean) not in (6, SIZE):
            raise ModelError("belief: expected a Gaussian about position and velocity")
        elements_from(belief.mean[:6], "belief")
        if len(belief.mean) == 6:
            cov = block_diag(belief.cov, np.diag(np.square(COEFFICIENT_STDS)))
            belief = Gaussian([*belief.mean, *USUAL_COEFFICIENTS], cov)
        return cls(belief, utc(epoch, "epoch"), checked_size(noise_density, "noise_density", zero=True))

    def at(self, time: Any) -> Any:
        """As `OrbitFit.at`."""
        times = checked_times(time, self.epoch)
        return beliefs_at(times, *self.moments(np.ravel(times)))

    def moments(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means (n, 8) and covariances (n, 8, 8), which are NaN after re-entry."""
        seconds, places = np.unique(seconds_between(self.epoch, times), return_inverse=True)
        world = environment(self.epoch, seconds.min(initial=0), seconds.max(initial=0))
        mean, cov = np.empty((len(seconds), SIZE)), np.empty((len(seconds), SIZE, SIZE))
        sizes = np.hypot(self.belief.mean, self.belief.std)[6:]
        for rows in np.flatnonzero(seconds >= 0), np.flatnonzero(seconds < 0)[::-1]:
            legs = onward(world, self.belief.mean, 0.0, seconds[rows], sizes)
            mean[rows], cov[rows] = legs.ends, carried(self.belief.cov, legs, self.noise_density)
        return mean[places], cov[places]


def onward(world: Environment, state: np.ndarray, start: float, seconds: np.ndarray, sizes: Any) -> Legs:
    """The legs from `state` through each of `seconds` in turn."""
    states = np.full((len(seconds), SIZE), np.nan)
    states[:1] = state
    return propagate(world, states, np.append(start, seconds)[:-1], seconds, sizes)


def carried(cov: np.ndarray, legs: Legs, density: float) -> np.ndarray:
    """The covariance at the end of each leg: F P F' + Q."""
    covs = legs.force_noise + density * legs.unit_noise
    for transition, noise in zip(legs.transitions, covs, strict=True):
        noise += transition @ cov @ transition.T
        cov = noise
    return covs


def checked_times(time: Any, epoch: np.datetime64) -> Any:
    if np.ndim(time) > 1 or np.size(time) > MOST_TIMES:
        raise ModelError(f"time: expected one time, or a list of at most {MOST_TIMES:,}")
    times = utc(time)
    if np.any(np.abs(seconds_between(epoch, times)) > (MOST_DAYS - 1) * DAY):
        raise ModelError(f"time: the prior, the readings and the result must lie within {MOST_DAYS - 1} days")
    return times


def beliefs_at(times: Any, mean: np.ndarray, cov: np.ndarray) -> Any:
    """A Gaussian about position and velocity for one time, or a stack for a list of them.

    An error along the track curves with the orbit. Its second-order term keeps that curve inside the ellipsoid.
    """
    r, v = mean[:, :3], mean[:, 3:6]
    timing = np.einsum("ni,nij,nj->n", v, cov[:, :3, :3], v) / np.vecdot(v, v) ** 2
    squared = np.vecdot(r, r)[:, None]
    bend = -MU / squared**1.5 * np.hstack([r, v - 3 * r * np.vecdot(r, v)[:, None] / squared]) * timing[:, None]
    cov = (cov + cov.mT)[:, :6, :6] / 2 + 0.75 * bend[:, :, None] * bend[:, None, :]
    arrays = {"mean": mean[:, :6], "cov": cov, "std": np.sqrt(np.diagonal(cov, axis1=1, axis2=2))}

    def belief(row: int) -> Gaussian:
        return gaussian_at(np.ravel(times)[row], mean[row, :6], cov[row])

    return Stack._lazy(len(mean), belief, lambda: arrays, None) if np.ndim(times) else belief(0)


def gaussian_at(time: np.datetime64, mean: np.ndarray, cov: np.ndarray) -> Gaussian:
    if np.isnan(mean).any():
        raise ModelError(f"time: the satellite has re-entered between its readings and {iso(time)}")
    return Gaussian(mean, cov / 2 + cov.T / 2)
