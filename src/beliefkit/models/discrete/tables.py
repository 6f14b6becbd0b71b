"""Tables whose rows are probability distributions, dense or sparse: checking them and drawing from them."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.categorical import SUM_TOLERANCE
from beliefkit.errors import ModelError


def is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocsr")


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if is_sparse(matrix) else matrix


def checked_table(name: str, table: Any) -> Any:
    """A read-only copy, as an array or a CSR array, with its rows rescaled to sum to 1."""
    matrix: Any = _sparse_copy(name, table) if is_sparse(table) else checks.floats(name, table)
    if matrix.ndim == 3:
        raise ModelError(
            f"{name}: a 3-D array does not say which axis is the action. Give a mapping from action to matrix: "
            "dict(enumerate(table)) if the action is the first axis, "
            "or dict(enumerate(table.swapaxes(0, 1))) if it is the second"
        )
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise ModelError(f"{name}: expected a matrix with a row for each state, not shape {matrix.shape}")
    values: Any = matrix.data if is_sparse(matrix) else matrix.reshape(-1)
    if not (valid := (values >= 0) & (values < np.inf)).all():
        at = int(valid.argmin())
        row = np.searchsorted(matrix.indptr, at, "right") - 1 if is_sparse(matrix) else at // matrix.shape[1]
        raise ModelError(f"{name}: row {row} holds {values[at]}, which is not a probability")
    with np.errstate(over="ignore"):
        sums = matrix.sum(axis=1)
        if (wrong := abs(sums - 1) > SUM_TOLERANCE).any():
            flipped = (abs(matrix.sum(axis=0) - 1) <= SUM_TOLERANCE).all()
            hint = ". Its columns sum to 1: is it transposed?" if flipped else ""
            raise ModelError(f"{name}: row {wrong.argmax()} sums to {sums[wrong.argmax()]:.9g}, not 1{hint}")
    sums[abs(sums - 1) < 1e-14] = 1  # A table that was rescaled once stays the same to the last bit.
    values /= np.repeat(sums, np.diff(matrix.indptr) if is_sparse(matrix) else matrix.shape[1])
    (values if is_sparse(matrix) else matrix).flags.writeable = False
    return matrix


def _sparse_copy(name: str, table: Any) -> Any:
    from scipy.sparse import csr_array

    if table.ndim != 2 or table.dtype.kind not in "biuf":
        raise ModelError(f"{name}: expected a sparse matrix of real numbers, with two axes")
    try:
        table = table.copy()
        if hasattr(table, "check_format"):
            table.check_format()  # SciPy lets indices out of range through unless asked.
        matrix = csr_array(table, dtype=float)
    except ValueError as error:
        raise ModelError(f"{name}: {error}") from None
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


class Rows(NamedTuple):
    """The nonzero entries of stacked matrices: row r has `values[k]` in `columns[k]` from k = `starts[r]` on."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrices: Sequence[Any]) -> "Rows":
        counts, columns, values = [np.zeros(1, np.int64)], [], []
        for matrix in matrices:
            if is_sparse(matrix):
                matrix = matrix.tocsr()
                counts.append(np.diff(matrix.indptr))
                columns.append(matrix.indices)
                values.append(matrix.data)
            else:
                present = matrix != 0
                counts.append(present.sum(axis=1))
                columns.append(present.nonzero()[1])
                values.append(matrix[present])
        # Unsigned indices spare compiled code its test for negative ones.
        return cls(
            np.concatenate(counts).cumsum().astype(np.uint64),
            np.concatenate(columns, dtype=np.uint32, casting="unsafe"),
            np.concatenate(values),
        )


class Sampler:
    """Draws a column from any row of stacked tables."""

    def __init__(self, matrices: Sequence[Any]) -> None:
        starts, columns, values = Rows.of(matrices)
        self._starts, self._columns = starts.astype(np.int64), columns.astype(np.int64)
        self._totals = np.empty_like(values)
        lengths = np.diff(self._starts)
        for length in np.unique(lengths):  # One running sum over all rows would lose the late rows' digits.
            entries = self._starts[:-1][lengths == length, None] + np.arange(length)
            self._totals[entries] = values[entries].cumsum(axis=1)
        self._halvings = int(lengths.max() - 1).bit_length()

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One column for each of `rows`, by bisection."""
        low, high, chance = self._starts[rows], self._starts[rows + 1] - 1, rng.random(rows.shape)
        for _ in range(self._halvings):
            middle = (low + high) >> 1
            beyond = self._totals[middle] <= chance
            low, high = np.where(beyond, np.minimum(middle + 1, high), low), np.where(beyond, high, middle)
        return self._columns[low]

    def walk(self, state: int, offsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A chain of draws, each from the row at its offset plus the draw before. A negative offset repeats that."""
        starts, columns, totals = self._starts.data, self._columns.data, self._totals.data
        path = np.empty(len(offsets), np.int64)
        for step, (offset, chance) in enumerate(zip(offsets.data, rng.random(len(offsets)).data, strict=True)):
            if offset >= 0:
                state = columns[bisect_right(totals, chance, starts[offset + state], starts[offset + state + 1] - 1)]
            path[step] = state
        return path
