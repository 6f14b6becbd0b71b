"""The matrices and functions of a model, as a kernel uses them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.errors import CompileWarning, ModelError, warn
from beliefkit.jit.ir.arrays import Arrays, padded
from beliefkit.jit.ir.builder import Buffer
from beliefkit.jit.ir.tape import Slots
from beliefkit.jit.runtime.callback import restored
from beliefkit.jit.runtime.routine import Routine
from beliefkit.jit.runtime.vectorized import Vectorized
from beliefkit.jit.trace.tracer import NUMBERS, OPTIONAL, STATE, WHOLE, Forms
from beliefkit.models.actions import by_place
from beliefkit.models.functions import UserFunction
from beliefkit.models.part import Given
from beliefkit.numerics.factored import Factor, Formed, compose, decompose
from beliefkit.numerics.spaces import Space

_MAY_DRAW = {"motion", "reward", "actions", "rollout", "preferred"}  # From np.random, with no rng parameter.


class StepContext(NamedTuple):
    """Where a step's code is being written.

    Attributes:
        ops: The kernel's arrays and loops.
        constants, offsets: The model's numbers, and where each term's start.
        inputs: The step's inputs by name, each as a list of numbers.
        space: Where the state lives.
        spread: Gives the belief's `Space.spread`, which scales finite differences and an integrator's error.
        draws: The random numbers of a state that is being drawn, for a function that adds noise of its own.
        evaluated: Gives, in a shape, what a vectorized function gave for this state before the kernel was called.
    """

    ops: Arrays
    constants: Buffer
    offsets: Mapping["Term", int]
    inputs: Mapping[str, list[Any]]
    space: Space
    spread: Callable[[], Any] = lambda: None
    draws: Any = None
    evaluated: Callable[["Call", tuple[int, ...]], Any] | None = None

    def memory(self, term: "Term") -> Buffer:
        return self.constants.at(self.offsets[term])

    def given(self, **inputs: list[Any]) -> "StepContext":
        return self._replace(inputs={**self.inputs, **inputs})

    def scaled_by(self, spread: Callable[[], Any]) -> "StepContext":
        return self._replace(spread=spread)


class Term(ABC):
    """A matrix or function whose numbers a kernel reads as `constants`. `fresh` tells whether they still hold."""

    constants: np.ndarray
    looked_up: Mapping[int, np.ndarray] = {}  # The arrays whose addresses are among the constants, by place.
    compiled = True
    fresh: Callable[[], bool] | None = None

    @abstractmethod
    def structure(self, looped: bool) -> Hashable:
        """Equal for terms that can share a kernel."""


class Constant(Term):
    """A constant vector or matrix."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.shape = array, array.shape
        rows = np.zeros((*array.shape[:-1], padded(array.shape[-1])))
        rows[..., : array.shape[-1]] = array
        self.constants = rows.ravel()

    @cached_property
    def _pattern(self) -> np.ndarray:
        return np.where((self.array == 0) | (np.abs(self.array) == 1), self.array + 0.0, np.nan)

    def structure(self, looped: bool) -> Hashable:
        return self.shape if looped else (self.shape, self._pattern.tobytes())

    def get(self, context: StepContext) -> Any:
        return context.ops.table(context.memory(self), self.array if context.ops.looped else self._pattern)


class Signature:
    """What a part is bound to: the state's space, the inputs' forms, and real values to check a trace on.

    `sample` gives some states and one step's inputs. If there are `named_actions`, the action is a place among them.
    """

    def __init__(
        self,
        space: Space,
        forms: Forms,
        sample: Callable[[], tuple[np.ndarray, Mapping[str, Any]]],
        named_actions: Sequence[Any] = (),
    ) -> None:
        self.space, self.size, self.forms, self._sample = space, space.size, forms, sample
        self.named_actions = named_actions

    @cached_property
    def sample(self) -> tuple[np.ndarray, Mapping[str, Any]]:
        return self._sample()


