"""Expectation-maximisation (Baum-Welch) for a discrete model's tables."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.categorical import unpack
from beliefkit.beliefs.names import MISSING
from beliefkit.errors import ImpossibleObservation, ModelError
from beliefkit.filters.discrete import DiscreteFilter
from beliefkit.filters.discrete_series import table_rows
from beliefkit.filters.tracks import Tracks, on_track
from beliefkit.models.discrete import DiscreteModel
from beliefkit.models.tables import is_sparse
from beliefkit.progress import progress

PARTS = ("transition", "observation", "start")


@dataclass(frozen=True, eq=False)
class TableFit:
    """The result of `fit_tables`.

    Attributes:
        model: The model with the fitted tables and start belief.
        log_likelihood: Of all the observations, under `model`.
        converged: Whether the gain still to come, judged by how the gains shrink, is within the tolerance.
            EM can settle on a local maximum or a saddle, so try several starts.
        history: The log-likelihood of the given model, and then after each iteration.
    """

    model: DiscreteModel
    log_likelihood: float
    converged: bool
    history: np.ndarray = field(repr=False)


def fit_tables(
    model: DiscreteModel,
    observations: Any,
    action: Any = None,
    predict_first: bool = True,
    learn: Collection[str] | None = None,
    iterations: int = 1000,
    tolerance: float = 1e-4,
    **inputs: Any,
) -> TableFit:
    """Improve `model`'s tables until they make `observations` most likely. The series is given as to `run`.

    Args:
        learn: Which of "transition", "observation" and "start" may change. By default all that are tables.
        iterations: The most to take.
        tolerance: The gain in log-likelihood that is not worth waiting for.

    Zeros stay zero, a matrix that the actions share stays shared, and a row that the data never reach is kept.
    """
    tracker = DiscreteFilter(model)
    series = tracker._series(observations, action, predict_first, inputs)
    return _Learner(tracker, [series], learn).fit(iterations, tolerance)


def fit_tables_many(
    model: DiscreteModel,
    observations: Any,
    action: Any = None,
    predict_first: bool = True,
    learn: Collection[str] | None = None,
    iterations: int = 1000,
    tolerance: float = 1e-4,
    **inputs: Any,
) -> TableFit:
    """As `fit_tables`, for independent series that all begin at `model.start`, given as to `run_many`."""
    tracker = DiscreteFilter(model)

    def checked(_: int, start: Any, readings: Any, action: Any, predict_first: bool, **inputs: Any) -> Any:
        return tracker._series(readings, action, predict_first, inputs)

    tracks = Tracks.checked(model.start, observations, {"action": action, **inputs}, predict_first)
    return _Learner(tracker, tracks.each(checked), learn).fit(iterations, tolerance)


class _Learner:
    def __init__(self, tracker: DiscreteFilter, series: Sequence[Any], learn: Collection[str] | None) -> None:
        self.tracker, self.series, model = tracker, series, tracker.model
        possible = set(PARTS) if model.observation_tables else {"transition", "start"}
        self.learn = possible if learn is None else {learn} if isinstance(learn, str) else set(learn)
        if not self.learn or not self.learn <= possible:
            hint = "" if model.observation_tables else ". To fit an observation function's parameters, use fit"
            raise ModelError(f"learn: expected some of {sorted(possible)}, not {learn!r}{hint}")
        if not any(one.rows.any() for one in series):
            raise ModelError("observations: nothing was observed, so there is nothing to fit")
        if "observation" in self.learn:
            from scipy.sparse import csr_array

            if tracker._table is None:
                raise ModelError("learn: the observation table is too large to fit. Leave it out of learn")
            self.actions = np.concatenate([one.actions for one in series])
            self.columns = np.concatenate([model.observation_names.indices(one.readings) for one in series])
            seen, kinds = np.flatnonzero(self.columns != MISSING), len(model.observations)
            cells = self.actions[seen] * kinds + self.columns[seen], seen
            self.tally = csr_array((np.ones(len(seen)), cells), (len(model.transitions) * kinds, len(self.columns)))
            self.ends = np.cumsum([len(one.rows) for one in series])[:-1]

    def fit(self, iterations: int, tolerance: float) -> TableFit:
        iterations, history = checks.whole("iterations", iterations), list[float]()
        tolerance = checks.between("tolerance", tolerance, 0, math.inf)
        with progress("Fitting", iterations) as report:
            while True:
                log_likelihood, changes = self._improve()
                history.append(log_likelihood)
                converged = _settled(history, tolerance)
                if converged or len(history) > iterations:
                    return TableFit(self.tracker.model, log_likelihood, converged, np.array(history))
                self._adopt(self.tracker.model.replace(**changes))
                report(len(history))

    def _adopt(self, model: DiscreteModel) -> None:
        self.tracker = DiscreteFilter(model)
        if "observation" in self.learn:
            table, rows = table_rows(model, self.tracker._table, self.actions, self.columns)
            parts = zip(self.series, np.split(rows, self.ends), strict=True)
            self.series = [replace(one, table=table, rows=own) for one, own in parts]

    def _improve(self) -> tuple[float, dict[str, Any]]:
        """The present model's log-likelihood, and the tables that its expected counts give."""
        tracker, model, size = self.tracker, self.tracker.model, len(self.tracker.model.states)
        back = tracker._back
        counts, log_likelihood, smoothed = np.zeros(len(back.values) * ("transition" in self.learn)), 0.0, []
        for number, series in enumerate(self.series):
            try:
                beliefs, scores, _ = tracker._forward(model.start, series)
            except ImpossibleObservation as error:
                raise (on_track(error, number) if len(self.series) > 1 else error) from None
            tracker._backward(series, beliefs, counts)
            log_likelihood += float(scores.sum())
            smoothed.append(unpack(beliefs))
        changes: dict[str, Any] = {}
        if "start" in self.learn:
            changes["start"] = np.mean([beliefs[0] for beliefs in smoothed], axis=0)
        if "transition" in self.learn:
            from scipy.sparse import csr_array

            entries: Any = counts, back.sources.astype(np.int64), back.starts.astype(np.int64)
            stacked = csr_array(entries, (len(model.transitions) * size, size))
            stacked = stacked if any(map(is_sparse, model.transitions)) else stacked.toarray()
            tables = [stacked[first : first + size] for first in range(0, stacked.shape[0], size)]
            changes["transition"] = _refitted(model.transition, tables)
        if "observation" in self.learn:
            sightings = self.tally @ np.concatenate([beliefs[1:] for beliefs in smoothed])
            tables = [part.T for part in np.split(sightings, len(model.transitions))]
            changes["observation"] = _refitted(model.observation, tables)
        return log_likelihood, changes


def _refitted(old: Any, counts: Sequence[Any]) -> Any:
    """A matrix, or a mapping of them, like `old` but with rows in proportion to each action's `counts`."""
    if isinstance(old, dict):
        return {action: _refitted(old[action], [own]) for action, own in zip(old, counts, strict=True)}
    total = sum(counts[1:], counts[0])
    sums = total.sum(axis=1)[:, None]
    unreached = sums < 1e-300
    new = total * (~unreached / (sums + unreached)) + old * unreached
    return type(old)(new) if is_sparse(old) else np.asarray(new.toarray() if is_sparse(new) else new)


def _settled(history: Sequence[float], tolerance: float) -> bool:
    """Whether gains that go on shrinking at the latest rate (Aitken's estimate) add up to less than `tolerance`."""
    if len(history) < 4:
        return False
    gains = np.diff(history[-4:])
    if gains[-1] <= 1e-14 * abs(history[-1]):
        return True
    return all(0 < new < old and new / (1 - new / old) < tolerance for old, new in zip(gains, gains[1:], strict=False))
