"""The checks that end a run: for a late collapse, which Q-learning with a network is prone to, and for no progress."""

from copy import deepcopy

import numpy as np

from beliefkit.neural.archive import Arrays
from beliefkit.neural.interrupts import uninterrupted
from beliefkit.neural.network import DRQN
from beliefkit.neural.scoring import evaluate, random_returns
from beliefkit.neural.tasks import Copies

_STANDARD_ERRORS = 3
_LEAST_EPISODES = 16
_MOST_ROUNDS = 8


def keep_best(agent: DRQN, earlier: list[Arrays], copies: Copies, discount: float, steps: int, seed: int) -> None:
    """Give `agent` the best of some earlier weights that clearly beat its own, over episodes with the same seeds.

    The last weights have had the most training, so others must beat them by three standard errors.
    """
    episodes = max(_LEAST_EPISODES, copies.num_envs)
    last = evaluate(agent, copies, episodes, steps, discount, seed).returns
    rival, best, best_gain = deepcopy(agent).to(agent.scale.device), None, 0.0
    for weights in earlier:
        rival.restore(weights)
        gains = evaluate(rival, copies, episodes, steps, discount, seed).returns - last
        if gains.mean() > max(best_gain, _margin(gains)):
            best, best_gain = weights, gains.mean()
    if best is not None:
        with uninterrupted():
            agent.restore(best)


def lack_of_skill(agent: DRQN, copies: Copies, discount: float, steps: int, seed: int) -> str | None:
    """A warning, unless `agent` clearly beats random play. Rounds of episodes are added until it does."""
    if agent.actions == 1:
        return None
    episodes = max(_LEAST_EPISODES, copies.num_envs)
    own = random = np.zeros(0)
    for fresh in range(seed + 1, seed + 1 + _MOST_ROUNDS):
        own = np.append(own, evaluate(agent, copies, episodes, steps, discount, fresh).returns)
        random = np.append(random, random_returns(agent, copies, episodes, steps, discount, fresh))
        if (own - random).mean() > _margin(own - random):
            return None
    return (
        f"task: the agent is not clearly better than random play. Its discounted return is {own.mean():.3g} against "
        f"{random.mean():.3g}, over {len(own):,} episodes. Try more updates, a longer sequence or a lower discount"
    )


def _margin(gains: np.ndarray) -> float:
    """The largest mean gain that is put down to chance."""
    return float(_STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains)))
