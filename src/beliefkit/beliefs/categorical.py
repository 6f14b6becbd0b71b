"""A belief over finitely many states."""

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.base import Belief
from beliefkit.beliefs.names import MISSING, Names
from beliefkit.beliefs.step import Step
from beliefkit.errors import ModelError

# A state can fall below the smallest float and come back, so probabilities are kept *packed*:
# a number of 0 or more is the probability itself, and a negative number is the logarithm of one below TINY.
TINY = 1e-280
LOG_TINY = math.log(TINY)
SUM_TOLERANCE = 1e-5
_DOUBLE, _SIGN, _SHORT = np.dtype(float), 7 if sys.byteorder == "little" else 0, 2048  # The last two are in bytes.


def pack(logs: np.ndarray) -> np.ndarray:
    """Packed probabilities from their logarithms."""
    faint = logs < LOG_TINY
    packed = np.exp(np.maximum(logs, LOG_TINY))
    if faint.any():
        packed[faint] = np.nan_to_num(logs[faint], neginf=0.0)
    return packed


def unpack(packed: np.ndarray) -> np.ndarray:
    """Turn packed probabilities into plain ones, in place."""
    if packed.size and packed.min() < 0:
        with np.errstate(under="ignore"):
            np.exp(packed, out=packed, where=packed < 0)
    return packed


def unpack_logs(packed: np.ndarray) -> np.ndarray:
    """The logarithms of packed probabilities."""
    with np.errstate(divide="ignore"):
        return np.log(packed, out=packed.copy(), where=packed >= 0)


def _vector(name: str, values: Any, states: Any) -> tuple[np.ndarray, Names]:
    if states is None and isinstance(values, Mapping):
        states, values = values.keys(), list(values.values())
    vector = checks.floats(name, values)
    if vector.ndim != 1 or not vector.size:
        raise ModelError(f"{name}: expected one number for each state, not shape {vector.shape}")
    names = Names("state", len(vector) if states is None else states)
    if len(names) != len(vector):
        raise ModelError(f"states: has {len(names)} names for {len(vector)} probabilities")
    return vector, names


