"""A traced function as a list of instructions, with its numbers set apart as data."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from beliefkit.jit.ir.builder import Buffer
from beliefkit.jit.ir.elementary import call
from beliefkit.jit.ir.graph import BOOL, Graph, Value
from beliefkit.jit.ir.ops import apply, equal, sqrt, where

_STRUCTURAL = (0, 1, -1)


def _inverse(x: Any) -> Any:
    """1/x, but 0 at 0. At a kink, such as a norm at the origin, this takes the slope midway between the two sides."""
    return where(equal(x, 0.0), 0.0, apply("div", 1.0, x))


def _digamma(x: Any) -> Any:
    step = 1e-5 * abs(x)
    return (call("lgamma", x + step) - call("lgamma", x - step)) / (2.0 * step)


# Each operation's partial derivatives, from its result and its arguments.
_PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda r, a, b: (1.0, 1.0),
    "sub": lambda r, a, b: (1.0, -1.0),
    "mul": lambda r, a, b: (b, a),
    "div": lambda r, a, b: (apply("div", 1.0, b), -r * apply("div", 1.0, b)),
    "fma": lambda r, a, b, c: (b, a, 1.0),
    "neg": lambda r, a: (-1.0,),
    "abs": lambda r, a: (where(a > 0.0, 1.0, where(a < 0.0, -1.0, 0.0)),),
    "copysign": lambda r, a, b: (r * _inverse(a), 0.0),
    "fmod": lambda r, a, b: (1.0, (r - a) / b),
    "sqrt": lambda r, a: (0.5 * _inverse(r),),
    "cbrt": lambda r, a: (_inverse(3.0 * r * r),),
    "pow": lambda r, a, b: (b * r * _inverse(a), where(equal(r, 0.0), 0.0, r * call("log", a))),
    "hypot": lambda r, a, b: (a * _inverse(r), b * _inverse(r)),
    "exp": lambda r, a: (r,),
    "expm1": lambda r, a: (r + 1.0,),
    "log": lambda r, a: (1.0 / a,),
    "log1p": lambda r, a: (1.0 / (1.0 + a),),
    "sin": lambda r, a: (call("cos", a),),
    "cos": lambda r, a: (-call("sin", a),),
    "tan": lambda r, a: (1.0 + r * r,),
    "asin": lambda r, a: (_inverse(sqrt(1.0 - a * a)),),
    "acos": lambda r, a: (-_inverse(sqrt(1.0 - a * a)),),
    "atan": lambda r, a: (1.0 / (1.0 + a * a),),
    "atan2": lambda r, y, x: (x * _inverse(x * x + y * y), -y * _inverse(x * x + y * y)),
    "sinh": lambda r, a: (call("cosh", a),),
    "cosh": lambda r, a: (call("sinh", a),),
    "tanh": lambda r, a: (1.0 - r * r,),
    "asinh": lambda r, a: (1.0 / call("hypot", a, 1.0),),
    "acosh": lambda r, a: (_inverse(sqrt(a * a - 1.0)),),
    "atanh": lambda r, a: (1.0 / (1.0 - a * a),),
    "erf": lambda r, a: (2 / math.sqrt(math.pi) * call("exp", -a * a),),
    "erfc": lambda r, a: (-2 / math.sqrt(math.pi) * call("exp", -a * a),),
    "lgamma": lambda r, a: (_digamma(a),),
}


class LookupTable:
    """An array that a traced function indexes by a traced value."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = np.array(values, float).ravel()


