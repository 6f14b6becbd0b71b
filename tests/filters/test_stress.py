"""Long runs, many models, threads, processes, Ctrl-C and misshapen input."""

import contextlib
import gc
import math
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import linalg

import beliefkit as bk
from beliefkit.jit.runtime import native

F, H = np.array([[1, 1], [0, 1.0]]), np.array([[1.0, 0]])
MODEL = bk.Model(bk.Motion(F, [1e-6, 1e-9], control=[0, 1]), bk.Sensor(H, 4))
START = bk.Gaussian([0, 0], 1)
TRACKS = np.random.default_rng(0).normal(size=(400, 100))


def test_ten_million_steps_end_at_the_steady_state():
    tracker, belief, z = bk.KalmanFilter(MODEL), START, np.random.default_rng(0).normal(0, 2, 500_000)
    for _ in range(20):
        belief = tracker.run(belief, z).final
    steady = linalg.solve_discrete_are(F.T, H.T, np.diag([1e-6, 1e-9]), 4)
    np.testing.assert_allclose(tracker.predict(belief).cov, steady, rtol=1e-8)


@pytest.mark.parametrize("function", [lambda x: [1, 2][int(x[0])], lambda x: math.sqrt(1 - x[0])])
def test_an_error_at_one_particle_of_an_expectation_is_raised(function):
    with pytest.raises((IndexError, ValueError)):
        bk.Particles([[0.0], [5.0]]).expectation(function)


def test_kernels_that_nothing_uses_are_freed():
    held = dict(native._kernels)  # Other tests may still be using these.
    for size in range(1, 45):
        bk.Particles(np.zeros((2, size))).expectation(lambda x: x.sum())
    gc.collect()
    assert sum(key[0][0] == "rows" for key in native._kernels.keys() - held.keys()) <= 32


def test_one_filter_serves_many_threads():
    tracker = bk.UnscentedKalmanFilter(bk.Model(bk.Motion(lambda x: x + np.sin(x[::-1]) / 9, 1), bk.Sensor(H, 1)))

    def stepwise(z):
        belief = START
        for reading in z:
            belief = tracker.update(belief, reading)
        return belief.mean, tracker.run(START, z).final.mean

    with ThreadPoolExecutor(8) as pool:
        found = np.array(list(pool.map(stepwise, TRACKS[:40])))
    np.testing.assert_allclose(
        found, np.stack([tracker.run_many(START, TRACKS[:40]).final.mean] * 2, axis=1), atol=1e-9
    )


def test_threads_can_compile_while_the_collector_frees_kernels_that_lie_in_cycles():
    script = """
import gc, sys, numpy as np, beliefkit as bk
from concurrent.futures import ThreadPoolExecutor
from beliefkit.jit.runtime import native
sys.setswitchinterval(1e-5)
start, series, results = bk.Gaussian([0, 1], 1), [np.arange(n) / 9 for n in (9, 3, 0, 7, 5, 5)], []
for _ in range(6):
    tracker = bk.ExtendedKalmanFilter(bk.Model(bk.Motion(np.eye(2), 1), bk.Sensor(lambda x: np.hypot(*x), 1)), 5)
    tracker.cycle = tracker
    with ThreadPoolExecutor(4) as pool:
        results.append(tracker.run_many(start, series, executor=pool).mean.tobytes())
    del tracker
    native._recent.clear()
    gc.collect()
print(len(set(results)))
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"1"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_it_works_in_a_child_process(method):
    tracker = bk.KalmanFilter(MODEL)
    expected = tracker.run_many(START, TRACKS).mean
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert (pool.apply_async(tracker.run_many, (START, TRACKS)).get(60).mean == expected).all()


@pytest.mark.parametrize("make", [bk.KalmanFilter, lambda model: bk.ParticleFilter(model, 300, rng=0)])
def test_dask_gives_the_local_result_though_a_worker_is_killed(make):
    distributed = pytest.importorskip("distributed")
    model = bk.Model(bk.Motion(lambda x: 0.9 * x, 1), bk.Sensor(H, 1))
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
        "silence_logs": 50,
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        executor, victim, jobs = client.get_executor(), min(client.run(os.getpid).values()), []

        class Saboteur:
            def submit(self, *job):
                jobs.append(executor.submit(*job))
                if len(jobs) == 20:
                    jobs[0].result()
                    os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))  # On Windows any signal kills.
                return jobs[-1]

        remote = make(model).run_many(START, TRACKS[:96], executor=Saboteur())
    assert len(jobs) > 20 and (remote.mean == make(model).run_many(START, TRACKS[:96]).mean).all()


LONG_CALLS = [
    "bk.KalmanFilter(wide).run_many(bk.Gaussian(np.zeros(150), 1), np.zeros((2, 3000, 150)))",
    "bk.ParticleFilter(small, 3_000_000).run(bk.Gaussian(0, 1), np.zeros(100_000))",
    "bk.UnscentedKalmanFilter(stiff).run(bk.Gaussian([1, 0], 1), np.zeros(1_000_000), dt=30)",
]


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.parametrize("call", LONG_CALLS)
def test_ctrl_c_ends_a_long_call(call):
    script = f"""
