"""Random generators whose every distribution is made from normal and uniform draws.

They run in the sandbox, and also on plain numbers when Python repeats what a kernel drew.
"""

import math
import random
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from beliefkit.jit.library import replaces, variates

Size = int | tuple[int, ...] | None
_ROUNDING = 1.5e-8  # By which NumPy lets chances miss a sum of 1.
_LARGEST_MEAN = 9.2e18  # NumPy's limit for a Poisson draw.


def _require(condition: Any, complaint: str) -> None:
    if not np.all(condition):
        raise ValueError(complaint)


def _floats(parameter: Any) -> Any:
    return np.asarray(parameter, float)[()]


def _not_negative(name: str, parameter: Any) -> Any:
    _require(~(_floats(parameter) < 0), f"{name} < 0")
    return _floats(parameter)


def _positive(name: str, parameter: Any) -> Any:
    _require(~(_floats(parameter) <= 0), f"{name} <= 0")
    return _floats(parameter)


def _chance(name: str, p: Any) -> Any:
    _require((_floats(p) >= 0) & (_floats(p) <= 1), f"{name} < 0, {name} > 1 or {name} is NaN")
    return _floats(p)


def _count(name: str, n: Any) -> Any:
    if np.ndim(n) and np.asarray(n).dtype.kind == "f":
        raise TypeError(f"Cannot cast {name} from dtype('float64') to dtype('int64') according to the rule 'safe'")
    return _not_negative(name, np.asarray(n).astype(int))


def _shape(size: Size, *parameters: Any) -> tuple[int, ...]:
    shapes = [np.shape(parameter) for parameter in parameters]
    if size is None:
        return np.broadcast_shapes(*shapes)
    shape = np.broadcast_shapes(size)
    _require(np.broadcast_shapes(shape, *shapes) == shape, "size is not compatible with the shape of the parameters")
    return shape


def _result(drawn: Any, size: Size, dtype: Any = float) -> Any:
    """A single draw is a number of Python's."""
    drawn = np.asarray(drawn, dtype)
    return drawn.item() if size is None and not drawn.ndim else drawn


