"""A motion or sensor bound to a state's size and to its inputs: everything that a filter's kernel asks of it."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import LANES
from beliefkit.jit.ir.graph import PRIMITIVES
from beliefkit.jit.ir.ops import is_nan, where
from beliefkit.jit.ir.random import Draws
from beliefkit.jit.ir.tape import Slots
from beliefkit.jit.trace.tracer import OBJECTS, OPTIONAL
from beliefkit.models.compiled.terms import Call, Constant, Matrix, Noise, Signature, StepContext, Term, row_masks
from beliefkit.models.functions import UserFunction
from beliefkit.models.part import Part
from beliefkit.numerics.factored import Factor, combine, distance, masked, normalizer, triangularize
from beliefkit.numerics.spaces import Space

LOG_TAU = math.log(math.tau)
Sampler = Callable[[Any, Draws], Any]  # From a state, a result.
Scorer = Callable[[Any, Any], tuple[Any, Any]]  # From a state and a result, its log density and squared distance.


class Linearized(NamedTuple):
    """A part near one state: its value, its Jacobian with a row for each entry of a step, and its noise."""

    value: Any
    jacobian: Any
    noise: Factor


class Bound(ABC):
    """What a kernel can ask of any motion or sensor.

    Attributes:
        space: Where the result lives.
        terms: The matrices and functions whose numbers the kernel reads.
        definite: Whether the noise is known not to be singular.
        affine: Whether the result is a constant plus a matrix times the state.
        turns: Whether what it depends on, and how, may change with the inputs.
        gate: For each number of seen components, the NIS past which a reading is rejected.
        freedom: The degrees of freedom of Student's t noise.
    """

    space: Space
    terms: list[Term]
    definite = affine = False
    has_density = turns = True
    gate: Constant | None = None
    freedom: Constant | None = None

    @property
    def size(self) -> int:
        return self.space.size

    @property
    def dof(self) -> int:
        return self.space.dof

    def count_seen(self, reading: np.ndarray) -> int:
        """How many degrees of freedom a reading, which may be padded, has that are not missing."""
        return int(np.count_nonzero(~np.isnan(self.space.pooled(reading[: self.size]))))

    def is_fresh(self) -> bool:
        """Whether nothing that its functions read has changed since they were traced."""
        for term in self.terms:  # noqa: SIM110  A generator would cost a microsecond on every call.
            if term.fresh is not None and not term.fresh():
                return False
        return True

    def structure(self, looped: bool) -> Hashable:
        """Equal for parts that can share a kernel."""
        terms = tuple(term.structure(looped) for term in self.terms)
        return type(self).__name__, self.space, self.definite, self._form(), terms

    @cached_property
    def too_large_to_unroll(self) -> bool:
        """Whether drawing and scoring entry by entry would take too long to compile. Zeros cost nothing."""
        entries = sum(np.count_nonzero(term.constants) for term in self.terms if isinstance(term, Constant))
        return int(entries) > 3000 or self.size > (
            24 if isinstance(self, Additive) and not self.noise.diagonal else 400
        )

    @abstractmethod
    def main_call(self, scores: bool) -> Call | None:
        """The function of the state that its `scorer`, or else its `sampler`, rests on."""

    def cloud_call(self, scores: bool) -> Call | None:
        """The same, if it is vectorized."""
        call = self.main_call(scores)
        return call if call is not None and call.function.vectorized else None

    @abstractmethod
    def _form(self) -> Hashable:
        """Which of the optional terms it has."""

    @abstractmethod
    def sampler(self, context: StepContext) -> Sampler:
        """Work that no state affects is done here, once."""

    @property
    @abstractmethod
    def slots(self) -> Slots:
        """The draws that its sampler makes."""

    @abstractmethod
    def scorer(self, context: StepContext, seen: Any) -> Scorer:
        """`seen` holds 1 or 0 for each degree of freedom of the result, or is None for all."""

    @property
    @abstractmethod
    def dependence(self) -> tuple[int, ...]:
        """For each entry of the result, a bit for each component of the state that it varies with."""

    @abstractmethod
    def python(self, x: np.ndarray, inputs: Mapping[str, Any]) -> np.ndarray:
        """The result in plain Python, or the error that explains why a kernel got no usable one."""


def draw_noise(ops: Arrays, noise: Factor, draws: Draws, scale: Any = 1.0) -> Any:
    """A normal vector with this covariance, times `scale`."""
    return colored(ops, noise, draws.normals(ops, len(noise.weights)), scale)


def colored(ops: Arrays, noise: Factor, kicks: Any, scale: Any = 1.0) -> Any:
    """The same from a vector of standard normal numbers, which it uses up."""
    for k in ops.range(0, len(kicks)):
        kicks[k] = scale * ops.sqrt(noise.weights[k]) * kicks[k]
    return kicks if noise.rows is None else combine(ops, 0.0, kicks, noise.rows)


class Density:
    """The normal density, or Student's t, of the seen components of a vector with this covariance."""

    def __init__(self, ops: Arrays, noise: Factor, seen: Any, part: Bound, freedom: Any = None) -> None:
        self.ops, self.seen, self.part, self.freedom = ops, seen, part, freedom
        if seen is not None and noise.rows is None:
            noise = Factor(None, ops.vector(noise.weights[:] * seen[:], part.dof))
        elif seen is not None or noise.dense:
            noise = triangularize(ops, noise if seen is None else masked(ops, noise, seen))
        self.factor = noise
        log_det, self.rank = normalizer(ops, self.factor)
        self.peak = -0.5 * (log_det + self.rank * LOG_TAU)
        if freedom is not None:
            ratio = ops.call("lgamma", 0.5 * (freedom + self.rank)) - ops.call("lgamma", 0.5 * freedom)
            self.peak = self.peak + ratio - 0.5 * self.rank * ops.call("log", 0.5 * freedom)

    def __call__(self, value: Any, expected: Any) -> tuple[Any, Any]:
        ops = self.ops
        length = distance(ops, self.factor, *residual(ops, value, expected, self.seen, self.part))
        if self.freedom is not None:
            length = (self.freedom + self.rank) * ops.call("log1p", length * (1.0 / self.freedom))
        return self.peak - 0.5 * length, length


