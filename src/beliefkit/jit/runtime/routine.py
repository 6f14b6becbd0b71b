"""A user's function, ready for use in a kernel: traced if that gives Python's answer, and otherwise called back."""

import linecache
import math
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Buffer
from beliefkit.jit.ir.graph import INT, Scalar
from beliefkit.jit.ir.random import Draws
from beliefkit.jit.runtime.callback import JACOBIAN, OBJECTS, TRUTHS, Callback, Forms, restore
from beliefkit.jit.trace.generator import TracedGenerator
from beliefkit.jit.trace.symbols import Untraceable
from beliefkit.jit.trace.tracer import STATE, Trace, invoke, trace

Samples = Sequence[Mapping[str, np.ndarray]]  # Real arguments, as flat doubles by name.
Inputs = Mapping[str, Sequence[Scalar]]
_LIBRARIES = (os.path.dirname(os.path.dirname(__file__)), os.path.dirname(np.__file__))


def _fixed_draw(kind: str, index: int) -> float:
    """Well spread numbers, from the golden ratio, that stand for draws while a trace is checked."""
    share = (index + 1) * 0.6180339887498949 % 1
    return share if kind == "uniform" else 4 * share - 1.9


def _obstacle(function: Callable[..., Any], error: Exception) -> str:
    """Where and why tracing stopped."""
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


class Routine:
    """The trace is checked against plain Python on the `samples`.

    Attributes:
        trace: The trace, or None if the function is called back.
        obstacle: Why it is called back.
        constants: The numbers that the kernel needs.
        structure: Equal for routines that can share a kernel.
    """

    def __init__(self, function: Callable[..., Any], forms: Forms, samples: Samples, random: bool = False) -> None:
        self.function, self.forms, self.samples, self.random = function, forms, samples, random
        self.obstacle = ""
        self.trace: Trace | None = None
        try:
            self.trace = self._checked_trace()
        except Exception as error:
            self.obstacle = _obstacle(function, error)
        if self.trace is not None:
            self.shape, self.constants = self.trace.shape, self.trace.constants
        else:
            self.shape = self._first_result().shape
            self.callback = Callback(function, forms, math.prod(self.shape), random)
            self.constants = np.array([self.callback.address], np.int64).view(float)
        self.size = math.prod(self.shape)
        self.structure = (self.trace and self.trace.program, self.shape, tuple(forms.items()))

    def python(self, sample: Mapping[str, np.ndarray], rng: Any = None) -> np.ndarray:
        """The result in plain Python."""
        given = {name: restore(name, sample[name], *form) for name, form in self.forms.items()}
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

    def _checked_trace(self) -> Trace:
        for name, (_, kind) in self.forms.items():
            if kind == OBJECTS:
                raise Untraceable(f"its input {name} is not numeric")
        truths = [name for name, (_, kind) in self.forms.items() if kind == TRUTHS]
        traced = trace(self.function, {name: shape for name, (shape, _) in self.forms.items()}, self.random, truths)
        for sample in self.samples:
            try:
                expected = self.python(sample, TracedGenerator(_fixed_draw))
            except (ArithmeticError, ValueError, LookupError):
                continue
            inputs = [number for name in self.forms for number in sample[name].tolist()]
            found = np.array(traced.program.run(inputs, traced.constants, _fixed_draw), float)
            if expected.shape != traced.shape or not _agree(found, expected.ravel(), inputs):
                raise Untraceable("its compiled form would give another answer")
        if traced.fresh is not None and not traced.fresh():
            raise Untraceable("it changes something outside itself")
        return traced

    def dependence(self) -> tuple[int, ...]:
        """For each entry of the result, a bit for each component of the state that it varies with."""
        if self.trace is None:
            return self.probe(self.samples[-1])
        return self.trace.program.dependence(self.trace.states)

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
        buffer = k.scratch(end)
        buffer.write(given)
        if self.callback.states:
            for i, state in enumerate(states):
                arrays.save(state, buffer.at(len(given) + i * self.callback.states))
        k.call(Buffer(k, constants.pointers, INT)[0], buffer.address, count)
        return buffer.at(start)

    def value(
        self, arrays: Arrays, constants: Buffer, x: Any, inputs: Inputs, shape: Any, draws: Draws | None = None
    ) -> Any:
        """The result at the state `x`, as an array of the given shape."""
        if self.trace is None:
            return arrays.load(self._call_back(arrays, constants, inputs, 1, x), shape)
        given = self._inputs(arrays.entries(x) if STATE in self.forms else [], inputs)
        results = self.trace.program.run(given, constants, lambda kind, index: getattr(draws, kind)())
        return arrays.array(np.array(results, object).reshape(shape))

    def values(self, arrays: Arrays, constants: Buffer, points: Any, inputs: Inputs) -> Any:
        """A row of results for each row of states, from one call back into Python."""
        return arrays.load(self._call_back(arrays, constants, inputs, len(points), points), (len(points), self.size))

    def normal_parts(self, arrays: Arrays, constants: Buffer, x: Any, inputs: Inputs) -> tuple[Any, Any]:
        """The result when every normal draw is 0, and a row for what each draw adds."""
        assert self.trace is not None
        program, given = self.trace.program, self._inputs(arrays.entries(x), inputs)
        value, rows = program.differentiate(given, constants, max(1, program.draws("normal")), "normal")
        return arrays.array(value), arrays.array(rows)

    def linearize(self, arrays: Arrays, constants: Buffer, x: Any, spread: Any, inputs: Inputs) -> tuple[Any, Any]:
        """The result, and its Jacobian, transposed: a row for each component of the state."""
        n = len(x)
        if self.trace is None:
            results = self._call_back(arrays, constants, inputs, JACOBIAN, x, spread())
            return arrays.load(results, (self.size,)), arrays.load(results.at(self.size), (n, self.size))
        value, jacobian = self.trace.program.differentiate(self._inputs(arrays.entries(x), inputs), constants, n)
        return arrays.array(value), arrays.array(jacobian)


def _agree(found: np.ndarray, expected: np.ndarray, inputs: list[float]) -> bool:
    """Equal but for rounding, which cancellation can make as large as that of the largest number involved."""
    involved = np.abs(np.append(expected, inputs))
    slack = 1e-13 * involved.max(initial=0, where=np.isfinite(involved))
    with np.errstate(all="ignore"):
        close = np.abs(found - expected) <= 1e-9 * np.abs(expected) + slack
    return bool((close | (found == expected) | np.isnan(expected)).all())
