"""Collision probability over a whole window, by importance sampling of the orbits that do collide.

A pair of orbits that collides spends some time T inside the hard-body sphere, so

    P(collision) = integral over t of P(inside at t) E[1 / T | inside at t].

That counts each pair once, however slowly or often it meets. A sample is a time, nine directions that leave the miss
vector alone, and a point of the sphere, which the other three directions are solved to hit. Linearisation only steers
the samples; their weights are exact. `pair` and `z` are as in `encounters`.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from beliefkit.space.collision.conjunction import Window
from beliefkit.space.collision.encounters import likeliest_collisions, relative_states, time_within

_BATCH = 1500
_MOST_BATCHES = 20
_WANTED_ERROR = 0.02
_BEYOND_FLOATS = 37.0  # A normal tail past this many standard deviations is under 1e-299.
_NODES_PER_ORBIT = 48
_MOST_NODES = 20_000


class _Nodes(NamedTuple):
    """Times, and what `likeliest_collisions` finds at each."""

    times: np.ndarray
    z: np.ndarray
    axes: np.ndarray
    stds: np.ndarray
    directions: np.ndarray
    means: np.ndarray


class Estimate(NamedTuple):
    """A probability, its standard error, the median time of the collisions, and the seconds that hold 96% of them."""

    value: float
    error: float
    time: float
    duration: float


def sampled_probability(
    pair: np.ndarray, radius: float, window: Window, rng: np.random.Generator, sigmas: float = _BEYOND_FLOATS
) -> Estimate:
    """The estimate, which is all 0 where no collision lies within `sigmas` standard deviations."""
    turns = (window[1] - window[0]) * pair[:, 0, 6].max() / (2 * np.pi)
    with np.errstate(all="ignore"):  # Far from an encounter the likeliest collision need not be an orbit at all.
        nodes = _resolve_window(pair, radius, np.linspace(*window, 8 + int(_NODES_PER_ORBIT * turns)), sigmas)
        depth = np.vecdot(nodes.z, nodes.z)
        if depth.min() > sigmas**2:
            return Estimate(0.0, 0.0, 0.0, 0.0)
        rate = np.exp((depth.min() - depth) / 2) * np.prod(np.minimum(radius / nodes.stds, 1), axis=1)
        rate *= nodes.means[:, 1] / radius + 1 / (window[1] - window[0])
        shares = np.diff(nodes.times) * (rate[:-1] + rate[1:])
        shares /= shares.sum()
        weights = np.empty(0)
        for _ in range(_MOST_BATCHES):
            weights = np.append(weights, _weights(pair, radius, nodes, shares, rng, 1 + int(turns / 4)))
            value = weights.mean()
            spread = np.std(weights / value) / np.sqrt(len(weights)) if value else 0.0
            if value and spread <= _WANTED_ERROR * (1.0 if value < 0.1 else 0.4):
                break
    early, median, late = np.interp([0.02, 0.5, 0.98], np.cumsum(np.append(0.0, shares)), nodes.times)
    return Estimate(min(float(value), 1.0), float(value * spread), float(median), float(late - early))


def _resolve_window(pair: np.ndarray, radius: float, times: np.ndarray, sigmas: float) -> _Nodes:
    """Cut up every interval in which a collision could matter, until the likeliest one moves little across it."""
    nodes = _Nodes(times, *likeliest_collisions(pair, radius, times))
    while len(nodes.times) < _MOST_NODES:
        distance, gaps = np.linalg.norm(nodes.z, axis=1), np.diff(nodes.times)
        moves = np.linalg.norm(np.diff(nodes.z, axis=0), axis=1)
        pace = np.pad(moves / gaps, 1)
        reach = gaps * np.maximum.reduce([pace[:-2], pace[1:-1], pace[2:]])
        _, speed, spread = np.maximum(nodes.means[:-1], nodes.means[1:]).T
        clearance = (nodes.means[:-1, 0] + nodes.means[1:, 0]) / 2 - 0.6 * speed * gaps - radius
        lowest = np.maximum((distance[:-1] + distance[1:]) / 2 - reach, clearance / (1.2 * spread))
        coarse = (reach > 0.7) | (np.abs(np.diff(distance**2)) > 4)
        cut = coarse & (lowest < min(np.sqrt(distance.min() ** 2 + 25), sigmas)) & (gaps > 1e-6)
        if not cut.any():
            break
        times = (nodes.times[:-1][cut, None] + gaps[cut, None] * [1 / 3, 2 / 3]).ravel()
        new = _Nodes(times, *likeliest_collisions(pair, radius, times))
        order = np.argsort(np.append(nodes.times, new.times))
        nodes = _Nodes(*(np.concatenate(both)[order] for both in zip(nodes, new, strict=True)))
    return nodes


def _in_sphere(means: np.ndarray, stds: np.ndarray, radius: float, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Standard normal draws (n, 3) that put `means + stds * draws` in the sphere, and their weights.

    One axis at a time, narrowest first, each is drawn from its normal cut to the room that is left.
    """
    draws, weights, room = np.empty_like(means), np.ones(len(means)), np.full(len(means), radius**2)
    for axis in range(3):
        mean, std, half = means[:, axis], stds[:, axis], np.sqrt(np.maximum(room, 0))
        low, high = ndtr((-half - np.abs(mean)) / std), ndtr((half - np.abs(mean)) / std)
        draws[:, axis] = ndtri(low + rng.random(len(means)) * (high - low)) * np.where(mean < 0, -1, 1)
        weights *= high - low
        room -= (mean + std * draws[:, axis]) ** 2
    return draws, weights


