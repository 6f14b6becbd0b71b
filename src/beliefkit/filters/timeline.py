"""Readings that arrive out of order."""

import bisect
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.filters.base import Filter
from beliefkit.models.model import Model


class _Event(NamedTuple):
    time: float
    observation: Any
    keywords: dict[str, Any]
    belief: Any
    random_state: Any
    late: bool = False
    holding: Mapping[str, tuple[Any, Any]] = {}  # The last of each of the motion's inputs, with its source.

    @property
    def source(self) -> Any:
        return self.observation is None, self.keywords.get("sensor")


class Timeline:
    """A filter that takes time-stamped readings up to `window` late, and gives the belief they would give in order.

    `belief` holds at `time`. Each step gets `dt` from the stamps, and `t` if the model takes it. An action that
    the motion applies over `dt` also covers the readings before it that brought none, if they came late or from
    another sensor. Until it comes, the last action holds. The same goes for any other input of such a motion.
    """

    def __init__(self, tracker: Filter, belief: Any, time: float, window: float) -> None:
        self.tracker, self.window = tracker, checks.between("window", window, 0, math.inf)
        self._events = [_Event(_time(time), None, {}, belief, self._random_state)]
        self._rates = tracker.model.motion.rates if isinstance(tracker.model, Model) else set()

    @property
    def _generator(self) -> Any:
        return self.tracker.rng and self.tracker.rng.bit_generator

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
        keywords = {name: _copy(value) for name, value in {"action": action, **inputs}.items() if value is not None}
        pending = [_Event(time, _copy(observation), keywords, None, None, time < self.time), *events[place:]]
        while place > 1 and self._borrowed(events[place - 1], pending[:1]):
            place -= 1
        pending[:0] = events[place : len(events) + 1 - len(pending)]
        redone = [events[place - 1]]
        try:
            self._rewind(redone[0])
            for i, event in enumerate(pending, 1):
                holding = redone[-1].holding
                given = {name: value for name, (value, source) in holding.items() if source != event.source}
                given |= {"dt": event.time - redone[-1].time} | self._borrowed(
                    event, itertools.islice(pending, i, None)
                )
                own = {name: (event.keywords[name], event.source) for name in self._rates & set(event.keywords)}
                if "t" in self.tracker.model.inputs:
                    given["t"] = event.time
                belief = self.tracker.update(redone[-1].belief, event.observation, **given | event.keywords)
                redone.append(
                    event._replace(belief=belief, random_state=self._random_state, holding={**holding, **own})
                )
            events[place:] = redone[1:]
        finally:
            self._rewind(events[-1])
        del events[: max(0, bisect.bisect_left(events, self.time - self.window, key=lambda event: event.time) - 1)]
        return self.belief

    def _borrowed(self, event: _Event, later: Iterable[_Event]) -> dict[str, Any]:
        """The motion's inputs that the event lacks, each from the next event that has it."""
        lacking, found = self._rates - set(event.keywords), dict[str, Any]()
        for other in later:
            if not lacking:
                break
            if event.late or other.source != event.source:
                found |= {name: other.keywords[name] for name in lacking & set(other.keywords)}
            lacking -= set(other.keywords)
        return found

    def _rewind(self, event: _Event) -> None:
        if self._generator is not None:
            self._generator.state = event.random_state


def _time(value: Any) -> float:
    return checks.between("time", value, -math.inf, math.inf, ends=False)


def _copy(value: Any) -> Any:
    """Callers often refill one buffer for each reading."""
    return value.copy() if hasattr(value, "copy") else value
