"""EKF-SLAM and FastSLAM on a real robot's log: the belief grows by a landmark at its first sighting.

Usage: python examples/slam.py FOLDER, where FOLDER holds robot 1's files from data set 6 of UTIAS MRCLAM
(Leung, Halpern, Barfoot and Liu, 2011).
"""

import sys
from pathlib import Path

import numpy as np

import beliefkit as bk


def drive(x, u, dt):
    return np.append(x[:3] + dt * np.array([u[0] * np.cos(x[2]), u[0] * np.sin(x[2]), u[1]]), x[3:])


def sight(x, landmark):
    dx, dy = x[3:].reshape(-1, 2)[landmark] - x[:2]
    return np.array([np.hypot(dx, dy), np.arctan2(dy, dx) - x[2]])


def locate(x, z):
    return x[:2] + z[0] * np.array([np.cos(x[2] + z[1]), np.sin(x[2] + z[1])])


R = [0.3**2, 0.03**2]
motion = bk.Motion(drive, lambda x, dt: dt * np.append([1e-4, 1e-4, 9e-4], np.zeros(len(x) - 3)), angles=[2])
model = bk.Model(motion, bk.Sensor(sight, R, angles=[1]))


def slam(tracker, belief, steps):
    """The last belief, the path, and the barcode of each landmark in the state."""
    path, barcodes = [], []
    for dt, action, barcode, z in steps:
        if barcode in barcodes:
            belief = tracker.update(belief, z, action, dt=dt, landmark=barcodes.index(barcode))
        else:
            belief = tracker.predict(belief, action, dt=dt)
            if barcode is not None:
                belief = belief.augment(bk.Gaussian(z, R), locate)
                barcodes.append(barcode)
        path.append(belief.mean[:2].copy())
    return belief, np.array(path), barcodes


def read_log(folder):
    """The start, a step every 0.1 s and at each sighting, the true path, and the landmarks' true places by barcode."""
    names = "Robot1_Odometry", "Robot1_Measurement", "Robot1_Groundtruth", "Barcodes", "Landmark_Groundtruth"
    odometry, sightings, truth, barcodes, landmarks = (np.loadtxt(Path(folder, f"{name}.dat")) for name in names)
    places = {dict(barcodes)[subject]: (x, y) for subject, x, y, *_ in landmarks}
    first, last = max(odometry[0, 0], truth[0, 0]), min(odometry[-1, 0], truth[-1, 0])
    events = [(time, code, z) for time, code, *z in sightings if code in places and first < time < last]
    events = sorted(events + [(time, None, None) for time in np.arange(first, last, 0.1)], key=lambda event: event[0])
    times = np.array([first, *(event[0] for event in events)])
    poses = np.transpose([np.interp(times, truth[:, 0], true) for true in (*truth[:, 1:3].T, np.unwrap(truth[:, 3]))])
    totals = np.cumsum(np.diff(odometry[:, 0])[:, None] * odometry[:-1, 1:], axis=0)
    moves = np.diff([np.interp(times, odometry[:, 0], [0, *total]) for total in totals.T]).T
    actions = moves / np.maximum(np.diff(times), 1e-9)[:, None]  # The mean speed and turn rate over each step.
    steps = [(dt, action, *event[1:]) for dt, action, event in zip(np.diff(times), actions, events, strict=True)]
    return bk.Gaussian(poses[0], 0), steps, poses[1:, :2], places


def rmse(found, true, aligned=False):
    """If `aligned`, after the shift and turn that fit best."""
    found, true = (np.asarray(points) @ [1, 1j] for points in (found, true))
    if aligned:
        found, true = found - found.mean(), true - true.mean()
        found *= np.exp(1j * np.angle(np.vdot(found, true)))
    return np.sqrt(np.mean(np.abs(found - true) ** 2))


if __name__ == "__main__":
    start, steps, truth, places = read_log(sys.argv[1])
    for tracker in bk.ExtendedKalmanFilter(model), bk.RaoBlackwellizedFilter(model, [0, 1, 2], particles=200, rng=0):
        belief, path, barcodes = slam(tracker, start, steps)
        map_error = rmse(belief.mean[3:].reshape(-1, 2), [places[code] for code in barcodes], aligned=True)
        print(f"{type(tracker).__name__:22} path RMSE {rmse(path, truth):.3f} m, map RMSE {map_error:.3f} m")
