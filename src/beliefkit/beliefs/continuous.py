"""What beliefs over a vector of real numbers have in common."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.base import Belief
from beliefkit.errors import ModelError
from beliefkit.numerics.spaces import Space

if TYPE_CHECKING:
    from beliefkit.beliefs.gaussian import Gaussian
    from beliefkit.beliefs.particles import Particles
    from beliefkit.beliefs.source import Source


class Continuous(Belief, ABC):
    __slots__ = ()
    _is_cloud = False  # True of `Particles`, which a Kalman filter then need not import.

    @property
    @abstractmethod
    def mean(self) -> np.ndarray:
        """Shape (dimensions,)."""

    @property
    @abstractmethod
    def cov(self) -> np.ndarray:
        """Shape (dimensions, dimensions), where a rotation counts as three."""

    @abstractmethod
    def _draw(self, count: int, rng: "np.random.Generator") -> np.ndarray: ...

    def _source(self) -> "Source | None":
        """The same belief as a function of random numbers, if that is known."""
        return None

    @property
    def std(self) -> np.ndarray:
        """The standard deviation of each component. A rotation has three, in radians about its own axes."""
        return np.sqrt(self.cov.diagonal())

    @property
    def space(self) -> Space:
        """The state's size, and its angles and rotations as far as this belief knows them."""
        return Space(len(self.mean))

    @property
    def rotations(self) -> tuple[int, ...]:
        """Where each of the state's unit quaternions starts."""
        return self.space.rotations

    def sample(self, count: int | None = None, rng: checks.Seed = None) -> np.ndarray:
        """One state, or `count` independent ones as rows."""
        states = self._draw(1 if count is None else checks.whole("count", count), checks.generator(rng))
        return states[0] if count is None else states

    def to_gaussian(self) -> "Gaussian":
        """The Gaussian with the same mean and covariance."""
        from beliefkit.beliefs.gaussian import Gaussian

        return Gaussian(self.mean, self.cov, self.rotations)

    def to_particles(self, count: int, rng: checks.Seed = None) -> "Particles":
        """A cloud of `count` draws. It remembers this belief, from which a particle filter may draw more."""
        from beliefkit.beliefs.history import Birth, History
        from beliefkit.beliefs.particles import Particles

        states = self.sample(checks.whole("count", count, 1), rng)
        cloud = Particles(states, angles=self.space.angles, rotations=self.rotations)
        if not isinstance(self, Particles) and (source := self._source()) is not None:
            cloud._history = History.started(Birth(source), cloud.states.T)
        return cloud

    def _quick_std(self) -> np.ndarray:
        """`std`, but for rounding, with nothing to compile."""
        return self.std

    def _typical_states(self) -> np.ndarray:
        """Two different states as rows, on which to try a model's functions."""
        std = self._quick_std()
        steps = np.outer([0, 0.5], np.where(std > 0, std, 1.0) * np.cos(1.0 + np.arange(len(std))))
        return self.space._replace(angles=()).plus(self.mean, steps)


def continuous(name: str, belief: object) -> Continuous:
    """The same belief, or an error that names the argument."""
    if not isinstance(belief, Continuous):
        raise ModelError(f"{name}: expected a Gaussian, Uniform, Mixture or Particles, not {type(belief).__name__}")
    return belief


def brief(array: np.ndarray) -> str:
    return np.array2string(array, separator=", ", threshold=12, formatter={"float": "{:.6g}".format})


def normalized(name: str, weights: Any, count: int) -> np.ndarray:
    """`count` weights that sum to 1."""
    array = checks.finite(name, weights)
    if array.shape != (count,):
        raise ModelError(f"{name}: has shape {array.shape}; expected {count} weights")
    if array.min() < 0 or array.max() == 0:
        raise ModelError(f"{name}: expected none negative and at least one positive")
    array = array / array.max()
    return checks.frozen(array / array.sum())
