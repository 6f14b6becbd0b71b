"""Kernels compiled, but not run, for systems other than this one."""

import re

import llvmlite.binding as llvm
import pytest

from beliefkit.jit.backends.llvm import emit
from beliefkit.jit.ir.builder import LANES, Buffer, Builder
from beliefkit.jit.ir.graph import FLOAT, POINTER


@pytest.mark.parametrize(
    ("platform", "triple", "probe"),
    [
        ("darwin", "arm64-apple-darwin", set()),
        ("darwin", "x86_64-apple-darwin", set()),
        ("linux", "aarch64-unknown-linux-gnu", set()),
        ("win32", "x86_64-pc-windows-msvc-elf", {"__chkstk"}),
        ("win32", "aarch64-pc-windows-msvc-elf", {"__chkstk"}),
    ],
)
def test_a_frame_of_many_pages_calls_only_the_systems_own_probe(platform, triple, probe):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(jit=True)
    except RuntimeError:
        pytest.skip(f"this llvmlite cannot compile for {triple}")
    k = Builder()
    frame = Buffer(k, [k.statement("variable", FLOAT, 512 * LANES, kind=POINTER)])
    k.call(k.arguments[0], frame.address)
    code = machine.emit_assembly(llvm.parse_assembly(emit(k, platform)))
    named = re.findall(r'(?:\b(?:bl|callq)\s+|movabsq\s+\$|abs_g3:|adrp\s+\w+, (?::got:)?)\(?"?([A-Za-z_][\w-]*)', code)
    assert set(named) == probe
