"""The scheduling task as Gymnasium environments. Gymnasium comes with the `neural` extra.

An action is the object to look at. An observation is its two residuals, in arcseconds, and then a one-hot of the
object; it is all zeros at the start. The reward is minus the catalogue's mean true error. After 72 hours the episode
is truncated.

A neglected object's error grows to thousands, so that reward has a heavy tail. `shaped=True` makes it the hour's fall
in the mean error instead, clipped to 10 either way.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space

from beliefkit.errors import ModelError
from beliefkit.space.scheduling import FIVE_OBJECTS, HOURS, Sky


def observation_of(residuals: np.ndarray) -> np.ndarray:
    """What an agent sees (episodes, 2 + objects) of the residuals from `Sky.step`."""
    return np.hstack([np.nansum(residuals, axis=1), ~np.isnan(residuals[..., 0])]).astype(np.float32)


class TelescopeVectorEnv(gymnasium.vector.VectorEnv):
    """`num_envs` episodes in lock step, computed together."""

    metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs: int = 64, drift_noise: Any = FIVE_OBJECTS, shaped: bool = False) -> None:
        self.num_envs, self.drift_noise, self.shaped, count = num_envs, drift_noise, shaped, len(drift_noise)
        self.single_action_space = gymnasium.spaces.Discrete(count)
        self.single_observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2 + count,))
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self._hour = HOURS

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._sky, self._hour = Sky(self.drift_noise, self.num_envs, self.np_random), 0
        self._error = np.zeros(self.num_envs)
        return np.zeros((self.num_envs, 2 + len(self.drift_noise)), np.float32), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        looks = np.reshape(actions, (-1, 1)) == np.arange(len(self.drift_noise))
        if len(looks) != self.num_envs or not looks.any(axis=1).all():
            raise ModelError(f"action: expected an object from 0 to {looks.shape[1] - 1} for each episode")
        never = np.zeros(self.num_envs, bool)
        if self._hour == HOURS:
            return self.reset()[0], np.zeros(self.num_envs), never, never.copy(), {}
        residuals, errors = self._sky.step(looks)
        before, self._error, self._hour = self._error, errors.mean(axis=1), self._hour + 1
        reward = np.clip(before - self._error, -10, 10) if self.shaped else -self._error
        return observation_of(residuals), reward, never, never | (self._hour == HOURS), {}


class TelescopeEnv(gymnasium.Env):
    """One episode at a time."""

    def __init__(self, drift_noise: Any = FIVE_OBJECTS, shaped: bool = False) -> None:
        self._one = TelescopeVectorEnv(1, drift_noise, shaped)
        self.action_space, self.observation_space = self._one.single_action_space, self._one.single_observation_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._one.np_random = self.np_random
        return self._one.reset()[0][0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, _, truncated, info = self._one.step([action])
        return observation[0], float(reward[0]), False, bool(truncated[0]), info
