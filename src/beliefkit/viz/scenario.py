"""A filter with its data: what a demo, a report or the explorer shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beliefkit.beliefs.names import MISSING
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
    tracker: Any
    start: Any
    keywords: Mapping[str, Any]
    predict_first: bool = True
    truth: Any = None
    times: Any = None
    names: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.keywords["observations"])

    def run(self) -> Any:
        return self.tracker.run(self.start, predict_first=self.predict_first, **self.keywords)

    def describe(self, step: int) -> dict[str, str]:
        """The step's time, action, sensor and reading in words, as far as it has them."""
        model, facts = (
            self.tracker.model,
            {}
            if self.times is None
            else {"time": str(self.times[step]).removeprefix(f"{NO_DATE}T").removesuffix(".000000")},
        )
        for key, label in (("action", "action"), ("sensor", "sensor"), ("observations", "reading")):
            if key not in self.keywords:
                continue
            value, names = self.keywords[key][step], getattr(model, f"{key.removesuffix('s')}_names", None)
            if names:
                value = "none" if (index := names.index(value)) == MISSING else names.labels[index]
            elif key != "sensor":
                value = ", ".join(f"{number:.6g}" for number in np.ravel(value) if number == number) or "none"
            facts[label] = str(value)
        return facts


def direct_readings(model: Any, keywords: Mapping[str, Any], size: int) -> np.ndarray:
    """Shape (steps, size): each reading that is simply one component of the state, and NaN elsewhere."""
    observations = np.asarray(keywords["observations"], float)
    observations = observations.reshape(len(observations), -1)
    readings = np.full((len(observations), size), np.nan)
    for name, sensor in model.sensors.items() if isinstance(model, Model) else ():
        steps = np.asarray(keywords["sensor"]) == name if len(model.sensors) > 1 else slice(None)
        for place, row in enumerate(sensor.mean if isinstance(sensor.mean, np.ndarray) else ()):
            if np.count_nonzero(row) == 1 and place < observations.shape[1]:
                readings[steps, np.flatnonzero(row)[0]] = observations[steps, place] / row.sum()
    return readings
