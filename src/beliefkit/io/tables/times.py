"""Columns of times: plain numbers, or dates and times of day in their common spellings."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from beliefkit.errors import ModelError
from beliefkit.io.tables.table import TextTable, matching

UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}

# The shape of a date, and its format. "{}" stands for day and month in an order that the shape does not tell.
_DATES = {
    r"\d{4}([-/.])\d\d?\1\d\d?": r"%Y\1%m\1%d",
    r"\d{4}-\d{3}": "%Y-%j",
    r"\d{8}": "%Y%m%d",
    r"\d\d?\.\d\d?\.\d{4}": "%d.%m.%Y",
    r"\d\d?\.\d\d?\.\d\d": "%d.%m.%y",
    r"\d\d?([-/])\d\d?\1\d{4}": r"{}\1{}\1%Y",
    r"\d\d?/\d\d?/\d\d": "{}/{}/%y",
    r"\d\d?([- /])[A-Za-z]{3,9}\1\d{4}": r"%d\1%B\1%Y",
    r"\d\d?-[A-Za-z]{3}-\d\d": "%d-%B-%y",
    r"[A-Za-z]{3,9} \d\d?(,?) \d{4}": r"%B %d\1 %Y",
    "": "",
}
_TIME = (
    r"(?:(?P<gap>T|_|,? +|^)(?:(?P<packed>\d{6}(?:\.\d+)?)|\d\d?:\d\d(?P<seconds>:\d\d(?:\.\d+)?)?)"
    r"(?P<half> ?[AaPp][Mm])?(?: ?(?P<zone>Z|[-+]\d\d(?::?\d\d)?))?)?"
)
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_ANY_DAY = "1970-01-01 "
_DAY, _HOUR = 86400e6, 3600e6

_TIME_NAMES = ("time", "timestamp", "datetime", "date time", "utc")
_DAY_NAMES = ("date", "date utc", "utc date", "local date", "gps date")
_HOUR_NAMES = ("clock", "hour", "time of day", "local time", "utc time", "gps time")
_UNIT_WORDS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "[u\N{GREEK SMALL LETTER MU}\N{MICRO SIGN}]s|usecs?|micros|microseconds?",
    "ns": "ns|nsecs?|nanos|nanoseconds?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
    "d": "days?",
}


@dataclass
class Clock:
    """Reads the times of one log, block by block, as ticks: the numbers as written, or microseconds since 1970.

    Attributes:
        format: A strftime format for dates, where their shape does not tell it.
        unit: What a time that is a plain number counts, as a key of `UNITS`. Without it, `dt` is in the same unit.
        kind: "number", "time of day", "date" or "date with a zone", once a time has been seen.
        order: The fields of day and month in dates such as 03/04/2024, once a date has settled it.
        seconds: Whether `dt` must be in seconds. Then a unit that is not given is the one in the column's name, or
            else ms, us or ns for numbers too large to be seconds since 1970.
        last: The last time of day, counted from the log's first midnight.
    """

    format: str | None = None
    unit: str | None = None
    kind: str | None = None
    order: str | None = None
    seconds: bool = False
    last: float | None = None

    def __post_init__(self) -> None:
        if self.unit not in (None, *UNITS):
            raise ModelError(f"time_unit: expected one of {', '.join(UNITS)}, not {self.unit!r}")

    @property
    def per_second(self) -> float:
        """The number of ticks in one unit of `dt`."""
        ticks = 1 / UNITS[self.unit or "s"] if self.kind in (None, "number") else 1e6
        return ticks if ticks < 1 else float(round(ticks))  # 1 / 1e-9 is not 1e9.

    def read(self, table: TextTable, column: str | Sequence[str]) -> np.ndarray:
        """The ticks in a column, or in a column of dates and one of times of day; NaN where blank."""
        name, *others = [column] if isinstance(column, str) else column
        raw = table.raw(name)
        if raw.dtype.is_temporal() and not others:
            return self._typed(table, name, raw)
        if self.kind != "number":
            text = table.text(name)
            for other in others:
                text = text.str.strip_suffix(" 00:00:00.000000") if raw.dtype == pl.Datetime else text
                text = text + " " + table.text(other)
            if text.null_count() == len(text):
                return np.full(len(text), np.nan)
            if self.kind or self.format or not _NUMBER.fullmatch(text.drop_nulls()[0]):
                ticks = self._dates(table, name, text)
                return self._past_midnight(ticks) if self.kind == "time of day" else ticks
            if re.search(r"(\b|_)date", name, re.IGNORECASE) and not self.unit:
                advice = 'For a spreadsheet\'s day numbers set the time unit to "d"; for 20240131, the time format'
                table.refuse(text.is_not_null(), name, f"a number and not a date. {advice} to %Y%m%d")
            self.kind = "number"
        ticks = table.numbers(name)
        if self.seconds and not self.unit:
            size = np.searchsorted([1e11, 1e14, 1e17], np.fmax.reduce(ticks, initial=0))
            self.unit = unit_in(name) or ("s", "ms", "us", "ns")[size]
        return ticks

    def _typed(self, table: TextTable, name: str, raw: pl.Series) -> np.ndarray:
        """Times whose type says what they are, so that no format or unit applies."""
        if raw.dtype == pl.Duration:
            nanoseconds = raw.dt.total_nanoseconds()
            kind, ticks, self.unit = "number", nanoseconds // 10**9 + nanoseconds % 10**9 / 1e9, "s"
        elif raw.dtype == pl.Time:
            kind, ticks = "time of day", raw.cast(pl.Int64) // 1000
        else:
            kind, ticks = "date with a zone" if getattr(raw.dtype, "time_zone", None) else "date", raw.dt.epoch("us")
        if self.kind not in (None, kind):
            table.fail(0, f"{name} is a {kind}, but each earlier time is a {self.kind}")
        self.kind, values = kind, ticks.cast(pl.Float64).to_numpy()
        return self._past_midnight(values) if kind == "time of day" and ticks.count() else values

    def find(self, table: TextTable, taken: Collection[str], needed: bool) -> list[str]:
        """The time's column, or those of a date and a time of day, among the columns that are not `taken`."""
        free = [name for name in table.columns if name and name not in taken]
        plain = [re.sub(r"(?i)[\W_]+(s|secs?|seconds|utc|gmt|local|iso)\W*$", "", name) for name in free]
        places = matching(free, _TIME_NAMES) or matching(plain, [*_TIME_NAMES, "date", "t"])
        found = [free[place] for place in places[:1]]
        if not found and self.seconds:
            names = ("seconds", "epoch", "unix time", "gps time", "millis")
            found = [free[place] for place in matching(free, names)][:1]
            found = found or [name for name in free if re.match(r"(?i)t(ime(stamp)?)?[\W_]", name) and unit_in(name)]
        firsts = {name: _first(table, name) for name in free if free.count(name) == 1}
        shapes = {name: shape for name, cell in firsts.items() if (shape := _format_of(cell)) and not cell.isdigit()}
        days = [name for name in shapes if ":" not in firsts[name] and "%H" not in shapes[name]]
        hours = [name for name, shape in shapes.items() if _kind_of(shape) == "time of day" and ":" in firsts[name]]
        if not found and needed:
            found = [name for name in shapes if name not in days and name not in hours] or hours or days
        if len(found) != 1:
            return []
        if found[0] in hours:
            return [free[place] for place in matching(free, _DAY_NAMES) if free[place] not in hours] + found
        return found + [hours[place] for place in matching(hours, _HOUR_NAMES)] if found[0] in days else found

    def _past_midnight(self, ticks: np.ndarray) -> np.ndarray:
        """Count a day wherever the time of day crosses midnight within an hour."""
        ticks, known = ticks.copy(), ~np.isnan(ticks)
        last = ticks[known][0] if self.last is None else self.last
        jumps = np.diff(ticks[known], prepend=last % _DAY)
        ticks[known] += _DAY * (last // _DAY - np.cumsum(np.sign(jumps) * (np.abs(jumps) >= _DAY - _HOUR)))
        self.last = float(ticks[known][-1])
        return ticks

    def _dates(self, table: TextTable, name: str, text: pl.Series) -> np.ndarray:
        """Parse by the shape of the first cell not yet read, until none is left."""
        ticks = pl.Series([], dtype=pl.Int64).extend_constant(None, len(text))
        while len(unread := (ticks.is_null() & text.is_not_null()).arg_true()):
            row = unread[0]
            cell = text[row]
            if not self.format and re.search(r"(:\d\d,\d|(UTC|GMT|z)$)", cell):
                text = text.str.replace(r"(:\d\d),(\d)", "$1.$2").str.replace(r" ?(UTC|GMT|z)$", "Z")
            pattern = self.format or _format_of(text[row])
            if pattern and "{}" in pattern:
                pattern = pattern.format(*self._day_and_month(table, row, text, pattern))
            found = _parse(text, pattern) if pattern else ticks
            if not pattern or found[row] is None:
                usual = "read as a time such as 2024-01-31 14:30:00"
                advice = f"fit the format {self.format}" if self.format else usual
                table.fail(row, f"{name} is {cell[:60]!r}, which does not {advice}")
            kind = _kind_of(pattern)
            if self.kind not in (None, kind):
                table.fail(row, f"{name} is {cell!r}, a {kind}, but each earlier time is a {self.kind}")
            self.kind, ticks = kind, ticks.fill_null(found)
        return ticks.cast(pl.Float64).to_numpy()

    def _day_and_month(self, table: TextTable, row: int, text: pl.Series, pattern: str) -> list[str]:
        if self.order is None:
            day_first, month_first = (_parse(text, pattern.format(*order)) for order in (("%d", "%m"), ("%m", "%d")))
            if day_first.null_count() == month_first.null_count() and day_first[row] is not None:
                formats = f"{pattern.format('%d', '%m')!r} or {pattern.format('%m', '%d')!r}".replace("%.f", "")
                cure = f"Set the time format to {formats}, or write the dates in ISO 8601"
                table.fail(row, f"{text[row]!r} may have the day or the month first. {cure}")
            self.order = "%d %m" if day_first.null_count() < month_first.null_count() else "%m %d"
        return self.order.split()

    def show(self, ticks: np.ndarray) -> pl.Series:
        """Ticks as text: numbers as they are, and dates in ISO 8601, in UTC if they had a zone."""
        series = pl.Series(ticks, nan_to_null=True)
        if self.kind in (None, "number"):
            whole = series.cast(pl.Int64, strict=False)
            if whole.eq_missing(series).all():
                return whole
            return series.cast(pl.String).str.strip_suffix(".0")
        pattern = {"time of day": "%T%.f", "date": "%FT%T%.f"}.get(self.kind, "%FT%T%.fZ")
        return series.round().cast(pl.Int64).cast(pl.Datetime("us")).dt.to_string(pattern)


def read_dates(table: TextTable, column: str | Sequence[str], format: str | None = None) -> np.ndarray:
    """A column of dates as `datetime64[us]`, in UTC where they have a zone; NaT where blank."""
    clock = Clock(format)
    ticks = clock.read(table, column)
    if clock.kind in ("number", "time of day"):
        table.fail(int(np.isfinite(ticks).argmax()), f"{column} is a {clock.kind}, not a date such as 2024-01-31 14:30")
    return pl.Series(ticks, nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("us")).to_numpy()


def unit_in(column: str) -> str | None:
    """The unit of time with which a column's name ends, as in "time_ms" or "Time (s)"."""
    word = re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).strip(" )]").lower())[-1]
    return next((unit for unit, words in _UNIT_WORDS.items() if re.fullmatch(words, word)), None)


