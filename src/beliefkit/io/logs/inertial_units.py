"""The units of an IMU's log: stated, or told from its rows."""

import math
from collections.abc import Mapping

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.io.logs.rows import LogRows
from beliefkit.models.imu import alignment, units
from beliefkit.models.imu.signals import signals

_KNOWN = {"gyro_unit": units.GYRO_UNITS, "accel_unit": units.ACCEL_UNITS}
_SHORTEST_PERIOD, _LONGEST_PERIOD = 1e-5, 0.5


class InertialUnits:
    """The gyro's and the accelerometer's units. One that is `stated` is a name or a factor, or None if it is not.

    Attributes:
        names: The `gyro_unit` and the `accel_unit`, once they are known.
        guessed: Whether the gyro's is only a guess so far.
    """

    def __init__(self, stated: Mapping[str, str | None]) -> None:
        self._stated = {option: unit for option, unit in stated.items() if unit is not None}
        for option, unit in self._stated.items():
            _factor(option, unit)
        self.names, self.guessed = dict(self._stated), False
        self._moved_at = math.inf  # When the sensor left its rest, with the unit still a guess.

    @property
    def scales(self) -> np.ndarray:
        """What takes each of a row's nine numbers to SI units."""
        return np.repeat([*(_factor(option, self.names[option]) for option in _KNOWN), 1.0], 3)

    def tell(self, rows: LogRows, named: Mapping[str, str | None], first: bool) -> None:
        """From one track's `first` rows; or test the guess on later ones. `named` has the header's units."""
        gyro, accel, mag = signals(rows["seconds"], rows["samples"])
        absent = [name for name, each in (("gyro", gyro), ("accelerometer", accel)) if not each.fresh.any()]
        if first:
            if absent:
                raise ModelError(f"none of the first rows has all three of the {absent[0]}'s axes")
            _check_clock(rows["seconds"][gyro.fresh])
            self.names = {
                "accel_unit": self._stated.get("accel_unit") or units.accel_unit(accel, named["accel"])
            } | self._stated
        if absent or "gyro_unit" in self._stated:
            return
        unit, clear = units.gyro_unit(rows["seconds"], gyro, accel, mag, named["gyro"])
        if unit is None:  # A motion that has just begun may soon tell.
            self._moved_at = min(self._moved_at, rows["seconds"][-1])
            if first or rows["seconds"][-1] > self._moved_at + alignment.SECONDS:
                cause = "the gyro may be in rad/s or in deg/s, and the other sensors do not show which"
                raise ModelError(f"{cause}; {units.ASK_GYRO_UNIT}")
            return
        if (guess := self.names.setdefault("gyro_unit", unit)) != unit and clear:
            advice = f"Start again with --gyro-unit {unit}"
            raise ModelError(f"the gyro turns out to be in {unit}, though at rest it looked like {guess}. {advice}")
        self.guessed = not clear

    def restore(self, names: Mapping[str, str], guessed: bool) -> None:
        self.names, self.guessed = {**names, **self._stated}, guessed and "gyro_unit" not in self._stated


def _factor(option: str, unit: str) -> float:
    known = _KNOWN[option]
    try:
        factor = known.get(unit.lower().replace("^", "").replace("²", "2")) or float(unit)
    except ValueError:
        factor = math.nan
    if not 0 < factor < math.inf:
        raise ModelError(f"{option}: expected {', '.join(known)}, or the {next(iter(known))} in one unit, not {unit!r}")
    return factor


def _check_clock(seconds: np.ndarray) -> None:
    period = np.median(np.diff(seconds)) if len(seconds) > 1 else _LONGEST_PERIOD
    if period > _LONGEST_PERIOD:
        raise ModelError(
            f"the samples are {period:g} s apart, which is too slow for a gyro. If the times are not seconds, give "
            "--time-unit ms, us or ns; if they count rows, give the seconds between rows with --dt"
        )
    if period < _SHORTEST_PERIOD:
        raise ModelError(
            "the clock mostly stands still or runs backwards. Sort the rows, or give the seconds between them with --dt"
        )
