"""A normal distribution over states."""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from beliefkit.beliefs import checks, packed
from beliefkit.beliefs.continuous import Continuous, brief
from beliefkit.beliefs.source import Source
from beliefkit.beliefs.step import Step
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.ir.looped import LoopedArrays
from beliefkit.jit.ir.random import normals
from beliefkit.jit.runtime import entry, native
from beliefkit.numerics.factored import Factor, compose
from beliefkit.numerics.spaces import Space

_LARGEST_PACKED_AT_ONCE = 200  # A larger diagonal covariance stays a vector until a matrix is asked for.


@lru_cache(maxsize=32)
def _composer(n: int) -> Callable[[bytes], Any]:
    """What gives the bytes of a packed belief's covariance, just as a run computes it."""

    def write(k: Builder) -> None:
        ops = LoopedArrays(k) if n > packed.LARGEST_UNROLLED else Arrays(k)
        factor = packed.load_factor(ops, k.memory(k.arguments[1]).at(packed.HEADER + n), n)
        ops.save(compose(ops, factor), k.memory(k.arguments[3]))

    kernel = native.kernel(("covariance", n), write)
    return entry.bind(kernel.address, np.empty(0), 8 * packed.Layout(n).state, n * n, [], kernel)


def _pack(mean: np.ndarray, factor: Factor) -> bytes:
    rows = np.zeros((len(mean), len(mean))) if factor.rows is None else factor.rows
    np.fill_diagonal(rows, factor.weights)
    return np.concatenate([packed.Layout(len(mean)), mean, rows.ravel()]).tobytes()


class Gaussian(Continuous):
    """A mean and a covariance, which may be singular. A scalar `cov` is that variance on every axis, and a vector
    is the diagonal."""

    __slots__ = ("_packed", "_cov", "_diagonal")
    _packed: bytes
    _cov: np.ndarray
    _diagonal: tuple[np.ndarray, np.ndarray]

    def __init__(self, mean: ArrayLike, cov: ArrayLike) -> None:
        mean, cov = checks.vector("mean", mean), checks.finite("cov", cov)
        factor = checks.factorize("cov", cov, len(mean))
        if factor.rows is None and len(mean) > _LARGEST_PACKED_AT_ONCE and type(self) is Gaussian:
            self.__class__, self._diagonal = DiagonalGaussian, (mean, factor.weights)
            return
        cov = checks.covariance("cov", cov, len(mean))
        self._packed, self._cov = _pack(mean, factor), checks.frozen(cov / 2 + cov.T / 2)

    @classmethod
    def _of(cls, data: bytes) -> "Gaussian":
        belief = object.__new__(cls)
        belief._packed = data
        return belief

    @property
    def mean(self) -> np.ndarray:
        """Shape (dimensions,), read-only."""
        data = np.frombuffer(self._packed)
        return data[packed.HEADER : packed.HEADER + int(data.item(packed.SIZE))]

    @property
    def space(self) -> Space:
        return Space(int(memoryview(self._packed).cast("d")[packed.SIZE]))

    @property
    def _factor(self) -> Factor:
        n = len(self.mean)
        rows = np.frombuffer(self._packed, count=n * n, offset=8 * (packed.HEADER + n)).reshape(n, n).copy()
        weights = rows.diagonal().copy()
        rows.flat[:: n + 1] = 1
        return Factor(rows, weights)

    @property
    def _root(self) -> np.ndarray:
        rows, weights, _ = self._factor
        return np.sqrt(weights)[:, None] * rows

    @property
    def cov(self) -> np.ndarray:
        """Shape (dimensions, dimensions), read-only."""
        if not hasattr(self, "_cov"):
            n = int(memoryview(self._packed).cast("d")[packed.SIZE])
            self._cov = np.ndarray((n, n), float, _composer(n)(self._packed))
        return self._cov

    @property
    def step(self) -> Step | None:
        """What the correction that led here found, or None if there was none."""
        return packed.step_of(self._packed)

    def entropy(self) -> float:
        """In nats; minus infinity if the covariance is singular."""
        with np.errstate(divide="ignore"):
            return float(np.log(math.tau * math.e * self._factor.weights).sum() / 2)

    def to_gaussian(self) -> "Gaussian":
        return self

    def succeeded_by(self, belief: Any) -> Any:
        if type(self) is DiagonalGaussian or type(belief) is not Gaussian or not packed.Layout.of(self._packed).sensors:
            return belief
        return Gaussian._of(packed.inheriting(belief._packed, self._packed))

    def _draw(self, count: int, rng: "np.random.Generator") -> np.ndarray:
        states = (self._root.T @ normals(len(self.mean) * count, rng).reshape(len(self.mean), count)).T
        states += self.mean
        return states

    def _source(self) -> Source:
        return Source.normal(self.mean[None], np.ones(1), self._root[None])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Gaussian):
            return NotImplemented
        return np.array_equal(self.mean, other.mean) and np.array_equal(self.cov, other.cov)

    def __hash__(self) -> int:
        return hash(tuple(self.mean.tolist()))

    def __reduce__(self) -> Any:
        return Gaussian.from_arrays, (self.to_arrays(),)

    def __repr__(self) -> str:
        return f"Gaussian(mean={brief(self.mean)}, std={brief(self.std)})"

    def to_arrays(self) -> dict[str, np.ndarray]:
        return packed.to_arrays(self._packed) | {"cov": self.cov}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Gaussian":
        belief = cls._of(packed.from_arrays(arrays, mixture=False))
        belief._cov = checks.covariance("cov", checks.finite("cov", arrays["cov"]), len(belief.mean))
        return belief


class DiagonalGaussian(Gaussian):
    """A large Gaussian with independent components, held as its mean and its variances."""

    __slots__ = ()
    mean = property(lambda self: self._diagonal[0])
    std = property(lambda self: np.sqrt(self._diagonal[1]))
    cov = property(lambda self: checks.frozen(np.diag(self._diagonal[1])))
    space = property(lambda self: Space(len(self.mean)))
    step = property(lambda self: None)

    @property
    def _packed(self) -> bytes:  # type: ignore[override]
        return _pack(self.mean, Factor(None, self._diagonal[1]))

    def _draw(self, count: int, rng: "np.random.Generator") -> np.ndarray:
        return self.mean + self.std * normals(len(self.mean) * count, rng).reshape(-1, count).T

    def __reduce__(self) -> Any:
        return Gaussian, self._diagonal
