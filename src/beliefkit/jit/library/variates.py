"""Single random numbers that take a loop to make. `draw(kind, ())` gives the next `normal` or `uniform` number.

In SIMD lanes both sides of a branch are computed, but a loop that no lane needs is skipped. A method that only some
parameters need is therefore written as a loop, which `_tries` keeps wholly out of the straight-line code.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Draw = Callable[[str, Any], Any]
_SMALL_MEAN = 20  # Below it a search is quicker than rejection. Above it Stirling's series is exact where it matters.
_TERMS = 8  # Of a search, between tests for its end.


def _tries(needed: Any, attempt: Callable[[], tuple[Any, Any]]) -> Any:
    """The first candidate that is accepted, or 0 if none is needed. The first turn is traced apart, so it is idle."""
    result, started = np.float64(0), False
    while True:
        if started:
            result, accepted = attempt()
            if accepted:
                break
        elif not needed:
            break
        started = True
    return result


def _if_needed(needed: Any, compute: Callable[[], Any]) -> Any:
    return _tries(needed, lambda: (compute(), True))


def _search(left: Any, term: Any, a: Any, b: Any) -> Any:
    """Inversion of the uniform number `left`, where P(0) is `term` and P(k) = (a / k - b) P(k - 1)."""
    count = k = np.float64(0)
    while True:
        for _ in range(_TERMS):
            left, k = left - term, k + 1
            count, term = count + ((left > 0) & (term > 0)), term * (a / k - b)
        if not (left > 0) & (term > 1e-20):  # Rounding may leave a sliver past the last term.
            break
    return count


def _stirling_tail(z: Any) -> Any:
    """log Γ(z) less Stirling's approximation."""
    r = 1 / z
    s = r * r
    return r * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s / 1680)))


def _log_factorial_ratio(k: Any, m: Any) -> Any:
    """log(k! / m!), without cancellation when both are large."""
    main = (k + 0.5) * np.log1p((k - m) * (1 / (m + 1))) + (k - m) * (np.log(m + 1) - 1)
    return main + _stirling_tail(k + 1) - _stirling_tail(m + 1)


def poisson(draw: Draw, mean: Any) -> Any:
    """Inversion, or transformed rejection (PTRS: Hörmann, "The transformed rejection method...", 1993)."""

    def attempt() -> tuple[Any, Any]:
        b = 0.931 + 2.53 * np.sqrt(mean)
        a, hat = -0.059 + 0.02483 * b, (1.1239 + 1.1328 / (b - 3.4)) * np.sqrt(math.tau * mean)
        u, v = draw("uniform", ()) - 0.5, draw("uniform", ())
        r = 1 / (0.5 - abs(u))
        k = np.floor((2 * a * r + b) * u + mean + 0.43)
        excess = k + 1 - mean
        height = excess - (k + 0.5) * np.log1p(np.maximum(excess, 1 - mean) / mean) - _stirling_tail(k + 1)
        return k, (k >= 0) & (np.log(v * hat / (a * r * r + b)) <= height)

    large = mean >= _SMALL_MEAN
    return _if_needed(~large, lambda: _search(draw("uniform", ()), np.exp(-mean), mean, 0.0)) + _tries(large, attempt)


def binomial(draw: Draw, n: Any, chance: Any) -> Any:
    """Inversion, or transformed rejection (BTRS: Hörmann, "The generation of binomial random variates", 1993)."""
    p = np.minimum(chance, 1 - chance)
    odds, large = p / (1 - p), n * p >= _SMALL_MEAN

    def attempt() -> tuple[Any, Any]:
        spread, mode = np.sqrt(n * p * (1 - p)), np.floor((n + 1) * p)
        b = 1.15 + 2.53 * spread
        a, hat = -0.0873 + 0.0248 * b + 0.01 * p, (2.83 + 5.1 / b) * spread
        u, v = draw("uniform", ()) - 0.5, draw("uniform", ())
        r = 1 / (0.5 - abs(u))
        k = np.floor((2 * a * r + b) * u + n * p + 0.5)
        inside = (k >= 0) & (k <= n)
        k = np.where(inside, k, mode)[()]
        height = (k - mode) * np.log(odds) - _log_factorial_ratio(k, mode) - _log_factorial_ratio(n - k, n - mode)
        return k, inside & (np.log(v * hat / (a * r * r + b)) <= height)

    searched = _if_needed(~large, lambda: _search(draw("uniform", ()), np.exp(n * np.log1p(-p)), (n + 1) * odds, odds))
    count = np.minimum(searched, n) + _tries(large, attempt)
    return np.where(chance > 0.5, n - count, count)[()]


def log_gamma(draw: Draw, shape: Any) -> Any:
    """The logarithm of a gamma variate, which a small shape would make underflow (Marsaglia and Tsang, 2000)."""
    d = shape + (shape < 1) - 1 / 3
    while True:
        x = draw("normal", ())
        root = 1 + x / np.sqrt(9 * d)
        log_cube = 3 * np.log(abs(root))
        if not (root <= 0) | (np.log(draw("uniform", ())) > 0.5 * x * x + d * (1 - root**3 + log_cube)):
            break
    boost = np.log(draw("uniform", ())) / shape if shape < 1 else np.float64(0)
    return np.log(d) + log_cube + boost


def von_mises(draw: Draw, kappa: Any) -> Any:
    """Rejection from a wrapped Cauchy (Best and Fisher, 1979), in half angles so that no `kappa` cancels."""
    twice_kappa_r = 1 + np.sqrt(1 + 4 * kappa * kappa)
    gap = (1 + 1 / (twice_kappa_r - 1 + 2 * kappa)) / 2  # κ(r - 1)
    narrowing = np.sqrt(gap / (gap + 2 * kappa))
    while True:
        t = narrowing * np.tan(math.pi * (draw("uniform", ()) - 0.5))
        c = gap + 2 * kappa * t * t / (1 + t * t)
        if not draw("uniform", ()) > c * np.exp(1 - c):
            break
    return 2 * np.arctan(t)


def hypergeometric(draw: Draw, good: Any, bad: Any, count: Any) -> Any:
    """One ball at a time."""
    found = np.float64(0)
    for taken in range(int(count)):
        found = found + (draw("uniform", ()) * (good + bad - taken) < good - found)
    return found


def zipf(draw: Draw, a: Any) -> Any:
    """Rejection (Devroye, "Non-uniform random variate generation", 1986, X.6.1)."""
    while True:
        k = np.floor(draw("uniform", ()) ** (-1 / (a - 1)))
        if (k < 2.0**63) & (draw("uniform", ()) * k * -np.expm1((1 - a) * np.log1p(1 / k)) <= 1 - 2 ** (1 - a)):
            break
    return k
