"""Smoothing by backward sampling, with a few Metropolis steps in place of the sum over all particles.

Starting each chain at the true ancestor keeps it exact at a cost in proportion to the particles (Bunch and
Godsill, 2013).
"""

from collections.abc import Iterator

import numpy as np

from beliefkit.beliefs.particles import Particles
from beliefkit.filters.particle.cloud import Cloud
from beliefkit.filters.particle.depletion import effective_count
from beliefkit.filters.particle.models import CloudModel
from beliefkit.filters.particle.resampling import ancestors_of

_TRIES = 4
_PARENT = "parent"


class Genealogy:
    """Every state that a particle's path has had, with its parent's place among those of the step before.

    A step's states are those of its cloud, and then those that later moves gave the paths.
    """

    def __init__(self, cloud: Cloud) -> None:
        self.cloud, self.clouds = cloud, list[Particles]()
        self.states, self.parents = list[np.ndarray](), list[np.ndarray]()
        cloud.payload[_PARENT] = np.arange(cloud.count, dtype=np.int32)

    def add(self, belief: Particles) -> None:
        """After a step."""
        self.clouds.append(belief)
        self.states.append(belief.states)
        self.parents.append(self.cloud.payload[_PARENT])
        self.cloud.payload[_PARENT] = np.arange(self.cloud.count, dtype=np.int32)

    def rewrite(self, befores: list[np.ndarray]) -> None:
        """The particles have new paths, whose states before each of the last steps are these columns."""
        steps, places = (
            range(max(0, len(self.states) + 1 - len(befores)), len(self.states)),
            self.cloud.payload[_PARENT],
        )
        for step in reversed(steps):
            places = self.parents[step][places]
        for step, states in zip(steps, befores[len(befores) - len(steps) :], strict=True):
            first, replayed = len(self.states[step]), np.isfinite(states).all(axis=0)[:, None]
            self.states[step] = np.vstack([self.states[step], np.where(replayed, states.T, self.clouds[step].mean)])
            self.parents[step] = np.append(self.parents[step], places)
            places = np.arange(first, first + len(places), dtype=np.int32)
        self.cloud.payload[_PARENT] = places

    def backward_sample(self, model: CloudModel, rng: np.random.Generator) -> Iterator[tuple[int, Particles, float]]:
        """From the last step back: the step, the smoothed cloud, and the effective number of particles in it."""
        if not self.clouds:
            return
        last = self.clouds[-1]
        yield len(self.clouds) - 1, last, len(last)
        chosen = ancestors_of(last.weights, len(last), "stratified", rng)
        for step in range(len(self.clouds) - 2, -1, -1):
            cloud, states = self.clouds[step], self.states[step]
            targets, chosen = self.states.pop()[chosen], self.parents.pop()[chosen]
            scores = model.log_transitions(step + 1, states[chosen], targets) if model.moves[step + 1] else None
            if scores is not None:
                others = rng.permutation(ancestors_of(cloud.weights, _TRIES * len(chosen), "stratified", rng))
                offers = model.log_transitions(step + 1, states[others], np.tile(targets, (_TRIES, 1)))
                assert offers is not None
                for other, offer in zip(others.reshape(_TRIES, -1), offers.reshape(_TRIES, -1), strict=True):
                    taken = offer > scores - rng.standard_exponential(len(chosen))
                    chosen, scores = np.where(taken, other, chosen), np.where(taken, offer, scores)
            logs = np.full(len(chosen), -np.log(len(chosen)))
            smoothed = Particles._of(states[chosen], logs, cloud.space, step=cloud.step, names=cloud._names)
            yield step, smoothed, effective_count(chosen)
