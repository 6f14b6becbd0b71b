"""Doing a compiled function again in plain Python, in the lanes where it met a fault."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from beliefkit.jit import library
from beliefkit.jit.ir.builder import Buffer, Builder, Variable
from beliefkit.jit.ir.evaluation import any_of
from beliefkit.jit.ir.graph import Scalar, Value, width_of
from beliefkit.jit.ir.ops import apply, as_number, equal, negate, where
from beliefkit.jit.ir.random import Stream
from beliefkit.jit.runtime.callback import JACOBIAN, Callback
from beliefkit.jit.runtime.interpreter import call_python, caller, doubles_at
from beliefkit.jit.trace.tracer import Forms

_OFTEN = 2000
_HEADER = 2  # A lane's fault and the start of its stream come before what a callback reads.


class Replay:
    """Draws by their numbers, as `draws.Generator` takes them, so that Python can repeat what a kernel drew."""

    def __init__(self, draw: Callable[[str, Any], Any], seed: int = 0) -> None:
        self.draw, self.seed, self.counts = draw, seed, {"normal": 0, "uniform": 0}

    def __call__(self, kind: str, shape: Any) -> Any:
        drawn = np.empty(shape)
        drawn.flat[:] = [self.draw(kind, self.counts[kind] + i) for i in range(drawn.size)]
        self.counts[kind] += drawn.size
        return drawn[()]

    def generator(self) -> Any:
        return library.module("draws").Generator(self)

    def other(self, name: str) -> Any:
        self.seed += 1
        return getattr(np.random.default_rng(self.seed % 2**64), name)


class Room(NamedTuple):
    """The buffer of a `Redo` in a kernel, and where in it the arguments and the `size` numbers of the results go."""

    memory: Buffer
    arguments: Buffer
    results: Buffer
    size: int
    lanes: int
    is_for_jacobian: bool

    def call(self, address: Scalar, fault: Any = True, stream: Any = 0) -> None:
        self.memory[0] = float(-self.lanes if self.is_for_jacobian else self.lanes)
        for row, value in enumerate([as_number(fault), apply("from_bits", stream)]):
            self.memory.at(1).store(row * self.lanes, value, self.lanes)
        call_python(self.memory.builder, apply("int", address), self.memory, self.results, self.size)


class Redo(Callback):
    """Its buffer starts with the count of lanes, negative for a Jacobian. After that each number is a row of lanes.

    A lane in which Python raises gets NaN, and the error is kept as `failure` with its state. `often` is called
    once there have been enough faults to slow a filter.

    Args:
        attempts: How often to look for an error, if the function draws from a generator that cannot be replayed.
    """

    def __init__(self, function: Callable[..., Any], forms: Forms, size: int, random: bool, attempts: int) -> None:
        super().__init__(function, forms, size, random)
        self.attempts, self.count = attempts, 0
        self.often: Callable[[], None] = lambda: None
        self.failure: tuple[Exception, np.ndarray] | None = None

    def write(
        self,
        k: Builder,
        address: Scalar,
        fault: Any,
        stream: Any,
        given: Callable[[], Sequence[Scalar]],
        results: Any,
        keeps_literals: bool,
    ) -> list[Scalar]:
        """In a kernel: the results, with Python's where the fault holds. `given` makes a callback's arguments.

        If it `keeps_literals`, zeros and ones can still fold away. Should Python differ there, the result is NaN.
        """
        lanes = width_of(fault, stream, *results)
        places = [row for row, result in enumerate(results) if type(result) is Value or not keeps_literals] or [0]
        variables = {row: Variable(k, results[row], lanes) for row in places}
        with k.when(fault):
            room = self.room(k, JACOBIAN if len(results) > self.size else 1, lanes)
            for row, value in enumerate(given()):
                room.arguments.store(row * lanes, value, lanes)
            room.call(address, fault & k.mask if lanes > 1 else True, stream)
            literals = (row for row in range(self.size) if row not in variables)
            differs = any_of([negate(equal(room.results.load(row * lanes, lanes), results[row])) for row in literals])
            for row, variable in variables.items():
                variable.value = where(differs, math.nan, room.results.load(row * lanes, lanes))
        return [variables[row].value if row in variables else result for row, result in enumerate(results)]

    def room(self, k: Builder, count: int, lanes: int = 1) -> Room:
        """For one state in each lane, or with a `count` of `JACOBIAN` for its Jacobian."""
        start, end = self.layout(count)
        memory = k.stack(1 + (_HEADER + end) * lanes)
        arguments = memory.at(1 + _HEADER * lanes)
        return Room(memory, arguments, arguments.at(start * lanes), (end - start) * lanes, lanes, count == JACOBIAN)

    def __call__(self, address: int) -> None:
        lanes = int(doubles_at(address, 1)[0])
        count = JACOBIAN if lanes < 0 else 1
        start, end = self.layout(count)
        rows = doubles_at(address + 8, (_HEADER + end) * abs(lanes)).reshape(-1, abs(lanes))
        rows[_HEADER + start :] = np.nan
        for lane in rows.T:
            if lane[0] and caller.error is None:
                seed, self.count = int(lane[1:2].view(np.int64)[0]), self.count + 1
                try:
                    if self.count == _OFTEN:
                        self.often()
                    with np.errstate(all="ignore"):
                        for _ in range(self.attempts):
                            self.fill(
                                lane[_HEADER:], count, Replay(Stream(seed), seed).generator() if self.random else None
                            )
                except Exception as error:
                    lane[_HEADER + start :] = np.nan
                    self.failure = error, lane[_HEADER + self.inputs :][: self.states].copy()
