"""Plain threads for native code that releases the GIL."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache


def count() -> int:
    """The number of threads to use: `BELIEFKIT_THREADS`, or else every core that this process may run on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(os.environ.get("BELIEFKIT_THREADS") or cores))


@cache
def pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="beliefkit")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # A child has none of its parent's threads.


def split(work: Callable[[int, int], object], size: int, grain: int = 1) -> None:
    """Call `work(start, stop)` on ranges that cover `range(size)`, side by side, none shorter than `grain`."""
    parts = min(count(), size // grain) if size >= 2 * grain else 1
    if parts == 1:
        work(0, size)
        return
    edges = [size * part // parts for part in range(parts + 1)]
    others = [pool().submit(work, edges[part], edges[part + 1]) for part in range(1, parts)]
    try:
        work(0, edges[1])
    finally:
        wait(others)  # Native code may still be writing to the caller's arrays.
    for other in others:
        other.result()


class Pace:
    """How much work to do at a time, so that each piece takes a small part of a second and Ctrl-C is heard."""

    def __init__(self, first: int) -> None:
        self.amount, self._began = first, time.perf_counter()

    def did(self, amount: int) -> None:
        before, self._began = self._began, time.perf_counter()
        self.amount = max(1, int(max(amount, self.amount / 32) * min(32, 0.05 / (self._began - before + 1e-9))))


def paced(size: int, first: int = 16) -> Iterator[tuple[int, int]]:
    """Ranges that cover `range(size)`, at a `Pace`."""
    start, pace = 0, Pace(first)
    while start < size:
        stop = min(size, start + pace.amount)
        yield start, stop
        pace.did(stop - start)
        start = stop
