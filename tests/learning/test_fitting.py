from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import beliefkit as bk
from beliefkit.learning.bhhh import Objective
from beliefkit.learning.response_surface import maximise_noisy


@pytest.fixture(scope="module")
def nile(shared):
    return pd.read_csv(shared / "data/general/series/nile.csv").volume.to_numpy(float)


def level(first):
    """The local level model, conditional on its first observation."""

    def build(sensor, process):
        return bk.Model(bk.Motion(1, noise_cov=process), bk.Sensor(1, noise_cov=sensor)), bk.Gaussian([first], sensor)

    return build


def constant(mean, variance):
    """Independent normal readings."""
    return bk.Model(bk.Motion(1, noise_cov=0), bk.Sensor(1, noise_cov=variance)), bk.Gaussian([mean], 0)


def walk(steps, seed=0):
    rng = np.random.default_rng(seed)
    return np.cumsum(rng.normal(0, 1, steps)) + rng.normal(0, 2, steps)


@pytest.mark.parametrize("start", [(1, 1), (1e4, 1e3), (1e-6, 1e9), (1e9, 1e-6)])
@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (50, 1), (0, 1e-8), (-1e6, 1e8)])
def test_the_nile_gives_the_published_variances_from_any_start_in_any_units(nile, start, shift, scale):
    flow = (nile + shift) * scale
    fit = bk.fit(level(flow[0]), {"sensor": start[0], "process": start[1]}, flow[1:])
    assert fit.converged
    np.testing.assert_allclose(np.array(list(fit.parameters.values())) / scale**2, [15099, 1469.1], rtol=1e-3)
    assert fit.log_likelihood + 99 * np.log(scale) == pytest.approx(-632.5456251, abs=1e-5)


def test_the_fitted_nile_smooths_to_the_published_levels(nile):
    fit = bk.fit(level(nile[0]), {"sensor": 1, "process": 1}, nile[1:])
    run = fit.tracker.smooth(fit.belief, [None, *nile[1:]], predict_first=False)
    np.testing.assert_allclose(run.mean[[0, 27, 28], 0], [1111.66832, 999.58522, 950.93009], atol=0.02)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (50, 1), (0, 1e-8), (1e6, 1e3)])
def test_a_mean_and_variance_have_their_closed_forms_and_standard_errors(shift, scale):
    data = shift + scale * np.random.default_rng(1).normal(0.3, 2, 200)
    fit = bk.fit(constant, {"mean": bk.Parameter(0), "variance": 1}, data)
    errors = np.array([data.std() / np.sqrt(200), data.var() * np.sqrt(2 / 200)])
    assert fit.converged
    assert (np.abs(np.array(list(fit.parameters.values())) - [data.mean(), data.var()]) < 1e-3 * errors).all()
    np.testing.assert_allclose(list(fit.standard_errors.values()), errors, rtol=0.01)


