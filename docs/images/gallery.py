"""Draw the pictures of index.md from the pages' own examples: python docs/images/gallery.py [NAME...]"""

import re
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
from PIL import Image

import beliefkit as bk
from beliefkit import neural
from beliefkit.viz import shapes, style

DOCS = Path(__file__).resolve().parents[1]
TRUTH = {"color": shapes.INK, "linestyle": "--", "linewidth": 1, "label": "truth"}


def example(page, blocks=1):
    """The names that a page's first blocks of Python set."""
    text, names = (DOCS / f"{page}.md").read_text(encoding="utf-8"), {"__name__": page}
    with TemporaryDirectory() as folder, chdir(folder):
        exec("".join(re.findall(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)[:blocks]), names)
    return SimpleNamespace(**names)


def kalman(ax):
    page = example("tutorial", 2)
    bk.plot_estimate(page.run, truth=page.truth, readings=page.readings, ax=ax)


def tuning(ax):
    page = example("tuning", 2)
    ax.plot(page.truth[:120], **TRUTH)
    ax.plot(bk.KalmanFilter(page.timid).run(page.belief, page.readings[:120]).mean, shapes.RED, label="guessed noise")
    ax.plot(page.fit.tracker.run(page.belief, page.readings[:120]).mean, shapes.BLUE, label="fitted")
    ax.set(xlabel="step", ylabel="position")


def particles(ax):
    bk.plot_belief(example("particles").ring, names=["x", "y"], label="particles", ax=ax)
    ax.plot(0, 0, "^", color=shapes.ORANGE, label="beacon")


def discrete(ax):
    page = example("discrete", 2)
    run = bk.DiscreteFilter(page.counts).smooth(page.counts.start, page.readings[:60])
    bk.plot_probs(run, truth=page.states[:60], ax=ax).set(ylabel="hidden rate", yticklabels=[13, 20, 30])


def ensemble(ax):
    page = example("filters", 4)
    mean, reach = page.run.mean[-1, :60], 1.96 * page.run.std[-1, :60]
    ax.fill_between(range(60), mean - reach, mean + reach, color=shapes.BLUE, alpha=0.18, linewidth=0)
    ax.plot(mean, shapes.BLUE, label="estimate")
    ax.plot(range(0, 60, 2), page.gauges[-1, :30], ".", color=shapes.ORANGE, label="gauges")
    ax.plot(page.states[-1, :60], **TRUTH)
    ax.set(xlabel="the first 60 of 300 cells", ylabel="level")


def objects(ax):
    page = example("objects")
    bk.plot_objects(page.history, readings=page.frames, ax=ax).set(xlabel="x", ylabel="y")


def gps(ax):
    page = example("gps")
    ax.plot(*page.fixes.T, ".", color=shapes.ORANGE, markersize=3, label="fixes")
    ax.plot(*page.path.T, shapes.BLUE, label="smoothed")
    style.plane(ax, "east (m)", "north (m)")


def imu(ax):
    page = example("imu")
    ax.set_prop_cycle(color=shapes.COLOURS)
    ax.plot(page.time, np.degrees(page.angles), linewidth=2.5, label=["roll", "pitch", "yaw"])
    ax.plot(page.time, np.degrees(page.truth), **TRUTH)
    ax.set(xlabel="time (s)", ylabel="degrees")


def robot(ax):
    page = example("robot", 4)
    bk.plot_track(page.run, ellipses=20, ax=ax).plot(*page.landmarks.T, "^", color=shapes.ORANGE, label="landmarks")


def maps(ax):
    page = example("maps")
    ax.plot(*np.transpose(page.path), shapes.BLUE, label="path")
    for first in range(3, len(page.truth), 2):
        spot = page.belief.marginal([first, first + 1])
        ax.fill(*shapes.ellipse(spot.mean, spot.cov, 0.95).T, color=shapes.ORANGE, alpha=0.6, label="landmarks")
    ax.plot(*page.truth[3:].reshape(-1, 2).T, "+", color=shapes.INK, markersize=4, label="truth")
    style.plane(ax, "x (m)", "y (m)")


