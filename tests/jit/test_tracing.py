"""Compiled model functions against plain NumPy, and their derivatives against finite differences."""

import dataclasses
import functools
import json
import math
import random
import warnings
from collections import namedtuple
from math import atan2, sqrt

import numpy as np
import pytest
from numpy import cos
from scipy import special, stats

import beliefkit as bk

TURN = np.array([[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 1]])
GRID = np.random.default_rng(0).random((400, 300))
PLACES = {0: (1.0, 2.0), 1: (-3.0, 0.5)}
Gains = namedtuple("Gains", "low high")
GAINS = Gains(0.5, 2.0)


def helper(angle, limit=math.pi):
    return (angle + limit) % (2 * limit) - limit


@dataclasses.dataclass
class Cart:
    drag: float = 0.3

    @property
    def half(self):
        return self.drag / 2

    def slow(self, v):
        return v - self.half * v * np.linalg.norm(v)

    def __call__(self, x):
        return self.slow(x)


def with_math(x):
    return [math.sin(x[0]) * math.exp(x[1]), atan2(x[1], x[2]) + sqrt(1 + x[0] ** 2), math.hypot(*x) + math.erf(x[0])]


def with_assignment(x):
    out, matrix = np.zeros(3), np.eye(3)
    matrix[0, 1] = x[2]
    out[:2] = (matrix @ x)[:2]
    out[2] += float(x[0])
    return out


def with_a_copied_global(x):
    matrix = TURN.copy()
    matrix[2, 0] = cos(x[1])
    return matrix.dot(x)


def with_branches(x):
    if x[0] > 0 and x[1] < 0.3:
        y = math.sqrt(x[0])
    elif x[0] < -0.5:
        y = math.log(-x[0])
    else:
        return 2 * x
    return np.array([y, x[1] if x[2] > 0 else -x[1], 1])


def in_place(x):
    x[0] += x[1]
    x *= 2
    x[x < 0] = 0
    return x


def with_a_local_import(x):
    import math as m

    return np.array([m.cos(v) for v in x], dtype=float)


def scaled(scale, x):
    return scale * np.tanh(x)


