"""Choosing particles in proportion to their weights."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import normalized
from beliefkit.errors import ModelError
from beliefkit.filters.particle.cloud import Cloud
from beliefkit.numerics.spaces import Space

SCHEMES = ("systematic", "stratified", "multinomial", "residual")


def check_scheme(name: str, scheme: str) -> str:
    if scheme not in SCHEMES:
        raise ModelError(f"{name}: expected one of {', '.join(SCHEMES)}, not {scheme!r}")
    return scheme


def at_points(weights: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The particle under each point of [0, 1], when the weights are laid end to end. Never one of no weight."""
    edges = np.cumsum(weights)
    return np.minimum(edges.searchsorted(points * edges[-1], "right"), edges.searchsorted(edges[-1]))


def ancestors_of(weights: np.ndarray, count: int, scheme: str, rng: np.random.Generator) -> np.ndarray:
    """Indices in ascending order, for weights that sum to 1."""
    if scheme == "systematic":
        cloud = Cloud(Space(0), len(weights), count)
        with np.errstate(divide="ignore"):
            cloud.settle(np.log(weights))
        cloud.summarize()
        return cloud.resample_systematically(count, rng.random())
    if scheme == "stratified":
        return at_points(weights, (np.arange(count) + rng.random(count)) / count)
    if scheme == "multinomial":
        return at_points(weights, np.sort(rng.random(count)))
    shares, copies = np.modf(weights * count * (1 + 1e-15))
    rest = at_points(shares, rng.random(count - int(copies.sum())))
    return np.repeat(np.arange(len(weights)), copies.astype(np.int64) + np.bincount(rest, minlength=len(weights)))


def resample(weights: Any, count: int | None = None, scheme: str = "systematic", rng: checks.Seed = None) -> np.ndarray:
    """The indices of `count` particles, as many as there are weights by default. Each scheme is unbiased."""
    if np.ndim(weights) != 1 or not len(weights):
        raise ModelError("weights: expected a vector with at least one entry")
    weights = normalized("weights", weights, len(weights))
    count = len(weights) if count is None else checks.whole("count", count, 1)
    return ancestors_of(weights, count, check_scheme("scheme", scheme), checks.generator(rng))


@dataclass(frozen=True)
class KLD:
    """A number of particles that follows the belief's spread (Fox, 2003).

    It is just enough that, with probability `confidence`, the cloud's Kullback-Leibler divergence from the belief,
    on a grid with cells of `bin_size` (a number, or one for each component), is below `error`.
    """

    bin_size: Any
    low: int = 200
    high: int = 100_000
    error: float = 0.05
    confidence: float = 0.99

    def __post_init__(self) -> None:
        if checks.vector("bin_size", self.bin_size).min() <= 0:
            raise ModelError("bin_size: expected positive numbers")
        checks.whole("high", self.high, checks.whole("low", self.low, 1))
        checks.between("error", self.error, 0, math.inf, ends=False)
        checks.between("confidence", self.confidence, 0, 1, ends=False)

    def count(self, points: np.ndarray) -> int:
        """The number that equally weighted draws like these call for."""
        if np.size(self.bin_size) not in (1, points.shape[1]):
            raise ModelError(f"bin_size: has {np.size(self.bin_size)} entries for {points.shape[1]} components")
        cells = np.ascontiguousarray(np.floor(points / np.ravel(self.bin_size)) + 0.0)
        freedom = max(1, len(np.unique(cells.view(f"V{8 * cells.shape[1]}"))) - 1)
        share = 2 / (9 * freedom)  # Wilson and Hilferty's approximation to the chi-squared quantile.
        quantile = freedom * (1 - share + math.sqrt(share) * NormalDist().inv_cdf(self.confidence)) ** 3
        return min(max(math.ceil(quantile / (2 * self.error)), self.low), self.high)
