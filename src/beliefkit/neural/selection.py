"""A guard against a late collapse, which Q-learning with a network is prone to."""

from copy import deepcopy

import numpy as np

from beliefkit.neural.archive import Arrays
from beliefkit.neural.interrupts import uninterrupted
from beliefkit.neural.network import DRQN
from beliefkit.neural.scoring import evaluate
from beliefkit.neural.tasks import Copies

_STANDARD_ERRORS = 3
_LEAST_EPISODES = 16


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
        if gains.mean() > max(best_gain, _STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(episodes)):
            best, best_gain = weights, gains.mean()
    if best is not None:
        with uninterrupted():
            agent.restore(best)
