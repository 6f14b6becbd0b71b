"""Filters of one's own, subclasses of stock ones and large ensembles, in every kind of picture."""

import tracemalloc

import numpy as np
import pytest

import beliefkit as bk
from beliefkit.filters.retuning import retuned
from beliefkit.viz.experiment import Experiment
from beliefkit.viz.report import track_report
from beliefkit.viz.scenario import Scenario


def walk(process=1.0, sensor=1.0):
    return bk.Model(bk.Motion(np.eye(2), 0.5 * process**2), bk.Sensor(np.eye(2), sensor**2), ["east", "north"])


START = bk.Gaussian([0, 0], 1)
TRUTH, SEEN = walk().simulate(START, 30, rng=0)


class Point(bk.Belief):
    def __init__(self, mean, cov, step=None):
        self.mean, self.cov, self._step = np.array(mean, float), cov, step

    step = property(lambda self: self._step)


class Steady(bk.Filter):
    """A fixed gain, and steps with only these `fields`."""

    def __init__(self, model, gain=0.5, fields=()):
        super().__init__(model)
        self.gain, self.fields = gain, fields
        self._added = np.eye(2) * (0.5 if model is None else model.motion.noise)

    def predict(self, belief, action=None, **inputs):
        return Point(belief.mean, belief.cov + self._added)

    def correct(self, belief, observation, action=None, **inputs):
        y = observation - belief.mean
        found = {"log_likelihood": -1.0, "innovation": y, "nis": y @ y, "ess": 9.0, "gain": self.gain * np.eye(2)}
        step = bk.Step(**{name: found[name] for name in self.fields})
        return Point(belief.mean + self.gain * y, (1 - self.gain) * belief.cov, step)


class Fading(bk.ExtendedKalmanFilter):
    def __init__(self, model, fade=1.0, **options):
        super().__init__(model, **options)
        self.fade = fade

    def predict(self, belief, action=None, **inputs):
        ahead = super().predict(belief, action, **inputs)
        return bk.Gaussian(ahead.mean, self.fade * ahead.cov)


MAKERS = {
    "scored": lambda model: Steady(model, 0.3),
    "innovation": lambda model: Steady(model, 0.3, ("log_likelihood", "innovation")),
    "nis": lambda model: Steady(model, 0.3, ("log_likelihood", "nis", "gain")),
    "ess": lambda model: Steady(model, 0.3, ("log_likelihood", "ess")),
    "subclass": lambda model: Fading(model, 2.0, iterations=3),
    "ensemble": lambda model: bk.EnsembleKalmanFilter(model, 20, inflation=1.1, rng=0),
}
TRACKERS = [*(make(walk()) for make in MAKERS.values()), Steady(None)]
NAMES = [*MAKERS, "no model"]


def report(path, run, tracker, seen):
    scenario = Scenario("", tracker, None, {"observations": seen})
    track_report(path, [], scenario, run, {"one": np.arange(len(seen))}, bk.check(run))
    return path.read_text(encoding="utf-8")


def explorer(scenario):
    document = pytest.importorskip("bokeh.document").Document()
    from beliefkit.viz.explorer.filter_board import board_for
    from beliefkit.viz.explorer.page import Page

    return Page(board_for(Experiment(scenario)), document), document


@pytest.mark.parametrize("tracker", TRACKERS, ids=NAMES)
def test_its_run_is_plotted_shown_and_reported(tracker, tmp_path):
    run = tracker.run(START, SEEN)
    axes = bk.plot(run, truth=TRUTH)
    np.testing.assert_allclose(axes[1].lines[0].get_ydata(), run.mean[:, 1])
    assert len(axes) == 2 + ("nis" in run.steps or "ess" in run.steps)
    np.testing.assert_allclose(bk.plot_track(run).lines[0].get_xydata(), run.mean)
    assert "<img" in run._repr_html_() and f"{run.final.mean[0]:.6g}" in run.final._repr_html_()
    diagnosed = bool({"innovation", "nis", "ess"} & set(run.steps))
    has_path = tracker.model is not None  # Without one, nothing says that the components are east and north.
    assert report(tmp_path / "report.html", run, tracker, SEEN).count("<img") == 1 + has_path + diagnosed


