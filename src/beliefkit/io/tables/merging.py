"""Several tables as one, in order of time. Each gives the columns that it has, and the others are blank in its rows."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from beliefkit.errors import FormatError
from beliefkit.io.tables.request import Request, check_rows
from beliefkit.io.tables.table import TextTable, listing
from beliefkit.io.tables.times import Clock, unit_in

_LEAST_SECONDS_APART = 60.0
_BLOCK_ROWS = 1 << 16


@dataclass(frozen=True)
class Part:
    """A table to merge, in blocks. Its column `x` may be asked for as `LABEL.x`. `file` is the file that holds it."""

    label: str
    blocks: Iterable[TextTable]
    file: str


@dataclass(frozen=True)
class _Series:
    """A part's rows: `ticks`, `line`, and the columns that it gives, each under its place in the request."""

    label: str
    first: TextTable
    clock: Clock
    time: str
    names: dict[str, str]
    sensor: frozenset[str]  # Its needed columns.
    rows: pl.DataFrame

    @property
    def header(self) -> frozenset[str]:
        """Equal for the pieces of one log."""
        return frozenset(name.casefold() for name in self.first.columns)

    @property
    def seconds(self) -> np.ndarray:
        return self.rows["ticks"].to_numpy() / self.clock.per_second


def unqualified(name: str, label: str) -> str:
    """A column's name without its table's label in front."""
    return name[len(label) + 1 :] if name.casefold().startswith(f"{label.casefold()}.") else name


def _read(part: Part, request: Request, clock: Clock, decimal: str | None, count: int) -> _Series:
    blocks = iter(part.blocks)
    first = next(blocks)

    def find(names: Sequence[str]) -> tuple[str, str] | None:
        found = ((name, first.find(name, unqualified(name, part.label))) for name in names)
        return next(((name, column) for name, column in found if column), None)

    asked = enumerate((*request.needed, *request.optional))
    given = {str(place): found for place, names in asked if (found := find(names))}
    time = [found[1] for name in request.time if (found := find([name]))]
    time = time or clock.find(first, [column for _, column in given.values()], needed=True)
    if not time:
        raise FormatError(f"{first.source}: has no time to merge by. Name one of {listing(first.columns)} with --time")
    clock.unit = unit_in(time[0]) or clock.unit
    frames = []
    for table in chain([first], blocks):
        check_rows(table.source, count := count + len(table))
        table.marks.update(decimal or ())
        rows: dict[str, Any] = {"ticks": clock.read(table, time), "line": table.lines}
        table.refuse(np.isnan(rows["ticks"]), time[0], "but rows are merged by their times")
        for place, (name, column) in given.items():
            rows[place] = table.text(column) if name in (*request.keys, *request.labels) else table.numbers(column)
        frames.append(pl.DataFrame(rows, nan_to_null=True))
    names = {place: name for place, (name, _) in given.items()}
    sensor = frozenset(place for place in names if int(place) < len(request.needed)) or frozenset(names)
    return _Series(part.label, first.part(slice(0)), clock, time[0], names, sensor, pl.concat(frames))


def _check_columns(source: str, every: Sequence[_Series], request: Request, keys: set[str]) -> None:
    """A column comes from one table, or from the pieces of one, which have the same columns."""
    for place, names in enumerate(request.needed):
        givers = [series for series in every if str(place) in series.names]
        if not givers:
            there = "; ".join(f"{series.first.source} has {listing(series.first.columns)}" for series in every[:8])
            raise FormatError(f"{source}: there is no column called {names[0]!r}. {there}")
        if len({(series.sensor, series.header) for series in givers}) > 1 and str(place) not in keys:
            choices = listing([f"{series.label}.{names[0]}" for series in givers])
            raise FormatError(f"{source}: several tables have the column {names[0]!r}. Say which: {choices}")
    for series in every:
        if not series.names.keys() - keys:
            raise FormatError(f"{series.first.source}: none of its columns {listing(series.first.columns)} is used")
    for name in request.time:
        if not any(series.first.find(name, unqualified(name, series.label)) for series in every):
            raise FormatError(f"{source}: there is no column called {name!r}, to take the time from")


def _check_clocks(sensors: Sequence[Sequence[_Series]]) -> None:
    """Sensors whose files are farther apart than they are long were not timed by one clock."""
    spans = []
    for pieces in sensors:
        seconds = np.concatenate([series.seconds for series in pieces])
        spans.append((seconds.min(), seconds.max(), pieces[0].first.source))
    most = max(_LEAST_SECONDS_APART, sum(end - start for start, end, _ in spans))
    (_, end, earlier), (start, _, later) = min(spans, key=lambda span: span[1]), max(spans)
    if start - end > most:
        cause = f"starts {start - end:.6g} s after {earlier} ends"
        raise FormatError(f"{later}: {cause}, so they cannot be merged. Are they timed by one clock?")


