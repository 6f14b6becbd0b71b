"""Python's own machinery in traced code: handlers, classes, containers and the types of merged numbers."""

import collections
import dataclasses
import datetime
import functools
import math
import numbers
import sys
import typing
import warnings

import numpy as np
import pytest
import scipy.interpolate
import scipy.stats

from beliefkit.jit.ir.evaluation import Evaluator
from beliefkit.jit.trace.recording import Untraceable
from beliefkit.jit.trace.tracer import trace
from tests.jit.agreement import STATES, assert_agrees, traced

FORMS = {"": ((4,), "f")}
SETTINGS = {"gain": 2.0}


def stores(item):
    item[0] = 0.0


def unpacks(item):
    a, b = item
    return a + b


def names(item):
    item.name = "state"


def checks(item):
    raise ValueError("never valid")


def handled(attempt, x):
    try:
        attempt(x)
    except TypeError:
        return x * 2
    except IndexError:
        return x * 3
    except (KeyError, AttributeError):
        return x * 4
    except (ValueError, ZeroDivisionError):
        return x * 5
    return x


CERTAIN = {
    "len of a number": lambda x: len(x[0]),
    "len of no axes": lambda x: len(np.asarray(x[0])),
    "index of NumPy's number": lambda x: x[0][0],
    "index of Python's number": lambda x: float(x[0])[0],
    "too many indices": lambda x: x[0, 1],
    "past the end": lambda x: x[7],
    "past a list's end": lambda x: [x[0]][len(x)],
    "store in a number": lambda x: stores(x[0]),
    "loop over a number": lambda x: [2 * each for each in float(x[0])],
    "float of an array": lambda x: float(x),
    "unpacking": unpacks,
    "missing key": lambda x: SETTINGS["bias"],
    "missing attribute": lambda x: x.values,
    "attribute of a list": lambda x: x.tolist().shape,
    "new attribute": names,
    "raise": checks,
    "plain call": lambda x: math.sqrt(-SETTINGS["gain"]),
    "plain division": lambda x: 1 / (SETTINGS["gain"] - 2),
}


@pytest.mark.parametrize("name", CERTAIN)
def test_a_handler_compiles_where_python_is_certain_to_reach_it(name):
    assert_agrees(lambda x: handled(CERTAIN[name], x))


@pytest.mark.parametrize(
    "attempt",
    [
        np.fft.fft,
        memoryview,
        lambda x: np.errstate(divide="raise"),
        lambda x: warnings.simplefilter("error"),
        lambda x: np.vecdot(x, x, keepdims=True),
        lambda x: np.take(x, [0], out=np.zeros(1)),
        lambda x: datetime.timedelta(seconds=x[0]).days,
        lambda x: warnings.warn("slow", stacklevel=1),
    ],
)
def test_no_handler_catches_an_error_that_only_tracing_has(attempt):
    with pytest.raises(Untraceable):
        trace(lambda x: handled(attempt, x), FORMS)


class Clamped:
    def __set_name__(self, owner, name):
        self.name = f"_{name}"

    def __get__(self, instance, owner):
        return getattr(instance, self.name)

    def __set__(self, instance, value):
        setattr(instance, self.name, min(value, 0.5))


class Declared(type):
    @property
    def fields(cls):
        return cls.names


class Wheel(metaclass=Declared):
    names = collections.OrderedDict(speed=2.0)
    speed = Clamped()

    def __init__(self, speed):
        for name, scale in type(self).fields.items():
            setattr(self, name, speed * scale)

    @functools.cached_property
    def drag(self):
        return self.speed**2


@functools.lru_cache
def gains(count, scale):
    return np.arange(count) * scale


class Pose(typing.Generic[typing.AnyStr]):
    __array_ufunc__ = None

    def __rmul__(self, other):
        return np.sum(other)


@dataclasses.dataclass
class Point:
    x: float

    def __array__(self, dtype=None, copy=None):
        return np.array([self.x, 1.0])


HISTORY = collections.deque([1.0, 2.0], maxlen=2)


def remembers(x):
    history = HISTORY.copy()
    history.append(x[0])
    return sum(history) + HISTORY[-1] * len(HISTORY)


def crossing(x):
    a, b, k = np.outer(x[:3], x[1:]), np.outer(x[:3], x[1:]), int(x[0] > 0) + int(x[1] > 0)
    a[k] = a[:, 0]
    b[:, 2] = b[k]
    return a, b


def indexes_either(x):
    z = x[0] if x[1] > 0 else 1.0
    try:
        return z[0]
    except TypeError:
        return 2 * z
    except IndexError:
        return 3 * z


def letter(latitude):
    return "CDEFGHJKLMNPQRSTUVWXX"[int(latitude + 80) >> 3]


def zoned(x):
    if x[1] > 5:
        return x, "Z"
    return np.sin(np.outer(x, x)), letter(30 * x[0])


