"""`read_log` on data frames."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import beliefkit as bk

MODEL = bk.Model(bk.Motion.constant_velocity(1, 0.1), bk.Sensor([[1, 0]], noise_cov=1))
HOURS = pd.date_range("2025-03-30 01:00", periods=2, freq="h", tz="Europe/Berlin")  # The clocks go forward between.


@pytest.mark.portability
@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"z": [1, 2]}, index=HOURS),
        pd.Series([1, 2], index=HOURS, name="z"),
        pd.DataFrame({"run": 1, "time": [0, 3600], "z": [1, 2]}).set_index(["run", "time"]),
        pd.DataFrame({"date": pd.to_datetime(["2025-01-01", "2025-01-02"]), "time": ["23:30", "00:30"], "z": [1, 2]}),
        pl.DataFrame({"time": [datetime.timedelta(hours=hour) for hour in (1, 2)], "z": [1, 2]}),
    ],
)
def test_times_are_found_wherever_a_frame_keeps_them(frame):
    log = bk.read_log(frame, bk.KalmanFilter(MODEL), observation="z")
    assert log["dt"].tolist() == [0, 3600]
    assert log["observations"].ravel().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("source", "model", "message"),
    [
        (pd.DataFrame({"time": [], "z": []}), MODEL, "no rows"),
        (np.ones((2, 2)), MODEL, "source: expected a file name"),
        (MODEL, "log.csv", "The order is"),
    ],
)
def test_what_is_not_a_log_and_a_model_is_refused(source, model, message):
    with pytest.raises(bk.ModelError, match=message):
        bk.read_log(source, model, observation="z")
