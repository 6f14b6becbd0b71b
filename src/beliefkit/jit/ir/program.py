"""A traced function as a list of instructions, with its numbers set apart as data."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from beliefkit.jit.ir.graph import PRIMITIVES, Scalar, Value

DRAWS = ("normal", "uniform")


class Table:
    """An array that a traced function indexes by a traced value. Kernels read it where it lies."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.address = array, float(array.ctypes.data)


class Instruction(NamedTuple):
    """A primitive of earlier instructions' results, or one of these.

    | `op` | Gives |
    |---|---|
    | `input`, `data` | the argument or constant at `place` |
    | `table` | the constant at `place`, which is a table's address |
    | `literal` | `place` itself: 0 or ±1, which fold away |
    | `normal`, `uniform` | the draw of that kind whose number is the operand, or else `place` |
    | `lookup` | the number of the dtype `place` at the operand's address |
    | `loop` | the last outputs of the program `place`, which are fed back as its first inputs while the first is true |
    | `solve` | the entries of A⁻¹B, from those of [A B], which has `place` rows |
    | `result` | the output number `place` of a loop or a solution |
    """

    op: str
    operands: tuple[int, ...] = ()
    place: Any = 0


@dataclass(frozen=True)
class Program:
    """Equal programs differ only in their constants, and so share a kernel.

    Where one of the `faults` holds, the outputs mean nothing, and only plain Python can give the result.
    """

    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]
    faults: tuple[int, ...] = ()

    @cached_property
    def _hash(self) -> int:
        return hash((self.instructions, self.outputs, self.faults))

    def __hash__(self) -> int:
        return self._hash

    @classmethod
    def extract(
        cls, outputs: Sequence[Scalar], faults: Sequence[Scalar], outside: Callable[[Any], Instruction | None]
    ) -> "Program":
        """What the outputs and faults need. `outside` stands in for numbers, and may do so for values."""
        instructions: list[Instruction] = []
        indices: dict[object, int] = {}

        def key(arg: Any) -> object:
            return arg if type(arg) is Value else (type(arg) is bool, arg)

        pending: list[tuple[Any, bool]] = [(arg, False) for arg in reversed([*outputs, *faults])]
        while pending:
            arg, ready = pending.pop()
            if key(arg) in indices:
                continue
            if ready:
                place, operands = _split(arg)
                instruction = Instruction(arg.op, tuple(indices[key(operand)] for operand in operands), place)
            elif type(arg) is not Value and arg in (0, 1, -1):
                instruction = Instruction("literal", (), arg if type(arg) is bool else float(arg))
            elif (given := outside(arg)) is not None:
                instruction = given
            else:
                pending += [(arg, True), *((operand, False) for operand in reversed(_split(arg)[1]))]
                continue
            indices[key(arg)] = len(instructions)
            instructions.append(instruction)
        return cls(tuple(instructions), *(tuple(indices[key(arg)] for arg in args) for args in (outputs, faults)))

    def needed_by(self, results: Iterable[int]) -> set[int]:
        """These instructions, and all that they use."""
        needed = set(results)
        for index in reversed(range(len(self.instructions))):
            if index in needed:
                needed.update(self.instructions[index].operands)
        return needed

    def is_affine(self, count: int, source: str = "input") -> bool:
        """Whether the outputs are a constant plus a matrix times the first `count` inputs, or normal draws."""
        degrees: list[int] = []  # 0 for constant, 1 for affine and 2 for anything else.
        for op, operands, place in self.instructions:
            of = [degrees[i] for i in operands]
            if not operands:
                degrees.append(int(op == source and place < count))
            elif op in ("mul", "fma"):
                degrees.append(min(max([of[0] + of[1], *of[2:]]), 2))
            elif op == "solve":
                degrees.append(2 if np.reshape(of, (place, -1))[:, :place].any() else max(of))
            elif op in ("add", "sub", "neg", "result") or (op == "div" and not of[1]) or (op == "select" and not of[0]):
                degrees.append(max(of))
            else:
                degrees.append(2 if any(of) or op == source or (op == "loop" and place.is_random()) else 0)
        return all(degrees[output] < 2 for output in self.outputs)

    def dependence(self, count: int) -> tuple[int, ...]:
        """For each output, a bit for each of the first `count` inputs that it varies with. Conditions do not count."""
        masks: list[int] = []
        for op, operands, place in self.instructions:
            own = 1 << place if op == "input" and place < count else 0
            masks.append(reduce(operator.or_, (masks[i] for i in (operands[1:] if op == "select" else operands)), own))
        return tuple(masks[output] for output in self.outputs)

    def zeros(self) -> np.ndarray:
        """Whether each output is 0 whatever the inputs."""
        return np.array([self.instructions[output] == Instruction("literal", (), 0) for output in self.outputs])

    def draws(self, op: str) -> int:
        """How many `normal` or `uniform` numbers it may use outside loops."""
        return max((instruction.place + 1 for instruction in self.instructions if instruction.op == op), default=0)

    def is_random(self, results: Iterable[int] | None = None) -> bool:
        """Whether these instructions, or else any, depend on a draw."""
        used = self.instructions if results is None else [self.instructions[i] for i in self.needed_by(results)]
        return any(op in DRAWS or (op == "loop" and place.is_random()) for op, _, place in used)


def _split(value: Value) -> tuple[Any, tuple[Scalar, ...]]:
    """The `place` and the operands of a value's instruction."""
    return (0, value.args) if value.op in PRIMITIVES else (value.args[0], value.args[1:])
