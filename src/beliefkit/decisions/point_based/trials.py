"""The point-based solver's compiled search: trials walk down from the start belief and back up each belief on the way.

Trials are of two kinds, which share the work. One follows the upper bound to where the bounds are furthest apart
(HSVI, Smith and Simmons) and tightens both. The other simulates an episode, steered by the current policy or by the
hidden state (FSVI, Shani, Brafman and Shimony), and raises only the lower bound, where a policy will really go.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from beliefkit.decisions.point_based.bounds import (
    AlphaVectors,
    Branches,
    Points,
    Problem,
    branch,
    dot,
    lower_bound,
    update_sawtooth,
    upper_bound,
)
from beliefkit.filters.discrete.kernels import inner, kernel
from beliefkit.models.discrete.tables import Rows

# `state` is a simulated trial's hidden state. `lead` is how much more work the trials on the bounds have had.
# `slack` is the gap that would do at this depth, and `least_gain` the smallest that is worth a new vector.
WALK = np.dtype(
    [(name, np.int64) for name in ("depth", "length", "kind", "state", "seed", "work", "lead")]
    + [("slack", np.float64), ("least_gain", np.float64)]
)
_BOUNDS, _POLICY, _STATE = range(3)
_NARROWING = 0.5  # A trial on the bounds aims to shrink the gap at the start to this part of itself.
_POLICY_SHARE = 0.7  # Of simulated trials, those that the policy steers.
_EXPLORATION = 0.1  # The chance of a random action in a simulated step.
_HORIZONS = 1.5  # The mean length of a simulated trial, in units of 1 / (1 - discount).


class Search(NamedTuple):
    """The trial in progress. It descends while `walk.depth < walk.length`, so a call can stop anywhere."""

    walk: np.ndarray  # One WALK.
    path: np.ndarray
    uppers: np.ndarray  # Scratch: the upper bound of each branch.
    choices: np.ndarray  # Scratch: two rows of a vector for each observation.
    next_values: np.ndarray  # Scratch: a number for each state.


@inner
def _uniform(walk: Any) -> float:
    """Knuth's MMIX generator. The search needs only variety, and repeats itself from run to run."""
    walk.seed = np.int64(np.uint64(walk.seed) * np.uint64(6364136223846793005) + np.uint64(1442695040888963407))
    return (walk.seed >> 11 & (1 << 53) - 1) / (1 << 53)


@inner
def _draw(walk: Any, rows: Rows, row: int) -> int:
    chance = _uniform(walk)
    for k in range(rows.starts[row], rows.starts[row + 1]):
        chance -= rows.values[k]
        if chance < 0:
            break
    return int(rows.columns[k])


