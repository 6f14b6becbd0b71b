"""Reading and writing CCSDS Orbit Ephemeris and Orbit Parameter Messages (OEM and OPM, 502.0)."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from beliefkit.errors import FormatError, ModelError, warn
from beliefkit.files import replacing
from beliefkit.io.text import read_text
from beliefkit.space.earth.times import AHEAD_OF_TAI, from_system, iso, utc
from beliefkit.space.ephemeris import Ephemeris
from beliefkit.space.formats.ccsds import Field, by_key, each_usable, holds, parse_messages, required
from beliefkit.space.formats.frames import COVARIANCE, LOWER, STATE, celestial_covariance, celestial_states

_MOST_MEGABYTES = 100
_LONGEST_NAME = 200


def read_ephemerides(path: str | os.PathLike[str]) -> list[Ephemeris]:
    """Each segment of the OEMs in a file, KVN or XML, and each OPM as an ephemeris of one state.

    One that cannot be used is named in a warning and skipped.
    """
    text = read_text(path, _MOST_MEGABYTES)
    messages = [m for kind in ("OEM", "OPM") if holds(text, kind) for m in parse_messages(text, str(path), kind)]
    segments = [segment for fields in messages for segment in _split(fields, "META_START", "METADATA") or [fields]]
    if not segments:
        raise FormatError(f"{path}: is not a CCSDS OEM or OPM")
    return each_usable(_ephemeris, segments)


def _split(fields: list[Field], *keys: str) -> list[list[Field]]:
    """The runs of fields that each begin with one of the `keys`."""
    starts = [index for index, field in enumerate(fields) if field.key in keys]
    return [fields[start:stop] for start, stop in zip(starts, [*starts[1:], len(fields)], strict=False)]


def _keyed(fields: list[Field]) -> Iterator[Field]:
    """The fields, with the numbers in an OEM's data lines under the keywords that they have in XML."""
    in_covariance = False
    keys: Iterator[str] = iter(())
    for field in fields:
        if field.key:
            in_covariance |= field.key == "COVARIANCE_START"
            keys = iter(COVARIANCE) if field.key == "EPOCH" else keys
            yield field
            continue
        cells = field.text.split()
        if not in_covariance:
            keys = iter(["EPOCH", *STATE, "X_DDOT", "Y_DDOT", "Z_DDOT"][: 10 if len(cells) == 10 else 7])
        for cell in cells:
            if (key := next(keys, None)) is None:
                raise FormatError(f"{field.place}: has more numbers than a state or a covariance")
            yield Field(key, cell, "", field.path, field.line)


def _ephemeris(fields: list[Field]) -> Ephemeris:
    start, blocks = fields[0], _split(keyed := list(_keyed(fields)), "EPOCH")
    metadata = by_key(keyed[: len(keyed) - sum(map(len, blocks))])
    required(metadata, "CENTER_NAME", start).choice(["EARTH"])
    system = required(metadata, "TIME_SYSTEM", start).choice(["UTC", *AHEAD_OF_TAI])
    frame, records = required(metadata, "REF_FRAME", start), [by_key(block) | {"EPOCH": block[0]} for block in blocks]
    if "REF_FRAME_EPOCH" in metadata and frame.text.upper().startswith(("TOD", "MOD", "TEME")):
        raise metadata["REF_FRAME_EPOCH"].error("is given, but only the frame of each state's own date is supported")

    def times(tags: list[Field]) -> np.ndarray:
        return from_system(np.array([tag.time() for tag in tags], "M8[ns]"), system)

    if not (rows := [record for record in records if "X" in record]):
        raise start.error("has no states")
    epochs = times([row["EPOCH"] for row in rows])
    for burn in (field for field in keyed if field.key == "MAN_EPOCH_IGNITION"):
        if times([burn])[0] >= epochs[0]:
            raise burn.error("plans a manoeuvre, which is not modelled. Give an OEM that includes it")
    km = [[required(row, key, row["EPOCH"]).number(unit) for key, unit in STATE.items()] for row in rows]
    ends = [metadata.get(f"USEABLE_{end}_TIME", rows[row]["EPOCH"]) for end, row in (("START", 0), ("STOP", -1))]
    name, designator = (metadata[key].label if key in metadata else "" for key in ("OBJECT_NAME", "OBJECT_ID"))
    try:
        states = celestial_states(frame, 1000 * np.array(km), epochs)
        found = Ephemeris(epochs, states, None, None, name, designator.upper().replace("UNKNOWN", ""), times(ends))
    except ModelError as error:
        raise FormatError(f"{start.place}: {error}") from None
    found = replace(found, coefficients=(_per_mass(rows[0], "DRAG"), _per_mass(rows[0], "SOLAR_RAD")))
    records = [record for record in records if "CX_X" in record]
    tags = times([record["EPOCH"] for record in records])
    covs = {
        tag: cov
        for record, tag, state in zip(records, tags, found.state(tags), strict=True)
        if np.isfinite(state).all() and (cov := celestial_covariance(record, frame, state, tag)) is not None
    }
    return replace(found, covs=list(covs.values()), cov_times=np.array(list(covs))) if covs else found


