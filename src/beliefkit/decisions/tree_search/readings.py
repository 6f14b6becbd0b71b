"""Which history follows an action: that of the reading drawn, or one of a few if readings do not repeat.

The first is POMCP (Silver and Veness, 2010). The second is POMCPOW (Sunberg and Kochenderfer, 2018), which weighs each
state that arrives by the likelihood of the node's reading. In place of all those states a node here keeps one, as a
Metropolis chain with the same weights, whose stationary law is the posterior.
"""

import math
from typing import Any

import numpy as np

from beliefkit.decisions.tree_search.rollouts import SENSING
from beliefkit.decisions.tree_search.scenarios import seed_for
from beliefkit.decisions.tree_search.tree import GAMMA, Problem, Tree, call, copy, fresh_seed, mix, uniform
from beliefkit.filters.discrete.kernels import inlined

_READINGS, _READINGS_POWER = 5.0, 1 / 15  # After n visits an edge has 5 n^(1/15) readings, as published for Light-Dark.


@inlined
def _new_node(problem: Problem, tree: Tree, edge: Any, key: Any) -> int:
    """For the frame's reading and state. 0 if there is no room."""
    tally = tree.tally[0]
    index = tally.nodes
    if index == len(tree.nodes):
        return 0
    node = tree.nodes[index]
    node.visits = node.first = node.count = node.favoured = node.best = node.sibling = node.low = node.high = 0
    node.key, node.draws, node.total, node.score = key, 0, 0.0, math.nan
    tally.nodes += 1
    edge.children += 1
    if edge.child:
        node.sibling, tree.nodes[edge.child].sibling = tree.nodes[edge.child].sibling, index
    else:
        edge.child = index
    if problem.score:
        copy(tree.frame, 0, tree.rows[index], 0, problem.action)
        copy(tree.frame, problem.state, tree.rows[index], problem.action, problem.reward - problem.state)
    return index


@inlined
def _by_reading(problem: Problem, tree: Tree, edge: Any, depth: int) -> int:
    """Draw a reading, and find its node among the edge's children, which form a digital search tree on their hashes."""
    call(problem, tree, problem.sense, seed_for(tree, depth, SENSING))
    if problem.remember:
        call(problem, tree, problem.remember, fresh_seed(tree))
    key, bits = np.uint64(0), tree.frame.view(np.uint64)
    for i in range(problem.action):
        key = mix(key + GAMMA + (bits[i] if tree.frame[i] else np.uint64(0)))  # -0.0 is 0.0.
    index, parent, turns, is_low = edge.child, 0, key, False
    while index and tree.nodes[index].key != key:
        parent, is_low, turns = index, turns & np.uint64(1) == 0, turns >> np.uint64(1)
        index = tree.nodes[parent].low if is_low else tree.nodes[parent].high
    if not index:
        index = _new_node(problem, tree, edge, key)
        if parent and is_low:
            tree.nodes[parent].low = index
        elif parent:
            tree.nodes[parent].high = index
    if index:
        tree.nodes[index].draws += 1
        edge.draws += 1
    return index


@inlined
def _by_weight(problem: Problem, tree: Tree, edge: Any) -> int:
    """Pick a node in proportion to its draws, and offer it the frame's state. The frame gets the one that it keeps."""
    index, chance = edge.child, int(uniform(fresh_seed(tree)) * edge.draws)
    while chance >= tree.nodes[index].draws:
        chance -= tree.nodes[index].draws
        index = tree.nodes[index].sibling
    node, row, frame, size = tree.nodes[index], tree.rows[index], tree.frame, problem.reward - problem.state
    copy(row, 0, frame, 0, problem.action)
    call(problem, tree, problem.score, np.uint64(0))
    offered = frame[problem.answer]
    if problem.remember:
        call(problem, tree, problem.remember, fresh_seed(tree))
    for i in range(size):
        frame[problem.state + i], row[problem.action + i] = row[problem.action + i], frame[problem.state + i]
    if math.isnan(node.score):
        call(problem, tree, problem.score, np.uint64(0))
        node.score = frame[problem.answer]
    if offered >= node.score or uniform(fresh_seed(tree)) < math.exp(offered - node.score):
        node.score = offered
        copy(row, problem.action, frame, problem.state, size)
    else:
        copy(frame, problem.state, row, problem.action, size)
    return index


@inlined
def follow(problem: Problem, tree: Tree, edge: Any, depth: int) -> int:
    """The next node, or 0 if there is no room for it. Until an edge weighs, each repeated reading allows one more."""
    if problem.score and edge.children > _READINGS:
        repeats = 0 if edge.is_weighted else edge.draws - edge.children
        if edge.children - repeats > _READINGS * edge.tries**_READINGS_POWER:
            edge.is_weighted = True
            return _by_weight(problem, tree, edge)
    return _by_reading(problem, tree, edge, depth)
