"""How the state moves."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.models import kinematics
from beliefkit.models.functions import UserFunction
from beliefkit.models.part import Part, matrix_of, noise_of


class Motion(Part):
    """The next state is a matrix or function of this one, plus `control @ action`, plus Gaussian noise.

    Args:
        matrix_or_function: A matrix, a function of the inputs that gives one, or `f(x, ...)`.
        noise_cov: A scalar, a diagonal or a matrix, or a function of the inputs that gives one.
        control: The matrix that multiplies the action, or a function that gives it. No action counts as zero.
        angles: The indices of the state's components that are angles, in radians.
        rotations: Where each of the state's unit quaternions x, y, z, w starts. It takes three places in `noise_cov`:
            the rotation vector d in q · exp(d). The function's result may have either sign, and any length.
        action_noise_cov: Noise that is added to the action, as for odometry or an IMU, in any form of `noise_cov`.
        vectorized: Whether the function takes many states, as rows, and gives a row for each. It then runs in Python,
            once for a whole cloud. The inputs, and any other function, are as for one state.
    """

    role = "motion"
    max_step = math.inf
    names: tuple[str, ...] | None = None

    def __init__(
        self,
        matrix_or_function: Any,
        noise_cov: Any = 0.0,
        control: Any = None,
        angles: Sequence[int] = (),
        *,
        rotations: Sequence[int] = (),
        action_noise_cov: Any = None,
        vectorized: bool = False,
    ) -> None:
        self.mean = matrix_of("motion", matrix_or_function, vectorized=vectorized)
        self.noise = noise_of("noise_cov", noise_cov)
        self.angles, self.rotations = checks.indices("angles", angles), checks.indices("rotations", rotations)
        if isinstance(self.mean, np.ndarray) and len(set(self.mean.shape)) > 1:
            raise ModelError(f"motion: the matrix has shape {self.mean.shape}, and is not square")
        if control is not None:
            size = self.size
            if not callable(control) and np.ndim(control) == 1 and size != 1:
                control = np.reshape(control, (-1, 1))
            self.control = matrix_of("control", control, optional=True)
            if isinstance(self.control, np.ndarray) and size not in (None, len(self.control)):
                raise ModelError(f"control: has {len(self.control)} rows, but the state has {size} components")
        if action_noise_cov is not None:
            self.action_noise = noise_of("action_noise_cov", action_noise_cov)
            if control is None and not (isinstance(self.mean, UserFunction) and "action" in self.mean.accepts):
                raise ModelError(
                    "action_noise_cov: the motion takes no action. Give it a control or an action parameter"
                )
            if vectorized:
                raise ModelError("action_noise_cov: a vectorized function has one action for all its states")
        self._check()

    @classmethod
    def from_sampler(
        cls,
        function: Callable[..., Any],
        angles: Sequence[int] = (),
        log_density: Callable[..., Any] | None = None,
        *,
        rotations: Sequence[int] = (),
        vectorized: bool = False,
    ) -> "Motion":
        """`function(x, rng, ...)` draws the next state.

        Smoothing and a proposal of your own need the density of a move. It is worked out when the function only
        scales and adds normal draws; otherwise give `log_density(x, next_state, ...)`.
        If `vectorized`, both take `x` and `next_state` with a row for each state, and give a result for each.
        """
        scorer = None if log_density is None else UserFunction("log_density", log_density, vectorized=vectorized)
        if scorer is not None and "next_state" not in scorer.required:
            raise ModelError("log_density: needs a parameter named next_state")
        sampler = UserFunction("motion", function, vectorized=vectorized)
        return cls._bare(angles, rotations, sampler=sampler, scorer=scorer)

    @classmethod
    def from_ode(
        cls,
        function: Callable[..., Any],
        noise_density: Any = None,
        angles: Sequence[int] = (),
        tolerance: float = 1e-9,
        max_step: float = math.inf,
        *,
        rotations: Sequence[int] = (),
    ) -> "Motion":
        """`function(x, ...)` gives dx/dt, which is integrated over any `dt` to a relative `tolerance` a sub-step.

        `noise_density` is the variance that white noise adds to each component in a unit of time; it is carried
        through the dynamics. A parameter named `t` gets the running time: pass `t`, the time at each step's end.
        If the dynamics have brief pulses, `max_step` keeps a sub-step from jumping over one.
        A rotation has four rates, those of its quaternion, and three places in `noise_density`.
        """
        noise = None if noise_density is None else noise_of("noise_density", noise_density)
        tolerance = checks.between("tolerance", tolerance, 1e-13, 0.1)
        motion: Motion = cls._bare(
            angles, rotations, mean=matrix_of("motion", function), noise=noise, tolerance=tolerance
        )
        motion.max_step = max_step if max_step == math.inf else checks.between("max_step", max_step, 0, math.inf, False)
        motion._check()
        return motion

    @classmethod
    def constant_velocity(cls, dimensions: int, noise_density: Any) -> "Motion":
        """All the positions, then all the velocities, driven by white acceleration of `noise_density`.

        The density is a scalar, one for each axis, a matrix, or a function of the inputs.
        """
        return cls._polynomial(2, dimensions, noise_density)

    @classmethod
    def constant_acceleration(cls, dimensions: int, noise_density: Any) -> "Motion":
        """Positions, velocities, then accelerations, driven by white jerk of `noise_density`."""
        return cls._polynomial(3, dimensions, noise_density)

    @classmethod
    def random_walk(cls, dimensions: int, noise_density: Any) -> "Motion":
        """Positions alone, whose variance grows by `noise_density` in a unit of time."""
        return cls._polynomial(1, dimensions, noise_density)

    @classmethod
    def _polynomial(cls, order: int, dimensions: int, noise_density: Any) -> "Motion":
        dimensions = checks.whole("dimensions", dimensions, 1)
        density = noise_of("noise_density", noise_density)
        motion = cls(kinematics.transition(order, dimensions), kinematics.noise(order, dimensions, density))
        axes = "xyz"[:dimensions] if dimensions <= 3 else [f"x{i}" for i in range(dimensions)]
        motion.names = tuple(prefix + axis for prefix in ("", "v", "a")[:order] for axis in axes)
        return motion

    @classmethod
    def coordinated_turn(cls, noise_density: float, turn_density: float) -> "Motion":
        """(x, y, vx, vy, turn rate) on an arc, with white acceleration and a turn rate that walks at random."""
        densities = {"noise_density": noise_density, "turn_density": turn_density}
        motion = cls(
            *kinematics.turn(*(checks.between(name, q, 0, np.finfo(float).max) for name, q in densities.items()))
        )
        motion.names = ("x", "y", "vx", "vy", "turn_rate")
        return motion

    @property
    def rates(self) -> set[str]:
        """The inputs that act over the length of a step, as an acceleration does, and not once, as a push does."""
        names: set[str] = set()
        for function in self.functions:
            if self.tolerance or "dt" in function.accepts:
                names |= function.accepts | ({"action"} if function is self.control else set())
        if self.control is not None and not (isinstance(self.control, UserFunction) and "dt" in self.control.accepts):
            names.discard("action")
        return names - {"dt", "t"}

    @property
    def size(self) -> int | None:
        return len(self.names) if self.names else super().size