ORDINARY = {
    **{f.__name__: f for f in (with_math, with_assignment, with_a_copied_global, with_branches, in_place)},
    "local import": with_a_local_import,
    "matmul": lambda x: TURN @ x + x @ TURN.T,
    "helper": lambda x: np.array([helper(5 * x[0]), x[1] // 0.37, np.fmod(x[2], -0.4)]),
    "limits": lambda x: np.array([min(x[0], 0.2, x[1]), max(x) + abs(x[1]), np.clip(x[2], -0.5, 0.5)]),
    "array limits": lambda x: np.maximum(x, 0) + x.clip(-1, 0.1) + x.max() + np.min(x) + np.sign(x),
    "where": lambda x: np.where(x > 0, np.sqrt(x), np.log(-x)),
    "logic": lambda x: x * ((x > 0) & (x < 1)) + np.any(x > 1) + (not x[0] > 0),
    "method": Cart().slow,
    "callable": Cart(0.1),
    "partial": functools.partial(scaled, 0.7),
    "joining": lambda x: np.concatenate([np.hstack([x[:1], 2.0]), np.r_[x[2] ** 3]]) + np.append(x[1:], 1),
    "algebra": lambda x: np.cross(x, TURN[0]) + np.outer(x, x).sum(0) + np.diag([x[0], 1, 2]) @ x + x.mean(),
    "solve": lambda x: np.linalg.solve(np.outer(x, x) + TURN, x) + np.linalg.det(np.diag(x) + TURN),
    "constants": lambda x: np.linalg.inv(TURN) @ x * special.gamma(2.5) * GAINS.high * GAINS[0],
    "powers": lambda x: np.array([abs(x[0]) ** 1.7, 2 ** x[1], (1 + x[2] ** 2) ** -1.5]),
    "tables": lambda x: x * GRID[int(20 * x[0]), int(abs(x[1]) * 30)] + PLACES[int(x[2] > 0)][1],
    "interp": lambda x: np.interp(x, [-1, 0, 0.5, 2], [3, 1, 2, -1]) + x[np.argmax(x)],
    "rounding": lambda x: np.round(x, 1) + np.floor(x) + round(x[0]) + np.logaddexp(x, 0.5) + np.deg2rad(x),
}


def plainly(function, x):
    with np.errstate(all="ignore"):
        return np.array(function(x.copy()), float)


def assert_compiles_to_the_same(function, seed=0):
    points = np.random.default_rng(seed).normal(size=(20, 3))
    model = bk.Model(bk.Motion(function), bk.Sensor(np.eye(3), 1))
    extended, cloud = bk.ExtendedKalmanFilter(model), bk.ParticleFilter(model, rng=0)
    expected = [plainly(function, x) for x in points]
    np.testing.assert_allclose(cloud.predict(bk.Particles(points)).states, expected, rtol=1e-9, atol=1e-11)
    for x, value in zip(points[:6], expected, strict=False):
        moved = extended.predict(bk.Gaussian(x, [1, 2, 3]))
        jacobian = np.array([plainly(function, x + h) - plainly(function, x - h) for h in 1e-6 * np.eye(3)]) / 2e-6
        np.testing.assert_allclose(moved.mean, value, rtol=1e-9, atol=1e-11)
        np.testing.assert_allclose(moved.cov, jacobian.T * [1, 2, 3] @ jacobian, rtol=1e-4, atol=1e-5)
    assert extended.compiled


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_code_compiles_to_the_same_values_and_jacobian(name):
    assert_compiles_to_the_same(ORDINARY[name])


def random_expression(rng, depth):
    if not depth:
        return rng.choice(["x[0]", "x[1]", "x[2]", "0", "1", f"{rng.uniform(-2, 2):.3f}"])
    forms = ["({} + {})", "({} - {})", "({} * {})", "({} / (2 + np.cos({})))", "np.sin({})", "math.atan({})"]
    forms += ["np.exp(-({}) ** 2)", "np.log1p(abs({}))", "np.hypot({}, 1 + {})", "max({}, {})", "({} % 1.3)"]
    forms += ["({} if {} > 0.1 else {})", "np.where({} < 0.2, {}, {})", "np.arcsinh({})", "np.arctan2({}, 3 + {})"]
    return rng.choice(forms).format(*(random_expression(rng, depth - 1) for _ in range(3)))


@pytest.mark.parametrize("seed", range(24))
def test_random_expressions_compile_to_the_same(seed, monkeypatch):
    monkeypatch.setenv("BELIEFKIT_CPU", "generic" * (seed % 2))
    rng = random.Random(seed)
    function = eval(f"lambda x: np.array([{', '.join(random_expression(rng, 3) for _ in range(3))}])")
    assert_compiles_to_the_same(function, seed)


@pytest.mark.parametrize(
    "function", [lambda x: np.frombuffer(x.tobytes()) ** 2, lambda x: 2 * np.array(json.loads(json.dumps(x.tolist())))]
)
def test_code_that_cannot_trace_runs_in_python_with_one_warning_that_names_the_line(function):
    model = bk.Model(bk.Motion(function, 0.1), bk.Sensor(np.eye(2), 1))
    tracker, x = bk.ExtendedKalmanFilter(model), np.array([1.5, 0.4])
    assert not tracker.compiled
    with pytest.warns(bk.CompileWarning, match=r"test_tracing.py, line \d+") as caught:
        moved = tracker.predict(bk.Gaussian(x, 1e-2))
        tracker.run(moved, np.zeros((3, 2)))
        cloud = bk.ParticleFilter(model, 20_000, rng=0).predict(bk.Gaussian(x, 0))
    jacobian = np.array([function(x + h) - function(x - h) for h in 1e-6 * np.eye(2)]) / 2e-6
    assert len(caught) == 1
    np.testing.assert_allclose(moved.cov, 1e-2 * jacobian.T @ jacobian + 0.1 * np.eye(2), atol=1e-9)
    np.testing.assert_allclose(cloud.mean, function(x), atol=0.01)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.random.normal(),
        lambda x: x + random.gauss(0, 1),
        lambda x: x + stats.norm.rvs(),
        lambda x, generator=np.random.default_rng(0): x + generator.normal(),  # noqa: B008
        lambda x, rng: x + rng.gamma(1.0),
    ],
)
def test_a_draw_from_elsewhere_is_not_frozen(function):
    tracker = bk.ParticleFilter(bk.Model(bk.Motion.from_sampler(function), bk.Sensor(1, 1)), 500, rng=0)
    assert 0.7 < tracker.predict(bk.Gaussian(0, 0)).std[0] < 1.4


