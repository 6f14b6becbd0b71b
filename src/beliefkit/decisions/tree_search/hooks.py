"""What a user knows about a problem, bound to its simulator."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs.continuous import Continuous
from beliefkit.errors import ModelError
from beliefkit.models.actions import are_named, is_numeric, place_of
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


def bound(
    hooks: Hooks, simulator: Simulator, belief: Continuous, memory: np.ndarray, names: Sequence[Any]
) -> dict[str, Call]:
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
                function = _as_weights(
                    function, names or listed, belief._typical_states()[0], simulator.given() | samples
                )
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


def _as_weights(hook: UserFunction, actions: Sequence[Any], x: np.ndarray, given: Mapping[str, Any]) -> UserFunction:
    """A hook that gives one action, some actions, or a weight for each, as one that gives a weight for each."""
    function, named = hook.function, {name: given[name] for name in hook.parameters(given) if name in given}
    named |= {"rng": np.random.default_rng(0)} if "rng" in hook.required else {}
    try:
        sample = function(*[x.copy()][: hook.takes_state(given)], **copy.deepcopy(named))
    except Exception:  # Binding it reports that.
        return hook
    if _is_weights(sample, actions):
        return hook
    is_one = place_of(actions, sample) is not None and np.ndim(sample) <= np.ndim(actions[0])

    vectors = None if are_named(actions) else np.reshape(actions, (len(actions), -1))

    def weights(*state: Any, **inputs: Any) -> Any:
        chosen, total = function(*state, **inputs), np.zeros(len(actions))
        for action in [chosen] if is_one else chosen:
            if vectors is None:
                matches = np.array([action == each for each in actions])
            else:
                matches = (vectors == np.ravel(action)).all(axis=1)
            if not matches.any():
                raise ValueError(f"{action!r} is not one of the model's actions")
            total = total + matches
        return total

    return hook.with_function(weights)


def _is_weights(sample: Any, actions: Sequence[Any]) -> bool:
    """Whether it has a number for each action, and is neither one of the actions nor the whole list of them."""
    if not is_numeric(sample) or np.shape(sample) != (len(actions),):
        return False
    if are_named(actions) or np.asarray(sample).dtype.kind not in (np.asarray(actions).dtype.kind, "i"):
        return True
    if np.ndim(actions[0]):
        return place_of(actions, sample) is None
    return len({place_of(actions, each) for each in sample} - {None}) < len(actions)
