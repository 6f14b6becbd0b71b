"""Maximum likelihood over the parameters of any model."""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from beliefkit.beliefs.stack import Stack
from beliefkit.errors import ImpossibleObservation, ModelError, expecting_lost_tracks, warn
from beliefkit.filters.base import Filter
from beliefkit.filters.choose import choose_filter
from beliefkit.filters.run import Run
from beliefkit.filters.tracks import Tracks
from beliefkit.learning.bhhh import Objective, Optimum, Point
from beliefkit.learning.checking import wild_readings
from beliefkit.learning.parameters import Free, Parameter
from beliefkit.learning.response_surface import maximise_noisy
from beliefkit.learning.restarts import maximise_with_restarts
from beliefkit.models.model import Model
from beliefkit.models.series import is_scalar
from beliefkit.progress import progress

Build = Callable[..., tuple[Any, ...]]
Start = Mapping[str, Free | ArrayLike]

_MAX_PARAMETERS = 100
_MAX_TERMS = 1 << 16
_NOISE_SEEDS = 4
_SUSPECT = 36.0  # With no NIS above this, no one reading has much sway.
_MAX_FOR_SECOND_TRY = 6  # Free numbers. A response surface needs points in the square of their count.


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """The result of `fit`. Its `str` is a table of the parameters.

    Attributes:
        parameters: The best values found, by name.
        standard_errors: From the curvature at the maximum, shaped like the values. NaN for a value at its bound or
            where no maximum was found, and infinite for one that the data do not determine.
        log_likelihood: At `parameters`.
        converged: Whether `parameters` is confirmed as a maximum, which may be a local one, that determines them all.
        message: Why it did not converge, which parameters are at a bound, and whether outliers sway them.
        tracker: The filter at `parameters`, with its `model`.
        belief: The start belief at `parameters`.
        evaluations: How many times the model was built and run.
    """

    parameters: dict[str, Any]
    standard_errors: dict[str, Any]
    log_likelihood: float
    converged: bool
    message: str
    tracker: Filter
    belief: Any
    evaluations: int

    @property
    def model(self) -> Any:
        return self.tracker.model

    def __repr__(self) -> str:
        rows = []
        for name, value in self.parameters.items():
            for index, number in np.ndenumerate(value):
                label = f"{name}{list(index)}" if index else name
                rows.append((label, number, np.asarray(self.standard_errors[name])[index]))
        width = max(len(name) for name, _, _ in rows)
        lines = [f"{name:{width}}  {number:12.6g} +/- {error:.2g}" for name, number, error in rows]
        lines = [line.removesuffix(" +/- nan") for line in lines]  # The message says why there is none.
        return "\n".join([*lines, f"log-likelihood {self.log_likelihood:.4f}; {self.message}"])


def fit(
    build: Build,
    start: Start,
    observations: Any,
    action: Any = None,
    predict_first: bool = True,
    **inputs: Any,
) -> Fit:
    """The parameters that make `observations` most likely. The arguments after `start` are those of `run`.

    `build(**parameters)` returns a model, or a filter over one, and the start belief. `start` gives each parameter's
    first value: a positive number or array, which stays positive, or a `Parameter`, `Probabilities` or `Covariance`.
    A filter that draws is given the same random numbers at every evaluation. `build` may also return a dict of inputs
    for `run`: a model that takes its parameters as inputs can be the same each time, and is then traced only once.
    """

    def run_of(tracker: Filter, belief: Any, built: Mapping[str, Any]) -> Run:
        return tracker.run(belief, observations, action, predict_first, **inputs, **built)

    problem = _Problem(build, start, lambda *built: run_of(*built).steps.log_likelihood.copy())
    best = problem.fit()
    if best.tracker.rng is not None or not isinstance(best.model, Model) or best.model.is_gated:
        return best
    with expecting_lost_tracks():
        run = run_of(best.tracker, best.belief, problem.best_inputs)
    wild = wild_readings(run, inputs.get("sensor")) if np.any(run.steps.get("nis", 0.0) > _SUSPECT) else None
    if wild is None or not wild.any():
        return best
    fault = f"the noise is inflated by outliers, first at step {wild.argmax()} ({wild.sum()} in all)"
    warn(fault := f"{fault}. Give the sensor a gate, and fit again", RuntimeWarning)
    return replace(best, message=f"{best.message}; {fault}")


def fit_many(
    build: Build,
    start: Start,
    observations: Any,
    action: Any = None,
    predict_first: bool = True,
    **inputs: Any,
) -> Fit:
    """As `fit`, for several independent series at once. The arguments after `start` are those of `run_many`."""
    return _Problem(build, start, TracksByLength(observations, predict_first, action=action, **inputs).terms).fit()


