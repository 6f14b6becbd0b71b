"""Attitude errors and speed of the IMU model on BROAD trials and a KITTI drive, beside VQF."""

import os
import runpy
from pathlib import Path

import numpy as np
import vqf
from harness import HEADER, race
from scipy.spatial.transform import Rotation

import beliefkit as bk
from beliefkit.errors import expecting_lost_tracks
from beliefkit.models import imu

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("BELIEFKIT_DATA", ROOT.parent / "shared"), "data/robots")
TRACKER = bk.ExtendedKalmanFilter(imu.model())


def read_trial(path):
    """Arrays with a row for each sample. The truth is held through its gaps, which are not `scored`."""
    trial = np.load(path)
    known = ~np.isnan(trial["truth"][:, 0])
    latest = np.maximum.accumulate(np.where(known, np.arange(len(known)), known.argmax()))
    log = {name: trial[name].astype(float) for name in ("gyro", "accel", "mag")}
    time, truth = np.arange(len(known)) / trial["rate"], trial["truth"][latest].astype(float)
    return log | {"time": time, "truth": truth, "scored": known & trial["moving"]}


def read_drive():
    """A car has no truth, so the smoothed attitude from its IMU and every GNSS fix stands in for one."""
    example, path = runpy.run_path(ROOT / "examples/inertial.py"), DATA / "kitti_drive.npz"
    start, fixes, inputs, withheld = example["read_drive"](path)
    with expecting_lost_tracks():
        run = bk.ExtendedKalmanFilter(example["model"]).smooth(start, np.fmax(fixes, withheld), **inputs)
    log = {name: np.load(path)[name][1:].astype(float) for name in ("gyro", "accel")}
    return log | {"time": np.cumsum(inputs["dt"]), "truth": run.mean[:, 6:10], "scored": np.ones(len(run), bool)}


def in_motion(log):
    return {name: values[(log["time"] >= 62) & (log["time"] < 150)] for name, values in log.items()}


def slower(log, every=5):
    """Each gyro and accelerometer sample is the mean of several."""
    count = len(log["time"]) // every * every
    means = {name: log[name][:count].reshape(-1, every, 3).mean(axis=1) for name in ("gyro", "accel")}
    return {name: values[every - 1 : count : every] for name, values in log.items()} | means


def cheaper(log):
    """With more error in each sensor's scale and bias, and in the gyro's axes and noise."""
    rng, shape, dt = np.random.default_rng(0), log["gyro"].shape, log["time"][1]
    axes = np.eye(3) + np.diag(rng.normal(0, 0.008, 3)) + rng.normal(0, 0.003, (3, 3))
    bias = rng.normal(0, 0.015, 3) + np.cumsum(rng.normal(0, 1e-4 * dt**0.5, shape), axis=0)
    return log | {
        "gyro": log["gyro"] @ axes + bias + rng.normal(0, 3e-4 / dt**0.5, shape),
        "accel": log["accel"] * rng.normal(1, 0.005, 3) + rng.normal(0, 0.06, 3),
        "mag": log["mag"] * rng.normal(1, 0.015, 3) + rng.normal(0, 1, 3),
    }


def with_magnet(log, since):
    return log | {"mag": log["mag"] + np.outer(log["time"] >= since, [12, -8, 15])}


def pushed(log):
    """With three spells of acceleration, of 2 to 3 m/s² for 5 to 8 s."""
    spells = [(50, 58, [2, 0, 0]), (80, 88, [-2, 2, 0]), (120, 125, [0, -3.2, 0])]
    push = sum(np.outer((start < log["time"]) & (log["time"] < stop), size) for start, stop, size in spells)
    return log | {"accel": log["accel"] + Rotation.from_quat(log["truth"]).inv().apply(push)}


def ours(log, verb):
    steps = imu.steps(log["time"], log["gyro"], log["accel"], log.get("mag"))
    run = verb(imu.start(), **steps)
    return run.mean[:, :4], *imu.euler_angles(run, steps)


def theirs(log, offline):
    period = np.median(np.diff(log["time"]))
    samples = [np.ascontiguousarray(log[name]) if name in log else None for name in ("gyro", "accel", "mag")]
    result = vqf.offlineVQF(*samples, period) if offline else vqf.VQF(period).updateBatch(*samples)
    return result["quat9D" if "mag" in log else "quat6D"][:, [1, 2, 3, 0]]


def errors(log, quaternions):
    """In degrees: the whole angle, or without a magnetometer the tilt."""
    estimate, truth = Rotation.from_quat(quaternions), Rotation.from_quat(log["truth"])
    if "mag" in log:
        return np.degrees((estimate * truth.inv()).magnitude())
    return np.degrees(np.arccos((estimate * truth.inv()).apply([0, 0, 1])[:, 2].clip(-1, 1)))


def scores(log):
    """Online and then smoothed: our RMS error, VQF's, and the share of angles within 1.96 standard deviations."""
    row, truth = [], Rotation.from_quat(log["truth"]).as_euler("xyz")
    for verb, offline in ((TRACKER.run, False), (TRACKER.smooth, True)):
        quaternions, angles, std = ours(log, verb)
        inside = np.abs((angles - truth + np.pi) % (2 * np.pi) - np.pi) < 1.96 * std
        for each in (quaternions, theirs(log, offline)):
            row.append(np.sqrt(np.mean(errors(log, each)[log["scored"]] ** 2)))
        row.append(inside[log["scored"], : 3 if "mag" in log else 2].mean())
    return row


def show(name, *logs):
    print(
        "| {} | {:.2f} | {:.2f} | {:.0%} | {:.2f} | {:.2f} | {:.0%} |".format(name, *np.mean([*map(scores, logs)], 0))
    )


if __name__ == "__main__":
    trials = {path.stem: read_trial(path) for path in sorted(DATA.glob("imu/*.npz"))}
    print("| Log | Online | VQF | Covered | Smoothed | VQF offline | Covered |\n|---|---|---|---|---|---|---|")
    for name, trial in trials.items():
        show(name, trial)
    changes = {
        "Mean": dict,
        "Cut to start in motion": in_motion,
        "At 57 Hz": slower,
        "No magnetometer; tilt": lambda log: {name: values for name, values in log.items() if name != "mag"},
        "Long accelerations added": pushed,
        "Magnet attached at 20 s": lambda log: with_magnet(log, 20),
        "Magnetometer not calibrated": lambda log: with_magnet(log, 0),
        "A cheaper sensor's errors added": cheaper,
    }
    for name, change in changes.items():
        show(name, *map(change, trials.values()))
    show("KITTI car, no magnetometer; tilt", read_drive())

    print(HEADER)
    for name, verb, offline in (("IMU, online", TRACKER.run, False), ("IMU, smoothed", TRACKER.smooth, True)):
        race(
            name,
            len(trial["time"]),
            lambda verb=verb: ours(trial, verb)[0][-1, 3] ** 2,
            {"VQF": lambda offline=offline: theirs(trial, offline)[-1, 3] ** 2},
            tolerance=0.01,
        )
