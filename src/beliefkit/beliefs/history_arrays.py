"""A cloud's history as the arrays that a file holds."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from beliefkit.beliefs.history import Birth, History, Layout, Stretch, linked
from beliefkit.beliefs.source import Source
from beliefkit.errors import ModelError
from beliefkit.numerics.spaces import Space

_COUNTERS = [field.name for field in fields(History)][2:]
_PARTS = {"ancestors": np.int32, "states": float, "rows": float, "draws": float, "keys": np.uint64}


def _merged(history: History) -> list[Stretch]:
    """The stretches that a file can hold, oldest first, joined where nothing comes between them."""
    groups: list[list[Stretch]] = []
    for stretch in history.backwards():
        if isinstance(stretch.rule, Layout) and not stretch.rule.can_be_saved:
            break
        later = groups[-1][-1] if groups else None
        if later and later.rule is stretch.rule and stretch.draws is later.draws is later.states is later.ancestors:
            groups[-1].append(stretch)
        else:
            groups.append([stretch])
    return [
        group[-1]._replace(
            rows=None if group[0].rows is None else np.concatenate([each.rows for each in reversed(group)]),
            **{name: sum(getattr(each, name) for each in group) for name in ("ticks", "numbers", "size")},
        )
        for group in reversed(groups)
    ]


def to_arrays(history: History) -> dict[str, np.ndarray]:
    """All its numbers end to end, and a JSON index of them."""
    parts: list[np.ndarray] = [np.empty(0, np.uint32)]

    def put(array: np.ndarray | None, dtype: Any = float) -> Any:
        if array is None:
            return None
        parts.append(np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint32))
        return array.shape

    def describe(rule: Layout | Birth) -> dict[str, Any]:
        if isinstance(rule, Birth):
            return {
                "source": [put(part) for part in rule.source],
                "is_start": rule.is_start,
                "is_tested": rule.is_tested,
            }
        described = {name: getattr(rule, name) for name in ("width", "forms", "moves", "object_size")}
        objects = {name: list(each) for name, each in rule.objects.items()}
        return described | {"sizes": list(rule.sizes.items()), "objects": objects}

    stretches = _merged(history)
    places = {rule: place for place, rule in enumerate(dict.fromkeys(stretch.rule for stretch in stretches))}
    index = {
        "rules": [describe(rule) for rule in places],
        "stretches": [
            [places[each.rule], [put(getattr(each, name), dtype) for name, dtype in _PARTS.items()], *each[-3:]]
            for each in stretches
        ],
        "ancestors": put(history.ancestors if stretches else None, np.int32),
        "counters": {name: getattr(history, name) for name in _COUNTERS},
    }
    return {"index": np.frombuffer(json.dumps(index).encode(), np.uint8), "words": np.concatenate(parts)}


def from_arrays(arrays: Mapping[str, np.ndarray], count: int, space: Space) -> History:
    """That of a cloud of `count` particles."""
    try:
        history = _parsed(arrays, space)
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise ModelError(f"history: is damaged ({error})") from None
    if not _fits(history, count, space.size):
        raise ModelError("history: does not fit the states")
    return history


def _parsed(arrays: Mapping[str, np.ndarray], space: Space) -> History:
    index, words = json.loads(arrays["index"].tobytes()), arrays["words"].astype(np.uint32, casting="equiv")

    def take(shape: Any, dtype: Any = float) -> Any:
        nonlocal words
        if shape is None:
            return None
        length = math.prod(shape) * np.dtype(dtype).itemsize // 4
        array, words = words[:length].copy().view(dtype).reshape(shape), words[length:]
        return array

    def rule(entry: dict[str, Any]) -> Layout | Birth:
        if "source" in entry:
            return Birth(Source(*map(take, entry["source"])).checked(space), entry["is_start"], entry["is_tested"])
        forms = tuple((str(name), (tuple(map(int, shape)), str(kind))) for name, (shape, kind) in entry["forms"])
        objects = dict(entry["objects"]), int(entry["object_size"])
        return Layout(int(entry["width"]), forms, dict(entry["sizes"]), bool(entry["moves"]), None, *objects)

    rules, stretches = [rule(entry) for entry in index["rules"]], []
    for place, shapes, *totals in index["stretches"]:
        ancestors, states, *rest = map(take, shapes, _PARTS.values())
        stretches.append(Stretch(None, ancestors, states, rules[place], *rest, *map(int, totals)))
    counters = {name: index["counters"][name] for name in _COUNTERS}
    if not all(isinstance(value, int | None) for value in counters.values()):
        raise TypeError("a counter is not a whole number")
    return History(linked(stretches), take(index["ancestors"], np.int32), **counters)


def _fits(history: History, count: int, size: int) -> bool:
    """Whether every array has the shape that a replay takes for granted, and every ancestor is there."""
    ancestors, needed = history.ancestors, count
    for stretch in history.backwards():
        if ancestors is not None:
            if ancestors.ndim != 1 or len(ancestors) < needed or ancestors.min() < 0:
                return False
            needed = int(ancestors.max()) + 1
        held = [array for array in (stretch.states, stretch.draws, stretch.keys) if array is not None]
        if any(array.ndim != 2 or array.shape[1] < needed for array in held):
            return False
        if stretch.states is not None and len(stretch.states) != size:
            return False
        if isinstance(rule := stretch.rule, Birth):
            if not held or (rule.is_start and stretch.before is not None):
                return False
        elif stretch.rows is None or stretch.rows.shape[1:] != (rule.columns(size),) or not rule.is_sound:
            return False
        ancestors = stretch.ancestors
    return True
