"""Reading a CCSDS Conjunction Data Message (508.0). Only the fields that the probability uses are checked."""

import os
import re
from contextlib import suppress

import numpy as np

from beliefkit.errors import FormatError
from beliefkit.io.text import read_text
from beliefkit.space.collision.conjunction import Conjunction
from beliefkit.space.earth.frames import orbital_axes
from beliefkit.space.earth.times import shifted
from beliefkit.space.formats.ccsds import Field, by_key, each_usable, is_json, json_records, parse_messages, split_unit
from beliefkit.space.formats.frames import RTN, STATE, celestial_states, is_fixed

_MOST_MEGABYTES, _MOST_FOR_ONE = 100, 1
_AXES = ("R", "T", "N", "RDOT", "TDOT", "NDOT")
_COVARIANCE_UNITS = ("m**2", "m**2/s", "m**2/s**2")
_OWN_RADII = ("HBR", "EXCLUSION_VOLUME_RADIUS", "OPERATOR_HARD_BODY_RADIUS")
_OBJECT = re.compile(r"(?:SAT|OBJECT)_?([12])")
_OBJECT_PREFIX = re.compile(_OBJECT.pattern + "_(.+)")
_RELATIVE = ("TCA", "MISS_DISTANCE", "RELATIVE_SPEED", "COLLISION_PROBABILITY")


def read_cdm(path: str | os.PathLike[str]) -> Conjunction:
    """The conjunction in a message, KVN, XML or JSON, with states and covariances in GCRS, metres and seconds.

    Its `radius` is the message's HBR comment, or else the sum of the objects' own radii, or else None.
    """
    if len(messages := cdm_messages(path, _MOST_FOR_ONE)) > 1:
        raise FormatError(f"{path}: holds {len(messages)} messages. Put one message in a file, or use read_cdms")
    return conjunction_from(messages[0])


def read_cdms(path: str | os.PathLike[str]) -> list[Conjunction]:
    """Every conjunction in a file, such as a list from Space-Track. A warning names any message that is skipped."""
    return each_usable(conjunction_from, cdm_messages(path))


def cdm_messages(path: str | os.PathLike[str], most_megabytes: int = _MOST_MEGABYTES) -> list[list[Field]]:
    """The fields of each message in a file."""
    text = read_text(path, most_megabytes)
    if not is_json(text):
        return parse_messages(text, str(path), "CDM")
    if not (records := json_records(text, str(path))):
        raise FormatError(f"{path}: holds no messages")
    return [_in_order(record) for record in records]


def _in_order(record: list[Field]) -> list[Field]:
    """The fields of a JSON record as KVN would have them. An object's start with SAT1_, or stand under OBJECT1."""
    parts = {"": [record[0]]} | {n: [record[0]._replace(key="OBJECT", text=f"OBJECT{n}")] for n in "12"}
    current = ""
    for field in record[1:]:
        if start := _OBJECT.fullmatch(field.text.upper() if field.key == "OBJECT" else field.key):
            current = start[1]
            continue
        number, key = match.groups() if (match := _OBJECT_PREFIX.fullmatch(field.key)) else (current, field.key)
        if key.startswith("COMMENT"):
            parts[number].append(field._replace(key="COMMENT"))
        elif key != "OBJECT":
            parts["" if key in _RELATIVE else number].append(field._replace(key=key))
    return [field for part in parts.values() for field in part]


def conjunction_from(fields: list[Field]) -> Conjunction:
    """`read_cdm` for one of `cdm_messages`."""
    starts = [index for index, field in enumerate(fields) if field.key == "OBJECT"]
    if [fields[index].text.upper() for index in starts] != ["OBJECT1", "OBJECT2"]:
        raise FormatError(f"{fields[0].place}: expected OBJECT = OBJECT1 and then OBJECT2, once each")
    header = by_key(fields[: starts[0]])
    sections = fields[starts[0] : starts[1]], fields[starts[1] :]
    objects = [by_key(section) for section in sections]
    if "MIN_RNG" in header:
        raise FormatError(f"{fields[0].place}: is a public summary of a CDM, with no states or covariances")
    if "TCA" not in header:
        raise FormatError(f"{fields[0].place}: has no TCA")
    time = header["TCA"].time()
    if (fraction := header.get("TCA_FRACTION")) and "." not in header["TCA"].text:
        time = shifted(time, fraction._replace(text=f"0.{fraction.text.zfill(3)}").number())  # Milliseconds.
    for field in fields:
        if field.key == "TIME_SYSTEM" and field.text.upper() not in ("", "UTC"):
            raise field.error(f"is {field.text[:20]}, but the standard requires UTC")

    frames = [_required(entries, "REF_FRAME") for entries in objects]
    if frames[0].text.upper() != frames[1].text.upper():
        raise frames[1].error(f"is {frames[1].text[:20]}, but the standard requires the frame of OBJECT1")
    if not is_fixed(frames[0]):
        frames[0].choice(["EME2000", "GCRF", "ITRF"])
    states = celestial_states(frames[0], np.array([_state(entries) for entries in objects]), time)

    with np.errstate(all="ignore"):
        turns = np.array([np.kron(np.eye(2), axes) for axes in orbital_axes(states)])
        covs = turns @ np.array([_covariance(entries) for entries in objects]) @ turns.mT
    first, second = (part.get("OBJECT_NAME") or part.get("OBJECT_DESIGNATOR") or part["OBJECT"] for part in objects)
    return Conjunction(
        states,
        (covs + covs.mT) / 2,
        _radius(fields[: starts[0]], sections),
        (first.label, second.label),
        time,
        _optional(header.get("COLLISION_PROBABILITY")),
        _problem(states, covs, header),
        tuple(
            f"{name.label} has a default covariance, not one from its orbit's fit, so the probability is only nominal"
            for name, entries in zip((first, second), objects, strict=True)
            if "COVARIANCE_METHOD" in entries and entries["COVARIANCE_METHOD"].text.upper() == "DEFAULT"
        ),
    )


