"""A rule for acting on a discrete belief, as alpha vectors."""

from functools import cached_property
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.stack import Stack
from beliefkit.errors import ModelError
from beliefkit.models.discrete.model import DiscreteModel

_SCORES_AT_ONCE = 1 << 20


class Policy:
    """Takes the action of the vector with the largest expectation under the belief; of equals, the first.

    Attributes:
        vectors: Shape (vectors, states): the value in each state of following one plan.
        vector_actions: The index of each plan's first action.
        lower, upper: Bounds on the best possible value at `model.start`, or None where they are not known.
    """

    def __init__(
        self,
        model: DiscreteModel,
        vectors: Any,
        vector_actions: Any,
        lower: float | None = None,
        upper: float | None = None,
    ) -> None:
        self.model, self.lower, self.upper = model, lower, upper
        self.vectors, self.vector_actions = checks.floats("vectors", vectors), np.array(vector_actions)
        count, actions = len(np.atleast_1d(self.vectors)), len(model.transitions)
        if not count or self.vectors.shape != (count, len(model.states)) or not np.isfinite(self.vectors).all():
            raise ModelError(f"vectors: expected finite numbers of shape (vectors, {len(model.states)})")
        if self.vector_actions.shape != (count,) or not np.isin(self.vector_actions, range(actions)).all():
            raise ModelError(f"vector_actions: expected an index from 0 to {actions - 1} for each of the vectors")
        self.vector_actions = self.vector_actions.astype(np.int64)
        self.vectors.flags.writeable = self.vector_actions.flags.writeable = False

    @classmethod
    def _of(
        cls, model: DiscreteModel, vectors: np.ndarray, actions: np.ndarray, lower: float, upper: float
    ) -> "Policy":
        """A policy that takes over a solver's arrays, with no check and no copy."""
        policy = cls.__new__(cls)
        policy.model, policy.lower, policy.upper = model, lower, upper
        policy.vectors, policy.vector_actions = checks.frozen(vectors), checks.frozen(actions)
        return policy

    def action(self, belief: Any) -> Any:
        """The action to take, by name if the model has names. For a `Stack`, an array with one for each belief."""
        indices = self.action_indices(self._probs(belief))
        if isinstance(belief, Stack):
            return self.model.action_names.take(indices)
        return self.model.actions[indices[0]] if self.model.actions else None

    def value(self, belief: Any) -> Any:
        """The largest expectation of any vector. For a `Stack`, an array with one for each belief."""
        values = self._best(self._probs(belief))[1]
        return values if isinstance(belief, Stack) else float(values[0])

    def action_indices(self, probs: np.ndarray) -> np.ndarray:
        """An action's index for each row of `probs`, which has shape (beliefs, states)."""
        return self.vector_actions[self._best(np.asarray(probs))[0]]

    def _probs(self, belief: Any) -> np.ndarray:
        beliefs = belief if isinstance(belief, Stack) else [belief]
        return np.array([self.model.belief(one).probs for one in beliefs]).reshape(-1, len(self.model.states))

    @cached_property
    def _by_state(self) -> np.ndarray:
        return np.ascontiguousarray(self.vectors.T)

    def _best(self, probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        best, values = np.empty(len(probs), np.int64), np.empty(len(probs))
        size = 1 + _SCORES_AT_ONCE // len(self.vectors)
        for start in range(0, len(probs), size):
            rows = probs[start : start + size]
            if rows.size * len(self.vectors) > _SCORES_AT_ONCE and len(self.vectors) > 64 and (rows > 0).mean() < 0.1:
                from scipy.sparse import csr_array

                rows = csr_array(rows)
            scores = rows @ self._by_state
            best[start : start + size] = chosen = scores.argmax(axis=1)
            values[start : start + size] = scores[np.arange(len(chosen)), chosen]
        return best, values

    def __repr__(self) -> str:
        bounds = [f", {name}={x:.6g}" for name, x in (("lower", self.lower), ("upper", self.upper)) if x is not None]
        return f"Policy({len(self.vectors)} vectors{''.join(bounds)})"
