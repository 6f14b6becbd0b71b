"""Mean element sets for SGP4, from two-line elements or CCSDS Orbit Mean-Elements Messages (OMM)."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import erfa
import numpy as np
from sgp4.api import SGP4_ERRORS, WGS72, Satrec, SatrecArray
from sgp4.io import compute_checksum

from beliefkit.errors import FormatError, ModelError
from beliefkit.forks import uses_polars
from beliefkit.io.text import read_text
from beliefkit.space.earth.frames import rotated, teme_to_celestial
from beliefkit.space.earth.times import DAY, days, iso, shifted, utc
from beliefkit.space.formats.ccsds import Field, by_key, parse_fields

_MOST_MEGABYTES = 200
_PER_MINUTE = 2 * np.pi / 1440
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
    "EPHEMERIS_TYPE": ("0", "2", "3"),
}
_ANGLE = r"[ \d]{2}\d\.\d{4}"
_LINES = (
    re.compile(
        r"1 [ \dA-Z][ \d]{3}\d.{10} \d\d[ \d]{2}\d\.\d{8} [ +0-]\.\d{8} .{8} [ +-][ \d]{5}[ +0-]\d [ 023].{5}\d?", re.A
    ),
    re.compile(
        rf"2 [ \dA-Z][ \d]{{3}}\d {_ANGLE} {_ANGLE} [ \d]{{7}} {_ANGLE} {_ANGLE} [ \d]\d\.\d{{8}}[ \d]{{5}}\d?", re.A
    ),
)


@dataclass(frozen=True)
class ElementSet:
    """One object's mean elements at `epoch` (UTC). The mean motion is in revolutions a day and angles in degrees."""

    name: str
    number: int
    epoch: np.datetime64
    mean_motion: float
    eccentricity: float
    inclination: float
    node: float
    perigee: float
    anomaly: float
    bstar: float = 0.0

    def state(self, time: Any = None) -> np.ndarray:
        """Position and velocity (..., 6) by SGP4, in GCRS, metres and seconds; by default at the epoch."""
        time = utc(self.epoch if time is None else time)
        errors, states = _sgp4([self], np.ravel(time))
        if errors.any():
            when = iso(np.ravel(time)[errors[0].argmax()])
            raise ModelError(f"time: SGP4 fails for {self.name} at {when}: {SGP4_ERRORS[errors.max()]}")
        return states.reshape(*np.shape(time), 6)


def catalogue_states(element_sets: Sequence[ElementSet], times: Any) -> np.ndarray:
    """States (objects, times, 6) by SGP4, in GCRS, metres and seconds; NaN where SGP4 fails, as after a re-entry."""
    errors, states = _sgp4(element_sets, np.ravel(utc(times)))
    return np.where(errors[..., None], np.nan, states)


def _sgp4(element_sets: Sequence[ElementSet], times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    records = []
    for s in element_sets:
        perigee, inclination, anomaly, node = np.radians([s.perigee, s.inclination, s.anomaly, s.node])
        since_1950, rate, record = days(s.epoch) + 18263.5, s.mean_motion * _PER_MINUTE, Satrec()
        record.sgp4init(
            WGS72, "i", 0, since_1950, s.bstar, 0, 0, s.eccentricity, perigee, inclination, anomaly, rate, node
        )
        records.append(record)
    errors, positions, velocities = SatrecArray(records).sgp4(np.full(len(times), erfa.DJ00), days(times))
    return errors, rotated(teme_to_celestial(times), 1000 * np.concatenate([positions, velocities], axis=-1))


def read_elements(path: str | os.PathLike[str]) -> list[ElementSet]:
    """Every element set in a file of two- or three-line elements, or of OMM records as JSON, CSV, XML or KVN."""
    text, source = read_text(path, _MOST_MEGABYTES), str(path)
    start = text.lstrip()[:4000].upper()
    if re.match(r"\[\s*[{\]]|\{", start):
        found = [_from_omm(record, source) for record in _json_records(text, source)]
    elif start.startswith("<") or "CCSDS_OMM_VERS =" in " ".join(start.replace("=", " =").split()):
        found = [_from_omm(record, source) for record in _ccsds_records(text, source)]
    elif re.search("MEAN.MOTION", start):
        found = [_from_omm(record, source) for record in _csv_records(source)]
    else:
        found = _from_lines(text, source)
    if not found:
        raise FormatError(f"{path}: holds no two-line elements or OMM records")
    return found


def _json_records(text: str, path: str) -> list[dict[str, Field]]:
    try:
        records = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path}: is not valid JSON: {error}") from None
    found = []
    for number, record in enumerate(records if isinstance(records, list) else [records], 1):
        pairs = [(k, v) for k, v in record.items() if v is not None] if isinstance(record, dict) else []
        found.append(by_key([Field(k.upper(), str(v).strip(), "", path, number, "record") for k, v in pairs]))
    return found


