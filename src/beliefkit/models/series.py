"""The observations and inputs of a call, checked and laid out for kernels as (tracks, steps, numbers)."""

import math
import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs.checks import floats, is_masked_array, is_missing
from beliefkit.errors import ImpossibleObservation, ModelError
from beliefkit.jit.trace.tracer import CELL, NUMBERS, OBJECTS, OPTIONAL, TRUTHS, WHOLE
from beliefkit.models.actions import place_of

_KINDS = {"f": NUMBERS, "b": TRUTHS}


def is_scalar(value: Any) -> bool:
    """Whether a keyword holds one value for all steps."""
    return isinstance(value, str | Mapping) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def is_blank(observation: Any) -> bool:
    """Whether nothing at all was observed."""
    if is_scalar(observation):
        return is_missing(observation)
    return all(map(is_blank, observation))


def at_step(step: int | None, message: str) -> ModelError:
    return ModelError(message if step is None else f"step {step}: {message}", step)


def per_step(name: str, value: Any, steps: int) -> Any:
    """A keyword of a series as something with an entry for each step."""
    if is_scalar(value):
        return np.broadcast_to(np.asarray(value, None if isinstance(value, int | float) else object), steps)
    if len(value) != steps:
        raise ModelError(f"{name}: has {len(value)} entries for {steps} steps. Give one per step, or a scalar")
    return value.to_numpy() if hasattr(value, "to_numpy") else value


def series_of(observations: Any) -> Any:
    """The observations of a run, as a list or an array."""
    if type(observations) is list or (isinstance(observations, np.ndarray) and observations.ndim):
        return observations
    if is_scalar(observations) or isinstance(observations, set):
        raise ModelError("observations: expected a series, with an entry for each step. For one step use update")
    return observations.to_numpy() if hasattr(observations, "to_numpy") else list(observations)


