"""A forecast's readings, and a run's pandas index."""

import pickle

import numpy as np
import pandas as pd
import pytest

import beliefkit as bk

WALK = bk.Model(bk.Motion(1, 1, control=1), bk.Sensor(3, 4))
START = bk.Gaussian(1, 2)
MEAN, STD = 3 * np.array([3, 5, 7]), np.sqrt(9 * np.array([3, 4, 5]) + 4)
LAMP = bk.DiscreteModel([[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.1, 0.9]])


class Own(bk.Filter):
    def predict(self, belief, action=None, **inputs):
        return bk.Gaussian(belief.mean + (action or 0), belief.cov + 1)

    def correct(self, belief, observation, action=None, **inputs):
        return belief


@pytest.mark.parametrize(
    ("tracker", "tolerance"),
    [
        (bk.KalmanFilter(WALK), 1e-9),
        (bk.UnscentedKalmanFilter(WALK), 1e-9),
        (bk.InteractingFilter([bk.KalmanFilter(WALK)] * 2, [[0.9, 0.1], [0.1, 0.9]]), 1e-9),
        (Own(WALK), 1e-9),
        (bk.ParticleFilter(WALK, 20_000, rng=0), 0.02),
        (bk.EnsembleKalmanFilter(WALK, 2000, rng=0), 0.05),
    ],
    ids=type,
)
def test_every_filter_forecasts_the_readings_of_a_random_walk(tracker, tolerance):
    ahead = tracker.forecast(START, 3, 2)
    assert ahead.readings.mean[:, 0] == pytest.approx(MEAN, rel=tolerance)
    assert ahead.readings.std[:, 0] == pytest.approx(STD, rel=tolerance)
    assert ahead.readings.mean == pytest.approx(3 * ahead.mean)


def test_a_rao_blackwellized_filter_forecasts_its_readings():
    model = bk.Model(bk.Motion(np.eye(2), 1), bk.Sensor(lambda x: x[0] ** 2 + x[1], 1))
    readings = bk.RaoBlackwellizedFilter(model, [0], particles=5000, rng=0).forecast(bk.Gaussian([0, 3], 1), 1).readings
    assert (readings.mean.item(), readings.std.item()) == pytest.approx((5, 11**0.5), rel=0.06)


@pytest.mark.parametrize(
    ("sensor", "variance"),
    [
        (bk.Sensor(1, 4, degrees_of_freedom=4), 8),
        (bk.Sensor(1, 4, degrees_of_freedom=2), np.inf),
        (bk.Sensor.from_sampler(lambda x, rng: rng.poisson(x[0])), 9),
    ],
)
def test_the_spread_is_that_of_the_sensors_own_noise(sensor, variance):
    readings = bk.ParticleFilter(bk.Model(bk.Motion(1), sensor), rng=0).forecast(bk.Gaussian(9, 0), 1).readings
    assert (readings.mean.item(), readings.std.item() ** 2) == pytest.approx((9, variance), rel=0.05)


@pytest.mark.parametrize(("make", "tolerance"), [(bk.DiscreteFilter, 1e-12), (bk.ParticleFilter, 0.08)])
def test_a_table_gives_each_observations_probability(make, tolerance):
    ahead = make(LAMP).forecast(bk.Categorical([1, 0]), 2)
    assert ahead.readings.probs[:, 0] == pytest.approx([0.64, 0.598], abs=tolerance)


def test_each_step_may_name_its_sensor_and_a_forecast_with_none_still_has_its_states(tmp_path):
    sensors = {"one": bk.Sensor([1, 0], 3), "both": bk.Sensor(np.eye(2), 8)}
    tracker, start = bk.KalmanFilter(bk.Model(bk.Motion(np.eye(2)), sensors)), bk.Gaussian([1, 2], 1)
    np.testing.assert_allclose(tracker.forecast(start, 2, sensor=["one", "both"]).readings.std, [[2, np.nan], [3, 3]])
    ahead = tracker.forecast(start, 2)
    bk.save(tmp_path / "run", ahead)
    assert ahead.to_frame().x1.tolist() == [2, 2] and bk.load(tmp_path / "run").readings is None
    with pytest.raises(bk.ModelError, match="sensor: expected one of"):
        _ = ahead.readings


def test_the_readings_are_of_the_actions_as_they_were_and_are_saved_pickled_and_tabled(tmp_path):
    actions = np.full(3, 2.0)
    ahead = bk.KalmanFilter(WALK).forecast(START, 3, actions)
    actions[:] = 0
    bk.save(tmp_path / "run", ahead)
    for run in (
        ahead,
        bk.load(tmp_path / "run"),
        pickle.loads(pickle.dumps(bk.KalmanFilter(WALK).forecast(START, 3, 2))),
    ):
        np.testing.assert_allclose(run.to_frame()[["reading_mean_0", "reading_std_0"]].T, [MEAN, STD])


INDICES = [
    pd.date_range("2024-03-30", periods=3, tz="Europe/Berlin", name="day"),
    pd.date_range("2024-03-30", periods=3),
    pd.to_timedelta([1, 2, 4], "s"),
    pd.period_range("2024-01", periods=3, freq="M"),
    pd.Index([1871, 1872, 1875], name="year"),
    pd.Index(["a", "b", "c"]),
    pd.MultiIndex.from_arrays([["a", "a", "b"], [0.5, 1.5, 0.5]], names=["trip", "time"]),
]


@pytest.mark.portability
@pytest.mark.parametrize("index", INDICES, ids=type)
def test_a_table_keeps_the_index_of_its_observations_and_so_does_a_saved_run(index, tmp_path):
    seen, tracker = pd.Series([0, 1, 1], index), bk.DiscreteFilter(LAMP)
    bk.save(tmp_path / "run", run := tracker.run(LAMP.start, seen))
    for each in (run, bk.load(tmp_path / "run"), tracker.smooth(LAMP.start, seen), Own(WALK).run(START, seen)):
        pd.testing.assert_frame_equal(each.to_frame().index.to_frame(), index.to_frame(), check_freq=False)
    pd.testing.assert_index_equal(Own(WALK).forecast(START, 3, seen).to_frame().index, index)
    assert tracker.run(LAMP.start, [0, 1]).to_frame().index.name == "step"
