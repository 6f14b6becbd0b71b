"""The standard library's `random`, on the same draws as NumPy's generators."""

import math
from itertools import accumulate
from typing import Any

import numpy as np

from beliefkit.jit.library.distributions import Drawing, floats, positive, require
from beliefkit.jit.library.draws import RandomState


class Random(Drawing):
    """Stands for the standard library's generator, and for the functions of `random`."""

    @property
    def _numpy(self) -> RandomState:
        return RandomState(self._source)

    def random(self) -> float:
        return self._numpy.random()

    def uniform(self, a: float, b: float) -> float:
        return a + (b - a) * self.random()

    def gauss(self, mu: float = 0.0, sigma: float = 1.0) -> float:
        return mu + sigma * self._numpy.standard_normal()

    normalvariate = gauss

    def lognormvariate(self, mu: float, sigma: float) -> float:
        return math.exp(self.gauss(mu, sigma))

    def expovariate(self, lambd: float) -> float:
        return self._numpy.exponential() / lambd

    def gammavariate(self, alpha: float, beta: float) -> float:
        return self._numpy.gamma(positive("alpha", alpha), positive("beta", beta))

    def betavariate(self, alpha: float, beta: float) -> float:
        return self._numpy.beta(alpha, beta)

    def paretovariate(self, alpha: float) -> float:
        return self.random() ** (-1 / alpha)

    def weibullvariate(self, alpha: float, beta: float) -> float:
        return alpha * self._numpy.exponential() ** (1 / beta)

    def vonmisesvariate(self, mu: float, kappa: float) -> float:
        return self._numpy.vonmises(mu, max(kappa, 0.0)) % math.tau

    def triangular(self, low: float = 0.0, high: float = 1.0, mode: float | None = None) -> float:
        u, c = self.random(), 0.5 if mode is None or high == low else (mode - low) / (high - low)
        return high + (low - high) * math.sqrt((1 - u) * (1 - c)) if u > c else low + (high - low) * math.sqrt(u * c)

    def randrange(self, start: int, stop: int | None = None, step: int = 1) -> int:
        require(np.asarray([start, stop or 0, step]).dtype.kind == "i", "a range takes whole numbers")
        start, stop = (0, start) if stop is None else (start, stop)
        return start + step * self._numpy.randint(-((start - stop) // step))

    def randint(self, a: int, b: int) -> int:
        return self.randrange(a, b + 1)

    def choice(self, seq: Any) -> Any:
        return seq[self._numpy.randint(len(seq))]

    def choices(self, population: Any, weights: Any = None, *, cum_weights: Any = None, k: int = 1) -> list[Any]:
        if weights is None and cum_weights is None:
            return [self.choice(population) for _ in range(k)]
        require(weights is None or cum_weights is None, "Cannot specify both weights and cumulative weights")
        edges = floats(list(accumulate(weights)) if cum_weights is None else cum_weights)
        require(len(edges) == len(population), "The number of weights does not match the population")
        require(np.isfinite(edges[-1]) & (edges[-1] > 0), "Total of weights must be finite and greater than zero")
        return [population[int(np.sum(edges[:-1] <= edges[-1] * self.random()))] for _ in range(k)]

    def sample(self, population: Any, k: int) -> list[Any]:
        require(isinstance(population, list | tuple | range | str), "Population must be a sequence")
        return [population[i] for i in self._numpy.choice(len(population), k, replace=False)]

    def shuffle(self, x: list[Any]) -> None:
        self._numpy.shuffle(x)
