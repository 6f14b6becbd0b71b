"""What the explorer shows at any setting is what `track` makes of the file that it gives."""

import numpy as np
import pytest

from beliefkit.viz.experiment import Experiment

rng = np.random.default_rng(0)
WALK = rng.normal(size=60).cumsum() + rng.normal(size=60)
PYTHON = "import beliefkit as bk\nmodel = bk.Model(bk.Motion(1, 2), bk.Sensor(1, 3))\nbelief = bk.Gaussian(0, 9)\n"
BUILT = """import beliefkit as bk
parameters = {"q": 2.0}
def build(q):
    return bk.UnscentedKalmanFilter(bk.Model(bk.Motion(1, q), bk.Sensor(1, 3))), bk.Gaussian(0, 9)
"""
MODES = """switching = [[0.9, 0.1], [0.1, 0.9]]
modes = {slow = {matrix = 1, noise_cov = 0.1}, fast = {matrix = 1, noise_cov = 2}}
sensors = {a = {matrix = 1, noise_cov = 3}, b = {matrix = 1, noise_cov = 5}}
start = {mean = 0, cov = 9}
"""
TABLES = "transition = [[0.9, 0.1], [0.3, 0.7]]\nobservation = [[0.8, 0.2], [0.1, 0.9]]\n"
POMDP = "discount: 0.9\nstates: 2\nactions: 1\nobservations: 2\nT: 0\n0.9 0.1\n0.3 0.7\nO: 0\n0.8 0.2\n0.1 0.9\n"
SIGNS = {"observation": (np.sin(np.arange(60) / 3) + WALK / 9 > 0).astype(int), "action": 0}
CASES = {
    "plain.py": (PYTHON, {"observation": WALK}),
    "built.py": (BUILT, {"observation": WALK}),
    "modes.toml": (MODES, {"a": WALK, "b": WALK + rng.normal(size=60)}),
    "tables.toml": (TABLES, SIGNS),
    "lamp.pomdp": (POMDP, SIGNS),
}


def score(tuning, factors):
    return Experiment(tuning.scenario, factors, tuning).run.log_likelihood


def tracked(command, tuning, factors):
    outcome = command(*tuning.command.split()[1:], files={tuning.file_name: tuning.file_text(factors)})
    return outcome.table.log_likelihood.sum()


@pytest.mark.parametrize("name", CASES)
def test_track_gives_the_same_result_from_a_file_after_the_sliders_and_after_a_fit(name, board, command):
    given = board(name, "log.csv", files={name: CASES[name][0], "log.csv": CASES[name][1]})().tuning
    fitted, best, _ = given.fitted()
    assert score(fitted, best) > max(score(given, (1, 1)), score(given, (1.7, 0.6)))
    for tuning, factors in ((given, (1.7, 0.6)), (fitted, best), (fitted, (1, 1.3))):
        assert tracked(command, tuning, factors) == pytest.approx(score(tuning, factors), rel=1e-6)


def test_a_tuned_python_file_can_be_tuned_again(board, command):
    first = board("m.py", "log.csv", files={"m.py": PYTHON, "log.csv": {"observation": WALK}})().tuning
    second = board("n.py", "log.csv", files={"n.py": first.file_text((2, 3))})().tuning
    assert second.settings((5, 1)) == (["Motion: noise_cov=200.0"], ["Sensor: noise_cov=27.0"])
    assert tracked(command, second, (5, 1)) == pytest.approx(score(first, (10, 3)), rel=1e-6)


def test_a_fit_says_which_factor_of_a_tuned_python_file_its_numbers_are_for(board):
    files = {"m.py": BUILT + "fitted = {'process std times': 3}", "log.csv": {"observation": WALK}}
    assert "'process std times' of 3" in board("m.py", "log.csv", files=files)().tuning.fitted()[2]


def test_a_fit_finds_the_noise_of_an_action(board):
    model = "motion = {matrix = 1, noise_cov = 0, control = 1, action_noise_cov = 0.01}\n"
    model += "sensor = {matrix = 1, noise_cov = 1}\nstart = {mean = 0, cov = 9}"
    tuning = board("m.toml", "log.csv", files={"m.toml": model, "log.csv": {"observation": WALK, "u": 0}})().tuning
    assert tuning.fitted()[0].values["motion.action_noise_cov"] == pytest.approx(1, abs=0.6)


def test_the_text_to_copy_has_all_that_a_fit_changed(board):
    model = "transition = [[0.9, 0.1], [0.1, 0.9]]\nsensor = {kind = 'gaussian', mean = [-2, 2], std = [1, 1]}"
    fitted = board("m.toml", "log.csv", files={"m.toml": model, "log.csv": {"observation": WALK}})().tuning.fitted()[0]
    assert {line.split()[0] for lines in fitted.settings((1, 1)) for line in lines} == fitted.values.keys()


def test_several_logs_are_merged_as_track_merges_them(board, command):
    files = {
        "m.toml": MODES,
        "a.csv": {"time": range(0, 60, 2), "a": WALK[::2]},
        "b.csv": {"time": range(1, 60, 2), "b": WALK[1::2]},
    }
    tuning = board("m.toml", "a.csv", "b.csv", files=files)().tuning
    assert len(tuning.scenario) == 60 and tracked(command, tuning, (2, 1)) == pytest.approx(score(tuning, (2, 1)))


def test_the_gps_presets_file_holds_all_its_noise(board, command):
    seconds = np.arange(20)
    log = {"time": seconds, "latitude": 45 + 1e-4 * seconds + 2e-5 * WALK[:20], "longitude": 13}
    tuning = board("gps", "log.csv", files={"log.csv": log})().tuning
    assert tuning.settings((2, 2)) == (["noise_density = 0.4", "manoeuvre_density = 40.0"], ["position_std = 10.0"])
    outcome = command(*tuning.command.split()[1:], files={"gps-tuned.toml": tuning.file_text((2, 2))})
    assert f"log-likelihood {score(tuning, (2, 2)):.4f}" in outcome.err
