"""The same filter, with more or less noise assumed."""

import copy
import inspect
from numbers import Number
from typing import Any, TypeVar

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.filters.base import Filter
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.discrete.tables import is_sparse
from beliefkit.models.model import Model
from beliefkit.models.part import Given, Part, noise_of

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
    scaled.densities = {name: variance * density for name, density in noise.densities.items()}
    return scaled


def flatter(table: Any, factor: float) -> Any:
    """Rows of probabilities raised to the power 1 / factor. Zeros stay, and nothing else becomes zero."""
    if isinstance(table, dict):
        return {action: flatter(each, factor) for action, each in table.items()}
    if callable(table) or factor == 1:
        return table
    table = table.tocsr(copy=True) if is_sparse(table) else np.array(table)
    values = table.data if is_sparse(table) else table
    values[values > 0] = np.maximum(values[values > 0] ** (1 / factor), 1e-300)
    scale = 1 / np.asarray(table.sum(axis=1)).reshape(-1, 1)
    return table.multiply(scale).tocsr() if is_sparse(table) else table * scale


def rescaled(setting: Any, process: float, sensor: float) -> Any:
    """An argument of a filter, with these multiples of the noise in any model that it is or holds."""
    if isinstance(setting, Filter):
        return retuned(setting, process, sensor)
    if isinstance(setting, list | tuple) and setting and all(isinstance(each, Filter) for each in setting):
        return type(setting)(retuned(each, process, sensor) for each in setting)
    if isinstance(setting, DiscreteModel):
        transition, observation = flatter(setting.transition, process), flatter(setting.observation, sensor)
        return setting.replace(transition=transition, observation=observation)
    if isinstance(setting, Model):
        sensors = {name: _noisier(each, sensor) for name, each in setting.sensors.items()}
        return setting.replace(motion=_noisier(setting.motion, process), sensor=sensors.get(None, sensors))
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
    changed = {name: rescaled(value, process, sensor) for name, value in settings.items()}
    if all(changed[name] is value for name, value in settings.items()):
        raise ModelError(f"{refusal}: its constructor takes no model")
    return kind(**changed)


def retuned(tracker: Filter, process: float, sensor: float) -> Filter:
    """A filter with the same settings and random state, that assumes these multiples of its model's noise."""
    rng = copy.deepcopy(tracker.rng)
    twin = copy.copy(tracker) if process == sensor == 1 else _rebuilt(tracker, process, sensor)
    return twin if rng is None else twin.with_rng(rng)
