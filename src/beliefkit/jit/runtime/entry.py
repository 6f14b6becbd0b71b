"""A Python builtin around a kernel, for calls so short that ctypes would take longer than the work."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from beliefkit.jit import abi
from beliefkit.jit.ir.builder import Buffer, Builder, Variable
from beliefkit.jit.ir.graph import INT, Value
from beliefkit.jit.ir.ops import equal
from beliefkit.jit.runtime.arguments import MOST_AXES, Argument, Expected, is_a, python, read, viewed
from beliefkit.jit.runtime.native import ON_POINTERS, Kernel

_MOST_VALUES = 1024
_FUNCTION, _CONSTANTS, _STATE_BYTES, _OUT_BYTES, _COUNT, _ROWS = range(6)  # A builtin's table.
_OFFSET, _NDIM, _SHAPE = _COUNT, _ROWS, _ROWS + 1  # The rest of a viewer's.
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def _result(k: Builder, table: Buffer, state: Value, values: Any, out: Variable) -> None:
    """Set `out` to new `bytes` that the table's kernel has filled, if it succeeds."""
    out.value = python(k, "PyBytes_FromStringAndSize", 0, table[_OUT_BYTES])
    with k.when(out.value > 0):
        data = 8 * abi.BYTES_DATA
        with k.when(~equal(k.call(table[_FUNCTION], table[_CONSTANTS], state + data, values, out.value + data), 0)):
            python(k, "Py_DecRef", out.value)
            out.value = 0


def _step(k: Builder, table: Buffer, args: Buffer, out: Variable) -> None:
    values, filled, sound = k.stack(_MOST_VALUES), Variable(k, 0), Variable(k, True)
    with k.when(equal(k.arguments[2], table[_COUNT] + 1)):
        for i in k.range(0, table[_COUNT]):
            expected = Expected(table.at(_ROWS + i * Expected.WORDS))
            sound.value = read(k, args[i + 1], expected, values.at(filled.value))
            filled.value += expected.size
            k.stop_if(~sound.value)
        with k.when(sound.value):
            _result(k, table, args[0], values.address, out)


def _view(k: Builder, table: Buffer, args: Buffer, out: Variable) -> None:
    with k.when(equal(table[_FUNCTION], 0)):
        python(k, "Py_IncRef", args[0])
        out.value = args[0]
    with k.when(table[_FUNCTION] > 0):
        _result(k, table, args[0], 0, out)
    with k.when(out.value > 0):
        out.value = viewed(k, out.value, table[_OFFSET], table[_NDIM], table.at(_SHAPE))


@cache
def _definition(body: Callable[[Builder, Buffer, Buffer, Variable], None]) -> ctypes.Array[ctypes.c_int64]:
    """That of `function(self, args, count)`, where `self` starts with its table. It gives what `body` sets, or None."""
    k = Builder()
    table, args, out = k.array(0, INT), k.memory(k.arguments[1], INT), Variable(k, 0)
    with k.when(is_a(k, args[0], bytes)), k.when(k.memory(args[0], INT)[abi.SIZE] >= table[_STATE_BYTES]):
        body(k, table, args, out)
    with k.when(equal(out.value, 0)):
        python(k, "PyErr_Clear")
        python(k, "Py_IncRef", id(None))
        out.value = id(None)
    k.result.value = out.value
    kernel = Kernel(k)
    name = ctypes.create_string_buffer(body.__name__.encode())
    definition = abi.method_definition(ctypes.addressof(name), kernel.address)
    for lasting in (kernel, name, definition):  # Builtins may be freed after this module is.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(lasting))
    return definition


def bind(
    address: int,
    constants: np.ndarray,
    state_bytes: int,
    out_doubles: int,
    arguments: Sequence[Argument],
    keep: object = None,
) -> Callable[..., bytes | None]:
    """A builtin `f(state, *values)` around `int64 kernel(constants, state, values, out)`, on pointers to doubles.

    `state` is a `bytes` of at least `state_bytes`, and the values are laid end to end as doubles. The builtin gives
    `out` as `bytes`. It gives None if a value is not what `arguments` describes or the kernel's result is not 0, and
    the caller then takes a slower, checking path. `keep` stays alive as long as the builtin does. The kernel holds
    the GIL.
    """
    shapes = [each.shape for each in arguments if each.shape is not None]
    unusual = any(0 in shape or len(shape) > MOST_AXES for shape in shapes)
    if unusual or sum(map(math.prod, shapes)) > _MOST_VALUES or not abi.arguments_are_readable():
        return lambda *_: None
    header = [address, constants.ctypes.data, state_bytes, 8 * out_doubles, len(arguments)]
    table = np.concatenate([header, *(each.row() for each in arguments)], dtype=np.int64)
    builtin: Callable[..., bytes | None] = _new_builtin(_definition(_step), (table, constants, keep), None)
    return builtin


def viewer(shape: tuple[int, ...], offset: int = 0, kernel: Kernel | None = None) -> Callable[[bytes], np.ndarray]:
    """A builtin that gives a read-only array of the doubles in a `bytes`, from the one at `offset` on.

    Given a kernel as for `bind`, the array holds what that makes of the `bytes`, which it trusts.
    """

    def through_ctypes(state: bytes) -> np.ndarray:
        if kernel is not None:
            out = ctypes.create_string_buffer(8 * math.prod(shape))
            ON_POINTERS(kernel.address)(None, state, None, out)
            state = out.raw
        return np.ndarray(shape, float, state, 8 * offset)

    if not abi.arguments_are_readable():
        return through_ctypes
    size = 8 * math.prod(shape)
    header = [kernel.address, 0, 0, size] if kernel else [0, 0, 8 * offset + size, 0]
    table = np.array([*header, 8 * offset, len(shape), *shape], np.int64)
    builtin: Callable[[bytes], np.ndarray] = _new_builtin(_definition(_view), (table, kernel), None)
    return builtin
