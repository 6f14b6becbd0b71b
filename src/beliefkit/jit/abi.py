"""Where generated code finds the fields of CPython's and NumPy's objects, and tests that they really are there.

Places count in 8-byte words from an object's address. They follow the C headers: `object.h` and `ndarraytypes.h`.
"""

import ctypes
import sys
from functools import cache

import numpy as np

_HEAD = object.__basicsize__ // 8
TYPE = _HEAD - 1
SIZE = _HEAD  # Of a tuple, a list or bytes.
FLOAT_VALUE = _HEAD  # Of a float or a NumPy float64.
LIST_ITEMS = _HEAD + 1  # A pointer to them.
TUPLE_ITEMS = tuple.__basicsize__ // 8
BYTES_DATA = (bytes.__basicsize__ - 1) // 8
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_STRIDES, ARRAY_DTYPE = (_HEAD + field for field in (0, 1, 2, 3, 5))
INT_SHIFT = 0 if sys.byteorder == "little" else 32  # Where a C int, such as `ndim`, lies in its word.
DTYPE_KIND = _HEAD + 1
CHAR_SHIFT = 0 if sys.byteorder == "little" else 56
_NUMPY_ABI = 0x02000000
_NUMPY_FUNCTIONS = {"GetNDArrayCVersion": 0, "FromAny": 69, "NewFromDescr": 94, "SetBaseObject": 282}


def method_definition(name: int, function: int) -> ctypes.Array[ctypes.c_int64]:
    """A `PyMethodDef` with the flag `METH_FASTCALL` and no docstring, from two addresses."""
    return (ctypes.c_int64 * 4)(name, function, 0x80 << INT_SHIFT, 0)


def _word(address: int, place: int) -> int:
    return ctypes.c_int64.from_address(address + 8 * place).value


def double_kinds() -> set[int]:
    """The word at `DTYPE_KIND` of a native float64. It holds the byte order too, which has two spellings."""
    dtypes = np.dtype(float), np.dtype(float).newbyteorder(sys.byteorder)
    return {_word(id(dtype), DTYPE_KIND) for dtype in dtypes}


def numpy_function(name: str) -> int:
    """The address of `PyArray_<name>`, from the table that `__multiarray_api.h` describes."""
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    return _word(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None), _NUMPY_FUNCTIONS[name])


@cache
def check_arrays() -> None:
    """Raise unless a kernel can read a tuple of arrays. No pointer is followed until its neighbours are confirmed."""
    array = np.zeros((3, 5))[:, 1:]
    holder, address = (array,), id(array)
    if not (
        _word(id(holder), TUPLE_ITEMS) == address
        and _word(address, ARRAY_DATA) == array.ctypes.data
        and _word(address, ARRAY_NDIM) >> INT_SHIFT & 0xFFFFFFFF == 2
        and _word(_word(address, ARRAY_SHAPE), 1) == 4
        and _word(_word(address, ARRAY_STRIDES), 0) == 40
    ):
        raise RuntimeError(
            f"Python {sys.version.split()[0]} with NumPy {np.__version__} does not lay out tuples and arrays as "
            "beliefkit's compiled code expects. Use 64-bit CPython, and a newer beliefkit or an older Python or NumPy."
        )


@cache
def arguments_are_readable() -> bool:
    """Whether the fast call can read its arguments in place."""
    array, data, floats = np.zeros(1), b"12345678", [5e-324, np.float64(5e-324)]  # The bits of each float read as 1.
    return (
        all(_word(id(item), TYPE) == id(type(item)) for item in (array, data, floats, *floats))
        and all(_word(id(item), FLOAT_VALUE) == 1 for item in floats)
        and all(_word(id(item), SIZE) == len(item) for item in (data, floats, tuple(floats)))
        and _word(id(array), ARRAY_DTYPE) == id(array.dtype)
        and _word(id(array.dtype), DTYPE_KIND) >> CHAR_SHIFT & 0xFF == ord("f")
        and ctypes.PYFUNCTYPE(ctypes.c_uint)(numpy_function("GetNDArrayCVersion"))() == _NUMPY_ABI
        and _word(id(data), BYTES_DATA) == int.from_bytes(data, sys.byteorder)
        and _word(_word(id(floats), LIST_ITEMS), 1) == id(floats[1])
    )
