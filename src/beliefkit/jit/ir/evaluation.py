"""Evaluating a program, with its derivatives by forward mode: on plain numbers, or as code in a kernel."""

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from beliefkit.jit.ir.builder import Buffer, Variable
from beliefkit.jit.ir.graph import FLOAT, PRIMITIVES, Scalar, Tangent, width_of
from beliefkit.jit.ir.ops import apply, call
from beliefkit.jit.ir.program import DRAWS, Instruction, Program

Draw = Callable[[str, Any], Any]  # From "normal" or "uniform", and how many of that kind came before.


def no_draw(kind: str, index: Scalar) -> float:
    return 0.0


def any_of(conditions: Sequence[Scalar]) -> Any:
    return reduce(lambda a, b: apply("or", a, b), conditions, False)


class Step(NamedTuple):
    """An instruction as it was evaluated."""

    instruction: Instruction
    operands: list[Any]
    tangents: list[Any]
    value: Any
    tangent: Any


class Sweep(NamedTuple):
    """The value and the tangent of each of a program's instructions. A loop has a list of each."""

    program: Program
    values: list[Any]
    tangents: list[Any]

    @property
    def outputs(self) -> list[Scalar]:
        return [self.values[output] for output in self.program.outputs]

    @property
    def fault(self) -> Any:
        return any_of([self.values[fault] for fault in self.program.faults])

    def steps(self) -> Iterator[Step]:
        """Those on which the outputs depend."""
        for index in sorted(self.program.needed_by(self.program.outputs)):
            instruction = self.program.instructions[index]
            given, inner = ([column[i] for i in instruction.operands] for column in (self.values, self.tangents))
            yield Step(instruction, given, inner, self.values[index], self.tangents[index])

    def jacobian(self, count: int) -> np.ndarray:
        """Transposed: it has a row for each input or draw."""
        rows = [[self.tangents[output].get(i, 0.0) for output in self.program.outputs] for i in range(count)]
        return np.array(rows, object).reshape(count, len(self.program.outputs))


class Evaluator:
    """Gives numbers if `constants` is an array, and values in a kernel if it is a buffer."""

    def __init__(self, constants: Buffer | np.ndarray, draw: Draw = no_draw) -> None:
        self.draw = draw
        self.builder = constants.builder if isinstance(constants, Buffer) else None
        self.read = constants.constant if isinstance(constants, Buffer) else constants.item

    def sweep(
        self, program: Program, inputs: Sequence[Scalar], seeds: Mapping[tuple[str, int], Tangent] | None = None
    ) -> Sweep:
        """`seeds` holds the tangents of inputs and draws, by their op and place."""
        values: list[Any] = []
        tangents: list[Any] = []
        for instruction in program.instructions:
            op, operands, place = instruction
            given, inner = [values[i] for i in operands], [tangents[i] for i in operands] if seeds else []
            value, tangent = (inputs[place], {}) if op == "input" else self.step(instruction, given, inner)
            if seeds and not operands:
                tangent = seeds.get((op, place), {})
            values.append(value)
            tangents.append(tangent)
        return Sweep(program, values, tangents)

    def differentiate(self, program: Program, inputs: Sequence[Scalar], count: int, source: str = "input") -> Sweep:
        """With respect to the first `count` inputs, or normal draws."""
        return self.sweep(program, inputs, {(source, i): {i: 1.0} for i in range(count)})

    def step(self, instruction: Instruction, operands: list[Any], tangents: list[Any]) -> tuple[Any, Any]:
        """The result of any instruction but an input, and its tangent. `tangents` is empty if none is wanted."""
        op, _, place = instruction
        if op in PRIMITIVES:
            value, derivative = call(op, *operands), PRIMITIVES[op].derivative
            if not any(tangents):
                return value, {}
            if derivative is None:
                raise NotImplementedError(f"the primitive {op} has no derivative")
            return value, derivative(value, operands, tangents)
        if op == "loop":
            return self._loop(place, operands, tangents)
        if op == "solve":
            from beliefkit.jit.ir.dense import solve

            return solve(self.builder, place, operands, tangents)
        if op == "result":
            return operands[0][place], tangents[0][place] if tangents else {}
        if op in DRAWS:
            return self.draw(op, operands[0] if operands else place), {}
        if op == "lookup":  # It is constant between whole numbers.
            return self._lookup(np.dtype(place), operands[0]), {}
        return place if op == "literal" else self.read(place), {}

    def _lookup(self, dtype: np.dtype, address: Scalar) -> Scalar:
        if self.builder is None:
            return float(np.frombuffer(ctypes.string_at(int(address), dtype.itemsize), dtype)[0])  # type: ignore[arg-type]
        return self.builder.make("gather", apply("int", address), dtype.kind, dtype.itemsize, kind=FLOAT)

    def _loop(self, body: Program, operands: Sequence[Scalar], tangents: list[Tangent]) -> tuple[Any, list[Tangent]]:
        """The state holds what the loop carries, and then each entry of the tangents of that."""
        count, keys = len(body.outputs), sorted({key for tangent in tangents for key in tangent})
        entries = [(i, key) for i in range(count) if keys and type(operands[i]) is not bool for key in keys]
        state = [*operands[:count], *(tangents[i].get(key, 0.0) for i, key in entries)]

        def unpacked(state: list[Any]) -> list[Tangent]:
            carried: list[Tangent] = [{} for _ in range(count)]
            for (i, key), entry in zip(entries, state[count:], strict=True):
                carried[i][key] = entry
            return carried

        def turn(state: list[Any]) -> list[Any]:
            seeds = {("input", i): tangent for i, tangent in enumerate(unpacked(state) + tangents[count:])}
            swept = self.sweep(body, [*state[:count], *operands[count:]], seeds if keys else None)
            return [*swept.outputs, *(swept.tangents[body.outputs[i]].get(key, 0.0) for i, key in entries)]

        if self.builder is None:
            while state[0]:
                state = turn(state)
        else:
            width = width_of(*operands, *state, self.draw("uniform", 0) if body.is_random() else 0)
            variables = [Variable(self.builder, initial, width) for initial in state]
            with self.builder.repeat_while(lambda: variables[0].value):
                for variable, new in zip(variables, turn([variable.value for variable in variables]), strict=True):
                    variable.value = new
            state = [variable.value for variable in variables]
        return state[:count], unpacked(state)
