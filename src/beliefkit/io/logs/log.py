"""A log as the arguments of a filter's `run`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import polars as pl

from beliefkit.errors import FormatError, ModelError
from beliefkit.filters.base import Filter
from beliefkit.forks import uses_polars
from beliefkit.io.logs.columns import Columns, RowReader
from beliefkit.io.logs.rows import LogRows, TrackMemory, Window, running, starts_of
from beliefkit.io.logs.sources import Source
from beliefkit.io.logs.warnings import LogWarnings
from beliefkit.io.tables.request import MOST_ROWS_AT_ONCE
from beliefkit.io.tables.table import TextTable
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model


@dataclass(frozen=True)
class Steps:
    """The filter's steps for a block of rows that are grouped by track. A row is a step for each sensor that read.

    Attributes:
        rows: The rows.
        row: The row of each step.
        keywords: `observations` and the keywords of `run`, with an entry for each step.
        edges: The first step of each track, and then the number of steps.
        predicts: Whether each track's first step here predicts.
    """

    rows: LogRows
    row: np.ndarray
    keywords: dict[str, np.ndarray]
    edges: np.ndarray
    predicts: np.ndarray

    @property
    def tracks(self) -> np.ndarray:
        return self.rows["track"][self.row[self.edges[:-1]]]

    @property
    def many(self) -> bool:
        return len(self.predicts) > 1

    def of_all(self) -> dict[str, Any]:
        """The arguments of `run`, or of `run_many` if there are `many` tracks."""
        return self.of_many() if self.many else self.of_one(0)

    def of_one(self, place: int) -> dict[str, Any]:
        """The arguments of `run` for the track at this place."""
        part = slice(self.edges[place], self.edges[place + 1])
        keywords: dict[str, Any] = {name: values[part] for name, values in self.keywords.items()}
        return keywords | {"predict_first": bool(self.predicts[place])}

    def of_many(self, places: np.ndarray | None = None) -> dict[str, Any]:
        """The arguments of `run_many` for all tracks, or some. Their first steps all predict, or all do not."""
        places = np.arange(len(self.predicts)) if places is None else places
        starts, stops = self.edges[places], self.edges[places + 1]
        if np.ptp(stops - starts) == 0:  # Arrays are far quicker to check than lists.
            index = starts[:, None] + np.arange(stops[0] - starts[0])
            keywords: dict[str, Any] = {name: values[index] for name, values in self.keywords.items()}
        else:
            parts = list(map(slice, starts.tolist(), stops.tolist()))
            keywords = {name: [values[part] for part in parts] for name, values in self.keywords.items()}
        return keywords | {"predict_first": bool(self.predicts[places[0]])}


class Log:
    """One log, read for one model, block by block.

    Args:
        source: A path, "-" for standard input, a data frame, or a list of these to merge.
        predict_first: Whether each track's first row predicts. By default it does, unless the model takes its `dt`
            from the rows' times and there is no `start_time`.
        start_time: When the start belief holds.
    """

    def __init__(
        self, source: Any, reader: RowReader, predict_first: bool | None = None, start_time: object = None
    ) -> None:
        self.source = source if isinstance(source, Source) else Source(source)
        self.reader, self.memory = reader, TrackMemory()
        self._predict_first, self._start_time = predict_first, start_time
        self.name = self.source.name
        self.warnings, self.window = LogWarnings(self.name, reader), Window(self.memory)
        self.tables: Iterator[TextTable] | None = None  # If set, `blocks` takes these in place of `read_tables()`.

    @property
    def is_live(self) -> bool:
        """Whether the log comes from a pipe or a device, so that it cannot be read again."""
        return self.source.is_live

    def read_tables(self) -> Iterator[TextTable]:
        return self.source.tables(self.reader)

    def blocks(self) -> Iterator[LogRows]:
        """The rows as they arrive, with late ones put in their places."""
        for rows in self._in_time_order():
            self.warnings.see(rows)
            yield rows

    def _in_time_order(self) -> Iterator[LogRows]:
        window = self.reader.columns.window
        for rows in map(self.reader.read, self.tables or self.read_tables()):
            if window and "time" not in rows:
                raise ModelError("window: the log has no time column")
            yield from self.window.push(rows, window * self.reader.clock.per_second) if window else [rows]
        yield from self.window.flush()

    def whole(self, blocks: Iterator[LogRows]) -> LogRows:
        """All the rows at once."""
        kept, count = [], 0
        for rows in blocks:
            kept.append(rows)
            if (count := count + rows.size) > MOST_ROWS_AT_ONCE:
                self.fail(rows["line"][-1], f"smoothing and fitting hold at most {MOST_ROWS_AT_ONCE:,} rows")
        return LogRows.join(kept)

    def fail(self, line: int, message: str) -> NoReturn:
        if message.startswith("action: is missing"):
            message += ". If an action lasts until the next one is given, set hold_action"
        raise FormatError(f"{self.source.place(line) if line >= 0 else 'forecast'}: {message}") from None

    def steps(self, rows: LogRows) -> Steps:
        """The steps for the next rows, which are grouped by track."""
        reader, tracks, starts = self.reader, rows["track"], starts_of(rows["track"])
        counts = self.memory.of("rows", tracks)
        fresh = np.isnan(counts[tracks[starts]])
        counts[tracks[starts]] = np.nan_to_num(counts[tracks[starts]]) + np.diff(starts, append=rows.size)
        keywords = {
            name.removeprefix("input "): _flat(values) for name, values in rows.items() if name.startswith("input ")
        }
        takes_dt = reader.takes("dt", "time" in rows or "dt" in keywords or reader.columns.dt is not None)
        timed = takes_dt and "time" in rows and "dt" not in keywords
        predict_first = self._predict_first
        if predict_first is None:
            predict_first = not timed or self._start_time is not None
        gaps = keywords.pop("dt", self._gaps(rows)).copy()
        # A track's first row may have no time before it. Then a model with a `dt` stands still, and any other steps.
        gaps[starts[fresh]] = np.nan_to_num(gaps[starts[fresh]], nan=0 if takes_dt else 1) if predict_first else 0
        if "time" in rows and reader.untimed:
            gaps = np.nan_to_num(gaps)
        if reader.takes("t", "time" in rows) and "t" not in keywords:
            keywords["t"] = self._elapsed(rows, gaps)
        if "action" in rows:
            keywords["action"] = self._actions(rows)

        seen = ~np.isnan(rows["reading"]).all(axis=2)
        seen[:, 0] |= ~seen.any(axis=1)
        row, sensor = np.nonzero(seen)
        readings = rows["reading"][row, sensor] if seen.shape[1] > 1 else rows["reading"][:, 0]
        if len(row) > rows.size:
            keywords = {name: values[row] for name, values in keywords.items()}
            gaps = np.where(np.diff(row, prepend=-1), gaps[row], 0)
        edges = np.append(np.searchsorted(row, starts), len(row))
        predicts = ~fresh | predict_first
        acts = reader.discrete and "action" in rows  # Such an action takes its step, however coarse the clock.
        if takes_dt or (not acts and np.count_nonzero(gaps == 0) > np.count_nonzero(~predicts)):
            keywords["dt"] = gaps
        if reader.sensors:
            keywords["sensor"] = np.array(reader.sensors)[rows.get("sensor", sensor)]
        if reader.discrete:
            readings = _labelled(_flat(readings), reader.observations)
        return Steps(rows, row, {"observations": readings, **keywords}, edges, predicts)

    def _gaps(self, rows: LogRows) -> np.ndarray:
        """The time since each row's predecessor; NaN where it has none."""
        clock, dt = self.reader.clock, self.reader.columns.dt
        if "time" not in rows:
            return np.full(rows.size, 1.0 if dt is None else dt)
        before, _ = self.memory.carry("time", rows["track"], rows["time"])
        if self._start_time is not None:
            cell = TextTable("the model's start", ["time"], pl.DataFrame([[str(self._start_time)]]), np.ones(1, int))
            start = replace(clock, last=None).read(cell, "time")
            before = np.where(np.isnan(before), start, before)
        gaps = (rows["time"] - before) / clock.per_second
        if (back := np.flatnonzero(gaps < 0)).size:
            at = back[rows["line"][back].argmin()]
            earlier, later = clock.show(np.array([before[at], rows["time"][at]]))
            advice = "a longer window" if self.reader.columns.window else "a window for late rows"
            self.fail(
                rows["line"][at],
                f"the time goes back by {-gaps[at]:.6g}, from {earlier} to {later}. "
                f"Sort the rows, or give {advice}, a track column, or a fixed dt to ignore the clock",
            )
        self.memory.carry("gap", rows["track"], np.where(gaps > 0, gaps, np.nan))
        return gaps

    def _elapsed(self, rows: LogRows, gaps: np.ndarray) -> np.ndarray:
        if "time" in rows:
            return rows["time"] / self.reader.clock.per_second
        tracks = rows["track"]
        elapsed = running(np.add, tracks, gaps, np.nan_to_num(self.memory.of("elapsed", tracks)[tracks]))
        return self.memory.carry("elapsed", tracks, elapsed)[1]

    def _actions(self, rows: LogRows) -> np.ndarray:
        if self.reader.discrete:
            return _labelled(rows["action"], self.reader.actions)
        if self.reader.columns.hold_action:
            return _flat(np.nan_to_num(self.memory.carry("held action", rows["track"], rows["action"])[0]))
        return _flat(rows["action"])


