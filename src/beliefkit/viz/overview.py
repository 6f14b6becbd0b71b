"""The plots that suit a belief or a run, chosen for it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from beliefkit.filters.run import Run
from beliefkit.viz import arguments, style
from beliefkit.viz.beliefs import plot_belief
from beliefkit.viz.diagnostics import plot_ess, plot_innovations, plot_nis
from beliefkit.viz.encounter import plot_encounter
from beliefkit.viz.objects import is_objects, plot_objects
from beliefkit.viz.runs import plot_estimate, plot_probs

Panel = Callable[..., Axes]  # Draws into its keyword `ax`.
MOST_PANELS = 6


def belief_panels(run: Run, truth: Any = None, readings: Any = None, modes: Sequence[str] = ()) -> list[Panel]:
    """A panel for each of the first components, and one for discrete states or modes."""
    if run.mean is None:
        return [partial(plot_probs, run, truth=truth)]
    shown = range(min(run.mean.shape[1], MOST_PANELS))
    panels: list[Panel] = [partial(plot_estimate, run, i, truth=truth, readings=readings) for i in shown]
    if run.probs is not None:
        panels.append(partial(plot_probs, run, names=modes))
    return panels


def diagnostic_panels(run: Run, readings: int = MOST_PANELS, names: Sequence[str] = ()) -> list[Panel]:
    """The innovations of the first `readings` components and the NIS, or the effective sample size."""
    panels: list[Panel] = []
    if "innovation" in run.steps:
        seen = np.flatnonzero(np.isfinite(run.steps.innovation).reshape(len(run), -1).any(axis=0)).tolist()
        panels += [partial(plot_innovations, run, i, name=names[i] if names else None) for i in seen[:readings]]
    if not np.isnan(run.steps.get("nis", np.nan)).all():
        panels.append(partial(plot_nis, run))
    elif "ess" in run.steps:
        panels.append(partial(plot_ess, run))
    return panels


def stacked(panels: Sequence[Panel], times: Any = None, managed: bool = False) -> Figure:
    """Panels one above another, on one time axis."""
    page = style.figure(8, 1.5 + 1.6 * len(panels), managed)
    rows, previous = page.subplots(len(panels), sharex=True, squeeze=False)[:, 0], None
    for panel, ax in zip(panels, rows, strict=True):
        panel(times=times, ax=ax).label_outer()
        labels = set(ax.get_legend_handles_labels()[1])
        if labels and previous and labels <= previous:
            ax.get_legend().remove()
        else:
            previous = labels
    page.align_ylabels()
    return page


def plot(subject: Any, *, truth: Any = None, times: Any = None, track: int | None = None) -> Any:
    """Draw a belief, a collision probability, a run or the tracks of many objects in a new figure.

    A run gives an array of axes: its first six components or its states' probabilities, then its NIS or its
    effective sample size. The others give one.
    """
    if is_objects(subject):
        return plot_objects(subject, truth=truth, times=times)
    if isinstance(subject, Run):
        run = arguments.one_track(subject, track)
        page = stacked(belief_panels(run, truth) + diagnostic_panels(run, 0), times, managed=True)
        if run.mean is not None and (size := run.mean.shape[1]) > MOST_PANELS:
            page.suptitle(f"The first {MOST_PANELS} of {size} components. plot_estimate draws any other")
        return np.array(page.axes)
    return plot_encounter(subject) if hasattr(subject, "plane") else plot_belief(subject, truth=truth)