@kernel
def visit(points: Points, states: np.ndarray, weights: np.ndarray, mass: float) -> int:
    """The point that matches a belief to single precision, which is added if there is none."""
    point, key = points.filled[0], np.uint64(0)
    first = last = points.starts[point]
    for k in range(len(states)):
        if weights[k] > 0:
            points.states[last], points.weights[last] = states[k], weights[k] / mass
            word = np.uint64(np.float32(points.weights[last]).view(np.uint32)) << np.uint64(32) | np.uint64(states[k])
            word *= np.uint64(0x9E3779B97F4A7C15)
            key += (word ^ word >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
            if points.weights[last] > points.weights[first]:  # The heaviest state first ends most comparisons early.
                points.states[first], points.states[last] = points.states[last], points.states[first]
                points.weights[first], points.weights[last] = points.weights[last], points.weights[first]
            last += 1
    slot = (key >> np.uint64(32)) % np.uint64(len(points.slots))
    if points.slots[slot] < point and points.keys[points.slots[slot]] == key:
        return points.slots[slot]
    points.slots[slot], points.keys[point], points.starts[point + 1], points.drops[point] = point, key, last, 0.0
    for action in range(len(points.informed)):
        values = points.informed[action]
        points.uppers[point, action] = dot(values, points.states[first:last], points.weights[first:last])
    points.filled[0] += 1
    return point


@inner
def _back_up_upper(problem: Problem, points: Points, search: Search, out: Branches, point: int) -> int:
    """Back up the upper bound. `out` is left with the branches of the most promising action; gives their number."""
    part, uppers = slice(points.starts[point], points.starts[point + 1]), points.uppers[point]
    states, weights, done, count = points.states[part], points.weights[part], -1, 0
    while True:  # The other actions' old bounds still hold, so only the largest needs a new one.
        action = 0
        for other in range(len(uppers)):
            action = other if uppers[other] > uppers[action] else action
        if action == done:
            update_sawtooth(points, point, uppers[action])
            return count
        done, count = action, branch(problem, states, weights, action, out)
        total = dot(problem.rewards[action], states, weights)
        for i in range(count):
            part = slice(out.starts[i], out.starts[i + 1])
            search.uppers[i], work = upper_bound(points, out.states[part], out.weights[part], out.spread)
            total += problem.discount * search.uppers[i]
            search.walk[0].work += 16 * work + (4 * len(uppers) + 50) * len(out.states[part])
        uppers[action] = min(uppers[action], total)


@inner
def _lower(alphas: AlphaVectors, walk: Any, states: np.ndarray, weights: np.ndarray) -> tuple[float, int]:
    """`lower_bound`, with its cost added to the work done."""
    walk.work += (alphas.filled[0] + 50) * (len(states) + 6)
    return lower_bound(alphas, states, weights)


@inner
def _back_up_lower(
    problem: Problem, points: Points, alphas: AlphaVectors, search: Search, out: Branches, point: int
) -> None:
    """The point-based backup: add the best new alpha vector for this belief, if it beats the known ones here."""
    part, walk = slice(points.starts[point], points.starts[point + 1]), search.walk[0]
    states, weights = points.states[part], points.weights[part]
    top, fallback = _lower(alphas, walk, states, weights)
    top, best, trying, chosen = top + walk.least_gain, -1, search.choices[0], search.choices[1]
    for action in range(len(problem.rewards)):
        if points.uppers[point, action] <= top:
            continue
        for observation in range(len(trying)):
            trying[observation] = fallback
        total = dot(problem.rewards[action], states, weights)
        for i in range(branch(problem, states, weights, action, out)):
            part = slice(out.starts[i], out.starts[i + 1])
            value, trying[out.observations[i]] = _lower(alphas, walk, out.states[part], out.weights[part])
            total += problem.discount * value
        if total > top:
            top, best, trying, chosen = total, action, chosen, trying
        walk.work += len(trying) + 10 * len(problem.transitions.values) * len(states) // len(problem.transitions.starts)
    if best < 0:
        return
    transitions, emissions, size, new = (
        problem.transitions,
        problem.emissions,
        len(search.next_values),
        alphas.filled[0],
    )
    for state in range(size):
        total = 0.0
        for k in range(emissions.starts[best * size + state], emissions.starts[best * size + state + 1]):
            total += emissions.values[k] * alphas.values[state, chosen[emissions.columns[k]]]
        search.next_values[state] = total
    for state in range(size):
        part = slice(transitions.starts[best * size + state], transitions.starts[best * size + state + 1])
        ahead = dot(search.next_values, transitions.columns[part], transitions.values[part])
        alphas.values[state, new] = problem.rewards[best, state] + problem.discount * ahead
    for vector in chosen:
        alphas.used[vector] = True
    alphas.actions[new], alphas.used[new], alphas.filled[0] = best, False, new + 1
    walk.work += 100 * size + 10 * (len(transitions.values) + len(emissions.values)) // len(problem.rewards)


@inner
def _widest(problem: Problem, points: Points, alphas: AlphaVectors, search: Search, out: Branches, point: int) -> int:
    """The branch whose bounds exceed by most the gap that would do at this depth, or -1."""
    walk, widest, most = search.walk[0], -1, 0.0
    walk.slack /= problem.discount
    for i in range(_back_up_upper(problem, points, search, out, point)):
        part = slice(out.starts[i], out.starts[i + 1])
        lower, _ = _lower(alphas, walk, out.states[part], out.weights[part])
        excess = search.uppers[i] - lower - walk.slack * out.probs[i]
        if excess > most:
            widest, most = i, excess
    return widest


@inner
def _simulated(
    problem: Problem, points: Points, alphas: AlphaVectors, search: Search, out: Branches, point: int
) -> int:
    """The branch that a simulated step takes, or -1 if there is nothing more to gain."""
    part, walk, size = slice(points.starts[point], points.starts[point + 1]), search.walk[0], len(search.next_values)
    states, weights = points.states[part], points.weights[part]
    lower, vector = _lower(alphas, walk, states, weights)
    action, top = 0, -math.inf
    for other in range(len(problem.rewards)):
        top = max(top, points.uppers[point, other])
        action = other if points.informed[other, walk.state] > points.informed[action, walk.state] else action
    if top - lower <= walk.least_gain:
        return -1
    if _uniform(walk) < _EXPLORATION:
        action = int(_uniform(walk) * len(problem.rewards))
    elif walk.kind == _POLICY:
        action = alphas.actions[vector]
    walk.state = _draw(walk, problem.transitions, action * size + walk.state)
    observation = _draw(walk, problem.emissions, action * size + walk.state)
    for i in range(branch(problem, states, weights, action, out)):
        if out.observations[i] == observation and out.probs[i] > 0:
            return i
    return -1


@kernel
def advance(
    problem: Problem, points: Points, alphas: AlphaVectors, search: Search, out: Branches, work: int, goal: float
) -> tuple[float, float]:
    """Search until `work` is spent, the bounds at the start are within `goal`, or a store is full. Gives the bounds."""
    walk, root = search.walk[0], slice(0, points.starts[1])
    walk.work = 0
    while True:
        full = points.filled[0] == len(points.keys) or alphas.filled[0] == len(alphas.actions)
        full |= points.starts[points.filled[0]] + len(search.next_values) > len(points.states)
        before = walk.work
        if walk.depth < 0 or full or walk.work > work:
            lower, upper = _lower(alphas, walk, points.states[root], points.weights[root])[0], -math.inf
            for value in points.uppers[0]:
                upper = max(upper, value)
            if full or walk.work > work or upper - lower <= goal:
                return lower, upper
            walk.depth, walk.length, walk.slack = 0, len(search.path) - 1, _NARROWING * (upper - lower)
            walk.kind = _BOUNDS if walk.lead <= 0 else _POLICY if _uniform(walk) < _POLICY_SHARE else _STATE
            if walk.kind != _BOUNDS:
                length = 2 - _HORIZONS * math.log(1 - _uniform(walk)) / (1 - problem.discount)
                walk.length = int(min(walk.length, length))
                walk.state = _draw(walk, Rows(points.starts, points.states, points.weights), 0)
        point = search.path[walk.depth]
        if walk.depth >= walk.length:
            _back_up_lower(problem, points, alphas, search, out, point)
            if walk.kind == _BOUNDS:
                _back_up_upper(problem, points, search, out, point)
            walk.depth = walk.length = walk.depth - 1
        else:
            if walk.kind == _BOUNDS:
                i = _widest(problem, points, alphas, search, out, point)
            else:
                i = _simulated(problem, points, alphas, search, out, point)
            if i < 0:
                walk.length = walk.depth
            else:
                part = slice(out.starts[i], out.starts[i + 1])
                walk.depth += 1
                search.path[walk.depth] = visit(points, out.states[part], out.weights[part], out.probs[i])
        walk.lead += (walk.work - before) * (1 if walk.kind == _BOUNDS else -1)


@kernel
def mark_best(points: Points, alphas: AlphaVectors, start: int, stop: int) -> None:
    """Mark as used the best vector at each of some points."""
    for point in range(start, stop):
        part = slice(points.starts[point], points.starts[point + 1])
        alphas.used[lower_bound(alphas, points.states[part], points.weights[part])[1]] = True


@kernel
def rebuild_sawtooth(points: Points) -> None:
    """Lower the corners to what the points on them have shown, and measure every drop afresh."""
    for state in range(len(points.heads)):
        points.heads[state] = -1
    for lowering in (True, False):
        for point in range(points.filled[0]):
            value, first = -math.inf, points.starts[point]
            for bound in points.uppers[point]:
                value = max(value, bound)
            if lowering and points.starts[point + 1] == first + 1:
                points.corners[points.states[first]] = min(points.corners[points.states[first]], value)
            elif not lowering and points.drops[point] > 0:
                points.drops[point] = 0.0
                update_sawtooth(points, point, value)
