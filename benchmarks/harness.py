"""Timing beliefkit beside its peers."""

import time

import numpy as np

HEADER = "| Workload | beliefkit | Peers, fastest first | Ratio | Target |\n|---|---|---|---|---|"


def duration(seconds):
    value, unit = next((seconds * scale, unit) for scale, unit in UNITS if seconds * scale >= 10 or unit == "ns")
    return f"{value:,.0f} {unit}" if value >= 10 else f"{value:.1f} {unit}"


UNITS = [(1, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns")]


def best_time(work, budget=0.6):
    """The best of at least three runs."""
    times, start = [], time.perf_counter()
    while len(times) < 3 or time.perf_counter() - start < budget:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def race(name, units, ours, peers, target=None, expected=None, tolerance=1e-6):
    """Check that every peer gives the expected answer, by default ours, then print a row with the time for a unit."""
    answer = ours()
    for peer, work in peers.items():
        wanted = answer if expected is None else expected
        np.testing.assert_allclose(np.asarray(work()), wanted, rtol=0, atol=tolerance, err_msg=f"{name}: {peer}")
    own = best_time(ours) / units
    times = sorted((best_time(work) / units, peer) for peer, work in peers.items())
    ratio, others = times[0][0] / own, "; ".join(f"{peer} {duration(seconds)}" for seconds, peer in times)
    goal = "" if target is None else f"{target}×" + " **missed**" * (ratio < target)
    print(f"| {name} | {duration(own)} | {others} | {ratio:.1f}× | {goal} |", flush=True)
