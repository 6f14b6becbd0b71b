"""A block of a table's rows, held as text, and the reading of its cells as numbers and labels."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np
import polars as pl

from beliefkit.errors import FormatError, ModelError

MISSING_WORDS = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none"]


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()


def _column_key(name: str) -> str:
    return re.sub(r"[\W_]+", " ", _fold(name)).strip()


def _label_key(label: str) -> str | float:
    """The same for "Dark" and "dark", and for "1" and "1.0"."""
    folded = _fold(label)
    return float(folded.replace(",", ".")) if re.fullmatch(r"[-+]?[0-9]+([.,][0-9]*)?", folded) else folded


def matching(columns: Sequence[str], names: str | Sequence[str]) -> list[int]:
    """The places of the columns called by the first of `names` that is there, letter case and punctuation aside."""
    for name in [names] if isinstance(names, str) else names:
        exact = [place for place, column in enumerate(columns) if column == name]
        key = _column_key(name)
        if found := exact or [place for place, column in enumerate(columns) if key and _column_key(column) == key]:
            return found
    return []


def listing(names: Sequence[object], most: int = 12) -> str:
    """Some names for a message."""
    return ", ".join(repr(str(name)[:40]) for name in names[:most]) + (", ..." if len(names) > most else "")


@dataclass(frozen=True)
class TextTable:
    """Rows of a file.

    Attributes:
        source: The file's name, for messages.
        columns: The names in the header.
        cells: One column of text for each name. A table made from a data frame may hold numbers and dates too.
        lines: The line of the file on which each row starts.
        separator: What stood between the cells.
        marks: The decimal mark, once it is known. All blocks of a file share it.
        unit: What `lines` counts: lines, rows or messages.
        origin: In a merged table, `lines` counts its rows from 1, and this says where one came from.
    """

    source: str
    columns: Sequence[str]
    cells: pl.DataFrame
    lines: np.ndarray
    separator: str = ","
    marks: set[str] = field(default_factory=set)
    unit: str = "line"
    origin: Callable[[int], str] | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, keep: np.ndarray) -> "TextTable":
        """The rows at which `keep` is true."""
        return replace(self, cells=self.cells.filter(pl.Series(keep)), lines=self.lines[keep])

    def part(self, rows: slice) -> "TextTable":
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    def place(self, line: int) -> str:
        """The file and the line, for a message."""
        return self.origin(int(line)) if self.origin else f"{self.source}, {self.unit} {line}"

    def fail(self, row: int, message: str) -> NoReturn:
        """Raise a `FormatError` that names the file and the row's line."""
        raise FormatError(f"{self.place(self.lines[row])}: {message}")

    def refuse(self, bad: np.ndarray | pl.Series, column: str, cause: str) -> None:
        """Fail at the first row at which `bad` is true, quoting its cell."""
        if bad.any():
            row = int(bad.arg_max() if isinstance(bad, pl.Series) else bad.argmax())  # type: ignore[arg-type]
            self.fail(row, f"{column} is {(self.text(column)[row] or '')[:60]!r}, {cause}")

    def find(self, *names: str) -> str | None:
        """The header's spelling of the first of `names` that it has."""
        found = matching(self.columns, names)
        return self.columns[found[0]] if found else None

    def raw(self, column: str) -> pl.Series:
        """A column as it is held."""
        found = matching(self.columns, column)
        if len(found) != 1:
            many = "more than one column is" if found else "no column is"
            raise FormatError(f"{self.source}: {many} called {column!r}. The columns are {listing(self.columns)}")
        return self.cells.to_series(found[0])

    def text(self, column: str) -> pl.Series:
        """A column's cells without the spaces around them; null where blank."""
        raw = self.raw(column)
        text = raw.dt.to_string("%T%.f") if raw.dtype == pl.Time else raw.cast(pl.String)  # A cast drops the fraction.
        return text.str.strip_chars().replace("", None)

    def numbers(self, column: str) -> np.ndarray:
        """A column as finite floats, with NaN for a blank or a word such as "n/a"."""
        raw = self.raw(column)
        values = raw.cast(pl.Float64, strict=False)
        if values.null_count() > raw.null_count():
            values = self._untidy_numbers(column)
        elif raw.dtype == pl.String and "." not in self.marks:
            self._settle_mark(".", column)
        self.refuse(values.is_infinite(), column, "which is not finite. Leave a missing reading blank")
        return values.to_numpy()

    def _untidy_numbers(self, column: str) -> pl.Series:
        text = self.text(column).str.replace("\N{MINUS SIGN}", "-", literal=True)
        values = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        unread = values.is_null() & ~text.str.to_lowercase().is_in(MISSING_WORDS)
        self.refuse(unread, column, "which is not a plain number. Leave a missing reading blank")
        for mark in sorted({".", ","} - self.marks):
            self._settle_mark(mark, column)
        return values

    def _settle_mark(self, mark: str, column: str) -> None:
        """Take a mark that this column uses as the file's decimal mark, unless it may separate thousands."""
        marked = self.raw(column).str.contains(mark, literal=True)
        if not marked.any():
            return
        if self.marks:
            cause = f"but the file's decimal mark is {min(self.marks)!r}. Use one mark, and no thousands separators"
            self.refuse(marked, column, cause)
        # Semicolons come with decimal commas, and everything else with points. The other mark needs a clear case.
        if (mark == ",") != (self.separator == ";"):
            clear = rf"^\s*[-+]?(\d*\{mark}(\d\d?|\d{{4,}})|(0|\d{{4,}})\{mark}\d+)([eE].*)?\s*$"
            if not any(cells.str.contains(clear).any() for cells in self.cells if cells.dtype == pl.String):
                advice = f"Remove it, or set the decimal mark to {mark!r}"
                self.refuse(marked, column, f"in which {mark!r} may mark thousands or decimals. {advice}")
        self.marks.add(mark)

    def labels(self, column: str, known: Sequence[object]) -> np.ndarray:
        """The index in `known` of each cell of a column, letter case aside; -1 for a blank or a word such as "n/a"."""
        text = self.text(column)
        exact = {str(name): index for index, name in enumerate(known)}
        loose: dict[str | float, int | None] = {}
        for name, index in exact.items():
            loose[_label_key(name)] = None if _label_key(name) in loose else index
        loose = dict.fromkeys(MISSING_WORDS, -1) | loose  # type: ignore[operator]
        codes = {cell: exact.get(cell, loose.get(_label_key(cell))) for cell in text.drop_nulls().unique()}
        if unknown := [cell for cell, code in codes.items() if code is None]:
            self.refuse(text.is_in(unknown), column, f"which is none of {listing(known)}")
        return text.replace_strict(codes, default=-1, return_dtype=pl.Int64).to_numpy()


