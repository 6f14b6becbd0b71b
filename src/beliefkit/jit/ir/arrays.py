"""Vectors and matrices in kernels. The same algebra runs unrolled, on symbols, or looped, on memory.

Algebra is written as NumPy on rows: `a[i, j]` is a number, and `a[i]` and `a[i, j:]` are rows, which add and scale.
A looped slice may start a few entries early, so what lies just before `j` must be zero or unused.
"""

import math
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np

from beliefkit.jit.ir import elementary, ops
from beliefkit.jit.ir.builder import LANES, Buffer, Builder, Variable
from beliefkit.jit.ir.graph import Scalar

Span = Callable[[Any, Any], tuple[Any, Any]]


class Arrays:
    """Unrolled: arrays hold a symbol for each entry, so zeros and ones fold away. With no builder, plain numbers."""

    where, each, equal = staticmethod(ops.where), staticmethod(ops.each), staticmethod(ops.equal)
    sqrt, reciprocal, call = staticmethod(ops.sqrt), staticmethod(ops.reciprocal), staticmethod(ops.call)
    log = staticmethod(elementary.log_of_normal)

    looped = False

    def __init__(self, builder: Any = None, lanes: int = 1) -> None:
        self.builder: Builder = builder
        self.lanes = lanes

    def range(self, start: Any, stop: Any, step: int = 1) -> Iterable[Any]:
        return range(start, stop, step)

    def pivots(self, count: int, backwards: bool = False) -> Iterable[Any]:
        """`range(count)`, for an index that starts slices."""
        return reversed(range(count)) if backwards else range(count)

    def empty(self, *shape: int) -> Any:
        """An array that is zero wherever the algebra never writes."""
        return np.full(shape, 0.0, float if self.builder is None else object)

    def accumulator(self, size: int) -> Any:
        """A vector of zeros that is used only through slices, and so can stay in registers."""
        return self.empty(size)

    def cell(self, value: Scalar) -> Any:
        """A number that a loop over `range` can change, through its `value`."""
        return SimpleNamespace(value=value)

    def array(self, entries: Any) -> Any:
        """An array with these entries."""
        return np.array(entries, object)

    def vector(self, row: Any, size: int) -> Any:
        """A row as a vector whose entries can be read."""
        vector = self.empty(size)
        vector[:] = row
        return vector

    def entrywise(self, function: Callable[..., Any], size: int, *vectors: Any) -> Any:
        """A new vector: a function of the entries of vectors or rows."""
        return self.vector(function(*(vector[:] for vector in vectors)), size)

    def identity(self, size: int) -> Any:
        matrix = self.empty(size, size)
        for i in self.range(0, size):
            matrix[i, i] = 1.0
        return matrix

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
            first = i if upper else 0
            for k in range(*inner(i, i)):
                result[i, first:] += left(i, k) * right[k, first:]
        return result

    def transpose(self, matrix: Any) -> Any:
        result = self.empty(*matrix.shape[::-1])
        for i in self.range(0, matrix.shape[0]):
            for j in self.range(0, matrix.shape[1]):
                result[j, i] = matrix[i, j]
        return result

    def load(self, memory: Buffer, shape: tuple[int, ...]) -> Any:
        """An array from memory in C order."""
        return self.array([memory[i] for i in range(math.prod(shape))]).reshape(shape)

    def save(self, array: Any, memory: Buffer) -> None:
        memory.write(list(array.flat))

    def table(self, memory: Buffer, pattern: np.ndarray) -> Any:
        """A constant array, stored with padded rows. Where `pattern` is not NaN it gives the entry itself."""
        stride, table = padded(pattern.shape[-1]), pattern.astype(object)
        for index in zip(*np.nonzero(np.isnan(pattern)), strict=True):
            table[index] = memory.constant(int(index[-1] + stride * sum(index[:-1])))
        return table

    def slot(self, array: Any, triangular: bool = False, coupled: Any = True) -> Any:
        """An array to `get` and `set` across loops at run time.

        A `triangular` one keeps its zeros and ones, and is also zero wherever `coupled` is false.
        """
        return _UnrolledSlot(self, array, triangular, coupled)

    def variable(self, value: Scalar) -> Variable:
        """A number that loops and branches at run time can change."""
        return Variable(self.builder, value, self.lanes)


class _UnrolledSlot:
    def __init__(self, arrays: Arrays, initial: Any, triangular: bool, coupled: Any) -> None:
        self.held = np.eye(len(initial)).astype(object) if triangular else np.empty(initial.shape, object)
        varies = np.broadcast_to(coupled, initial.shape)
        places = zip(*np.nonzero(np.triu(varies, 1) if triangular else varies), strict=True)
        self.variables = {index: arrays.variable(initial[index]) for index in places}

    def get(self) -> np.ndarray:
        array = self.held.copy()
        for index, variable in self.variables.items():
            array[index] = variable.value
        return array

    def set(self, array: Any) -> None:
        for index, variable in self.variables.items():
            variable.value = array[index]


def padded(size: int) -> int:
    return -(-size // LANES) * LANES
