"""Pictures of one belief."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.names import MISSING, Names
from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.stack import Stack
from beliefkit.beliefs.stock import as_stock
from beliefkit.errors import ModelError
from beliefkit.viz import arguments, shapes, style

_MOST_BARS, _MOST_STACKED = 100, 200
TRUTH: dict[str, Any] = {"color": shapes.INK, "marker": "*", "markersize": 13, "markeredgecolor": "white", "ls": ""}


def as_categorical(belief: Categorical | Continuous) -> Categorical | None:
    """The probabilities by state, if the belief is over a discrete state."""
    if isinstance(belief, Particles) and hasattr(belief, "probs"):
        return belief.to_categorical()
    return belief if isinstance(belief, Categorical) else None


def plot_belief(
    belief: Any,
    components: Any = None,
    *,
    truth: Any = None,
    names: Sequence[Any] | None = None,
    level: float = 0.95,
    color: Any = shapes.BLUE,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Bars for a discrete state; the density of one component; or for two the ellipse, box or cloud of particles.

    `components` are one or two indices, or entries of `names`; by default the first two. `truth` is a state to mark.
    A `Stack` shows its first 200 tracks together.
    """
    beliefs: list[Any] = list(map(as_stock, belief[:_MOST_STACKED] if isinstance(belief, Stack) else [belief]))
    if not beliefs:
        raise ModelError("belief: expected a belief, not an empty Stack")
    look = {"color": color, "label": label and style.literal(label)}
    if (discrete := as_categorical(beliefs[0])) is not None:
        if len(beliefs) > 1:
            raise ModelError("belief: bars show one track. Choose it, as in stack[0]")
        ax = _bars(discrete, truth, look, ax)
    else:
        mean, space, beliefs = belief.mean, beliefs[0].space, list(map(shapes.by_components, beliefs))
        names = arguments.names_of(names, space.size)
        chosen = arguments.places(components, names, (1, 2))
        if truth is not None:
            truth = arguments.by_step("truth", truth, mean, space, chosen).reshape(-1, len(chosen))
        ax = style.axes(ax, 1.8 + 1.6 * len(chosen))
        if len(chosen) == 1:
            _densities(ax, beliefs, chosen[0], truth, look)
            ax.set(xlabel=style.literal(names[chosen[0]]), ylabel="density")
        else:
            _regions(ax, beliefs, chosen, level, truth, look)
            style.plane(ax, *(names[i] for i in chosen))
    style.legend(ax)
    return ax


def _bars(belief: Categorical, truth: Any, look: dict[str, Any], ax: Axes | None) -> Axes:
    probs, place = belief.probs, Names("truth", belief.states).index(truth)
    ax = style.axes(ax)
    if len(probs) <= _MOST_BARS:
        ax.bar(range(len(probs)), probs, 0.75, **look)
    else:
        kept = shapes.extremes(probs)
        ax.vlines(kept, 0, probs[kept], **look)
    if place != MISSING:
        ax.plot(place, probs[place] + 0.06 * probs.max(), label="truth", **TRUTH)
    style.name_ticks(ax.xaxis, belief.states)
    if sum(len(style.literal(name)) + 1 for name in belief.states[:24]) > 13 * ax.bbox.width / ax.figure.dpi:
        ax.tick_params("x", labelrotation=90)
    ax.set(xlabel="state", ylabel="probability")
    ax.get_yaxis().get_major_locator().set_params(nbins=5)  # type: ignore[call-arg]
    return ax


def _densities(ax: Axes, beliefs: list[Continuous], component: int, truth: Any, look: dict[str, Any]) -> None:
    for belief in beliefs:
        x, y = shapes.density(belief, component)
        ax.fill_between(x, y, color=look["color"], alpha=0.2, linewidth=0).sticky_edges.y[:] = [0]  # type: ignore[index]
        ax.plot(x, y, **look)
    if truth is not None:
        for (value,) in truth:
            ax.axvline(value, color=shapes.INK, linestyle="--", linewidth=1.2, label="truth")


def _regions(
    ax: Axes, beliefs: list[Continuous], pair: list[int], level: float, truth: Any, look: dict[str, Any]
) -> None:
    for belief in beliefs:
        if isinstance(belief, Particles):
            points, shares = shapes.dots(belief, pair)
            sizes = np.clip(300 / np.sqrt(len(points)), 3, 25) * np.minimum(shares, 8)
            ax.scatter(points[:, 0], points[:, 1], sizes, alpha=0.45, linewidths=0, rasterized=True, **look)
            continue
        for points, weight in shapes.outlines(belief, pair, level):
            ax.fill(*points.T, color=look["color"], alpha=0.25 * weight, linewidth=0)
            ax.plot(*points.T, linewidth=1.4, alpha=0.3 + 0.7 * weight, **look)
        ax.plot(*belief.mean[pair], "+", color=look["color"])
    if truth is not None:
        ax.plot(*truth.T, label="truth", **TRUTH)
