"""The names of a finite set of states, actions or observations, and their indices."""

import numbers
import reprlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from beliefkit.beliefs.checks import is_missing
from beliefkit.errors import ModelError

MISSING = -1


def plain(value: Any) -> Any:
    """A NumPy scalar as a Python one, which prints without its type."""
    return value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value


def checked_indices(name: str, values: Any, size: int) -> np.ndarray:
    """Indices below `size` as an int64 array, or an error that names the argument."""
    values = np.asarray(values)
    if values.size and (values.dtype.kind not in "iu" or values.min() < 0 or values.max() >= size):
        raise ModelError(f"{name}: expected indices from 0 to {size - 1}")
    return values.astype(np.int64, copy=False)


class Names:
    """`labels` in order. An index stands for its name, unless some names are themselves numbers."""

    def __init__(self, kind: str, labels: int | Iterable[Any]) -> None:
        self.kind = kind
        self.labels: Sequence[Any]
        if isinstance(labels, int | np.integer):
            self.labels = range(max(0, int(labels)))
            return
        if isinstance(labels, str | set | frozenset) or not isinstance(labels, Iterable):
            raise ModelError(f"{kind}s: expected a list of names, not {reprlib.repr(labels)}")
        if isinstance(labels, range) and labels == range(len(labels)):
            self.labels = labels
            return
        self.labels = tuple(map(plain, labels))
        try:
            if len(self._places) < len(self):
                raise ModelError(f"{kind}s: {Counter(self.labels).most_common(1)[0][0]!r} appears twice")
        except TypeError:
            raise ModelError(f"{kind}s: names must be strings, numbers or tuples") from None
        if any(not isinstance(label, str) and is_missing(label) for label in self.labels):
            raise ModelError(f"{kind}s: None and NaN mean missing, so they cannot be names")
        if all(type(label) is int and label == place for place, label in enumerate(self.labels)):
            self.labels = range(len(self))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def named(self) -> bool:
        return not isinstance(self.labels, range)

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {label: place for place, label in enumerate(self.labels)} if self.named else {}

    @cached_property
    def _takes_indices(self) -> bool:
        return not any(isinstance(label, numbers.Real) for label in self._places)

    def index(self, value: Any, step: int | None = None) -> int:
        """The index of one name or index, or `MISSING`."""
        if is_missing(value):
            return MISSING
        value = plain(value[0] if isinstance(value, list) and len(value) == 1 else value)
        try:
            return self._places[value]
        except (KeyError, TypeError):
            pass
        if isinstance(value, int | float) and self._takes_indices and 0 <= value < len(self) and value == int(value):
            return int(value)
        if is_missing(value):
            return MISSING
        known = ", ".join(map(repr, self.labels[:12])) + (", ..." if len(self) > 12 else "")
        where = "" if step is None else f"step {step}: "
        expected = f"one of {known}" if self.named else f"a whole number from 0 to {len(self) - 1}"
        raise ModelError(f"{where}{self.kind}: {reprlib.repr(value)} is not {expected}", step)

    def indices(self, values: Any) -> np.ndarray:
        """`index` of each entry of a series."""
        if hasattr(values, "to_numpy"):
            values = values.to_numpy()
        if isinstance(values, list) and values and type(values[0]) is int and set(map(type, values)) == {int}:
            values = np.array(values)
        if isinstance(values, np.ndarray):
            if values.shape[1:] == (1,):
                values = values[:, 0]
            if values.ndim == 1 and values.size and values.dtype.kind in "biuf" and self._takes_indices:
                values = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else values
                seen = values[values == values] if values.dtype.kind == "f" else values
                whole = values.dtype.kind != "f" or (seen == np.floor(seen)).all()
                if whole and seen.min(initial=0) >= 0 and seen.max(initial=0) < len(self):
                    values = np.nan_to_num(values, nan=MISSING) if len(seen) < len(values) else values
                    return np.asarray(values, np.int64)
            if values.ndim == 1 and values.dtype.kind in "iuU" and not np.ma.isMaskedArray(values):
                distinct, places = np.unique(values, return_inverse=True)
                with suppress(ModelError):  # The loop below names the step.
                    return np.array([self.index(value) for value in distinct], np.int64)[places]
            values = values.tolist()
        known: dict[Any, int] = {}
        found = []
        for step, value in enumerate(values):
            try:
                found.append(known[value] if value in known else known.setdefault(value, self.index(value, step)))
            except TypeError:
                found.append(self.index(value, step))
        return np.array(found, np.int64)

    def take(self, indices: np.ndarray) -> np.ndarray:
        """The names at `indices`, as an array."""
        if not self.named:
            return indices
        kinds = set(map(type, self.labels))
        simple = len(kinds) == 1 and kinds <= {str, int, float, bool}
        return (np.array(self.labels) if simple else np.fromiter(self.labels, object))[indices]
