"""A filter with its data: what a demo, a report or the explorer shows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from beliefkit.beliefs.names import MISSING
from beliefkit.filters.base import Filter
from beliefkit.filters.run import Run
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model
from beliefkit.models.series import is_blank
from beliefkit.viz import attitude, shapes


@dataclass(frozen=True)
class Scenario:
    """A filter, its start belief, and the keywords of its `run`, each with an entry for every step.

    Attributes:
        truth, times: The true state and the time of each step, if they are known.
        names: Names for the state's components, in place of the model's; or the one word for a discrete state.
        story: The model in a few sentences, for someone who is new to filters.
        landmarks: By name, some discrete states or some points of the plane.
        modes: The modes' names, for a filter that switches between them.
        columns: The names of a reading's components, by sensor.
        cells: Each step's numbers in those columns, where they are not the filter's own readings.
        line: Says where in its log a step is.
        view: Gives the run to draw from a run and its keywords, where the state is not fit to be drawn.
        diagnostics: Whether the general tests of a filter's innovations apply.
        log_steps: How many steps the log has, if these are only one track's.
    """

    title: str
    tracker: Filter
    start: Any
    keywords: Mapping[str, Any]
    predict_first: bool = True
    truth: Any = None
    times: Any = None
    names: Sequence[str] | None = None
    story: str = ""
    landmarks: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    modes: Sequence[str] = ()
    columns: Mapping[Any, Sequence[str]] = field(default_factory=dict)
    cells: np.ndarray | None = None
    line: Callable[[int], str] = "step {}".format
    view: Callable[[Run, Mapping[str, Any]], Run] | None = None
    diagnostics: bool = True
    log_steps: int = 0

    def __len__(self) -> int:
        return len(self.keywords["observations"])

    def series(self, start: int = 0, stop: int | None = None) -> dict[str, Any]:
        """The arguments of `run` for some of the steps."""
        keywords = {name: values[start:stop] for name, values in self.keywords.items()}
        return keywords | {"predict_first": self.predict_first or start > 0}

    def run(self) -> Run:
        return self.tracker.run(self.start, **self.series())

    def shown(self, run: Run, start: int = 0) -> Run:
        """A run from this step on, as it is drawn."""
        if self.view:
            return self.view(run, self.series(start, start + len(run)))
        return attitude.in_angles(run._with(names=self.names) if self.names and run.mean is not None else run)

    def direct_readings(self, run: Run, shown: Run) -> np.ndarray:
        """For each step of a run, the readings in the components that are shown; NaN where there is none."""
        if run.mean is None or self.view:
            return np.full((len(run), 0) if run.mean is None else shown.mean.shape, np.nan)
        return attitude.points(run.space, direct_readings(self.tracker.model, self.series(0, len(run)), run.space.size))

    @cached_property
    def seen(self) -> np.ndarray:
        """Whether each step has a reading."""
        observations = np.asarray(self.keywords["observations"])
        if observations.dtype.kind == "f":
            return ~np.isnan(observations).reshape(len(self), -1).all(axis=1)
        return ~np.array([is_blank(each) for each in observations])

    def sensor(self, step: int) -> Any:
        return self.keywords["sensor"][step] if "sensor" in self.keywords else None

    def innovation_names(self, sensor: Any) -> Sequence[str]:
        """The column of each of a sensor's innovations. A rotation's have none, nor have a preset's."""
        model = self.tracker.model
        turns = isinstance(model, Model) and sensor in model.sensors and model.sensors[sensor].rotations
        return () if turns or self.cells is not None else self.columns.get(sensor, ())

    def where(self, step: int) -> str:
        """The step's line and time."""
        if self.times is None or not np.isfinite(self.times[step]):
            return self.line(step)
        return f"{self.line(step)}, time {shapes.time_in_words(self.times[step])}"

    def reading(self, step: int) -> list[str]:
        """Each of the step's values, with its column's name."""
        value = (self.keywords["observations"] if self.cells is None else self.cells)[step]
        model = self.tracker.model
        if isinstance(model, DiscreteModel) and model.observation_names:
            return [_label(model.observation_names, value)]
        digits = 6 if self.story else 10  # A demo's readings are simulated, and a log's are given as it has them.
        numbers = [
            "blank" if number != number else f"{number:.{digits}g}" for number in np.ravel(np.array(value, float))
        ]
        names = self.columns.get(self.sensor(step))
        return [f"{name} = {number}" for name, number in zip(names, numbers, strict=False)] if names else numbers

    def action(self, step: int) -> str:
        if isinstance(model := self.tracker.model, DiscreteModel):
            return _label(model.action_names, self.keywords["action"][step])
        return ", ".join(f"{number:.6g}" for number in np.ravel(self.keywords["action"][step]))


def _label(names: Any, value: Any) -> str:
    return "none" if (index := names.index(value)) == MISSING else str(names.labels[index])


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
