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


def bootstrap(x, steps, advance, rng):
    """The peer in vectorised NumPy. `x` has a row for each component, and `advance(x, step)` gives the moved cloud and
    its log-likelihoods, or None with no reading. Gives each step's mean and covariance."""
    count = x.shape[1]
    logs, moments = np.zeros(count), []
    for step in steps:
        x, scores = advance(x, step)
        logs = logs if scores is None else logs + scores
        weights = np.exp(logs - logs.max())
        weights /= weights.sum()
        mean = x @ weights
        offsets = x - mean[:, None]
        moments.append((mean, (offsets * weights) @ offsets.T))
        if 1 / (weights @ weights) < count / 2:
            chosen = weights.cumsum().searchsorted((np.arange(count) + rng.random()) / count)
            x, logs = x.take(chosen, 1, mode="clip"), np.zeros(count)
    return moments