@pytest.mark.parametrize("tracker", TRACKERS, ids=NAMES)
def test_it_is_explored(tracker):
    _, document = explorer(Scenario("", tracker, START, {"observations": SEEN}))
    np.testing.assert_allclose(
        document.get_model_by_name("estimate mean").data["y"], tracker.run(START, SEEN).mean[:, 0]
    )
    assert "east: " in document.get_model_by_name("facts").text or tracker.model is None
    assert document.get_model_by_name("process").visible == (tracker.model is not None)


def test_a_plot_of_what_the_steps_lack_says_so():
    with pytest.raises(bk.ModelError, match="run: has no nis"):
        bk.plot_nis(MAKERS["innovation"](walk()).run(START, SEEN))


def test_a_belief_with_nothing_to_draw_shows_its_repr():
    class Opaque(bk.Belief):
        def __repr__(self):
            return "opaque"

    assert Opaque()._repr_html_() == "<p><code>opaque</code></p>"
    with pytest.raises(bk.ModelError, match="mean and cov"):
        bk.plot(Opaque())


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_slider_keeps_its_settings(make):
    experiment = Experiment(Scenario("", make(walk()), START, {"observations": SEEN}), (2.0, 4.0))
    expected = make(walk(2, 4)).run(START, SEEN)
    np.testing.assert_allclose(experiment.run.mean, expected.mean)
    np.testing.assert_allclose(experiment.inside(7).corrected.cov, expected.cov[7], atol=1e-12)


def test_a_slider_keeps_the_options_that_a_subclass_hands_on():
    assert retuned(MAKERS["subclass"](walk()), 2, 2).iterations == 3


class Renamed(Fading):
    def __init__(self, model, memory=1.0):
        super().__init__(model, 1 / memory)


class Squared(Fading):
    def __init__(self, model, fade=1.0):
        super().__init__(model, fade**2)


class Fixed(Fading):
    def __init__(self):
        super().__init__(walk(), 2.0)


def patched():
    tracker = bk.KalmanFilter(walk())
    tracker.predict = lambda belief, action=None, **inputs: belief
    return tracker


@pytest.mark.parametrize(
    ("tracker", "cause"),
    [(Renamed(walk(), 0.5), "memory"), (Squared(walk(), 2), "fade"), (Fixed(), "no model"), (patched(), "predict")],
)
def test_a_filter_that_a_slider_would_alter_is_explored_as_it_is_and_the_slider_says_why(tracker, cause):
    page, document = explorer(Scenario("", tracker, START, {"observations": SEEN}))
    np.testing.assert_allclose(
        document.get_model_by_name("estimate mean").data["y"], tracker.run(START, SEEN).mean[:, 0]
    )
    document.get_model_by_name("process").value = 0.5
    page._refresh()
    text = document.get_model_by_name("verdict").text
    assert "cannot be changed" in text and cause in text


@pytest.mark.filterwarnings("ignore::beliefkit.CompileWarning")
def test_no_picture_of_a_large_ensemble_forms_its_covariance(tmp_path):
    size = 4000
    model = bk.Model(bk.Motion(lambda x: 0.9 * x, 0.1), bk.Sensor(lambda x: x[:2], 1))
    tracker, start = bk.EnsembleKalmanFilter(model, 10, rng=0), bk.Gaussian(np.zeros(size), 1)
    run = tracker.run(start, SEEN[:8])
    tracemalloc.start()
    try:
        bk.plot(run), bk.plot_track(run, (5, 3000)), bk.plot_belief(run.final, 7)
        film = bk.animate(run, (5, 3000), truth=run.mean, frames=2)
        pages = [each._repr_html_() for each in (run, run.final, start, film)]
        pages.append(report(tmp_path / "report.html", run, tracker, SEEN[:8]))
        explorer(Scenario("", tracker, start, {"observations": SEEN[:8]}, predict_first=False))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert all("<img" in page for page in pages) and peak < 8 * size**2


def test_an_ensembles_ellipse_is_that_of_its_members():
    model = bk.Model(bk.Motion(np.eye(6), 0.1), bk.Sensor(np.eye(2, 6), 1))
    run = bk.EnsembleKalmanFilter(model, 5, rng=0).run(bk.Gaussian(np.zeros(6), 1), SEEN)
    offsets = bk.plot_track(run, (4, 1), ellipses=1).patches[0].get_xy() - run.mean[-1, [4, 1]]
    cov = np.cov(run.final.states[:, [4, 1]].T, bias=True)
    np.testing.assert_allclose(np.vecdot(offsets @ np.linalg.inv(cov), offsets), -2 * np.log(0.05))
