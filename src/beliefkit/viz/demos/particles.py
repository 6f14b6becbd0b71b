"""Demos of the particle filter."""

from dataclasses import replace

import numpy as np

from beliefkit.errors import expecting_lost_tracks
from beliefkit.filters.extended import ExtendedKalmanFilter
from beliefkit.filters.particle.filter import ParticleFilter
from beliefkit.filters.particle.resampling import resample
from beliefkit.numerics.spaces import wrap
from beliefkit.viz import shapes, style
from beliefkit.viz.beliefs import plot_belief
from beliefkit.viz.demos import Demo, examples

_DRAWS, _PARTICLES = 2000, 30


def rover(seed: int) -> Demo:
    scene = examples.rover(seed)
    run, page = scene.run(), style.figure(12.5, 3.9)
    clouds = run.clouds or ()
    north = [clouds[step].weights @ (clouds[step].states[:, 1] > scene.truth[step, 1] - 3) for step in (6, 7)]
    ring = clouds[0].weights @ np.hypot(*clouds[0].states.T)
    lines = [
        f"{scene.title}.",
        f"One reading:          a ring of mean radius {ring:.2f} m",
        f"Six steps east:       two mirror clusters; the true one has probability {north[0]:.2f}",
        f"One step north:       the true one has probability {north[1]:.2f}",
        f"Five more:            mean ({run.mean[-1, 0]:.2f}, {run.mean[-1, 1]:.2f}); the rover is at (2, 9)",
    ]
    captions = {0: "One reading: a ring", 6: "East: two mirror images", 7: "A step north breaks the tie", 12: "Found"}
    for ax, (step, caption) in zip(page.subplots(1, 4), captions.items(), strict=True):
        ax.plot(0, 0, "^", color=shapes.ORANGE, markersize=9, label="beacon")
        ax.plot(*scene.truth[: step + 1].T, "--", color=shapes.INK, linewidth=1)
        plot_belief(clouds[step], truth=scene.truth[step], names=run.names, ax=ax)
        ax.set_aspect("equal", adjustable="box")
        ax.set(xlim=(-9, 9), ylim=(-7, 11), xticks=[-5, 0, 5], yticks=[-5, 0, 5, 10])
        style.title(ax, caption)
        if step:
            ax.get_legend().remove()
            ax.set_ylabel("")
    return lines, page


def satellite(seed: int) -> Demo:
    scene = examples.satellite(seed)
    model, seen = scene.tracker.model, np.isfinite(scene.keywords["observations"])
    plain = ParticleFilter(model, particles=300, rng=seed, rescue=False)
    trackers = {
        "extended Kalman": (ExtendedKalmanFilter(model), shapes.INK, ":"),
        "300 particles": (scene.tracker, shapes.BLUE, "-"),
        "300, plain bootstrap": (plain, shapes.ORANGE, "-"),
    }
    lines = [
        f"{scene.title}, to 0.01 degrees.",
        "Just after the readings, in degrees:",
        f"{'':22}RMS error   RMS reported",
    ]
    page = style.figure(11, 4)
    left, right = page.subplots(1, 2)
    for name, (tracker, colour, dashes) in trackers.items():
        with expecting_lost_tracks():  # The plain filter is here to show that loss.
            run = replace(scene, tracker=tracker).run()
        spread, error = np.degrees([run.std[:, 0], np.abs(wrap(run.mean[:, 0] - scene.truth[:, 0]))])
        rms_error, rms_spread = np.sqrt(np.mean(np.square([error[seen], spread[seen]]), axis=1))
        lines.append(f"{name:22}{rms_error:9.4f}{rms_spread:15.4f}")
        look = {"color": colour, "linestyle": dashes, "label": name, "zorder": 3 if dashes == ":" else 2}
        if tracker is not plain:
            left.semilogy(scene.times, spread, **look)
        right.semilogy(scene.times[seen], error[seen], marker="o", markersize=4, **look)
    left.set(ylabel="standard deviation of the angle (degrees)")
    right.set(ylabel="error in the angle (degrees)")
    captions = "The spread grows between readings, and collapses at each", "Plain reweighting loses the satellite"
    for ax, caption in zip((left, right), captions, strict=True):
        style.axes(ax).set(xlabel="hour", xticks=scene.times[seen])
        ax.grid(axis="x", color="0.92")
        style.legend(ax)
        style.title(ax, caption)
    return lines, page


def resampling(seed: int) -> Demo:
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.ones(_PARTICLES))
    expected, order = _PARTICLES * weights, np.argsort(weights)
    lines = [
        f"{_DRAWS:,} resamplings of {_PARTICLES} particles with the same weights.",
        "Each scheme is unbiased. They differ in how much a particle's number of copies varies.",
        f"{'':13}mean variance   largest bias",
    ]
    page = style.figure(11, 4)
    left, right = map(style.axes, page.subplots(1, 2, width_ratios=[1.7, 1]))
    schemes = "multinomial", "residual", "stratified", "systematic"
    for scheme, colour, marker in zip(schemes, shapes.COLOURS[3::-1], "^sDo", strict=True):
        copies = np.array([np.bincount(resample(weights, None, scheme, rng), None, _PARTICLES) for _ in range(_DRAWS)])
        variances = copies.var(axis=0)
        lines.append(f"{scheme:13}{variances.mean():13.3f}{np.abs(copies.mean(axis=0) - expected).max():15.3f}")
        left.plot(expected[order], variances[order], marker, color=colour, markersize=5, label=scheme)
        right.bar_label(right.barh(scheme, variances.mean(), 0.6, color=colour), fmt="%.2f", padding=3)
    left.set(xlabel="a particle's expected number of copies", ylabel="variance of its number of copies", ylim=(0, None))
    right.set(xlabel="mean variance", xmargin=0.12)
    right.invert_yaxis()
    style.legend(left)
    style.title(left, "The noise that resampling adds, with the weights held fixed")
    return lines, page
