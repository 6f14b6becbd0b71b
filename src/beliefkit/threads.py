"""Plain threads for native code that releases the GIL."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from beliefkit.errors import ModelError

if TYPE_CHECKING:  # It imports `logging`, which a first result should not wait for.
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")
_LARGE_STACK = 16 << 20  # Twice the main thread's on Linux and macOS.
_stack_lock = threading.Lock()
_PIECE = 0.05  # Seconds.


@cache
def _quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that Linux allows this process: the least of its control group's and its ancestors'."""
    quota = math.inf
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:  # cgroup v2
                mount, names = root / "sys/fs/cgroup", ["cpu.max"]
            elif "cpu" in controllers.split(","):
                mount, names = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            own = Path(group.lstrip("/"))
            for folder in own, *own.parents:  # A container may see only its own group, at the top of the mount.
                with suppress(OSError, ValueError):  # No limit is written as "max" in v2, and as -1 in v1.
                    allowed, period = map(int, " ".join((mount / folder / name).read_text() for name in names).split())
                    if allowed > 0:
                        quota = min(quota, allowed / period)
    return quota


def cores() -> int:
    """How many threads can run at once: the cores that this process may use, within its container's CPU quota."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(visible, _quota()))


def count() -> int:
    """The number of threads to use: `BELIEFKIT_THREADS`, or else `cores()`."""
    chosen = os.environ.get("BELIEFKIT_THREADS", "").strip()
    if not chosen:
        return cores()
    if not chosen.isdecimal() or int(chosen) < 1:
        raise ModelError(f"BELIEFKIT_THREADS: expected a whole number from 1, not {chosen!r}. Unset it for every core.")
    return int(chosen)


count()  # Refuse a bad setting now: in the middle of a run or a fit it would be blamed on a step.


@cache
def pool() -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="beliefkit")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # A child has none of its parent's threads.
    os.register_at_fork(
        before=_stack_lock.acquire, after_in_parent=_stack_lock.release, after_in_child=_stack_lock.release
    )


class _LargeThread(threading.Thread):
    """A thread with a stack of `_LARGE_STACK` bytes."""

    def start(self) -> None:
        with _stack_lock:  # Python has only one setting, for every thread that starts.
            before = threading.stack_size(_LARGE_STACK)
            try:
                super().start()
            finally:
                threading.stack_size(before)


def on_large_stack(function: Callable[..., T], *args: object) -> T:
    """`function(*args)`, on a thread of its own unless this one is known to have a large stack.

    LLVM needs one: its AArch64 printer takes 493 KB in a single frame, and a thread on macOS may have only 512 KB.
    """
    current = threading.current_thread()
    if current is threading.main_thread() or isinstance(current, _LargeThread):
        return function(*args)
    from concurrent.futures import Future

    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(function(*args))
        except BaseException as error:
            outcome.set_exception(error)

    _LargeThread(target=work, name="beliefkit-compiler").start()
    return outcome.result()


class Pace:
    """How much work to do at a time, so that each piece takes a small part of a second and Ctrl-C is heard."""

    def __init__(self, first: int) -> None:
        self.amount, self._began = first, time.perf_counter()

    def did(self, amount: int) -> None:
        before, self._began = self._began, time.perf_counter()
        self.amount = max(1, int(max(amount, self.amount / 32) * min(32, _PIECE / (self._began - before + 1e-9))))

    def within(self, seconds: float) -> int:
        """`amount`, or less if that may take longer than this."""
        return max(1, int(self.amount * min(1.0, seconds / _PIECE)))


def paced(size: int, first: int = 16) -> Iterator[tuple[int, int]]:
    """Ranges that cover `range(size)`, at a `Pace`."""
    start, pace = 0, Pace(first)
    while start < size:
        stop = min(size, start + pace.amount)
        yield start, stop
        pace.did(stop - start)
        start = stop
