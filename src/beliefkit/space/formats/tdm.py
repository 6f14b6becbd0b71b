"""Reading a CCSDS Tracking Data Message (503.0). Any message parses; what cannot be modelled is skipped on use."""

import os
from dataclasses import dataclass, replace
from functools import cached_property

import erfa
import numpy as np

from beliefkit.errors import FormatError, ModelError, warn
from beliefkit.io.text import read_text
from beliefkit.space.earth.times import AHEAD_OF_TAI, from_system, seconds_between, shifted
from beliefkit.space.formats.ccsds import Field, by_key, each_usable, folded, parse_messages, required
from beliefkit.space.formats.frames import rotation
from beliefkit.space.orbit.observations import Observations

_MOST_MEGABYTES = 50
_GEOMETRY = ("ANGLE_1", "ANGLE_2", "RANGE")
_DOPPLER = ("DOPPLER_INSTANTANEOUS", "DOPPLER_INTEGRATED")
_CLOCK = ("CLOCK_BIAS", "CLOCK_DRIFT")
_ANCILLARY = ("MAG", "RCS", "PRESSURE", "RHUMIDITY", "TEMPERATURE", "CARRIER_POWER", "PC_N0", "PR_N0")
_RANGE_SHARES = {"one-way": 1.0, "round-trip": 0.5}
_TO_MIDDLE = {"START": 0.5, "MIDDLE": 0.0, "END": -0.5}
_UNAMBIGUOUS = 2e9  # Metres: the round trip to a satellite well beyond the Moon.
_WHICH = "may be of the one-way or the round-trip distance. Say which, with range_is or --range-is"
_NEXT_MARK = {"": "META_START", "META_START": "META_STOP", "META_STOP": "DATA_START", "DATA_START": "DATA_STOP"}

Series = dict[np.datetime64, Field]


def range_share(range_is: str | None) -> float | None:
    """The share of a stated range that is the one-way distance."""
    if range_is not in (None, *_RANGE_SHARES):
        raise ModelError(f"range_is: expected {' or '.join(_RANGE_SHARES)}, not {range_is!r}")
    return _RANGE_SHARES.get(range_is or "")


class _Unstated(FormatError):
    """The caller has not said what a range is. That is no fault of one segment, so it refuses the file."""


@dataclass(frozen=True)
class Segment:
    """One block of a message as written: its metadata by keyword, and for each record its value and time tag."""

    start: Field
    metadata: dict[str, Field]
    records: list[tuple[Field, Field]]

    @cached_property
    def keys(self) -> set[str]:
        return {field.key for field, _ in self.records}

    def field(self, key: str) -> Field:
        return required(self.metadata, key, self.start)

    def setting(self, key: str, allowed: tuple[str, ...], default: str | None = None) -> str:
        return default if default and key not in self.metadata else self.field(key).choice(allowed)

    def number(self, key: str) -> float:
        return self.metadata[key].number() if key in self.metadata else 0.0

    def correction(self, key: str) -> float:
        """What is still to be added to the data."""
        value = self.number(f"CORRECTION_{key}")
        return value if value and self.setting("CORRECTIONS_APPLIED", ("YES", "NO")) == "NO" else 0.0

    def series(self, key: str) -> Series:
        """The records of one keyword by their time tags, in order."""
        found: Series = {}
        records = [record for record in self.records if record[0].key == key]
        for time, field in each_usable(lambda record: (record[1].time(), record[0]), records):
            if found.setdefault(time, field).text != field.text:
                raise field.error(f"has another value for the same time on line {found[time].line}")
        return dict(sorted(found.items()))

    @property
    def path(self) -> list[str]:
        """The participants' numbers in the order that the signal visits them, so the station is last."""
        path = [number.strip() for number in self.field("PATH").text.split(",")]
        if len(set(path[-2:])) < 2 or any(f"PARTICIPANT_{number}" not in self.metadata for number in path):
            raise self.metadata["PATH"].error("needs two participants or more, all of them listed")
        return path

    @property
    def is_round_trip(self) -> bool:
        return self.path[2:] == self.path[:1]

    def participant(self, number: str) -> str:
        return self.field(f"PARTICIPANT_{number}").label


