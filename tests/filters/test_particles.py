"""The particle filter against exact filters, worked examples and real data."""

import warnings

import numpy as np
import pytest
from scipy import stats

import beliefkit as bk

approx = pytest.approx
SCHEMES = ["systematic", "stratified", "multinomial", "residual"]
LINEAR = bk.Model(bk.Motion([[0.9, 0.5], [0, 0.8]], [0.3, 0.2]), bk.Sensor([[1, 0], [1, 1]], [[2, 1], [1, 3]]))
START = bk.Gaussian([0, 1], 1)
READINGS = np.where(np.arange(40).reshape(20, 2) % 7 == 3, np.nan, LINEAR.simulate(START, 20, rng=2).observations)


class Fixed(np.random.Generator):
    def random(self, size=None):
        return self.draw if size is None else np.full(size, self.draw)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_resampling_is_unbiased(scheme):
    rng = np.random.default_rng(0)
    counts = [np.bincount(bk.resample([0.55, 0.3, 0.1, 0.05], None, scheme, rng), minlength=4) for _ in range(4000)]
    assert np.mean(counts, axis=0) == approx([2.2, 1.2, 0.4, 0.2], abs=0.045)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("draw", [0.0, 1 - 2.0**-53])
@pytest.mark.parametrize("zeros", [0, 3, 1100])
def test_resampling_never_picks_a_particle_that_is_out_of_range_or_has_no_weight(scheme, draw, zeros):
    rng, weights = Fixed(np.random.PCG64(0)), np.pad(np.full(30_000, 1 / 30_000, np.float32), zeros)
    rng.draw = draw
    chosen = bk.resample(weights, scheme=scheme, rng=rng)
    assert len(chosen) == len(weights) and chosen.min() >= zeros and chosen.max() < zeros + 30_000


@pytest.mark.parametrize("seed", range(5))
def test_systematic_resampling_gives_each_particle_its_share_to_within_one(seed):
    rng = np.random.default_rng(seed)
    weights, count = rng.random(rng.integers(1, 60_000)) ** 200, rng.integers(1, 60_000)
    counts = np.bincount(bk.resample(weights, count, rng=rng), minlength=len(weights))
    assert np.abs(counts - count * weights / weights.sum()).max() < 1


def test_log_weights_do_not_underflow_and_a_missing_reading_leaves_them_alone():
    cloud = bk.Particles([0, 1], log_weights=[-2000, -2001])
    sensor = bk.Sensor.from_log_likelihood(lambda x, observation: -observation - x[0])
    tracker = bk.ParticleFilter(bk.Model(bk.Motion(1, 0), sensor))
    for belief in (cloud, tracker.correct(bk.Particles([0, 1]), 2000), tracker.update(cloud, None)):
        assert belief.weights == approx([0.731059, 0.268941], abs=1e-6)


def test_an_impossible_reading_leaves_the_old_belief_usable():
    sensor = bk.Sensor.from_log_likelihood(lambda x, observation: 0 if abs(observation - x[0]) < 1 else -np.inf)
    tracker, cloud = bk.ParticleFilter(bk.Model(bk.Motion(1, 0), sensor), rng=0), bk.Uniform(0, 4).to_particles(2000, 0)
    with pytest.raises(bk.ImpossibleObservation, match="step 1: observation 9"):
        tracker.run(cloud, [1, 9])
    assert tracker.update(cloud, 1).mean[0] == approx(1, abs=0.06)


def near_posterior(x, observation):
    return 0.7 * np.array([0.9 * x[0] + 0.5 * x[1], 0.8 * x[1] / 0.7]) + np.array([0.3 * observation[0], 0])


OPTIONS = [{"resampling": scheme} for scheme in SCHEMES] + [{"resample_below": 0.1}, {"resample_below": 1}]
OPTIONS += [{"proposal": "optimal"}, {"proposal": bk.Motion(near_posterior, [0.5, 0.25])}]


@pytest.mark.parametrize("options", OPTIONS)
def test_it_agrees_with_the_kalman_filter(options):
    run, exact = (
        bk.ParticleFilter(LINEAR, 60_000, 0, **options).run(START, READINGS),
        bk.KalmanFilter(LINEAR).run(START, READINGS),
    )
    np.testing.assert_allclose(run.mean, exact.mean, atol=0.04)
    np.testing.assert_allclose(run.cov, exact.cov, atol=0.05)
    assert run.log_likelihood == approx(exact.log_likelihood, abs=0.1)


