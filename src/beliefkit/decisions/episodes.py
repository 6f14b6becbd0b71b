"""Simulated episodes of a discrete model, in lock step, and the return that a policy earns over them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.categorical import Categorical
from beliefkit.errors import ModelError
from beliefkit.filters.discrete.filter import DiscreteFilter
from beliefkit.models.discrete.model import DiscreteModel, check_rewards, check_tables
from beliefkit.models.discrete.policy import Policy
from beliefkit.progress import progress

_NEGLIGIBLE_WEIGHT = 1e-4
_MOST_DEFAULT_STEPS = 10_000
_MOST_BELIEF_ENTRIES = 1 << 22


class Episodes:
    """`count` hidden `states`, drawn from the model's start, and the exact beliefs `probs` about them. All by index."""

    def __init__(self, tracker: DiscreteFilter, count: int, rng: Any = None) -> None:
        self.model, self._tracker, self._rng = tracker.model, tracker, checks.generator(rng)
        check_tables(self.model, "simulating episodes")
        self.states = self.model.start.sample_indices(count, self._rng)
        self.probs = np.tile(self.model.start.probs, (count, 1))

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Take an action in each episode, and give the observations."""
        self.states = self.model.move(self.states, actions, self._rng)
        observations = self.model.observe(self.states, actions, self._rng)
        self.probs = self._tracker.update_arrays(self.probs, actions, observations)
        return observations

    def keep(self, which: np.ndarray) -> None:
        """Drop the other episodes."""
        self.states, self.probs = self.states[which], self.probs[which]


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
    model: DiscreteModel,
    policy: Any,
    episodes: int | None = None,
    steps: int | None = None,
    rng: Any = None,
    stop: Iterable[Any] = (),
) -> Evaluation:
    """The discounted return of `policy` from `model.start`, by simulation.

    Args:
        policy: A `Policy`, anything else with `action(belief)`, or a function from a `Categorical` to an action.
        episodes: By default 2,000, or as few as 100 if they are long.
        steps: By default, until the discount has fallen to 1e-4.
        stop: States that end an episode on arrival.

    Without `stop`, a step scores the reward that the exact belief expects, which has the same mean as the
    reward of the hidden state and less variance.
    """
    rewards, discount = check_rewards(model, "evaluating a policy")
    steps = default_steps(discount) if steps is None else checks.whole("steps", steps)
    if steps is None:
        raise ModelError(f"steps: with a discount of {discount:g}, say how long an episode lasts")
    if episodes is None:
        episodes = min(2000, max(100, 500_000 // max(1, steps)))
    checks.whole("episodes", episodes, least=2)
    ends = np.zeros(len(model.states), bool)
    ends[model.state_indices([stop] if isinstance(stop, str | int) else stop)] = True
    scored_by_state = ends.any()
    choose, tracker, rng = _chooser(model, policy), DiscreteFilter(model), checks.generator(rng)
    returns, size = np.zeros(episodes), 1 + _MOST_BELIEF_ENTRIES // len(model.states)
    with progress("Evaluating", episodes * steps) as report:
        for first in range(0, episodes, size):
            numbers = np.arange(first, min(first + size, episodes))
            batch, count = Episodes(tracker, len(numbers), rng), len(numbers)
            for step in range(steps):
                actions = choose(batch.probs)
                if scored_by_state:
                    returns[numbers] += discount**step * rewards[actions, batch.states]
                else:
                    returns[numbers] += discount**step * np.einsum("es,es->e", batch.probs, rewards[actions])
                batch.step(actions)
                if (over := ends[batch.states]).any():
                    batch.keep(~over)
                    numbers = numbers[~over]
                    if not len(numbers):
                        break
                report(first * steps + count * step)
    return Evaluation(float(returns.mean()), float(returns.std(ddof=1)) / math.sqrt(episodes), episodes, steps, returns)


def _chooser(model: DiscreteModel, policy: object) -> Callable[[np.ndarray], np.ndarray]:
    """A function from rows of probabilities to indices of actions."""
    if isinstance(policy, Policy) and (policy.model.states, policy.model.actions) == (model.states, model.actions):
        return policy.action_indices
    act = getattr(policy, "action", policy)
    if not callable(act):
        raise ModelError(f"policy: expected a Policy or a function from a belief to an action, not {policy!r}")
    return lambda probs: np.array([model.action_index(act(Categorical._of(row, model.state_names))) for row in probs])
