"""The POMDP solver beside pomdp-toolkit, and its policies' returns on large problems.

Each solver's budget doubles until its value at the start is within 1% of the optimum, and the last run is timed.
The peer's time is that of the quickest of its FSVI, HSVI and Perseus, with 20 backups to an expansion, which
is far quicker than its default of one. Loading the model is not timed.
"""

import argparse
import csv
import os
import time
import warnings
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

import beliefkit as bk

with redirect_stdout(None):  # It prints warnings as it loads.
    from pomdp_toolkit import POMDP, ValueFunction, solvers

FOLDER = Path(os.environ.get("BELIEFKIT_DATA", Path(__file__).parents[2] / "shared")) / "data/general/pomdp"
RACES = ["tiger.95", "4x3.95", "cheese.95", "paint.95", "voicemail", "heavenhell_3", "RockSample_4_4"]
LARGE = {"hallway": (range(56, 60), 0.50), "hallway2": (range(68, 72), 0.34), "tag_avoid": ((), -6.3)}


class Peer(POMDP):
    """Draws through the peer's array forms, since its scalar forms fail on NumPy 2.4."""

    def transition(self, s, a, **options):
        return int(super().transition(np.array([s]), np.array([a]), **options)[0])

    def observe(self, s_p, a, **options):
        return int(super().observe(np.array([s_p]), np.array([a]), **options)[0])


def as_peer(model):
    moves, sights = (
        np.stack([sparse.csr_array(matrix).toarray() for matrix in matrices], axis=1)
        for matrices in (model.transitions, model.observation_tables)
    )
    rewards = np.broadcast_to(model.rewards.T[:, :, None, None], (*moves.shape, sights.shape[2]))
    return Peer(*sights.shape, sights, moves, rewards, start_probabilities=model.start.probs.copy(), end_states=[])


def peer_value(kind, model, peer, budget):
    # Its default first vectors are no lower bound, and then its value could overshoot.
    floor = ValueFunction(
        peer, np.full((1, len(model.states)), model.rewards.min() / (1 - model.discount)), np.zeros(1, int)
    )
    options = {"print_progress": False, "print_stats": False, "history_tracking_level": 0, "rng": 0}
    try:
        with redirect_stdout(None):
            found, _ = kind.solve(peer, budget, 20, gamma=model.discount, initial_value_function=floor, **options)
    except IndexError:  # Its HSVI fails where some observations are impossible.
        return -np.inf
    return (found.alpha_vector_array @ model.start.probs).max()


def race(value_for, lower, upper, patience):
    """The seconds that the first sufficient budget took, or None."""
    for doubling in range(15):
        began = time.perf_counter()
        value = value_for(2**doubling)
        seconds = time.perf_counter() - began
        assert value <= upper + 1e-4
        if value >= lower - 0.01 * abs(lower):
            return seconds
        if seconds > patience:
            break
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="three races, and 2 s for each large problem")
    quick = parser.parse_args().quick
    warnings.simplefilter("ignore")
    known = {row["file"]: row for row in csv.DictReader((FOLDER / "reference.csv").read_text().splitlines())}
    print("| To within 1% of the optimum | beliefkit | pomdp-toolkit | Ratio | Target |\n|---|---|---|---|---|")
    for name in RACES[:3] if quick else RACES:
        model, row = bk.read_pomdp(FOLDER / f"{name}.pomdp"), known[f"{name}.pomdp"]
        bounds, peer, patience = (float(row["sarsop_lower"]), float(row["sarsop_upper"])), as_peer(model), 1.0
        bk.solve(model, 0.01)
        mine = race(lambda budget, model=model: bk.solve(model, budget * 2.5e-4).lower, *bounds, 5)
        kinds = solvers.FSVI, solvers.HSVI, solvers.Perseus
        times = [race(partial(peer_value, kind, model, peer), *bounds, patience) for kind in kinds]
        best, over = min(filter(None, times), default=patience), "over " * (not any(times))
        print(
            f"| {name} | {mine * 1e3:.1f} ms | {over}{best * 1e3:,.0f} ms | {over}{best / mine:.0f}× | 10× |",
            flush=True,
        )
    seconds = 2 if quick else 10
    print(f"\n| After {seconds} s | Bounds | Return, 4,000 episodes | Target |\n|---|---|---|---|")
    for name, (goals, target) in LARGE.items():
        model = bk.read_pomdp(FOLDER / f"{name}.pomdp")
        policy = bk.solve(model, seconds)
        score = bk.evaluate(model, policy, 4000, rng=0, stop=goals)
        earned = f"{score.mean:.3f} ± {score.standard_error:.3f}{' to the first goal' * bool(goals)}"
        print(f"| {name} | {policy.lower:.3f} to {policy.upper:.3f} | {earned} | {target} |", flush=True)


if __name__ == "__main__":
    main()
