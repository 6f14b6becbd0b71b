"""The actions that a model offers: a list of them, or a function that draws one."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any

import numpy as np

from beliefkit.errors import ModelError


def is_numeric(action: Any) -> bool:
    """Whether nothing is lost when it travels as an array."""
    if type(action) in (list, tuple):
        return all(map(is_numeric, action))
    if type(action) is np.ndarray:
        return action.dtype.kind in "fiub"
    return isinstance(action, numbers.Real | np.bool_) and not isinstance(action, Enum)


def listed(actions: Any) -> tuple[Any, ...]:
    """The list that a user gave, checked."""
    if not isinstance(actions, Iterable) or isinstance(actions, str | Mapping | set | frozenset):
        raise ModelError(f"actions: expected a list, or a function of rng that draws one, not {actions!r}")
    actions = tuple(actions)
    if not actions or any(action is None for action in actions):
        raise ModelError("actions: expected at least one, and none that is None")
    return actions


def are_named(actions: Sequence[Any]) -> bool:
    """Whether they must travel as their places in the list, since they do not make one array."""
    return not all(map(is_numeric, actions)) or len({np.shape(action) for action in actions}) > 1


def place_of(actions: Sequence[Any], action: Any) -> int | None:
    """Where an action is in the list, if it is there."""
    for place, each in enumerate(actions):
        with suppress(ValueError):  # Arrays of different shapes.
            if each is action or np.all(each == action) and (not is_numeric(each) or np.size(each) == np.size(action)):
                return place
    return None


def by_place(function: Callable[..., Any], parameter: str, actions: Sequence[Any]) -> Callable[..., Any]:
    """The same function, given an action's place instead of the action. Each action is a branch, so it compiles."""

    def branch(low: int, high: int, place: Any, state: Any, inputs: dict[str, Any]) -> Any:
        if high - low == 1:
            return function(*state, **inputs, **{parameter: actions[low]})
        middle = (low + high) // 2
        if place < middle:
            return branch(low, middle, place, state, inputs)
        return branch(middle, high, place, state, inputs)

    def placed(*state: Any, **inputs: Any) -> Any:
        place = inputs.pop(parameter)
        return branch(0, len(actions), place, state, inputs)

    return placed
