"""The ensemble filter, and filters that a Python model file defines, in the command."""

import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import beliefkit as bk

FILTERS = '''
import numpy as np
import beliefkit as bk


class Point(bk.Belief):
    def __init__(self, mean, cov):
        self.mean, self.cov = np.array(mean, float), np.array(cov, float)

    def to_arrays(self):
        return {"mean": self.mean, "cov": self.cov}

    @classmethod
    def from_arrays(cls, arrays):
        return cls(arrays["mean"], arrays["cov"])


class Textbook(bk.Filter, kind="textbook"):
    """It has a belief of its own, which has no step."""

    def predict(self, belief, action=None, **inputs):
        return Point(belief.mean, belief.cov + self.model.compile().motion_noise(belief.mean))

    def correct(self, belief, observation, action=None, **inputs):
        gain = belief.cov / (belief.cov + 1)
        return Point(belief.mean + gain @ (observation - belief.mean), (1 - gain) * belief.cov)


class Terse(bk.Filter, kind="terse"):
    """It draws, and its steps have only some of the usual fields."""

    def __init__(self, model, fields=("nis", "ess"), seed=None):
        self.model, self.fields, self.rng = model, fields, np.random.default_rng(seed)

    def predict(self, belief, action=None, **inputs):
        states = belief.states if isinstance(belief, bk.Particles) else belief.sample(400, self.rng)
        return bk.Particles(self.model.compile().draw_next(states, None, self.rng))

    def correct(self, belief, observation, action=None, **inputs):
        variance, y = belief.cov[0, 0] + 1, observation[0] - belief.mean[0]
        found = {"nis": y * y / variance, "ess": 400.0, "innovation": np.array([y])}
        step = {name: found[name] for name in self.fields}
        step["log_likelihood"] = -(found["nis"] + np.log(2 * np.pi * variance)) / 2
        states = belief.mean + (1 - 1 / variance) * y + (belief.states - belief.mean) / np.sqrt(variance)
        return bk.Particles(states, step=bk.Step(**step))


class Fading(bk.KalmanFilter):
    def predict(self, belief, action=None, **inputs):
        ahead = super().predict(belief, action, **inputs)
        return bk.Gaussian(ahead.mean, 1.1 * ahead.cov)


class Wrapped(bk.ParticleFilter, kind="wrapped"):
    def __init__(self, model, **settings):
        super().__init__(model, **settings)

    def correct(self, belief, observation, action=None, **inputs):
        return super().correct(belief, observation, action, **inputs)


class Hidden(Textbook):
    def update(self, belief, observation, action=None, **inputs):
        return super().update(belief, observation, action, **inputs)


class Needy(Textbook, kind="needy"):
    def __init__(self, model, memory):
        super().__init__(model)


parameters = {"drift": 0.5}


def build(drift):
    model = bk.Model(bk.Motion(1, drift), bk.Sensor(1, 1))
    return TRACKER, bk.Gaussian([0], 1)
'''
TRACKERS = {
    "own": "Textbook(model)",
    "drawing": "Terse(model, seed=3)",
    "innovations": "Terse(model, ['nis', 'innovation'], seed=3)",
    "fading": "Fading(model)",
    "particles": "Wrapped(model, particles=300, rng=3)",
    "ensemble": "bk.EnsembleKalmanFilter(model, 20, rng=3)",
}
WALK = "motion = {matrix = 1, noise_cov = 0.5}\nsensor = {matrix = 1, noise_cov = 1}\nstart = {mean = 0, cov = 1}\n"
MODEL = bk.Model(bk.Motion(1, 0.5), bk.Sensor(1, 1))
READINGS = MODEL.simulate(bk.Gaussian([0], 1), 60, rng=1).observations.round(3)
READINGS[[0, 7, 30]] = np.nan
LOG = pd.DataFrame({"observation": READINGS[:, 0], "boat": list("abcde") * 12})


def files(tracker):
    return {"m.py": FILTERS.replace("TRACKER", TRACKERS.get(tracker, tracker)), "log.csv": LOG}


