"""The `rng` that a traced function gets: NumPy's everyday `Generator` methods, from two kinds of draw."""

import math
from collections import Counter
from typing import Any

import numpy as np

from beliefkit.jit.ir.program import Draw
from beliefkit.jit.trace.symbols import Symbol, Untraceable, is_symbolic, lift, lower, objects

Size = int | tuple[int, ...] | None


class TracedGenerator:
    """`draw(kind, index)` gives the next `normal` or `uniform` number: a symbol to trace, or a number to check."""

    def __init__(self, draw: Draw) -> None:
        self._draw, self._counts = draw, Counter[str]()

    def __getattr__(self, name: str) -> Any:
        raise Untraceable(f"rng.{name} has no compiled form")

    def _array(self, kind: str, size: Size, *parameters: Any) -> Any:
        shape = np.broadcast_shapes(*(objects(parameter).shape for parameter in parameters)) if size is None else size
        count, first = int(np.prod(shape)), self._counts[kind]
        self._counts[kind] += count
        draws = np.array([self._draw(kind, first + i) for i in range(count)]).reshape(shape)
        return (lift(draws) if draws.dtype == object else draws)[()]

    def standard_normal(self, size: Size = None) -> Any:
        return self._array("normal", size)

    def random(self, size: Size = None) -> Any:
        return self._array("uniform", size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        return _value(loc) + _scale(scale) * self._array("normal", size, loc, scale)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Size = None) -> Any:
        return np.exp(self.normal(mean, sigma, size))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Size = None) -> Any:
        return _value(low) + (_value(high) - _value(low)) * self._array("uniform", size, low, high)

    def integers(self, low: Any, high: Any = None, size: Size = None, endpoint: bool = False) -> Any:
        low, high = (0, low) if high is None else (low, high)
        return _whole(np.floor(self.uniform(low, _value(high) + endpoint, size)))

    def exponential(self, scale: Any = 1.0, size: Size = None) -> Any:
        return -_scale(scale) * np.log(self._array("uniform", size, scale))

    def standard_exponential(self, size: Size = None) -> Any:
        return self.exponential(1.0, size)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        ratio = self._array("uniform", size, loc, scale) / self._array("uniform", size, loc, scale)
        return _value(loc) + _scale(scale) * np.log(ratio)

    def standard_t(self, df: Any, size: Size = None) -> Any:
        """Bailey's polar method, which needs no rejection."""
        df = _value(df)
        radius = np.sqrt(df * np.expm1(-2 / df * np.log(self._array("uniform", size, df))))
        return radius * np.cos(math.tau * self._array("uniform", size, df))

    def standard_cauchy(self, size: Size = None) -> Any:
        return np.tan(math.pi * (self.random(size) - 0.5))

    def binomial(self, n: Any, p: Any, size: Size = None) -> Any:
        if is_symbolic(n) or np.ndim(n) or n > 64:
            raise Untraceable("rng.binomial compiles only for a fixed number of trials, up to 64")
        return _whole(sum(1.0 * (self._array("uniform", size, p) < _value(p)) for _ in range(n)))

    def multivariate_normal(self, mean: Any, cov: Any, size: int | None = None) -> Any:
        if size is not None:
            return _value([self.multivariate_normal(mean, cov) for _ in range(size)])
        result, rest = _value(mean), _value(cov)
        for j in range(len(rest)):  # Cholesky's method, a column at a time, allowing a singular matrix.
            usable = rest[j, j] > 1e-14 * _value(cov)[j, j]
            column = rest[j] * np.where(usable, 1 / np.sqrt(np.where(usable, rest[j, j], 1.0)), 0.0)
            result, rest = result + column * self.standard_normal(), rest - column[:, None] * column
        return result

    def choice(self, a: Any, size: Size = None, replace: bool = True, p: Any = None) -> Any:
        if not replace:
            raise Untraceable("rng.choice compiles only with replacement")
        if size is not None:
            return _value([self.choice(a, p=p) for _ in range(np.prod(size, dtype=int))]).reshape(size)
        count = a if np.ndim(a) == 0 else len(a)
        if p is None:
            index = self.integers(count)
        else:
            draw, edges = self.random(), np.cumsum(_value(p))
            if len(edges) != count or (not is_symbolic(edges) and abs(edges[-1] - 1) > 1e-8):
                raise ValueError("rng.choice: p must have an entry for each option and sum to 1")
            index = _whole(sum(1.0 * (edge <= draw) for edge in edges[:-1]))
        if np.ndim(a) == 0:
            return index
        return (lift(_value(a)) if type(index) is Symbol else _value(a))[index]


def _value(item: Any) -> Any:
    return lift(objects(item))[()] if is_symbolic(item) else np.asarray(lower(item))[()]


def _scale(item: Any) -> Any:
    """NaN where NumPy would refuse."""
    return np.where(_value(item) >= 0, _value(item), np.nan)[()]


def _whole(item: Any) -> Any:
    return item if is_symbolic(item) else np.asarray(lower(item)).astype(int)[()]
