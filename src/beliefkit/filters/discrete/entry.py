"""A step or a short run of the discrete filter as a Python builtin, which costs little more than its arithmetic."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import carray, cfunc, njit, types

from beliefkit.filters.discrete.kernels import LANES, Moves, step
from beliefkit.jit.runtime.arguments import Argument
from beliefkit.jit.runtime.cached import cached
from beliefkit.jit.runtime.entry import bind
from beliefkit.memory import aligned


@njit(inline="always")
def _opened(arrays: Any) -> tuple[Moves, np.ndarray, np.ndarray]:
    """The moves, the table and the scratch room. The caller holds the GIL, so threads can share that."""
    sizes = carray(arrays[0], 5, np.int64)
    states, strips = sizes[0], (sizes[0] + LANES - 1) // LANES
    moves = Moves(
        carray(arrays[1], sizes[1], np.uint64),
        carray(arrays[2], sizes[2], np.uint32),
        carray(arrays[3], sizes[2], np.float64),
        carray(arrays[4], (sizes[3], strips, states, LANES), np.float64),
        carray(arrays[5], 1, np.float64)[0],
    )
    return moves, carray(arrays[6], (sizes[4], states), np.float64), carray(arrays[7], states + LANES, np.float64)


def _native_step(arrays: Any, state: Any, values: Any, out: Any) -> int:
    moves, table, scratch = _opened(arrays)
    size = table.shape[1]
    score = step(moves, int(values[0]), table[int(values[1])], carray(state, size), carray(out, size), scratch)
    out[size] = score if values[1] else values[2]
    return int(score == -np.inf)


def _native_run(arrays: Any, state: Any, values: Any, out: Any) -> int:
    moves, table, scratch = _opened(arrays)
    settings: Any = carray(arrays[8], 5, np.int64)
    steps, first_move, move, first_row, kinds = settings
    x = carray(state, table.shape[1])
    probs, scores = carray(out, (steps, len(x))), carray(out, steps * (len(x) + 1))[steps * len(x) :]
    for t, seen in enumerate(carray(values, steps)):
        if not (0 <= seen < kinds and seen == int(seen)):
            return 1
        scores[t] = step(moves, move if t else first_move, table[first_row + int(seen)], x, probs[t], scratch)
        x, is_plain = probs[t], scores[t] > -np.inf
        for prob in x:
            is_plain &= prob >= 0
        if not is_plain:
            return 1
    return 0


@cache
def _compiled(function: Callable[..., int]) -> Any:
    doubles = types.CPointer(types.float64)
    signature = types.int64(types.CPointer(types.voidptr), doubles, doubles, doubles)
    return cached(cfunc, signature, error_model="numpy")(function)


class Builtins:
    """For a model's moves and its whole table. Each takes a `Categorical`'s data, and trusts its indices."""

    def __init__(self, moves: Moves, table: np.ndarray) -> None:
        self._states = states = table.shape[1]
        sizes = np.array([states, len(moves.starts), len(moves.values), len(moves.blocks), len(table)], np.int64)
        self._arrays = [sizes, *moves[:4], np.array([moves.floor]), table, aligned(states + LANES)]

    def _bound(self, function: Any, steps: int, arguments: list[Argument], *more: np.ndarray) -> Callable[..., Any]:
        arrays, size = [*self._arrays, *more], self._states
        addresses = np.array([array.ctypes.data for array in arrays], np.uintp)
        return bind(_compiled(function).address, addresses, 8 * size, steps * (size + 1), arguments, keep=arrays)

    def step(self) -> Callable[..., bytes | None]:
        """`f(data, move, row, blank)` gives the next data, or None if that is impossible.

        `move` and `row` are as in `forward`. `blank` stands for the log-likelihood when `row` is 0.
        """
        return self._bound(_native_step, 1, [Argument()] * 3)

    def run(self, steps: int, first_move: int, move: int, first_row: int, kinds: int) -> Callable[..., bytes | None]:
        """`f(data, observations)` gives each step's probabilities, and then each one's log-likelihood.

        It gives None unless all are indices below `kinds`, and all probabilities are plain.
        """
        settings = np.array([steps, first_move, move, first_row, kinds], np.int64)
        return self._bound(_native_run, steps, [Argument((steps,))], settings)
