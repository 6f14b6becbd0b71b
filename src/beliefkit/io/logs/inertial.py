"""A log of a gyro, an accelerometer and perhaps a magnetometer, as steps of the IMU model."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.io.logs.columns import Columns, RowReader
from beliefkit.io.logs.log import Log
from beliefkit.io.logs.rows import LogRows, running, starts_of
from beliefkit.io.tables.delimited import Wanted
from beliefkit.io.tables.table import TextTable, listing
from beliefkit.models import imu
from beliefkit.models.imu import alignment
from beliefkit.models.imu.calibration import Calibration, calibrate
from beliefkit.models.imu.samples import HISTORY, later_steps

# How a column's name may spell each unit.
_GYRO_UNITS = {
    "mdps": ("mdps", "mdeg/s"),
    "rad/s": ("rad/s", "rad/sec", "rads", "rad", "radps"),
    "deg/s": ("deg/s", "deg/sec", "degs", "deg", "dps", "°/s"),
}
_ACCEL_UNITS = {"m/s2": ("m/s2", "m/s^2", "m/s/s", "mps2", "ms2"), "mg": ("mg",), "g": ("g",)}
_MAG_UNITS = ("uT", "µT", "nT", "mT", "T", "tesla", "gauss", "mgauss", "G", "mG", "Gs", "Ga", "a.u.")
# What each sensor's columns are called, and the units that may follow.
_NAMES = {
    "gyro": (("gyro", "gyr", "gyroscope", "g", "w", "angular velocity"), sum(_GYRO_UNITS.values(), ())),
    "accel": (("accel", "acc", "accelerometer", "a", "linear acceleration"), sum(_ACCEL_UNITS.values(), ())),
    "mag": (("mag", "magn", "magnetometer", "m", "magnetic field", "compass", "b", "h"), _MAG_UNITS),
}
_MAG_LIKE = re.compile(r"(?i)mag(?!nitude)(?<!imag)|compass|flux|gauss|tesla|(?<![a-z])[uµμn]T(?![a-z])")
_ALIASES = {
    f"{sensor}_{axis}": [
        f"{stem}{gap}{axis} {unit}".strip()
        for unit in ("", *units, "raw", "LSB", "counts")
        for stem in stems
        for gap in ("_", "")
    ]
    for sensor, (stems, units) in _NAMES.items()
    for axis in "xyz"
}
_INERTIAL, _MAG = list(_ALIASES)[:6], list(_ALIASES)[6:]


class InertialReader(RowReader):
    """Adds `samples`, nine numbers for each row, in the log's own units. `units` has those that it names."""

    def __init__(self, changes: dict[str, Any]) -> None:
        given = changes.get("observation")
        if given is not None and len(given) not in (6, 9):
            raise ModelError("observation: expected x, y and z of the gyro, the accelerometer and perhaps the mag")
        self._mag: list[str] = _MAG if given is None else given[6:]
        self._named = given is not None
        self._found: dict[str, str] = {}
        self.units: dict[str, str | None] = {}
        columns = Columns(aliases=_ALIASES).changed(changes | {"observation": (given or _INERTIAL)[:6]})
        if columns.inputs:
            raise ModelError("input: the imu preset takes none. Name its columns with --observation")
        super().__init__(imu.model(), columns, derived=list(imu.model().inputs - {"dt"}))
        self.clock.seconds = True

    @property
    def optional(self) -> Wanted:
        return [self._spellings(name) for name in self._mag]

    @property
    def columns_by_sensor(self) -> dict[Any, list[str]]:
        return {None: [*self.reading_columns, *self._mag]}

    def read(self, table: TextTable) -> LogRows:
        rows = super().read(table)
        if not self.units:
            self._read_header(table)
        mag = self._numbers(table, self._mag) if self._mag else np.full((len(table), 3), np.nan)
        samples = np.hstack([rows["reading"][:, 0], mag])
        for name, values in zip([*self.reading_columns, *self._mag], samples.T, strict=False):
            table.refuse(np.abs(values) > 1e12, self._column(table, name), "which no sensor reads. Leave it blank")
        return LogRows(rows, samples=samples)

    def _column(self, table: TextTable, name: str) -> str:
        """Found once, since there are hundreds of spellings to try."""
        if name not in self._found:
            self._found[name] = super()._column(table, name)
        return self._found[name]

    def _read_header(self, table: TextTable) -> None:
        gyro, accel = (self._column(table, name) for name in self.reading_columns[::3])
        standard = "rad/s" if self.recorded and not self._named else None
        self.units = {"gyro": _unit_in(gyro, _GYRO_UNITS) or standard, "accel": _unit_in(accel, _ACCEL_UNITS)}
        if self._named or sum(bool(table.find(*names)) for names in self.optional) > 1:  # One may be "Hz" or "by".
            return
        self._mag = []
        if len(unused := list(filter(_MAG_LIKE.search, table.columns))) >= 3:
            advice = "To use them, give --observation the nine columns of the gyro, accelerometer and magnetometer"
            warnings.warn(
                f"{table.source}: {listing(unused)} look like a magnetometer's, but are unused. {advice}", stacklevel=1
            )


