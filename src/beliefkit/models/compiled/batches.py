"""A model as native functions on arrays of states."""

import copy
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.particles import Particles
from beliefkit.errors import ModelError
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.ir.ops import apply, minimum
from beliefkit.jit.ir.random import Draws
from beliefkit.jit.ir.slopes import point_spread
from beliefkit.jit.runtime.interpreter import caller
from beliefkit.models.compiled.binding import FILTERING, SIMULATING, check_belief, would_compile
from beliefkit.models.compiled.bound import Additive, Bound
from beliefkit.models.compiled.diagnosis import check_step
from beliefkit.models.compiled.launcher import Launcher, reading
from beliefkit.models.compiled.observability import Observability, bits
from beliefkit.models.compiled.terms import Call, StepContext
from beliefkit.models.series import elapses, one_track
from beliefkit.numerics.factored import compose
from beliefkit.numerics.spaces import Space
from beliefkit.threads import paced

if TYPE_CHECKING:
    from beliefkit.models.model import Model

_LARGEST_IN_LANES = 16  # A larger state gains little from them, and takes several times as long to compile.
_COUNT, _FIRST, _SEED, _INPUTS = range(4)
_MOTION = {"move": "value", "motion_jacobian": "jacobian", "motion_noise": "noise", "draw_next": "draw"}
_SENSOR = {"observe": "value", "sensor_jacobian": "jacobian", "sensor_noise": "noise", "draw_observation": "draw"}
_SENSOR |= {"log_likelihood": "score"}


class Pointer(NamedTuple):
    """A C function `int64 f(double *constants, double *states, double *values, double *out)`, for native code.

    `values` holds the number of states, the first one's number, a seed below 2⁵³, then the observation if there is one,
    the inputs in the order given, and last each component's scale. A draw depends on the seed and the state's number
    alone. Each state has a result of `shape` in `out`, which is NaN where the model is undefined. `dt` must be above 0.
    The address is good while `kernel` is kept.
    """

    address: int
    constants: np.ndarray
    values: np.ndarray
    shape: tuple[int, ...]
    kernel: Any


