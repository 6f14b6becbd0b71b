"""Files that are either whole or untouched, and streams that lose nothing."""

import errno
import io
import os
import re
import select
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

_OUT_OF_ROOM = (errno.ENOSPC, errno.EFBIG)
_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")
_POLL_SECONDS = 0.1  # The longest that a wait for input can keep a signal's handler from running.


class WholeWriter(io.RawIOBase):
    """Writes all that it is given to a binary stream, past its buffer. `written` counts the bytes that have gone.

    The system may take only part of a write, as when the process is suspended, or none if the stream does not block.
    """

    def __init__(self, stream: Any) -> None:
        stream.flush()
        self.raw, self.written = getattr(stream, "raw", stream), 0

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.raw.fileno()

    def isatty(self) -> bool:
        return not self.raw.closed and self.raw.isatty()  # Colorama asks at exit, when the stream may be closed.

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        while rest:
            try:
                count = self.raw.write(rest)
            except OSError as error:
                if error.errno == errno.EPIPE or (error.errno == errno.EINVAL and sys.platform == "win32"):
                    raise BrokenPipeError from None  # With an errno, Typer would turn it into exit status 1.
                raise
            if count is None:
                select.select([], [self.raw], [])
            else:
                rest, self.written = rest[count:], self.written + count
        return len(whole)


def is_regular(stream: IO[Any]) -> bool:
    """Whether a stream is a file on disk, and not a pipe, a terminal or another device."""
    return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)


def wait_for_input(stream: IO[Any]) -> None:
    """Return once a read will not have to wait.

    A waiting read may not hear signals, and on a stream that does not block it looks like the end of the file.
    """
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        began = time.monotonic()
        with suppress(OSError):  # The pipe has ended, or this is no pipe.
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(stream.fileno()))[0]:
                time.sleep(min(_POLL_SECONDS, (time.monotonic() - began) / 10))
    elif not is_regular(stream):
        while not select.select([stream], [], [], _POLL_SECONDS)[0]:
            pass


def _is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether a name is that of a device, a pipe or an open descriptor, none of which can be replaced."""
    return os.path.exists(path) and (not os.path.isfile(path) or bool(_DESCRIPTOR.fullmatch(os.path.abspath(path))))


@contextmanager
def _scratch_for(path: str | os.PathLike[str]) -> Iterator[tuple[Path, Path]]:
    """A free name beside the file that `path` leads to, and that file. Errors name `path`, and no scratch is left."""
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{target.name[:32]}.{os.urandom(4).hex()}.part")
    try:
        yield scratch, target
    except OSError as error:
        if error.filename in (str(scratch), str(target)) or (error.filename is None and error.errno in _OUT_OF_ROOM):
            error.filename = os.fspath(path)
        raise
    finally:
        if os.path.exists(scratch):
            scratch.unlink()


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise an `OSError` now if `path` is read-only or locked, or if its folder takes no new file."""
    with suppress(FileNotFoundError):
        mode = os.stat(path).st_mode
        if (stat.S_ISREG(mode) and not mode & 0o222) or (os.name == "posix" and not os.access(path, os.W_OK)):
            raise PermissionError(errno.EACCES, "is read-only", os.fspath(path))
    if not _is_stream(path):
        with _scratch_for(path) as (scratch, target):
            scratch.touch()
            if os.name == "nt" and target.exists():
                os.rename(target, target)  # This fails just when replacing it would: while a program holds it open.


@contextmanager
def replacing(path: str | os.PathLike[str], mode: str = "w") -> Iterator[IO[Any]]:
    """Open a scratch file that takes the place of `path` only once the block ends without an error."""
    options: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    if _is_stream(path):
        with open(path, "ab" if os.path.isfile(path) else "wb") as device:
            whole: Any = WholeWriter(device)
            yield io.TextIOWrapper(whole, write_through=True, **options) if options else whole
        return
    with _scratch_for(path) as (scratch, target):
        with open(scratch, mode, **options) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        os.replace(scratch, target)
