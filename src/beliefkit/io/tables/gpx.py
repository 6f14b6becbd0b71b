"""The track points of a GPX file, read as a stream."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import polars as pl

from beliefkit.errors import FormatError
from beliefkit.io.tables.table import TextTable
from beliefkit.io.xml import XmlParser

COLUMNS = ("track", "time", "latitude", "longitude", "elevation")
_CHILDREN = {"time": COLUMNS.index("time"), "ele": COLUMNS.index("elevation")}


class _Points:
    """Collects a row for each `trkpt`. Tracks are numbered from 1, leaving out those with no point."""

    def __init__(self, source: str) -> None:
        self.rows: list[list[str | None]] = []
        self.lines: list[int] = []
        self.tracks = 0
        self._new_track = True
        self._depth = 0
        self._point: list[str | None] | None = None
        self._point_line = self._point_depth = 0
        self.parser = XmlParser(source, "GPX", self._start, self._end, doctype=True)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        self._depth += 1
        if self._point is not None:
            if tag in _CHILDREN and self._depth == self._point_depth + 1:
                self.parser.keep_text(True)
        elif tag == "trkpt":
            self.tracks += self._new_track
            self._new_track = False
            self._point = [str(self.tracks), None, attributes.get("lat"), attributes.get("lon"), None]
            self._point_line, self._point_depth = self.parser.line, self._depth
        elif tag == "trk":
            self._new_track = True
        elif self._depth == 1 and tag != "gpx":
            self.parser.fail(f"this is <{tag[:40]}>, not GPX. Export the track as GPX or CSV")

    def _end(self, tag: str) -> None:
        if self._point is not None:
            if self._depth == self._point_depth:
                self.rows.append(self._point)
                self.lines.append(self._point_line)
                self._point = None
            elif self._depth == self._point_depth + 1 and (place := _CHILDREN.get(tag.rpartition(":")[2])):
                self._point[place] = self.parser.keep_text(False)
        self._depth -= 1


def read_gpx(data: Iterable[bytes], source: str) -> Iterator[TextTable]:
    """Blocks of rows with the columns of `COLUMNS`, as they arrive. There is at least one row."""
    points = _Points(source)
    for block in chain(data, [b""]):
        try:
            points.parser.feed(block, last=not block)
        finally:  # The points before a fault come before its error.
            if points.rows:
                cells = pl.DataFrame(points.rows, schema=dict.fromkeys(COLUMNS, pl.String), orient="row")
                yield TextTable(source, COLUMNS, cells, np.array(points.lines))
                points.rows, points.lines = [], []
    if not points.tracks:
        raise FormatError(f"{source}: there are no track points (<trkpt>). Waypoints and routes are not a track")
