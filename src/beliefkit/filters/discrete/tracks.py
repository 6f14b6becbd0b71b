"""Discrete tracks of equal length, laid end to end so that one native call filters many."""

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


def stack_of(packed: np.ndarray, names: Names, scores: np.ndarray) -> Stack:
    """A stack that makes each `Categorical` only when it is asked for."""
    packed, probs, scores = packed.copy(), unpack(packed.copy()), scores.copy()
    probs.flags.writeable = scores.flags.writeable = False
    arrays = {"probs": probs, "step": Step(log_likelihood=scores)}
    return Stack._lazy(
        len(packed), lambda i: Categorical._of(packed[i], names, scores[i]), arrays.copy, (names, packed)
    )


def packed_starts(model: DiscreteModel, belief: Any) -> np.ndarray:
    """One start, or a row for each track."""
    if not isinstance(belief, list | tuple | Stack):
        return model.belief(belief)._packed
    if isinstance(belief, Stack) and belief._packed and belief._packed[0] is model.state_names:
        return belief._packed[1]
    return np.array([model.belief(one)._packed for one in belief])
