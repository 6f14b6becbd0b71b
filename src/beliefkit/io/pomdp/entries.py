"""A `.pomdp` file's T, O or R statements, where the last to cover a cell wins, resolved without a dense table."""

import math
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

ANY = -1


class Entries:
    """Assignments to cells of a table of `shape`, in order. An index may be `ANY`."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)
        self._cells, self._values, self._places = array("i"), array("d"), array("q")

    def __len__(self) -> int:
        return len(self._values)

    def add(self, cell: Sequence[int], value: float, place: int) -> None:
        """`place` is where in the file the assignment stands."""
        self._cells.extend(cell)
        self._values.append(value)
        self._places.append(place)

    def add_block(self, leading: Sequence[int], indices: Sequence[np.ndarray], values: Any, place: int) -> None:
        """Clear everything under `leading`, then assign `values` at the remaining `indices`."""
        self.add([*leading, *[ANY] * len(indices)], 0.0, place)
        count = len(indices[0])
        self._cells.frombytes(np.stack(np.broadcast_arrays(*leading, *indices), axis=1, dtype=np.intc).tobytes())
        self._values.frombytes(np.broadcast_to(values, count).astype(float).tobytes())
        self._places.frombytes(np.full(count, place, np.int64).tobytes())

    def _groups(self) -> Iterator[tuple[list[int], np.ndarray, np.ndarray]]:
        """For each set of axes that some assignments fix: those axes, sorted keys, and each key's last assignment."""
        cells = np.array(self._cells).reshape(-1, len(self.shape))
        patterns = (cells != ANY) @ (1 << np.arange(len(self.shape)))
        for pattern in np.unique(patterns):
            axes = [axis for axis in range(len(self.shape)) if pattern >> axis & 1]
            latest_first = np.flatnonzero(patterns == pattern)[::-1]
            keys, first = np.unique(self._keys(cells[latest_first].T, axes), return_index=True)
            yield axes, keys, latest_first[first]

    def _keys(self, cells: Any, axes: Sequence[int]) -> np.ndarray:
        keys = np.zeros(len(cells[0]), np.int64)
        for axis in axes:
            keys = keys * self.shape[axis] + cells[axis]
        return keys

    def depth(self) -> int:
        """How many leading axes the values depend on."""
        return max((axes[-1] + 1 for axes, _, _ in self._groups() if axes), default=0)

    def at(self, cells: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The value of each cell, and the place that set it or -1. `cells` has an index array for each axis in use."""
        winners = np.full(len(cells[0]), -1)
        for axes, keys, assignments in self._groups():
            wanted = self._keys(cells, axes)
            found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
            winners = np.maximum(winners, np.where(keys[found] == wanted, assignments[found], -1))
        return np.append(self._values, 0.0)[winners], np.append(self._places, -1)[winners]

    def support(self, most: int) -> tuple[np.ndarray, ...] | int:
        """The cells that may be nonzero, in order; or, if there are over `most`, the place that is most to blame."""
        cells, values = np.array(self._cells).reshape(-1, len(self.shape)), np.array(self._values)
        flat = [np.empty(0, np.int64)]
        for axes, _, assignments in self._groups():
            assignments = assignments[values[assignments] != 0]
            free = [axis for axis in range(len(self.shape)) if axis not in axes]
            most -= len(assignments) * math.prod(self.shape[axis] for axis in free)
            if most < 0:
                return self._places[assignments.max()]
            keys = self._keys(np.maximum(cells[assignments], 0).T, range(len(self.shape)))
            for axis in free:
                keys = (keys[:, None] + np.arange(self.shape[axis]) * math.prod(self.shape[axis + 1 :])).ravel()
            flat.append(keys)
        keys = np.sort(np.concatenate(flat), kind="stable")
        return np.unravel_index(keys[np.diff(keys, prepend=-1) > 0], self.shape)
