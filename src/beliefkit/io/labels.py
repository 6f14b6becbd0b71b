"""A pandas index as plain arrays and strings, for storing."""

from collections.abc import Sequence
from typing import Any

import pandas as pd


def plain_levels(index: pd.Index) -> list[tuple[Any, str, Any]]:
    """Each level's name, type and values. A label that is no number, time or period becomes text."""
    levels = []
    for level in map(index.get_level_values, range(index.nlevels)):
        kind = str(level.dtype)
        if level.dtype.kind in "Mm":
            try:
                pd.api.types.pandas_dtype(kind)
            except TypeError:  # A time zone that has no name.
                kind = f"datetime64[{level.unit}, UTC]"
            values = level.asi8
        elif not (values := level.to_numpy()).dtype.hasobject:
            kind = str(values.dtype)
        else:
            kind = kind if isinstance(level, pd.PeriodIndex) else "object"
            values = [_plain(label) for label in level.tolist()]
        levels.append((_plain(level.name), kind, values))
    return levels


def _plain(label: Any) -> Any:
    return label if label is None or isinstance(label, int | float | str) else str(label)


def index_of(levels: Sequence[tuple[Any, str, Any]]) -> pd.Index:
    indices = [pd.Index(values, None if kind == "object" else kind, name=name) for name, kind, values in levels]
    return indices[0] if len(indices) == 1 else pd.MultiIndex.from_arrays(indices)
