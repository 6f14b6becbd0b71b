"""Cutting a weighted cloud into clusters that are each near enough to one Gaussian."""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.uniform import Uniform

_DEEPEST = 6
_NEIGHBOURS = 5
_MOST_LEVELS = 64
_NARROWEST_GAP = 0.25  # In standard deviations.
_OPEN = np.array([[-math.inf], [math.inf]])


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

    @property
    def width(self) -> float:
        """A kernel's width as a share of the cluster's: Silverman's rule, widened because shrinkage undoes its bias."""
        return float(min(0.9, 2.2 * (4 / (self.ess * (len(self.root) + 2))) ** (1 / (len(self.root) + 4))))


def on_grid(levels: np.ndarray) -> bool:
    """Whether distinct, sorted values are whole numbers or evenly spaced."""
    steps = levels[1:] - levels[:-1]
    steps /= steps.min(initial=math.inf)
    if steps.max(initial=0) < 1e4 and (np.abs(steps - np.rint(steps)) < 1e-6).all():
        return True
    return bool((levels == np.rint(levels)).all() and np.abs(levels).max() < 1e15)


def _discrete(values: np.ndarray) -> np.ndarray:
    """Which values are discrete: all, if they lie on a grid or are few; else those that unrelated particles share.

    Copies made by resampling lie side by side, so a run of one value counts once.
    """
    firsts = np.sort(np.append(values[0], values[1:][values[1:] != values[:-1]]))
    starts = np.flatnonzero(np.append(True, firsts[1:] != firsts[:-1]))
    levels = firsts[starts]
    if len(levels) <= min(16, len(values) // 20) or on_grid(levels):
        return np.ones(len(values), bool)
    if len(levels) == len(firsts):
        return np.zeros(len(values), bool)
    runs = np.diff(starts, append=len(firsts))
    return np.isin(values, levels[runs > max(2, len(firsts) // 200)]) | (runs[runs > 1].sum() > 0.9 * len(firsts))


def unwrapped(points: np.ndarray, angles: tuple[int, ...]) -> np.ndarray:
    """A copy in which each angle's circle is cut in the middle of its widest gap."""
    points = points.copy()
    for i in angles:
        ordered = np.sort(points[:, i] % math.tau)
        gaps = np.diff(ordered, append=ordered[0] + math.tau)
        cut = ordered[gaps.argmax()] + gaps.max() / 2 - math.tau
        points[:, i] -= math.tau * np.floor((points[:, i] - cut) / math.tau)
    return points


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


def _gap(ordered: np.ndarray, family: float) -> float | None:
    """The middle of a stark empty stretch in sorted values of unit variance, if there is one."""
    levels = ordered[np.diff(ordered, prepend=-math.inf) > 0]
    if len(levels) < 4 * _NEIGHBOURS:
        return None
    i = int(np.diff(levels).argmax())
    width, sides = levels[i + 1] - levels[i], (levels[: i + 1], levels[i + 1 :])
    if min(map(len, sides)) <= _NEIGHBOURS + family:  # A few strays are cut off only when far beyond any tail.
        least = 8 * max(sides, key=len).std()
    else:
        near = [min(len(side) - 1, max(int(_NEIGHBOURS * family), len(levels) // 25)) for side in sides]
        least = max(
            _NARROWEST_GAP, 3 * (levels[i] - levels[i - near[0]]), 3 * (levels[i + 1 + near[1]] - levels[i + 1])
        )
    return levels[i] + width / 2 if width > least else None


def _gains(white: np.ndarray, weights: np.ndarray, sides: np.ndarray, family: float) -> np.ndarray:
    """For each cut: how much better, in log-likelihood a point, a Gaussian for each side fits than one for all."""
    shares, rank = np.vstack([sides, ~sides]) * weights, white.shape[1]
    mass = shares.sum(axis=1)
    enough = mass * mass > 3 * (rank + 2) * family * (shares @ weights)
    mass[~enough] = 1
    means = shares @ white / mass[:, None]
    columns = np.ascontiguousarray(white.T)
    seconds = np.stack([shares @ (columns * column).T for column in columns], axis=1) / mass[:, None, None]
    log_dets = np.linalg.slogdet(seconds - means[:, :, None] * means[:, None] + 1e-12 * np.eye(rank))[1]
    return np.where(enough, mass * (np.log(mass) - log_dets / 2), -math.inf).reshape(2, -1).sum(axis=0)


def _cut(points: np.ndarray, weights: np.ndarray, mean: np.ndarray, whiten: np.ndarray) -> np.ndarray | None:
    """Which side of the best cut each point is on, if there is a gap or two Gaussians fit clearly better than one."""
    count, rank = len(points), whiten.shape[1]
    if not rank or count < 4 * _NEIGHBOURS:
        return None
    weights, white = weights / weights.sum(), (points - mean) @ whiten
    steps = np.diff(white, axis=0)  # Relatives lie side by side, and are not independent evidence.
    family = min(max(2 * count / max(np.linalg.eigvalsh(steps.T @ steps)[0], 1e-9), 1), max(1, count / 25))
    views = white.T if rank == 1 else np.vstack([white.T, (points - mean).T])
    spreads = np.sqrt(views**2 @ weights)
    views = np.ascontiguousarray(views[spreads > 0]) / spreads[spreads > 0, None]

    ordered, margin = np.sort(views), int(_NEIGHBOURS + family)
    gaps = np.diff(ordered)
    for i in np.flatnonzero((gaps[:, margin:-margin].max(axis=1) > _NARROWEST_GAP) | (gaps.max(axis=1) > 2)):
        if (place := _gap(ordered[i], family)) is not None:
            return views[i] < place

    sums, sizes = np.cumsum(ordered - ordered.mean(axis=1)[:, None], axis=1)[:, :-1], np.arange(1, count)
    middles = ordered[range(len(views)), (sums * sums / (sizes * (count - sizes))).argmax(axis=1), None]
    low, high = ordered[:, count // 4, None], ordered[:, 3 * count // 4, None]
    sides = np.vstack([views <= middles, np.abs(views - (low + high) / 2) < 2.3 * (high - low)])  # Halves; heavy tails.
    gains, ess = _gains(white, weights, sides, family), max(2, 1 / (weights @ weights) / family)
    penalty = (rank + 1) * (rank + 2) / 4 * math.log(ess) / ess  # The Bayesian information criterion.
    return sides[gains.argmax()] if gains.max() > penalty else None


def bounds_of(points: np.ndarray, limits: np.ndarray = _OPEN) -> np.ndarray:
    """The limits that the points keep to; or else a component's extreme, if it is crowded there, unlike a tail."""
    ordered, count = np.sort(np.asfortranarray(points), axis=0), len(points)
    bounds = np.where([ordered[0] >= limits[0], ordered[-1] <= limits[1]], limits, _OPEN)
    if count < 4 * _NEIGHBOURS:
        return bounds
    inner, normal = max(_NEIGHBOURS, count // 30), NormalDist()
    tail = (normal.inv_cdf((inner + 0.5) / count) - normal.inv_cdf(0.5 / count)) * ordered.std(axis=0)
    ends = ordered[[0, -1]]
    for side, j in np.argwhere(np.isinf(bounds) & (np.abs(ends - ordered[[inner, -1 - inner]]) < 0.25 * tail)):
        levels = np.unique(ordered[:, j])[:: 1 - 2 * side]  # Copies of one particle are no crowd.
        if abs(levels[0] - levels[: inner + 1][-1]) < 0.25 * tail[j]:
            bounds[side, j] = levels[0]
    return bounds


def clusters(points: np.ndarray, weights: np.ndarray, angles: tuple[int, ...], limits: np.ndarray) -> Iterator[Cluster]:
    """Clusters of unwrapped points with positive weights. Discrete values get no spread, and sort points apart.

    `limits` holds each component's lower and upper bound, as known so far, and loses those that a point has
    passed.
    """
    fixed = np.column_stack([_discrete(values) for values in points.T])
    free = np.where(fixed, 0.0, points)
    columns = np.ascontiguousarray(points.T)
    limits[:] = np.where([columns.min(axis=1) >= limits[0], columns.max(axis=1) <= limits[1]], limits, _OPEN)

    def grow(members: np.ndarray, bounds: np.ndarray, depth: int) -> list[Cluster]:
        own, share = free[members], weights[members]
        mean, root, whiten = _shape(own, share)
        side = _cut(own, share, mean, whiten) if depth < _DEEPEST else None
        if side is None:
            edge = np.sort(np.square((own - mean) @ whiten) @ np.ones(len(root)))[-_NEIGHBOURS:][0]
            return [
                Cluster(members, mean, root, whiten, bounds[0], bounds[1], share.sum() ** 2 / (share @ share), edge)
            ]
        parts = [part for half in (side, ~side) for part in grow(members[half], bounds, depth + 1)]
        largest = max(parts, key=lambda part: len(part.members))
        # A few strays have no shape to speak of, so they borrow their neighbour's.
        borrowed: dict[str, Any] = {"root": largest.root, "whiten": largest.whiten}
        return [part._replace(**borrowed) if len(part.members) <= _NEIGHBOURS else part for part in parts]

    groups = np.zeros(len(points), int)
    for key in (np.where(fixed, points, math.inf), fixed) if fixed.any() else ():
        groups = np.unique(key[:, fixed.any(axis=0)], axis=0, return_inverse=True)[1].ravel()
        if groups.max() < min(_MOST_LEVELS, len(points) // 10):
            break
    for group in range(groups.max() + 1):
        members = np.flatnonzero(groups == group)
        bounds = bounds_of(points[members], limits)
        bounds[:, angles] = _OPEN
        yield from grow(members, bounds, 0)


def limits_of(belief: Any, points: np.ndarray) -> np.ndarray:
    """The lower and upper bounds that the very first belief had: its box or its crowded edges, or else 0 and 1."""
    if isinstance(belief, Uniform):
        return np.array([belief.low, belief.high])
    if isinstance(belief, Particles) and belief._limits is not None:
        return np.array(belief._limits)
    low, high = points.min(axis=0), points.max(axis=0)
    signs = np.array(
        [np.where(low >= 0, 0, -np.inf), np.where(high <= 0, 0, np.where((low >= 0) & (high <= 1), 1, np.inf))]
    )
    edges = bounds_of(points) if isinstance(belief, Particles) else signs
    return np.where(np.isfinite(edges), edges, signs)
