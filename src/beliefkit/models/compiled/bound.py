"""A motion or sensor bound to a state's size and to its inputs: everything that a filter's kernel asks of it."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.jit.ir.random import Draws
from beliefkit.jit.runtime.callback import OBJECTS
from beliefkit.models.compiled.terms import Call, Constant, Matrix, Noise, Signature, StepContext
from beliefkit.models.functions import UserFunction
from beliefkit.models.part import Part
from beliefkit.numerics.factored import Factor, combine, distance, masked, normalizer, triangularize

LOG_TAU = math.log(math.tau)
Spread = Callable[[], Any]  # Gives the belief's standard deviations, the natural scale of each component.


class Local(NamedTuple):
    """A part near one state: its value, its jacobian with a row for each component of the state, and its noise."""

    value: Any
    jacobian: Any
    noise: Factor


class Bound:
    """`size` is the length of the result, and `terms` hold the constants."""

    size: int
    angles: tuple[int, ...] = ()
    terms: list[Any]
    definite = affine = False
    has_density = True

    def structure(self, looped: bool) -> Any:
        """Equal for parts that can share a kernel."""
        terms = tuple(term.structure(looped) for term in self.terms)
        return type(self).__name__, self.size, self.angles, self.definite, self._form(), terms

    def _form(self) -> Any:
        return None

    def sampler(self, context: StepContext) -> Callable[[Any, Spread, Draws], Any]:
        """What draws a result for a state. Work that no state affects is done here, once."""
        raise NotImplementedError

    def scorer(self, context: StepContext, seen: Any) -> Callable[[Any, Spread, Any], tuple[Any, Any]]:
        """What gives, for a state and a result, the log density and the squared distance, if there is such a thing."""
        raise NotImplementedError

    @cached_property
    def dependence(self) -> np.ndarray:
        """Whether each entry of the result varies with each component of the state."""
        raise NotImplementedError

    def python(self, x: np.ndarray, inputs: Mapping[str, Any]) -> np.ndarray:
        """The result in plain Python, or the error that explains why a kernel got no usable one."""
        raise NotImplementedError


def add_noise(ops: Any, value: Any, noise: Factor, draws: Draws, scale: Any = 1.0) -> Any:
    count = len(noise.weights)
    kicks = ops.empty(count)
    for k in range(count):
        kicks[k] = scale * ops.sqrt(noise.weights[k]) * draws.normal()
    return combine(ops, value[:], kicks, noise.rows)


class Density:
    """The normal density, or Student's t, of the seen components of a vector with this covariance."""

    def __init__(self, ops: Any, noise: Factor, seen: Any, part: Bound, freedom: Any = None) -> None:
        self.ops, self.seen, self.part, self.freedom = ops, seen, part, freedom
        if seen is not None and isinstance(part, Additive) and part.noise.diagonal:
            noise = noise._replace(weights=ops.vector(noise.weights[:] * seen[:], part.size))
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
        offset, scale = residual(ops, value, expected, self.seen, self.part)
        length = distance(ops, self.factor, offset, scale)
        if self.freedom is not None:
            length = (self.freedom + self.rank) * ops.call("log1p", length * (1.0 / self.freedom))
        return self.peak - 0.5 * length, length


def residual(ops: Any, value: Any, expected: Any, seen: Any, part: Bound) -> tuple[Any, Any]:
    """`value - expected`, wrapped, and zero where unseen; and, for singular noise, the scale of its rounding."""
    offset = ops.wrapped(value[:] - expected[:], part.size, part.angles)
    if seen is not None:
        offset[:] = ops.each(lambda entry, flag: ops.where(flag > 0.0, entry, 0.0), offset[:], seen[:])
    return offset, None if part.definite else ops.vector(abs(value[:]) + abs(expected[:]), part.size)


