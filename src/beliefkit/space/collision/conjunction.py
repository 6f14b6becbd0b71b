"""A close approach of two uncertain objects, and its picture in the encounter plane."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.space.orbit.elements import MU

_ROUNDING = 1e-2  # Printed digits explain a negative eigenvalue up to this share of the largest.

Window = tuple[float, float]  # A start and a stop, in seconds from the given states.


@dataclass(frozen=True, eq=False)
class EncounterPlane:
    """The plane normal to the relative velocity, with its first axis along the miss.

    Attributes:
        miss: The second object's mean position from the first's, shape (2,), metres.
        cov: The sum of both position covariances, shape (2, 2), square metres.
        speed: The relative speed, m/s.
        duration: The standard deviation of the time of closest approach, seconds.
    """

    miss: np.ndarray
    cov: np.ndarray
    speed: float
    duration: float


class Pair:
    """Two objects, whose `states` (2, 6) are their positions and velocities."""

    states: Any

    @property
    def miss_distance(self) -> float:
        """The distance between the mean positions, metres."""
        return float(np.linalg.norm(self.states[1, :3] - self.states[0, :3]))

    @property
    def speed(self) -> float:
        """The relative speed, m/s."""
        return float(np.linalg.norm(self.states[1, 3:] - self.states[0, 3:]))


@dataclass(frozen=True, eq=False, repr=False)
class Conjunction(Pair):
    """Two objects at their time of closest approach.

    Attributes:
        states: Inertial positions and velocities, shape (2, 6), metres and seconds.
        covs: Their covariances in the same frame, shape (2, 6, 6), or (2, 3, 3) for positions alone.
        radius: The sum of the two hard-body radii in metres, if known.
        names: The objects' names.
        time: UTC, if known.
        stated_probability: The value printed in the message, if any.
        problem: Why the message can give no probability, if it cannot.
        notes: What the message says against its own quality.
    """

    states: Any
    covs: Any
    radius: float | None = None
    names: tuple[str, str] = ("first", "second")
    time: np.datetime64 | None = None
    stated_probability: float | None = None
    problem: str | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        states, covs = np.array(self.states, float), np.array(self.covs, float)
        if covs.shape == (2, 3, 3):
            covs = np.pad(covs, ((0, 0), (0, 3), (0, 3)))
        for name, array, shape in (("states", states, (2, 6)), ("covs", covs, (2, 6, 6))):
            if array.shape != shape:
                raise ModelError(f"{name}: expected shape {shape}, not {array.shape}")
            if self.problem is None and not np.all(np.abs(array) < 1e30):
                raise ModelError(f"{name}: holds a number that is not finite, or is too large for an Earth orbit")
            array.flags.writeable = False
            object.__setattr__(self, name, array)
        scale = np.sqrt(np.abs(np.diagonal(covs, axis1=1, axis2=2)))
        if np.any(np.abs(covs - covs.mT) > 1e-6 * scale[:, None] * scale[:, :, None]):
            raise ModelError("covs: a covariance is not symmetric")

    def __repr__(self) -> str:
        first, second = self.names
        return f"Conjunction({first!r} and {second!r}, {self.miss_distance:.0f} m apart at {self.speed:.5g} m/s)"


def encounter_plane(states: np.ndarray, covs: np.ndarray) -> EncounterPlane | None:
    """The projection along the relative velocity, or None where there is none."""
    r, v = np.split(states[1] - states[0], 2)
    speed = float(np.linalg.norm(v))
    if speed <= 1e-13 * np.linalg.norm(states[0, 3:]):
        return None
    axes = np.linalg.qr(np.column_stack([v, r]), mode="complete")[0].T
    axes *= np.where(axes @ r < 0, -1.0, 1.0)[:, None]
    cov = axes @ (covs[0, :3, :3] + covs[1, :3, :3]) @ axes.T
    return EncounterPlane(axes[1:] @ r, cov[1:, 1:], speed, float(np.sqrt(abs(cov[0, 0]))) / speed)


def covariance_root(state: np.ndarray, cov: np.ndarray, name: str, notes: list[str]) -> np.ndarray:
    """A square root (6, 6) of the covariance, mended if need be. What was mended is added to `notes`.

    The position block is factored first, so that a fault in the velocity rows cannot change it.
    """
    values, vectors = np.linalg.eigh(cov[:3, :3])
    if values[0] < -_ROUNDING * values[2]:
        raise ModelError(f"{name}: the position covariance is far from positive definite")
    root = np.zeros((6, 6))
    root[:3, :3] = vectors * np.sqrt(values.clip(0))
    if not cov.any():
        notes.append(f"{name} has a covariance of zero, so its orbit is taken as exact")
        return root
    if values[2] > state[:3] @ state[:3] / 4:
        notes.append(f"{name} has a covariance as wide as its orbit, so a small probability does not mean it is safe")
    faulty = values[0] < -1e-12 * values[2]
    kept = values > 1e-15 * values[2]
    root[3:, :3][:, kept] = cov[3:, :3] @ vectors[:, kept] / np.sqrt(values[kept])
    values, vectors = np.linalg.eigh(cov[3:, 3:] - root[3:] @ root[3:].T)
    if values[0] > -_ROUNDING * np.trace(cov[3:, 3:]):
        root[3:, 3:] = vectors * np.sqrt(values.clip(0))
        faulty |= values[0] < -1e-9 * np.trace(cov[3:, 3:])
    else:
        r, v = np.split(state, 2)
        root[3:] = np.outer(-MU * r / (r @ r) ** 1.5, v @ root[:3] / (v @ v))
        notes.append(
            f"{name} has no usable velocity covariance, so its error along the track is taken to follow the orbit"
        )
    if faulty:
        notes.append(f"{name} has a covariance that is not positive definite; its negative eigenvalues were set to 0")
    return root