def test_the_optimal_proposal_keeps_more_particles_useful():
    model = bk.Model(bk.Motion(0.5, 1), bk.Sensor(1, 0.05))
    z = model.simulate(bk.Gaussian(0, 1), 50, rng=0).observations
    plain, guided = (bk.ParticleFilter(model, rng=0, proposal=p).run(bk.Gaussian(0, 1), z) for p in (None, "optimal"))
    assert guided.steps.ess.mean() > 2.5 * plain.steps.ess.mean()


@pytest.mark.parametrize("discrete", [False, True])
def test_the_error_falls_as_the_root_of_the_number_of_particles(discrete):
    model, start, z, exact, field = LINEAR, START, READINGS, bk.KalmanFilter, "mean"
    if discrete:
        model = bk.DiscreteModel([[0.8, 0.2, 0], [0, 0.7, 0.3], [0.4, 0, 0.6]], [[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]])
        start, z, exact, field = (
            model.start,
            model.simulate(model.start, 20, rng=0).observations,
            bk.DiscreteFilter,
            "probs",
        )
    truth, counts = getattr(exact(model).run(start, z), field), [100, 1000, 10_000]
    runs = [[getattr(bk.ParticleFilter(model, n, seed).run(start, z), field) for seed in range(12)] for n in counts]
    errors = np.sqrt(np.mean((np.array(runs) - truth) ** 2, axis=(1, 2, 3)))
    assert np.polyfit(np.log(counts), np.log(errors), 1)[0] == approx(-0.5, abs=0.07)
    smoothed = getattr(bk.ParticleFilter(model, 20_000, 0).smooth(start, z), field)
    np.testing.assert_allclose(smoothed, getattr(exact(model).smooth(start, z), field), atol=0.05)


def test_smoothing_works_out_the_density_of_a_sampler_that_adds_normal_noise():
    sensor, start = bk.Sensor(1, 0.5), bk.Gaussian(0, 1)
    exact = bk.Model(bk.Motion(0.9, 0.25), sensor)
    z = exact.simulate(start, 300, rng=0).observations
    drawn = bk.Model(bk.Motion.from_sampler(lambda x, rng: 0.9 * x + rng.normal(0, 0.5)), sensor)
    run, expected = bk.ParticleFilter(drawn, 2000, 0).smooth(start, z), bk.KalmanFilter(exact).smooth(start, z)
    assert np.abs(run.mean - expected.mean).mean() < 0.03 and np.abs(run.std / expected.std - 1).mean() < 0.04
    unknown = bk.Model(bk.Motion.from_sampler(lambda x, rng: 0.9 * x + rng.laplace(0, 0.4)), sensor)
    with pytest.warns(bk.LostTrackWarning, match="log_density"):
        bk.ParticleFilter(unknown, 200, 0).smooth(start, z)


def test_no_result_depends_on_the_number_of_threads(monkeypatch):
    def results(threads):
        monkeypatch.setenv("BELIEFKIT_THREADS", threads)
        many = bk.KalmanFilter(LINEAR).run_many(START, np.tile(READINGS, (3001, 1, 1)))
        return bk.ParticleFilter(LINEAR, 100_003, 0).run(START, READINGS).final.states.tobytes(), many.cov.tobytes()

    assert results("1") == results("2") == results("5")


def test_stochastic_volatility_of_the_pound(shared):
    rates = np.loadtxt(shared / "data/general/series/GBP_vs_USD_9798.txt", skiprows=2, usecols=3, comments="(C)")
    mu, rho, sigma = -1.02, 0.9702, 0.178
    sensor = bk.Sensor.from_log_likelihood(
        lambda x, observation: -(np.log(2 * np.pi) + x + observation**2 * np.exp(-x)) / 2
    )
    model, start = (
        bk.Model(bk.Motion(lambda x: mu + rho * (x - mu), sigma**2), sensor),
        bk.Gaussian(mu, sigma**2 / (1 - rho**2)),
    )
    tracker = bk.ParticleFilter(model, 10_000, rng=0)
    totals = [tracker.run(start, 100 * np.diff(np.log(rates)), predict_first=False).log_likelihood for _ in range(10)]
    assert np.std(totals) < 0.25 and np.mean(totals) == approx(-492.4542, abs=3 * np.std(totals) / 10**0.5)


