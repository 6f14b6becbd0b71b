"""Which components of a function's result are angles and rotations, because they are copies of the state's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.numerics.spaces import Space

_NUDGE = 1e-6  # Relative. It only has to make all components differ.


def with_copies(told: Space, function: Callable[[np.ndarray], Any], space: Space, at: np.ndarray) -> Space:
    """`told`, the space of the function's result, with the angles and whole rotations that it copies from `space`.

    A copy has the same bits as its original at a generic point near `at`.
    """
    if not (space.angles or space.rotations):
        return told
    x = space.plus(at, _NUDGE * np.cos(1.0 + np.arange(space.dof)))
    try:
        value = np.ravel(np.asarray(function(x.copy()), float))
    except Exception:  # The point may lie just outside its domain.
        return told
    angles = np.flatnonzero(np.isin(value, x[list(space.angles)])).tolist()
    rotations = [
        place
        for start in space.rotations
        for place in np.flatnonzero(value == x[start]).tolist()
        if np.array_equal(value[place : place + 4], x[start : start + 4])
    ]
    return checks.space(*told.union(Space(told.size, tuple(angles), tuple(rotations))))
