"""The fixes in NMEA 0183 sentences, read as a stream. Sentences that carry one time make one row."""

import math
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, time
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from beliefkit.errors import FormatError
from beliefkit.io.tables.request import reading
from beliefkit.io.tables.table import TextTable

COLUMNS = ("latitude", "longitude", "altitude", "speed", "course", "fix_std", "hdop", "satellites", "quality")
ANY_SENTENCE = re.compile(rb"\$(G[A-Z]{4},|[A-Z]{5},[^$*\r\n]{0,200}\*[0-9A-Fa-f]{2})")

# Sentences are found anywhere in a line, since loggers put stamps around them and receivers put binary between them.
_SENTENCE = re.compile(rb"\$([^$*\r\n]{5},[^$*\r\n]*)(?:\*([0-9A-Fa-f]{2}))?|(\r\n?|\n)")
_FIELDS = {"lat": "latitude", "lon": "longitude", "alt": "altitude", "cog": "course", "HDOP": "hdop"}
_FIELDS |= {"numSV": "satellites", "quality": "quality"}
_FEWEST_CELLS = {b"GGA": 14, b"RMC": 11, b"GLL": 6, b"GNS": 12, b"GST": 8, b"ZDA": 6}
_MOST_SENTENCE_BYTES = 1024  # The standard allows 82.
_KNOT = 1852 / 3600
_SECOND, _DAY = 10**6, 86400 * 10**6  # Times are in microseconds.
_LATE = 2 * _SECOND  # How far a second talker, or the sentence with the date, may lag.
_PAUSE = 60 * _SECOND  # After a longer gap the receiver may have been off for days.