class Call(Term):
    """A user's function, with the inputs that it takes at this signature."""

    def __init__(self, function: UserFunction, signature: Signature, **extra: tuple[int, ...]) -> None:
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
        # An input that a step lacks has its default, as in `update`, or else is None.
        nones = {name: None for name, (_, kind) in forms.items() if OPTIONAL in kind and function.required[name]}
        called = partial(function.function, **nones) if nones else function.function
        for name, source in self.sources.items():
            if source == "action" and signature.named_actions:
                called, forms[name] = by_place(called, name, signature.named_actions), ((), WHOLE)
        called = Vectorized(called) if function.vectorized else called
        try:
            self.routine = Routine(called, forms, samples, "rng" in function.required, function.role in _MAY_DRAW)
        except Exception as error:
            given = ", ".join(
                f"{name or 'a state from the belief'} of shape {shape}" for name, (shape, _) in forms.items()
            )
            raise ModelError(
                f"{function.role}: {function!r} raised {type(error).__name__}: {error} (given {given})"
            ) from error
        self.shape, self.constants, trace = self.routine.shape, self.routine.constants, self.routine.trace
        self.looked_up = {} if trace is None else trace.tables
        self.compiled, self.fresh = trace is not None, None if trace is None or function.constant else trace.fresh

    def warn(self, may_vectorize: bool = False) -> None:
        """Say that it runs in Python: now, or if its compiled form often leaves a step to Python."""
        reason = self.routine.obstacle
        if may_vectorize:
            reason += "\nRewrite that, or let the function take many states as rows and pass vectorized=True"
        if self.compiled:
            self.routine.redo.often = partial(_warn, self.function, "often runs", reason)
        elif not self.function.vectorized:
            _warn(self.function, "runs", reason)

    @cached_property
    def slots(self) -> Slots:
        """The draws that it makes. Those of a function that runs in Python are counted in a few trials."""
        routine = self.routine
        if routine.trace is not None:
            return Slots.of(routine.trace.program)
        if not routine.random:
            return Slots(keyed=routine.draws)
        from beliefkit.jit.runtime.taped import TapedGenerator

        slots, states = Slots(keyed=True), 1009 if self.function.vectorized else 1  # A length of no other axis.
        for trial, sample in enumerate(4 * list(routine.samples)):
            rng = TapedGenerator(np.empty(0), np.empty(0), np.full(states, trial))
            with suppress(Exception), np.errstate(all="ignore"):
                if isinstance(routine.function, Vectorized):
                    given = restored(routine.forms, sample)
                    routine.function.on_rows(np.tile(given.pop(STATE), (states, 1)), **given, rng=rng)
                else:
                    routine.python(sample, rng.next_state())
            slots = slots.union(Slots((), rng.used["normal"], rng.used["uniform"]))
        return slots

    def on_cloud(self, states: np.ndarray, inputs: Mapping[str, Any], rng: Any, **rows: np.ndarray) -> np.ndarray:
        """The results of a vectorized function, a row for each state. `rows` are inputs that have a row for each."""
        function, values = self.routine.function, {name: inputs.get(key) for name, key in self.sources.items()}
        assert isinstance(function, Vectorized)
        if "observation" in values:  # It is padded to the longest sensor's length.
            values["observation"] = inputs["observation"][: math.prod(self.routine.forms["observation"][0])]
        given = restored(self.routine.forms, {name: value for name, value in values.items() if value is not None})
        given |= {name: value for name, value in rows.items() if name in self.sources}
        try:
            results = function.on_rows(states, **given, **({"rng": rng} if self.routine.random else {}))
            return results.reshape(len(states), self.routine.size)
        except Exception as error:
            self._check_inputs(inputs)
            problem = f"raised {type(error).__name__}: {error}"
            raise ModelError(f"{self.function.role}: {self.function!r} {problem}") from error

    def _check_inputs(self, inputs: Mapping[str, Any]) -> None:
        for source in self.sources.values():
            if source != "observation" and not np.isfinite(inputs.get(source, 0.0)).all():
                raise ModelError(f"{source}: is missing or not finite, and the {self.function.role} needs it")

    def arguments(self, x: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return {STATE: x} | {name: inputs[source] for name, source in self.sources.items()}

    def structure(self, looped: bool) -> Hashable:
        return self.routine.structure, tuple(self.sources.items())

    def use(self, method: str, context: StepContext, *args: Any, **options: Any) -> Any:
        """One of the routine's ways of being used in a kernel."""
        if self.function.vectorized and context.evaluated is not None and method == "value":
            return context.evaluated(self, options["shape"])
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
            self._check_inputs(inputs)
            problem = problem if result is None else f"gave {result.tolist()}"
            place = f" at the state {x.tolist()}" if self.takes_state else ""
            raise ModelError(f"{role}: {self.function!r} {problem}{place}")
        return result

    def refuse_draws(self) -> None:
        if self.routine.draws:
            cure = "Give its noise as noise_cov, or use ParticleFilter"
            raise ModelError(
                f"{self.function.role}: {self.function!r} draws random numbers, so it has no slope. {cure}"
            )

    def check_failure(self) -> None:
        """Raise what Python last raised where the kernel left a state to it."""
        if self.compiled and (failure := self.routine.redo.failure):
            (error, x), self.routine.redo.failure = failure, None
            place = f" at the state {x.tolist()}" if self.takes_state else ""
            raise ModelError(f"{self.function.role}: {self.function!r} raised {type(error).__name__}: {error}{place}")

    def expect_vector(self, size: int) -> None:
        if self.shape or size != 1:
            self.expect_shape((size,), (size, 1))

    def expect_shape(self, *shapes: tuple[int, ...]) -> None:
        if self.shape not in shapes:
            raise ModelError(f"{self.function.role}: {self.function!r} gives shape {self.shape}; expected {shapes[0]}")


def _warn(function: UserFunction, how: str, obstacle: str) -> None:
    if not function.warned:
        function.warned = True
        warn(f"{function.role}: {function!r} {how} in Python, which is slower: {obstacle}", CompileWarning)


def row_masks(flags: np.ndarray) -> tuple[int, ...]:
    """Each row of truth values as the bits of an integer."""
    return tuple(int.from_bytes(row.tobytes(), "little") for row in np.packbits(flags, axis=1, bitorder="little"))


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

    def dependence(self) -> tuple[int, ...]:
        """For each row, a bit for each entry that can be other than 0."""
        nonzero = self.term.array.T != 0 if isinstance(self.term, Constant) else self.term.routine.nonzero()
        return row_masks(nonzero.reshape(self.shape))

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
            rows, weights, _ = checks.factorize(name, given, size)
            self.definite, self.diagonal = bool(weights.all()), rows is None
            self.terms = [Constant(weights)] if rows is None else [Constant(weights), Constant(rows)]
        self.varies = self.call is not None and self.call.takes_state

    @cached_property
    def formed(self) -> Constant:
        """A constant covariance as a matrix. A kernel that has this among its terms need not form it at each step."""
        weights, rows = self.terms[0].array, self.terms[-1].array
        return Constant(np.diag(weights) if self.diagonal else (rows.T * weights) @ rows)

    @property
    def live(self) -> tuple[bool, ...]:
        """Whether each weight of its factor can be other than 0."""
        if self.call is None:
            return tuple((self.terms[0].array != 0).tolist())
        if not self.call.compiled:
            return (True,) * self.size
        nonzero = self.call.routine.nonzero().reshape(self.call.shape)
        return tuple(np.broadcast_to(nonzero if self.diagonal else nonzero.diagonal(), self.size).tolist())

    def compact(self, context: StepContext, x: Any) -> Factor:
        """The triangular factor, with None for the rows of a diagonal one. If it is no covariance, a weight is NaN."""
        ops = context.ops
        if self.call is None:
            return Factor(None if self.diagonal else self.terms[1].get(context), self.terms[0].get(context))
        if not self.diagonal:
            return decompose(ops, self.call.use("value", context, x, shape=self.call.shape))
        count = math.prod(self.call.shape)
        given, weights = self.call.use("value", context, x, shape=(count,)), ops.empty(self.size)
        for i in ops.range(0, self.size):
            variance = given[i if count > 1 else 0]
            weights[i] = ops.where(variance >= 0.0, variance, math.nan)
        return Factor(None, weights)

    def get(self, context: StepContext, x: Any) -> Factor:
        """The triangular factor."""
        factor = self.compact(context, x)
        factor = factor._replace(rows=context.ops.identity(self.size)) if self.diagonal else factor
        if context.ops.looped and vars(self).get("formed") in context.offsets:
            factor = Formed(*factor)
            factor.matrix = self.formed.get(context)
        return factor

    def matrix(self, context: StepContext, x: Any) -> Any:
        """The covariance itself, unchecked."""
        if self.call is not None and not self.diagonal:
            return self.call.use("value", context, x, shape=self.call.shape)
        return compose(context.ops, self.get(context, x))

    def check(self, x: np.ndarray, inputs: Mapping[str, Any]) -> None:
        if self.call is not None:
            checks.factorize(self.name, self.call.python(x, inputs), self.size)
