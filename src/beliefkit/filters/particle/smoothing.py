"""Smoothing by backward sampling, with a few Metropolis steps in place of the sum over all particles.

Starting each chain at the true ancestor keeps it exact at a cost in proportion to the particles (Bunch and
Godsill, 2013).
"""

from collections.abc import Iterator, Sequence

import numpy as np

from beliefkit.beliefs.particles import Particles
from beliefkit.filters.particle.models import CloudModel
from beliefkit.filters.particle.resampling import ancestors_of

_TRIES = 4


def backward_sample(
    model: CloudModel, clouds: Sequence[Particles], lineages: Sequence[np.ndarray], rng: np.random.Generator
) -> Iterator[tuple[int, Particles, int]]:
    """From the last step back: the step, the smoothed cloud, and the number of distinct particles in it."""
    if not clouds:
        return
    last = clouds[-1]
    yield len(clouds) - 1, last, len(last)
    chosen = ancestors_of(last.weights, len(last), "stratified", rng)
    for step in range(len(clouds) - 2, -1, -1):
        cloud, targets, chosen = clouds[step], clouds[step + 1].states[chosen], lineages[step + 1][chosen]
        scores = model.log_transitions(step + 1, cloud.states[chosen], targets) if model.moves[step + 1] else None
        if scores is not None:
            others = rng.permutation(ancestors_of(cloud.weights, _TRIES * len(chosen), "stratified", rng))
            offers = model.log_transitions(step + 1, cloud.states[others], np.tile(targets, (_TRIES, 1)))
            assert offers is not None
            for other, offer in zip(others.reshape(_TRIES, -1), offers.reshape(_TRIES, -1), strict=True):
                taken = offer > scores - rng.standard_exponential(len(chosen))
                chosen, scores = np.where(taken, other, chosen), np.where(taken, offer, scores)
        logs = np.full(len(chosen), -np.log(len(chosen)))
        smoothed = Particles._of(cloud.states[chosen], logs, cloud.angles, step=cloud.step, names=cloud._names)
        yield step, smoothed, int(np.count_nonzero(np.bincount(chosen)))
