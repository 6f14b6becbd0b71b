import pickle

import numpy as np
import pytest

import beliefkit as bk

TRACKER = bk.KalmanFilter(bk.Model(bk.Motion.constant_velocity(1, 0.1), bk.Sensor([1, 0], noise_cov=1)))


@pytest.fixture(params=["given", "filtered"])
def stack(request):
    given = bk.Stack(bk.Gaussian([place, 0], 1) for place in range(4))
    return given if request.param == "given" else TRACKER.update(given, np.arange(4.0), dt=1)


@pytest.mark.parametrize("index", [[True, False, False, True], np.arange(4) > 1, [3, 0, -1], np.s_[::-2], []])
def test_a_stack_is_indexed_as_its_arrays_are(stack, index):
    np.testing.assert_array_equal(stack[index].mean, stack.mean[index], strict=True)
    np.testing.assert_array_equal(stack[index].cov, stack.cov[index], strict=True)


def test_a_mask_of_the_wrong_length_is_refused(stack):
    with pytest.raises(IndexError):
        stack[[True, False]]


def test_joined_stacks_step_as_their_members_do(stack):
    extra = bk.Gaussian([9, 1], 2)
    joined = [extra] + bk.Stack() + stack[stack.mean[:, 0] > 1.5] + [extra]
    after = TRACKER.update(joined, [1, 2, 3, 4], dt=1)
    alone = [TRACKER.update(belief, z, dt=1).mean for z, belief in enumerate([extra, stack[2], stack[3], extra], 1)]
    np.testing.assert_allclose(after.mean, alone)


def test_an_empty_stack_keeps_its_shapes_through_every_verb(stack):
    empty = pickle.loads(pickle.dumps(stack[:0]))
    for after in (TRACKER.predict(empty, dt=1), TRACKER.correct(empty, []), TRACKER.update(empty, [], dt=1)):
        assert len(after) == 0 and after.mean.shape == (0, 2) and after.cov.shape == (0, 2, 2)
