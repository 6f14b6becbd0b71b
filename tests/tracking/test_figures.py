"""The accuracy that the manual states, and the growth of the work."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from beliefkit.tracking import tracker

ROOT = Path(__file__).parents[2]


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/objects.py")))


@pytest.mark.parametrize("settings", [{}, {"association": "nearest"}, {"clutter": 1e-10, "detection": 0.8}])
def test_pedestrians_are_followed_as_well_as_by_the_best_peers(shared, settings):
    pytest.importorskip("motmetrics")
    example = SimpleNamespace(**runpy.run_path(str(ROOT / "examples/pedestrians.py")))
    mota, idf1 = example.score(*example.follow(shared / "data/robots/TUD-Campus", **settings))
    assert mota >= 62.7 and idf1 >= 68.7  # Those of SORT and of Norfair.


def test_crossing_objects_are_followed_as_well_as_by_stone_soups_jpda(benchmark):
    scores = []
    for paths, frames, clutter in map(benchmark.crossing, range(10)):
        runs = (benchmark.with_beliefkit(frames[1:], clutter, known)() for known in (paths[0], None))
        scores.append([benchmark.gospa(estimates, paths[1:]) for estimates in runs])
    known, unknown = np.mean(scores, axis=0)
    assert known < 2.43 and unknown < 3.25  # Stone Soup's, from the benchmark.


def test_the_pairs_that_are_weighed_grow_as_the_objects_do(benchmark, monkeypatch):
    def counted(*arguments):
        pairs.append((found := nearby(*arguments)).shape[1])
        return found

    pairs, nearby = [], tracker.nearby
    monkeypatch.setattr(tracker, "nearby", counted)
    for count in (100, 1000):
        paths, frames, clutter = benchmark.crowd(count, 10)
        assert len(benchmark.with_beliefkit(frames, clutter)()[-1]) == pytest.approx(count, rel=0.05)
    assert sum(pairs[10:]) == pytest.approx(10 * sum(pairs[:10]), rel=0.15)
