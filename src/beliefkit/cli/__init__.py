"""The command."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # What a shell reports for SIGINT and SIGPIPE.


def _say(kind: str, message: object) -> None:
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(str(message).split()))
    print(f"beliefkit: {kind}: {text}", file=sys.stderr)


def _fail(message: object) -> NoReturn:
    _say("error", message)
    raise SystemExit(1)


def _show_warning(message: object, *_: Any, **__: Any) -> None:
    _say("warning", message)


def _drop_output() -> None:
    """Leave Python nothing to flush on its way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _tidy_when_killed() -> Iterator[None]:
    """Let `kill` and a closed terminal unwind the stack, as Ctrl-C does, so that no scratch file is left."""

    def leave(number: int, _: Any) -> NoReturn:
        raise SystemExit(128 + number)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    for number in numbers:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def main(arguments: list[str] | None = None) -> NoReturn:
    """Run the command. A failure is one line and a non-zero exit; with `BELIEFKIT_DEBUG=1` it is a traceback."""
    try:
        from beliefkit.cli.app import app

        with warnings.catch_warnings(), _tidy_when_killed():
            warnings.showwarning = _show_warning
            try:
                app(arguments, prog_name="beliefkit")
            finally:
                sys.stdout.flush()
    except KeyboardInterrupt:
        raise SystemExit(_INTERRUPTED) from None
    except BrokenPipeError:
        _drop_output()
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
