"""How many threads are used, and what comes back from them."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import beliefkit as bk
from beliefkit import threads
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.ir.graph import INT
from beliefkit.jit.runtime import parallel
from beliefkit.jit.runtime.native import Kernel

V1 = "4:memory:/a\n3:cpuset:/\n2:cpu,cpuacct:/a/b\n0::/a/b\n"


def version_1(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": f"{quota}\n", f"cpu/{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 16),
        ("0::/\n", {"cpu.max": "5000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "6400000 100000\n"}, 16),
        ("0::/a/b\n", {"a/cpu.max": "125000 50000\n", "a/b/cpu.max": "max 100000\n"}, 3),
        ("0::/a/b\n", {"a/cpu.max": "800000 100000\n", "a/b/cpu.max": "400000 100000\n"}, 4),
        (V1, version_1("a/b", 300_000) | version_1(".", -1), 3),
        (V1, version_1(".", 200_000), 2),  # Docker mounts the container's own group at the top.
        (V1, version_1("a/b", -1), 16),
        ("0::/\n", {"cpu.max": ""}, 16),
        (None, {}, 16),
    ],
)
def test_sixteen_cores_are_cut_to_the_control_groups_quota(groups, files, expected, tmp_path, monkeypatch):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | {"proc/self/cgroup": groups} if groups else tree).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    quota = threads._quota
    monkeypatch.setattr(threads, "_quota", lambda: quota(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.delenv("BELIEFKIT_THREADS", raising=False)
    assert threads.count() == expected


@pytest.mark.parametrize("value", ["many", "0", "-2", "1.5", "²"])
def test_a_bad_number_of_threads_is_named(value, monkeypatch):
    monkeypatch.setenv("BELIEFKIT_THREADS", value)
    with pytest.raises(bk.ModelError, match=f"^BELIEFKIT_THREADS: .*'{value}'"):
        threads.count()


def test_the_command_refuses_a_bad_number_of_threads_in_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("BELIEFKIT_THREADS", "many")
    done = subprocess.run([sys.executable, "-m", "beliefkit", "demo"], cwd=tmp_path, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode != 0 and "error: BELIEFKIT_THREADS: " in line


@pytest.fixture(params=[1, 2, 8])
def cores(request, monkeypatch):
    """Sixteen threads are asked for on this many cores."""
    monkeypatch.setenv("BELIEFKIT_THREADS", "16")
    monkeypatch.setattr(threads, "cores", lambda: request.param)
    parallel._workers.cache_clear()
    return request.param


def counting(scratch=0):
    """A kernel that adds 1 to each entry in its range."""
    k = Builder()
    k.scratch(scratch)
    for i in k.range(k.arguments[1], k.arguments[2]):
        k.array(0, INT)[i] += 1
    return Kernel(k)


@pytest.mark.machine_code
def test_work_is_done_once_by_no_more_threads_than_cores_and_helpers_then_stop(cores):
    kernel, counts = counting(), np.zeros(100_003, np.int64)
    for _ in range(50):
        parallel.share(kernel, (counts,), 0, len(counts), 0, 100)
        assert len(parallel._workers().helpers) == cores - 1
    assert (counts == 50).all()
    assert [helper.result(timeout=60) for helper in parallel._workers().helpers] == [0] * (cores - 1)


@pytest.mark.machine_code
def test_shared_work_that_runs_out_of_memory_says_so_and_later_work_is_unharmed(cores):
    counts = np.zeros(1000, np.int64)
    with pytest.raises(MemoryError):
        parallel.share(counting(scratch=2**57), (counts,), 0, len(counts), 0, 10)
    parallel.share(counting(), (counts,), 0, len(counts), 0, 10)
    assert (counts == 1).all()


def test_a_call_on_a_large_stack_gives_its_error_and_leaves_the_size_of_other_stacks():
    before = threading.stack_size(1 << 20)
    try:
        with pytest.raises(ZeroDivisionError):
            threads.pool().submit(threads.on_large_stack, divmod, 1, 0).result()
    finally:
        assert threading.stack_size(before) == 1 << 20
