"""Which action to try after a history: an upper confidence bound, over edges that widen as the visits grow."""

import math
from typing import Any

from beliefkit.decisions.tree_search.tree import Problem, Tree, call, copy, fresh_seed, take, uniform
from beliefkit.filters.discrete.kernels import inlined

# Chosen on RockSample(7, 8), Light-Dark, Van der Pol tag and eight classic tables, at 1,500 to 20,000 simulations.
_DRAWN, _DRAWN_POWER = 3.0, 0.3  # After n visits a node has drawn 3 n^0.3 actions.
_UNFAVOURED = 0.5  # It has opened 0.5 √n of the listed actions that are not favoured.
_FORCED = 0.5  # Each of k edges has had √(0.5 n / k) of them, so that one unlucky return is not final.
_REFINING = 0.5  # The share of new actions that are drawn near the best one.
_FEWEST_TO_REFINE, _MOST_CANDIDATES = 5, 32


@inlined
def _clear(edge: Any, action: int) -> None:
    edge.mean = edge.error = edge.handicap = edge.earned = edge.squares = 0.0
    edge.tries = edge.visits = edge.draws = edge.child = edge.children = edge.is_weighted = 0
    edge.action = action


@inlined
def _list_actions(problem: Problem, tree: Tree, node: Any) -> None:
    """Give a node all its edges, in random order but with the preferred ones first."""
    tally, count = tree.tally[0], problem.listed
    if tally.edges + count > len(tree.edges):
        return
    edges, favoured = tree.edges[tally.edges :], 0
    for i in range(count):  # Fisher and Yates's shuffle, inside out.
        j = int(uniform(fresh_seed(tree)) * (i + 1))
        _clear(edges[i], edges[j].action)
        edges[j].action = i
    if problem.preferred:
        call(problem, tree, problem.preferred, fresh_seed(tree))
        for i in range(count):
            if tree.frame[problem.answer + edges[i].action] > 0:
                edges[i].action, edges[favoured].action = edges[favoured].action, edges[i].action
                favoured += 1
    node.first, node.count, node.favoured = tally.edges, count, favoured or count
    tally.edges += count


@inlined
def _distance(problem: Problem, tree: Tree, action: int) -> float:
    """From the frame's action, squared."""
    total = 0.0
    for i in range(len(tree.scales)):
        total += ((tree.frame[problem.action + i] - tree.actions[action, i]) / tree.scales[i]) ** 2
    return total


@inlined
def _draw_action(problem: Problem, tree: Tree, node: Any) -> None:
    """Put a new action in the frame. As in Voronoi progressive widening (Lim, Tomlin and Sunberg, 2021), it is at times
    the one among many draws that is nearest to the best so far."""
    call(problem, tree, problem.preferred if problem.preferred and not node.count else problem.draw, fresh_seed(tree))
    if node.count < _FEWEST_TO_REFINE or uniform(fresh_seed(tree)) > _REFINING:
        return
    best, spare, nearest = tree.edges[node.first + node.best].action, tree.tally[0].actions, math.inf
    for _ in range(min(node.count, _MOST_CANDIDATES)):
        distance = _distance(problem, tree, best)
        if distance < nearest:
            nearest = distance
            copy(tree.frame, problem.action, tree.actions[spare], 0, len(tree.scales))
        call(problem, tree, problem.draw, fresh_seed(tree))
    if nearest < math.inf:
        take(problem, tree, spare)


@inlined
def _widen(problem: Problem, tree: Tree, node: Any) -> None:
    """Give a node an edge for a drawn action, unless it has that one. Its edges move whenever their count doubles."""
    tally, count = tree.tally[0], node.count
    if tally.actions == len(tree.actions) or tally.edges + 2 * count >= len(tree.edges):
        return
    _draw_action(problem, tree, node)
    for i in range(node.first, node.first + count):
        if _distance(problem, tree, tree.edges[i].action) == 0:
            return
    if count & (count - 1) == 0:
        for i in range(count):
            tree.edges[tally.edges + i] = tree.edges[node.first + i]
        node.first = tally.edges
        tally.edges += max(1, 2 * count)
    copy(tree.frame, problem.action, tree.actions[tally.actions], 0, len(tree.scales))
    _clear(tree.edges[node.first + count], tally.actions)
    tally.actions += 1
    node.count = node.favoured = count + 1


@inlined
def _challenger(tree: Tree, node: Any, width: float, is_root: bool) -> int:
    """The favoured edge with the highest bound after the best, if it is due for a try; else the best.

    A blind rollout's return is too low, so an edge gains with every visit, by more than its error tells. As in top-two
    sampling (Russo, 2016), the runner-up therefore keeps a share.
    """
    best = node.first + node.best
    rival, highest, tries = best, -math.inf, tree.edges[best].tries
    for i in range(node.first, node.first + node.favoured):
        edge = tree.edges[i]
        if i != best and edge.visits and edge.mean + width * edge.error > highest:
            rival, highest = i, edge.mean + width * edge.error
    own = tree.edges[rival].tries
    return rival if (2 * own < tries if is_root else float(own) ** 3 < float(tries) ** 2) else best


@inlined
def select(problem: Problem, tree: Tree, node: Any, is_root: bool) -> int:
    """The edge to follow, or -1 if the node has none and there is no room for one."""
    if problem.listed and not node.count:
        _list_actions(problem, tree, node)
    elif not problem.listed and node.count < _DRAWN * (node.visits + 1) ** _DRAWN_POWER:
        _widen(problem, tree, node)
    opened = min(node.count, node.favoured + int(_UNFAVOURED * math.sqrt(node.visits)))
    fewest = math.sqrt(_FORCED * node.visits / max(node.count, 1))
    width, chosen, highest = problem.exploration * math.sqrt(math.log(node.visits + 1)), -1, -math.inf
    for i in range(node.first, node.first + opened):
        edge = tree.edges[i]
        if edge.tries <= fewest:
            return i
        bound = edge.mean - edge.handicap + width * edge.error if edge.visits else -math.inf
        if bound > highest or chosen < 0 or (bound == highest and edge.tries < tree.edges[chosen].tries):
            chosen, highest = i, bound
    if problem.is_blind and chosen == node.first + node.best:
        return _challenger(tree, node, width, is_root)
    return chosen
