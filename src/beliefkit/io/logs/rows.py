"""Blocks of a log's rows as arrays, and what is carried from one block to the next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

ANSWERED = 0  # In place of its line, for a row that was written before the log was resumed.


class LogRows(dict[str, np.ndarray]):
    """Arrays with an entry for each row.

    `line` is the row's line in its file, `track` its track's number, and `reading` has shape (rows, sensors, width)
    with NaN for what is missing. Where the log has them there are `time` in ticks, `sensor` as an index, `action`,
    and each input under "input NAME". Labels are held as indices, in floats.
    """

    @property
    def size(self) -> int:
        return len(self["line"])

    def take(self, index: np.ndarray | slice) -> "LogRows":
        return LogRows({name: values[index] for name, values in self.items()})

    @staticmethod
    def join(blocks: Sequence["LogRows"]) -> "LogRows":
        return LogRows({name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]})

    def by_track(self) -> np.ndarray | slice:
        """The order that puts each track's rows together."""
        return slice(None) if (np.diff(self["track"]) >= 0).all() else np.argsort(self["track"], kind="stable")


def starts_of(tracks: np.ndarray) -> np.ndarray:
    """The index of each track's first row, among rows that are grouped by track."""
    return np.flatnonzero(np.diff(tracks, prepend=-1))


@dataclass
class TrackMemory:
    """The last known value of some quantities for each track. Rows given to it are grouped by track."""

    values: dict[str, np.ndarray] = field(default_factory=dict)

    def of(self, name: str, tracks: np.ndarray, shape: tuple[int, ...] = ()) -> np.ndarray:
        """The array that holds a quantity by track, long enough for `tracks`; NaN where nothing is known."""
        known = self.values.get(name, np.empty((0, *shape)))
        if len(known) <= tracks.max():
            known = np.concatenate([known, np.full((2 * tracks.max() + 1 - len(known), *shape), np.nan)])
        self.values[name] = known
        return known

    def carry(self, name: str, tracks: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The last value that was not NaN before each row of a track, and the last up to and including the row."""
        known, starts = self.of(name, tracks, values.shape[1:]), starts_of(tracks)
        earlier, latest = known[tracks[starts]], values
        if (blank := np.isnan(values)).any():
            latest = values.copy()
            latest[starts] = np.where(blank[starts], earlier, values[starts])
            blank[starts] = False
            places = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
            latest = np.take_along_axis(latest, np.maximum.accumulate(np.where(blank, 0, places)), axis=0)
        before = np.roll(latest, 1, axis=0)
        before[starts] = earlier
        known[tracks[starts]] = latest[np.append(starts[1:], len(tracks)) - 1]
        return before, latest


def running(operation: np.ufunc, tracks: np.ndarray, values: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Accumulate along each track from its entry in `first`. The result does not depend on where blocks are cut."""
    starts = starts_of(tracks)
    lengths = np.diff(starts, append=len(tracks))
    result = values.copy()
    result[starts] = operation(first[starts], values[starts])
    if len(starts) <= lengths.max():
        for start, length in zip(starts, lengths, strict=True):
            operation.accumulate(result[start : start + length], out=result[start : start + length])
    else:  # Many short tracks advance together.
        for step in range(1, lengths.max()):
            rows = starts[lengths > step] + step
            result[rows] = operation(result[rows - 1], result[rows])
    return result


@dataclass
class Window:
    """Puts late rows in their places. `held` has the rows that wait, if any do."""

    memory: TrackMemory
    held: LogRows | None = None

    def push(self, rows: LogRows, ticks: float) -> Iterator[LogRows]:
        """Hold each row until its track is `ticks` past it, so that later rows can go before it.

        A row that is later still goes on at once, after rows that it should precede, for `Log.steps` to refuse.
        """
        order = rows.by_track()
        tracks, times = rows["track"][order], rows["time"][order]
        known = self.memory.of("newest", tracks)
        newest = running(np.fmax, tracks, times, known[tracks])
        np.fmax.at(known, tracks, times)
        rows = LogRows(rows, due=np.empty(rows.size))
        rows["due"][order] = np.where(times >= newest - ticks, times, newest)
        rows = LogRows.join([self.held, rows]) if self.held else rows
        waiting = (rows["due"] > known[rows["track"]] - ticks) & ~np.isin(rows["track"], tracks[times < newest - ticks])
        self.held = rows.take(waiting)
        return _sorted(rows.take(~waiting))

    def flush(self) -> Iterator[LogRows]:
        """The rows that still wait at the end of the log."""
        held, self.held = self.held, None
        return _sorted(LogRows(held)) if held else iter(())


def _sorted(rows: LogRows) -> Iterator[LogRows]:
    if rows.size:
        yield rows.take(np.argsort(rows.pop("due"), kind="stable"))
