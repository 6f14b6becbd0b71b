"""Reading a CCSDS Tracking Data Message (503.0). Any message parses; what cannot be modelled is refused on use."""

import os
import warnings
from dataclasses import dataclass

import erfa
import numpy as np

from beliefkit.errors import FormatError, ModelError
from beliefkit.io.text import read_text
from beliefkit.space.earth.frames import EME2000_TO_GCRS
from beliefkit.space.earth.times import AHEAD_OF_TAI, from_system
from beliefkit.space.formats.ccsds import Field, by_key, parse_fields
from beliefkit.space.orbit.observations import Observations

_MOST_MEGABYTES = 50
_USED = ("ANGLE_1", "ANGLE_2", "RANGE")
_RANGE_SHARES = {"one-way": 1.0, "round-trip": 0.5}
_NEXT_MARK = {"": "META_START", "META_START": "META_STOP", "META_STOP": "DATA_START", "DATA_START": "DATA_STOP"}


@dataclass(frozen=True)
class Segment:
    """One block of a message as written: its metadata by keyword, and for each record its field and time tag."""

    start: Field
    metadata: dict[str, Field]
    records: list[tuple[Field, np.datetime64]]

    def setting(self, key: str, allowed: tuple[str, ...], default: str | None = None) -> str:
        if key not in self.metadata:
            if default is None:
                raise self.start.error(f"has no {key}, which should be {' or '.join(allowed)}")
            return default
        if (text := self.metadata[key].text.upper()) not in allowed:
            raise self.metadata[key].error(f"is {text[:20]}; only {' or '.join(allowed)} is supported")
        return text

    def number(self, key: str) -> float:
        return self.metadata[key].number() if key in self.metadata else 0.0

    def correction(self, key: str) -> float:
        """What is still to be added to the data."""
        value = self.number(f"CORRECTION_{key}")
        return value if value and self.setting("CORRECTIONS_APPLIED", ("YES", "NO")) == "NO" else 0.0

    def series(self, key: str) -> dict[np.datetime64, Field]:
        found: dict[np.datetime64, Field] = {}
        for field, time in self.records:
            if field.key == key and found.setdefault(time, field).text != field.text:
                raise field.error(f"has another value for the same time on line {found[time].line}")
        return found


@dataclass(frozen=True)
class TrackingData:
    """The segments of a message."""

    path: str
    segments: list[Segment]

    def observations(self, range_is: str | None = None) -> Observations:
        """Its angles and ranges. Other data are left out with a warning, unless they are weather or brightness.

        The standard leaves it to the two parties whether a range is the "one-way" distance or the "round-trip" one,
        so `range_is` must say.
        """
        if range_is not in (None, *_RANGE_SHARES):
            raise ModelError(f"range_is: expected {' or '.join(_RANGE_SHARES)}, not {range_is!r}")
        parts = [part for segment in self.segments for part in _convert(segment, range_is)]
        others = {field.key for segment in self.segments for field, _ in segment.records}
        unused = ", ".join(sorted(others - {*_USED, "MAG", "RCS", "PRESSURE", "RHUMIDITY", "TEMPERATURE"}))[:200]
        if not parts:
            only = f", only {unused}" if unused else ""
            raise FormatError(f"{self.path}: holds no angles or ranges{only}")
        if unused:
            warnings.warn(f"{self.path}: only angles and ranges are used, not {unused}", stacklevel=2)
        return Observations.joined(parts)


def read_tdm(path: str | os.PathLike[str]) -> TrackingData:
    """A message, KVN or XML."""
    fields = parse_fields(read_text(path, _MOST_MEGABYTES), str(path), "TDM")
    is_xml = fields[0].key != "CCSDS_TDM_VERS" and any(field.key == "TDM" for field in fields)
    blocks: list[tuple[Field, list[Field], list[tuple[Field, np.datetime64]]]] = []
    mark, epoch = "", None
    for field in fields:
        if is_xml and field.key in ("METADATA", "DATA", "OBSERVATION"):
            mark, epoch = "META_START" if field.key == "METADATA" else "DATA_START", None
        elif field.key in _NEXT_MARK.values():
            if field.key != _NEXT_MARK[mark]:
                raise field.error(f"comes where {_NEXT_MARK[mark]} should")
            mark = field.key if field.key != "DATA_STOP" else ""
        if field.key in ("META_START", "METADATA"):
            blocks.append((field, [], []))
        elif not field.text or field.key == "COMMENT":
            continue
        elif mark == "META_START":
            blocks[-1][1].append(field)
        elif is_xml and field.key == "EPOCH":
            epoch = field.time()
        elif mark == "DATA_START" and blocks:
            *tag, value = field.text.split()
            if len(tag) != (0 if is_xml else 1) or (is_xml and epoch is None):
                raise field.error("needs one time tag and one value")
            field._replace(text=value).number()
            blocks[-1][2].append((field._replace(text=value), epoch or field._replace(text=tag[0]).time()))
        elif blocks or field.key in _USED:
            raise field.error("stands outside the metadata and data blocks")
    if not blocks or (mark and not is_xml):
        raise FormatError(f"{path}: ends before {_NEXT_MARK[mark]}. Was it cut short?")
    return TrackingData(str(path), [Segment(start, by_key(metadata), records) for start, metadata, records in blocks])


