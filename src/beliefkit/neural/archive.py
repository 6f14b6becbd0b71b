"""Agents and checkpoints on disk: a NumPy `.npz` of plain arrays with a JSON header, so loading runs no code."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from beliefkit.io.archive import read_archive, write_archive

_FORMAT = "beliefkit DRQN 1"
_MOST_BYTES = 2**32

Arrays = dict[str, Any]
Path = str | os.PathLike[str]


def write(path: Path, header: dict[str, Any], groups: dict[str, Arrays]) -> None:
    """Write named groups of arrays or tensors. The file is whole or untouched."""
    arrays: Arrays = {
        f"{group}/{name}": value if isinstance(value, np.ndarray) else value.numpy(force=True)
        for group, values in groups.items()
        for name, value in values.items()
    }
    arrays["header"] = np.array(json.dumps({"format": _FORMAT, **header}, default=lambda value: value.tolist()))
    write_archive(path, arrays)


@contextmanager
def reading(path: Path) -> Iterator[tuple[dict[str, Any], Callable[[str], Arrays]]]:
    """Give the header and a function that reads a group. An error in the block names the file."""

    def group(name: str) -> Arrays:
        arrays = {key.removeprefix(f"{name}/"): read() for key, read in members.items() if key.startswith(f"{name}/")}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("it holds NaN or infinity")
        return arrays

    with read_archive(path, "not a whole agent or checkpoint from beliefkit", _MOST_BYTES) as members:
        header = json.loads(members["header"]().item())
        if header["format"] != _FORMAT:
            raise ValueError(f"its format is {header['format']!r}")
        yield header, group
