"""Weighted sums of neighbouring entries of a table."""

import itertools
from typing import Any

import numpy as np

Stencil = list[tuple[Any, Any]]  # Along one axis: indices, each with its weight.


def widened(array: Any, like: Any) -> Any:
    """With axes of length 1 at the end, until it has as many as `like`."""
    return np.reshape(array, np.shape(array) + (1,) * (np.ndim(like) - np.ndim(array)))


def weighted_sum(table: Any, stencils: list[Stencil]) -> Any:
    """The tensor product of a stencil for each of the table's first axes. Its other axes come last."""
    total: Any = 0.0
    trailing = (...,) + (None,) * (table.ndim - len(stencils))
    for corner in itertools.product(*stencils):
        weight: Any = 1.0
        for _, factor in corner:
            weight = weight * factor
        entry = table[tuple([index for index, _ in corner])]
        total = total + entry * (weight if np.ndim(weight) == 0 else weight[trailing])
    return total
