"""Playing an agent, and the return that it earns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from beliefkit.beliefs import checks
from beliefkit.decisions.episodes import Episodes
from beliefkit.decisions.evaluation import Evaluation, default_steps
from beliefkit.errors import ModelError
from beliefkit.filters.discrete.filter import DiscreteFilter
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model
from beliefkit.neural.network import DRQN, Memory, suitable_threads
from beliefkit.neural.settings import bounded
from beliefkit.neural.tasks import Copies, borrowed, discount_of
from beliefkit.neural.worlds import DiscreteWorld
from beliefkit.progress import progress

_MOST_DEFAULT_STEPS = 10_000
_AT_ONCE = 1024


class Moment(NamedTuple):
    """One step of many episodes of a model."""

    observations: np.ndarray
    probs: np.ndarray  # The exact beliefs that the observations led to.
    over: np.ndarray  # Where the episode has terminated.
    actions: np.ndarray  # What is done next.
    memory: Memory


def play(
    agent: DRQN, model: DiscreteModel, count: int, steps: int, rng: np.random.Generator, exploration: float = 0.0
) -> Iterator[Moment]:
    """`count` episodes with the exact filter running beside the agent."""
    world, episodes = DiscreteWorld(model), Episodes(DiscreteFilter(model), count, rng)
    sees_belief = agent.parts == [([], [len(model.states)], [], [])]
    agent.check_fits(None if sees_belief else world.observation_space, world.action_space)
    observations, memory = np.full(count, world.blank), None
    for _ in range(steps):
        observations = episodes.probs if sees_belief else observations
        actions, memory = agent.act(observations, memory)
        if exploration:
            actions = np.where(rng.random(count) < exploration, rng.integers(agent.actions, size=count), actions)
            memory = memory._replace(previous=torch.tensor(actions, device=memory.state.device))
        yield Moment(observations, episodes.probs, world.final[episodes.states], actions, memory)
        if not episodes.probs[:, ~world.final].any():
            return
        observations = episodes.step(actions)


def evaluate(
    agent: DRQN,
    task: Any,
    episodes: int | None = None,
    steps: int | None = None,
    discount: float | None = None,
    rng: Any = None,
) -> Evaluation:
    """The return that `agent` earns on `task`, which is anything that `train` takes, with no random actions.

    A model with tables is scored as `beliefkit.evaluate` scores a policy, so the two compare: by the reward that the
    exact belief expects, over 2,000 episodes, until the discount has fallen to 1e-4. An environment is scored by its
    rewards, over 256 episodes of at most 10,000 steps. `discount` is by default the task's own, or 1 if it has none.
    """
    if not isinstance(agent, DRQN):
        raise ModelError(f"agent: expected a DRQN, not a {type(agent).__name__}. For a policy use beliefkit.evaluate")
    exact, rng = isinstance(task, DiscreteModel) and bool(task.observation_tables), checks.generator(rng)
    episodes = (2000 if exact else 256) if episodes is None else bounded("episodes", episodes, 2, 10**8)
    with borrowed(task, min(episodes, _AT_ONCE if exact else 256), steps=2**62) as copies:
        discount = discount_of(copies, 1.0) if discount is None else checks.between("discount", discount, 0, 1)
        if steps is None and (steps := default_steps(discount)) is None and isinstance(task, Model | DiscreteModel):
            raise ModelError(f"steps: with a discount of {discount:g}, say how long an episode lasts")
        steps = checks.whole("steps", _MOST_DEFAULT_STEPS if steps is None else steps, 1)
        returns = np.zeros(episodes)
        with progress("Evaluating", episodes * steps) as report, suitable_threads(agent):
            for first in range(0, episodes, copies.num_envs):
                part = returns[first : first + copies.num_envs]
                rewards = _expected(agent, task, len(part), steps, rng) if exact else _paid(agent, copies, steps, rng)
                for step, reward in enumerate(rewards):
                    part += discount**step * reward[: len(part)]
                    report(first * steps + len(part) * step)
    return Evaluation(float(returns.mean()), float(returns.std(ddof=1) / episodes**0.5), episodes, steps, returns)


def _expected(agent: DRQN, model: Any, count: int, steps: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    for moment in play(agent, model, count, steps, rng):
        yield np.einsum("es,es->e", moment.probs, model.rewards[moment.actions])


def random_returns(agent: DRQN, copies: Copies, episodes: int, steps: int, discount: float, seed: int) -> np.ndarray:
    """The returns that `evaluate` would give if the agent drew its actions at random."""
    rng, returns = np.random.default_rng(seed), np.zeros(0)
    while len(returns) < episodes:
        rewards = _paid(agent, copies, steps, rng, at_random=True)
        returns = np.append(returns, sum(discount**step * reward for step, reward in enumerate(rewards)))
    return returns[:episodes]


def _paid(
    agent: DRQN, copies: Copies, steps: int, rng: np.random.Generator, at_random: bool = False
) -> Iterator[np.ndarray]:
    """The rewards of each copy's first episode only, since taking episodes as they end would favour short ones."""
    agent.check_fits(copies.single_observation_space, copies.single_action_space)
    observations, _ = copies.reset(seed=int(rng.integers(2**31)))
    memory, going = None, np.ones(copies.num_envs, bool)
    for _ in range(steps):
        if at_random:
            actions = rng.choice(agent.choices, copies.num_envs)
        else:
            actions, memory = agent.act(observations, memory)
        observations, rewards, terminated, truncated, _ = copies.step(actions)
        yield np.where(going, rewards, 0)
        if not (going := going & ~np.logical_or(terminated, truncated)).any():
            return
