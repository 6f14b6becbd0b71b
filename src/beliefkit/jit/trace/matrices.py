"""`np.matrix` in traced code.

A call on matrices is made on their arrays. NumPy itself shows, on sample numbers, which results are matrices again.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from beliefkit.jit.trace.indexing import numbers_of
from beliefkit.jit.trace.recording import Untraceable, current
from beliefkit.jit.trace.values import (
    BINARY,
    OTHERS,
    Array,
    Number,
    Sealed,
    as_array,
    is_number,
    is_sequence,
    scalar,
)


class _Mergeable(Sealed, type):
    """Regions save and merge the attributes of such a class's instances."""


class Matrix(metaclass=_Mergeable):
    """`A` is its array, which has two axes."""

    A: Array
    __array_ufunc__ = None
    __class__ = property(lambda self: np.matrix)  # type: ignore[assignment]
    T = H = property(lambda self: Matrix(self.A.T))
    A1 = property(lambda self: self.A.ravel())

    def __init__(self, array: Array) -> None:
        vars(self)["A"] = array

    def __setattr__(self, name: str, value: Any) -> None:
        raise Untraceable(f"it sets the {name} of a matrix")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "A":
            raise AttributeError(name)
        if name == "I":
            return current().call(np.linalg.inv if len(self.A) == len(self.A.T) else np.linalg.pinv, self)
        if name in ("getA", "getA1", "getH", "getI", "getT"):
            return partial(getattr, self, name.removeprefix("get"))
        if name in ("real", "imag", "mT"):
            return Matrix(getattr(self.A, name))
        if not callable(getattr(np.matrix, name)):
            return getattr(self.A, name)

        def method(item: Any, *args: Any, **options: Any) -> Any:
            return getattr(item, name)(*args, **options)

        return partial(call_on_matrices, method, method, self)

    def __len__(self) -> int:
        return len(self.A)

    def __bool__(self) -> bool:
        return bool(self.A)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return item in self.A

    def __getitem__(self, key: Any) -> Any:
        found = self.A[_mapped(key, _array_of)]
        if is_number(found):
            return found
        column = found.ndim == 1 and is_sequence(key) and len(key) > 1 and is_number(key[1])
        return matrix(found[:, None] if column else found, copy=False)

    def __setitem__(self, key: Any, new: Any) -> None:
        key = _mapped(key, _array_of)
        basic = all(is_number(part) or type(part) is slice for part in (key if type(key) is tuple else [key]))
        if basic and type(view := self[key]) is Matrix:
            view.A[...] = _array_of(new)
        else:
            self.A[key] = _array_of(new)

    def __mul__(self, other: Any) -> Any:
        if is_number(other):
            return current().call(np.multiply, self, other)
        return current().call(np.dot, self, matrix(other, copy=False))

    def __rmul__(self, other: Any) -> Any:
        return current().call(np.multiply if is_number(other) else np.dot, other, self)

    def __pow__(self, power: Any) -> Any:
        return current().call(np.linalg.matrix_power, self, power)

    def __copy__(self) -> Any:
        return Matrix(self.A.copy())

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __format__(self, spec: str = "") -> str:
        return format(self.A)

    __str__ = __repr__ = __format__
    __hash__ = None  # type: ignore[assignment]


def _operator(ufunc: np.ufunc, swapped: bool = False) -> Callable[..., Any]:
    return lambda *operands: current().call(ufunc, *(operands[::-1] if swapped else operands))


def _in_place(function: Callable[[Any, Any], Any]) -> Callable[[Matrix, Any], Matrix]:
    def method(self: Matrix, other: Any) -> Matrix:
        result = function(self, other).A
        if result.shape != self.A.shape or not np.can_cast(result.dtype, self.A.dtype, "same_kind"):
            raise Untraceable("its result does not fit the matrix that is to hold it")
        self.A[...] = result
        return self

    return method


for _name, _ufunc in (BINARY | OTHERS).items():
    if _name not in ("mul", "pow"):
        setattr(Matrix, f"__{_name}__", _operator(_ufunc))
for _name, _ufunc in BINARY.items():
    setattr(Matrix, f"__i{_name}__", _in_place(getattr(operator, f"__{_name}__")))
    if _name not in ("mul", "pow"):
        setattr(Matrix, f"__r{_name}__", _operator(_ufunc, swapped=True))


def matrix(data: Any, dtype: Any = None, copy: bool = True) -> Matrix:
    array = current().call(np.array, _mapped(data, _array_of), dtype, copy=copy or None, ndmin=2)
    if type(array) is not Array or array.ndim != 2:
        raise Untraceable("it makes a matrix of something that does not have two fixed axes")
    return Matrix(array)


def holds_matrix(item: Any) -> bool:
    return type(item) is Matrix or (is_sequence(item) and any(map(holds_matrix, item)))


def call_on_matrices(real: Callable[..., Any], traced: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """`traced` does on the stand-ins for arrays what `real` does on arrays."""
    samples = []
    for kind in (np.matrix, np.ndarray):
        given, named = _mapped((args, options), partial(_sample, kind))
        samples.append(real(*given, **named))
    given, named = _mapped((args, options), _array_of)
    return _like(traced(*given, **named), samples[0], samples[1])


def _mapped(item: Any, function: Callable[[Any], Any]) -> Any:
    if type(item) is dict:
        return {key: _mapped(part, function) for key, part in item.items()}
    if is_sequence(item):
        return (list if isinstance(item, list) else tuple)(_mapped(part, function) for part in item)
    return function(item)


def _array_of(item: Any) -> Any:
    return item.A if type(item) is Matrix else item


def _sample(kind: type, item: Any) -> Any:
    """Plain numbers in the item's place. A square of them is positive definite."""
    if type(item) is Matrix:
        return _sample(kind, item.A).view(kind)
    if type(item) is Number:
        return scalar(0.5, item.dtype, item.weak)
    if type(item) is Array:
        if item.dtype.kind != "f" and (numbers := numbers_of(item)) is not None:
            return numbers.copy()
        numbers = np.random.default_rng(0).uniform(0, 0.4 / max(item.size, 1), item.shape)
        return np.asarray(numbers + (np.eye(len(item), item.shape[1]) / 2 if item.ndim == 2 else 0.5), item.dtype)
    if is_number(item) or item is None or type(item) in (str, slice) or isinstance(item, np.dtype | type):
        return getattr(item, "stands_for", item)
    raise Untraceable(f"it passes a matrix together with a {item.__class__.__name__}")


def _like(result: Any, of_matrices: Any, of_arrays: Any) -> Any:
    """The result on arrays, in the type and shape that matrices give."""
    if isinstance(of_matrices, tuple | list):
        parts = [_like(*each) for each in zip(result, of_matrices, of_arrays, strict=True)]
        return tuple.__new__(type(result), parts) if isinstance(result, tuple) else parts
    if not isinstance(of_matrices, np.ndarray | np.generic) or not (is_number(result) or type(result) is Array):
        return result
    flat = np.ravel(of_matrices), np.ravel(of_arrays)
    if flat[0].shape != flat[1].shape or not np.allclose(flat[0], flat[1], 1e-9, 0, equal_nan=True):
        raise Untraceable("it calls a function that computes differently on a matrix")
    if isinstance(of_matrices, np.generic):
        return result
    array = as_array(result).reshape(of_matrices.shape)
    return Matrix(array) if isinstance(of_matrices, np.matrix) else array
