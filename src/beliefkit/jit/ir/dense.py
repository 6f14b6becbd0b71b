"""Solving a dense linear system by loops over memory, so that the code grows with n² and not with n³."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.ir.graph import Scalar, Tangent, width_of
from beliefkit.jit.ir.ops import where


class _Matrix:
    """In a kernel's memory, so that an index may be a value."""

    def __init__(self, k: Builder, entries: np.ndarray, lanes: int) -> None:
        self.memory, self.width, self.lanes = k.stack(entries.size * lanes), entries.shape[1], lanes
        for place, entry in np.ndenumerate(entries):
            self[place] = entry

    def __getitem__(self, place: tuple[Any, ...]) -> Any:
        return self.memory.load((place[0] * self.width + place[1]) * self.lanes, self.lanes)

    def __setitem__(self, place: tuple[Any, ...], entry: Any) -> None:
        self.memory.store((place[0] * self.width + place[1]) * self.lanes, entry, self.lanes)


def _eliminate(k: Builder, both: _Matrix, n: int) -> None:
    """Gaussian elimination with partial pivoting. In [A B], B becomes A⁻¹B."""
    for j in k.range(0, n):
        for i in k.range(j + 1, n):
            swap = abs(both[i, j]) > abs(both[j, j])
            for c in k.range(j, both.width):
                upper, lower = both[j, c], both[i, c]
                both[j, c], both[i, c] = where(swap, lower, upper), where(swap, upper, lower)
        for i in k.range(j + 1, n):
            share = both[i, j] / both[j, j]
            for c in k.range(j + 1, both.width):
                both[i, c] -= share * both[j, c]
    for j in k.range(n - 1, -1, -1):
        for c in k.range(n, both.width):
            both[j, c] /= both[j, j]
        for i in k.range(0, j):
            share = both[i, j]
            for c in k.range(n, both.width):
                both[i, c] -= share * both[j, c]


def _solved(k: Builder | None, system: np.ndarray, less: tuple[np.ndarray, np.ndarray] | None = None) -> np.ndarray:
    """A⁻¹B for the system [A B], after the product of the two matrices `less` is taken from B."""
    n, width = system.shape
    if k is None:
        right = system[:, n:] if less is None else system[:, n:] - less[0] @ less[1]
        try:
            return np.linalg.solve(system[:, :n].astype(float), right.astype(float)).astype(object)
        except np.linalg.LinAlgError:
            return np.full(right.shape, np.nan, object)
    lanes = max(width_of(*matrix.flat) for matrix in (system, *(less or ())))
    both = _Matrix(k, system, lanes)
    if less is not None:
        first, second = (_Matrix(k, matrix, lanes) for matrix in less)
        for i in k.range(0, n):
            for j in k.range(0, n):
                for c in k.range(n, width):
                    both[i, c] -= first[i, j] * second[j, c - n]
    _eliminate(k, both, n)
    return np.array([[both[i, c] for c in range(n, width)] for i in range(n)], object)


def solve(
    k: Builder | None, n: int, operands: Sequence[Scalar], tangents: Sequence[Tangent]
) -> tuple[list[Scalar], list[Tangent]]:
    """The entries of X = A⁻¹B from those of [A B], with dX = A⁻¹(dB - dA X). A singular A gives no finite first one."""
    system = np.array(operands, object).reshape(n, -1)
    solution, slopes = _solved(k, system), {}
    for key in sorted({key for tangent in tangents for key in tangent}):
        moved = np.array([tangent.get(key, 0.0) for tangent in tangents], object).reshape(n, -1)
        slopes[key] = _solved(k, np.hstack([system[:, :n], moved[:, n:]]), (moved[:, :n], solution)).ravel()
    return [*solution.flat], [{key: slope[i] for key, slope in slopes.items()} for i in range(solution.size)]
