"""Demos of the discrete filter, which print each step's arithmetic."""

from typing import Any, NamedTuple

import numpy as np

from beliefkit.viz import shapes, style
from beliefkit.viz.beliefs import plot_belief
from beliefkit.viz.demos import Demo, examples
from beliefkit.viz.runs import plot_probs
from beliefkit.viz.scenario import Scenario


class _Turn(NamedTuple):
    event: str
    predicted: Any
    corrected: Any


def _work_through(scene: Scenario) -> tuple[list[str], list[_Turn]]:
    model, belief, turns = scene.tracker.model, scene.start, []
    width = max(5 if len(model.states) > 8 else 8, *(len(str(state)) for state in model.states))
    digits = min(6, width - 2)

    def row(label: str, values: Any, form: str = f".{digits}f") -> str:
        return f"  {label:<11}" + "".join(f" {value:>{width}{form}}" for value in values)

    lines = [f"{scene.title}.", "Posterior = prediction x likelihood / normalizer."]
    actions = scene.keywords.get("action", [None] * len(scene))
    for step, (action, seen) in enumerate(zip(actions, scene.keywords["observations"], strict=True)):
        predicted = scene.tracker.predict(belief, action) if step or scene.predict_first else belief
        belief = scene.tracker.correct(predicted, seen, action)
        turns.append(_Turn(f"{action}, {seen}" if action else seen, predicted, belief))
        lines += [
            f"\nStep {step}: {turns[-1].event}",
            row("state", model.states, ""),
            row("prediction", predicted.probs),
            row("likelihood", np.exp(model.log_likelihoods(seen, action))),
            f"  normalizer  {np.exp(belief.step.log_likelihood):{width}.6f}",
            row("posterior", belief.probs),
        ]
    total = sum(turn.corrected.step.log_likelihood for turn in turns)
    return [*lines, f"\nMost likely state: {belief.most_likely}. Log-likelihood: {total:.6f}"], turns


def tram(seed: int) -> Demo:
    scene = examples.tram()
    lines, turns = _work_through(scene)
    page = style.figure(11.5, 5.4)
    panels: Any = page.subplot_mosaic("AD;BD;CD", width_ratios=[1, 1.35])
    stages = (
        ("Sees dark: one of the tunnels (shaded)", turns[0].corrected, shapes.BLUE),
        ("Drives: the belief shifts and blurs", turns[1].predicted, shapes.SKY),
        ("Sees light: just out of a tunnel", turns[1].corrected, shapes.BLUE),
    )
    for key, (caption, belief, colour) in zip("ABC", stages, strict=True):
        ax = plot_belief(belief, color=colour, ax=panels[key])
        for stop in examples.TUNNELS:
            ax.axvspan(stop - 1.5, stop - 0.5, color="0.9", linewidth=0, zorder=0)
        ax.set(ylim=(0, 0.25), xlabel="stop" if key == "C" else "")
        style.title(ax, caption)
    ax = plot_probs(scene.run(), truth=scene.truth, ax=panels["D"])
    ax.set_xticks(range(len(turns)), [turn.event for turn in turns], fontsize=8)
    ax.set(xlabel="what the window shows at each step", ylabel="stop")
    style.title(ax, "The pattern of tunnels gives the place away")
    return lines, page


def light(seed: int) -> Demo:
    scene = examples.light()
    lines, turns = _work_through(scene)
    page = style.figure(9.5, 3.6)
    rows = page.subplots(1, len(turns), sharey=True)
    for step, (ax, turn) in enumerate(zip(rows, turns, strict=True)):
        for shift, stage, colour in ((-0.19, "predicted", shapes.SKY), (0.19, "corrected", shapes.BLUE)):
            bars = style.axes(ax).bar(np.arange(2) + shift, getattr(turn, stage).probs, 0.36, color=colour, label=stage)
            ax.bar_label(bars, fmt="%.3f", fontsize=9, padding=2)
        style.name_ticks(ax.xaxis, turn.corrected.states)
        ax.set(xlabel=f"step {step}: {turn.event}", ylim=(0, 0.85))
    rows[0].set_ylabel("probability")
    style.legend(rows[0])
    page.suptitle(scene.title, x=0.01, ha="left", fontsize=12)
    return lines, page


def orbit_risk(seed: int) -> Demo:
    scene = examples.orbit_risk()
    lines, turns = _work_through(scene)
    page, run = style.figure(9.5, 3.8), scene.run()
    ax = plot_probs(run, ax=page.subplots())
    for (step, state), chance in np.ndenumerate(run.probs):
        ax.text(step, state, f"{chance:.2f}", ha="center", va="center", color="white" if chance > 0.45 else shapes.INK)
    ax.set_xticks(range(len(turns)), [turn.event.replace(" ", "\n") for turn in turns])
    ax.set_xlabel("the report at each step")
    style.title(ax, scene.title)
    return lines, page
