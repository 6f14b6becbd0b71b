"""Pictures of a run's beliefs: over time, and in the plane."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from beliefkit.beliefs import checks
from beliefkit.beliefs.names import MISSING, Names
from beliefkit.errors import ModelError
from beliefkit.filters.run import Run
from beliefkit.viz import arguments, shapes, strokes, style

_MOST_TRACKS = 200
_TRUTH: dict[str, Any] = {"color": shapes.INK, "linestyle": "--", "linewidth": 1.1, "label": "truth", "zorder": 1.9}
_READINGS: dict[str, Any] = {"color": shapes.ORANGE, "label": "readings", "zorder": 1.5}


def plot_estimate(
    run: Run,
    component: Any = 0,
    *,
    truth: Any = None,
    readings: Any = None,
    times: Any = None,
    track: int | None = None,
    level: float = 0.95,
    color: Any = shapes.BLUE,
    label: str = "estimate",
    ax: Axes | None = None,
) -> Axes:
    """One component's mean over time, in the band that holds `level` of a normal belief. An angle is unwrapped,
    unless it turns too fast for that.

    `truth` and `readings` have a value, or a whole state, for each step. A reading far off is marked at the edge.
    """
    run = arguments.one_track(run, track)
    names = arguments.component_names(run)
    (place,) = chosen = arguments.places(component, names, (1,))
    reach = shapes.half_width(level) * shapes.component_std(run, place)
    given = {"truth": truth, "readings": readings}
    marks = {k: arguments.by_step(k, v, run.mean, run.space, chosen)[:, 0] for k, v in given.items() if v is not None}
    mean, is_angle = run.mean[:, place], place in run.angles
    ax, x = style.time_axes(ax, times, len(run))
    look, band = {"color": color, "label": style.literal(label)}, f"{100 * level:g}% band"
    if spins := is_angle and shapes.spins(mean):
        strokes.dots(ax, x, mean, **look)
        kept = shapes.scattered(mean)
        ax.vlines(x[kept], (mean - reach)[kept], (mean + reach)[kept], color=color, alpha=0.4, label=band)
    else:
        mean = shapes.unwrapped(mean) if is_angle else mean
        strokes.line(ax, x, mean, **look)
        strokes.band(ax, x, mean - reach, mean + reach, color=color, label=band)
    seen, true = (shapes.beside(marks.get(name, mean * np.nan), mean, is_angle) for name in ("readings", "truth"))
    strokes.dots(ax, x, seen, **_READINGS)
    if "truth" in marks:
        known = np.isfinite(true)
        strokes.line(ax, x[known], true[known], **_TRUTH | ({"linestyle": "", "marker": "_"} if spins else {}))
    if limits := shapes.view(mean - reach, mean + reach, [mean, true, near := shapes.near(seen, mean)], seen):
        ax.set_ylim(limits)
    odd = _outliers(run) | (np.isnan(near) & bool(limits))
    pinned = shapes.pinned(seen, ax.get_ylim())
    strokes.dots(ax, x, np.where(odd, pinned, np.nan), **style.OUTLIER)
    strokes.numbers(ax, x, pinned, shapes.off_scale(seen, *ax.get_ylim()))
    ax.set_ylabel(style.literal(names[place]))
    style.legend(ax)
    return ax


def _outliers(run: Run) -> np.ndarray:
    flags = run.steps.get("outlier", run.steps.get("rejected", False))
    return np.broadcast_to(flags, run.steps.log_likelihood.shape).astype(bool)


def plot_probs(
    run: Run,
    *,
    truth: Any = None,
    names: Any = None,
    times: Any = None,
    track: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A heat map of each discrete state's or mode's probability over time. `truth` has a state for each step."""
    run = arguments.one_track(run, track)
    if run.probs is None:
        raise ModelError("run: has no discrete states or modes. Use plot_estimate")
    count, discrete = run.probs.shape[1], run.mean is None
    names = arguments.names_of(names or (run.names if discrete else None) or range(count), count)
    states = None if truth is None else Names("truth", names).indices(truth)
    if states is not None and len(states) != len(run):
        raise ModelError(f"truth: expected a state for each of the {len(run)} steps")
    ax, x = style.time_axes(ax, times, len(run))
    image, steps, rows = shapes.heat(run.probs)
    bounds = np.pad(np.maximum.accumulate(x), 1, "reflect", reflect_type="odd")
    bounds = (bounds[:-1] + bounds[1:]) / 2 if len(x) > 1 else x + [-0.5, 0.5]
    edges = bounds[np.append(steps, len(x))], np.append(rows, count) - 0.5
    mesh = ax.pcolormesh(*edges, image, cmap="Blues", norm=PowerNorm(0.6, 0, 1), rasterized=True)
    bar = ax.figure.colorbar(mesh, ax.inset_axes((1.015, 0, 0.018, 1)), label="probability", ticks=[0, 0.1, 0.5, 1])
    bar.ax.tick_params(labelsize=9)
    bar.outline.set_visible(False)  # type: ignore[operator]
    if states is not None:
        outlined = {"markersize": 6, "markeredgecolor": "white", "markeredgewidth": 0.7}
        edge = outlined if len(run) < 150 else {"markersize": 2.5}
        strokes.dots(ax, x, np.where(states == MISSING, np.nan, states), color=shapes.ORANGE, label="truth", **edge)
    style.name_ticks(ax.yaxis, names)
    ax.set_ylabel("state" if discrete else "mode")
    style.legend(ax)
    return ax


