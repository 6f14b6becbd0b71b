"""Writing a file so that it is either whole or untouched."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

_OUT_OF_ROOM = (errno.ENOSPC, errno.EFBIG)


@contextmanager
def replacing(path: str | os.PathLike[str], mode: str = "w") -> Iterator[IO[Any]]:
    """Open a scratch file that takes the place of `path` only once the block ends without an error."""
    options: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    if os.path.exists(path) and not os.path.isfile(path):  # A device or pipe cannot be replaced.
        with open(path, mode, **options) as stream:
            yield stream
        return
    target = Path(path).resolve()
    scratch = target.with_name(f".{target.name}.{os.urandom(4).hex()}.part")
    try:
        with open(scratch, mode, **options) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        os.replace(scratch, target)
    except OSError as error:
        if error.filename == str(scratch) or (error.filename is None and error.errno in _OUT_OF_ROOM):
            error.filename = os.fspath(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)
