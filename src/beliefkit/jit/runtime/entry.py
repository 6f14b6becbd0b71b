"""A Python builtin around a kernel, for calls so short that ctypes would take longer than the work."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from beliefkit.jit import abi
from beliefkit.jit.ir.builder import Array, Buffer, Builder, Variable
from beliefkit.jit.ir.graph import FLOAT, INT, POINTER, Scalar, Value
from beliefkit.jit.ir.ops import apply, equal, negate, where
from beliefkit.jit.runtime.native import ON_POINTERS, Kernel

_ABSENT, _SCALAR, _NUMBER_OR_LIST = -1, -2, -3
_EITHER, _TUPLE, _NO_TUPLE = range(3)
_MOST_VALUES = 512
_LARGEST_WHOLE = 2.0**53 - 1


def _python(k: Builder, name: str, *args: Scalar, kind: str = INT) -> Value:
    return k.call(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0, *args, kind=kind)


def _is(k: Builder, item: Value, *types: type) -> Any:
    found, result = k.memory(item, INT)[abi.TYPE], False
    for candidate in types:
        result = result | equal(found, id(candidate))
    return result


def _read_number(k: Builder, item: Value, target: Buffer, read: Variable, blank: bool) -> None:
    with k.when(_is(k, item, float, np.float64)):
        target[0] = k.memory(item)[abi.FLOAT_VALUE]
        read.value += 1
    with k.when(equal(item, id(None)) & blank):
        target[0] = math.nan
        read.value += 1
    with k.when(_is(k, item, int, np.int64, np.float32)):
        target[0] = _python(k, "PyFloat_AsDouble", item, kind=FLOAT)
        with k.when(equal(_python(k, "PyErr_Occurred"), 0) & (abs(target[0]) <= _LARGEST_WHOLE)):
            read.value += 1
        _python(k, "PyErr_Clear")


def _read_vector(k: Builder, item: Value, size: Value, target: Buffer, read: Variable) -> None:
    fields = k.memory(item, INT)
    with k.when(_is(k, item, np.ndarray)), k.when(equal(fields[abi.ARRAY_NDIM] >> abi.INT_SHIFT & 0xFFFFFFFF, 1)):
        array = Array.of_numpy(k, fields)
        for dtype, kind in ((np.float64, FLOAT), (np.int64, INT)):
            with k.when(equal(fields[abi.ARRAY_DTYPE], id(np.dtype(dtype))) & equal(array.shape[0], size)):
                for i in k.range(0, size):
                    number = k.memory(array.address + i * array.strides[0], kind)[0]
                    target[i] = number if kind == FLOAT else apply("float", number)
                    read.value += 1 if kind == FLOAT else where(abs(target[i]) <= _LARGEST_WHOLE, 1, 0)
    with k.when(_is(k, item, list, tuple)), k.when(equal(fields[abi.SIZE], size)):
        items = Variable(k, item + 8 * abi.TUPLE_ITEMS)
        with k.when(_is(k, item, list)):
            items.value = fields[abi.LIST_ITEMS]
        for i in k.range(0, size):
            _read_number(k, k.memory(items.value, INT)[i], target.at(i), read, blank=True)


@cache
def _trampoline() -> ctypes.Array[ctypes.c_int64]:
    """The definition of `function(self, args, count)`, where `self` holds the table that `bind` makes."""
    k = Builder()
    table, args = k.array(0, INT), k.memory(k.arguments[1], INT)
    function, constants, state_bytes, out_bytes, count = (table[i] for i in range(5))
    values = Buffer(k, [k.statement("variable", FLOAT, _MOST_VALUES, kind=POINTER)])
    read, wanted, out = Variable(k, 0), Variable(k, 0), Variable(k, 0)
    with k.when(equal(k.arguments[2], count + 1)), k.when(_is(k, args[0], bytes)):
        for i in k.range(0, count):
            item, shape, target = args[i + 1], table[i + 5], values.at(wanted.value)
            size = where(shape < 0, where(equal(shape, _ABSENT), 0, 1), shape)
            wanted.value += size
            refused = equal(table[i + count + 5], where(_is(k, item, tuple), _NO_TUPLE, _TUPLE))
            with k.when(refused | equal(shape, _ABSENT) & negate(equal(item, id(None)))):
                read.value -= _MOST_VALUES + 1
            with k.when(shape < _ABSENT):
                _read_number(k, item, target, read, blank=False)
            with k.when((shape > 0) | equal(shape, _NUMBER_OR_LIST)):
                _read_vector(k, item, size, target, read)
        state = k.memory(args[0], INT)
        with k.when(equal(read.value, wanted.value) & (state[abi.SIZE] >= state_bytes)):
            out.value = _python(k, "PyBytes_FromStringAndSize", 0, out_bytes)
            with k.when(equal(out.value, 0)):
                _python(k, "PyErr_Clear")
            with k.when(out.value > 0):
                data = 8 * abi.BYTES_DATA
                status = k.call(function, constants, args[0] + data, values.address, out.value + data)
                with k.when(negate(equal(status, 0))):
                    _python(k, "Py_DecRef", out.value)
                    out.value = 0
    with k.when(equal(out.value, 0)):
        _python(k, "Py_IncRef", id(None))
        out.value = id(None)
    k.result.value = out.value
    kernel = Kernel(k)
    name = ctypes.create_string_buffer(b"step")
    definition = abi.method_definition(ctypes.addressof(name), kernel.address)
    for lasting in (kernel, name, definition):  # Builtins may be freed after this module is.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(lasting))
    return definition


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def bind(
    address: int,
    constants: np.ndarray,
    state_bytes: int,
    out_doubles: int,
    shapes: Sequence[tuple[int, ...] | int | None],
    keep: object = None,
    tuples: Sequence[bool | None] = (),
) -> Callable[..., bytes | None]:
    """A builtin `f(state, *values)` around `int64 kernel(constants, state, values, out)`, on pointers to doubles.

    `state` is a `bytes` of at least `state_bytes`. The values are laid end to end as doubles; each has its entry of
    `shapes`: `()` for a number, `(n,)` for a list, tuple or 64-bit array, the integer n for the same or, if n is 1,
    a bare number, and None for a value that must be None. The builtin gives `out` as `bytes`. It gives None if an
    argument is anything else or the kernel's result is not 0, and the caller then takes a slower, checking path.
    `tuples` says of each value whether it must be a tuple, must not be one, or may be either (None).
    `keep` stays alive as long as the builtin does. The kernel holds the GIL.
    """
    if not shapes and not abi.arguments_are_readable():  # With no values to check, a caller has no other path.

        def through_ctypes(state: bytes, keep: object = keep) -> bytes | None:
            out = ctypes.create_string_buffer(8 * out_doubles)
            failed = len(state) < state_bytes or ON_POINTERS(address)(constants.ctypes.data, state, None, out)
            return None if failed else out.raw

        return through_ctypes
    special: dict[object, int] = {None: _ABSENT, (): _SCALAR, 1: _NUMBER_OR_LIST}
    codes = [special.get(shape) or int(np.prod(shape or 0)) for shape in shapes]
    has_matrix = any(isinstance(shape, tuple) and len(shape) > 1 for shape in shapes)
    count = sum(max(code, 1) for code in codes if code != _ABSENT)
    if 0 in codes or count > _MOST_VALUES or has_matrix or not abi.arguments_are_readable():
        return lambda *_: None
    demands = [{None: _EITHER, True: _TUPLE, False: _NO_TUPLE}[each] for each in tuples or [None] * len(codes)]
    header = address, constants.ctypes.data, state_bytes, 8 * out_doubles, len(codes)
    table = np.array([*header, *codes, *demands], np.int64)
    builtin: Callable[..., bytes | None] = _new_builtin(_trampoline(), (table, constants, keep), None)
    return builtin
