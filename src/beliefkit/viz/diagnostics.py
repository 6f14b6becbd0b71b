"""Pictures of what each correction found."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import chdtri

from beliefkit.beliefs import checks
from beliefkit.beliefs.step import Step
from beliefkit.errors import ModelError
from beliefkit.filters.run import Run
from beliefkit.viz import arguments, shapes, strokes, style


def _begin(run: Run, field: str, times: Any, track: int | None, ax: Axes | None) -> tuple[Step, np.ndarray, Axes]:
    run = arguments.one_track(run, track)
    if field not in run.steps:
        kind = "particle" if field == "ess" else "Gaussian"
        raise ModelError(f"run: has no {field}, which only a {kind} filter gives, or one of yours in its step")
    ax, x = style.time_axes(ax, times, len(run), 2.8)
    return run.steps, x, ax


def _bound(ax: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, label: str) -> None:
    """A band behind the dots, or over them where they are so many that they would hide it."""
    look = {"color": shapes.BLUE} if len(x) <= shapes.MOST_DOTS else {"color": shapes.SKY, "alpha": 0.7, "zorder": 2.5}
    strokes.band(ax, x, low, high, label=label, **look)


def _mark_faults(ax: Axes, steps: Step, x: np.ndarray, values: np.ndarray) -> None:
    faults = ("rejected", "x", shapes.RED), ("lost", "^", shapes.INK), ("depleted", "v", shapes.PURPLE)
    for field, marker, colour in faults:
        if np.any(steps.get(field, False)):
            look = {"marker": marker, "markersize": 6, "markeredgewidth": 1.4, "color": colour, "label": field}
            strokes.dots(ax, x, np.where(steps[field], values, np.nan), **look)
    if np.any(used := np.logical_and(steps.get("outlier", False), np.logical_not(steps.get("rejected", False)))):
        strokes.dots(ax, x, np.where(used, values, np.nan), **style.OUTLIER)
    style.legend(ax)


def plot_innovations(
    run: Run,
    component: int = 0,
    *,
    times: Any = None,
    track: int | None = None,
    level: float = 0.95,
    name: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One component of each reading less its prediction, in the band that should hold `level` of them."""
    reach = shapes.half_width(level)
    steps, x, ax = _begin(run, "innovation", times, track, ax)
    innovations = steps.innovation.reshape(len(x), -1)
    (place,) = arguments.places(component, range(innovations.shape[1]), (1,))
    values = innovations[:, place]
    ax.axhline(0, color=shapes.GREY, linewidth=0.7, zorder=1)
    strokes.dots(ax, x, values, color=shapes.BLUE, label="innovation")
    if "innovation_std" in steps:
        seen = np.isfinite(values)
        bound = reach * steps.innovation_std.reshape(len(x), -1)[seen, place]
        _bound(ax, x[seen], -bound, bound, f"{100 * level:g}% expected")
        beyond = np.where(np.abs(values[seen]) > bound, values[seen], np.nan)
        sound = ~np.broadcast_to(steps.get("rejected", False), len(x)).astype(bool)[seen]
        if limits := shapes.view(-bound, bound, [beyond[sound]], beyond):
            ax.set_ylim(limits)
            texts, values = shapes.off_scale(values, *limits), shapes.pinned(values, limits)
            strokes.numbers(ax, x, values, texts)
    unnamed = f"innovation {place}" if innovations.shape[1] > 1 else "innovation"
    ax.set_ylabel(style.literal(name) if name else unnamed)
    _mark_faults(ax, steps, x, values)
    return ax


def plot_nis(
    run: Run, *, times: Any = None, track: int | None = None, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The normalised innovation squared, under the chi-squared bound that should hold `level` of it."""
    level = checks.between("level", level, 0, 1, ends=False)
    steps, x, ax = _begin(run, "nis", times, track, ax)
    seen, highest = ~np.isnan(steps.nis), np.inf
    strokes.dots(ax, x, steps.nis, color=shapes.BLUE, label="NIS")
    if "innovation" in steps and seen.any():  # Only the innovations tell the degrees of freedom.
        sizes = np.isfinite(steps.innovation).reshape(len(x), -1).sum(axis=1)
        bound = chdtri(np.arange(sizes.max() + 1), 1 - level)[sizes[seen]]
        label = f"{100 * level:g}% bound (holds {np.mean(steps.nis[seen] <= bound):.0%})"
        _bound(ax, x[seen], np.zeros(len(bound)), bound, label)
        highest = bound.max()
    if (steps.nis > 8 * highest).any():
        ax.set_yscale("symlog", linthresh=10, linscale=1.5)
        top = int(np.clip(np.log10(np.nanmax(steps.nis)), 1, 300))
        ticks = [0, 5, *10.0 ** np.arange(1, top + 1, 1 + top // 4)]
        ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set(ylabel="NIS", ylim=(0, None))
    _mark_faults(ax, steps, x, steps.nis)
    return ax


def plot_ess(run: Run, *, times: Any = None, track: int | None = None, ax: Axes | None = None) -> Axes:
    """A particle filter's effective sample size before resampling, with the steps that resampled or refreshed."""
    steps, x, ax = _begin(run, "ess", times, track, ax)
    strokes.line(ax, x, steps.ess, color=shapes.BLUE, label="effective sample size")
    for field, marker, colour in (("resampled", "o", shapes.ORANGE), ("refreshed", "s", shapes.INK)):
        if field in steps:
            strokes.dots(ax, x, np.where(steps[field], steps.ess, np.nan), color=colour, marker=marker, label=field)
    ax.set(ylabel="particles", ylim=(0, None))
    _mark_faults(ax, steps, x, steps.ess)
    return ax
