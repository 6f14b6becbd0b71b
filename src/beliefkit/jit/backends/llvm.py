"""Turning a kernel into LLVM's text form."""

import struct
import sys

from beliefkit.jit.ir.builder import LANES, Builder
from beliefkit.jit.ir.graph import BOOL, FLOAT, INT, PRIMITIVES, Block, Scalar, Value, kind_of, width_of

OUT_OF_MEMORY = -(2**62)


def _type(kind: str, width: int) -> str:
    return kind if width == 1 else f"<{width} x {kind}>"


def _literal(number: float, kind: str) -> str:
    if kind == FLOAT:
        return "0x" + struct.pack(">d", number).hex()
    return str((int(number) + 2**63) % 2**64 - 2**63)


class _Emitter:
    """Writes primitives from their records, and each other operation by the method with its name."""

    def __init__(self, needed: set[Value]) -> None:
        self.needed = needed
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

    def start(self, label: str, branch: str = "") -> None:
        """End a basic block with a branch, by default to the new one."""
        self.lines += [f"br {branch or f'label %{label}'}", f"{label}:"]
        self.label = label

    def operand(self, arg: Scalar, kind: str, width: int) -> str:
        """The argument's name, or a literal of this kind, spread over lanes if need be."""
        if not isinstance(arg, Value):
            text = _literal(arg, kind)
            return text if width == 1 else f"splat ({kind} {text})"
        if arg.op == "constant":
            pointer = self.line(f"getelementptr i64, ptr {self.names[arg.args[0]]}, i64 {arg.args[1]}")
            name = self.line(f"load {arg.kind}, ptr {pointer}, !invariant.load !1")
        else:
            name = self.names[arg]
        if arg.width == width:
            return name
        vector = _type(arg.kind, width)
        first = self.line(f"insertelement {vector} poison, {arg.kind} {name}, i32 0")
        return self.line(f"shufflevector {vector} {first}, {vector} poison, <{width} x i32> zeroinitializer")

    def typed(self, arg: Scalar, kind: str = "", width: int = 0) -> str:
        kind, width = kind or kind_of(arg), width or width_of(arg)
        return f"{_type(kind, width)} {self.operand(arg, kind, width)}"

    def call(self, name: str, result: str, arguments: list[str], types: list[str]) -> str:
        self.declarations.setdefault(name, f"declare {result} @{name}({', '.join(types)})")
        return self.line(f"call {result} @{name}({', '.join(arguments)})")

    def lane_by_lane(self, name: str, arity: int, width: int) -> str:
        """Define a function that applies one of the C library's to each lane, and give its name."""
        vector, operands = _type(FLOAT, width), [f"%a{i}" for i in range(arity)]
        body = [f"define internal {vector} @{name}.{width}({', '.join(f'{vector} {a}' for a in operands)}) {{"]
        for lane in range(width):
            so_far = f"%r{lane - 1}" if lane else "poison"
            body += [f"{a}.{lane} = extractelement {vector} {a}, i32 {lane}" for a in operands]
            body += [f"%s{lane} = call double @{name}({', '.join(f'double {a}.{lane}' for a in operands)})"]
            body += [f"%r{lane} = insertelement {vector} {so_far}, double %s{lane}, i32 {lane}"]
        self.declarations.setdefault(name, f"declare double @{name}({', '.join([FLOAT] * arity)})")
        self.declarations[f"{name}.{width}"] = "\n".join([*body, f"ret {vector} %r{width - 1}", "}"])
        return f"{name}.{width}"

    def borrowed(self, address: str, arity: int) -> str:
        """Define a function that calls one of Cython's, which takes a flag after its operands, and give its name."""
        name, operands = f"borrowed{address}", ", ".join(f"double %a{i}" for i in range(arity))
        body = f"%r = call double inttoptr (i64 {address} to ptr)({operands}, i32 0)\nret double %r"
        self.declarations[name] = f"define internal double @{name}({operands}) {{\n{body}\n}}"
        return name

    def primitive(self, op: str, args: tuple[Scalar, ...], kind: str, width: int) -> str:
        shared = kind_of(*args[PRIMITIVES[op].conditions :])
        form, given, result = PRIMITIVES[op].forms[shared].llvm, _type(shared, width), _type(kind, width)
        operands = [self.operand(arg, shared, width) for arg in args]
        if not form.startswith("@"):
            last, types = "", {"T": given, "R": result, "B": _type(BOOL, width), "S": _type("float", width)}
            for line in form.splitlines():
                last = self.line(line.format(*operands, last=last, **types))
            return last
        name = self.borrowed(form[1:], len(args)) if form[1:].isdigit() else form[1:]
        if name.startswith("llvm."):
            name += f".v{width}f64" if width > 1 else ".f64"
        elif width > 1:
            name = self.lane_by_lane(name, len(args), width)
        return self.call(name, result, [f"{given} {operand}" for operand in operands], [given] * len(args))

    def block(self, block: Block) -> None:
        for value in block.statements:
            if value not in self.needed or value.op == "constant":  # A constant is loaded at each use.
                continue
            if value.op in PRIMITIVES:
                self.names[value] = self.primitive(value.op, value.args, value.kind, value.width)
            else:
                self.names[value] = getattr(self, "_" + value.op)(value, *value.args)

    def _argument(self, value: Value, index: int) -> str:
        return f"%argument{index}"

    def _scratch(self, value: Value) -> str:
        return "%scratch"

    def _variable(self, value: Value, kind: str, width: int) -> str:
        name, alignment = f"%variable{len(self.variables)}", 8 if width == 1 else 8 * LANES
        self.variables.append(f"{name} = alloca {_type(kind, width)}, align {alignment}")
        return name

    def _pointer(self, value: Value, address: Scalar) -> str:
        return self.line(f"inttoptr {self.typed(address, INT)} to ptr")

    def _address(self, value: Value, pointer: Value) -> str:
        return self.line(f"ptrtoint {self.typed(pointer)} to i64")

    def _any(self, value: Value, condition: Value) -> str:
        bits = self.line(f"bitcast {self.typed(condition)} to i{condition.width}")
        return self.line(f"icmp ne i{condition.width} {bits}, 0")

    def _extract(self, value: Value, vector: Value, lane: int) -> str:
        return self.line(f"extractelement {self.typed(vector)}, i32 {lane}")

    def _pack(self, value: Value, *scalars: Scalar) -> str:
        name, vector = "poison", _type(value.kind, value.width)
        for lane, scalar in enumerate(scalars):
            name = self.line(f"insertelement {vector} {name}, {self.typed(scalar, value.kind)}, i32 {lane}")
        return name

    def _offset(self, value: Value, pointer: Value, index: Scalar) -> str:
        return self.line(f"getelementptr i64, {self.typed(pointer)}, {self.typed(index, INT)}")

    def _load(self, value: Value, pointer: Value) -> str:
        return self.line(f"load {_type(value.kind, value.width)}, {self.typed(pointer)}, align 1")

    def _gather(self, value: Value, address: Value, letter: str, size: int) -> str:
        """A number of the NumPy dtype with this letter and size, from each lane's address."""
        item, width = {4: "float", 8: FLOAT}[size] if letter == "f" else f"i{8 * size}", value.width
        pointer = self.line(f"inttoptr {self.typed(address)} to {_type('ptr', width)}")
        if width == 1:
            number = self.line(f"load {item}, ptr {pointer}, align 1")
        else:
            types = [_type("ptr", width), "i32", _type(BOOL, width), _type(item, width)]
            given = map(" ".join, zip(types, [pointer, str(size), "splat (i1 1)", "poison"], strict=True))
            name = f"llvm.masked.gather.v{width}{'f' if letter == 'f' else 'i'}{8 * size}.v{width}p0"
            number = self.call(name, types[-1], list(given), types)
        cast = {"f": "fpext", "i": "sitofp"}.get(letter, "uitofp")
        return number if item == FLOAT else self.line(f"{cast} {_type(item, width)} {number} to {_type(FLOAT, width)}")

    def _store(self, value: Value, pointer: Value, new: Scalar, kind: str, width: int) -> None:
        self.lines.append(f"store {self.typed(new, kind, width)}, {self.typed(pointer)}, align 1")

    def _copy(self, value: Value, target: Value, source: Value, size: int) -> None:
        memcpy = "void @llvm.memcpy.p0.p0.i64"
        self.declarations["memcpy"] = f"declare {memcpy}(ptr, ptr, i64, i1)"
        self.lines.append(f"call {memcpy}({self.typed(target)}, {self.typed(source)}, i64 {size}, i1 0)")

    def _call(self, value: Value, function: str | Scalar, *args: Scalar) -> str:
        arguments = [self.typed(arg) for arg in args]
        if isinstance(function, str):
            return self.call(function, value.kind, arguments, [kind_of(arg) for arg in args])
        return self.line(f"call {value.kind} {self._pointer(value, function)}({', '.join(arguments)})")

    def _atomic(self, value: Value, op: str, pointer: Value, operand: Scalar) -> str:
        return self.line(f"atomicrmw {op} {self.typed(pointer)}, {self.typed(operand, INT)} seq_cst")

    def _unless(self, value: Value, rare: Value, usual: Value, name: str, *args: Scalar) -> str:
        label, vector = f"rare{len(self.lines)}", _type(FLOAT, value.width)
        test = self._any(value, rare) if rare.width > 1 else self.names[rare]
        before = self.label
        self.start(label, f"i1 {test}, label %{label}, label %{label}.end, !prof !0")
        exact = self.primitive(name, args, FLOAT, value.width)
        mixed = self.line(f"select {self.typed(rare)}, {vector} {exact}, {self.typed(usual)}")
        self.start(f"{label}.end")
        return self.line(f"phi {vector} [{self.names[usual]}, %{before}], [{mixed}, %{label}]")

    def _if(self, value: Value, body: Block, condition: Scalar) -> None:
        test, label = self.typed(condition, BOOL), f"if{len(self.lines)}"
        self.start(label, f"{test}, label %{label}, label %{label}.end")
        self.block(body)
        self.start(f"{label}.end")

    def _loop(self, value: Value, body: Block) -> None:
        label = f"loop{len(self.lines)}"
        self.exits.append(f"{label}.end")
        self.start(label)
        self.block(body)
        self.start(self.exits.pop(), f"label %{label}")

    def _continue_if(self, value: Value, condition: Scalar) -> None:
        test, label = self.typed(condition, BOOL), f"next{len(self.lines)}"
        self.start(label, f"{test}, label %{label}, label %{self.exits[-1]}")


def emit(builder: Builder, platform: str = sys.platform) -> str:
    """A module that defines `kernel`, which gives `OUT_OF_MEMORY` if it cannot get its scratch memory."""
    # A large frame must touch each page of the stack in turn. On Windows LLVM sees to that with `__chkstk`, and would
    # take "inline-asm" for the name of a function to call in its place.
    probes = "" if platform == "win32" else '"probe-stack"="inline-asm"'
    result = builder.result.value
    emitter = _Emitter(builder.needed(result))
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
    signature = f"define i64 @kernel({', '.join(f'i64 %argument{index}' for index in range(4))}) #0 {{"
    body = [*emitter.variables, *opening, "entry:", *emitter.lines, *closing, f"ret i64 {emitter.names[result]}"]
    metadata = [f"attributes #0 = {{ nounwind {probes} }}", '!0 = !{!"branch_weights", i32 1, i32 100000}', "!1 = !{}"]
    return "\n".join([signature, *body, "}", *emitter.declarations.values(), *metadata])
