"""Lines, dots and bands over time that draw only as many points as can be seen, and more after a zoom."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from beliefkit.viz import shapes


def _on_zoom(ax: Axes, x: np.ndarray, redraw: Callable[[slice], None]) -> None:
    if len(x) <= 2 * shapes.BINS or not (np.diff(x) >= 0).all():
        return
    shown = slice(0, len(x))

    def changed(ax: Axes) -> None:
        nonlocal shown
        start, stop = x.searchsorted(sorted(ax.get_xlim())).tolist()
        if (visible := slice(max(0, start - 1), min(len(x), stop + 1))) != shown:
            redraw(shown := visible)

    ax.callbacks.connect("xlim_changed", changed)


def _stroke(ax: Axes, x: np.ndarray, y: np.ndarray, choose: Callable[..., np.ndarray], **style: Any) -> None:
    def points(part: slice) -> tuple[np.ndarray, np.ndarray]:
        kept = choose(y[part], x[part])
        return x[part][kept], y[part][kept]

    (artist,) = ax.plot(*points(slice(None)), **style)
    _on_zoom(ax, x, lambda part: artist.set_data(*points(part)))


def line(ax: Axes, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
    alone = {"marker": "o"} if len(x) == 1 else {}
    _stroke(ax, x, y, shapes.extremes, **{"linewidth": 1.7 if len(x) < 500 else 0.9} | alone | style)


def dot_style(count: int) -> dict[str, Any]:
    """Smaller and fainter, the more there are."""
    few = count < 300
    return {"linestyle": "", "marker": "o", "markersize": 4 if few else 2, "markeredgewidth": 0, "rasterized": not few}


def dots(ax: Axes, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
    if count := np.count_nonzero(np.isfinite(y)):
        _stroke(ax, x, y, shapes.scattered, **dot_style(int(count)) | style)


def numbers(ax: Axes, x: np.ndarray, y: np.ndarray, texts: dict[int, str]) -> None:
    for i, text in texts.items():
        ax.annotate(text, (x[i], y[i]), (7, -3), textcoords="offset points", color=shapes.RED, fontsize=9)


def band(ax: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, alpha: float = 0.2, **style: Any) -> None:
    def outline(part: slice) -> np.ndarray:
        points = np.column_stack(shapes.envelope(x[part], low[part], high[part]))
        points = points[np.isfinite(points).all(axis=1)]
        return np.vstack([points[:, :2], points[::-1, ::2]])

    if len(points := outline(slice(None))):
        (artist,) = ax.fill(*points.T, linewidth=0, alpha=alpha, **style)
        _on_zoom(ax, x, lambda part: artist.set_xy(outline(part)))
