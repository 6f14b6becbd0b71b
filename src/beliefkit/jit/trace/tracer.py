"""Running a function on stand-ins for its arguments, to get a program."""

import math
import operator
import random
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from beliefkit.jit import library
from beliefkit.jit.ir.graph import FLOAT, Scalar, Value
from beliefkit.jit.ir.ops import is_nan
from beliefkit.jit.ir.program import Instruction, Program
from beliefkit.jit.trace.calls import Caller
from beliefkit.jit.trace.recording import Abandon, Recording, Strategy, Untraceable, active
from beliefkit.jit.trace.regions import region
from beliefkit.jit.trace.sandbox import Sandbox
from beliefkit.jit.trace.values import (
    DOUBLE,
    LONG,
    TRUTH,
    Array,
    Number,
    Sealed,
    Selection,
    as_array,
    entries,
    instances_in,
    scalar,
    truth,
)

MOST_COMPONENTS = 2000  # LLVM takes time in the square of the loads and stores that stand in a row.
STATE = ""  # The name of the argument that is passed by position.
_MAY_BE_MISSING = "observation"  # The one whose entries may well be NaN.
# What an argument holds. An object travels as its place in a list.
NUMBERS, WHOLE, TRUTHS, OBJECTS = "f", "i", "b", "O"
CELL = "t"  # Whole numbers that came as a tuple.
OPTIONAL = "?"  # After a kind: the argument is left out where all its numbers are NaN.
Forms = Mapping[str, tuple[tuple[int, ...], str]]  # Each argument's shape, and the kind of thing it holds.
_KEEP_NAN = {"add", "sub", "mul", "div", "neg", "fma", "sin", "cos", "sqrt", "exp", "atan2"}


class Trace(NamedTuple):
    """What a function does to arguments of given forms.

    Attributes:
        tables: The arrays whose addresses are among the constants, by their places there.
        fresh: Tells whether the trace still holds.
        obstacles: The exceptions that ended the paths which are left to Python.
        causes: For each of the program's faults, its obstacle if it has one.
        foreign: Whether it draws from a generator that is not its `rng`.
        is_complete: Whether it has every path that Python can take, so that what an output depends on is known.
    """

    program: Program
    constants: np.ndarray
    tables: dict[int, np.ndarray]
    shape: tuple[int, ...]
    fresh: Callable[[], bool] | None
    states: int
    obstacles: Sequence[Exception]
    causes: Sequence[Exception | None]
    foreign: bool
    is_complete: bool

    @property
    def is_affine(self) -> bool:
        """Whether the result is a constant plus a matrix times the state."""
        return self.program.is_affine(self.states) and not self.refusals

    @property
    def refusals(self) -> list[Untraceable]:
        """Why paths that Python can take are missing from the program."""
        return [obstacle for obstacle in self.obstacles if isinstance(obstacle, Untraceable)]


class _Source(Sealed):
    """The draws of a trace, as `draws.Generator` takes them."""

    def __call__(self, kind: str, shape: Any) -> Any:
        count = shape[0] if type(shape) is tuple and len(shape) == 1 else None
        if type(count) is Number and (mask := active.recording.counted.get(count.value)) is not None:
            return Selection(Array(np.array([active.recording.draw(kind, there) for there in mask]), DOUBLE), mask, -1)
        shape = np.broadcast_shapes(shape)
        drawn = [active.recording.draw(kind) for _ in range(math.prod(shape))]
        return Array(np.array(drawn, object).reshape(shape), DOUBLE)[()]

    def other(self, name: str) -> Any:
        raise Untraceable(f"the draw {name} has no compiled form")


