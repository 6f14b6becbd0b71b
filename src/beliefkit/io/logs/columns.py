"""Which columns of a log hold what, and the reading of a table's rows by them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import cycle
from typing import Any

import numpy as np
import polars as pl

from beliefkit.errors import FormatError, ModelError
from beliefkit.io.logs.rows import LogRows
from beliefkit.io.tables.delimited import Wanted
from beliefkit.io.tables.request import Request
from beliefkit.io.tables.table import TextTable, listing
from beliefkit.io.tables.times import Clock
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model

ColumnNames = str | int | Sequence[str | int]

MOST_TRACKS = 1_000_000
_TRACK_NAMES = re.compile(r"(?i)((track|vehicle|device|object|target|trip)[\W_]*(id)?|id|mmsi|icao24)")


def _names(key: str, value: object) -> list[str]:
    """One or more column names. Whole numbers are places in a file that has no header."""
    names = list(value) if isinstance(value, list | tuple) else [value]
    if not names or not all(isinstance(name, str | int) and not isinstance(name, bool) and name for name in names):
        raise ModelError(f"{key}: expected a column's name or a list of names, not {value!r}")
    return [str(name) for name in names]


@dataclass(frozen=True)
class Columns:
    """The columns of a log. What is left out goes by its own name: "observation", "action", an input or a sensor.

    Attributes:
        observation: The columns of a reading, or a mapping from each sensor's name to its columns.
        time: A column of times, or one of dates and one of times of day. By default "time" or the like, if it is there.
        action: The columns of the action that led to the row's reading.
        hold_action: Instead, an action starts at its row and lasts until the next one given. It is zero before that.
        sensor: The column that names each row's sensor. Without it, every sensor whose cells are filled reads.
        track: The column that names each row's track.
        inputs: A mapping from an input of the model to its columns.
        dt: The rows are this far apart, whatever any column says.
        time_format: A strftime format, for dates whose shape does not tell it.
        time_unit: What a time that is a plain number counts, such as "ms", for `dt` to be in seconds.
        window: A row may come this long after rows with later times.
        decimal: The decimal mark, where numbers such as 1.234 leave it open.
        topics: In a recording, the topics in which to look for the usual columns, and for a field named on its own.
        aliases: Other names to look for where a column is not there.
    """

    observation: ColumnNames | Mapping[Any, ColumnNames] | None = None
    time: ColumnNames | None = None
    action: ColumnNames | None = None
    hold_action: bool = False
    sensor: ColumnNames | None = None
    track: ColumnNames | None = None
    inputs: Mapping[str, ColumnNames] = field(default_factory=dict)
    dt: float | None = None
    time_format: str | None = None
    time_unit: str | None = None
    window: float = 0.0
    decimal: str | None = None
    topics: ColumnNames | None = None
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def changed(self, changes: Mapping[str, Any]) -> "Columns":
        """These columns, but for the changes that are not None."""
        kinds: dict[str, Any] = {"hold_action": bool, "inputs": Mapping, "time_format": str, "time_unit": str}
        known = [entry.name for entry in fields(self) if entry.name != "aliases"]
        changes = {key: value for key, value in changes.items() if value is not None}
        for key, value in changes.items():
            if key not in known:
                raise ModelError(f"{key}: is none of {listing(known)}")
            if not isinstance(value, kinds.get(key, object)) or (key == "decimal" and value not in (".", ",")):
                raise ModelError(f"{key}: cannot be {value!r}")
            if key in ("dt", "window") and not (
                isinstance(value, int | float | np.integer | np.floating) and 0 <= value < np.inf
            ):
                raise ModelError(f"{key}: expected a length of time, 0 or more, not {value!r}")
        return replace(replace(self, **changes), inputs={**self.inputs, **changes.get("inputs", {})})


class RowReader:
    """Reads the tables of one log into `LogRows` for one model. `derived` inputs come from no column.

    Attributes:
        observations, actions: A discrete model's labels; otherwise empty.
        sensors: The sensors' names; empty for a model with one unnamed sensor.
        tracks: The number of each track by name, in order of appearance.
        time_columns: The time's column, or those of a date and a time of day, once they are known.
        likely_track: A column that seems to name tracks, though it was not given as the track column.
        untimed: Whether a row may lack its time.
        recorded: Whether the log is a ULog, MCAP file or bag, whose usual topics have standard units.
    """

    def __init__(
        self, model: Model | DiscreteModel, columns: Columns, untimed: bool = False, derived: Sequence[str] = ()
    ) -> None:
        self.model, self.columns, self.untimed = model, columns, untimed
        self.discrete = isinstance(model, DiscreteModel)
        if isinstance(model, DiscreteModel):
            self.observations, self.actions, self.sensors, self._functions = model.observations, model.actions, [], []
        else:
            self.observations = self.actions = ()
            self.sensors = [name for name in model.sensors if name is not None]
            self._functions = [function for part in model.parts for function in part.functions]
        self.clock = Clock(columns.time_format, columns.time_unit)
        self.tracks: dict[str, int] = {}
        self.tracked = columns.track is not None
        self._track = None if columns.track is None else _names("track", columns.track)[0]
        self._readings = self._reading_columns()
        shared = len(self._readings) < len(self.sensors)
        self._sensor = _names("sensor", columns.sensor or "sensor")[0] if columns.sensor or shared else None
        if self._sensor and not self.sensors:
            raise ModelError("sensor: the model has no named sensors for this column to choose from")
        takes_action = self.actions if self.discrete else self.takes("action", True)
        if columns.action is not None and not takes_action:
            raise ModelError("action: the model takes none")
        if columns.hold_action and (self.discrete or not takes_action):
            raise ModelError("hold_action: goes only with a model whose action is a number or a vector")
        has_action = columns.action or "action" in model.inputs
        self._action = _names("action", columns.action or "action") if has_action else []
        if unknown := [name for name in columns.inputs if not self.takes(name, True)]:
            raise ModelError(f"inputs: the model has no input called {unknown[0]!r}")
        needed = {name: name for name in sorted(set(model.inputs) - {"action", "dt", "t", *derived})}
        self._inputs = {name: _names(name, value) for name, value in {**needed, **columns.inputs}.items()}
        self.time_columns = [] if columns.time is None or columns.dt is not None else _names("time", columns.time)
        self.likely_track: str | None = None
        self.recorded = False
        self._derived, self._started = derived, False

    def takes(self, name: str, offered: bool) -> bool:
        """Whether the model needs an input, or has a default for it that gives way when the log offers it."""
        return name in self.model.inputs or (offered and any(name in function.accepts for function in self._functions))

    def _reading_columns(self) -> list[list[str]]:
        given = self.columns.observation
        if given is None and len(self.sensors) > 1 and not self.columns.sensor:
            given = {name: name for name in self.sensors}
        if not isinstance(given, Mapping):
            return [_names("observation", given or "observation")]
        if set(given) != set(self.sensors):
            raise ModelError(f"observation: has columns for {list(given)}, but the model's sensors are {self.sensors}")
        return [_names(f"observation[{name!r}]", given[name]) for name in self.sensors]

    @property
    def reading_columns(self) -> list[str]:
        return [name for names in self._readings for name in names]

    @property
    def columns_by_sensor(self) -> dict[Any, list[str]]:
        """The columns of each sensor's reading. A lone sensor's name is None."""
        return dict(zip(self.sensors or [None], cycle(self._readings)))

    def _used(self) -> list[str]:
        inputs = [name for names in self._inputs.values() for name in names]
        return [*self.reading_columns, *self._action, *inputs, *filter(None, (self._sensor, self._track))]

    def _spellings(self, name: str) -> list[str]:
        return list(dict.fromkeys([name, *{"action": ["u"], **self.columns.aliases}.get(name, ())]))

    @property
    def wanted(self) -> Wanted:
        """What the header must hold."""
        spellings = map(self._spellings, [*self._used(), *self.time_columns])
        return [names if len(names) > 1 else names[0] for names in spellings]

    @property
    def optional(self) -> Wanted:
        """The columns that are taken if the log has them."""
        names = self._optional_inputs() - {"observation", "dt", "t", *self._derived, *self._inputs}
        return [self._spellings(name) for name in sorted(names - {"action"} if self._action else names)]

    def _optional_inputs(self) -> set[str]:
        return {name for function in self._functions for name in function.parameters().values()}

    @property
    def request(self) -> Request:
        """What to take from a log that is not read whole."""
        time, topics = self.columns.time, self.columns.topics
        labels = [*(self.reading_columns if self.observations else ()), *(self._action if self.discrete else ())]
        return Request(
            needed=[self._spellings(name) for name in dict.fromkeys(self._used())],
            optional=[[names] if isinstance(names, str) else names for names in self.optional],
            time=[] if time is None else _names("time", time),
            keys=list(filter(None, (self._sensor, self._track))),
            labels=[spelling for name in labels for spelling in self._spellings(name)],
            topics=[] if topics is None else _names("topics", topics),
        )

    def read(self, table: TextTable) -> LogRows:
        table.marks.update(self.columns.decimal or ())
        rows = LogRows(line=table.lines, track=self._track_numbers(table))
        if not self._started:
            self._find_others(table)
            self._started = True
        if self.time_columns:
            rows["time"] = self.clock.read(table, self.time_columns)
            if not self.untimed:
                table.refuse(np.isnan(rows["time"]), self.time_columns[0], "but every row needs a time")
        if self.observations:
            rows["reading"] = self._labels(table, self._readings[0], self.observations)[:, None, None]
        else:
            rows["reading"] = np.full((len(table), len(self._readings), max(map(len, self._readings))), np.nan)
            for place, names in enumerate(self._readings):
                rows["reading"][:, place, : len(names)] = self._numbers(table, names)
        if self._sensor:
            rows["sensor"] = chosen = table.labels(self._sensor, self.sensors)
            seen = ~np.isnan(rows["reading"]).all(axis=(1, 2))
            table.refuse(seen & (chosen < 0), self._sensor, "so the row's reading has no sensor")
            if len(self._readings) > 1:
                rows["reading"] = rows["reading"][np.arange(len(table)), chosen][:, None]
        if self._action and self.discrete:
            rows["action"] = self._labels(table, self._action, self.actions)
        elif self._action:
            rows["action"] = self._numbers(table, self._action)
        rows.update({f"input {name}": self._numbers(table, names) for name, names in self._inputs.items()})
        return rows

    def _find_others(self, table: TextTable) -> None:
        """Take up the columns that need not be there: the time, and inputs for which the model has a default."""
        taken = {self._column(table, name) for name in (*self._used(), *self.time_columns)}
        free = [name for name in table.columns if name not in taken and table.columns.count(name) == 1]
        optional = self._optional_inputs()
        if "action" in optional and not self._action and (column := table.find("action", "u")) and column in free:
            self._action = [column]
        for name in sorted(optional & set(free) - {"action", "observation", "dt", "t", *self._derived}):
            self._inputs.setdefault(name, [name])
        if self.columns.dt is None and not self.time_columns:
            self._find_time(table, taken)
        if self._track or self._inputs:
            return
        for name in filter(_TRACK_NAMES.fullmatch, free):
            cells = table.text(name)
            if 1 < cells.n_unique() <= len(cells) / 4 and not cells.str.contains(r"^\d*[.,]\d+$").any():
                self.likely_track = name

    def _find_time(self, table: TextTable, taken: set[str]) -> None:
        needed = {"dt", "t"} & set(self.model.inputs) - set(self._inputs)
        self.time_columns = self.clock.find(table, taken, bool(needed))
        if self.time_columns:
            return
        if self.takes("dt", True) and not self.untimed and (column := table.find("dt")) and column not in taken:
            self._inputs.setdefault("dt", [column])
        elif needed:
            raise FormatError(
                f"{table.source}: the model needs each row's time, but none of the columns {listing(table.columns)} "
                "is called 'time'. Name its column (--time, time=), or give the time between rows (--dt, dt=)"
            )

    def _column(self, table: TextTable, name: str) -> str:
        return table.find(*self._spellings(name)) or name

    def _numbers(self, table: TextTable, names: Sequence[str]) -> np.ndarray:
        return np.column_stack([table.numbers(self._column(table, name)) for name in names])

    def _labels(self, table: TextTable, names: Sequence[str], known: Sequence[object]) -> np.ndarray:
        if len(names) > 1:
            raise ModelError(f"columns: a discrete observation or action is one column, not {names}")
        indices = table.labels(self._column(table, names[0]), known)
        return np.where(indices < 0, np.nan, indices)

    def follow_tracks(self, column: str) -> None:
        """Take tracks from this column, unless one was named."""
        self._track, self.tracked = self._track or column, True

    def _track_numbers(self, table: TextTable) -> np.ndarray:
        if self.tracks and ("" in self.tracks) != (self._track is None):
            raise ModelError("track: a log must have tracks if, and only if, the one that it resumes had them")
        if self._track is None:
            return np.full(len(table), self.tracks.setdefault("", len(self.tracks)))
        names = table.text(self._track).str.normalize("NFC")
        table.refuse(names.is_null(), self._track, "but every row needs a track")
        seen = names.unique(maintain_order=True)
        numbers = [self.tracks.setdefault(name, len(self.tracks)) for name in seen]
        if len(self.tracks) > MOST_TRACKS:
            table.fail(0, f"a log may hold at most {MOST_TRACKS:,} tracks. Is {self._track!r} the right column?")
        return names.replace_strict(seen, numbers, return_dtype=pl.Int64).to_numpy()
