"""A discrete model's observation function, compiled for one reading and looped natively over a series."""

import math
from collections.abc import Callable, Hashable, Mapping
from types import NoneType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.runtime import native
from beliefkit.jit.runtime.callback import raise_pending
from beliefkit.jit.runtime.routine import Routine
from beliefkit.jit.trace.tracer import NUMBERS, WHOLE, trace
from beliefkit.models.actions import by_place
from beliefkit.models.functions import UserFunction
from beliefkit.threads import paced

_MOST_LABELS = 32  # Each is a branch of the program.
_KINDS: dict[type, str] = {float: NUMBERS, np.float64: NUMBERS, int: WHOLE, np.int64: WHOLE}
_LARGEST_WHOLE = 2.0**53
_routines: WeakKeyDictionary[UserFunction, dict[Hashable, Routine | None]] = WeakKeyDictionary()


class _Column(NamedTuple):
    """An argument's entry for each step as a row of doubles, with NaN for None.

    `scalar` is the type that the function gets them as, since `~(n > 0)` differs for an `int` and an `np.int64`. Those
    with `labels` are places among these.
    """

    rows: np.ndarray
    shape: tuple[int, ...]
    scalar: type
    labels: tuple[Any, ...] = ()


def _column(entries: Any, is_reading: bool) -> _Column | None:
    """None unless the function would get the same kind of thing at every step, and doubles can stand for it."""
    is_array = type(entries) is np.ndarray or (is_reading and type(entries) is np.ma.MaskedArray)
    types = {entries.dtype.type} if is_array and entries.dtype != object else set(map(type, entries)) - {NoneType}
    if is_reading:  # As `LogLikelihood.one` converts them.
        types = {float if issubclass(each, np.floating) else each for each in types}
        types = {np.int64 if issubclass(each, np.integer) else each for each in types}
    if len(types) != 1:
        return None
    (scalar,) = types
    if scalar in (str, np.str_, bool, np.bool_) and not is_reading and np.ndim(entries) == 1:
        places = {label: place for place, label in enumerate(sorted(set(entries), key=str))}
        rows = np.array([[places[entry]] for entry in entries], float)
        return _Column(rows, (), int, tuple(places)) if len(places) <= _MOST_LABELS else None
    if scalar not in _KINDS:
        return None
    values = np.ma.filled(entries.astype(float) if is_array else np.array(entries, float), np.nan)
    if not values.size or (_KINDS[scalar] == WHOLE and (abs(values) >= _LARGEST_WHOLE).any()):
        return None
    return _Column(
        values.reshape(len(values), -1), values.shape[1:], float if is_reading and values.ndim > 1 else scalar
    )


def _typed(function: Callable[..., Any], scalars: Mapping[str, type]) -> Callable[..., Any]:
    return lambda **given: function(**given | {name: scalar(given[name]) for name, scalar in scalars.items()})


def _compiled(function: Callable[..., Any], columns: Mapping[str, _Column], step: int) -> Routine | None:
    """None unless every path traces. So a function that changes something is never called on trial."""
    forms = {name: (column.shape, _KINDS[column.scalar]) for name, column in columns.items()}
    for name, column in columns.items():
        if column.labels:
            function = by_place(function, name, column.labels)
    function = _typed(function, {name: column.scalar for name, column in columns.items() if not column.shape})
    try:
        traced = trace(function, forms)
    except Exception:  # Python will meet the error too, if it is the function's own.
        return None
    if traced.refusals or traced.program.is_random():
        return None
    routine = Routine(function, forms, [{name: column.rows[step] for name, column in columns.items()}], traced=traced)
    return routine if routine.trace is not None else None


def _looped(routine: Routine, rows: np.ndarray) -> np.ndarray:
    """The results for each row of arguments, with NaN where the function raises."""

    def write(k: Builder) -> None:
        ops, constants, source, target = Arrays(k), k.array(0), k.array(1), k.array(2)
        for i in k.range(k.arguments[1], k.arguments[2]):
            numbers = iter([source[i * rows.shape[1] + j] for j in range(rows.shape[1])])
            given = {name: [next(numbers) for _ in range(math.prod(form[0]))] for name, form in routine.forms.items()}
            ops.save(routine.value(ops, constants, None, given, (routine.size,)), target.at(i * routine.size))

    kernel, results = native.kernel(("scores", routine.structure), write), np.empty((len(rows), routine.size))
    for start, stop in paced(len(rows), 1024):
        kernel((routine.constants, rows, results), start, stop)
        raise_pending()
    return results


def score_natively(
    owner: UserFunction, function: Callable[..., Any], arguments: Mapping[str, Any], logs: np.ndarray, seen: np.ndarray
) -> np.ndarray:
    """Fill in `logs` and `seen` from `function(**arguments)` at each step, and give the steps that are left to Python.

    The compiled function is kept for as long as its `owner`, and until something that it reads changes.
    """
    everything = np.arange(len(logs))
    found = {name: _column(entries, name == "observation") for name, entries in arguments.items()}
    columns = {name: column for name, column in found.items() if column is not None}
    if len(columns) < len(found):
        return everything
    rows = np.hstack([column.rows for column in columns.values()])
    steps = np.flatnonzero(np.isfinite(rows).all(axis=1))
    if not len(steps):
        return everything
    key = tuple((name, *column[1:], *map(type, column.labels)) for name, column in columns.items())
    kept = _routines.setdefault(owner, {})
    routine = kept.get(key)
    if key not in kept or (routine and routine.trace and routine.trace.fresh and not routine.trace.fresh()):
        routine = kept[key] = _compiled(function, columns, steps[0])
    if routine is None or routine.size != logs.shape[1] or routine.size != max(routine.shape, default=1):
        return everything
    logs[steps] = scores = _looped(routine, rows[steps])
    seen[steps] = True
    if not scores.max() < np.inf:
        seen[steps] = scores.max(axis=1) < np.inf
    return np.flatnonzero(~seen & ~np.isnan(columns["observation"].rows).all(axis=1))
