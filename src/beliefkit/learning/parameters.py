"""What a fit may vary. Each kind maps free coordinates, which may take any value, onto valid values."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from beliefkit.errors import ModelError


def _logistic(z: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -z))


def _finite(value: ArrayLike) -> np.ndarray:
    try:
        array = np.array(value, float)
    except (TypeError, ValueError):
        raise ModelError(f"value: expected a number or an array of numbers, not {value!r}") from None
    if not array.size or not np.isfinite(array).all():
        raise ModelError(f"value: expected finite numbers, not {value!r}")
    return array


class Free(ABC):
    """A value that is a smooth function of free coordinates.

    Attributes:
        start: The coordinates of the starting value.
        bounded: Which coordinates are logarithms or logits, so that going far along one nears a limit of the value.
        logits: Which of those have a limit at each end.
        scales: Which coordinates are the logarithm of a size.
        resolution: A change in the value, for one unit of a coordinate, that is too small to matter.
    """

    start: np.ndarray
    bounded: np.ndarray
    logits: np.ndarray
    scales: np.ndarray
    resolution = 0.0

    @property
    def value(self) -> float | np.ndarray:
        """The starting value."""
        return self.at(self.start)

    @abstractmethod
    def at(self, z: np.ndarray) -> float | np.ndarray:
        """The value at these coordinates."""


class Parameter(Free):
    """A number or array to fit, which stays strictly between `low` and `high`. By default it may have either sign.

    Entries at which `fixed` is true keep their value.
    """

    def __init__(
        self, value: ArrayLike, low: ArrayLike | None = None, high: ArrayLike | None = None, fixed: ArrayLike = False
    ) -> None:
        self._array = array = _finite(value)
        try:
            self._free = ~np.broadcast_to(np.array(fixed, bool), array.shape).ravel()
            limits = (-np.inf if low is None else low, np.inf if high is None else high, array)
            low, high, flat = (np.broadcast_to(np.array(x, float), array.shape).ravel()[self._free] for x in limits)
        except (TypeError, ValueError):
            raise ModelError(f"low, high, fixed: expected single values, or arrays of shape {array.shape}") from None
        if not ((low < flat) & (flat < high)).all():
            raise ModelError(f"value: {value!r} must lie strictly between low and high")
        above, below = np.isfinite(low), np.isfinite(high)
        self.bounded, self.scales, self.logits = above | below, (low >= 0) & ~below, above & below
        self._base = np.where(above, low, np.where(below, high, 0))
        self._span = np.where(self.logits, high - low, np.where(below, -1, 1))
        distance = np.where(above, flat - low, np.where(below, high - flat, 1))
        self.start = np.where(self.bounded, np.log(distance / np.where(self.logits, high - flat, 1)), flat)

    def at(self, z: np.ndarray) -> float | np.ndarray:
        warped = np.exp(z, where=self.bounded, out=z.copy())
        np.divide(warped, 1 + warped, where=self.logits, out=warped)
        value = self._array.flatten()
        value[self._free] = self._base + self._span * warped
        return value.reshape(self._array.shape) if self._array.ndim else float(value[0])


class Multiple(Free):
    """An array to fit as a positive multiple of itself."""

    def __init__(self, value: ArrayLike) -> None:
        self._array = _finite(value)
        self.start, self.logits = np.zeros(1), np.zeros(1, bool)
        self.bounded = self.scales = ~self.logits

    def at(self, z: np.ndarray) -> np.ndarray:
        return np.exp(z[0]) * self._array


class Probabilities(Free):
    """A vector, or the rows of a matrix, to fit as probabilities that sum to 1. Zeros stay zero."""

    resolution = 1e-4

    def __init__(self, value: ArrayLike) -> None:
        array = _finite(value)
        if not array.ndim or (array < 0).any() or not np.allclose(array.sum(axis=-1), 1, atol=1e-4):
            raise ModelError("value: expected probabilities whose rows each sum to 1")
        rows = array.reshape(-1, array.shape[-1])
        # Stick breaking, smallest first: each coordinate is the log odds of an entry against the larger ones.
        self._shape, self._order = array.shape, np.argsort(rows, axis=1, kind="stable")
        rows = np.take_along_axis(rows, self._order, axis=1)
        larger = np.cumsum(rows[:, ::-1], axis=1)[:, -2::-1] if rows.shape[1] > 1 else rows[:, :0]
        self._free = rows[:, :-1] > 0
        self.start = np.log(rows[:, :-1][self._free] / larger[self._free])
        self.bounded = self.logits = np.ones(len(self.start), bool)
        self.scales = ~self.logits

    def at(self, z: np.ndarray) -> np.ndarray:
        share, left = np.ones(self._order.shape), np.ones(self._order.shape)
        share[:, :-1] = 0
        share[:, :-1][self._free], left[:, 1:][self._free] = _logistic(z), _logistic(-z)
        rows = np.empty_like(share)
        np.put_along_axis(rows, self._order, share * np.cumprod(left, axis=1), axis=1)
        return rows.reshape(self._shape)


class Covariance(Free):
    """A whole covariance matrix to fit, correlations included. It stays positive definite."""

    def __init__(self, value: ArrayLike) -> None:
        array = _finite(value)
        try:
            variances = np.diagonal(array)
            if array.shape != variances.shape * 2 or variances.min() <= 0 or not np.allclose(array, array.T, atol=0):
                raise ValueError
            factor = np.linalg.cholesky(array / np.outer(np.sqrt(variances), np.sqrt(variances)))
        except ValueError:
            raise ModelError("value: expected a symmetric, positive definite matrix") from None
        # The coordinates are the log variances, then the inverse tanh of the partial correlations.
        self._size, self._below = len(array), np.tril_indices(len(array), -1)
        left = np.cumsum(factor[:, ::-1] ** 2, axis=1)[:, ::-1]
        partial = factor[self._below] / np.sqrt(left[self._below])
        self.start = np.concatenate([np.log(variances), np.arctanh(partial)])
        self.bounded, self.scales = np.ones(len(self.start), bool), np.arange(len(self.start)) < self._size
        self.logits = ~self.scales

    def at(self, z: np.ndarray) -> np.ndarray:
        partial, left = np.eye(self._size), np.ones((self._size, self._size))
        partial[self._below] = np.tanh(z[self._size :])
        left[:, 1:][self._below] = 1 / np.cosh(z[self._size :])
        factor = np.exp(z[: self._size, None] / 2) * partial * np.cumprod(left, axis=1)
        return factor @ factor.T
