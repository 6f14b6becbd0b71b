import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import beliefkit as bk

NILE = """
[motion]  # A level that wanders.
matrix = 1
noise_cov = 1
[sensor]
matrix = 1
noise_cov = 1
columns = "volume"
[start]
mean = 0
cov = 1e14
"""
NILE_IN_PYTHON = """
import beliefkit as bk

def build(sensor, process):
    return bk.Model(bk.Motion(1, noise_cov=process), bk.Sensor(1, noise_cov=sensor)), bk.Gaussian([0], 1e14)

parameters = {"sensor": 1, "process": bk.Parameter(1, low=0)}
columns = {"observation": "volume"}
"""
QUAKES = """
transition = [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]]
sensor = {kind = "poisson", rate = [10, 20, 30]}
start = {probs = [1, 0, 0], predict_first = false}
columns = {observation = "count"}
"""


def log_likelihood(outcome):
    assert outcome.status == 0, outcome.err
    return float(re.search(r"log-likelihood (-?[\d.]+)", outcome.err)[1])


def test_the_nile_file_is_written_with_the_published_variances_and_its_comments(command, shared):
    log = shared / "data/general/series/nile.csv"
    fitted = command("fit", "m.toml", log, "-o", "fitted.toml", files={"m.toml": NILE})
    text = Path("fitted.toml").read_text()
    noise = [tomllib.loads(text)[part]["noise_cov"] for part in ("sensor", "motion")]
    np.testing.assert_allclose(noise, [15099, 1469.1], rtol=1e-3)
    assert "# A level that wanders." in text
    assert log_likelihood(command("track", "fitted.toml", log)) == log_likelihood(fitted)


def test_a_python_model_is_written_with_values_that_track_uses(command, shared):
    log = shared / "data/general/series/nile.csv"
    command("fit", "m.py", log, "-o", "fitted.py", files={"m.py": NILE_IN_PYTHON})
    last = command("track", "fitted.py", log).table.iloc[-1]
    np.testing.assert_allclose([last.x0, last.x0_std**2], [798.37029, 4032.15794], rtol=1e-3)


def test_poisson_states_reach_the_published_likelihood(command, shared):
    outcome = command("fit", "m.toml", shared / "data/general/series/earthquakes.csv", files={"m.toml": QUAKES})
    assert log_likelihood(outcome) == -328.5275
    np.testing.assert_allclose(tomllib.loads(outcome.out)["sensor"]["rate"], [13.13374, 19.71312, 29.70964], rtol=1e-4)


@pytest.mark.portability
def test_only_the_named_keys_change_and_tracks_share_the_fit(command):
    model = NILE.replace("noise_cov = 1\n[sensor]", "noise_cov = 0\n[sensor]").replace("1e14", "0")
    files = {"m.toml": model, "log.csv": {"volume": [1, 5, 2, 9, 3], "river": list("ababa")}}
    fitted = tomllib.loads(command("fit", *files, "--free", "start.mean", "--track", "river", files=files).out)
    assert fitted["start"]["mean"] == pytest.approx(4)
    assert fitted["sensor"]["noise_cov"] == 1
    assert "'sensor.noise_cov'" in command("fit", *files, "--free", "sensor.noise").error


def test_a_noise_matrix_keeps_its_form(command):
    model = """
    motion = {matrix = [[1, 1], [0, 1]], noise_cov = [[0.25, 0.5], [0.5, 1]]}
    sensor = {matrix = [[1, 0], [0, 1]], noise_cov = [[1, 0], [0, 1]], columns = ["a", "b"]}
    start = {mean = 0, cov = 1}
    """
    kick = np.array([[0.25, 0.5], [0.5, 1]])
    truth = bk.Model(bk.Motion([[1, 1], [0, 1]], noise_cov=3 * kick), bk.Sensor(np.eye(2), noise_cov=[9, 2]))
    log = pd.DataFrame(truth.simulate(bk.Gaussian([0, 0], 1), 3000, rng=0).observations, columns=["a", "b"])
    fitted = tomllib.loads(command("fit", "m.toml", "log.csv", files={"m.toml": model, "log.csv": log}).out)
    np.testing.assert_allclose(fitted["sensor"]["noise_cov"], np.diag([9, 2]), rtol=0.15)
    np.testing.assert_allclose(fitted["motion"]["noise_cov"] / kick, fitted["motion"]["noise_cov"][1][1])
    assert fitted["motion"]["noise_cov"][1][1] == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize("free", [[], ["--free", "observation.listen"]])
def test_a_pomdp_is_fitted_to_a_worse_ear_and_written_as_toml(command, shared, free):
    path = shared / "data/general/pomdp/tiger.aaai.pomdp"
    tiger = bk.read_pomdp(path)
    truth = tiger.replace(observation={**tiger.observation, "listen": [[0.7, 0.3], [0.3, 0.7]]})
    actions = (["listen"] * 29 + ["open-left"]) * 150
    log = {"action": actions, "observation": truth.simulate(truth.start, len(actions), actions, rng=0).observations}
    fitted = command("fit", path, "log.csv", "-o", "fitted.toml", *free, files={"log.csv": log})
    ear = tomllib.loads(Path("fitted.toml").read_text())["observation"]["listen"]
    np.testing.assert_allclose(ear, [[0.7, 0.3], [0.3, 0.7]], atol=0.03)
    assert log_likelihood(command("track", "fitted.toml", "log.csv")) == log_likelihood(fitted)


def test_a_fit_that_does_not_converge_says_so_and_exits_with_3(command):
    outcome = command("fit", "m.toml", files={"m.toml": NILE}, stdin="volume\n" + "5\n" * 20)
    assert outcome.status == 3
    assert "not converged" in outcome.err


def test_a_bad_row_is_named_by_its_line(command):
    assert (
        "line 3: observation 2.5" in command("fit", "m.toml", files={"m.toml": QUAKES}, stdin="count\n1\n2.5\n").error
    )


def test_fitting_a_python_file_again_keeps_what_was_added_after_the_first_fit(command):
    model = (
        "import beliefkit as bk\nparameters = {'noise': 5}\n"
        "def build(noise):\n"
        "    return bk.Model(bk.Motion(0, noise_cov=1), bk.Sensor(1, noise_cov=noise)), bk.Gaussian([0], 1)\n"
    )
    files = {"m.py": model, "a.csv": {"observation": [2, -2] * 10}, "b.csv": {"z": [3, -3] * 10}}
    once = command("fit", "m.py", "a.csv", files=files).out
    twice = command("fit", "m.py", "b.csv", files={"m.py": once + "columns = {'observation': 'z'}\n"}).out
    exec(twice, names := {})
    assert names["columns"] == {"observation": "z"}
    assert names["fitted"]["noise"] == pytest.approx(8, rel=1e-2)
    assert twice.count("fitted = ") == 1


def test_a_model_file_is_fitted_in_place(command):
    text = """# A walk.
        motion = {matrix = 1, noise_cov = 1}
        sensor = {matrix = 1, noise_cov = 1}
        start = {mean = 0, cov = 1}
    """
    log = {"observation": np.cumsum(np.random.default_rng(0).normal(0, 3, 100))}
    elsewhere = command(
        "fit", "m.toml", "log.csv", "--free", "motion.noise_cov", files={"m.toml": text, "log.csv": log}
    )
    assert command("fit", "m.toml", "log.csv", "--free", "motion.noise_cov", "-o", "m.toml").status == 0
    assert Path("m.toml").read_text() == elsewhere.out != text and elsewhere.out.startswith("# A walk.")
    assert "would write over" in command("fit", "m.toml", "log.csv", "-o", "log.csv").error
