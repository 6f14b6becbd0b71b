"""Readings that arrive out of order."""

import bisect
import math
from typing import Any, NamedTuple

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.filters.base import Filter


class _Event(NamedTuple):
    time: float
    observation: Any
    keywords: dict[str, Any]
    belief: Any
    random_state: Any


class Timeline:
    """A filter that takes time-stamped readings up to `window` late, and gives the belief they would give in order.

    `belief` holds at `time`. Each step gets `dt` from the stamps, and `t` if the model takes it.
    """

    def __init__(self, tracker: Filter, belief: Any, time: float, window: float) -> None:
        self.tracker, self.window = tracker, checks.between("window", window, 0, math.inf)
        self._events = [_Event(_time(time), None, {}, belief, self._random_state)]

    @property
    def _generator(self) -> Any:
        return getattr(getattr(self.tracker, "rng", None), "bit_generator", None)

    @property
    def _random_state(self) -> Any:
        return self._generator and self._generator.state

    @property
    def belief(self) -> Any:
        """The belief at the latest time so far."""
        return self._events[-1].belief

    @property
    def time(self) -> float:
        return self._events[-1].time

    def add(self, time: float, observation: Any, action: Any = None, **inputs: Any) -> Any:
        """Take a reading, redo the steps after it, and give the latest belief. An error changes nothing."""
        time, events = _time(time), self._events
        if time < events[0].time or self.time - time > self.window:
            late = f"before the start, {events[0].time:g}" if self.time - time <= self.window else "outside the window"
            raise ModelError(f"time: {time:g} is {self.time - time:g} late, which is {late}")
        place = bisect.bisect_right(events, time, key=lambda event: event.time)
        new = _Event(
            time, _copy(observation), {k: _copy(v) for k, v in {"action": action, **inputs}.items()}, None, None
        )
        redone = [events[place - 1]]
        try:
            self._rewind(redone[0])
            for event in [new, *events[place:]]:
                clock = {"dt": event.time - redone[-1].time} | (
                    {"t": event.time} if "t" in self.tracker.model.inputs else {}
                )
                belief = self.tracker.update(redone[-1].belief, event.observation, **{**clock, **event.keywords})
                redone.append(event._replace(belief=belief, random_state=self._random_state))
            events[place:] = redone[1:]
        finally:
            self._rewind(events[-1])
        del events[: max(0, bisect.bisect_left(events, self.time - self.window, key=lambda event: event.time) - 1)]
        return self.belief

    def _rewind(self, event: _Event) -> None:
        if self._generator is not None:
            self._generator.state = event.random_state


def _time(value: Any) -> float:
    return checks.between("time", value, -math.inf, math.inf, ends=False)


def _copy(value: Any) -> Any:
    """Callers often refill one buffer for each reading."""
    return value.copy() if hasattr(value, "copy") else value
