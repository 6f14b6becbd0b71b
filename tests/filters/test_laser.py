"""The example on a real robot's laser scans."""

import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import beliefkit as bk

example = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "examples/laser.py"))


@pytest.mark.filterwarnings("error::beliefkit.CompileWarning", "error::beliefkit.LostTrackWarning")
@pytest.mark.parametrize(
    ("sensor", "steps", "limit"), [(example.likelihood_field, None, 0.06), (example.ray_casting, 60, 0.1)]
)
def test_a_compiled_laser_model_localises_the_robot(shared, sensor, steps, limit):
    world, angles, start, *series = example.read_log(shared / "data/robots/intel_lab.npz", beams=30)
    scans, moves, poses = (column[:steps] for column in series)
    tracker = bk.ParticleFilter(example.laser_model(sensor(world, angles)), particles=2000, rng=0)
    assert example.position_error(tracker.run(start, scans, action=moves), poses) < limit


@pytest.mark.parametrize("seed", range(2))
def test_the_robot_is_found_from_anywhere_and_a_kidnap_is_noticed(shared, seed):
    world, angles, _, scans, moves, poses = example.read_log(shared / "data/robots/intel_lab.npz", beams=30)
    anywhere = bk.Uniform([*poses[:, :2].min(axis=0) - 2, -math.pi], [*poses[:, :2].max(axis=0) + 2, math.pi])
    tracker = bk.ParticleFilter(example.laser_model(example.likelihood_field(world, angles)), 10_000, rng=seed)
    run = tracker.run(anywhere, scans[:41], action=moves[:41])
    assert run.mean[-1, :2] == pytest.approx(poses[40, :2], abs=0.2) and not run.steps.lost.any()
    with pytest.warns(bk.LostTrackWarning, match="lost"):
        tracker.run(run.final, scans[301:321], action=moves[301:321])
