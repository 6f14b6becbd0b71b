"""A cloud of weighted orbits as a few Gaussians, so that probabilities far below one over its size can be resolved."""

import numpy as np
from scipy.special import logsumexp, softmax

from beliefkit.numerics.spaces import Space

_MOST_COMPONENTS = 8
_MOST_FITTED = 4000


def moments(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean, and a square root of the covariance that does not depend on the axes' units."""
    mean, deviations = Space(points.shape[1]).moments(points, weights / weights.sum())
    upper = np.linalg.qr(deviations, mode="r")
    return mean, np.pad(upper, ((0, points.shape[1] - len(upper)), (0, 0))).T


def memberships(points: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each point's share (components, points) in a Gaussian mixture.

    Components are split, and refitted by expectation-maximisation, for as long as the log-likelihood gains half as
    much again as Akaike's criterion asks.
    """
    mean, root = moments(points, weights)
    scale = np.linalg.norm(root, axis=1)
    scale[scale == 0] = 1.0
    vectors, sizes, _ = np.linalg.svd(root / scale[:, None])
    kept = sizes > 1e-9
    white = (points - mean) / scale @ vectors[:, kept] / sizes[kept]
    if not kept.any():
        return np.ones((1, len(points)))
    x, w = white, weights / weights.sum()
    if len(x) > _MOST_FITTED:
        some, repeats = np.unique(rng.choice(len(x), _MOST_FITTED, p=w), return_counts=True)
        x, w = x[some], repeats / _MOST_FITTED
    count = 1 / (w @ w)
    parameters = (kept.sum() + 1) * (kept.sum() + 2) / 2
    score, shares = _refit(x, w, np.ones((1, len(x))), 1)
    while len(shares) < min(_MOST_COMPONENTS, count / parameters / 2):
        trials = [_refit(x, w, split, 6) for split in _splits(x, w, shares)]
        better, split = _refit(x, w, max(trials, key=lambda trial: trial[0])[1], 30)
        if count * (better - score) < 1.5 * parameters:
            break
        score, shares = better, split
    return softmax(_log_densities(x, w * shares, white), axis=0)


def _splits(x: np.ndarray, w: np.ndarray, shares: np.ndarray) -> list[np.ndarray]:
    """Ways to cut one component in two: across its lightest-tailed direction, its heaviest, and its skew."""
    splits = []
    for index, share in enumerate(shares):
        mass = w * share + 1e-300
        mean, root = moments(x, mass)
        y = (x - mean) @ np.linalg.pinv(root).T
        heavy = mass * np.vecdot(y, y)
        vectors = np.linalg.eigh(y.T @ (y * heavy[:, None]))[1]
        skew = y @ (heavy @ y)
        for side in (y @ vectors[:, 0] > 0, np.abs(y @ vectors[:, -1]) > 1.5, skew > 0.5 * skew.std()):
            splits.append(np.vstack([np.delete(shares, index, axis=0), share * side, share * ~side]))
    return splits


def _refit(x: np.ndarray, w: np.ndarray, shares: np.ndarray, iterations: int) -> tuple[float, np.ndarray]:
    for _ in range(iterations):
        logs = _log_densities(x, w * shares, x)
        total = logsumexp(logs, axis=0)
        shares = np.exp(logs - total)
    return float(w @ total), shares


def _log_densities(x: np.ndarray, masses: np.ndarray, at: np.ndarray) -> np.ndarray:
    logs = []
    for mass in masses + 1e-300:
        mean = mass @ x / mass.sum()
        cov = (x - mean).T @ ((x - mean) * mass[:, None]) / mass.sum()
        root = np.linalg.cholesky(cov + 1e-8 * np.eye(len(mean)))
        y = (at - mean) @ np.linalg.inv(root).T
        logs.append(np.log(mass.sum()) - np.log(np.diag(root)).sum() - np.vecdot(y, y) / 2)
    return np.array(logs)
