"""Turning a kernel into CUDA C, from the same graph that gives the processor's code. One thread takes one item."""

import struct
from typing import Any

from beliefkit.errors import ModelError
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.ir.graph import BOOL, FLOAT, INT, POINTER, PRIMITIVES, Block, Value, kind_of

_TYPES = {FLOAT: "double", INT: "long long", BOOL: "bool", POINTER: "char*"}
_ITEMS = {1: "char", 2: "short", 4: "int", 8: "long long"}, {4: "float", 8: "double"}  # Of tables, by their size.
_SIGNS = {"f": "", "i": "signed "}
# What is not a primitive: addresses, control flow and threads.
_STRUCTURE = {
    "pointer": "(char*){0}",
    "address": "(long long){0}",
    "offset": "{0} + 8 * {1}",
    "continue_if": "if (!{0}) break",
    "thread": "(long long)blockIdx.x * blockDim.x + threadIdx.x",
    "threads": "(long long)gridDim.x * blockDim.x",
    "group": "(long long)blockIdx.x",
    "group_sum": "over_group({0}, false)",
    "group_max": "over_group({0}, true)",
}
GROUP = 256  # The threads of a CUDA block, which can reduce their values together.
_PRELUDE = f"""typedef unsigned long long u64;
__device__ double over_group(double x, bool greatest) {{
__shared__ double parts[{GROUP // 32}];
for (int gap = 16; gap; gap /= 2) {{ double y = __shfl_xor_sync(~0u, x, gap); x = greatest ? fmax(x, y) : x + y; }}
__syncthreads();
parts[threadIdx.x / 32] = x;
__syncthreads();
x = parts[0];
for (int i = 1; i < {GROUP // 32}; i++) x = greatest ? fmax(x, parts[i]) : x + parts[i];
return x;
}}"""
OPTIONS = ("--fmad=false",)  # Products are fused only where the graph says so.


def emit_cuda(builder: Builder) -> str:
    """Source that defines `kernel`, for a graph with no lanes, scratch memory or calls."""
    needed, names, lines = builder.needed(), dict[Value, str](), list[str]()

    def text(arg: Any, kind: str = INT) -> str:
        if type(arg) is Value:
            return names[arg]
        if kind == FLOAT:
            return f"__longlong_as_double(0x{struct.pack('>d', arg).hex()}ULL)"
        return f"(long long){int(arg) % 2**64:#x}ULL"

    def primitive(op: str, args: tuple[Any, ...]) -> str:
        kind = kind_of(*args[PRIMITIVES[op].conditions :])
        if not PRIMITIVES[op].forms[kind].cuda:
            raise ModelError(f'the model uses {op}, which runs only on the processor: use device="cpu"')
        return PRIMITIVES[op].forms[kind].cuda.format(*[text(arg, kind) for arg in args])

    def expression(value: Value) -> str:
        op, args = value.op, value.args
        if op == "argument":
            return f"argument{args[0]}"
        if op in ("load", "constant"):
            return f"(({_TYPES[value.kind]}*){names[args[0]]})[{args[1] if op == 'constant' else 0}]"
        if op == "store":
            return f"*({_TYPES[args[2]]}*){names[args[0]]} = {text(args[1], args[2])}"
        if op == "gather":
            item = _ITEMS[args[1] == "f"][args[2]]
            return f"(double)*({_SIGNS.get(args[1], 'unsigned ')}{item}*){names[args[0]]}"
        if op == "unless":
            return f"{names[args[0]]} ? {primitive(args[2], args[3:])} : {names[args[1]]}"
        return primitive(op, args) if op in PRIMITIVES else _STRUCTURE[op].format(*map(text, args))

    def write(block: Block) -> None:
        for value in filter(needed.__contains__, block.statements):
            name = names[value] = f"v{len(names)}"
            if value.op in ("if", "loop"):
                lines.append(f"if ({text(value.args[1])}) {{" if value.op == "if" else "while (true) {")
                write(value.args[0])
                lines.append("}")
            elif value.op == "variable":
                lines.append(f"{_TYPES[value.args[0]]} {name}_[{value.args[1]}]; char* {name} = (char*){name}_;")
            else:
                declaration = f"{_TYPES[value.kind]} {name} = " if value.kind else ""
                lines.append(f"{declaration}{expression(value)};")

    write(builder.root)
    parameters = ", ".join(f"long long argument{index}" for index in range(len(builder.arguments)))
    return "\n".join([_PRELUDE, f'extern "C" __global__ void kernel({parameters}) {{', *lines, "}"])
