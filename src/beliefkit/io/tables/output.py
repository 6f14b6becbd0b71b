"""Writing tables as CSV."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from io import BytesIO
from typing import IO, Any

import polars as pl

from beliefkit.files import WholeWriter, replacing

_FORMULA = r"^([=@\t\r]|[-+].*[^\d.])"


def as_text(values: Any) -> pl.Series:
    """Names as cells that a spreadsheet shows and does not run."""
    return pl.Series(values, dtype=pl.String).str.replace(_FORMULA, "'$1")


class CsvWriter:
    """Writes blocks of rows under one header.

    Attributes:
        rows: How many rows have gone out whole.
        failed: Whether a write has failed.
    """

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream, self._whole, self._name = stream, WholeWriter(stream), name
        self.rows, self.failed = 0, False

    def write(self, *frames: pl.DataFrame) -> None:
        text = BytesIO()  # Python does the writing, so that a closed pipe or a full disk is its usual OSError.
        before = self._whole.written
        for frame in frames:
            if header := not before and not text.tell():
                frame = frame.rename(dict(zip(frame.columns, as_text(frame.columns), strict=True)))
            frame.write_csv(text, include_header=header)
        try:
            self._whole.write(text.getbuffer())
        except OSError as error:
            error.filename = self._name
            sent = text.getvalue()[: self._whole.written - before]
            self.rows, self.failed = self.rows + max(0, sent.count(b"\n") - (not before)), True
            if self._stream.seekable():  # A full disk must not leave half a row.
                self._stream.truncate(self._stream.tell() - len(sent.rpartition(b"\n")[2]))
            raise
        self.rows += sum(frame.height for frame in frames)


@contextmanager
def csv_writer(path: str | os.PathLike[str] | None) -> Iterator[CsvWriter]:
    """A writer to a file, which appears only once the block ends without an error. None is standard output."""
    with nullcontext(sys.stdout.buffer) if path is None else replacing(path, "wb") as stream:
        yield CsvWriter(stream, os.fspath(path or "standard output"))


def write_csv(path: str | os.PathLike[str] | None, columns: Mapping[str, Any]) -> None:
    """Write named columns as a whole file, or to standard output for None. NaN is a blank cell."""
    frame = pl.DataFrame(dict(columns), strict=False).fill_nan(None)
    with csv_writer(path) as writer:
        writer.write(frame.with_columns(as_text(column) for column in frame if column.dtype == pl.String))