def satellite_errors(**options):
    motion = bk.Motion(
        lambda x: np.array([x[0] + 3600 * np.sqrt(398600.4418 / x[1] ** 3), x[1]]), [1e-8, 1e-4], angles=[0]
    )
    model = bk.Model(motion, bk.Sensor([1, 0], np.radians(0.01) ** 2, angles=[0]))
    prior, errors, spreads, reported = bk.Gaussian([0.5, 6778], [np.radians(3) ** 2, 25]), [], [], []
    for seed in range(100):
        truth, z = model.simulate(prior, 28, rng=seed)
        z[np.arange(28) % 3 > 0] = np.nan
        run = bk.ParticleFilter(model, 300, 1000 + seed, **options).run(prior, z)
        errors.append(abs((run.mean[::3, 0] - truth[::3, 0] + np.pi) % (2 * np.pi) - np.pi))
        spreads.append(run.std[::3, 0])
        reported.append(run.steps.lost.any())
    return np.degrees(errors), np.degrees(spreads), np.array(reported)


def test_the_satellite_keeps_its_lock():
    errors, spreads, reported = satellite_errors()
    assert np.sqrt(np.mean(errors**2)) <= 0.0105 and errors[:, -1].max() < 0.1 and not reported.any()
    assert 0.90 <= np.mean(errors < 2 * spreads) <= 0.99


@pytest.mark.filterwarnings("ignore::beliefkit.errors.LostTrackWarning")
def test_the_plain_bootstrap_loses_the_satellite_and_says_so():
    errors, _, reported = satellite_errors(rescue=False)
    assert (errors[:, -1] > 0.1).sum() > 80 and reported[errors[:, -1] > 0.1].all()


@pytest.mark.parametrize(("count", "std"), [(500, 0.01), (500, 1e-7), (100_000, 1e-3)])
def test_a_sharp_sensor_gives_the_right_posterior(count, std):
    belief = bk.ParticleFilter(bk.Model(bk.Motion(1), bk.Sensor(1, std**2)), count, 0).correct(bk.Uniform(0, 20), 7.3)
    assert belief.mean[0] == approx(7.3, abs=0.2 * std) and belief.std[0] == approx(std, rel=0.12)
    assert belief.step.log_likelihood == approx(-np.log(20), abs=0.6)
    assert belief.step.stages > 1 and belief.step.ess < count / 100 and not belief.step.lost and len(belief) == count


@pytest.mark.parametrize("std", [0.5, 0.05])
def test_the_rover_keeps_both_mirror_clusters_until_it_turns(std):
    model = bk.Model(bk.Motion(np.eye(2), 0.01, control=np.eye(2)), bk.Sensor(lambda x: np.linalg.norm(x), std**2))
    moves, figures = np.array([[0, 0]] + [[1, 0]] * 6 + [[0, 1]] * 6), []
    for seed in range(20):
        tracker = bk.ParticleFilter(model, 2000, seed, keep_clouds=True)
        run = tracker.run(
            bk.Uniform([-10, -10], [10, 10]), np.linalg.norm([-4, 3] + moves.cumsum(0), axis=1), moves, False
        )
        north = [run.clouds[t].probability(lambda x: x[1] > 0) for t in (6, 7)]
        figures.append([run.clouds[0].expectation(np.linalg.norm), *north, *run.mean[-1]])
        assert 0.1 < north[0] < 0.9 and run.clouds[6].probability(([-9, -1], [9, 1])) < 0.01
    expected = [5.05, 0.5, 0.97, 2, 8.99] if std == 0.5 else [5, 0.5, 1, 2, 9]
    assert (np.abs(np.mean(figures, axis=0) - expected) < [0.02, 0.08, 0.015, 0.06, 0.02]).all()


def test_a_reading_far_out_in_the_priors_tail_gives_the_kalman_posterior():
    model = bk.Model(bk.Motion(1), bk.Sensor(1, 0.5))
    found = [bk.ParticleFilter(model, rng=seed).correct(bk.Gaussian(0, 1), 6.6) for seed in range(20)]
    assert np.mean([[each.mean[0], each.std[0]] for each in found], axis=0) == approx([4.4, 3**-0.5], rel=0.1)