def _unit_in(column: str, units: dict[str, tuple[str, ...]]) -> str | None:
    """The unit that a column's name ends in."""
    name = column.lower().replace("²", "2").rstrip(" )]")
    for unit, spellings in units.items():
        if any(re.search(r"[\W_]" + re.escape(each).replace("/", "[/_ ]") + "$", name) for each in spellings):
            return unit
    return None


class InertialSteps:
    """Makes the model's readings and inputs block by block, the same wherever the blocks are cut.

    Attributes:
        history: The last seconds of each track's rows, with what was `known` of its attitude after each.
        calibrations: Each track's, from the rows that were at hand when it started.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self.history: dict[int, LogRows] = {}
        self.calibrations: dict[int, Calibration] = {}

    def timed(self, rows: LogRows) -> LogRows:
        """The rows with their `seconds`, and nothing `known` so far."""
        order, seconds, memory = rows.by_track(), np.empty(rows.size), self._log.memory
        tracks = rows["track"][order]
        if "time" in rows:
            seconds[order] = rows["time"][order] / self._log.reader.clock.per_second
        else:
            first = np.nan_to_num(memory.of("seconds", tracks)[tracks])
            gaps = rows["input dt"][order, 0] if "input dt" in rows else np.full(rows.size, self._log.reader.columns.dt)
            seconds[order] = running(np.add, tracks, np.nan_to_num(gaps), first)
        # A time that goes back is refused, with its line, when its row is filtered.
        seconds[order] = running(np.fmax, tracks, seconds[order], memory.of("seconds", tracks)[tracks])
        memory.carry("seconds", tracks, seconds[order])
        return LogRows(rows, seconds=seconds, known=np.full(rows.size, alignment.NOTHING))

    def prepared(self, rows: LogRows, scales: np.ndarray) -> LogRows:
        """The rows with their readings and inputs. `scales` takes each of the nine numbers to SI units.

        A row is `early` if it makes an alignment which has not yet seen all the seconds after it.
        """
        parts, places = [], []
        for track, own in by_track(rows):
            both = self.with_history(track, rows.take(own))
            seconds, samples, first = both["seconds"], both["samples"] * scales, both.size - len(own)
            if not first:
                self.calibrations[track] = calibrate(seconds, samples)
            known = both["known"][max(first - 1, 0)]
            inputs, known = later_steps(seconds, samples, self.calibrations[track], first, known)
            early = (inputs["alignment"][:, -1] > 0) & (seconds[first:] + alignment.SECONDS > seconds[-1])
            part = LogRows(reading=inputs.pop("observations")[:, None], known=known, early=early)
            part.update({f"input {name}": values.reshape(len(own), -1) for name, values in inputs.items()})
            parts.append(part)
            places.append(own)
        return LogRows(rows | LogRows.join(parts).take(np.argsort(np.concatenate(places))))

    def remember(self, rows: LogRows) -> None:
        """Make these prepared rows part of the history."""
        for track, own in by_track(rows):
            both = self.with_history(track, rows.take(own))
            self.history[track] = both.take(both["seconds"] >= both["seconds"][-1] - HISTORY)

    def with_history(self, track: int, rows: LogRows) -> LogRows:
        """One track's history, and then these rows of it."""
        own = LogRows({name: rows[name] for name in ("line", "seconds", "samples", "known")})
        return LogRows.join([self.history[track], own]) if track in self.history else own


def by_track(rows: LogRows) -> Iterator[tuple[int, np.ndarray]]:
    """Each track's number, and the places of its rows."""
    order = np.arange(rows.size)[rows.by_track()]
    for places in np.split(order, starts_of(rows["track"][order])[1:]):
        yield int(rows["track"][places[0]]), places