class TracksByLength:
    """The arguments of `run_many` in groups of equal length, since one run would pad every track to the longest."""

    def __init__(self, observations: Any, predict_first: bool, executor: Executor | None = None, **inputs: Any) -> None:
        self._tracks, self._executor = Tracks.checked(None, observations, inputs, predict_first), executor
        arguments = {"observations": self._tracks.observations, **self._tracks.inputs}
        by_length = defaultdict(list)
        for number, series in enumerate(self._tracks.observations):
            # An executor needs many tracks at once, so lengths within a factor of 2 then go together.
            by_length[len(series) if executor is None else len(series).bit_length()].append(number)
        self._groups = [
            (numbers, {name: _picked(value, numbers) for name, value in arguments.items()})
            for numbers in by_length.values()
        ]

    def terms(self, tracker: Filter, belief: Any, built: Mapping[str, Any] = MappingProxyType({})) -> np.ndarray:
        """The log-likelihood of every step of every track, in one vector. `built` are inputs that all tracks share."""
        tracks, terms = replace(self._tracks, belief=belief), []
        if uneven := [name for name, value in built.items() if not is_scalar(value)]:
            raise ModelError(f"build: its input {uneven[0]} must be a single number, which every track gets")
        one_each = isinstance(belief, list | tuple | Stack)
        if one_each and len(belief) != len(tracks.numbers):
            raise ModelError(f"belief: has {len(belief)} entries for {len(tracks.numbers)} tracks")

        def alone(_: int, *series: Any, **keywords: Any) -> np.ndarray:
            return tracker.run(*series, **dict(keywords, **built)).steps.log_likelihood.copy()

        for numbers, arguments in self._groups:
            if len(numbers) == 1:
                terms += tracks.part(slice(numbers[0], numbers[0] + 1)).each(alone)
                continue
            start = [belief[number] for number in numbers] if one_each else belief
            try:
                run = tracker.run_many(
                    start, predict_first=tracks.predict_first, executor=self._executor, **arguments, **built
                )
            except (ModelError, ImpossibleObservation):
                if len(self._groups) > 1:  # Name the track by its place among them all, and not in its group.
                    tracks.each(alone)
                raise
            terms.append(run.steps.log_likelihood.ravel())
        return np.concatenate(terms)


def _picked(value: Any, numbers: list[int]) -> Any:
    """Some tracks' entries of an argument of `run_many`. Like arrays are stacked, which a filter reads far faster."""
    if is_scalar(value) or len(numbers) == len(value):
        return value
    entries = [value[number] for number in numbers]
    arrays = all(type(entry) is np.ndarray for entry in entries)
    return np.stack(entries) if arrays and len({(entry.shape, entry.dtype) for entry in entries}) == 1 else entries


def _free(name: str, value: Free | ArrayLike) -> Free:
    try:
        return value if isinstance(value, Free) else Parameter(value, low=0)
    except ModelError:
        raise ModelError(
            f"start[{name!r}]: expected positive numbers, not {value!r}. Wrap a value of either sign in "
            "bk.Parameter, a matrix in bk.Covariance and rows that sum to 1 in bk.Probabilities"
        ) from None


