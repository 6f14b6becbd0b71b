"""`scipy.linalg` on small matrices. An option to overwrite an argument is only a permission, and is not used."""

import math
from typing import Any

import numpy as np
from scipy import linalg

from beliefkit.jit.library import replaces
from beliefkit.jit.library.linalg import back_substituted, on_columns, over_stacks

_MOST_SQUARINGS = 24  # Each may double the rounding error.
_MOST_ITERATIONS = 50


def _finite(a: Any, check: bool = True) -> Any:
    if check and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return np.asarray(a)


replaces(linalg.inv)(lambda a, overwrite_a=False, check_finite=True: np.linalg.inv(_finite(a, check_finite)))
replaces(linalg.det)(lambda a, overwrite_a=False, check_finite=True: np.linalg.det(_finite(a, check_finite)))
replaces(linalg.svdvals)(lambda a, overwrite_a=False, check_finite=True: np.linalg.svdvals(a))
replaces(linalg.pinv)(lambda a, *, rtol=None, check_finite=True: np.linalg.pinv(a, rtol))
replaces(linalg.eigvalsh)(lambda a, *, lower=True, check_finite=True: np.linalg.eigvalsh(a, "L" if lower else "U"))


@replaces(linalg.norm)
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.norm(_finite(a, check_finite), ord, axis, keepdims)


@replaces(linalg.eigh)
def eigh(a: Any, *, lower: bool = True, eigvals_only: bool = False, check_finite: bool = True) -> Any:
    values, vectors = np.linalg.eigh(a, "L" if lower else "U")
    return values if eigvals_only else (values, vectors)


@replaces(linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, *, check_finite: bool = True) -> Any:
    return np.linalg.svd(a, full_matrices) if compute_uv else np.linalg.svdvals(a)


@replaces(linalg.qr)
def qr(a: Any, *, mode: str = "full", check_finite: bool = True) -> tuple[Any, ...]:
    q, r = np.linalg.qr(_finite(a, check_finite), "reduced" if mode == "economic" else "complete")
    return {"full": (q, r), "economic": (q, r), "r": (r,)}[mode]


@replaces(linalg.lstsq)
def lstsq(a: Any, b: Any, cond: Any = None, *, check_finite: bool = True) -> tuple[Any, ...]:
    solution, residuals, rank, values = np.linalg.lstsq(a, _finite(b, check_finite), cond)
    return solution, residuals[0] if np.ndim(b) == 1 and len(residuals) else residuals, int(rank), values


@replaces(linalg.cholesky)
def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.cholesky(np.atleast_2d(_finite(a, check_finite)), upper=not lower)


@replaces(linalg.cho_factor)
def cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Any, bool]:
    """SciPy leaves the other triangle undefined. Here it is zero."""
    return cholesky(a, lower, check_finite=check_finite), lower