def invoke(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Call with the state first, if there is one, and all else by name."""
    if STATE not in arguments:
        return function(**arguments)
    return function(arguments[STATE], **{name: value for name, value in arguments.items() if name != STATE})


def trace(function: Callable[..., Any], forms: Forms, random: bool = False) -> Trace:
    """The program's inputs are the arguments' entries, end to end. `random` also passes an `rng`."""
    if math.prod(forms.get(STATE, [(0,)])[0]) > MOST_COMPONENTS:
        raise Untraceable(f"its state has more than {MOST_COMPONENTS:,} components")
    for name, (_, kind) in forms.items():
        if OBJECTS in kind:
            raise Untraceable(f"its input {name} is not numeric")
    strategy, outer = Strategy(), active.recording
    try:
        while True:
            active.recording = Recording(strategy)
            try:
                with np.errstate(all="ignore"):
                    return _attempt(active.recording, function, forms, random)
            except Abandon as ending:
                if ending.args:
                    raise Untraceable(*ending.args).with_traceback(ending.__traceback__) from None
    finally:
        active.recording = outer


def _attempt(recording: Recording, function: Callable[..., Any], forms: Forms, takes_rng: bool) -> Trace:
    def generator(kind: type) -> Any:
        draws = library.module("draws")
        like = library.module("standard_random").Random if issubclass(kind, random.Random) else draws.Generator
        return sandbox.copy_class(draws.RandomState if issubclass(kind, np.random.RandomState) else like)(_Source())

    def run() -> Array:
        given, count = {"rng": generator(np.random.Generator)} if takes_rng else {}, 0
        for name, (shape, kind) in forms.items():
            inputs = [recording.make("input", count + i, kind=FLOAT) for i in range(math.prod(shape))]
            count += len(inputs)
            if name == _MAY_BE_MISSING:
                recording.doubtful.update(inputs)
            if not (OPTIONAL in kind and recording.decide(reduce(operator.and_, map(is_nan, inputs)))):
                given[name] = _argument(inputs, shape, kind.removesuffix(OPTIONAL))
        if (result := invoke(sandbox.swap(function), given)) is None:
            raise TypeError("it returned None")
        if instances_in([result]):
            result = recording.call(np.array, result, float)
        result = entries(as_array(result), DOUBLE).copy()
        return Array(result, DOUBLE)

    sandbox = Sandbox(recording, generator)
    recording.call = Caller(sandbox)
    result = region(_Opaque(run))
    if recording.made:
        raise Untraceable("its branches give results of different shapes")
    if recording.folded and recording.discards:
        recording.strategy.folds_zeros = False
        raise Abandon
    outputs, constants, tables = [float(v) if type(v) is not Value else v for v in result.cells.flat], list[float](), {}

    def outside(value: Any) -> Instruction | None:
        if type(value) is Value and value.op != "table":
            return None
        if type(value) is Value:
            tables[len(constants)] = value.args[0].array
        constants.append(value.args[0].address if type(value) is Value else value)
        return Instruction("table" if type(value) is Value else "data", (), len(constants) - 1)

    faults = list(recording.faults) if recording.catches else _not_implied(list(recording.faults), outputs)
    program, states = Program.extract(outputs, faults, outside), math.prod(forms.get(STATE, [(0,)])[0])
    found = program, np.array(constants, float), tables, result.shape, sandbox.guards.compiled(), states
    causes, is_complete = [recording.faults[fault] for fault in faults], not (recording.obstacles or recording.catches)
    return Trace(*found, recording.obstacles, causes, recording.foreign, is_complete)


class _Opaque(Sealed):
    """A function that makes all that it changes, so that a region has nothing to save."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function

    def __call__(self) -> Any:
        return self.function()


def _argument(inputs: list[Value], shape: tuple[int, ...], kind: str) -> Any:
    """A single truth value is passed as a real one, with a path for each choice."""
    if kind == CELL:
        return active.recording.call.sandbox.copy_class(library.module("cells").Cell)(_argument(inputs, shape, WHOLE))
    dtype, values = (
        {NUMBERS: DOUBLE, WHOLE: LONG, TRUTHS: TRUTH}[kind],
        map(truth, inputs) if kind == TRUTHS else inputs,
    )
    array = np.array([*values], object).reshape(shape)
    if shape:
        return Array(array, dtype)
    return active.recording.decide(array.item()) if kind == TRUTHS else scalar(array.item(), dtype, True)


def _not_implied(faults: list[Scalar], outputs: Sequence[Scalar]) -> list[Scalar]:
    """Leave out each test for a NaN that is bound to reach the result, since a filter looks into that anyway."""
    reaching, pending = set(), [output for output in outputs if type(output) is Value]
    while faults and pending:
        if (value := pending.pop()) not in reaching:
            reaching.add(value)
            pending += [arg for arg in value.args if type(arg) is Value and value.op in _KEEP_NAN]

    def is_implied(fault: Any) -> bool:
        return (
            type(fault) is Value and fault.op == "ne" and fault.args[0] is fault.args[1] and fault.args[0] in reaching
        )

    return [fault for fault in faults if not is_implied(fault)]
