"""A series of actions and observations, checked and turned into indices for the discrete filter's kernels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from beliefkit.beliefs.categorical import pack
from beliefkit.beliefs.names import MISSING, plain
from beliefkit.errors import ImpossibleObservation
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.discrete.tables import is_sparse
from beliefkit.models.series import elapses, per_step, series_of

NO_MOVE = -1
_MOST_TABLE_ENTRIES = 1 << 22


def whole_table(model: DiscreteModel) -> np.ndarray | None:
    """Ones, then the likelihoods of each action and observation; None for a function or a large sparse table."""
    actions = len(model.transitions) if model.sensing_needs_action else 1
    entries = actions * len(model.observations) * len(model.states)
    if not entries or (entries > _MOST_TABLE_ENTRIES and any(map(is_sparse, model.observation_tables))):
        return None
    rows = [model.likelihoods(action, slice(None)) for action in range(actions)]
    return np.ascontiguousarray(np.vstack([np.ones(len(model.states)), *rows]))


def table_rows(
    model: DiscreteModel, table: np.ndarray | None, actions: np.ndarray, observations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `whole_table`, or else as much of it as these indices need, and the row of it for each observation."""
    rows = observations + 1
    if model.sensing_needs_action:
        rows += actions * len(model.observations) * (observations != MISSING)
    if table is not None:
        return table, rows
    used, places = np.unique(np.append(0, rows), return_inverse=True)
    table = np.ones((len(used), len(model.states)))
    for row, number in zip(table[1:], used[1:], strict=True):
        index, column = divmod(number - 1, len(model.observations))
        row[:] = model.likelihoods(index, [column])[0]
    return table, places[1:]


def packed_table(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row of ones, then each row of log-likelihoods packed with its largest as 1; and what each was lowered by."""
    table, shifts = np.ones((len(logs) + 1, logs.shape[1])), np.empty(len(logs))
    size = max(1, _MOST_TABLE_ENTRIES // logs.shape[1])
    for start in range(0, len(logs), size):
        part = slice(start, start + size)
        tops = logs[part].max(axis=1)
        shifts[part] = np.where(tops > -np.inf, tops, 0.0)
        table[1:][part] = pack(logs[part] - shifts[part, None])
    return table, shifts


@dataclass(frozen=True)
class IndexedSeries:
    """Step t moves by `moves[t]` and has the likelihoods `table[rows[t]] * exp(shifts[t])`. Row 0 is no observation."""

    model: DiscreteModel
    readings: Any
    actions: np.ndarray
    moves: np.ndarray
    table: np.ndarray
    rows: np.ndarray
    shifts: np.ndarray | None = None

    @classmethod
    def checked(
        cls,
        model: DiscreteModel,
        table: np.ndarray | None,
        observations: Any,
        action: Any,
        predict_first: bool,
        inputs: Mapping[str, Any],
    ) -> "IndexedSeries":
        """`table` is the model's `whole_table`."""
        readings = series_of(observations)
        steps = len(readings)
        model.check_inputs(inputs, False)
        first_needed = predict_first or (model.sensing_needs_action and steps > 0 and readings[0] is not None)
        actions = model.action_indices(action, steps, first_needed)
        moves = np.array(actions)
        if not predict_first:
            moves[:1] = NO_MOVE
        if "dt" in inputs:
            moves[~elapses(per_step("dt", inputs["dt"], steps), predict_first)] = NO_MOVE
        if model._function:
            anything = any(reading is not None for reading in readings)
            known = model.series_inputs(actions, inputs, model._function) if anything else {}
            logs, seen = model._function.series(readings, known)
            table, shifts = packed_table(logs)
            return cls(model, readings, actions, moves, table, np.arange(1, steps + 1) * seen, shifts)
        table, rows = table_rows(model, table, actions, model.observation_names.indices(readings))
        return cls(model, readings, actions, moves, table, rows)

    def impossible(self, step: int) -> ImpossibleObservation:
        action = self.model.actions[self.actions[step]] if self.model.actions else None
        return ImpossibleObservation(plain(self.readings[step]), action, step)
