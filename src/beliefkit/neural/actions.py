"""A Gymnasium action space as a numbered list of actions."""

import math
from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces

from beliefkit.errors import ModelError
from beliefkit.neural.features import MOST_FEATURES
from beliefkit.neural.settings import bounded


def choices_of(space: Any) -> np.ndarray:
    """Every action of a space, or of a count of actions, as `[actions, *space.shape]`. The last entry varies fastest.

    Each combination of a `MultiDiscrete` space is an action. A value for each entry alone would be smaller, but
    could not tell that a row and a column are good only together.
    """
    if isinstance(space, spaces.MultiDiscrete):
        counts = space.nvec.ravel().tolist()
        bounded("action_space: its number of combinations", math.prod(counts), 1, MOST_FEATURES)
        offsets = np.array(list(product(*map(range, counts)))).reshape(-1, *space.shape)
        return (space.start + offsets).astype(space.dtype)
    if isinstance(space, spaces.Discrete):
        return int(space.start) + choices_of(space.n)
    if isinstance(space, spaces.Space):
        raise ModelError(f"action_space: DRQN needs Discrete or MultiDiscrete actions, not {space!r}")
    return np.arange(bounded("action_space", space, 1, MOST_FEATURES))


def describe(choices: np.ndarray) -> dict[str, Any]:
    """The space that has those actions, as plain data."""
    counts = choices[-1].astype(int) - choices[0] + 1
    return {"actions": counts.tolist(), "first_action": choices[0].tolist(), "action_type": choices.dtype.name}


def space_from(design: dict[str, Any]) -> spaces.Space[Any]:
    """The space that `describe` described."""
    if isinstance(design["actions"], list):
        return spaces.MultiDiscrete(design["actions"], design["action_type"], start=design["first_action"])
    return spaces.Discrete(design["actions"], start=design["first_action"])