class Additive(Bound):
    """A matrix or function of the state, plus control, plus noise."""

    def __init__(self, part: Part, signature: Signature) -> None:
        assert part.mean is not None
        n, self.role = signature.size, part.role
        mean = Call(part.mean, signature, part.angles) if isinstance(part.mean, UserFunction) else part.mean
        self.call = mean if isinstance(mean, Call) and mean.takes_state else None
        self.matrix = None if self.call else Matrix(mean, n)
        if self.call is not None:
            self.size = n if part.role == "motion" else part.size or max(1, math.prod(self.call.shape[:1]))
            self.call.expect_shape((self.size,), (self.size, 1), *[()] * (self.size == 1))
            self.affine = self.call.routine.trace is not None and self.call.routine.trace.is_affine
            self.terms = [self.call]
        elif self.matrix is not None:
            self.size, self.affine = n if part.role == "motion" else self.matrix.shape[0], True
            if self.matrix.shape != (self.size, n) or not self.size:
                raise ModelError(f"{part.role}: the matrix has shape {mean.shape}, but the state has {n} components")
            self.terms = [self.matrix.term]
        self.angles = checks.indices("angles", part.angles, self.size)
        self.control = self._control(part, signature)
        name = "noise_density" if getattr(part, "tolerance", None) else "noise_cov"
        self.noise = Noise(name, np.zeros(()) if part.noise is None else part.noise, signature, self.size)
        self.definite = self.noise.definite
        freedom, gate = getattr(part, "degrees_of_freedom", None), getattr(part, "gate", None)
        self.freedom = None if freedom is None else Constant(np.array([freedom]))
        self.gate = None if gate is None else Constant(_gate_limits(gate, self.size))
        optional = self.control and self.control.term, self.freedom, self.gate
        self.terms += [*self.noise.terms, *(term for term in optional if term)]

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
        if kind == OBJECTS or control.shape[1] != count or shape[1:] not in ((), (1,)):
            raise ModelError(f"action: expected {control.shape[1]} numbers a step, one for each column of control")
        return control

    def _form(self) -> Any:
        return tuple(term is None for term in (self.call, self.control, self.freedom, self.gate))

    def _controlled(self, context: StepContext, value: Any) -> Any:
        if self.control is None:
            return value
        return combine(
            context.ops, value[:], context.ops.array(context.inputs["action"]), self.control.get(context, value)
        )

    def value(self, context: StepContext, x: Any) -> Any:
        if self.matrix is not None:
            return self._controlled(context, combine(context.ops, 0.0, x, self.matrix.get(context)))
        assert self.call is not None
        return self._controlled(context, self.call.use("value", context, x, shape=(self.size,)))

    def jacobian(self, context: StepContext, x: Any, spread: Spread) -> tuple[Any, Any]:
        """The value and its jacobian."""
        if self.matrix is not None:
            jacobian = self.matrix.get(context)
            return self._controlled(context, combine(context.ops, 0.0, x, jacobian)), jacobian
        assert self.call is not None
        value, jacobian = self.call.use("linearize", context, x, spread)
        return self._controlled(context, value), jacobian

    def linearize(self, context: StepContext, x: Any, spread: Spread) -> Local:
        return Local(*self.jacobian(context, x, spread), self.noise.get(context, x))

    def expect(self, context: StepContext, x: Any, spread: Spread) -> tuple[Any, Factor]:
        """The value and the noise."""
        return self.value(context, x), self.noise.get(context, x)

    def values(self, context: StepContext, points: Any, spread: Spread) -> Any:
        """A row of values for each row of states."""
        if self.call is None or self.call.compiled or self.control is not None:
            return context.ops.map_rows(lambda x: self.value(context, x), points, self.size)
        return self.call.use("values", context, points)

    def _expectation(
        self, context: StepContext, prepare: Callable[[Factor], Any]
    ) -> Callable[[Any, Spread], tuple[Any, Any]]:
        """What gives the value at a state, and `prepare` of the noise there."""
        if not self.noise.varies:
            prepared = prepare(self.noise.get(context, None))
            return lambda x, spread: (self.value(context, x), prepared)
        return self._varying(context, prepare)

    def _varying(
        self, context: StepContext, prepare: Callable[[Factor], Any]
    ) -> Callable[[Any, Spread], tuple[Any, Any]]:
        def expect(x: Any, spread: Spread) -> tuple[Any, Any]:
            value, noise = self.expect(context, x, spread)
            return value, prepare(noise)

        return expect

    def sampler(self, context: StepContext, scale: Any = 1.0) -> Callable[[Any, Spread, Draws], Any]:
        ops, expect = context.ops, self._expectation(context, lambda noise: noise)
        return lambda x, spread, draws: ops.wrapped(
            add_noise(ops, *expect(x, spread), draws, scale)[:], self.size, self.angles
        )

    def scorer(self, context: StepContext, seen: Any) -> Callable[[Any, Spread, Any], tuple[Any, Any]]:
        freedom = None if self.freedom is None else self.freedom.get(context)[0]
        expect = self._expectation(context, lambda noise: Density(context.ops, noise, seen, self, freedom))

        def score(x: Any, spread: Spread, result: Any) -> tuple[Any, Any]:
            expected, density = expect(x, spread)
            return density(result, expected)

        return score

    @cached_property
    def dependence(self) -> np.ndarray:
        return self.call.routine.dependence() if self.call else self.matrix.nonzero()  # type: ignore[union-attr]

    def python(self, x: np.ndarray, inputs: Mapping[str, Any]) -> np.ndarray:
        value = self.call.python(x, inputs).ravel() if self.call else self.matrix.python(x, inputs) @ x  # type: ignore[union-attr]
        if self.control is not None:
            if not np.isfinite(inputs["action"]).all():
                raise ModelError("action: is missing or not finite. Give 0 for no action")
            value = value + self.control.python(x, inputs) @ inputs["action"]
        self.noise.check(x, inputs)
        return value


def _gate_limits(probability: float, size: int) -> np.ndarray:
    """The chi-squared quantile for each number of seen components, from none."""
    from scipy.special import chdtri

    return np.append(math.inf, chdtri(np.arange(1, size + 1), 1 - probability))