@dataclass(frozen=True)
class TrackingData:
    """The segments of a message."""

    path: str
    segments: list[Segment]

    def observations(self, range_is: str | None = None) -> Observations:
        """Its angles, ranges and range rates. A warning names any other data, and any segment that cannot be used.

        The standard leaves it to the two parties whether a range or an integrated Doppler is that of the "one-way"
        distance or of the "round-trip" one, so `range_is` must say.
        """
        share = range_share(range_is)
        clocks = [segment for segment in self.segments if _clock_sign(segment)]
        jobs = [(each, keys) for each in self.segments for keys in (_GEOMETRY, _DOPPLER) if each.keys & {*keys}]
        others = {key for each in self.segments for key in each.keys if key not in _CLOCK or not _clock_sign(each)}
        unused = ", ".join(sorted(others - {*_GEOMETRY, *_DOPPLER, *_ANCILLARY}))[:200]
        if not jobs:
            only = f", only {unused}" if unused else ""
            raise FormatError(f"{self.path}: holds no angles, ranges or range rates{only}")
        found = each_usable(lambda job: [_on_utc(part, clocks) for part in _convert(*job, share)], jobs, _Unstated)
        if unused:
            warn(f"{self.path}: only angles and ranges, with their rates, are used, not {unused}", UserWarning)
        return Observations.joined(part for parts in found for part in parts)


def read_tdm(path: str | os.PathLike[str]) -> TrackingData:
    """A message, KVN or XML, or all those in a combined file."""
    messages = parse_messages(read_text(path, _MOST_MEGABYTES), str(path), "TDM")
    segments = [segment for fields in messages for segment in _segments(fields)]
    spellings: dict[str, Field] = {}
    for segment in segments:
        for key, field in segment.metadata.items():
            if key.startswith("PARTICIPANT_"):
                segment.metadata[key] = spellings.setdefault(folded(field.label), field)
    return TrackingData(str(path), segments)


def _segments(fields: list[Field]) -> list[Segment]:
    is_xml = fields[0].key == "TDM"
    blocks: list[tuple[Field, list[Field], list[tuple[Field, Field]]]] = []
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
            epoch = field
        elif mark == "DATA_START" and blocks:
            *tag, value = field.text.split()
            if len(tag) != (0 if is_xml else 1) or (is_xml and epoch is None):
                raise field.error("needs one time tag and one value")
            field._replace(text=value).number()
            blocks[-1][2].append((field._replace(text=value), epoch or field._replace(text=tag[0])))
        elif blocks or field.key in _GEOMETRY:
            raise field.error("stands outside the metadata and data blocks")
    if not blocks or (mark and not is_xml):
        raise FormatError(f"{fields[0].path}: ends before {_NEXT_MARK[mark]}. Was it cut short?")
    return [Segment(start, by_key(metadata), records) for start, metadata, records in blocks]


