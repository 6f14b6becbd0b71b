"""A user's function of one state, applied to many."""

from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.runtime import native
from beliefkit.jit.runtime.callback import raise_pending
from beliefkit.jit.runtime.routine import Routine
from beliefkit.jit.trace.tracer import NUMBERS, STATE
from beliefkit.threads import paced


def apply_to_rows(function: Callable[..., Any], rows: np.ndarray) -> np.ndarray:
    """`np.array([function(row) for row in rows])`, natively if the function traces."""
    count, size = rows.shape
    routine = Routine(function, {STATE: ((size,), NUMBERS)}, [{STATE: rows[0]}])

    def write(k: Builder) -> None:
        ops, constants, source, target = Arrays(k), k.array(0), k.array(1), k.array(2)
        down, across = source.stride(0), source.stride(1)
        for i in k.range(k.arguments[1], k.arguments[2]):
            x = ops.array([source[i * down + j * across] for j in range(size)])
            ops.save(routine.value(ops, constants, x, {}, (routine.size,)), target.at(i * routine.size))

    kernel, results = native.kernel(("rows", routine.structure), write), np.empty((count, *routine.shape))
    for start, stop in paced(count):
        kernel((routine.constants, rows, results), start, stop)
        raise_pending()
    if routine.trace is not None:
        if routine.redo.failure:
            raise routine.redo.failure[0]
        for row in np.flatnonzero(np.isnan(results).any(axis=tuple(range(1, results.ndim))))[:1]:
            routine.python({STATE: rows[row]})  # A NaN may stand for an error.
    return results