def _per_mass(record: dict[str, Field], force: str) -> float:
    """A force's coefficient times its area over the mass, or NaN if an OPM does not give them."""
    units = {f"{force}_COEFF": "", f"{force}_AREA": "m**2", "MASS": "kg"}
    coefficient, area, mass = (record[key].number(unit) if key in record else np.nan for key, unit in units.items())
    return coefficient * area / mass if mass > 0 and 0 <= coefficient * area < 100 * mass else np.nan


def write_oem(path: str | os.PathLike[str], times: Any, beliefs: Any, name: str = "", designator: str = "") -> None:
    """An OEM in KVN, with a covariance for each state. `beliefs` is what `fit.at(times)` gives, in GCRS.

    It ends with a warning where they turn to NaN, after a re-entry.
    """
    tags, states, covs = _in_message_units(times, beliefs)
    lines = [*_header("OEM"), "META_START", *_metadata(name, designator)]
    lines += [f"START_TIME = {tags[0]}", f"STOP_TIME = {tags[-1]}"]
    if len(tags) >= 4:
        lines += ["INTERPOLATION = HERMITE", "INTERPOLATION_DEGREE = 7"]
    lines += ["META_STOP", *(f"{tag} {_numbers(state)}" for tag, state in zip(tags, states, strict=True))]
    lines.append("COVARIANCE_START")
    for tag, cov in zip(tags, covs, strict=True):
        lines += [f"EPOCH = {tag}", "COV_REF_FRAME = GCRF", *(_numbers(cov[row, : row + 1]) for row in range(6))]
    _write(path, [*lines, "COVARIANCE_STOP"])


def write_opm(path: str | os.PathLike[str], time: Any, belief: Any, name: str = "", designator: str = "") -> None:
    """An OPM in KVN, with its covariance, from a belief about position and velocity in GCRS such as `fit.at(time)`."""
    if np.size(time) != 1:
        raise ModelError("time: an OPM holds one state. Use write_oem for several")
    (tag,), (state,), (cov,) = _in_message_units(time, belief)

    def block(units: dict[str, str], values: np.ndarray) -> list[str]:
        return [f"{key} = {_numbers([value])} [{units[key]}]" for key, value in zip(units, values, strict=True)]

    lines = [*_header("OPM"), *_metadata(name, designator), f"EPOCH = {tag}", *block(STATE, state)]
    _write(path, [*lines, "COV_REF_FRAME = GCRF", *block(COVARIANCE, cov[LOWER])])


def _in_message_units(times: Any, beliefs: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Distinct time tags in order, and their states and covariances in kilometres."""
    times, states, covs = np.ravel(utc(times, "times")), np.array(beliefs.mean, ndmin=2), np.array(beliefs.cov, ndmin=3)
    if states.shape != (len(times), 6) or covs.shape != (len(times), 6, 6):
        raise ModelError(f"beliefs: expected a position and velocity for each of the {len(times)} times")
    known = np.isfinite(states).all(axis=1) & np.isfinite(covs).all(axis=(1, 2))
    if not known.any() or np.linalg.norm(states[known, :3], axis=1).min() < 6e6:
        raise ModelError("beliefs: expected Cartesian states above the Earth, in metres")
    if not known.all():
        warn(f"there is no state at {iso(times[~known].min())}, so {np.sum(~known):,} times were left out", UserWarning)
    distinct, rows = np.unique(times[known], return_index=True)
    tags = np.datetime_as_string(distinct, "us" if np.all(distinct == distinct.astype("M8[us]")) else "ns")
    return tags, states[known][rows] / 1e3, covs[known][rows] / 1e6


def _header(kind: str) -> list[str]:
    now = datetime.now(UTC)
    return [f"CCSDS_{kind}_VERS = 2.0", f"CREATION_DATE = {now:%Y-%m-%dT%H:%M:%S}", "ORIGINATOR = BELIEFKIT"]


def _metadata(name: str, designator: str) -> list[str]:
    names = [f"OBJECT_NAME = {_printable(name)}", f"OBJECT_ID = {_printable(designator)}"]
    return [*names, "CENTER_NAME = EARTH", "REF_FRAME = GCRF", "TIME_SYSTEM = UTC"]


def _printable(text: str) -> str:
    """One line of printable ASCII, with no brackets that a reader would take for a unit."""
    letters = (letter for letter in unicodedata.normalize("NFKD", str(text)) if not unicodedata.combining(letter))
    line = " ".join("".join(letters).replace("[", "(").replace("]", ")").split())[:_LONGEST_NAME]
    return "".join(letter if " " <= letter <= "~" else "?" for letter in line) or "UNKNOWN"


def _numbers(values: Any) -> str:
    return " ".join(f"{value:.15e}" for value in values)


def _write(path: str | os.PathLike[str], lines: list[str]) -> None:
    with replacing(path) as stream:
        stream.writelines(f"{line}\n" for line in lines)
