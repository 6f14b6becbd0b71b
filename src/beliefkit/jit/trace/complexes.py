"""Complex numbers in traced code, each held as two real ones. What rests on an infinity or a signed zero is a fault."""

import cmath
import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from beliefkit.jit.ir.ops import negate
from beliefkit.jit.trace.recording import Untraceable, current
from beliefkit.jit.trace.values import (
    BINARY,
    DOUBLE,
    OTHERS,
    Array,
    Number,
    Pair,
    Subarray,
    as_array,
    described,
    is_sequence,
    is_traced,
    lift,
    read_only,
)

_COMPLEX = np.dtype(complex)
_METHODS = {"conj", "conjugate", "dot", "sum", "mean", "cumsum", "trace"}
_REARRANGING = {"reshape", "ravel", "flatten", "transpose", "squeeze", "copy"}
_LONGEST_PRODUCT = 16  # A whole power up to this is taken by multiplying.


class Complex(Pair):
    """A number or an array. `_parts` are the real and the imaginary one."""

    __class__ = property(lambda self: np.ndarray if self.ndim else np.complex128)  # type: ignore[assignment]
    __array_ufunc__ = __hash__ = None  # type: ignore[assignment]
    dtype = _COMPLEX
    shape = property(lambda self: self._parts[0].shape)
    ndim = property(lambda self: self._parts[0].ndim)
    size = property(lambda self: self._parts[0].size)
    real = property(lambda self: _real(self._parts[0]))
    imag = property(lambda self: _real(self._parts[1]))
    T = property(lambda self: self.each(operator.attrgetter("T")))

    def __init__(self, real: Any, imag: Any) -> None:
        self._parts = real, imag

    def each(self, function: Callable[[Any], Any]) -> "Complex":
        return Complex(*map(function, self._parts))

    def __getattr__(self, name: str) -> Any:
        if name in _REARRANGING:
            return lambda *args, **options: self.each(operator.methodcaller(name, *args, **options))
        if name in _METHODS:
            return partial(current().call, getattr(np, name), self)
        if name.startswith("_"):
            raise AttributeError(name)
        raise Untraceable(f"{name} has no compiled form for complex numbers")

    def __getitem__(self, key: Any) -> "Complex":
        return self.each(operator.itemgetter(key))

    def __setitem__(self, key: Any, new: Any) -> None:
        for part, values in zip(self._parts, _parts(new), strict=True):
            part[key] = values

    def __len__(self) -> int:
        return len(self._parts[0])

    def __iter__(self) -> Iterator["Complex"]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        raise Untraceable("it takes a complex number as a truth value")


