"""`numpy.linalg` on small matrices. The methods are those of Golub and Van Loan, Matrix Computations."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import _umath_linalg  # type: ignore[attr-defined]

from beliefkit.jit.library import replaces
from beliefkit.jit.trace.recording import Untraceable

EPSILON = 2.0**-52
_LARGEST_WRITTEN_OUT = 6  # A larger dense system is solved by loops.
_WORST_CONDITION = 1e12  # Past this, whether a matrix has full rank is left to LAPACK.


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


class VectorsOfUnknownSign:
    """Stands for eigenvectors or singular vectors. LAPACK picks their signs, so code that uses them is not compiled."""

    def refuse(self, *args: Any) -> Any:
        raise Untraceable("it uses eigenvectors or singular vectors")

    __getattr__ = __getitem__ = __iter__ = __array__ = __neg__ = refuse
    __mul__ = __rmul__ = __matmul__ = __rmatmul__ = refuse


def over_stacks(function: Callable[..., Any], *stacks: Any, square: bool = True) -> Any:
    """Apply a function of matrices of doubles along the leading axes, and give the precision that came in."""
    arrays = [np.asarray(stack) for stack in stacks]
    if any(a.ndim < 2 or a.shape[-2] != arrays[0].shape[-1 if square else -2] for a in arrays):
        raise np.linalg.LinAlgError("the matrices are not of the right shapes")
    dtype = np.float32 if all(a.dtype == np.float32 for a in arrays) else float
    shape = np.broadcast_shapes(*[a.shape[:-2] for a in arrays])
    arrays = [np.broadcast_to(a, shape + a.shape[-2:]) for a in arrays]
    places = itertools.product(*[range(size) for size in shape])
    found = np.array([function(*[np.array(a[place], float) for a in arrays]) for place in places], dtype)
    return found.reshape(shape + found.shape[1:])[()]


def _eliminated(rows: Any) -> tuple[Any, Any]:
    """Gaussian elimination with partial pivoting. Only the upper triangle is valid. Also gives the swaps' sign."""
    rows = list(rows)
    sign: Any = np.float64(1)
    for j in list(range(len(rows))):
        for i in list(range(j + 1, len(rows))):
            swap = abs(rows[i][j]) > abs(rows[j][j])
            rows[i], rows[j] = np.where(swap, rows[j], rows[i]), np.where(swap, rows[i], rows[j])
            sign = np.where(swap, -sign, sign)[()]
        scale = 1 / np.where(rows[j][j] == 0, 1.0, rows[j][j])
        rows[j + 1 :] = [row - row[j] * scale * rows[j] for row in rows[j + 1 :]]
    return np.array(rows), sign


def back_substituted(upper: Any, right: Any) -> Any:
    """Reads only the upper triangle."""
    if np.any(np.diagonal(upper) == 0):
        raise np.linalg.LinAlgError("Singular matrix")
    solution = np.array(right)
    for i in list(reversed(range(len(upper)))):
        solution[i] /= upper[i, i]
        solution[:i] -= upper[:i, i, None] * solution[i]
    return solution


def _solved(a: Any, b: Any) -> Any:
    if len(a) > _LARGEST_WRITTEN_OUT and b.size and (solution := _umath_linalg.solve(a, b)) is not NotImplemented:
        if not np.isfinite(solution[0, 0]):
            raise np.linalg.LinAlgError("Singular matrix")
        return solution
    rows, _ = _eliminated(np.concatenate([a, b], 1))
    return back_substituted(rows[:, : len(a)], rows[:, len(a) :])


def on_columns(solver: Callable[[Any, Any], Any], a: Any, b: Any, square: bool = True) -> Any:
    """A solver for matrices on the right, extended to a vector."""
    if np.ndim(b) == 1:
        return over_stacks(solver, a, np.asarray(b)[:, None], square=square)[..., 0]
    return over_stacks(solver, a, b, square=square)


def _determinant(a: Any) -> Any:
    """By cofactors if it is small, which keeps the derivative at a singular matrix."""
    if len(a) == 2:
        return a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0]
    if len(a) == 3:
        return sum(a[0, i] * _determinant(a[1:, [(i + 1) % 3, (i + 2) % 3]]) for i in (0, 1, 2))
    rows, sign = _eliminated(a)
    return sign * np.prod(np.diagonal(rows))


def _sign_and_logarithm(a: Any) -> Any:
    rows, sign = _eliminated(a)
    return np.array([sign * np.prod(np.sign(np.diagonal(rows))), np.sum(np.log(np.abs(np.diagonal(rows))))])


replaces(np.linalg.solve)(lambda a, b: on_columns(_solved, a, b))
replaces(np.linalg.inv)(lambda a: over_stacks(lambda a: _solved(a, np.eye(len(a))), a))
replaces(np.linalg.det)(lambda a: over_stacks(_determinant, a))
replaces(np.linalg.slogdet)(lambda a: SlogdetResult(*np.moveaxis(over_stacks(_sign_and_logarithm, a), -1, 0)))


def _lower_factor(a: Any) -> Any:
    """Cholesky's outer-product method. Reads only the lower triangle."""
    lower, pivots = np.zeros(a.shape), np.zeros(len(a))
    for j in list(range(len(a))):
        pivots[j] = a[j, j]
        lower[j, j] = np.sqrt(a[j, j])
        lower[j + 1 :, j] = a[j + 1 :, j] / lower[j, j]
        a[j + 1 :, j + 1 :] -= lower[j + 1 :, j, None] * lower[j + 1 :, j]
    if not np.all(pivots > 0):
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return lower


