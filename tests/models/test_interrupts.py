"""Ctrl-C stops a run wherever in a call back to Python it lands."""

import numpy as np
import pytest

import beliefkit as bk
from beliefkit.jit.runtime import callback, redo


@pytest.mark.filterwarnings("ignore::beliefkit.CompileWarning")
@pytest.mark.parametrize("kind", [bk.UnscentedKalmanFilter, bk.ParticleFilter])
@pytest.mark.parametrize(("module", "limit"), [(callback, -100), (redo, 5)])
def test_an_interrupt_outside_the_users_function_is_raised(kind, module, limit, monkeypatch):
    def see(x):
        return np.frombuffer(x.tobytes()) if x[0] > limit else x

    def interrupt(*args):
        raise KeyboardInterrupt

    tracker = kind(bk.Model(bk.Motion(lambda x: x + 1, 0.01), bk.Sensor(see, 1)))
    start, readings = bk.Gaussian([0], 0.01), np.arange(1.0, 10)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(module, "doubles_at", interrupt)
        tracker.run(start, readings)
    assert tracker.run(start, readings).final.mean == pytest.approx([9], abs=0.1)