def orbit(ax):
    page = example("satellites")
    path = page.fit.at(page.times[0] + np.arange(0, 725, 5)).mean[:, :3] / 1e6
    plane = np.linalg.svd(path)[2][:2].T
    seen, sites = (
        each[::6, :3] @ plane / 1e6 for each in (page.truth.state(page.times), page.station.site(page.times))
    )
    ax.fill(*shapes.ellipse(np.zeros(2), 6.378**2 * np.eye(2), 1 - np.exp(-0.5)).T, color=shapes.SKY, label="Earth")
    ax.plot(*np.stack([sites, seen]).transpose(2, 0, 1), shapes.ORANGE, linewidth=0.7, label="sightings")
    ax.plot(*(path @ plane).T, shapes.BLUE, label="fitted orbit")
    ax.set(xlabel="1,000 km", ylabel="1,000 km")
    ax.set_aspect("equal", "datalim")


def conjunction(ax):
    page = example("conjunctions")
    bk.plot_encounter(page.space.collision_probability((page.first, page.second), radius=5), ax=ax)
    ax.set(xlabel="major axis (m)", ylabel="minor axis (m)")
    ax.set_title("", loc="left")
    for artist in ax.get_legend_handles_labels()[0]:
        artist.set_label(re.sub(", [^,]* m$", "", artist.get_label()))


def planning(ax):
    page = example("planning")
    state, belief, path = bk.Gaussian([-22, 0], 0), page.model.start, []
    while not state.mean[1]:
        places = belief.sample(300, rng=0)[:, 0]
        ax.plot(np.full(300, len(path)), places, "_", color=shapes.SKY, markersize=10, label="belief")
        path.append(state.mean[0])
        action = page.planner.action(belief)
        (moved,), (reading,) = page.model.simulate(state, 1, action=action, rng=len(path))
        state, belief = bk.Gaussian(moved, 0), page.tracker.update(belief, reading, action)
    ax.axhline(10, color=shapes.ORANGE, linewidth=1, label="light")
    ax.axhline(0, color=shapes.GREEN, linewidth=1, label="goal")
    ax.plot(path, **TRUTH)
    ax.set(xlabel="step", ylabel="position")


def pomdp(ax):
    page, chances = example("pomdp"), np.linspace(0, 1, 401)
    beliefs = [bk.Categorical([p, 1 - p], page.model.states) for p in chances]
    values, actions = (np.array(list(map(ask, beliefs))) for ask in (page.policy.value, page.policy.action))
    for action, colour in zip(page.model.actions, shapes.COLOURS, strict=False):
        ax.plot(chances[actions == action], values[actions == action], colour, linewidth=2.5, label=action)
    ax.set(xlabel="probability that the tiger is on the left", ylabel="value")


def drqn(ax):
    tiger = example("drqn").tiger
    agent, env = neural.train(tiger, rng=0), neural.ModelEnv(tiger)
    (observation, _), memory = env.reset(seed=1), None
    for step in range(24):
        action, memory = agent.act(observation, memory)
        observation, *_ = env.step(action)
        if action:
            ax.plot(step, action - 1, "s", color=shapes.BLUE, markersize=9, label="opens the door")
        else:
            ax.plot(step, observation, "o", color=shapes.ORANGE, label="hears a growl")
    ax.set(xlabel="step", yticks=[0, 1], yticklabels=["left", "right"], ylim=(-0.6, 1.6))


if __name__ == "__main__":
    for name in sys.argv[1:] or re.findall(r"gallery/(\w+)\.png", (DOCS / "index.md").read_text(encoding="utf-8")):
        figure, path = style.figure(4.4, 3), DOCS / f"images/gallery/{name}.png"
        axes = style.axes(figure.subplots())
        globals()[name](axes)
        style.legend(axes)
        figure.savefig(path, dpi=100)
        Image.open(path).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(path, optimize=True)
