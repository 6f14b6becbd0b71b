"""Pictures of many objects' tracks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.filters.base import Filter
from beliefkit.filters.run import Run
from beliefkit.tracking.sets import TrackSet, as_rows
from beliefkit.viz import arguments, planes, shapes, strokes, style

_MOST_NUMBERED = 60
_MARKS: dict[str, dict[str, Any]] = {
    "readings": {"color": shapes.GREY, "alpha": 0.5, "zorder": 1},
    "truth": {"color": shapes.INK, "markersize": 1.5, "zorder": 2.5},
}
_ID: dict[str, Any] = {"fontsize": 9, "fontweight": "bold", "path_effects": [withStroke(linewidth=3, foreground="w")]}


def is_objects(subject: Any) -> bool:
    """Whether it is a `TrackSet`, or a series of them."""
    first = subject[0] if isinstance(subject, Sequence) and subject else subject
    return isinstance(first, TrackSet)


def usual_components(names: Sequence[Any]) -> list[int]:
    """A position, or else the first two components if they share a scale, or else the first."""
    return planes.place(names) or ([0, 1] if len(names) > 1 and planes.share_scale(*names[:2]) else [0])


@dataclass(frozen=True)
class Sightings:
    """A log of many objects, with an entry for each frame.

    Attributes:
        readings: As states, with NaN for what is not read directly. `counts` has their number.
        inputs: The keywords of the filter's `predict`.
    """

    tracker: Filter
    tracks: Sequence[TrackSet]
    readings: Sequence[np.ndarray]
    counts: Sequence[int]
    times: np.ndarray
    inputs: Sequence[Mapping[str, Any]]


def plot_objects(
    tracks: Any,
    components: Any = None,
    *,
    truth: Any = None,
    readings: Any = None,
    times: Any = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Each confirmed track's path through two components, or one component over time, with its id at its end.

    `tracks` is what a `MultiTracker` ran, a list of what it updated, or one of those. A path is dotted where its track
    was not reported. `truth` and `readings` have an array for each frame, with rows of what is drawn or of states.
    """
    if not is_objects(tracks):
        raise ModelError(f"tracks: expected the result of a MultiTracker's run, not a {type(tracks).__name__}")
    if isinstance(tracks, TrackSet):
        tracks, truth, readings = [tracks], None if truth is None else [truth], None if readings is None else [readings]
    run = as_rows(tracks)
    names = arguments.component_names(run) or ["x0"]
    if components is None:
        components = usual_components(names)
    chosen = arguments.places(components, names, (1, 2))
    ax, x = (style.axes(ax, 5), None) if len(chosen) == 2 else style.time_axes(ax, times, len(tracks), 4)

    def points(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return values if x is None else np.column_stack([x[steps], values])

    for name, frames in {"readings": readings, "truth": truth}.items():
        if frames is not None:
            dots = points(*_marks(name, frames, len(tracks), len(names), chosen))
            dots = dots[shapes.scattered(dots[:, 1], dots[:, 0])] if len(dots) else dots
            ax.plot(*dots.T, **strokes.dot_style(len(dots)) | _MARKS[name], label=name)
    if len(run):
        _paths(ax, run, points(run.mean[:, chosen], run.steps.step), chosen, level)
    if x is None:
        style.plane(ax, *(names[i] for i in chosen))
    else:
        ax.set_ylabel(style.literal(names[chosen[0]]))
    style.legend(ax)
    return ax


def _marks(name: str, frames: Any, count: int, size: int, chosen: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The drawn components of every frame's rows, and the frame of each."""
    if len(frames) != count:
        raise ModelError(f"{name}: has {len(frames)} entries for {count} frames")
    parts = []
    for frame in frames:
        rows = checks.floats(name, [] if frame is None else frame)
        rows = rows.reshape(-1, len(chosen)) if not rows.size or rows.ndim == len(chosen) == 1 else rows
        if rows.shape[1:] not in ((size,), (len(chosen),)):
            raise ModelError(f"{name}: expected rows of {len(chosen)} or {size} components, not shape {rows.shape}")
        parts.append(rows[:, chosen] if rows.shape[1] == size else rows)
    return np.vstack(parts), np.repeat(np.arange(count), [len(part) for part in parts])


def _paths(ax: Axes, run: Run, points: np.ndarray, chosen: list[int], level: float) -> None:
    ids, order = run.steps.id, np.argsort(run.steps.id, kind="stable")
    colours = np.array(shapes.COLOURS)[(ids - 1) % len(shapes.COLOURS)]
    same = np.diff(ids[order]) == 0
    ends, (earlier, later) = order[np.append(~same, True)], (order[:-1][same], order[1:][same])
    segments, skips = np.stack([points[earlier], points[later]], axis=1), np.diff(run.steps.step[order])[same] > 1
    angles = [axis for axis, component in enumerate(chosen, 2 - len(chosen)) if component in run.angles]
    unbroken = (np.ptp(segments[..., angles], axis=1) < np.pi).all(axis=1)
    for drawn, line, width in ((unbroken & ~skips, "-", 2.0), (unbroken & skips, ":", 1.2)):
        look = {"color": colours[later[drawn]], "capstyle": "round", "rasterized": len(segments) > shapes.MOST_DOTS}
        ax.add_collection(LineCollection(segments[drawn], linestyle=line, linewidth=width)).set(**look)
    ax.scatter(points[ends, 0], points[ends, 1], s=16, color=colours[ends], zorder=3)
    ax.plot([], [], color=shapes.BLUE, linewidth=2, label="tracks")
    for end in ends if len(ends) <= _MOST_NUMBERED else ():
        ax.annotate(str(ids[end]), points[end], (4, 4), textcoords="offset points", color=colours[end], **_ID)
        if len(chosen) == 2:
            places = [run.space.place(component) for component in chosen]
            ring = shapes.ellipse(points[end], run.cov[end][np.ix_(places, places)], level)
            ax.fill(*ring.T, facecolor=(colours[end], 0.15), edgecolor=(colours[end], 0.55), linewidth=0.9)


def plot_counts(tracks: Sequence[TrackSet], readings: Sequence[int], times: Any = None, ax: Axes | None = None) -> Axes:
    """The numbers of confirmed tracks and of readings in each frame."""
    ax, x = style.time_axes(ax, times, len(tracks))
    strokes.dots(ax, x, np.array(readings, float), color=shapes.GREY, label="readings")
    strokes.line(ax, x, np.array([len(each) for each in tracks], float), color=shapes.BLUE, label="tracks")
    ax.set_ylabel("in the frame")
    ax.set_ylim(bottom=0)
    style.legend(ax)
    return ax
