"""Writing a kernel: loops, branches, variables and memory, over expression graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from beliefkit.jit import abi
from beliefkit.jit.ir import ops
from beliefkit.jit.ir.graph import BOOL, FLOAT, INT, POINTER, Block, Graph, Scalar, Value, kind_of, width_of

LANES = 8
_LARGEST_ON_STACK = 1024


class Builder(Graph):
    """A function of 64-bit arguments that returns a 64-bit integer."""

    on_host = True  # Whether it has scratch memory and can call functions.

    def __init__(self, arguments: int = 4) -> None:
        super().__init__()
        self.arguments = [self.statement("argument", index, kind=INT) for index in range(arguments)]
        self.result = Variable(self, 0)
        self.mask: Any = True  # The lanes that the enclosing branches leave active.
        self.scratch_size = 0
        self._scratch = self.statement("scratch", kind=POINTER)

    @contextmanager
    def _nested(self, op: str, *args: Scalar) -> Iterator[None]:
        outer = self.block
        inner = self.block = Block(outer, is_loop=op == "loop")
        yield
        inner.is_open, self.block = False, outer
        self.statement(op, inner, *args)

    @contextmanager
    def _masked(self, condition: Scalar) -> Iterator[None]:
        outer = self.mask
        if width_of(condition) > 1:
            self.mask = outer & condition
        yield
        self.mask = outer

    def any(self, condition: Scalar) -> Any:
        """Whether the condition holds in some active lane."""
        return condition if width_of(condition) == 1 else self.make("any", self.mask & condition, kind=BOOL, width=1)

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        """Run the block if the condition holds. Variables change only in the lanes where it does."""
        with self._nested("if", self.any(condition)), self._masked(condition):
            yield

    @contextmanager
    def repeat_while(self, condition: Callable[[], Scalar]) -> Iterator[None]:
        """Run the block until the condition holds in no lane."""
        with self._nested("loop"):
            active = condition()
            self.statement("continue_if", self.any(active))
            with self._masked(active):
                yield

    def range(self, start: Scalar, stop: Scalar, step: int = 1) -> Iterator[Value]:
        """A loop at run time, for a `for` statement whose body is written once."""
        counter = Variable(self, start)
        with self._nested("loop"):
            index = counter.value
            index.low = min(start, stop + 1) if type(start) is int and type(stop) is int else 0
            self.statement("continue_if", index < stop if step > 0 else index > stop)
            yield index
            self.statement("store", counter.pointer, index + step, INT, 1)

    def stop_if(self, condition: Scalar) -> None:
        """Leave the innermost loop if the condition holds in some lane."""
        self.statement("continue_if", ops.negate(self.any(condition)))

    def call(self, function: str | Scalar, *args: Scalar, kind: str = INT) -> Value:
        """Call a C function, given by name or by address."""
        return self.statement("call", function, *args, kind=kind)

    def memory(self, address: Scalar, kind: str = FLOAT) -> Buffer:
        return Buffer(self, [self.make("pointer", address, kind=POINTER)], kind)

    def scratch(self, size: int) -> Buffer:
        """Doubles that are zero when the kernel starts, and aligned for vectors."""
        memory = Buffer(self, [self._scratch]).at(self.scratch_size)
        self.scratch_size += -(-size // LANES) * LANES
        return memory

    def stack(self, size: int) -> Buffer:
        """Doubles that start with any value. A few of them cost nothing to get."""
        if size > _LARGEST_ON_STACK and self.on_host:
            return self.scratch(size)
        return Buffer(self, [self.statement("variable", FLOAT, max(size, 2), kind=POINTER)])

    def array(self, position: int, kind: str = FLOAT) -> Array:
        """One of the NumPy arrays in the tuple that is the kernel's first argument."""
        abi.check_arrays()
        fields = self.memory(self.memory(self.arguments[0], INT)[abi.TUPLE_ITEMS + position], INT)
        return Array.of_numpy(self, fields, kind)

    def lanes(self, value: Any) -> list[Any]:
        """The scalar in each lane."""
        if width_of(value) == 1:
            return [value]
        return [self.make("extract", value, lane, kind=value.kind, width=1) for lane in range(value.width)]

    def pack(self, scalars: Sequence[Scalar]) -> Any:
        """A value with these lanes."""
        width = len(scalars)
        return scalars[0] if width == 1 else self.make("pack", *scalars, kind=kind_of(*scalars), width=width)


