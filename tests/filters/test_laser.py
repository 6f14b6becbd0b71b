"""The example on a real robot's laser scans."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import beliefkit as bk

example = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "examples/laser.py"))


@pytest.mark.filterwarnings("error::beliefkit.CompileWarning")
@pytest.mark.parametrize(
    ("sensor", "steps", "limit"), [(example.likelihood_field, None, 0.06), (example.ray_casting, 60, 0.1)]
)
def test_a_compiled_laser_model_localises_the_robot(shared, sensor, steps, limit):
    world, angles, start, *series = example.read_log(shared / "data/robots/intel_lab.npz", beams=30)
    scans, moves, poses = (column[:steps] for column in series)
    tracker = bk.ParticleFilter(example.laser_model(sensor(world, angles)), particles=2000, rng=0)
    assert example.position_error(tracker.run(start, scans, action=moves), poses) < limit
