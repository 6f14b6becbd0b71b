"""Draws that are read from memory, so that a move can be done again with other random numbers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Buffer
from beliefkit.jit.ir.graph import Scalar, Value
from beliefkit.jit.ir.ops import apply, maximum, minimum, where
from beliefkit.jit.ir.program import DRAWS, Instruction, Program
from beliefkit.jit.ir.random import Draws, Stream


def _draws_of(program: Program) -> list[Instruction]:
    inner = (_draws_of(place) for op, _, place in program.instructions if op == "loop")
    return sum(inner, [instruction for instruction in program.instructions if instruction.op in DRAWS])


class Slots(NamedTuple):
    """Which draws of a move are on its tape, in this order.

    Attributes:
        noise: For each normal number of the added noise, whether it has any effect.
        normals, uniforms: How many of a function's first draws.
        keyed: Whether there may be more, as in a loop. They follow from the move's key.
    """

    noise: tuple[bool, ...] = ()
    normals: int = 0
    uniforms: int = 0
    keyed: bool = False

    @classmethod
    def of(cls, program: Program) -> "Slots":
        draws = _draws_of(program)
        normals, uniforms = (max(program.draws(kind), sum(draw.op == kind for draw in draws)) for kind in DRAWS)
        return cls((), normals, uniforms, keyed=any(draw.operands for draw in draws))

    @property
    def length(self) -> int:
        return sum(self.noise) + self.normals + self.uniforms

    def union(self, other: "Slots") -> "Slots":
        """With room for the draws of either, and for all of the noise."""
        noise = (True,) * max(len(self.noise), len(other.noise))
        return Slots(
            noise, max(self.normals, other.normals), max(self.uniforms, other.uniforms), self.keyed | other.keyed
        )


@dataclass(frozen=True)
class _TapedStream(Stream):
    tape: "Tape"
    repeatable = False

    def __call__(self, kind: str, index: Scalar) -> Any:
        slots, number = self.tape.slots, apply("int", index)
        first, count = (0, slots.normals) if kind == "normal" else (slots.normals, slots.uniforms)
        if not count:
            return super().__call__(kind, index)
        taped = self.tape.read(sum(slots.noise) + first + minimum(maximum(number, 0), count - 1))
        return where(number < count, taped, super().__call__(kind, index))


class Tape(Draws):
    """`rows` has a row for each slot, `stride` apart, which starts with the numbers of these `lanes`."""

    def __init__(self, key: Value, slots: Slots, rows: Buffer, stride: Value, lanes: int) -> None:
        super().__init__(key, 0)
        self.slots, self.rows, self.stride, self.lanes = slots, rows, stride, lanes

    def read(self, slot: Any) -> Any:
        if isinstance(slot, Value) and slot.width > 1:
            return self.rows[slot * self.stride + self.rows.builder.pack(list(range(self.lanes)))]
        return self.rows.load(slot * self.stride, self.lanes)

    def normals(self, ops: Arrays, count: int) -> Any:
        drawn, live = ops.empty(count), self.slots.noise
        for i in ops.range(0, count if any(live) else 0):
            drawn[i] = self.read(i) if ops.looped else self.read(sum(live[:i])) if live[i] else 0.0
        return drawn

    def stream(self) -> Stream:
        keyed = super().stream()
        return _TapedStream(keyed.start, self) if self._streams == 1 else keyed

    def record(self, ops: Arrays) -> None:
        """Fill the tape with what `Draws` gives for the same key."""
        slots, drawn, stream = self.slots, super().normals(ops, len(self.slots.noise)), super().stream()
        for i in ops.range(0, len(slots.noise) if any(slots.noise) else 0):
            if ops.looped or slots.noise[i]:
                self.rows.store((i if ops.looped else sum(slots.noise[:i])) * self.stride, drawn[i], self.lanes)
        first = sum(slots.noise)
        for kind, count in (("normal", slots.normals), ("uniform", slots.uniforms)):
            for i in ops.builder.range(0, count):
                self.rows.store((first + i) * self.stride, stream(kind, apply("float", i)), self.lanes)
            first += count
