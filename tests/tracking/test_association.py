import itertools

import numpy as np
import pytest

import beliefkit as bk
from beliefkit.tracking import search
from beliefkit.tracking.association import joint, nearest


def matchings(tracks, readings):
    for chosen in itertools.product([False, True], repeat=len(tracks)):
        chosen = np.array(chosen)
        if len(set(tracks[chosen])) == len(set(readings[chosen])) == chosen.sum():
            yield chosen


def marginals(tracks, readings, odds):
    events = np.array(list(matchings(tracks, readings)))
    weights = np.array([odds[chosen].prod() for chosen in events])
    return weights @ events / weights.sum()


@pytest.mark.parametrize("scale", [1, 1e40])
def test_belief_propagation_is_exact_on_a_tree(scale):
    tracks, readings = np.array([0, 0, 1, 1, 1, 2, 4]), np.array([0, 1, 1, 2, 3, 3, 6])
    odds = scale * np.random.default_rng(0).lognormal(0, 2, 7)
    np.testing.assert_allclose(joint(tracks, readings, odds), marginals(tracks, readings, odds), atol=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_on_a_full_graph_the_marginals_are_close_and_the_best_matching_is_found(seed):
    tracks, readings = np.divmod(np.arange(9), 3)
    odds = np.random.default_rng(seed).lognormal(0, 1.5, 9)
    np.testing.assert_allclose(joint(tracks, readings, odds), marginals(tracks, readings, odds), atol=0.12)
    best = max(matchings(tracks, readings), key=lambda chosen: np.log1p(odds[chosen]).sum())
    np.testing.assert_array_equal(nearest(tracks, readings, odds) > 0, best)


@pytest.mark.parametrize("seed", range(4))
def test_the_tree_finds_the_pairs_that_trying_all_finds(seed):
    rng, space = np.random.default_rng(seed), bk.Space(3, (1,))
    readings, expected = (rng.uniform(-4, 4, (count, 3)) * [1e6, 1, 1e-6] for count in (300, 80))
    reaches = rng.uniform(0, 1 + seed, (80, 3)) * [1e6, 1, 1e-6]
    readings[:30] = readings[0]
    readings[rng.random((300, 3)) < 0.1 * (seed % 2)] = np.nan
    outside = abs(space.minus(readings[None], expected[:, None])) > reaches[:, None]
    pairs = search.nearby(space, readings, expected, reaches)
    assert sorted(pairs.T.tolist()) == np.argwhere(~outside.any(axis=2)).tolist()
    assert (np.diff(pairs[0]) >= 0).all()


def test_too_many_pairs_are_refused(monkeypatch):
    monkeypatch.setattr(search, "MOST_PAIRS", 99)
    with pytest.raises(bk.ModelError, match="readings: .* pairs"):
        search.nearby(bk.Space(1), np.zeros((10, 1)), np.zeros((10, 1)), np.ones((10, 1)))