def _convert(segment: Segment, keys: tuple[str, ...], share: float | None) -> list[Observations]:
    """A segment's angles and ranges, or its range rates."""
    system = segment.setting("TIME_SYSTEM", ("UTC", *AHEAD_OF_TAI))
    segment.setting("MODE", ("SEQUENTIAL",), "SEQUENTIAL")
    path, is_sent = segment.path, segment.setting("TIMETAG_REF", ("RECEIVE", "TRANSMIT"), "RECEIVE") == "TRANSMIT"
    if is_sent and not segment.is_round_trip:
        raise segment.metadata["TIMETAG_REF"].error("is TRANSMIT, which is supported only from a station and back")
    # A tag is taken at the electronics, and a reading at the antenna.
    delay = segment.number(f"TRANSMIT_DELAY_{path[0]}") if is_sent else -segment.number(f"RECEIVE_DELAY_{path[-1]}")
    if not abs(delay) < 1e3:
        raise segment.start.error(f"has a delay of {abs(delay):g} s, which is not that of a station's electronics")
    series = {key: segment.series(key) for key in keys}
    first, second = series.get("ANGLE_1", {}), series.get("ANGLE_2", {})
    angles = _angles(segment, first, second) if first or second else None
    ranges = _ranges(segment, series["RANGE"], share) if series.get("RANGE") else {}

    def readings(records: Series, values: np.ndarray, kind: str, shift: float = 0.0) -> Observations:
        flight = np.array([2 * ranges.get(tag, 0.0) / erfa.CMPS * is_sent for tag in records])
        return Observations(
            from_system(shifted(np.array(list(records)), delay + shift + flight), system),
            values,
            kind,
            segment.participant(path[-1]),
            segment.participant(path[-2]),
            transmitted=is_sent & (flight == 0),
            sources=[field.source for field in records.values()],
        )

    parts = [readings(series["RANGE"], np.array(list(ranges.values())), "range")] if ranges else []
    if angles:
        parts.append(readings(*angles))
    for key in _DOPPLER:
        if series.get(key):
            rates, shift = _rates(segment, series[key], share)
            parts.append(readings(series[key], rates, "range_rate", shift))
    if (quality := segment.metadata.get("DATA_QUALITY")) and quality.text.upper() == "DEGRADED":
        warn(f"{quality.place}: DATA_QUALITY is DEGRADED, so its maker found faults in this segment", UserWarning)
    return parts


def _angles(segment: Segment, first: Series, second: Series) -> tuple[Series, np.ndarray, str]:
    kind = segment.setting("ANGLE_TYPE", ("RADEC", "AZEL"))
    for key in ("ABERRATION_YEARLY", "ABERRATION_DIURNAL"):
        if segment.correction(key):
            raise segment.metadata[f"CORRECTION_{key}"].error("has no direction, so it cannot be applied")

    def pair(tag: np.datetime64) -> tuple[np.datetime64, list[float]]:
        if tag not in first or tag not in second:
            raise (first.get(tag) or second[tag]).error("has no other angle at the same time")
        for field, least in ((first[tag], -360), (second[tag], -180)):
            if not least <= field.number("deg") <= 360:
                raise field.error(f"is {field.text[:20]}, outside {least} to 360 degrees")
        return tag, [first[tag].number(), second[tag].number()]

    degrees = dict(each_usable(pair, first | second))
    corrected = np.add(list(degrees.values()), [segment.correction("ANGLE_1"), segment.correction("ANGLE_2")])
    direction = erfa.s2c(*np.radians(corrected).T)
    if kind == "RADEC":
        times = from_system(np.array(list(degrees)), segment.field("TIME_SYSTEM").text.upper())
        direction = erfa.rxp(rotation(segment.field("REFERENCE_FRAME"), times), direction)
    around, up = erfa.c2s(direction)
    return {tag: first[tag] for tag in degrees}, np.column_stack([erfa.anp(around), up]), kind.lower()


def _ranges(segment: Segment, records: Series, share: float | None) -> dict[np.datetime64, float]:
    """Half the round trip, in metres."""
    path, named = segment.path, segment.metadata["PATH"]
    if not segment.is_round_trip:
        kind = "one-way" if len(path) == 2 else named.text[:20]
        raise named.error(f"is {kind}; only ranges from a station and back are supported")
    unit = {"KM": 1000.0, "S": erfa.CMPS}[segment.setting("RANGE_UNITS", ("KM", "S"), "KM")]
    if 0 < abs(segment.number("RANGE_MODULUS")) * unit < _UNAMBIGUOUS:
        raise segment.metadata["RANGE_MODULUS"].error("is not 0; ambiguous ranges are not supported")
    if share is None:
        raise _Unstated(str(next(iter(records.values())).error(_WHICH)))
    delay = sum(segment.number(f"{way}_DELAY_{number}") for way in ("TRANSMIT", "RECEIVE") for number in path[:2])
    correction = segment.correction("RANGE")

    def distance(tag: np.datetime64) -> tuple[np.datetime64, float]:
        metres = (records[tag].number() + correction) * unit * share - delay * erfa.CMPS / 2
        if not 0 < metres < 1e10:
            raise records[tag].error(f"is {records[tag].text[:20]}, which is not the distance to an Earth satellite")
        return tag, metres

    return dict(each_usable(distance, records))


