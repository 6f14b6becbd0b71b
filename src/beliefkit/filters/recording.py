"""Making a `Run` from the beliefs of any filter, one step at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.packed import LARGE
from beliefkit.beliefs.step import Step
from beliefkit.errors import ModelError
from beliefkit.filters.run import Run, filler, stacked
from beliefkit.models.model import Model


def _summary(belief: Any, model: Any) -> dict[str, np.ndarray]:
    """What a run keeps of a belief."""
    continuous = isinstance(model, Model) or not hasattr(belief, "probs")
    if continuous and getattr(belief, "_is_cloud", False) and len(belief) < belief.space.size:
        return {"mean": belief.mean, "deviations": belief.deviations}
    if isinstance(belief, Gaussian) and belief.space.size >= LARGE:  # Forming the covariance costs the cube.
        return {"mean": belief.mean.copy(), "deviations": belief._root}
    if continuous and not hasattr(belief, "cov"):
        raise ModelError(f"belief: a run needs its mean and cov, or its probs, and a {type(belief).__name__} has none")
    names = ("mean", "cov", "probs") if continuous else ("probs",)
    return {name: np.array(getattr(belief, name), float) for name in names if hasattr(belief, name)}


class Recorder:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.summaries: list[dict[str, np.ndarray]] = []
        self.steps: list[Mapping[str, Any]] = []

    def add(self, belief: Any, step: Mapping[str, Any]) -> None:
        self.summaries.append(_summary(belief, self.model))
        self.steps.append(step)

    def run(self, final: Any) -> Run:
        summaries = self.summaries or [_summary(final, self.model)]
        if any("cov" in summary for summary in summaries):  # Then all need one.
            for summary in (summary for summary in summaries if "deviations" in summary):
                summary["cov"] = summary["deviations"].T @ summary.pop("deviations")
        arrays: dict[str, Any] = {name: array[: len(self.steps)] for name, array in _columns(summaries).items()}
        steps = Step(**{"log_likelihood": np.zeros(len(self.steps)), **_columns(self.steps)})
        if isinstance(self.model, Model):
            space = self.model.motion.space(arrays["mean"].shape[1])
            _, angles, rotations = space.union(final.space) if isinstance(final, Continuous) else space
            return Run(steps, final, names=self.model.states, angles=angles, rotations=rotations, **arrays)
        names = getattr(self.model, "state_names", None)
        return Run(steps, final, names=names.labels if names and names.named else None, **arrays)


def _columns(rows: list[Any]) -> dict[str, np.ndarray]:
    """Each name's values over the rows, blank where a row has none."""
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        places = [place for place, row in enumerate(rows) if name in row]
        given = stacked(name, [np.asarray(rows[place][name])[None] for place in places])
        if len(places) < len(rows):
            columns[name] = np.full((len(rows), *given.shape[1:]), filler(name, given.dtype), given.dtype)
            columns[name][places] = given
        else:
            columns[name] = given
    return columns
