"""The point-based solver's compiled arithmetic: where a belief leads, and the two bounds on its value.

A belief here is sparse: the states that it allows, and a weight for each. Both bounds scale with the weights,
so the beliefs that follow an action are left unnormalised.
"""

import math
from typing import NamedTuple

import numpy as np

from beliefkit.filters.discrete.kernels import inner, kernel
from beliefkit.models.discrete.tables import Rows


class Problem(NamedTuple):
    transitions: Rows  # A row for each action and state.
    emissions: Rows
    rewards: np.ndarray
    discount: float


class Branches(NamedTuple):
    """The beliefs after one action. Branch i is for `observations[i]` and lies at `starts[i]:starts[i + 1]`."""

    observations: np.ndarray
    starts: np.ndarray
    states: np.ndarray
    weights: np.ndarray
    probs: np.ndarray  # Each branch's total weight.
    reached: np.ndarray  # Scratch: the states that the action reaches.
    spread: np.ndarray  # Scratch: a weight for each state, all zero between calls.
    tally: np.ndarray  # Scratch: a count for each observation, all zero between calls.


class AlphaVectors(NamedTuple):
    """The lower bound: alpha vectors, as the first `filled[0]` columns of `values`."""

    filled: np.ndarray
    values: np.ndarray
    actions: np.ndarray
    used: np.ndarray  # Whether a backup has used each since the last pruning.
    scores: np.ndarray  # Scratch: a number for each vector.


class Points(NamedTuple):
    """The beliefs visited so far, and the upper bound that they carry. Belief i lies at `starts[i]:starts[i + 1]`."""

    filled: np.ndarray
    starts: np.ndarray
    states: np.ndarray
    weights: np.ndarray
    keys: np.ndarray
    uppers: np.ndarray  # An upper bound for each belief and action.
    drops: np.ndarray  # How far each belief's upper bound lies below the plane through `corners`; 0 if unlisted.
    links: np.ndarray  # The next belief in a list of those with a drop and the same first state, or -1.
    heads: np.ndarray  # The first belief in each state's list.
    slots: np.ndarray  # A belief for each hash of a key.
    informed: np.ndarray  # The fast informed bound, for each action and state.
    corners: np.ndarray  # An upper bound for each state, if it is known for certain.


@inner
def dot(values: np.ndarray, states: np.ndarray, weights: np.ndarray) -> float:
    total = 0.0
    for k in range(len(states)):
        total += values[states[k]] * weights[k]
    return total


@inner
def branch(problem: Problem, states: np.ndarray, weights: np.ndarray, action: int, out: Branches) -> int:
    """Fill `out` with the beliefs that can follow, and give their number."""
    transitions, emissions, first = problem.transitions, problem.emissions, action * len(out.spread)
    reached = count = 0
    for i in range(len(states)):
        for k in range(transitions.starts[first + states[i]], transitions.starts[first + states[i] + 1]):
            state, weight = transitions.columns[k], weights[i] * transitions.values[k]
            if out.spread[state] == 0 and weight > 0:
                out.reached[reached] = state
                reached += 1
            out.spread[state] += weight
    for i in range(reached):
        for k in range(emissions.starts[first + out.reached[i]], emissions.starts[first + out.reached[i] + 1]):
            if out.tally[emissions.columns[k]] == 0:
                out.observations[count] = emissions.columns[k]
                count += 1
            out.tally[emissions.columns[k]] += 1
    for i in range(count):
        out.starts[i + 1] = out.starts[i] + out.tally[out.observations[i]]
        out.tally[out.observations[i]] = out.starts[i]
    for i in range(reached):
        state = out.reached[i]
        for k in range(emissions.starts[first + state], emissions.starts[first + state + 1]):
            place = out.tally[emissions.columns[k]]
            out.states[place], out.weights[place] = state, out.spread[state] * emissions.values[k]
            out.tally[emissions.columns[k]] = place + 1
        out.spread[state] = 0
    for i in range(count):
        out.tally[out.observations[i]], total = 0, 0.0
        for k in range(out.starts[i], out.starts[i + 1]):
            total += out.weights[k]
        out.probs[i] = total
    return count


@inner
def lower_bound(alphas: AlphaVectors, states: np.ndarray, weights: np.ndarray) -> tuple[float, int]:
    """The lower bound at a belief, and the vector that gives it."""
    count, scores, whole = alphas.filled[0], alphas.scores, len(states) // 4 * 4
    for j in range(count):
        scores[j] = 0.0
    for k in range(0, whole, 4):
        a, b = alphas.values[states[k]], alphas.values[states[k + 1]]
        c, d = alphas.values[states[k + 2]], alphas.values[states[k + 3]]
        p, q, r, s = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for j in range(count):
            scores[j] += (p * a[j] + q * b[j]) + (r * c[j] + s * d[j])
    for k in range(whole, len(states)):
        a, p = alphas.values[states[k]], weights[k]
        for j in range(count):
            scores[j] += p * a[j]
    top, best = scores[count - 1], count - 1
    for j in range(count - 1, -1, -1):
        if scores[j] > top:
            top, best = scores[j], j
    return top, best


@inner
def upper_bound(points: Points, states: np.ndarray, weights: np.ndarray, spread: np.ndarray) -> tuple[float, int]:
    """The upper bound at a belief, by the sawtooth rule or the informed bound, and the work that it took."""
    informed = -math.inf
    for action in range(len(points.informed)):
        informed = max(informed, dot(points.informed[action], states, weights))
    plane, mass, work = dot(points.corners, states, weights), 0.0, 0
    for k in range(len(states)):
        spread[states[k]] = weights[k]
        mass += weights[k]
    deepest = max(0.0, plane - informed)
    for state in states:
        point = points.heads[state]
        while point >= 0:
            share, needed = mass, deepest / points.drops[point]  # The share of this belief that the point makes up.
            for k in range(points.starts[point], points.starts[point + 1]):
                work += 1
                if spread[points.states[k]] < share * points.weights[k]:
                    share = spread[points.states[k]] / points.weights[k]
                if share <= needed:
                    break
            if share > needed:
                deepest = max(deepest, share * points.drops[point])
            point = points.links[point]
    for state in states:
        spread[state] = 0
    return plane - deepest, work


@inner
def update_sawtooth(points: Points, point: int, value: float) -> None:
    """Let the sawtooth pass through `value` at a point."""
    first, last = points.starts[point], points.starts[point + 1]
    drop = dot(points.corners, points.states[first:last], points.weights[first:last]) - value
    if drop > points.drops[point]:
        if points.drops[point] == 0:
            points.links[point], points.heads[points.states[first]] = points.heads[points.states[first]], point
        points.drops[point] = drop


@kernel
def inform(problem: Problem, informed: np.ndarray, states: np.ndarray, ones: np.ndarray, out: Branches) -> float:
    """Tighten the fast informed bound (Hauskrecht) for some states, and give the largest change."""
    change = 0.0
    for k, state in enumerate(states):
        for action in range(len(informed)):
            total = 0.0
            for i in range(branch(problem, states[k : k + 1], ones, action, out)):
                part, top = slice(out.starts[i], out.starts[i + 1]), -math.inf
                for values in informed:
                    top = max(top, dot(values, out.states[part], out.weights[part]))
                total += top
            fall = max(0.0, informed[action, state] - problem.rewards[action, state] - problem.discount * total)
            informed[action, state] -= fall
            change = max(change, fall)
    return change