def each_step(observations: Any, inputs: Mapping[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
    """The arguments of `run` as those of `update`: each step's observation and keywords."""
    observations = series_of(observations)
    same = {name: value for name, value in inputs.items() if is_scalar(value)}
    varying = {name: per_step(name, value, len(observations)) for name, value in inputs.items() if name not in same}
    return [
        (observation, same | {name: values[step] for name, values in varying.items()})
        for step, observation in enumerate(observations)
    ]


def elapses(dt: Any, predict_first: bool = True, step: int | None = None) -> np.ndarray:
    """Whether the state moves in each gap of a series, or in the one gap of `step`. It does in any time above 0."""
    gaps = floats("dt", dt)
    if gaps.ndim > 1:
        raise ModelError("dt: expected one number for each step")
    if not predict_first:
        gaps[:1] = 0
    if not (valid := (gaps >= 0) & (gaps < np.inf)).all():
        gap = gaps.flat[valid.argmin()]
        advice = ". Time cannot go back: put the steps in order" if gap < 0 else ""
        raise at_step(int(valid.argmin()) if gaps.ndim else step, f"dt: is {gap:g}; expected 0 or more{advice}")
    return gaps > 0


def _is_real(entry: Any) -> bool:
    return isinstance(entry, numbers.Real | np.bool_) and not (isinstance(entry, int) and abs(entry) > 1e308)


def _numeric(value: Any) -> np.ndarray | None:
    """A rectangular array of numbers with NaN for what is missing, or None if that is not what `value` is."""
    if type(value) is np.ndarray and value.dtype.kind == "f":
        return value
    if is_masked_array(value) and value.dtype.kind in "fiub":
        return np.ma.filled(value.astype(float), np.nan)
    if isinstance(value, list | tuple) and any(map(is_masked_array, value)):
        value = [_numeric(entry) for entry in value]
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    if array.dtype.kind == "m":
        return array / np.timedelta64(1, "s")
    if array.dtype == object:
        entries: list[Any] = [math.nan if is_missing(entry) else entry for entry in array.flat]
        entries = [entry.total_seconds() if hasattr(entry, "total_seconds") else entry for entry in entries]
        if all(map(_is_real, entries)):
            return np.array(entries, float).reshape(array.shape)
    return array if array.dtype.kind in "fiub" else None


def _rows(value: Any) -> list[np.ndarray | None] | None:
    """Each step's numbers, or None for a step that has none. None if some step has something else."""
    rows: list[np.ndarray | None] = []
    for entry in value:
        row = _numeric(entry)
        if row is None:
            return None
        rows.append(None if row.ndim == 0 and np.isnan(row) else row)
    return rows


def _contiguous(array: np.ndarray, *shape: int) -> np.ndarray:
    return np.ascontiguousarray(array, float).reshape(shape)


class Column(NamedTuple):
    """An input. An axis of length 1 serves every track or step."""

    values: np.ndarray
    shape: tuple[int, ...]
    kind: str

    @classmethod
    def of(cls, array: np.ndarray, axes: int) -> "Column":
        """From an array whose first `axes` axes are the last of (tracks, steps)."""
        lead, shape = (1, 1, *array.shape[:axes])[-2:], array.shape[axes:]
        return cls(_contiguous(array, *lead, math.prod(shape)), shape, _KINDS.get(array.dtype.kind, WHOLE))


@dataclass
class Series:
    """`which` is each step's sensor, by its place in the model, or -1 for none. `lengths` is each track's."""

    observations: np.ndarray
    which: np.ndarray
    lengths: np.ndarray
    columns: dict[str, Column] = field(default_factory=dict)
    objects: dict[str, Sequence[Any]] = field(default_factory=dict)
    widths: np.ndarray | None = None  # The length of each reading, where they differed; 0 for none.
    single: bool = False  # Whether it is the one step of an `update`, which errors need not name.

    @classmethod
    def empty(cls) -> "Series":
        return cls(np.empty((1, 0, 0)), np.empty((1, 0), np.int64), np.zeros(1, np.int64))

    @property
    def forms(self) -> tuple[tuple[str, tuple[tuple[int, ...], str]], ...]:
        if not self.columns:
            return ()
        return tuple((name, (column.shape, column.kind)) for name, column in self.columns.items())

    def row(self, track: int, step: int) -> dict[str, np.ndarray]:
        """One step's inputs, with its reading as "observation"."""
        arrays = {name: column.values for name, column in self.columns.items()} | {"observation": self.observations}
        return {name: a[track % a.shape[0], step % a.shape[1]] for name, a in arrays.items() if a.shape[1]}

    def _given(self, name: str, track: int, step: int) -> Any:
        """An input or the observation as a plain value, for a message."""
        if name != "observation" and name not in self.columns:
            return None
        values = self.row(track, step)[name]
        if name in self.objects and not np.isnan(values[0]):
            return self.objects[name][int(values[0])]
        return values.item() if values.size == 1 else values.tolist()

    def readings(self, sensor: int) -> np.ndarray:
        """For each track and step, whether this sensor has a reading there."""
        seen = np.zeros(self.observations.shape[:2], bool)
        for component in range(self.observations.shape[2]):
            seen |= ~np.isnan(self.observations[..., component])
        return seen & (self.which == sensor)

    def moves(self, predict_first: bool) -> bool:
        """Whether some step predicts."""
        return bool(self.observations.shape[1] > (0 if predict_first else 1))

    def impossible(self, track: int, step: int, advice: str) -> ImpossibleObservation:
        observation, action = (self._given(name, track, step) for name in ("observation", "action"))
        return ImpossibleObservation(observation, action, None if self.single else step, advice)

    def error(self, step: int, message: str) -> ModelError:
        return at_step(None if self.single else step, message)

    def fit_readings(self, sizes: Mapping[int, int], several: bool) -> None:
        """Check each reading's length against its sensor's, and pad all to the longest."""
        width, longest = self.observations.shape[2], max(sizes.values(), default=0)
        if width == longest and self.widths is None and len(set(sizes.values())) < 2:
            return
        name = "observation" if self.single else "observations"
        for sensor, size in sizes.items():
            wrong, lengths = self.readings(sensor), np.full(self.observations.shape[:2], width)
            if self.widths is not None:
                lengths = self.widths
            elif several and width > size:  # Padded on the right.
                lengths[np.isnan(self.observations[..., size:]).all(axis=2)] = size
            wrong &= lengths != size
            if wrong.any():
                track, step = np.argwhere(wrong)[0].tolist()
                hint = "" if self.single or width > 1 else ". A series has a row for each step"
                message = f"{name}: has {lengths[track, step]} components, but the sensor gives {size}{hint}"
                raise self.error(step, message)
        padded = np.full((*self.observations.shape[:2], longest), np.nan)
        padded[..., : min(width, longest)] = self.observations[..., :longest]
        self.observations, self.widths = padded, None

    def _add(self, name: str, value: Any, steps: int) -> None:
        """As in `update`, a step whose entry is None does not have the input."""
        if is_scalar(value):
            self.columns[name] = self._column(name, [value])
            return
        value = per_step(name, value, steps)
        may_hold_none = isinstance(value, list | tuple) or getattr(value, "dtype", object) == np.dtype(object)
        if not (may_hold_none and any(entry is None for entry in value)):
            self.columns[name] = self._column(name, value)
        elif given := [entry for entry in value if entry is not None]:
            column = self._column(name, given)
            if name != "dt" and np.isnan(column.values).all(axis=2).any():  # NaN could not stand for None.
                column = self._objects(name, given)
            values = np.full((1, steps, column.values.shape[2]), np.nan)
            values[0, [entry is not None for entry in value]] = column.values[0]
            self.columns[name] = Column(values, column.shape, column.kind + ("" if name == "dt" else OPTIONAL))

    def _add_named(self, value: Any, steps: int, actions: Sequence[Any]) -> bool:
        """Add actions as their places in the model's list, if all of them are there."""
        entries = [value] if is_scalar(value) else list(per_step("action", value, steps))
        keys = [entry if isinstance(entry, str) else id(entry) for entry in entries]
        found = {key: place_of(actions, entry) for key, entry in dict(zip(keys, entries, strict=True)).items()}
        places = [found[key] for key in keys]
        if None not in places:
            self.objects["action"] = self.objects["u"] = actions
            self.columns["action"] = Column(np.array(places, float)[None, :, None], (), OBJECTS)
        return None not in places

    def _column(self, name: str, entries: Any) -> Column:
        array = _numeric(entries)
        if array is None and (rows := _rows(entries)) is not None:
            present = [row for row in rows if row is not None]
            if len({row.shape for row in present}) == 1:
                array = np.array([np.full(present[0].shape, np.nan) if row is None else row for row in rows])
        if array is None or (array.dtype.kind in "iu" and np.abs(array).max(initial=0) > 2**53):  # No double holds it.
            return self._objects(name, entries)
        column = Column.of(array, 1)
        is_cell = column.kind == WHOLE and column.shape and all(isinstance(entry, tuple) for entry in entries)
        return column._replace(kind=CELL) if is_cell else column

    def _objects(self, name: str, entries: Any) -> Column:
        self.objects[name] = list(entries)
        if name == "action":  # A function may take it by either name.
            self.objects["u"] = self.objects[name]
        return Column(np.arange(len(entries), dtype=float)[None, :, None], (), OBJECTS)

    def _check_dt(self) -> "Series":
        if "dt" in self.columns and (self.columns["dt"].kind == OBJECTS or self.columns["dt"].shape not in ((), (1,))):
            raise ModelError("dt: expected one number for each step")
        return self


def check_names(inputs: Iterable[str], accepted: Collection[str]) -> None:
    for name in inputs:
        if name not in accepted:
            if name == "action":
                raise ModelError(
                    "action: the model takes none. Give the motion a control matrix or an action parameter"
                )
            raise ModelError(f"{name}: the model has no input of this name. It takes {', '.join(sorted(accepted))}")


def _which(sensors: Sequence[Any], chosen: Any, observations: np.ndarray, single: bool) -> np.ndarray:
    if chosen is None and len(sensors) == 1:
        return np.zeros((1, 1), np.int64)
    names = np.asarray(chosen, None if isinstance(chosen, np.ndarray) else object)
    names = names.reshape((1, 1, *names.shape)[-2:]) if names.ndim <= 2 else np.empty((0, 0))
    if names.shape[1] not in (observations.shape[1], 1 if is_scalar(chosen) else -1):
        raise ModelError(f"sensor: expected a name, or one for each of the {observations.shape[1]} steps")
    which = np.full(names.shape, -1, np.int64)
    for index, name in enumerate(sensors):
        if name is not None:
            which[names == name] = index
    if (which < 0).any():
        unknown = (which < 0) & ~np.isnan(observations).all(axis=2)
        if unknown.any():
            track, step = np.argwhere(unknown)[0].tolist()
            name = names.item(track % names.shape[0], step % names.shape[1])
            known = "the model's one sensor has no name" if sensors == [None] else f"choose one of {list(sensors)}"
            problem = "is needed" if name is None else f"{name!r} is unknown"
            raise at_step(None if single else step, f"sensor: {problem}: {known}")
    return which


def _readings(observations: Any, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    observations = series_of(observations)
    array, widths = _numeric(observations), None
    if array is None:
        rows = _rows(observations)
        if rows is None or any(row is not None and row.shape[1:] not in ((), (1,)) for row in rows):
            raise ModelError(f"{name}: expected real numbers, or None for what is missing")
        widths = np.array([[0 if row is None else row.size for row in rows]], int)
        array = np.full((len(rows), widths.max(initial=0)), np.nan)
        for target, row in zip(array, rows, strict=True):
            if row is not None:
                target[: row.size] = row.ravel()
    if array.shape[2:] not in ((), (1,)):
        raise ModelError(f"{name}: each reading is a vector, but these have shape {array.shape[1:]}")
    return _contiguous(array, 1, len(array), math.prod(array.shape[1:])), widths


class Interface(NamedTuple):
    """What a model takes: its sensors' and inputs' names, whether no action counts as zero, and its named actions."""

    sensors: list[Any]
    accepted: frozenset[str]
    controlled: bool
    named_actions: Sequence[Any] = ()


def one_track(interface: Interface, observations: Any, inputs: Mapping[str, Any], single: bool = False) -> Series:
    """The arguments of `run`; or, if `single`, of `update`."""
    sensors, accepted, controlled, named_actions = interface
    inputs = {name: [value] if single else value for name, value in inputs.items() if value is not None}
    array, widths = _readings([observations] if single else observations, "observation" if single else "observations")
    which = _which(sensors, inputs.pop("sensor", None), array, single)
    series = Series(array, which, np.array([array.shape[1]]), widths=widths, single=single)
    for name, value in inputs.items():
        if not (name == "action" and named_actions and series._add_named(value, array.shape[1], named_actions)):
            series._add(name, value, array.shape[1])
    check_names(series.columns, accepted)
    if controlled and (action := series.columns.get("action")) and OPTIONAL in action.kind:
        action.values[np.isnan(action.values).all(axis=2)] = 0.0  # It then shares the kernel of a run with no None.
        series.columns["action"] = action._replace(kind=action.kind.removesuffix(OPTIONAL))
    return series._check_dt()


def many_tracks(interface: Interface, observations: Any, inputs: Mapping[str, Any]) -> Series | None:
    """The arguments of `run_many` if they are plain rectangular arrays, and otherwise None."""
    inputs = {name: value for name, value in inputs.items() if value is not None}
    array, chosen = _numeric(observations), inputs.pop("sensor", None)
    if interface.named_actions and "action" in inputs:
        return None
    if array is None or array.ndim not in (2, 3) or not (is_scalar(chosen) or getattr(chosen, "ndim", 0) == 2):
        return None
    tracks, steps = array.shape[:2]
    array = _contiguous(array, tracks, steps, math.prod(array.shape[2:]))
    series = Series(array, _which(interface.sensors, chosen, array, False), np.full(tracks, steps))
    for name, value in inputs.items():
        values = _numeric(value)
        if values is None or values.shape[1:2] not in ((), (steps,)) or np.asarray(value).dtype == object:
            return None
        if values.ndim > 2 and values.dtype.kind == "i" and values.size and isinstance(value[0][0], tuple):
            return None
        series.columns[name] = Column.of(values.reshape(-1, 1) if values.ndim < 2 else values, 2)
    check_names(series.columns, interface.accepted)
    return series._check_dt()


def merge(tracks: Sequence[Series]) -> Series | None:
    """Single tracks as one series, padded to the longest. None if their inputs are not alike."""
    if any(track.objects or dict(track.forms) != dict(tracks[0].forms) for track in tracks):
        return None
    lengths = np.concatenate([track.lengths for track in tracks])

    def join(arrays: list[np.ndarray], filler: float) -> np.ndarray:
        rest = np.max([array.shape for array in arrays], axis=0)[2:]
        joined = np.full((len(arrays), lengths.max(), *rest), filler, arrays[0].dtype)
        for target, array, length in zip(joined, arrays, lengths, strict=True):
            target[(slice(length), *map(slice, array.shape[2:]))] = array[0]
        return joined

    widths = [np.full((1, 1), t.observations.shape[2]) if t.widths is None else t.widths for t in tracks]
    series = Series(join([t.observations for t in tracks], np.nan), join([t.which for t in tracks], -1), lengths)
    if any(t.widths is not None for t in tracks) or len({t.observations.shape[2] for t in tracks}) > 1:
        series.widths = join(widths, 0)
    for name, column in tracks[0].columns.items():
        series.columns[name] = column._replace(values=join([t.columns[name].values for t in tracks], np.nan))
    return series
