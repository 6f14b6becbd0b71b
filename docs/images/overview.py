"""Draw the README's picture: python docs/images/overview.py"""

from pathlib import Path

import beliefkit as bk
from beliefkit.viz import shapes, style
from beliefkit.viz.demos import examples

page = style.figure(13, 3.7)
left, middle, right = page.subplots(1, 3, width_ratios=[1.75, 1, 1.1])

buoy = examples.buoy()
bk.plot_track(buoy.run(), truth=buoy.truth, readings=buoy.keywords["observations"], ellipses=13, ax=left)
style.title(left, "Kalman: a buoy with noisy GPS")

rover = examples.rover()
run = rover.run()
for step, colour, label in ((0, shapes.SKY, "first"), (6, shapes.ORANGE, "later"), (12, shapes.BLUE, "last")):
    bk.plot_belief(run.clouds[step], truth=rover.truth[step], names=run.names, color=colour, label=label, ax=middle)
middle.plot(*rover.truth.T, "--", color=shapes.INK, linewidth=1)
style.title(middle, "Particles: a rover with range only")

tram = examples.tram()
bk.plot_probs(tram.run(), truth=tram.truth, ax=right).set_ylabel("stop")
style.title(right, "Discrete: a tram that sees tunnels")

page.savefig(Path(__file__).with_suffix(".png"), dpi=110, pil_kwargs={"optimize": True})
