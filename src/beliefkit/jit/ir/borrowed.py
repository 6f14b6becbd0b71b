"""Primitives for SciPy's special functions, which call the machine code that `cython_special` exports."""

import ctypes
import math
import re
from collections.abc import Callable
from functools import partial

import numpy as np

from beliefkit.jit.ir.graph import FLOAT, PRIMITIVES, Form, Primitive, Scalar
from beliefkit.jit.ir.ops import apply, call, divide, is_finite, maximum, where
from beliefkit.jit.ir.primitives import chain

_OWN = {"gammaln": "lgamma", **{name: name for name in ("erf", "erfc", "log1p", "expm1", "cbrt")}}
_STEP = 6e-6  # The cube root of the rounding error, which is best for central differences.
_LOG_ROOT_TAU = math.log(math.tau) / 2
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _special(name: str, *args: Scalar) -> Scalar:
    from scipy import special

    return apply(str(borrow(getattr(special, name))), *args)


# The derivative by the last operand, from the result r and the operands.
_KNOWN: dict[str, Callable[..., Scalar]] = {
    "gamma": lambda r, x: r * _special("psi", x),
    "loggamma": lambda r, x: _special("psi", x),
    "erfinv": lambda r, x: math.sqrt(math.pi) / 2 * call("exp", r * r),
    "erfcinv": lambda r, x: -math.sqrt(math.pi) / 2 * call("exp", r * r),
    "ndtri": lambda r, x: call("exp", 0.5 * r * r + _LOG_ROOT_TAU),
    "log_ndtr": lambda r, x: divide(math.sqrt(2 / math.pi), _special("erfcx", x * -math.sqrt(0.5))),
    "i0": lambda r, x: _special("i1", x),
    "j0": lambda r, x: -_special("j1", x),
    "k0": lambda r, x: -_special("k1", x),
    "y0": lambda r, x: -_special("y1", x),
}


def _difference(name: str, place: int, result: Scalar, *args: Scalar) -> Scalar:
    """Central, or one-sided at the edge of the domain."""
    step = _STEP * maximum(apply("fabs", args[place]), 1e-3)
    rise: Scalar = 0.0
    run: Scalar = 0.0
    for sign in (1.0, -1.0):
        moved = apply(name, *args[:place], args[place] + sign * step, *args[place + 1 :])
        rise += where(is_finite(moved), sign * (moved - result), 0.0)
        run += where(is_finite(moved), step, 0.0)
    return where(run > 0.0, divide(rise, run), 0.0)


def _address(ufunc: np.ufunc) -> int | None:
    """Of the routine that takes and gives doubles. Those for polynomials are less exact than the ufuncs' own."""
    from scipy import special
    from scipy.special import cython_special

    if getattr(special, ufunc.__name__, None) is not ufunc or ufunc.__name__.startswith("eval_"):
        return None
    signature = f"double ({'double, ' * ufunc.nin}int __pyx_skip_dispatch)".encode()
    for name, capsule in getattr(cython_special, "__pyx_capi__", {}).items():
        if re.fullmatch(rf"(__pyx_fuse_[\d_]+)?{ufunc.__name__}", name) and _capsule_name(capsule) == signature:
            return _capsule_pointer(capsule, signature)
    return None


def borrow(ufunc: np.ufunc) -> str | None:
    """The name of the primitive for one of SciPy's ufuncs, or None if it can have none."""
    name = f"scipy.special.{ufunc.__name__}"
    if ufunc.__name__ in _OWN:
        return _OWN[ufunc.__name__]
    if name not in PRIMITIVES:
        if (address := _address(ufunc)) is None:
            return None
        slopes: list[Callable[..., Scalar]] = [partial(_difference, name, place) for place in range(ufunc.nin)]
        slopes[-1] = _KNOWN.get(ufunc.__name__, slopes[-1])
        derivative = chain(lambda *values: tuple(slope(*values) for slope in slopes))
        PRIMITIVES[name] = Primitive(ufunc.nin, ufunc, derivative, {FLOAT: Form(f"@{address}", "")})
    return name
