"""Running a scenario again with more or less noise assumed, and looking inside one step."""

import copy
import inspect
from numbers import Number
from typing import Any, TypeVar

import numpy as np

from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.stock import as_stock
from beliefkit.errors import ModelError
from beliefkit.filters.base import Filter
from beliefkit.filters.fused import FusedFilter
from beliefkit.filters.imm import InteractingFilter
from beliefkit.filters.particle.filter import ParticleFilter
from beliefkit.filters.particle.resampling import KLD
from beliefkit.filters.run import Run
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.discrete.tables import is_sparse
from beliefkit.models.functions import UserFunction
from beliefkit.models.model import Model
from beliefkit.models.part import Given, Part, noise_of
from beliefkit.viz.scenario import Scenario

MOST_STEPS = 100_000
_MOST_NUMBERS = 10_000_000  # Particles, or entries of beliefs, over all steps: what a slider can wait for.
_Part = TypeVar("_Part", bound=Part)


def _noisier(part: _Part, factor: float) -> _Part:
    """The motion or sensor with `factor` times the standard deviation."""
    if part.noise is None or factor == 1:
        return part
    twin = copy.copy(part)
    twin.noise = _scaled(part.noise, factor**2)
    if part.action_noise is not None:
        twin.action_noise = _scaled(part.action_noise, factor**2)
    return twin


def _scaled(noise: Given, variance: float) -> Given:
    if isinstance(noise, np.ndarray):
        return noise_of("noise_cov", variance * noise)
    scaled = copy.deepcopy(noise)  # It knows which inputs its function takes.
    function = scaled.function
    scaled.function = lambda *state, **inputs: variance * np.asarray(function(*state, **inputs))
    return scaled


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


def _rescaled(setting: Any, process: float, sensor: float) -> Any:
    """An argument of a filter, with these multiples of the noise in any model that it is or holds."""
    if isinstance(setting, Filter):
        return retuned(setting, process, sensor)
    if isinstance(setting, list | tuple) and setting and all(isinstance(each, Filter) for each in setting):
        return type(setting)(retuned(each, process, sensor) for each in setting)
    if isinstance(setting, DiscreteModel):
        transition, observation = _flatter(setting.transition, process), _flatter(setting.observation, sensor)
        return setting.replace(transition=transition, observation=observation)
    if isinstance(setting, Model):
        sensors = {name: _noisier(each, sensor) for name, each in setting.sensors.items()}
        return Model(_noisier(setting.motion, process), sensors.get(None, sensors), setting.states)
    return setting


def _arguments(kind: type) -> list[str]:
    """The parameters of a filter's constructor, and of its bases' for as long as `**keywords` are handed on."""
    names = []
    for base in kind.__mro__:
        if "__init__" in vars(base):
            _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            names += [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
            if not any(each.kind == each.VAR_KEYWORD for each in parameters):
                break
    return names


def _is_lost(name: str, value: object, remade: dict[str, Any]) -> bool:
    """Whether a filter made anew lacks this attribute of the old one. Private objects are taken to be caches."""
    if isinstance(value, Number | str | np.ndarray):
        return not np.array_equal(np.asarray(value), np.asarray(remade.get(name)))
    return not name.startswith("_") and (remade.get(name) is None) != (value is None)


def _rebuilt(tracker: Filter, process: float, sensor: float) -> Filter:
    """The filter constructed anew, since it may have worked things out from its model. It loses nothing, or raises."""
    kind = type(tracker)
    refusal = f"the noise of this {kind.__name__} cannot be changed, since it cannot be made again from its attributes"
    try:
        settings = {name: getattr(tracker, name) for name in _arguments(kind)}
        remade = vars(kind(**settings))
    except (AttributeError, TypeError) as error:
        raise ModelError(f"{refusal} ({error}). Keep each argument in an attribute of the same name") from None
    if lost := [name for name, value in vars(tracker).items() if _is_lost(name, value, remade)]:
        raise ModelError(f"{refusal}: it would differ in {', '.join(lost)}. Set them in the constructor alone")
    changed = {name: _rescaled(value, process, sensor) for name, value in settings.items()}
    if all(changed[name] is value for name, value in settings.items()):
        raise ModelError(f"{refusal}: its constructor takes no model")
    return kind(**changed)


def retuned(tracker: Filter, process: float, sensor: float) -> Filter:
    """A filter with the same settings and random state, that assumes these multiples of its model's noise."""
    rng = copy.deepcopy(tracker.rng)
    twin = copy.copy(tracker) if process == sensor == 1 else _rebuilt(tracker, process, sensor)
    if isinstance(twin, ParticleFilter):
        twin.keep_clouds = False
    return twin if rng is None else twin.with_rng(rng)


def adjustable(tracker: Filter) -> tuple[bool, bool]:
    """Whether the motion, and whether a sensor, has noise that `retuned` can change."""
    if isinstance(tracker.model, DiscreteModel):
        return True, bool(tracker.model.observation_tables)
    modes = tracker.filters if isinstance(tracker, InteractingFilter) else [tracker]
    models = [mode.model for mode in modes if isinstance(mode.model, Model)]
    sensors = (sensor for model in models for sensor in model.sensors.values())
    return any(_is_noisy(model.motion) for model in models), any(map(_is_noisy, sensors))


def _is_noisy(part: Part) -> bool:
    noises = part.noise, part.action_noise
    return any(isinstance(noise, UserFunction) or (noise is not None and noise.any()) for noise in noises)


class Experiment:
    """The first `steps` steps of a scenario, under one choice of noise."""

    def __init__(self, scenario: Scenario, process: float = 1.0, sensor: float = 1.0) -> None:
        self.scenario, self.factors = scenario, (process, sensor)
        tracker, start = scenario.tracker, scenario.start
        if isinstance(tracker.model, DiscreteModel):
            cost = len(tracker.model.states)
        else:
            belief = as_stock(start, "start")
            cost = len(belief) if isinstance(belief, Categorical) else belief.space.size**2
        if isinstance(tracker, ParticleFilter):
            cost += tracker.particles.high if isinstance(tracker.particles, KLD) else tracker.particles or 1000
        cost *= 1 if tracker.model is not None and tracker.compiled else 100
        self.steps = min(len(scenario), MOST_STEPS, max(50, _MOST_NUMBERS // cost))
        self.run = self._run(retuned(tracker, process, sensor), start, 0, self.steps)

    def _run(self, tracker: Filter, belief: Any, start: int, stop: int, blind: bool = False) -> Run:
        keywords = {name: values[start:stop] for name, values in self.scenario.keywords.items()}
        if blind:
            keywords["observations"] = [None] * (stop - start)
        return tracker.run(belief, predict_first=self.scenario.predict_first or start > 0, **keywords)

    def inside(self, step: int) -> tuple[Categorical | Continuous, Categorical | Continuous]:
        """The beliefs after predicting, and after correcting."""
        tracker, before = retuned(self.scenario.tracker, *self.factors), self.scenario.start
        if step:
            before = self._run(tracker, before, 0, step).final
        predicted = before
        if step or self.scenario.predict_first or isinstance(tracker, FusedFilter):  # A stock one converts the start.
            predicted = self._run(retuned(tracker, 1, 1), before, step, step + 1, blind=True).final
        return as_stock(predicted), as_stock(self._run(tracker, before, step, step + 1).final)
