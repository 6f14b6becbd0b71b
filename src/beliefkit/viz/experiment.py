"""Running a scenario again with more or less noise assumed, and looking inside one step."""

import copy
import inspect
from typing import Any

import numpy as np

from beliefkit.filters.run import Run
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.discrete.tables import is_sparse
from beliefkit.models.model import Model
from beliefkit.models.part import Part, noise_of
from beliefkit.viz.scenario import Scenario

MOST_STEPS = 100_000
_MOST_NUMBERS = 10_000_000  # Particles, or entries of beliefs, over all steps: what a slider can wait for.


def _noisier(part: Part, factor: float) -> Any:
    """The motion or sensor with `factor` times the standard deviation."""
    if part.noise is None or factor == 1:
        return part
    twin, variance = copy.copy(part), factor**2
    if isinstance(part.noise, np.ndarray):
        twin.noise = noise_of("noise_cov", variance * part.noise)
    else:
        noise = twin.noise = copy.deepcopy(part.noise)  # It knows which inputs its function takes.
        function = noise.function
        noise.function = lambda *state, **inputs: variance * np.asarray(function(*state, **inputs))
    return twin


def _flatter(table: Any, factor: float) -> Any:
    """Rows of probabilities raised to the power 1 / factor. Zeros stay, and nothing else becomes zero."""
    if isinstance(table, dict):
        return {action: _flatter(each, factor) for action, each in table.items()}
    if callable(table) or factor == 1:
        return table
    table = table.tocsr(copy=True) if is_sparse(table) else np.array(table)
    values = table.data if is_sparse(table) else table
    values[values > 0] = np.maximum(values[values > 0] ** (1 / factor), 1e-300)
    scale = 1 / np.asarray(table.sum(axis=1)).reshape(-1, 1)
    return table.multiply(scale).tocsr() if is_sparse(table) else table * scale


def retuned(tracker: Any, process: float, sensor: float) -> Any:
    """A filter with the same settings and random state, that assumes these multiples of its model's noise."""
    settings = {
        name: getattr(tracker, name) for name in inspect.signature(type(tracker)).parameters if hasattr(tracker, name)
    }
    model = tracker.model
    if "filters" in settings:
        settings["filters"] = [retuned(each, process, sensor) for each in tracker.filters]
    elif isinstance(model, DiscreteModel):
        tables = {"transition": _flatter(model.transition, process), "observation": _flatter(model.observation, sensor)}
        settings["model"] = model.replace(**tables)
    else:
        sensors = {name: _noisier(each, sensor) for name, each in model.sensors.items()}
        settings["model"] = Model(_noisier(model.motion, process), sensors.get(None, sensors), model.states)
    if "rng" in settings:
        settings |= {"rng": copy.deepcopy(tracker.rng), "keep_clouds": False}
    return type(tracker)(**settings)


def adjustable(model: Any) -> tuple[bool, bool]:
    """Whether the motion, and whether a sensor, has noise that `retuned` can change."""
    if isinstance(model, DiscreteModel):
        return True, bool(model.observation_tables)
    noisy = [
        isinstance(part.noise, np.ndarray) and bool(part.noise.any()) or hasattr(part.noise, "function")
        for part in model.parts
    ]
    return noisy[0], any(noisy[1:])


class Experiment:
    """The first `steps` steps of a scenario, under one choice of noise."""

    def __init__(self, scenario: Scenario, process: float = 1.0, sensor: float = 1.0) -> None:
        self.scenario, self.factors = scenario, (process, sensor)
        tracker, start = scenario.tracker, scenario.start
        cost = len(start.probs) if isinstance(tracker.model, DiscreteModel) else len(start.mean) ** 2
        if hasattr(tracker, "particles"):
            cost += getattr(tracker.particles, "high", tracker.particles) or 1000
        cost *= 1 if tracker.compiled else 100
        self.steps = min(len(scenario), MOST_STEPS, max(50, _MOST_NUMBERS // cost))
        self.run = self._run(retuned(tracker, process, sensor), start, 0, self.steps)

    def _run(self, tracker: Any, belief: Any, start: int, stop: int, blind: bool = False) -> Run:
        keywords = {name: values[start:stop] for name, values in self.scenario.keywords.items()}
        if blind:
            keywords["observations"] = [None] * (stop - start)
        return tracker.run(belief, predict_first=self.scenario.predict_first or start > 0, **keywords)

    def inside(self, step: int) -> tuple[Any, Any]:
        """The beliefs after predicting, and after correcting."""
        tracker, before = retuned(self.scenario.tracker, *self.factors), self.scenario.start
        if step:
            before = self._run(tracker, before, 0, step).final
        predicted = self._run(retuned(tracker, 1, 1), before, step, step + 1, blind=True).final
        return predicted, self._run(tracker, before, step, step + 1).final
