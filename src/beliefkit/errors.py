"""The errors and warnings that beliefkit raises."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class ModelError(ValueError):
    """A model, belief or input is invalid. The message names the argument.

    `step` is the index of the step at fault when the error came from a series, and otherwise None.
    """

    def __init__(self, message: str, step: int | None = None) -> None:
        super().__init__(message)
        self.step = step


class ImpossibleObservation(ValueError):
    """The observation has probability zero under the belief. The old belief is still usable."""

    def __init__(self, observation: object, action: object = None, step: int | None = None, advice: str = "") -> None:
        super().__init__(observation, action, step, advice)
        self.observation, self.action, self.step, self.advice = observation, action, step, advice

    def __str__(self) -> str:
        where = "" if self.step is None else f"step {self.step}: "
        after = "" if self.action is None else f" after action {self.action!r}"
        return f"{where}observation {self.observation!r}{after} is impossible under the belief. {self.advice}".strip()


class FormatError(ValueError):
    """A file cannot be read. The message names the file and the line."""


class CompileWarning(UserWarning):
    """A model function runs in Python, not natively. The message names the line that prevented compiling."""


class LostTrackWarning(UserWarning):
    """The belief no longer explains the readings. The message names the step."""


_losses_expected = ContextVar("losses_expected", default=False)


@contextmanager
def expecting_lost_tracks() -> Iterator[None]:
    """No `LostTrackWarning` in this thread, for trial runs and for callers that report `step.lost` themselves."""
    token = _losses_expected.set(True)
    try:
        yield
    finally:
        _losses_expected.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the caller's own code."""
    if category is LostTrackWarning and _losses_expected.get():
        return
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("beliefkit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