def quiet(x):
    with warnings.catch_warnings(), np.errstate(divide="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        return 1 / x


def typed(x):
    z = 0 if x[0] > 0 else x[1]
    return isinstance(z, int), isinstance(z, numbers.Integral), type(z) is np.float64, z


CASES = {
    "descriptors and metaclasses": lambda x: Wheel(x[0]).drag,
    "caches": lambda x: gains(4, 2.0) * x + gains(4, x[0]),
    "deques": remembers,
    "hidden warnings": quiet,
    "loaded modules": lambda x: x * ("numpy" in sys.modules) + (sys.modules.get("absent") is None),
    "a letter picked by a number": lambda x: x * (zoned(x)[1] > "M"),
    "a comparison with None": lambda x: (None in x, np.not_equal(x, None), x),
    "dtype.type": lambda x: x.dtype.type(x[0]) + (x > 0).dtype.type(x[1]),
    "squared truth values": lambda x: ((x > 0) ** 2).itemsize * x + ((x > 0) ** 3).itemsize,
    "a row that crosses its source": crossing,
    "the type of a merged number": typed,
    "an error that depends on the type": indexes_either,
    "an operand that takes over": lambda x: x * Pose() + x[0] * Pose(),
    "an object that is like an array": lambda x: np.sin(Point(x[0])) + np.asarray(Point(x[1])),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_slopes_are_pythons(name):
    assert_agrees(CASES[name])


def test_a_traced_size_has_a_path_for_each_value():
    def placed(x):
        before = 2 * int(x[0])
        return np.hstack([np.zeros(before), x, np.ones(6 - before)])

    found = trace(placed, FORMS)
    for x in np.abs(STATES):
        np.testing.assert_array_equal(Evaluator(found.constants).sweep(found.program, x.tolist()).outputs, placed(x))


def test_a_timedelta_is_rounded_as_pythons():
    def seconds(x):
        return datetime.timedelta(x[0], x[1], minutes=x[2]).total_seconds()

    compiled = traced(seconds)
    for x in [*STATES, [0, 2.5e-6, 0, 0], [0, -1.5e-6, 0, 0]]:
        assert compiled(x).outputs[0] == seconds(np.array(x, float))


def test_an_edit_to_a_deque_is_noticed():
    history = collections.deque([1.0, 2.0], maxlen=2)
    found = trace(lambda x: x * history[0], FORMS)
    assert found.fresh()
    history.append(3.0)
    assert not found.fresh()


def test_an_edit_to_a_slot_of_a_librarys_object_is_noticed():
    curve = scipy.interpolate.PPoly([[1.0], [2.0]], [0.0, 1.0])
    found = trace(lambda x: x * curve(0.5), FORMS)
    assert found.fresh()
    curve.c[0] = 3.0
    assert not found.fresh()


def test_scipys_methods_may_call_super_on_a_captured_object():
    assert_agrees(lambda x: scipy.stats.powerlaw.logpdf(0.5 + x / 5, 2.0))


def test_eigenvectors_are_named_as_the_obstacle():
    for use in (lambda v: v, lambda v: v[:, 0], lambda v: v.T, lambda v: np.ones(2) @ v):
        with pytest.raises(Untraceable, match="eigenvectors"):
            trace(lambda x, use=use: use(np.linalg.eigh(x.reshape(2, 2))[1]), FORMS)


ZEROS = {
    "a product": lambda x: np.eye(2) @ np.log(np.abs(x[:2])),
    "a quotient": lambda x: np.array([0.0, 1.0]) / x[0],
    "an entropy": lambda x: np.sum(np.array([0.0, 1.0]) * np.log(np.abs(x[:2]))),
}


@pytest.mark.parametrize("name", ZEROS)
def test_a_constant_zero_hides_no_nan(name):
    function, x = ZEROS[name], np.arange(4.0)
    assert_agrees(function)
    assert traced(function)(x).fault

    def masked(x):
        return np.where(np.isnan(found := function(x)), 7.0, found)

    with np.errstate(all="ignore"):
        swept, expected = traced(masked)(x), masked(x)
    assert 7 in expected and not swept.fault
    np.testing.assert_array_equal(swept.outputs, expected.ravel())


def test_a_constant_zero_hides_no_missing_reading():
    found = trace(lambda x, observation: np.eye(2)[0] @ (observation - x[:2]), FORMS | {"observation": ((2,), "f")})
    assert Evaluator(found.constants).sweep(found.program, [1.0] * 5 + [math.nan]).fault


def test_only_python_tells_whether_equal_numbers_are_one():
    def function(x):
        return x.__array__() * (2 if float(x[0]) is math.pi or x[1] is True else 3)

    assert_agrees(function)
    assert traced(function)([math.pi, 0, 0, 0]).fault


def test_what_a_mask_picks_may_be_stored_back_after_it_is_reshaped():
    def function(x):
        found, low = np.zeros(4), x < 0.5
        found[low] = np.repeat(x[low][:, None], 2, axis=1) ** [1, 2] @ [1.0, 3.0]
        return found

    assert_agrees(function, [*STATES, [1, 1, 1, 1]])


def test_a_function_that_numba_has_vectorized_compiles():
    import numba

    ramp = numba.vectorize(lambda a, b: a * b if a > 0 else 0.0)
    assert_agrees(lambda x: (ramp(x, 2.0), ramp(x[0], x[1])))
