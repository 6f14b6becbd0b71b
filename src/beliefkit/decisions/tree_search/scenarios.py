"""Scenarios: a start state, with the random numbers of each later step.

The nth try of every action at the root meets the nth scenario, so that luck cancels when they are compared. These are
common random numbers.
"""

import math
from typing import Any

import numpy as np

from beliefkit.decisions.tree_search.rollouts import (
    PURPOSES,
    RANDOM,
    REPEATED,
    SEED,
    STEP,
    STOP,
    TOTAL,
    WEIGHT,
    X,
)
from beliefkit.decisions.tree_search.tree import GAMMA, Problem, Tree, call, call_address, copy, mix
from beliefkit.filters.discrete.kernels import inlined, kernel


@inlined
def begin(problem: Problem, tree: Tree, starts: np.ndarray, scenario: int) -> None:
    tally = tree.tally[0]
    tally.scenario = mix(tally.scenarios + np.uint64(scenario) * GAMMA)
    copy(starts[scenario % len(starts)], 0, tree.frame, problem.state, starts.shape[1])
    copy(tree.memory, 0, tree.frame, problem.memory, len(tree.memory))


@inlined
def seed_for(tree: Tree, depth: int, purpose: int) -> Any:
    return tree.tally[0].scenario + np.uint64(PURPOSES * depth + purpose) * GAMMA


@inlined
def leave(problem: Problem, tree: Tree, leaf: np.ndarray, depth: int, repeated: int, ended: bool) -> None:
    """Make a row of `tree.leaves` from the frame, for a rollout to go on with."""
    leaf.view(np.uint64)[SEED] = tree.tally[0].scenario
    leaf[STEP], leaf[STOP], leaf[REPEATED] = depth, min(problem.depth, depth + problem.reach), repeated
    leaf[WEIGHT] = not ended
    copy(tree.frame, problem.state, leaf, X, problem.reward - problem.state)


@inlined
def roll_out(problem: Problem, tree: Tree, count: int) -> None:
    """Give so many leaves their `TOTAL`. If one fails, the frame gets its state and action."""
    tally, size = tree.tally[0], problem.reward - problem.state
    if tally.failed:
        return
    call_address(problem.rollouts, problem.constants, tree.frame.ctypes.data, tree.leaves.ctypes.data, count)
    for leaf in tree.leaves[:count]:
        if problem.rate:
            left = (1 - problem.discount ** (problem.depth - leaf[STOP])) / (1 - problem.discount)
            leaf[TOTAL] += leaf[WEIGHT] * problem.rate * left
        if not math.isfinite(leaf[TOTAL]):
            tally.failed = 1
            copy(leaf, X, tree.frame, problem.state, size)
            copy(leaf, X + size, tree.frame, problem.action, len(tree.scales))


@kernel
def try_blind(problem: Problem, tree: Tree, starts: np.ndarray, returns: np.ndarray, first: int, stop: int) -> None:
    """Fill some entries of `returns`, which has a row for each scenario: for random actions, and for each repeated."""
    for entry in range(first, stop, len(tree.leaves)):
        count = min(len(tree.leaves), stop - entry)
        for i in range(count):
            scenario, column = divmod(entry + i, returns.shape[1])
            begin(problem, tree, starts, scenario)
            leave(problem, tree, tree.leaves[i], 0, RANDOM + column, False)
        roll_out(problem, tree, count)
        for i in range(count):
            returns[divmod(entry + i, returns.shape[1])] = tree.leaves[i, TOTAL]


@kernel
def keep_unended(problem: Problem, tree: Tree, starts: np.ndarray) -> int:
    """Move the states that are not terminal to the front, and count them."""
    count = 0
    for start in starts:
        if not tree.tally[0].failed:
            copy(start, 0, tree.frame, problem.state, len(start))
            call(problem, tree, problem.terminal, np.uint64(0))
        if not tree.frame[problem.ended]:
            copy(start, 0, starts[count], 0, len(start))
            count += 1
    return count
