"""A belief as it changes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from beliefkit.beliefs import checks
from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.errors import ModelError
from beliefkit.viz import arguments, shapes, style
from beliefkit.viz.beliefs import plot_belief


class _Film(FuncAnimation):
    def _repr_html_(self) -> str:
        from matplotlib import pyplot

        pyplot.close(self._fig)  # type: ignore[attr-defined]  # Or the notebook shows a still under the player.
        return self.to_jshtml()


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
    if run is not None and run.clouds is not None:
        beliefs = run.clouds
    elif run is not None and run.mean is None:
        beliefs = {step: Categorical(run.probs[step], run.names) for step in steps}
    elif run is not None:  # Only the components that are drawn, since the state may be large.
        names = arguments.names_of(names, run.mean.shape[1])
        chosen = arguments.places(components, names, (1, 2))
        covs = shapes.marginal_covs(run, chosen)
        beliefs = {step: Gaussian(run.mean[step, chosen], covs[step]) for step in steps}
        truth = None if truth is None else arguments.by_step("truth", truth, run.mean, run.space, chosen)
        names, components = [names[i] for i in chosen], None
    canvas = style.axes(ax, 5)

    def draw(step: int) -> Bbox:
        canvas.clear()
        plot_belief(beliefs[step], components, truth=None if truth is None else truth[step], names=names, ax=canvas)
        style.title(canvas, f"step {step}")
        return canvas.dataLim.frozen()

    view = Bbox.union([draw(step) for step in steps])  # One view for all frames, so that the belief moves in it.
    aspect = canvas.get_aspect()

    def frame(step: int) -> list[Artist]:
        draw(step)
        canvas.update_datalim(view.get_points())
        canvas.set_aspect(aspect)
        canvas.autoscale_view()
        return []

    return _Film(canvas.figure, frame, steps, interval=250)  # type: ignore[arg-type]
