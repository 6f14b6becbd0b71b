"""The return that a policy earns on a model, by simulation."""

import math
import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.categorical import Categorical
from beliefkit.decisions.acting import episode, tracker_for
from beliefkit.decisions.episodes import Episodes
from beliefkit.decisions.tree_search.planner import Planner
from beliefkit.errors import ImpossibleObservation, LostTrackWarning, ModelError, expecting_lost_tracks, warn
from beliefkit.filters.base import Filter
from beliefkit.filters.discrete.filter import DiscreteFilter
from beliefkit.models.compiled.simulator import Simulator, check_task
from beliefkit.models.discrete.model import DiscreteModel, check_rewards
from beliefkit.models.discrete.policy import Policy
from beliefkit.models.model import Model
from beliefkit.progress import progress

if TYPE_CHECKING:
    from concurrent.futures import Executor

_NEGLIGIBLE_WEIGHT = 1e-4
_MOST_DEFAULT_STEPS = 10_000
_MOST_BELIEF_ENTRIES = 1 << 22
_MOST_JOBS = 32
_SLOW_EPISODES = 100

Report = Callable[[float], object]  # Takes how many of a job's episodes are done.


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The `mean` discounted return over episodes of at most `steps` steps, with its `standard_error`."""

    mean: float
    standard_error: float
    episodes: int
    steps: int
    returns: np.ndarray = field(repr=False)


def default_steps(discount: float) -> int | None:
    """The steps after which rewards hardly count, or None if that is too many to simulate unasked."""
    if discount**_MOST_DEFAULT_STEPS > _NEGLIGIBLE_WEIGHT:
        return None
    return math.ceil(math.log(_NEGLIGIBLE_WEIGHT) / math.log(discount)) if discount else 1


def evaluate(
    model: Model | DiscreteModel,
    policy: Any,
    episodes: int | None = None,
    steps: int | None = None,
    rng: Any = None,
    stop: Iterable[Any] = (),
    *,
    tracker: Filter | None = None,
    executor: "Executor | None" = None,
    **inputs: Any,
) -> Evaluation:
    """The discounted return of `policy` from `model.start`, by simulation. Keywords are inputs, the same at each step.

    Args:
        policy: A `Policy`, a `Planner`, anything else with `action(belief)`, or a function from a belief to an action.
        episodes: By default 2,000, or as few as 100 if they are long; and 100 for a `Model` or a `Planner`.
        steps: By default, until the discount has fallen to 1e-4.
        rng: Seeds the episodes, and also the filter and a `Planner`.
        stop: States of a discrete model that end an episode on arrival. A `Model` has `terminal` for that.
        tracker: The filter for a `Model`. By default the one that suits its start, with 10,000 particles if any.
        executor: Shares out the episodes, as a `ProcessPoolExecutor` or a Dask client's does, with the same result.

    On a discrete model without `stop`, a step scores the reward that the exact belief expects, which has the same mean
    as the reward of the hidden state and less variance.
    """
    if not isinstance(model, Model | DiscreteModel):
        raise ModelError(f"model: expected a Model or a DiscreteModel, not {type(model).__name__}")
    if not callable(getattr(policy, "action", policy)):
        raise ModelError(f"policy: expected a Policy or a function from a belief to an action, not {policy!r}")
    stop = [stop] if isinstance(stop, str | int) else list(stop)
    if isinstance(model, Model):
        check_task(model, "evaluating a policy", "actions", "reward", "discount", "start")
        if stop:
            raise ModelError("stop: is for a discrete model. Give a Model terminal=")
    elif check_rewards(model, "evaluating a policy") and tracker is not None:
        raise ModelError("tracker: is for a Model. A discrete model's belief is exact")
    assert model.discount is not None
    steps = default_steps(model.discount) if steps is None else checks.whole("steps", steps)
    if steps is None:
        raise ModelError(f"steps: with a discount of {model.discount:g}, say how long an episode lasts")
    if episodes is None:
        is_slow = isinstance(model, Model) or isinstance(policy, Planner)
        episodes = _SLOW_EPISODES if is_slow else min(2000, max(100, 500_000 // max(1, steps)))
    checks.whole("episodes", episodes, least=2)

    trial: _OneByOne | _InLockStep
    if isinstance(model, Model):
        trial = _OneByOne(model, policy, steps, inputs, tracker_for(model, tracker))
    else:
        trial = _InLockStep(model, policy, steps, inputs, model.state_indices(stop))
    returns, lost = _shared_out(trial, episodes, checks.generator(rng), executor)
    if lost:
        cure = "Pass a tracker that suits the model better, such as one with more particles"
        warn(f"the filter lost the state in {lost} of {episodes} episodes. {cure}", LostTrackWarning)
    return Evaluation(float(returns.mean()), float(returns.std(ddof=1)) / math.sqrt(episodes), episodes, steps, returns)


def _shared_out(trial: Any, episodes: int, rng: np.random.Generator, executor: Any) -> tuple[np.ndarray, int]:
    """The returns, and how many episodes were lost. Each job has its own seed, so it does not matter who runs it."""
    size = trial.job_size(episodes)
    counts = [min(size, episodes - first) for first in range(0, episodes, size)]
    generators = [rng] if len(counts) == 1 else map(np.random.default_rng, rng.integers(2**63, size=len(counts)))
    jobs, results = list(zip(counts, generators, strict=True)), list[Any]()
    futures = [] if executor is None else [executor.submit(trial, *job) for job in jobs]
    try:
        with progress("Evaluating", episodes) as report:
            for number, job in enumerate(jobs):
                report(before := number * size)
                own = partial(lambda before, done: report(before + done), before)
                results.append(futures[number].result() if futures else trial(*job, own))
    finally:
        for future in futures:
            future.cancel()
    return np.concatenate([returns for returns, _ in results]), sum(lost for _, lost in results)


@dataclass
class _Trial:
    """Called with a count and a generator, it gives so many episodes' returns, and how many were lost."""

    model: Any
    policy: Any
    steps: int
    inputs: Mapping[str, Any]

    def job_size(self, episodes: int) -> int:
        return -(-episodes // _MOST_JOBS)

    def _actor(self, rng: np.random.Generator) -> Callable[[Any], Any]:
        if isinstance(self.policy, Planner):
            return partial(self.policy.with_rng(np.random.default_rng(rng.integers(2**63))).action, **self.inputs)
        return getattr(self.policy, "action", self.policy)

    def __reduce__(self) -> Any:
        import cloudpickle  # Plain pickle cannot take a lambda.

        return _restored, (type(self), cloudpickle.dumps([getattr(self, each.name) for each in fields(self)]))


def _restored(kind: type, pickled: bytes) -> Any:
    return kind(*pickle.loads(pickled))


@dataclass
class _OneByOne(_Trial):
    tracker: Filter

    @cached_property
    def _simulator(self) -> Simulator:
        return Simulator(self.model, self.model.start, self.inputs)

    def __call__(self, count: int, rng: np.random.Generator, report: Report = float) -> tuple[np.ndarray, int]:
        returns, lost = np.zeros(count), np.zeros(count, bool)
        for number, seeds in enumerate(rng.integers(2**63, size=(count, 3))):
            world, filtering, acting = map(np.random.default_rng, seeds)  # So every policy meets the same starts.
            tracker, act = self.tracker.with_rng(filtering), self._actor(acting)
            try:
                with expecting_lost_tracks():
                    for step, moment in enumerate(
                        episode(self._simulator, tracker, act, self.steps, world, self.inputs)
                    ):
                        returns[number] += self.model.discount**step * moment.reward
                        found = getattr(moment.belief, "step", None) or {}
                        lost[number] |= bool(found.get("lost") or found.get("depleted"))
            except ImpossibleObservation as error:
                cure = "The filter lost the true state: pass a tracker with more particles."
                raise ImpossibleObservation(error.observation, error.action, step, cure) from None
            report(number + 1)
        return returns, int(lost.sum())


@dataclass
class _InLockStep(_Trial):
    stop: np.ndarray

    @property
    def _is_vectorized(self) -> bool:
        model, policy = self.model, self.policy
        return isinstance(policy, Policy) and (policy.model.states, policy.model.actions) == (
            model.states,
            model.actions,
        )

    def job_size(self, episodes: int) -> int:
        most = 1 + _MOST_BELIEF_ENTRIES // len(self.model.states)
        return most if self._is_vectorized else min(most, super().job_size(episodes))

    def _chooser(self, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
        """A function from rows of probabilities to indices of actions."""
        if self._is_vectorized:
            return self.policy.action_indices
        model, act = self.model, self._actor(rng)
        return lambda probs: np.array(
            [model.action_index(act(Categorical._of(row, model.state_names))) for row in probs]
        )

    def __call__(self, count: int, rng: np.random.Generator, report: Report = float) -> tuple[np.ndarray, int]:
        model, choose = self.model, self._chooser(rng)
        ends = np.isin(np.arange(len(model.states)), self.stop)
        batch, going, returns = (
            Episodes(DiscreteFilter(model), count, rng, **self.inputs),
            np.arange(count),
            np.zeros(count),
        )
        for step in range(self.steps):
            actions = choose(batch.probs)
            if len(self.stop):
                returns[going] += model.discount**step * model.rewards[actions, batch.states]
            else:
                returns[going] += model.discount**step * np.einsum("es,es->e", batch.probs, model.rewards[actions])
            batch.step(actions)
            if (over := ends[batch.states]).any():
                batch.keep(~over)
                if not len(going := going[~over]):
                    break
            report(count * step / self.steps)
        return returns, 0
