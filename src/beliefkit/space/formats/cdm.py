"""Reading a CCSDS Conjunction Data Message (508.0). Only the fields that the probability uses are checked."""

import os
import re
from contextlib import suppress

import numpy as np

from beliefkit.errors import FormatError
from beliefkit.io.text import read_text
from beliefkit.space.collision.conjunction import Conjunction
from beliefkit.space.earth.frames import EME2000_TO_GCRS, from_fixed, orbital_axes, rotated
from beliefkit.space.formats.ccsds import Field, by_key, parse_fields, split_unit

_MOST_MEGABYTES = 1
_STATE = {"X": "km", "Y": "km", "Z": "km", "X_DOT": "km/s", "Y_DOT": "km/s", "Z_DOT": "km/s"}
_AXES = ("R", "T", "N", "RDOT", "TDOT", "NDOT")
_COVARIANCE_UNITS = ("m**2", "m**2/s", "m**2/s**2")
_OWN_RADII = ("HBR", "EXCLUSION_VOLUME_RADIUS", "OPERATOR_HARD_BODY_RADIUS")
_FIXED = re.compile(r"ITRF[-\d]*")


def read_cdm(path: str | os.PathLike[str]) -> Conjunction:
    """The conjunction in a message, KVN or XML, with states and covariances in GCRS, metres and seconds.

    Its `radius` is the message's HBR comment, or else the sum of the objects' own radii, or else None.
    """
    fields = parse_fields(read_text(path, _MOST_MEGABYTES), str(path), "CDM")
    starts = [index for index, field in enumerate(fields) if field.key == "OBJECT"]
    if [fields[index].text.upper() for index in starts] != ["OBJECT1", "OBJECT2"]:
        raise FormatError(f"{path}: expected OBJECT = OBJECT1 and then OBJECT2, once each. Put one message in a file")
    header = by_key(fields[: starts[0]])
    sections = fields[starts[0] : starts[1]], fields[starts[1] :]
    objects = [by_key(section) for section in sections]
    if "TCA" not in header:
        raise FormatError(f"{path}: has no TCA")
    time = header["TCA"].time()
    for field in fields:
        if field.key == "TIME_SYSTEM" and field.text.upper() not in ("", "UTC"):
            raise field.error(f"is {field.text[:20]}, but the standard requires UTC")

    frames = [_required(entries, "REF_FRAME") for entries in objects]
    if frames[0].text.upper() != frames[1].text.upper():
        raise frames[1].error(f"is {frames[1].text[:20]}, but the standard requires the frame of OBJECT1")
    states = np.array([_state(entries) for entries in objects])
    if _FIXED.fullmatch(frame := frames[0].text.upper()):
        states = from_fixed(states, time)
    elif frame == "EME2000":
        states = rotated(EME2000_TO_GCRS, states)
    elif frame != "GCRF":
        raise frames[0].error(f"is {frame[:20]}; only EME2000, GCRF and ITRF are supported")

    with np.errstate(all="ignore"):
        turns = np.array([np.kron(np.eye(2), axes) for axes in orbital_axes(states)])
        covs = turns @ np.array([_covariance(entries) for entries in objects]) @ turns.mT
    first, second = (part.get("OBJECT_NAME") or part.get("OBJECT_DESIGNATOR") or part["OBJECT"] for part in objects)
    return Conjunction(
        states,
        (covs + covs.mT) / 2,
        _radius(fields[: starts[0]], sections),
        (first.text, second.text),
        time,
        _optional(header.get("COLLISION_PROBABILITY")),
        _problem(states, covs, header),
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
    if (centre := entries.get("ORBIT_CENTER")) and centre.text.upper() != "EARTH":
        raise centre.error(f"is {centre.text[:20]}; only EARTH is supported")
    return [1000 * _bounded(_required(entries, key), unit, 1e7) for key, unit in _STATE.items()]


def _covariance(entries: dict[str, Field]) -> np.ndarray:
    if "CR_R" not in entries and (other := entries.get("ALT_COV_TYPE")):
        raise other.error(f"is {other.text[:20]}; only the RTN covariance is supported")
    frame = entries.get("COV_REF_FRAME")
    if frame and "ALT_COV_TYPE" not in entries and frame.text.upper() not in ("RTN", "RIC", "RSW", "UVW"):
        raise frame.error(f"is {frame.text[:20]}; only the RTN covariance is supported")
    has_velocity = any(_optional(entries.get(f"C{axis}_{axis}")) for axis in _AXES[3:])
    cov = np.zeros((6, 6))
    for row in range(6 if has_velocity else 3):
        for column in range(row + 1):
            field = _required(entries, f"C{_AXES[row]}_{_AXES[column]}")
            cov[row, column] = cov[column, row] = _bounded(field, _COVARIANCE_UNITS[row // 3 + column // 3], 1e25)
        if cov[row, row] < 0:
            raise field.error("is a variance, and cannot be negative")
    return cov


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
    comments = [[field for field in part if field.key == "COMMENT"] for part in (header, *sections)]
    combined, first, second = (_labelled(part, "HBR") for part in comments)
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