def _check_units(source: str, every: Sequence[_Series], clock: Clock) -> None:
    """A column such as `time_ms` must give the `dt` that it gives alone: in its own unit, unless one is stated."""
    numbers = [series for series in every if series.clock.kind == "number"]
    named = [series for series in numbers if unit_in(series.time) and series.clock.unit != (clock.unit or "s")]
    if not named:
        return
    unit, counts = named[0].clock.unit, f"{named[0].time!r} in {named[0].first.source} counts {named[0].clock.unit}"
    if clock.unit and len(named) == len(numbers):
        raise FormatError(f"{source}: {counts}, but the time unit is {clock.unit!r}. Set that to {unit!r}")
    if not (clock.unit or clock.seconds) and {(each.clock.kind, each.clock.unit) for each in every} != {
        ("number", unit)
    }:
        plain = next((series.clock.unit for series in numbers if not unit_in(series.time)), unit)
        cause = f"{counts} and another table's time does not, so the unit of dt is unclear"
        raise FormatError(f"{source}: {cause}. For seconds, set the time unit (time_unit, --time-unit) to {plain!r}")


def _times(source: str, every: Sequence[_Series], clock: Clock) -> pl.Series:
    """All rows' times as they were written if the tables agree on that, and otherwise in seconds."""
    kinds = {series.clock.kind for series in every}
    ticks = pl.concat([series.rows["ticks"] for series in every])
    if kinds == {"time of day"}:
        return ticks.cast(pl.Int64).cast(pl.Datetime("us")).alias("time of day")
    if {"date", "date with a zone"} <= kinds:
        warnings.warn(f"{source}: the dates that have no zone are taken for UTC", stacklevel=1)
    if kinds <= {"date", "date with a zone"}:
        return ticks.cast(pl.Int64).cast(pl.Datetime("us", None if kinds == {"date"} else "UTC")).alias("time")
    if len({(series.clock.kind, series.clock.unit) for series in every}) == 1 and not (clock.seconds or clock.unit):
        return ticks.alias("time")
    fraction, whole = np.modf(np.concatenate([series.seconds for series in every]))
    nanoseconds = pl.Series("time (s)", whole.astype(np.int64) * 10**9 + np.rint(fraction * 1e9).astype(np.int64))
    return nanoseconds.cast(pl.Duration("ns"))


def merge(source: str, parts: Sequence[Part], request: Request, clock: Clock, mark: str | None) -> Iterator[TextTable]:
    """Blocks whose first column is the time. Rows of different tables become one if their times and keys are equal.

    Each table keeps its own order, so that a time that goes back is seen as such. `mark` is the decimal mark.
    """
    every: list[_Series] = []
    for part in parts:
        own = Clock(clock.format, clock.unit, seconds=True)
        every.append(_read(part, request, own, mark, sum(series.rows.height for series in every)))
    keys = [str(place) for place, names in enumerate(request.needed) if names[0] in request.keys]
    _check_columns(source, every, request, set(keys))
    _check_units(source, every, clock)
    sensors: dict[frozenset[str], list[_Series]] = {}
    for series in every:
        sensors.setdefault(series.sensor, []).append(series)
    if len({part.file for part in parts}) > 1:
        _check_clocks(list(sensors.values()))

    frames = []
    for place, series in enumerate(every):
        latest, own_keys = pl.col("ticks").cum_max(), [key for key in keys if key in series.names]
        due = (latest.over(own_keys) if own_keys else latest) / series.clock.per_second
        frames.append(series.rows.with_columns(due=due, part=place, sensor=list(sensors).index(series.sensor)))
    times = _times(source, every, clock)
    rows = pl.concat(frames, how="diagonal").with_columns(ticks=times).sort("due", maintain_order=True)
    if len(sensors) > 1:
        rows = _joined(rows, keys)

    names = {place: name for series in reversed(every) for place, name in series.names.items()}
    cells = rows.select("ticks", *names)
    if times.name == "time of day":
        cells = cells.with_columns(pl.col("ticks").dt.time())
    origins, firsts = rows.select("part", "line"), [series.first for series in every]

    def origin(line: int) -> str:
        part, own_line = origins.row(line - 1)
        return firsts[part].place(own_line)

    merged = TextTable(source, [times.name, *names.values()], cells, 1 + np.arange(cells.height), origin=origin)
    for start in range(0, len(merged), _BLOCK_ROWS):
        yield merged.part(slice(start, start + _BLOCK_ROWS))


def _joined(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Join each sensor's first rows at one time, then their second rows at that time, and so on."""
    rows, due = rows.with_row_index(), rows["due"]
    tied = due.eq_missing(due.shift()) | due.eq_missing(due.shift(-1))
    turn = pl.int_range(pl.len()).over("ticks", "sensor", *keys).alias("turn")
    joined = rows.filter(tied).group_by("ticks", *keys, turn, maintain_order=True).first(ignore_nulls=True)
    return rows.filter(~tied).merge_sorted(joined.select(rows.columns), "index")
