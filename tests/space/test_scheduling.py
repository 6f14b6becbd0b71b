import numpy as np
import pytest

from beliefkit import ModelError
from beliefkit.space import BeliefScheduler, RoundRobin, Sky, Station, catalogue_states, read_elements, score_scheduler
from beliefkit.space.earth.times import shifted, utc


def test_beliefs_beat_round_robin_on_five_objects():
    turns, beliefs = (
        score_scheduler(kind(episodes=500), Sky(episodes=500, rng=0)).mean() for kind in (RoundRobin, BeliefScheduler)
    )
    assert turns == pytest.approx(8.6, rel=0.1) and beliefs < 0.66 * turns


def test_what_is_never_visible_is_never_corrected():
    noise, visible = (0.1, 0.1), [[True] * 30, [False] * 30]
    blind = score_scheduler(RoundRobin(noise, 20), Sky(noise, 20, rng=0), 30, looks=0)
    half = score_scheduler(BeliefScheduler(noise, 20), Sky(noise, 20, rng=0), 30, looks=2, visible=visible)
    assert np.array_equal(half[:, 1], blind[:, 1]) and half[:, 0].mean() < 1.3


def test_beliefs_beat_round_robin_on_the_real_geostationary_belt(data):
    sets, times = read_elements(data / "catalogue/geo.json"), shifted(utc("2026-04-27"), 3600 * np.arange(72))
    visible = Station("", 32.9, -105.5, 2225).visible(catalogue_states(sets, times), times)
    ever, noise = visible.any(axis=1), np.full(len(sets), 0.15)
    assert 100 < ever.sum() < 250 and 20 < visible.any(axis=0).sum() < 33
    turns, beliefs = (
        score_scheduler(kind(noise, 4), Sky(noise, 4, rng=0), looks=20, visible=visible)[:, ever].mean()
        for kind in (RoundRobin, BeliefScheduler)
    )
    assert beliefs < 0.9 * turns


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_the_environments_follow_gymnasium_and_give_the_same_score():
    checker = pytest.importorskip("gymnasium.utils.env_checker")
    from beliefkit.space.telescope import TelescopeEnv, TelescopeVectorEnv

    checker.check_env(TelescopeEnv(), skip_render_check=True)
    env = TelescopeVectorEnv(8)
    env.reset(seed=3)
    seen, rewards, terminated, truncated, _ = zip(*(env.step(np.full(8, hour % 5)) for hour in range(73)), strict=True)
    expected = score_scheduler(RoundRobin(episodes=8), Sky(episodes=8, rng=3)).mean(axis=1)
    np.testing.assert_allclose(-np.mean(rewards[:72], axis=0), expected)
    assert not np.any(terminated) and np.flatnonzero(np.all(truncated, axis=1)).tolist() == [71]
    assert seen[1][0, 2:].tolist() == [0, 1, 0, 0, 0] and not seen[72].any()
    shaped = TelescopeVectorEnv(8, shaped=True)
    shaped.reset(seed=3)
    gains = [shaped.step(np.full(8, hour % 5))[1] for hour in range(72)]
    np.testing.assert_allclose(gains, np.diff(rewards[:72], axis=0, prepend=0).clip(-10, 10))
    with pytest.raises(ModelError, match="action"):
        env.step(np.full(8, 5))
