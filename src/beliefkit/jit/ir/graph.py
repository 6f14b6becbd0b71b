"""Expression graphs, with constant folding, common subexpressions shared and loop invariants hoisted."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

FLOAT, INT, BOOL, POINTER = "double", "i64", "i1", "ptr"


class Block:
    """Statements in order. The body of a loop or branch is a block inside another."""

    def __init__(self, parent: Block | None = None, is_loop: bool = False) -> None:
        self.parent, self.is_loop, self.is_open = parent, is_loop, True
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.statements: list[Value] = []


def _operator(op: str, swapped: bool = False) -> Callable[[Value, Any], Any]:
    def method(self: Value, other: Any) -> Any:
        if type(other) is np.ndarray:
            return NotImplemented
        a, b = (other, self) if swapped else (self, other)
        if op in ("add", "sub") and not _is_literal(other, 0):
            if type(b) is Value and b.op == "mul" and b.kind == FLOAT:
                return self.graph.make("fma", b.args[0] if op == "add" else -b.args[0], b.args[1], a)
            if type(a) is Value and a.op == "mul" and a.kind == FLOAT:
                return self.graph.make("fma", *a.args, b if op == "add" else -b)
        return self.graph.make(op, a, b)

    return method


class Value:
    """A number, or `width` lanes of numbers, that is known only when the code runs.

    The operators fuse a product with the sum that follows it. `Graph.make` does not, and so rounds as Python does.
    """

    __slots__ = ("op", "args", "kind", "width", "graph", "block", "low")

    def __init__(self, op: str, args: tuple[Any, ...], kind: str, width: int, graph: Graph, block: Block) -> None:
        self.op, self.args, self.kind, self.width, self.graph, self.block = op, args, kind, width, graph, block
        self.low = 0  # For a loop index, the least value it takes.

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __and__, __rand__ = _operator("and"), _operator("and", swapped=True)
    __or__, __ror__ = _operator("or"), _operator("or", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __xor__, __lshift__, __rshift__ = _operator("xor"), _operator("shl"), _operator("lshr")

    def __bool__(self) -> bool:
        raise TypeError("a symbolic value has no truth while code is being generated")

    def __neg__(self) -> Value:
        return self.graph.make("neg", self)

    def __abs__(self) -> Value:
        return self.graph.make("fabs", self)

    def __invert__(self) -> Value:
        return self.graph.make("xor", self, True)

    def rint(self) -> Value:
        """What `np.rint` calls."""
        return self.graph.make("rint", self)


Scalar = Value | float
Tangent = dict[int, Scalar]  # The derivative with respect to each input, where it is not zero.
Derivative = Callable[[Scalar, Sequence[Scalar], Sequence[Tangent]], Tangent]


class Form(NamedTuple):
    """Source with `{0}`, `{1}`... for the operands. In LLVM's, `{T}` is their type, `{R}` the result's `{B}` a
    condition's, `{S}` that of single precision and `{last}` the line before. `@name` alone is a call of an intrinsic or
    a C function."""

    llvm: str
    cuda: str


class Primitive(NamedTuple):
    """An operation on numbers, with no side effect.

    Attributes:
        plain: Its value on Python numbers.
        derivative: The result's tangent, from the result, the operands and their tangents. None if it has none.
        forms: Its code, for each kind of operand that it takes.
        result: The kind of its result, if that is not the operands'.
        conditions: How many leading operands are truth values, whatever the kind of the rest.
        inlined: The same function from other primitives, for SIMD lanes, and also for scalars if `always_inline`,
            where the C library is slow.
    """

    arity: int
    plain: Callable[..., Any]
    derivative: Derivative | None
    forms: Mapping[str, Form]
    result: str = ""
    conditions: int = 0
    inlined: Callable[..., Scalar] | None = None
    always_inline: bool = False


PRIMITIVES: dict[str, Primitive] = {}  # `primitives.py` holds the records.


def _is_literal(value: Scalar, number: Scalar) -> bool:
    return type(value) is not Value and value == number


def _fold(op: str, args: tuple[Any, ...]) -> Scalar | None:
    """What the operation comes to without any work at run time, or None."""
    if op == "neg":
        return args[0].args[0] if args[0].op == "neg" else None
    if op == "xor" and args[1] is True and args[0].op == "xor" and args[0].args[1] is True:
        return args[0].args[0]
    if op == "select":
        condition, a, b = args
        if type(condition) is not Value:
            return a if condition else b
        return a if a is b or _is_literal(a, b) else None
    if len(args) != 2 or (type(args[0]) is Value and type(args[1]) is Value):
        return None
    number_first = type(args[0]) is not Value
    number, value = args if number_first else args[::-1]
    if number == 0 and (op == "mul" or (op == "div" and number_first)):
        return 0 if value.kind == INT else 0.0
    if number == 0 and op in ("add", "sub"):
        return -value if number_first and op == "sub" else value
    if number == 1 and (op == "mul" or (op == "div" and not number_first)):
        return value
    if number == -1 and op == "mul":
        return -value
    if op in ("and", "or") and value.kind == BOOL:
        return value if bool(number) == (op == "and") else bool(number)
    return None


class Graph:
    """Makes values, each once, in the outermost block that has its arguments and is not outside a branch."""

    def __init__(self) -> None:
        self.root = self.block = Block()
        self.known: dict[tuple[object, ...], Value] = {}

    def make(self, op: str, *args: Any, kind: str = "", width: int = 0) -> Any:
        """A value with no side effect, or the number that it folds to. Only a primitive can do without `kind`."""
        folded = _fold(op, args)
        if folded is not None:
            return folded
        depth, widest = 0, 1
        for arg in args:
            if type(arg) is Value:
                depth, widest = max(depth, arg.block.depth), max(widest, arg.width)
        kind = kind or PRIMITIVES[op].result or kind_of(*args[PRIMITIVES[op].conditions :])
        key = (op, kind, width, *args)
        value = self.known.get(key)
        if value is None or not value.block.is_open:
            block = self.block
            while block.is_loop and block.depth > depth and block.parent is not None:
                block = block.parent
            value = self.known[key] = Value(op, args, kind, width or widest, self, block)
            block.statements.append(value)
        return value

    def statement(self, op: str, *args: object, kind: str = "", width: int = 1) -> Value:
        """An operation that stays where it is: it reads or writes memory, or calls out."""
        value = Value(op, args, kind, width, self, self.block)
        self.block.statements.append(value)
        return value

    def needed(self, *outputs: Scalar) -> set[Value]:
        """The outputs, the statements with an effect, and every value that they use. The rest is dead code."""
        effects = {"store", "copy", "call", "atomic", "if", "loop", "continue_if"}
        needed: set[Value] = set()
        pending: list[object] = [self.root, *outputs]
        while pending:
            item = pending.pop()
            if type(item) is Block:
                pending += [statement for statement in item.statements if statement.op in effects]
            elif type(item) is Value and item not in needed:
                needed.add(item)
                pending += item.args
        return needed


def kind_of(*args: Scalar) -> str:
    """The kind that the arguments share: that of the first value among them, or else of the literals."""
    for arg in args:
        if type(arg) is Value:
            return arg.kind
    if all(isinstance(arg, bool | np.bool_) for arg in args):
        return BOOL
    return INT if all(isinstance(arg, int) for arg in args) else FLOAT


def width_of(*args: Scalar) -> int:
    return max([arg.width for arg in args if type(arg) is Value], default=1)