def test_a_whole_covariance_is_the_sample_covariance():
    data = np.random.default_rng(2).multivariate_normal([0, 0, 0], [[4, 1.8, 0], [1.8, 1, -0.1], [0, -0.1, 1]], 300)

    def build(noise):
        return bk.Model(bk.Motion(np.eye(3), noise_cov=0), bk.Sensor(np.eye(3), noise_cov=noise)), bk.Gaussian(
            [0] * 3, 0
        )

    fit, sample = bk.fit(build, {"noise": bk.Covariance(np.eye(3))}, data), data.T @ data / 300
    np.testing.assert_allclose(fit.parameters["noise"], sample, atol=1e-3)
    wishart = np.sqrt((sample**2 + np.outer(np.diag(sample), np.diag(sample))) / 300)
    np.testing.assert_allclose(fit.standard_errors["noise"], wishart, rtol=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_no_other_optimiser_finds_a_higher_likelihood(seed):
    def build(keep, process, sensor):
        return bk.Model(bk.Motion(keep, noise_cov=process), bk.Sensor(1, noise_cov=sensor)), bk.Gaussian([0], 1)

    rng = np.random.default_rng(seed)
    model, belief = build(rng.uniform(0.5, 0.99), 10 ** rng.uniform(-1, 1), 1)
    data = model.simulate(belief, 300, rng=rng).observations
    data[rng.random(300) < 0.1] = np.nan
    fit = bk.fit(build, {"keep": bk.Parameter(0.3, -1, 1), "process": 1, "sensor": 1}, data)

    def cost(z):
        return -bk.KalmanFilter(build(np.tanh(z[0]), *np.exp(z[1:]))[0]).run(belief, data).log_likelihood

    assert fit.converged
    assert fit.log_likelihood > -optimize.minimize(cost, [1, 0, 0]).fun - 1e-3


def quakes(rates, transition, stationary):
    start = np.linalg.matrix_power(transition, 4096)[0] if stationary else np.eye(3)[0]
    model = bk.DiscreteModel(transition, lambda observation: stats.poisson.logpmf(observation, rates), start=start)
    return model, model.start


@pytest.mark.parametrize(
    ("stationary", "rates", "published"),
    [(True, [13.14573, 19.72101, 29.71437], -329.4603), (False, [13.13374, 19.71312, 29.70964], -328.5275)],
)
def test_earthquakes_reach_the_published_likelihoods(shared, stationary, rates, published):
    counts = pd.read_csv(shared / "data/general/series/earthquakes.csv")["count"]
    start = {"rates": [10, 20, 30], "transition": bk.Probabilities(0.7 * np.eye(3) + 0.1)}
    fit = bk.fit(lambda **values: quakes(**values, stationary=stationary), start, counts, predict_first=False)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(published, abs=1e-4)
    np.testing.assert_allclose(fit.parameters["rates"], rates, rtol=1e-4)
    assert np.isnan(fit.standard_errors["transition"][2, 0])


def test_a_state_that_is_never_visited_leaves_a_valid_model_and_is_named():
    def build(table):
        model = bk.DiscreteModel(np.eye(2), table, start=[1, 0])
        return model, model.start

    fit = bk.fit(build, {"table": bk.Probabilities(np.full((2, 2), 0.5))}, [0, 0, 0, 1] * 5)
    np.testing.assert_allclose(fit.model.observation, [[0.75, 0.25], [0.5, 0.5]], atol=1e-4)
    assert np.isinf(fit.standard_errors["table"]).tolist() == [[False, False], [True, True]]
    assert not fit.converged


@pytest.mark.parametrize("lengths", [(60,), (20, 20, 9)])
def test_parameters_given_as_inputs_of_one_filter_give_the_same_fit(lengths):
    start, rng = bk.Gaussian(0, 10), np.random.default_rng(0)
    tracker = bk.KalmanFilter(bk.Model(bk.Motion(1, lambda q: q), bk.Sensor(1, lambda r: r)))
    series = [rng.normal(size=n).cumsum() + rng.normal(size=n) for n in lengths]
    fit, data = (bk.fit_many, series) if len(series) > 1 else (bk.fit, series[0])
    anew = fit(lambda q, r: (bk.Model(bk.Motion(1, q), bk.Sensor(1, r)), start), {"q": 2, "r": 2}, data)
    once = fit(lambda **noise: (tracker, start, noise), {"q": 2, "r": 2}, data)
    assert once.converged and once.parameters == pytest.approx(anew.parameters, rel=1e-4)


def test_several_series_share_one_fit():
    data = [np.random.default_rng(seed).normal(3, 2, size) for seed, size in enumerate([5, 40, 17])]
    fit = bk.fit_many(constant, {"mean": bk.Parameter(0), "variance": 1}, data)
    together = np.concatenate(data)
    np.testing.assert_allclose(list(fit.parameters.values()), [together.mean(), together.var()], rtol=1e-3)


def test_a_variance_whose_best_value_is_zero_is_reported_at_its_bound():
    fit = bk.fit(level(0), {"sensor": 1, "process": 1}, np.resize([1.0, -1.0], 100))
    assert fit.converged
    assert "at a bound: process" in fit.message
    assert fit.parameters["process"] < 1e-5
    assert np.isnan(fit.standard_errors["process"])


def test_parameters_that_only_matter_together_do_not_count_as_converged():
    fit = bk.fit(lambda a, b, c: level(0)(a + b, c), {"a": 1, "b": 2, "c": 1}, walk(300))
    assert not fit.converged
    assert "do not determine a, b" in fit.message
    assert np.isfinite(fit.standard_errors["c"])


def test_a_likelihood_with_no_top_does_not_count_as_converged():
    assert not bk.fit(level(5), {"sensor": 1, "process": 1}, np.full(30, 5.0)).converged


@pytest.mark.parametrize(("seed", "start"), list(enumerate([1, 1e-3, 1e-8, 1e4])))
def test_a_gate_keeps_outliers_from_inflating_the_noise(seed, start):
    def build(sensor, process):
        model = bk.Model(bk.Motion(1, noise_cov=process), bk.Sensor(1, noise_cov=sensor, gate=0.9999))
        return model, bk.Gaussian([0], 1)

    data = walk(2000, seed)
    data[50::100] += 100
    fit = bk.fit(build, {"sensor": start, "process": start}, data)
    assert fit.converged
    np.testing.assert_allclose(list(fit.parameters.values()), [4, 1], rtol=0.25)


def test_large_jumps_give_the_top_of_the_trend_and_say_so():
    def terms(z):
        jump = 10 * np.random.default_rng(np.floor(z * 200).astype(int) % 9973).standard_normal()
        return np.array([jump - 200 * np.sum((z - [1, -0.5]) ** 2)])

    objective = Objective(terms, np.ones(2, bool))
    optimum = maximise_noisy(objective, objective.at(np.zeros(2)))
    np.testing.assert_allclose(optimum.point.z, [1, -0.5], atol=0.05)
    np.testing.assert_allclose(np.sqrt(np.diag(optimum.cov)), 0.05, rtol=0.4)
    assert "top of its trend" in optimum.failure


def test_a_long_series_takes_few_evaluations():
    assert bk.fit(level(0), {"sensor": 1, "process": 1}, walk(10_000)).evaluations <= 35


def test_a_particle_fit_is_repeatable_and_near_the_exact_one():
    def build(**noise):
        model, belief = level(0)(**noise)
        return bk.ParticleFilter(model, particles=1000, rng=0), belief

    data, start = walk(150), {"sensor": 1, "process": 0.2}
    exact, fit = bk.fit(level(0), start, data), bk.fit(build, start, data)
    assert fit.converged
    for name, error in exact.standard_errors.items():
        assert fit.parameters[name] == pytest.approx(exact.parameters[name], abs=0.4 * error)
        assert fit.standard_errors[name] == pytest.approx(error, rel=0.3)
    assert bk.fit(build, start, data).parameters == fit.parameters


@pytest.mark.parametrize(
    ("start", "data", "message"),
    [
        ({"mean": 0, "variance": 1}, [1.0], r"start\['mean'\].*bk.Parameter"),
        ({}, [1.0], "start"),
        ({"mean": 1, "variance": np.ones(500)}, [1.0], "1 to 100"),
        ({"mean": 1, "variance": 1}, [None, None], "no reading"),
        ({"mean": 1, "variance": 1}, [np.inf], "observation"),
    ],
)
def test_a_bad_argument_is_named(start, data, message):
    with pytest.raises(bk.ModelError, match=message):
        bk.fit(constant, start, data)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (bk.Probabilities, [[0.5, 0, 0.5], [0.1, 0.7, 0.2], [0, 1, 0]]),
        (bk.Covariance, [[4, -1.9, 1e-4], [-1.9, 1, 0], [1e-4, 0, 1e-6]]),
        (lambda value: bk.Parameter(value, low=[-1, -np.inf, 0], high=[1, 5, np.inf]), [0.3, -2, 7]),
    ],
)
def test_a_parameter_starts_at_its_value(kind, value):
    np.testing.assert_allclose(kind(value).value, value, rtol=1e-12, atol=1e-16)


