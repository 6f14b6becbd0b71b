"""A filter with its data: what a demo, a report or the explorer shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beliefkit.beliefs.names import MISSING
from beliefkit.filters.base import Filter
from beliefkit.filters.run import Run
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model
from beliefkit.viz.shapes import NO_DATE


@dataclass(frozen=True)
class Scenario:
    """A filter, its start belief, and the keywords of its `run`, each with an entry for every step.

    Attributes:
        truth, times: The true state and the time of each step, if they are known.
        names: Names for the state's components, in place of the model's.
    """

    title: str
    tracker: Filter
    start: Any
    keywords: Mapping[str, Any]
    predict_first: bool = True
    truth: Any = None
    times: Any = None
    names: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.keywords["observations"])

    def run(self) -> Run:
        return self.tracker.run(self.start, predict_first=self.predict_first, **self.keywords)

    def describe(self, step: int) -> dict[str, str]:
        """The step's time, action, sensor and reading in words, as far as it has them."""
        model, facts, labels = self.tracker.model, {}, {}
        if self.times is not None:
            facts["time"] = str(self.times[step]).removeprefix(f"{NO_DATE}T").removesuffix(".000000")
        if isinstance(model, DiscreteModel):
            labels = {"action": model.action_names, "observations": model.observation_names}
        for key, label in (("action", "action"), ("sensor", "sensor"), ("observations", "reading")):
            if key not in self.keywords:
                continue
            value = self.keywords[key][step]
            if names := labels.get(key):
                value = "none" if (index := names.index(value)) == MISSING else names.labels[index]
            elif key != "sensor":
                value = ", ".join(f"{number:.6g}" for number in np.ravel(value) if number == number) or "none"
            facts[label] = str(value)
        return facts


def direct_readings(model: object, keywords: Mapping[str, Any], size: int) -> np.ndarray:
    """Shape (steps, size): each reading that is simply one component of the state, and NaN elsewhere."""
    observations = np.asarray(keywords["observations"], float)
    observations = observations.reshape(len(observations), -1)
    readings = np.full((len(observations), size), np.nan)
    if not isinstance(model, Model):
        return readings
    for name, sensor in model.sensors.items():
        if not isinstance(sensor.mean, np.ndarray):
            continue
        steps = np.asarray(keywords["sensor"]) == name if len(model.sensors) > 1 else slice(None)
        for place, row in enumerate(sensor.mean[: observations.shape[1]]):
            if np.count_nonzero(row) == 1:
                readings[steps, np.flatnonzero(row)[0]] = observations[steps, place] / row.sum()
    return readings