@pytest.mark.parametrize("std", [0.05, 0.3, 0.7, 3])
@pytest.mark.parametrize("strays", [0, 0.01])
def test_the_moments_of_angles_are_those_of_the_cloud(std, strays):
    rng = np.random.default_rng(0)
    headings = np.where(rng.random(30_000) < strays, rng.uniform(-3, 3, 30_000), rng.normal(3, std, 30_000))
    moved = bk.ParticleFilter(bk.Model(bk.Motion(1, angles=[0]), bk.Sensor(1, 1))).predict(bk.Particles(headings))
    centre = np.angle(np.exp(1j * headings).mean())
    offsets = np.angle(np.exp(1j * (headings - centre)))
    assert (np.cos(moved.mean[0] - centre - offsets.mean()), moved.std[0]) == approx((1, offsets.std()), abs=1e-9)


def test_a_rescue_respects_angles_clusters_discrete_values_and_bounds():
    rng, count = np.random.default_rng(0), 2000
    side = rng.choice([-50, 50], count) + rng.normal(size=count)
    states = [np.pi + rng.normal(0, 0.3, count), side, rng.integers(0, 3, count), rng.exponential(size=count)]
    states += [rng.uniform(2, 3, count), rng.choice([0.1, 0.25, 0.77], count)]
    model = bk.Model(bk.Motion(np.eye(6), angles=[0]), bk.Sensor(np.eye(1, 6), 1e-6, angles=[0]))
    belief = bk.ParticleFilter(model, rng=0).correct(bk.Particles(np.transpose(states)), np.pi)
    angle, side, mode, positive, bounded, level = belief.states.T
    assert belief.step.stages > 1 and abs(angle).min() > 3.13 and belief.std[0] == approx(1e-3, rel=0.15)
    assert abs(abs(side) - 50).max() < 6 and 0.2 < np.mean(side > 0) < 0.8 and abs(side).std() == approx(1, abs=0.3)
    assert set(mode) == {0, 1, 2} and set(level) == {0.1, 0.25, 0.77}
    assert positive.min() >= 0 and bounded.min() >= 2 and bounded.max() <= 3 and len(set(bounded)) > count / 2


def test_a_healthy_step_is_exactly_the_bootstraps():
    default, plain = (
        bk.ParticleFilter(LINEAR, 5000, 0, rescue=rescue).run(START, READINGS) for rescue in (True, False)
    )
    assert not default.steps.stages.any() and (default.final.states == plain.final.states).all()


@pytest.mark.parametrize(("inject", "least", "most"), [(True, 95, 100), (False, 0, 5)])
def test_a_kidnapped_robot_is_found_again_with_adaptive_injection_and_not_without(inject, least, most):
    beacons, hall, found = np.array([[0, 0], [100, 0], [0, 100.0]]), bk.Uniform([0, 0], [100, 100]), 0
    model = bk.Model(bk.Motion(np.eye(2), 0.05**2), bk.Sensor(lambda x: np.linalg.norm(beacons - x, axis=1), 1))
    for seed in range(100):
        rng = np.random.default_rng(seed)
        home, away = bk.Gaussian(rng.uniform(10, 30, 2), 0.1), bk.Gaussian(rng.uniform(60, 90, 2), 0)
        before, after = model.simulate(home, 20, rng=rng), model.simulate(away, 30, rng=rng)
        tracker = bk.ParticleFilter(model, 300, rng, inject=hall if inject else None)
        with warnings.catch_warnings(action="ignore", category=bk.LostTrackWarning):
            run = tracker.run(home, np.vstack([before.observations, after.observations]))
        assert not run.steps.lost[:20].any() and (inject or run.steps.lost[20:].all())
        found += np.linalg.norm(run.mean[-1] - after.states[-1]) < 2
    assert least <= found <= most


def test_a_fixed_share_of_injection_is_a_mixture_prior():
    model = bk.Model(bk.Motion(1), bk.Sensor(1, 1e6))
    belief = bk.ParticleFilter(model, 50_000, 0, inject=bk.Uniform(9, 11), inject_share=0.1).update(
        bk.Gaussian(0, 1), 0
    )
    assert belief.probability((8, 12)) == approx(0.1, abs=0.005) and belief.step.injected == approx(5000, rel=0.05)