def _operator(ufunc: np.ufunc, swapped: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if not operands[0].ndim and is_sequence(operands[-1]):  # Python's complex numbers raise, and NumPy's do not.
            raise Untraceable("it combines a complex number with a list")
        return current().call(ufunc, *(operands[::-1] if swapped else operands))

    return method


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    def method(self: Complex, other: Any) -> Any:
        if type(self._parts[0]) is not Array:
            return NotImplemented
        self[...] = current().call(ufunc, self, other)
        return self

    return method


for _name, _ufunc in (BINARY | OTHERS).items():
    setattr(Complex, f"__{_name}__", _operator(_ufunc))
for _name, _ufunc in BINARY.items():
    setattr(Complex, f"__r{_name}__", _operator(_ufunc, swapped=True))
    setattr(Complex, f"__i{_name}__", _in_place(_ufunc))


def _real(part: Any) -> Any:
    """A real result. A scalar may be Python's or NumPy's, and so has the errors of both."""
    return Number(part.value, DOUBLE, None) if type(part) is Number else part


def _parts(item: Any) -> tuple[Any, Any]:
    """Of any number, array or nested list."""
    call = current().call
    if type(item) is Complex:
        return item._parts
    if is_sequence(item) and item:
        real, imag = zip(*map(_parts, item), strict=True)
        return list(real), list(imag)
    if issubclass(type(item), Subarray):
        raise Untraceable("it combines complex numbers with a subclass of ndarray")
    array = as_array(np.array(item) if issubclass(type(item), complex) else item)
    if array.dtype in (np.float32, np.complex64):
        raise Untraceable("it computes with complex numbers in single precision")
    if array.dtype.kind == "c":
        parts = [lift(read_only(part)) for part in (array.read().real, array.read().imag)]
    else:
        parts = [call(np.array, array, float), call(np.zeros_like, array, float)]
    return (parts[0], parts[1]) if array.ndim else (parts[0][()], parts[1][()])


def _complex(item: Any) -> Complex:
    return Complex(*(current().call(np.array, part) if type(part) is list else part for part in _parts(item)))


def _require(condition: Any) -> None:
    current().fault(negate(described(current().call(np.all, condition))[0]))


def _finite(real: Any, imag: Any) -> Complex:
    _require(np.isfinite(real) & np.isfinite(imag))
    return Complex(real, imag)


def _angle(a: Any, b: Any) -> Any:
    _require((b != 0) | (a > 0))
    return np.arctan2(b, a)


def _polar(length: Any, angle: Any) -> Complex:
    return _finite(length * np.cos(angle), length * np.sin(angle))


def _quotient(a: Any, b: Any, c: Any, d: Any) -> Complex:
    """The divisor is scaled first, so that its square is in range."""
    scale = abs(c) + abs(d)
    c, d = c / scale, d / scale
    square = (c * c + d * d) * scale
    return _finite((a * c + b * d) / square, (b * c - a * d) / square)


def _power(base: Any, exponent: Any) -> Any:
    if is_traced(exponent) or exponent.__class__ not in (int, float) or abs(exponent) not in range(1, _LONGEST_PRODUCT):
        return call(np.exp, call(np.log, base) * _complex(exponent))
    product = _finite(*_parts(reduce(operator.mul, [_complex(base)] * int(abs(exponent)), 1)))
    return product if exponent > 0 else call(np.divide, 1, product)


def _product(function: Callable[..., Any], a: Any, b: Any, c: Any, d: Any) -> Complex:
    times = partial(current().call, function)
    return Complex(times(a, c) - times(b, d), times(a, d) + times(b, c))


def _solved(a: Any, b: Any, c: Any, d: Any) -> Complex:
    """As a real system of twice the size."""
    if a.ndim != 2 or c.ndim > 2:
        raise Untraceable("it solves a stack of complex systems")
    both = np.linalg.solve(np.vstack([np.hstack([a, -b]), np.hstack([b, a])]), np.concatenate([c, d]))
    return Complex(both[: len(a)], both[len(a) :])


# From the real and the imaginary part of each argument.
_RULES: dict[Any, Callable[..., Any]] = {
    np.add: lambda a, b, c, d: Complex(a + c, b + d),
    np.subtract: lambda a, b, c, d: Complex(a - c, b - d),
    np.divide: _quotient,
    np.negative: lambda a, b: Complex(-a, -b),
    np.conjugate: lambda a, b: Complex(+a, -b),
    np.real: lambda a, b: _real(a),
    np.imag: lambda a, b: _real(b),
    np.absolute: lambda a, b: _real(np.hypot(a, b)),
    np.angle: lambda a, b: _real(_angle(a, b)),
    np.exp: lambda a, b: _polar(np.exp(a), b),
    np.log: lambda a, b: _finite(np.log(np.hypot(a, b)), _angle(a, b)),
    np.sqrt: lambda a, b: _polar(np.sqrt(np.hypot(a, b)), _angle(a, b) / 2),
    np.sin: lambda a, b: _finite(np.sin(a) * np.cosh(b), np.cos(a) * np.sinh(b)),
    np.cos: lambda a, b: _finite(np.cos(a) * np.cosh(b), -np.sin(a) * np.sinh(b)),
    np.sinh: lambda a, b: _finite(np.sinh(a) * np.cos(b), np.cosh(a) * np.sin(b)),
    np.cosh: lambda a, b: _finite(np.cosh(a) * np.cos(b), np.sinh(a) * np.sin(b)),
    np.tanh: lambda a, b: _quotient(np.tanh(a), np.tan(b), 1.0, np.tanh(a) * np.tan(b)),
    np.linalg.norm: lambda a, b: np.sqrt(np.sum(a * a + b * b)),
    np.linalg.solve: _solved,
    np.shape: lambda a, b: a.shape,
    np.ndim: lambda a, b: a.ndim,
    np.iscomplexobj: lambda a, b: True,
    complex: lambda a, b, c=0.0, d=0.0: Complex(a - d, b + c),
    **{function: partial(_product, function) for function in (np.multiply, np.matmul, np.dot, np.outer, np.inner)},
}
_RULES |= {getattr(cmath, name): _RULES[getattr(np, name)] for name in ("exp", "log", "sqrt", "sin", "cos", "tanh")}
_RULES[cmath.phase] = _RULES[np.angle]
# These treat the two parts of their first argument alike.
_LINEAR = {np.array, np.asarray, np.atleast_1d, np.zeros_like, np.reshape, np.ravel, np.transpose, np.squeeze, np.diag}
_LINEAR |= {np.concatenate, np.stack, np.hstack, np.vstack, np.roll, np.sum, np.mean, np.cumsum, np.trace}


def call(function: Any, /, *args: Any, **options: Any) -> Any:
    """A function of NumPy or `cmath` that takes or makes complex numbers."""
    if function is np.power and len(args) == 2 and not options:
        return _power(*args)
    if function in _RULES and not options and (function is complex or len(args) == getattr(function, "nin", len(args))):
        return _RULES[function](*(part for arg in args for part in _complex(arg)._parts))
    if function is np.asarray and len(args) == 1 and type(args[0]) is Array and not options:
        return args[0]
    if function in (np.array, np.asarray, np.zeros, np.empty, np.zeros_like):
        args, dtype = args[:1], options.pop("dtype", args[1] if len(args) > 1 else None)
        if dtype is not None and np.dtype(dtype) != _COMPLEX:
            raise Untraceable(f"it converts complex numbers to {np.dtype(dtype)}")
    if function in (np.zeros, np.empty):
        return Complex(*(current().call(np.zeros, *args, **options) for _ in range(2)))
    if function not in _LINEAR or options.keys() - {"axis", "keepdims", "copy", "order"}:
        raise Untraceable(f"{function.__name__} has no compiled form for complex numbers")
    return Complex(*(current().call(function, part, *args[1:], **options) for part in _parts(args[0])))
