"""Telling an IMU's units from its samples."""

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.models.imu.equations import GRAVITY
from beliefkit.models.imu.signals import Signal
from beliefkit.models.imu.witness import BASELINE, Witness

GYRO_UNITS = {"rad/s": 1.0, "deg/s": np.pi / 180, "mdps": np.pi / 180e3}
ACCEL_UNITS = {"m/s2": 1.0, "g": 9.80665, "mg": 9.80665e-3}
ASK_GYRO_UNIT = "give --gyro-unit: rad/s, deg/s, mdps, or the rad/s in one unit"

_FASTEST_RATE = 40.0  # rad/s, just past the widest usual range of 2,000 deg/s.
# In a witness's baseline, more radians than a bias gives, and than a multirotor tilts by unseen at a steady thrust.
_PAST_BIAS, _PAST_TILTING = 0.25, 1.5
# Noise densities, per √Hz. No MEMS gyro is as quiet as the first in deg/s. None is as loud as the second in rad/s,
# unless it is shaken so that the accelerometer's noise is past the third, as a share of gravity.
_QUIET_GYRO, _LOUD_GYRO, _QUIET_ACCEL = 5e-4, 1e-2, 1e-3
_SLOW_RATE, _USUAL_BIAS = 0.02, 0.05  # rad/s.
_STEADY_FORCE = 0.02  # A share of gravity.


def accel_unit(accel: Signal, named: str | None) -> str:
    """The unit in which the gentler samples are about as large as gravity. The `named` one is tried first."""
    length = np.quantile(np.linalg.norm(accel.held[accel.fresh], axis=1), 0.25)
    for name in filter(None, (named, "m/s2", "g")):
        if 0.4 < length * ACCEL_UNITS[name] / GRAVITY <= 3.9:
            return name
    raise ModelError(
        f"the accelerometer reads about {length:.3g}, which is gravity in neither m/s² nor g. It must include gravity. "
        "Give --accel-unit: m/s2, g, mg, or the m/s² in one unit"
    )


def gyro_unit(time: np.ndarray, gyro: Signal, accel: Signal, mag: Signal, named: str | None) -> tuple[str | None, bool]:
    """The unit, and whether that is clear. Unclear, it is one that serves for a sensor at rest, or else None.

    The accelerometer is the weakest evidence, since a multirotor's points along its thrust however it tilts.
    """
    field, gravity = Witness(time, gyro, mag), Witness(time, gyro, accel)
    fastest = np.quantile(np.abs(gyro.held[gyro.fresh]).max(axis=1), 0.99)
    force = np.median(np.linalg.norm(accel.held[accel.fresh], axis=1))
    gentle = accel.departure(force).max() < 0.25 * force
    possible = [
        name
        for name in filter(None, (named, "rad/s", "deg/s"))
        if fastest * (scale := GYRO_UNITS[name]) <= _FASTEST_RATE
        and not field.denies(scale, _PAST_BIAS)
        and not (gentle and gravity.denies(scale, _PAST_TILTING))
    ]
    if named in possible:
        return named, True
    noise = gyro.noise_density()
    shown = field.scale() or Witness(time, gyro, mag, 10 * BASELINE).scale()
    if not shown and "rad/s" in possible and 0 < noise < _QUIET_GYRO:
        return "rad/s", True
    if not shown and "rad/s" in possible and (field.better_axes() or gravity.better_axes()):
        return "rad/s", True
    if shown:
        possible = [name for name in possible if 1 / 5 < shown / GYRO_UNITS[name] < 5]
    elif shown := gravity.scale():  # Acceleration adds to its moves, so only a close match picks a unit.
        possible = [name for name in possible if shown / GYRO_UNITS[name] > 1 / 5 or name == "rad/s"]
        possible = [name for name in possible if 1 / 2 < shown / GYRO_UNITS[name] < 2] or possible
    if not possible:
        cause = f"the gyro reads up to {fastest:.3g}, which fits the other sensors in neither rad/s nor deg/s"
        raise ModelError(f"{cause}. Check the unit of time, or {ASK_GYRO_UNIT}")
    if len(possible) == 1:
        return possible[0], True
    if noise > _LOUD_GYRO and accel.noise_density() < _QUIET_ACCEL * force:
        return "deg/s", True
    if not _at_rest(gyro, accel, mag, noise):
        return None, False
    return "deg/s" if noise > 2 * _QUIET_GYRO else "rad/s", False


def _at_rest(gyro: Signal, accel: Signal, mag: Signal, noise: float) -> bool:
    """Whether the gyro reads only a bias and its noise. Gravity shows no turn about itself, which may be a real one."""
    rate, up = gyro.held[gyro.fresh].mean(axis=0), accel.held[accel.fresh].mean(axis=0)
    across = np.linalg.norm(np.cross(rate, up)) / np.linalg.norm(up)
    steady = np.quantile(gyro.variance, 0.99) <= 300 * noise**2 + 1e-9  # Ten times what white noise gives.
    size = np.linalg.norm(rate)
    steady &= np.quantile(accel.variance, 0.99) < _STEADY_FORCE**2 * np.sum(up**2)  # Fast motion can pass for noise.
    return bool(steady and (mag.fresh.any() or size < _SLOW_RATE or across > max(_USUAL_BIAS, size / 5)))
