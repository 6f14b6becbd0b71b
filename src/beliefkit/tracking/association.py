"""Which reading came from which track.

Both methods take pairs of a track and a reading, in the tracks' order, and each pair's odds against the track being
missed and the reading having another source. They give the probability of each pair.
"""

import numpy as np
from numba import njit

from beliefkit.jit.runtime.cached import cached

_TOLERANCE, _MOST_SWEEPS = 1e-3, 200


@njit(error_model="numpy")
def _grouped(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges in order of their nodes, and where each node's start: a counting sort."""
    starts, edges = np.zeros(nodes.max() + 3, np.int64), np.empty_like(nodes)
    for node in nodes:
        starts[node + 2] += 1
    starts = np.cumsum(starts)
    for edge, node in enumerate(nodes):
        edges[starts[node + 1]] = edge
        starts[node + 1] += 1
    return edges, starts


@cached(njit, nogil=True, error_model="numpy")
def _messages(tracks: np.ndarray, readings: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """The message along each edge from its reading to its track. A node sends only when it has had news."""
    (by_track, track_starts), (by_reading, reading_starts) = _grouped(tracks), _grouped(readings)
    to_reading, to_track, ones, before = np.zeros_like(odds), np.ones_like(odds), np.ones_like(odds), odds.copy()
    track_news, reading_news = np.ones(len(track_starts) - 2, np.bool_), np.ones(len(reading_starts) - 2, np.bool_)
    # μ = ψ / (1 + Σ ψ ν) over the track's other readings, and ν = 1 / (1 + Σ μ) over the reading's other tracks.
    sides = (
        (by_track, track_starts, track_news, odds, to_track, to_reading, readings, reading_news),
        (by_reading, reading_starts, reading_news, ones, to_reading, to_track, tracks, track_news),
    )
    for _ in range(_MOST_SWEEPS):
        for edges, starts, news, weights, received, sent, targets, their_news in sides:
            for node in range(len(news)):
                if not news[node]:
                    continue
                # The others' sum is of those before and after, since subtracting a huge term would cancel.
                news[node], earlier, later = False, 1.0, 0.0
                for k in range(starts[node], starts[node + 1]):
                    before[k] = earlier
                    earlier += weights[edges[k]] * received[edges[k]]
                for k in range(starts[node + 1] - 1, starts[node] - 1, -1):
                    edge = edges[k]
                    message = weights[edge] / (before[k] + later)
                    later += weights[edge] * received[edge]
                    if abs(message - sent[edge]) > _TOLERANCE * message:
                        sent[edge], their_news[targets[edge]] = message, True
        if not track_news.any():
            break
    return to_track


def joint(tracks: np.ndarray, readings: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """The marginals over all ways to match, by loopy belief propagation (Williams and Lau, 2014)."""
    weights = odds * _messages(tracks, readings, odds)
    return weights / (1 + np.bincount(tracks, weights))[tracks]


def nearest(tracks: np.ndarray, readings: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Global nearest neighbour: only the pairs of the best matching count, each as if it were alone."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    # Each track has a column of its own for being missed. The solver can cycle unless the gains are whole numbers.
    misses, columns = np.arange(tracks[-1] + 1), readings.max() + 1
    gains = np.append(2 + np.rint(1024 * np.log1p(odds)), np.ones(len(misses)))
    places = np.append(tracks, misses).astype(np.int32), np.append(readings, columns + misses).astype(np.int32)
    _, matched = min_weight_full_bipartite_matching(csr_array((gains, places)), maximize=True)
    return np.where(matched[tracks] == readings, odds / (1 + odds), 0.0)
