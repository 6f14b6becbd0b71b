"""NumPy's distributions, each made from normal and uniform draws.

They run in the sandbox, and also on plain numbers when Python repeats what a kernel drew.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.jit.library import variates

Size = int | tuple[int, ...] | None
_ROUNDING = 1.5e-8  # By which NumPy lets chances miss a sum of 1.
_LARGEST_MEAN = 9.2e18  # NumPy's limit for a Poisson draw.


def require(condition: Any, complaint: str) -> None:
    if not np.all(condition):
        raise ValueError(complaint)


def floats(parameter: Any) -> Any:
    return np.asarray(parameter, float)[()]


def not_negative(name: str, parameter: Any) -> Any:
    require(~(floats(parameter) < 0), f"{name} < 0")
    return floats(parameter)


def positive(name: str, parameter: Any) -> Any:
    require(~(floats(parameter) <= 0), f"{name} <= 0")
    return floats(parameter)


def _chance(name: str, p: Any) -> Any:
    require((floats(p) >= 0) & (floats(p) <= 1), f"{name} < 0, {name} > 1 or {name} is NaN")
    return floats(p)


def _count(name: str, n: Any) -> Any:
    if np.ndim(n) and np.asarray(n).dtype.kind == "f":
        raise TypeError(f"Cannot cast {name} from dtype('float64') to dtype('int64') according to the rule 'safe'")
    return not_negative(name, np.asarray(n).astype(int))


def _shape(size: Size, *parameters: Any) -> tuple[int, ...]:
    shapes = [np.shape(parameter) for parameter in parameters]
    if size is None:
        return np.broadcast_shapes(*shapes)
    if isinstance(size, (int, np.integer)) and not any(shapes):  # It may be the count of a mask.
        return (size,)
    shape = np.broadcast_shapes(size)
    require(np.broadcast_shapes(shape, *shapes) == shape, "size is not compatible with the shape of the parameters")
    return shape


def as_drawn(drawn: Any, size: Size, dtype: Any = float) -> Any:
    """A single draw is a number of Python's."""
    drawn = np.asarray(drawn, dtype)
    return drawn.item() if size is None and not drawn.ndim else drawn


