"""A POMDP file's assignments to one table, where the last to cover a cell wins, resolved without a dense table."""

import math
from array import array
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

ANY = -1


class Entries:
    """Assignments to cells of a table of `shape`, in order. An index may be `ANY`. Add all before reading any."""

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

    def add_block(
        self, cell: Sequence[int], axes: Sequence[int], indices: Sequence[np.ndarray], values: Any, place: int
    ) -> None:
        """Clear everything that `cell` covers, then assign `values` at `indices` along `axes`, where it has `ANY`."""
        self.add(cell, 0.0, place)
        count = len(indices[0])
        cells = np.tile(np.array(cell, np.intc), (count, 1))
        cells[:, axes] = np.transpose(indices)
        self._cells.frombytes(cells.tobytes())
        self._values.frombytes(np.broadcast_to(values, count).astype(float).tobytes())
        self._places.frombytes(np.full(count, place, np.int64).tobytes())

    @cached_property
    def _groups(self) -> list[tuple[list[int], np.ndarray, np.ndarray]]:
        """For each set of axes that some assignments fix: those axes, sorted keys, and each key's last assignment."""
        cells = np.array(self._cells).reshape(len(self), len(self.shape))
        patterns = (cells != ANY) @ (1 << np.arange(len(self.shape)))
        groups = []
        for pattern in np.unique(patterns):
            axes = [axis for axis in range(len(self.shape)) if pattern >> axis & 1]
            latest_first = np.flatnonzero(patterns == pattern)[::-1]
            keys, first = np.unique(self._keys(cells[latest_first].T, axes), return_index=True)
            groups.append((axes, keys, latest_first[first]))
        return groups

    @cached_property
    def _outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each assignment's value and place, and last those of a cell that has none."""
        return np.append(self._values, 0.0), np.append(self._places, -1)

    def _keys(self, cells: Any, axes: Sequence[int]) -> np.ndarray:
        keys = np.zeros(len(cells[0]) if len(cells) else cells.shape[1], np.int64)
        for axis in axes:
            keys = keys * self.shape[axis] + cells[axis]
        return keys

    def depth(self) -> int:
        """How many leading axes the values depend on."""
        return max((axes[-1] + 1 for axes, _, _ in self._groups if axes), default=0)

    def at(self, cells: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The value of each cell, and the place that set it or -1. `cells` has an index array for each axis in use."""
        winners = np.full(len(cells[0]), -1)
        for axes, keys, assignments in self._groups:
            wanted = self._keys(cells, axes)
            found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
            winners = np.maximum(winners, np.where(keys[found] == wanted, assignments[found], -1))
        values, places = self._outcomes
        return values[winners], places[winners]

    def support(self, most: int) -> np.ndarray | int:
        """The sorted flat indices of cells that may be nonzero; or, if there are over `most`, the place to blame."""
        cells, values = np.array(self._cells).reshape(len(self), len(self.shape)), np.array(self._values)
        flat = [np.empty(0, np.int64)]
        for axes, _, assignments in self._groups:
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
        return keys[np.diff(keys, prepend=-1) > 0]
