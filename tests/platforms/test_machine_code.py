"""Each way in which generated code meets the processor and the system, on the smallest model that shows it."""

import subprocess
import sys

import numpy as np
import pytest

import beliefkit as bk
from beliefkit.jit.ir.builder import LANES, Builder
from beliefkit.jit.ir.graph import FLOAT, PRIMITIVES
from beliefkit.jit.ir.ops import call
from beliefkit.jit.runtime.native import Kernel

pytestmark = [pytest.mark.machine_code, pytest.mark.filterwarnings("error::beliefkit.CompileWarning")]

WALK, START = bk.Model(bk.Motion(1, 1), bk.Sensor(1, 1)), bk.Gaussian([0], 1)
READINGS = [3, 2, 4]
MEANS = [2, 2, 68 / 21]  # The gains are 2/3, 5/8 and 13/21.


def test_single_steps_take_every_kind_of_number():
    tracker = bk.KalmanFilter(WALK)
    for kind in float, int, np.float32, np.int64, lambda z: [z], lambda z: np.array([z]):
        belief = START
        for reading, mean in zip(READINGS, MEANS, strict=True):
            belief = tracker.update(belief, kind(reading))
            assert belief.mean == pytest.approx([mean], rel=1e-14)


def test_tracks_in_lanes_and_on_threads_each_get_their_own_means(monkeypatch):
    monkeypatch.setenv("BELIEFKIT_THREADS", "2")
    scales = np.arange(5000.0)
    found = bk.KalmanFilter(WALK).run_many(START, np.outer(scales, READINGS) / 5000).mean
    np.testing.assert_allclose(found[..., 0], np.outer(scales, MEANS) / 5000, rtol=1e-13)


def test_a_state_too_large_to_unroll_is_so_many_walks():
    model = bk.Model(bk.Motion(np.eye(7), 1), bk.Sensor(np.eye(1, 7), 1))
    run = bk.KalmanFilter(model).run(bk.Gaussian(np.zeros(7), 1), READINGS)
    np.testing.assert_allclose(run.mean[:, 0], MEANS, rtol=1e-14)
    np.testing.assert_allclose(run.cov[-1], np.diag([13 / 21, *[4] * 6]), atol=1e-14)


def test_particles_find_the_exact_mean():
    run = bk.ParticleFilter(WALK, 20_000, rng=0).run(START, READINGS)
    np.testing.assert_allclose(run.mean[:, 0], MEANS, atol=0.06)


def test_a_function_that_does_not_trace_is_called_back():
    model = bk.Model(bk.Motion(1, 1), bk.Sensor(lambda x: float.fromhex(x[0].hex()), 1))
    with pytest.warns(bk.CompileWarning):
        run = bk.UnscentedKalmanFilter(model).run(START, READINGS)
    np.testing.assert_allclose(run.mean[:, 0], MEANS, rtol=1e-12)


@pytest.mark.parametrize("width", [1, LANES])
def test_every_function_of_the_c_library_is_found(width):
    functions = {name: p for name, p in PRIMITIVES.items() if FLOAT in p.forms and p.forms[FLOAT].llvm.startswith("@")}
    arguments = {name: [0.3, 0.2, 0.1][: p.arity] for name, p in functions.items()} | {"acosh": [1.3]}
    k, found = Builder(), np.zeros((len(arguments), width))
    for row, (name, numbers) in enumerate(arguments.items()):
        values = [k.array(1).load(0, width) + number for number in numbers]
        k.array(0).store(row * width, call(name, *values), width)
    Kernel(k)((found, np.zeros(width)))
    expected = [[call(name, *numbers)] * width for name, numbers in arguments.items()]
    np.testing.assert_allclose(found, expected, rtol=1e-14)


def on_a_small_stack(call):
    """What the call gives in a new process, where a crash is only this test's failure."""
    script = "import threading, numpy as np, beliefkit as bk\nthreading.stack_size(256 * 1024)\n"
    script += f"thread = threading.Thread(target=lambda: print({call}))\nthread.start()\nthread.join()"
    done = subprocess.run([sys.executable, "-c", script], stdin=subprocess.DEVNULL, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return float(done.stdout)


def test_a_filter_compiles_and_runs_on_a_small_stack():
    call = "bk.KalmanFilter(bk.Model(bk.Motion(1, 1), bk.Sensor(1, 1))).update(bk.Gaussian(0, 1), 3).mean[0]"
    assert on_a_small_stack(call) == pytest.approx(2)


def test_numba_compiles_on_a_small_stack(tmp_path, monkeypatch):
    source = "import numba\nfrom beliefkit.jit.runtime.cached import cached\n"
    (tmp_path / "doubling.py").write_text(source + "double = cached(numba.njit)(lambda x: 2 * x)\n")
    monkeypatch.chdir(tmp_path)
    assert on_a_small_stack("__import__('doubling').double(4)") == 8
