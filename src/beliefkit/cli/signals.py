"""Ctrl-C, Ctrl-Break, `kill` and a closed terminal. Each raises `KeyboardInterrupt`, unless it is held back."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

_NUMBERS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
# One request often comes as several signals: `timeout` and a closing terminal each send two.
REPEAT_SECONDS = 2.0


@dataclass
class Signals:
    """What has been asked of the running command.

    Attributes:
        received: The first signal's number, or 0.
        patience: A signal interrupts only if it comes this many seconds after the first, or the last to interrupt.
    """

    received: int = 0
    patience: float = 0.0
    _since: float = 0.0
    _replaced: dict[int, Any] = field(default_factory=dict)

    def _handle(self, number: int, _: object) -> None:
        now = time.monotonic()
        if not self.received:
            self.received, self._since = number, now
        if now - self._since >= self.patience:
            self._since, self.patience = now, REPEAT_SECONDS  # A repeat must not cut the tidying up short.
            raise KeyboardInterrupt

    def hold(self, patience: float = REPEAT_SECONDS) -> None:
        """Let the work go on after a signal, unless another comes `patience` seconds later."""
        self.patience = patience
        if signal.SIGINT in self._replaced:  # On import Polars puts in a handler that abandons its work at once.
            signal.signal(signal.SIGINT, self._handle)

    def release(self) -> None:
        """Be interrupted by a signal that was held, or by the next."""
        self.patience = 0.0
        if self.received:
            self._handle(self.received, None)

    @contextmanager
    def handled(self) -> Iterator[None]:
        """Handle the signals that are not ignored, as under `nohup`. If one came, exit as a shell would report it."""
        self.received, self.patience, self._replaced = 0, 0.0, {}
        may_handle = threading.current_thread() is threading.main_thread()
        for number in _NUMBERS:
            if may_handle and signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                self._replaced[number] = signal.signal(number, self._handle)
        try:
            yield
        except (KeyboardInterrupt, SystemExit, BrokenPipeError):  # Ctrl-C also ends the next program in a pipe.
            if not self.received:
                raise
        finally:
            for number, handler in self._replaced.items():
                signal.signal(number, handler)
        if self.received:
            raise SystemExit(128 + self.received)


signals = Signals()
