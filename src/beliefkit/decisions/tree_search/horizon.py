"""How far to look ahead when rollouts score the leaves.

A long rollout may be the only way to see a distant reward. But it adds noise, and where a system drifts unless it is
steered it shows nothing but its own neglect. So a few episodes are played at each of several depths.
"""

import math
import time

import numpy as np

from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.particles import Particles
from beliefkit.decisions.tree_search.searcher import Searcher

_DEPTHS, _MODERATE = (3, 6, 12, 24), 12
_FEWEST_EPISODES, _MOST_EPISODES, _ENOUGH_STEPS, _LONGEST_EPISODE = 10, 60, 400, 300
_CLEAR = 2.5  # In standard errors.


def _played(searcher: Searcher, start: Continuous, simulations: int, seed: int, deadline: float) -> list[float]:
    """The discounted rewards of an episode, or NaN past the deadline. Its state is known, as it is to a rollout."""
    world, own = np.random.default_rng(seed).spawn(2)
    states, rewards, discount = np.array(start.sample(1, world)), list[float](), searcher.problem.discount
    for step in range(math.ceil(3 / max(1 - discount, 3 / _LONGEST_EPISODE))):
        if time.perf_counter() > deadline:
            return [math.nan]
        tree = searcher.grow(Particles._of(states, np.zeros(1), start.space), np.empty(0), simulations, math.inf, own)
        action = tree.actions[tree.edges["action"][tree.nodes[0]["first"] + tree.nodes[0]["best"]]]
        states, _, (reward,), (ended,) = searcher.simulator.play(states, action[None], world)
        rewards.append(discount**step * reward)
        if ended:
            break
    return rewards


def with_best_depth(searcher: Searcher, start: Continuous, simulations: int, deadline: float) -> Searcher:
    """The depth that gains most, if any clearly gains.

    Else, with drawn actions, a moderate one that seems to lose nothing: each is tried so seldom that noise costs most.
    """
    depths, episodes = [each for each in _DEPTHS if 2 * each <= searcher.problem.depth], list[list[float]]()
    while depths and len(episodes) < (_FEWEST_EPISODES if sum(map(len, episodes)) > _ENOUGH_STEPS else _MOST_EPISODES):
        episodes.append(_played(searcher, start, simulations, len(episodes), deadline))
    clear, harmless = {}, []
    for depth in depths:
        shallow = searcher.with_depth(depth)
        returns = [sum(_played(shallow, start, simulations, seed, deadline)) for seed in range(len(episodes))]
        gains = np.subtract(returns, list(map(sum, episodes)))
        gain, error = np.mean(gains), np.std(gains, ddof=1) / math.sqrt(len(gains))
        if gain > _CLEAR * error:
            clear[depth] = gain
        if gain > -error and depth >= _MODERATE and not searcher.problem.listed:
            harmless.append(depth)
    if clear:
        return searcher.with_depth(max(clear, key=clear.__getitem__))
    return searcher.with_depth(min(harmless)) if harmless else searcher