def _ccsds_records(text: str, path: str) -> list[dict[str, Field]]:
    records: list[list[Field]] = []
    for field in parse_fields(text, path, "OMM"):
        if field.key in ("OMM", "CCSDS_OMM_VERS"):
            records.append([])
        elif records:
            records[-1].append(field)
    return [by_key(record) for record in records]


@uses_polars
def _csv_records(path: str) -> list[dict[str, Field]]:
    from beliefkit.io.tables.delimited import read_table
    from beliefkit.io.tables.times import read_dates

    table = read_table(path, ["EPOCH", *_NUMBERS])
    columns = {key: table.numbers(key).astype(str) for key in _NUMBERS} | {"EPOCH": iso(read_dates(table, "EPOCH"))}
    optional = ("OBJECT_NAME", "NORAD_CAT_ID", *_SUPPORTED)
    columns |= {key: table.text(key).to_list() for key in optional if table.find(key)}
    return [
        by_key([Field(key, str(cells[row] or ""), "", path, line) for key, cells in columns.items()])
        for row, line in enumerate(table.lines)
    ]


def _from_omm(record: dict[str, Field], path: str) -> ElementSet:
    if not record:
        raise FormatError(f"{path}: has a record with no fields")
    for key, allowed in _SUPPORTED.items():
        if key in record and record[key].text.upper().removesuffix(".0") not in allowed:
            raise record[key].error(f"is {record[key].text[:20]}; only {' or '.join(allowed)} is supported")
    for key in ("EPOCH", *_NUMBERS):
        if key not in record:
            raise next(iter(record.values())).error(f"starts a record that has no {key}")
    number = int(record["NORAD_CAT_ID"].number()) if "NORAD_CAT_ID" in record else 0
    name = record["OBJECT_NAME"].text if "OBJECT_NAME" in record else str(number)
    numbers = [record[key].number(unit) for key, unit in _NUMBERS.items()]
    return _checked(ElementSet(name, number, record["EPOCH"].time(), *numbers), record["MEAN_MOTION"])


def _checked(found: ElementSet, where: Field) -> ElementSet:
    if not (0.01 < found.mean_motion < 20 and 0 <= found.eccentricity < 1 and 0 <= found.inclination <= 180):
        raise where.error("has a mean motion, eccentricity or inclination that no Earth orbit has")
    if max(map(abs, (found.node, found.perigee, found.anomaly))) > 360 or abs(found.bstar) > 1e10:
        raise where.error("has an angle beyond 360 degrees, or an impossible drag term")
    return found


def _from_lines(text: str, path: str) -> list[ElementSet]:
    found, name = [], ""
    lines = (Field("element set", line.strip(), "", path, number) for number, line in enumerate(text.split("\n"), 1))
    lines = (line for line in lines if line.text and not line.text.startswith("#"))
    for first in lines:
        if not re.match(r"[12]\s+\w?\d+[A-Z]?\s.{20}|1 \d{5}[A-Z]", first.text):
            name = first.text.removeprefix("0 ")
            continue
        second = next(lines, first._replace(text=""))
        for index, (line, pattern) in enumerate(zip((first, second), _LINES, strict=True), 1):
            if not pattern.fullmatch(line.text) or not line.text.isascii():
                raise line.error(f"needs its line {index} here, for SGP4, with every field in its own columns")
            if line.text[68:] not in ("", str(compute_checksum(line.text))):
                raise line.error("fails its checksum, so a digit is wrong")
        if first.text[2:7] != second.text[2:7]:
            raise second.error("has lines for two different objects")
        record = Satrec.twoline2rv(first.text, second.text)
        year = np.datetime64(str(1957 + (record.epochyr - 57) % 100), "ns")
        epoch = shifted(year, round((record.epochdays - 1) * DAY, 6))
        angles = np.degrees([record.inclo, record.nodeo, record.argpo, record.mo]).tolist()
        numbers = record.no_kozai / _PER_MINUTE, record.ecco, *angles, record.bstar
        found.append(_checked(ElementSet(name or str(record.satnum), record.satnum, epoch, *numbers), second))
        name = ""
    return found
