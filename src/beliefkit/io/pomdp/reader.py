"""Reading Cassandra's `.pomdp` format, and telling it from POMDPX."""

import math
import os
import reprlib
from collections import Counter
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from beliefkit.io.pomdp.entries import ANY, Entries
from beliefkit.io.pomdp.pomdpx import PomdpxReader
from beliefkit.io.pomdp.statements import MOST_MEGABYTES, Source, Statement
from beliefkit.io.pomdp.tables import MOST_ENTRIES, MOST_NAMES, MOST_ROWS, by_action, row_sums, sum_fault
from beliefkit.io.text import read_text
from beliefkit.models.discrete.model import DiscreteModel

_AXES = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}
_PREAMBLE = ("discount", "values", *MOST_NAMES, "start", "start include", "start exclude")


def read_pomdp(path: str | os.PathLike[str]) -> DiscreteModel:
    """The model in a `.pomdp` or POMDPX file. Rewards are expectations for each action and state; costs are negated."""
    text = read_text(path, MOST_MEGABYTES)
    if text.lstrip().startswith("<"):
        return PomdpxReader(path, text).model()
    return _Reader(Source(path, text)).model()


class _Set:
    """The states, actions or observations that a file declares."""

    def __init__(self, source: Source, statement: Statement) -> None:
        self.kind, words = statement.keyword, statement.body
        counted = len(words) == 1 and _is_number(words[0])
        self.size = (int(words[0]) if _is_index(words[0]) else -1) if counted else len(words)
        if not 0 < self.size <= MOST_NAMES[self.kind]:
            message = f"expected from 1 to {MOST_NAMES[self.kind]:,} {self.kind}, as a count or as names"
            raise source.error(statement.place, message)
        self.names = None if counted or words == list(map(str, range(self.size))) else words
        self.places = {name: place for place, name in enumerate(self.names or ())}
        if self.names and (len(self.places) < self.size or "*" in self.places):
            name = "*" if "*" in self.places else Counter(words).most_common(1)[0][0]
            message = "* cannot be a name" if name == "*" else f"the name {reprlib.repr(name)} appears twice"
            raise source.error(statement.body_place, message, len(words) - 1 - words[::-1].index(name))
        self._takes_indices = not any(map(_is_index, self.places))
        self.places["*"] = ANY

    def find(self, word: str) -> int | None:
        if word not in self.places and self._takes_indices and _is_index(word) and int(word) < self.size:
            self.places[word] = int(word)
        return self.places.get(word)

    def unknown(self, word: str) -> str:
        return f"{reprlib.repr(word)} is not one of the {self.size} {self.kind}"

    def label(self, index: int) -> str | int:
        return self.names[index] if self.names else int(index)


def _is_index(word: str) -> bool:
    return word.isdecimal() and len(word) < 19