def _convert(segment: Segment, range_is: str | None) -> list[Observations]:
    first, second, ranges = map(segment.series, _USED)
    if not (first or second or ranges):
        return []
    system = segment.setting("TIME_SYSTEM", ("UTC", *AHEAD_OF_TAI))
    segment.setting("MODE", ("SEQUENTIAL",), "SEQUENTIAL")
    segment.setting("TIMETAG_REF", ("RECEIVE",), "RECEIVE")
    path = _path(segment)
    parts = []
    if first or second:
        if lone := [(first | second)[time] for time in first.keys() ^ second.keys()]:
            raise min(lone, key=lambda field: field.line).error("has no other angle at the same time")
        parts.append((first, *_angles(segment, [(first[time], second[time]) for time in first])))
    if ranges:
        parts.append((ranges, _ranges(segment, list(ranges.values()), path, range_is), "range"))
    return [
        Observations(from_system(np.array(list(tags)), system), values, kind, path[-1], path[-2])
        for tags, values, kind in parts
    ]


def _path(segment: Segment) -> list[str]:
    """The participants in the order that the signal visits them, so the station is last."""
    if "PATH" not in segment.metadata:
        raise segment.start.error("has no PATH, so the station cannot be told from the satellite")
    field = segment.metadata["PATH"]
    keys = [f"PARTICIPANT_{number.strip()}" for number in field.text.split(",")]
    if not set(keys) <= segment.metadata.keys():
        raise field.error("names a participant that is not listed")
    if len(set(keys)) != 2 or keys[2:] not in ([], keys[:1]):
        raise field.error(f"is {field.text[:20]}; only satellite to station, or there and back, is supported")
    return [segment.metadata[key].text for key in keys]


def _angles(segment: Segment, pairs: list[tuple[Field, Field]]) -> tuple[np.ndarray, str]:
    kind = segment.setting("ANGLE_TYPE", ("RADEC", "AZEL"))
    for key in ("ABERRATION_YEARLY", "ABERRATION_DIURNAL"):
        if segment.correction(key):
            raise segment.metadata[f"CORRECTION_{key}"].error("has no direction, so it cannot be applied")
    for pair in pairs:
        for field, limit in zip(pair, (360, 90), strict=True):
            if abs(field.number("deg")) > limit:
                raise field.error(f"is {field.text[:20]}, beyond {limit} degrees")
    degrees = np.array([[field.number() for field in pair] for pair in pairs])
    direction = erfa.s2c(*np.radians(degrees + [segment.correction("ANGLE_1"), segment.correction("ANGLE_2")]).T)
    if kind == "RADEC" and segment.setting("REFERENCE_FRAME", ("EME2000", "ICRF", "GCRF")) == "EME2000":
        direction = direction @ EME2000_TO_GCRS.T
    around, up = erfa.c2s(direction)
    return np.column_stack([erfa.anp(around), up]), kind.lower()


def _ranges(segment: Segment, fields: list[Field], path: list[str], range_is: str | None) -> np.ndarray:
    if len(path) != 3:
        raise segment.metadata["PATH"].error("is one-way; only ranges from a station and back are supported")
    unit = {"KM": 1000.0, "S": erfa.CMPS}[segment.setting("RANGE_UNITS", ("KM", "S"), "KM")]
    if segment.number("RANGE_MODULUS"):
        raise segment.metadata["RANGE_MODULUS"].error("is not 0; ambiguous ranges are not supported")
    if range_is is None:
        raise fields[0].error("may be the one-way or the round-trip distance. Say which, with range_is or --range-is")
    delay = sum(segment.number(key) for key in segment.metadata if key.startswith(("TRANSMIT_DELAY", "RECEIVE_DELAY")))
    correction, metres = segment.correction("RANGE"), []
    for field in fields:
        metres.append((field.number() + correction) * unit * _RANGE_SHARES[range_is] - delay * erfa.CMPS / 2)
        if not 0 < metres[-1] < 1e10:
            raise field.error(f"is {field.text[:20]}, which is not the distance to an Earth satellite")
    return np.column_stack([metres, np.full(len(metres), np.nan)])
