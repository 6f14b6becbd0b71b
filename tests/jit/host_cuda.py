"""A stand-in for CuPy that needs no GPU: NumPy holds the arrays, and the system's C++ compiler builds the kernels."""

import ctypes
import operator
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np

SHIM = Path(__file__).with_name("host_cuda.hpp")


def unwrap(item):
    if isinstance(item, np.ndarray):
        raise TypeError("a host array was given where CuPy takes only a device array")
    return item.held if isinstance(item, DeviceArray) else item


def on_device(function):
    return lambda *args, **options: DeviceArray(function(*map(unwrap, args), **options))


class DeviceArray:
    """As in CuPy, it does not mix with host arrays, and becomes one only by `get`."""

    __array_ufunc__ = None

    def __init__(self, held):
        self.held = held = np.asarray(held)
        self.shape, self.strides, self.data = held.shape, held.strides, SimpleNamespace(ptr=held.ctypes.data)

    def __array__(self, *args, **options):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self.held)

    def get(self):
        return self.held.copy()

    __getitem__, copy, astype = map(on_device, (operator.getitem, np.copy, np.ndarray.astype))
    __sub__, __mul__, __truediv__ = map(on_device, (operator.sub, operator.mul, operator.truediv))


def stand_in(compiler, folder):
    """What the project uses of the `cupy` module."""
    built = {}

    def raw_kernel(source, name, options):
        assert name == "kernel" and options == ("--fmad=false",)
        if source not in built:
            code, library = folder / f"{len(built)}.cpp", folder / f"{len(built)}.so"
            code.write_text(f'#include "{SHIM}"\n{source}\nLAUNCHER\n')
            flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-U_FORTIFY_SOURCE", "-shared", "-fPIC"]
            subprocess.run([compiler, *flags, code, "-o", library], check=True)
            built[source] = ctypes.CDLL(str(library))

        def launch(grid, block, arguments):
            assert all(isinstance(argument, DeviceArray | np.int64 | np.uint64) for argument in arguments)
            words = [item.data.ptr if isinstance(item, DeviceArray) else int(item) for item in arguments]
            assert built[source].launch(*grid, *block, (ctypes.c_uint64 * len(words))(*words), len(words)) == 0

        return launch

    def asarray(host, dtype=None):
        return DeviceArray(np.array(host, dtype, order="F" if np.asarray(host).flags.fnc else "C"))

    names = "arange", "cumsum", "exp", "full", "minimum", "searchsorted", "take", "zeros"
    return SimpleNamespace(
        RawKernel=raw_kernel,
        asarray=asarray,
        empty=lambda shape: DeviceArray(np.full(shape, np.nan)),
        **{name: on_device(getattr(np, name)) for name in names},
    )
