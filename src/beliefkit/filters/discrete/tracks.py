"""Discrete tracks of equal length, laid end to end so that one native call filters many."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from beliefkit.beliefs.categorical import Categorical, unpack
from beliefkit.beliefs.names import Names
from beliefkit.beliefs.stack import Stack
from beliefkit.beliefs.step import Step
from beliefkit.errors import ModelError
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.series import is_scalar


def end_to_end(value: Any, steps: int) -> Any:
    """A keyword of `run_many` as one series. Tracks of another length than `steps` are an error."""
    if is_scalar(value):
        return value
    if isinstance(value, np.ndarray) and value.shape[1:2] == (steps,):
        return value.reshape(-1, *value.shape[2:])
    tracks = [[track] * steps if is_scalar(track) else track for track in value]
    if any(len(track) != steps or not isinstance(track, list | tuple | np.ndarray) for track in tracks):
        raise ModelError("the tracks differ")
    return list(chain.from_iterable(tracks))


class _Beliefs(Sequence[Categorical]):
    def __init__(self, packed: np.ndarray, names: Names, scores: np.ndarray) -> None:
        self.packed, self.names, self._scores = packed, names, scores

    def __len__(self) -> int:
        return len(self.packed)

    def __getitem__(self, track: Any) -> Any:
        return Categorical._of(self.packed[track], self.names, self._scores[track])


def stack_of(packed: np.ndarray, names: Names, scores: np.ndarray) -> Stack:
    """A stack that makes each `Categorical` only when it is asked for."""
    packed, probs, scores = packed.copy(), unpack(packed.copy()), scores.copy()
    probs.flags.writeable = scores.flags.writeable = False
    return Stack._view(_Beliefs(packed, names, scores), {"probs": probs, "step": Step(log_likelihood=scores)})


def packed_starts(model: DiscreteModel, belief: Any) -> np.ndarray:
    """One start, or a row for each track."""
    if not isinstance(belief, list | tuple | Stack):
        return model.belief(belief)._packed
    held = getattr(belief, "_beliefs", None)
    if isinstance(held, _Beliefs) and held.names is model.state_names:
        return held.packed
    return np.array([model.belief(one)._packed for one in belief])