class Drawing:
    """`source(kind, shape)` gives the next `normal` or `uniform` numbers, and `source.other(name)` any other method."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        return self._source.other(name)


class Distributions(Drawing):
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
        low, high = np.trunc(floats(low)), np.trunc(floats(high)) + endpoint
        require(low < high, "low >= high")
        least, most = (0, 1) if np.dtype(dtype) == bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        require((low >= float(least)) & (high <= most + 1.0), "low or high is out of bounds for the dtype")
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
        return as_drawn(self._normal(size), size)

    def random(self, size: Size = None, *more: Any, **options: Any) -> Any:
        if more or options:
            return self._source.other("random")(size, *more, **options)
        return as_drawn(self._uniform(size), size)

    def standard_exponential(self, size: Size = None, *more: Any, **options: Any) -> Any:
        if more or options:
            return self._source.other("standard_exponential")(size, *more, **options)
        return self.exponential(1.0, size)

    def standard_gamma(self, shape: Any, size: Size = None, *more: Any, **options: Any) -> Any:
        if more or options:
            return self._source.other("standard_gamma")(shape, size, *more, **options)
        return self.gamma(shape, 1.0, size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        return as_drawn(floats(loc) + not_negative("scale", scale) * self._normal(size, loc, scale), size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Size = None) -> Any:
        return as_drawn(np.exp(self.normal(mean, sigma, size)), size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Size = None) -> Any:
        width = floats(high) - floats(low)
        if not np.all(np.isfinite(width)):
            raise OverflowError("Range exceeds valid bounds")
        return as_drawn(floats(low) + width * self._uniform(size, width), size)

    def exponential(self, scale: Any = 1.0, size: Size = None) -> Any:
        return as_drawn(not_negative("scale", scale) * self._exponential(size, scale), size)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        ratio = self._uniform(size, loc, scale) / self._uniform(size, loc, scale)
        return as_drawn(floats(loc) + not_negative("scale", scale) * np.log(ratio), size)

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        u = self._uniform(size, loc, scale)
        return as_drawn(floats(loc) + not_negative("scale", scale) * np.log(u / (1 - u)), size)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Any:
        return as_drawn(floats(loc) - not_negative("scale", scale) * np.log(self._exponential(size, loc, scale)), size)

    def rayleigh(self, scale: Any = 1.0, size: Size = None) -> Any:
        return as_drawn(not_negative("scale", scale) * np.sqrt(2 * self._exponential(size, scale)), size)

    def weibull(self, a: Any, size: Size = None) -> Any:
        a = not_negative("a", a)
        return as_drawn(np.where(a == 0, 0.0, np.exp(np.log(self._exponential(size, a)) / a)), size)

    def pareto(self, a: Any, size: Size = None) -> Any:
        return as_drawn(np.expm1(self._exponential(size, a) / positive("a", a)), size)

    def power(self, a: Any, size: Size = None) -> Any:
        return as_drawn(np.exp(-self._exponential(size, a) / positive("a", a)), size)

    def triangular(self, left: Any, mode: Any, right: Any, size: Size = None) -> Any:
        left, mode, right = floats(left), floats(mode), floats(right)
        require(~((left > mode) | (mode > right) | (left == right)), "left > mode, mode > right or left == right")
        u, width = self._uniform(size, left, mode, right), right - left
        rising, falling = left + np.sqrt(u * width * (mode - left)), right - np.sqrt((1 - u) * width * (right - mode))
        return as_drawn(np.where(u * width <= mode - left, rising, falling), size)

    def wald(self, mean: Any, scale: Any, size: Size = None) -> Any:
        """The method of Michael, Schucany and Haas (1976)."""
        mean, scale = positive("mean", mean), positive("scale", scale)
        y = mean * self._normal(size, mean, scale) ** 2 / (2 * scale)
        ratio = 1 + y + np.sqrt(y * (y + 2))
        return as_drawn(np.where(self._uniform(size, y) * (1 + ratio) <= ratio, mean / ratio, mean * ratio), size)

    def standard_t(self, df: Any, size: Size = None) -> Any:
        """Bailey's polar method, which needs no rejection."""
        df = positive("df", df)
        radius = np.sqrt(df * np.expm1(2 / df * self._exponential(size, df)))
        return as_drawn(radius * np.cos(math.tau * self._uniform(size, df)), size)

    def standard_cauchy(self, size: Size = None) -> Any:
        return as_drawn(np.tan(math.pi * (self._uniform(size) - 0.5)), size)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Size = None) -> Any:
        return as_drawn(not_negative("scale", scale) * self._gamma(not_negative("shape", shape), size, scale), size)

    def chisquare(self, df: Any, size: Size = None) -> Any:
        return self.gamma(positive("df", df) / 2, 2.0, size)

    def noncentral_chisquare(self, df: Any, nonc: Any, size: Size = None) -> Any:
        require(np.isfinite(nonc), "nonc is not finite")
        extra = self._each(variates.poisson, _shape(size, df, nonc), not_negative("nonc", nonc) / 2)
        return self.chisquare(positive("df", df) + 2 * extra, size)

    def f(self, dfnum: Any, dfden: Any, size: Size = None) -> Any:
        m, n = positive("dfnum", dfnum), positive("dfden", dfden)
        return as_drawn(self._gamma(m / 2, size, n) * n / (self._gamma(n / 2, size, m) * m), size)

    def noncentral_f(self, dfnum: Any, dfden: Any, nonc: Any, size: Size = None) -> Any:
        shape = _shape(size, dfnum, dfden, nonc)
        ratio = self.noncentral_chisquare(dfnum, nonc, shape) / self.chisquare(dfden, shape)
        return as_drawn(ratio * floats(dfden) / floats(dfnum), size)

    def beta(self, a: Any, b: Any, size: Size = None) -> Any:
        first = self._each(variates.log_gamma, _shape(size, a, b), positive("a", a))
        second = self._each(variates.log_gamma, _shape(size, a, b), positive("b", b))
        return as_drawn(1 / (1 + np.exp(second - first)), size)

    def dirichlet(self, alpha: Any, size: Size = None) -> Any:
        require(np.ndim(alpha) == 1, "alpha must be a vector")
        logs = self._each(variates.log_gamma, (*_shape(size), len(alpha)), not_negative("alpha", alpha))
        parts = np.exp(logs - np.max(logs, -1, keepdims=True))
        return parts / np.sum(parts, -1, keepdims=True)

    def vonmises(self, mu: Any, kappa: Any, size: Size = None) -> Any:
        turn = self._each(variates.von_mises, _shape(size, mu, kappa), not_negative("kappa", kappa))
        return as_drawn((floats(mu) + turn + math.pi) % math.tau - math.pi, size)

    def poisson(self, lam: Any = 1.0, size: Size = None) -> Any:
        lam = floats(lam)
        require((lam >= 0) & (lam < _LARGEST_MEAN), "lam < 0, lam is NaN or lam is too large")
        return as_drawn(self._each(variates.poisson, size, lam), size, int)

    def binomial(self, n: Any, p: Any, size: Size = None) -> Any:
        return as_drawn(self._each(variates.binomial, size, _count("n", n), _chance("p", p)), size, int)

    def negative_binomial(self, n: Any, p: Any, size: Size = None) -> Any:
        p = positive("p", _chance("p", p))
        return self.poisson(self._gamma(positive("n", n), size, p) * (1 - p) / p, size)

    def geometric(self, p: Any, size: Size = None) -> Any:
        p = positive("p", _chance("p", p))
        return as_drawn(1 + np.floor(self._exponential(size, p) / -np.log1p(-p)), size, int)

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Size = None) -> Any:
        good, bad, count = _count("ngood", ngood), _count("nbad", nbad), _count("nsample", nsample)
        require(count <= good + bad, "ngood + nbad < nsample")
        return as_drawn(self._each(variates.hypergeometric, size, good, bad, count), size, int)

    def logseries(self, p: Any, size: Size = None) -> Any:
        """Kemp's mixture of geometric distributions (1981)."""
        require(_chance("p", p) < 1, "p >= 1")
        return self.geometric(np.exp(self._uniform(size, p) * np.log1p(-floats(p))), size)

    def zipf(self, a: Any, size: Size = None) -> Any:
        require(floats(a) > 1, "a <= 1 or a is NaN")
        return as_drawn(self._each(variates.zipf, size, floats(a)), size, int)

    def multinomial(self, n: Any, pvals: Any, size: Size = None) -> Any:
        """Each count is binomial, given those before it."""
        chances = _chance("pvals", pvals)
        require(np.sum(chances[..., :-1], -1) <= 1 + 1e-12, "sum(pvals[:-1]) > 1.0")
        left = np.broadcast_to(_count("n", n), _shape(size, n, chances[..., 0]))
        rest, counts = np.float64(1), []
        for p in [chances[..., i] for i in range(chances.shape[-1] - 1)]:
            counts.append(self._each(variates.binomial, None, left, np.where(p < rest, p / rest, 1.0)))
            left, rest = left - counts[-1], rest - p
        return np.stack([*counts, left], -1).astype(int)

    def multivariate_normal(self, mean: Any, cov: Any, size: Size = None, *more: Any, **options: Any) -> Any:
        if more or options.keys() - {"method"} or options.get("method", "svd") not in ("svd", "eigh", "cholesky"):
            return self._source.other("multivariate_normal")(mean, cov, size, *more, **options)
        result, rest = floats(mean), floats(cov)
        require(result.ndim == 1 and rest.shape == 2 * result.shape, "mean must be a vector, and cov square to match")
        variances, sound = np.diagonal(rest), np.True_
        for j in list(range(len(variances))):  # Cholesky's method, allowing a singular matrix.
            usable = rest[j, j] > 1e-14 * variances[j]
            column = rest[j] * np.where(usable, 1 / np.sqrt(np.where(usable, rest[j, j], 1.0)), 0.0)
            result, rest = result + column * np.asarray(self._normal(size))[..., None], rest - column[:, None] * column
            sound = sound & (usable | (options.get("method") != "cholesky"))
        if not sound & np.all(abs(rest) <= 1e-6 * np.max(variances)):
            # NumPy only warns. A trace makes this a fault, and the replay, whose source has a seed, then asks NumPy.
            require(hasattr(self._source, "seed"), "covariance is not symmetric positive-semidefinite")
            return self._source.other("multivariate_normal")(mean, cov, size, **options)
        return result

    def _choice(self, a: Any, size: Size, replace: bool, p: Any) -> Any:
        if np.ndim(a) == 0 and np.asarray(a).dtype.kind not in "iu":
            raise ValueError("a must be a sequence or an integer")
        count, shape = a if np.ndim(a) == 0 else len(a), _shape(size)
        wanted = math.prod(shape)
        require(count >= (min(wanted, 1) if replace else wanted), "a has too few options for a sample of this size")
        if p is not None:
            slack, p = _ROUNDING if np.asarray(p).dtype != np.float32 else _ROUNDING**0.5 * 3, floats(p)
            require(p.ndim == 1 and len(p) == count, "a and p must have same size")
            require(np.all(p >= 0) & (abs(np.sum(p) - 1) <= slack), "Probabilities are negative or do not sum to 1")
        if replace:
            index = np.floor(count * self._uniform(size)).astype(int) if p is None else self._weighted(p, size)
        elif p is None:
            index = self._distinct(count, wanted).reshape(shape)[()]
        else:
            require(np.sum(p > 0) >= wanted, "Fewer non-zero entries in p than size")
            chosen = []
            for _ in list(range(wanted)):
                chosen.append(self._weighted(p, None))
                p = np.where(np.arange(len(p)) == chosen[-1], 0.0, p)
            index = np.array(chosen, int).reshape(shape)[()]
        return as_drawn(index, size, int) if np.ndim(a) == 0 else np.asarray(a)[index]

    def permutation(self, x: Any, axis: int = 0) -> Any:
        if np.ndim(x) == 0:
            return self._distinct(x, x)
        moved = np.swapaxes(np.asarray(x), 0, axis)
        return np.swapaxes(moved[self._distinct(len(moved), len(moved))], 0, axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        x[:] = [x[i] for i in self._distinct(len(x), len(x))] if isinstance(x, list) else self.permutation(x, axis)
