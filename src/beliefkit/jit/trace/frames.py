"""Captured tables of pandas. pandas itself reads them, and the trace rests on all that they hold."""

from typing import Any

import numpy as np

from beliefkit.jit.trace.indexing import decided
from beliefkit.jit.trace.recording import Untraceable, current
from beliefkit.jit.trace.values import Number, Sealed

_PROPERTIES = {"loc", "iloc", "at", "iat", "values", "index", "columns", "name", "shape", "size", "ndim", "empty", "T"}
_METHODS = {"__getitem__", "__len__", "__contains__", "get", "keys", "to_numpy", "tolist", "to_list", "to_dict", "item"}
_METHODS |= {"min", "max", "mean", "sum", "std", "var", "median", "astype"}
_ITERATORS = {"__iter__", "items", "iterrows", "itertuples"}


class _Method(Sealed):
    def __init__(self, method: Any, iterates: bool) -> None:
        self.method, self.iterates = method, iterates

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        caller = current().call
        args, options = caller.constant((tuple(map(_label, args)), options))
        result = self.method(*args, **options)
        return iter(caller.lifted(list(result))) if self.iterates else _as_read(result)


def _label(key: Any) -> Any:
    """A traced whole number has a path for each value."""
    return tuple(map(_label, key)) if type(key) is tuple else decided(key) if type(key) is Number else key


def _as_read(result: Any) -> Any:
    """An array may be a view of the table, and so cannot be written."""
    caller = current().call
    return caller.sandbox.swap(result, False) if type(result) is np.ndarray else caller.lifted(result)


def names(table: Any) -> list[Any]:
    """Those of the table and of its axes, which `equals` does not compare."""
    return [table.name if table.ndim == 1 else None, *(list(axis.names) for axis in table.axes)]


def objects(table: Any) -> np.ndarray:
    """The cells of the columns that may hold any object."""
    columns = [table] if table.ndim == 1 else [column for _, column in table.items()]
    return np.concatenate([[], *(column.to_numpy() for column in columns if column.dtype == object)])


def attribute(table: Any, name: str) -> Any:
    """A label, or a property or method that only reads."""
    if name in _METHODS | _ITERATORS and hasattr(type(table), name):
        return _Method(getattr(table, name), name in _ITERATORS)
    if hasattr(type(table), name) and name not in _PROPERTIES:
        raise Untraceable(f"{name} has no compiled form for a table of pandas")
    return _as_read(getattr(table, name))
