"""How the state is seen."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.models.functions import UserFunction
from beliefkit.models.part import Part, matrix_of, noise_of


class Sensor(Part):
    """A reading is a matrix or function of the state, plus noise.

    Args:
        matrix_or_function: A matrix, a function of the inputs that gives one, or `h(x, ...)`.
        noise_cov: A scalar, a diagonal or a matrix, or a function of the inputs that gives one.
        angles: The indices of the reading's components that are angles, in radians.
        gate: The probability, such as 0.999, that a sound reading passes. Any other is rejected as an outlier.
        degrees_of_freedom: Makes the noise Student's t, with `noise_cov` as its scale matrix.
        rotations: Where each of the reading's quaternions x, y, z, w starts. Its sign and length do not matter. It
            takes three places in `noise_cov` and in the innovation: the rotation vector d in q · exp(d).
        vectorized: Whether the function takes many states, as rows, and gives a row for each. It then runs in Python,
            once for a whole cloud. The inputs, and any other function, are as for one state.
    """

    role = "sensor"

    def __init__(
        self,
        matrix_or_function: Any,
        noise_cov: Any = None,
        angles: Sequence[int] = (),
        gate: float | None = None,
        degrees_of_freedom: float | None = None,
        *,
        rotations: Sequence[int] = (),
        vectorized: bool = False,
    ) -> None:
        if noise_cov is None:
            raise ModelError("noise_cov: a sensor needs one. Give 0 for an exact sensor")
        self.mean = matrix_of("sensor", matrix_or_function, vectorized=vectorized)
        self.noise = noise_of("noise_cov", noise_cov)
        self.angles, self.rotations = checks.indices("angles", angles), checks.indices("rotations", rotations)
        if gate is not None:
            self.gate = checks.between("gate", gate, 0, 1, ends=False)
        if degrees_of_freedom is not None:
            self.degrees_of_freedom = checks.between("degrees_of_freedom", degrees_of_freedom, 0, math.inf, ends=False)
            if gate is not None:
                raise ModelError("gate: is for Gaussian noise. Heavy tails already discount outliers")
        self._check()

    @classmethod
    def from_log_likelihood(
        cls, function: Callable[..., Any], sampler: Callable[..., Any] | None = None, *, vectorized: bool = False
    ) -> "Sensor":
        """`function(x, observation, ...)` gives the log density of the reading; several terms are summed.

        A partly missing reading reaches it as NaN, and the terms that are then NaN are left out.
        `simulate` also needs `sampler(x, rng, ...)`, which draws a reading.
        If `vectorized`, both take a row for each state, and give a result for each.
        """
        scorer = UserFunction("sensor", function, vectorized=vectorized)
        if "observation" not in scorer.required or not scorer.takes_state():
            raise ModelError("sensor: a log-likelihood takes the state first, and a parameter named observation")
        drawing = None if sampler is None else UserFunction("sampler", sampler, vectorized=vectorized)
        return cls._bare((), scorer=scorer, sampler=drawing)

    @classmethod
    def from_sampler(cls, function: Callable[..., Any], *, vectorized: bool = False) -> "Sensor":
        """`function(x, rng, ...)` draws a reading. Filtering is by rejection, so readings must be discrete.

        If `vectorized`, it takes a row for each state, and draws a reading for each.
        """
        return cls._bare((), sampler=UserFunction("sensor", function, vectorized=vectorized))

    def scales(self, shape: tuple[int, ...], rng: "np.random.Generator") -> np.ndarray:
        """Random factors that turn normal noise into this sensor's: Student's t is a normal with a random scale."""
        freedom = self.degrees_of_freedom
        return np.ones(shape) if freedom is None else np.sqrt(freedom / rng.chisquare(freedom, shape))