class _Drawing:
    """`source(kind, shape)` gives the next `normal` or `uniform` numbers, and `source.other(name)` any other method."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        return self._source.other(name)


class _Distributions(_Drawing):
    """What NumPy's two generators share. A call with further `options` is left to NumPy."""

    def _normal(self, size: Size, *parameters: Any) -> Any:
        return self._source("normal", _shape(size, *parameters))

    def _uniform(self, size: Size, *parameters: Any) -> Any:
        """Strictly between 0 and 1."""
        return self._source("uniform", _shape(size, *parameters))

    def _exponential(self, size: Size, *parameters: Any) -> Any:
        return -np.log(self._uniform(size, *parameters))

    def _each(self, variate: Callable[..., Any], size: Size, *parameters: Any) -> Any:
        shape = _shape(size, *parameters)
        columns = [np.broadcast_to(parameter, shape).ravel() for parameter in parameters]
        return np.array([variate(self._source, *row) for row in zip(*columns, strict=True)], float).reshape(shape)[()]

    def _gamma(self, shape: Any, size: Size, *parameters: Any) -> Any:
        return np.exp(self._each(variates.log_gamma, _shape(size, shape, *parameters), shape))

    def _integers(self, low: Any, high: Any, size: Size, dtype: Any, endpoint: bool = False) -> Any:
        low, high = (0, low) if high is None else (low, high)
        low, high = np.trunc(_floats(low)), np.trunc(_floats(high)) + endpoint
        _require(low < high, "low >= high")
        least, most = (0, 1) if np.dtype(dtype) == bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        _require((low >= float(least)) & (high <= most + 1.0), "low or high is out of bounds for the dtype")
        return np.asarray(low + np.floor((high - low) * self._uniform(size, low, high))).astype(dtype)

    def _distinct(self, count: int, wanted: int) -> Any:
        """The start of a random permutation, from its Lehmer code."""
        indices = np.floor((count - np.arange(wanted)) * self._uniform(wanted)).astype(int)
        for i in reversed(range(wanted - 1)):
            indices[i + 1 :] += indices[i + 1 :] >= indices[i]
        return indices

    def _weighted(self, weights: Any, size: Size) -> Any:
        edges = np.cumsum(weights)
        return np.sum(edges[:-1] <= np.asarray(edges[-1] * self._uniform(size))[..., None], -1)

    def standard_normal(self, size: Size = None, *more: Any, **options: Any) -> Any:
        if more or options:
            return self._source.other("standard_normal")(size, *more, **options)
        return _result(self._normal(size), size)

    def random(self, size: Size = None, *more: Any, **options: Any) -> Any:
        if more or options:
            return self._source.other("random")(size, *more, **options)
        return _result(self._uniform(size), size)

    def standard_exponential(self, size: Size = None, *more: Any, **options: Any) -> Any:
        if more or options:
            return self._source.other("standard_exponential")(size, *more, **options)
        return self.exponential(1.0, size)

    def standard_gamma(self, shape: Any, size: Size = None, *more: Any, **options: Any) -> Any:
        if more or options:
            return self._source.other("standard_gamma")(shape, size, *more, **options)
        return self.gamma(shape, 1.0, size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        return _result(_floats(loc) + _not_negative("scale", scale) * self._normal(size, loc, scale), size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Size = None) -> Any:
        return _result(np.exp(self.normal(mean, sigma, size)), size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Size = None) -> Any:
        width = _floats(high) - _floats(low)
        if not np.all(np.isfinite(width)):
            raise OverflowError("Range exceeds valid bounds")
        return _result(_floats(low) + width * self._uniform(size, width), size)

    def exponential(self, scale: Any = 1.0, size: Size = None) -> Any:
        return _result(_not_negative("scale", scale) * self._exponential(size, scale), size)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        ratio = self._uniform(size, loc, scale) / self._uniform(size, loc, scale)
        return _result(_floats(loc) + _not_negative("scale", scale) * np.log(ratio), size)

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        u = self._uniform(size, loc, scale)
        return _result(_floats(loc) + _not_negative("scale", scale) * np.log(u / (1 - u)), size)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        return _result(_floats(loc) - _not_negative("scale", scale) * np.log(self._exponential(size, loc, scale)), size)

    def rayleigh(self, scale: Any = 1.0, size: Size = None) -> Any:
        return _result(_not_negative("scale", scale) * np.sqrt(2 * self._exponential(size, scale)), size)

    def weibull(self, a: Any, size: Size = None) -> Any:
        a = _not_negative("a", a)
        return _result(np.where(a == 0, 0.0, np.exp(np.log(self._exponential(size, a)) / a)), size)

    def pareto(self, a: Any, size: Size = None) -> Any:
        return _result(np.expm1(self._exponential(size, a) / _positive("a", a)), size)

    def power(self, a: Any, size: Size = None) -> Any:
        return _result(np.exp(-self._exponential(size, a) / _positive("a", a)), size)

    def triangular(self, left: Any, mode: Any, right: Any, size: Size = None) -> Any:
        left, mode, right = _floats(left), _floats(mode), _floats(right)
        _require(~((left > mode) | (mode > right) | (left == right)), "left > mode, mode > right or left == right")
        u, width = self._uniform(size, left, mode, right), right - left
        rising, falling = left + np.sqrt(u * width * (mode - left)), right - np.sqrt((1 - u) * width * (right - mode))
        return _result(np.where(u * width <= mode - left, rising, falling), size)

    def wald(self, mean: Any, scale: Any, size: Size = None) -> Any:
        """The method of Michael, Schucany and Haas (1976)."""
        mean, scale = _positive("mean", mean), _positive("scale", scale)
        y = mean * self._normal(size, mean, scale) ** 2 / (2 * scale)
        ratio = 1 + y + np.sqrt(y * (y + 2))
        return _result(np.where(self._uniform(size, y) * (1 + ratio) <= ratio, mean / ratio, mean * ratio), size)

    def standard_t(self, df: Any, size: Size = None) -> Any:
        """Bailey's polar method, which needs no rejection."""
        df = _positive("df", df)
        radius = np.sqrt(df * np.expm1(2 / df * self._exponential(size, df)))
        return _result(radius * np.cos(math.tau * self._uniform(size, df)), size)

    def standard_cauchy(self, size: Size = None) -> Any:
        return _result(np.tan(math.pi * (self._uniform(size) - 0.5)), size)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Size = None) -> Any:
        return _result(_not_negative("scale", scale) * self._gamma(_not_negative("shape", shape), size, scale), size)

    def chisquare(self, df: Any, size: Size = None) -> Any:
        return self.gamma(_positive("df", df) / 2, 2.0, size)

    def noncentral_chisquare(self, df: Any, nonc: Any, size: Size = None) -> Any:
        _require(np.isfinite(nonc), "nonc is not finite")
        extra = self._each(variates.poisson, _shape(size, df, nonc), _not_negative("nonc", nonc) / 2)
        return self.chisquare(_positive("df", df) + 2 * extra, size)

    def f(self, dfnum: Any, dfden: Any, size: Size = None) -> Any:
        m, n = _positive("dfnum", dfnum), _positive("dfden", dfden)
        return _result(self._gamma(m / 2, size, n) * n / (self._gamma(n / 2, size, m) * m), size)

    def noncentral_f(self, dfnum: Any, dfden: Any, nonc: Any, size: Size = None) -> Any:
        shape = _shape(size, dfnum, dfden, nonc)
        ratio = self.noncentral_chisquare(dfnum, nonc, shape) / self.chisquare(dfden, shape)
        return _result(ratio * _floats(dfden) / _floats(dfnum), size)

    def beta(self, a: Any, b: Any, size: Size = None) -> Any:
        first = self._each(variates.log_gamma, _shape(size, a, b), _positive("a", a))
        second = self._each(variates.log_gamma, _shape(size, a, b), _positive("b", b))
        return _result(1 / (1 + np.exp(second - first)), size)

    def dirichlet(self, alpha: Any, size: Size = None) -> Any:
        _require(np.ndim(alpha) == 1, "alpha must be a vector")
        logs = self._each(variates.log_gamma, (*_shape(size), len(alpha)), _not_negative("alpha", alpha))
        parts = np.exp(logs - np.max(logs, -1, keepdims=True))
        return parts / np.sum(parts, -1, keepdims=True)

    def vonmises(self, mu: Any, kappa: Any, size: Size = None) -> Any:
        turn = self._each(variates.von_mises, _shape(size, mu, kappa), _not_negative("kappa", kappa))
        return _result((_floats(mu) + turn + math.pi) % math.tau - math.pi, size)

    def poisson(self, lam: Any = 1.0, size: Size = None) -> Any:
        lam = _floats(lam)
        _require((lam >= 0) & (lam < _LARGEST_MEAN), "lam < 0, lam is NaN or lam is too large")
        return _result(self._each(variates.poisson, size, lam), size, int)

    def binomial(self, n: Any, p: Any, size: Size = None) -> Any:
        return _result(self._each(variates.binomial, size, _count("n", n), _chance("p", p)), size, int)

    def negative_binomial(self, n: Any, p: Any, size: Size = None) -> Any:
        p = _positive("p", _chance("p", p))
        return self.poisson(self._gamma(_positive("n", n), size, p) * (1 - p) / p, size)

    def geometric(self, p: Any, size: Size = None) -> Any:
        p = _positive("p", _chance("p", p))
        return _result(1 + np.floor(self._exponential(size, p) / -np.log1p(-p)), size, int)

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Size = None) -> Any:
        good, bad, count = _count("ngood", ngood), _count("nbad", nbad), _count("nsample", nsample)
        _require(count <= good + bad, "ngood + nbad < nsample")
        return _result(self._each(variates.hypergeometric, size, good, bad, count), size, int)

    def logseries(self, p: Any, size: Size = None) -> Any:
        """Kemp's mixture of geometric distributions (1981)."""
        _require(_chance("p", p) < 1, "p >= 1")
        return self.geometric(np.exp(self._uniform(size, p) * np.log1p(-_floats(p))), size)

    def zipf(self, a: Any, size: Size = None) -> Any:
        _require(_floats(a) > 1, "a <= 1 or a is NaN")
        return _result(self._each(variates.zipf, size, _floats(a)), size, int)

    def multinomial(self, n: Any, pvals: Any, size: Size = None) -> Any:
        """Each count is binomial, given those before it."""
        chances = _chance("pvals", pvals)
        _require(np.sum(chances[..., :-1], -1) <= 1 + 1e-12, "sum(pvals[:-1]) > 1.0")
        left = np.broadcast_to(_count("n", n), _shape(size, n, chances[..., 0]))
        rest, counts = np.float64(1), []
        for p in [chances[..., i] for i in range(chances.shape[-1] - 1)]:
            counts.append(self._each(variates.binomial, None, left, np.where(p < rest, p / rest, 1.0)))
            left, rest = left - counts[-1], rest - p
        return np.stack([*counts, left], -1).astype(int)

    def multivariate_normal(self, mean: Any, cov: Any, size: Size = None, *more: Any, **options: Any) -> Any:
        if more or options.keys() - {"method"} or options.get("method", "svd") not in ("svd", "eigh", "cholesky"):
            return self._source.other("multivariate_normal")(mean, cov, size, *more, **options)
        result, rest = _floats(mean), _floats(cov)
        _require(result.ndim == 1 and rest.shape == 2 * result.shape, "mean must be a vector, and cov square to match")
        variances, sound = np.diagonal(rest), np.True_
        for j in list(range(len(variances))):  # Cholesky's method, allowing a singular matrix.
            usable = rest[j, j] > 1e-14 * variances[j]
            column = rest[j] * np.where(usable, 1 / np.sqrt(np.where(usable, rest[j, j], 1.0)), 0.0)
            result, rest = result + column * np.asarray(self._normal(size))[..., None], rest - column[:, None] * column
            sound = sound & (usable | (options.get("method") != "cholesky"))
        if not sound & np.all(abs(rest) <= 1e-6 * np.max(variances)):
            # NumPy only warns. A trace makes this a fault, and the replay, whose source has a seed, then asks NumPy.
            _require(hasattr(self._source, "seed"), "covariance is not symmetric positive-semidefinite")
            return self._source.other("multivariate_normal")(mean, cov, size, **options)
        return result

    def _choice(self, a: Any, size: Size, replace: bool, p: Any) -> Any:
        if np.ndim(a) == 0 and np.asarray(a).dtype.kind not in "iu":
            raise ValueError("a must be a sequence or an integer")
        count, shape = a if np.ndim(a) == 0 else len(a), _shape(size)
        wanted = math.prod(shape)
        _require(count >= (min(wanted, 1) if replace else wanted), "a has too few options for a sample of this size")
        if p is not None:
            slack, p = _ROUNDING if np.asarray(p).dtype != np.float32 else _ROUNDING**0.5 * 3, _floats(p)
            _require(p.ndim == 1 and len(p) == count, "a and p must have same size")
            _require(np.all(p >= 0) & (abs(np.sum(p) - 1) <= slack), "Probabilities are negative or do not sum to 1")
        if replace:
            index = np.floor(count * self._uniform(size)).astype(int) if p is None else self._weighted(p, size)
        elif p is None:
            index = self._distinct(count, wanted).reshape(shape)[()]
        else:
            _require(np.sum(p > 0) >= wanted, "Fewer non-zero entries in p than size")
            chosen = []
            for _ in list(range(wanted)):
                chosen.append(self._weighted(p, None))
                p = np.where(np.arange(len(p)) == chosen[-1], 0.0, p)
            index = np.array(chosen, int).reshape(shape)[()]
        return _result(index, size, int) if np.ndim(a) == 0 else np.asarray(a)[index]

    def permutation(self, x: Any, axis: int = 0) -> Any:
        if np.ndim(x) == 0:
            return self._distinct(x, x)
        moved = np.swapaxes(np.asarray(x), 0, axis)
        return np.swapaxes(moved[self._distinct(len(moved), len(moved))], 0, axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        x[:] = [x[i] for i in self._distinct(len(x), len(x))] if isinstance(x, list) else self.permutation(x, axis)


class Generator(_Distributions):
    """Stands for NumPy's, and passes for it, since SciPy takes no other kind."""

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return np.random.Generator

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Size = None) -> Any:
        _not_negative("high - low", _floats(high) - _floats(low))
        return _Distributions.uniform(self, low, high, size)

    def integers(self, low: Any, high: Any = None, size: Size = None, dtype: Any = int, endpoint: bool = False) -> Any:
        drawn = self._integers(low, high, size, dtype, endpoint)
        return drawn[()] if size is None else drawn

    def choice(
        self, a: Any, size: Size = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True
    ) -> Any:
        if axis or not shuffle:
            return self._source.other("choice")(a, size, replace, p, axis, shuffle)
        return self._choice(a, size, replace, p)


