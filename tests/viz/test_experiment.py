import numpy as np
import pytest
from scipy import sparse

import beliefkit as bk
from beliefkit.filters.retuning import retuned
from beliefkit.viz.demos import examples
from beliefkit.viz.experiment import Experiment
from beliefkit.viz.scenario import Scenario, direct_readings

START, SEEN = bk.Gaussian([0, 1], 1), np.random.default_rng(0).normal(np.arange(12.0), 1)


def model(process, sensor):
    return bk.Model(
        bk.Motion.constant_velocity(1, lambda wind: wind * process**2), bk.Sensor([1, 0], lambda dt: dt * sensor**2)
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "make",
    [
        bk.KalmanFilter,
        lambda model: bk.UnscentedKalmanFilter(model, iterations=2, alpha=0.5),
        lambda model: bk.ParticleFilter(model, 200, rng=3, resampling="stratified"),
        lambda model: bk.InteractingFilter([bk.KalmanFilter(model)] * 2, [[0.9, 0.1], [0.1, 0.9]]),
    ],
)
def test_a_slider_gives_what_a_model_written_with_that_noise_gives(make):
    keywords = {"observations": SEEN, "dt": np.full(12, 0.5), "wind": np.linspace(0.1, 0.2, 12)}
    experiment = Experiment(Scenario("", make(model(1, 1)), START, keywords), (2.0, 4.0))
    expected = make(model(2, 4)).run(START, **keywords)
    np.testing.assert_allclose(experiment.run.mean, expected.mean, rtol=1e-9)
    np.testing.assert_allclose(experiment.inside(7).corrected.cov, expected.cov[7], rtol=1e-9)


@pytest.mark.parametrize("name", examples.EXAMPLES)
def test_looking_inside_a_step_ends_where_the_run_does(name):
    experiment = Experiment(examples.EXAMPLES[name](0), (1.5, 0.7))
    field = "probs" if experiment.run.mean is None else "mean"
    for step in (0, experiment.steps - 1):
        np.testing.assert_allclose(
            getattr(experiment.inside(step).corrected, field), getattr(experiment.run, field)[step]
        )


@pytest.mark.parametrize("name", examples.EXAMPLES)
def test_a_filter_that_has_been_used_is_retuned_like_a_new_one(name):
    new, used = (examples.EXAMPLES[name](0) for _ in range(2))
    tracker = used.tracker
    tracker.smooth(used.start, predict_first=used.predict_first, **used.keywords)
    tracker.predict(used.start, **{key: values[0] for key, values in used.keywords.items() if key != "observations"})
    tracker.rng = new.tracker.rng
    assert Experiment(used, (2, 3)).run.log_likelihood == Experiment(new, (2, 3)).run.log_likelihood


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_more_noise_flattens_a_table_and_keeps_its_zeros(form):
    tracker = bk.DiscreteFilter(bk.DiscreteModel(form([[0.9, 0.1], [0, 1.0]]), np.eye(2)))
    np.testing.assert_allclose(
        sparse.csr_array(retuned(tracker, 2, 1).model.transition).toarray(), [[0.75, 0.25], [0, 1]]
    )


def test_only_a_reading_of_one_component_is_drawn_on_that_component():
    sensors = {"speed": bk.Sensor([0, 2], 1), "both": bk.Sensor([[1, 1], [1, 0]], 1)}
    keywords = {"observations": [[6, np.nan], [9, 4]], "sensor": ["speed", "both"]}
    found = direct_readings(bk.Model(bk.Motion(np.eye(2)), sensors), keywords, 2)
    np.testing.assert_array_equal(found, [[np.nan, 3], [4, np.nan]])
