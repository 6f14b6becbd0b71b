"""A log of latitudes and longitudes as readings on a plane, and beliefs on that plane as places on the Earth."""

import warnings
from collections.abc import Iterator

import numpy as np

from beliefkit.errors import FormatError, ModelError
from beliefkit.filters.run import Run
from beliefkit.io.logs.columns import Columns
from beliefkit.io.logs.geodesy import roll_back, unroll
from beliefkit.io.logs.log import Log
from beliefkit.io.logs.results import Column
from beliefkit.io.logs.rows import LogRows
from beliefkit.io.tables.times import unit_in


def _spellings(*names: str) -> list[str]:
    return [form.format(name) for form in ("{}", "{} deg", "{} degrees", "gps {}") for name in names]


COLUMNS = Columns(
    observation=["latitude", "longitude"],
    aliases={
        "latitude": _spellings("lat", "latitude"),
        "longitude": _spellings("lon", "lng", "long", "longitude"),
    },
)
_YEAR_1990 = 6.3e8  # Later than this, a number is Unix time.
_MOST_STATED = 1e7  # In m. A receiver that has no idea may write the largest float.
_FIXED_STEP = "If the fixes are evenly spaced, give the seconds between them with --dt"


def has_fix(rows: LogRows) -> np.ndarray:
    return ~np.isnan(rows["reading"][:, 0, 0])


