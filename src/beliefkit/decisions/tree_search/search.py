"""One simulation after another: down the tree, a value for the leaf, and back up."""

import math
from typing import Any

import numpy as np

from beliefkit.decisions.tree_search.actions import select
from beliefkit.decisions.tree_search.ignorance import regret, scatter, weigh
from beliefkit.decisions.tree_search.readings import follow
from beliefkit.decisions.tree_search.rollouts import MOVING, STEP, TOTAL
from beliefkit.decisions.tree_search.scenarios import begin, leave, roll_out, seed_for
from beliefkit.decisions.tree_search.tree import Problem, Tree, call, take
from beliefkit.filters.discrete.kernels import inlined, kernel

_DOUBT = 2.0  # An edge's floor lies this many standard errors below its mean.
_HANDICAP = 3.0  # In standard deviations of a return, at the first visit to an action that is not preferred.
_PRIOR_RETURNS = 4  # An edge's variance starts as the root's, which counts as this many returns.


@inlined
def _record(tree: Tree, edge: Any, gain: float, earned: float, is_root: bool, is_favoured: bool) -> None:
    """Add a visit to an edge. `gain` is what it adds to the value times the visits, and `earned` is its return."""
    tally, deviation = tree.tally[0], earned - edge.earned
    edge.visits += 1
    edge.mean += (gain - edge.mean) / edge.visits
    edge.earned += deviation / edge.visits
    square = deviation * (earned - edge.earned)  # Welford's update.
    edge.squares += square
    if is_root and edge.visits > 1:
        tally.squares += square
        tally.freedom += 1
    variance = tally.squares / max(tally.freedom, 1)
    own = (edge.squares + _PRIOR_RETURNS * variance) / (edge.visits - 1 + _PRIOR_RETURNS)
    edge.error = math.sqrt(own / edge.visits)
    if not is_favoured:  # It fades more slowly than the error, so that luck alone does not overrule a preference.
        edge.handicap = _HANDICAP * math.sqrt(variance / math.sqrt(edge.visits))


@inlined
def _revalue(problem: Problem, tree: Tree, node: Any) -> float:
    """A node's value: the mean over its visits, but for those to edges that are clearly worse than its best.

    The mean of all would charge it for exploring, and the highest edge's would credit it with luck.
    """
    edges, floor = tree.edges[node.first : node.first + node.count], -math.inf
    for i, edge in enumerate(edges):
        if edge.visits and edge.mean - edge.handicap - _DOUBT * edge.error > floor:
            node.best, floor = i, edge.mean - edge.handicap - _DOUBT * edge.error
    tally = tree.tally[0]
    slack = _DOUBT * math.sqrt(tally.squares / max(tally.freedom, 1))
    if node.visits <= node.favoured + 1 and node.leaf - slack > floor:  # Its best action may be still to try.
        return node.leaf
    allowance = 0.0 if problem.is_blind else _DOUBT  # Blind rollouts err low, and hooks err high.
    total, visits = (node.leaf, 1) if node.leaf + slack >= floor else (0.0, 0)
    for i, edge in enumerate(edges):
        if i == node.best or (i < node.favoured and edge.mean + allowance * edge.error >= floor):
            total += edge.visits * edge.mean
            visits += edge.visits
    return total / visits


@inlined
def _back_up(problem: Problem, tree: Tree, path: np.ndarray, depth: int, leaf: float) -> None:
    """An edge's mean stays its mean reward plus the discounted values of its children, weighted by their visits."""
    leaf += path[depth].reward
    if path[depth].node:
        node = tree.nodes[path[depth].node]
        node.visits += 1
        node.total += leaf
        node.leaf = node.total / node.visits
    gain = earned = leaf
    for step in path[:depth][::-1]:
        node = tree.nodes[step.node]
        gain, earned = step.reward + problem.discount * gain, step.reward + problem.discount * earned
        _record(tree, tree.edges[node.first + step.edge], gain, earned, step.node == 0, step.edge < node.favoured)
        node.visits += 1
        total = node.visits * _revalue(problem, tree, node)
        gain, node.total = total - node.total, total


@inlined
def _descend(problem: Problem, tree: Tree, starts: np.ndarray, path: np.ndarray, leaf: np.ndarray) -> None:
    """From the root to a new node, or to the end of the episode, of the depth or of the room."""
    tally, index, depth, ended = tree.tally[0], 0, 0, False
    begin(problem, tree, starts, tree.nodes[0].count)
    while not tally.failed:
        chosen = select(problem, tree, tree.nodes[index], depth == 0)
        if chosen < 0:
            break
        edge, step = tree.edges[chosen], path[depth]
        if depth == 0:
            begin(problem, tree, starts, edge.tries)
            if problem.weighing:
                scatter(tree, starts, edge.tries)
        edge.tries += 1
        take(problem, tree, edge.action)
        call(problem, tree, problem.step, seed_for(tree, depth, MOVING))
        step.node, step.edge, step.reward = index, chosen - tree.nodes[index].first, tree.frame[problem.reward]
        ended = tree.frame[problem.ended] != 0
        index = 0
        if not (ended or tally.failed or depth + 1 == problem.depth):
            index = follow(problem, tree, edge, depth)
            if problem.weighing:
                weigh(problem, tree, depth)
        depth += 1
        if not index or not tree.nodes[index].visits:
            break
    leave(problem, tree, leaf, depth, problem.repeated, ended)
    path[depth].node, path[depth].reward = index, -regret(problem, tree, depth) if problem.weighing and not ended else 0


@kernel
def search(problem: Problem, tree: Tree, starts: np.ndarray, simulations: int) -> None:
    for first in range(0, simulations, len(tree.leaves)):
        count = min(len(tree.leaves), simulations - first)
        for i in range(count):
            if not tree.tally[0].failed:
                _descend(problem, tree, starts, tree.paths[i], tree.leaves[i])
        roll_out(problem, tree, count)
        if tree.tally[0].failed:
            return
        for i in range(count):
            _back_up(problem, tree, tree.paths[i], int(tree.leaves[i, STEP]), tree.leaves[i, TOTAL])