SHIFT, TABLE, SETTINGS = 1.0, np.array([1.0]), {"shift": [1.0]}


def changing_cases():
    cart, box = Cart(2.0), 1.0

    def rebind():
        nonlocal box
        box = 5.0

    return {
        "global": (lambda x: x + SHIFT, lambda: globals().update(SHIFT=5.0)),
        "array": (lambda x: x + TABLE, lambda: TABLE.fill(5.0)),
        "nested": (lambda x: x + SETTINGS["shift"][0], lambda: SETTINGS["shift"].insert(0, 5.0)),
        "closure": (lambda x: x + box, rebind),
        "attribute": (lambda x: x + cart.half, lambda: setattr(cart, "drag", 10.0)),
    }


@pytest.mark.parametrize("name", changing_cases())
def test_a_value_that_changes_is_not_kept_stale(name):
    function, change = changing_cases()[name]
    model, start = bk.Model(bk.Motion(function), bk.Sensor(1, 1)), bk.Gaussian(0, 0)
    trackers = bk.UnscentedKalmanFilter(model), bk.ParticleFilter(model, 10)
    for expected in (1, 5):
        for tracker in trackers * 2:
            assert tracker.predict(start).mean == pytest.approx(expected)
            assert tracker.run(start, [None]).mean[0] == pytest.approx(expected)
            assert tracker.compiled
        change()


def test_a_function_with_side_effects_keeps_them():
    calls = []
    tracker = bk.ExtendedKalmanFilter(bk.Model(bk.Motion(lambda x: calls.append(1) or x), bk.Sensor(1, 1)))
    with pytest.warns(bk.CompileWarning):
        tracker.run(bk.Gaussian(0, 1), np.zeros(50))
    assert len(calls) >= 50


def test_a_trace_that_disagrees_with_python_is_not_used():
    tracker = bk.ExtendedKalmanFilter(
        bk.Model(
            bk.Motion(lambda x: x + (type(x).__module__ == "numpy" and hasattr(x, "__array_struct__"))), bk.Sensor(1, 1)
        )
    )
    with pytest.warns(bk.CompileWarning, match="another answer"):
        assert tracker.predict(bk.Gaussian(0, 1)).mean == 1


def test_inputs_that_are_not_numbers_reach_the_function_as_they_are():
    motion = bk.Motion(lambda x, action, k: x + {"left": -1, "right": 1}[action] * (10, 20)[k])
    with pytest.warns(bk.CompileWarning):
        run = bk.ExtendedKalmanFilter(bk.Model(motion, bk.Sensor(1, 1))).forecast(
            bk.Gaussian(0, 1), 2, ["left", "right"], k=[0, 1]
        )
    assert run.mean.ravel().tolist() == [-10, 10]


def test_an_exception_in_a_called_back_function_names_the_step():
    def fragile(x):
        if x[0] > 2.5:
            raise RuntimeError("off the map")
        return x + 1

    with warnings.catch_warnings(action="ignore"), pytest.raises(bk.ModelError, match="step 3.*off the map"):
        bk.ExtendedKalmanFilter(bk.Model(bk.Motion(fragile), bk.Sensor(1, 1))).forecast(bk.Gaussian(0, 1e-4), 9)


def test_numbers_are_data_so_that_one_kernel_serves_every_value(monkeypatch):
    from beliefkit.jit.runtime import native

    def likelihood(rate):
        model = bk.Model(bk.Motion(lambda x: x - rate * np.sin(x), rate / 3), bk.Sensor(1.5, 2 * rate))
        return bk.ExtendedKalmanFilter(model).run(bk.Gaussian(0, 1), [1.0, 2.0]).log_likelihood

    likelihood(0.3)
    monkeypatch.setattr(native, "Kernel", None)
    assert len({likelihood(rate) for rate in np.linspace(0.1, 0.9, 20)}) == 20