def _after(clock: int, earlier: int) -> int:
    """How long a time of day is after another time, from -12 to 12 hours."""
    return (clock - earlier + _DAY // 2) % _DAY - _DAY // 2


@dataclass
class _Epoch:
    """What the receiver said of one time of day. `near` is a time since 1970 that is within hours of it."""

    line: int
    clock: int
    near: int | None = None
    values: dict[str, float] = field(default_factory=dict)


class _Receiver:
    """Gathers sentences into epochs, and gives them dates.

    Attributes:
        ready: The fixes to give out. Their `clock` counts from 1970 if the log is `dated`.
        dated: Whether the log has dates, once that is known.
        skipped: The first line and the count of what was left out, by cause.
    """

    def __init__(self, source: str) -> None:
        with reading(source, "NMEA"):
            import pynmeagps
        self._library, self._source = pynmeagps, source
        self.ready: list[_Epoch] = []
        self.dated: bool | None = None
        self.skipped: dict[str, tuple[int, int]] = {}
        self._epoch: _Epoch | None = None
        self._undated: list[_Epoch] = []
        self._line, self._last, self._checksums = 1, 0, False

    def feed(self, text: bytes) -> None:
        for body, checksum, line_end in _SENTENCE.findall(text):
            if line_end:
                self._line += 1
                continue
            try:
                sentence = self._parse(body, checksum)
            except (ValueError, self._library.NMEAParseError, self._library.NMEATypeError):
                self._skip("damaged sentences", self._line)
                continue
            if sentence:
                self._add(sentence)
        if self._undated and not 0 <= _after(self._undated[-1].clock, self._undated[0].clock) <= _LATE:
            self._stop_waiting()

    def finish(self) -> None:
        self._close()
        self._stop_waiting()

    def _skip(self, cause: str, line: int) -> None:
        first, count = self.skipped.get(cause, (line, 0))
        self.skipped[cause] = first, count + 1

    def _parse(self, body: bytes, checksum: bytes) -> Any:
        """None for a sentence of no use here. A receiver's sentence needs a checksum once another has had one."""
        cells = None if body.startswith(b"P") else _FEWEST_CELLS.get(body[2:5])  # "P" is a maker's own.
        if checksum:
            if int(checksum, 16) != int(self._library.calc_checksum(body.decode()), 16):
                raise ValueError("wrong checksum")
            self._checksums = True
        elif (cells or body.startswith(b"G")) and (self._checksums or body.count(b",") < (cells or 0)):
            raise ValueError("cut short")
        return cells and self._library.NMEAReader.parse(b"$%b*" % body, validate=self._library.VALNONE)

    def _add(self, sentence: Any) -> None:
        said, epoch = vars(sentence), self._epoch
        if not isinstance(moment := said.get("time"), time):
            if _has_fix(said):
                self._skip("fixes with no time", self._line)
            return
        clock = ((moment.hour * 60 + moment.minute) * 60 + moment.second) * _SECOND + moment.microsecond
        gap = _after(clock, epoch.clock) if epoch else _DAY
        if sentence.msgID == "ZDA":  # Its time is that of sending, and not a fix's.
            if epoch and epoch.near is None and abs(gap) <= _PAUSE:
                epoch.near = _since_1970(said, clock)
            return
        if -_LATE <= gap < 0:
            return self._skip("sentences older than the fix before them", self._line)
        if gap or not epoch:
            self._close()
            epoch = self._epoch = _Epoch(self._line, clock)
        if _has_fix(said):
            values = {column: said[name] for name, column in _FIELDS.items() if said.get(name, "") != ""}
            epoch.values = values | epoch.values
            epoch.near = _since_1970(said, clock) or epoch.near
            if said.get("spd", "") != "":
                epoch.values["speed"] = said["spd"] * _KNOT
        elif said.get("stdLat") and said.get("stdLong"):
            epoch.values["fix_std"] = math.hypot(said["stdLat"], said["stdLong"]) / math.sqrt(2)

    def _close(self) -> None:
        epoch, self._epoch = self._epoch, None
        if epoch is None:
            return
        if "latitude" not in epoch.values:
            return self._skip("times with no fix", epoch.line)
        if self.dated is False:
            return self.ready.append(epoch)
        if epoch.near is None and self.dated and not self._undated and abs(_after(epoch.clock, self._last)) <= _PAUSE:
            epoch.near = self._last
        self._undated.append(epoch)
        if epoch.near is not None:
            self.dated = True
            for waiting in self._undated:
                waiting.clock = self._last = epoch.near + _after(waiting.clock, epoch.near)
            self.ready += self._undated
            self._undated = []

    def _stop_waiting(self) -> None:
        """No date has come for these fixes, so each is taken to follow the one before within a day."""
        if self.dated:
            for epoch in self._undated:
                epoch.clock = self._last = self._last + (epoch.clock - self._last) % _DAY
        self.ready += self._undated
        self.dated, self._undated = bool(self.dated), []

    def table(self) -> TextTable:
        """The fixes that are ready, which are then forgotten."""
        fixes, self.ready = self.ready, []
        times = pl.Series("time", [fix.clock for fix in fixes]).cast(pl.Datetime("us", "UTC"))
        cells = pl.DataFrame([fix.values for fix in fixes], schema=dict.fromkeys(COLUMNS, pl.Float64))
        cells.insert_column(0, times if self.dated else times.dt.time())
        return TextTable(self._source, cells.columns, cells, np.array([fix.line for fix in fixes]))


def _has_fix(said: dict[str, Any]) -> bool:
    placed = all(isinstance(said.get(name), float) for name in ("lat", "lon")) and said.get("NS") and said.get("EW")
    void = said.get("status") == "V" or said.get("quality") == 0 or set(said.get("posMode", "")) == {"N"}
    return bool(placed) and not void


def _since_1970(said: dict[str, Any], clock: int) -> int | None:
    """A sentence's time, if it has a date."""
    try:
        day = said.get("date") or date(said["year"], said["month"], said["day"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return (day - date(1970, 1, 1)).days * _DAY + clock


def read_nmea(data: Iterable[bytes], source: str) -> Iterator[TextTable]:
    """Blocks of fixes, with `time` and the `COLUMNS`. A fix is given once the next has begun. There is at least one."""
    receiver, rest, found = _Receiver(source), b"", False
    interrupt: KeyboardInterrupt | None = None
    try:
        for block in chain(data, [b"\n\n"]):
            text = rest + block
            end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1), text.rfind(b"$") - 1) + 1
            receiver.feed(text[:end])
            rest = text[end:][:_MOST_SENTENCE_BYTES]
            if receiver.ready:
                found = True
                yield receiver.table()
    except KeyboardInterrupt as error:  # This is how a live receiver's log ends, so its last fix is still given.
        interrupt = error
    receiver.finish()
    if receiver.ready:
        found = True
        yield receiver.table()
    counts = (f"{cause} ({count:,}, the first on line {line})" for cause, (line, count) in receiver.skipped.items())
    left_out = "; ".join(counts)
    if not found and not interrupt:
        raise FormatError(f"{source}: no GGA, RMC, GLL or GNS sentence holds a fix{left_out and ': '}{left_out}")
    if left_out:
        warnings.warn(f"{source}: left out {left_out}", stacklevel=1)
    if interrupt:
        raise interrupt
