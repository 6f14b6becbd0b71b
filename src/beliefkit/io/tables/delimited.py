"""Delimited text as people save it, read block by block.

The header is the first line that holds the wanted columns, so titles above it do no harm, and the separator is
whichever one makes it hold them.
"""

import codecs
import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from beliefkit.errors import FormatError
from beliefkit.files import wait_for_input
from beliefkit.forks import check_polars
from beliefkit.io.tables.table import MISSING_WORDS, TextTable, listing, matching

Wanted = Sequence[str | Sequence[str]]

BLOCK_BYTES = 1 << 21
MOST_LINE_BYTES = 1 << 20
MOST_TITLE_LINES = 200
_SEPARATORS = ",;\t| "
_COMMENT = re.compile(r"#+(\s|$)")  # With a space, since "#N/A" is a cell.
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|average):?\s*", re.IGNORECASE)


def read_table(path: str | os.PathLike[str], wanted: Wanted) -> TextTable:
    """A whole file. Each entry of `wanted` is a column that it must have, or a list of names for that column."""
    with open(path, "rb") as stream:
        blocks = list(read_blocks(byte_blocks(stream), os.fspath(path), wanted))
    cells = pl.concat([block.cells for block in blocks], rechunk=True)
    return replace(blocks[0], cells=cells, lines=np.concatenate([block.lines for block in blocks]))


def byte_blocks(stream: Any) -> Iterator[bytes]:
    """What a binary stream holds, without waiting for more than has arrived."""
    check_polars()
    while True:
        wait_for_input(stream)
        if not (block := stream.read1(BLOCK_BYTES)):
            return
        yield block


def read_blocks(
    data: Iterable[bytes], source: str, wanted: Wanted, readings: Sequence[str] = (), advice: str = ""
) -> Iterator[TextTable]:
    """The rows under the header, in blocks as they arrive. There is at least one row.

    The rows before a malformed line are given before its error is raised.

    If every wanted name is a number, those are places counted from 1, and there is no header. An empty row is left
    out, unless the table has no column but `readings`: then it is a step at which they are all missing.
    `advice` ends the message for a header that lacks a column.
    """
    texts = _whole_lines(data, source)
    columns, separator, line, rest = _find_header(texts, source, wanted, advice)
    named = [place for place, column in enumerate(columns) if column]
    keep_empty = set(named) <= {place for name in readings for place in matching(columns, name)}
    empty = TextTable(source, columns, pl.DataFrame(), np.empty(0, int), separator)
    unfinished, count = "", 0
    for text in chain([rest], texts):
        text = unfinished + text
        cells, offsets, unfinished, fault = _split(text, separator, len(columns))
        table = replace(empty, cells=cells, lines=line + offsets)
        table = table if keep_empty else _without_empty_rows(table)
        line += text.count("\n") - unfinished.count("\n")
        if not count:
            _refuse_units(table)
        count += len(table)
        if total := _total(table):
            yield table.part(slice(-1))
            table.fail(-1, f"this row, {total!r}, is a total and not a reading. Remove it")
        if len(table):
            yield table
        if fault:
            raise FormatError(f"{source}, line {line}: {fault}")
    if unfinished:
        raise FormatError(f"{source}, line {line}: a quotation mark is never closed")
    if not count:
        raise FormatError(f"{source}: there are no rows under the header")


def has_header(start: bytes, wanted: Wanted) -> bool:
    """Whether one of the whole lines at the start of a file is a header with these columns."""
    try:
        _find_header(_whole_lines([start[: start.rfind(b"\n") + 1 or start.rfind(b"\r") + 1]], ""), "", wanted, "")
    except FormatError:
        return False
    return True


