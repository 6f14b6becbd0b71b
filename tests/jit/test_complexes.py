"""Complex numbers in traced code."""

import cmath

import numpy as np
import pytest

from beliefkit.jit.trace.recording import Untraceable
from beliefkit.jit.trace.tracer import trace
from tests.jit.agreement import assert_agrees, traced

ADMITTANCE = np.array([[2 - 5j, -1 + 3j], [-1 + 3j, 4 - 1j]])


def filled(x):
    z = np.zeros(3, complex)
    view = z[1:]
    z[0], z[1] = x[0], complex(x[1], x[2])
    z += 1j * x[3]
    if x[0] > 0:
        z[2] *= z[1]
    return view


def summed(x):
    total = 0j
    for k in range(300):
        total = 0.9 * total + cmath.exp(1j * k * x[0] / 100)
    return total


def voltages(x):
    return x[:2] * np.exp(1j * x[2:])


CASES = {
    "arithmetic": lambda x: (x[0] + 2j) * (1 - x[1] * 1j) / (x[2] + x[3] * 1j) - (-voltages(x)),
    "powers": lambda x: np.hstack(
        [voltages(x) ** 3, voltages(x) ** -2, voltages(x) ** x[0], 2 ** voltages(x), 1j ** x[0]]
    ),
    "functions": lambda x: np.stack(
        [f(voltages(x)) for f in (np.log, np.sqrt, np.sin, np.cos, np.sinh, np.cosh, np.tanh)]
    ),
    "polar": lambda x: np.angle(voltages(x)) + 1j * abs(voltages(x)) + cmath.phase(cmath.exp(5j * x[0])),
    "power flow": lambda x: voltages(x) * (ADMITTANCE @ voltages(x)).conj() + ADMITTANCE.imag @ x[:2] + ADMITTANCE.real,
    "a system": lambda x: (
        np.linalg.solve(ADMITTANCE + np.diag(voltages(x)), x[:2]).mean() * np.linalg.norm(voltages(x))
    ),
    "conversions": lambda x: np.array([x[0], 1j, voltages(x)[0]]).reshape(3, 1).T * x[1:].astype(complex),
    "an array that is filled in": filled,
    "a long loop": summed,
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_slopes_are_pythons(name):
    assert_agrees(lambda x: ((z := CASES[name](x)).real, z.imag))


@pytest.mark.parametrize("function", [lambda x: abs(1 / complex(x[0], x[1])), lambda x: np.angle(1j * x[0] - 1)])
def test_a_pole_or_a_branch_cut_is_a_fault(function):
    compiled = traced(function)
    assert compiled(np.zeros(4)).fault and not compiled(np.ones(4)).fault


@pytest.mark.parametrize("function", [voltages, lambda x: np.sort(voltages(x)).real, lambda x: x * (1j * x[0] == 0)])
def test_what_is_not_modelled_is_refused(function):
    with pytest.raises(Untraceable, match="complex"):
        trace(function, {"": ((4,), "f")})
