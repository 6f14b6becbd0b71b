"""Every minimum of the distance between one orbit and many, by branch and bound.

A path whose acceleration never exceeds A stays within A h^2 / 8 of its chord over h seconds. So an interval is dropped
if the chord of the relative position misses by more than that, and is halved if not. Only positions are used, since
SGP4's velocity is not quite their derivative.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from beliefkit.space.element_sets import GROUND, MU

FIRST_STEP = 960.0  # Seconds. In a longer interval the bound is wider than the Earth, and drops nothing in low orbit.
_HALVINGS = 6  # Down to 15 s, a degree of the lowest orbit, which holds one minimum at most.
_MARGIN = 1.25  # On the gravity at the ground, for oblateness, drag and thrust.
_SLACK = 1000.0  # Metres, for the small jumps in SGP4's deep-space terms.
_BISECTIONS = 26  # From 30 s to under a microsecond.

Separation = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Orbits(Protocol):
    """Objects known by their indices, at times in seconds."""

    def teme(self, objects: np.ndarray, seconds: np.ndarray) -> np.ndarray: ...

    def lifetimes(self, start: float, stop: float) -> tuple[np.ndarray, np.ndarray]: ...


def closest_times(
    primary: Orbits, others: Orbits, first: np.ndarray, last: np.ndarray, distance: float
) -> tuple[np.ndarray, np.ndarray]:
    """The object and the time of each minimum under `distance`, from its `first` time to its `last`, both included."""

    def separation(objects: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        distinct, copies = np.unique(seconds, return_inverse=True)
        return others.teme(objects, seconds)[:, :3] - primary.teme(np.zeros(len(distinct), int), distinct)[copies, :3]

    objects, bounds = np.flatnonzero(last > first), np.zeros(len(first))
    if not len(objects):
        return objects, np.empty(0)
    ends = np.column_stack([first, last])[objects]
    own = _acceleration(primary, np.zeros(1, int), np.array([[ends.min(), ends.max()]]))
    bounds[objects] = own + _acceleration(others, objects, ends)
    steps = int(np.ceil(np.max(last - first) / FIRST_STEP)) << _HALVINGS
    step = (last - first) / steps

    def at_nodes(objects: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        return separation(objects, np.clip(first[objects] + nodes * step[objects], first[objects], last[objects]))

    objects, nodes = _near_intervals(at_nodes, objects, steps, distance + _SLACK, bounds * step**2 / 8)
    objects, nodes = _lowest_nodes(at_nodes, objects, nodes, steps)
    low, high = (first[objects] + np.clip(nodes + side, 0, steps) * step[objects] for side in (-1, 1))
    seconds = _bisected(separation, objects, low, high)
    for end in (first[objects], last[objects]):
        seconds = np.where(np.abs(seconds - end) < 1e-3, end, seconds)
    is_near = np.linalg.norm(separation(objects, seconds), axis=1) <= distance
    return objects[is_near], seconds[is_near]


def _acceleration(orbits: Orbits, objects: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """A bound for each object between its two `ends`: gravity at the ground, times any excess over gravity.

    Far from its epoch SGP4's drag polynomial hurries an object along faster than gravity could, most so at an end.
    """
    step = np.minimum(np.diff(ends) / 2, 1.0)
    seconds = ends.repeat(3, axis=1) + step * [0, 1, 2, -2, -1, 0]
    r = orbits.teme(objects.repeat(6), seconds.ravel())[:, :3].reshape(-1, 2, 3, 3)
    measured = np.linalg.norm(np.diff(r, 2, axis=2)[:, :, 0], axis=2) / step**2
    excess = measured * np.vecdot(r[:, :, 1], r[:, :, 1]) / MU
    return _MARGIN * MU / GROUND**2 * np.fmax(excess, 1).max(axis=1)


def _near_intervals(
    at_nodes: Separation, objects: np.ndarray, steps: int, distance: float, sag: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The object and first node of each step that may come within `distance`. `sag` is the bound over one step."""
    width = 1 << _HALVINGS
    grid = np.arange(0, steps + 1, width)
    points = at_nodes(objects.repeat(len(grid)), np.tile(grid, len(objects))).reshape(-1, len(grid), 3)
    left, right = points[:, :-1].reshape(-1, 3), points[:, 1:].reshape(-1, 3)
    objects, nodes = objects.repeat(len(grid) - 1), np.tile(grid[:-1], len(objects))
    while True:
        chord = right - left
        share = np.clip(-np.vecdot(left, chord) / (np.vecdot(chord, chord) + 1e-30), 0, 1)
        kept = ~(np.linalg.norm(left + share[:, None] * chord, axis=1) > distance + sag[objects] * width**2)
        objects, nodes, left, right = objects[kept], nodes[kept], left[kept], right[kept]
        if width == 1:
            return objects, nodes
        width //= 2
        middle = at_nodes(objects, nodes + width)
        left, right = np.hstack([left, middle]).reshape(-1, 3), np.hstack([middle, right]).reshape(-1, 3)
        objects, nodes = objects.repeat(2), np.add.outer(nodes, [0, width]).ravel()


def _lowest_nodes(
    at_nodes: Separation, objects: np.ndarray, nodes: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ends of those steps that are closer than both their neighbours. Of a level stretch, only the first is."""
    keys = np.unique(np.add.outer(objects * (steps + 3) + nodes + 1, [-1, 0, 1, 2]))
    objects, nodes = keys // (steps + 3), keys % (steps + 3) - 1
    distance = np.linalg.norm(at_nodes(objects, nodes), axis=1)
    distance[(nodes < 0) | (nodes > steps) | np.isnan(distance)] = np.inf
    is_lowest = (keys[2:] - keys[:-2] == 2) & (distance[1:-1] < distance[:-2]) & (distance[1:-1] <= distance[2:])
    return objects[1:-1][is_lowest], nodes[1:-1][is_lowest]


def _bisected(separation: Separation, objects: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The time from `low` to `high` at which the distance stops falling, by central differences."""
    start, stop = low, high
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        step = np.minimum(np.minimum(middle - start, stop - middle), 0.1)
        points = separation(objects.repeat(2), np.column_stack([middle - step, middle + step]).ravel())
        before, after = np.vecdot(points, points).reshape(-1, 2).T
        low, high = np.where(after < before, middle, low), np.where(after < before, high, middle)
    return (low + high) / 2
