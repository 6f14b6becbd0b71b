"""What a motion and a sensor have in common."""

from functools import lru_cache
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.models.functions import UserFunction
from beliefkit.numerics.spaces import Space

Given = np.ndarray | UserFunction


def noise_of(name: str, value: Any) -> Given:
    """A function, or a checked scalar, vector of variances or covariance matrix."""
    if isinstance(value, UserFunction):
        return value
    if callable(value):
        return UserFunction(name, value, optional=True)
    array = checks.finite(name, value)
    if not array.size or array.ndim > 2 or len(set(array.shape)) > 1:
        raise ModelError(
            f"{name}: has shape {array.shape}; expected a scalar, a vector of variances or a square matrix"
        )
    checks.factorize(name, array, len(array) if array.ndim else 1)
    return array


def matrix_of(name: str, value: Any, optional: bool = False, vectorized: bool = False) -> Given:
    """A function, or a checked matrix. A scalar is a 1×1 matrix and a vector is one row."""
    if isinstance(value, UserFunction):
        return value
    if callable(value):
        return UserFunction(name, value, optional, vectorized=vectorized)
    if vectorized:
        raise ModelError(f"vectorized: is for a function, but the {name} is a matrix")
    array = np.atleast_2d(checks.finite(name, value.toarray() if hasattr(value, "toarray") else value))
    if not array.size or array.ndim > 2:
        raise ModelError(f"{name}: has shape {array.shape}; expected a matrix or a function")
    return array


_space = lru_cache(maxsize=256)(checks.space)


class Part:
    """A function of the state plus Gaussian noise, or a function that draws or scores by itself."""

    role: str
    mean: Given | None = None
    noise: Given | None = None
    control: Given | None = None
    action_noise: Given | None = None
    sampler: UserFunction | None = None
    scorer: UserFunction | None = None
    angles: tuple[int, ...] = ()
    rotations: tuple[int, ...] = ()
    tolerance: float | None = None  # Set for a differential equation.
    gate: float | None = None
    degrees_of_freedom: float | None = None

    @property
    def functions(self) -> list[UserFunction]:
        parts = (self.mean, self.noise, self.control, self.action_noise, self.sampler, self.scorer)
        return [part for part in parts if isinstance(part, UserFunction)]

    @property
    def size(self) -> int | None:
        """The length of the result, if that is known before any function is called."""
        for array, spare in ((self.mean, 0), (self.noise, len(self.rotations)), (self.control, 0)):
            if isinstance(array, np.ndarray) and array.ndim:
                return len(array) + spare
        return None

    @property
    def is_linear(self) -> bool:
        """Whether it was given as a matrix, or as a function that makes one. Rotations are never linear."""
        if self.rotations:
            return False
        return self.mean is not None and not (isinstance(self.mean, UserFunction) and self.mean.takes_state())

    def space(self, size: int) -> Space:
        """Where a result of this length lives."""
        return _space(size, self.angles, self.rotations)

    def result_space(self, size: int, state: Space) -> Space:
        """The same, given where the state lives. That is where a motion's result lives too."""
        return state if self.role == "motion" else self.space(size)

    def _check(self) -> None:
        if self.size is not None:
            _, self.angles, self.rotations = space = self.space(self.size)
            if isinstance(self.noise, np.ndarray):
                checks.check_dof("noise_cov", self.noise, space)
                checks.factorize("noise_cov", self.noise, space.dof)
        for function in (self.mean, self.noise, self.control, self.action_noise):
            if isinstance(function, UserFunction) and "rng" in function.required:
                kind = type(self).__name__
                raise ModelError(f"{function.role}: takes an rng. To draw the noise yourself, use {kind}.from_sampler")

    @classmethod
    def _bare(cls, angles: Any, rotations: Any = (), **fields: Any) -> Any:
        part = object.__new__(cls)
        vars(part).update(fields)
        part.angles, part.rotations = checks.indices("angles", angles), checks.indices("rotations", rotations)
        return part

    def __repr__(self) -> str:
        source = self.mean if self.mean is not None else self.scorer or self.sampler
        text = "{}×{} matrix".format(*source.shape) if isinstance(source, np.ndarray) else repr(source)
        for name, indices in (("angles", self.angles), ("rotations", self.rotations)):
            text += f", {name}={list(indices)}" if indices else ""
        return f"{type(self).__name__}({text})"