def test_roughening_keeps_a_constant_diverse_and_spares_whole_numbers():
    model, rng = bk.Model(bk.Motion(np.eye(2)), bk.Sensor([1, 0], 1)), np.random.default_rng(0)
    start, z = bk.Particles(np.column_stack([rng.normal(0, 1, 500), rng.integers(0, 2, 500)])), rng.normal(0.3, 1, 400)
    plain, rough = (
        bk.ParticleFilter(model, rng=0, rescue=False, roughening=k).run(start, z).final.states for k in (0, 0.2)
    )
    assert len(set(plain[:, 0])) < 200 and len(set(rough[:, 0])) == 500 and set(rough[:, 1]) == {0, 1}


def test_kld_spends_particles_only_while_the_belief_is_wide():
    model = bk.Model(bk.Motion(np.eye(2), 0.01), bk.Sensor(np.eye(2), lambda r: r))
    tracker = bk.ParticleFilter(model, bk.KLD(0.25, high=20_000), 0)
    run = tracker.run(bk.Uniform([-9, -9], [9, 9]), np.zeros((30, 2)), r=[100] * 5 + [0.3] * 25)
    assert run.steps.particles[0] == 20_000 and run.steps.particles[-1] < 1000
    assert run.std[-1] == approx(np.sqrt((0.01**2 + 4 * 0.003) ** 0.5 / 2 - 0.005), rel=0.15)


def test_a_sensor_that_only_simulates_is_filtered_by_rejection_with_bounded_tries():
    model = bk.Model(bk.Motion(1), bk.Sensor.from_sampler(lambda x, rng: rng.binomial(10, x[0])))
    tracker = bk.ParticleFilter(model, 20_000, 0)
    run, posterior = tracker.run(bk.Uniform(0, 1), [7, 9]), stats.beta(17, 5)
    assert (run.mean[-1, 0], run.std[-1, 0]) == approx((posterior.mean(), posterior.std()), abs=0.004)
    assert run.steps.log_likelihood[0] == approx(np.log(1 / 11), abs=0.03) and tracker.compiled
    with pytest.raises(bk.ImpossibleObservation):
        tracker.update(run.final, 11)


def test_a_heavy_tailed_sensor_has_students_density_and_draws():
    scale = np.array([[2, 0.5], [0.5, 1]])
    model, origin = (
        bk.Model(bk.Motion(np.eye(2)), bk.Sensor(np.eye(2), scale, degrees_of_freedom=4)),
        bk.Gaussian([0, 0], 0),
    )
    run = bk.ParticleFilter(model, 10, 0).run(origin, [[3, -9], [5, None]])
    expected = stats.multivariate_t([0, 0], scale, 4).logpdf([3, -9]), stats.t(4, scale=2**0.5).logpdf(5)
    assert run.steps.log_likelihood == approx(expected)
    assert stats.kstest(model.simulate(origin, 5000, rng=0).observations[:, 1], stats.t(4).cdf).pvalue > 0.01


def test_a_function_that_gives_nan_is_named_with_the_step():
    model = bk.Model(bk.Motion(1, 1), bk.Sensor(lambda x: np.sqrt(x), 1))
    with warnings.catch_warnings(action="error"), pytest.raises(bk.ModelError, match=r"step 1: sensor.*gave \[nan\]"):
        bk.ParticleFilter(model, rng=0).run(bk.Gaussian(1, 1), [None, 1])


@pytest.mark.parametrize("density", [0, 1e-4, 1e-2])
def test_a_cloud_with_little_or_no_process_noise_does_not_wither(density):
    model = bk.Model(bk.Motion.constant_velocity(2, density), bk.Sensor(np.eye(2, 4), 4))
    start, errors, ratios = bk.Gaussian(np.zeros(4), [100, 100, 25, 25]), [], []
    for seed in range(10):
        z = model.simulate(start, 150, dt=1, rng=seed).observations
        run, exact = (
            tracker.run(start, z, dt=1) for tracker in (bk.ParticleFilter(model, rng=seed), bk.KalmanFilter(model))
        )
        errors.append(np.sqrt(np.mean(((run.mean - exact.mean) / exact.std) ** 2)))
        ratios.append(np.mean(run.std[-20:] / exact.std[-20:]))
        assert not run.steps.lost.any()
    assert np.mean(errors) < 0.35 and max(errors) < 0.7 and np.mean(ratios) == approx(1, abs=0.08)


