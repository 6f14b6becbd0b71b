"""None among a run's inputs means what it does in `update`."""

import numpy as np
import pytest

import beliefkit as bk

pytestmark = pytest.mark.filterwarnings("ignore::beliefkit.CompileWarning")
START = bk.Gaussian([0.0], 1e-12)
STEPS = np.array([3.0, 5.0])
CASES = {
    "scalar": (lambda x, u=None: x if u is None else x + (1 if u > 0 else -1), [1.5, None, -2], [1, 1, 0]),
    "default": (lambda x, u=7.0: x + u, [1.0, None, 2.0], [1, 8, 10]),
    "no default": (lambda x, u: x if u is None else x + u, [None, None, 2.0], [0, 0, 2]),
    "indices": (lambda x, u=None: x if u is None else x + STEPS[u[1]], [[0, 1], None, [1, 0]], [5, 5, 8]),
    "truth": (lambda x, u=None: x + (1 if u is None else 2 if u is True else 4), [True, None, False], [2, 3, 7]),
    "text": (lambda x, u="ab": x + len(u), ["a", None, "abc"], [1, 3, 6]),
    "NaN": (lambda x, u=None: x + (1 if u is None else 2 if np.isnan(u) else u), [np.nan, None, 4], [2, 3, 7]),
}


@pytest.mark.parametrize("kind", [bk.ExtendedKalmanFilter, bk.ParticleFilter])
@pytest.mark.parametrize("case", CASES)
def test_a_step_without_an_input_gets_the_default_or_none(kind, case):
    move, actions, expected = CASES[case]
    tracker = kind(bk.Model(bk.Motion(move, 0), bk.Sensor(1, 1)))
    assert tracker.run(START, [None] * 3, action=actions).mean[:, 0] == pytest.approx(expected, abs=1e-4)
    assert tracker.compiled == (case not in ("text", "NaN"))


def test_tracks_may_differ_in_whether_they_hold_none():
    tracker = bk.UnscentedKalmanFilter(bk.Model(bk.Motion(CASES["default"][0], 0), bk.Sensor(1, 1)))
    runs = tracker.run_many(START, np.full((2, 2), np.nan), action=[[1.0, 2.0], [None, 2.0]])
    assert runs.mean[..., 0] == pytest.approx(np.array([[1, 3], [7, 9]]))


def test_control_counts_none_as_zero_when_a_function_also_takes_the_action():
    motion = bk.Motion(lambda x, u=None: x + (10 if u is None else 0), 0, control=2)
    run = bk.ExtendedKalmanFilter(bk.Model(motion, bk.Sensor(1, 1))).run(START, [None] * 2, action=[1, None])
    assert run.mean[:, 0] == pytest.approx([2, 12])


@pytest.mark.parametrize("kind", [bk.ExtendedKalmanFilter, bk.ParticleFilter])
def test_a_needed_input_is_named_with_its_step(kind):
    tracker = kind(bk.Model(bk.Motion(lambda x, push: x + push, 1), bk.Sensor(1, 1)))
    with pytest.raises(bk.ModelError, match="step 1: push: is missing"):
        tracker.run(START, [0.0] * 3, push=[1.0, None, 1.0])
