"""Agents and checkpoints on disk: a NumPy `.npz` of plain arrays with a JSON header, so loading runs no code."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from beliefkit.errors import FormatError, ModelError
from beliefkit.files import replacing

_FORMAT = "beliefkit DRQN 1"
_MOST_BYTES = 2**32
_DAMAGE = (ValueError, LookupError, TypeError, EOFError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error)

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
    with replacing(path, "wb") as stream:
        np.savez(stream, **arrays)


@contextmanager
def reading(path: Path) -> Iterator[tuple[dict[str, Any], Callable[[str], Arrays]]]:
    """Give the header and a function that reads a group. If they prove unusable in the block, the file is blamed."""
    with open(path, "rb") as stream:
        try:
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
                if file.zip is None or sum(entry.file_size for entry in file.zip.infolist()) > _MOST_BYTES:
                    raise ValueError("it unpacks to more than 4 GB")
                header = json.loads(file["header"].item())
                if header["format"] != _FORMAT:
                    raise ValueError(f"its format is {header['format']!r}")
                yield header, lambda name: _group(file, f"{name}/")
        except ModelError as error:
            raise ModelError(f"{os.fspath(path)}: {error}") from None
        except _DAMAGE as error:
            cause = " ".join(str(error).split())[:200]
            raise FormatError(f"{os.fspath(path)}: not a whole agent or checkpoint from beliefkit ({cause})") from None


def _group(file: Any, prefix: str) -> Arrays:
    arrays = {name.removeprefix(prefix): file[name] for name in file if name.startswith(prefix)}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("it holds NaN or infinity")
    return arrays
