"""Writing tables as CSV."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from io import BytesIO
from typing import Any

import polars as pl

from beliefkit.files import replacing

_FORMULA = r"^([=@\t\r]|[-+].*[^\d.])"


def as_text(values: Any) -> pl.Series:
    """Names as cells that a spreadsheet shows and does not run."""
    return pl.Series(values, dtype=pl.String).str.replace(_FORMULA, "'$1")


@contextmanager
def csv_writer(path: str | os.PathLike[str] | None) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Give a function that writes a block of rows. A file appears only once whole; None is standard output."""
    with nullcontext(sys.stdout.buffer) if path is None else replacing(path, "wb") as stream:
        started = False

        def write(frame: pl.DataFrame) -> None:
            nonlocal started
            text = BytesIO()  # Python does the writing, so that a closed pipe or a full disk is its usual OSError.
            if not started:
                frame = frame.rename(dict(zip(frame.columns, as_text(frame.columns), strict=True)))
            frame.write_csv(text, include_header=not started)
            stream.write(text.getbuffer())
            stream.flush()
            started = True

        yield write


def write_csv(path: str | os.PathLike[str] | None, columns: Mapping[str, Any]) -> None:
    """Write named columns as a whole file, or to standard output for None. NaN is a blank cell."""
    frame = pl.DataFrame(dict(columns), strict=False).fill_nan(None)
    with csv_writer(path) as write:
        write(frame.with_columns(as_text(column) for column in frame if column.dtype == pl.String))
