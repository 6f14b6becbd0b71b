"""What a notebook shows for a belief or a run."""

from typing import Any

import numpy as np

from beliefkit.beliefs.stock import as_stock
from beliefkit.errors import ModelError
from beliefkit.filters.run import Run
from beliefkit.viz import arguments, html, shapes, style
from beliefkit.viz.beliefs import as_categorical, plot_belief
from beliefkit.viz.overview import belief_panels, stacked

_MOST_ROWS, _MOST_PANELS = 12, 3


def as_html(subject: object) -> str:
    """The `repr`, then a picture."""
    heading = f"<p>{html.tag('code', repr(subject))}</p>"
    if not isinstance(subject, Run):
        try:
            belief = as_stock(subject)
        except ModelError:  # A belief of one's own need have nothing to draw.
            return heading
        page = style.figure(4.6, 2.8)
        plot_belief(belief, ax=page.subplots())
        parts = html.image(page, "The belief") + _numbers(belief)
        return f'{heading}<div style="display: flex; flex-wrap: wrap; gap: 1em; align-items: start">{parts}</div>'
    if not subject.steps.log_likelihood.size:
        return heading
    note = html.tag("p", "Track 0:") if subject.steps.log_likelihood.ndim > 1 else ""
    panels = belief_panels(arguments.one_track(subject, 0))[:_MOST_PANELS]
    return heading + note + html.image(stacked(panels), "The belief at each step")


def _numbers(belief: Any) -> str:
    if (discrete := as_categorical(belief)) is None:
        rows = zip(arguments.names_of(None, _MOST_ROWS), belief.mean, shapes.by_components(belief).std, strict=False)
        return html.table(["", "mean", "std"], rows)
    probs = discrete.probs
    likeliest = np.sort(np.argsort(-probs, kind="stable")[:_MOST_ROWS])
    return html.table(["state", "probability"], ((discrete.states[i], probs[i]) for i in likeliest))
