"""Checks of the numbers that users give. Each error names the argument."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.numerics.factored import TOLERANCE, Factor, decompose, triangularize
from beliefkit.numerics.spaces import Space

# Quoted, here and elsewhere in the core, since importing `np.random` takes a tenth of the time to a first result.
Seed: TypeAlias = "int | Sequence[int] | np.random.Generator | None"


def is_masked_array(value: Any) -> bool:
    """Without importing `numpy.ma`, which takes as long as compiling a small model."""
    return isinstance(value, np.ndarray) and hasattr(value, "mask")


def is_missing(value: Any) -> bool:
    """Whether a single value is None, NaN, masked, or pandas' NA or NaT."""
    if value is None or (is_masked_array(value) and value.mask.any()):
        return True
    try:
        return bool(value != value)
    except TypeError:  # Only pandas' NA has no truth value.
        return True
    except ValueError:
        return False


def floats(name: str, values: Any) -> np.ndarray:
    """A float64 copy of real numbers."""
    try:
        if not np.iscomplexobj(values) and not (is_masked_array(values) and values.mask.any()):
            return np.array(values, dtype=float, order="C")
    except (TypeError, ValueError, OverflowError):
        pass
    raise ModelError(f"{name}: expected real numbers, in rows of equal length")


def finite(name: str, values: Any) -> np.ndarray:
    """A read-only float64 copy of finite numbers."""
    array = floats(name, values)
    if not np.isfinite(array).all():
        raise ModelError(f"{name}: holds NaN or infinity")
    return frozen(array)


def vector(name: str, values: Any) -> np.ndarray:
    """A vector, from one, a number or a single column."""
    array = finite(name, values)
    if not array.size or array.shape[1:] not in ((), (1,)):
        raise ModelError(f"{name}: expected a number for each component, not shape {array.shape}")
    return array.reshape(-1)


def frozen(array: np.ndarray) -> np.ndarray:
    array.setflags(write=False)
    return array


def whole(name: str, value: Any, least: int = 0) -> int:
    if not hasattr(value, "__index__") or np.ndim(value) or value < least:
        raise ModelError(f"{name}: expected a whole number, {least} or more, not {value!r}")
    return operator.index(value)


def between(name: str, value: Any, low: float, high: float, ends: bool = True) -> float:
    """A number from `low` to `high`, or strictly between them."""
    number = floats(name, value)
    if number.ndim or not (low <= number <= high if ends else low < number < high):
        span = f"from {low:g} to {high:g}" if ends else f"between {low:g} and {high:g}"
        raise ModelError(f"{name}: expected a number {span}, not {value!r}")
    return float(number)


def indices(name: str, values: Any, size: int | None = None) -> tuple[int, ...]:
    """Distinct indices of components; if `size` is known, within it and counted from 0."""
    array = np.ravel([] if values is None else values)
    if array.size and array.dtype.kind not in "iu":
        raise ModelError(f"{name}: expected the indices of components, not {values!r}")
    found = array.tolist()
    if size is not None and any(not -size <= index < size for index in found):
        raise ModelError(f"{name}: {found} is out of range for {size} components")
    return tuple(sorted({index if size is None else index % size for index in found}))


def space(size: int, angles: Any = (), rotations: Any = ()) -> Space:
    """Where vectors of this size live."""
    if type(angles) is type(rotations) is tuple and not (angles or rotations):
        return Space(size)
    angles, rotations = indices("angles", angles, size), indices("rotations", rotations, size)
    taken = [*angles, *(start + i for start in rotations for i in range(4))]
    if len(set(taken)) < len(taken) or max(taken, default=-1) >= size:
        rule = f"Give where each quaternion starts: it takes four of the {size} components, and none is an angle"
        raise ModelError(f"rotations: {list(rotations)} does not fit. {rule}")
    return Space(size, angles, rotations)


