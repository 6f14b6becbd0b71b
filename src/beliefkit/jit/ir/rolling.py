"""Rolling a long program back up into loops.

Tracing writes an operation on a long array, or a Python loop, once for each entry. Instructions with the same operation
on operands of the same kinds are of one *kind*, and a kind with many members becomes one statement of a loop.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from beliefkit.jit.ir.builder import Buffer, Builder, Variable
from beliefkit.jit.ir.evaluation import Draw, Evaluator, Step, any_of
from beliefkit.jit.ir.graph import BOOL, FLOAT, Scalar, Tangent, kind_of, width_of
from beliefkit.jit.ir.ops import apply
from beliefkit.jit.ir.program import DRAWS, Program

_SHORTEST, _FEWEST = 300, 8  # A program of fewer instructions, or a kind of fewer members, is left as it is.
_CONSTANT = 0  # The kind of every number.
ALIGNED, SHARED, CONSTANTS, SLOTS = range(4)  # Where a statement finds an operand.


class _Batch:
    """A loop. Each statement is a kind, with where each operand is: a kind, an instruction or a column of `columns`."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.statements: list[tuple[int, list[tuple[int, int]]]] = []
        self.then: list[int] = []  # The single instructions that follow it.


class Rolled:
    """A program as loops. `constants` gains the columns that they read."""

    def __init__(self, program: Program, states: int, constants: np.ndarray) -> None:
        self.program, self.batches, self.columns = program, [_Batch(0)], constants.tolist()
        self.kinds, self.members = _classify(program, states)
        self.stages = [0] * len(self.members)  # The batch that each kind is in, or follows.
        self.positions: dict[int, int] = {}  # The turn of its loop in which a rolled instruction is done.
        self.slots: dict[int, int] = {}  # Where values wait for a later loop or a single instruction.
        for kind, members in enumerate(self.members):
            operands = [self.kinds[i] for i in program.instructions[members[0]].operands] if members else []
            self.stages[kind] = max((self.stages[operand] for operand in operands), default=0)
            if operands and len(members) >= _FEWEST:
                self._roll(kind, operands)
            else:
                self.batches[self.stages[kind]].then += members
        faults = set(program.faults)
        self.faulty = {kind for kind, members in enumerate(self.members) if members and faults.issuperset(members)}
        self.faults = [i for i in program.faults if self.kinds[i] not in self.faulty or i not in self.positions]
        singles = [i for batch in self.batches for single in batch.then for i in program.instructions[single].operands]
        for index in (*singles, *program.outputs, *self.faults):
            if index in self.positions:
                self._slot(index)
        self.constants = np.array(self.columns, float)

    @classmethod
    def of(cls, program: Program, states: int, constants: np.ndarray) -> "Rolled | None":
        """None if the program is short, or does not repeat itself."""
        if sum(len(i.place.instructions) if i.op == "loop" else 1 for i in program.instructions) < _SHORTEST:
            return None
        rolled = cls(program, states, constants)
        return rolled if 3 * len(rolled.positions) > len(program.instructions) else None

    def _roll(self, kind: int, operands: list[int]) -> None:
        """Join the loop that gives the latest operands, if each member takes them from one turn of it."""
        instructions, members, stage = self.program.instructions, self.members[kind], self.stages[kind]
        latest = [slot for slot, operand in enumerate(operands) if self.stages[operand] == stage]
        turns = [[self.positions.get(instructions[i].operands[slot], -1) for i in members] for slot in latest]
        if stage and sorted(turns[0]) == list(range(self.batches[stage].size)) and turns.count(turns[0]) == len(turns):
            members[:] = [member for _, member in sorted(zip(turns[0], members, strict=True))]
        else:
            self.stages[kind], latest = len(self.batches), []
            self.batches.append(_Batch(len(members)))
        columns = zip(*(instructions[i].operands for i in members), strict=True)
        sources = [(ALIGNED, operands[j]) if j in latest else self._source(column) for j, column in enumerate(columns)]
        self.batches[self.stages[kind]].statements.append((kind, sources))
        self.positions |= {member: turn for turn, member in enumerate(members)}

    def _source(self, column: tuple[int, ...]) -> tuple[int, int]:
        start = len(self.columns)
        if len(set(column)) == 1 and column[0] not in self.positions:
            return SHARED, column[0]
        if self.kinds[column[0]] != _CONSTANT:
            self.columns += [self._slot(index) for index in column]
            return SLOTS, start
        numbers = (self.program.instructions[index] for index in column)
        self.columns += [place if op == "literal" else self.columns[place] for op, _, place in numbers]
        return CONSTANTS, start

    def _slot(self, index: int) -> int:
        """A rolled kind has its slots side by side."""
        if index not in self.slots:
            together = self.members[self.kinds[index]] if index in self.positions else [index]
            self.slots |= {member: len(self.slots) + turn for turn, member in enumerate(together)}
        return self.slots[index]

    @property
    def length(self) -> int:
        """How many statements its code has."""
        return sum(len(batch.statements) + len(batch.then) for batch in self.batches)

    def write(
        self,
        constants: Buffer,
        inputs: Sequence[Scalar],
        draw: Draw,
        seeds: Sequence[Scalar] = (),
        watch: Callable[[list[Step]], None] | None = None,
    ) -> tuple[list[Scalar], list[Scalar], Any]:
        """In a kernel: the outputs, their slopes along the first inputs' `seeds`, and the fault.

        `watch` gets the steps on which the outputs depend, a loop's from inside that loop.
        """
        k, instructions, evaluator = constants.builder, self.program.instructions, Evaluator(constants, draw)
        lanes = width_of(*inputs, draw("uniform", 0) if self.program.is_random() else 0)
        memory, fault = _Slots(k, len(self.slots), lanes, bool(seeds)), Variable(k, False, lanes)
        watched = {self.kinds[i] for i in self.program.needed_by(self.program.outputs)} if watch else set()
        singles: dict[int, tuple[Any, Any]] = {}
        steps: list[Step] = []

        def evaluate(index: int, given: list[tuple[Any, Any]], turn: Scalar) -> tuple[Any, Any]:
            op, _, place = instruction = instructions[index]
            operands, tangents = [value for value, _ in given], [tangent for _, tangent in given if seeds]
            if op == "input":
                found = inputs[place], {0: seeds[place]} if place < len(seeds) else {}
            else:
                found = evaluator.step(instruction, operands, tangents)
            if index in self.slots:
                memory.store(turn + self.slots[index], self.kinds[index], *found)
            if self.kinds[index] in watched:
                steps.append(Step(instruction, operands, tangents, *found))
            return found

        def report() -> None:
            if watch is not None:
                watch(steps)
            steps.clear()

        def single(index: int) -> tuple[Any, Any]:
            return singles[index] if index in singles else memory.load(self.slots[index], self.kinds[index])

        def operand(index: int, source: int, place: int, turn: Scalar) -> tuple[Any, Any]:
            if source in (ALIGNED, SHARED):
                return own[place] if source == ALIGNED else singles[place]
            entry = constants[turn + place]
            return (entry, {}) if source == CONSTANTS else memory.load(apply("int", entry), self.kinds[index])

        for batch in self.batches:
            for turn in k.range(0, batch.size) if batch.size else ():
                own: dict[int, tuple[Any, Any]] = {}
                for kind, sources in batch.statements:
                    operands = instructions[first := self.members[kind][0]].operands
                    given = [operand(i, *source, turn) for i, source in zip(operands, sources, strict=True)]
                    own[kind] = evaluate(first, given, turn)
                fault.value = any_of([fault.value, *(own[kind][0] for kind in own if kind in self.faulty)])
                report()
            for index in batch.then:
                singles[index] = evaluate(index, [single(i) for i in instructions[index].operands], 0)
            report()
        faults = [fault.value, *(single(index)[0] for index in self.faults)] if self.program.faults else []
        outputs = [single(output) for output in self.program.outputs]
        return [value for value, _ in outputs], [tangent.get(0, 0.0) for _, tangent in outputs], any_of(faults)


