"""Localise a real robot from odometry and landmark sightings, with one model in three filters.

Usage: python examples/robot.py FOLDER, where FOLDER holds robot 1's files from data set 6 of UTIAS MRCLAM
(Leung, Halpern, Barfoot and Liu, 2011).
"""

import sys
from pathlib import Path

import numpy as np

import beliefkit as bk


def drive(x, u, dt):
    speed, turn = u
    return x + dt * np.array([speed * np.cos(x[2]), speed * np.sin(x[2]), turn])


def sight(x, landmark):
    dx, dy = landmark - x[:2]
    return np.array([np.hypot(dx, dy), np.arctan2(dy, dx) - x[2]])


def robot_model(gate=None):
    return bk.Model(
        bk.Motion(drive, noise_cov=lambda dt: dt * np.diag([4e-4, 4e-4, 2.5e-3]), angles=[2]),
        bk.Sensor(sight, noise_cov=[0.25, 2.5e-3], angles=[1], gate=gate),
        states=["x", "y", "heading"],
    )


def read_log(folder):
    """Every event in time order: the start belief, the readings, the inputs, and the truth (NaN where unknown)."""
    names = "Robot1_Odometry", "Robot1_Measurement", "Robot1_Groundtruth", "Barcodes", "Landmark_Groundtruth"
    odometry, sightings, truth, barcodes, landmarks = (np.loadtxt(Path(folder, f"{name}.dat")) for name in names)
    barcode = dict(barcodes)
    places = {barcode[subject]: (x, y) for subject, x, y, *_ in landmarks}
    sightings = sightings[np.isin(sightings[:, 1], list(places))]

    times = np.concatenate([odometry[:, 0], sightings[:, 0], truth[:, 0]])
    first, last = max(odometry[0, 0], truth[0, 0]), min(odometry[-1, 0], truth[-1, 0])
    order = np.argsort(times, kind="stable")
    order = order[(times[order] >= first) & (times[order] <= last)]

    def by_event(values, offset):
        column = np.full((len(times), np.shape(values)[1]), np.nan)
        column[offset : offset + len(values)] = values
        return column[order]

    began = np.append(first, times[order][:-1])
    inputs = {
        "dt": times[order] - began,
        "action": odometry[odometry[:, 0].searchsorted(began, "right") - 1, 1:],
        "landmark": by_event([places[code] for code in sightings[:, 1]], len(odometry)),
    }
    start = [np.interp(first, truth[:, 0], column) for column in (*truth[:, 1:3].T, np.unwrap(truth[:, 3]))]
    readings, poses = by_event(sightings[:, 2:], len(odometry)), by_event(truth[:, 1:], len(odometry) + len(sightings))
    return bk.Gaussian(start, 1e-4), readings, inputs, poses


def position_rmse(run, truth):
    return np.sqrt(np.nanmean(((run.mean - truth)[:, :2] ** 2).sum(axis=1)))


if __name__ == "__main__":
    start, readings, inputs, truth = read_log(sys.argv[1])
    model = robot_model()
    for tracker in (bk.ExtendedKalmanFilter(model), bk.UnscentedKalmanFilter(model), bk.ParticleFilter(model, rng=0)):
        error = position_rmse(tracker.run(start, readings, **inputs), truth)
        print(f"{type(tracker).__name__:22} position RMSE {error:.3f} m, compiled: {tracker.compiled}")
