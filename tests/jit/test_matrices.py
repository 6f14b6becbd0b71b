"""`np.matrix` in traced code, against the real one."""

import copy
import math

import numpy as np
import pytest

from tests.jit.agreement import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")
GAIN = np.array([[1.0, 0.2], [-0.3, 2.0]]).view(np.matrix)


def square(x):
    return np.matrix([[x[0], x[1]], [x[2], x[3] + 5]])


def bicycle(x):
    state = np.matrix(x).T
    steering = np.matrix([[math.cos(state[2, 0]), 0], [math.sin(state[2, 0]), 0], [0, 0.1], [1, 0]])
    state = np.matrix(np.eye(4)) * state + steering * np.matrix("1; 0.5")
    if state[2, 0] > 0:
        state[2] -= 1
        state = 2 * state
    return state


def edits(x):
    m = copy.deepcopy(square(x))
    m[:, 0] = GAIN[:, 1] * x[0]
    row = m[1]
    row *= GAIN
    m[0, 1] = x[3]
    m += x[:2]
    return m, row


def kept_type(x):
    m = square(x)
    results = np.sin(m), np.vstack([m, x[:2]])[1:], np.dot(x[:2], m), np.linalg.inv(m), np.array(m), m.sum(0), m @ x[:2]
    return [result * GAIN.A for result in results]


CASES = {
    "products": lambda x: (square(x) * GAIN, GAIN.A * square(x), x[:2] * GAIN, x[0] * GAIN, GAIN**2 * square(x) ** -1),
    "attributes": lambda x: (square(x).I * GAIN.T, square(x).A * GAIN.A1[:2], square(x).getT(), square(x).tolist()),
    "indexing": lambda x: (GAIN * square(x)[:, 1], square(x)[0][0] * GAIN, [row * GAIN for row in square(x)]),
    "functions": lambda x: (np.linalg.norm(square(x)), np.diag(square(x)), np.bmat([[GAIN, square(x)]]).flatten().T),
    "bicycle": bicycle,
    "edits": edits,
    "kept type": kept_type,
}


@pytest.mark.parametrize("name", CASES)
def test_traced_matrices_give_the_values_and_slopes_of_real_ones(name):
    assert_agrees(CASES[name])
