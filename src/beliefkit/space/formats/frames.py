"""States and covariances in the frames that files name, turned into GCRS."""

import re
from typing import Any

import erfa
import numpy as np

from beliefkit.space.earth.frames import (
    EME2000_TO_GCRS,
    EarthOrientation,
    fixed_to_celestial,
    from_fixed,
    orbital_axes,
    rotated,
    teme_to_celestial,
)
from beliefkit.space.earth.times import terrestrial_time
from beliefkit.space.formats.ccsds import Field, required

STATE = {"X": "km", "Y": "km", "Z": "km", "X_DOT": "km/s", "Y_DOT": "km/s", "Z_DOT": "km/s"}
LOWER = np.tril_indices(6)
COVARIANCE = {
    f"C{[*STATE][row]}_{[*STATE][column]}": ("km**2", "km**2/s", "km**2/s**2")[row // 3 + column // 3]
    for row, column in zip(*LOWER, strict=True)
}
RTN = ("RTN", "RIC", "RSW", "UVW", "QSW")


def is_fixed(frame: Field) -> bool:
    return bool(re.fullmatch(r"(ITR[FS]|ECEF|WGS)[-_ \d]*", frame.text.upper()))


def rotation(frame: Field, times: Any, earth: EarthOrientation | None = None) -> np.ndarray:
    """Matrices (..., 3, 3) from the frame that a field names to GCRS."""
    name = frame.text.upper().removesuffix("_EARTH")
    if is_fixed(frame):
        return fixed_to_celestial(times, earth)
    if name == "TEME":
        return teme_to_celestial(times)
    if name in ("MOD", "TOD"):
        return (erfa.pmat06 if name == "MOD" else erfa.pnm00b)(*terrestrial_time(times)).mT
    if not re.fullmatch(r"EME2000|J2000|GCR[FS]|ICRF\d?", name):
        raise frame.error(f"is {name[:20]}; only GCRF, ICRF, EME2000, MOD, TOD, TEME and ITRF are supported")
    return np.broadcast_to(EME2000_TO_GCRS if "2000" in name else np.eye(3), (*np.shape(times), 3, 3))


def celestial_states(frame: Field, states: np.ndarray, times: Any) -> np.ndarray:
    """GCRS states (..., 6) from those in a frame."""
    return from_fixed(states, times) if is_fixed(frame) else rotated(rotation(frame, times), states)


def celestial_covariance(entries: dict[str, Field], frame: Field, state: np.ndarray, time: Any) -> np.ndarray | None:
    """The covariance among an orbit message's fields, in GCRS, metres and seconds; None if it has none, or zeros.

    `frame` is that of the message's states, and `state` is the GCRS state at the covariance's `time`.
    """
    if not (given := [entries[key] for key in COVARIANCE if key in entries]):
        return None
    cov = np.zeros((6, 6))
    cov[LOWER] = cov.T[LOWER] = [1e6 * required(entries, k, given[0]).number(unit) for k, unit in COVARIANCE.items()]
    if np.diag(cov).min() < 0 or np.abs(cov).max() > 1e25:
        raise given[0].error("starts a covariance with a negative variance, or one too large for an Earth orbit")
    frame = entries.get("COV_REF_FRAME", frame)
    name = frame.text.upper().removesuffix("_INERTIAL")
    if name in RTN:
        turn = np.kron(np.eye(2), orbital_axes(state))
    elif name == "TNW":
        turn = np.kron(np.eye(2), orbital_axes(np.r_[state[3:], -state[:3]]))
    else:
        turn = celestial_states(frame, np.eye(6), time).T
    return turn @ cov @ turn.T if cov.any() else None
