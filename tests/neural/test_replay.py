from collections import Counter

import numpy as np
import pytest

from beliefkit.neural import replay
from beliefkit.neural.learner import returns
from beliefkit.neural.replay import Batch, Replay


def filled(seed, steps):
    """Each input is (time, column, age), each reward the time and each state the age."""
    rng, store, ages, moves = np.random.default_rng(seed), Replay(3, 3, 1, 6, 2), np.full(3, -1), set()
    for time in range(steps):
        ages = np.where((rng.random(3) < 0.1) & (ages != 0), 0, ages + 1)
        inputs = np.column_stack([np.full(3, time), np.arange(3), ages])
        store.add(
            inputs, np.minimum(ages - 1, 0), np.full(3, time), np.ones(3, bool), np.tile(ages[:, None], (2, 1, 1))
        )
        moves |= {(time, column) for column in np.flatnonzero(ages)}
    return store, moves


@pytest.mark.parametrize("seed", range(3))
def test_every_step_is_learned_from_equally_often(seed):
    store, moves = filled(seed, 60)
    batch = store.sample(40_000, np.random.default_rng(seed))
    counts = Counter(map(tuple, batch.inputs[1:][batch.learn][:, :2].astype(int).tolist()))
    assert set(counts) == moves and max(counts.values()) < 1.3 * min(counts.values())


@pytest.mark.parametrize("steps", [5, 60, 500])
def test_a_sequence_stays_in_one_episode_and_starts_from_its_stored_state(steps, monkeypatch):
    monkeypatch.setattr(replay, "_MOST_STEPS", 300)
    batch = filled(0, steps)[0].sample(2000, np.random.default_rng(0))
    assert batch.learn.any() and (np.diff(batch.inputs, axis=0)[batch.learn] == [1, 0, 1]).all()
    assert (batch.rewards == batch.inputs[1:, :, 0])[batch.learn].all()
    assert (batch.state[0, :, 0] == batch.inputs[0, :, 2]).all()
    assert not batch.learn[:2, batch.inputs[0, :, 2] > 0].any()


@pytest.mark.parametrize("trace", [0, 0.7, 1])
def test_returns_match_their_definition(trace):
    rng = np.random.default_rng(0)
    online, target = rng.normal(size=(2, 9, 50, 2))
    learn = np.arange(8)[:, None] < rng.integers(1, 9, 50)
    batch = Batch(None, rng.integers(2, size=(9, 50)), None, rng.normal(size=(8, 50)), rng.random((8, 50)) < 0.8, learn)

    def expected(t, b):
        best = online[t + 1, b].argmax()
        value = target[t + 1, b, best]
        if t < 7 and learn[t + 1, b] and batch.previous[t + 2, b] == best:
            value = (1 - trace) * value + trace * expected(t + 1, b)
        return batch.rewards[t, b] + (0.9 * value if batch.alive[t, b] else 0)

    wanted = [expected(t, b) for t, b in zip(*learn.nonzero(), strict=True)]
    np.testing.assert_allclose(returns(batch, online, target, 0.9, trace)[learn], wanted)