def _from_pandas(column: Any) -> pl.Series:
    """Polars' own conversion would need PyArrow."""
    if column.dtype.kind == "f":
        return pl.Series(column.to_numpy(float, na_value=np.nan), nan_to_null=True)
    if column.dtype.kind == "M":
        return pl.Series(column.to_numpy("datetime64[us]"))
    if column.dtype.kind == "m":
        return pl.Series(column.dt.total_seconds().to_numpy(), nan_to_null=True)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub":
        return pl.Series(column.to_numpy())
    return pl.Series(column.astype("string").to_numpy(object, na_value=None).tolist(), dtype=pl.String)


def from_frame(frame: Any, name: str = "the table") -> TextTable:
    """A table from a pandas or Polars data frame, or a mapping from names to columns. Rows count from 0."""
    if isinstance(frame, pl.DataFrame):
        frame = frame.with_columns(pl.col(pl.Duration).dt.total_microseconds() / 1e6)
        names, series = frame.columns, frame.get_columns()
    elif not hasattr(frame, "keys"):
        raise ModelError(
            f"source: expected a file name, a data frame or a dict of columns, not a {type(frame).__name__}"
        )
    else:
        import pandas as pd

        frame = pd.DataFrame(frame)
        if frame.index.name is None and frame.index.dtype.kind in "Mm":
            frame = frame.rename_axis("time")
        frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
        names, series = [str(name) for name in frame], [_from_pandas(column) for _, column in frame.items()]
    if not series or not len(series[0]):
        raise ModelError("source: the table has no rows")
    cells = pl.DataFrame({str(place): column for place, column in enumerate(series)})
    return TextTable(name, names, cells, np.arange(cells.height))
