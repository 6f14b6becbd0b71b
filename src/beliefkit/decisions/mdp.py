"""Bounds on a POMDP's value from simpler problems: the fully observable MDP above, and blind policies below."""

import math
import time
from typing import Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.models.discrete.model import DiscreteModel, check_rewards
from beliefkit.models.discrete.policy import Policy
from beliefkit.models.discrete.tables import dense, is_sparse

_MOST_DENSE_STATES = 100
_MOST_FACTORED_STATES = 2000
_SWEEPS = 20


class UnderlyingMDP:
    """The Markov decision process under a POMDP. Its bounds hold however early the `deadline` falls."""

    def __init__(self, model: DiscreteModel) -> None:
        self.rewards, self.discount = check_rewards(model, "planning")
        if self.discount == 1:
            raise ModelError("discount: planning with no end needs a discount below 1, and the model's is 1")
        if abs(self.rewards).max() > 1e290 * (1 - self.discount):
            raise ModelError("reward: the values are too large to add up")
        self._size = len(model.states)
        if self._size <= _MOST_DENSE_STATES or not any(map(is_sparse, model.transitions)):
            self._transitions = np.vstack(list(map(dense, model.transitions)))
        else:
            from scipy import sparse

            self._transitions = sparse.vstack(list(map(sparse.csr_array, model.transitions)), format="csr")

    def _evaluate_policy(self, actions: np.ndarray, guess: np.ndarray, deadline: float) -> np.ndarray:
        """The values of taking one action in each state: exact for few states, and else nearer than `guess`."""
        states = np.arange(self._size)
        moves: Any = self.discount * self._transitions[actions * self._size + states]
        rewards = self.rewards[actions, states]
        if self._size > _MOST_FACTORED_STATES:
            for _ in range(_SWEEPS):
                if time.monotonic() < deadline:
                    guess = rewards + moves @ guess
            return guess
        if not is_sparse(moves):
            return np.linalg.solve(np.eye(self._size) - moves, rewards)
        from scipy.sparse import eye_array, linalg

        return linalg.spsolve((eye_array(self._size) - moves).tocsc(), rewards)

    def _action_values(self, values: np.ndarray) -> np.ndarray:
        return self.rewards + self.discount * (self._transitions @ values).reshape(self.rewards.shape)

    def _converged(self, change: np.ndarray, values: np.ndarray, deadline: float) -> bool:
        tolerance = max(1e-9 * (1 - self.discount), 1e-13) * abs(values).max()
        return np.ptp(change) <= tolerance or time.monotonic() > deadline

    def upper(self, deadline: float = math.inf) -> np.ndarray:
        """Action values of shape (actions, states), by policy iteration, raised by MacQueen's bound on their error."""
        values = np.zeros(self._size)
        while True:
            gains = self._action_values(values)
            change = gains.max(axis=0) - values
            if self._converged(change, gains, deadline):
                return gains + change.max() * self.discount / (1 - self.discount)
            values = self._evaluate_policy(gains.argmax(axis=0), values + change, deadline)

    def blind(self, deadline: float) -> np.ndarray:
        """For each action, a lower bound on the values of repeating it for ever."""
        bounds = self.rewards.min(axis=1, keepdims=True) / (1 - self.discount) + np.zeros(self._size)
        for action, values in enumerate(bounds):
            moves = self._transitions[action * self._size : (action + 1) * self._size]
            while time.monotonic() < deadline or self._size <= _MOST_DENSE_STATES:
                values = self._evaluate_policy(np.full(self._size, action), values, deadline)
                change = self.rewards[action] + self.discount * (moves @ values) - values
                bounds[action] = values + change + change.min() * self.discount / (1 - self.discount)
                if self._converged(change, values, deadline) or self._size <= _MOST_FACTORED_STATES:
                    break
        return bounds


def qmdp(model: DiscreteModel) -> Policy:
    """The policy that acts as if the state will be known after one step. Quick, but it never pays for information.

    Its `value` is an upper bound on the best possible value, not what the policy earns.
    """
    gains = UnderlyingMDP(model).upper()
    return Policy(model, gains, np.arange(len(gains)), upper=float((gains @ model.start.probs).max()))
