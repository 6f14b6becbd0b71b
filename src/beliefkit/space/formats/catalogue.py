"""Reading element sets for SGP4, from two-line elements or CCSDS Orbit Mean-Elements Messages (OMM)."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sgp4.api import Satrec
from sgp4.io import compute_checksum

from beliefkit.errors import FormatError, ModelError
from beliefkit.forks import uses_polars
from beliefkit.io.text import read_text
from beliefkit.space.earth.times import DAY, iso, shifted
from beliefkit.space.element_sets import PER_MINUTE, ElementSet, catalogue_number
from beliefkit.space.formats import ccsds
from beliefkit.space.formats.ccsds import Field
from beliefkit.space.formats.frames import celestial_covariance

_MOST_MEGABYTES = 200
_NUMBERS = {
    "MEAN_MOTION": "rev/day",
    "ECCENTRICITY": "",
    "INCLINATION": "deg",
    "RA_OF_ASC_NODE": "deg",
    "ARG_OF_PERICENTER": "deg",
    "MEAN_ANOMALY": "deg",
    "BSTAR": "",
}
_SUPPORTED = {
    "CENTER_NAME": ("EARTH",),
    "REF_FRAME": ("TEME",),
    "TIME_SYSTEM": ("UTC",),
    "MEAN_ELEMENT_THEORY": ("SGP4", "SGP/SGP4", "TLE"),
    "EPHEMERIS_TYPE": ("0", "2"),
}
_FIRST_COLUMNS = re.compile(r"[12]\s+\w?\d+[A-Z]?\s.{20}|1 \d{5}[A-Z]")
_ANGLE = r"[ \d]{2}\d\.\d{4}"
_NUMBER = r"[ \dA-HJ-NP-Z][ \d]{3}\d"
_LINES = (
    re.compile(rf"1 {_NUMBER}" + r".{10} \d\d[ \d]{2}\d\.\d{8} [ +0-]\.\d{8} .{8} [ +-][ \d]{5}[ +0-]\d [ \d].{5,6}"),
    re.compile(rf"2 {_NUMBER} {_ANGLE} {_ANGLE} [ \d]{{7}} {_ANGLE} {_ANGLE} [ \d]\d\.\d{{8}}[ \d]{{5,6}}"),
)


def read_elements(path: str | os.PathLike[str]) -> list[ElementSet]:
    """Every element set in a file of two- or three-line elements, or of OMM records as JSON, CSV, XML or KVN.

    One that is damaged, or is for another theory than SGP4, is named in a warning and skipped.
    """
    text, source = read_text(path, _MOST_MEGABYTES).replace("\N{NO-BREAK SPACE}", " "), str(path)
    if ccsds.is_json(text):
        found = ccsds.each_usable(_from_omm, ccsds.json_records(text, source))
    elif text.lstrip().startswith("<") or ccsds.holds(text, "OMM"):
        found = ccsds.each_usable(_from_omm, ccsds.parse_messages(text, source, "OMM"))
    elif re.search("MEAN.MOTION", text.lstrip()[:4000].upper()):
        found = ccsds.each_usable(_from_omm, _csv_records(source))
    else:
        found = ccsds.each_usable(_from_lines, _named_lines(text, source))
    if not found:
        raise FormatError(f"{path}: holds no two-line elements or OMM records")
    return found


@uses_polars
def _csv_records(path: str) -> list[list[Field]]:
    from beliefkit.io.tables.delimited import read_table
    from beliefkit.io.tables.times import read_dates

    table = read_table(path, ["EPOCH", *_NUMBERS])
    columns = {key: table.numbers(key).astype(str) for key in _NUMBERS} | {"EPOCH": iso(read_dates(table, "EPOCH"))}
    optional = ("OBJECT_NAME", "OBJECT_ID", "NORAD_CAT_ID", "BTERM", "AGOM", "DECAY_DATE", *_SUPPORTED)
    columns |= {key: table.text(key).to_list() for key in optional if table.find(key)} | {"the row": [""] * len(table)}
    return [
        [Field(key, str(cells[row] or ""), "", path, line) for key, cells in reversed(columns.items())]
        for row, line in enumerate(table.lines)
    ]


def _from_omm(fields: list[Field]) -> ElementSet:
    record = ccsds.by_key(fields)
    for key, allowed in _SUPPORTED.items():
        if key in record:
            record[key].choice(allowed)
    for key in ("BTERM", "AGOM"):
        if key in record and record[key].number():
            raise record[key].error("belongs to SGP4-XP; only SGP4 is supported")
    epoch = ccsds.required(record, "EPOCH", fields[0]).time()
    numbers: list[Any] = [ccsds.required(record, key, fields[0]).number(unit) for key, unit in _NUMBERS.items()]
    number = catalogue_number(record["NORAD_CAT_ID"].text.removesuffix(".0")) if "NORAD_CAT_ID" in record else 0
    if number is None:
        raise record["NORAD_CAT_ID"].error("is not a catalogue number")
    name, designator = (record[key].label if key in record else "" for key in ("OBJECT_NAME", "OBJECT_ID"))
    found = _checked(ElementSet(name or str(number), number, epoch, *numbers), record["MEAN_MOTION"])
    found = replace(found, designator=designator.upper().replace("UNKNOWN", ""))
    if "DECAY_DATE" in record:
        found = replace(found, decayed=shifted(record["DECAY_DATE"].time(), DAY))
    if "CX_X" not in record:
        return found
    try:
        return replace(found, cov=celestial_covariance(record, fields[0]._replace(text="TEME"), found.state(), epoch))
    except ModelError as error:
        raise fields[0].error(str(error)) from None


def _checked(found: ElementSet, where: Field) -> ElementSet:
    if not (0.01 < found.mean_motion < 20 and 0 <= found.eccentricity < 1 and 0 <= found.inclination <= 180):
        raise where.error("has a mean motion, eccentricity or inclination that no Earth orbit has")
    if max(map(abs, (found.node, found.perigee, found.anomaly))) > 360 or abs(found.bstar) > 1e10:
        raise where.error("has an angle beyond 360 degrees, or an impossible drag term")
    return found


def _named_lines(text: str, path: str) -> Iterator[tuple[str, Field, Field]]:
    """Each element set's name and two lines, up to column 69."""
    lines = [Field("element set", line.strip(), "", path, number) for number, line in enumerate(text.split("\n"), 1)]
    lines = [line._replace(text=line.text[:69]) for line in reversed(lines) if line.text[:1] not in ("", "#")]
    name = ""
    while lines:
        first = lines.pop()
        if not _FIRST_COLUMNS.match(first.text):
            name = first.text.removeprefix("0 ")
            continue
        if first.text[0] == "2" or not lines or not re.match(r"2\s", lines[-1].text):
            raise first.error(f"needs its line {3 - int(first.text[0])}. Was the file cut short, or edited?")
        yield name, first, lines.pop()
        name = ""