def residual(ops: Arrays, value: Any, expected: Any, seen: Any, part: Bound) -> tuple[Any, Any]:
    """`value` minus `expected`, and zero where unseen; and, for singular noise, the scale of its rounding."""
    offset = part.space.minus(value, expected, ops)
    if seen is not None:
        offset[:] = ops.each(lambda entry, flag: ops.where(flag > 0.0, entry, 0.0), offset[:], seen[:])
    if part.definite:
        return offset, None
    return offset, part.space.pooled(ops.vector(abs(value[:]) + abs(expected[:]), part.size), ops)


class Additive(Bound):
    """A matrix or function of the state, plus control, plus noise."""

    def __init__(self, part: Part, signature: Signature) -> None:
        assert part.mean is not None
        n, self.role = signature.size, part.role
        mean = Call(part.mean, signature) if isinstance(part.mean, UserFunction) else part.mean
        self.map: Call | Matrix
        if isinstance(mean, Call) and mean.takes_state:
            size = n if part.role == "motion" else part.size or max(1, math.prod(mean.shape[:1]))
            mean.expect_vector(size)
            self.map, self.terms, self.space = mean, [mean], part.result_space(size, signature.space)
            mean.routine.callback.minus = self.space.difference
            self.affine = mean.routine.trace is not None and mean.routine.trace.is_affine
        else:
            self.map, self.affine = Matrix(mean, n), True
            size = n if part.role == "motion" else self.map.shape[0]
            if self.map.shape != (size, n) or not size:
                raise ModelError(f"{part.role}: the matrix has shape {mean.shape}, but the state has {n} components")
            self.terms, self.space = [self.map.term], part.result_space(size, signature.space)
        if self.space.rotations or (signature.space.rotations and self._reads_rotations(signature.space)):
            self.affine = False
        self.turns = isinstance(self.terms[0], Call) and bool(self.terms[0].sources)
        self.control = self._control(part, signature)
        self.optional_action = self.control is not None and OPTIONAL in signature.forms["action"][1]
        name = "noise_density" if part.tolerance else "noise_cov"
        self.noise = Noise(name, np.zeros(()) if part.noise is None else part.noise, signature, self.dof)
        self.definite = self.noise.definite
        if part.degrees_of_freedom is not None:
            self.freedom = Constant(np.array([part.degrees_of_freedom]))
        if part.gate is not None:
            self.gate = Constant(np.append(math.inf, gate_limit(part.gate, np.arange(1, self.dof + 1))))
        optional: list[Term | None] = [self.control.term if self.control else None, self.freedom, self.gate]
        self.terms += [*self.noise.terms, *(term for term in optional if term is not None)]

    def _reads_rotations(self, state: Space) -> bool:
        return any(mask >> start & 0b1111 for mask in self.dependence for start in state.rotations)

    def _control(self, part: Part, signature: Signature) -> Matrix | None:
        if part.control is None or "action" not in signature.forms:
            return None
        shape, kind = signature.forms["action"]
        count = math.prod(shape)
        control = Matrix(
            Call(part.control, signature) if isinstance(part.control, UserFunction) else part.control, count
        )
        if control.shape[0] != self.size:
            raise ModelError(f"control: has {control.shape[0]} rows, but the state has {self.size} components")
        if OBJECTS in kind or control.shape[1] != count or shape[1:] not in ((), (1,)):
            raise ModelError(f"action: expected {control.shape[1]} numbers a step, one for each column of control")
        return control

    def _form(self) -> Hashable:
        optional = self.control, self.freedom, self.gate
        return isinstance(self.map, Matrix), self.noise.diagonal, tuple(term is None for term in optional)

    def main_call(self, scores: bool) -> Call | None:
        return self.map if isinstance(self.map, Call) else None

    def _controlled(self, context: StepContext, value: Any) -> Any:
        if self.control is None:
            return value
        action = context.inputs["action"]
        if self.optional_action:
            absent = reduce(operator.and_, map(is_nan, action))
            action = [where(absent, 0.0, entry) for entry in action]
        return combine(context.ops, value[:], context.ops.array(action), self.control.get(context, value))

    def value(self, context: StepContext, x: Any) -> Any:
        if isinstance(self.map, Matrix):
            return self._controlled(context, combine(context.ops, 0.0, x, self.map.get(context)))
        return self._controlled(context, self.map.use("value", context, x, shape=(self.size,), draws=context.draws))

    def value_and_jacobian(self, context: StepContext, x: Any) -> tuple[Any, Any]:
        """The Jacobian is by components, of which a rotation has four."""
        if isinstance(self.map, Matrix):
            jacobian = self.map.get(context)
            return self._controlled(context, combine(context.ops, 0.0, x, jacobian)), jacobian
        value, jacobian = self.map.use("linearize", context, x, context.spread)
        return self._controlled(context, value), jacobian

    def linearize(self, context: StepContext, x: Any) -> Linearized:
        value, jacobian = self.value_and_jacobian(context, x)
        return Linearized(value, self._by_steps(context, x, value, jacobian), self.noise.get(context, x))

    def _by_steps(self, context: StepContext, x: Any, value: Any, jacobian: Any) -> Any:
        """A Jacobian by components, as the map from a step of the state to a step of the result."""
        return self.space.as_steps(value, context.space.along_steps(x, jacobian, context.ops), context.ops)

    def expect(self, context: StepContext, x: Any, compact: bool = False) -> tuple[Any, Factor]:
        """The value and the noise, which may be `Noise.compact`."""
        return self.value(context, x), self.noise.compact(context, x) if compact else self.noise.get(context, x)

    def values(self, context: StepContext, points: Any) -> Any:
        """A row of values for each row of states."""
        if context.ops.lanes == 1 and not context.ops.looped and self._is_costly:
            return self._values_in_lanes(context, points)
        if isinstance(self.map, Matrix) or self.map.compiled or self.control is not None:
            return context.ops.map_rows(lambda x: self.value(context, x), points, self.size)
        return self.map.use("values", context, points)

    @property
    def _is_costly(self) -> bool:
        """Whether it is compiled, and calls an elementary function that SIMD lanes can share."""
        trace = self.map.routine.trace if isinstance(self.map, Call) else None
        if trace is None or not all(term.compiled for term in self.terms):
            return False
        return any(op in PRIMITIVES and PRIMITIVES[op].inlined for op, _, _ in trace.program.instructions)

    def _values_in_lanes(self, context: StepContext, points: np.ndarray) -> np.ndarray:
        k, results = context.ops.builder, context.ops.empty(len(points), self.size)
        wide = context._replace(ops=Arrays(k, LANES))
        for first in range(0, len(points), LANES):
            rows = np.minimum(np.arange(first, first + LANES), len(points) - 1)
            x = wide.ops.array([k.pack(list(column)) for column in points[rows].T])
            for j, result in enumerate(self.value(wide, x)):
                results[rows, j] = np.array(k.lanes(result), object)
        return results

    @property
    def noise_varies(self) -> bool:
        return self.noise.varies

    @property
    def compact_noise(self) -> bool:
        """Whether the noise of a whole step is diagonal."""
        return self.noise.diagonal

    def _expectation(self, context: StepContext, prepare: Callable[[Factor], Any]) -> Callable[..., tuple[Any, Any]]:
        """What gives the value at a state, and `prepare` of the noise there."""
        if not self.noise_varies:
            prepared = prepare(self.noise.compact(context, None))
            return lambda x, draws=None: (self.value(context._replace(draws=draws), x), prepared)

        def expect(x: Any, draws: Draws | None = None) -> tuple[Any, Any]:
            value, noise = self.expect(context._replace(draws=draws), x, compact=True)
            return value, prepare(noise)

        return expect

    def sampler(self, context: StepContext, scale: Any = 1.0) -> Sampler:
        ops, expect = context.ops, self._expectation(context, lambda noise: noise)

        def sample(x: Any, draws: Draws) -> Any:
            value, noise = expect(x, draws)
            return self.space.plus(value, draw_noise(ops, noise, draws, scale), ops)

        return sample

    @cached_property
    def slots(self) -> Slots:
        return (self.map.slots if isinstance(self.map, Call) else Slots())._replace(noise=self.noise.live)

    def scorer(self, context: StepContext, seen: Any) -> Scorer:
        freedom = None if self.freedom is None else self.freedom.get(context)[0]
        expect = self._expectation(context, lambda noise: Density(context.ops, noise, seen, self, freedom))

        def score(x: Any, result: Any) -> tuple[Any, Any]:
            expected, density = expect(x)
            return density(result, expected)

        return score

    @cached_property
    def dependence(self) -> tuple[int, ...]:
        return self.map.dependence() if isinstance(self.map, Matrix) else self.map.routine.dependence()

    def dependence_at(self, x: np.ndarray, inputs: Mapping[str, Any]) -> tuple[int, ...]:
        """The same for one step's inputs, which may pick what is read."""
        if not self.turns or (self.terms[0].compiled and max(map(int.bit_count, self.dependence)) <= 1):
            return self.dependence
        if isinstance(self.map, Matrix):
            return row_masks(self.map.python(x, inputs) != 0)
        return self.map.routine.probe(self.map.arguments(x, inputs))

    def python(self, x: np.ndarray, inputs: Mapping[str, Any]) -> np.ndarray:
        if self.role == "sensor":
            checks.points("observation", inputs["observation"], self.space)
        return checks.points(self.role, self._python(x, inputs), self.space).copy()

    def _python(self, x: np.ndarray, inputs: Mapping[str, Any]) -> np.ndarray:
        result = self.map.python(x, inputs)
        value = result @ x if isinstance(self.map, Matrix) else result.ravel()
        if self.control is not None:
            action = inputs["action"]
            if self.optional_action and np.isnan(action).all():
                action = np.zeros_like(action)
            if not np.isfinite(action).all():
                raise ModelError("action: is missing or not finite. Give 0 for no action")
            value = value + self.control.python(x, inputs) @ action
        self.noise.check(x, inputs)
        return value


def gate_limit(probability: float, components: Any) -> Any:
    """The chi-squared quantile."""
    from scipy.special import chdtri

    return chdtri(components, 1 - probability)
