"""A POMDP as a dynamic Bayesian network, and the sparse flat tables that it multiplies out to."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from scipy.sparse import csr_array, vstack

from beliefkit.io.pomdp.entries import Entries
from beliefkit.io.pomdp.tables import MOST_ENTRIES, row_sums, sum_fault

_BLOCK = 1 << 16  # Rows that are multiplied out at once.

Fail = Callable[[int, str], NoReturn]  # Raises an error at a line.
Cases = dict[str, np.ndarray]  # For each case: its "row", its "weight", and a flat index for each role.


@dataclass(frozen=True, eq=False)
class Variable:
    """One digit, of weight `stride`, in the flat index of its `role`: action, state, next or observation."""

    name: str
    role: str
    values: dict[str, int]
    stride: int

    def of(self, cases: Cases) -> np.ndarray:
        return cases[self.role] // self.stride % len(self.values)


def flat_index(variables: Sequence[Variable], cases: Cases) -> np.ndarray:
    """Each case's place among the combinations of `variables`, of which the last changes fastest."""
    index = np.zeros(len(cases["row"]), np.int64)
    for variable in variables:
        index = index * len(variable.values) + variable.of(cases)
    return index


class Conditional:
    """P(children | parents). Only the rows that can occur have to sum to 1."""

    def __init__(self, parents: list[Variable], children: list[Variable], table: Entries, line: int, fail: Fail):
        self.parents, self.children, self._line, self._fail = parents, children, line, fail
        keys = table.support(MOST_ENTRIES)
        if isinstance(keys, int):
            fail(keys, f"this table is over the limit of {MOST_ENTRIES:,} nonzero entries")
        blocks = np.array_split(keys, 1 + len(keys) // _BLOCK)
        values = np.concatenate([table.at(np.unravel_index(block, table.shape))[0] for block in blocks])
        shape = table.shape[len(parents) :]
        rows, columns = np.divmod(keys[values > 0], math.prod(shape))
        self._values = values[values > 0]
        self._steps = np.array([child.stride for child in children]) @ np.unravel_index(columns, shape)
        # One more row, which is empty, stands for all those that the table leaves out.
        self._starts = np.append(np.flatnonzero(np.diff(rows, prepend=-1)), [len(rows)] * 2)
        self._rows = np.append(rows[self._starts[:-2]], np.iinfo(np.int64).max)
        self._sums, self._wrong = row_sums(np.searchsorted(self._rows, rows), self._values, len(self._rows))

    def branch(self, cases: Cases, most: int) -> Cases:
        """Split each case into one for each value of the children, up to `most` in all."""
        wanted = flat_index(self.parents, cases)
        rows = np.searchsorted(self._rows, wanted)
        rows[self._rows[rows] != wanted] = len(self._rows) - 1
        if (wrong := self._wrong[rows]).any():
            case = wrong.argmax()
            given = ", ".join(
                f"{parent.name} = {list(parent.values)[parent.of(cases)[case]]}" for parent in self.parents
            )
            subject = " ".join(child.name for child in self.children) + (f" given {given}" if given else "")
            self._fail(self._line, f"the distribution of {subject} {sum_fault(self._sums[rows[case]])}")
        entries = self._starts[rows]
        counts = self._starts[rows + 1] - entries
        if (total := counts.sum()) > most:
            self._fail(self._line, f"multiplied out, the tables are over the limit of {MOST_ENTRIES:,} nonzero entries")
        cases = {**cases, "weight": cases["weight"] / self._sums[rows]}
        if total > len(rows):
            cases = {key: np.repeat(column, counts) for key, column in cases.items()}
            entries = np.repeat(entries - counts.cumsum() + counts, counts) + np.arange(total)
        role = self.children[0].role
        cases[role] = cases.get(role, 0) + self._steps[entries]
        cases["weight"] *= self._values[entries]
        return cases


def outcomes(conditionals: Sequence[Conditional], given: str, actions: int, states: int) -> Iterator[Cases]:
    """Blocks of all that can follow each action and state, by the chain rule. The state has the role `given`."""
    most = MOST_ENTRIES
    for first in range(0, actions * states, _BLOCK):
        rows = np.arange(first, min(first + _BLOCK, actions * states))
        cases = {"row": rows - first, "weight": np.ones(len(rows)), "action": rows // states, given: rows % states}
        for conditional in conditionals:
            cases = conditional.branch(cases, most)
        most -= len(cases["row"])
        yield cases


def flat_table(blocks: Iterator[Cases], columns: Sequence[Variable]) -> csr_array:
    """The outcomes' probabilities, with a column for each combination of some variables."""
    width, parts = math.prod(len(variable.values) for variable in columns), []
    for cases in blocks:
        cells = cases["row"].astype(np.int32), flat_index(columns, cases).astype(np.int32)
        parts.append(csr_array((cases["weight"], cells), shape=(cases["row"][-1] + 1, width)))
    return vstack(parts, format="csr")
