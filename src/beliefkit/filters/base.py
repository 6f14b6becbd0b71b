"""The verbs that every filter shares, and the driver that gives them to any subclass."""

import copy
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, cast

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.base import Belief, BeliefT
from beliefkit.beliefs.stack import Stack
from beliefkit.beliefs.step import Step
from beliefkit.errors import ImpossibleObservation, LostTrackWarning, ModelError, expecting_lost_tracks, warn
from beliefkit.filters.recording import Recorder
from beliefkit.filters.run import Run
from beliefkit.filters.tracks import Tracks, join_runs, spread_over
from beliefkit.models.compiled.binding import would_compile
from beliefkit.models.model import Model
from beliefkit.models.series import at_step, each_step, is_blank
from beliefkit.progress import progress

if TYPE_CHECKING:
    from concurrent.futures import Executor

_latest: ContextVar[list[Any] | None] = ContextVar("latest", default=None)  # The last belief of the verb in progress.


def _where(marks: np.ndarray | None, field: str) -> str:
    if marks is None:
        return "at this step"
    *track, step = map(int, np.unravel_index(marks.argmax(), marks.shape))
    tracks = "".join(f" of track {n}" for n in track)
    return f"at step {step}{tracks} ({np.count_nonzero(marks)} in all; see steps.{field})"


def warn_lost(lost: np.ndarray | None) -> None:
    """Warn of the steps that are marked, or, given None, of this one step."""
    if lost is None or np.count_nonzero(lost):
        cause = "the state may be lost, or the noise set too low"
        warn(f"the belief does not explain the readings {_where(lost, 'lost')}: {cause}", LostTrackWarning)


def warn_depleted(depleted: np.ndarray | None, cure: str) -> None:
    """The same, for a cloud that is worth too few particles."""
    if depleted is None or depleted.any():
        problem = "too few independent particles are left to trust its mean and spread"
        warn(f"the cloud is depleted {_where(depleted, 'depleted')}: {problem}. {cure}", LostTrackWarning)


def remembered(verb: Callable[[Any], BeliefT], belief: Any) -> BeliefT:
    """`verb(belief)`, where both beliefs keep what the gates remember, though a subclass may have made them afresh."""
    latest = _latest.get()
    if latest is None:
        token = _latest.set([belief])
        try:
            return remembered(verb, belief)
        finally:
            _latest.reset(token)
    result = verb(latest[0].succeeded_by(belief) if isinstance(latest[0], Belief) else belief)
    latest[0] = result = latest[0].succeeded_by(result) if isinstance(latest[0], Belief) else result
    return result


