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


@pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
@pytest.mark.parametrize("options", [{}, {"rescue": False}, {"particles": bk.KLD(0.5, high=600)}])
def test_a_loop_of_particle_steps_gives_what_each_gives_from_a_copy_of_its_belief(options):
    drift, offsets = [0.0], np.array([0.0, 1.0, 2.0])
    model = bk.Model(
        bk.Motion(lambda x, action, dt: x + dt * (drift[0] + (1 if action == "up" else -1)), 0.01),
        {"both": bk.Sensor(np.eye(2), 1, gate=0.999), "one": bk.Sensor(lambda x, mark=0: x[0] + offsets[int(mark)], 1)},
        actions=["up", "down"],
    )
    kept, afresh = (bk.ParticleFilter(model, **{"particles": 200, "rng": 0} | options) for _ in range(2))
    rng, beliefs = np.random.default_rng(0), [bk.Gaussian([0, 0], 1)]
    for step in range(80):
        before, drift[0] = beliefs[-1], 0.1 * (step // 40)
        inputs = {"action": str(rng.choice(["up", "down"])), "dt": rng.choice([0.0, 0.1, 0.2])}
        readings = [("both", Z), ("both", [np.nan, 1.0]), ("both", [50.0, 0.0]), ("both", None), ("one", 2.0)]
        inputs["sensor"], reading = readings[rng.integers(5)]
        inputs |= {"mark": [1, 2, 1.5][step % 3]} if inputs["sensor"] == "one" else {}
        verb, given = [("update", [reading]), ("update", [reading]), ("predict", []), ("correct", [reading])][step % 4]
        beliefs.append(getattr(kept, verb)(before, *given, **inputs))
        expected = getattr(afresh, verb)(before, *given, **inputs)
        assert beliefs[-1].states.tolist() == expected.states.tolist() and beliefs[-1].step == expected.step
        assert beliefs[-1].log_weights == approx(expected.log_weights, abs=1e-12)
    with pytest.raises(bk.ModelError, match="dt"):
        kept.update(beliefs[-1], Z, "up", dt=-1.0, sensor="both")
