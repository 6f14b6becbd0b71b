"""What beliefs over a vector of real numbers have in common."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from beliefkit.beliefs import checks, display

if TYPE_CHECKING:
    from beliefkit.beliefs.gaussian import Gaussian
    from beliefkit.beliefs.particles import Particles


class Continuous(ABC):
    __slots__ = ()
    _repr_html_ = display.as_html

    @property
    @abstractmethod
    def mean(self) -> np.ndarray:
        """Shape (dimensions,)."""

    @property
    @abstractmethod
    def cov(self) -> np.ndarray:
        """Shape (dimensions, dimensions)."""

    @abstractmethod
    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray: ...

    @property
    def std(self) -> np.ndarray:
        """The standard deviation of each component."""
        return np.sqrt(self.cov.diagonal())

    def sample(self, count: int | None = None, rng: Any = None) -> np.ndarray:
        """One state, or `count` independent ones as rows."""
        states = self._draw(1 if count is None else checks.whole("count", count), checks.generator(rng))
        return states[0] if count is None else states

    def to_gaussian(self) -> "Gaussian":
        """The Gaussian with the same mean and covariance."""
        from beliefkit.beliefs.gaussian import Gaussian

        return Gaussian(self.mean, self.cov)

    def to_particles(self, count: int, rng: Any = None) -> "Particles":
        """A cloud of `count` draws."""
        from beliefkit.beliefs.particles import Particles

        return Particles(self.sample(checks.whole("count", count, 1), rng), angles=getattr(self, "angles", ()))


def brief(array: np.ndarray) -> str:
    return np.array2string(array, separator=", ", threshold=12, formatter={"float": "{:.6g}".format})


def wrap(angles: Any) -> Any:
    """The same angles between -pi and pi."""
    return angles - 2 * np.pi * np.rint(angles / (2 * np.pi))


def moments(points: np.ndarray, weights: np.ndarray, angles: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of weighted rows. Angles are unwrapped about their circular mean first."""
    centre = points[weights.argmax()].copy()
    for i in angles:
        rough = wrap(points[:, i]).astype(np.float32)  # It only decides where to cut the circle.
        centre[i] = np.arctan2(weights @ np.sin(rough), weights @ np.cos(rough))
    offsets = points - centre
    for i in angles:
        offsets[:, i] = wrap(offsets[:, i])
    shift = weights @ offsets
    offsets -= shift
    offsets *= np.sqrt(weights)[:, None]
    mean = centre + shift
    mean[list(angles)] = wrap(mean[list(angles)])
    return checks.frozen(mean), checks.frozen(offsets.T @ offsets)


def normalized(name: str, weights: Any, count: int) -> np.ndarray:
    """`count` weights that sum to 1."""
    array = checks.finite(name, weights)
    if array.shape != (count,):
        raise checks.ModelError(f"{name}: has shape {array.shape}; expected {count} weights")
    if array.min() < 0 or array.max() == 0:
        raise checks.ModelError(f"{name}: expected none negative and at least one positive")
    array = array / array.max()
    return checks.frozen(array / array.sum())
