"""Generated code that reads Python's numbers, lists and arrays as doubles, and that makes arrays."""

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np

from beliefkit.jit import abi
from beliefkit.jit.ir.builder import Array, Buffer, Builder, Variable
from beliefkit.jit.ir.evaluation import any_of
from beliefkit.jit.ir.graph import FLOAT, INT, Scalar, Value
from beliefkit.jit.ir.ops import equal, where

_LARGEST_WHOLE = 2.0**53 - 1
_DOUBLE = np.dtype(float)
_AS_DOUBLES = 0x0111  # NPY_ARRAY_C_CONTIGUOUS, FORCECAST and ALIGNED.
_EITHER, _TUPLE, _NO_TUPLE = range(3)
MOST_AXES = 4


class Argument(NamedTuple):
    """What a builtin takes in one place: real numbers of this shape, as an array of any dtype, a flat list or the like.

    Attributes:
        shape: None for an argument that must be None.
        is_reading: Whether a vector may also come as a column or, if it has one entry, as a bare number.
        is_truth: Whether it holds truth values, and not numbers.
        is_tuple: Whether it must be a tuple, must not be one, or may be either (None).
    """

    shape: tuple[int, ...] | None = ()
    is_reading: bool = False
    is_truth: bool = False
    is_tuple: bool | None = None

    @property
    def size(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape)

    def row(self) -> list[int]:
        """As `Expected` finds it in memory."""
        shape, demand = self.shape or (), {None: _EITHER, True: _TUPLE, False: _NO_TUPLE}[self.is_tuple]
        return [self.size, len(shape), self.is_reading, self.is_truth, demand, *shape, *[0] * (MOST_AXES - len(shape))]


class Expected:
    """An `Argument` inside a kernel."""

    WORDS = 5 + MOST_AXES

    def __init__(self, row: Buffer) -> None:
        self.size, self.ndim, self.demand, self.shape = row[0], row[1], row[4], row.at(5)
        self.is_reading, self.is_truth = row[2] > 0, row[3] > 0


def python(k: Builder, name: str, *args: Scalar, kind: str = INT) -> Value:
    """Call a function of CPython's C API."""
    return k.call(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0, *args, kind=kind)


def is_a(k: Builder, item: Value, *types: type) -> Any:
    found = k.memory(item, INT)[abi.TYPE]
    return any_of([equal(found, id(candidate)) for candidate in types])


def _ndim(fields: Buffer) -> Value:
    return fields[abi.ARRAY_NDIM] >> abi.INT_SHIFT & 0xFFFFFFFF


def _doubles(k: Builder) -> int:
    """A reference to float64's dtype, for a function of NumPy's that steals one."""
    python(k, "Py_IncRef", id(_DOUBLE))
    return id(_DOUBLE)


def _read_number(k: Builder, item: Value, target: Buffer, count: Variable) -> None:
    with k.when(is_a(k, item, float, np.float64)):
        target[0] = k.memory(item)[abi.FLOAT_VALUE]
        count.value += 1
    with k.when(is_a(k, item, int, np.int64, np.float32)):
        target[0] = python(k, "PyFloat_AsDouble", item, kind=FLOAT)
        with k.when(equal(python(k, "PyErr_Occurred"), 0) & (abs(target[0]) <= _LARGEST_WHOLE)):
            count.value += 1
        python(k, "PyErr_Clear")


def _read_vector(k: Builder, item: Value, size: Value, target: Buffer, count: Variable) -> None:
    fields = k.memory(item, INT)
    with k.when(is_a(k, item, np.ndarray)), k.when(equal(_ndim(fields), 1)):
        array = Array.of_numpy(k, fields)
        kind = k.memory(fields[abi.ARRAY_DTYPE], INT)[abi.DTYPE_KIND]
        with k.when(any_of([equal(kind, word) for word in abi.double_kinds()]) & equal(array.shape[0], size)):
            for i in k.range(0, size):
                target[i] = k.memory(array.address + i * array.strides[0])[0]
            count.value = size
    with k.when(is_a(k, item, list, tuple)), k.when(equal(fields[abi.SIZE], size)):
        items = Variable(k, item + 8 * abi.TUPLE_ITEMS)
        with k.when(is_a(k, item, list)):
            items.value = fields[abi.LIST_ITEMS]
        for i in k.range(0, size):
            entry = k.memory(items.value, INT)[i]
            _read_number(k, entry, target.at(i), count)
            with k.when(equal(entry, id(None))):
                target[i] = math.nan
                count.value += 1


