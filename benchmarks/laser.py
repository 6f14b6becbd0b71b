"""Laser localisation on the Intel Research Lab log, for each particle and scan, beside a vectorised NumPy filter."""

import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from harness import HEADER, bootstrap, race

import beliefkit as bk

ROOT, COUNT, STEPS = Path(__file__).parents[1], 2000, 200
example = SimpleNamespace(**runpy.run_path(ROOT / "examples/laser.py"))


def with_numpy(world, angles, start, scans, moves):
    rng = np.random.default_rng(0)

    def advance(x, step):
        scan, u = step
        length = np.hypot(u[0], u[1])
        spread = np.array([0.05 + 0.1 * length] * 2 + [0.05 + 0.05 * length + 0.1 * abs(u[2])])
        ahead, left, turn = u[:, None] + spread[:, None] * rng.standard_normal((3, COUNT))
        c, s = np.cos(x[2]), np.sin(x[2])
        x = x + np.array([c * ahead - s * left, s * ahead + c * left, turn])
        if not (seen := scan < example.NO_RETURN).any():
            return x, None
        reach, bearing = scan[seen, None], x[2] + angles[seen, None]
        gap = world.distance[world.cell(x[0] + reach * np.cos(bearing), x[1] + reach * np.sin(bearing))]
        return x, np.log(0.9 * np.exp(-(gap**2) / (2 * 0.2**2)) + 0.1).sum(axis=0)

    return bootstrap(start.sample(COUNT, rng).T, zip(scans, moves, strict=True), advance, rng)[-2][0][:2]


def compare(beams):
    path = Path(os.environ.get("BELIEFKIT_DATA", ROOT.parent / "shared"), "data/robots/intel_lab.npz")
    world, angles, start, scans, moves, _ = example.read_log(path, beams)
    scans, moves = scans[:STEPS], moves[:STEPS]
    tracker = bk.ParticleFilter(example.laser_model(example.likelihood_field(world, angles)), COUNT, 0, rescue=False)
    race(
        f"Laser localisation, {beams} beams, {COUNT:,}",
        COUNT * STEPS,
        lambda: tracker.run(start, scans, action=moves).mean[-2, :2],
        {"vectorised NumPy": lambda: with_numpy(world, angles, start, scans, moves)},
        target=5,
        tolerance=0.2,
    )


if __name__ == "__main__":
    print(HEADER)
    for beams in (30, 180):
        compare(beams)
