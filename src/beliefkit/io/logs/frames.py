"""A log of unlabelled readings as frames: the rows that share a time and a sensor."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from beliefkit.errors import FormatError, ModelError
from beliefkit.io.logs.columns import Columns, RowReader
from beliefkit.io.logs.log import Log
from beliefkit.io.logs.rows import LogRows
from beliefkit.io.tables.table import TextTable, listing, matching
from beliefkit.models.model import Model

_MOT_FRAME, _MOT_BOX = ["1"], ["3", "4", "5", "6"]
_FRAME_NAMES = "frame", "frame id", "frame number"


class Frame(NamedTuple):
    """`time` is in the clock's ticks, `lines` has each reading's line, and `inputs` are keywords of `update`."""

    time: float
    readings: np.ndarray
    lines: np.ndarray
    inputs: dict[str, Any]

    @property
    def seen(self) -> int:
        """The number of readings that are not blank."""
        return int(np.count_nonzero(~np.isnan(self.readings).all(axis=1)))


class FrameReader(RowReader):
    """A sensor of four components whose columns are not named reads a MOTChallenge file's boxes.

    `also` are inputs to read that the model does not take. Given a `dt`, the times count frames that are so far apart.
    """

    def __init__(self, model: Model, columns: Columns, also: Collection[str]) -> None:
        if columns.track is not None:
            raise ModelError("track: is for labelled readings, but this model follows unlabelled ones")
        if columns.observation is None and [sensor.size for sensor in model.sensors.values()] == [len(_MOT_BOX)]:
            columns = replace(columns, observation=_MOT_BOX, time=columns.time or _MOT_FRAME)
        self._also, self.frame_time = also, columns.dt
        super().__init__(model, replace(columns, dt=None, inputs={**{name: name for name in also}, **columns.inputs}))

    def takes(self, name: str, offered: bool) -> bool:
        return name in self._also or super().takes(name, offered)

    def _find_others(self, table: TextTable) -> None:
        found = self.time_columns or self.clock.find(table, self.reading_columns, False)
        numbers = [name for name in [table.find(*_FRAME_NAMES)] if name]
        self.time_columns = found or numbers or self.clock.find(table, self.reading_columns, True)
        if not self.time_columns:
            problem = f"none of the columns {listing(table.columns)} is called 'time' or 'frame'"
            raise FormatError(f"{table.source}: {problem}. Name the one that tells frames apart with --time")
        super()._find_others(table)

    @property
    def counts_frames(self) -> bool:
        """Whether the time column holds frame numbers."""
        is_mot = (self.time_columns, self.reading_columns) == (_MOT_FRAME, _MOT_BOX)
        return is_mot or self.frame_time is not None or bool(matching(self.time_columns, _FRAME_NAMES))


def frames_of(log: Log, rows: LogRows) -> Iterator[Frame]:
    """The frames in the next rows, which must hold all the rows of their times."""
    steps = log.steps(rows)
    keywords, times, lines = dict(steps.keywords), rows["time"][steps.row], rows["line"][steps.row]
    readings, gaps, sensors = keywords.pop("observations"), keywords.pop("dt", None), keywords.pop("sensor", None)
    # Of several sensors, none has looked at a row that is blank and names none.
    named = rows["sensor"][steps.row] >= 0 if "sensor" in rows else ~np.isnan(readings).all(axis=1)
    for moment in np.split(np.arange(len(times)), np.flatnonzero(np.diff(times)) + 1):
        groups = {None: moment}
        if sensors is not None and len(log.reader.sensors) > 1 and len(looked := moment[named[moment]]):
            groups = {name: looked[sensors[looked] == name] for name in log.reader.sensors if name in sensors[looked]}
        dt = 1.0 if gaps is None else gaps[moment[0]]  # A model with no use for it takes one step.
        for sensor, own in groups.items():
            inputs = {name: _shared(log, name, values[own], lines[own]) for name, values in keywords.items()}
            yield Frame(times[own[0]], readings[own], lines[own], inputs | {"dt": dt, "sensor": sensor})
            dt = 0.0


def _shared(log: Log, name: str, values: np.ndarray, lines: np.ndarray) -> Any:
    """An input's one value in a frame. Some of the rows may leave it blank."""
    table = values.reshape(len(values), -1)
    first = np.isnan(table).all(axis=1).argmin()
    if (differs := (np.abs(table - table[first]) > 0).any(axis=1)).any():
        log.fail(lines[differs.argmax()], f"{name} differs from line {lines[first]}, but a frame's rows share it")
    return values[first]