@dataclass(frozen=True)
class Program:
    """Instructions `(operation, operand, ...)`. An operand is the index of an earlier instruction.

    `input` and `data` read from the arguments and the constants, `literal` is one of the numbers that fold away,
    and `normal` and `uniform` draw. Equal programs differ only in their constants, and so share a kernel.
    """

    instructions: tuple[tuple[Any, ...], ...]
    outputs: tuple[int, ...]

    @classmethod
    def extract(cls, graph: Graph, outputs: Sequence[Any]) -> tuple["Program", np.ndarray]:
        """The part of the graph that the outputs need, and its constants."""
        needed = {output for output in outputs if type(output) is Value}
        for value in reversed(graph.root.statements):
            if value in needed:
                needed.update(arg for arg in value.args if type(arg) is Value)
        instructions: list[tuple[Any, ...]] = []
        constants: list[Any] = []
        places: dict[Any, int] = {}
        tables: dict[LookupTable, int] = {}

        def place(arg: Any) -> int:
            key = arg if type(arg) is Value else (type(arg) is bool, arg)
            if key not in places:
                places[key] = len(instructions)
                if arg in _STRUCTURAL:
                    instructions.append(("literal", arg if type(arg) is bool else float(arg)))
                else:
                    instructions.append(("data", len(constants)))
                    constants.append(arg)
            return places[key]

        for value in graph.root.statements:
            if value not in needed:
                continue
            if value.op == "lookup":
                table, index = value.args
                if table not in tables:
                    tables[table] = len(constants)
                    constants += table.values.tolist()
                instruction: tuple[Any, ...] = ("lookup", tables[table], len(table.values), place(index))
            elif value.op in ("input", "normal", "uniform"):
                instruction = (value.op, *value.args)
            else:
                instruction = (value.op, *map(place, value.args))
            places[value] = len(instructions)
            instructions.append(instruction)
        results = tuple(map(place, outputs))
        return cls(tuple(instructions), results), np.array(constants, float)

    def _values(self, inputs: Sequence[Any], constants: Any, draw: Callable[[str, int], Any] | None) -> list[Any]:
        values: list[Any] = []
        read = constants.constant if isinstance(constants, Buffer) else constants.item
        for op, *args in self.instructions:
            if op == "input":
                values.append(inputs[args[0]])
            elif op == "literal":
                values.append(args[0])
            elif op == "data":
                values.append(read(args[0]))
            elif op == "lookup":
                index = values[args[2]]
                inside = (index >= 0.0) & (index < float(args[1]))
                values.append(where(inside, constants[apply("int", where(inside, index, 0.0)) + args[0]], math.nan))
            elif op in ("normal", "uniform"):
                assert draw is not None
                values.append(draw(op, args[0]))
            else:
                values.append(call(op, *(values[arg] for arg in args)))
        return values

    def run(self, inputs: Sequence[Any], constants: Any, draw: Callable[[str, int], Any] | None = None) -> list[Any]:
        """The outputs: numbers from numbers, or values in a kernel when `constants` is its memory."""
        values = self._values(inputs, constants, draw)
        return [values[output] for output in self.outputs]

    def differentiate(
        self, inputs: Sequence[Any], constants: Any, count: int, source: str = "input"
    ) -> tuple[list[Any], np.ndarray]:
        """The outputs, and their slopes with a row for each of the first `count` inputs, or normal draws, at zero."""
        values = self._values(inputs, constants, lambda op, index: 0.0)
        slopes: list[dict[int, Any]] = []
        for (op, *args), value in zip(self.instructions, values, strict=True):
            slope: dict[int, Any] = {}
            if op == source and args[0] < count:
                slope = {args[0]: 1.0}
            elif op == "select":  # Choosing, unlike multiplying by zero, keeps out a NaN in the branch not taken.
                a, b = slopes[args[1]], slopes[args[2]]
                slope = {i: where(values[args[0]], a.get(i, 0.0), b.get(i, 0.0)) for i in a | b}
            elif op in _PARTIALS and any(slopes[arg] for arg in args):
                for arg, partial in zip(args, _PARTIALS[op](value, *(values[arg] for arg in args)), strict=True):
                    if not slope and type(partial) is float and partial == 1:
                        slope = dict(slopes[arg])
                        continue
                    for i, inner in slopes[arg].items():
                        slope[i] = slope.get(i, 0.0) + partial * inner
            slopes.append(slope)
        rows = [[slopes[output].get(i, 0.0) for output in self.outputs] for i in range(count)]
        return [values[output] for output in self.outputs], np.array(rows, object).reshape(count, len(self.outputs))

    def is_affine(self, count: int, source: str = "input") -> bool:
        """Whether the outputs are a constant plus a matrix times the first `count` inputs, or normal draws."""
        degrees: list[int] = []
        for op, *args in self.instructions:
            if op in ("input", "literal", "data", "normal", "uniform"):
                degrees.append(int(op == source and args[0] < count))
                continue
            of = [degrees[arg] for arg in (args[2:] if op == "lookup" else args)]
            if op == "mul":
                degrees.append(min(sum(of), 2))
            elif op in ("add", "sub", "neg") or (op == "div" and not of[1]) or (op == "select" and not of[0]):
                degrees.append(max(of))
            else:
                degrees.append(2 * any(of))
        return all(degrees[output] < 2 for output in self.outputs)

    def dependence(self, count: int) -> tuple[int, ...]:
        """For each output, a bit for each of the first `count` inputs that it varies with. Conditions do not count."""
        masks: list[int] = []
        for op, *args in self.instructions:
            if op in ("input", "literal", "data", "normal", "uniform"):
                masks.append(1 << args[0] if op == "input" and args[0] < count else 0)
            else:
                operands = args[2:] if op == "lookup" else args[1:] if op == "select" else args
                masks.append(reduce(operator.or_, (masks[arg] for arg in operands)))
        return tuple(masks[output] for output in self.outputs)

    def zeros(self) -> np.ndarray:
        """Whether each output is 0 whatever the inputs."""
        return np.array([self.instructions[output] == ("literal", 0) for output in self.outputs])

    def draws(self, op: str) -> int:
        """How many `normal` or `uniform` numbers it may use."""
        return max((args[0] + 1 for name, *args in self.instructions if name == op), default=0)


def as_number(value: Any) -> Any:
    """A truth value as 0 or 1; anything else unchanged."""
    if type(value) is Value:
        return apply("float", value) if value.kind == BOOL else value
    return float(value)
