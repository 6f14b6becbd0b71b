"""Simulated episodes of a discrete model, in lock step, with exact beliefs."""

from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.filters.discrete.filter import DiscreteFilter


class Episodes:
    """`count` hidden `states`, drawn from the model's start, and the exact beliefs `probs` about them. All by index.

    `inputs` are for a model with an observation function, and hold at every step.
    """

    def __init__(self, tracker: DiscreteFilter, count: int, rng: Any = None, **inputs: Any) -> None:
        self.model, self._tracker, self._rng, self._inputs = tracker.model, tracker, checks.generator(rng), inputs
        self.model.check_inputs(inputs)
        self.states = self.model.start.sample_indices(count, self._rng)
        self.probs = np.tile(self.model.start.probs, (count, 1))

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Take an action in each episode, and give the observations."""
        model, rng = self.model, self._rng
        self.states = model.move(self.states, actions, rng)
        if model.observation_tables:
            observations = model.observe(self.states, actions, rng)
            self.probs = self._tracker.update_arrays(self.probs, actions, observations)
        else:
            inputs = {name: [value] * len(actions) for name, value in self._inputs.items()}
            observations = model.draw_readings(self.states, actions, rng, inputs)
            self.probs = self._tracker._update_by_readings(self.probs, actions, observations, inputs)
        return observations

    def keep(self, which: np.ndarray) -> None:
        """Drop the other episodes."""
        self.states, self.probs = self.states[which], self.probs[which]
