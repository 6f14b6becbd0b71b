"""Collision probability by counting hits, and for particle clouds by a Gaussian mixture whose bias is counted."""

import numpy as np

from beliefkit.progress import progress
from beliefkit.space.collision.clouds import memberships, moments
from beliefkit.space.collision.conjunction import Window
from beliefkit.space.collision.encounters import time_within
from beliefkit.space.collision.importance import sampled_probability
from beliefkit.space.collision.objects import Body

TRIALS = 100_000
SMALLEST_FROM_CLOUDS = 1e-10
_BATCH = 200
_RESAMPLINGS = 8
_COUNTABLE = 0.01


def share_of_hits(bodies: list[Body], radius: float, window: Window, rng: np.random.Generator) -> float:
    """Among `TRIALS` pairs of orbits drawn at random."""
    hits = 0
    with progress("Pairs", TRIALS) as report:
        for done in range(0, TRIALS, _BATCH):
            orbits = np.stack([body.draw(_BATCH, rng) for body in bodies], axis=1)
            hits += int(np.count_nonzero(time_within(orbits, radius, np.full(_BATCH, window[0]), *window)))
            report(done)
    return hits / TRIALS


def cloud_probability(
    bodies: list[Body], radius: float, window: Window, rng: np.random.Generator
) -> tuple[float, float, list[int]]:
    """The probability summed over pairs of mixture components, its error, and the number of components of each body.

    A Bayesian bootstrap of the particles gives their sampling error. Where a cloud is not Gaussian, the
    mixture's own bias is measured against the particles, at a radius large enough for hits to be counted.
    """
    shares = [np.ones((1, 1)) if b.points is None else memberships(b.points, b.weights, rng) for b in bodies]
    counts = [len(share) for share in shares]

    def terms(size: float, wanted: np.ndarray, reweight: bool = False) -> np.ndarray:
        """The value and error that each wanted pair of components adds, shape (2, pairs)."""
        bootstrap = rng if reweight else None
        first, second = (_components(body, share, size, bootstrap) for body, share in zip(bodies, shares, strict=True))
        pairs = [(first[i], second[j]) for i, j in wanted]
        found = [(a * b, sampled_probability(np.array([x, y]), size, window, rng)) for (a, x), (b, y) in pairs]
        return np.transpose([(mass * each.value, mass * each.error) for mass, each in found])

    every = np.argwhere(np.ones(counts))
    values, errors = terms(radius, every)
    value = float(values.sum())
    if value < SMALLEST_FROM_CLOUDS:
        return 0.0, 0.0, counts
    largest, others = values >= min(0.02 * value, values.max()), []
    with progress("Error of the clouds", _RESAMPLINGS) as report:
        for done in range(_RESAMPLINGS):
            others.append(terms(radius, every[largest], reweight=True)[0].sum())
            report(done + 1)
    spread = max(np.linalg.norm(errors) / value, np.std(others, ddof=1) / values[largest].sum())
    if len(every) > 1:
        wide = min(radius * max(1.0, (_COUNTABLE / value) ** 0.5), 1e5)
        counted, fitted = share_of_hits(bodies, wide, window, rng), terms(wide, every)[0].sum()
        if min(counted, fitted) * TRIALS > 50:
            value *= counted / fitted
            spread = np.linalg.norm([spread, (counted * TRIALS) ** -0.5, (counted / fitted - 1) / 3])
    return min(value, 1.0), float(value * spread), counts


def _components(
    body: Body, shares: np.ndarray, radius: float, rng: np.random.Generator | None
) -> list[tuple[float, np.ndarray]]:
    if body.points is None:
        return [(1.0, body.blurred(radius))]
    masses = shares * body.weights * (1.0 if rng is None else rng.exponential(size=len(body.weights))) + 1e-300
    return [(mass.sum() / masses.sum(), Body(*moments(body.points, mass)).blurred(radius)) for mass in masses]