def test_an_unseen_constant_keeps_its_bounds_and_its_spread_however_often_the_cloud_is_moved():
    model = bk.Model(bk.Motion(np.eye(2), [1, 0]), bk.Sensor([1, 0], 0.3))
    start = bk.Uniform([0, 2], [1, 3])
    run = bk.ParticleFilter(model, 2000, 0).run(start, model.simulate(start, 60, rng=0).observations)
    constant = run.final.states[:, 1]
    assert run.steps.refreshed.sum() > 5 and constant.min() >= 2 and constant.max() <= 3
    assert len(set(constant)) > 200 and run.std[-1, 1] == approx(12**-0.5, rel=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_a_rescue_keeps_point_masses_odd_levels_and_heavy_tails(seed):
    rng, count = np.random.default_rng(seed), 4000
    levels = rng.normal(size=25)
    columns = [
        np.where(rng.random(count) < 0.7, 0, rng.normal(size=count)),
        rng.choice(levels, count),
        rng.standard_t(2, count),
    ]
    model, after = bk.Model(bk.Motion(np.eye(2)), bk.Sensor([1, 0], 1e-4)), []
    for column in columns:
        start = bk.Particles(np.column_stack([rng.normal(size=count), column]))
        after.append(bk.ParticleFilter(model, rng=rng).correct(start, 0.5).states[:, 1])
    assert np.mean(after[0] == 0) == approx(0.7, abs=0.12) and set(after[1]) <= set(levels)
    assert stats.iqr(after[2]) == approx(1.63, rel=0.2)


@pytest.mark.parametrize(("reading", "rejected"), [(3.4, False), (4.8, True), (9, True)])
def test_the_gate_judges_as_the_kalman_filters_does(reading, rejected):
    model = bk.Model(bk.Motion(1), bk.Sensor(1, 1, gate=0.999))
    for tracker in (bk.KalmanFilter(model), bk.ParticleFilter(model, rng=0)):
        assert tracker.correct(bk.Gaussian(0, 0.4), reading).step.rejected == rejected


def test_a_collapse_that_no_move_can_mend_is_reported():
    sensor = bk.Sensor.from_log_likelihood(lambda x, observation: -((x[0] - observation) ** 2) / 2)
    with pytest.warns(bk.LostTrackWarning, match="step 0"):
        bk.ParticleFilter(bk.Model(bk.Motion(1), sensor), rng=0).run(
            bk.Particles(np.append(np.arange(999) % 9, 12)), [40] * 3
        )


@pytest.mark.parametrize("noise", [60.0, 60 * np.eye(90) + 0.1])
def test_a_sensor_with_many_beams_agrees_with_the_kalman_filter(noise):
    beams = np.column_stack([np.cos(np.arange(90)), np.sin(np.arange(90))])
    model = bk.Model(LINEAR.motion, bk.Sensor(lambda x: beams @ x, noise))
    z = np.where(np.arange(90) % 7, model.simulate(START, 5, rng=0).observations, np.nan)
    run, exact = bk.ParticleFilter(model, 20_000, 0).run(START, z), bk.KalmanFilter(model).run(START, z)
    np.testing.assert_allclose(run.mean, exact.mean, atol=0.05)
    assert run.log_likelihood == approx(exact.log_likelihood, abs=0.1)


@pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
def test_a_full_list_of_states_is_exact_and_a_sample_of_them_is_depleted():
    every = (np.arange(256)[:, None] >> np.arange(8)) & 1
    tracker = bk.ParticleFilter(bk.Model(bk.Motion(np.eye(8)), bk.Sensor(np.eye(8), 0.25)), rng=0)
    full, some = (tracker.run(bk.Particles(states), np.ones((4, 8))) for states in (every, every[1:]))
    assert full.mean[-1] == pytest.approx(1 / (1 + np.exp(-8))) and not full.steps.depleted.any()
    assert some.steps.depleted[-1]
