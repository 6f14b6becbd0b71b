"""The exact Bayes filter over finitely many states."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from beliefkit import memory
from beliefkit.beliefs.categorical import Categorical, unpack, unpack_logs
from beliefkit.beliefs.names import checked_indices, plain
from beliefkit.beliefs.stack import Stack
from beliefkit.beliefs.step import Step
from beliefkit.errors import ImpossibleObservation, ModelError
from beliefkit.filters.discrete import kernels
from beliefkit.filters.discrete.series import NO_MOVE, IndexedSeries, packed_table, table_rows, whole_table
from beliefkit.filters.discrete.tracks import end_to_end, packed_starts, stack_of
from beliefkit.filters.fused import FusedFilter
from beliefkit.filters.run import Run
from beliefkit.filters.tracks import Tracks, on_track
from beliefkit.models.discrete.model import DiscreteModel, check_tables
from beliefkit.models.series import elapses
from beliefkit.progress import progress

if TYPE_CHECKING:
    from beliefkit.filters.discrete.entry import Builtins

_LONGEST_SHORT_RUN = 128
_WORK_PER_CALL = 10_000_000  # Table entries. At worst each costs an exponential, so Ctrl-C waits about 0.2 s.
_new = object.__new__


def _lasting(value: Any) -> bool:
    """Whether a checked value can be looked up again: it cannot change, and it equals itself."""
    return value is None or (isinstance(value, str | int | float | tuple | np.generic) and value == value)


def _refuse(*_: Any) -> None:
    return None


class DiscreteFilter(FusedFilter, kind="discrete"):
    """Filters, smooths and decodes a `DiscreteModel`, exactly: no state is lost to underflow."""

    model: DiscreteModel

    def __init__(self, model: DiscreteModel) -> None:
        if not isinstance(model, DiscreteModel):
            raise ModelError(
                f"model: DiscreteFilter needs a DiscreteModel, not a {type(model).__name__}. "
                "For a continuous state use ExtendedKalmanFilter or ParticleFilter"
            )
        self.model = model
        self._moves = kernels.Moves.of(model.transitions)
        self._table = whole_table(model)
        self._names, self._room = model.state_names, len(model.states) + kernels.LANES
        self._labels = model.states if self._names.named else None
        self._steps_per_call = 1 + _WORK_PER_CALL // (len(self._moves.values) // len(model.transitions) + self._room)
        self._quick = self._table is not None and self._steps_per_call > 1  # The quick path is one call.
        self._checked: dict[Any, tuple[float, float, float]] = {}
        self._short_runs: dict[Any, Any] = {}  # By length, action and first move: None after one run, then a builtin.

    def __getstate__(self) -> dict[str, Any]:
        native = "_builtins", "_native", "_moves", "_back"
        return {name: value for name, value in vars(self).items() if name not in native} | {"_short_runs": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _moves=kernels.Moves.of(state["model"].transitions))

    def _step(self, verb: str, belief: Any, observation: Any, action: Any, inputs: dict[str, Any]) -> Any:
        try:  # A call that was checked once before goes straight to native code.
            move, row, blank = self._checked[verb, observation, action]
            names = belief._names
        except (KeyError, TypeError, AttributeError):
            names = None
        if names is self._names and not inputs and (data := self._native(belief._data, move, row, blank)):
            after = _new(Categorical)
            after._data, after._names = data, names
            return after
        if isinstance(belief, Stack):
            return self._step_stack(verb, belief, observation, {"action": action, **inputs})
        if isinstance(observation, float) and math.isnan(observation):
            return self._step(verb, belief, None, action, inputs)
        if self._quick and len(inputs) == 1 and isinstance(dt := inputs.get("dt"), int | float) and 0 < dt < math.inf:
            return self._step(verb, belief, observation, action, {})
        return self._check_and_step(verb, self.model.belief(belief), observation, action, inputs)

    def _check_and_step(self, verb: str, belief: Categorical, observation: Any, action: Any, inputs: Any) -> Any:
        model, blank = self.model, math.nan if verb == "predict" else 0.0
        moving = verb != "correct" and ("dt" not in inputs or bool(elapses(inputs["dt"]).all()))
        index = model.action_index(action, moving or (model.sensing_needs_action and observation is not None))
        move, shift = index if moving else NO_MOVE, 0.0
        if model._function:
            logs = model.log_likelihoods(observation, action, **inputs)
            table, shifts = packed_table(np.empty((0, len(belief))) if logs is None else logs[None])
            row, shift = len(shifts), shifts.sum()
        else:
            model.check_inputs(inputs)
            column = model.observation_names.index(observation)
            table, (row,) = table_rows(model, self._table, np.array([index]), np.array([column]))
            if self._quick and not inputs and _lasting(observation) and _lasting(action):
                self._checked[verb, observation, action] = float(move), float(row), blank
        beliefs, score = self._results(belief._packed, 1, 1)
        if self._filter(np.array([[move]]), table, np.array([[row]]), beliefs, score) >= 0:
            raise ImpossibleObservation(plain(observation), plain(action))
        return Categorical._of(beliefs[0, 1], self._names, score[0, 0] + shift if row else blank)

    @cached_property
    def _builtins(self) -> "Builtins":
        from beliefkit.filters.discrete.entry import Builtins

        assert self._table is not None
        return Builtins(self._moves, self._table)

    @cached_property
    def _native(self) -> Any:
        return self._builtins.step()

    def _results(self, starts: Any, tracks: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Room for each track's packed beliefs, with its start filled in, and for its log-likelihoods."""
        size = tracks * (steps + 1) * len(self._names)
        block = memory.empty(size + tracks * steps)
        beliefs = block[:size].reshape(tracks, steps + 1, len(self._names))
        beliefs[:, 0] = starts
        return beliefs, block[size:].reshape(tracks, steps)

    def _filter(self, moves: np.ndarray, table: np.ndarray, rows: np.ndarray, beliefs: Any, scores: Any) -> int:
        return kernels.forward(self._moves, moves, table, rows, beliefs, scores, memory.aligned(self._room))

    def update_arrays(self, probs: Any, actions: Any, observations: Any) -> np.ndarray:
        """`update` for each row of `probs`, shape (beliefs, states), by an action's and an observation's index."""
        model = self.model
        check_tables(model, "updating by index")
        actions = checked_indices("actions", actions, len(model.transitions))
        observations = checked_indices("observations", observations, len(model.observations))
        if (
            actions.ndim != 1
            or observations.shape != actions.shape
            or np.shape(probs) != (len(actions), len(self._names))
        ):
            raise ModelError("probs: expected a row over the states for each of the actions and observations")
        if not 0 <= np.min(probs, initial=0) <= np.max(probs, initial=0) <= 1 + 1e-9:
            raise ModelError("probs: expected probabilities")
        series = IndexedSeries(
            model, observations, actions, actions.copy(), *table_rows(model, self._table, actions, observations)
        )
        return unpack(self._forward_many(probs, series, range(len(actions)))[0][:, 1])

    def _update_by_readings(self, probs: np.ndarray, actions: np.ndarray, readings: Any, inputs: Any) -> np.ndarray:
        """As `update_arrays`, for a model with an observation function."""
        series = self._series(
            readings, self.model.action_names.take(actions) if self.model.actions else None, True, inputs
        )
        return unpack(self._forward_many(probs, series, range(len(actions)))[0][:, 1])

    def _run(self, belief: Any, observations: Any, predict_first: bool, smooth: bool, inputs: dict[str, Any]) -> Run:
        action = inputs.pop("action")
        if not (smooth or inputs) and (run := self._short_run(belief, observations, action, predict_first)) is not None:
            return run
        series = self._series(observations, action, predict_first, inputs)
        beliefs, scores, final = self._forward(belief, series)
        if smooth:
            self._backward(series, beliefs, np.empty(0))
        return self._as_run(beliefs, scores, final)

    def _short_run(self, belief: Any, observations: Any, action: Any, predict_first: bool) -> Run | None:
        """One native call, for a short series of indices that is like an earlier one. None for anything else."""
        try:
            key = (steps := len(observations)), action, predict_first
            if belief._names is not self._names or not 1 < steps <= _LONGEST_SHORT_RUN or not _lasting(action):
                return None
            call = self._short_runs[key] or self._bind_short_run(*key)
        except KeyError:
            self._short_runs[key] = None
            return None
        except (TypeError, AttributeError):
            return None
        if not (data := call(belief._data, observations)):
            return None
        size, final, numbers = len(belief._data) - 8, _new(Categorical), bytearray(data)
        final._data, final._names = data[(steps - 1) * size : steps * size] + data[-8:], self._names
        probs, scores = (
            np.ndarray((steps, size // 8), float, numbers),
            np.frombuffer(numbers, float, steps, steps * size),
        )
        return Run._of(steps=Step(log_likelihood=scores), final=final, probs=probs, names=self._labels)

    def _bind_short_run(self, steps: int, action: Any, predict_first: bool) -> Any:
        model, names, move = self.model, self.model.observation_names, self.model.action_index(action)
        if steps < self._steps_per_call and self._table is not None and names._takes_indices:
            (first_row,) = table_rows(model, self._table, np.array([move]), np.zeros(1, np.int64))[1]
            call = self._builtins.run(steps, move if predict_first else NO_MOVE, move, first_row, len(names))
        else:
            call = _refuse
        self._short_runs[steps, action, predict_first] = call
        return call

    def most_likely_path(
        self, belief: Any, observations: Any, action: Any = None, predict_first: bool = True, **inputs: Any
    ) -> np.ndarray:
        """The most probable sequence of states, one for each observation (Viterbi); names if the model has them."""
        series = self._series(observations, action, predict_first, inputs)
        steps, moves = len(series.rows), series.moves.copy()
        if not self._fused:
            raise ModelError(f"most_likely_path: would not follow the verbs that {type(self).__name__} overrides")
        if steps and moves[0] != NO_MOVE:  # The state before the first step is no part of the path: sum it out.
            belief = self.predict(belief, self.model.actions[moves[0]] if self.model.actions else None)
            moves[0] = NO_MOVE
        best = self.model.belief(belief).log_probs
        logs, table = np.log(self._moves.values), unpack_logs(series.table)
        origins, scratch = np.empty((steps, len(best)), np.uint32), np.empty(len(best))
        for part in self._parts("Decoding", steps):
            done = kernels.viterbi(
                self._moves, logs, moves[part], table, series.rows[part], best, origins[part], scratch
            )
            if part.start + done < part.stop:
                raise series.impossible(part.start + done)
        path = np.empty(steps, np.int64)
        kernels.trace_back(origins, int(best.argmax()), path)
        return self.model.state_names.take(path)

    def _series(self, observations: Any, action: Any, predict_first: bool, inputs: dict[str, Any]) -> IndexedSeries:
        return IndexedSeries.checked(self.model, self._table, observations, action, predict_first, inputs)

    def _parts(self, label: str, steps: int, backwards: bool = False) -> Iterator[slice]:
        size = self._steps_per_call
        if steps <= size:
            yield slice(0, steps)
            return
        with progress(label, steps) as report:
            for count, start in enumerate(range(0, steps, size)[:: -1 if backwards else 1]):
                report(count * size)
                yield slice(start, min(start + size, steps))

    def _forward(self, belief: Any, series: IndexedSeries) -> tuple[np.ndarray, np.ndarray, Categorical]:
        """The packed beliefs, the start's first; each step's log-likelihood; and the last belief."""
        belief, steps = self.model.belief(belief), len(series.rows)
        beliefs, scores = (array[0] for array in self._results(belief._packed, 1, steps))
        for part in self._parts("Filtering", steps):
            moves, rows, ahead = series.moves[None, part], series.rows[None, part], beliefs[None, part.start :]
            if (failed := self._filter(moves, series.table, rows, ahead, scores[None, part])) >= 0:
                raise series.impossible(part.start + failed)
        if series.shifts is not None:
            scores += series.shifts
        return beliefs, scores, Categorical._of(beliefs[-1], belief._names, scores[-1]) if steps else belief

    def _run_together(self, tracks: Tracks) -> Run | None:
        steps = len(tracks.observations[0])
        if not 0 < steps <= self._steps_per_call:
            return None
        try:
            inputs = {name: end_to_end(value, steps) for name, value in tracks.inputs.items()}
            series = self._series(end_to_end(tracks.observations, steps), inputs.pop("action", None), True, inputs)
            starts = packed_starts(self.model, tracks.belief)
        except ModelError:  # Track by track, each either works or is named in the error.
            return None
        if not tracks.predict_first:
            series = replace(series, moves=np.where(np.arange(len(series.moves)) % steps, series.moves, NO_MOVE))
        beliefs, scores = self._forward_many(starts, series, tracks.numbers)
        return self._as_run(beliefs, scores, stack_of(beliefs[:, -1], self._names, scores[:, -1]))

    def _forward_many(self, starts: Any, series: IndexedSeries, numbers: range) -> tuple[np.ndarray, np.ndarray]:
        """As `_forward`, for short tracks of equal length that lie end to end in `series`."""
        count, steps = len(numbers), len(series.rows) // max(1, len(numbers))
        moves, rows = series.moves.reshape(count, steps), series.rows.reshape(count, steps)
        beliefs, scores = self._results(starts, count, steps)
        size = max(1, self._steps_per_call // max(1, steps))
        for first in range(0, count, size):
            part = slice(first, first + size)
            if (failed := self._filter(moves[part], series.table, rows[part], beliefs[part], scores[part])) >= 0:
                error = series.impossible(first * steps + failed)
                error.step = failed % steps
                raise on_track(error, numbers[first + failed // steps])
        if series.shifts is not None:
            scores += series.shifts.reshape(count, steps)
        return beliefs, scores

    @cached_property
    def _back(self) -> kernels.Moves:
        return kernels.Moves.of([matrix.T for matrix in self.model.transitions])

    def _backward(self, series: IndexedSeries, beliefs: np.ndarray, counts: np.ndarray) -> None:
        scratch = np.ones((3, self._room))
        for part in self._parts("Smoothing", len(series.rows), backwards=True):
            arguments = series.moves[part], series.table, series.rows[part], beliefs[part]
            kernels.backward(self._back, *arguments, counts, scratch)

    def _as_run(self, beliefs: np.ndarray, scores: np.ndarray, final: Any) -> Run:
        return Run(Step(log_likelihood=scores), final, probs=unpack(beliefs[..., 1:, :]), names=self._labels)
