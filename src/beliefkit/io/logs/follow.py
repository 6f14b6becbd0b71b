"""Running a filter through a log block by block, each track from where it stopped."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beliefkit.beliefs.base import Belief
from beliefkit.errors import ImpossibleObservation, ModelError, expecting_lost_tracks
from beliefkit.filters.base import Filter
from beliefkit.filters.run import Run, stacked
from beliefkit.io.logs.log import Log, Steps
from beliefkit.io.logs.rows import LogRows, starts_of
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model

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

    def joined(name: str, arrays: list[np.ndarray]) -> np.ndarray:
        alike = len({array.shape[1:] for array in arrays}) == 1  # Two blocks may have had sensors of different widths.
        return (np.concatenate(arrays) if alike else stacked(name, arrays))[order]

    return runs[0] if len(runs) == 1 and isinstance(order, slice) else Run._combined(runs, joined)


def state_size(model: Model | DiscreteModel, start: Any) -> int:
    """The number of discrete states, or of components. Some models leave that to the belief."""
    return len(model.states or start.mean)


def entries_per_step(run: Run) -> int:
    """How many numbers a run holds for each belief. It forms no covariance to find out."""
    if run.deviations is not None:
        return run.deviations[0].size
    return (run.probs if run.mean is None else run.cov)[0].size


def _last_of_each(rows: LogRows) -> LogRows:
    rows = rows.take(rows.by_track())
    return rows.take(np.append(starts_of(rows["track"])[1:], rows.size) - 1)


class Follower:
    """Holds the belief, and for a filter that draws the random state, of each track in a log."""

    def __init__(self, tracker: Filter, start: Belief, log: Log) -> None:
        self.tracker, self.start, self.log = tracker, start, log
        self.beliefs: dict[int, Belief] = {}
        self.generators: dict[int, np.random.Generator] = {}
        self._last_rows: list[LogRows] = []  # Each track's last row, which a forecast repeats.
        # Until a run shows what a belief takes, allow for a dense covariance.
        self._fit_blocks_to(state_size(log.reader.model, start) ** (1 if log.reader.discrete else 2))

    def _fit_blocks_to(self, entries: int) -> None:
        self._most_rows = min(_MOST_ROWS, max(1, _MOST_ENTRIES // entries))

    def _blocks(self, count: int) -> Iterator[slice]:
        stop = 0
        while stop < count:
            start, stop = stop, min(count, stop + self._most_rows)
            yield slice(start, stop)

    def follow(self, rows: LogRows) -> Iterator[Answer]:
        """Filter the next rows."""
        for block in self._blocks(rows.size):
            yield self.answer(rows.take(block))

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
        for block in self._blocks(last.size * count):
            place, ahead = np.divmod(np.arange(block.start, block.stop), count)
            rows = last.take(place)
            if "time" in rows:
                rows["time"] += (ahead + 1) * gaps[place] * clock.per_second
                rows = rows.take(~np.isnan(rows["time"]))
            yield self.answer(rows)

    def find_fault(self, steps: Steps) -> None:
        """Run a whole log's steps, so that an error in them names its line."""
        for place in range(len(steps.predicts)):
            self._alone(steps, place, self.start, smooth=False)

    def answer(self, rows: LogRows, smooth: bool = False) -> Answer:
        """Filter the next rows at once, or smooth a whole log."""
        order = rows.by_track()
        steps = self.log.steps(rows.take(order))
        self._last_rows = [_last_of_each(LogRows.join([*self._last_rows, _last_of_each(steps.rows)]))]
        starts = [self.beliefs.get(track, self.start) for track in steps.tracks.tolist()]
        groups, runs = self._groups(steps, together=not smooth and self.tracker.rng is None), []
        with expecting_lost_tracks():  # The summary says it once, by line and not by step.
            for group in groups:
                runs += self._together(steps, group, starts) or [
                    self._alone(steps, i, starts[i], smooth) for i in group
                ]
        run = end_to_end(runs, self._step_order(steps, np.concatenate(groups)))
        self._fit_blocks_to(entries_per_step(run))
        if smooth and self.log.reader.discrete:
            from beliefkit.filters.discrete.filter import DiscreteFilter

            if isinstance(self.tracker, DiscreteFilter):
                paths = [self.tracker.most_likely_path(start, **steps.of_one(i)) for i, start in enumerate(starts)]
                return Answer(steps, run, order, np.concatenate(paths))
        return Answer(steps, run, order)

    @staticmethod
    def _groups(steps: Steps, together: bool) -> list[np.ndarray]:
        """Tracks that can share a call: they have one length, and their first steps all predict or all do not."""
        lengths = np.diff(steps.edges)
        if not together:
            return list(np.arange(len(lengths))[:, None])
        keys = np.where(steps.predicts, lengths, -lengths)
        return [np.flatnonzero(keys == key) for key in np.unique(keys)]

    @staticmethod
    def _step_order(steps: Steps, places: np.ndarray) -> np.ndarray | slice:
        """Where each step is, when tracks lie end to end in the order of `places`."""
        if (np.diff(places) > 0).all():
            return slice(None)
        lengths, shifts = np.diff(steps.edges), np.empty(len(places), int)
        shifts[places] = np.cumsum(lengths[places]) - lengths[places] - steps.edges[places]
        return np.arange(steps.edges[-1]) + np.repeat(shifts, lengths)

    def _together(self, steps: Steps, group: np.ndarray, starts: list[Belief]) -> list[Run]:
        if len(group) < _FEWEST_TOGETHER:
            return []
        try:
            run = self.tracker.run_many([starts[place] for place in group], **steps.of_many(group))
        except (ModelError, ImpossibleObservation):
            return []  # Taken alone, the track at fault names its line.
        self.beliefs.update(zip(steps.tracks[group].tolist(), run.final, strict=True))
        count = run.steps.log_likelihood.size
        return [Run._combined([run], lambda _, arrays: arrays[0].reshape(count, *arrays[0].shape[2:]))]

    def _alone(self, steps: Steps, place: int, belief: Belief, smooth: bool) -> Run:
        track, tracker = int(steps.rows["track"][steps.row[steps.edges[place]]]), self.tracker
        if tracker.rng is not None:
            tracker = tracker.with_rng(self._generator(track, tracker.rng))
        try:
            run = (tracker.smooth if smooth else tracker.run)(belief, **steps.of_one(place))
        except (ModelError, ImpossibleObservation) as error:
            if error.step is None:
                raise
            if isinstance(error, ImpossibleObservation) and isinstance(self.log.reader.model, DiscreteModel):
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
