"""Expression graphs: symbolic values that fold zeros and ones, share equal parts and rise out of loops."""

from __future__ import annotations

from typing import Any

import numpy as np

FLOAT, INT, BOOL, POINTER = "double", "i64", "i1", "ptr"
_RESULT_KIND = {"lt": BOOL, "le": BOOL, "eq": BOOL, "ne": BOOL, "any": BOOL, "float": FLOAT, "from_bits": FLOAT}
_RESULT_KIND |= {"int": INT, "bits": INT, "pointer": POINTER, "address": INT}


class Block:
    """Statements in order. The body of a loop or branch is a block inside another."""

    def __init__(self, parent: Block | None = None, is_loop: bool = False) -> None:
        self.parent, self.is_loop, self.is_open = parent, is_loop, True
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.statements: list[Value] = []


class Value:
    """A number, or `width` lanes of numbers, that is known only when the code runs.

    The operators fuse a product with the sum that follows it. `Graph.make` does not, and so rounds as Python does.
    """

    __slots__ = ("op", "args", "kind", "width", "graph", "block", "low")

    def __init__(self, op: str, args: tuple[Any, ...], kind: str, width: int, graph: Graph, block: Block) -> None:
        self.op, self.args, self.kind, self.width, self.graph, self.block = op, args, kind, width, graph, block
        self.low = 0  # For a loop index, the least value it takes.

    def __bool__(self) -> bool:
        raise TypeError("a symbolic value has no truth while code is being generated")

    def __neg__(self) -> Any:
        return self.graph.make("neg", self)

    def __abs__(self) -> Any:
        return self.graph.make("abs", self)

    def rint(self) -> Any:
        """What `np.rint` calls."""
        return self.graph.make("rint", self)

    def __invert__(self) -> Any:
        return self.graph.make("xor", self, True)


def _fused(graph: Graph, op: str, a: Any, b: Any) -> Any:
    if op in ("add", "sub") and not is_literal(a, 0) and not is_literal(b, 0):
        if type(b) is Value and b.op == "mul" and b.kind == FLOAT:
            return graph.make("fma", b.args[0] if op == "add" else -b.args[0], b.args[1], a)
        if type(a) is Value and a.op == "mul" and a.kind == FLOAT:
            return graph.make("fma", *a.args, b if op == "add" else -b)
    return graph.make(op, a, b)


def _operator(op: str, swapped: bool) -> Any:
    def method(self: Value, other: Any) -> Any:
        if type(other) is np.ndarray:
            return NotImplemented
        return _fused(self.graph, op, other, self) if swapped else _fused(self.graph, op, self, other)

    return method


for _name, _op in {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "and": "and", "or": "or"}.items():
    setattr(Value, f"__{_name}__", _operator(_op, False))
    setattr(Value, f"__r{_name}__", _operator(_op, True))
for _name, _op in {"xor": "xor", "lshift": "shl", "rshift": "lshr", "lt": "lt", "le": "le"}.items():
    setattr(Value, f"__{_name}__", _operator(_op, False))
for _name, _op in {"gt": "lt", "ge": "le"}.items():
    setattr(Value, f"__{_name}__", _operator(_op, True))


def is_literal(value: Any, number: float) -> bool:
    return type(value) is not Value and value == number


def _fold(op: str, args: tuple[Any, ...]) -> Any:
    """What the operation comes to without any work at run time, or None."""
    if op == "neg":
        return args[0].args[0] if args[0].op == "neg" else None
    if op == "select":
        condition, a, b = args
        if type(condition) is not Value:
            return a if condition else b
        return a if a is b or (type(a) is not Value and is_literal(b, a)) else None
    if len(args) != 2 or (type(args[0]) is Value and type(args[1]) is Value):
        return None
    first = type(args[0]) is not Value
    number, value = args if first else args[::-1]
    if op == "mul":
        if number == 0:
            return 0 if value.kind == INT else 0.0
        return value if number == 1 else -value if number == -1 else None
    if number == 0 and op in ("add", "sub"):
        return -value if first and op == "sub" else value
    if op == "div":
        return 0.0 if first and number == 0 else value if not first and number == 1 else None
    if value.kind == BOOL and op in ("and", "or"):
        return value if bool(number) == (op == "and") else bool(number)
    return None


class Graph:
    """Makes values, each once, in the outermost block that has its arguments and is not outside a branch."""

    def __init__(self) -> None:
        self.root = self.block = Block()
        self.known: dict[tuple[Any, ...], Value] = {}

    def make(self, op: str, *args: Any, kind: str = "", width: int = 0) -> Any:
        """A value with no side effect. Arguments that are not values are literal numbers or names."""
        folded = _fold(op, args)
        if folded is not None:
            return folded
        depth, widest = 0, 1
        for arg in args:
            if type(arg) is Value:
                depth, widest = max(depth, arg.block.depth), max(widest, arg.width)
        kind = kind or _RESULT_KIND.get(op) or kind_of(*(args[1:] if op == "select" else args))
        key = (op, kind, width, *args)
        value = self.known.get(key)
        if value is None or not value.block.is_open:
            block = self.block
            while block.is_loop and block.depth > depth and block.parent is not None:
                block = block.parent
            value = self.known[key] = Value(op, args, kind, width or widest, self, block)
            block.statements.append(value)
        return value

    def statement(self, op: str, *args: Any, kind: str = "", width: int = 1) -> Any:
        """An operation that stays where it is: it reads or writes memory, or calls out."""
        value = Value(op, args, kind, width, self, self.block)
        self.block.statements.append(value)
        return value


def kind_of(*args: Any) -> str:
    """The kind that the arguments share: that of the first value among them, or else of the literals."""
    for arg in args:
        if type(arg) is Value:
            return arg.kind
    if all(isinstance(arg, bool | np.bool_) for arg in args):
        return BOOL
    return INT if all(isinstance(arg, int) for arg in args) else FLOAT


def width_of(*args: Any) -> int:
    return max([arg.width for arg in args if type(arg) is Value], default=1)
