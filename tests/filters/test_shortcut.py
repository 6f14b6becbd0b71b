"""A step that is like an earlier one goes straight to its kernel, however its numbers are held."""

import sys

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import beliefkit as bk

Z = np.array([3.0, 1.0])
READINGS = {
    "an equal dtype": Z.view(np.dtype(float).newbyteorder("=")),
    "swapped bytes": Z.astype(np.dtype(float).newbyteorder()),
    "single": Z.astype(np.float32),
    "bytes": Z.astype(np.uint8),
    "int32": Z.astype(np.int32),
    "a column": Z[:, None],
    "strided": np.array([[3.0, 9], [1, 9]])[:, 0],
    "reversed": np.array([1, 3])[::-1],
    "a Series": pd.Series(Z, ["b", "a"]),
    "a tuple": (3, np.float32(1)),
}


def warmed(model, *arguments, **inputs):
    """A filter that has taken this step, and that now fails if it has to check one."""
    tracker = bk.ExtendedKalmanFilter(model)
    first = tracker.update(bk.Gaussian([0, 0], 1), *arguments, **inputs)
    tracker._checked_step = None
    return tracker, first


@pytest.fixture(scope="module")
def plain():
    return bk.Model(bk.Motion(np.eye(2), 1), bk.Sensor(np.eye(2), 2))


@pytest.mark.machine_code
@pytest.mark.parametrize("name", READINGS)
def test_any_array_of_real_numbers_takes_it(name, plain):
    tracker, reading, start = warmed(plain, Z)[0], READINGS[name], bk.Gaussian([0, 0], 1)
    references = sys.getrefcount(reading), sys.getrefcount(Z.dtype)
    for _ in range(100):
        belief = tracker.update(start, reading)
        assert belief.mean.tolist() == approx([1.5, 0.5]) and belief.cov.tolist() == [approx([1, 0]), approx([0, 1])]
    assert (sys.getrefcount(reading), sys.getrefcount(Z.dtype)) == approx(references, abs=50)


def test_its_moments_outlive_the_belief_and_cannot_be_changed(plain):
    belief = warmed(plain, Z)[0].update(bk.Gaussian([0, 0], 1), Z)
    mean, cov = belief.mean, belief.cov
    del belief
    others = [bytes(size) for size in range(400)]
    assert others and mean == approx([1.5, 0.5]) and cov == approx(np.eye(2))
    for array in mean, cov:
        with pytest.raises(ValueError):
            array.flags.writeable = True


def test_what_is_not_plain_numbers_is_still_checked(plain):
    tracker, start = bk.KalmanFilter(plain), bk.Gaussian([0, 0], 1)
    tracker.update(start, Z)
    for masked in np.ma.array(Z, mask=[0, 1]), [3.0, np.ma.masked]:
        assert tracker.update(start, masked).mean == approx([1.5, 0])
    for wrong in Z[None], Z + 1j, np.array(["3", "1"]), np.ones(3), np.ones((2, 2)), 3.0:
        with pytest.raises(bk.ModelError, match="observation"):
            tracker.update(start, wrong)


def test_matrices_truths_and_named_actions_take_it():
    def move(x, action, F, on):
        return F @ x + (1 if action == "up" else -1) * (2 if on else 1)

    model = bk.Model(bk.Motion(move), bk.Sensor(np.eye(2), 1), actions=["up", "down"])
    tracker, start = warmed(model, None, "up", F=np.eye(2), on=True)[0], bk.Gaussian([1, 2], 1)
    F = np.array([[1.0, 10], [0, 1]])
    assert tracker.update(start, None, "up", F=F, on=False).mean == approx([22, 3])
    assert tracker.update(start, None, "down", F=F.T, on=np.True_).mean == approx([-1, 10])


def test_a_run_like_an_earlier_one_sees_changes_and_checks_its_readings():
    gain = [1.0]
    tracker = bk.ExtendedKalmanFilter(bk.Model(bk.Motion(lambda x: gain[0] * x), bk.Sensor(1, 100)))
    for gain[0] in 1.0, 2.0, 2.0, 1.0, 3.0:
        assert tracker.run(bk.Gaussian(1, 0), [0.0, 0.0]).mean[-1] == approx(gain[0] ** 2)
    with pytest.raises(bk.ModelError, match="has 2 components"):
        tracker.run(bk.Gaussian(1, 0), np.ones((2, 2)))
