"""Branches, loops, classes, masks and long arrays, against plain Python."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import pytest

import beliefkit as bk

pytestmark = pytest.mark.filterwarnings("error::beliefkit.CompileWarning")
WALLS = np.random.default_rng(0).random((60, 60)) < 0.05
WALLS[[0, -1]] = WALLS[:, [0, -1]] = True
BEAMS = np.linspace(-1.5, 1.5, 40)
MARKS = [np.array([np.cos(i), np.sin(i)]) * i for i in range(20)]


def many_ifs(x):
    total, y = 0, x.copy()
    for mark in MARKS:
        if np.linalg.norm(x[:2] - mark) < 7:
            total += mark[0] * x[2]
            y[0] += 0.1
        elif mark[1] > x[1]:
            y = y * 0.99
        y[1] += 1 if x[0] > mark[0] else 0
    return y + total


def kepler(x):
    mean, eccentricity = x[0], 0.5 + 0.3 * np.tanh(x[1])
    anomaly, step = mean, 1
    while abs(step) > 1e-13:
        step = (anomaly - eccentricity * math.sin(anomaly) - mean) / (1 - eccentricity * math.cos(anomaly))
        anomaly -= step
    return [anomaly, x[1], x[2]]


def cast(place, angle):
    distance = 0.0
    while distance < 80:
        point = place + distance * np.array([np.cos(angle), np.sin(angle)])
        if WALLS[int(point[0]), int(point[1])]:
            return distance
        distance += 0.5
    return 80.0


def rays(x):
    ranges = np.array([cast(30 + x[:2], x[2] + beam) for beam in BEAMS])
    return x + ranges[:39].reshape(3, 13).sum(1)


def long_loop(x):
    position, velocity = x[:2].copy(), np.array([x[2], 1])
    for step in range(5000):
        velocity = velocity - 0.001 * position
        position += 0.001 * velocity * (1 + step / 1e4)
    return [*position, velocity[0]]


def with_exits(x):
    found = None
    for i in range(int(abs(x[0]) * 9)):
        if i % 2:
            continue
        if i * x[1] > 3:
            found = i
            break
    else:
        return -x
    return x * (found + 1)


def searching(x):
    for turn, mark in enumerate(MARKS):  # noqa: B007
        if mark[0] > 5 * x[0] and mark[1] > 5 * x[1]:
            break
    nearest = min(MARKS, key=lambda mark: np.hypot(*(mark - 5 * x[:2])))
    return [turn * x[2], *nearest]


def through_another_name(x):
    a, b = np.zeros(3), np.ones(3)
    for limit in np.linspace(-1, 1, 4):
        picked = a if x[0] > limit else b
        picked[1] += x[2]
    for limit in np.linspace(-1, 1, 20):
        if x[1] > limit:
            a += 1
    return a + 2 * b


def lists_that_differ(x):
    kept, label = [], "none"
    for entry in x:
        if entry > 0:
            kept.append(entry)
            label = "some"
    for limit in np.linspace(-1, 1, 20):
        if x[0] > limit:
            late = limit
    return x * (sum(kept) if label == "some" else 7) + (late if x[0] > -1 else 0)


@dataclasses.dataclass(frozen=True)
class Pose:
    place: np.ndarray
    heading: float = 0.0

    def __add__(self, other):
        c, s = np.cos(self.heading), np.sin(self.heading)
        return Pose(self.place + np.array([[c, -s], [s, c]]) @ other.place, self.heading + other.heading)

    @classmethod
    def of(cls, x):
        return cls(x[:2], x[2])


class Base:
    def __init__(self, gain):
        self.gain = gain

    def apply(self, x):
        return self.gain * x


class Limited(Base):
    __slots__ = ("limit",)

    def __init__(self, gain, limit):
        super().__init__(gain)
        self.limit = limit

    def apply(self, x):
        for _ in range(9):
            if self.gain > self.limit:
                self.gain /= 1.1
        return super().apply(x)


class Pair(NamedTuple):
    low: float
    high: float = 2.0

    @property
    def width(self):
        return self.high - self.low


STEP = Pose(np.array([1.0, 0.5]), 0.2)


def with_classes(x):
    pose = dataclasses.replace(STEP + Pose.of(x) + STEP, heading=Pair(x[0])._replace(high=3).width)
    assert isinstance(pose, Pose) and isinstance(STEP, Pose)
    return Limited(1 + x[0], 0.7).apply(np.append(pose.place, pose.heading))


def with_masks(x):
    ranges = 20 + 15 * np.sin(3 * BEAMS + x[0])
    seen = ranges < 28
    ends = 30 + x[:2, None] / 4 + ranges[seen] * np.array([np.cos(BEAMS[seen] + x[2]), np.sin(BEAMS[seen] + x[2])])
    hits = WALLS[ends[0].astype(int), ends[1].astype(int)]
    ranges[~seen] = -ranges[~seen]
    return [np.sum(np.log(0.9 * hits + 0.1)), ends[0].mean() + len(hits), ranges[np.where(ranges < 25)[0]].max()]


def with_stores(x):
    counts = np.zeros((3, 4))
    counts[int(x[0] > 0), np.array([0, int(x[1] > 0)])] = x[2]
    counts[np.argmax(x)] += 1
    start = int(abs(x[0]) * 5)
    return counts @ BEAMS[start : start + 4]


def catching(x):
    try:
        return x * math.sqrt(x[0] + 1)
    except ValueError:
        return -x


CASES = [many_ifs, kepler, rays, long_loop, with_exits, searching, through_another_name, lists_that_differ]
CASES += [with_classes, with_masks, with_stores, catching]


@pytest.mark.parametrize("function", CASES)
def test_it_compiles_to_pythons_values_and_jacobian(function):
    points = np.random.default_rng(0).normal(size=(60, 3))
    model = bk.Model(bk.Motion(function), bk.Sensor(np.eye(3), 1))

    def plain(x):
        return np.array(function(x.copy()), float)

    moved = bk.ParticleFilter(model, rng=0).predict(bk.Particles(points)).states
    np.testing.assert_allclose(moved, [plain(x) for x in points], rtol=1e-9, atol=1e-11)
    (call,) = {term for bound in model._bound.values() for term in bound.terms if hasattr(term, "routine")}
    assert bool(call.routine.redo.count) == (function is catching)
    for x in points[:3]:
        jacobian = np.array([plain(x + h) - plain(x - h) for h in 1e-6 * np.eye(3)]) / 2e-6
        found = bk.ExtendedKalmanFilter(model).predict(bk.Gaussian(x, 1e-6))
        np.testing.assert_allclose(found.cov * 1e6, jacobian.T @ jacobian, rtol=1e-4, atol=1e-5)


def test_a_rare_draw_that_leaves_the_kernel_is_repeated_in_python():
    rare = []

    def move(x, rng):
        kick, tries = rng.normal(), 0
        while rng.random() < 0.5:
            tries += 1
        if kick < -2:
            rare.append(kick)
        return [kick, tries]

    model = bk.Model(bk.Motion.from_sampler(move), bk.Sensor([1, 0], 1))
    states = bk.ParticleFilter(model, 20_000, rng=0).predict(bk.Gaussian([0, 0], 0)).states
    assert np.mean(states[:, 0] < -2) == pytest.approx(0.0228, abs=0.004)
    assert np.allclose(sorted(rare), sorted(states[states[:, 0] < -2, 0]))
    assert states[states[:, 0] < -2, 1].mean() == pytest.approx(1, abs=0.25)


def test_an_error_on_a_rare_draw_from_elsewhere_is_not_lost():
    def move(x):
        return [math.sqrt(x[0] + 2 + np.random.normal()) > 1]

    tracker = bk.ParticleFilter(bk.Model(bk.Motion(move), bk.Sensor(1, 1)), 500, rng=0)
    with pytest.raises(bk.ModelError, match="domain"):
        tracker.predict(bk.Gaussian(0, 0))


def test_a_landmark_picked_from_a_long_state_has_its_exact_jacobian():
    def sight(x, k):
        dx, dy = x[3 + 2 * k : 5 + 2 * k] - x[:2]
        return np.array([np.hypot(dx, dy), np.arctan2(dy, dx) - x[2]])

    x, variances = np.random.default_rng(0).normal(0, 9, 63), np.linspace(1, 2, 63)
    tracker = bk.ExtendedKalmanFilter(bk.Model(bk.Motion(np.eye(63)), bk.Sensor(sight, 1)))
    for k in (0, 17, 29):
        H = np.array([sight(x + h, k) - sight(x - h, k) for h in 1e-6 * np.eye(63)]).T / 2e-6
        gain = variances[:, None] * H.T @ np.linalg.inv(H * variances @ H.T + np.eye(2))
        found = tracker.correct(bk.Gaussian(x, variances), sight(x, k) + 0.1, k=k)
        np.testing.assert_allclose(found.mean, x + gain.sum(1) * 0.1, atol=1e-7)
    with pytest.raises(bk.ModelError, match="broadcast"):
        tracker.correct(bk.Gaussian(x, variances), [1, 1], k=30)


def test_a_long_state_gets_pythons_jacobian_where_it_faults():
    tracker = bk.ExtendedKalmanFilter(bk.Model(bk.Motion(catching), bk.Sensor(lambda x: x[0], 1)))
    tracker.predict(bk.Gaussian(np.ones(30), 1))
    moved = tracker.predict(bk.Gaussian(np.full(30, -3), 2))
    np.testing.assert_allclose([moved.mean, moved.std**2], [[3] * 30, [2] * 30])


def limited(x):
    return np.minimum(x, getattr(limited, "top", 100.0))


limited.top = 5.0


def forgiving(x):
    if x[0] > 5:
        try:
            return x.view(np.recarray) * 2
        except Exception:
            return x
    return x


def masked_whole(x):
    y = np.array(x[0])
    y[y > 5] = -1
    return [y, x[1]]


@pytest.mark.parametrize(
    "function",
    [
        limited,
        forgiving,
        masked_whole,
        lambda x: x / 2 if bool(x[0] > 5) is True else x,
        lambda x: BEAMS[3 + 2 * int(x[0]) : 3 + 2 * (int(x[0]) + 1)],
    ],
)
def test_what_the_first_state_does_not_reach_is_pythons_too(function):
    tracker = bk.ExtendedKalmanFilter(bk.Model(bk.Motion(function), bk.Sensor([1, 0], 1)))
    for x in np.array([[1.2, 2], [9.2, 2]]):
        np.testing.assert_allclose(tracker.predict(bk.Gaussian(x, 1e-4)).mean, function(x))
