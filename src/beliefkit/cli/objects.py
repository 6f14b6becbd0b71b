"""`beliefkit track` for a model file that follows many objects."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from beliefkit.beliefs.continuous import continuous
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.cli.job import Job
from beliefkit.errors import FormatError, ImpossibleObservation, ModelError
from beliefkit.io.logs.columns import Columns
from beliefkit.io.logs.frames import Frame, FrameReader, frames_of
from beliefkit.io.logs.results import state_columns
from beliefkit.io.logs.rows import LogRows, TrackMemory
from beliefkit.io.models.files import PythonFile, TomlFile
from beliefkit.io.models.sections import Section
from beliefkit.io.models.setup import Setup
from beliefkit.io.models.toml import setup_from
from beliefkit.io.tables.output import as_text
from beliefkit.models.model import Model
from beliefkit.numerics.factored import TOLERANCE
from beliefkit.tracking.sets import TrackSet, as_rows
from beliefkit.tracking.tracker import MultiTracker, warn_if_split

_ROWS_IN_A_TABLE, _MOST_ROWS_DRAWN = 20_000, 100_000
Answers = list[tuple[Frame, TrackSet]]


def _birth(model: Model, start: Gaussian) -> Callable[..., Gaussian]:
    """A reading settles what its sensor sees of the state, however narrow `start` is. That gives the rest."""

    def affine(H: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        # K = P H' (H P H')⁺, where P has a variance even for what `start` knows exactly
        P = start.cov + np.diag(start.std == 0)
        scale = np.sqrt(np.diag(H @ P @ H.T))
        K = P @ H.T / scale @ np.linalg.pinv(H @ P @ H.T / np.outer(scale, scale), TOLERANCE) / scale
        rest, R = np.eye(len(P)) - K @ H, noise if noise.ndim == 2 else noise * np.eye(len(H))
        return rest @ start.mean, K, rest @ start.cov @ rest.T + K @ R @ K.T

    parts = {name: affine(*map(np.asarray, (sensor.mean, sensor.noise))) for name, sensor in model.sensors.items()}

    def birth(reading: np.ndarray, sensor: Any = None) -> Gaussian:
        offset, gain, cov = parts[next(iter(parts)) if sensor is None else sensor]
        return Gaussian(offset + gain @ reading, cov)

    return birth


class _Objects(NamedTuple):
    setup: Setup
    tracker: MultiTracker
    period: Any


def _from_toml(file: TomlFile, settings: Mapping[str, Any]) -> _Objects:
    document = dict(file.document)
    with Section(document).section("objects") as section, section.naming_errors():
        period = section.get("period", float, None)
        keys = "detection", "clutter", "survival", "occlusion", "association"
        options = {key: value for key in keys if (value := section.get(key, object, None)) is not None}
    del document["objects"]
    setup = setup_from(document)
    if not isinstance(model := setup.model, Model) or model.motion.rotations:
        raise ModelError("objects: needs a [motion] with no rotations. For any other, write the model in Python")
    start = continuous("start", setup.belief).to_gaussian()
    tracker = replace(setup, belief=start).filter(**settings)
    with section.naming_errors():
        return _Objects(setup, MultiTracker(tracker, _birth(model, start), **options), period)


def _from_python(file: PythonFile, settings: Mapping[str, Any]) -> _Objects:
    if given := [name for name, value in settings.items() if value is not None]:
        raise ModelError(f"{given[0].replace('kind', 'filter')}: the model file builds its own filter")
    names = file._names
    tracker, columns = names["tracker"], Columns().changed(dict(names.get("columns", {})))
    return _Objects(Setup([tracker.model], Gaussian(0, 1), columns), tracker, names.get("period"))


class ObjectsJob(Job):
    """It answers a frame once a later time, or the log's end, shows that the frame is whole.

    Attributes:
        drawn: The first frames and their tracks, if they are kept for a picture.
    """

    def __init__(self, file: Any, log: Any, columns: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        try:
            self._objects = (_from_toml if isinstance(file, TomlFile) else _from_python)(file, settings)
            if (period := self._objects.period) is not None and not (isinstance(period, int | float) and period > 0):
                raise ModelError(f"period: expected a length of time above 0, not {period!r}")
        except ModelError as error:
            raise FormatError(f"{file.source}: {error}") from None
        super().__init__(file, log, columns, {})
        self._settings = settings
        self._tracks: TrackSet | None = None
        self._time = math.nan
        self._waiting: list[LogRows] = []  # The rows of the latest time.
        self._totals: Counter[str] = Counter()
        self._sizes: Counter[int] = Counter()  # Of the frames, by their numbers of readings.
        self.drawn: Answers | None = None

    def make_setup(self, **values: Any) -> Setup:
        tracker = self._objects.tracker.tracker
        return replace(self._objects.setup, tracker=tracker, predict_first=None, start_time=None)

    def make_reader(self, columns: Mapping[str, Any]) -> FrameReader:
        tracker = self._objects.tracker
        also = tracker._births.function.needs - {"sensor", "dt", "t", "action"}
        self._reader = FrameReader(tracker.model, self.setup.columns.changed(columns), sorted(also))
        return self._reader

    def tables(self, covariance: bool) -> Iterator[pl.DataFrame]:
        """A row for each confirmed track in each frame."""
        for block in self.log.blocks():
            last = block["time"][-1]
            end = np.flatnonzero(block["time"] != last).max(initial=-1) + 1
            if end or (self._waiting and self._waiting[0]["time"][0] != last):
                whole, self._waiting = [*self._waiting, block.take(slice(end))], [block.take(slice(end, None))]
                yield from self._answer(LogRows.join(whole), covariance)
            else:
                self._waiting = [*self._waiting, block]
        if waiting := self._waiting:
            self._waiting = []
            yield from self._answer(LogRows.join(waiting), covariance)
        if self._tracks is not None and not self._tracks._last_id:
            warn_if_split(self._sizes)

    def follow_afresh(self, rows: LogRows, file: TomlFile | None) -> None:
        """Put these rows' frames in `drawn`, as from the start of a log, and under another version of the file."""
        self._objects = _from_toml(file, self._settings) if file else self._objects
        self._tracks, self.drawn, self._totals, self.log.memory = None, [], Counter(), TrackMemory()
        list(self._answer(rows, False))

    def inputs(self, frame: Frame) -> dict[str, Any]:
        """The keywords of the frame's `update`."""
        scale = self._reader.frame_time or 1.0
        return {name: scale * value if name in ("dt", "t") else value for name, value in frame.inputs.items()}

    def _answer(self, rows: LogRows, covariance: bool) -> Iterator[pl.DataFrame]:
        answers, count = Answers(), 0
        for given in frames_of(self.log, rows):
            self._sizes[given.seen] += 1
            for frame in self._with_skipped(given):
                inputs = self.inputs(frame)
                try:
                    self._tracks = tracks = self._objects.tracker.update(self._tracks, frame.readings, **inputs)
                except (ModelError, ImpossibleObservation) as error:
                    self.log.fail(given.lines[0], str(error))
                if count >= _ROWS_IN_A_TABLE:
                    yield from self._table(answers, covariance)
                    answers, count = [], 0
                answers.append((frame, tracks))
                self._time, count = frame.time, count + 1 + len(tracks._beliefs)
        yield from self._table(answers, covariance)

    def _with_skipped(self, frame: Frame) -> Iterator[Frame]:
        """First the empty frames that the log leaves out, for as long as there is a track to miss."""
        period = 1.0 if self._reader.counts_frames else self._objects.period
        per_second, inputs = self._reader.clock.per_second, frame.inputs
        while period and self._tracks is not None and self._tracks._beliefs:
            if not (left := (frame.time - self._time) / per_second - period) > period / 2:
                break
            earlier = inputs | {"dt": period} | ({"t": inputs["t"] - left} if "t" in inputs else {})
            yield Frame(self._time + period * per_second, frame.readings[:0], frame.lines[:0], earlier)
            inputs = inputs | {"dt": left}
        yield frame._replace(inputs=inputs)

    def _table(self, answers: Answers, covariance: bool) -> Iterator[pl.DataFrame]:
        """Nothing, while no birth has shown the size of the state."""
        self._totals.update(frames=len(answers), readings=sum(frame.seen for frame, _ in answers))
        if self.drawn is not None and self._totals["drawn"] < _MOST_ROWS_DRAWN:
            self.drawn += answers
            self._totals["drawn"] += sum(1 + len(tracks._beliefs) for _, tracks in answers)
        run = as_rows([tracks for _, tracks in answers])
        lines = np.concatenate([np.append(frame.lines, 0)[tracks.reading] for frame, tracks in answers])
        times = np.array([frame.time for frame, _ in answers])[run.steps.step]
        columns: list[tuple[str, Any]] = [("time", self._reader.clock.show(times))]
        if len(self._reader.sensors) > 1:
            sensors = [frame.inputs["sensor"] for frame, _ in answers]
            columns.append(("sensor", as_text(sensors).gather(run.steps.step)))
        columns += [("id", run.steps.id), *state_columns(run, covariance)]
        if run.probs is not None:
            modes = self.setup.modes or [f"mode{i}" for i in range(run.probs.shape[1])]
            columns += zip((f"p_{name}" for name in modes), run.probs.T, strict=True)
        columns += [("existence", run.steps.existence), ("line", pl.Series(lines).replace(0, None))]
        series: dict[str, Any] = {}
        for name, values in columns:
            while name in series:
                name += "_"
            series[name] = values
        if run.space.size:
            yield pl.DataFrame(series)

    @property
    def is_cut(self) -> bool:
        """Whether some frames are not among those `drawn`."""
        return len(self.drawn or ()) < self._totals["frames"]

    def notes(self) -> list[str]:
        last, tracker = self._tracks, self._objects.tracker.tracker
        counts = f"frames: {self._totals['frames']:,}; readings: {self._totals['readings']:,}"
        tracks = f"tracks confirmed: {0 if last is None else last._last_id:,}, of which {len(last or ()):,} remain"
        return [f"{counts}; {tracks}; {type(tracker).__name__}"]

    def state(self) -> dict[str, Any]:
        own = {"objects": self._tracks, "time": self._time, "waiting": self._waiting}
        return super().state() | {"filter": f"MultiTracker({type(self.follower.tracker).__name__})"} | own

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self._tracks, self._time, self._waiting = state["objects"], state["time"], list(map(LogRows, state["waiting"]))
