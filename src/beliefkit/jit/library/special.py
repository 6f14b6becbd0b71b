"""The functions of `scipy.special` that are short or much used. `ir/borrowed.py` serves most of the rest."""

import math
from typing import Any

import numpy as np
from scipy import special

from beliefkit.jit.library import replaces


def _real(x: Any) -> Any:
    """In the precision that SciPy's ufuncs would choose."""
    return np.multiply(x, 1.0)


def _times(x: Any, logarithm: Any, y: Any) -> Any:
    return np.where(np.equal(x, 0) & ~np.isnan(y), 0.0, np.multiply(x, logarithm))[()]


replaces(special.xlogy)(lambda x, y: _times(x, np.log(y), y))
replaces(special.xlog1py)(lambda x, y: _times(x, np.log1p(y), y))
replaces(special.ndtr)(lambda x: 0.5 * special.erfc(_real(x) * -math.sqrt(0.5)))
replaces(special.log_expit)(lambda x: -np.logaddexp(0.0, -_real(x)))


@replaces(special.expit)
def expit(x: Any) -> Any:
    """The exponential cannot overflow, which would spoil the derivative."""
    x = _real(x)
    small = np.exp(np.where(x < 0, x, -x))
    return (np.where(x < 0, small, 1.0) / (1 + small))[()]


@replaces(special.logit)
def logit(p: Any) -> Any:
    p = _real(p)
    return np.where(p < 0.25, np.log(p / (1 - p)), np.log1p((2 * p - 1) / (1 - p)))[()]


def _shifted(x: Any, axis: Any) -> tuple[Any, Any]:
    """The entries less their greatest, if that is finite, and what was taken off."""
    top = np.max(_real(x), axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    return x - top, top


@replaces(special.logsumexp)
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    a = np.atleast_1d(_real(a))
    rest, top = _shifted(a if b is None else np.where(np.equal(b, 0), -math.inf, a), axis)
    result = np.log(np.sum(np.exp(rest) if b is None else np.multiply(b, np.exp(rest)), axis, keepdims=True)) + top
    return result if keepdims else np.squeeze(result, axis)[()]


@replaces(special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    parts = np.exp(_real(x) - np.max(_real(x), axis, keepdims=True))
    return parts / np.sum(parts, axis, keepdims=True)


@replaces(special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    rest, _ = _shifted(_real(x), axis)
    return rest - np.log(np.sum(np.exp(rest), axis, keepdims=True))


@replaces(special.factorial)
def factorial(n: Any) -> Any:
    n = np.asarray(n, float)
    return np.where(n < 0, 0.0, special.gamma(n + 1))[()]


@replaces(special.comb)
def comb(N: Any, k: Any) -> Any:
    return np.where(np.less_equal(k, N) & np.greater_equal(k, 0), special.binom(N, k), 0.0)[()]
