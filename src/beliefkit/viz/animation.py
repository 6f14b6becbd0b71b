"""A belief as it changes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from beliefkit.beliefs import checks
from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.errors import ModelError
from beliefkit.filters.run import Run
from beliefkit.viz import arguments, style
from beliefkit.viz.beliefs import plot_belief


class _Film(FuncAnimation):
    def _repr_html_(self) -> str:
        return self.to_jshtml()


def _belief_at(run: Run, step: int) -> Any:
    if run.clouds is not None:
        return run.clouds[step]
    return Categorical(run.probs[step], run.names) if run.mean is None else Gaussian(run.mean[step], run.cov[step])


def animate(
    beliefs: Any,
    components: Any = None,
    *,
    truth: Any = None,
    names: Sequence[Any] | None = None,
    frames: int = 100,
    ax: Axes | None = None,
) -> FuncAnimation:
    """An animation of a run, or of a sequence of beliefs, in at most `frames` evenly spaced steps.

    A particle filter's run shows its clouds if it was made with `keep_clouds=True`. `truth` has a state for each step.
    `.save("cloud.gif")` writes the result, and a notebook plays it.
    """
    run = None if isinstance(beliefs, Sequence) else arguments.one_track(beliefs, None)
    count = len(beliefs if run is None else run)
    if not count:
        raise ModelError("beliefs: expected at least one")
    if truth is not None and len(truth) != count:
        raise ModelError(f"truth: expected a state for each of the {count} steps")
    steps = np.unique(np.linspace(0, count - 1, checks.whole("frames", frames, 1)).round().astype(int)).tolist()
    names = names or (run.names if run else None)
    canvas = style.axes(ax, 5)

    def draw(step: int) -> Bbox:
        canvas.clear()
        belief = beliefs[step] if run is None else _belief_at(run, step)
        plot_belief(belief, components, truth=None if truth is None else truth[step], names=names, ax=canvas)
        style.title(canvas, f"step {step}")
        return canvas.dataLim.frozen()

    view = Bbox.union([draw(step) for step in steps])  # One view for all frames, so that the belief moves in it.
    aspect = canvas.get_aspect()

    def frame(step: int) -> list[Any]:
        draw(step)
        canvas.update_datalim(view.get_points())
        canvas.set_aspect(aspect)
        canvas.autoscale_view()
        return []

    return _Film(canvas.figure, frame, steps, interval=250)  # type: ignore[arg-type]