def _has_shape(k: Builder, fields: Buffer, expected: Expected) -> Any:
    shape, ndim = Array.of_numpy(k, fields).shape, _ndim(fields)
    size, same = Variable(k, 1), Variable(k, equal(ndim, expected.ndim))
    for axis in k.range(0, ndim):
        size.value *= shape[axis]
        same.value &= equal(shape[axis], expected.shape[where(same.value, axis, 0)])
    with k.when(expected.is_reading & (ndim < 3) & equal(size.value, expected.size)):
        same.value = True
        with k.when(equal(ndim, 2)):
            same.value = equal(shape[1], 1)
    return same.value


def _read_through_numpy(k: Builder, item: Value, expected: Expected, target: Buffer, count: Variable) -> None:
    """Any other dtype, shape or container. A subclass, such as a masked array, is refused."""
    as_array = abi.numpy_function("FromAny")
    found = k.call(as_array, item, 0, 0, 0, 0, 0)
    with k.when(found > 0), k.when(is_a(k, found, np.ndarray)):
        fields = k.memory(found, INT)
        letter = k.memory(fields[abi.ARRAY_DTYPE], INT)[abi.DTYPE_KIND] >> abi.CHAR_SHIFT & 0xFF
        real, signed, unsigned, truth = (equal(letter, ord(each)) for each in "fiub")
        with k.when(where(expected.is_truth, truth, real | signed | unsigned) & _has_shape(k, fields, expected)):
            doubles = k.call(as_array, found, _doubles(k), 0, 0, _AS_DOUBLES, 0)
            with k.when(doubles > 0):
                numbers = Array.of_numpy(k, k.memory(doubles, INT))
                for i in k.range(0, expected.size):
                    target[i] = numbers[i]
                    count.value += where(real | (abs(numbers[i]) <= _LARGEST_WHOLE), 1, 0)
            python(k, "Py_DecRef", doubles)
    python(k, "Py_DecRef", found)
    python(k, "PyErr_Clear")


def read(k: Builder, item: Value, expected: Expected, target: Buffer) -> Any:
    """Copy an argument's numbers to `target`. Gives whether it was as expected."""
    count, absent = Variable(k, 0), equal(expected.size, 0)
    allowed = ~equal(expected.demand, where(is_a(k, item, tuple), _NO_TUPLE, _TUPLE)) & ~equal(item, id(None))
    with k.when(allowed & ~absent):
        with k.when(~expected.is_truth & equal(expected.size, 1) & (equal(expected.ndim, 0) | expected.is_reading)):
            _read_number(k, item, target, count)
        with k.when(~expected.is_truth & equal(expected.ndim, 1)):
            _read_vector(k, item, expected.size, target, count)
        with k.when((count.value < expected.size) & ~is_a(k, item, list, tuple)):  # NumPy would drop masks in those.
            _read_through_numpy(k, item, expected, target, count)
    return where(absent, equal(item, id(None)), equal(count.value, expected.size))


def viewed(k: Builder, data: Value, offset: Scalar, ndim: Scalar, shape: Buffer) -> Value:
    """A read-only array of the doubles in a `bytes`, from a byte's offset on, or 0. It takes over the reference."""
    start = data + 8 * abi.BYTES_DATA + offset
    array = k.call(abi.numpy_function("NewFromDescr"), id(np.ndarray), _doubles(k), ndim, shape.address, 0, start, 0, 0)
    with k.when(array > 0):
        k.call(abi.numpy_function("SetBaseObject"), array, data)
    with k.when(equal(array, 0)):
        python(k, "Py_DecRef", data)
    return array
