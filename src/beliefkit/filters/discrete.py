"""The exact Bayes filter over finitely many states."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from beliefkit.beliefs.categorical import Categorical, unpack, unpack_logs
from beliefkit.beliefs.names import plain
from beliefkit.beliefs.stack import Stack
from beliefkit.beliefs.step import Step
from beliefkit.errors import ImpossibleObservation, ModelError
from beliefkit.filters import discrete_kernels as kernels
from beliefkit.filters.base import Filter
from beliefkit.filters.discrete_series import NO_MOVE, Series, packed_table, whole_table
from beliefkit.filters.run import Run
from beliefkit.models.discrete import DiscreteModel
from beliefkit.progress import progress

_WORK_PER_CALL = 10_000_000  # Table entries. At worst each costs an exponential, so Ctrl-C waits about 0.2 s.


class DiscreteFilter(Filter):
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
        self._room = len(model.states) + kernels.LANES

    def __reduce__(self) -> Any:
        return type(self), (self.model,)

    @property
    def compiled(self) -> bool:
        return self.model._function is None

    def predict(self, belief: Any, action: Any = None, **inputs: Any) -> Any:
        return self._step("predict", belief, None, action, inputs)

    def correct(self, belief: Any, observation: Any, action: Any = None, **inputs: Any) -> Any:
        return self._step("correct", belief, observation, action, inputs)

    def update(self, belief: Any, observation: Any, action: Any = None, **inputs: Any) -> Any:
        return self._step("update", belief, observation, action, inputs)

    def _step(self, verb: str, belief: Any, observation: Any, action: Any, inputs: dict[str, Any]) -> Any:
        if isinstance(belief, Stack):
            return self._step_stack(verb, belief, observation, action, inputs)
        model = self.model
        start = model.belief(belief)._packed.copy()
        move = NO_MOVE if verb == "correct" else model.action_index(action)
        logs = model.log_likelihoods(observation, action, **inputs)
        table, shifts = packed_table(np.empty((0, len(start))) if logs is None else logs[None])
        out, score, row = np.empty((1, len(start))), np.empty(1), np.array([len(shifts)])
        if not kernels.forward(self._moves, np.array([move]), table, row, start, out, score, np.empty(self._room)):
            raise ImpossibleObservation(plain(observation), plain(action))
        return Categorical._of(out[0], model.state_names, np.nan if verb == "predict" else score[0] + shifts.sum())

    def run(self, belief: Any, observations: Any, action: Any = None, predict_first: bool = True, **inputs: Any) -> Run:
        series = self._series(observations, action, predict_first, inputs)
        return self._as_run(*self._forward(belief, series))

    def smooth(
        self, belief: Any, observations: Any, action: Any = None, predict_first: bool = True, **inputs: Any
    ) -> Run:
        series = self._series(observations, action, predict_first, inputs)
        beliefs, scores, final = self._forward(belief, series)
        self._backward(series, beliefs, np.empty(0))
        return self._as_run(beliefs, scores, final)

    def most_likely_path(
        self, belief: Any, observations: Any, action: Any = None, predict_first: bool = True, **inputs: Any
    ) -> np.ndarray:
        """The most probable sequence of states, one for each observation (Viterbi); names if the model has them."""
        series = self._series(observations, action, predict_first, inputs)
        steps, moves = len(series.rows), series.moves.copy()
        if steps and predict_first:  # The state before the first step is no part of the path, so it is summed out.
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

    def _series(self, observations: Any, action: Any, predict_first: bool, inputs: dict[str, Any]) -> Series:
        return Series.checked(self.model, self._table, observations, action, predict_first, inputs)

    def _parts(self, label: str, steps: int, backwards: bool = False) -> Iterator[slice]:
        size = 1 + _WORK_PER_CALL // (len(self._moves.values) // len(self.model.transitions) + self._room)
        if steps <= size:
            yield slice(0, steps)
            return
        with progress(label, steps) as report:
            for count, start in enumerate(range(0, steps, size)[:: -1 if backwards else 1]):
                report(count * size)
                yield slice(start, min(start + size, steps))

    def _forward(self, belief: Any, series: Series) -> tuple[np.ndarray, np.ndarray, Categorical]:
        """The packed beliefs, the start's first; each step's log-likelihood; and the last belief."""
        belief, steps = self.model.belief(belief), len(series.rows)
        beliefs, scores, scratch = np.empty((steps + 1, len(belief))), np.empty(steps), np.empty(self._room)
        beliefs[0] = belief._packed
        for part in self._parts("Filtering", steps):
            arguments = series.moves[part], series.table, series.rows[part], beliefs[part.start], beliefs[1:][part]
            done = part.start + kernels.forward(self._moves, *arguments, scores[part], scratch)
            if done < part.stop:
                raise series.impossible(done)
        if series.shifts is not None:
            scores += series.shifts
        return beliefs, scores, Categorical._of(beliefs[-1], belief._names, scores[-1]) if steps else belief

    @cached_property
    def _back(self) -> kernels.Moves:
        return kernels.Moves.of([matrix.T for matrix in self.model.transitions])

    def _backward(self, series: Series, beliefs: np.ndarray, counts: np.ndarray) -> None:
        scratch = np.ones((3, self._room))
        for part in self._parts("Smoothing", len(series.rows), backwards=True):
            arguments = series.moves[part], series.table, series.rows[part], beliefs[part]
            kernels.backward(self._back, *arguments, counts, scratch)

    def _as_run(self, beliefs: np.ndarray, scores: np.ndarray, final: Categorical) -> Run:
        names = self.model.states if self.model.state_names.named else None
        return Run(Step(log_likelihood=scores), final, probs=unpack(beliefs[1:]), names=names)