class _Slots:
    """The memory in which values wait as doubles, with their slopes if they are `moving`."""

    def __init__(self, k: Builder, count: int, lanes: int, moving: bool) -> None:
        self.values, self.slopes, self.lanes = k.scratch(count * lanes), k.scratch(count * lanes * moving), lanes
        self.types: dict[int, str] = {}
        self.moving: set[int] = set()

    def store(self, slot: Scalar, kind: int, value: Scalar, tangent: Tangent) -> None:
        self.types[kind] = kind_of(value)
        self.values.store(slot * self.lanes, value if self.types[kind] == FLOAT else apply("float", value), self.lanes)
        if tangent:
            self.moving.add(kind)
            self.slopes.store(slot * self.lanes, tangent[0], self.lanes)

    def load(self, slot: Scalar, kind: int) -> tuple[Scalar, Tangent]:
        value, own = self.values.load(slot * self.lanes, self.lanes), self.types[kind]
        tangent: Tangent = {0: self.slopes.load(slot * self.lanes, self.lanes)} if kind in self.moving else {}
        return value if own == FLOAT else value > 0.0 if own == BOOL else apply("int", value), tangent


def _classify(program: Program, states: int) -> tuple[list[int], list[list[int]]]:
    """The kind of each instruction, and the members of each kind. A kind comes after those of its operands."""
    results: dict[int, set[int]] = {}
    for op, operands, place in program.instructions:
        if op == "result":
            results.setdefault(operands[0], set()).add(place)
    numbers: dict[object, int] = {"constant": _CONSTANT}
    kinds: list[int] = []
    for index, (op, operands, place) in enumerate(program.instructions):
        key: object = (op, place, frozenset(results.get(index, ())), *(kinds[i] for i in operands))
        if op == "data" or (op == "literal" and type(place) is not bool):
            key = "constant"
        elif op == "input" or (op in DRAWS and not operands):
            key = (op, op == "input" and place < states)
        kinds.append(numbers.setdefault(key, len(numbers)))
    members: list[list[int]] = [[] for _ in numbers]
    for index, kind in enumerate(kinds):
        members[kind].append(index)
    return kinds, members