class CompiledModel:
    """What `Model.compile` gives. Each method takes states as rows and has a result for each, or takes one state.

    The other arguments are those of a filter's `update`, `sensor=` included, and hold for all the states. Methods
    other than the draws and `log_likelihood` need a part with a `noise_cov`.
    """

    def __init__(self, model: "Model") -> None:
        self.model = model
        self._space: Space | None = None
        self._observability: dict[int, Observability] = {}

    @property
    def compiled(self) -> bool:
        """Whether every function runs natively, with no call back into Python."""
        return would_compile(self.model)

    def move(self, states: ArrayLike, action: Any = None, **inputs: Any) -> np.ndarray:
        """The next states, without noise."""
        return self._apply("move", states, {"action": action, **inputs})

    def observe(self, states: ArrayLike, action: Any = None, **inputs: Any) -> np.ndarray:
        """The readings, without noise."""
        return self._apply("observe", states, {"action": action, **inputs})

    def motion_jacobian(self, states: ArrayLike, action: Any = None, **inputs: Any) -> np.ndarray:
        """Shape (states, dimensions, dimensions). Here and in the noise, a rotation counts as three."""
        return self._apply("motion_jacobian", states, {"action": action, **inputs})

    def sensor_jacobian(self, states: ArrayLike, action: Any = None, **inputs: Any) -> np.ndarray:
        """Shape (states, reading, dimensions)."""
        return self._apply("sensor_jacobian", states, {"action": action, **inputs})

    def motion_noise(self, states: ArrayLike, action: Any = None, **inputs: Any) -> np.ndarray:
        """The covariance that a move adds: a vector of variances if it is diagonal, and otherwise a matrix."""
        return self._apply("motion_noise", states, {"action": action, **inputs})

    def sensor_noise(self, states: ArrayLike, action: Any = None, **inputs: Any) -> np.ndarray:
        """The covariance of a reading: a vector of variances if it is diagonal, and otherwise a matrix."""
        return self._apply("sensor_noise", states, {"action": action, **inputs})

    def log_likelihood(self, states: ArrayLike, observation: Any, action: Any = None, **inputs: Any) -> np.ndarray:
        """The log density of one reading at each state. Missing components are left out."""
        return self._apply("log_likelihood", states, {"action": action, **inputs}, observation)

    def draw_next(self, states: ArrayLike, action: Any = None, rng: checks.Seed = None, **inputs: Any) -> np.ndarray:
        """The next states, with noise."""
        return self._apply("draw_next", states, {"action": action, **inputs}, rng=checks.generator(rng))

    def draw_observation(
        self, states: ArrayLike, action: Any = None, rng: checks.Seed = None, **inputs: Any
    ) -> np.ndarray:
        """The readings, with noise."""
        rng, sensor = checks.generator(rng), self.model.sensor_named(inputs.get("sensor"))
        drawn = self._apply("draw_observation", states, {"action": action, **inputs}, rng=rng)
        if sensor.degrees_of_freedom is None:
            return drawn
        space, expected = sensor.space(drawn.shape[-1]), self.observe(states, action, **inputs)
        return space.plus(expected, sensor.scales(drawn.shape[:-1], rng)[..., None] * space.minus(drawn, expected))

    def space(self, size: int) -> Space:
        """Where a state of this many components lives."""
        return self._space or self.model.motion.space(size)

    def over(self, belief: Continuous) -> "CompiledModel":
        """The same functions for this belief's states, which may have gained angles and rotations by `augment`."""
        twin = copy.copy(self)
        twin._space = check_belief(self.model, belief)
        return twin

    def _cloud(self, states: ArrayLike) -> Particles:
        cloud = _cloud(states)
        return cloud if self._space is None else Particles._of(cloud.states, cloud.log_weights, self._space)

    def reading(self, states: ArrayLike, observation: Any, action: Any = None, **inputs: Any) -> np.ndarray:
        """An observation, checked against its sensor, as a vector with NaN for what is missing. Empty if all is."""
        launcher, part = self._launcher(
            "log_likelihood", self._cloud(states), {"action": action, **inputs}, observation
        )
        values = launcher.series.observations[0, 0]
        if part is None or np.isnan(part.space.pooled(values[: part.size])).all():
            return np.empty(0)
        return checks.points("observation", values[: part.size], part.space)

    def sensor_dependence(self, states: ArrayLike, action: Any = None, **inputs: Any) -> list[np.ndarray]:
        """For each component of a reading, the indices of the state's components that it depends on.

        The same list comes back for as long as the answer is the same.
        """
        launcher, part = self._launcher("observe", cloud := self._cloud(states), {"action": action, **inputs})
        if not isinstance(part, Additive):
            raise ModelError("sensor: one that draws or scores by itself has no mean to depend on the state")
        return _indices(part.dependence_at(cloud.states[0], launcher.series.row(0, 0)), launcher.space.size)

    def pointer(
        self, method: str, states: ArrayLike, observation: Any = None, action: Any = None, **inputs: Any
    ) -> Pointer:
        """The method of this name for native code to call, on states and inputs shaped like these."""
        if method not in _MOTION | _SENSOR:
            raise ModelError(f"method: expected one of {', '.join(_MOTION | _SENSOR)}, not {method!r}")
        launcher, part = self._launcher(method, cloud := self._cloud(states), {"action": action, **inputs}, observation)
        if part is None or not launcher.constants.compiled or (part.freedom and method == "draw_observation"):
            raise ModelError(f"{method}: native code can call only what compiles, and cannot draw Student's t")
        return _pointer(launcher, (_MOTION | _SENSOR)[method], part, cloud, 1)

    def _launcher(
        self, method: str, cloud: Particles, inputs: Mapping[str, Any], observation: Any = None
    ) -> tuple[Launcher, Bound | None]:
        """Also gives the part that the method uses, or None for the likelihood of nothing."""
        moves, scores = method in _MOTION, method == "log_likelihood"
        series = one_track(self.model._interface, observation if moves or scores else 0.0, inputs, single=True)
        if not scores:
            series.observations = np.empty((1, 1, 0))
        check_step(series, 0, 0, moves)
        purpose = FILTERING if moves or scores else SIMULATING
        launcher = Launcher([self.model], cloud, series, moves, not moves, purpose, known=self._observability)
        return launcher, launcher.parts[0] if launcher.parts else None

    def _apply(
        self,
        method: str,
        states: ArrayLike,
        inputs: Mapping[str, Any],
        observation: Any = None,
        rng: "np.random.Generator | None" = None,
    ) -> np.ndarray:
        cloud, kind = self._cloud(states), (_MOTION | _SENSOR)[method]
        launcher, part = self._launcher(method, cloud, inputs, observation)
        series, rows, each = launcher.series, cloud.states, slice(None) if np.ndim(states) == 2 else 0
        if part is None or (kind == "score" and np.isnan(series.observations).all()):
            return np.zeros(len(rows))[each]
        if method in _MOTION and not elapses(series.row(0, 0).get("dt", 1.0)).all():
            return _unmoved(kind, rows, launcher.space.dof)[each]
        call = None if kind == "jacobian" else part.cloud_call(kind == "score")
        lanes = launcher.lanes(call is not None) if launcher.space.size <= _LARGEST_IN_LANES else 1
        _, constants, values, shape, kernel = _pointer(launcher, kind, part, cloud, lanes)
        results, caller.rng = np.empty((len(rows), *shape)), rng
        values[_SEED] = 0 if rng is None else rng.integers(2**53)
        if call is not None:
            evaluated = call.on_cloud(rows, series.row(0, 0), rng)
            values = np.append(values, evaluated.ctypes.data)
        for first, end in paced(len(rows)):
            values[_COUNT], values[_FIRST] = end - first, first
            kernel.on_pointers(*(array.ctypes.data for array in (constants, rows[first:], values, results[first:])))
            check_step(series, 0, 0, False)
        valid = (results < math.inf) & (kind == "score" or results > -math.inf)
        if not valid.all():
            x = rows[valid.reshape(len(rows), -1).all(axis=1).argmin()]
            series.observations = series.observations if kind == "score" else np.ones((1, 1, part.size))
            error = launcher.explain(x.copy(), 0, method in _MOTION)
            raise error or ModelError(f"states: {method} is not finite at {x.tolist()}")
        return results[each]


