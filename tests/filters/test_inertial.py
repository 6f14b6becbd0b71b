"""The example on a real drive, against the figures of an error-state filter in plain NumPy."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import beliefkit as bk

pytestmark = pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
example = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "examples/inertial.py"))


@pytest.mark.parametrize("make", [bk.ExtendedKalmanFilter, bk.UnscentedKalmanFilter])
def test_the_imu_carries_the_car_through_outages(shared, make):
    start, fixes, inputs, withheld = example.read_drive(shared / "data/robots/kitti_drive.npz")
    tracker = make(example.model)
    errors = [example.outage_rmse(verb(start, fixes, **inputs), withheld) for verb in (tracker.run, tracker.smooth)]
    assert errors == pytest.approx([1.936, 0.894], rel=0.005) and tracker.compiled


@pytest.mark.parametrize("error", [-1.5, 1.5])
@pytest.mark.parametrize(("make", "limit"), [(bk.ExtendedKalmanFilter, 1.92), (bk.UnscentedKalmanFilter, 2.2)])
def test_a_heading_that_is_far_off_is_found(shared, make, limit, error):
    start, fixes, inputs, withheld = example.read_drive(shared / "data/robots/kitti_drive.npz", error, 1.5)
    assert example.outage_rmse(make(example.model).run(start, fixes, **inputs), withheld) < limit