def _remembering(verb: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(verb)
    def wrapped(self: "Filter", belief: Any, *args: Any, **inputs: Any) -> Any:
        return remembered(lambda belief: verb(self, belief, *args, **inputs), belief)

    return wrapped


class Filter(ABC, Generic[BeliefT]):
    """Moves a belief through actions and observations. Beliefs are values, so a filter holds none.

    A subclass gives `predict` and `correct`, and gets the other verbs. `class Mine(bk.Filter, kind="mine")` also lets
    `--filter` name it.

    Attributes:
        model: The `Model` or `DiscreteModel`.
        rng: The `numpy.random.Generator` behind all its draws, or None for a filter that makes none.
    """

    kinds: ClassVar[dict[str, type["Filter"]]] = {}
    model: Any = None
    rng: "np.random.Generator | None" = None
    _cure = "Use more particles, give what never changes a little noise, or use a Gaussian filter"  # For depletion.

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            Filter.kinds[kind] = cls
        for name in ("predict", "correct"):
            if inspect.isfunction(verb := vars(cls).get(name)) and not cls.__module__.endswith("filters.fused"):
                setattr(cls, name, _remembering(verb))

    def __init__(self, model: Any = None) -> None:
        self.model = model

    @property
    def compiled(self) -> bool:
        """Whether the model runs natively, with no call back into Python."""
        if isinstance(self.model, Model):
            return would_compile(self.model)
        return self.model is not None and not callable(self.model.observation)

    def with_rng(self, rng: "np.random.Generator") -> Self:
        """The same filter, drawing from another generator if it draws at all."""
        if self.rng is None:
            return self
        twin = copy.copy(self)
        twin.rng = rng
        return twin

    @abstractmethod
    def predict(self, belief: BeliefT, action: Any = None, **inputs: Any) -> BeliefT:
        """The belief after acting."""

    @abstractmethod
    def correct(self, belief: BeliefT, observation: Any, action: Any = None, **inputs: Any) -> BeliefT:
        """The belief after seeing `observation`. None, NaN and masked components are missing."""

    def update(self, belief: BeliefT, observation: Any, action: Any = None, **inputs: Any) -> BeliefT:
        """Predict, then correct."""
        inputs = inputs if action is None else {"action": action, **inputs}
        if isinstance(belief, Stack):
            if not len(belief):
                return belief
            tracks = self._seeded(Tracks.of_one_step(belief, observation, inputs, True))
            return cast(BeliefT, Stack(self._each_track(tracks, Filter._update_one)))
        with expecting_lost_tracks():
            after = self._seen(self.predict(belief, **inputs), observation, inputs)
        found = getattr(after, "step", None) or {}
        if found.get("lost"):
            warn_lost(None)
        if found.get("depleted") and not (getattr(belief, "step", None) or {}).get("depleted"):
            warn_depleted(None, self._cure)
        return after

    def _update_one(self, belief: BeliefT, observations: Any, predict_first: bool, **inputs: Any) -> BeliefT:
        ((observation, inputs),) = each_step(observations, inputs)
        return Filter.update(self, belief, observation, **inputs)

    def _overrides_update(self) -> bool:
        return getattr(self.update, "__func__", None) is not Filter.update

    def _seen(self, belief: BeliefT, observation: Any, inputs: Mapping[str, Any]) -> BeliefT:
        return belief if is_blank(observation) else self.correct(belief, observation, **inputs)

    def run(
        self, belief: BeliefT, observations: Any, action: Any = None, predict_first: bool = True, **inputs: Any
    ) -> Run:
        """Update by each observation in turn. Each keyword has one entry per step, or is a scalar for all steps.

        `predict_first=False` says that the belief already holds at the first observation.
        """
        from beliefkit.filters.choose import Scorer

        steps = each_step(observations, inputs if action is None else {"action": action, **inputs})
        recorder, score = Recorder(self.model), Scorer(self.model)
        with expecting_lost_tracks(), progress("filtering", len(steps)) as report:
            for step, (observation, given) in enumerate(steps):
                report(step)
                try:
                    ahead, belief = self._advance(belief, observation, given, predict_first or step > 0)
                    found = {} if belief is ahead else getattr(belief, "step", None) or {}
                    if "log_likelihood" not in found and not is_blank(observation):
                        found = {"log_likelihood": math.nan, **score(ahead, observation, given), **found}
                except ModelError as error:
                    raise at_step(step, str(error)) from error.__cause__
                except ImpossibleObservation as error:
                    raise ImpossibleObservation(error.observation, error.action, step, error.advice) from None
                recorder.add(belief, found)
        run = recorder.run(belief)._labelled(observations)
        warn_lost(run.steps.get("lost", np.zeros(0, bool)))
        warn_depleted(run.steps.get("depleted", np.zeros(0, bool)), self._cure)
        return run

    def _advance(self, belief: Any, observation: Any, inputs: dict[str, Any], moves: bool) -> tuple[Any, Any]:
        """One step of a run: the prediction, unless an overridden `update` hides it, and the new belief."""
        if moves and self._overrides_update():
            return None, self.update(belief, observation, **inputs)
        ahead = self.predict(belief, **inputs) if moves else belief
        return ahead, self._seen(ahead, observation, inputs)

    def smooth(
        self, belief: BeliefT, observations: Any, action: Any = None, predict_first: bool = True, **inputs: Any
    ) -> Run:
        """As `run`, but each step's belief has seen all the observations."""
        raise ModelError(f"smooth: {type(self).__name__} has no smoother of its own, and none follows from its verbs")

    def forecast(self, belief: BeliefT, steps: int, action: Any = None, **inputs: Any) -> Run:
        """The beliefs over the next `steps` steps, with nothing observed. Its `readings` say what would be."""
        nothing, rng = [None] * checks.whole("steps", steps), copy.deepcopy(self.rng)
        run = self.run(belief, nothing, action, **inputs)._labelled(action, *inputs.values())
        inputs = inputs if action is None else {"action": action, **inputs}
        kept = {name: value.copy() if isinstance(value, list | np.ndarray) else value for name, value in inputs.items()}

        def readings() -> Step:
            from beliefkit.filters.outlook import expected_readings

            twin = self if rng is None else self.with_rng(copy.deepcopy(rng))
            return expected_readings(twin, belief, (given for _, given in each_step(nothing, kept)))

        return run._with(readings=readings)

    def run_many(
        self,
        belief: BeliefT | Sequence[BeliefT],
        observations: Any,
        action: Any = None,
        predict_first: bool = True,
        executor: "Executor | None" = None,
        **inputs: Any,
    ) -> Run:
        """`run` for independent tracks, which lie along the first axis of `observations` and of every keyword.

        `belief` is one start for all tracks, or a sequence with one for each. Tracks may differ in length: past a
        track's end its beliefs are NaN and its log-likelihood is 0. An `executor`, such as a Dask client's,
        shares out the tracks and gives the same result.
        """
        tracks = self._seeded(Tracks.checked(belief, observations, {"action": action, **inputs}, predict_first))
        return self._run_tracks(tracks) if executor is None else spread_over(executor, self._run_tracks, tracks)

    def _seeded(self, tracks: Tracks) -> Tracks:
        return tracks if self.rng is None else replace(tracks, seed=int(self.rng.integers(2**63)))

    def _run_tracks(self, tracks: Tracks) -> Run:
        return join_runs(self._each_track(tracks, type(self).run))

    def _each_track(self, tracks: Tracks, work: Callable[..., Any]) -> list[Any]:
        """Each track draws from a stream of its own, so that it does not matter who runs it."""

        def one(number: int, *series: Any, **keywords: Any) -> Any:
            own = self if self.rng is None else self.with_rng(np.random.default_rng([tracks.seed, number]))
            return work(own, *series, **keywords)

        return tracks.each(one)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r})"
