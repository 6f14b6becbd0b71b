"""What both formats ask of a model's tables: their limits, how nearly a row must sum to 1, and when they are sparse."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

MOST_NAMES = {"states": 1_000_000, "actions": 10_000, "observations": 1_000_000}
MOST_ROWS = 8_000_000  # States times actions. With the limits above, every cell of R has a 64-bit index.
MOST_ENTRIES = 20_000_000


def _rounding(values: np.ndarray) -> np.ndarray:
    """How far printing may have moved each value, if it shows three decimals or more."""
    slack = np.zeros(len(values))
    for decimals in range(8, 1, -1):
        slack[np.round(values, decimals) == values] = 0.5 * 10.0**-decimals * (decimals > 2)
    return slack


def row_sums(rows: np.ndarray, values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """What to divide each of `count` rows by, and whether that is further from 1 than rounding explains."""
    sums = np.bincount(rows, values, count)
    wrong = abs(sums - 1) > 1e-4
    if wrong.any():
        wrong = abs(sums - 1) > np.minimum(1e-4 + np.bincount(rows, _rounding(values), count), 0.01)
    sums[abs(sums - 1) < 1e-14] = 1
    return sums, wrong


def sum_fault(total: float) -> str:
    return f"sums to {total:.9g}, not 1" if total else "is missing or all zero"


def by_action(matrix: Any, actions: Sequence[Any]) -> dict[Any, Any]:
    """Split a sparse matrix with a row for each action and state. The parts are dense if small or well filled."""
    cells, size = math.prod(matrix.shape), matrix.shape[0] // len(actions)
    matrix = matrix.toarray() if cells <= 1024 * len(actions) or cells <= 4 * matrix.nnz else matrix
    return {action: matrix[a * size : (a + 1) * size] for a, action in enumerate(actions)}
