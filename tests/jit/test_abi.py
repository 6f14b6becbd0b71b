"""What happens on a Python or NumPy whose objects are not laid out as generated code expects."""

import subprocess
import sys

import numpy as np
import pytest

from beliefkit.jit import abi
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.runtime import entry
from beliefkit.jit.runtime.arguments import Argument


@pytest.fixture
def shift(monkeypatch):
    """What moves a field by a word, for the self-tests to find."""
    checks = abi.check_arrays, abi.arguments_are_readable
    for check in checks:
        check.cache_clear()
    yield lambda field: monkeypatch.setattr(abi, field, getattr(abi, field) - 1)
    for check in checks:
        check.cache_clear()


@pytest.mark.portability
def test_this_interpreter_has_the_fast_call():
    abi.check_arrays()
    assert abi.arguments_are_readable()


@pytest.mark.parametrize("field", ["TUPLE_ITEMS", "ARRAY_DATA", "ARRAY_NDIM", "ARRAY_STRIDES"])
def test_a_kernel_is_refused_if_it_cannot_find_its_arrays(field, shift):
    shift(field)
    with pytest.raises(RuntimeError, match="does not lay out tuples and arrays"):
        Builder().array(0)


@pytest.mark.parametrize("field", ["TYPE", "SIZE", "FLOAT_VALUE", "BYTES_DATA", "ARRAY_DTYPE", "DTYPE_KIND"])
def test_the_fast_call_declines_if_it_cannot_find_a_field(field, shift):
    shift(field)
    assert entry.bind(0, np.empty(0), 0, 1, [Argument()])(b"", 1.0) is None


def test_filters_give_the_same_answers_without_the_fast_call():
    script = """
import beliefkit as bk
from beliefkit.jit import abi
abi.BYTES_DATA -= 1
tracker, belief = bk.KalmanFilter(bk.Model(bk.Motion(1, 1), bk.Sensor(1, 1))), bk.Gaussian(0, 1)
for reading in 3.0, 2.0, 4.0:
    belief = tracker.update(belief, reading)
model = bk.DiscreteModel([[1, 0], [0, 1]], [[0.75, 0.25], [0.25, 0.75]])
discrete, odds = bk.DiscreteFilter(model), model.start
for _ in range(3):
    odds = discrete.update(odds, 0)
print(belief.mean[0], belief.cov[0, 0], odds.probs[0])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert list(map(float, done.stdout.split())) == pytest.approx([68 / 21, 13 / 21, 27 / 28])
