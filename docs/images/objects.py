"""Draw the picture of docs/objects.md: python docs/images/objects.py"""

from pathlib import Path

import numpy as np
from PIL import Image

import beliefkit as bk
from beliefkit.viz import shapes, style

rng, steps, side = np.random.default_rng(4), 70, np.array([130, 110])
model = bk.Model(bk.Motion.constant_velocity(2, 0.03), bk.Sensor(np.eye(2, 4), noise_cov=0.25))
truth = [[] for _ in range(steps)]
for bearing, first in zip(np.arange(7) * 2 * np.pi / 7, rng.integers(0, 15, 7), strict=True):
    way, turn = np.exp(1j * bearing), rng.normal(0, 0.012)
    path = -42 * way + np.cumsum(1.6 * way * np.exp(1j * turn * np.arange(-15, 40)))
    for step, place in enumerate(path, first):
        truth[step].append(side / 2 + [1.25 * place.real, place.imag])
truth = [np.reshape(places, (-1, 2)) for places in truth]
seen = [rng.normal(places[rng.random(len(places)) < 0.9], 0.5) for places in truth]
frames = [np.vstack([real, rng.uniform(0, side, (rng.poisson(25), 2))]) for real in seen]
tracker = bk.MultiTracker(bk.KalmanFilter(model), lambda z: bk.Gaussian([*z, 0, 0], [0.25, 0.25, 2, 2]))
history = tracker.run(None, frames, dt=1)

page = style.figure(11, 4.6)
left, right = page.subplots(1, 2, sharex=True, sharey=True)
style.axes(left).plot(*np.vstack(frames).T, "o", color=shapes.GREY, markersize=2.2, markeredgewidth=0)
bk.plot_objects(history, readings=frames, ax=right).get_legend().remove()
style.title(left, f"{steps} frames of unlabelled readings, most of them false")
style.title(right, "The seven objects that MultiTracker finds")
for ax in (left, right):
    ax.set(aspect="auto", xlim=(0, side[0]), ylim=(0, side[1]), xlabel="x")
left.set_ylabel("y")
right.set_ylabel("")
page.savefig(path := Path(__file__).with_suffix(".png"), dpi=110)
Image.open(path).convert("RGB").quantize(96).save(path, optimize=True)