def _rates(segment: Segment, records: Series, share: float | None) -> tuple[np.ndarray, float]:
    """Instantaneous range rates in m/s, and the seconds from each tag to that instant."""
    first = next(iter(records.values()))
    if len(segment.path) > 2 and not segment.is_round_trip:
        raise first.error("is supported only from the satellite to a station, or from a station and back")
    correction = segment.correction("DOPPLER")
    rates = np.array([1000 * (field.number("km/s") + correction) for field in records.values()])
    is_mean = first.key == "DOPPLER_INTEGRATED"
    if is_mean and segment.is_round_trip:
        if share is None:
            raise first.error(_WHICH)
        rates *= share
    if (wrong := ~(np.abs(rates) < 2e4)).any():
        raise list(records.values())[wrong.argmax()].error("is not the range rate of an Earth satellite, in km/s")
    if not is_mean:
        return rates, 0.0
    if not 0 < (interval := segment.field("INTEGRATION_INTERVAL").number()) < 1e4:
        raise segment.metadata["INTEGRATION_INTERVAL"].error("is not the seconds of a Doppler count")
    shift = interval * _TO_MIDDLE[segment.setting("INTEGRATION_REF", tuple(_TO_MIDDLE))]
    return _instantaneous(seconds_between(next(iter(records)), np.array(list(records))), rates, interval), shift


def _instantaneous(t: np.ndarray, means: np.ndarray, interval: float) -> np.ndarray:
    """A mean over T exceeds the value at its middle by T^2 f'' / 24. Each pass's own readings give f''."""
    from scipy.interpolate import CubicSpline

    step = np.median(np.diff(t)) if len(t) > 1 else interval
    values, stride = means.copy(), max(1, round(interval / step))
    for rows in np.split(np.arange(len(t)), 1 + np.flatnonzero(np.diff(t) > 5 * step)):
        if len(knots := rows[::stride]) > 2:
            values[rows] -= interval**2 / 24 * CubicSpline(t[knots], means[knots])(t[rows], 2)
    return values


def _clock_sign(segment: Segment) -> int:
    """1 where a segment gives UTC minus a station's clock, -1 for the reverse, and otherwise 0."""
    first, second = (segment.metadata.get(f"PARTICIPANT_{n}", segment.start).text.upper()[:3] for n in "12")
    return (second == "UTC") - (first == "UTC") if first and second and "CLOCK_BIAS" in segment.keys else 0


def _on_utc(seen: Observations, clocks: list[Segment]) -> Observations:
    """The readings with their station's clock corrected, by the last bias and drift before each."""
    records = {}
    for clock in clocks:
        sign, (biases, drifts) = _clock_sign(clock), map(clock.series, _CLOCK)
        if clock.participant("1" if sign > 0 else "2") == seen.stations[0]:
            for tag, bias in biases.items():
                drift = next((drifts[since].number() for since in reversed(drifts) if since <= tag), 0.0)
                if abs(bias.number()) > 1e3 or abs(drift) > 1e-3:
                    raise bias.error("is too large for a station's clock, or its drift is")
                records[tag] = sign * bias.number(), sign * drift
    if not records:
        return seen
    tags = np.array(sorted(records))
    last = tags[np.maximum(np.searchsorted(tags, seen.times, "right") - 1, 0)]
    bias, drift = np.transpose([records[tag] for tag in last])
    return replace(seen, times=shifted(seen.times, bias + drift * seconds_between(last, seen.times)))
