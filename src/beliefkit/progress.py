"""A progress bar that appears on a terminal once work has proved long, and never in a pipe."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_PATIENCE_SECONDS = 1.0
_screen = threading.Lock()


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Give a function to call with the amount done so far. Of nested bars only the outermost shows."""
    if sys.stderr is None or not sys.stderr.isatty() or not _screen.acquire(blocking=False):
        yield lambda done: None
        return
    start = time.monotonic()
    bar: Any = None

    def report(done: float) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - start > _PATIENCE_SECONDS:
            from rich.console import Console
            from rich.markup import escape
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            bar.add_task(escape(label), total=total)
            bar.start()
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)

    try:
        yield report
    finally:
        if bar is not None:
            bar.stop()
        _screen.release()
