"""Linear algebra on small matrices."""

from typing import Any

import numpy as np

from beliefkit.jit.library import replaces


def _eliminate(matrix: Any, right: Any) -> tuple[Any, Any]:
    """The solution and the determinant, by Gauss-Jordan elimination with partial pivoting."""
    size = len(matrix)
    determinant: Any = 1.0
    rows = list(np.hstack([matrix, np.reshape(right, (size, -1))]).astype(float))
    for j in list(range(size)):
        for i in list(range(j + 1, size)):
            swap = abs(rows[i][j]) > abs(rows[j][j])
            rows[i], rows[j] = np.where(swap, rows[j], rows[i]), np.where(swap, rows[i], rows[j])
            determinant = np.where(swap, -determinant, determinant)
        determinant, rows[j] = np.where(determinant == 0, 0.0, determinant * rows[j][j])[()], rows[j] / rows[j][j]
        rows = [row if i == j else row - row[j] * rows[j] for i, row in enumerate(rows)]
    return np.array(rows)[:, size:].reshape(np.shape(right)), determinant


@replaces(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    solution, determinant = _eliminate(a, b)
    if determinant == 0:
        raise np.linalg.LinAlgError("Singular matrix")
    return solution


replaces(np.linalg.inv)(lambda a: solve(a, np.eye(len(a))))
replaces(np.linalg.det)(lambda a: _eliminate(a, np.zeros(len(a)))[1])