def drifting(keep, process, sensor, drift):
    motion = bk.Motion([[keep, 0], [0, 1]], [process, drift])
    return bk.Model(motion, bk.Sensor([1, 1], sensor)), bk.Gaussian([0, 0], 10)


@pytest.mark.parametrize(("keep", "process"), [(0.1, 1e-4), (-0.5, 1e-12), (-0.999999, 1e-200)])
def test_a_variance_near_zero_does_not_hide_what_acts_through_it(keep, process):
    data = drifting(0.8, 1, 0.5, 0.01)[0].simulate(bk.Gaussian([0, 0], 1), 500, rng=0).observations
    fit = bk.fit(drifting, {"keep": bk.Parameter(keep, -1, 1), "process": process, "sensor": 1, "drift": 1}, data)

    def cost(z):
        model, belief = drifting(np.tanh(z[0]), *np.exp(z[1:]))
        return -bk.KalmanFilter(model).run(belief, data).log_likelihood

    assert fit.converged
    assert fit.log_likelihood > -optimize.minimize(cost, [1, 0, -1, -4]).fun - 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_a_covariance_that_starts_nearly_singular_reaches_the_closed_form(seed):
    rng = np.random.default_rng(seed)
    data = rng.multivariate_normal([0, 0, 0], [[4, 1.8, 0], [1.8, 3, -1], [0, -1, 3]], 300)

    def build(extra):
        return bk.Model(bk.Motion(np.zeros((3, 3)), extra), bk.Sensor(np.eye(3), 0.5)), bk.Gaussian([0] * 3, 0)

    factor = rng.normal(size=(3, 3)) * [1, 1e-3, 1e-3] * np.array([[1e-8], [1], [1e-3]])
    fit = bk.fit(build, {"extra": bk.Covariance(factor @ factor.T)}, data)
    np.testing.assert_allclose(fit.parameters["extra"], data.T @ data / 300 - 0.5 * np.eye(3), atol=0.01)


