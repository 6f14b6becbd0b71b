"""A traced function as a list of instructions, with its numbers set apart as data."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from beliefkit.jit.ir.builder import Buffer
from beliefkit.jit.ir.graph import PRIMITIVES, Graph, Scalar, Tangent, Value
from beliefkit.jit.ir.ops import apply, call, where

Draw = Callable[[str, int], Any]  # From "normal" or "uniform", and how many of that kind came before.


class LookupTable:
    """An array that a traced function indexes by a traced value."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = np.array(values, float).ravel()


class Instruction(NamedTuple):
    """A primitive of earlier instructions' results, or one of these.

    `input`, `normal`, `uniform` and `data` give the argument, draw or constant at `place`. `literal` gives `place`
    itself: 0 or ±1, which fold away. `lookup` indexes the `size` constants from `place`, and gives NaN outside them.
    """

    op: str
    operands: tuple[int, ...] = ()
    place: Any = 0
    size: int = 0


@dataclass(frozen=True)
class Program:
    """Equal programs differ only in their constants, and so share a kernel."""

    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    @classmethod
    def extract(cls, graph: Graph, outputs: Sequence[Scalar]) -> tuple["Program", np.ndarray]:
        """The part of the graph that the outputs need, and its constants."""
        needed = graph.needed(*outputs)
        instructions: list[Instruction] = []
        constants: list[float] = []
        indices: dict[object, int] = {}
        tables: dict[LookupTable, int] = {}

        def index(arg: Any) -> int:
            key = arg if type(arg) is Value else (type(arg) is bool, arg)
            if key not in indices:
                indices[key] = len(instructions)
                if arg in (0, 1, -1):
                    instructions.append(Instruction("literal", (), arg if type(arg) is bool else float(arg)))
                else:
                    instructions.append(Instruction("data", (), len(constants)))
                    constants.append(arg)
            return indices[key]

        for value in filter(needed.__contains__, graph.root.statements):
            if value.op in PRIMITIVES:
                instruction = Instruction(value.op, tuple(map(index, value.args)))
            elif value.op == "lookup":
                table, entry = value.args
                if table not in tables:
                    tables[table] = len(constants)
                    constants += table.values.tolist()
                instruction = Instruction("lookup", (index(entry),), tables[table], len(table.values))
            else:
                instruction = Instruction(value.op, (), value.args[0])
            indices[value] = len(instructions)
            instructions.append(instruction)
        results = tuple(map(index, outputs))
        return cls(tuple(instructions), results), np.array(constants, float)

    def _values(self, inputs: Sequence[Scalar], constants: Buffer | np.ndarray, draw: Draw) -> list[Scalar]:
        values: list[Scalar] = []
        read = constants.constant if isinstance(constants, Buffer) else constants.item
        for op, operands, place, size in self.instructions:
            if op in PRIMITIVES:
                values.append(call(op, *(values[i] for i in operands)))
            elif op == "input":
                values.append(inputs[place])
            elif op == "literal":
                values.append(place)
            elif op == "data":
                values.append(read(place))
            elif op == "lookup":
                entry = values[operands[0]]
                inside = (entry >= 0.0) & (entry < float(size))
                values.append(where(inside, constants[apply("int", where(inside, entry, 0.0)) + place], math.nan))
            else:
                values.append(draw(op, place))
        return values

    def run(self, inputs: Sequence[Scalar], constants: Buffer | np.ndarray, draw: Draw) -> list[Scalar]:
        """The outputs: numbers from numbers, or values in a kernel when `constants` is its buffer."""
        values = self._values(inputs, constants, draw)
        return [values[output] for output in self.outputs]

    def differentiate(
        self, inputs: Sequence[Scalar], constants: Buffer | np.ndarray, count: int, source: str = "input"
    ) -> tuple[list[Scalar], np.ndarray]:
        """The outputs with every draw 0, and by forward mode their Jacobian, transposed: it has a row for each of the
        first `count` inputs, or normal draws."""
        values = self._values(inputs, constants, lambda op, index: 0.0)
        tangents: list[Tangent] = []
        for (op, operands, place, _), value in zip(self.instructions, values, strict=True):
            inner = [tangents[i] for i in operands]
            if op == source and place < count:
                tangents.append({place: 1.0})
            elif op == "lookup" or not any(inner):  # A look-up is constant between whole numbers.
                tangents.append({})
            elif derivative := PRIMITIVES[op].derivative:
                tangents.append(derivative(value, [values[i] for i in operands], inner))
            else:
                raise NotImplementedError(f"the primitive {op} has no derivative")
        rows = [[tangents[output].get(i, 0.0) for output in self.outputs] for i in range(count)]
        return [values[output] for output in self.outputs], np.array(rows, object).reshape(count, len(self.outputs))

    def is_affine(self, count: int, source: str = "input") -> bool:
        """Whether the outputs are a constant plus a matrix times the first `count` inputs, or normal draws."""
        degrees: list[int] = []  # 0 for constant, 1 for affine and 2 for anything else.
        for op, operands, place, _ in self.instructions:
            of = [degrees[i] for i in operands]
            if not operands:
                degrees.append(int(op == source and place < count))
            elif op == "mul":
                degrees.append(min(sum(of), 2))
            elif op in ("add", "sub", "neg") or (op == "div" and not of[1]) or (op == "select" and not of[0]):
                degrees.append(max(of))
            else:
                degrees.append(2 if any(of) else 0)
        return all(degrees[output] < 2 for output in self.outputs)

    def dependence(self, count: int) -> tuple[int, ...]:
        """For each output, a bit for each of the first `count` inputs that it varies with. Conditions do not count."""
        masks: list[int] = []
        for op, operands, place, _ in self.instructions:
            own = 1 << place if op == "input" and place < count else 0
            masks.append(reduce(operator.or_, (masks[i] for i in (operands[1:] if op == "select" else operands)), own))
        return tuple(masks[output] for output in self.outputs)

    def zeros(self) -> np.ndarray:
        """Whether each output is 0 whatever the inputs."""
        return np.array([self.instructions[output] == Instruction("literal", (), 0) for output in self.outputs])

    def draws(self, op: str) -> int:
        """How many `normal` or `uniform` numbers it may use."""
        return max((instruction.place + 1 for instruction in self.instructions if instruction.op == op), default=0)
