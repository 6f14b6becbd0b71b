"""A user's function that takes many states at once."""

from collections.abc import Callable
from typing import Any

import numpy as np


class Vectorized:
    """`function` takes states as rows, and gives a result for each. Any `next_state` is passed as rows too."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def on_rows(self, states: np.ndarray, /, **inputs: Any) -> np.ndarray:
        """The results, in C order. The function gets copies, which it may change."""
        count = len(states)
        if count == 1:  # Much code, SciPy's included, squeezes out an axis of length 1.
            return self.on_rows(states.repeat(2, axis=0), **inputs)[:1]
        if "next_state" in inputs:
            inputs["next_state"] = np.broadcast_to(inputs["next_state"], states.shape)
        own = {name: value.copy() if type(value) is np.ndarray else value for name, value in inputs.items()}
        results = np.asarray(self.function(states.copy(), **own), float, order="C")
        if results.shape[:1] != (count,):
            raise ValueError(f"with vectorized=True it must give a row for each state: {count} gave {results.shape}")
        return results

    def __call__(self, state: np.ndarray, /, **inputs: Any) -> np.ndarray:
        """One state's result. Two sizes of cloud tell an axis of states from one that happens to be as long."""
        two, three = (self.on_rows(np.tile(state, (count, 1)), **inputs) for count in (2, 3))
        if two.shape[1:] != three.shape[1:]:
            raise ValueError(f"with vectorized=True it must give a row for each state: 3 gave {three.shape}")
        return np.asarray(two[0])
