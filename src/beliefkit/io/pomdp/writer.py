"""Writing Cassandra's `.pomdp` format."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from beliefkit.beliefs.names import Names
from beliefkit.errors import ModelError
from beliefkit.files import replacing
from beliefkit.models.discrete.model import DiscreteModel, check_tables
from beliefkit.models.discrete.tables import Rows


def write_pomdp(model: DiscreteModel, path: str | os.PathLike[str]) -> None:
    """Write a model's nonzero entries in full precision. Names are written as text, and must be single words."""
    check_tables(model, "a .pomdp file")
    action_names = model.action_names if model.actions else Names("action", 1)
    named = model.state_names, action_names, model.observation_names
    states, actions, observations = map(_words, named)
    with replacing(path) as stream:
        if model.discount is not None:
            stream.write(f"discount: {_decimal(model.discount)}\n")
        stream.write("values: reward\n")
        for names, words in zip(named, (states, actions, observations), strict=True):
            stream.write(f"{names.kind}s: {' '.join(words) if names.named else len(words)}\n")
        stream.write(f"start: {' '.join(map(_decimal, model.start.probs.tolist()))}\n\n")
        stream.writelines(_entries("T", model.transitions, actions, states, states))
        stream.writelines(_entries("O", model.observation_tables, actions, states, observations))
        if model.rewards is not None:
            stream.write("R: * : * : * : * 0.0\n")
            for action, state in np.argwhere(model.rewards).tolist():
                reward = _decimal(float(model.rewards[action, state]))
                stream.write(f"R: {actions[action]} : {states[state]} : * : * {reward}\n")


def _decimal(value: float) -> str:
    """The shortest exact spelling that has a point, which other readers need."""
    text = repr(value)
    return text if "." in text else text.replace("e", ".0e")


def _words(names: Names) -> list[str]:
    words = list(map(str, names.labels))
    if not names.named:
        return words
    for word in words:
        counts = len(words) == 1 and re.fullmatch(r"[-+.\d][-+.\deE]*", word)
        if counts or word == "*" or not re.fullmatch(r"[^\s:#\0]+", word):
            raise ModelError(f"{names.kind}s: {word!r} cannot be a name in a .pomdp file. Use one word, without : or #")
    if len(set(words)) < len(words):
        raise ModelError(f"{names.kind}s: two names are the same as text")
    return words


def _entries(
    keyword: str, matrices: Sequence[Any], actions: list[str], states: list[str], targets: list[str]
) -> Iterator[str]:
    shared = all(matrix is matrices[0] for matrix in matrices)
    for action, matrix in zip(["*"] if shared else actions, matrices, strict=False):
        starts, columns, values = Rows.of([matrix])
        rows = np.repeat(np.arange(len(states)), np.diff(starts).astype(np.int64))
        for row, column, value in zip(rows.data, columns.data, values.data, strict=True):
            yield f"{keyword}: {action} : {states[row]} : {targets[column]} {_decimal(value)}\n"
        yield "\n"