@lru_cache(maxsize=8)
def _indices(masks: tuple[int, ...], size: int) -> list[np.ndarray]:
    return [checks.frozen(np.flatnonzero(bits(mask, size))) for mask in masks]


def _cloud(states: ArrayLike) -> Particles:
    return Particles(states if np.ndim(states) == 2 else [checks.vector("states", states)])


def _unmoved(kind: str, rows: np.ndarray, dof: int) -> np.ndarray:
    """The result of a move that takes no time."""
    if kind == "jacobian":
        return np.tile(np.eye(dof), (len(rows), 1, 1))
    return np.zeros((len(rows), dof)) if kind == "noise" else rows.copy()


def _function(context: StepContext, kind: str, part: Any, observation: Any) -> Callable[[Any, Draws], Any]:
    """In a kernel: what gives one state's result."""
    ops = context.ops
    if kind == "draw":
        return part.sampler(context)
    if kind == "score":
        values, seen, _ = reading(ops, observation, part.space)
        score = part.scorer(context, seen)
        return lambda x, _: ops.array([score(x, values)[0]])
    if kind == "jacobian":
        return lambda x, _: ops.transpose(part.linearize(context, x).jacobian)
    if kind == "value":
        return lambda x, _: part.space.normalize(part.expect(context, x, compact=True)[0], ops)

    def noise(x: Any, _: Draws) -> Any:
        factor = part.expect(context, x, compact=True)[1]
        return factor.weights if factor.rows is None else compose(ops, factor)

    return noise


def _pointer(launcher: Launcher, kind: str, part: Bound, cloud: Particles, lanes: int) -> Pointer:
    if kind == "score" and not part.has_density:
        raise ModelError("sensor: one that only draws has no log-likelihood")
    if kind not in ("draw", "score") and not isinstance(part, Additive):
        raise ModelError("model: a part that draws or scores by itself has no mean, Jacobian or noise_cov")
    n, m, inputs = launcher.space.size, part.dof, launcher.flat_inputs()
    dense = kind == "noise" and isinstance(part, Additive) and not part.compact_noise
    shapes = {"score": (), "jacobian": (m, launcher.space.dof), "noise": (m, m) if dense else (m,)}
    shape = shapes.get(kind, (part.size,))

    def write(k: Builder) -> None:
        ops, (constants, states, values, out) = launcher.ops(k, lanes), map(k.memory, k.arguments)
        count, first, seed = (apply("int", values[place]) for place in (_COUNT, _FIRST, _SEED))
        context = launcher.flat_context(ops, constants, values.at(_INPUTS))
        context = context.scaled_by(lambda: ops.load(values.at(_INPUTS + len(inputs)), (n,)))

        def evaluated(_: Call, shape: tuple[int, ...]) -> Any:
            """The address of a vectorized function's results comes after all the other values."""
            results = k.memory(apply("int", values[_INPUTS + len(inputs) + n]))
            return ops.load(results.at((first + row) * math.prod(shape)), shape)

        context = context._replace(evaluated=None if kind == "jacobian" else evaluated)
        function = _function(context, kind, part, values.at(_INPUTS))
        for group in k.range(0, count, lanes):
            row = k.pack([minimum(group + lane, count - 1) for lane in range(lanes)])
            result = function(ops.load(states.at(row * n), (n,)), Draws(seed, first + row))
            ops.save(result, out.at(row * math.prod(shape)))

    kernel = launcher.kernel(("batch", kind, lanes), write)
    spread = cloud.states[:: 1 + len(cloud) // 256].std(axis=0)
    spread = np.where(spread > 0, spread, point_spread(cloud.states[0])) if kind == "jacobian" else spread
    values = np.concatenate([[1, 0, 0], inputs, spread])
    return Pointer(kernel.address, launcher.constants.values, values, shape, kernel)
