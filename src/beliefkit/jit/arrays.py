"""Vectors and matrices in kernels. The same algebra runs unrolled, on symbols, or looped, on memory.

Algebra is written as NumPy on rows: `a[i, j]` is a number, and `a[i]` and `a[i, j:]` are rows, which add and scale.
A looped slice may start a few entries early, so what lies just before `j` must be zero or unused.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from beliefkit.jit import elementary, native, ops
from beliefkit.jit.builder import LANES, Builder, Memory, Variable
from beliefkit.jit.graph import Value

_MOST_STAGES = 4
_TILE_ROWS = 4
Span = Callable[[Any, Any], tuple[Any, Any]]


class Cell:
    """A number that an unrolled loop changes."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Arrays:
    """Unrolled: arrays hold a symbol for each entry, so zeros and ones fold away. With no builder, plain numbers."""

    where, each, equal = staticmethod(ops.where), staticmethod(ops.each), staticmethod(ops.equal)
    sqrt, reciprocal, call = staticmethod(ops.sqrt), staticmethod(ops.reciprocal), staticmethod(elementary.call)
    log = staticmethod(elementary.log_of_normal)

    looped = False

    def __init__(self, builder: Any = None, lanes: int = 1) -> None:
        self.builder: Builder = builder
        self.lanes = lanes

    def range(self, start: Any, stop: Any, step: int = 1) -> Iterable[Any]:
        return range(start, stop, step)

    def pivots(self, count: int, backwards: bool = False) -> Iterable[Any]:
        """`range(count)`, for an index that starts slices."""
        return range(count)[:: -1 if backwards else 1]

    def empty(self, *shape: int) -> Any:
        """An array that is zero wherever the algebra never writes."""
        return np.full(shape, 0.0, float if self.builder is None else object)

    def accumulator(self, size: int) -> Any:
        """A vector of zeros that is used only through slices, and so can stay in registers."""
        return self.empty(size)

    def cell(self, value: Any) -> Any:
        return Cell(value)

    def array(self, entries: Any) -> Any:
        """An array with these entries."""
        return np.array(entries, object)

    def vector(self, row: Any, size: int) -> Any:
        """A row as a vector whose entries can be read."""
        vector = self.empty(size)
        vector[:] = row
        return vector

    def wrapped(self, row: Any, size: int, angles: Iterable[int]) -> Any:
        """A row as a vector, with the entries that are angles brought between -pi and pi."""
        vector = self.vector(row, size)
        for i in angles:
            vector[i] = ops.wrap(vector[i])
        return vector

    def entries(self, vector: Any) -> list[Any]:
        return [vector[i] for i in range(len(vector))]

    def stack(self, *arrays: Any) -> Any:
        """A new array: these, one after another along the first axis."""
        return np.concatenate(arrays)

    def map_rows(self, function: Callable[[Any], Any], matrix: Any, size: int) -> Any:
        result = self.empty(len(matrix), size)
        for i in self.range(0, len(matrix)):
            result[i] = function(self.vector(matrix[i], matrix.shape[1]))[:]
        return result

    def triangular(self, matrix: Any) -> Any:
        """The same matrix, which is known to be zero below its diagonal."""
        return np.where(np.tri(len(matrix), k=-1), 0.0, matrix)

    def product(self, left: Callable[[Any, Any], Any], count: int, right: Any, inner: Span, upper: bool = False) -> Any:
        """`count` rows: row i sums `left(i, k) * right[k]` over k in `inner(i, i)`. If `upper`, from entry i on only.

        `inner(a, b)` must cover the rows from a to b, with `left` zero where it covers too much for one of them.
        """
        result = self.empty(count, right.shape[1])
        for i in range(count):
            for k in range(*inner(i, i)):
                result[i, i * upper :] += left(i, k) * right[k, i * upper :]
        return result

    def transpose(self, matrix: Any) -> Any:
        result = self.empty(*matrix.shape[::-1])
        for i in self.range(0, matrix.shape[0]):
            for j in self.range(0, matrix.shape[1]):
                result[j, i] = matrix[i, j]
        return result

    def load(self, memory: Memory, shape: tuple[int, ...]) -> Any:
        """An array from memory in C order."""
        return self.array([memory[i] for i in range(math.prod(shape))]).reshape(shape)

    def save(self, array: Any, memory: Memory) -> None:
        memory.write(list(array.flat))

    def table(self, memory: Memory, pattern: np.ndarray) -> Any:
        """A constant array, stored with padded rows. Where `pattern` is not NaN it gives the entry itself."""
        stride, table = padded(pattern.shape[-1]), pattern.astype(object)
        for index in zip(*np.nonzero(np.isnan(pattern)), strict=True):
            table[index] = memory.constant(int(index[-1] + stride * sum(index[:-1])))
        return table

    def slot(self, array: Any, triangular: bool = False) -> Slot:
        """An array that loops and branches at run time can replace. A `triangular` one keeps its zeros and ones."""
        return _RegisterSlot(self, array, triangular)

    def variable(self, value: Any) -> Variable:
        """A number that loops and branches at run time can change."""
        return Variable(self.builder, value, self.lanes)


