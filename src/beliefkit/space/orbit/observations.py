"""Ground observations of one satellite."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.space.earth.times import utc

KINDS = ("radec", "azel", "range")
ARCSECOND = np.pi / 648000


@dataclass(frozen=True, eq=False, repr=False)
class Observations:
    """Readings, which are put in order of time.

    Attributes:
        times: When the signal arrived, UTC, shape (n,).
        values: Shape (n, 2). Right ascension and declination (ICRF), or azimuth from north through east and elevation,
            in radians; or a range in metres, half the round trip, followed by NaN.
        kinds: "radec", "azel" or "range", for each reading or for all.
        stations: The station's name, for each reading or for all. It may be empty if there is only one.
        targets: The satellite's name, likewise, where it is known.
    """

    times: Any
    values: Any
    kinds: Any = "radec"
    stations: Any = ""
    targets: Any = ""

    def __post_init__(self) -> None:
        times, values = np.ravel(utc(self.times, "times")), np.array(self.values, float)
        if values.shape != (len(times), 2) or not len(times):
            raise ModelError(f"values: expected shape (n, 2) for n = {len(times)} times, n > 0, not {values.shape}")
        columns = {"times": times, "values": values}
        for name in ("kinds", "stations", "targets"):
            if np.shape(labels := np.array(getattr(self, name), str)) not in ((), times.shape):
                raise ModelError(f"{name}: expected one name, or one for each of the {len(times)} readings")
            columns[name] = np.broadcast_to(labels, times.shape)
        if unknown := set(columns["kinds"].tolist()) - set(KINDS):
            raise ModelError(f"kinds: expected {', '.join(KINDS)}, not {unknown.pop()!r}")
        sizes = np.nan_to_num(np.abs(values))
        wrong = np.where(columns["kinds"] == "range", ~(values[:, 0] > 0), np.any(sizes > [6.2832, 1.5708], axis=1))
        if wrong.any():
            raise ModelError(f"values: row {wrong.argmax()} is not a pair of angles in radians, or a positive range")
        values[columns["kinds"] == "range", 1] = np.nan
        order = np.argsort(times, kind="stable")
        for name, column in columns.items():
            object.__setattr__(self, name, column[order])

    @classmethod
    def joined(cls, parts: Iterable["Observations"]) -> "Observations":
        """All the readings of several sets. An exact repeat, as where two files overlap, counts once."""
        parts = list(parts)
        whole = cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))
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
