"""Changing a few rows or columns of a large factor, by Gentleman's (1973) Givens rotations without square roots.

Each row that is added or taken out costs the square of the size. Numba compiles these once, for every size.
"""

import sys
from functools import partial
from typing import Any

import numpy as np
from numba import njit

from beliefkit.jit.runtime.cached import cached

_TINY = sys.float_info.min
_jit: Any = partial(njit, nogil=True, error_model="numpy")


@_jit(inline="always")
def _rotate(pivot: np.ndarray, pivot_weight: float, row: np.ndarray, weight: float, place: int) -> tuple[float, float]:
    """Clear an entry of `row` at which `pivot` is 1, keeping the covariance of the two. Gives their new weights."""
    entry = row[place]
    added = weight * entry * entry
    if added <= _TINY:
        return pivot_weight, weight
    total = pivot_weight + added
    kept, taken = pivot_weight / total, weight * entry / total
    for k in range(len(row)):
        pivot[k], row[k] = kept * pivot[k] + taken * row[k], row[k] - entry * pivot[k]
    pivot[place], row[place] = 1.0, 0.0
    return total, weight * kept


@cached(_jit)
def add(rows: np.ndarray, weights: np.ndarray, extra: np.ndarray, extra_weights: np.ndarray) -> None:
    """Add weighted rows to a triangular factor, in place. They are used up."""
    for j in range(len(rows)):
        for i in range(len(extra)):
            weights[j], extra_weights[i] = _rotate(rows[j, j:], weights[j], extra[i, j:], extra_weights[i], 0)


@cached(_jit)
def take_out(
    rows: np.ndarray, weights: np.ndarray, columns: np.ndarray, taken: np.ndarray, variances: np.ndarray
) -> None:
    """Move all that varies with some columns, in rising order, from a triangular factor into weighted rows of zeros.

    Row i becomes 1 in its own column and 0 in the earlier ones. What is left is the covariance given those components.
    """
    for i, column in enumerate(columns):
        taken[i, column] = 1.0
    for j in range(columns[-1], -1, -1):
        for i, column in enumerate(columns):
            if column >= j:
                variances[i], weights[j] = _rotate(taken[i, j:], variances[i], rows[j, j:], weights[j], column - j)
        rows[j, j] = 1.0
