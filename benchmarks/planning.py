"""The online planner: its speed beside POMCP in C++, and its returns on published problems.

`python benchmarks/planning.py speed` needs g++. `returns` takes about an hour of one core; names pick problems.
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from harness import best_time
from planning_problems import ROCKS, light_dark, rock_sample, toward_target, van_der_pol_tag

import beliefkit as bk

SIMULATIONS = 30_000
PROBLEMS = {
    "RockSample(7,8)": (lambda: rock_sample(7, 8), 20.7),
    "RockSample(11,11)": (lambda: rock_sample(11, 11), 20.0),
    "Light-Dark": (light_dark, 57),
    "VanDerPol": (lambda: (van_der_pol_tag()[0], {"preferred": toward_target}), 27),
    "VanDerPol-no-hook": (van_der_pol_tag, 27),
}


def speed():
    print("| Simulations a second | beliefkit | C++ | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "pomcp")
        subprocess.run(
            ["g++", "-O3", "-march=native", Path(__file__).with_name("pomcp.cpp"), "-o", program], check=True
        )
        for (size, count), rocks in ROCKS.items():
            model, hooks = rock_sample(size, count)
            planner = bk.Planner(model, simulations=SIMULATIONS, rng=0, **hooks)
            ours = SIMULATIONS / best_time(lambda planner=planner, start=model.start: planner.action(start))
            command = [program, *map(str, [size, SIMULATIONS, *np.ravel(rocks)])]
            theirs = SIMULATIONS / min(float(subprocess.check_output(command)) for _ in range(5))
            print(f"| RockSample({size}, {count}) | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.1f}× |")


def returns(*names):
    print("| Problem | Return at 0.1 s a step | Target |\n|---|---|---|")
    with ProcessPoolExecutor() as executor:
        for name in names or PROBLEMS:
            build, target = PROBLEMS[name]
            model, hooks = build()
            planner = bk.Planner(model, seconds=0.1, **hooks)
            score = bk.evaluate(model, planner, episodes=200, steps=100, rng=2027, executor=executor)
            print(f"| {name} | {score.mean:.1f} ± {score.standard_error:.1f} | {target} |", flush=True)


if __name__ == "__main__":
    {"speed": speed, "returns": returns}[sys.argv[1]](*sys.argv[2:])
