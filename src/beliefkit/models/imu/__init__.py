"""Attitude from a gyro, an accelerometer and perhaps a magnetometer: the model that `beliefkit track imu` runs."""

from beliefkit.models.imu.equations import model, start
from beliefkit.models.imu.euler import euler_angles
from beliefkit.models.imu.samples import steps

__all__ = ["euler_angles", "model", "start", "steps"]
