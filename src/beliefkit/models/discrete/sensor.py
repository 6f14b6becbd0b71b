"""A discrete model's sensor given as a function, for continuous readings."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.checks import is_missing
from beliefkit.errors import ModelError
from beliefkit.models.functions import UserFunction
from beliefkit.models.series import at_step, is_blank

_FEWEST_TO_BATCH = 16
_BATCH_ENTRIES = 1 << 20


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
        size = max(_FEWEST_TO_BATCH, _BATCH_ENTRIES // self._states)
        for start in range(0, len(readings), size):
            part = slice(start, start + size)
            if self._fill_at_once(readings[part], {k: v[part] for k, v in known.items()}, logs[part], seen[part]):
                continue
            for step in range(len(readings))[part]:
                row = self.one(readings[step], {name: values[step] for name, values in known.items()}, step)
                if row is not None:
                    logs[step], seen[step] = row, True
        return logs, seen

    def _fill_at_once(self, readings: Any, known: Mapping[str, Any], logs: np.ndarray, seen: np.ndarray) -> bool:
        """Score scalar readings in one call if the function broadcasts, as judged against single calls."""
        try:
            values = np.asanyarray(readings)
            if values.dtype.kind not in "iu" or isinstance(values, np.ma.MaskedArray):
                values = np.ma.filled(values.astype(float), np.nan)
            steps = np.flatnonzero(values == values)
            if values.ndim != 1 or len(steps) < _FEWEST_TO_BATCH or np.isinf(values).any():
                return False
            pick = steps if self._by_state else steps[:, None]
            columns = {name: np.asarray(column) for name, column in known.items()}
            if any(column.ndim != 1 for column in columns.values()):
                return False
            scores = np.asarray(self._score(values[pick], {name: column[pick] for name, column in columns.items()}))
            scores = scores.T if self._by_state else scores
            if scores.shape != (len(steps), self._states) or scores.dtype.kind != "f" or not scores.max() < np.inf:
                return False
            for at in {0, len(steps) // 2, len(steps) - 1, values[steps].argmin(), values[steps].argmax()}:
                single: Any = self.one(readings[steps[at]], {name: v[steps[at]] for name, v in known.items()})
                if not np.allclose(single, scores[at], rtol=1e-13, atol=0):
                    return False
        except Exception:  # Whatever went wrong, the single calls will meet it too if it is a real fault.
            return False
        logs[steps], seen[steps] = scores, True
        return True
