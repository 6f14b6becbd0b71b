"""A Parquet file, read block by block. A struct's field is the column `pose.x`, and a list's entry `position[0]`."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from beliefkit.errors import FormatError
from beliefkit.io.tables.request import reading
from beliefkit.io.tables.table import TextTable

MOST_COLUMNS = 10_000
_BLOCK_CELLS = 1 << 21


def read_parquet(path: str, asked: Sequence[str]) -> Iterator[TextTable]:
    """Blocks of rows, which count from 1. There is at least one row. Lists give the entries `asked` for."""
    count = 0
    with reading(path, "Parquet"):
        scan = pl.scan_parquet(os.path.abspath(path), glob=False, hive_partitioning=False)
        columns: dict[str, pl.Expr] = {}
        for place, (name, dtype) in enumerate(scan.collect_schema().items()):
            columns.update(_leaves(name, pl.nth(place), dtype, asked))
        if len(columns) > MOST_COLUMNS:
            raise FormatError(f"{path}: has {len(columns):,} columns, and the limit is {MOST_COLUMNS:,}")
        scan = scan.select(column.alias(str(place)) for place, column in enumerate(columns.values()))
        for cells in scan.collect_batches(chunk_size=_BLOCK_CELLS // max(1, len(columns))):
            if cells.height:
                yield TextTable(path, list(columns), cells, count + 1 + np.arange(cells.height), unit="row")
            count += cells.height
    if not count:
        raise FormatError(f"{path}: there are no rows")


def _leaves(name: str, column: pl.Expr, dtype: Any, asked: Sequence[str]) -> Iterator[tuple[str, pl.Expr]]:
    """The columns of single values within one. Of a list, which may be an image, only the entries asked for."""
    if isinstance(dtype, pl.Struct):
        for place, field in enumerate(dtype.fields):
            yield from _leaves(f"{name}.{field.name}", column.struct[place], field.dtype, asked)
    elif isinstance(dtype, pl.List | pl.Array):
        entries = column.list if isinstance(dtype, pl.List) else column.arr
        indexed = re.compile(rf"{re.escape(name)}\[(\d{{1,9}})\]", re.IGNORECASE)
        indices = {int(match[1]) for match in map(indexed.match, asked) if match}
        for index in sorted(index for index in indices if index < getattr(dtype, "size", np.inf)):
            yield from _leaves(f"{name}[{index}]", entries.get(index, null_on_oob=True), dtype.inner, asked)
        if not indices:
            yield f"{name}[i]", pl.repeat(None, pl.len())  # Only for the message that lists the columns.
    elif dtype != pl.Binary:
        yield name, column.cast(pl.String) if dtype in (pl.Categorical, pl.Enum) else column