def plot_track(
    run: Run,
    components: Any = None,
    *,
    truth: Any = None,
    readings: Any = None,
    ellipses: int = 12,
    level: float = 0.95,
    color: Any = None,
    label: str = "estimate",
    ax: Axes | None = None,
) -> Axes:
    """The mean's path through two components, by default the first two, with evenly spaced confidence ellipses.

    `truth` and `readings` have both values, or a whole state, for each step. Of many tracks the first 200 are drawn.
    """
    names = arguments.component_names(arguments.checked_run(run))
    pair = arguments.places(components, names, (2,))
    shape, ellipses = run.mean.shape[-2:], checks.whole("ellipses", ellipses)
    given = {"truth": truth, "readings": readings}
    marks = {k: arguments.by_step(k, v, run.mean, run.space, pair) for k, v in given.items() if v is not None}
    means = run.mean[..., pair].reshape(-1, shape[0], 2)
    covs = shapes.marginal_covs(run, pair).reshape(*means.shape, 2)
    ax = style.axes(ax, 5)
    for number, (mean, cov) in enumerate(zip(means[:_MOST_TRACKS], covs, strict=False)):
        colour = color or shapes.COLOURS[number % len(shapes.COLOURS)]
        _path(ax, mean, color=colour, linewidth=1.7, label=None if number else style.literal(label))
        count = ellipses if len(means) <= len(shapes.COLOURS) else min(ellipses, 1)
        _ellipses(ax, mean, cov, count, level, colour, labelled=not number)
    if "truth" in marks:
        for points in marks["truth"].reshape(-1, shape[0], 2)[:_MOST_TRACKS]:
            _path(ax, points[np.isfinite(points).all(axis=1)], **_TRUTH)
    if "readings" in marks:
        points = marks["readings"].reshape(-1, shape[0], 2)[:_MOST_TRACKS].reshape(-1, 2)
        _readings(ax, points, means[:_MOST_TRACKS].reshape(-1, 2), _outliers(run).ravel()[: len(points)])
    style.plane(ax, *(names[i] for i in pair))
    style.legend(ax)
    return ax


def _readings(ax: Axes, points: np.ndarray, means: np.ndarray, odd: np.ndarray) -> None:
    near = np.column_stack(list(map(shapes.near, points.T, means.T)))
    if len(kept := shapes.scattered(near[:, 1], near[:, 0])):
        ax.plot(*near[kept].T, **strokes.dot_style(len(kept)) | _READINGS)
    odd = (odd | np.isnan(near).any(axis=1)) & np.isfinite(points).all(axis=1)
    if odd.any():
        points, frame = points[odd][: shapes.MOST_DOTS], (ax.dataLim.min, ax.dataLim.max)
        x, y = np.clip(points, *frame).T
        ax.plot(x, y, **style.OUTLIER)
        strokes.numbers(ax, x, y, shapes.off_scale(points, *frame))


def _path(ax: Axes, points: np.ndarray, **look: Any) -> None:
    ax.plot(*points[shapes.extremes(*points.T)].T, **look)


def _ellipses(
    ax: Axes, mean: np.ndarray, cov: np.ndarray, count: int, level: float, color: Any, labelled: bool
) -> None:
    known = np.flatnonzero(np.isfinite(mean).all(axis=1))
    if not (count and len(known)):
        return
    steps = known[np.unique(np.linspace(len(known) - 1, 0, count).round().astype(int))]
    rings = [shapes.ellipse(mean[step], cov[step], level) for step in steps]
    sizes = np.array([np.ptp(ring, axis=0) for ring in rings])
    room = 5 * np.maximum(np.median(sizes, axis=0), np.ptp(mean[known], axis=0))
    for ring, size in zip(rings, sizes, strict=True):
        if (size <= room).all():  # Skip a huge one, as of a vague start: it would set the axes' scale.
            label = f"{100 * level:g}% ellipse" if labelled else None
            ax.fill(*ring.T, facecolor=(color, 0.1), edgecolor=(color, 0.55), linewidth=0.9, label=label)
