"""Calling Python from a kernel through the C API, so that no exception is lost.

A ctypes callback prints and drops whatever is raised outside its own `try`, as Ctrl-C can be.
"""

import ctypes
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from beliefkit.jit.ir.builder import Buffer, Builder
from beliefkit.jit.ir.graph import INT, Scalar, Value
from beliefkit.jit.ir.ops import equal

_ERROR = "error"


class _Caller(threading.local):
    """What a kernel's caller shares with the functions that the kernel calls back."""

    error: BaseException | None = None
    objects: Mapping[str, Sequence[Any]] = {}
    rng: "np.random.Generator | None" = None
    next_rng: "Callable[[], np.random.Generator] | None" = None  # If set, it gives one for each call.
    forgiving = False  # Whether an error only gives NaN, as in a state that is merely proposed.


caller = _Caller()


def _api(k: Builder, name: str, *args: Scalar) -> Value:
    return k.call(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0, *args)


def call_python(k: Builder, function: Scalar, buffer: Buffer, results: Buffer, size: int) -> None:
    """In a kernel: call the object whose `id` is `function`, with the buffer's address.

    What it raises becomes `caller.error`, with no Python frame in between, and the `size` results are then NaN.
    """
    lock = _api(k, "PyGILState_Ensure")
    address = _api(k, "PyLong_FromVoidPtr", buffer.address)
    returned = _api(k, "PyObject_CallOneArg", function, address)
    with k.when(equal(returned, 0)):
        raised = Buffer(k, k.stack(3).pointers, INT)  # Its type, value and traceback.
        places = [raised.at(i).address for i in range(3)]
        _api(k, "PyErr_Fetch", *places)
        _api(k, "PyErr_NormalizeException", *places)
        _api(k, "PyObject_SetAttr", id(caller), id(_ERROR), raised[1])
        for i in k.range(0, 3):
            _api(k, "Py_DecRef", raised[i])
        for i in k.range(0, size):
            results[i] = math.nan
    _api(k, "Py_DecRef", returned)
    _api(k, "Py_DecRef", address)
    _api(k, "PyGILState_Release", lock)


def doubles_at(address: int, count: int) -> np.ndarray:
    """A view of a kernel's memory."""
    return np.frombuffer(memoryview((ctypes.c_double * count).from_address(address)))