class RandomState(_Distributions):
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
        return _result(drawn, size, int) if dtype is None else drawn[()]

    def choice(self, a: Any, size: Size = None, replace: bool = True, p: Any = None) -> Any:
        _require(np.ndim(a) <= 1, "a must be 1-dimensional")
        return self._choice(a, size, replace, p)


class Random(_Drawing):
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
        return self._numpy.gamma(_positive("alpha", alpha), _positive("beta", beta))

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
        _require(np.asarray([start, stop or 0, step]).dtype.kind == "i", "a range takes whole numbers")
        start, stop = (0, start) if stop is None else (start, stop)
        return start + step * self._numpy.randint(-((start - stop) // step))

    def randint(self, a: int, b: int) -> int:
        return self.randrange(a, b + 1)

    def choice(self, seq: Any) -> Any:
        return seq[self._numpy.randint(len(seq))]

    def choices(self, population: Any, weights: Any = None, *, cum_weights: Any = None, k: int = 1) -> list[Any]:
        if weights is None and cum_weights is None:
            return [self.choice(population) for _ in range(k)]
        _require(weights is None or cum_weights is None, "Cannot specify both weights and cumulative weights")
        edges = _floats(list(accumulate(weights)) if cum_weights is None else cum_weights)
        _require(len(edges) == len(population), "The number of weights does not match the population")
        _require(np.isfinite(edges[-1]) & (edges[-1] > 0), "Total of weights must be finite and greater than zero")
        return [population[int(np.sum(edges[:-1] <= edges[-1] * self.random()))] for _ in range(k)]

    def sample(self, population: Any, k: int) -> list[Any]:
        _require(isinstance(population, list | tuple | range | str), "Population must be a sequence")
        return [population[i] for i in self._numpy.choice(len(population), k, replace=False)]

    def shuffle(self, x: list[Any]) -> None:
        self._numpy.shuffle(x)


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
