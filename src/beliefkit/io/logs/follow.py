"""Running a filter through a log block by block, each track from where it stopped."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beliefkit.errors import ImpossibleObservation, ModelError, expecting_lost_tracks
from beliefkit.filters.run import Run
from beliefkit.io.logs.log import Log, Steps
from beliefkit.io.logs.rows import LogRows, starts_of

_FEWEST_TOGETHER = 4
_MOST_ENTRIES = 1 << 21  # Of the beliefs in one block, which is what bounds the memory for a large state.
_MOST_SECONDS_AHEAD = 2e11
_MOST_ROWS = 1 << 16


@dataclass(frozen=True)
class Answer:
    """A block's steps and the belief after each. `order` took the rows from the log's order to that of `steps`."""

    steps: Steps
    run: Run
    order: np.ndarray | slice
    path: np.ndarray | None = None


def end_to_end(runs: Sequence[Run], order: np.ndarray | slice = slice(None)) -> Run:
    """One run with the steps of several, one after another, and then taken in `order`."""
    if len(runs) == 1 and isinstance(order, slice):
        return runs[0]
    return Run._combined(runs, lambda _, arrays: np.concatenate(arrays)[order])


def _last_of_each(rows: LogRows) -> LogRows:
    rows = rows.take(rows.by_track())
    return rows.take(np.append(starts_of(rows["track"])[1:], rows.size) - 1)


class Follower:
    """Holds the belief, and for a particle filter the random state, of each track in a log."""

    def __init__(self, tracker: Any, start: Any, log: Log) -> None:
        self.tracker, self.start, self.log = tracker, start, log
        self.beliefs: dict[int, Any] = {}
        self.generators: dict[int, np.random.Generator] = {}
        self._last_rows: list[LogRows] = []
        self._rng = tracker.rng
        size = len(start.probs) if log.reader.discrete else len(start.mean) ** 2
        self._most_rows = min(_MOST_ROWS, max(1, _MOST_ENTRIES // size))

    def follow(self, rows: LogRows) -> Iterator[Answer]:
        """Filter the next rows."""
        for start in range(0, rows.size, self._most_rows):
            yield self._answer(rows.take(slice(start, start + self._most_rows)), "run")

    def smooth(self, rows: LogRows) -> Answer:
        """Smooth a whole log."""
        return self._answer(rows, "smooth")

    def forecast(self, count: int, gap: float | None) -> Iterator[Answer]:
        """Predict `count` rows past each track's end, with its last action and inputs, by default at its last gap."""
        last, clock = self._last_rows[0], self.log.reader.clock
        last.update(line=np.full(last.size, -1), reading=np.full_like(last["reading"], np.nan))
        if "time" in last:
            gaps = self.log.memory.of("gap", last["track"])[last["track"]] if gap is None else np.full(last.size, gap)
            if np.isnan(gaps).all():
                raise ModelError("forecast: the log has no two times to take a step from. Give the forecast's step")
            last["time"] = self.log.memory.of("time", last["track"])[last["track"]]
            gaps = np.where(np.isnan(gaps), np.nanmedian(gaps), gaps)
            if not count * gaps.max() < (1e100 if clock.kind == "number" else _MOST_SECONDS_AHEAD):
                raise ModelError("forecast: reaches too far ahead for its times to be written")
        elif gap is not None:
            raise ModelError("forecast: its step can be set only for a log with a time column")
        size = self._most_rows
        for start in range(0, last.size * count, size):
            place, ahead = np.divmod(np.arange(start, min(start + size, last.size * count)), count)
            rows = last.take(place)
            if "time" in rows:
                rows["time"] += (ahead + 1) * gaps[place] * clock.per_second
            yield self._answer(rows.take(~np.isnan(rows.get("time", place))), "run")

    def find_fault(self, steps: Steps) -> None:
        """Run a whole log's steps, so that an error in them names its line."""
        for place in range(len(steps.predicts)):
            self._alone(steps, place, self.start, "run")

    def _answer(self, rows: LogRows, verb: str) -> Answer:
        order = rows.by_track()
        steps = self.log.steps(rows.take(order))
        self._keep_last(steps.rows)
        starts = [self.beliefs.get(track, self.start) for track in steps.tracks.tolist()]
        runs, places = [], []
        with expecting_lost_tracks():  # The summary says it once, by line and not by step.
            for group in self._groups(steps, together=verb == "run" and self._rng is None):
                runs += self._together(steps, group, starts) or [self._alone(steps, i, starts[i], verb) for i in group]
                places.append(group)
        run = end_to_end(runs, self._step_order(steps, np.concatenate(places)))
        if verb == "smooth" and hasattr(self.tracker, "most_likely_path"):
            paths = [self.tracker.most_likely_path(start, **steps.of_one(i)) for i, start in enumerate(starts)]
            return Answer(steps, run, order, np.concatenate(paths))
        return Answer(steps, run, order)

    @staticmethod
    def _groups(steps: Steps, together: bool) -> list[np.ndarray]:
        """Tracks that can share a call: they start alike and have one length."""
        kinds = 2 * np.diff(steps.edges) + steps.predicts
        if not together:
            return list(np.arange(len(kinds))[:, None])
        return [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]

    @staticmethod
    def _step_order(steps: Steps, places: np.ndarray) -> np.ndarray | slice:
        """Where each step is, when tracks lie end to end in the order of `places`."""
        if (np.diff(places) > 0).all():
            return slice(None)
        lengths, shifts = np.diff(steps.edges), np.empty(len(places), int)
        shifts[places] = np.cumsum(lengths[places]) - lengths[places] - steps.edges[places]
        return np.arange(steps.edges[-1]) + np.repeat(shifts, lengths)

    def _together(self, steps: Steps, group: np.ndarray, starts: list[Any]) -> list[Run]:
        if len(group) < _FEWEST_TOGETHER:
            return []
        try:
            run = self.tracker.run_many([starts[place] for place in group], **steps.of_many(group))
        except (ModelError, ImpossibleObservation):
            return []  # Taken alone, the track at fault names its line.
        self.beliefs.update(zip(steps.tracks[group].tolist(), run.final, strict=True))
        return [
            Run._combined(
                [run], lambda _, arrays: arrays[0].reshape(run.steps.log_likelihood.size, *arrays[0].shape[2:])
            )
        ]

    def _alone(self, steps: Steps, place: int, belief: Any, verb: str) -> Run:
        track = int(steps.rows["track"][steps.row[steps.edges[place]]])
        tracker = self.tracker if self._rng is None else self.tracker.with_rng(self._generator(track, self._rng))
        try:
            run = getattr(tracker, verb)(belief, **steps.of_one(place))
        except (ModelError, ImpossibleObservation) as error:
            if error.step is None:
                raise
            if isinstance(error, ImpossibleObservation) and self.log.reader.discrete:
                labels = self.log.reader.model.observation_names
                error.observation = labels.labels[labels.index(error.observation)] if labels else error.observation
            line = steps.rows["line"][steps.row[steps.edges[place] + error.step]]
            self.log.fail(line, re.sub(r"^step \d+: | at step \d+", "", str(error)))
        self.beliefs[track] = run.final
        return run

    def _generator(self, track: int, first: np.random.Generator) -> np.random.Generator:
        """Each track draws from a stream of its own, so that it does not matter how their rows interleave."""
        if track not in self.generators:
            seed: Any = first.bit_generator.seed_seq
            self.generators[track] = np.random.default_rng([*seed.generate_state(4), track]) if track else first
        self.generators[track] = copy.deepcopy(self.generators[track])  # An earlier `state` holds the original.
        return self.generators[track]

    def _keep_last(self, rows: LogRows) -> None:
        """Keep each track's last row, which a forecast repeats."""
        self._last_rows = [_last_of_each(LogRows.join([*self._last_rows, _last_of_each(rows)]))]

    def state(self) -> dict[str, Any]:
        """What `resume` needs, for `save`. A track has None while all its rows are held in the window."""
        clock, tracks = self.log.reader.clock, range(len(self.log.reader.tracks))
        return {
            "tracks": list(self.log.reader.tracks),
            "beliefs": list(map(self.beliefs.get, tracks)),
            "generators": list(map(self.generators.get, tracks)) if self.generators else [],
            "memory": copy.deepcopy(self.log.memory.values),
            "clock": [clock.kind, clock.order, clock.last],
            "held": self.log.window.held,
        }

    def resume(self, state: Mapping[str, Any]) -> None:
        reader = self.log.reader
        reader.tracks = {name: track for track, name in enumerate(state["tracks"])}
        self.beliefs, self.generators = (
            {track: value for track, value in enumerate(state[key]) if value is not None}
            for key in ("beliefs", "generators")
        )
        self.log.memory.values = copy.deepcopy(state["memory"])
        self.log.window.held = LogRows(state["held"]) if state.get("held") else None
        reader.clock.kind, order, reader.clock.last = state["clock"]
        reader.clock.order = order or reader.clock.order  # What a later date settled holds for the rows before it.