class Slot:
    def __init__(self, arrays: Arrays, initial: Any) -> None:
        self.held = arrays.stack(initial)

    def get(self) -> Any:
        """The array, good until the next `set`."""
        return self.held

    def set(self, array: Any) -> None:
        if array is not self.held:
            self.held.memory.copy_from(array.memory, array.size)


class _RegisterSlot(Slot):
    def __init__(self, arrays: Arrays, initial: Any, triangular: bool) -> None:
        self.held = np.eye(len(initial)).astype(object) if triangular else np.empty(initial.shape, object)
        places = [index for index in np.ndindex(initial.shape) if not triangular or index[0] < index[1]]
        self.variables = {index: arrays.variable(initial[index]) for index in places}

    def get(self) -> Any:
        array = self.held.copy()
        for index, variable in self.variables.items():
            array[index] = variable.value
        return array

    def set(self, array: Any) -> None:
        for index, variable in self.variables.items():
            variable.value = array[index]


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


def _chunks(key: slice, size: int) -> range:
    start = key.start.low if type(key.start) is Value else key.start or 0
    return range(start // LANES, padded(size) // LANES)


class _Rows:
    """A vector or matrix in memory. A row is an array of values that are each several entries wide."""

    def __init__(self, memory: Memory, shape: tuple[int, ...]) -> None:
        self.memory, self.shape, self.stride = memory, shape, padded(shape[-1])
        self.size = math.prod(shape[:-1]) * self.stride

    def __len__(self) -> int:
        return self.shape[0]

    def _locate(self, key: Any) -> tuple[Memory, Any]:
        if len(self.shape) == 1:
            return self.memory, key
        row, column = key if type(key) is tuple else (key, slice(None))
        return self.memory.at(row * self.stride), column

    def __getitem__(self, key: Any) -> Any:
        memory, column = self._locate(key)
        if type(column) is not slice:
            return memory[column]
        return np.array([memory.load(LANES * chunk, LANES) for chunk in _chunks(column, self.stride)], object)

    def __setitem__(self, key: Any, new: Any) -> None:
        memory, column = self._locate(key)
        if type(column) is not slice:
            memory[column] = new
            return
        chunks = _chunks(column, self.stride)
        for chunk, value in zip(chunks, np.broadcast_to(new, len(chunks)), strict=True):
            memory.store(LANES * chunk, value, LANES)


class _Registers:
    def __init__(self, builder: Builder, size: int) -> None:
        self.size, self.chunks = size, [Variable(builder, 0.0, LANES) for _ in range(0, size, LANES)]

    def __getitem__(self, key: slice) -> Any:
        return np.array([self.chunks[chunk].value for chunk in _chunks(key, self.size)], object)

    def __setitem__(self, key: slice, new: Any) -> None:
        for chunk, value in zip(_chunks(key, self.size), new, strict=True):
            self.chunks[chunk].value = value


class LoopedArrays(Arrays):
    """Arrays lie in memory, loops stay loops, and each operation on a row is a few vector instructions."""

    looped = True

    def range(self, start: Any, stop: Any, step: int = 1) -> Iterable[Any]:
        return self.builder.range(start, stop, step)

    def pivots(self, count: int, backwards: bool = False) -> Iterator[Any]:
        """A few loops in turn, so that slices in the later ones can leave out the start of each row."""
        length = padded(-(-count // _MOST_STAGES))
        for start in range(0, count, length)[:: -1 if backwards else 1]:
            stop = min(start + length, count)
            for index in self.range(stop - 1, start - 1, -1) if backwards else self.range(start, stop):
                index.low = start
                yield index

    def empty(self, *shape: int) -> Any:
        rows = shape[0] + -shape[0] % _TILE_ROWS if len(shape) > 1 else 1
        return _Rows(self.builder.scratch(rows * padded(shape[-1])), shape)

    def accumulator(self, size: int) -> Any:
        return _Registers(self.builder, size)

    def from_entry(self, row: Any, start: Any) -> Any:
        """A slice from `start`, with zeros in the entries that come before it."""
        lanes, first = self.builder.pack(list(range(LANES))), start.low // LANES
        return np.array(
            [ops.where(lanes + (first + i) * LANES < start, 0.0, chunk) for i, chunk in enumerate(row)], object
        )

    def cell(self, value: Any) -> Any:
        return Variable(self.builder, value)

    def array(self, entries: Any) -> Any:
        entries = np.array(entries, object)
        array = self.empty(*entries.shape)
        for index, entry in np.ndenumerate(entries):
            if type(entry) is Value or entry != 0:
                array[index if entries.ndim > 1 else index[0]] = entry
        return array

    def stack(self, *arrays: Any) -> Any:
        result, start = self.empty(sum(map(len, arrays)), *arrays[0].shape[1:]), 0
        for array in arrays:
            size = array.size if len(array.shape) > 1 else len(array)
            result.memory.at(start).copy_from(array.memory, size)
            start += size
        return result

    def triangular(self, matrix: Any) -> Any:
        return matrix

    def product(self, left: Callable[[Any, Any], Any], count: int, right: Any, inner: Span, upper: bool = False) -> Any:
        """In tiles that fill the vector registers, over strips of `right` that fit the nearest cache."""
        result, chunks = self.empty(count, right.shape[1]), right.stride // LANES
        strips = -(-chunks // (5 if "+avx512f" in native.processor()[1] else 1))
        for strip in range(strips):
            places = range(chunks * strip // strips * LANES, chunks * (strip + 1) // strips * LANES, LANES)
            for i in self.builder.range(0, min(count, places.stop) if upper else count, _TILE_ROWS):
                tile = [[Variable(self.builder, 0.0, LANES) for _ in places] for _ in range(_TILE_ROWS)]
                first, end = inner(i, i + (_TILE_ROWS - 1))
                for k in self.range(first, ops.minimum(end, len(right))):
                    row = [right.memory.at(k * right.stride).load(place, LANES) for place in places]
                    for offset, totals in enumerate(tile):
                        factor = left(i + offset, k)
                        for total, chunk in zip(totals, row, strict=True):
                            total.value += factor * chunk
                for offset, totals in enumerate(tile):
                    for place, total in zip(places, totals, strict=True):
                        result.memory.at((i + offset) * result.stride).store(place, total.value, LANES)
        return result

    def _copy_rows(self, array: _Rows, copy: Callable[[Memory, Any], None]) -> None:
        for i in self.range(0, math.prod(array.shape[:-1])):
            copy(array.memory.at(i * array.stride), i * array.shape[-1])

    def load(self, memory: Memory, shape: tuple[int, ...]) -> Any:
        array = self.empty(*shape)
        self._copy_rows(array, lambda row, offset: row.copy_from(memory.at(offset), shape[-1]))
        return array

    def save(self, array: Any, memory: Memory) -> None:
        self._copy_rows(array, lambda row, offset: memory.at(offset).copy_from(row, array.shape[-1]))

    def table(self, memory: Memory, pattern: np.ndarray) -> Any:
        return _Rows(memory, pattern.shape)

    def slot(self, array: Any, triangular: bool = False) -> Slot:
        return Slot(self, array)