def _is_number(word: str) -> bool:
    return word[0] in "+-.0123456789" and not word.strip("+-.0123456789eE")


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.preamble: dict[str, Statement] = {}
        self.sets: dict[str, _Set] = {}
        self.tables: dict[str, Entries] = {}
        for statement in source.statements():
            if statement.keyword.upper() in _AXES:
                self._assign(statement.keyword.upper(), statement)
            else:
                self._declare(statement)

    def _declare(self, statement: Statement) -> None:
        keyword, place = " ".join(statement.keyword.lower().split()), statement.place
        if keyword not in _PREAMBLE:
            raise self.source.error(place, f"{reprlib.repr(statement.keyword + ':')} is not a statement of this format")
        if len(statement.fields) > 1 or not statement.fields[0]:
            raise self.source.error(place, f"expected one colon after {keyword}, and then its value")
        name = keyword.split()[0]
        if name in self.preamble:
            raise self.source.error(place, f"{name} is given twice")
        if name == "start" and "start" in vars(self):
            raise self.source.error(place, "start must come before any reset")
        first = statement.fields[0]
        statement = Statement(keyword, [], [first, *statement.body], place, statement.body_place - len(first))
        self.preamble[name] = statement
        if name in MOST_NAMES:
            self.sets[name] = _Set(self.source, statement)
        if math.prod(self.sets[kind].size for kind in ("states", "actions") if kind in self.sets) > MOST_ROWS:
            raise self.source.error(place, f"states times actions is over the limit of {MOST_ROWS:,}")

    def _open_tables(self, place: int) -> None:
        for kind in MOST_NAMES:
            if kind not in self.sets:
                raise self.source.error(place, f"'{kind}:' is missing; it must come before any T, O or R")
        self.tables = {name: Entries([self.sets[kind].size for kind in axes]) for name, axes in _AXES.items()}

    def _assign(self, name: str, statement: Statement) -> None:
        _, fields, body, place, body_place = statement
        if not self.tables:
            self._open_tables(place)
        table, axes = self.tables[name], _AXES[name]
        if len(fields) == len(axes) + 1 and not body and fields[-1]:  # Some files put a colon before the number.
            body, body_place = [fields[-1]], body_place - len(fields.pop())
        if not len(axes) - 2 <= len(fields) <= len(axes):
            message = f"{name} takes {len(axes) - 2} to {len(axes)} indices, not {len(fields)}"
            raise self.source.error(place, message)
        cell: list[int] = []
        for kind, word in zip(axes, fields, strict=False):
            if (index := self.sets[kind].find(word)) is None:
                raise self.source.error(place, self.sets[kind].unknown(word), len(cell) + 1)
            cell.append(index)
        rest, free = table.shape[len(cell) :], range(len(cell), len(axes))
        cell += [ANY] * len(rest)
        word = body[0].lower() if len(body) == 1 and name != "R" else ""
        if len(body) == 1 and not rest:
            table.add(cell, self.source.number(body[0], body_place, 0, name != "R"), place)
        elif word == "uniform":
            table.add(cell, 1 / rest[-1], place)
        elif word == "identity" and len(rest) == 2 and rest[0] == rest[1]:
            table.add_block(cell, free, [np.arange(rest[0])] * 2, 1.0, place)
        elif word == "reset" and name == "T":
            table.add_block(cell, [2], self.start.nonzero(), self.start[self.start != 0], place)
        else:
            values = self.source.numbers(body, math.prod(rest), body_place, name != "R").reshape(rest)
            table.add_block(cell, free, values.nonzero(), values[values != 0], place)
        if len(table) > MOST_ENTRIES:
            raise self._too_many(name, place)

    def _too_many(self, name: str, place: int) -> ValueError:
        return self.source.error(place, f"{name} is over the limit of {MOST_ENTRIES:,} nonzero entries")

    @cached_property
    def start(self) -> np.ndarray:
        states, statement = self.sets["states"], self.preamble.get("start")
        if statement is None or (statement.keyword == "start" and " ".join(statement.body).lower() == "uniform"):
            return np.full(states.size, 1 / states.size)
        keyword, _, words, place, body_place = statement
        is_state = len(words) == 1 and (states.find(words[0]) is not None or (states.size > 1 and _is_index(words[0])))
        if keyword == "start" and not is_state and _is_number(words[0].replace(",", ".")):
            values = self.source.numbers(words, states.size, body_place, True)
            if row_sums(np.zeros(len(values), int), values, 1)[1].any():
                raise self.source.error(place, f"start sums to {values.sum():.9g}, not 1")
            return values / values.sum()
        chosen = np.zeros(states.size, bool)
        for position, word in enumerate(words):
            if (index := states.find(word)) is None:
                raise self.source.error(body_place, states.unknown(word), position)
            chosen[slice(None) if index == ANY else index] = True
        chosen ^= keyword == "start exclude"
        if not chosen.any():
            raise self.source.error(place, "start excludes every state")
        return chosen / chosen.sum()

    def _distributions(self, name: str) -> csr_array:
        """T or O as one sparse matrix with a row for each action and state, checked and rescaled."""
        table = self.tables[name]
        actions, states, width = table.shape
        keys = table.support(MOST_ENTRIES)
        if isinstance(keys, int):
            raise self._too_many(name, keys)
        cells = np.unravel_index(keys, table.shape)
        values, places = table.at(cells)
        rows = keys // width
        sums, wrong = row_sums(rows, values, actions * states)
        if wrong.any():
            row = int(wrong.argmax())
            action, state = self.sets["actions"].label(row // states), self.sets["states"].label(row % states)
            place = int(places[rows == row].max()) if row in rows else self.source.end
            fault = sum_fault(sums[row])
            raise self.source.error(place, f"the row of {name} for action {action!r} and state {state!r} {fault}")
        matrix = csr_array((values / sums[rows], (rows, cells[2])), shape=(len(sums), width))
        matrix.eliminate_zeros()
        return matrix

    def _rewards(self, transitions: csr_array, emissions: csr_array) -> np.ndarray:
        """The expectation of R over whichever of the next state and the observation it depends on."""
        table = self.tables["R"]
        (actions, states), depth = table.shape[:2], table.depth()
        rows, weights = np.arange(actions * states), np.ones(actions * states)
        cells = list(np.divmod(rows, states))
        for axis, matrix in ((2, transitions), (3, emissions)):
            if axis >= depth:
                break
            sources = cells[0] * states + cells[-1]
            if np.diff(matrix.indptr)[sources].sum() > MOST_ENTRIES:
                raise self._too_many("R", self.source.end)
            outcomes = matrix[sources].tocoo()
            cells = [*(indices[outcomes.row] for indices in cells), outcomes.col]
            rows, weights = rows[outcomes.row], weights[outcomes.row] * outcomes.data
        return np.bincount(rows, weights * table.at(cells)[0]).reshape(actions, states)

    def _discount(self) -> float | None:
        if (statement := self.preamble.get("discount")) is None:
            return None
        discount = float(self.source.numbers(statement.body, 1, statement.body_place, False)[0])
        if not 0 <= discount <= 1:
            raise self.source.error(statement.place, f"the discount must be from 0 to 1, not {discount:g}")
        return discount

    def _is_cost(self) -> bool:
        statement = self.preamble.get("values")
        word = " ".join(statement.body).lower().removesuffix("s") if statement else "reward"
        if statement and word not in ("reward", "cost"):
            raise self.source.error(statement.place, f"values must be reward or cost, not {reprlib.repr(word)}")
        return word == "cost"

    def model(self) -> DiscreteModel:
        if not self.tables:
            self._open_tables(self.source.end)
        discount, is_cost, start = self._discount(), self._is_cost(), self.start
        transitions, emissions = self._distributions("T"), self._distributions("O")
        states, actions = self.sets["states"], [*map(self.sets["actions"].label, range(self.sets["actions"].size))]
        rewards = self._rewards(transitions, emissions) if len(self.tables["R"]) else None
        if rewards is not None and not np.isfinite(rewards).all():
            raise self.source.error(self.source.end, "the rewards are too large for a float")
        return DiscreteModel(
            by_action(transitions, actions),
            by_action(emissions, actions),
            states.names,
            actions,
            self.sets["observations"].names,
            None if rewards is None else dict(zip(actions, 0.0 - rewards if is_cost else rewards, strict=True)),
            discount,
            start,
        )
