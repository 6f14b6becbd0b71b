"""NumPy's functions that make, copy and index arrays. Importing this registers the rest of NumPy's own namespace."""

import math
import sys
from typing import Any

import numpy as np

from beliefkit.jit.library import products, reductions, replaces, sorting, universal  # noqa: F401

replaces(np.copy)(lambda a, order="K", subok=False: np.array(a, order=order))
replaces(np.full)(lambda shape, fill_value, dtype=None: np.array(np.broadcast_to(fill_value, shape), dtype, order="C"))
replaces(np.flatnonzero)(lambda a: np.nonzero(np.ravel(a))[0])


@replaces(np.broadcast)
class Broadcast:
    def __init__(self, *arrays: Any) -> None:
        self.shape = np.broadcast_shapes(*map(np.shape, arrays))
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self._arrays = arrays

    def __iter__(self) -> Any:
        return zip(*[array.ravel() for array in broadcast_arrays(*self._arrays)], strict=True)


@replaces(np.broadcast_arrays)
def broadcast_arrays(*arrays: Any, subok: bool = False) -> tuple[Any, ...]:
    shape = Broadcast(*arrays).shape
    return tuple(np.asarray(a) if np.shape(a) == shape else np.broadcast_to(a, shape) for a in arrays)


class ArrayConverter:
    """What NumPy's Python code takes its arguments in with, so as to give the same class of array back."""

    def __init__(self, *items: Any) -> None:
        self.items = items
        self.scalar_input = tuple(np.isscalar(item) for item in items)

    def __getitem__(self, index: int) -> Any:
        return np.asarray(self.items[index])

    def as_arrays(self, subok: bool = True, pyscalars: str = "convert_if_no_array") -> tuple[Any, ...]:
        weak = [type(item) in (int, float) for item in self.items]
        keep = pyscalars == "preserve" or (pyscalars == "convert_if_no_array" and not all(weak))
        return tuple(item if keep and own else np.asarray(item) for item, own in zip(self.items, weak, strict=True))

    def result_type(self, extra_dtype: Any = None, ensure_inexact: bool = False) -> Any:
        extra = [] if extra_dtype is None else [extra_dtype]
        return np.result_type(*self.as_arrays(pyscalars="preserve"), *extra, *[0.0] * ensure_inexact)

    def wrap(self, array: Any, to_scalar: bool | None = None) -> Any:
        return array[()] if np.ndim(array) == 0 and to_scalar is not False else array


if _converter := getattr(sys.modules.get("numpy._core._multiarray_umath"), "_array_converter", None):
    replaces(_converter)(ArrayConverter)
    replaces(_converter.wrap)(ArrayConverter.wrap)


@replaces(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    given = np.result_type(dst, src) if type(src) in (int, float) else np.asarray(src).dtype
    if not np.can_cast(given, dst.dtype, casting):
        raise TypeError(f"the cast is not {casting}")
    dst[...] = src if where is True else np.where(where, np.asarray(src, dst.dtype), dst)


@replaces(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> None:
    copyto(a, np.resize(values, a.shape), "unsafe", np.reshape(mask, a.shape))


@replaces(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(iter)
    if count >= 0 and count != len(items):
        raise ValueError("the count is not the iterator's length")
    return np.array(items, dtype).reshape(len(items))


def _places(indices: Any, size: int, mode: str) -> Any:
    indices = np.asarray(indices).astype(int, casting="same_kind", copy=False)
    if mode == "raise":
        return indices
    return {"wrap": indices % size, "clip": np.clip(indices, 0, size - 1)}[mode]


@replaces(np.take)
def take(a: Any, indices: Any, axis: int | None = None, out: None = None, mode: str = "raise") -> Any:
    if out is not None:
        raise TypeError("the option out has no compiled form")
    a = np.ravel(a) if axis is None else np.asarray(a)
    axis = range(a.ndim)[axis or 0]
    return np.array(a[(*[slice(None)] * axis, _places(indices, a.shape[axis], mode))])[()]


@replaces(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    flat, places = a.flatten(), np.ravel(_places(ind, a.size, mode))
    flat[places] = np.resize(v, places.shape)
    a[...] = flat.reshape(a.shape)


@replaces(np.choose)
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    places = _places(a, len(choices), mode)
    if np.any((places < 0) | (places >= len(choices))):
        raise ValueError("invalid entry in choice array")
    found = choices[0]
    for index, choice in enumerate(choices):
        found = np.where(places == index, choice, found)
    return found[()]


@replaces(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    choices = [item if type(item) in (int, float) else np.asarray(item) for item in [*choicelist, default]]
    found = np.asarray(default, np.result_type(*choices))
    if not len(condlist) or any(np.asarray(condition).dtype != bool for condition in condlist):
        raise TypeError("the conditions must be truth values")
    for condition, choice in list(zip(condlist, choicelist, strict=True))[::-1]:
        found = np.where(condition, choice, found)
    return found


@replaces(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    a = np.ravel(a) if axis is None else np.asarray(a)
    return a[(*[slice(None)] * range(a.ndim)[axis or 0], np.asarray(condition, bool))]


@replaces(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    indices = _places(indices, 0, "raise")
    if np.any((indices < 0) | (indices >= math.prod(shape))):
        raise ValueError("the index is out of bounds")
    return tuple(indices // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))


@replaces(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Any:
    flat = 0
    for given, size in zip(multi_index, dims, strict=True):
        index = _places(given, size, mode)
        if np.any((index < 0) | (index >= size)):
            raise ValueError("invalid entry in coordinates array")
        flat = flat * size + index
    return flat


@replaces(np.vectorize)
class Vectorize:
    def __init__(self, pyfunc: Any, otypes: Any = None, *, excluded: Any = ()) -> None:
        self.pyfunc, self.otypes, self.excluded, self.signature = pyfunc, otypes, excluded, None

    def __call__(self, *args: Any, **options: Any) -> Any:
        if self.signature is not None:
            raise TypeError("the option signature has no compiled form")
        given = dict(enumerate(args)) | options
        shape = Broadcast(*[item for key, item in given.items() if key not in self.excluded]).shape
        columns = {key: np.broadcast_to(item, shape).ravel() for key, item in given.items() if key not in self.excluded}

        def at(index: int) -> Any:
            own = given | {key: column.item(index) for key, column in columns.items()}
            return self.pyfunc(*[own[i] for i in range(len(args))], **{name: own[name] for name in options})

        results = [at(index) for index in range(math.prod(shape))]
        several = isinstance(results[0], tuple)
        outputs = list(zip(*results, strict=True)) if several else [results]
        kinds = [None] * len(outputs) if self.otypes is None else self.otypes
        arrays = [_typed(output, kind).reshape(shape) for output, kind in zip(outputs, kinds, strict=True)]
        return tuple(arrays) if several else arrays[0]


replaces(np.vectorize.__call__)(Vectorize.__call__)


def entrywise(function: Any, *args: Any) -> Any:
    """As a ufunc that gives doubles."""
    return Vectorize(function, [float])(*args)[()]


def _typed(results: Any, dtype: Any) -> Any:
    """With no dtype, NumPy casts all to that of the first, and a whole float may be an int on Python's own path."""
    array = np.array(results, dtype)
    if dtype is None and array[0] % 1 == 0 and np.any(array % 1 != 0):
        raise TypeError("the type of the first result decides the others")
    return array if dtype is not None else array.astype(np.asarray(results[0]).dtype)
