"""A user's function, ready for use in a kernel: traced if that gives Python's answer, and otherwise called back."""

import linecache
import math
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from beliefkit.jit.ir import slopes
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Buffer, Variable
from beliefkit.jit.ir.evaluation import Evaluator, Sweep, no_draw
from beliefkit.jit.ir.graph import INT, Scalar, width_of
from beliefkit.jit.ir.ops import equal, where
from beliefkit.jit.ir.random import Draws
from beliefkit.jit.ir.rolling import Rolled
from beliefkit.jit.ir.searches import searched
from beliefkit.jit.runtime.callback import JACOBIAN, Callback, restored
from beliefkit.jit.runtime.interpreter import call_python
from beliefkit.jit.runtime.redo import Redo, Replay
from beliefkit.jit.runtime.vectorized import Vectorized
from beliefkit.jit.trace.recording import Untraceable
from beliefkit.jit.trace.tracer import STATE, Forms, Trace, invoke, trace

Samples = Sequence[Mapping[str, np.ndarray]]  # Real arguments, as flat doubles by name.
Inputs = Mapping[str, Sequence[Scalar]]
_NUMPY = os.path.dirname(np.__file__)
_LIBRARIES = os.path.dirname(os.path.dirname(__file__)), _NUMPY, os.path.join(os.path.dirname(_NUMPY), "scipy")
_ATTEMPTS = 200
_MOST_TANGENTS = 24
# In instructions, with their tangents. For a longer program, Python takes differences.
_LONGEST_DIFFERENTIATED = 10_000
_LONGEST_WRITTEN_OUT = 2000  # Its slopes take about a second to compile. Those of a longer program stay loops.


def _fixed_draw(kind: str, index: int) -> float:
    """Well spread numbers, from the golden ratio, that stand for draws while a trace is checked."""
    share = (index + 1) * 0.6180339887498949 % 1
    return share if kind == "uniform" else 4 * share - 1.9


def _obstacle(function: Callable[..., Any], error: Exception) -> str:
    """Where and why tracing stopped."""
    import traceback

    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_LIBRARIES)]
    code = getattr(getattr(function, "func", function), "__code__", None)
    reason = str(error) if isinstance(error, Untraceable) else f"{type(error).__name__}: {error}"
    if frames:
        file, line = frames[-1].filename, frames[-1].lineno
    elif code is not None:
        file, line = code.co_filename, code.co_firstlineno
    else:
        return reason
    return f"{reason}, at {file}, line {line}: {linecache.getline(file, line or 0).strip()}".rstrip(": ")


def _left_to_python(traced: Trace, swept: Sweep) -> Untraceable:
    """Why the program has a fault at a state where Python has an answer."""
    met = (cause for fault, cause in zip(traced.program.faults, traced.causes, strict=True) if swept.values[fault])
    cause = next(met) or next(iter(traced.refusals), None)
    if isinstance(cause, Untraceable):
        return cause
    if cause is None:
        return Untraceable("it handles an error, or a number overflows its type or is out of range")
    return Untraceable(f"it meets a case that only Python handles ({cause})").with_traceback(cause.__traceback__)


