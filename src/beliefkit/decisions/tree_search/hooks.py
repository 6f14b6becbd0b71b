"""What a user knows about a problem, bound to its simulator."""

from collections.abc import Sequence
from types import GeneratorType
from typing import Any, NamedTuple

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.models.actions import are_named
from beliefkit.models.compiled.simulator import Simulator
from beliefkit.models.compiled.terms import Call
from beliefkit.models.functions import UserFunction


class Hooks(NamedTuple):
    """Each is None unless it was given. `draw` is the model's function that draws an action."""

    value: UserFunction | None
    rollout: UserFunction | None
    preferred: UserFunction | None
    remember: UserFunction | None
    draw: UserFunction | None


def bound(hooks: Hooks, simulator: Simulator, memory: np.ndarray, names: Sequence[Any]) -> dict[str, Call]:
    """The hooks that were given, by name. If there are `names`, the hooks use those for the model's actions.

    If the actions are listed, `rollout` and `preferred` then give a weight for each.
    """
    listed = () if hooks.draw else simulator.model.actions
    calls: dict[str, Call] = {}
    for name, function in hooks._asdict().items():
        if function is None:
            continue
        samples = {"memory": memory} if memory.size else {}
        if name == "remember":
            calls[name] = _with_reading(simulator, function, samples)
        elif "action" in function.needs:
            raise ModelError(f"{name}: {function!r} is called before an action is chosen, so it cannot take one")
        else:
            if listed and name != "value":
                function = _as_weights(function, names or listed)
            calls[name] = simulator.bind(function, **samples)
    return calls


def _with_reading(simulator: Simulator, function: UserFunction, samples: dict[str, Any]) -> Call:
    """A reading of one component comes as a number, unless the function indexes it."""
    if simulator.places.action == 1:
        try:
            return simulator.bind(function, **samples, observation=1.0)
        except ModelError:
            pass
    return simulator.bind(function, **samples, observation=np.ones(simulator.places.action))


def _is_same(a: Any, b: Any) -> Any:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.shape(a) == np.shape(b) and np.all(a == b)
    return a == b


def _as_weights(hook: UserFunction, actions: Sequence[Any]) -> UserFunction:
    """A hook that gives one action, some actions, or a weight for each, as one that gives a weight for each.

    Numbers are weights only if they are truth values, or cannot be read as an action or as different actions.
    """
    function, count = hook.function, len(actions)
    vectors = None if are_named(actions) else np.reshape(actions, (count, -1))
    axes, are_whole = max(map(np.ndim, actions)), vectors is not None and vectors.dtype.kind == "i"

    def matches(action: Any) -> Any:
        if vectors is None:
            return np.array([_is_same(action, each) for each in actions])
        if isinstance(action, str) or np.size(action) != vectors.shape[1]:
            return np.zeros(count, bool)
        return (vectors == np.ravel(action)).all(axis=1)

    def weights(*state: Any, **inputs: Any) -> Any:
        chosen = function(*state, **inputs)
        if isinstance(chosen, dict):
            return sum(weight * listed([action]) for action, weight in chosen.items())
        chosen = list(chosen) if isinstance(chosen, (set, frozenset, range, GeneratorType)) else chosen
        if not (isinstance(chosen, (list, tuple)) or (isinstance(chosen, np.ndarray) and chosen.ndim)):
            return listed([chosen])
        kind = np.asarray(chosen).dtype.kind if len(chosen) == count and not np.ndim(chosen[0]) else "O"
        if kind == "b" or (kind == "f" and are_whole and not axes):
            return chosen
        if axes and (one := matches(chosen)).any():
            return 1.0 * one
        if kind in "if" and np.any(sum(1.0 * matches(action) for action in chosen) != 1):
            return chosen
        return listed(chosen)

    def listed(chosen: Any) -> Any:
        total = np.zeros(count)
        for action in chosen:
            if not (found := matches(action)).any():
                raise ValueError(f"{action!r} is not one of the model's actions")
            total = total + found
        return total

    return hook.with_function(weights)
