"""Signs that a log which can be read does not mean what it is taken to mean."""

import warnings

import numpy as np

from beliefkit.io.logs.columns import RowReader
from beliefkit.io.logs.rows import LogRows, TrackMemory

_SPREADSHEET_DAYS = 25_569, 73_051  # The years 1970 to 2100, as a spreadsheet numbers their days.


class LogWarnings:
    """Sees each block of one log, and warns once at its end."""

    def __init__(self, source: str, reader: RowReader) -> None:
        self._source, self._reader, self._memory = source, reader, TrackMemory()
        self._readings = self._repeats = 0
        self._day_numbers: bool | None = None

    def see(self, rows: LogRows) -> None:
        """Count the readings that a sensor makes twice at one time, where no input tells the two apart."""
        if self._day_numbers is None:
            self._day_numbers = "time" in rows and self._are_day_numbers(rows["time"])
        acts = self._reader.discrete and "action" in rows
        if "time" not in rows or acts or any(name.startswith("input ") for name in rows):
            return
        rows = rows.take(rows.by_track())
        seen = ~np.isnan(rows["reading"]).all(axis=2)
        if "sensor" in rows:
            seen = seen & (rows["sensor"][:, None] == np.arange(len(self._reader.sensors)))
        times = np.where(seen, rows["time"][:, None], np.nan)
        self._readings += int(seen.sum())
        self._repeats += int((self._memory.carry("time", rows["track"], times)[0] == times).sum())

    def _are_day_numbers(self, times: np.ndarray) -> bool:
        """Whether times with no unit, such as 45363.9583333333, are whole seconds if taken for a spreadsheet's days."""
        reader, (first, last) = self._reader, _SPREADSHEET_DAYS
        if reader.clock.kind != "number" or reader.columns.time_unit or not reader.takes("dt", True):
            return False
        whole = (np.abs(times * 86400 - np.round(times * 86400)) < 1e-3) & (first < times) & (times < last)
        return bool(whole.all() and np.count_nonzero(times != times.round(6)) > 2)

    def warn(self) -> None:
        if self._day_numbers:
            advice = "so dt is in days. For seconds, give --time-unit d"
            warnings.warn(f"{self._source}: the times look like a spreadsheet's day numbers, {advice}", stacklevel=1)
        if column := self._reader.likely_track:
            advice = f"If the column {column!r} tells tracks apart, give it as --track"
            warnings.warn(f"{self._source}: all rows were taken for one track. {advice}", stacklevel=1)
        elif self._repeats > max(10, self._readings / 4):
            warnings.warn(
                f"{self._source}: {self._repeats:,} of {self._readings:,} readings have the time of the one before, so "
                "nothing moves between them. If the clock is coarse, give --dt; if tracks are mixed, --track",
                stacklevel=1,
            )
