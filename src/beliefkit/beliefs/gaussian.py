"""A normal distribution over states."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from beliefkit.beliefs import checks, packed
from beliefkit.beliefs.continuous import Continuous, brief
from beliefkit.beliefs.source import Source
from beliefkit.beliefs.step import Step
from beliefkit.beliefs.views import ANY_SIZE, Views
from beliefkit.errors import ModelError
from beliefkit.jit.ir.random import normals
from beliefkit.numerics.factored import Factor
from beliefkit.numerics.spaces import Space

if TYPE_CHECKING:
    from beliefkit.beliefs.resizing import Moments

_LARGEST_PACKED_AT_ONCE = 200  # A larger diagonal covariance stays a vector until a matrix is asked for.
_LARGEST_AUGMENTED = 10_000  # Its factor takes 800 MB.


def _pack(mean: np.ndarray, factor: Factor, layout: packed.Layout, rest: bytes = b"") -> bytes:
    """It uses up the factor."""
    rows = np.zeros((len(factor.weights),) * 2) if factor.rows is None else factor.rows
    np.fill_diagonal(rows, factor.weights)
    return layout.pack([mean, rows], rest)


class Gaussian(Continuous):
    """A mean and a covariance, which may be singular. A scalar `cov` is that variance on every axis, and a vector
    is the diagonal.

    A unit quaternion x, y, z, w starts at each of `rotations`. It takes four places in `mean` and three in `cov`: the
    rotation vector d, in radians about the body's own axes, in q · exp(d).
    """

    __slots__ = ("_packed", "_views", "_cov", "_diagonal")
    _packed: bytes
    _views: Views
    _cov: np.ndarray | None
    _diagonal: tuple[np.ndarray, np.ndarray]

    def __init__(self, mean: ArrayLike, cov: ArrayLike, rotations: Sequence[int] = ()) -> None:
        mean, cov = checks.vector("mean", mean), checks.finite("cov", cov)
        space = checks.space(len(mean), rotations=rotations)
        checks.check_dof("cov", cov, space)
        mean, factor = checks.points("mean", mean, space), checks.factorize("cov", cov, space.dof)
        if factor.rows is None and _LARGEST_PACKED_AT_ONCE < len(mean) == space.dof and type(self) is Gaussian:
            self.__class__, self._diagonal = DiagonalGaussian, (mean, factor.weights)
            return
        cov, layout = checks.covariance("cov", cov, space.dof), packed.Layout(space.size, rotations=space.rotations)
        self._packed, self._cov = _pack(mean, factor, layout), checks.frozen(cov / 2 + cov.T / 2)
        self._views = ANY_SIZE

    @classmethod
    def _of(cls, data: bytes) -> "Gaussian":
        belief = object.__new__(cls)
        belief._packed, belief._views, belief._cov = data, ANY_SIZE, None
        return belief

    @classmethod
    def _from_moments(cls, moments: "Moments", rest: bytes = b"", sensors: int = 0) -> "Gaussian":
        """`rest` holds that many sensors' records, and any diagnostics."""
        space, mean, factor = moments
        return cls._of(_pack(mean, factor, packed.Layout(space.size, 1, sensors, space.rotations), rest))

    def _moments(self) -> "Moments":
        from beliefkit.beliefs.resizing import Moments

        return Moments(self.space, self.mean, self._factor)

    def _resized(self, moments: "Moments") -> "Gaussian":
        """With the gates' records, and without the step."""
        layout = packed.Layout.of(data := self._packed)
        return FlexibleGaussian._from_moments(moments, data[8 * layout.records : 8 * layout.state], layout.sensors)

    def augment(
        self,
        new: "Gaussian | None" = None,
        function: Callable[..., Any] | None = None,
        rotations: Sequence[int] = (),
        angles: Sequence[int] = (),
    ) -> "Gaussian":
        """The belief with more components at its end: those of `new`, which is independent of it.

        Given a `function`, they are `function(x, z)` for a state x and a draw z of `new`, such as a landmark from its
        first sighting; or with no `new`, `function(x)`. It is linearized at the means. `rotations` and `angles` are
        those among the new components. Plain copies of the state's need not be listed.
        """
        return self._resized(self._augmented(self.space, new, function, rotations, angles))

    def _augmented(self, space: Space, new: Any, function: Any, rotations: Any, angles: Any) -> "Moments":
        """`space` is this belief's, with any angles that it has."""
        from beliefkit.beliefs import resizing

        if not (isinstance(new, Gaussian) or (new is None and function is not None)):
            raise ModelError(f"new: expected a Gaussian, not {type(new).__name__}")
        if function is None and checks.indices("rotations", rotations):
            raise ModelError("rotations: are for a function's result. Give them to the new Gaussian")
        if (size := len(self.mean) + (0 if new is None else len(new.mean))) > _LARGEST_AUGMENTED:
            raise ModelError(f"new: would make {size:,} components, and the limit is {_LARGEST_AUGMENTED:,}")
        added = None if new is None else new._moments()
        return resizing.augment(self._moments()._replace(space=space), added, function, angles, rotations)

    def marginal(self, components: Any) -> "Gaussian":
        """The belief over some components, in the order given: indices, a slice or a mask."""
        from beliefkit.beliefs import resizing

        return self._resized(resizing.marginal(self._moments(), checks.components(components, self.space)))

    @property
    def mean(self) -> np.ndarray:
        """Shape (dimensions,), read-only."""
        return self._views.mean(self._packed)

    @property
    def space(self) -> Space:
        layout = packed.Layout.of(self._packed)
        return Space(layout.size, (), layout.rotations)

    @property
    def _factor(self) -> Factor:
        size, n = len(self.mean), self.space.dof
        rows = np.frombuffer(self._packed, count=n * n, offset=8 * (packed.HEADER + size)).reshape(n, n).copy()
        weights = rows.diagonal().copy()
        rows.flat[:: n + 1] = 1
        return Factor(rows, weights)

    @property
    def _root(self) -> np.ndarray:
        rows, weights, _ = self._factor
        return np.sqrt(weights)[:, None] * rows

    @property
    def cov(self) -> np.ndarray:
        """Shape (dimensions, dimensions), where a rotation counts as three; read-only."""
        if self._cov is None:
            self._cov = self._views.cov(self._packed)
        return self._cov

    def _quick_std(self) -> np.ndarray:
        rows, weights, _ = self._factor
        return np.sqrt(weights @ np.square(rows, out=rows))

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
        space = self.space
        return space.plus(self.mean, (self._root.T @ normals(space.dof * count, rng).reshape(space.dof, count)).T)

    def _source(self) -> Source:
        return Source.normal(self.mean[None], np.ones(1), self._root[None])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Gaussian):
            return NotImplemented
        same_mean = self.space == other.space and not self.space.difference(self.mean, other.mean).any()
        return same_mean and np.array_equal(self.cov, other.cov)

    def __hash__(self) -> int:
        return hash(tuple(np.abs(self.mean).tolist()))

    def __reduce__(self) -> Any:
        return Gaussian.from_arrays, (self.to_arrays(),)

    def __repr__(self) -> str:
        rotations = f", rotations={list(self.rotations)}" if self.rotations else ""
        return f"Gaussian(mean={brief(self.mean)}, std={brief(self.std)}{rotations})"

    def to_arrays(self) -> dict[str, np.ndarray]:
        return packed.to_arrays(self._packed) | {"cov": self.cov}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Gaussian":
        belief = cls._of(packed.from_arrays(arrays, mixture=False))
        belief._cov = checks.covariance("cov", checks.finite("cov", arrays["cov"]), belief.space.dof)
        return belief


class FlexibleGaussian(Gaussian):
    """A Gaussian whose size may soon change, so that nothing is compiled for that size."""

    __slots__ = ()
    std = property(Gaussian._quick_std)

    @property
    def cov(self) -> np.ndarray:
        if self._cov is None:
            root = self._root
            self._cov = checks.frozen(root.T @ root)
        return self._cov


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
        return _pack(self.mean, Factor(None, self._diagonal[1]), packed.Layout(len(self.mean)))

    def _quick_std(self) -> np.ndarray:
        return self.std

    def marginal(self, components: Any) -> Gaussian:
        chosen, (mean, variances) = checks.components(components, self.space), self._diagonal
        return Gaussian(mean[chosen], variances[chosen])

    def _draw(self, count: int, rng: "np.random.Generator") -> np.ndarray:
        return self.mean + self.std * normals(len(self.mean) * count, rng).reshape(-1, count).T

    def __reduce__(self) -> Any:
        return Gaussian, self._diagonal