class Fixes:
    """The state that goes with these readings is (x, y, vx, vy), in metres and seconds."""

    def __init__(self, log: Log) -> None:
        if len(log.reader.reading_columns) != 2:
            raise ModelError("observation: expected two columns, latitude and then longitude")
        log.reader.clock.seconds = True
        self._log = log
        self.count = self._untimed = self._zeros = self._halves = 0
        self._long_gap = 0.0

    def on_plane(self, rows: LogRows) -> LogRows:
        """The rows with their fixes as readings on the plane, and the inputs `pace`, a recent speed, and `fix_std`."""
        fixes = rows["reading"][:, 0]
        latitude, longitude = fixes.T
        for bad, cause in (
            (np.abs(latitude) > 90, "a latitude is -90 to 90 degrees. Are the columns swapped, or in other units?"),
            (np.abs(longitude) > 360, "a longitude is -360 to 360 degrees"),
        ):
            if bad.any():
                self._log.fail(rows["line"][bad.argmax()], f"the fix is {fixes[bad.argmax()].tolist()}, but {cause}")
        zero = (latitude == 0) & (longitude == 0)  # What many receivers write when they have no fix.
        blank = np.isnan(latitude + longitude)
        untimed = np.isnan(rows.get("time", 0.0)) & ~blank
        usable = ~(zero | untimed | blank)[:, None]
        self._halves += (np.isnan(latitude) != np.isnan(longitude)).sum()
        self.count += usable.sum()
        self._zeros += zero.sum()
        self._untimed += untimed.sum()
        order, anchors, pace = rows.by_track(), np.empty((rows.size, 5)), np.empty((rows.size, 1))
        anchors[order] = unroll(self._log.memory, rows["track"][order], np.where(usable, fixes, np.nan)[order])
        rows = LogRows(rows, reading=np.where(usable, anchors[:, 2:4], np.nan)[:, None], anchor=anchors, fix=fixes)
        pace[order, 0] = self._pace(rows.take(order))
        rows["input pace"] = pace
        rows["input fix_std"] = self._stated(rows, order)
        return rows

    def _stated(self, rows: LogRows, order: np.ndarray | slice) -> np.ndarray:
        """The error that the receiver last stated, which it may do less often than it gives a fix; 0 until it has."""
        stated = np.zeros((rows.size, 1))
        if "input fix_std" in rows:
            given = np.where(rows["input fix_std"] > 0, np.minimum(rows["input fix_std"], _MOST_STATED), np.nan)
            stated[order] = np.nan_to_num(self._log.memory.carry("fix_std", rows["track"][order], given[order])[1])
        return stated

    def _pace(self, rows: LogRows) -> np.ndarray:
        """The least speed over the three legs before each row, which one outlier cannot raise."""
        carry, tracks, reader = self._log.memory.carry, rows["track"], self._log.reader
        places = rows["reading"][:, 0]
        lengths = np.hypot(*(places - carry("place", tracks, places)[0]).T)
        gaps = np.full(rows.size, reader.columns.dt or np.nan)
        if "time" in rows:
            times = np.where(has_fix(rows), rows["time"], np.nan)
            gaps = (times - carry("fix time", tracks, times)[0]) / reader.clock.per_second
        speeds, legs = lengths / np.where(gaps > 0, gaps, np.nan), []
        for age in range(3):
            legs.append(carry(f"speed {age}", tracks, speeds)[0])
            speeds = np.where(np.isnan(speeds), np.nan, legs[-1])
        return np.nan_to_num(np.min(legs, axis=0))

    def check_clock(self, rows: LogRows) -> None:
        """Refuse a clock that mostly fails to advance between these fixes."""
        if "time" not in rows or rows.size < 5:
            return
        rows, clock = rows.take(rows.by_track()), self._log.reader.clock
        within = np.diff(rows["track"]) == 0
        gaps = np.diff(rows["time"])[within] / clock.per_second
        if clock.kind == "number" and not self._log.reader.columns.time_unit and len(gaps):
            self._check_seconds(rows, float(np.median(gaps)))
        if (stuck := gaps < 1e-3).sum() <= 0.75 * len(gaps):
            return
        cause = f"the clock is broken: it gains under 1 ms at {stuck.sum()} of {len(gaps)} steps. {_FIXED_STEP}"
        if (gaps < -1e-3).mean() > 0.75:
            cause = "the rows run from newest to oldest. Sort them"
        elif clock.kind == "number":
            cause += "; if the times are not seconds, give --time-unit"
        self._log.fail(rows["line"][1:][within][stuck.argmax()], cause)

    def _check_seconds(self, rows: LogRows, gap: float) -> None:
        """Numbers with no unit are taken for seconds, though receivers also count milliseconds or write 143005."""
        times, reader = rows["time"], self._log.reader
        if reader.clock.unit != "s" or unit_in(reader.time_columns[0]) or times.max() > _YEAR_1990:
            return
        minutes = times // 100
        packed = (times % 100 < 60).all() and (minutes % 100 < 60).all() and 100 <= times.min() <= times.max() < 240000
        if packed and gap <= 10 and len(times) >= 20 and (np.diff(minutes) == 1).any():
            advice = "Give --time-format %H%M%S, or --time-unit s if they are seconds"
            self._log.fail(rows["line"][0], f"times such as {times[0]:g} look like hours, minutes, seconds. {advice}")
        self._long_gap = gap if gap >= 100 else 0

    def finish(self) -> None:
        """Say which fixes could not be used."""
        if self._untimed and not self.count:
            raise FormatError(f"{self._log.name}: no fix has a time, so there is no speed to find. {_FIXED_STEP}")
        if self._halves and not self.count:
            raise FormatError(f"{self._log.name}: no row has both a latitude and a longitude")
        self._log.warnings.warn()
        if self._halves:
            warnings.warn(f"{self._halves:,} fixes lack a latitude or a longitude, so they are not used", stacklevel=1)
        if self._untimed:
            warnings.warn(f"{self._untimed:,} fixes have no time, so they are copied unfiltered", stacklevel=1)
        if self._long_gap:
            cause = f"the times are taken for seconds, which puts the fixes {self._long_gap:g} s apart"
            warnings.warn(f"{cause}. Give --time-unit ms if they are milliseconds, or s if not", stacklevel=1)
        if self._zeros:
            warnings.warn(f"{self._zeros:,} fixes are exactly 0, 0, which is taken as no fix", stacklevel=1)


def on_earth(run: Run, rows: LogRows, **others: np.ndarray) -> Iterator[Column]:
    """Columns for the beliefs, and `others`. A row with no time or no fix so far keeps its own fix and no more."""
    latitude, longitude, bearing = roll_back(rows["anchor"], run.mean[:, :2])
    known = ~np.isnan(latitude + rows.get("time", 0.0))
    yield "latitude", np.where(known, latitude.round(9), rows["fix"][:, 0])
    yield "longitude", np.where(known, longitude.round(9), rows["fix"][:, 1])
    x, y = run.mean[:, 2:].T
    variances = np.diagonal(run.cov, axis1=1, axis2=2).T
    columns = {
        "speed": np.hypot(x, y),
        "course": (np.degrees(np.arctan2(x, y)) + bearing).round(4) % 360,
        "position_std": np.sqrt((variances[0] + variances[1]) / 2),
        "speed_std": np.sqrt((variances[2] + variances[3]) / 2),
    }
    yield from ((name, np.where(known, values.round(4), np.nan)) for name, values in (columns | others).items())
