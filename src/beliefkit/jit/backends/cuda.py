"""Turning a kernel into CUDA C, from the same graph that gives the processor's code. One thread takes one item."""

import struct
from typing import Any

from beliefkit.jit.backends.llvm import needed_by
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.ir.graph import BOOL, FLOAT, INT, POINTER, Block, Value, kind_of
from beliefkit.jit.ir.ops import LIBRARY

_TYPES = {FLOAT: "double", INT: "long long", BOOL: "bool", POINTER: "char*"}
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^", "shl": "<<", "lshr": ">>"}
_FORMS = {
    **{op: f"{{0}} {sign} {{1}}" for op, sign in _SIGNS.items()},
    **{op: f"{op}({{0}})" for op in ("sqrt", "floor", "ceil", "trunc", "rint")},
    **{"lt": "{0} < {1}", "le": "{0} <= {1}", "eq": "{0} == {1}", "ne": "{0} != {1}", "ashr": "{0} >> {1}"},
    **{"neg": "-{0}", "abs": "fabs({0})", "fma": "fma({0}, {1}, {2})", "copysign": "copysign({0}, {1})"},
    **{"float": "(double){0}", "int": "(long long){0}", "pointer": "(char*){0}", "address": "(long long){0}"},
    **{"bits": "__double_as_longlong({0})", "from_bits": "__longlong_as_double({0})"},
    **{"select": "{0} ? {1} : {2}", "offset": "{0} + 8 * {1}", "continue_if": "if (!{0}) break"},
    **{"thread": "(long long)blockIdx.x * blockDim.x + threadIdx.x", "threads": "(long long)gridDim.x * blockDim.x"},
    **{"group": "(long long)blockIdx.x", "group_sum": "over_group({0}, false)", "group_max": "over_group({0}, true)"},
}
GROUP = 256  # Threads that can combine their values.
_PRELUDE = f"""__device__ double over_group(double x, bool greatest) {{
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
    needed, names, lines = needed_by(builder.root), dict[Value, str](), list[str]()

    def text(arg: Any, kind: str) -> str:
        if type(arg) is Value:
            return names[arg]
        if kind == FLOAT:
            return f"__longlong_as_double({struct.unpack('Q', struct.pack('d', arg))[0]:#x}ULL)"
        return f"(long long){int(arg) % 2**64:#x}ULL"

    def expression(value: Value) -> str:
        op, args = value.op, value.args
        if op == "argument":
            return f"argument{args[0]}"
        if op in ("load", "constant"):
            return f"(({_TYPES[value.kind]}*){names[args[0]]})[{args[1] if op == 'constant' else 0}]"
        if op == "store":
            return f"*({_TYPES[args[2]]}*){names[args[0]]} = {text(args[1], args[2])}"
        if op == "unless":
            return f"{names[args[0]]} ? {args[2]}({', '.join(text(arg, FLOAT) for arg in args[3:])}) : {names[args[1]]}"
        operands = [text(arg, value.kind if op == "select" else kind_of(*args)) for arg in args]
        if value.kind == INT and op in _SIGNS:  # Wrap round, and shift in zeros.
            operands = [f"(unsigned long long){operand}" for operand in operands]
        return f"{op}({', '.join(operands)})" if op in LIBRARY else _FORMS[op].format(*operands)

    def write(block: Block) -> None:
        for value in (value for value in block.statements if value in needed):
            name = names[value] = f"v{len(names)}"
            if value.op in ("if", "loop"):
                lines.append(f"if ({text(value.args[1], BOOL)}) {{" if value.op == "if" else "while (true) {")
                write(value.args[0])
                lines.append("}")
            elif value.op == "variable":
                lines.append(f"{_TYPES[value.args[0]]} {name}_; char* {name} = (char*)&{name}_;")
            else:
                lines.append((value.kind and f"{_TYPES[value.kind]} {name} = ") + expression(value) + ";")

    write(builder.root)
    parameters = ", ".join(f"long long argument{index}" for index in range(len(builder.arguments)))
    return "\n".join([_PRELUDE, f'extern "C" __global__ void kernel({parameters}) {{', *lines, "}"])
