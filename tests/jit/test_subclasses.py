"""Subclasses of `ndarray` and arrays of objects in traced code, against the real ones."""

import copy
import math

import numpy as np
import pytest

from beliefkit.jit.trace.tracer import trace
from tests.jit.agreement import STATES, assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")


class Tagged(np.ndarray):
    """Counts the arrays that it has come through."""

    def __new__(cls, data):
        data = np.array(data, float)
        made = super().__new__(cls, data.shape, float, data)
        made.tag = 1
        return made

    def __array_finalize__(self, source):
        self.tag = getattr(source, "tag", 10) + 1


class Wrapping(Tagged):
    __array_priority__ = 5

    def __array_wrap__(self, array, context=None, return_scalar=False):
        made = super().__array_wrap__(array, context, return_scalar)
        if isinstance(made, Tagged):
            made.tag = 50 + (context is not None and context[0] is np.add)
        return made


class Column(np.ndarray):
    """Takes over ufuncs, functions and indexing."""

    def __new__(cls, data):
        return np.asarray(data).view(cls)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        inputs = [np.asarray(item) if isinstance(item, Column) else item for item in inputs]
        if "out" in options:
            options["out"] = tuple(map(np.asarray, options["out"]))
        result = super().__array_ufunc__(ufunc, method, *inputs, **options)
        if isinstance(result, np.ndarray):
            result = result.view(Column)
            result.tag = 1 + (ufunc is np.multiply) + 2 * (ufunc == np.square) + 4 * len(options)
        return result

    def __array_function__(self, function, kinds, args, options):
        if function is np.trace:
            return 7 * args[0][1, 1]
        return super().__array_function__(function, kinds, args, options)

    def __getitem__(self, key):
        return super().__getitem__((key, 0) if isinstance(key, int) and self.ndim == 2 else key)

    def __rmul__(self, other):
        return np.asarray(self) - other


KINDS = [Tagged, Wrapping, Column, np.matrix]
PLAIN = np.array([[1.0, 0.2], [-0.3, 2.0]])
CAPTURED = [PLAIN.view(kind) for kind in KINDS]


def observed(item):
    """Its numbers, class, shape and tag."""
    if isinstance(item, tuple | list):
        return [observed(part) for part in item]
    kinds = [type(item) is kind for kind in (*KINDS, np.ndarray)]
    return np.asarray(item), kinds, np.ndim(item), np.shape(item)[:1] or 0, getattr(item, "tag", 0)


def edited(a, other):
    b, plain = a.copy(), PLAIN.copy()
    b[:1] = a[1, 1]
    b[:, 1] = other[:, 0]
    b += other
    b[np.asarray(a) > 0] = 3
    plain -= a
    b.T[0, 1] = 4
    np.add(a, 1, out=b.view(type(a))) if a[0, 0] > 0 else None
    return b, plain


def merged(a, other):
    for _ in range(14):
        a = a / 2 + other if a[0, 1] > 0.5 else a + 0.3
    return np.asarray(a), type(a) is type(other)


OPERATIONS = {
    "operators": lambda a, b: (a + b, -a, a * b, a @ b, a**2, a / 2, 1 - a, a > 0, abs(a)),
    "with base arrays": lambda a, b: (PLAIN * a, a * PLAIN, PLAIN @ a, np.asarray(a) - b, a > PLAIN),
    "with numbers": lambda a, b: (2 * a, np.float64(2) * a, a[0, 0] * b, float(a[0, 1]) * b, a * math.cos(a[1, 1])),
    "ufuncs": lambda a, b: (np.sin(a), np.arctan2(PLAIN, a), np.add.reduce(a, 1), np.maximum(a, b)),
    "indexing": lambda a, b: (a[0], a[:, 1], a[1, 1], a[[1, 0]], a[...], list(a), len(a), a[int(a[0, 0] > 0)]),
    "views": lambda a, b: (a.T, a.reshape(4), a.ravel(), a.flatten(), a.view(np.ndarray), a.view(Tagged), a.view()),
    "copies": lambda a, b: (a.copy(), copy.copy(a), copy.deepcopy(a), a.astype(float), a.tolist(), np.array(a)),
    "reductions": lambda a, b: (a.sum(), a.sum(0), np.sum(a, axis=1), a.max(), np.min(a), a.mean(), a.argmax()),
    "joining": lambda a, b: (np.vstack([a, b]), np.concatenate([a, PLAIN]), np.where(a > 0, a, b), np.array([a, b])),
    "functions": lambda a, b: (np.dot(a, b), np.ravel(a), np.asanyarray(a), np.zeros_like(a), np.clip(a, 0, 1)),
    "algebra": lambda a, b: (np.linalg.inv(a), np.linalg.norm(a), np.linalg.solve(PLAIN, a), np.trace(a), np.diag(a)),
    "two subclasses": lambda a, b: (a + CAPTURED[0], CAPTURED[1] - a),
    "edits": edited,
    "branches": merged,
}


@pytest.mark.parametrize("place", range(len(KINDS)), ids=[kind.__name__ for kind in KINDS])
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_subclass_gives_the_numbers_classes_and_attributes_of_the_real_one(name, place):
    if (name, KINDS[place]) == ("two subclasses", Column):
        return
    assert_agrees(lambda x: observed(OPERATIONS[name](KINDS[place](x.reshape(2, 2)), CAPTURED[place])), STATES[:3])


def test_an_edit_to_a_captured_instance_or_its_attribute_is_noticed():
    gain = Tagged([1, 2, 3, 4])

    def fresh():
        return trace(lambda x: x * gain * gain.tag, {"": ((4,), "f")}).fresh

    holds = fresh()
    assert holds()
    gain[0] = 5
    assert not holds()
    holds = fresh()
    gain.tag = 9
    assert not holds()


def test_a_captured_instance_is_never_changed():
    gain = Tagged([1, 2, 3, 4])
    with pytest.raises(Exception, match="outside itself"):
        trace(lambda x: setattr(gain, "tag", 3) or x, {"": ((4,), "f")})


class Heading:
    def __init__(self, value):
        self.value = (value + math.pi) % math.tau - math.pi

    def __add__(self, other):
        return Heading(self.value + other)

    __radd__ = __add__

    def __mul__(self, other):
        return self.value * other

    def __float__(self):
        return float(self.value)

    def cos(self):
        return np.cos(self.value)


def with_objects(x):
    reading = np.array([[Heading(3)], [0.5]]) + Column(x.reshape(2, 2))
    turned = np.array([Heading(x[0]), Heading(x[1])])
    kept = [isinstance(entry, Heading) for entry in reading.ravel()]
    return np.array(reading, float), kept, (x[2:] + turned * 2).astype(float), np.cos(turned).astype(float)


def test_arrays_of_objects_use_each_entrys_own_operators():
    assert_agrees(with_objects)
