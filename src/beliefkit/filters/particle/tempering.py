"""Applying a sharp reading in stages, so that the cloud does not collapse onto a few particles.

Each stage takes the largest power of the likelihood that keeps half the effective sample size, resamples, and moves
the copies apart by Metropolis steps. A move needs the prior's density, and the prior is only a cloud. So each
particle is tied to a centre drawn near it, by the kernel that leaves its cluster's Gaussian unchanged, and moves
under that centre's Gaussian times the likelihood so far.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from beliefkit.filters.particle.clusters import Cluster, clusters, unwrapped
from beliefkit.filters.particle.resampling import ancestors_of
from beliefkit.numerics.spaces import Space

MOST_PARTICLES = 20_000  # A larger cloud is rescued through this many, which bounds the time and memory.
_MOST_STAGES = 60
_SWEEPS = 3


class Tempered(NamedTuple):
    """Equally weighted states and their ancestors.

    `misfit` estimates the normalized innovation squared, and is infinite if the reading was out of the cloud's reach.
    """

    points: np.ndarray
    ancestors: np.ndarray
    log_likelihood: float
    stages: int
    misfit: float
    moved: bool


def _weigh(logs: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Normalized weights, the logarithm of their sum, and the effective sample size."""
    top = logs.max()
    weights = np.exp(logs - top)
    total = weights.sum()
    return weights / total, top + math.log(total), total**2 / (weights @ weights)


def _power(logs: np.ndarray, scores: np.ndarray, most: float, enough: float) -> float:
    """The largest power, up to `most`, that leaves half the effective sample size, or `enough`."""
    possible = (scores > -math.inf) & (logs > -math.inf)
    logs, scores = logs[possible], scores[possible]
    wanted = min(_weigh(logs)[2] / 2, enough)
    if _weigh(logs + most * scores)[2] >= wanted:
        return most
    low, high = min(most, 0.1 / np.ptp(scores)), most
    while high > 1.2 * low:
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (middle, high) if _weigh(logs + middle * scores)[2] >= wanted else (low, middle)
    return low


