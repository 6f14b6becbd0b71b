"""Draw the pictures of rotations.md and maps.md: python docs/images/robots.py KITTI_FILE MRCLAM_FOLDER"""

import runpy
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

import beliefkit as bk
from beliefkit.viz import shapes, style

HERE = Path(__file__).parent
inertial, slam = (
    SimpleNamespace(**runpy.run_path(str(HERE.parents[1] / f"examples/{name}.py"))) for name in ("inertial", "slam")
)
warnings.simplefilter("ignore", bk.LostTrackWarning)


def save(page, name):
    page.savefig(HERE / name, dpi=110)
    Image.open(HERE / name).convert("RGB").quantize(96, dither=Image.Dither.NONE).save(HERE / name, optimize=True)


def outages(file):
    start, fixes, inputs, withheld = inertial.read_drive(file, heading_error=1.5, heading_std=1.5)
    tracker = bk.ExtendedKalmanFilter(inertial.model)
    run, smoothed = (verb(start, fixes, **inputs) for verb in (tracker.run, tracker.smooth))
    page, time = style.figure(12, 5), np.cumsum(inputs["dt"])
    axes = page.subplot_mosaic([["map", "heading"], ["map", "error"]], width_ratios=[1, 1.15])

    ax = style.axes(axes["map"])
    ax.plot(*run.mean[:, :2].T, color=shapes.BLUE, linewidth=1.6, label="estimate")
    ax.plot(*fixes[:, :2].T, ".", color=shapes.ORANGE, markersize=4, label="GNSS fixes")
    ax.plot(*withheld[:, :2].T, "o", color=shapes.RED, markersize=4, markerfacecolor="none", label="withheld")
    style.plane(ax, "x (m)", "y (m)")
    style.legend(ax)

    ax, early = style.axes(axes["heading"]), time < 30
    turns = Rotation.from_quat(run.mean[early, 6:10]) * Rotation.from_quat(smoothed.mean[early, 6:10]).inv()
    error, reach = np.degrees([turns.as_rotvec()[:, 2], 1.96 * run.std[early, 8]])
    ax.plot(time[early], error, color=shapes.BLUE, label="heading, less the smoothed one")
    ax.fill_between(time[early], -reach, reach, color=shapes.BLUE, alpha=0.15, linewidth=0, label="95% band")
    ax.set(ylabel="degrees", xlabel="time (s)", ylim=(-100, 100))
    style.legend(ax)

    ax = style.axes(axes["error"])
    reach = 2 * np.linalg.norm(run.std[:, :3], axis=1)
    ax.fill_between(time, reach, color=shapes.BLUE, alpha=0.15, linewidth=0, label="twice the expected error")
    for each, colour, label in ((run, shapes.BLUE, "online"), (smoothed, shapes.GREEN, "smoothed")):
        ax.plot(time, np.linalg.norm(each.mean[:, :3] - withheld, axis=1), ".", color=colour, label=label)
    ax.set(ylabel="error in outages (m)", xlabel="time (s)", ylim=(0, None))
    style.legend(ax)
    save(page, "rotations.png")


def mapping(folder):
    start, steps, truth, places = slam.read_log(folder)
    page = style.figure(10, 5)
    for ax, count in zip(page.subplots(1, 3, sharex=True, sharey=True), (450, 2800, len(steps)), strict=True):
        belief, path, barcodes = slam.slam(bk.ExtendedKalmanFilter(slam.model), start, steps[:count])
        ax.plot(*truth[:count].T, "--", color=shapes.GREY, linewidth=1, label="true path")
        ax.plot(*path.T, color=shapes.BLUE, linewidth=1.2, label="estimate")
        for first in range(3, len(belief.mean), 2):
            ring = shapes.ellipse((spot := belief.marginal([first, first + 1])).mean, spot.cov, 0.95)
            label = "landmarks, 95%" if first == 3 else None
            ax.fill(*ring.T, facecolor=(shapes.ORANGE, 0.25), edgecolor=shapes.ORANGE, label=label)
        ax.plot(*np.transpose(list(places.values())), "*", color=shapes.INK, markersize=5, label="true places")
        seconds = sum(step[0] for step in steps[:count])
        style.axes(ax).set(xlabel="x (m)", aspect="equal", title=f"{seconds:.0f} s: {len(barcodes)} landmarks")
    page.axes[0].set_ylabel("y (m)")
    page.legend(*ax.get_legend_handles_labels(), loc="outside right center", frameon=False)
    save(page, "maps.png")


outages(sys.argv[1])
mapping(sys.argv[2])
