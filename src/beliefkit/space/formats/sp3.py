"""Position fixes from a precise orbit in the SP3 format, versions a to d."""

import math
import re
from datetime import datetime

import numpy as np

from beliefkit.errors import FormatError, warn
from beliefkit.space.earth.orientation import EarthOrientation
from beliefkit.space.earth.times import from_system, shifted, utc
from beliefkit.space.formats.ccsds import Field
from beliefkit.space.formats.frames import is_fixed, rotation
from beliefkit.space.orbit.observations import Observations

HEADER = re.compile(r"\s*#[a-d][PV ]\d{4} ")
# Each time system as a known one, and the seconds that it is behind that. Versions a and b name none, and use GPS.
_SYSTEMS = dict.fromkeys(("GPS", "GAL", "QZS", "IRN", "CCC"), ("GPS", 0)) | {
    "BDT": ("GPS", 14),
    "TAI": ("TAI", 0),
    "UTC": ("UTC", 0),
    "GLO": ("UTC", 0),
}
_INERTIAL = {"GCRF": "GCRF", "ICRF": "ICRF", "J2000": "J2000", "EME00": "J2000", "EME2K": "J2000"}
_FLAGS = {78: ("M", "flagged as following a manoeuvre"), 79: ("P", "predicted, not measured")}


def sp3_observations(text: str, path: str, earth: EarthOrientation | None) -> Observations:
    """Every satellite's positions, in GCRS. Those marked as bad or absent are left out."""
    lines = [Field("", line, "", path, number) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    named = next((line for line in lines if line.text.startswith("%c")), lines[0]._replace(text=""))
    system, behind = _SYSTEMS[named._replace(key="the time system", text=named.text[9:12] or "GPS").choice(_SYSTEMS)]
    epochs, rows = [], []
    for line in lines:
        try:
            if line.text.startswith("*"):
                *clock, second = line.text[1:].split()
                year, month, day, hour, minute = map(int, clock)
                if not 0 <= float(second) <= 60:
                    raise ValueError
                epochs.append(shifted(utc(datetime(year, month, day, hour, minute)), float(second) + behind))
            elif line.text.startswith("P"):
                km = [float(line.text[start : start + 14]) for start in (4, 18, 32)]
                if any(km) and 999999 not in (abs(value) // 1 for value in km):
                    if not epochs or len(line.text) < 46 or not 6300 < math.hypot(*km) < 1e7:
                        raise ValueError
                    rows.append((line, len(epochs) - 1, km))
        except (ValueError, OverflowError):
            raise FormatError(f"{line.place}: is not an epoch, or a position in km, in SP3's columns") from None
    if not rows:
        raise FormatError(f"{path}: holds no positions")
    if (stated := lines[0].text[32:39].strip()).isdecimal() and len(epochs) < int(stated):
        warn(
            f"{path}: has {len(epochs):,} of the {stated} epochs that its header states. Was it cut short?", UserWarning
        )
    records, indices, kilometres = zip(*rows, strict=True)
    for column, (flag, meaning) in _FLAGS.items():
        if flagged := [line for line in records if line.text[column : column + 1] == flag]:
            warn(f"{flagged[0].place}: {len(flagged):,} positions from here on are {meaning}", UserWarning)
    times, index = from_system(np.array(epochs), system), np.array(indices)
    frame = lines[0]._replace(text=_INERTIAL.get(lines[0].text[46:51].strip().upper(), "ITRF"))
    positions = np.einsum("nij,nj->ni", rotation(frame, times, earth)[index], 1000 * np.array(kilometres))
    names = [line.text[1].replace(" ", "G") + line.text[2:4].replace(" ", "0") for line in records]
    sources = [line.source for line in records]
    return Observations(
        times[index], positions, "position", targets=names, earth_fixed=is_fixed(frame), sources=sources
    )
