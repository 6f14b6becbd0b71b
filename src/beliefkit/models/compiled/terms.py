"""The matrices and functions of a model, as a kernel uses them."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.errors import CompileWarning, ModelError, warn
from beliefkit.jit.ir.arrays import Arrays, padded
from beliefkit.jit.ir.builder import Memory
from beliefkit.jit.runtime.callback import NUMBERS
from beliefkit.jit.runtime.routine import Forms, Routine
from beliefkit.jit.trace.tracer import STATE
from beliefkit.models.functions import UserFunction
from beliefkit.models.part import Given
from beliefkit.numerics.factored import Factor, compose, decompose


class StepContext(NamedTuple):
    """Where a step's code is being written: its arrays, the model's constants, the inputs, and the state's angles."""

    ops: Arrays
    constants: Memory
    offsets: Mapping[Any, int]
    inputs: Mapping[str, list[Any]]
    angles: tuple[int, ...]

    def memory(self, term: Any) -> Memory:
        return self.constants.at(self.offsets[term])

    def given(self, **inputs: list[Any]) -> "StepContext":
        return self._replace(inputs={**self.inputs, **inputs})


class Constant:
    """A constant vector or matrix."""

    compiled, fresh = True, None

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.shape = array, array.shape
        rows = np.zeros((*array.shape[:-1], padded(array.shape[-1])))
        rows[..., : array.shape[-1]] = array
        self.constants = rows.ravel()

    @property
    def terms(self) -> list["Constant"]:
        return [self]

    @cached_property
    def _pattern(self) -> np.ndarray:
        return np.where((self.array == 0) | (np.abs(self.array) == 1), self.array + 0.0, np.nan)

    def structure(self, looped: bool) -> Any:
        return self.shape if looped else (self.shape, self._pattern.tobytes())

    def get(self, context: StepContext) -> Any:
        return context.ops.table(context.memory(self), self.array if context.ops.looped else self._pattern)


class Signature:
    """What a part is bound to: the state's size, the inputs' forms, and real values to check a trace on.

    `sample` gives some states and one step's inputs.
    """

    def __init__(
        self, size: int, forms: Forms, sample: Callable[[], tuple[Sequence[np.ndarray], Mapping[str, Any]]]
    ) -> None:
        self.size, self.forms, self._sample = size, forms, sample

    @cached_property
    def sample(self) -> tuple[Sequence[np.ndarray], Mapping[str, Any]]:
        return self._sample()