import shutil
import signal, numpy as np, beliefkit as bk
signal.signal(signal.SIGINT, signal.default_int_handler)
wide, small = (bk.Model(bk.Motion(np.eye(n) / 2, 1), bk.Sensor(np.eye(n), 1)) for n in (150, 1))
stiff = bk.Model(bk.Motion.from_ode(lambda x: np.array([x[1], -np.sin(x[0])]), 1), bk.Sensor([1, 0], 1))
print(flush=True)
while True:
    {call}
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(2)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=20)[1]
        finally:
            child.kill()


def test_importing_and_filtering_load_no_heavy_library():
    script = "import sys, beliefkit as bk\n"
    script += "bk.KalmanFilter(bk.Model(bk.Motion(1, 1), bk.Sensor(1, 1))).run(bk.Gaussian(0, 1), [1])\n"
    script += "print(*{'scipy', 'pandas', 'numba', 'matplotlib', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""


numbers = st.one_of(st.floats(), st.integers(-(10**400), 10**400), st.none(), st.booleans(), st.text(max_size=1))
shaped = arrays.arrays(
    st.sampled_from(["f8", ">f8", "f4", "i8", "u1", "?", "c16"]),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
)
anything = st.one_of(
    st.recursive(numbers, lambda inner: st.lists(inner, max_size=3), max_leaves=6),
    shaped,
    shaped.map(lambda array: array.T[::-1] if array.ndim else array),
    st.sampled_from([1.0, [1.0], [1.0, 2.0], [[1.0], [2.0]]]),
)
TRACKERS = [bk.KalmanFilter(MODEL), bk.ParticleFilter(MODEL, 50, rng=0)]


@settings(max_examples=1500, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(TRACKERS),
    st.sampled_from(["update", "run", "smooth", "run_many"]),
    anything,
    st.one_of(st.none(), anything),
    st.one_of(st.none(), anything),
)
def test_misshapen_input_gives_a_finite_result_or_a_clear_error(tracker, verb, observations, action, dt):
    before = pickle.dumps((observations, action, dt))
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(bk.ModelError, bk.ImpossibleObservation):
        result = getattr(tracker, verb)(START, observations, action, dt=dt)
        assert np.isfinite(getattr(result, "final", result).mean).all()
    assert pickle.dumps((observations, action, dt)) == before


@pytest.mark.parametrize("writable", [True, False])
def test_two_processes_can_start_cold_at_once_with_or_without_a_folder_to_cache_in(tmp_path, writable):
    package = shutil.copytree(
        Path(bk.__file__).parent, tmp_path / "beliefkit", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [] if writable else [package, *filter(Path.is_dir, package.rglob("*"))]:
        (folder / "__pycache__").touch()  # A file in its place stops even root.
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], os.devnull) | {
        "PYTHONPATH": str(tmp_path),
        "NUMBA_CACHE_DIR": "",
    }
    script = "import beliefkit as bk; model = bk.DiscreteModel([[0, 1], [1, 0]], [[0.7, 0.3], [0.3, 0.7]])\n"
    script += "print(round(bk.DiscreteFilter(model).run(model.start, [0]).final[0], 9))"
    with ThreadPoolExecutor(2) as pool:
        runs = [
            pool.submit(subprocess.check_output, [sys.executable, "-c", script], env=os.environ | places) for _ in "ab"
        ]
    assert [run.result().strip() for run in runs] == [b"0.7"] * 2
    assert any(package.rglob("*.nbi")) == writable
