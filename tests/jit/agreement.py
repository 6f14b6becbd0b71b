"""Tracing a function of four numbers, and comparing the program with plain Python."""

import numpy as np

from beliefkit.jit.ir.evaluation import Evaluator
from beliefkit.jit.trace.tracer import trace

STATES = np.random.default_rng(0).uniform(-2, 2, (4, 4))


def flattened(result):
    if isinstance(result, tuple | list):
        return np.concatenate([flattened(part) for part in result])
    return np.asarray(result, float).ravel()


def traced(function):
    """A function from a state to the program's sweep."""
    found = trace(lambda x: flattened(function(x)), {"": ((4,), "f")})
    assert not found.refusals
    return lambda x: Evaluator(found.constants).differentiate(found.program, list(map(float, x)), 4)


def assert_agrees(function, states=STATES):
    """In values, and in the Jacobian against central differences, with no state left to Python."""
    compiled = traced(function)
    for x in np.array(states, float):
        sweep = compiled(x)
        assert not sweep.fault
        np.testing.assert_allclose(sweep.outputs, flattened(function(x.copy())), rtol=1e-10, atol=1e-12)
        slopes = [(flattened(function(x + step)) - flattened(function(x - step))) / 2e-6 for step in 1e-6 * np.eye(4)]
        np.testing.assert_allclose(sweep.jacobian(4).astype(float), slopes, rtol=1e-5, atol=1e-6)
