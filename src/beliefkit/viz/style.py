"""The look that all plots share. Nothing here touches Matplotlib's global settings."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PathCollection
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, MaxNLocator

from beliefkit.viz.arguments import checked_times
from beliefkit.viz.planes import share_scale
from beliefkit.viz.shapes import GREY, NO_DATE, RED, label_of

_MOST_TICKS, _LONGEST_NAME = 24, 40
_NARROW_INCHES = 3.8  # What a phone's 390 pixels leave for a picture.
OUTLIER: dict[str, Any] = {"linestyle": "", "marker": "o", "markersize": 9, "markeredgewidth": 1.8, "fillstyle": "none"}
OUTLIER |= {"color": RED, "label": "outlier", "zorder": 4}


def literal(name: Any, longest: int = _LONGEST_NAME) -> str:
    """A name that Matplotlib draws as it stands, and not as mathematics."""
    return label_of(name, longest).replace("$", r"\$")


def figure(width: float, height: float, managed: bool = False) -> Figure:
    """A new figure. A `managed` one belongs to pyplot, so that `plt.show()` and notebooks display it."""
    layout = ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.07)
    if not managed:
        return Figure((width, height), layout=layout)
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout=layout)


def axes(ax: Axes | None, height: float = 3.4) -> Axes:
    """`ax`, or else new axes, with a quiet frame."""
    ax = figure(7, height, managed=True).subplots() if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelsize=9)
    return ax


def title(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="left", fontsize=11, pad=20 if ax.get_legend() else 6)


def legend(ax: Axes, columns: int = 6) -> None:
    """A row of labels above the axes, where it hides no data."""
    handles, labels = ax.get_legend_handles_labels()
    if unique := dict(sorted(zip(labels, handles, strict=True), key=lambda pair: pair[0] == "truth")):
        box = ax.legend(
            unique.values(),
            unique.keys(),
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=columns,
            frameon=False,
            fontsize=9,
            borderaxespad=0,
            borderpad=0.2,
            handlelength=1.4,
            handletextpad=0.5,
            columnspacing=1.2,
        )
        for handle in box.legend_handles:
            if isinstance(handle, PathCollection):  # A particle's own size and opacity would not show here.
                handle.set(sizes=[25], alpha=1)


def narrow(page: Figure) -> None:
    """Lay the figure out again for a phone, with its text at the same size."""
    page.set_size_inches(_NARROW_INCHES, min(page.get_figheight(), 4.2 * len(page.axes)))
    for ax in page.axes:
        rows = 0
        if box := ax.get_legend():
            labels = [text.get_text() for text in box.get_texts()]
            legend(ax, columns := max(1, 36 // (5 + max(map(len, labels)))))
            rows = -(-len(labels) // columns)
        ax.set_title(textwrap.fill(ax.get_title("left"), 38), loc="left", fontsize=10, pad=6 + 14 * rows)
        if isinstance(locator := ax.xaxis.get_major_locator(), AutoDateLocator):
            locator.minticks, locator.maxticks = 2, dict.fromkeys(locator.maxticks, 6)
            ax.set_xlabel("")  # The date stands there.
        elif isinstance(locator, MaxNLocator):
            locator.set_params(nbins=4)


def name_ticks(axis: Axis, names: Sequence[Any]) -> None:
    """Label the positions 0, 1, ... with as many of the names as fit."""
    if len(names) <= _MOST_TICKS:
        axis.set_ticks(range(len(names)), list(map(literal, names)))
    else:
        axis.set_major_locator(MaxNLocator(10, integer=True))
        axis.set_major_formatter(FuncFormatter(lambda i, _: literal(names[int(i)]) if 0 <= i < len(names) else ""))


def time_axes(ax: Axes | None, times: Any, steps: int, height: float = 3.4) -> tuple[Axes, np.ndarray]:
    """`axes` with steps or times across, and each step's place on them."""
    times = checked_times(times, steps)
    ax = axes(ax, height)
    ax.set_xlabel("step" if times is None else "time")
    ax.set_xmargin(0.01)
    if times is None:
        ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
        return ax, np.arange(steps, dtype=float)
    if times.dtype.kind == "M":
        ax.xaxis.update_units(times)
        offsets = [*5 * [""], "%H:%M"] if times[0].astype("datetime64[D]") == NO_DATE else None
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator(), offset_formats=offsets))
    return ax, np.asarray(ax.convert_xunits(times), float)


def plane(ax: Axes, first: Any, second: Any) -> None:
    """Name both axes, and give them one scale if they share a unit and that does not flatten the picture."""
    ax.set(xlabel=literal(first), ylabel=literal(second))
    width, height = ax.dataLim.width, ax.dataLim.height
    if width < 10 * height < 100 * width and share_scale(first, second):
        ax.set_aspect("equal", adjustable="datalim")