def _flat(values: np.ndarray) -> np.ndarray:
    """One column gives a scalar for each step."""
    return values[:, 0] if values.shape[1] == 1 else values


def _labelled(indices: np.ndarray, labels: Sequence[object]) -> np.ndarray:
    """Indices serve, unless some labels are numbers themselves."""
    if isinstance(labels, range) or all(isinstance(label, str) for label in labels):
        return indices
    return np.fromiter([*labels, None], object)[np.nan_to_num(indices, nan=-1).astype(int)]


@dataclass(frozen=True, eq=False)
class LogSeries(Mapping[str, Any]):
    """The arguments of `run`, to be passed with `**`; with a track column, those of `run_many`.

    Attributes:
        lines: Each step's line in the file, or its row in the data frame or merged table; for many tracks, a list of
            arrays.
        times: Each step's time, as a number or `datetime64`, laid out as `lines`. None without a time column.
        tracks: The tracks' names, in order of appearance. Empty without a track column.
    """

    arguments: dict[str, Any]
    lines: Any
    times: Any
    tracks: list[str]

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arguments)

    def __len__(self) -> int:
        return len(self.arguments)


@uses_polars
def read_log(
    source: Any, model: Model | DiscreteModel | Filter, predict_first: bool | None = None, **columns: Any
) -> LogSeries:
    """A log as arguments for a filter: `tracker.run(belief, **read_log(...))`.

    `source` is a data frame, or the path of a CSV, Parquet, GPX, NMEA, ULog or MCAP file or of a ROS bag. A list of
    these is merged by time, and so is a dict of them, whose keys tell their columns apart, as in "gps.x". In a ULog
    file, MCAP file or bag, a column is a topic and a field, as in "/odom.pose.pose.position.x".

    The keywords say which columns hold what, as the `[columns]` of a model file do: `observation` (a list, or a
    mapping from each sensor to its list), `time`, `action`, `hold_action`, `sensor`, `track`, `inputs`, `dt`,
    `time_format`, `time_unit`, `decimal`, `window` and `topics`. A row on which several sensors read becomes a step
    for each.
    """
    model = model.model if isinstance(model, Filter) else model
    if not isinstance(model, Model | DiscreteModel):
        raise ModelError(f"model: expected a model, not a {type(model).__name__}. The order is read_log(source, model)")
    reader = RowReader(model, Columns().changed(columns))
    log = Log(source, reader, predict_first)
    rows = log.whole(log.blocks())
    steps = log.steps(rows.take(rows.by_track()))
    log.warnings.warn()
    many = columns.get("track") is not None or steps.many

    def by_step(values: np.ndarray) -> np.ndarray | list[np.ndarray]:
        return np.split(values[steps.row], steps.edges[1:-1]) if many else values[steps.row]

    times = steps.rows.get("time")
    if times is not None and reader.clock.kind != "number":
        times = times.astype(np.int64).astype("datetime64[us]")
    arguments = steps.of_many() if many else steps.of_one(0)
    names = list(reader.tracks) if many else []
    return LogSeries(arguments, by_step(steps.rows["line"]), None if times is None else by_step(times), names)
