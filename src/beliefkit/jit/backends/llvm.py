"""Turning a kernel into LLVM's text form."""

import struct
import sys
from typing import Any

from beliefkit.jit.ir.builder import LANES, Builder
from beliefkit.jit.ir.graph import BOOL, FLOAT, INT, Block, Value, kind_of, width_of
from beliefkit.jit.ir.ops import LIBRARY

_ARITHMETIC = {"add", "sub", "mul", "div", "and", "or", "xor", "shl", "lshr", "ashr"}
_COMPARISONS = {"lt": ("olt", "slt"), "le": ("ole", "sle"), "eq": ("oeq", "eq"), "ne": ("une", "ne")}
_INTRINSICS = {op: op for op in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")}
_INTRINSICS |= {"abs": "fabs", "fma": "fmuladd"}
_CASTS = {"int": "fptosi", "bits": "bitcast", "from_bits": "bitcast", "pointer": "inttoptr", "address": "ptrtoint"}
_EFFECTS = {"store", "copy", "call", "atomic", "if", "loop", "continue_if"}


def _type(kind: str, width: int) -> str:
    return kind if width == 1 else f"<{width} x {kind}>"


def _literal(number: Any, kind: str) -> str:
    if kind == FLOAT:
        return "0x" + struct.pack(">d", number).hex()
    return str((int(number) + 2**63) % 2**64 - 2**63)


def needed_by(root: Block) -> set[Value]:
    """The statements with an effect, and every value that they use."""
    needed: set[Value] = set()
    pending: list[Any] = [root]
    while pending:
        item = pending.pop()
        if type(item) is Block:
            pending += [statement for statement in item.statements if statement.op in _EFFECTS]
        elif type(item) is Value and item not in needed:
            needed.add(item)
            pending += item.args
    return needed


class _Emitter:
    def __init__(self, builder: Builder) -> None:
        self.needed = needed_by(builder.root)
        self.names: dict[Value, str] = {}
        self.lines: list[str] = []
        self.variables: list[str] = []
        self.declarations: dict[str, str] = {}
        self.exits: list[str] = []
        self.label = "entry"

    def line(self, text: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def operand(self, arg: Any, kind: str, width: int) -> str:
        """The argument's name or literal, spread over lanes if need be."""
        if type(arg) is not Value:
            text = _literal(arg, kind)
            return text if width == 1 else f"splat ({kind} {text})"
        if arg.op == "constant":
            pointer = self.line(f"getelementptr i64, ptr {self.names[arg.args[0]]}, i64 {arg.args[1]}")
            name = self.line(f"load {kind}, ptr {pointer}, !invariant.load !1")
        else:
            name = self.names[arg]
        if arg.width == width:
            return name
        vector = _type(kind, width)
        first = self.line(f"insertelement {vector} poison, {kind} {name}, i32 0")
        return self.line(f"shufflevector {vector} {first}, {vector} poison, <{width} x i32> zeroinitializer")

    def typed(self, arg: Any, kind: str = "", width: int = 0) -> str:
        kind, width = kind or kind_of(arg), width or width_of(arg)
        return f"{_type(kind, width)} {self.operand(arg, kind, width)}"

    def call(self, name: str, result: str, arguments: list[str], types: list[str]) -> str:
        self.declarations.setdefault(name, f"declare {result} @{name}({', '.join(types)})")
        return self.line(f"call {result} @{name}({', '.join(arguments)})")

    def library(self, name: str, args: tuple[Any, ...], width: int) -> str:
        """A call of the C library: for lanes, through a function that takes them one at a time."""
        vector, count = _type(FLOAT, width), len(args)
        if width > 1:
            self.declarations[name] = f"declare double @{name}({', '.join([FLOAT] * count)})"
            body = [
                f"define internal {vector} @{name}.{width}({', '.join(f'{vector} %a{i}' for i in range(count))}) {{"
            ]
            for lane in range(width):
                body += [f"%a{i}.{lane} = extractelement {vector} %a{i}, i32 {lane}" for i in range(count)]
                body += [f"%s{lane} = call double @{name}({', '.join(f'double %a{i}.{lane}' for i in range(count))})"]
                so_far = f"%r{lane - 1}" if lane else "poison"
                body += [f"%r{lane} = insertelement {vector} {so_far}, double %s{lane}, i32 {lane}"]
            name = f"{name}.{width}"
            self.declarations[name] = "\n".join([*body, f"ret {vector} %r{width - 1}", "}"])
        return self.call(name, vector, [self.typed(arg, FLOAT, width) for arg in args], [vector] * count)

    def expression(self, value: Value) -> str:
        op, args, kind, width = value.op, value.args, value.kind, value.width
        result = _type(kind, width)
        if op in _ARITHMETIC:
            prefix = "f" if kind == FLOAT else ""
            return self.line(f"{prefix}{op} {self.typed(args[0], kind, width)}, {self.operand(args[1], kind, width)}")
        if op in _INTRINSICS:
            name = f"llvm.{_INTRINSICS[op]}.{f'v{width}' if width > 1 else ''}f64"
            return self.call(name, result, [self.typed(arg, kind, width) for arg in args], [result] * len(args))
        if op in _COMPARISONS:
            kind = kind_of(*args)
            test = f"fcmp {_COMPARISONS[op][0]}" if kind == FLOAT else f"icmp {_COMPARISONS[op][1]}"
            return self.line(f"{test} {self.typed(args[0], kind, width)}, {self.operand(args[1], kind, width)}")
        if op in _CASTS:
            return self.line(f"{_CASTS[op]} {self.typed(args[0])} to {result}")
        if op in LIBRARY:
            return self.library(op, args, width)
        return getattr(self, "_" + op)(value, *args)

    def block(self, block: Block) -> None:
        for value in block.statements:
            if value in self.needed and value.op != "constant":
                self.names[value] = self.expression(value)

    def _argument(self, value: Value, index: int) -> str:
        return f"%argument{index}"

    def _scratch(self, value: Value) -> str:
        return "%scratch"

    def _variable(self, value: Value, kind: str, width: int) -> str:
        name, alignment = f"%variable{len(self.variables)}", 8 if width == 1 else 8 * LANES
        self.variables.append(f"{name} = alloca {_type(kind, width)}, align {alignment}")
        return name

    def _neg(self, value: Value, x: Value) -> str:
        if x.kind == FLOAT:
            return self.line(f"fneg {self.typed(x)}")
        return self.line(f"mul {self.typed(x)}, {self.operand(-1, INT, x.width)}")

    def _float(self, value: Value, x: Value) -> str:
        return self.line(f"{'uitofp' if x.kind == BOOL else 'sitofp'} {self.typed(x)} to {_type(FLOAT, x.width)}")

    def _select(self, value: Value, condition: Value, a: Any, b: Any) -> str:
        choices = ", ".join(self.typed(choice, value.kind, value.width) for choice in (a, b))
        return self.line(f"select {self.typed(condition, BOOL, value.width)}, {choices}")

    def _any(self, value: Value, condition: Value) -> str:
        bits = self.line(f"bitcast {self.typed(condition)} to i{condition.width}")
        return self.line(f"icmp ne i{condition.width} {bits}, 0")

    def _extract(self, value: Value, vector: Value, lane: int) -> str:
        return self.line(f"extractelement {self.typed(vector)}, i32 {lane}")

    def _pack(self, value: Value, *scalars: Any) -> str:
        name, vector = "poison", _type(value.kind, value.width)
        for lane, scalar in enumerate(scalars):
            name = self.line(f"insertelement {vector} {name}, {self.typed(scalar, value.kind)}, i32 {lane}")
        return name

    def _offset(self, value: Value, pointer: Value, index: Any) -> str:
        return self.line(f"getelementptr i64, {self.typed(pointer)}, {self.typed(index, INT)}")

    def _load(self, value: Value, pointer: Value) -> str:
        return self.line(f"load {_type(value.kind, value.width)}, {self.typed(pointer)}, align 1")

    def _store(self, value: Value, pointer: Value, new: Any, kind: str, width: int) -> None:
        self.lines.append(f"store {self.typed(new, kind, width)}, {self.typed(pointer)}, align 1")

    def _copy(self, value: Value, target: Value, source: Value, size: int) -> None:
        self.declarations["memcpy"] = "declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)"
        self.lines.append(
            f"call void @llvm.memcpy.p0.p0.i64({self.typed(target)}, {self.typed(source)}, i64 {size}, i1 0)"
        )

    def _call(self, value: Value, function: Any, *args: Any) -> str:
        arguments = [self.typed(arg) for arg in args]
        if isinstance(function, str):
            return self.call(function, value.kind, arguments, [kind_of(arg) for arg in args])
        pointer = self.line(f"inttoptr {self.typed(function, INT)} to ptr")
        return self.line(f"call {value.kind} {pointer}({', '.join(arguments)})")

    def _atomic(self, value: Value, op: str, pointer: Value, operand: Any) -> str:
        return self.line(f"atomicrmw {op} {self.typed(pointer)}, {self.typed(operand, INT)} seq_cst")

    def _unless(self, value: Value, rare: Value, usual: Value, name: str, *args: Any) -> str:
        """`usual`, but for the lanes where `rare` holds: they get the C library's function."""
        label, vector = f"rare{len(self.lines)}", _type(FLOAT, value.width)
        test = self._any(value, rare) if rare.width > 1 else self.names[rare]
        self.lines.append(f"br i1 {test}, label %{label}, label %{label}.end, !prof !0")
        before = self.label
        self.start(label)
        exact = self.library(name, args, value.width)
        mixed = self.line(f"select {self.typed(rare)}, {vector} {exact}, {self.typed(usual)}")
        self.lines.append(f"br label %{label}.end")
        self.start(f"{label}.end")
        return self.line(f"phi {vector} [{self.names[usual]}, %{before}], [{mixed}, %{label}]")

    def _if(self, value: Value, body: Block, condition: Any) -> None:
        test, label = self.typed(condition, BOOL), f"if{len(self.lines)}"
        self.lines.append(f"br {test}, label %{label}, label %{label}.end")
        self.start(label)
        self.block(body)
        self.lines.append(f"br label %{label}.end")
        self.start(f"{label}.end")

    def _loop(self, value: Value, body: Block) -> None:
        label = f"loop{len(self.lines)}"
        self.exits.append(f"{label}.end")
        self.lines.append(f"br label %{label}")
        self.start(label)
        self.block(body)
        self.lines.append(f"br label %{label}")
        self.start(self.exits.pop())

    def _continue_if(self, value: Value, condition: Any) -> None:
        test, label = self.typed(condition, BOOL), f"next{len(self.lines)}"
        self.lines.append(f"br {test}, label %{label}, label %{self.exits[-1]}")
        self.start(label)


OUT_OF_MEMORY = -(2**62)


def emit(builder: Builder, platform: str = sys.platform) -> str:
    """A module that defines `kernel`, which gives `OUT_OF_MEMORY` if it cannot get its scratch memory."""
    # A large frame must touch each page of the stack in turn. On Windows LLVM sees to that with `__chkstk`, and would
    # take "inline-asm" for the name of a function to call in its place.
    probes = "" if platform == "win32" else '"probe-stack"="inline-asm"'
    builder.statement("store", builder.result.pointer, result := builder.result.value, INT, 1)
    emitter = _Emitter(builder)
    emitter.block(builder.root)
    opening, closing = ["br label %entry"], []
    if builder.scratch_size:
        emitter.declarations["calloc"] = "declare ptr @calloc(i64, i64)\ndeclare void @free(ptr)"
        opening = [
            f"%heap = call ptr @calloc(i64 {builder.scratch_size + 8}, i64 8)",
            "%failed = icmp eq ptr %heap, null",
            "%start = ptrtoint ptr %heap to i64",
            "%past = add i64 %start, 63",
            "%aligned = and i64 %past, -64",
            "%scratch = inttoptr i64 %aligned to ptr",
            "br i1 %failed, label %fail, label %entry",
            f"fail:\nret i64 {OUT_OF_MEMORY}",
        ]
        closing = ["call void @free(ptr %heap)"]
    return "\n".join(
        [
            f"define i64 @kernel({', '.join(f'i64 %argument{index}' for index in range(4))}) #0 {{",
            *emitter.variables,
            *opening,
            "entry:",
            *emitter.lines,
            *closing,
            f"ret i64 {emitter.names[result]}\n}}",
            *emitter.declarations.values(),
            f"attributes #0 = {{ nounwind {probes} }}",
            '!0 = !{!"branch_weights", i32 1, i32 100000}',
            "!1 = !{}",
        ]
    )
