"""The belief that a bare cloud of samples stands for.

That is the samples themselves, with one exception. Components that pass strict tests for being jointly normal and
unrelated to the rest are taken to be so, since a few thousand samples could never follow a sharp reading otherwise.
Even so, none leaves the range of its samples, for no test can see an edge far out in a tail.
"""

import math

import numpy as np

from beliefkit.beliefs.history import Birth
from beliefkit.beliefs.source import Source
from beliefkit.filters.particle.depletion import whitener
from beliefkit.numerics.spaces import Space

_FEWEST, _MOST = 500, 20_000  # Of the samples that are tested.


def _distance(shares: np.ndarray) -> float:
    """Kolmogorov and Smirnov's statistic, from the distribution function at each sample."""
    count = len(shares)
    return float(np.abs(np.sort(shares) - (np.arange(count) + 0.5) / count).max() * math.sqrt(count))


def _looks_normal(values: np.ndarray) -> bool:
    """It refuses ties, skew, tails, edges and modes. A normal sample fails about one time in 2,000."""
    from scipy.special import ndtr

    count = len(values)
    if len(np.unique(values)) < count:
        return False
    white = (values - values.mean()) / values.std()
    skew, excess = np.mean(white**3) / math.sqrt(6 / count), (np.mean(white**4) - 3) / math.sqrt(24 / count)
    return _distance(ndtr(white)) < 1.3 and abs(skew) < 4 and -3.5 < excess < 6


def _is_jointly_normal(white: np.ndarray) -> bool:
    """By the distribution of the squared radius, and by Mardia's skewness. `white` has a row for each component."""
    from scipy.special import chdtr, chdtrc

    rank, few = len(white), white[:, :1000]
    skewness = np.sum((few.T @ few) ** 3) / few.shape[1] / 6
    radii = chdtr(rank, np.square(white).sum(axis=0))
    return _distance(radii) < 2 and chdtrc(rank * (rank + 1) * (rank + 2) / 6, skewness) > 1e-4


def _is_unrelated(white: np.ndarray, others: np.ndarray) -> bool:
    """Whether no row, nor its square, predicts another row of `white` or its square."""
    rank, count = white.shape
    ranks = [np.unique(row, return_inverse=True, return_counts=True)[1:] for row in others]
    rows = np.vstack([white, *((counts.cumsum() - counts / 2)[level] / count - 0.5 for level, counts in ranks)])
    features = np.stack([rows, rows**2])
    features -= features.mean(axis=2, keepdims=True)
    features /= np.maximum(features.std(axis=2, keepdims=True), 1e-9)
    correlations = np.abs(np.tensordot(features[:, :rank], features, (2, 2))).max(axis=(0, 2)) / count
    np.fill_diagonal(correlations, 0)
    return bool(correlations.max() < 5.5 / math.sqrt(count))


def in_whole_rotations(space: Space, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mask of a step's entries without the rotations that it holds only part of, and that mask for components."""
    chosen = chosen.copy()
    for place in map(space.place, space.rotations):
        chosen[place : place + 3] = chosen[place : place + 3].all()
    return chosen, chosen[[space.place(i) for i in range(space.size)]]


def tested_source(birth: Birth, space: Space) -> Source:
    """That of a birth. Bare samples are tested the first time that it is needed."""
    if not birth.is_tested:
        birth.source, birth.is_tested = _widest(birth.source, space), True
    return birth.source


def _widest(as_given: Source, space: Space) -> Source:
    states, weights, size = as_given.centres, as_given.weights, space.dof
    if len(states) < _FEWEST or np.ptp(weights) > 1e-9 * weights.max():
        return as_given
    mean, deviations = space.centred(states[:: -(-len(states) // _MOST)])
    normal, components = in_whole_rotations(space, np.array([_looks_normal(values) for values in deviations.T]))
    if not normal.any():
        return as_given
    free = deviations.T[normal]
    white = whitener(free, space.pooled(mean)[normal]) @ free
    if not (len(white) and _is_jointly_normal(white) and _is_unrelated(white, deviations.T[~normal])):
        return as_given
    root, centres = np.zeros((len(white), size)), np.where(components, mean, states)
    root[:, normal] = white @ free.T / white.shape[1]
    steps = space.minus(states, centres)
    limits = np.array([steps.min(axis=0), steps.max(axis=0)]) * (1 + 1e-9)
    return Source.normal(centres, weights, root[None])._replace(limits=limits)
