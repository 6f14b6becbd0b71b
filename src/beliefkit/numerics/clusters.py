"""Cutting a weighted cloud into clusters that are each near enough to one Gaussian."""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

_DEEPEST = 6
_NEIGHBOURS = 5
_MOST_LEVELS = 64


class Cluster(NamedTuple):
    """`members` are indices. `z @ root` has the cluster's covariance for standard normal z, and `whiten` undoes it.

    A state past `low` or `high` may be impossible. Hardly any member is further out than `edge`, a squared
    whitened distance.
    """

    members: np.ndarray
    mean: np.ndarray
    root: np.ndarray
    whiten: np.ndarray
    low: np.ndarray
    high: np.ndarray
    ess: float
    edge: float


def discrete_components(points: np.ndarray, few: int) -> np.ndarray:
    """Which components are whole numbers, take at most `few` values, or lie on a grid."""
    found = np.zeros(points.shape[1], bool)
    for j, values in enumerate(points.T):
        levels = np.unique(values)
        steps = np.diff(levels) / np.diff(levels).min(initial=math.inf)
        on_grid = steps.max(initial=0) < 1e4 and (np.abs(steps - np.rint(steps)) < 1e-6).all()
        whole = np.abs(levels).max() < 1e15 and (levels == np.rint(levels)).all()
        found[j] = on_grid or whole or len(levels) <= few
    return found


def unwrapping_cut(angles: np.ndarray) -> float:
    """The middle of the widest gap on the circle."""
    ordered = np.sort(angles % math.tau)
    gaps = np.diff(ordered, append=ordered[0] + math.tau)
    return float(ordered[gaps.argmax()] + gaps.max() / 2)


def _shape(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the root and the whitening matrix, from correlations so that units do not matter."""
    weights = weights / weights.sum()
    mean = points[0] + weights @ (points - points[0])
    offsets = (points - mean) * np.sqrt(weights)[:, None]
    cov = offsets.T @ offsets
    std = np.sqrt(cov.diagonal())
    inverse = np.divide(1, std, out=np.zeros_like(std), where=std > 0)
    values, vectors = np.linalg.eigh(cov * inverse * inverse[:, None])
    scales, vectors = np.sqrt(values[values > 1e-14]), vectors[:, values > 1e-14]
    return mean, (vectors * scales).T * std, vectors / scales * inverse[:, None]


def _gap(ordered: np.ndarray) -> tuple[float, float]:
    """How stark the starkest empty stretch in sorted values of unit variance is (above 1: a real gap), and where."""
    levels = ordered[np.diff(ordered, prepend=-math.inf) > 0]
    if len(levels) < 4 * _NEIGHBOURS:
        return 0.0, 0.0
    i = int(np.diff(levels).argmax())
    width, sides = levels[i + 1] - levels[i], (levels[: i + 1], levels[i + 1 :])
    if min(map(len, sides)) <= _NEIGHBOURS:  # A few strays are cut off only when they are far beyond any tail.
        return width / (8 * max(sides, key=len).std()), levels[i] + width / 2
    spacing = max(levels[i] - levels[i - _NEIGHBOURS], levels[i + 1 + _NEIGHBOURS] - levels[i + 1]) / _NEIGHBOURS
    return min(width / (15 * spacing), width / 0.25), levels[i] + width / 2


def _cut(points: np.ndarray, weights: np.ndarray, mean: np.ndarray, whiten: np.ndarray) -> np.ndarray | None:
    """Which side of the best cut each point is on, if there is a gap or two Gaussians fit clearly better than one."""
    count, rank = len(points), whiten.shape[1]
    if not rank or count < 4 * _NEIGHBOURS:
        return None
    weights, white = weights / weights.sum(), (points - mean) @ whiten
    views = white if rank == 1 else np.hstack([white, points - mean])
    spreads = np.sqrt(weights @ views**2)
    views = (views[:, spreads > 0] / spreads[spreads > 0]).T
    ess = 1 / (weights @ weights)
    best, chosen = (rank + 1) * (rank + 2) / 4 * math.log(ess) / ess, None  # The Bayesian information criterion.
    for view in views:
        order = view.argsort()
        starkness, place = _gap(view[order])
        if starkness > 1:
            return view < place
        mass, moment = np.cumsum(weights[order])[:-1], np.cumsum(weights[order] * view[order])[:-1]
        side = view <= view[order[(moment**2 / np.maximum(mass * (1 - mass), 1e-12)).argmax()]]
        gain = 0.0
        for part in (side, ~side):
            own = weights[part]
            if not own.size or own.sum() ** 2 < 3 * (rank + 2) * (own @ own):
                gain = -math.inf
                break
            offsets = white[part] - own @ white[part] / own.sum()
            gain += own.sum() * (
                math.log(own.sum()) - np.linalg.slogdet((offsets.T * own) @ offsets / own.sum())[1] / 2
            )
        if gain > best:
            best, chosen = gain, side
    return chosen


def _bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A component stops at its extreme if it is crowded there, unlike a tail; else at 0 or 1 if it never passes."""
    ordered, count = np.sort(points, axis=0), len(points)
    low = np.where(ordered[0] >= 0, 0.0, -math.inf)
    high = np.where(ordered[-1] <= 0, 0.0, np.where((ordered[0] >= 0) & (ordered[-1] <= 1), 1.0, math.inf))
    if count < 4 * _NEIGHBOURS:
        return low, high
    inner, normal = max(_NEIGHBOURS, count // 30), NormalDist()
    tail = (normal.inv_cdf((inner + 0.5) / count) - normal.inv_cdf(0.5 / count)) * ordered.std(axis=0)
    crowded = ordered[inner] - ordered[0] < 0.25 * tail, ordered[-1] - ordered[-1 - inner] < 0.25 * tail
    return np.where(crowded[0], ordered[0], low), np.where(crowded[1], ordered[-1], high)


def clusters(points: np.ndarray, weights: np.ndarray, angles: tuple[int, ...]) -> Iterator[Cluster]:
    """Clusters of unwrapped points with positive weights. Discrete components get no spread, and sort points apart."""
    fixed = discrete_components(points, min(16, len(points) // 20))
    free = np.where(fixed, 0.0, points)

    def grow(members: np.ndarray, bounds: tuple[np.ndarray, np.ndarray], depth: int) -> list[Cluster]:
        own, share = free[members], weights[members]
        mean, root, whiten = _shape(own, share)
        side = _cut(own, share, mean, whiten) if depth < _DEEPEST else None
        if side is None:
            edge = np.sort(np.square((own - mean) @ whiten).sum(axis=1))[-_NEIGHBOURS:][0]
            return [Cluster(members, mean, root, whiten, *bounds, share.sum() ** 2 / (share @ share), edge)]
        parts = [part for half in (side, ~side) for part in grow(members[half], bounds, depth + 1)]
        largest = max(parts, key=lambda part: len(part.members))
        # A few strays have no shape to speak of, so they borrow their neighbour's.
        borrowed: dict[str, Any] = {"root": largest.root, "whiten": largest.whiten}
        return [part._replace(**borrowed) if len(part.members) <= _NEIGHBOURS else part for part in parts]

    groups = (
        np.unique(points[:, fixed], axis=0, return_inverse=True)[1].ravel()
        if fixed.any()
        else np.zeros(len(points), int)
    )
    if groups.max() >= min(_MOST_LEVELS, len(points) // 10):
        groups[:] = 0
    for group in range(groups.max() + 1):
        members = np.flatnonzero(groups == group)
        low, high = _bounds(points[members])
        low[list(angles)], high[list(angles)] = -math.inf, math.inf
        yield from grow(members, (low, high), 0)