def _first(table: TextTable, column: str) -> str:
    """A column's first cell that is not blank, less the endings that `_format_of` does not know."""
    text = str(next(iter(table.raw(column).drop_nulls().head(1)), ""))
    return re.sub(r"(,\d+)? ?(UTC|GMT|z)?$", "", text.strip()[:60])


def _format_of(cell: str) -> str | None:
    for shape, pattern in _DATES.items():
        if match := re.fullmatch(shape + _TIME, cell):
            pattern = match.expand(pattern)
            if match["gap"] is not None:
                pattern += re.sub(" +", " ", match["gap"]) + ("%I" if match["half"] else "%H")
                pattern += "%M%S%.f" if match["packed"] else ":%M:%S%.f" if match["seconds"] else ":%M"
            return pattern + (" %p" if match["half"] else "") + (" %#z" if match["zone"] else "")
    return None


def _kind_of(pattern: str) -> str:
    if not re.search("%[YyFDsc+]", pattern):
        return "time of day"
    return "date with a zone" if re.search("%[#:]*z", pattern) else "date"


def _parse(text: pl.Series, pattern: str) -> pl.Series:
    """Microseconds since 1970, or since midnight; null where a cell does not fit."""
    if _kind_of(pattern) == "time of day":
        text, pattern = _ANY_DAY + text, "%F " + pattern
    pattern = re.sub(r"%S(\.%f|%\.f)?", "%S%.f", pattern)  # Python's ".%f" would count nanoseconds here.
    try:
        return text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False).dt.epoch("us")
    except pl.exceptions.PolarsError:
        raise ModelError(f"time_format: {pattern!r} is not a whole strftime format, such as %d/%m/%Y %H:%M") from None
