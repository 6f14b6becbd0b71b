"""Gathering experience: an agent plays many copies of a task, and each step goes into the replay."""

from typing import Any

import numpy as np
import torch

from beliefkit.errors import ModelError
from beliefkit.neural.features import encode
from beliefkit.neural.network import DRQN
from beliefkit.neural.replay import Replay
from beliefkit.neural.tasks import Copies


class Actor:
    """Starts a fresh episode in each copy."""

    def __init__(self, agent: DRQN, copies: Copies, replay: Replay, rng: np.random.Generator) -> None:
        self.agent, self.copies, self.replay, self.rng = agent, copies, replay, rng
        observations, _ = copies.reset(seed=int(rng.integers(2**31)))
        self._state = agent.start(copies.num_envs).state
        self._ended = np.ones(copies.num_envs, bool)
        self._record(observations, -1, 0, ~self._ended, ~self._ended)

    @torch.no_grad()
    def step(self, exploration: float | np.ndarray) -> None:
        """One step in each copy, at random with that copy's probability in `exploration`."""
        agent, count, device = self.agent, self.copies.num_envs, self._state.device
        features, previous = (torch.from_numpy(array[None]).to(device) for array in (self._features, self._previous))
        values, self._state = agent.unroll(agent.standardise(features), previous, self._state)
        best, random = values.numpy(force=True)[0].argmax(-1), self.rng.integers(agent.actions, size=count)
        actions = np.where(self.rng.random(count) < exploration, random, best)
        observations, rewards, terminated, truncated, _ = self.copies.step(agent.choices[actions])
        if not (np.abs(rewards) < 1e30).all():
            raise ModelError(f"task: gave a reward of {np.max(np.abs(rewards))}. Rewards must be finite, below 1e30")
        self._record(observations, actions, rewards, np.asarray(terminated, bool), np.asarray(truncated, bool))

    def _record(self, observations: Any, actions: Any, rewards: Any, terminated: Any, truncated: Any) -> None:
        fresh = self._ended  # These copies have just restarted, and ignored their action.
        self._features, self._previous = np.array(encode(self.agent.parts, observations)), np.where(fresh, -1, actions)
        self._ended = terminated | truncated
        if fresh.any():
            self._state = self._state * torch.from_numpy(~fresh[:, None]).to(self._state.device)
        self.replay.add(self._features, self._previous, rewards, ~terminated, self._state.numpy(force=True))
