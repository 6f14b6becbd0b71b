"""Finding the readings near each track, in a k-d tree, so that no work is done for all pairs."""

import math
from typing import Any

import numpy as np
from numba import njit

from beliefkit.errors import ModelError
from beliefkit.jit.runtime.cached import cached
from beliefkit.numerics.spaces import Space

_LEAF = 8
MOST_PAIRS = 5_000_000


@njit(error_model="numpy")
def _tree(points: np.ndarray, scale: np.ndarray) -> Any:
    """Cuts each box across the middle of its longest side. A node's points lie between its `spans` in `order`."""
    count, size = points.shape
    order, spans, children = np.arange(count), np.zeros((2 * count, 2), np.int64), np.zeros(2 * count, np.int64)
    middles, halves = np.empty((2 * count, size)), np.empty((2 * count, size))
    spans[0, 1], node, nodes = count, 0, 1
    while node < nodes:
        start, end, longest = spans[node, 0], spans[node, 1], 0
        for axis in range(size):
            low, high = math.inf, -math.inf
            for k in range(start, end):
                low, high = min(low, points[order[k], axis]), max(high, points[order[k], axis])
            middles[node, axis], halves[node, axis] = low / 2 + high / 2, high / 2 - low / 2
            if halves[node, axis] * scale[longest] > halves[node, longest] * scale[axis]:
                longest = axis
        cut = start
        if size and end - start > _LEAF:
            for k in range(start, end):
                if points[order[k], longest] < middles[node, longest]:
                    order[k], order[cut], cut = order[cut], order[k], cut + 1
        if start < cut < end:
            spans[nodes, 0], spans[nodes, 1], spans[nodes + 1, 0], spans[nodes + 1, 1] = start, cut, cut, end
            children[node], nodes = nodes, nodes + 2
        node += 1
    return order, spans, children, middles, halves


@njit(inline="always")
def _distance(difference: float, turn: float) -> float:
    return abs(difference - turn * np.rint(difference * (1 / math.tau)) if turn else difference)


@cached(njit, nogil=True, error_model="numpy")
def _in_boxes(points: np.ndarray, centres: np.ndarray, reaches: np.ndarray, turns: np.ndarray, out: np.ndarray) -> int:
    """Counts the pairs of a box and a point in it, and writes those that `out` has room for.

    `turns` is 2π for an angle, and otherwise 0.
    """
    order, spans, children, middles, halves = _tree(points, reaches[0])
    pending, found = np.empty(len(children), np.int64), 0
    for box in range(len(centres)):
        pending[0], depth = 0, 1
        while depth:
            depth -= 1
            node, near = pending[depth], True
            for axis in range(len(turns)):
                gap = _distance(middles[node, axis] - centres[box, axis], turns[axis])
                near &= gap <= reaches[box, axis] + halves[node, axis]
            if near and children[node]:
                pending[depth], pending[depth + 1], depth = children[node], children[node] + 1, depth + 2
            elif near:
                for k in range(spans[node, 0], spans[node, 1]):
                    inside = True
                    for axis in range(len(turns)):
                        gap = _distance(points[order[k], axis] - centres[box, axis], turns[axis])
                        inside &= gap <= reaches[box, axis]
                    if found < out.shape[1]:
                        out[0, found], out[1, found] = box, order[k]
                    found += inside
    return found


def _pairs(points: np.ndarray, centres: np.ndarray, reaches: np.ndarray, turns: np.ndarray) -> np.ndarray:
    pairs = np.empty((2, 8 * len(centres)), np.int64)
    found = _in_boxes(points, centres, reaches, turns, pairs)
    if found > MOST_PAIRS:
        problem = f"{found:,} pairs of a track and a reading could match, and the limit is {MOST_PAIRS:,}"
        raise ModelError(f"readings: {problem}. Are the births or the noise far too wide?")
    if found > pairs.shape[1]:
        _in_boxes(points, centres, reaches, turns, pairs := np.empty((2, found), np.int64))
    return pairs[:, :found]


def _for_components(space: Space, reaches: np.ndarray) -> np.ndarray:
    """A turn by some angle changes no component of a quaternion by more than half of that."""
    result = reaches.take([space.place(i) for i in range(space.size)], axis=1)
    for start in space.rotations:
        result[:, start : start + 4] = np.linalg.norm(result[:, start : start + 3], axis=1, keepdims=True) / 2
    return result


def nearby(space: Space, readings: np.ndarray, expected: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    """Shape (2, pairs), in the tracks' order: a track, and a reading that is within its reach in all that was seen."""
    if not len(expected):
        return np.empty((2, 0), np.int64)
    if space.rotations:
        readings, expected, reaches = *map(space.normalize, (readings, expected)), _for_components(space, reaches)
    for own in (np.s_[:, start : start + 4] for start in space.rotations):  # q and -q are one rotation.
        readings[own], expected[own] = abs(readings[own]), abs(expected[own])
    turns, missing = np.array([math.tau * (i in space.angles) for i in range(space.size)]), np.isnan(readings)
    if not missing.any():
        return _pairs(readings, expected, reaches, turns)
    (patterns, groups), parts = np.unique(missing, axis=0, return_inverse=True), []
    for group, seen in enumerate(~patterns):
        rows = np.flatnonzero(groups == group)
        arrays = (array.compress(seen, axis=-1) for array in (readings[rows], expected, reaches, turns))
        tracks, among = _pairs(*arrays)
        parts.append([tracks, rows[among]])
    pairs = np.hstack(parts)
    return pairs.take(np.argsort(pairs[0], kind="stable"), axis=1)