@pytest.mark.parametrize("leaving", [1e-9, 0.5, 1 - 1e-9])
def test_hidden_states_that_start_alike_come_apart(leaving):
    def build(transition, observation):
        model = bk.DiscreteModel(transition, observation)
        return model, model.start

    truth, start = build([[0.9, 0.1], [0.15, 0.85]], [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    data = truth.simulate(start, 400, rng=1).observations
    tables = {
        "transition": bk.Probabilities([[1 - leaving, leaving], [leaving, 1 - leaving]]),
        "observation": bk.Probabilities(np.full((2, 3), 1 / 3)),
    }
    best = bk.fit_tables(truth, data, learn=["transition", "observation"])
    assert bk.fit(build, tables, data).log_likelihood == pytest.approx(best.log_likelihood, abs=0.01)


def test_uneven_tracks_are_not_padded():
    sizes = []

    class Counting(bk.KalmanFilter):
        def run_many(self, *args, **keywords):
            run = super().run_many(*args, **keywords)
            sizes.append(run.steps.log_likelihood.size)
            return run

    def build(variance):
        model, belief = constant(0, variance)
        return Counting(model), belief

    rng = np.random.default_rng(0)
    data = [rng.normal(0, 2, size) for size in [1, 500, 500, 2, 0] + [1] * 500]
    fit = bk.fit_many(build, {"variance": 1}, data)
    assert fit.parameters["variance"] == pytest.approx(np.mean(np.concatenate(data) ** 2), rel=1e-3)
    assert max(sizes) == 1000


@pytest.mark.parametrize("threads", [False, True])
def test_each_uneven_track_keeps_its_own_start_and_inputs(threads):
    rng, lengths = np.random.default_rng(0), [3, 9, 3, 5, 9, 3]
    pushes = [rng.normal(size=size) for size in lengths]
    errors = [rng.normal(size=size) for size in lengths]
    data = [10 * track + np.cumsum(pushes[track]) + errors[track] for track in range(6)]

    def build(variance):
        model = bk.Model(bk.Motion(1, 0, control=1), bk.Sensor(1, variance))
        return model, [bk.Gaussian([10 * track], 0) for track in range(6)]

    with ThreadPoolExecutor(1) as pool:
        fit = bk.fit_many(build, {"variance": 5}, data, pushes, executor=pool if threads else None)
    assert fit.parameters["variance"] == pytest.approx(np.mean(np.concatenate(errors) ** 2), rel=1e-3)
    data[4][2] = np.inf
    with pytest.raises(bk.ModelError, match="^track 4: step 2"):
        bk.fit_many(build, {"variance": 5}, data, pushes)


def test_a_fit_that_outliers_sway_says_so_and_a_gate_cures_it():
    def build(q, r, gate=None):
        return bk.Model(bk.Motion(1, q), bk.Sensor(1, r, gate=gate)), bk.Gaussian([0], 100)

    model, start = build(1, 4)
    readings = model.simulate(start, 600, rng=0).observations
    assert bk.fit(build, {"q": 1, "r": 1}, readings).message == "converged"
    readings[[100, 400]] += 200
    with pytest.warns(RuntimeWarning, match=r"outliers, first at step 100 \(2 in all\)"):
        assert "gate" in bk.fit(build, {"q": 1, "r": 1}, readings).message
    gated = bk.fit(lambda q, r: build(q, r, 0.9999), {"q": 1, "r": 1}, readings)
    assert gated.parameters["r"] == pytest.approx(4, rel=0.25)