def _required(entries: dict[str, Field], key: str) -> Field:
    if key not in entries:
        raise entries["OBJECT"].error(f"= {entries['OBJECT'].text} has no {key}")
    return entries[key]


def _optional(field: Field | None, unit: str = "") -> float | None:
    with suppress(FormatError):
        return field.number(unit) if field else None
    return None


def _bounded(field: Field, unit: str, limit: float) -> float:
    if abs(value := field.number(unit)) > limit:
        raise field.error(f"is {value:g} {unit}, too large for an Earth orbit")
    return value


def _state(entries: dict[str, Field]) -> list[float]:
    if centre := entries.get("ORBIT_CENTER"):
        centre.choice(["EARTH"])
    return [1000 * _bounded(_required(entries, key), unit, 1e7) for key, unit in STATE.items()]


def _covariance(entries: dict[str, Field]) -> np.ndarray:
    if "CR_R" not in entries and (other := entries.get("ALT_COV_TYPE")):
        raise other.error(f"is {other.text[:20]}; only the RTN covariance is supported")
    frame = entries.get("COV_REF_FRAME")
    if frame and "ALT_COV_TYPE" not in entries and frame.text.upper() not in RTN:
        raise frame.error(f"is {frame.text[:20]}; only the RTN covariance is supported")
    has_velocity = any(_optional(entries.get(f"C{axis}_{axis}")) for axis in _AXES[3:])
    cov = np.zeros((6, 6))
    for row in range(6 if has_velocity else 3):
        for column in range(row + 1):
            field = _required(entries, f"C{_AXES[row]}_{_AXES[column]}")
            cov[row, column] = cov[column, row] = _bounded(field, _COVARIANCE_UNITS[row // 3 + column // 3], 1e25)
        if cov[row, row] < 0:
            raise field.error("is a variance, and cannot be negative")
    known = np.diag(cov) > 0  # Section 5.2.8: a variance of zero discounts its row and column.
    return cov * np.outer(known, known)


def _labelled(fields: list[Field], label: str) -> float | None:
    """The radius in the first field or comment that reads `label = value`."""
    for field in fields:
        if field.key == "COMMENT":
            key, _, text = field.text.partition("=")
            value, unit = split_unit(text)
            field = field._replace(key="_".join(key.upper().split()), text=value, unit=unit)
        if field.key == label and field.text.upper() not in ("", "NAN"):
            if (radius := field.number("m")) < 0:
                raise field.error("cannot be negative")
            return radius
    return None


def _radius(header: list[Field], sections: tuple[list[Field], list[Field]]) -> float | None:
    """An HBR comment is the combined radius, unless it stands with each object and not in the header."""
    comments = [[field for field in part if field.key == "COMMENT"] for part in sections]
    combined, first, second = (_labelled(part, "HBR") for part in (header, *comments))
    if combined or (first is None) != (second is None):
        return combined or first or second or None
    own = [[radius for label in _OWN_RADII if (radius := _labelled(part, label)) is not None] for part in sections]
    return (own[0][0] + own[1][0] or None) if all(own) else None


def _problem(states: np.ndarray, covs: np.ndarray, header: dict[str, Field]) -> str | None:
    if not np.isfinite(covs).all():
        return "a state is zero, or moves straight up or down, so it has no RTN frame"
    r, v = np.split(states[1] - states[0], 2)
    miss, speed = np.linalg.norm(r), np.linalg.norm(v)
    stated_miss = _optional(header.get("MISS_DISTANCE"), "m")
    stated_speed = _optional(header.get("RELATIVE_SPEED"), "m/s")
    slack = 10 + 1e-3 * speed  # TCA is printed to the millisecond.
    if stated_miss is not None and abs(miss - stated_miss) > slack + 0.05 * stated_miss:
        return f"its states are {miss:.0f} m apart, but its MISS_DISTANCE is {stated_miss:g} m. Were they blanked?"
    if stated_speed and abs(speed - stated_speed) > 10 + 0.05 * stated_speed:
        return f"its states pass at {speed:.5g} m/s, but its RELATIVE_SPEED is {stated_speed:g} m/s. Are they in km/s?"
    return None