class Routine:
    """The trace, which may be given as `traced`, is checked against plain Python on the `samples`.

    Attributes:
        trace: The trace, or None if the function is called back.
        obstacle: Why it is called back, always or at times.
        constants: The numbers that the kernel needs.
        structure: Equal for routines that can share a kernel.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        forms: Forms,
        samples: Samples,
        random: bool = False,
        may_draw: bool = True,
        traced: Trace | None = None,
    ) -> None:
        self.function, self.forms, self.samples, self.random, self.may_draw = function, forms, samples, random, may_draw
        self.obstacle = ""
        self.trace: Trace | None = None
        try:
            if not isinstance(function, Vectorized):
                self.trace = self._checked(traced or trace(function, forms, random))
        except Exception as error:
            self.obstacle = _obstacle(function, error)
        self.shape = self._first_result().shape if self.trace is None else self.trace.shape
        self.size = math.prod(self.shape)
        self.structure = (
            self.trace and (self.trace.program, self.trace.is_complete),
            self.shape,
            tuple(forms.items()),
            isinstance(function, Vectorized),
        )
        if self.trace is None:
            self.callback = Callback(function, forms, self.size, random)
            self.constants = np.array([self.callback.address], np.int64).view(float)
            return
        program, refusals = self.trace.program, self.trace.refusals
        self.rolled, length = Rolled.of(program, self.trace.states, self.trace.constants), len(program.instructions)
        self.rolls_slopes = self.rolled is not None and length > _LONGEST_WRITTEN_OUT
        self.too_long = (self.rolled.length if self.rolled else length) > _LONGEST_DIFFERENTIATED
        reason = (
            "it is too long to differentiate" if self.too_long else "it meets errors, or numbers that are not finite"
        )
        self.obstacle = _obstacle(function, refusals[0]) if refusals else reason
        by_chance = self.trace.foreign and program.is_random(program.faults)
        self.callback = self.redo = Redo(function, forms, self.size, random, _ATTEMPTS if by_chance else 1)
        self.constants = np.append((self.rolled or self.trace).constants, float(self.redo.address or 0))

    @cached_property
    def draws(self) -> bool:
        """Whether its result is random."""
        if self.trace is not None:
            return self.trace.program.is_random()
        if self.random:
            return True
        first = self._first_result()
        return any(not np.array_equal(self._first_result(), first, equal_nan=True) for _ in range(3))

    def python(self, sample: Mapping[str, np.ndarray], rng: Any = None) -> np.ndarray:
        """The result in plain Python."""
        given = restored(self.forms, sample)
        if self.random:
            given["rng"] = rng or np.random.default_rng(0)
        with np.errstate(all="ignore"):
            result = invoke(self.function, given)
        if result is None:
            raise TypeError("it returned None")
        return np.array(result, float)

    def _first_result(self) -> np.ndarray:
        for sample in self.samples[:-1]:
            with suppress(Exception):  # The function may be undefined at this point, which a filter need never visit.
                return self.python(sample)
        return self.python(self.samples[-1])

    def _checked(self, traced: Trace) -> Trace:
        program, refusals = traced.program, traced.refusals
        if program.is_random() and not (self.may_draw or self.random):
            raise Untraceable("it draws random numbers")
        if traced.foreign and refusals and program.is_random(program.faults):  # Python could not repeat the draws.
            raise refusals[0]
        for sample in self.samples:
            try:
                expected = self.python(sample, Replay(_fixed_draw).generator() if self.random else None)
            except Exception:
                continue
            inputs = [number for name in self.forms for number in sample[name].tolist()]
            swept = Evaluator(traced.constants, _fixed_draw).sweep(program, inputs)
            if swept.fault and np.isfinite(expected).all() and not traced.foreign:
                raise _left_to_python(traced, swept)
            rounding = 1e-5 if any(op == "single" for op, _, _ in program.instructions) else 1e-9
            comparable = not (swept.fault or traced.foreign)
            found = np.array(swept.outputs, float)
            if expected.shape != traced.shape or (comparable and not _agree(found, expected.ravel(), inputs, rounding)):
                raise Untraceable("its compiled form would give another answer")
        if traced.fresh is not None and not traced.fresh():
            raise Untraceable("it changes something outside itself")
        return traced

    def dependence(self) -> tuple[int, ...]:
        """For each entry of the result, a bit for each component of the state that it varies with."""
        if self.trace is None:
            return self.probe(self.samples[-1])
        return tuple(map(operator.or_, self.trace.program.dependence(self.trace.states), self._searched))

    @property
    def _searched(self) -> tuple[int, ...]:
        assert self.trace is not None
        return searched(self.trace.program, self.trace.states)

    def probe(self, sample: Mapping[str, np.ndarray]) -> tuple[int, ...]:
        """`dependence` at one sample, found by moving each component in plain Python."""
        n, masks = len(sample[STATE]), [0] * self.size
        try:
            before = self.python(sample)
            for i, component in enumerate(sample[STATE]):
                moved = sample[STATE].copy()
                moved[i] += 0.01 * abs(component) + 0.01
                for entry in np.flatnonzero(self.python({**sample, STATE: moved}) != before):
                    masks[entry] |= 1 << i
        except Exception:  # It is undefined near the sample, so nothing can be ruled out.
            return ((1 << n) - 1,) * self.size
        return tuple(masks)

    def nonzero(self) -> np.ndarray:
        """Whether each entry of the result can be other than 0."""
        if self.trace is not None:
            return ~self.trace.program.zeros()
        return self._first_result().ravel() != 0

    def _inputs(self, x: Sequence[Scalar], inputs: Inputs) -> list[Scalar]:
        return [value for name in self.forms for value in (x if name == STATE else inputs[name])]

    def _call_back(self, arrays: Arrays, constants: Buffer, inputs: Inputs, count: int, *states: Any) -> Buffer:
        """Where the results are."""
        k, given = arrays.builder, self._inputs([], inputs)
        start, end = self.callback.layout(count)
        memory = k.scratch(1 + end)
        memory[0], buffer = float(count), memory.at(1)
        buffer.write(given)
        if self.callback.states:
            for i, state in enumerate(states):
                arrays.save(state, buffer.at(len(given) + i * self.callback.states))
        call_python(k, Buffer(k, constants.pointers, INT)[0], memory, buffer.at(start), end - start)
        return buffer.at(start)

    def value(
        self, arrays: Arrays, constants: Buffer, x: Any, inputs: Inputs, shape: Any, draws: Draws | None = None
    ) -> Any:
        """The result at the state `x`, as an array of the given shape."""
        if self.trace is None:
            return arrays.load(self._call_back(arrays, constants, inputs, 1, x), shape)
        state = arrays.entries(x) if STATE in self.forms else []
        stream = draws.stream() if draws is not None and self.draws else None
        results, fault = self._run(constants, self._inputs(state, inputs), stream or no_draw)
        if self.draws and stream is None:
            fault = True  # Only Python has a generator to draw from.
        results = self._mended(constants, fault, stream, lambda: [*self._inputs([], inputs), *state], results)
        return arrays.array(np.array(results, object).reshape(shape))

    def _run(self, constants: Buffer, inputs: list[Scalar], draw: Any) -> tuple[list[Scalar], Any]:
        """The outputs, and the fault."""
        assert self.trace is not None
        if self.rolled is not None and constants.builder.on_host:
            outputs, _, fault = self.rolled.write(constants, inputs, draw)
            return outputs, fault
        swept = Evaluator(constants, draw).sweep(self.trace.program, inputs)
        return swept.outputs, swept.fault

    def _mended(self, constants: Buffer, fault: Any, stream: Any, given: Callable[[], Any], results: Any) -> Any:
        """Python's results where the fault holds. They are NaN off the host, or if Python cannot repeat the draws."""
        k = constants.builder
        if fault is False or not k.on_host or (stream is not None and not stream.repeatable):
            return [where(fault, math.nan, result) for result in results]
        address = constants.constant(len(self.constants) - 1)
        keeps_literals = self.trace is not None and self.trace.is_complete
        return self.redo.write(k, address, fault, 0 if stream is None else stream.start, given, results, keeps_literals)

    def values(self, arrays: Arrays, constants: Buffer, points: Any, inputs: Inputs) -> Any:
        """A row of results for each row of states, from one call back into Python."""
        return arrays.load(self._call_back(arrays, constants, inputs, len(points), points), (len(points), self.size))

    def normal_parts(self, arrays: Arrays, constants: Buffer, x: Any, inputs: Inputs) -> tuple[Any, Any]:
        """The result when every normal draw is 0, and a row for what each draw adds."""
        assert self.trace is not None
        program, given = self.trace.program, self._inputs(arrays.entries(x), inputs)
        count = max(1, program.draws("normal"))
        swept = Evaluator(constants).differentiate(program, given, count, "normal")
        return arrays.array(swept.outputs), arrays.array(swept.jacobian(count))

    def linearize(self, arrays: Arrays, constants: Buffer, x: Any, spread: Any, inputs: Inputs) -> tuple[Any, Any]:
        """The result, and its Jacobian, transposed: a row for each component of the state."""
        n = len(x)
        if self.trace is None:
            results = self._call_back(arrays, constants, inputs, JACOBIAN, x, spread())
            return arrays.load(results, (self.size,)), arrays.load(results.at(self.size), (n, self.size))
        long = n > _MOST_TANGENTS or n * len(self.trace.program.instructions) > _LONGEST_DIFFERENTIATED
        if long and (arrays.looped or (self.rolls_slopes and width_of(*self._inputs(arrays.entries(x), inputs)) == 1)):
            results = self._row_by_row(arrays, constants, x, spread(), inputs)
            return arrays.load(results, (self.size,)), arrays.load(results.at(self.size), (n, self.size))
        state, nearby = arrays.entries(x), partial(self._nearby, constants, inputs)
        swept = Evaluator(constants).differentiate(self.trace.program, self._inputs(state, inputs), n)
        jacobian = slopes.jacobian(
            arrays.builder, swept, nearby, state, lambda: arrays.entries(spread()), self._searched
        )
        fault = swept.fault | slopes.is_lost(self.trace.program, jacobian.flat)

        def given() -> list[Scalar]:
            return [*self._inputs([], inputs), *state, *arrays.entries(spread())]

        mended = np.array(self._mended(constants, fault, None, given, [*swept.outputs, *jacobian.flat]), object)
        return arrays.array(mended[: self.size]), arrays.array(mended[self.size :].reshape(n, self.size))

    def _nearby(self, constants: Buffer, inputs: Inputs, point: list[Scalar]) -> list[Scalar]:
        results, fault = self._run(constants, self._inputs(point, inputs), no_draw)
        return [where(fault, math.nan, result) for result in results]

    def _row(self, constants: Buffer, inputs: Inputs, i: Scalar, x: list[Any], spread: list[Any]) -> tuple[Any, ...]:
        """The outputs, their slopes by component `i` of the state, and the fault."""
        assert self.trace is not None
        k, picked = constants.builder, [equal(i, j) for j in range(len(x))]
        given, seeds = self._inputs(x, inputs), [where(own, 1.0, 0.0) for own in picked]
        both = k.stack(2 * len(x))
        both.write([*x, *spread])
        component, deviation = both[i], both[i + len(x)]
        hidden = [int(mask != 0) for mask in self._searched]

        def nearby(moved: list[Scalar]) -> list[Scalar]:
            return self._nearby(constants, inputs, [*map(where, picked, moved * len(x), x)])

        if self.rolled is not None and self.rolls_slopes:
            watch = slopes.Watch(k, component, deviation)
            outputs, row, fault = self.rolled.write(constants, given, no_draw, seeds, watch)
            return outputs, watch.mended(row, nearby, hidden), fault
        tangents = {("input", j): {0: seed} for j, seed in enumerate(seeds)}
        swept = Evaluator(constants).sweep(self.trace.program, given, tangents)
        jacobian = slopes.jacobian(k, swept, nearby, [component], lambda: [deviation], hidden)
        return swept.outputs, list(jacobian[0]), swept.fault

    def _row_by_row(self, arrays: Arrays, constants: Buffer, x: Any, spread: Any, inputs: Inputs) -> Buffer:
        """Where the result and the Jacobian are. A loop carries one tangent at a time, so the code stays short."""
        assert self.trace is not None
        k, given = arrays.builder, self._inputs([], inputs)
        room, state, deviations = self.redo.room(k, JACOBIAN), arrays.entries(x), arrays.entries(spread)
        arguments, results, fault = room.arguments, room.results, Variable(k, self.too_long)
        for i in () if self.too_long else k.range(0, len(x)):
            outputs, row, failed = self._row(constants, inputs, i, state, deviations)
            fault.value = fault.value | failed | slopes.is_lost(self.trace.program, row)
            results.write(outputs)
            results.at((i + 1) * self.size).write(row)
        with k.when(fault.value):
            arguments.write(given)
            arrays.save(x, arguments.at(len(given)))
            arrays.save(spread, arguments.at(len(given) + len(x)))
            room.call(constants.constant(len(self.constants) - 1))
        return results


def _agree(found: np.ndarray, expected: np.ndarray, inputs: list[float], rounding: float) -> bool:
    """Equal but for rounding, which cancellation can make as large as that of the largest number involved."""
    involved = np.abs(np.append(expected, inputs))
    slack = max(1e-13, rounding**2 * 1e4) * involved.max(initial=0, where=np.isfinite(involved))
    with np.errstate(all="ignore"):
        close = np.abs(found - expected) <= rounding * np.abs(expected) + slack
    return bool((close | (found == expected) | np.isnan(expected)).all())
