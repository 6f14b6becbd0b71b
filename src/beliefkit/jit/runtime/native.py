"""Compiling kernels, and keeping them for as long as they are of use."""

import ctypes
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

from beliefkit.jit.backends.llvm import OUT_OF_MEMORY, emit
from beliefkit.jit.ir.builder import Builder
from beliefkit.threads import on_large_stack

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
ON_POINTERS = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4)
_SMALL = 800  # Lines of LLVM code: a Kalman filter of up to three components.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child must not inherit a lock that another thread holds.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def processor() -> tuple[str, str]:
    """The name and features of this processor, or of the one that `BELIEFKIT_CPU` names, such as `generic`."""
    llvm, chosen = _llvm(), os.environ.get("BELIEFKIT_CPU")
    return (chosen, "") if chosen else (llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def _machine(code: str) -> Any:
    llvm, (cpu, features) = _llvm(), processor()
    # A small scalar kernel has no use for AVX-512's registers, and its masked moves can chain one step to the last.
    if "+avx512f" in features and code.count("\n") < _SMALL and " x double>" not in code:
        features += ",-avx512f"
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=cpu, features=features, opt=2, codemodel="jitdefault", jit=True)


class Kernel:
    """Machine code. Call it with a tuple of arrays and up to three integers; it runs without the GIL."""

    def __init__(self, builder: Builder) -> None:
        llvm, code = _llvm(), emit(builder)
        with _lock:
            context = llvm.create_context()
            module = llvm.parse_assembly(code, context)
            # The graph is already folded, shared and hoisted, so LLVM has only to put variables in registers.
            manager = llvm.create_new_module_pass_manager()
            manager.add_sroa_pass()
            manager.add_aggressive_dce_pass()
            # A pass builder serves one run only: each run leaves it holding pointers into that thread's stack.
            options = llvm.create_pipeline_tuning_options(speed_level=0)
            manager.run(module, llvm.create_pass_builder(_machine(code), options))
            engine = llvm.create_mcjit_compiler(module, _machine(code))
            weakref.finalize(self, _free, engine, context).atexit = False
            on_large_stack(engine.finalize_object)
            self.address: int = engine.get_function_address("kernel")
        self._function = _SIGNATURE(self.address)
        self._raw = ON_POINTERS(self.address)

    def __call__(self, arrays: tuple[object, ...], a: int = 0, b: int = 0, c: int = 0) -> int:
        return _checked(self._function(arrays, a, b, c))

    def on_pointers(self, *pointers: int | bytes) -> int:
        return _checked(self._raw(*pointers))


def _free(engine: Any, context: Any) -> None:
    """In this order. Both free the module, and the garbage collector would take the context first."""
    engine.close()
    context.close()


def _checked(status: int) -> int:
    if status == OUT_OF_MEMORY:
        raise MemoryError("a kernel could not get its working memory")
    return status


_kernels: weakref.WeakValueDictionary[Hashable, Kernel] = weakref.WeakValueDictionary()
_recent: deque[Kernel] = deque(maxlen=32)  # Outlive their models, so that a fit that rebuilds one compiles once.


def kernel(structure: Hashable, write: Callable[[Builder], None]) -> Kernel:
    """The kernel that `write` describes. Equal structures must describe equal kernels, and share one."""
    with _lock:
        key = (structure, os.environ.get("BELIEFKIT_CPU"))
        found = _kernels.get(key)
        if found is None:
            builder = Builder()
            write(builder)
            found = _kernels[key] = Kernel(builder)
        if found in _recent:
            _recent.remove(found)
        _recent.append(found)
        return found
