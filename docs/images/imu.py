"""Draw the picture for docs/imu.md: python docs/images/imu.py. It needs what benchmarks/imu.py does."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy.ndimage import uniform_filter1d

from beliefkit.viz import shapes, style

folder = Path(__file__).parents[2] / "benchmarks"
sys.path.append(str(folder))
bench = SimpleNamespace(**runpy.run_path(str(folder / "imu.py")))
log = bench.read_trial(bench.DATA / "imu/29_disturbed_stationary_magnet_B.npz")
time = log["time"]


def draw(ax, values, label, colour, **look):
    """The mean over a second, of the rows that have a truth."""
    weights = log["scored"] | (time < 32.5)
    means = uniform_filter1d(values * weights, 286) / uniform_filter1d(weights * 1.0, 286).clip(1e-9)
    ax.plot(time, means, color=colour, label=label, **look)


def size(quaternions):
    return bench.errors(log, quaternions)


page = style.figure(10, 5)
top, bottom = (style.axes(ax) for ax in page.subplots(2, sharex=True, height_ratios=[1, 2]))
top.plot(time, np.where(log["scored"] | (time < 32.5), np.linalg.norm(log["mag"], axis=1), np.nan), shapes.GREY, lw=0.5)
top.set(ylabel="field (µT)")
style.title(top, "An IMU is swung at over 800°/s, and passes a magnet")

draw(bottom, size(bench.theirs(log, offline=False)), "VQF", shapes.ORANGE)
draw(bottom, size(bench.ours(log, bench.TRACKER.run)[0]), "beliefkit", shapes.SKY)
draw(bottom, size(bench.ours(log, bench.TRACKER.smooth)[0]), "beliefkit --smooth", shapes.BLUE)
bottom.set(xlabel="time (s)", ylabel="attitude error (°)", xlim=(20, 150), ylim=(0, None))
style.legend(bottom)
page.savefig(Path(__file__).with_suffix(".png"), dpi=100, pil_kwargs={"optimize": True})