def _whole_lines(data: Iterable[bytes], source: str) -> Iterator[str]:
    """Text that ends at the end of a line. Empty lines wait for the line after them, so those at the end never come."""
    utf_8 = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape")
    decoder = io.IncrementalNewlineDecoder(utf_8, translate=True)
    waiting, line = "", 1
    for block in chain(data, [b"\n"]):
        text = waiting + decoder.decode(block)
        if stray := not text.isascii() and _STRAY_BYTE.search(text):
            text = text[: stray.start()]
        last = len(text[: text.rfind("\n") + 1].rstrip())
        end = text.find("\n", last) + 1 if last else 0
        waiting = text[end:]
        line += text.count("\n", 0, end)
        if end:
            yield text[:end]
        if stray:
            line += waiting.count("\n")
            raise FormatError(f"{source}, line {line}: this is not UTF-8 text. Save it as CSV in UTF-8")
        if len(waiting) > MOST_LINE_BYTES:
            raise FormatError(f"{source}, line {line}: a line may be at most {MOST_LINE_BYTES:,} characters long")


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(texts: Iterator[str], source: str, wanted: Wanted, advice: str) -> tuple[list[str], str, int, str]:
    """The columns, the separator, and the number of the first line under the header, with the text from there on."""
    places = [int(name) for name in wanted if isinstance(name, str) and name.isdecimal()]
    numbered = bool(places) and len(places) == len(wanted)
    nearest: tuple[tuple[int, bool], int, list[str]] = ((-1, False), 0, [])
    number = 0
    for text in texts:
        lines = io.StringIO(text)
        spaced = None  # Words between spaces may be a title, so they give way to any later header.
        while number < MOST_TITLE_LINES and (line := lines.readline()):
            number += 1
            if not line.strip() or len(line) > csv.field_size_limit() or (numbered and _COMMENT.match(line)):
                continue
            for separator in sorted(_SEPARATORS, key=lambda mark: (mark not in line, mark == " ", mark == ",")):
                cells = [cell.strip() for cell in next(_reader([line.lstrip("#")], separator))]
                if numbered and len(cells) >= max(places):
                    return [str(place + 1) for place in range(len(cells))], separator, number, line + lines.read()
                found = sum(bool(matching(cells, names)) for names in wanted)
                if found == len(wanted) and separator != " ":
                    return cells, separator, number + 1, lines.read()
                if found == len(wanted) and not any(mark in line for mark in ",;|:"):
                    spaced = cells, separator, number + 1, text[lines.tell() :]
                if (score := (found, separator != " " and len(cells) > 1)) > nearest[0]:
                    nearest = score, number, cells
        if spaced:
            return spaced
        if number == MOST_TITLE_LINES:
            break
    _, number, cells = nearest
    if not cells:
        raise FormatError(f"{source}: there is no header and there are no rows")
    absent = [[names] if isinstance(names, str) else names for names in wanted if not matching(cells, names)]
    called = " and none called ".join(" or ".join(map(repr, names[:3])) for names in absent[:4])
    cause = f"there is no column called {called}. The columns are {listing(cells)}"
    raise FormatError(f"{source}, line {number}: {cause}{advice}")


def _split(text: str, separator: str, width: int) -> tuple[pl.DataFrame, np.ndarray, str, str]:
    """The cells, each row's offset in lines, the text from a row that is still open or is malformed, and its fault."""
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    if text and separator != " " and ' "' not in text and "#" not in text and not text.count('"') % 2:
        try:
            cells = pl.read_csv(text.encode(), has_header=False, separator=separator, schema=schema)
            full = text.count(separator) == (width - 1) * cells.height
            if cells.height == text.count("\n") and (full or not re.search(rf"(?m)^[^\n{separator}]+$", text)):
                return cells, np.arange(cells.height), "", ""
        except pl.exceptions.PolarsError:
            pass  # The slower reader below knows the line, and takes rows that are merely untidy.
    lines = io.StringIO(text).readlines()
    reader = _reader(lines, separator, strict=True)
    rows, offsets, done, fault = [], [], 0, ""
    try:
        for row in reader:
            if not _COMMENT.match(lines[done]):
                # Between spaces a cell cannot be blank, so there a short row does not say which one is missing.
                # A lone cell is a note.
                filled = sum(bool(cell.strip()) for cell in row) if separator == " " or len(row) == 1 else width
                if 0 < filled < width:
                    raise csv.Error(f"{lines[done].strip()[:40]!r} is not a row of {width} cells")
                if "".join(row[width:]).strip():
                    hint = ". Is a comma a decimal mark, or inside text?" if separator == "," else ""
                    raise csv.Error(f"the row has {len(row)} cells, but the header has {width}{hint}")
                rows.append(row[:width] + [None] * (width - len(row)))
                offsets.append(done)
            done = reader.line_num
    except csv.Error as error:
        if "unexpected end" not in str(error):
            fault = "a quotation mark is never closed, or a cell is too long" if "limit" in str(error) else str(error)
    return pl.DataFrame(rows, schema=schema, orient="row"), np.array(offsets, int), "".join(lines[done:]), fault


def _refuse_units(table: TextTable) -> None:
    """A first row with no digit in it, and with words above numbers, is not data."""
    if len(table) > 1 and not re.search(r"(?<![\w^/])\d", " ".join(filter(None, table.cells.row(0)))):
        for above, below in zip(table.cells.row(0), table.cells.row(1), strict=True):
            if (above or "").strip().lower() not in MISSING_WORDS and re.fullmatch(r"\s*[-+]?[\d.,]+\s*", below or ""):
                table.fail(0, f"{above.strip()[:40]!r} is not a number. If this row holds units, remove it")


def _without_empty_rows(table: TextTable) -> TextTable:
    first = table.cells.to_series()
    if first.null_count() or (first < "!").any():  # Only a blank can sort before "!".
        filled = pl.any_horizontal(pl.all().str.strip_chars(" \t-").str.len_bytes().fill_null(0) > 0)
        table = table.take(table.cells.select(filled).to_series().to_numpy())
    return table


def _total(table: TextTable) -> str | None:
    """The word that marks the last row as one of totals, if it is."""
    if len(table) < 2:
        return None
    for place, cell in enumerate(table.cells.row(-1)):
        if cell and _TOTAL.fullmatch(cell) and (table.cells.to_series(place) == cell).sum() == 1:
            return cell.strip()
    return None
