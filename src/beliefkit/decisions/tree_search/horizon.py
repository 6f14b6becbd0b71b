"""How far to look ahead when no hook says what a leaf is worth.

Blind rollouts may be the only way to see a distant reward. Where a system drifts unless it is steered, they show
nothing but their own neglect, and a short horizon plans far better. So a few episodes are played at each depth.
"""

import math
import time

import numpy as np

from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.particles import Particles
from beliefkit.decisions.tree_search.searcher import Searcher

_EPISODES, _CLEAR = 10, 2.5  # A depth must win by this many standard errors.
_DEPTHS, _MOST_STEPS = (3, 6, 12, 24), 300


def _played(searcher: Searcher, start: Continuous, steps: int, simulations: int, seed: int, deadline: float) -> float:
    """The return of an episode, or NaN past the deadline. The state is known, since no blind rollout learns it."""
    world, own = np.random.default_rng(seed).spawn(2)
    states, total = np.array(start.sample(1, world)), 0.0
    for step in range(steps):
        if time.perf_counter() > deadline:
            return math.nan
        belief = Particles._of(states, np.zeros(1), start.space)
        tree = searcher.grow(belief, np.empty(0), simulations, math.inf, own)
        action = tree.actions[tree.edges["action"][tree.nodes[0]["first"] + tree.nodes[0]["best"]]]
        states, _, (reward,), (ended,) = searcher.simulator.play(states, action[None], world)
        total += searcher.problem.discount**step * reward
        if ended:
            break
    return total


def with_best_depth(searcher: Searcher, start: Continuous, simulations: int, deadline: float) -> Searcher:
    """The depth stays as it was unless a shorter one clearly gains."""
    full, discount = searcher.problem.depth, searcher.problem.discount
    steps = min(full, _MOST_STEPS, math.ceil(3 / max(1 - discount, 1 / full)))

    def returns(depth: int) -> np.ndarray:
        shallow = searcher.with_depth(depth)
        return np.array([_played(shallow, start, steps, simulations, seed, deadline) for seed in range(_EPISODES)])

    if full < 2 * _DEPTHS[0]:
        return searcher
    baseline, chosen, most = returns(full), full, 0.0
    for depth in (each for each in _DEPTHS if 2 * each <= full):
        gains = returns(depth) - baseline
        if gains.mean() > max(most, _CLEAR * gains.std(ddof=1) / math.sqrt(_EPISODES)):
            chosen, most = depth, gains.mean()
    return searcher.with_depth(chosen)
