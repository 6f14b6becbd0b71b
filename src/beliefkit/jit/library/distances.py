"""The distances of `scipy.spatial.distance` between real vectors. Each metric works along the last axis."""

from typing import Any

import numpy as np
from scipy.spatial import distance

from beliefkit.jit.library import replaces


def _sum(terms: Any, w: Any) -> Any:
    if w is None:
        return np.sum(terms, axis=-1)
    if np.shape(w) != terms.shape[-1:] or np.any(np.asarray(w) < 0):
        raise ValueError("expected a weight of 0 or more for each component")
    return np.sum(terms * np.asarray(w), axis=-1)


def _minkowski(u: Any, v: Any, p: float = 2, w: Any = None) -> Any:
    if not 0 < p < np.inf:
        raise ValueError("p is out of range")
    return _sum(np.abs(u - v) ** p, w) ** (1 / p)


def _cosine(u: Any, v: Any, w: Any = None) -> Any:
    return np.clip(1 - _sum(u * v, w) / np.sqrt(_sum(u * u, w) * _sum(v * v, w)), 0, 2)


_METRICS: dict[str, Any] = {
    "euclidean": lambda u, v, w=None: np.sqrt(_sum((u - v) ** 2, w)),
    "sqeuclidean": lambda u, v, w=None: _sum((u - v) ** 2, w),
    "seuclidean": lambda u, v, V: np.sqrt(np.sum((u - v) ** 2 / np.asarray(V), axis=-1)),
    "cityblock": lambda u, v, w=None: _sum(np.abs(u - v), w),
    "chebyshev": lambda u, v: np.max(np.abs(u - v), axis=-1),
    "mahalanobis": lambda u, v, VI: np.sqrt(np.sum(((u - v) @ np.atleast_2d(VI)) * (u - v), axis=-1)),
    "minkowski": _minkowski,
    "cosine": _cosine,
}


def _between_vectors(metric: Any) -> Any:
    def function(u: Any, v: Any, *args: Any, **options: Any) -> Any:
        u, v = np.asarray(u), np.asarray(v)
        if u.ndim != 1 or u.shape != v.shape or (u - v).dtype not in (np.dtype(float), np.dtype(int)):
            raise ValueError("expected two vectors of one length, in double precision")
        return metric(u, v, *args, **options)

    return function


for _name, _metric in _METRICS.items():
    replaces(getattr(distance, _name))(_between_vectors(_metric))


@replaces(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    first, second = np.asarray(XA, float), np.asarray(XB, float)
    if first.ndim != 2 or first.shape[1:] != second.shape[1:]:
        raise ValueError("expected two matrices with rows of one length")
    distances = _METRICS[metric](first[:, None], second[None], **options)
    if np.any(np.isnan(distances)):
        raise ValueError("what NaN gives is left to SciPy")
    return distances


@replaces(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    return cdist(X, X, metric, **options)[np.triu_indices(len(X), 1)]
