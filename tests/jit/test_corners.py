"""Corners of NumPy's arithmetic and memory, at a state other than the one that the trace is checked on."""

import math
import types

import numpy as np
import pytest

import beliefkit as bk
from beliefkit.jit.ir.evaluation import Evaluator
from beliefkit.jit.runtime.redo import Replay
from beliefkit.jit.trace.recording import Untraceable
from beliefkit.jit.trace.tracer import trace


def transposed(x):
    count = 0
    for each in np.r_[x, 2 * x, 3 * x, 4 * x]:
        if each > 0.3:
            count += 1
    square = np.outer(x, x + 1)
    if x[0] > 1:
        square = square.T
    return square


def written_through_ravel(x):
    square = transposed(x)
    square.ravel()[1] = 5
    return square.flatten()


def written_through(view):
    def function(x):
        square = np.outer(x, x)
        if x[0] > 1:
            view(square)[...] += 1
        return square.flatten()

    return function


@pytest.mark.filterwarnings("ignore::beliefkit.CompileWarning")
@pytest.mark.parametrize(
    ("function", "state"),
    [
        (lambda x: x % 0.1, [1e16, 1.7e18]),
        (lambda x: x // 0.1, [1e16, 1e30]),
        (lambda x: np.interp(x, [3, 2, 1, 0], [1, 5, 2, 3]), [0, 0]),
        (lambda x: np.float32(x[0]) * max(x[1], 0.1), [1.3, 0]),
        (written_through_ravel, [2, 3]),
        (lambda x: transposed(x).ravel("K"), [2, 3]),
        (written_through(lambda square: np.einsum("ii->i", square)), [2, 3]),
        (written_through(lambda square: square.conj()), [2, 3]),
    ],
)
def test_the_answer_is_pythons(function, state):
    model = bk.Model(bk.Motion(np.eye(2)), bk.Sensor(function, 1)).compile()
    for x in np.array([[0.5, 3], state]):
        np.testing.assert_allclose(model.observe(x), np.ravel(function(x)), rtol=1e-14)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: min([types.SimpleNamespace(gap=abs(each)) for each in x], key=lambda item: item.gap).gap,
        lambda x: np.roll(x, int(x[1])),
    ],
)
def test_it_compiles(function):
    found = trace(function, {"": ((3,), "f")})
    for x in np.array([[0.5, 1, 3], [4, -2, 1]]):
        swept = Evaluator(found.constants).sweep(found.program, x.tolist())
        assert not swept.fault and swept.outputs == np.ravel(function(x)).tolist()


def at_a_mask(x, rng):
    y, mask = x.copy(), rng.random(len(x)) < 0.5
    y[mask] += rng.normal(size=mask.sum())
    y[~mask] *= rng.uniform(1, 2, np.count_nonzero(~mask))
    y[mask] -= rng.exponential(size=len(y[mask]))
    return y + rng.normal()


def jumps(x, rng):
    return x + sum(rng.normal() for _ in range(rng.poisson(3)))


@pytest.mark.parametrize("function", [at_a_mask, jumps])
def test_a_computed_number_of_draws_are_those_of_python(function):
    found, rng = trace(function, {"": ((12,), "f")}, random=True), np.random.default_rng(0)
    for x in rng.normal(size=(5, 12)):
        tape = {"normal": rng.normal(size=99), "uniform": rng.random(99)}

        def draw(kind, index, tape=tape):
            return tape[kind].item(int(index))

        swept = Evaluator(found.constants, draw).sweep(found.program, x.tolist())
        assert not swept.fault
        np.testing.assert_allclose(swept.outputs, function(x, Replay(draw).generator()))


def guarded_log(x):
    try:
        return math.log(-x[0])
    except ValueError:
        return -9.0


def last_low(x):
    walker, kept = x.copy(), x.copy()
    for _ in range(300):
        walker += 0.01
        if walker[0] < -1:
            kept = walker
    return kept


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (guarded_log, r"only Python handles \(math domain error"),
        (lambda x: np.uint8(int(x[0])) - np.uint8(3), "overflows its type"),
        (lambda x: np.interp(x[0], x * [1, 2, 0.5], x), "xp does not increase"),
    ],
)
def test_a_warning_names_the_cause(function, cause):
    with pytest.warns(bk.CompileWarning, match=cause):
        bk.Model(bk.Motion(np.eye(3)), bk.Sensor(function, 1)).compile().observe([1.0, 2, 3])


def test_a_long_chain_of_branches_that_cannot_be_merged_is_given_up_early():
    with pytest.raises(Untraceable, match="branches in a row"):
        trace(last_low, {"": ((4,), "f")})