class Call:
    """A user's function, with the inputs that it takes at this signature."""

    def __init__(
        self, function: UserFunction, signature: Signature, angles: Sequence[int] = (), **extra: tuple[int, ...]
    ) -> None:
        self.function, self.takes_state = function, function.takes_state(signature.forms)
        known = {**signature.forms, **{name: (shape, NUMBERS) for name, shape in extra.items()}}
        self.sources = {
            name: source for name, source in function.parameters(signature.forms).items() if source in known
        }
        for name, source in function.parameters(signature.forms).items():
            if name not in self.sources and function.required[name]:
                raise ModelError(
                    f"{source}: the {function.role} function {function!r} needs this input. Pass it by keyword"
                )
        forms: dict[str, Any] = {STATE: ((signature.size,), NUMBERS)} if self.takes_state else {}
        forms |= {name: known[source] for name, source in self.sources.items()}
        states, inputs = signature.sample
        samples = [self.arguments(x, {"next_state": x, **inputs}) for x in (states if self.takes_state else states[:1])]
        try:
            self.routine = Routine(function.function, forms, samples, "rng" in function.required, angles)
        except Exception as error:
            given = ", ".join(
                f"{name or 'a state from the belief'} of shape {shape}" for name, (shape, _) in forms.items()
            )
            raise ModelError(
                f"{function.role}: {function!r} raised {type(error).__name__}: {error} (given {given})"
            ) from error
        self.shape, self.constants, trace = self.routine.shape, self.routine.constants, self.routine.trace
        self.compiled, self.fresh = trace is not None, None if trace is None or function.constant else trace.fresh

    def warn(self) -> None:
        if not self.compiled and not self.function.warned:
            self.function.warned = True
            message = (
                f"{self.function.role}: {self.function!r} runs in Python, which is slower: {self.routine.obstacle}"
            )
            warn(message, CompileWarning)

    def arguments(self, x: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return {STATE: x} | {name: inputs[source] for name, source in self.sources.items()}

    def structure(self, looped: bool) -> Any:
        return self.routine.structure, tuple(self.sources.items())

    def use(self, method: str, context: StepContext, *args: Any, **options: Any) -> Any:
        """One of the routine's ways of being used in a kernel."""
        inputs = self.arguments(None, context.inputs)
        return getattr(self.routine, method)(context.ops, context.memory(self), *args, inputs=inputs, **options)

    def python(self, x: np.ndarray, inputs: Mapping[str, Any]) -> np.ndarray:
        """The result in plain Python, or the error that explains why a kernel got no usable one."""
        role, arguments = self.function.role, self.arguments(x, inputs)
        try:
            result = self.routine.python(arguments)
        except Exception as error:
            result, problem = None, f"raised {type(error).__name__}: {error}"
        if result is None or np.isnan(result).any() or (result == math.inf).any():
            for name, source in self.sources.items():
                if source != "observation" and not np.isfinite(arguments[name]).all():
                    raise ModelError(f"{source}: is missing or not finite, and the {role} needs it")
            problem = problem if result is None else f"gave {result.tolist()}"
            raise ModelError(f"{role}: {self.function!r} {problem}" + f" at the state {x.tolist()}" * self.takes_state)
        return result

    def expect_shape(self, *shapes: tuple[int, ...]) -> None:
        if self.shape not in shapes:
            raise ModelError(f"{self.function.role}: {self.function!r} gives shape {self.shape}; expected {shapes[0]}")


class Matrix:
    """A matrix that is constant or a function of the inputs. `get` gives its transpose."""

    def __init__(self, given: np.ndarray | Call, columns: int) -> None:
        self.term = given if isinstance(given, Call) else Constant(given.T)
        shape = given.shape
        self.shape = shape if len(shape) == 2 else (math.prod(shape), 1) if columns == 1 else (1, math.prod(shape))

    def get(self, context: StepContext, x: Any = None) -> Any:
        if isinstance(self.term, Constant):
            return self.term.get(context)
        return context.ops.transpose(self.term.use("value", context, x, shape=self.shape))

    def nonzero(self) -> np.ndarray:
        if isinstance(self.term, Constant):
            return self.term.array.T != 0
        return self.term.routine.nonzero().reshape(self.shape)

    def python(self, x: np.ndarray, inputs: Mapping[str, Any]) -> np.ndarray:
        return self.term.array.T if isinstance(self.term, Constant) else self.term.python(x, inputs).reshape(self.shape)


class Noise:
    """A covariance that is constant or a function. `definite` says that it is known not to be singular."""

    def __init__(self, name: str, given: Given, signature: Signature, size: int) -> None:
        self.name, self.size, self.call = name, size, None
        if isinstance(given, UserFunction):
            self.call = Call(given, signature)
            self.call.expect_shape((size, size), (size,), ())
            self.terms: list[Any] = [self.call]
            self.definite, self.diagonal = given.definite, len(self.call.shape) < 2
        else:
            rows, weights, _ = checks.factorize(name, checks.covariance(name, given, size))
            self.terms, self.definite = [Constant(rows), Constant(weights)], bool(weights.all())
            self.diagonal = np.count_nonzero(rows) == size
        self.varies = self.call is not None and self.call.takes_state

    def get(self, context: StepContext, x: Any) -> Factor:
        """The triangular factor. Where the matrix is no covariance, a weight is NaN."""
        ops = context.ops
        if self.call is None:
            return Factor(*(term.get(context) for term in self.terms))
        value = partial(self.call.use, "value", context, x)
        if len(self.call.shape) == 2:
            return decompose(ops, value(shape=self.call.shape))
        given = ops.entries(value(shape=(math.prod(self.call.shape),)))
        weights = [ops.where(variance >= 0.0, variance, math.nan) for variance in given]
        return Factor(ops.array(np.eye(self.size)), ops.array(weights * (self.size // len(weights))))

    def matrix(self, context: StepContext, x: Any) -> Any:
        """The covariance itself, unchecked."""
        if self.call is not None and len(self.call.shape) == 2:
            return self.call.use("value", context, x, shape=self.call.shape)
        return compose(context.ops, self.get(context, x))

    def check(self, x: np.ndarray, inputs: Mapping[str, Any]) -> None:
        if self.call is not None:
            checks.factorize(self.name, checks.covariance(self.name, self.call.python(x, inputs), self.size))
