"""NumPy archives of plain arrays, which load without running any code."""

import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from beliefkit.errors import FormatError, ModelError
from beliefkit.files import replacing

Members = dict[str, Callable[[], np.ndarray]]


def write_archive(path: str | os.PathLike[str], arrays: Mapping[str, Any]) -> None:
    """The file is whole or untouched."""
    with replacing(path, "wb") as stream:
        np.savez(stream, **arrays)


@contextmanager
def read_archive(path: str | os.PathLike[str], problem: str, most_bytes: int = 0) -> Iterator[Members]:
    """A reader for each array, by name. The archive may unpack to its own size, or to `most_bytes`.

    An error in the block names the file. Unless it is a `ModelError` it is taken for damage, and `problem` says so.
    """

    def read(member: str) -> np.ndarray:
        with archive.open(member) as content:
            return np.lib.format.read_array(content, allow_pickle=False)

    with open(path, "rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                limit = most_bytes or os.fstat(stream.fileno()).st_size
                if sum(member.file_size for member in archive.infolist()) > limit:
                    raise ValueError(f"it unpacks to more than {limit:,} bytes")
                yield {member.removesuffix(".npy"): partial(read, member) for member in archive.namelist()}
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from None
        except Exception as error:  # Damage shows in many ways, from the archive, NumPy, JSON and the caller's checks.
            cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
            raise FormatError(f"{path}: {problem}: {cause}") from None