def _weights(
    pair: np.ndarray, radius: float, nodes: _Nodes, shares: np.ndarray, rng: np.random.Generator, pieces: int
) -> np.ndarray:
    """One batch of unbiased estimates. `pieces` keeps each native call short."""
    interval = np.searchsorted(np.cumsum(shares)[:-1], (np.arange(_BATCH) + rng.random(_BATCH)) / _BATCH)
    gap, fraction = np.diff(nodes.times)[interval], rng.random(_BATCH)
    times = nodes.times[interval] + gap * fraction
    _, likeliest, axes, stds, directions, _ = (field[interval + (fraction > 0.5)] for field in nodes)

    free = rng.standard_normal((_BATCH, 12))
    free -= np.matvec(directions.mT, np.matvec(directions, free))
    held = np.matvec(directions, likeliest)

    def miss(coordinates: np.ndarray) -> np.ndarray:
        """The miss vector along `axes`, for coordinates (n, m, 3) along `directions`."""
        return relative_states(pair, free[:, None] + coordinates @ directions, times)[..., :3] @ axes

    means = miss(held[:, None])[:, 0] - stds * held
    drawn, weights = _in_sphere(means, stds, radius, rng)
    target = means + stds * drawn
    steps = np.minimum(radius / stds, 1.0)
    near = miss(drawn[:, None] + np.eye(4, 3, -1) * steps[:, None])
    jacobians = (near[:, 1:] - near[:, :1]) / steps[:, :, None] / stds[:, None]
    cofactors = np.cross(jacobians[:, [1, 2, 0]], jacobians[:, [2, 0, 1]])
    determinant = np.vecdot(jacobians[:, 0], cofactors[:, 0])
    solved, residual = drawn, target - near[:, 0]
    for _ in range(12):
        solved = solved + np.matvec(cofactors, residual / stds) / determinant[:, None]
        residual = target - miss(solved[:, None])[:, 0]
        if not np.any(np.abs(residual) > 1e-3 * radius):
            break
    weights *= np.exp((np.vecdot(drawn, drawn) - np.vecdot(solved, solved)) / 2) / np.abs(determinant)

    z = (free + np.matvec(directions.mT, solved)).reshape(-1, 2, 6)
    orbits = pair[..., 6] + np.matvec(pair[..., :6], z)
    parts = zip(np.array_split(orbits, pieces), np.array_split(times, pieces), strict=True)
    inside = np.concatenate([time_within(some, radius, begin, *nodes.times[[0, -1]]) for some, begin in parts])
    weights *= gap / shares[interval] / inside
    return np.where(np.isfinite(weights), weights, 0.0)
