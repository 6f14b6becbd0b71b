"""The example on a real robot's log."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import beliefkit as bk

example = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "examples/robot.py"))


@pytest.fixture(scope="module")
def log(shared):
    return example.read_log(shared / "data/general/robot/mrclam6_robot1")


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (bk.ExtendedKalmanFilter, 0.18),
        (bk.UnscentedKalmanFilter, 0.18),
        (lambda model: bk.ParticleFilter(model, rng=0), 0.20),
    ],
)
def test_one_compiled_model_localises_the_robot_in_every_filter(log, make, limit):
    start, readings, inputs, truth = log
    tracker = make(example.robot_model())
    assert example.position_rmse(tracker.run(start, readings, **inputs), truth) <= limit and tracker.compiled


@pytest.mark.parametrize("seed", range(5))
def test_the_gate_keeps_out_corrupted_bearings(log, seed):
    start, readings, inputs, truth = log
    rng, readings, seen = np.random.default_rng(seed), readings.copy(), np.flatnonzero(~np.isnan(readings[:, 0]))
    spoiled = rng.choice(seen, len(seen) // 100, replace=False)
    readings[spoiled, 1] = rng.uniform(-np.pi, np.pi, len(spoiled))
    gated, plain = (
        bk.ExtendedKalmanFilter(example.robot_model(g)).run(start, readings, **inputs) for g in (0.999, None)
    )
    assert example.position_rmse(gated, truth) <= 0.19 < example.position_rmse(plain, truth)
    assert 10 <= gated.steps.rejected.sum() <= len(spoiled) + 3
