"""A discrete model's sensor given as a function, for continuous readings."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.checks import is_missing
from beliefkit.errors import ModelError
from beliefkit.models.functions import UserFunction
from beliefkit.models.series import at_step, is_blank

# Compiling a state's share of a function takes as long as 10 calls for all the states, or 500 for that one.
_CALLS_FOR_ALL, _CALLS_FOR_ONE = 10, 500
_FEWEST_TO_COMPILE, _FEW_STATES = 16, 32  # So few states compile in a moment, and later runs gain too.


def _numbers(reading: Any) -> Any:
    """A reading with NaN for its missing components, or None if nothing was seen."""
    if isinstance(reading, list | tuple | np.ndarray) and getattr(reading, "ndim", 1) > 0:
        if is_blank(reading):
            return None
        return checks.floats("observation", [np.nan if np.ndim(x) == 0 and is_missing(x) else x for x in reading])
    return None if is_missing(reading) else reading


class LogLikelihood(UserFunction):
    """`f(observation, ...)`, which scores every state, or `f(state, observation, ...)`, which scores one index."""

    def __init__(self, function: Callable[..., Any], states: int) -> None:
        super().__init__("observation", function, positional=True)
        self._states, self._by_state = states, "observation" in self.parameters()
        if not self.first or (not self._by_state and self.first in ("state", "s") and self.parameters()):
            raise ModelError("observation: the function needs a parameter named observation")

    def _score(self, reading: Any, known: Mapping[str, Any]) -> Any:
        if not self._by_state:
            return self(reading, known)
        known = {**known, "observation": reading}
        return [self(state, known) for state in range(self._states)]

    def one(self, reading: Any, known: Mapping[str, Any], step: int | None = None) -> np.ndarray | None:
        """The log-likelihood of each state, or None for a missing reading."""
        try:
            reading = _numbers(reading.to_numpy() if hasattr(reading, "to_numpy") else reading)
            if reading is None:
                return None
            if isinstance(reading, float | np.floating | np.ndarray) and np.isinf(reading).any():
                raise ModelError(f"observation: {reading} is infinite. Use None or NaN for a missing reading")
            reading = float(reading) if isinstance(reading, np.floating) else reading
            if isinstance(reading, np.integer) and int(reading) < 2**63:  # A count of 8 bits would wrap round.
                reading = np.int64(reading)
            logs = checks.floats("observation: the function's result", self._score(reading, known))
            if logs.size != self._states or logs.size != max(logs.shape, default=1):
                raise ModelError(
                    f"observation: the function gave shape {logs.shape}, "
                    f"not one log-likelihood for each of the {self._states} states"
                )
            if not logs.max() < np.inf:
                raise ModelError(
                    f"observation: the function gave {logs.max()} for the reading {reading}. "
                    "It must give finite numbers or -inf, and leave out components that are NaN"
                )
        except ModelError as error:
            raise at_step(step, str(error)) from None
        return logs.reshape(-1)

    def series(self, readings: Any, known: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """Log-likelihoods of shape (steps, states), and which steps had a reading. `known` has an entry per step."""
        logs, seen = np.zeros((len(readings), self._states)), np.zeros(len(readings), bool)
        left: Iterable[int] = range(len(readings))
        repaying = _CALLS_FOR_ALL * (self._states - _FEW_STATES)
        if len(readings) >= max(_FEWEST_TO_COMPILE, min(repaying, _CALLS_FOR_ONE) if self._by_state else repaying):
            from beliefkit.models.discrete.scoring import score_natively

            inputs = {name: known[key] for name, key in self.parameters().items() if key in known}
            scorer = _of_every_state(self.function, self._states if self._by_state else None)
            left = score_natively(self, scorer, inputs | {"observation": readings}, logs, seen).tolist()
        for step in left:
            row = self.one(readings[step], {name: values[step] for name, values in known.items()}, step)
            if row is not None:
                logs[step], seen[step] = row, True
        return logs, seen


def _of_every_state(function: Callable[..., Any], states: int | None) -> Callable[..., Any]:
    """As `f(observation=, ...)`. `states` is their number, if the function scores one at a time."""
    if states is None:
        return lambda observation, **inputs: function(observation, **inputs)
    return lambda **inputs: [function(state, **inputs) for state in range(states)]
