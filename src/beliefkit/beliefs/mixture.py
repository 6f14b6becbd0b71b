"""A weighted set of Gaussians."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from beliefkit.beliefs import checks, packed
from beliefkit.beliefs.continuous import Continuous, brief, normalized
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.source import Source
from beliefkit.beliefs.step import Step
from beliefkit.errors import ModelError
from beliefkit.numerics.spaces import Space


class Mixture(Continuous):
    """One Gaussian for each mode, with the modes' probabilities: equal unless given.

    Its `rotations` are those of the components, and need not be given.
    """

    __slots__ = ("_packed", "_angles")
    _packed: bytes
    _angles: tuple[int, ...]

    def __init__(
        self,
        components: Iterable[Gaussian],
        weights: ArrayLike | None = None,
        angles: Sequence[int] = (),
        rotations: Sequence[int] | None = None,
    ) -> None:
        components = list(components)
        if not all(isinstance(part, Gaussian) for part in components) or len({c.space for c in components}) != 1:
            raise ModelError("components: expected one or more Gaussians, all of one size and with the same rotations")
        size, _, own = components[0].space
        if rotations is not None and checks.indices("rotations", rotations, size) != own:
            raise ModelError(f"rotations: are {list(own)} in the components. Give each Gaussian the same ones")
        layout = packed.Layout(size, len(components), rotations=own)
        weights = normalized("weights", np.ones(layout.modes) if weights is None else weights, layout.modes)
        modes = [np.frombuffer(part._packed)[packed.HEADER : layout.mode(1)] for part in components]
        with np.errstate(divide="ignore"):
            self._packed = layout.pack([*modes, np.log(weights) if layout.modes > 1 else ()])
        self._angles = checks.space(size, angles, own).angles

    @classmethod
    def _of(cls, data: bytes, angles: tuple[int, ...]) -> "Mixture":
        belief = object.__new__(cls)
        belief._packed, belief._angles = data, angles
        return belief

    @property
    def angles(self) -> tuple[int, ...]:
        """The components of the state that are angles."""
        return self._angles

    @property
    def components(self) -> tuple[Gaussian, ...]:
        layout, data = packed.Layout.of(self._packed), np.frombuffer(self._packed)
        single = layout._replace(modes=1, sensors=0)
        modes = (data[layout.mode(i) : layout.mode(i + 1)] for i in range(layout.modes))
        return tuple(Gaussian._of(single.pack([mode])) for mode in modes)

    @property
    def weights(self) -> np.ndarray:
        """The probability of each mode."""
        layout = packed.Layout.of(self._packed)
        logs = np.frombuffer(self._packed)[layout.mode(layout.modes) : layout.starts]
        return np.exp(logs) if logs.size else np.ones(1)

    probs = weights

    @property
    def space(self) -> Space:
        layout = packed.Layout.of(self._packed)
        return Space(layout.size, self._angles, layout.rotations)

    @property
    def mean(self) -> np.ndarray:
        return self.space.mean(np.array([part.mean for part in self.components]), self.weights)

    @property
    def cov(self) -> np.ndarray:
        parts, weights, space = self.components, self.weights, self.space
        mean, between = space.moments(np.array([part.mean for part in parts]), weights)
        within = np.array([part.cov for part in parts])
        for part, cov in zip(parts, within, strict=True):
            for start, block in space.transport(space.minus(part.mean, mean), inverse=True).items():
                cov[start : start + 3] = block @ cov[start : start + 3]
                cov[:, start : start + 3] = cov[:, start : start + 3] @ np.transpose(block)
        return np.tensordot(weights, within, 1) + between.T @ between

    @property
    def step(self) -> Step | None:
        """What the correction that led here found, or None if there was none."""
        return packed.step_of(self._packed)

    def augment(
        self,
        new: Gaussian | None = None,
        function: Callable[..., Any] | None = None,
        rotations: Sequence[int] = (),
        angles: Sequence[int] = (),
    ) -> "Mixture":
        """`Gaussian.augment` in each mode."""
        modes = self.components
        grown = [mode._augmented(self.space, new, function, rotations, angles) for mode in modes]
        parts = [mode._resized(moments) for mode, moments in zip(modes, grown, strict=True)]
        return self.succeeded_by(Mixture(parts, self.weights, grown[0].space.angles))

    def marginal(self, components: Any) -> "Mixture":
        """`Gaussian.marginal` in each mode."""
        chosen = checks.components(components, self.space)
        parts = [part.marginal(chosen) for part in self.components]
        return self.succeeded_by(Mixture(parts, self.weights, self.space.select(chosen).angles))

    def succeeded_by(self, belief: Any) -> Any:
        if type(belief) is not Mixture or not packed.Layout.of(self._packed).sensors:
            return belief
        return Mixture._of(packed.inheriting(belief._packed, self._packed), belief.angles)

    def _draw(self, count: int, rng: "np.random.Generator") -> np.ndarray:
        counts = rng.multinomial(count, self.weights / self.weights.sum())
        return rng.permutation(np.vstack([part._draw(n, rng) for part, n in zip(self.components, counts, strict=True)]))

    def _source(self) -> Source:
        parts = self.components
        return Source.normal(
            np.array([part.mean for part in parts]), self.weights, np.array([part._root for part in parts])
        )

    def __repr__(self) -> str:
        return f"Mixture(weights={brief(self.weights)}, mean={brief(self.mean)}, std={brief(self.std)})"

    def to_arrays(self) -> dict[str, np.ndarray]:
        return packed.to_arrays(self._packed) | {"angles": np.array(self._angles, np.int64)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Mixture":
        data = packed.from_arrays(arrays, mixture=True)
        layout = packed.Layout.of(data)
        return cls._of(data, checks.space(layout.size, arrays["angles"], layout.rotations).angles)
