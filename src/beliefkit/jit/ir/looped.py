"""Vectors and matrices that lie in memory, for states too large to unroll."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from beliefkit.jit.ir import ops
from beliefkit.jit.ir.arrays import Arrays, Span, padded
from beliefkit.jit.ir.builder import LANES, Buffer, Builder, Variable
from beliefkit.jit.ir.graph import Scalar, Value
from beliefkit.jit.runtime import native

_MOST_STAGES = 4
_TILE_ROWS = 4
_LONGEST_WRITTEN_OUT = 256  # A longer vector is worked on in a loop, so that compiling does not grow with it.


class _StoredSlot:
    def __init__(self, arrays: Arrays, initial: _StoredArray) -> None:
        self.held = arrays.stack(initial)

    def get(self) -> _StoredArray:
        """The array, good until the next `set`."""
        return self.held

    def set(self, array: _StoredArray) -> None:
        if array is not self.held:
            self.held.memory.copy_from(array.memory, array.size)


def _chunks(key: slice, size: int) -> range:
    start = key.start.low if type(key.start) is Value else key.start or 0
    return range(start // LANES, padded(size) // LANES)


class _StoredArray:
    """A vector or matrix in memory. A row is an array of values that are each several entries wide."""

    def __init__(self, memory: Buffer, shape: tuple[int, ...]) -> None:
        self.memory, self.shape, self.stride = memory, shape, padded(shape[-1])
        self.size = math.prod(shape[:-1]) * self.stride

    def __len__(self) -> int:
        return self.shape[0]

    def _locate(self, key: Any) -> tuple[Buffer, Any]:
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

    def __getitem__(self, key: slice) -> np.ndarray:
        return np.array([self.chunks[chunk].value for chunk in _chunks(key, self.size)], object)

    def __setitem__(self, key: slice, new: np.ndarray) -> None:
        for chunk, value in zip(_chunks(key, self.size), new, strict=True):
            self.chunks[chunk].value = value


class LoopedArrays(Arrays):
    """Arrays lie in memory, loops stay loops, and each operation on a row is a few vector instructions."""

    looped = True

    def range(self, start: Any, stop: Any, step: int = 1) -> Iterable[Value]:
        return self.builder.range(start, stop, step)

    def pivots(self, count: int, backwards: bool = False) -> Iterator[Value]:
        """A few loops in turn, so that slices in the later ones can leave out the start of each row."""
        length = padded(math.ceil(count / _MOST_STAGES))
        for start in sorted(range(0, count, length), reverse=backwards):
            stop = min(start + length, count)
            for index in self.range(stop - 1, start - 1, -1) if backwards else self.range(start, stop):
                index.low = start
                yield index

    def empty(self, *shape: int) -> _StoredArray:
        rows = math.ceil(shape[0] / _TILE_ROWS) * _TILE_ROWS if len(shape) > 1 else 1
        return _StoredArray(self.builder.scratch(rows * padded(shape[-1])), shape)

    def accumulator(self, size: int) -> _Registers:
        return _Registers(self.builder, size)

    def entrywise(self, function: Callable[..., Any], size: int, *vectors: Any) -> Any:
        if size <= _LONGEST_WRITTEN_OUT or not all(isinstance(vector, _StoredArray) for vector in vectors):
            return super().entrywise(function, size, *vectors)
        result = self.empty(size)
        for i in self.builder.range(0, size, LANES):
            result.memory.store(i, function(*(vector.memory.load(i, LANES) for vector in vectors)), LANES)
        return result

    def unit_row(self, row: np.ndarray, start: Value) -> np.ndarray:
        """A slice from `start`, with 1 in that entry and zeros in those that come before it."""
        lanes, first = self.builder.pack(list(range(LANES))), start.low // LANES
        places = np.array([lanes + i * LANES for i in range(first, first + len(row))], object)
        return ops.each(lambda at, part: ops.where(at > start, part, ops.as_number(ops.equal(at, start))), places, row)

    def cell(self, value: Scalar) -> Variable:
        return Variable(self.builder, value)

    def array(self, entries: Any) -> Any:
        entries = np.array(entries, object)
        array = self.empty(*entries.shape)
        for index, entry in np.ndenumerate(entries):
            if type(entry) is Value or entry != 0:
                array[index if entries.ndim > 1 else index[0]] = entry
        return array

    def stack(self, *arrays: _StoredArray) -> _StoredArray:
        result, start = self.empty(sum(map(len, arrays)), *arrays[0].shape[1:]), 0
        for array in arrays:
            size = array.size if len(array.shape) > 1 else len(array)
            result.memory.at(start).copy_from(array.memory, size)
            start += size
        return result

    def triangular(self, matrix: Any) -> Any:
        return matrix

    def product(self, left: Callable[[Any, Any], Any], count: int, right: Any, inner: Span, upper: bool = False) -> Any:
        """In tiles that fill the vector registers, over strips of `right` that fit the L1 cache."""
        result, chunks = self.empty(count, right.shape[1]), right.stride // LANES
        strips = math.ceil(chunks / 5) if "+avx512f" in native.processor()[1] else chunks  # 20 of its 32 registers.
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

    def _copy_rows(self, array: _StoredArray, copy: Callable[[Buffer, Value], None]) -> None:
        for i in self.range(0, math.prod(array.shape[:-1])):
            copy(array.memory.at(i * array.stride), i * array.shape[-1])

    def load(self, memory: Buffer, shape: tuple[int, ...]) -> _StoredArray:
        array = self.empty(*shape)
        self._copy_rows(array, lambda row, offset: row.copy_from(memory.at(offset), shape[-1]))
        return array

    def save(self, array: _StoredArray, memory: Buffer) -> None:
        self._copy_rows(array, lambda row, offset: memory.at(offset).copy_from(row, array.shape[-1]))

    def table(self, memory: Buffer, pattern: np.ndarray) -> _StoredArray:
        return _StoredArray(memory, pattern.shape)

    def slot(self, array: _StoredArray, triangular: bool = False, coupled: Any = True) -> _StoredSlot:
        return _StoredSlot(self, array)
