"""A model with rewards as a Gymnasium environment, single or vectorised."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model
from beliefkit.neural.worlds import world_of


class ModelEnv(gymnasium.Env[Any, Any]):
    """One episode at a time of a model with rewards. `info["state"]` is the hidden state, or a discrete one's index.

    An episode is truncated after `steps` steps. It terminates in a `terminal` state, or in a discrete one that no
    action leaves and none is paid in. Keywords are the model's inputs, the same at each step.
    """

    def __init__(self, model: Model | DiscreteModel, steps: int = 100, **inputs: Any) -> None:
        self.world, self.steps = world_of(model, inputs), checks.whole("steps", steps, 1)
        self.model, self.discount = model, model.discount
        self.observation_space, self.action_space = self.world.observation_space, self.world.action_space
        self._states: np.ndarray | None = None
        self._age = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._states, self._age = self.world.start(1, self.np_random), 0
        return np.array([self.world.blank])[0], self._info(self._states)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._states is None:
            raise ResetNeeded("Call reset before step")
        shape = self.action_space.shape or ()
        if np.size(action) != math.prod(shape):
            raise ModelError(f"action: expected {f'{shape[0]} numbers' if shape else 'one index'}, not {action!r}")
        actions = np.reshape(action, (1, *shape))
        self._states, observations, rewards, ended = self.world.step(self._states, actions, self.np_random)
        self._age += 1
        return observations[0], float(rewards[0]), bool(ended[0]), self._age >= self.steps, self._info(self._states)

    def _info(self, states: np.ndarray) -> dict[str, Any]:
        return {"state": states[0].copy() if states.ndim > 1 else int(states[0])}


class ModelVectorEnv(VectorEnv[Any, Any, Any]):
    """`num_envs` copies of `ModelEnv`, stepped as arrays. A copy restarts on the step after its episode ends."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, model: Model | DiscreteModel, num_envs: int = 64, steps: int = 100, **inputs: Any) -> None:
        self.world, self.steps = world_of(model, inputs), checks.whole("steps", steps, 1)
        self.model, self.discount, self.num_envs = model, model.discount, checks.whole("num_envs", num_envs, 1)
        self.single_observation_space, self.single_action_space = self.world.observation_space, self.world.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._states: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if options:
            raise ModelError(f"options: this environment takes none, but got {list(options)}")
        super().reset(seed=seed)
        self._states = self.world.start(self.num_envs, self.np_random)
        self._ages, self._ended = np.zeros(self.num_envs, int), np.zeros(self.num_envs, bool)
        return np.array([self.world.blank] * self.num_envs), self._info(self._states)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self._states is None:
            raise ResetNeeded("Call reset before step")
        if np.shape(actions) != self.action_space.shape:
            raise ModelError(f"actions: expected shape {self.action_space.shape}, not {np.shape(actions)}")
        states, observations, rewards, terminated = self.world.step(self._states, np.asarray(actions), self.np_random)
        self._ages += 1
        if (fresh := self._ended).any():
            states[fresh] = self.world.start(fresh.sum(), self.np_random)
            observations[fresh], rewards[fresh], self._ages[fresh] = self.world.blank, 0, 0
        terminated, truncated = terminated & ~fresh, self._ages >= self.steps
        # The step that restarts a copy is thrown away, but a model need not be defined from a terminal state.
        self._states, self._ended = np.where(terminated, self._states.T, states.T).T, terminated | truncated
        return observations, rewards, terminated, truncated, self._info(states)

    def _info(self, states: np.ndarray) -> dict[str, Any]:
        return {"state": states.copy(), "_state": np.ones(self.num_envs, bool)}


gymnasium.register("beliefkit/Model-v0", f"{__name__}:ModelEnv", vector_entry_point=f"{__name__}:ModelVectorEnv")
