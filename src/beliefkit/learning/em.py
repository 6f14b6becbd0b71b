"""Expectation-maximisation (Baum-Welch) for a discrete model's tables."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.categorical import unpack
from beliefkit.beliefs.names import MISSING
from beliefkit.errors import ImpossibleObservation, ModelError
from beliefkit.filters.discrete.filter import DiscreteFilter
from beliefkit.filters.discrete.series import IndexedSeries, table_rows
from beliefkit.filters.tracks import Tracks, on_track
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.discrete.tables import is_sparse
from beliefkit.progress import progress

PARTS = ("transition", "observation", "start")
_RANDOM_STARTS, _SHORT_RUN = 8, 20
_UNREACHED = 1e-300  # An expected count.
_ALIKE = 0.01  # The distance between two states' distributions of observations.


@dataclass(frozen=True, eq=False)
class TableFit:
    """The result of `fit_tables`.

    Attributes:
        model: The model with the fitted tables and start belief.
        log_likelihood: Of all the observations, under `model`.
        converged: Whether the gain still to come, judged by how the gains shrink, is within the tolerance.
            The maximum may be a local one.
        history: The log-likelihood of the given model, and then the best so far after each iteration.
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

    def checked(_: int, start: object, readings: Any, action: Any, predict_first: bool, **inputs: Any) -> IndexedSeries:
        return tracker._series(readings, action, predict_first, inputs)

    tracks = Tracks.checked(model.start, observations, {"action": action, **inputs}, predict_first)
    return _Learner(tracker, tracks.each(checked), learn).fit(iterations, tolerance)


class _Learner:
    def __init__(self, tracker: DiscreteFilter, series: Sequence[IndexedSeries], learn: Collection[str] | None) -> None:
        self.tracker, self.series, model = tracker, series, tracker.model
        possible = set(PARTS) if model.observation_tables else {"transition", "start"}
        named = [learn] if isinstance(learn, str) else learn
        self.learn = possible if named is None else set(named)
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
        iterations, first = checks.whole("iterations", iterations), self.tracker.model
        tolerance = checks.between("tolerance", tolerance, 0, math.inf)
        best = self._iterate(iterations, tolerance)
        if not best.converged or not (_has_alike_states(first) or _has_alike_states(best.model)):
            return best
        # EM keeps alike states alike, so it can settle on a saddle. Go on from the best of several short runs from
        # random tables (Biernacki, Celeux and Govaert, 2003).
        rng, trials = np.random.default_rng(0), []
        for _ in range(_RANDOM_STARTS):
            self._adopt(first)
            self._adopt(first.replace(**self._improve(scramble=rng)[1]))
            trials.append(self._iterate(_SHORT_RUN, tolerance))
        self._adopt(max(trials, key=lambda trial: trial.log_likelihood).model)
        other = self._iterate(max(0, iterations - len(best.history)), tolerance)
        if other.log_likelihood < best.log_likelihood + 10 * tolerance:
            return best
        return replace(other, history=np.append(best.history, np.maximum(other.history, best.log_likelihood)))

    def _iterate(self, iterations: int, tolerance: float) -> TableFit:
        history: list[float] = []
        with progress("Fitting", iterations) as report:
            while True:
                model, (log_likelihood, changes) = self.tracker.model, self._improve()
                history.append(log_likelihood)
                improved = model.replace(**changes)
                converged = _settled(history, tolerance) and not _still_growing(model, improved)
                if converged or len(history) > iterations:
                    return TableFit(model, log_likelihood, converged, np.array(history))
                self._adopt(improved)
                report(len(history))

    def _adopt(self, model: DiscreteModel) -> None:
        self.tracker = DiscreteFilter(model)
        if "observation" in self.learn:
            table, rows = table_rows(model, self.tracker._table, self.actions, self.columns)
            parts = zip(self.series, np.split(rows, self.ends), strict=True)
            self.series = [replace(one, table=table, rows=own) for one, own in parts]

    def _improve(self, scramble: np.random.Generator | None = None) -> tuple[float, dict[str, Any]]:
        """The present model's log-likelihood, and the tables that its expected counts, or random ones, give."""

        def used(counts: np.ndarray) -> np.ndarray:
            return counts if scramble is None else (counts > _UNREACHED) * scramble.exponential(size=counts.shape)

        tracker, model, size = self.tracker, self.tracker.model, len(self.tracker.model.states)
        back = tracker._back
        counts = np.zeros(len(back.values) if "transition" in self.learn else 0)
        log_likelihood, smoothed = 0.0, []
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
            starts = used(np.sum([beliefs[0] for beliefs in smoothed], axis=0))
            changes["start"] = starts / starts.sum()
        if "transition" in self.learn:
            from scipy.sparse import csr_array

            entries: Any = used(counts), back.sources.astype(np.int64), back.starts.astype(np.int64)
            stacked = csr_array(entries, (len(model.transitions) * size, size))
            stacked = stacked if any(map(is_sparse, model.transitions)) else stacked.toarray()
            tables = [stacked[first : first + size] for first in range(0, stacked.shape[0], size)]
            changes["transition"] = _refitted(model.transition, tables)
        if "observation" in self.learn:
            emissions = used(self.tally @ np.concatenate([beliefs[1:] for beliefs in smoothed]))
            tables = [part.T for part in np.split(emissions, len(model.transitions))]
            changes["observation"] = _refitted(model.observation, tables)
        return log_likelihood, changes


def _refitted(old: Any, counts: Sequence[Any]) -> Any:
    """A matrix, or a mapping of them, like `old` but with rows in proportion to each action's `counts`."""
    if isinstance(old, dict):
        return {action: _refitted(old[action], [own]) for action, own in zip(old, counts, strict=True)}
    total = sum(counts[1:], counts[0])
    sums = total.sum(axis=1)[:, None]
    unreached = sums < _UNREACHED
    new = total * (~unreached / (sums + unreached)) + old * unreached
    return type(old)(new) if is_sparse(old) else np.asarray(new.toarray() if is_sparse(new) else new)


def _has_alike_states(model: DiscreteModel) -> bool:
    """Whether two states give nearly the same distribution of observations, now and for some steps ahead."""
    from scipy.spatial import KDTree

    if not model.observation_tables:
        return False
    projection = np.random.default_rng(0).normal(size=(len(model.observations), 3))  # Keeps a wide table's distances.
    ahead = [np.hstack([table @ projection for table in model.observation_tables])]
    for transition in islice(cycle(model.transitions), max(4, len(model.transitions))):
        ahead.append(transition @ ahead[-1])
    rows = np.hstack(ahead)
    distances, _ = KDTree(rows).query(rows, k=2, p=np.inf, distance_upper_bound=_ALIKE)
    return bool(np.isfinite(distances[:, 1]).any())


def _still_growing(old: DiscreteModel, new: DiscreteModel) -> bool:
    """Whether a probability grew by over 1%: one near 0 can grow for a long time before the gains show it."""
    before, after = ([*model.transitions, *model.observation_tables, model.start.probs] for model in (old, new))
    return any((grown - 1.01 * table).max() > 0 for table, grown in zip(before, after, strict=True))


def _settled(history: Sequence[float], tolerance: float) -> bool:
    """Whether gains that go on shrinking at the latest rate (Aitken's estimate) add up to less than `tolerance`."""
    if len(history) < 4:
        return False
    gains = np.diff(history[-4:])
    if gains[-1] <= 1e-14 * abs(history[-1]):
        return True
    return all(0 < new < old and new / (1 - new / old) < tolerance for old, new in zip(gains, gains[1:], strict=False))
