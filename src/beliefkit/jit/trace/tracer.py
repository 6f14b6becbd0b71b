"""Running a function on symbols, once for each way through its branches."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beliefkit.jit.ir.graph import FLOAT, Graph, Value
from beliefkit.jit.ir.ops import as_number, each, where
from beliefkit.jit.ir.program import Program
from beliefkit.jit.trace.generator import TracedGenerator
from beliefkit.jit.trace.sandbox import Sandbox
from beliefkit.jit.trace.symbols import Symbol, Untraceable, lift, objects, unwrap

MOST_PATHS = 256
MOST_DECISIONS = 40
MOST_OPERATIONS = 20_000
MOST_COMPONENTS = 2000  # LLVM takes time in the square of the loads and stores that stand in a row.
STATE = ""  # The name of the argument that is passed by position.


class _Tracer(Graph):
    def __init__(self) -> None:
        super().__init__()
        self.planned: list[bool] = []
        self.decisions: dict[Value, bool] = {}

    def make(self, op: str, *args: Any, kind: str = "", width: int = 0) -> Any:
        if len(self.known) > MOST_OPERATIONS:
            raise Untraceable(f"it takes more than {MOST_OPERATIONS:,} operations on single numbers")
        return super().make(op, *args, kind=kind, width=width)

    def decide(self, condition: Value) -> bool:
        if condition not in self.decisions:
            made = len(self.decisions)
            if made >= MOST_DECISIONS:
                raise Untraceable("it has a loop whose length depends on a traced value")
            self.decisions[condition] = self.planned[made] if made < len(self.planned) else True
        return self.decisions[condition]


@dataclass(frozen=True)
class Trace:
    """What a function does to arguments of given shapes. `fresh` tells whether that still holds."""

    program: Program
    constants: np.ndarray
    shape: tuple[int, ...]
    fresh: Callable[[], bool] | None
    states: int

    @property
    def is_affine(self) -> bool:
        """Whether the result is a constant plus a matrix times the state."""
        return self.program.is_affine(self.states)


def invoke(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Call with the state first, if there is one, and all else by name."""
    if STATE not in arguments:
        return function(**arguments)
    return function(arguments[STATE], **{name: value for name, value in arguments.items() if name != STATE})


def trace(
    function: Callable[..., Any],
    shapes: Mapping[str, tuple[int, ...]],
    random: bool = False,
    truths: Sequence[str] = (),
) -> Trace:
    """The program's inputs are the arguments' entries, end to end. `random` also passes an `rng`.

    Arguments named in `truths` are passed as real booleans, with a path for each choice.
    """
    states = math.prod(shapes.get(STATE, (0,)))
    if states > MOST_COMPONENTS:
        raise Untraceable(f"its state has more than {MOST_COMPONENTS:,} components")
    tracer, sandbox = _Tracer(), Sandbox()
    copy = sandbox.swap(function)
    arguments, count, paths = {}, 0, 0
    for name, shape in shapes.items():
        entries = [Symbol(tracer.make("input", count + i, kind=FLOAT)) for i in range(math.prod(shape))]
        arguments[name], count = np.array(entries, object).reshape(shape), count + len(entries)

    def explore(planned: list[bool]) -> np.ndarray:
        """The result, merged over every path that starts with the planned decisions."""
        nonlocal paths
        paths += 1
        if paths > MOST_PATHS:
            raise Untraceable(f"it has more than {MOST_PATHS} ways through its branches")
        tracer.planned, tracer.decisions = planned, {}
        given = {name: lift(array.copy())[()] for name, array in arguments.items()}
        for name in truths:
            given[name] = lift(arguments[name].astype(bool)) if shapes[name] else bool(given[name])
        if random:
            given["rng"] = TracedGenerator(lambda kind, index: Symbol(tracer.make(kind, index, kind=FLOAT)))
        result = np.asarray(each(lambda entry: as_number(unwrap(entry)), objects(invoke(copy, given))), object)
        decisions = list(tracer.decisions.items())
        for depth in reversed(range(len(planned), len(decisions))):
            other = explore([choice for _, choice in decisions[:depth]] + [False])
            if other.shape != result.shape:
                raise Untraceable("its branches give results of different shapes")
            result = np.asarray(where(decisions[depth][0], result, other), object)
        return result

    with np.errstate(all="ignore"):
        result = explore([])
    return Trace(*Program.extract(tracer, list(result.flat)), result.shape, sandbox.guard(), states)