def components(values: Any, space: Space) -> list[int]:
    """Distinct indices in the order given, from indices, a slice or a mask. No quaternion is cut."""
    try:
        chosen = np.arange(space.size)[values if isinstance(values, slice) else np.ravel(values)].tolist()
    except (IndexError, TypeError, ValueError):
        chosen = []
    if not chosen or len(set(chosen)) < len(chosen):
        raise ModelError(f"components: expected distinct indices among the state's {space.size}, not {values!r}")
    for start in space.rotations:
        whole = list(range(start, start + 4))
        if (found := [k for k, i in enumerate(chosen) if i in whole]) and chosen[found[0] : found[0] + 4] != whole:
            raise ModelError(f"components: would cut the rotation at {start}. Keep {whole} together, or drop them all")
    return chosen


def points(name: str, array: np.ndarray, space: Space) -> np.ndarray:
    """The same points with quaternions of length 1."""
    for start in space.rotations:
        if not np.square(array[..., start : start + 4]).sum(axis=-1).all():
            raise ModelError(f"{name}: the quaternion at {start} has no length. No rotation is 0, 0, 0, 1")
    return frozen(space._replace(angles=()).normalize(array)) if space.rotations else array


def check_dof(name: str, array: np.ndarray, space: Space) -> None:
    """Explain a covariance that has a place for each of a quaternion's four numbers."""
    if space.rotations and array.shape[:1] == (space.size,):
        raise ModelError(f"{name}: has shape {array.shape}, but a rotation takes three places, which makes {space.dof}")


def _check_shape(name: str, array: np.ndarray, size: int) -> None:
    if array.shape not in ((), (size,), (size, size)):
        raise ModelError(
            f"{name}: has shape {array.shape}; expected a scalar, {size} variances or a {size}×{size} matrix"
        )


def covariance(name: str, array: np.ndarray, size: int) -> np.ndarray:
    """The matrix that a scalar (that variance on every axis), a vector (the diagonal) or a matrix stands for."""
    _check_shape(name, array, size)
    return array if array.ndim == 2 else frozen(np.eye(size) * array)


def factorize(name: str, cov: np.ndarray, size: int) -> Factor:
    """The triangular factor of a `covariance`, which may be singular. A diagonal one has None for its rows."""
    _check_shape(name, cov, size)
    diagonal = cov.diagonal() if cov.ndim == 2 else np.full(size, cov)
    if diagonal.min() < 0:
        raise ModelError(f"{name}: variance {diagonal.argmin()} is negative ({diagonal.min():g})")
    if cov.ndim < 2 or np.count_nonzero(cov) == np.count_nonzero(diagonal):
        return Factor(None, diagonal)
    std = np.sqrt(diagonal)
    if (np.abs(cov - cov.T) > TOLERANCE * np.outer(std, std)).any():
        raise ModelError(f"{name}: is not symmetric")
    cov = cov / 2 + cov.T / 2
    try:
        root = np.linalg.cholesky(cov)
        if (root.diagonal() > 1e-4 * std).all():
            return Factor((root / root.diagonal()).T, root.diagonal() ** 2)
    except np.linalg.LinAlgError:
        pass
    with np.errstate(all="ignore"):
        factor = decompose(Arrays(), cov)
        if not np.isnan(factor.weights).any():
            return factor
        # Coarsely rounded entries can mislead elimination, but not the correlations' eigenvalues.
        values, vectors = np.linalg.eigh(np.nan_to_num(cov / std / std[:, None], posinf=1e9, neginf=-1e9))
    if values[0] < -TOLERANCE:
        raise ModelError(f"{name}: is not positive semidefinite: some direction has a negative variance")
    return triangularize(Arrays(), Factor(vectors.T * std, np.maximum(values, 0), len(cov)))


def generator(rng: Any) -> "np.random.Generator":
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise ModelError(f"rng: expected a seed or a numpy.random.Generator, not {rng!r}") from None
