"""Demos of the Kalman filter."""

import numpy as np

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.viz import shapes, style
from beliefkit.viz.beliefs import plot_belief
from beliefkit.viz.demos import Demo, examples
from beliefkit.viz.runs import plot_estimate, plot_track


def buoy(seed: int) -> Demo:
    scene = examples.buoy(seed)
    run, seen, truth = scene.run(), scene.keywords["observations"], scene.truth[:, :2]
    raw, filtered = (np.linalg.norm(places - truth, axis=1) for places in (seen, run.mean[:, :2]))
    raw_rms, rms = np.sqrt(np.mean(np.square([raw, filtered]), axis=1))
    lines = [
        f"{scene.title} for {len(run)} s.",
        f"RMS position error, raw GPS:        {raw_rms:.2f} m",
        f"RMS position error, Kalman filter:  {rms:.2f} m",
        f"After 30 readings the filter reports {run.std[29, 0]:.3f} m on each axis; one reading has 2 m.",
    ]
    page = style.figure(10, 4)
    left, right = page.subplots(1, 2, width_ratios=[1.75, 1])
    style.title(plot_track(run, truth=truth, readings=seen, ellipses=13, ax=left), scene.title)
    seconds = np.arange(1, len(run) + 1)
    style.axes(right).plot(seconds, raw, "o", color=shapes.ORANGE, ms=4, mew=0, label=f"GPS, RMS {raw_rms:.2f} m")
    right.plot(seconds, filtered, color=shapes.BLUE, linewidth=1.7, label=f"filter, RMS {rms:.2f} m")
    right.set(xlabel="time (s)", ylabel="distance from the truth (m)", ylim=(0, None))
    style.legend(right)
    style.title(right, "Error")
    return lines, page


def kayak(seed: int) -> Demo:
    scene = examples.kayak(seed)
    run, seen = scene.run(), scene.keywords["observations"]
    predicted = scene.tracker.predict(scene.start, action=2)
    first, gains = scene.tracker.correct(predicted, seen[0]), run.steps.gain[:, 0, 0]

    def told(belief: Gaussian) -> str:
        return f"mean {belief.mean[0]:.4f}, variance {belief.cov[0, 0]:.4f}"

    lines = [
        f"{scene.title}.",
        f"start       {told(scene.start)}",
        f"predicted   {told(predicted)}",
        f"reading     {seen[0]:g}: innovation {first.step.innovation[0]:.4f}, gain {gains[0]:.4f}",
        f"corrected   {told(first)}",
        f"In the long run the variance is {run.cov[-1, 0, 0]:.6f} and the gain {gains[-1]:.6f}, whatever is read.",
    ]
    page = style.figure(12.5, 3.8)
    one, course, gain = page.subplots(1, 3, width_ratios=[1.2, 1.35, 0.8])
    stages = {"predicted": predicted, "reading": Gaussian(seen[:1], 4), "corrected": first}
    for (label, belief), colour in zip(stages.items(), (shapes.GREY, shapes.ORANGE, shapes.BLUE), strict=True):
        plot_belief(belief, names=run.names, color=colour, label=label, ax=one)
    style.title(one, "The first step: sharper than either source")
    style.title(plot_estimate(run, truth=scene.truth, readings=seen, ax=course), scene.title)
    course.set_xlim(-0.3, 12.3)
    course.set_ylim(run.mean[0, 0] - 6, run.mean[12, 0] + 6)
    style.axes(gain).plot(gains, "o-", color=shapes.BLUE, markersize=3.5, label=f"settles at {gains[-1]:.3f}")
    gain.set(xlabel="step", ylabel="gain", xticks=range(0, 13, 4), xlim=course.get_xlim(), ylim=(0, 1))
    style.legend(gain)
    style.title(gain, "The weight given to a reading")
    return lines, page
