"""The generic methods of SciPy's distributions. Each distribution's own formulas run in the sandbox."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from beliefkit.jit.library import replaces

_SINGULAR = 1e6 * np.finfo(float).eps  # SciPy takes eigenvalues below this share of the greatest to be 0.


def _private(module: str, *names: str) -> Callable[[Any], Any]:
    """`replaces`, for whichever of these private names this version of SciPy has."""
    found = [getattr(sys.modules.get(f"scipy.{module}"), name, None) for name in names]
    return replaces(*filter(None, found))


def _parameters(dist: Any, args: Any, options: Any) -> tuple[list[Any], Any, Any]:
    shapes, loc, scale = dist._parse_args(*args, **options)
    return [np.asarray(shape) for shape in shapes], np.asarray(loc), np.asarray(scale)


def _entrywise(formula: Callable[..., Any], x: Any, *shapes: Any) -> Any:
    """The formulas expect vectors of one length, or of length 1. That of `x` may rest on a traced mask."""
    if x.ndim == 1 and not any(np.ndim(shape) for shape in shapes):
        return formula(x, *[shape.reshape(1) for shape in shapes])
    arrays = [x, *shapes]
    shape = np.broadcast_shapes(*[np.shape(array) for array in arrays])
    found = formula(*[np.array(np.broadcast_to(array, shape)).ravel() for array in arrays])
    return np.broadcast_to(found, (math.prod(shape),)).reshape(shape)


def _if_valid(dist: Any, found: Any, x: Any, shapes: list[Any], scale: Any) -> Any:
    return np.where(np.logical_and(dist._argcheck(*shapes), scale > 0) & ~np.isnan(x), found, dist.badvalue)[()]


def _density(formula: str, outside: float, scaled: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def method(self: Any, x: Any, *args: Any, **options: Any) -> Any:
        shapes, loc, scale = _parameters(self, args, options)
        x = np.asarray((np.asarray(x) - loc) / scale, float)
        found = scaled(_entrywise(getattr(self, formula), x, *shapes), scale)
        return _if_valid(self, np.where(self._support_mask(x, *shapes), found, outside), x, shapes, scale)

    return method


def _mass(formula: str, outside: float) -> Callable[..., Any]:
    def method(self: Any, k: Any, *args: Any, **options: Any) -> Any:
        shapes, loc, scale = _parameters(self, args, options)
        k, (low, high) = np.asarray(k) - loc, self._get_support(*shapes)
        inside = (k >= low) & (k <= high) & (hasattr(self, "xk") or self._nonzero(k, *shapes))
        found = np.where(inside, _entrywise(getattr(self, formula), k, *shapes), outside)
        return _if_valid(self, found, k, shapes, scale)

    return method


def _tail(formula: str, below: float, above: float, discrete: bool) -> Callable[..., Any]:
    def method(self: Any, x: Any, *args: Any, **options: Any) -> Any:
        shapes, loc, scale = _parameters(self, args, options)
        x, (low, high) = np.asarray((np.asarray(x) - loc) / scale, float), self._get_support(*shapes)
        found = np.where(x >= high, above, _entrywise(getattr(self, formula), x, *shapes))
        return _if_valid(self, np.where(x < low if discrete else x <= low, below, found), x, shapes, scale)

    return method


def _quantile(formula: str, lowest: float, discrete: bool) -> Callable[..., Any]:
    def method(self: Any, q: Any, *args: Any, **options: Any) -> Any:
        shapes, loc, scale = _parameters(self, args, options)
        q, (low, high) = np.asarray(q), self._get_support(*shapes)
        found = np.where((q > 0) & (q < 1), _entrywise(getattr(self, formula), q, *shapes), self.badvalue)
        found = np.where(q == lowest, low - discrete, np.where(q == 1 - lowest, high, found))
        return _if_valid(self, found * scale + loc, q, shapes, scale)

    return method


replaces(stats.rv_continuous.pdf)(_density("_pdf", 0.0, lambda found, scale: found / scale))
replaces(stats.rv_continuous.logpdf)(_density("_logpdf", -math.inf, lambda found, scale: found - np.log(scale)))
replaces(stats.rv_discrete.pmf)(_mass("_pmf", 0.0))
replaces(stats.rv_discrete.logpmf)(_mass("_logpmf", -math.inf))
for _family, _discrete in ((stats.rv_continuous, False), (stats.rv_discrete, True)):
    replaces(_family.cdf)(_tail("_cdf", 0.0, 1.0, _discrete))
    replaces(_family.sf)(_tail("_sf", 1.0, 0.0, _discrete))
    replaces(_family.logcdf)(_tail("_logcdf", -math.inf, 0.0, _discrete))
    replaces(_family.logsf)(_tail("_logsf", 0.0, -math.inf, _discrete))
    replaces(_family.ppf)(_quantile("_ppf", 0.0, _discrete))
    replaces(_family.isf)(_quantile("_isf", 1.0, _discrete))


def _generator(dist: Any, random_state: Any) -> Any:
    if random_state is not None and not isinstance(random_state, np.random.Generator | np.random.RandomState):
        raise TypeError("a draw that is seeded inside the function has no compiled form")
    return dist._random_state if random_state is None else random_state


@replaces(stats.rv_continuous.rvs)
def rvs(self: Any, *args: Any, random_state: Any = None, discrete: bool = False, **options: Any) -> Any:
    shapes, loc, scale, size = self._parse_args_rvs(*args, **options)
    if not np.all(np.logical_and(self._argcheck(*shapes), scale >= 0)):
        raise ValueError("Domain error in arguments")
    size = tuple([int(length) for length in size])
    drawn = self._rvs(*shapes, size=size, random_state=_generator(self, random_state)) * scale + loc
    if discrete and not hasattr(self, "xk"):
        return drawn.astype(int) if size else int(drawn)
    return drawn


replaces(stats.rv_discrete.rvs)(lambda self, *args, **options: rvs(self, *args, discrete=True, **options))


@replaces(type(stats.vonmises).rvs)
def wrapped_rvs(self: Any, *args: Any, **options: Any) -> Any:
    return np.mod(rvs(self, *args, **options) + np.pi, 2 * np.pi) - np.pi


@replaces(stats.distributions.rv_frozen.__init__)
def freeze(self: Any, dist: Any, *args: Any, **options: Any) -> None:
    self.dist, self.args, self.kwds = dist, args, options
    self.a, self.b = dist._get_support(*_parameters(dist, args, options)[0])


@_private("_lib.array_api_extra", "apply_where")
def apply_where(condition: Any, args: Any, first: Any, second: Any = None, *, fill_value: Any = None) -> Any:
    args = [np.asarray(arg) for arg in (args if isinstance(args, tuple) else [args])]
    return np.where(condition, first(*args), fill_value if second is None else second(*args))


@_private("_lib._util", "_lazywhere")
def lazy_where(condition: Any, arrays: Any, f: Any, fillvalue: Any = None, f2: Any = None) -> Any:
    return apply_where(condition, tuple(arrays), f, f2, fill_value=fillvalue)


@_private("_lib._util", "_lazyselect")
def lazy_select(conditions: Any, choices: Any, arrays: Any, default: Any = 0) -> Any:
    for condition, choice in zip(conditions, choices, strict=True):
        default = np.where(condition, choice(*arrays), default)
    return default


@_private("stats._continuous_distns", "_log_gauss_mass")
def log_gauss_mass(a: Any, b: Any) -> Any:
    """log(Φ(b) - Φ(a)), mirrored into the lower tail, where it does not cancel."""
    low, high = special.log_ndtr(np.where(a > 0, -b, a)), special.log_ndtr(np.where(a > 0, -a, b))
    return high + np.log(-np.expm1(low - high))


@replaces(type(stats.truncnorm)._ppf)
def truncated_normal_quantile(self: Any, q: Any, a: Any, b: Any) -> Any:
    sign, edge, share = np.where(a < 0, 1.0, -1.0), np.where(a < 0, a, -b), np.where(a < 0, np.log(q), np.log1p(-q))
    return sign * special.ndtri_exp(np.logaddexp(special.log_ndtr(edge), share + log_gauss_mass(a, b)))


_TRUNCATED: Any = type(stats.truncnorm)
replaces(_TRUNCATED._cdf)(lambda self, x, a, b: np.exp(log_gauss_mass(a, x) - log_gauss_mass(a, b)))
replaces(_TRUNCATED._sf)(lambda self, x, a, b: np.exp(log_gauss_mass(x, b) - log_gauss_mass(a, b)))
# SciPy takes these from Boost, and exports no machine code for them.
replaces(type(stats.beta)._pdf)(lambda self, x, a, b: np.exp(self._logpdf(x, a, b)))
replaces(type(stats.beta)._cdf)(lambda self, x, a, b: special.betainc(a, b, x))
replaces(type(stats.beta)._sf)(lambda self, x, a, b: special.betaincc(a, b, x))
replaces(type(stats.beta)._ppf)(lambda self, q, a, b: special.betaincinv(a, b, q))
replaces(type(stats.binom)._pmf, type(stats.nbinom)._pmf)(lambda self, k, n, p: np.exp(self._logpmf(k, n, p)))
replaces(type(stats.binom)._cdf)(lambda self, k, n, p: special.betaincc(np.floor(k) + 1, n - np.floor(k), p))
replaces(type(stats.binom)._sf)(lambda self, k, n, p: special.betainc(np.floor(k) + 1, n - np.floor(k), p))
replaces(type(stats.nbinom)._cdf)(lambda self, k, n, p: special.betainc(n, np.floor(k) + 1, p))
replaces(type(stats.nbinom)._sf)(lambda self, k, n, p: special.betaincc(n, np.floor(k) + 1, p))
replaces(type(stats.cauchy)._ppf)(lambda self, q: np.where(q < 0.5, -1, 1) / np.tan(np.pi * np.minimum(q, 1 - q)))
replaces(type(stats.cauchy)._isf)(lambda self, q: -self._ppf(q))


class MultivariateNormal:
    """A frozen distribution. A covariance near to singular is left to SciPy, which looks at its eigenvalues."""

    def __init__(self, dist: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> None:
        cov = np.asarray(1.0 if cov is None else cov, float)
        mean = np.zeros(len(cov) if cov.ndim == 2 else 1) if mean is None else np.asarray(mean, float)
        self.dist, self.dim = dist, mean.size
        self.mean = mean.reshape(1) if self.dim == 1 else mean
        self.cov = cov.reshape(1, 1) if self.dim == 1 else np.diag(cov) if cov.ndim == 1 else cov
        self.cov = self.cov if self.cov.ndim else self.cov * np.eye(self.dim)
        if self.mean.ndim != 1 or self.cov.shape != (self.dim, self.dim):
            raise ValueError("mean must be a vector, and cov square to match")

    def logpdf(self, x: Any) -> Any:
        x = np.asarray(x, float)
        whitener, log_determinant = _whitening(self.cov)
        white = ((x[..., None] if self.dim == 1 and x.ndim < 2 else x) - self.mean) @ whitener.T
        return np.squeeze(-0.5 * (self.dim * math.log(math.tau) + log_determinant + np.sum(white * white, -1)))[()]

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def rvs(self, size: Any = 1, random_state: Any = None) -> Any:
        return np.squeeze(_generator(self.dist, random_state).multivariate_normal(self.mean, self.cov, size))[()]


def _whitening(cov: Any) -> tuple[Any, Any]:
    """The inverse of the Cholesky factor, from the lower triangle, and the logarithm of the determinant."""
    size = len(cov)
    rest, inverse, rows, log_determinant = cov, np.eye(size), [], 0.0
    for j in list(range(size)):
        root = np.sqrt(rest[j, j])
        column = np.where(np.arange(size) > j, rest[:, j] / root, 0.0)
        rows.append(inverse[j] / root)
        rest, inverse = rest - column[:, None] * column, inverse - column[:, None] * rows[-1]
        log_determinant = log_determinant + 2 * np.log(root)
    whitener = np.array(rows)
    if not np.sum(np.diagonal(cov)) * np.sum(whitener * whitener) * _SINGULAR < 1:  # A bound on the condition number.
        raise np.linalg.LinAlgError("the covariance is singular, or nearly so")
    return whitener, log_determinant


def _unfrozen(name: str) -> Callable[..., Any]:
    return lambda self, x, *args, **options: getattr(MultivariateNormal(self, *args, **options), name)(x)


_MULTIVARIATE: Any = type(stats.multivariate_normal)
replaces(_MULTIVARIATE.__call__)(MultivariateNormal)
replaces(_MULTIVARIATE.logpdf)(_unfrozen("logpdf"))
replaces(_MULTIVARIATE.pdf)(_unfrozen("pdf"))


@replaces(_MULTIVARIATE.rvs)
def multivariate_rvs(self: Any, mean: Any = None, cov: Any = 1, size: Any = 1, random_state: Any = None) -> Any:
    if cov.__class__.__name__ == "CovViaPSD":  # What a frozen distribution makes of a matrix.
        cov = cov.covariance
    return MultivariateNormal(self, mean, cov).rvs(size, random_state)
