"""The discrete filter against worked examples, high-precision answers and published fits."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import beliefkit as bk


def test_tram():
    drive = sum(p * np.roll(np.eye(12), k, axis=1) for k, p in enumerate([0.1, 0.8, 0.1]))
    window = [[0.9, 0.1] if stop in (3, 4, 5, 9, 11) else [0.2, 0.8] for stop in range(1, 13)]
    model = bk.DiscreteModel(drive, window, states=range(1, 13), observations=["dark", "light"])
    tracker = bk.DiscreteFilter(model)
    dark = tracker.correct(model.start, "dark")
    assert (dark[1], dark[3]) == pytest.approx((0.034, 0.153), abs=5e-4)
    assert np.exp(dark.step.log_likelihood) == pytest.approx(0.491667, abs=1e-6)
    moved = tracker.predict(dark)
    assert 1000 * moved.probs == pytest.approx([46, 34, 46, 141, 153, 141, 46, 34, 46, 129, 58, 129], abs=0.5)
    light = tracker.correct(moved, "light")
    assert 1000 * light.probs == pytest.approx([75, 55, 9, 29, 31, 230, 75, 55, 9, 210, 12, 210], abs=0.5)
    assert (light[6], light[10], light[12]) == pytest.approx((0.229520, 0.210162, 0.210162), abs=1e-6)
    assert np.exp(light.step.log_likelihood) == pytest.approx(0.490339, abs=1e-6)
    assert (light.most_likely, moved.step) == (6, None)


def test_cat():
    moves = 0.6 * np.eye(3) + 0.4 * np.roll(np.eye(3), 1, axis=1)
    model = bk.DiscreteModel(moves, [[0.9, 0.1], [0.5, 0.5], [0.1, 0.9]], observations=["meow", "quiet"])
    tracker, belief = bk.DiscreteFilter(model), bk.Categorical([0.5, 0.3, 0.2])
    assert tracker.predict(belief).probs == pytest.approx([0.38, 0.38, 0.24])
    belief = tracker.update(belief, "meow")
    assert belief.probs == pytest.approx([0.6151, 0.3417, 0.0432], abs=5e-5)
    assert np.exp(belief.step.log_likelihood) == pytest.approx(0.556)


def test_light():
    model = bk.DiscreteModel(
        {"wait": [[0.9, 0.1], [0.2, 0.8]], "toggle": [[0.2, 0.8], [0.7, 0.3]]},
        {"wait": [[0.7, 0.3], [0.3, 0.7]], "toggle": [[0.6, 0.4], [0.4, 0.6]]},
        states=["off", "on"],
        observations=["dark", "bright"],
        reward={"wait": [0, 1], "toggle": 0.5},
    )
    tracker = bk.DiscreteFilter(model)
    assert tracker.predict(model.start, "toggle").probs == pytest.approx([0.45, 0.55])
    run = tracker.run(model.start, ["bright", "bright", "dark"], ["toggle", "wait", "toggle"])
    assert np.exp(run.steps.log_likelihood) == pytest.approx([0.51, 0.521176, 0.514266], abs=1e-6)
    assert run.to_frame()["p_on"].tolist() == pytest.approx([11 / 17, 0.742664, 0.333421], abs=1e-6)
    assert bk.expected_reward(model, bk.Categorical([0.4, 0.6])) == pytest.approx({"wait": 0.6, "toggle": 0.5})


def test_orbit_risk():
    moves = [[0.85, 0.13, 0.02, 0], [0.1, 0.7, 0.18, 0.02], [0.05, 0.15, 0.65, 0.15], [0.2, 0.3, 0.3, 0.2]]
    model = bk.DiscreteModel(moves, [[0.9, 0.09, 0.01], [0.5, 0.45, 0.05], [0.1, 0.7, 0.2], [0.05, 0.25, 0.7]])
    run = bk.DiscreteFilter(model).run(model.start, [0, 0, 1, 1, 2, 1, 2])
    expected = [0.0046764648982437415, 0.07724116633251396, 0.49943229862332156, 0.41865007014592076]
    assert run.final.probs == pytest.approx(expected, rel=1e-13)
    assert run.log_likelihood == pytest.approx(-7.781973106004977, rel=1e-14)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_hard_cases_hold_in_a_run_and_step_by_step(shared, form):
    cases = [case for case in json.loads((shared / "cases/hard_cases.json").read_text()) if case["kind"] == "discrete"]
    assert cases
    for case in cases:
        tables = [dict(enumerate(map(form, case["model"][name]))) for name in "TO"]
        tracker, start = bk.DiscreteFilter(bk.DiscreteModel(*tables)), bk.Categorical(case["model"]["belief"])
        steps = [(step["observation"], step["action"]) for step in case["steps"] for _ in range(step.get("repeat", 1))]
        run, belief = tracker.run(start, *map(list, zip(*steps, strict=True))), start
        for step in steps:
            belief = tracker.update(belief, *step)
        assert belief == run.final
        expected, tolerance = case["expected"], case["tolerance"]
        logs = [-np.inf if log is None else log for log in expected["log_belief"]]
        assert belief.probs == pytest.approx(expected["belief"], rel=0, abs=tolerance["belief"])
        assert belief.log_probs == pytest.approx(logs, rel=tolerance["log_belief"], abs=tolerance["log_belief"])
        assert run.log_likelihood == pytest.approx(expected["log_likelihood"], rel=tolerance["log_likelihood"])


def test_earthquake_counts_have_the_published_likelihood(shared):
    counts = pd.read_csv(shared / "data/general/series/earthquakes.csv")["count"]
    moves = [[0.9392937, 0.0320975, 0.0286088], [0.0404011, 0.9064373, 0.0531616], [0, 0.190254, 0.809746]]
    rates = [13.13374, 19.71312, 29.70964]
    for function in (
        lambda observation: stats.poisson.logpmf(observation, rates),
        lambda state, observation: stats.poisson.logpmf(observation, rates[state]),
    ):
        tracker = bk.DiscreteFilter(bk.DiscreteModel(moves, function))
        run = tracker.run(bk.Categorical([1, 0, 0]), counts, predict_first=False)
        assert run.log_likelihood == pytest.approx(-328.5275, abs=1e-4)
