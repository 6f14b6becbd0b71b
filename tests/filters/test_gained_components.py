"""Angles and rotations that a belief gains by `augment`, which the motion does not list."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import beliefkit as bk

FILTERS = {
    "extended": bk.ExtendedKalmanFilter,
    "interacting": lambda model: bk.InteractingFilter(
        [bk.ExtendedKalmanFilter(model), bk.UnscentedKalmanFilter(model)], [[0.9, 0.1], [0.1, 0.9]]
    ),
    "particle": lambda model: bk.ParticleFilter(model, rng=0),
    "ensemble": lambda model: bk.EnsembleKalmanFilter(model, rng=0),
}
DRIVING = bk.Model(
    bk.Motion(lambda x, u: np.append(x[:2] + u, x[2:]), angles=[1], action_noise_cov=0.01), bk.Sensor(lambda x: x[0], 1)
)


def turn(x, u):
    return np.append((Rotation.from_quat(x[:4]) * Rotation.from_rotvec(u)).as_quat(), x[4:])


@pytest.mark.parametrize("kind", FILTERS)
@pytest.mark.parametrize("told", [{}, {"angles": [1]}])
def test_a_cloned_heading_stays_at_the_cut(kind, told):
    tracker = FILTERS[kind](DRIVING)
    belief = tracker.predict(bk.Gaussian([0, 3.1], 0.01), [0, 0]).augment(function=lambda x: x[:2], **told)
    stepped = tracker.update(tracker.update(belief, 0, [0, 0]), 0, [0, 0])
    run = tracker.run(belief, [0, 0], [[0, 0]] * 2)
    for after in (stepped, run.final):
        assert np.cos(after.mean[3] - 3.1) > 0.998 and after.std[3] == pytest.approx(0.02**0.5, rel=0.2)
    assert kind == "extended" or stepped.angles == run.final.angles == tuple(run.angles) == (1, 3)


def test_modes_on_both_sides_of_the_cut_are_mixed_round_it():
    tracker = FILTERS["interacting"](DRIVING)
    tracker.predict(bk.Gaussian(np.zeros(3), 1), [0, 0])  # The same size, with no such angle.
    modes = bk.Mixture([bk.Gaussian([0, heading], 1e-4) for heading in (3.13, -3.13)], angles=[1])
    after = tracker.predict(modes.augment(function=lambda x: x[1]), [0, 0])
    assert all(abs(mode.mean[2]) > 3.1 and mode.std[2] < 0.03 for mode in after.components)


@pytest.mark.parametrize("kind", FILTERS)
def test_a_cloned_rotation_is_corrected_with_its_original(kind):
    motion = bk.Motion(turn, rotations=[0], action_noise_cov=0.01)
    tracker, q = FILTERS[kind](bk.Model(motion, bk.Sensor(lambda x: x[:4], 0.03, rotations=[0]))), [0, 0, 1, 0]
    belief = tracker.predict(bk.Gaussian(q, 0.01, rotations=[0]), [0, 0, 0]).augment(function=lambda x: x[:4])
    assert belief.rotations == (0, 4)
    expected = np.sqrt(np.repeat([0.03 - 0.03**2 / 0.06, 0.02 - 0.02**2 / 0.06], 3))
    assert_allclose(tracker.update(belief, q, [0, 0, 0]).std, expected, rtol=0.2)
    if kind != "ensemble" and kind != "particle":
        assert_allclose(tracker.smooth(belief, [q], [[0, 0, 0]]).std[0], expected, rtol=0.02)


def test_only_true_copies_are_taken_for_angles_and_rotations():
    cloud = bk.Particles(np.tile([0, 0, 0, 0, 0, 1.0], (3, 1)), angles=[1], rotations=[2])
    grown = cloud.augment(function=lambda x: [x[0], 0, 2 * x[1], x[1], *x[2:5], 1, *x[2:]])
    assert (grown.angles, grown.rotations) == ((1, 9), (2, 14))


def test_a_noise_cov_that_cannot_grow_is_named():
    model = bk.Model(bk.Motion(lambda x: x, [1, 1]), DRIVING.sensor)
    with pytest.raises(bk.ModelError, match="noise_cov has that length"):
        bk.ExtendedKalmanFilter(model).predict(bk.Gaussian([0, 0], 1).augment(bk.Gaussian(0, 1)))


def test_a_small_extended_filter_imports_nothing_for_clouds():
    program = """
import sys, beliefkit as bk
model = bk.Model(bk.Motion(lambda x: x * x, 1), bk.Sensor(lambda x: x, 1))
bk.ExtendedKalmanFilter(model).run(bk.Gaussian(1, 1), [1, 1])
print([name for name in sys.modules if name.endswith((".batches", ".particles", ".history"))])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
