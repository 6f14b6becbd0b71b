"""What the first release stored opens whole, and going on from it gives what that release gave.

The changelog lists four changes of behaviour that these files meet: the recovery from a lock-out, a particle filter's
score for a rejected reading, its draws after a rescue, and `lost` without a gate. The comparisons with that release
leave out just those.
"""

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import beliefkit as bk

pytestmark = pytest.mark.portability

FOLDER = Path(__file__).with_name("format_1")
BEFORE_LOCK_OUT = slice(5)
first = SimpleNamespace(**runpy.run_path(str(FOLDER / "write.py")))


@pytest.fixture(autouse=True)
def in_folder(monkeypatch):
    monkeypatch.chdir(FOLDER)
    monkeypatch.setattr("sys.path", list(sys.path))  # A Python model file adds its folder.


def assert_shows(subject, expected, rtol, steps=...):
    found = first.values(subject)
    assert expected
    for name, values in expected.items():
        np.testing.assert_allclose(found[name][steps], values[steps], rtol, atol=rtol * 1e-3, err_msg=name)


@pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
@pytest.mark.parametrize("name", first.FILTERS)
def test_beliefs_and_runs_open_and_go_on(name):
    saved, (make, start, readings) = bk.load("beliefs.bk")[name], first.FILTERS[name]
    for key, expected in saved["values"].items():
        assert_shows(saved[key], expected, 1e-12)
    assert list(saved["run"].names) == (["off", "on"] if "discrete" in name else ["x", "v"])
    rest = make(saved["rng"]).run(saved["final"], readings[first.CUT :])
    if name == "particles":
        # The first row shows that the cloud and its generator came back. Its reading is tempered, which takes draws.
        expected = saved["rest"]
        assert_shows(rest, {key: expected[key] for key in ("mean", "cov", "step.ess")}, 1e-7, 0)
        assert_shows(rest, {"step.rejected": expected["step.rejected"]}, 0, BEFORE_LOCK_OUT)
        assert (abs(rest.mean - expected["mean"]) < 0.5 * rest.std)[BEFORE_LOCK_OUT].all()
        return
    assert_shows(rest, saved["rest"], 1e-7, BEFORE_LOCK_OUT)
    whole = first.values(make(np.random.default_rng(0)).run(start, readings))
    assert_shows(rest, {key: values[first.CUT :] for key, values in whole.items()}, 1e-7)


@pytest.mark.parametrize("name", ["kalman", "modes", "particles"])
def test_the_saved_gates_are_in_a_run_of_rejections(name):
    saved = bk.load("beliefs.bk")[name]
    assert saved["run"].steps.rejected[-2:].all() and saved["rest"]["step.lost"].any()


@pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
def test_a_run_of_many_tracks_opens_and_goes_on():
    saved = bk.load("beliefs.bk")["tracks"]
    assert_shows(saved["run"], saved["values"], 1e-12)
    rest = bk.KalmanFilter(first.MODEL).run_many(saved["run"].final, [first.JUMP[first.CUT :], first.JUMP[3:]])
    assert_shows(rest, saved["rest"], 1e-7, (slice(None), BEFORE_LOCK_OUT))


@pytest.mark.parametrize("name", first.COMMANDS)
def test_the_command_resumes(name, tmp_path):
    model, log, options = first.COMMANDS[name]
    first.command("track", model, f"{log}_2.csv", *options, "--resume", f"{name}.bk", "-o", tmp_path / "rest.csv")
    expected = pd.read_csv(f"{name}.csv")
    found = pd.read_csv(tmp_path / "rest.csv")[expected.columns]
    if "particle" in name:
        # The first row shows that the cloud and its generator came back. Later draws follow a rescue's.
        assert len(found) == len(expected) and (abs(found.x - expected.x) < 1).all()
        found, expected = found[:1].copy(), expected[:1].copy()
        for table in (found, expected):
            table.loc[table.rejected > 0, "log_likelihood"] = 0
    if name == "fitted_python":
        del found["lost"], expected["lost"]
    pd.testing.assert_frame_equal(found, expected, rtol=1e-7, atol=2e-4 if name == "gps" else 1e-10)


@pytest.mark.parametrize("name", ["tiger.alpha", "tiger.policy"])
def test_a_policy_has_the_tigers_known_value(name):
    model = bk.read_pomdp("tiger.pomdp")
    policy = bk.read_policy(name, model)
    assert policy.value(model.start) == pytest.approx(19.37, abs=0.01)
    assert [policy.action(belief) for belief in ([0.5, 0.5], [1, 0], [0, 1])] == ["listen", "right", "left"]


def test_an_agent_acts_and_a_checkpoint_trains_on():
    pytest.importorskip("torch")
    pytest.importorskip("gymnasium")
    from beliefkit.neural import DRQN, Trainer

    expected = json.loads(Path("agents.json").read_text())
    for name in ("agent.npz", "checkpoint.npz"):
        np.testing.assert_allclose(first.memories(DRQN.load(name)), expected["agent"], atol=1e-5)
    trainer = Trainer.load("checkpoint.npz", bk.read_pomdp("tiger.pomdp"))
    assert (trainer.updates, trainer.settings.updates) == (12, 16)
    np.testing.assert_allclose(first.memories(trainer.advance()), expected["resumed"], atol=1e-5)


def test_an_orbit_opens_and_serves_as_a_prior(tmp_path):
    pytest.importorskip("erfa")
    pytest.importorskip("sgp4")
    from beliefkit.space import read_orbit

    (belief, epoch), record = read_orbit("orbit.json"), json.loads(Path("orbit.json").read_text())
    assert epoch == np.datetime64("2024-03-21T07:40") and belief.mean.tolist() == record["state"]
    np.testing.assert_allclose(belief.cov, record["covariance"], rtol=1e-9)
    first.command("orbit", "sky_2.csv", *first.STATION, "--prior", "orbit.json", "-o", tmp_path / "next.json")
    (found, _), (expected, _) = read_orbit(tmp_path / "next.json"), read_orbit("orbit_2.json")
    # The stored fit had no polar motion, which moves its station by 10 m, and fewer forces.
    assert (np.abs(found.mean - expected.mean) < 0.02 * expected.std).all()
    np.testing.assert_allclose(found.std, expected.std, rtol=5e-3)
