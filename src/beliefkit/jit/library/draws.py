"""Random generators whose every distribution is made from normal and uniform draws."""

import math
from typing import Any

import numpy as np

Size = int | tuple[int, ...] | None


class _Drawing:
    """`source(kind, shape)` gives the next `normal` or `uniform` numbers, and `source.other(name)` any other method."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        return self._source.other(name)

    def _draw(self, kind: str, size: Size, *parameters: Any) -> Any:
        return self._source(kind, np.broadcast_shapes(*map(np.shape, parameters)) if size is None else size)


class Generator(_Drawing):
    """Stands for NumPy's."""

    def standard_normal(self, size: Size = None) -> Any:
        return self._draw("normal", size)

    def random(self, size: Size = None) -> Any:
        return self._draw("uniform", size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        return np.add(loc, _scale(scale) * self._draw("normal", size, loc, scale))

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Size = None) -> Any:
        return np.exp(self.normal(mean, sigma, size))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Size = None) -> Any:
        return np.add(low, np.subtract(high, low) * self._draw("uniform", size, low, high))

    def integers(self, low: Any, high: Any = None, size: Size = None, endpoint: bool = False) -> Any:
        low, high = (0, low) if high is None else (low, high)
        return np.floor(self.uniform(low, np.add(high, endpoint), size)).astype(int)

    def exponential(self, scale: Any = 1.0, size: Size = None) -> Any:
        return -_scale(scale) * np.log(self._draw("uniform", size, scale))

    def standard_exponential(self, size: Size = None) -> Any:
        return self.exponential(1.0, size)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        ratio = self._draw("uniform", size, loc, scale) / self._draw("uniform", size, loc, scale)
        return np.add(loc, _scale(scale) * np.log(ratio))

    def standard_t(self, df: Any, size: Size = None) -> Any:
        """Bailey's polar method, which needs no rejection."""
        df = np.asarray(df)
        radius = np.sqrt(df * np.expm1(-2 / df * np.log(self._draw("uniform", size, df))))
        return radius * np.cos(math.tau * self._draw("uniform", size, df))

    def standard_cauchy(self, size: Size = None) -> Any:
        return np.tan(math.pi * (self.random(size) - 0.5))

    def binomial(self, n: Any, p: Any, size: Size = None) -> Any:
        count = 0
        for _ in range(n):
            count = count + (self._draw("uniform", size, p) < p)
        return count

    def multivariate_normal(self, mean: Any, cov: Any, size: int | None = None) -> Any:
        if size is not None:
            return np.array([self.multivariate_normal(mean, cov) for _ in range(size)])
        result, rest = np.asarray(mean), np.asarray(cov)
        for j, variance in enumerate(np.diagonal(rest)):  # Cholesky's method, allowing a singular matrix.
            usable = rest[j, j] > 1e-14 * variance
            column = rest[j] * np.where(usable, 1 / np.sqrt(np.where(usable, rest[j, j], 1.0)), 0.0)
            result, rest = result + column * self.standard_normal(), rest - column[:, None] * column
        return result

    def choice(self, a: Any, size: Size = None, p: Any = None) -> Any:
        count = a if np.ndim(a) == 0 else len(a)
        if p is None:
            index = self.integers(count, size=size)
        else:
            edges = np.cumsum(p)
            if len(edges) != count or abs(edges[-1] - 1) > 1e-8:
                raise ValueError("p must have an entry for each option and sum to 1")
            index = np.sum(edges[:-1] <= np.asarray(self.random(size))[..., None], -1)
        return index if np.ndim(a) == 0 else np.asarray(a)[index]


class RandomState(Generator):
    """Stands for NumPy's older generator, and for the functions of `np.random`."""

    def randn(self, *shape: int) -> Any:
        return self.standard_normal(shape or None)

    def rand(self, *shape: int) -> Any:
        return self.random(shape or None)


class Random(_Drawing):
    """Stands for the standard library's generator, and for the functions of `random`."""

    def random(self) -> float:
        return float(self._draw("uniform", None))

    def gauss(self, mu: float = 0.0, sigma: float = 1.0) -> float:
        return mu + sigma * float(self._draw("normal", None))


def _scale(scale: Any) -> Any:
    if np.any(np.less(scale, 0)):
        raise ValueError("scale < 0")
    return np.asarray(scale)[()]