@replaces(linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = _finite(a, check_finite), _finite(b, check_finite)
    if {0: False, "N": False, 1: True, "T": True, 2: True, "C": True}[trans]:
        a, lower = a.mT, not lower
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    if lower:
        return on_columns(lambda a, b: back_substituted(a[::-1, ::-1], b[::-1])[::-1], a, b)
    return on_columns(back_substituted, a, b)


@replaces(linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    factor, lower = c_and_lower
    half = solve_triangular(factor, b, int(not lower), lower, check_finite=check_finite)
    return solve_triangular(factor, half, int(lower), lower, check_finite=False)


@replaces(linalg.solve)
def solve(a: Any, b: Any, lower: bool = False, *, check_finite: bool = True, assume_a: str | None = None) -> Any:
    a, b = np.atleast_2d(_finite(a, check_finite)), np.atleast_1d(_finite(b, check_finite))
    if assume_a in ("pos", "positive definite"):
        return cho_solve(cho_factor(a, lower, check_finite=False), b, check_finite=False)
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        half = np.tril(a if lower else a.mT)
        a = half + np.tril(half, -1).mT
    elif assume_a not in (None, "gen", "general"):
        raise TypeError(f"assume_a={assume_a!r} has no compiled form")
    return np.linalg.solve(a, b)


@replaces(linalg.block_diag)
def block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(block) for block in arrs]
    found = np.zeros(np.sum([block.shape for block in blocks], 0), np.result_type(*blocks))
    row = column = 0
    for block in blocks:
        height, width = block.shape
        found[row : row + height, column : column + width] = block
        row, column = row + height, column + width
    return found


@replaces(linalg.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Any:
    c, r = np.asarray(c), np.asarray(c if r is None else r)
    if c.ndim != 1 or r.ndim != 1:
        raise ValueError("a batch of Toeplitz matrices has no compiled form")
    return np.concatenate([c, r[:0:-1]])[np.subtract.outer(np.arange(len(c)), np.arange(len(r)))]


replaces(linalg.circulant)(lambda c: toeplitz(c, np.roll(np.flip(c), 1)))


@replaces(linalg.lu_solve)
def lu_solve(lu_and_piv: Any, b: Any, *, check_finite: bool = True) -> Any:
    (both, pivots), b = lu_and_piv, np.array(_finite(b, check_finite))
    if both.ndim != 2 or b.ndim > 2:
        raise ValueError("a batch of factors has no compiled form")
    for row, other in list(enumerate(pivots)):
        b[[row, other]] = b[[other, row]]
    half = solve_triangular(both, b, lower=True, unit_diagonal=True, check_finite=False)
    return solve_triangular(both, half, check_finite=False)


def _exponential(a: Any) -> Any:
    """Scaling and squaring, with Taylor's series to degree 15 summed by Paterson and Stockmeyer's method."""
    squarings = int(np.ceil(np.log2(np.maximum(2 * np.linalg.norm(a, 1), 1.0))))
    if squarings > _MOST_SQUARINGS:
        raise OverflowError("the matrix is too large for a plain scaling")
    a = a * 0.5**squarings
    square = a @ a
    powers, fourth = [np.eye(len(a)), a, square, square @ a], square @ square
    parts = [sum(power * (1 / math.factorial(k + i)) for i, power in enumerate(powers)) for k in (0, 4, 8, 12)]
    found = parts[0] + fourth @ (parts[1] + fourth @ (parts[2] + fourth @ parts[3]))
    for _ in range(squarings):
        found = found @ found
    return found


def _square_root(a: Any) -> Any:
    """Denman and Beavers' iteration. It does not converge where the principal root is not real."""
    scale = np.linalg.norm(a)
    root, inverse, change, count = a / scale, np.eye(len(a)), np.float64(1), 0
    while not change < 1e-13:  # The step that shows convergence also settles the derivative.
        if count == _MOST_ITERATIONS:
            raise np.linalg.LinAlgError("the iteration does not converge")
        following, inverse = (root + np.linalg.inv(inverse)) / 2, (inverse + np.linalg.inv(root)) / 2
        root, change, count = following, np.max(np.abs(following - root)), count + 1
    return root * np.sqrt(scale)


def _logarithm(a: Any) -> Any:
    """Inverse scaling and squaring, with the series log A = 2 atanh((A + I)⁻¹(A - I))."""
    identity, factor = np.eye(len(a)), 2.0
    while not np.linalg.norm(a - identity, 1) < 0.25:
        a, factor = _square_root(a), 2 * factor
    ratio = np.linalg.solve(a + identity, a - identity)
    square, series = ratio @ ratio, identity / 17
    for degree in (15, 13, 11, 9, 7, 5, 3, 1):
        series = identity / degree + square @ series
    return factor * ratio @ series


replaces(linalg.expm)(lambda A: over_stacks(_exponential, np.atleast_2d(A)))
replaces(linalg.sqrtm)(lambda A: over_stacks(_square_root, A))
replaces(linalg.logm)(lambda A: over_stacks(_logarithm, A))