@pytest.mark.parametrize("tracker", TRACKERS)
def test_a_file_and_a_pipe_give_the_filters_own_run_and_forecast(command, monkeypatch, tracker):
    whole = command("track", "m.py", "log.csv", "--forecast", 2, files=files(tracker))
    own, start = runpy.run_path("m.py")["build"](0.5)
    run = own.run(start, np.vstack([READINGS, [[np.nan]] * 2]))
    expected = np.column_stack([run.mean, run.std, run.steps.log_likelihood])
    np.testing.assert_allclose(whole.table[["x0", "x0_std", "log_likelihood"]], expected, rtol=1e-9)
    assert whole.table.forecast.sum() == 2 and not whole.table.lost.any()

    monkeypatch.setattr("beliefkit.io.tables.delimited.BLOCK_BYTES", 8)  # A row or two at a time, the first blank.
    monkeypatch.setattr("beliefkit.io.logs.log.Log.is_live", True)
    piped = command("track", "m.py", "--forecast", 2, "--check", stdin=Path("log.csv").read_text())
    pd.testing.assert_frame_equal(piped.table, whole.table)


@pytest.mark.parametrize("options", [[], ["--track", "boat"]])
@pytest.mark.parametrize("tracker", TRACKERS)
def test_resuming_gives_the_same_bits(command, tracker, options):
    given = files(tracker) | {"first.csv": LOG[:26], "second.csv": LOG[26:]}
    whole = command("track", "m.py", "log.csv", *options, files=given).out.splitlines()
    assert command("track", "m.py", "first.csv", *options, "--save", "s.bk").out.splitlines() == whole[:27]
    assert command("track", "m.py", "second.csv", *options, "--resume", "s.bk").out.splitlines()[1:] == whole[27:]


@pytest.mark.parametrize("tracker", TRACKERS)
def test_it_is_checked_and_reported_and_not_smoothed(command, tracker):
    done = command("track", "m.py", "log.csv", "--check", "--report", "r.html", files=files(tracker))
    verdict = "The filter looks tuned" if tracker in ("own", "fading", "ensemble") else "Too little to check"
    assert done.status == 0 and verdict in done.err
    assert "Belief over time" in Path("r.html").read_text(encoding="utf-8")
    assert "has no smoother" in command("track", "m.py", "log.csv", "--smooth", "--dt", 1, "--track", "boat").error


@pytest.mark.parametrize("tracker", ["own", "drawing", "ensemble"])
def test_it_is_fitted_as_the_kalman_filter_is(command, tracker):
    assert command("fit", "m.py", "log.csv", "-o", "m.py", files=files(tracker)).status == 0
    exact = bk.fit(lambda q: (bk.Model(bk.Motion(1, q), MODEL.sensor), bk.Gaussian([0], 1)), {"q": 1}, READINGS)
    tolerance = 1e-3 if tracker == "own" else exact.standard_errors["q"]
    assert runpy.run_path("m.py")["fitted"]["drift"] == pytest.approx(exact.parameters["q"], abs=tolerance)


def test_a_kind_from_the_file_is_chosen_and_seeded(command):
    def means(*options):
        return command("track", "m.py", "log.csv", "--filter", *options, files=files("model")).table.x0.tolist()

    assert means("textbook") == pytest.approx(means("kalman"))
    for options in (["terse"], ["wrapped", "--particles", 50]):
        assert means(*options) == means(*options) != means(*options, "--seed", 1)


@pytest.mark.parametrize(
    ("verb", "tracker", "options", "message"),
    [
        ("track", "model", ["--filter", "needy"], "'needy' is missing a required argument: 'memory'"),
        ("track", "model", ["--filter", "textbook", "--iterations", 2], "iterations: is not a setting of the textbook"),
        ("track", "model", ["--filter", "textbok"], "'textbok' is none of 'discrete', 'ensemble'"),
        ("track", "Textbook()", [], "m.py: its Textbook needs a `model`"),
        ("fit", "Hidden(model)", [], "its filter gives no log-likelihood"),
    ],
)
def test_what_cannot_be_done_gets_one_line(command, verb, tracker, options, message):
    assert message in command(verb, "m.py", "log.csv", "--track", "boat", *options, files=files(tracker)).error


