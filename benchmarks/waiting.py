"""How long a fresh process waits for its first result, beside dynamax; and the memory of ten million particles."""

import subprocess
import sys
import time

from harness import duration

MODEL = """
import time, numpy as np
F, H, z = np.eye(4) + np.eye(4, k=2), np.eye(2, 4), np.ones((100, 2))
"""
OURS = """
import beliefkit as bk
bk.KalmanFilter
for n in (4, 3):
    began = time.perf_counter()
    model = bk.Model(bk.Motion(F[:n, :n], 1), bk.Sensor(H[:, :n], 1))
    bk.KalmanFilter(model).run(bk.Gaussian(np.zeros(n), 1), z)
    print(time.perf_counter() - began)
    if not SECOND: break
"""
DYNAMAX = """
import jax
jax.config.update("jax_enable_x64", True)
from dynamax.linear_gaussian_ssm import LinearGaussianSSM, lgssm_filter
for n in (4, 3):
    weights = {"dynamics_weights": F[:n, :n], "emission_weights": H[:, :n]}
    params, _ = LinearGaussianSSM(n, 2).initialize(jax.random.key(0), **weights)
    began = time.perf_counter()
    jax.block_until_ready(jax.jit(lgssm_filter)(params, z))
    print(time.perf_counter() - began)
    if not SECOND: break
"""
MEMORY = """
import resource, beliefkit as bk
model = bk.Model(bk.Motion(F, 0.1), bk.Sensor(H, 1))
bk.ParticleFilter(model, 10_000_000, rng=0).run(bk.Gaussian(np.zeros(4), 1), z[:20])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
"""


def run(script, second=False):
    began = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", f"SECOND = {second}" + MODEL + script])
    return [*map(float, printed.split()), time.perf_counter() - began]


if __name__ == "__main__":
    print("| Wait | beliefkit | dynamax | Ratio | Target |\n|---|---|---|---|---|")
    rows = [("A process's first model, first result", False, 0, 5), ("A further model's first result", True, 1, 5)]
    for name, second, place, target in [*rows, ("A whole script, imports included", False, 1, 2)]:
        ours, theirs = (min(run(script, second)[place] for _ in range(3)) for script in (OURS, DYNAMAX))
        goal = f"{target}×" + " **missed**" * (theirs / ours < target)
        print(f"| {name} | {duration(ours)} | {duration(theirs)} | {theirs / ours:.1f}× | {goal} |")
    peak, seconds = run(MEMORY)
    print(f"\nTen million 4-state particles, 20 steps: {peak:.2f} GB at the peak, {seconds:.1f} s.")
