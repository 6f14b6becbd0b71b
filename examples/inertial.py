"""Carry a car through GNSS outages on its IMU, with the attitude as a rotation.

Usage: python examples/inertial.py FILE, where FILE holds a KITTI drive (Geiger, Lenz, Stiller and Urtasun, 2013) as the
arrays imu_time, accel, gyro, fix_time and fix.
"""

import sys

import numpy as np
from scipy.spatial.transform import Rotation

import beliefkit as bk


def strapdown(x, u, dt):
    position, velocity, attitude, biases = x[:3], x[3:6], Rotation.from_quat(x[6:10]), x[10:]
    force, rate = np.split(u - biases, 2)
    acceleration = attitude.apply(force) - [0, 0, 9.81]
    turned = attitude * Rotation.from_rotvec(rate * dt)
    position = position + (velocity + acceleration * dt / 2) * dt
    return np.concatenate([position, velocity + acceleration * dt, turned.as_quat(), biases])


IMU, DRIFT = np.repeat([0.03, 1e-3], 3) ** 2, np.repeat([0, 0, 0, 1e-3, 1e-6], 3) ** 2
motion = bk.Motion(strapdown, lambda dt: DRIFT * dt, rotations=[6], action_noise_cov=lambda dt: IMU / dt)
model = bk.Model(motion, bk.Sensor(lambda x: x[:3], noise_cov=0.1**2))


def read_drive(file, heading_error=0.0, heading_std=0.1):
    """The start, the fixes with the last 10 of every 40 left out, the inputs, and the fixes that were left out."""
    log = np.load(file)
    time, fixes = log["imu_time"], log["fix"]
    velocity = (fixes[1] - fixes[0]) / (log["fix_time"][1] - log["fix_time"][0])
    attitude = Rotation.from_euler("z", np.arctan2(velocity[1], velocity[0]) + heading_error).as_quat()
    std = np.concatenate([np.repeat([0.1, 1], 3), [0.05, 0.05, heading_std], np.repeat([0.1, 1e-3], 3)])
    start = bk.Gaussian([*fixes[0], *velocity, *attitude, *np.zeros(6)], std**2, rotations=[6])
    seen, withheld = np.full((2, len(time), 3), np.nan)
    rows, out = time.searchsorted(log["fix_time"]), np.arange(len(fixes)) % 40 >= 30
    seen[rows[~out]], withheld[rows[out]] = fixes[~out], fixes[out]
    return start, seen[1:], {"action": np.hstack([log["accel"], log["gyro"]])[1:], "dt": np.diff(time)}, withheld[1:]


def outage_rmse(run, withheld):
    return np.sqrt(np.nanmean(((run.mean[:, :3] - withheld) ** 2).sum(axis=1)))


if __name__ == "__main__":
    start, fixes, inputs, withheld = read_drive(sys.argv[1])
    for tracker in (bk.ExtendedKalmanFilter(model), bk.UnscentedKalmanFilter(model)):
        errors = [outage_rmse(verb(start, fixes, **inputs), withheld) for verb in (tracker.run, tracker.smooth)]
        print("{:22} RMSE in outages {:.3f} m, smoothed {:.3f} m".format(type(tracker).__name__, *errors))