class Categorical(Belief):
    """A probability for each state, given as a sequence or as a mapping from name to probability.

    `belief[state]` looks one up. `log_probs` stays exact where a probability is too small for a float.
    """

    # `_data` holds the packed probabilities and then the step's log-likelihood, or NaN, as native doubles.
    __slots__ = ("_data", "_names")
    _data: bytes
    _names: Names

    def __init__(self, probs: Any, states: Iterable[Any] | None = None) -> None:
        vector, self._names = _vector("probs", probs, states)
        if not (vector >= 0).all():
            raise ModelError(f"probs: entry {np.argmin(vector >= 0)} is {vector[~(vector >= 0)][0]}, not a probability")
        with np.errstate(over="ignore"):
            total = vector.sum()
        if abs(total - 1) > SUM_TOLERANCE:
            raise ModelError(f"probs: sums to {total:.9g}, not 1. If these are weights, divide them by their sum")
        self._data = np.append(vector / total, np.nan).tobytes()

    @classmethod
    def uniform(cls, states: int | Iterable[Any]) -> "Categorical":
        """Equal probability for a number of states, or for each of some names."""
        names = Names("state", states)
        if not len(names):
            raise ModelError("states: expected at least one")
        return cls._of(np.full(len(names), 1 / len(names)), names)

    @classmethod
    def from_log_probs(cls, log_probs: Any, states: Iterable[Any] | None = None) -> "Categorical":
        """From logarithms, which may all be off by one constant."""
        logs, names = _vector("log_probs", log_probs, states)
        if not np.isfinite(logs.max()):
            raise ModelError("log_probs: expected no NaN or +inf, and at least one finite entry")
        logs -= logs.max()
        return cls._of(pack(logs - np.log(np.exp(logs).sum())), names)

    @classmethod
    def _of(cls, packed: np.ndarray, names: Names, log_likelihood: float = math.nan) -> "Categorical":
        belief = object.__new__(cls)
        belief._data = b"".join((np.ascontiguousarray(packed, float).data, np.float64(log_likelihood).tobytes()))
        belief._names = names
        return belief

    @property
    def _packed(self) -> np.ndarray:
        return np.frombuffer(self._data)[:-1]

    def _over(self, names: Names, argument: str = "belief") -> "Categorical":
        """The same belief with its states in the order of `names`."""
        if self._names is names:
            return self
        if len(self) != len(names):
            raise ModelError(f"{argument}: has {len(self)} states, but the model has {len(names)}")
        packed = self._packed
        if self._names.named and names.named and self.states != names.labels:
            if strangers := set(self.states).difference(names.labels):
                raise ModelError(f"{argument}: the model has no state {min(strangers, key=str)!r}")
            packed = packed[self._names.indices(names.labels)]
        return self._of(packed, names, np.frombuffer(self._data)[-1])

    @property
    def states(self) -> Sequence[Any]:
        """The states' names, or a range if they have none."""
        return self._names.labels

    @property
    def probs(self) -> np.ndarray:
        """Shape (states,), read-only."""
        data = self._data
        if len(data) <= _SHORT and data[_SIGN:-8:8].isascii():  # No sign bit is set.
            return np.frombuffer(data, _DOUBLE, len(data) // 8 - 1)
        packed = self._packed
        if packed.item(packed.argmin()) < 0:
            packed = unpack(packed.copy())
            packed.flags.writeable = False
        return packed

    @property
    def log_probs(self) -> np.ndarray:
        """Shape (states,). Only an impossible state has -inf."""
        return unpack_logs(self._packed)

    @property
    def most_likely(self) -> Any:
        """The name, or else the index, of the most probable state; the first of equals."""
        return self.states[int(self._packed.argmax())]

    @property
    def step(self) -> Step | None:
        """The `log_likelihood` of the observation that led here, or None if the belief came from no correction."""
        log_likelihood = float(np.frombuffer(self._data)[-1])
        return None if math.isnan(log_likelihood) else Step(log_likelihood=log_likelihood)

    def entropy(self) -> float:
        """In nats."""
        probs = self._packed[self._packed > 0]
        return float(0.0 - probs @ np.log(probs))

    def sample(self, count: int | None = None, rng: checks.Seed = None) -> Any:
        """One state, or an array of `count` states: names if there are names, and otherwise indices."""
        if count is None:
            return self.states[int(self.sample_indices(1, rng)[0])]
        return self._names.take(self.sample_indices(count, rng))

    def sample_indices(self, count: int, rng: checks.Seed = None) -> np.ndarray:
        """The indices of `count` states drawn independently."""
        return checks.generator(rng).choice(len(self), checks.whole("count", count), p=self.probs)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, state: Any) -> float:
        index = self._names.index(state)
        if index == MISSING:
            raise ModelError(f"state: expected a name or an index, not {state!r}")
        value = float(self._packed[index])
        return value if value >= 0 else math.exp(value)

    def __iter__(self) -> Any:
        return iter(self.probs.tolist())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.probs, dtype=dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Categorical):
            return NotImplemented
        return self._data[:-8] == other._data[:-8] and self.states == other.states

    def __hash__(self) -> int:
        return hash(self._data[:-8])

    def __repr__(self) -> str:
        probs = self.probs
        if len(self) <= 12 and not self._names.named:
            return f"Categorical([{', '.join(f'{p:.4g}' for p in probs)}])"
        shown: Any = range(len(self)) if len(self) <= 12 else np.argsort(-probs, kind="stable")[:6]
        rest = f", and {len(self) - len(shown)} more states" if len(shown) < len(self) else ""
        return f"Categorical({{{', '.join(f'{self.states[i]!r}: {probs[i]:.4g}' for i in shown)}{rest}}})"

    def to_arrays(self) -> dict[str, np.ndarray]:
        try:
            states = json.dumps(self.states if self._names.named else None)
        except TypeError:
            raise ModelError("states: only strings, numbers and tuples of them can be saved as names") from None
        return {"packed": np.frombuffer(self._data), "states": np.array(states)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Categorical":
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list) else value

        data, _ = _vector("packed", arrays["packed"], None)
        checked = cls(unpack(data[:-1].copy()), frozen(json.loads(str(arrays["states"]))))
        if np.isinf(data).any() or (data[:-1] < 0).any(where=data[:-1] > LOG_TINY + 1):
            raise ModelError("packed: holds a number that is neither a probability nor the logarithm of a tiny one")
        return cls._of(data[:-1], checked._names, data[-1])