class _Walkers:
    """Particles sorted by cluster. `ties` are their whitened offsets from their centres."""

    def __init__(self, parts: list[Cluster], labels: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> None:
        self.parts, self.labels, self.points, self.rng = parts, labels, points, rng
        self.ties = np.zeros(points.shape)
        self.tie(everyone=True)

    def tie(self, everyone: bool = False) -> float:
        """Draw centres for everyone, or anew for those past the cloud's edge, where only its Gaussian can tell the
        density. Gives the mean squared distance past the edge."""
        excess = 0.0
        for part, width, rows in self.spans():
            white = (self.points[rows] - part.mean) @ part.whiten
            beyond = np.einsum("ij,ij->i", white, white) - part.edge
            chosen, excess = np.flatnonzero(everyone | (beyond > 0)), excess + beyond.sum()
            noise = math.sqrt(1 - width**2) * self.rng.standard_normal((len(chosen), len(part.root)))
            self.ties[rows.start + chosen, : len(part.root)] = width * white[chosen] + noise
        return excess / len(self.points)

    def spans(self) -> list[tuple[Cluster, float, slice]]:
        edges = self.labels.searchsorted(np.arange(len(self.parts) + 1)).tolist()
        spans = zip(self.parts, edges, edges[1:], strict=False)
        return [(part, part.width, slice(start, stop)) for part, start, stop in spans if stop > start]

    def remoteness(self) -> float:
        """By how much the mean squared distance from the clusters' means exceeds that of the prior's own points."""
        whites = ((self.points[rows] - part.mean) @ part.whiten for part, _, rows in self.spans())
        return sum(np.square(white).sum() - white.size for white in whites) / len(self.points)

    def keep(self, chosen: np.ndarray) -> None:
        self.labels, self.points, self.ties = self.labels[chosen], self.points[chosen], self.ties[chosen]

    def propose(self) -> tuple[np.ndarray, np.ndarray]:
        """Symmetric steps: mostly a share of the gap between two others (differential evolution), which finds the
        posterior's scale and shape by itself, and otherwise a Gaussian step of any size. Gives points and ties."""
        rng, points, ties = self.rng, self.points.copy(), self.ties.copy()
        for part, width, rows in self.spans():
            count, rank = rows.stop - rows.start, len(part.root)
            first, second, size, kind = rng.random((4, count))
            white = self.points[rows] @ (part.whiten / width) - self.points[rows.start] @ (part.whiten / width)
            steps = white[(first * count).astype(int)] - white[(second * count).astype(int)]
            steps *= (2 / math.sqrt(max(rank, 1)) * 0.03 ** (size * size))[:, None]
            blind = np.flatnonzero(kind < 0.15)
            steps[blind] = rng.standard_normal((len(blind), rank)) * (1e-3 ** size[blind])[:, None]
            moves = steps @ (part.root * width)
            moved = points[rows] + moves
            allowed = (((moved >= part.low) & (moved <= part.high)) | (moves == 0)).all(axis=1)[:, None]
            points[rows] += moves * allowed
            ties[rows, :rank] += steps * allowed
        return points, ties


def temper(
    points: np.ndarray,
    logs: np.ndarray,
    scores: np.ndarray,
    score: Callable[[np.ndarray], tuple[np.ndarray, float]],
    space: Space,
    limits: np.ndarray,
    reach: float,
    scaled: bool,
    rng: np.random.Generator,
) -> Tempered:
    """`logs` are the prior's log weights and `scores` the log-likelihoods, which `score` gives for any points.

    Staging stops once particles are pulled from their centres, or past the cloud, by the squared distance `reach`.
    `scaled` says that `score` also gives the least squared distance from the reading.
    """
    count = min(len(points), MOST_PARTICLES)
    power = _power(logs, scores, 1.0, count / 2)
    weights, log_likelihood, _ = _weigh(logs + power * scores)
    ancestors = ancestors_of(weights, count, "systematic", rng)

    # The clusters are fitted to the prior, and must hold every survivor.
    stride = 1 + len(points) // (2 * MOST_PARTICLES)
    sample = np.union1d(np.arange(0, len(points), stride), ancestors)
    sample = sample[logs[sample] > -math.inf]
    prior = np.exp(np.maximum(logs[sample] - logs.max(), -100)) * np.where(sample % stride, 1e-9, 1.0)
    flat = unwrapped(points[sample], space.angles)
    parts, labels = list(clusters(flat, prior, space.angles, limits)), np.empty(len(sample), int)
    for label, part in enumerate(parts):
        labels[part.members] = label
    ancestors = ancestors[labels[sample.searchsorted(ancestors)].argsort(kind="stable")]
    places = sample.searchsorted(ancestors)
    walkers, scores = _Walkers(parts, labels[places], flat[places], rng), scores[ancestors]

    stages, excess, peak = 1, 0.0, -math.inf
    while True:
        strain = np.einsum("ij,ij->i", walkers.ties, walkers.ties)
        for _ in range(_SWEEPS):
            proposed, ties = walkers.propose()
            (new_scores, closest), new_strain = score(space.normalize(proposed)), np.einsum("ij,ij->i", ties, ties)
            taken = power * (new_scores - scores) - (new_strain - strain) / 2 > -rng.standard_exponential(count)
            news = proposed, ties, new_scores, new_strain
            for kept, new in zip((walkers.points, walkers.ties, scores, strain), news, strict=True):
                np.copyto(kept.T, new.T, where=taken)
            peak = new_scores.max() + closest / 2  # The log-likelihood of a perfect fit.
        stranded = max(strain.mean() - points.shape[1], excess) > reach or stages == _MOST_STAGES
        more = 1 - power if stranded else _power(np.zeros(count), scores, 1 - power, count)
        weights, log_total, _ = _weigh(more * scores)
        log_likelihood += log_total - math.log(count)
        if power == 1 or stranded:
            # For a linear Gaussian model this sum's mean over the posterior is exactly the innovation's.
            misfit = 2 * (peak - scores.mean()) + walkers.remoteness() if scaled else 0.0
            misfit = math.inf if stranded else misfit
            moved = any(len(part.root) for part, _, _ in walkers.spans())
            return Tempered(
                space.normalize(walkers.points), ancestors, float(log_likelihood), stages, float(misfit), moved
            )
        power, stages = 1.0 if more == 1 - power else power + more, stages + 1
        chosen = ancestors_of(weights, count, "systematic", rng)
        walkers.keep(chosen)
        excess = walkers.tie()
        ancestors, scores = ancestors[chosen], scores[chosen]
