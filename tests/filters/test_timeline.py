"""Readings that split a step leave the motion as it was."""

import numpy as np
import pytest

import beliefkit as bk

POSITION, START = bk.Sensor([1, 0], 25), bk.Gaussian([0, 0], 1e-4)
MOTIONS = {
    "control": bk.Motion(lambda dt: [[1, dt], [0, 1]], 1e-6, control=lambda dt: [[dt * dt / 2], [dt]]),
    "function": bk.Motion(lambda x, dt, u=0.0: x + np.array([x[1] + u * dt / 2, u]) * dt, 1e-6),
    "named": bk.Motion(lambda x, dt, thrust=0.0: x + np.array([x[1] + thrust * dt / 2, thrust]) * dt, 1e-6),
    "ode": bk.Motion.from_ode(lambda x, u=0.0: np.array([x[1], u]), 1e-6),
}


@pytest.mark.parametrize("name", MOTIONS)
@pytest.mark.parametrize("delay", [0, 1, 3])
def test_fixes_between_accelerations_keep_them_whether_on_time_or_late(name, delay):
    timeline = bk.Timeline(bk.ExtendedKalmanFilter(bk.Model(MOTIONS[name], POSITION)), START, time=0, window=1)
    for i in range(1, 41):
        for t in np.array([0.03, 0.06]) + 0.1 * (i - 1 - delay) if i > delay else ():
            timeline.add(t, t * t / 2)
        timeline.add(0.1 * i, None, **{"thrust" if name == "named" else "action": 1.0})
    assert timeline.belief.mean == pytest.approx([8, 4], abs=1e-6)


def test_a_late_reading_takes_the_action_of_the_step_that_it_splits_and_not_of_the_one_before():
    timeline = bk.Timeline(bk.KalmanFilter(bk.Model(MOTIONS["control"], POSITION)), START, time=0, window=5)
    timeline.add(1, 0.5, action=1)
    timeline.add(2, 1.0, action=-1)
    assert timeline.add(1.5, 0.875).mean == pytest.approx([1, 0], abs=1e-9)


def test_a_sensor_that_brings_the_actions_gives_none_by_leaving_one_out():
    timeline = bk.Timeline(bk.KalmanFilter(bk.Model(MOTIONS["control"], POSITION)), START, time=0, window=5)
    for t, position, action in (1, 0.5, 1), (2, 1.5, None), (3, 3.0, 1):
        timeline.add(t, position, action=action)
    assert timeline.belief.mean == pytest.approx([3, 2], abs=1e-9)


def test_a_push_that_takes_no_time_is_given_once():
    model = bk.Model(bk.Motion(1, lambda dt: dt, control=1), bk.Sensor(1, 1))
    timeline = bk.Timeline(bk.KalmanFilter(model), bk.Gaussian(0, 1), time=0, window=5)
    timeline.add(2, None, action=10)
    assert timeline.add(1, 0.0).mean == pytest.approx([10])


@pytest.mark.parametrize("motion", [bk.Motion(lambda x, u, dt: x + u * dt), bk.Motion(1, control=lambda dt: [[dt]])])
def test_until_the_next_action_comes_the_last_one_holds(motion):
    timeline = bk.Timeline(bk.KalmanFilter(bk.Model(motion, bk.Sensor(1, 1))), bk.Gaussian(0, 0), time=0, window=5)
    timeline.add(2, None, action=10)
    assert timeline.add(2.5, 25.0).mean == pytest.approx([25])
    assert timeline.add(3, None, action=20).mean == pytest.approx([40])