@replaces(np.linalg.cholesky)
def cholesky(a: Any, *, upper: bool = False) -> Any:
    return over_stacks(_lower_factor, np.asarray(a).mT).mT if upper else over_stacks(_lower_factor, a)


def _householder(a: Any) -> Any:
    """R and Qᵀ side by side, with LAPACK's signs."""
    (height, width), both = a.shape, np.concatenate([a, np.eye(len(a))], 1)
    for j in list(range(min(height - 1, width))):
        head, tail = both[j, j], both[j + 1 :, j]
        beta = -np.copysign(np.sqrt(head * head + tail @ tail), head)
        v = np.concatenate([[1.0], tail / np.where(beta == 0, 1.0, head - beta)])
        tau, reduced = np.where(beta == 0, 2.0, (beta - head) / beta), tail @ tail == 0
        both[j:, j:] -= tau * v[:, None] * (v @ both[j:, j:])
        both[j, j:] *= np.where(reduced, -1.0, 1.0)  # LAPACK does not reflect a column that is reduced already.
        both[j + 1 :, j] = 0.0
    return both


@replaces(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    both, (height, width) = over_stacks(_householder, a, square=False), np.shape(a)[-2:]
    kept = {"complete": height, "reduced": min(height, width), "r": min(height, width)}[mode]
    return both[..., :kept, :width] if mode == "r" else QRResult(both[..., :kept, width:].mT, both[..., :kept, :width])


def pseudo_inverse(a: Any, cutoff: Any) -> Any:
    """By QR, for a matrix of full rank whose singular values all exceed `cutoff` times the largest."""
    if len(a) < len(a.T):
        return pseudo_inverse(a.T, cutoff).T
    both, width = _householder(a), len(a.T)
    inverse = back_substituted(both[:width, :width], both[:width, width:])
    if not np.linalg.norm(a) * np.linalg.norm(inverse) * np.maximum(cutoff, 1 / _WORST_CONDITION) < 1:
        raise np.linalg.LinAlgError("the matrix may not have full rank")
    return inverse


@replaces(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, *, rtol: Any = None) -> Any:
    cutoff = max(rcond or 0.0, rtol or 0.0)
    return over_stacks(lambda a: pseudo_inverse(a, cutoff), a, square=False)


@replaces(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, ...]:
    a, b = np.asarray(a), np.asarray(b)
    height, width = a.shape
    solution = pinv(a, rcond) @ b
    residuals = np.atleast_1d(np.sum((b - a @ solution) ** 2, 0)) if height > width else np.zeros(0)
    return solution, residuals, np.int32(min(height, width)), svd(a, compute_uv=False)


def _rotate(rows: Any, i: int, j: int, gap: Any, coupling: Any) -> None:
    """Jacobi's rotation of two rows, for a symmetric 2 × 2 block with this gap along its diagonal."""
    span = gap + np.copysign(np.hypot(gap, 2 * coupling), gap)
    tangent = 2 * coupling / np.where(span == 0, 1.0, span)
    cosine = 1 / np.sqrt(1 + tangent * tangent)
    rows[i], rows[j] = cosine * (rows[i] - tangent * rows[j]), cosine * (rows[j] + tangent * rows[i])


def _is_coupled(gram: Any, tolerance: float) -> Any:
    if not np.all(np.isfinite(gram)):
        raise np.linalg.LinAlgError("the matrix is not finite")
    scales = np.sqrt(np.abs(np.diagonal(gram))) + EPSILON * np.sqrt(np.max(np.abs(gram)))
    return np.any(np.abs(np.triu(gram, 1)) > tolerance * scales * scales[:, None])


def _eigenvalues(a: Any) -> Any:
    """The cyclic Jacobi method. Reads only the lower triangle."""
    a, pairs = np.tril(a) + np.tril(a, -1).T, list(itertools.combinations(range(len(a)), 2))
    while _is_coupled(a, EPSILON):
        for i, j in pairs:
            gap, coupling = a[j, j] - a[i, i], a[i, j]
            _rotate(a, i, j, gap, coupling)
            _rotate(a.T, i, j, gap, coupling)
            a[i, j] = a[j, i] = 0.0
    return np.sort(np.diagonal(a))


@replaces(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return over_stacks(_eigenvalues, {"L": a, "U": np.asarray(a).mT}[UPLO.upper()])


replaces(np.linalg.eigh)(lambda a, UPLO="L": EighResult(eigvalsh(a, UPLO), VectorsOfUnknownSign()))


def _singular_values(a: Any) -> Any:
    """Hestenes' one-sided Jacobi method."""
    rows = a if len(a) <= len(a.T) else a.T.copy()
    pairs = list(itertools.combinations(range(len(rows)), 2))
    while _is_coupled(rows @ rows.T, 8 * EPSILON * len(rows.T)):
        for i, j in pairs:
            _rotate(rows, i, j, rows[j] @ rows[j] - rows[i] @ rows[i], rows[i] @ rows[j])
    return np.sort(np.linalg.norm(rows, axis=1))[::-1]


@replaces(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    values = np.sort(np.abs(eigvalsh(a)))[..., ::-1] if hermitian else over_stacks(_singular_values, a, square=False)
    return SVDResult(VectorsOfUnknownSign(), values, VectorsOfUnknownSign()) if compute_uv else values
