"""Follow people through a video, from a detector's boxes.

Usage: python examples/pedestrians.py FOLDER, where FOLDER holds a MOTChallenge sequence's det.txt and gt.txt, such as
TUD-Campus of MOT15 (Leal-Taixé et al., 2015). Scoring needs motmetrics.
"""

import sys
from pathlib import Path

import numpy as np

import beliefkit as bk

# A box's centre, width and height, in pixels, and their rates, in pixels a frame.
NOISE = np.array([8, 8, 15, 15]) ** 2
model = bk.Model(bk.Motion.constant_velocity(4, [0.5, 0.1, 0.1, 0.1]), bk.Sensor(np.eye(4, 8), noise_cov=NOISE))


def birth(box):
    return bk.Gaussian([*box, 0, 0, 0, 0], [*NOISE, 25, 4, 1, 1])


def read_boxes(path, frames):
    """Each frame's ids and boxes."""
    rows = np.loadtxt(path, delimiter=",")
    boxes = np.hstack([rows[:, 2:4] + rows[:, 4:6] / 2, rows[:, 4:6]])
    return [(rows[rows[:, 0] == frame, 1], boxes[rows[:, 0] == frame]) for frame in frames]


def overlaps(first, second):
    """The intersection over union of each pair of boxes."""
    a, b = first[:, None], second[None]
    gaps = (a[..., 2:] + b[..., 2:]) / 2 - abs(a[..., :2] - b[..., :2])
    shared = np.clip(gaps, 0, np.minimum(a[..., 2:], b[..., 2:])).prod(axis=2)
    return shared / (a[..., 2:].prod(axis=2) + b[..., 2:].prod(axis=2) - shared)


def score(history, truth):
    """MOTA and IDF1, in per cent, where boxes match if they overlap by half."""
    import motmetrics

    events = motmetrics.MOTAccumulator(auto_id=True)
    for tracks, (ids, boxes) in zip(history, truth, strict=True):
        overlap = overlaps(boxes, tracks.mean[:, :4])
        events.update(ids, tracks.ids, np.where(overlap >= 0.5, 1 - overlap, np.nan))
    return 100 * motmetrics.metrics.create().compute(events, metrics=["mota", "idf1"]).to_numpy()[0]


def follow(folder, detections="det.txt", **settings):
    frames = range(1, int(np.loadtxt(Path(folder, "gt.txt"), delimiter=",")[:, 0].max()) + 1)
    boxes = [boxes for _, boxes in read_boxes(Path(folder, detections), frames)]
    history = bk.MultiTracker(bk.KalmanFilter(model), birth, **settings).run(None, boxes, dt=1)
    return history, read_boxes(Path(folder, "gt.txt"), frames)


if __name__ == "__main__":
    print("MOTA {:.1f}, IDF1 {:.1f}".format(*score(*follow(sys.argv[1]))))
