"""The command."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, BinaryIO, NoReturn, TextIO

from beliefkit.cli.signals import signals
from beliefkit.files import WholeWriter

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # What a shell reports for SIGINT and SIGPIPE.


def printable(text: str) -> str:
    """Text from a file, with nothing in it that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _say(kind: str, message: object) -> None:
    print(f"beliefkit: {kind}: {printable(' '.join(str(message).split()))}", file=sys.stderr)


def _fail(message: object) -> NoReturn:
    _say("error", message)
    raise SystemExit(1)


def _show_warning(message: object, *_: object, **__: object) -> None:
    _say("warning", message)


class _Messages(WholeWriter):
    """Standard error. That nobody reads it any more, as when the terminal has closed, is no reason to stop."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            super().write(data)
        return len(data)


@contextmanager
def _standard_streams() -> Iterator[None]:
    """Make standard output and error write all that they are given, at once, and in UTF-8 unless to a terminal."""

    def wrapped(stream: TextIO, writer: Callable[[BinaryIO], Any]) -> TextIO:
        if not hasattr(stream, "buffer"):  # A notebook's stream, or a caller's StringIO.
            return stream
        stream.flush()
        encoding = stream.encoding if stream.isatty() else "utf-8"
        return io.TextIOWrapper(writer(stream.buffer), encoding, "backslashreplace", write_through=True)

    with (
        open(os.devnull, "w") as nowhere,
        redirect_stdout(wrapped(sys.stdout or nowhere, WholeWriter)),
        redirect_stderr(wrapped(sys.stderr or nowhere, _Messages)),
    ):
        yield


def main(arguments: list[str] | None = None) -> NoReturn:
    """Run the command. A failure is one line and a non-zero exit; with `BELIEFKIT_DEBUG=1` it is a traceback."""
    with _standard_streams():
        _run(arguments)


def _run(arguments: list[str] | None) -> NoReturn:
    try:
        with warnings.catch_warnings(), signals.handled():
            from beliefkit.cli.app import app

            warnings.showwarning = _show_warning
            app(arguments, prog_name="beliefkit")
    except KeyboardInterrupt:
        raise SystemExit(_INTERRUPTED) from None
    except BrokenPipeError:
        raise SystemExit(_PIPE_CLOSED) from None
    except Exception as error:
        if os.environ.get("BELIEFKIT_DEBUG"):
            raise
        if isinstance(error, OSError) and error.strerror:
            _fail(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
        if isinstance(error, MemoryError):
            _fail(f"out of memory. {error}")
        if isinstance(error, ValueError | ImportError | OSError):
            _fail(error)
        _fail(f"{type(error).__name__}: {error} (set BELIEFKIT_DEBUG=1 for the traceback)")
    raise SystemExit(0)
