"""Signs that a log which can be read does not mean what it is taken to mean."""

import warnings

import numpy as np

from beliefkit.io.columns import RowReader
from beliefkit.io.rows import Memory, Rows


class Doubts:
    """Sees each block of one log, and warns once at its end."""

    def __init__(self, source: str, reader: RowReader) -> None:
        self._source, self._reader, self._memory = source, reader, Memory()
        self._readings = self._repeats = 0

    def see(self, rows: Rows) -> None:
        """Count the readings that a sensor makes twice at one time, where no input tells the two apart."""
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

    def warn(self) -> None:
        if column := self._reader.likely_track:
            advice = f"If the column {column!r} tells tracks apart, give it as --track"
            warnings.warn(f"{self._source}: all rows were taken for one track. {advice}", stacklevel=1)
        elif self._repeats > max(10, self._readings / 4):
            warnings.warn(
                f"{self._source}: {self._repeats:,} of {self._readings:,} readings have the time of the one before, so "
                "nothing moves between them. If the clock is coarse, give --dt; if tracks are mixed, --track",
                stacklevel=1,
            )
