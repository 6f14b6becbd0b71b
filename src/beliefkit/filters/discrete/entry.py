"""One step of the discrete filter as a Python builtin, so that a call costs little more than its arithmetic."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import carray, cfunc, types

from beliefkit.filters.discrete.kernels import LANES, Moves, step
from beliefkit.jit.runtime.arguments import Argument
from beliefkit.jit.runtime.cached import cached
from beliefkit.jit.runtime.entry import bind
from beliefkit.memory import aligned


def _native_step(arrays: Any, state: Any, values: Any, out: Any) -> int:
    sizes = carray(arrays[0], 5, np.int64)
    states, strips = sizes[0], (sizes[0] + LANES - 1) // LANES
    moves = Moves(
        carray(arrays[1], sizes[1], np.uint64),
        carray(arrays[2], sizes[2], np.uint32),
        carray(arrays[3], sizes[2], np.float64),
        carray(arrays[4], (sizes[3], strips, states, LANES), np.float64),
        carray(arrays[5], 1, np.float64)[0],
    )
    likelihoods = carray(arrays[6], (sizes[4], states), np.float64)[int(values[1])]
    scratch = carray(arrays[7], states + LANES, np.float64)  # The caller holds the GIL, so threads can share this.
    score = step(moves, int(values[0]), likelihoods, carray(state, states), carray(out, states), scratch)
    out[states] = score if values[1] else values[2]
    return int(score == -np.inf)


@cache
def _compiled() -> Any:
    doubles = types.CPointer(types.float64)
    signature = types.int64(types.CPointer(types.voidptr), doubles, doubles, doubles)
    return cached(cfunc, signature, error_model="numpy")(_native_step)


def one_step(moves: Moves, table: np.ndarray) -> Callable[..., bytes | None]:
    """`f(data, move, row, blank)` maps a `Categorical`'s data to the next one's, or to None if that is impossible.

    `move` and `row` are as in `forward`, and are trusted. `blank` stands for the log-likelihood when `row` is 0.
    """
    states = table.shape[1]
    sizes = np.array([states, len(moves.starts), len(moves.values), len(moves.blocks), len(table)], np.int64)
    arrays = [sizes, *moves[:4], np.array([moves.floor]), table, aligned(states + LANES)]
    addresses = np.array([array.ctypes.data for array in arrays], np.uintp)
    return bind(_compiled().address, addresses, 8 * states, states + 1, [Argument()] * 3, keep=arrays)