class Variable:
    """A number that loops and branches can change. It lives in a register."""

    def __init__(self, builder: Builder, initial: Scalar, width: int = 1) -> None:
        self.builder, self.kind, self.width = builder, kind_of(initial), max(width, width_of(initial))
        self.pointer = builder.statement("variable", self.kind, self.width, kind=POINTER)
        builder.statement("store", self.pointer, initial, self.kind, self.width)

    @property
    def value(self) -> Any:
        return self.builder.statement("load", self.pointer, kind=self.kind, width=self.width)

    @value.setter
    def value(self, new: Scalar) -> None:
        if self.builder.mask is not True and self.width > 1:
            new = ops.where(self.builder.mask, new, self.value)
        self.builder.statement("store", self.pointer, new, self.kind, self.width)


def _broadcast(pointers: list[Value], scalars: list[Scalar]) -> Iterator[tuple[Value, Scalar]]:
    """A pair for each lane. A list of one serves every lane."""
    count = max(len(pointers), len(scalars))
    return zip(pointers * (count // len(pointers)), scalars * (count // len(scalars)), strict=True)


class Buffer:
    """Eight-byte numbers at an address, or at one address for each lane."""

    def __init__(self, builder: Builder, pointers: list[Value], kind: str = FLOAT) -> None:
        self.builder, self.pointers, self.kind = builder, pointers, kind

    def at(self, offset: Scalar) -> Buffer:
        """The memory that starts `offset` numbers further on."""
        pairs = _broadcast(self.pointers, self.builder.lanes(offset))
        moved = [p if type(i) is int and i == 0 else self.builder.make("offset", p, i, kind=POINTER) for p, i in pairs]
        return Buffer(self.builder, moved, self.kind)

    @property
    def address(self) -> Value:
        return self.builder.make("address", self.pointers[0], kind=INT)

    def __getitem__(self, index: Scalar) -> Any:
        builder = self.builder
        return builder.pack([builder.statement("load", pointer, kind=self.kind) for pointer in self.at(index).pointers])

    def __setitem__(self, index: Scalar, value: Scalar) -> None:
        for pointer, scalar in _broadcast(self.at(index).pointers, self.builder.lanes(value)):
            self.builder.statement("store", pointer, scalar, self.kind, 1)

    def write(self, values: Sequence[Scalar]) -> None:
        """Neighbouring numbers. With an address for each lane, each lane stores up to four of them as one vector."""
        builder, start = self.builder, 0
        while start < len(values):
            count = 1 if len(self.pointers) == 1 else next(size for size in (4, 2, 1) if start + size <= len(values))
            if count == 1:
                self[start] = values[start]
            else:
                for lane, pointer in enumerate(self.at(start).pointers):
                    own = [builder.lanes(value)[lane % width_of(value)] for value in values[start : start + count]]
                    vector = builder.make("pack", *own, kind=FLOAT, width=count)
                    builder.statement("store", pointer, vector, FLOAT, count)
            start += count

    def constant(self, index: int) -> Value:
        """A number that never changes while the kernel runs. It is read where it is used, so it holds no register."""
        return self.builder.make("constant", self.pointers[0], index, kind=self.kind)

    def load(self, index: Scalar, width: int) -> Value:
        """Neighbouring numbers, as lanes."""
        return self.builder.statement("load", self.at(index).pointers[0], kind=self.kind, width=width)

    def store(self, index: Scalar, value: Scalar, width: int) -> None:
        self.builder.statement("store", self.at(index).pointers[0], value, self.kind, width)

    def copy_from(self, source: Buffer, count: int) -> None:
        self.builder.statement("copy", self.pointers[0], source.pointers[0], 8 * count)


class Array(Buffer):
    """The data of an array, with its shape and its strides in bytes."""

    def __init__(self, builder: Builder, address: Scalar, shape: Buffer, strides: Buffer, kind: str = FLOAT) -> None:
        super().__init__(builder, builder.memory(address).pointers, kind)
        self.shape, self.strides = shape, strides

    @classmethod
    def of_numpy(cls, builder: Builder, fields: Buffer, kind: str = FLOAT) -> Array:
        shape, strides = (builder.memory(fields[place], INT) for place in (abi.ARRAY_SHAPE, abi.ARRAY_STRIDES))
        return cls(builder, fields[abi.ARRAY_DATA], shape, strides, kind)

    def stride(self, axis: Scalar) -> Value:
        """The distance along an axis, in numbers."""
        return self.builder.make("ashr", self.strides[axis], 3)
