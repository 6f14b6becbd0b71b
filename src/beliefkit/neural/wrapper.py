"""A filter's belief as the observation, so that an agent needs no memory of its own."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from beliefkit.beliefs.base import Belief
from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.stock import as_stock
from beliefkit.decisions.acting import tracker_for, updated
from beliefkit.errors import ModelError
from beliefkit.filters.base import Filter
from beliefkit.filters.discrete.filter import DiscreteFilter
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model
from beliefkit.neural.environments import ModelEnv
from beliefkit.neural.worlds import ContinuousWorld, unbounded

_LARGEST_TRIANGLE = 500  # Components. Their covariance is already 125,000 numbers at each step.


class BeliefObservation(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Runs `tracker` on what `env` shows and observes its belief instead, which is also kept as `belief`.

    The observation is the probabilities of a discrete belief, or else the mean and then the covariance's upper
    triangle; past 500 components, the mean and the variances. For a `ModelEnv` the defaults are the model's start and
    the filter that `beliefkit.evaluate` would use. Any other environment needs both, and its first observation
    corrects `start`. `inputs`, such as `dt`, go to the filter at each step.
    """

    def __init__(
        self, env: gymnasium.Env[Any, Any], tracker: Filter | None = None, start: Any = None, **inputs: Any
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise ModelError(f"env: expected one Gymnasium environment, not a {type(env).__name__}. Wrap each copy")
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, tracker=tracker, start=start, **inputs)
        gymnasium.Wrapper.__init__(self, env)
        self._world = world = env.unwrapped.world if isinstance(env.unwrapped, ModelEnv) else None
        if world is not None:
            inputs = {**world.inputs, **inputs}
        if isinstance(world, ContinuousWorld):
            tracker, start = tracker_for(world.model, tracker), world.model.start if start is None else start
        elif world is not None and tracker is None:
            tracker = DiscreteFilter(world.model)
        if tracker is None:
            raise ModelError("tracker: needed, since the environment is not a ModelEnv")
        if not isinstance(tracker, Filter):
            raise ModelError(f"tracker: expected a filter, not a {type(tracker).__name__}")
        self.tracker, self.inputs, self._discrete = tracker, inputs, isinstance(tracker.model, DiscreteModel)
        if self._discrete and (isinstance(start, Categorical | Particles) or not isinstance(start, Belief)):
            start = tracker.model.start if start is None else tracker.model.belief(start, "start")
        self.start = self.belief = start
        is_discrete, shape = isinstance(as_stock(start, "start"), Categorical), self._vector().shape
        self.observation_space = spaces.Box(0, 1, shape, np.float64) if is_discrete else unbounded(shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self.tracker = self.tracker.with_rng(np.random.default_rng([seed, 1]))
        self.belief = self.start
        if not isinstance(self.env.unwrapped, ModelEnv):
            self.belief = self.tracker.correct(self.start, self._reading(observation), **self.inputs)
        return self._vector(), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        model, world = self.tracker.model, self._world
        if isinstance(world, ContinuousWorld):
            readings = world.simulator.by_sensor(observation)
            self.belief = updated(self.tracker, self.belief, readings, world.action_of(action), self.inputs)
            self.belief = self.belief if rest[1] else world.simulator.continuing(self.belief)
            return self._vector(), *rest
        if self._discrete:
            action = model.actions[np.asarray(action).item()] if model.actions else None
        elif isinstance(model, Model) and "action" not in model.inputs:
            action = None
        self.belief = self.tracker.update(self.belief, self._reading(observation), action, **self.inputs)
        return self._vector(), *rest

    def _reading(self, observation: Any) -> Any:
        if not self._discrete:
            return observation
        if self.tracker.model.observation_tables:
            return self.tracker.model.observations[observation]
        return np.asarray(observation).item() if np.size(observation) == 1 else observation

    def _vector(self) -> np.ndarray:
        belief = as_stock(self.belief)
        if isinstance(belief, Categorical):
            return belief.probs.clip(0, 1)
        if self._discrete and isinstance(belief, Particles):
            size = len(self.tracker.model.states)
            return np.bincount(belief.states[:, 0].astype(int), belief.weights, size).clip(0, 1)
        if (size := belief.space.dof) > _LARGEST_TRIANGLE:
            return np.concatenate([belief.mean, belief.std**2])
        return np.concatenate([belief.mean, belief.cov[np.triu_indices(size)]])
