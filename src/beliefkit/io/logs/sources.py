"""Where a log's tables come from: a file of any format, a pipe, a data frame, or several of these merged by time."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any

from beliefkit.errors import FormatError, ModelError
from beliefkit.files import is_regular
from beliefkit.forks import check_polars
from beliefkit.io.logs.columns import RowReader
from beliefkit.io.recordings.bags import Ros1Bag, Ros2Bag, Ros2Database
from beliefkit.io.recordings.mcap import Mcap
from beliefkit.io.recordings.topics import read_topics
from beliefkit.io.recordings.ulog import ULog
from beliefkit.io.tables.delimited import MOST_TITLE_LINES, Wanted, byte_blocks, has_header, read_blocks
from beliefkit.io.tables.gpx import read_gpx
from beliefkit.io.tables.merging import Part, merge, unqualified
from beliefkit.io.tables.nmea import ANY_SENTENCE, read_nmea
from beliefkit.io.tables.parquet import read_parquet
from beliefkit.io.tables.request import Request
from beliefkit.io.tables.table import TextTable, from_frame
from beliefkit.progress import progress

# Each binary format's ending, first bytes and reader.
_BINARY: list[tuple[str, bytes, Any]] = [
    (".parquet", b"PAR1\x15", read_parquet),
    (".ulg", b"ULog\x01", ULog),
    (".bag", b"#ROSBAG V", Ros1Bag),
    (".db3", b"SQLite format 3\0", Ros2Database),
    (".mcap", b"\x89MCAP", Mcap),
]
_ENDINGS, _MAGIC, _ = zip(*_BINARY, strict=True)
_SNIFFED_BYTES = 1 << 16
_NAMING = ". Say which to use with --observation, --action or --input, or the like in `columns`"


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_on_disk(source: Any) -> bool:
    return _is_path(source) and source != "-" and (os.path.isfile(source) or os.path.isdir(source))


def _is_table(source: Any) -> bool:
    return _is_path(source) or isinstance(source, Mapping) or hasattr(source, "columns")


def _name(source: Any, otherwise: str) -> str:
    return otherwise if not _is_path(source) else "standard input" if source == "-" else os.fspath(source)


def _expanded(source: Any) -> list[Any]:
    """A folder stands for the recordings or Parquet files in it, unless it is a ROS 2 bag that was closed."""
    if not _is_on_disk(source):
        return [source]
    path = Path(source)
    if path.name == "metadata.yaml":
        return [path.parent]
    if not path.is_dir() or (path / "metadata.yaml").exists():
        return [source]
    if files := sorted(file for file in path.iterdir() if file.suffix.lower() in _ENDINGS):
        return list(files)
    raise FormatError(f"{path}: is a folder, but not a ROS 2 bag, and no file in it ends in {', '.join(_ENDINGS)}")


def _binary_format(source: Any) -> Any:
    """The class of a recording, `read_parquet`, or None for text or a data frame.

    A file goes by its first bytes. Failing that its ending counts, so that its format's reader names the damage.
    """
    if not _is_on_disk(source):
        return None
    if os.path.isdir(source):
        return Ros2Bag
    with open(source, "rb") as stream:
        start = stream.read(16)
    by_ending = next((form for ending, _, form in _BINARY if Path(source).suffix.lower() == ending), None)
    return next((form for _, magic, form in _BINARY if start.startswith(magic)), by_ending)


def _sniff(blocks: Iterator[bytes], name: str, wanted: Wanted) -> tuple[str, bytes]:
    """Which kind of text a stream holds, and the bytes that it took to tell. A pipe may begin in mid-sentence."""
    start = b""
    for block in blocks:
        searched = start.rfind(b"\n") + 1
        start += block
        head = start[:_SNIFFED_BYTES]
        if head.startswith(_MAGIC):
            raise FormatError(f"{name}: this format cannot be read from a pipe or standard input. Name its file")
        if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            return "gpx", start
        if has_header(head[searched:], wanted):
            return "csv", start
        if ANY_SENTENCE.search(head):
            return "nmea", start
        if len(start) >= _SNIFFED_BYTES or head.count(b"\n") >= MOST_TITLE_LINES:
            break
    return {".gpx": "gpx", ".nmea": "nmea"}.get(Path(name).suffix.lower(), "csv"), start


def _text_tables(source: Any, wanted: Wanted, lone: RowReader | None) -> Iterator[TextTable]:
    """`lone` is the reader of a log that is merged with no other."""
    name = _name(source, "")
    with ExitStack() as stack:
        stream = sys.stdin.buffer if source == "-" else stack.enter_context(open(source, "rb"))
        blocks = byte_blocks(stream)
        kind, start = _sniff(blocks, name, wanted)
        data = chain([start] if start else [], blocks)
        if kind == "csv":
            tables = read_blocks(data, name, wanted, lone.reading_columns if lone else (), _NAMING)
        else:
            tables = read_gpx(data, name) if kind == "gpx" else read_nmea(data, name)
        if kind == "gpx" and lone:
            lone.follow_tracks("track")
        if not is_regular(stream):
            yield from tables
            return
        report = stack.enter_context(progress("Reading", os.fstat(stream.fileno()).st_size))
        for table in tables:
            yield table
            report(stream.tell())


class Source:
    """A path, "-" for standard input, a data frame, or a list or dict of these."""

    def __init__(self, source: Any) -> None:
        if isinstance(source, Mapping) and source and all(map(_is_table, source.values())):
            labelled = [(str(label), entry) for label, entry in source.items()]
        else:
            several = isinstance(source, list | tuple) and source and all(map(_is_table, source))
            entries = enumerate(source if several else [source], 1)
            labelled = [(Path(entry).stem if _is_path(entry) else f"table{n}", entry) for n, entry in entries]
        self._entries = labelled
        self._merges = len(labelled) > 1 or (isinstance(source, Mapping) and labelled[0][1] is not source)
        self.name = " + ".join(_name(entry, label if self._merges else "the table") for label, entry in labelled)
        self._latest: TextTable | None = None

    @property
    def is_live(self) -> bool:
        """Whether it is a lone pipe or device. Tables to merge are all read before any row is given."""
        source = self._entries[0][1]
        if self._merges or not _is_path(source):
            return False
        return not (is_regular(sys.stdin) if source == "-" else _is_on_disk(source))

    def place(self, line: int) -> str:
        """Where a row came from, for a message."""
        return self._latest.place(line) if self._latest is not None else f"{self.name}, line {line}"

    def tables(self, reader: RowReader) -> Iterator[TextTable]:
        for table in self._read(reader):
            self._latest = table
            yield table

    def _read(self, reader: RowReader) -> Iterator[TextTable]:
        check_polars()
        request = reader.request
        files = [(label, file, _binary_format(file)) for label, entry in self._entries for file in _expanded(entry)]
        recorded = [form not in (None, read_parquet) for _, _, form in files]
        if request.topics and not any(recorded):
            raise ModelError(f"topics: {self.name} has none. They are in ULog files, MCAP files and ROS bags")
        reader.recorded = all(recorded)
        if len(files) == 1 and not recorded[0] and not self._merges:
            yield from _table_blocks(*files[0], request, reader)
            return
        parts = []
        for (label, file, form), is_recording in zip(files, recorded, strict=True):
            if is_recording:
                with closing(form(os.fspath(file))) as recording:
                    parts += read_topics(recording, request, alone=len(files) == 1)
            else:
                parts.append(Part(label, _table_blocks(label, file, form, request), _name(file, label)))
        for table in merge(self.name, parts, request, reader.clock, reader.columns.decimal):
            reader.time_columns = [table.columns[0]] if reader.columns.dt is None else []
            yield table


def _table_blocks(
    label: str, source: Any, form: Any, request: Request, lone: RowReader | None = None
) -> Iterator[TextTable]:
    """A table that is not `lone` need have only one of the columns."""
    if not _is_path(source):
        return iter([from_frame(source, "the table" if lone else label)])
    if form is read_parquet:
        return read_parquet(os.fspath(source), [unqualified(name, label) for name in request.names] + request.names)
    names = [name for names in (*request.needed, *request.optional) for name in names]
    any_column = list(dict.fromkeys([*(unqualified(name, label) for name in names), *names]))
    return _text_tables(source, lone.wanted if lone else [any_column], lone)
