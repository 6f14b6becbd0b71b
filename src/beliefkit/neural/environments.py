"""A discrete model with rewards as a Gymnasium environment, single or vectorised."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.models.discrete.model import DiscreteModel


class World:
    """A model's rules, for arrays of episodes. States, actions and observations are indices.

    Nothing is observed at the start of an episode, so it shows `blank`: the index after the model's last observation,
    or zeros for continuous readings.
    """

    def __init__(self, model: Any) -> None:
        if not isinstance(model, DiscreteModel):
            raise ModelError(f"model: an environment needs a DiscreteModel, not a {type(model).__name__}")
        if model.rewards is None:
            raise ModelError("reward: an environment needs one, and the model has none")
        self.model, self.rewards = model, model.rewards
        self.action_space = spaces.Discrete(len(model.transitions))
        stays = np.all([matrix.diagonal() == 1 for matrix in model.transitions], 0)
        self.final = stays & ~self.rewards.any(0)  # Nothing more can happen or be earned in these states.
        self.observation_space: spaces.Space[Any]
        if model.observation_tables:
            self.blank: Any = len(model.observations)
            self.observation_space = spaces.Discrete(self.blank + 1)
        else:
            self.blank = np.zeros_like(self._sampled(0, 0, np.random.default_rng(0))[1])
            self.observation_space = unbounded(self.blank.shape)

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """The next states, the observations and the rewards."""
        after = self.model.move(states, actions, rng)
        if self.model.observation_tables:
            observations = self.model.observe(after, actions, rng)
        else:
            drawn = [self._sampled(state, action, rng) for state, action in zip(states, actions, strict=True)]
            after, observations = map(np.array, zip(*drawn, strict=True))
        return after, observations, self.rewards[actions, states]

    def _sampled(self, state: int, action: int, rng: np.random.Generator) -> tuple[int, np.ndarray]:
        model = self.model
        moved = model.simulate({model.states[state]: 1}, 1, [model.actions[action]] if model.actions else None, rng)
        return model.state_indices(moved.states)[0], np.atleast_1d(moved.observations[0]).astype(float)


def unbounded(shape: tuple[int, ...]) -> spaces.Box:
    """Any finite numbers."""
    return spaces.Box(-np.finfo(float).max / 2, np.finfo(float).max / 2, shape, np.float64)


class ModelEnv(gymnasium.Env[Any, Any]):
    """One episode at a time of a `DiscreteModel` with rewards. `info["state"]` is the hidden state's index.

    An episode is truncated after `steps` steps. It terminates in a state that no action leaves and none is paid in.
    """

    def __init__(self, model: DiscreteModel, steps: int = 100) -> None:
        self.world, self.steps = World(model), checks.whole("steps", steps, 1)
        self.model, self.discount = model, model.discount
        self.observation_space, self.action_space = self.world.observation_space, self.world.action_space
        self._states: np.ndarray | None = None
        self._age = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._states, self._age = self.model.start.sample_indices(1, self.np_random), 0
        return np.array([self.world.blank])[0], {"state": int(self._states[0])}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._states is None:
            raise ResetNeeded("Call reset before step")
        if np.size(action) != 1:
            raise ModelError(f"action: expected one index, not {action!r}")
        self._states, observations, rewards = self.world.step(self._states, np.reshape(action, 1), self.np_random)
        self._age += 1
        state = int(self._states[0])
        terminated = bool(self.world.final[state])
        return observations[0], float(rewards[0]), terminated, self._age >= self.steps, {"state": state}


class ModelVectorEnv(VectorEnv[Any, Any, Any]):
    """`num_envs` copies of `ModelEnv`, stepped as arrays. A copy restarts on the step after its episode ends."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, model: DiscreteModel, num_envs: int = 64, steps: int = 100) -> None:
        self.world, self.steps = World(model), checks.whole("steps", steps, 1)
        self.model, self.discount, self.num_envs = model, model.discount, checks.whole("num_envs", num_envs, 1)
        self.single_observation_space, self.single_action_space = self.world.observation_space, self.world.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._states: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if options:
            raise ModelError(f"options: this environment takes none, but got {list(options)}")
        super().reset(seed=seed)
        self._states = self.model.start.sample_indices(self.num_envs, self.np_random)
        self._ages, self._ended = np.zeros(self.num_envs, int), np.zeros(self.num_envs, bool)
        return np.array([self.world.blank] * self.num_envs), self._info(self._states)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self._states is None:
            raise ResetNeeded("Call reset before step")
        if np.shape(actions) != (self.num_envs,):
            raise ModelError(f"actions: expected shape ({self.num_envs},), not {np.shape(actions)}")
        states, observations, rewards = self.world.step(self._states, np.asarray(actions), self.np_random)
        self._ages += 1
        if (fresh := self._ended).any():
            states[fresh] = self.model.start.sample_indices(fresh.sum(), self.np_random)
            observations[fresh], rewards[fresh], self._ages[fresh] = self.world.blank, 0, 0
        terminated, truncated = self.world.final[states] & ~fresh, self._ages >= self.steps
        self._states, self._ended = states, terminated | truncated
        return observations, rewards, terminated, truncated, self._info(states)

    def _info(self, states: np.ndarray) -> dict[str, Any]:
        return {"state": states.copy(), "_state": np.ones(self.num_envs, bool)}


gymnasium.register("beliefkit/Model-v0", f"{__name__}:ModelEnv", vector_entry_point=f"{__name__}:ModelVectorEnv")
