"""Observations of one satellite: angles, ranges and range rates from the ground, and position fixes."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.space.earth.times import utc

PARTS = {
    "radec": ("ra", "dec"),
    "azel": ("az", "el"),
    "range": ("range",),
    "range_rate": ("range_rate",),
    "position": ("x", "y", "z"),
}
KINDS = tuple(PARTS)
ARCSECOND = np.pi / 648000
_COLUMNS: dict[str, Any] = {
    "kinds": str,
    "stations": str,
    "targets": str,
    "noise": float,
    "time_noise": float,
    "transmitted": bool,
    "earth_fixed": bool,
    "sources": str,
}


@dataclass(frozen=True, eq=False, repr=False)
class Observations:
    """Readings, which are put in order of time. Each attribute after `values` is given for each reading or for all.

    Attributes:
        times: When the signal arrived, UTC, shape (n,).
        values: Shape (n, 2), or (n, 3) with positions, padded with NaN. Right ascension and declination (ICRF), or
            azimuth from north through east and elevation, in radians; a range in metres, half the round trip; its
            rate in m/s, positive when it grows; or a position in GCRS, in metres.
        kinds: "radec", "azel", "range", "range_rate" or "position".
        stations: The station's name. It may be empty if there is only one.
        targets: The satellite's name, where it is known.
        noise: The reading's own standard deviation, in the units of `values`; NaN where it states none.
        time_noise: The standard deviation of its time, in seconds.
        transmitted: Whether its time is instead when the signal left the station, on a round trip.
        earth_fixed: Whether a position was measured in the Earth's frame, and so shares any error in its orientation.
        sources: Where it came from, such as "night1.csv, line 7". By default its row in `values`, from 0.
    """

    times: Any
    values: Any
    kinds: Any = "radec"
    stations: Any = ""
    targets: Any = ""
    noise: Any = np.nan
    time_noise: Any = 0.0
    transmitted: Any = False
    earth_fixed: Any = False
    sources: Any = None

    def __post_init__(self) -> None:
        times = np.ravel(utc(self.times, "times"))
        if self.sources is None:
            object.__setattr__(self, "sources", [f"row {row}" for row in range(len(times))])
        columns = {"times": times}
        for name, dtype in _COLUMNS.items():
            if np.shape(column := np.array(getattr(self, name), dtype)) not in ((), times.shape):
                raise ModelError(f"{name}: expected one value, or one for each of the {len(times)} readings")
            columns[name] = np.broadcast_to(column, times.shape)
        if unknown := set(columns["kinds"].tolist()) - set(KINDS):
            raise ModelError(f"kinds: expected {', '.join(KINDS)}, not {unknown.pop()!r}")
        if np.any((columns["noise"] <= 0) | np.isinf(columns["noise"])):
            raise ModelError("noise: expected positive standard deviations, or NaN where a reading has none")
        if not np.all((columns["time_noise"] >= 0) & (columns["time_noise"] < np.inf)):
            raise ModelError("time_noise: expected standard deviations in seconds, or 0")
        columns["values"] = _checked_values(np.array(self.values, float), columns["kinds"])
        order = np.argsort(times, kind="stable")
        for name, column in columns.items():
            object.__setattr__(self, name, column[order])

    @classmethod
    def joined(cls, parts: Iterable["Observations"]) -> "Observations":
        """All the readings of several sets. An exact repeat, as where two files overlap, counts once."""
        parts = list(parts)
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in ("times", *_COLUMNS)}
        whole = cls(values=np.concatenate([_padded(part.values, 3) for part in parts]), **columns)
        keys = [whole.times, *np.nan_to_num(whole.values, nan=np.inf).T, whole.kinds, whole.stations, whole.targets]
        firsts = np.sort(np.unique(np.rec.fromarrays(keys), return_index=True)[1])
        if repeats := len(whole) - len(firsts):
            warnings.warn(f"{repeats:,} of {len(whole):,} readings repeat another, and were left out", stacklevel=2)
        return whole[firsts]

    def __getitem__(self, rows: Any) -> "Observations":
        """The readings picked by a mask, a slice or an array of indices."""
        return Observations(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.times)

    def __repr__(self) -> str:
        return f"Observations({len(self)} readings: {', '.join(np.unique(self.kinds))})"


def _padded(values: np.ndarray, width: int) -> np.ndarray:
    return np.pad(values, [(0, 0), (0, 3)], constant_values=np.nan)[:, :width]


def _checked_values(values: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """`values` with NaN in the columns that their kind does not use."""
    sizes = np.array([len(PARTS[kind]) for kind in kinds], int)
    least = sizes.max(initial=1)
    table = values[:, None] if values.ndim == 1 else values
    if not len(kinds) or table.shape not in [(len(kinds), width) for width in range(least, 4)]:
        raise ModelError(f"values: expected shape (n, {least}) for n = {len(kinds)} times, n > 0, not {values.shape}")
    table = _padded(table, 3)
    angles, distance = np.isin(kinds, ("radec", "azel")), np.linalg.norm(table, axis=1)
    faults = {
        "a pair of angles in radians": angles & np.any(np.abs(table) > [6.2832, 1.5708, -1], axis=1),
        "a positive range": (kinds == "range") & ~((table[:, 0] > 0) & (table[:, 0] < 1e10)),
        "a range rate in m/s": (kinds == "range_rate") & ~(np.abs(table[:, 0]) < 2e4),
        "a position above the Earth, in metres": (kinds == "position") & ~((distance > 6.3e6) & (distance < 1e10)),
    }
    for expected, wrong in faults.items():
        if wrong.any():
            raise ModelError(f"values: row {wrong.argmax()} is not {expected}")
    return np.where(np.arange(3) < sizes[:, None], table, np.nan)[:, : max(least, 2)]