BUFFER = np.zeros(2)


def into_a_buffer(x, u):
    BUFFER[:] = x[0] + x[1], x[1]
    return BUFFER


def spoiling_its_input(x, u):
    u *= 1 + 0 * len(x.tobytes())
    u *= 2
    return np.array([x[0] + x[1], x[1]]) + u - [2, 4]


def in_single_precision(x, u):
    return np.array([x[0] + x[1], x[1]], np.float32)


@pytest.mark.filterwarnings("ignore::beliefkit.errors.CompileWarning")
@pytest.mark.parametrize("kind", [bk.ExtendedKalmanFilter, bk.UnscentedKalmanFilter])
@pytest.mark.parametrize("function", [into_a_buffer, spoiling_its_input, in_single_precision])
def test_a_called_back_function_may_reuse_change_or_round_its_arrays(kind, function):
    belief = kind(bk.Model(bk.Motion(function), bk.Sensor([1, 0], 1))).predict(bk.Gaussian([1000, 1], 1), [1.0, 2.0])
    np.testing.assert_allclose([belief.mean, *belief.cov], [[1001, 1], [2, 1], [1, 1]], atol=2e-3)


def filled_later(x, k):
    matrix = np.eye(3)
    if k > 1:
        np.fill_diagonal(matrix, 5.0)
        np.ravel(matrix)[1] = 2
        np.add.at(matrix, (2, 0), 1)
        np.asarray(matrix)[1, 2] = 3
    return matrix @ x


def off_the_map(x, k):
    try:
        return x * math.sqrt(1 - k)
    except ValueError:
        return x


AWKWARD = [
    (filled_later, [0, 2]),
    (off_the_map, [0, 2]),
    (lambda x, k: x + ((x > k) + (x > 2 * k)), [9.0, 0.1]),
    (lambda x, k: x + np.sum(x > k) + sum(x > k), [9.0, 0.1]),
    (lambda x, k: x * 2 if k is True else x, [False, True]),
    (lambda x, k: x * ~k + x[k].sum(), [np.array([False] * 3), np.array([True, False, True])]),
    (lambda x, k: np.nan_to_num(np.log(x - k)), [0.0, 2.5]),
    (lambda x, k: np.interp(x * k, [0, 4, 4], [0, 1, 7]), [1.0, 2.0]),
    (lambda x, k: x + (k - 2**60), [2**60, 2**60 + 3]),
]


@pytest.mark.filterwarnings("ignore::beliefkit.errors.CompileWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize(("function", "values"), AWKWARD)
def test_what_only_a_later_input_reaches_is_still_pythons_answer(function, values):
    tracker, x = bk.ExtendedKalmanFilter(bk.Model(bk.Motion(function), bk.Sensor(np.eye(3), 1))), np.array([1.0, 2, 3])
    for k in values:
        np.testing.assert_allclose(tracker.predict(bk.Gaussian(x, 0), k=k).mean, function(x, k))


def test_changes_that_are_easy_to_miss_are_noticed():
    class Holder:
        shared = 1.0

    holder, queue, locked = Holder(), set(), np.ones(1)
    locked.flags.writeable = False

    def function(x, extra=0.0):
        return x + getattr(holder, "late", 0) + len(queue) + holder.__class__.shared + locked + extra

    def unlock():
        locked.flags.writeable = True
        locked[0] += 1

    tracker = bk.ExtendedKalmanFilter(bk.Model(bk.Motion(function), bk.Sensor(1, 1)))
    changes = [lambda: None, lambda: setattr(holder, "late", 1), lambda: queue.add(0), unlock]
    changes += [lambda: setattr(Holder, "shared", 2.0), lambda: setattr(function, "__defaults__", (1.0,))]
    for expected, change in enumerate(changes, 2):
        change()
        assert tracker.predict(bk.Gaussian(0, 1)).mean == expected and tracker.compiled