class _Problem:
    """The likelihood as a function of one vector of free coordinates."""

    def __init__(self, build: Build, start: Start, run: Callable[..., np.ndarray]) -> None:
        if not isinstance(start, Mapping):
            raise ModelError("start: expected a mapping from each parameter's name to its first value")
        if not callable(build):
            raise ModelError(f"build: expected a function from the parameters to (model, belief), not {build!r:.40}")
        self.build, self.run = build, run
        self.free = {name: _free(name, value) for name, value in start.items()}
        edges = np.cumsum([0, *(len(free.start) for free in self.free.values())])
        if not 0 < edges[-1] <= _MAX_PARAMETERS:
            raise ModelError(f"start: has {edges[-1]} free numbers. A fit takes 1 to {_MAX_PARAMETERS}")
        self.places = dict(zip(self.free, map(slice, edges, edges[1:]), strict=False))
        self.rng: np.random.Generator | None = None
        self.evaluations = 0
        self.best_inputs: Mapping[str, Any] = {}
        self.report: Callable[[float], None] = lambda done: None

    def _values(self, z: np.ndarray) -> dict[str, float | np.ndarray]:
        return {name: free.at(z[self.places[name]]) for name, free in self.free.items()}

    def _built(self, z: np.ndarray, seed: int | None = None) -> tuple[Filter, Any, Mapping[str, Any]]:
        """The filter, the start belief and any inputs, at these parameters."""
        match self.build(**self._values(z)):
            case [tracker, belief]:
                inputs: Mapping[str, Any] = {}
            case [tracker, belief, Mapping() as given]:
                inputs = given
            case other:
                found = type(other).__name__
                raise ModelError(f"build: must return (model, belief) or (filter, belief), not a {found}")
        if not isinstance(tracker, Filter):
            tracker = choose_filter(tracker, belief[0] if isinstance(belief, list | tuple) else belief)
        if tracker.rng is not None:
            self.rng = self.rng or copy.deepcopy(tracker.rng)
            tracker = tracker.with_rng(copy.deepcopy(self.rng) if seed is None else np.random.default_rng(seed))
        return tracker, belief, inputs

    def _terms(self, z: np.ndarray, seed: int | None = None) -> np.ndarray:
        self.evaluations += 1
        self.report(self.evaluations)
        terms = self.run(*self._built(z, seed))
        if len(terms) > _MAX_TERMS:  # Sums over blocks of steps give the same information in less memory.
            return np.add.reduceat(terms, np.arange(0, len(terms), len(terms) // _MAX_TERMS + 1))
        return terms

    def _terms_if_valid(self, z: np.ndarray, seed: int | None = None) -> np.ndarray | None:
        try:
            return self._terms(z, seed)
        except (ValueError, ArithmeticError):
            return None

    def _noise(self, z: np.ndarray) -> float:
        """The standard deviation of the log-likelihood over random seeds."""
        draws = [self._terms_if_valid(z, seed) for seed in range(_NOISE_SEEDS)]
        totals = [terms.sum() for terms in draws if terms is not None]
        return float(np.std(totals, ddof=1)) if len(totals) > 1 else 0.0

    def fit(self) -> Fit:
        parts = [(free.start, free.bounded, free.logits, free.scales) for free in self.free.values()]
        z, bounded, logits, scales = map(np.concatenate, zip(*parts, strict=True))
        objective = Objective(self._terms_if_valid, bounded)
        # Poor trial values are bound to overflow, and to lose the track.
        with progress("Fitting") as report, np.errstate(all="ignore"), expecting_lost_tracks():
            self.report = report
            terms = self._terms(z)  # A fault at the start is the caller's to see.
            here = Point(z, terms, float(terms.sum()))
            if np.isnan(here.value):
                raise ModelError("build: its filter gives no log-likelihood. Put one in the `step` of its beliefs")
            if not np.isfinite(here.value):
                raise ModelError("start: the log-likelihood is not finite there. Start with more noise")
            if not terms.any():
                raise ModelError("observations: there is no reading to fit to")
            if scales.any():  # Data in other units need every variance scaled alike.
                here = objective.bracket(here, 1.5 * scales)
            if self.rng is not None:
                return self._result(maximise_noisy(objective, here, self._noise))
            optimum = maximise_with_restarts(objective, here, logits)
            if optimum.failure and len(z) <= _MAX_FOR_SECOND_TRY:  # A gate makes the likelihood jump too.
                second = maximise_noisy(objective, optimum.point)
                if np.isfinite(second.cov).all() or second.point.value > optimum.point.value + 1:
                    optimum = second
            return self._result(optimum)

    def _result(self, optimum: Optimum) -> Fit:
        z = optimum.point.z
        errors = {name: self._errors(name, optimum) for name in self.free}
        vague = [name for name, error in errors.items() if np.isinf(error).any()]
        bound = [name for name, place in self.places.items() if optimum.at_bound[place].any()]
        failure = optimum.failure or (f"the data do not determine {', '.join(vague)}" if vague else "")
        message = f"not converged: {failure}" if failure else "converged"
        if bound:
            message += f"; at a bound: {', '.join(bound)}"
        tracker, belief, self.best_inputs = self._built(z)
        return Fit(
            self._values(z), errors, optimum.point.value, not failure, message, tracker, belief, self.evaluations
        )

    def _errors(self, name: str, optimum: Optimum) -> float | np.ndarray:
        """Standard errors by the delta method."""
        free, place = self.free[name], self.places[name]
        z = optimum.point.z[place]
        steps = 1e-5 * np.where(free.bounded, 1, np.abs(z) + 1)
        jacobian = np.zeros((*np.shape(free.at(z)), len(z)))
        for axis, move in enumerate(np.diag(steps)):
            jacobian[..., axis] = (free.at(z + move) - free.at(z - move)) / (2 * steps[axis])
        size = np.abs(jacobian).max(axis=-1, initial=0, keepdims=True)  # Squares of tiny values would underflow.
        unit = jacobian / np.where(size > 0, size, 1)
        errors = size[..., 0] * np.sqrt(np.sum(unit @ optimum.cov[place, place] * unit, axis=-1))
        errors = np.where((np.abs(unit[..., optimum.at_bound[place]]) > 0.5).any(axis=-1), np.nan, errors)
        vague = (np.abs(jacobian[..., optimum.undetermined[place]]) > free.resolution).any(axis=-1)
        errors = np.where(vague, np.inf, errors)
        return errors if errors.ndim else float(errors)
