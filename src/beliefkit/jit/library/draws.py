"""What stands for NumPy's two generators, and for a generator that a function makes with no seed."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.jit.library import replaces
from beliefkit.jit.library.distributions import Distributions, Size, as_drawn, floats, not_negative, require


class Generator(Distributions):
    """Stands for NumPy's, and passes for it, since SciPy takes no other kind."""

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return np.random.Generator

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Size = None) -> Any:
        not_negative("high - low", floats(high) - floats(low))
        return Distributions.uniform(self, low, high, size)

    def integers(self, low: Any, high: Any = None, size: Size = None, dtype: Any = int, endpoint: bool = False) -> Any:
        drawn = self._integers(low, high, size, dtype, endpoint)
        return drawn[()] if size is None else drawn

    def choice(
        self, a: Any, size: Size = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True
    ) -> Any:
        if axis or not shuffle:
            return self._source.other("choice")(a, size, replace, p, axis, shuffle)
        return self._choice(a, size, replace, p)


class RandomState(Distributions):
    """Stands for NumPy's older generator, and for the functions of `np.random`."""

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return np.random.RandomState

    def randn(self, *shape: int) -> Any:
        return self.standard_normal(shape or None)

    def rand(self, *shape: int) -> Any:
        return self.random(shape or None)

    def random_sample(self, size: Size = None) -> Any:
        return self.random(size)

    def randint(self, low: Any, high: Any = None, size: Size = None, dtype: Any = None) -> Any:
        drawn = self._integers(low, high, size, dtype or int)
        return as_drawn(drawn, size, int) if dtype is None else drawn[()]

    def choice(self, a: Any, size: Size = None, replace: bool = True, p: Any = None) -> Any:
        require(np.ndim(a) <= 1, "a must be 1-dimensional")
        return self._choice(a, size, replace, p)


def _unseeded(generator: Any) -> Callable[..., Any]:
    """The sandbox swaps this generator, like any that a function captures, for one on the filter's stream."""

    def create(seed: Any = None) -> Any:
        if seed is not None:
            raise TypeError("a generator that is seeded inside the function has no compiled form")
        return generator

    return create


replaces(np.random.ranf, np.random.sample)(lambda size=None: np.random.random(size))
# The generators that hold no seed of the user's choosing.
UNSEEDED: dict[Any, Any] = {
    np.random.default_rng: np.random.default_rng(0),
    np.random.RandomState: np.random.mtrand._rand,
    random.Random: random.Random(0),
}
for _create, _generator in UNSEEDED.items():
    replaces(_create)(_unseeded(_generator))