def _from_lines(lines: tuple[str, Field, Field]) -> ElementSet:
    name, first, second = lines
    for index, (line, pattern) in enumerate(zip((first, second), _LINES, strict=True), 1):
        if not pattern.fullmatch(line.text) or not line.text.isascii():
            raise line.error(f"needs its line {index} here, with every field in its own columns")
        if line.text[68:].strip() not in ("", str(compute_checksum(line.text))):
            raise line.error("fails its checksum, so a digit is wrong")
    if first.text[2:7] != second.text[2:7]:
        raise second.error("has lines for two different objects")
    if first.text[62] not in " 02":
        raise first.error(f"has ephemeris type {first.text[62]}, so it is for another theory than SGP4")
    record = Satrec.twoline2rv(first.text, second.text)
    if record.epochdays >= 367:
        raise first.error("has an epoch past the end of its year")
    year = np.datetime64(str(1957 + (record.epochyr - 57) % 100), "ns")
    epoch = shifted(year, round((record.epochdays - 1) * DAY, 6))
    angles = np.degrees([record.inclo, record.nodeo, record.argpo, record.mo]).tolist()
    numbers = record.no_kozai / PER_MINUTE, record.ecco, *angles, record.bstar
    launch = re.fullmatch(r"(\d\d)(\d{3}[A-Z]+) *", first.text[9:17])
    designator = f"{1957 + (int(launch[1]) - 57) % 100}-{launch[2]}" if launch else ""
    found = ElementSet(name or str(record.satnum), record.satnum, epoch, *numbers)
    return _checked(replace(found, designator=designator), second)