@pytest.mark.parametrize(
    ("table", "options", "settings"),
    [
        ("", ["--filter", "ensemble"], {}),
        (
            'kind = "ensemble"\nmembers = 9\ninflation = 1.1\nlocalization = 2\nseed = 4',
            [],
            {"members": 9, "inflation": 1.1, "localization": 2, "rng": 4},
        ),
        ("members = 9\nlocalization = [[0.5]]", [], {"members": 9, "localization": [[0.5]]}),
        ("particles = 9\nseed = 2", ["--filter", "ensemble"], {"rng": 2}),
    ],
)
def test_toml_sets_up_the_ensemble_filter(command, table, options, settings):
    given = {"m.toml": f"{WALK}[filter]\n{table}", "log.csv": LOG}
    run = bk.EnsembleKalmanFilter(MODEL, **{"rng": 0} | settings).run(bk.Gaussian([0], 1), READINGS)
    np.testing.assert_allclose(command("track", "m.toml", "log.csv", *options, files=given).table.x0, run.mean[:, 0])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('kind = "ensemble"\nmember = 9', "m.toml: filter.member: is not a key that belongs here. Is it 'members'?"),
        ("partciles = 9", "Is it 'particles'?"),
        ('rescue = "no"', "filter.rescue: expected true or false"),
        ("members = 2.5", "filter.members: expected a whole number"),
        ("inflation = -1", "inflation: expected a positive number"),
    ],
)
def test_a_filters_keys_are_those_of_its_signature(command, table, message):
    assert message in command("track", "m.toml", files={"m.toml": f"{WALK}[filter]\n{table}"}).error


def test_readings_of_different_widths_in_different_blocks_are_checked_together(command, monkeypatch):
    text = """
        motion = {matrix = [[1, 0], [0, 1]], noise_cov = 1}
        sensors.both = {sees = [0, 1], noise_cov = 1, columns = ["a", "b"]}
        sensors.one = {sees = [0], noise_cov = 1, columns = "c"}
        start = {mean = 0, cov = 1}
    """
    given = {"m.toml": text, "log.csv": "a,b,c\n" + "0,0,\n" * 12 + ",,0\n" * 12}
    whole = command("track", "m.toml", "log.csv", "--filter", "ensemble", "--check", files=given)
    monkeypatch.setattr("beliefkit.io.tables.delimited.BLOCK_BYTES", 8)
    assert command("track", "m.toml", "log.csv", "--filter", "ensemble", "--check") == whole
    assert "too large" in whole.err


def test_a_state_of_thousands_forms_no_covariance(command):
    size = 4000
    text = f"""
import numpy as np
import beliefkit as bk

model = bk.Model(bk.Motion(lambda x: 0.9 * x, noise_cov=0.2), bk.Sensor(lambda x: x[::1000], noise_cov=1))
tracker, belief = bk.EnsembleKalmanFilter(model, 8, localization=2, rng=0), bk.Gaussian(np.zeros({size}), 1)
columns, predict_first = {{"observation": list("abcd")}}, False
"""
    log = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 4)), columns=list("abcd"))
    assert (
        command("track", "m.py", "log.csv", "--report", "r.html", files={"m.py": text, "log.csv": log[:1]}).status == 0
    )
    log.iloc[0] = np.nan  # The first belief is then the start itself.
    tracemalloc.start()
    try:
        options = "--check", "--report", "r.html", "--forecast", 1, "--save", "s.bk"
        first = command("track", "m.py", "log.csv", *options, files={"log.csv": log})
        second = command("track", "m.py", "log.csv", "--resume", "s.bk")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert first.table.shape == (13, 2 * size + 5) and len(second.table) == 12
    assert peak < 8 * size**2 / 2
