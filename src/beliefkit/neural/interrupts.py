"""Keeping Ctrl-C and `kill` out of a change that a checkpoint must hold whole or not at all."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off the Python handlers of those signals until the block ends. They only ever run in the main thread."""
    numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else []
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    pending, holding = [], True

    def hold(number: int, frame: FrameType | None) -> None:
        if holding:
            pending.append(number)
        else:  # It came while the handlers were being put back.
            handlers[number](number, frame)

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield
    finally:
        holding = False
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in pending:
            handlers[number](number, None)
