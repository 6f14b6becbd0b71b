"""The particle filter's moves: they keep to what the model can produce, and say when they cannot help."""

import gc
import pickle
import runpy
import tracemalloc
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.special import gammaln

import beliefkit as bk

approx = pytest.approx
pytestmark = pytest.mark.filterwarnings("ignore::beliefkit.CompileWarning", "ignore::beliefkit.LostTrackWarning")
PROBLEMS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/particle_accuracy.py"))["PROBLEMS"]


def error(run, exact):
    return np.sqrt(np.mean(((run.mean - exact.mean) / exact.std) ** 2))


@pytest.mark.parametrize(
    "name", ["satellite", "little_noise", "no_noise", "pendulum", "jumps", "births", "bare_normal", "from_a_box"]
)
def test_a_cloud_that_would_wear_down_stays_near_the_exact_answer(name):
    model, start, readings, inputs, exact, count = PROBLEMS[name](0)
    run = bk.ParticleFilter(model, count, 1).run(start, readings, **inputs)
    assert error(run, exact) < 0.3 and not run.steps.lost.any() and not run.steps.depleted.any()


def test_a_curved_constraint_that_the_motion_keeps_holds_for_every_particle():
    def spin(x, rng):
        turn = rng.normal(0, 0.3)
        return np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]) @ x

    model, start = bk.Model(bk.Motion.from_sampler(spin), bk.Sensor(np.eye(2), 0.003**2)), bk.Particles([[1, 0]])
    truth, readings = model.simulate(start, 20, rng=0)
    run = bk.ParticleFilter(model, 500, 0, keep_clouds=True).run(start, readings)
    assert run.steps.stages.all() and abs(run.mean - truth).max() < 0.012
    assert max(abs(np.hypot(*cloud.states.T) - 1).max() for cloud in run.clouds) < 1e-12


def test_constant_shares_keep_their_sum_and_have_the_dirichlet_multinomial_likelihood():
    rng = np.random.default_rng(0)
    start, readings = bk.Particles(rng.dirichlet([1, 1, 1], 4000)), rng.choice(3, 100, p=[0.6, 0.3, 0.1])
    sensor = bk.Sensor.from_log_likelihood(lambda x, observation: np.log(x[int(observation)]))
    run = bk.ParticleFilter(bk.Model(bk.Motion(np.eye(3)), sensor), rng=0).run(start, readings)
    assert run.final.states.sum(axis=1) == approx(1, abs=1e-12)
    assert run.log_likelihood == approx(gammaln(3) - gammaln(103) + gammaln(1 + np.bincount(readings)).sum(), abs=0.5)


def test_the_likelihood_at_the_edge_of_a_uniform_move_is_unbiased():
    motion = bk.Motion.from_sampler(lambda x, rng: x + rng.uniform(0, 2, 2))
    model, start = bk.Model(motion, bk.Sensor(np.eye(2), 0.02**2)), bk.Particles(np.zeros((500, 2)))
    logs = [bk.ParticleFilter(model, rng=seed).update(start, [2, 1]).step.log_likelihood for seed in range(60)]
    assert np.exp(logs).mean() == approx(0.25 * 0.5, rel=0.15)


def test_the_smoother_follows_the_moved_paths():
    model, start = bk.Model(bk.Motion.constant_velocity(1, 1e-4), bk.Sensor([1, 0], 1)), bk.Gaussian([0, 0], [100, 1])
    readings = model.simulate(start, 80, dt=1, rng=0).observations
    found, exact = (
        each.smooth(start, readings, dt=1) for each in (bk.ParticleFilter(model, 3000, 0), bk.KalmanFilter(model))
    )
    assert error(found, exact) < 0.5 and np.median(found.std / exact.std) == approx(1, abs=0.2)


def test_the_smoother_bridges_a_long_gap():
    model, start = (
        bk.Model(bk.Motion.constant_velocity(1, 1e-3), bk.Sensor([1, 0], 0.01)),
        bk.Gaussian([0, 0], [100, 1]),
    )
    readings = model.simulate(start, 400, dt=1, rng=0).observations
    readings[30:370] = np.nan
    found, exact = (
        each.smooth(start, readings, dt=1) for each in (bk.ParticleFilter(model, rng=0), bk.KalmanFilter(model))
    )
    assert error(found, exact) < 0.5 and (found.std / exact.std).min() > 0.45


COAST, SHARP, WIDE = np.array([[1, 1], [0, 1.0]]), bk.Sensor([1, 0], 0.01), bk.Gaussian([0, 0], [100, 1])
NOISE = np.array([0.01, 0.001])


def in_python(x, rng):
    return np.fft.ifft(np.fft.fft(COAST @ x)).real + rng.normal(0, NOISE)


MOTIONS = {
    "matrix": bk.Motion(COAST, NOISE**2),
    "sampler": bk.Motion.from_sampler(lambda x, rng: COAST @ x + NOISE * rng.standard_normal(2)),
    "global draws": bk.Motion.from_sampler(lambda x: COAST @ x + NOISE * np.random.randn(2)),
    "python": bk.Motion.from_sampler(in_python),
    "vectorized": bk.Motion.from_sampler(lambda x, rng: x @ COAST.T + rng.normal(0, NOISE, x.shape), vectorized=True),
    "varying noise": bk.Motion(COAST, lambda x: np.diag(NOISE**2) * (1 + 1e-9 * x[0] ** 2)),
    "ode": bk.Motion.from_ode(lambda x: np.array([x[1], 0]), NOISE**2),
}


@pytest.mark.parametrize("name", MOTIONS)
def test_every_way_of_writing_a_motion_is_rescued(name):
    exact = bk.Model(MOTIONS["matrix"], SHARP)
    readings, inputs = exact.simulate(WIDE, 15, rng=0).observations, {"dt": 1} if name == "ode" else {}
    run = bk.ParticleFilter(bk.Model(MOTIONS[name], SHARP), 300, 0).run(WIDE, readings, **inputs)
    assert run.steps.stages.any() and not run.steps.depleted.any()
    assert error(run, bk.KalmanFilter(exact).run(WIDE, readings)) < 0.3


def test_a_large_state_is_rescued_in_little_memory():
    size = 60
    model = bk.Model(bk.Motion(np.eye(size), 0.01), bk.Sensor(np.eye(2, size), 0.01))
    start, tracker = bk.Gaussian(np.zeros(size), 1), bk.ParticleFilter(model, 1000, 0)
    tracker.update(start, [0.5, 0])
    tracemalloc.start()
    belief, peak = tracker.update(start, [0.5, 0]), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert belief.std[:2] == approx(0.0995, rel=0.15) and belief.std[2:].mean() == approx(1, abs=0.06)
    assert belief.step.stages and peak < 40 * belief.states.nbytes


@pytest.mark.parametrize(("size", "seed"), [(12, 2), (20, 0)])
def test_a_regression_with_many_coefficients_keeps_every_direction(size, seed):
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(100, size))
    readings = rows @ (10 * rng.normal(size=size)) + rng.normal(size=100)
    model, start = bk.Model(bk.Motion(np.eye(size)), bk.Sensor(lambda x, a: a @ x, 1)), bk.Gaussian(np.zeros(size), 100)
    run, exact = (
        each.run(start, readings, a=rows) for each in (bk.ParticleFilter(model, rng=seed), bk.KalmanFilter(model))
    )
    assert error(run, exact) < 0.3 and np.linalg.eigvals(np.linalg.solve(exact.cov[-1], run.cov[-1])).real.min() > 0.1


def test_samples_that_look_normal_never_leave_their_range():
    samples = np.random.default_rng(0).normal(2.2, 1, 1000)
    tracker = bk.ParticleFilter(bk.Model(bk.Motion(1), bk.Sensor(1, 0.02**2)), rng=0)
    belief = tracker.correct(bk.Particles(samples[samples > 0]), 0)
    assert belief.step.stages and belief.states.min() >= 0


def test_a_start_with_two_modes_keeps_their_exact_odds():
    start = bk.Mixture([bk.Gaussian([-3, 0], 1), bk.Gaussian([3, 1], 1)], [0.5, 0.5])
    tracker = bk.ParticleFilter(bk.Model(bk.Motion(np.eye(2)), bk.Sensor([0, 1], 1e-6)), 4000, 0)
    assert tracker.correct(start, 1.5).probability(lambda x: x[0] > 0) == approx(1 / (1 + np.exp(-1)), abs=0.06)


TWO_SENSORS = {"near": bk.Sensor([1, 0], 0.01, gate=0.999), "speed": bk.Sensor([0, 1], 1)}
SETTINGS = {
    "plain": {},
    "optimal": {"proposal": "optimal"},
    "injection": {"inject": bk.Uniform([-30, -3], [30, 3]), "inject_share": 0.01},
    "kld": {"particles": bk.KLD(0.05, high=500)},
    "stratified": {"resampling": "stratified"},
}


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("motion", ["matrix", "sampler", "vectorized"])
def test_a_run_a_loop_and_a_loop_through_files_give_the_same_cloud(settings, motion, tmp_path):
    if settings == "optimal" and motion != "matrix":
        motion = "varying noise"
    model, names = bk.Model(MOTIONS[motion], TWO_SENSORS), ["near", "near", "speed"] * 15
    readings = bk.Model(MOTIONS["matrix"], TWO_SENSORS).simulate(WIDE, 45, rng=1, sensor=names).observations
    readings[7], readings[21] = np.nan, 1000

    def tracker(rng):
        return bk.ParticleFilter(model, rng=rng, **{"particles": 200} | SETTINGS[settings])

    run, looped, belief = tracker(0).run(WIDE, readings, sensor=names), tracker(0), WIDE
    stored, rng = WIDE, np.random.default_rng(0)
    for step, (reading, name) in enumerate(zip(readings, names, strict=True)):
        belief, stored = looped.update(belief, reading, sensor=name), tracker(rng).update(stored, reading, sensor=name)
        if step % 2:
            bk.save(tmp_path / "cloud.bk", stored)
        stored = bk.load(tmp_path / "cloud.bk") if step % 2 else pickle.loads(pickle.dumps(stored))
    assert run.steps.stages.any() and run.steps.rejected[21]
    np.testing.assert_array_equal(belief.states, run.final.states)
    np.testing.assert_array_equal(stored.states, run.final.states)


def test_a_saved_cloud_whose_inputs_are_text_resumes_exactly(tmp_path):
    motion = bk.Motion(lambda x, action: COAST @ x + {"push": 0.1, "wait": 0}[action], NOISE**2)
    model, actions, rng = bk.Model(motion, SHARP), ["push", "wait"] * 15, np.random.default_rng(0)
    readings, tracker = model.simulate(WIDE, 30, actions, rng=0).observations, bk.ParticleFilter(model, 200, rng)
    bk.save(tmp_path / "cloud.bk", tracker.run(WIDE, readings[:4], actions[:4]).final)
    rest = tracker.run(bk.load(tmp_path / "cloud.bk"), readings[4:], actions[4:])
    whole = bk.ParticleFilter(model, 200, 0).run(WIDE, readings, actions)
    assert rest.steps.stages.any() and (rest.final.states == whole.final.states).all()


def test_large_objects_among_the_inputs_count_towards_the_history():
    class Frame:
        def __init__(self):
            self.pixels = np.zeros(1 << 20)

    model = bk.Model(bk.Motion(0.9, 1), bk.Sensor(lambda x, frame: x + frame.pixels[0], 1))
    tracker, belief, frames = bk.ParticleFilter(model, 100, 0), bk.Gaussian(0, 1), weakref.WeakSet()
    for _ in range(40):
        frames.add(frame := Frame())
        belief = tracker.update(belief, 0, frame=frame)
    gc.collect()
    assert len(frames) < 16


def test_a_belief_can_be_continued_twice():
    model = bk.Model(MOTIONS["matrix"], SHARP)
    readings = model.simulate(WIDE, 60, rng=0).observations
    middle = bk.ParticleFilter(model, 200, 0).run(WIDE, readings[:5]).final
    first, second = (bk.ParticleFilter(model, 200, 1).run(middle, readings[5:]) for _ in range(2))
    assert first.steps.stages.any() and (first.final.states == second.final.states).all()


@pytest.mark.parametrize("change", ["model", "table", "file"])
def test_earlier_readings_are_not_scored_again_by_a_sensor_that_has_changed(change, tmp_path):
    offset = np.zeros(1000)

    def model(shift):
        return bk.Model(bk.Motion(1, 1e-6), bk.Sensor(lambda x, k: x + shift + offset[k], lambda r: r))

    first = bk.ParticleFilter(model(0.5), 2000, 0)
    belief = first.run(bk.Gaussian(0, 1), [0.5] * 10, k=3, r=0.1).final
    if change == "table":
        offset[3] = 2
    if change == "file":
        bk.save(tmp_path / "cloud.bk", belief)
        belief = bk.load(tmp_path / "cloud.bk")
    second = first if change == "table" else bk.ParticleFilter(model(2.5), rng=0)
    after = second.run(belief, [2.6] * 3, k=3, r=1e-4)
    assert after.mean[-1, 0] == approx(0.1, abs=0.006) and not after.steps.lost.any()


def test_a_damaged_history_is_refused_or_harmless():
    model = bk.Model(MOTIONS["matrix"], SHARP)
    readings, rng = model.simulate(WIDE, 30, rng=0).observations, np.random.default_rng(0)
    arrays, refused = bk.ParticleFilter(model, 50, 0).run(WIDE, readings[:8]).final.to_arrays(), 0
    for _ in range(60):
        name = rng.choice([name for name in arrays if name.startswith("past_")])
        damaged = arrays[name].copy()
        places = rng.integers(damaged.nbytes, size=rng.choice([1, 20]))
        damaged.reshape(-1).view(np.uint8)[places] = rng.choice([0, 48, 57, 127, 255], len(places))
        try:
            run = bk.ParticleFilter(model, 50, 0).run(bk.Particles.from_arrays(arrays | {name: damaged}), readings[8:])
            assert np.isfinite(run.mean).all()
        except bk.ModelError as problem:
            refused += "history" in str(problem)
    assert refused > 10


def test_the_history_stops_growing():
    model, start = bk.Model(bk.Motion(0.9 * np.eye(2), 1), bk.Sensor(np.eye(2), 1)), bk.Gaussian([0, 0], 1)
    readings = model.simulate(start, 6000, rng=0).observations
    sizes = [
        len(pickle.dumps(bk.ParticleFilter(model, 100, 0).run(start, z).final)) for z in (readings[:1500], readings)
    ]
    assert sizes[1] < 2.2 * sizes[0]


def test_a_constant_beside_a_noisy_state_is_flagged_with_one_warning():
    model, start, readings, *_ = PROBLEMS["constant"](0)
    tracker, belief = bk.ParticleFilter(model, 100, 0), start
    with warnings.catch_warnings(record=True, action="always") as caught:
        for reading in readings:
            belief = tracker.update(belief, reading)
    assert len(caught) == 1 and "depleted" in str(caught[0].message) and "more particles" in str(caught[0].message)


@pytest.mark.parametrize("seed", range(3))
def test_static_discrete_states_that_thin_out_are_right_or_flagged(seed):
    rng, levels = np.random.default_rng(seed), np.arange(40)
    model = bk.Model(bk.Motion([[0.5, 0.02], [0, 1]], [1, 0]), bk.Sensor([1, 0], 0.3))
    start = bk.Particles(np.column_stack([rng.normal(size=400), rng.choice(levels, 400)]))
    readings = model.simulate(start, 400, rng=seed).observations
    run = bk.ParticleFilter(model, rng=seed).run(start, readings)
    exact = bk.KalmanFilter(model).run(bk.Gaussian(start.mean, start.cov), readings)
    assert set(run.final.states[:, 1]) <= set(levels)
    assert run.steps.depleted.any() or error(run, exact) < 0.5


@pytest.mark.parametrize("beside", [np.eye(2), np.full((2, 2), 0.5)])
@pytest.mark.parametrize(("size", "flagged"), [(500, True), (3, False)])
def test_a_discrete_model_is_flagged_when_few_particles_began_in_the_likely_static_states(beside, size, flagged):
    rng = np.random.default_rng(0)
    model = bk.DiscreteModel(np.kron(np.eye(size), beside), rng.dirichlet([3] * 4, 2 * size))
    for seed in range(2):
        readings = model.simulate(model.start, 1000 if flagged else 300, rng=seed).observations
        run = bk.ParticleFilter(model, 600, seed).run(model.start, readings)
        exact = bk.DiscreteFilter(model).run(model.start, readings)
        assert run.steps.depleted.any() == flagged
        assert flagged or abs(run.probs[-1] - exact.probs[-1]).sum() < 0.5


def beacons():
    def score(x, observation, spread):
        misses = (observation - np.hypot(*(POSTS - x).T)) / spread
        return np.nansum(np.log(0.9 * np.exp(-(misses**2) / 2) / spread + 0.01))

    return bk.Model(bk.Motion(np.eye(2), 0.01), bk.Sensor.from_log_likelihood(score))


POSTS = np.random.default_rng(0).uniform(-30, 30, (24, 2))


def ranges(path, spread, rng):
    return np.hypot(*(POSTS - path[:, None]).T).T + np.reshape(spread, (-1, 1)) * rng.normal(size=(len(path), 24))


@pytest.mark.parametrize("seed", range(3))
def test_a_kidnap_is_noticed_through_a_robust_likelihood(seed):
    rng = np.random.default_rng(seed)
    path = rng.normal(0, 0.1, (210, 2)).cumsum(axis=0) + 12 * (np.arange(210) >= 200)[:, None]
    run = bk.ParticleFilter(beacons(), 500, seed).run(bk.Gaussian([0, 0], 0.1), ranges(path, 0.3, rng), spread=0.3)
    assert not run.steps.lost[:200].any() and run.steps.lost[200:].any()


ROBUST = {
    "student": bk.Sensor(1, 0.01, degrees_of_freedom=4),
    "cauchy": bk.Sensor.from_log_likelihood(lambda x, observation: stats.cauchy.logpdf(observation, x[0], 0.1)),
    "clutter": bk.Sensor.from_log_likelihood(
        lambda x, observation: np.log(stats.norm.pdf(observation, x[0], 0.1) + 5e-4)
    ),
}


@pytest.mark.parametrize("name", ROBUST)
def test_a_kidnap_is_noticed_through_one_heavy_tailed_component(name):
    rng = np.random.default_rng(0)
    readings = rng.normal(0, 0.02, 330).cumsum() + 0.1 * rng.standard_t(4, 330) + 5 * (np.arange(330) >= 300)
    lost = (
        bk.ParticleFilter(bk.Model(bk.Motion(1, 4e-4), ROBUST[name]), rng=0).run(bk.Gaussian(0, 1), readings).steps.lost
    )
    assert lost[312:].all() and not lost[:300].any()


def test_counts_that_grow_less_predictable_raise_no_alarm():
    sensor = bk.Sensor.from_log_likelihood(lambda x, observation: stats.poisson.logpmf(observation, np.exp(x[0])))
    rng = np.random.default_rng(0)
    for seed in range(10):
        counts = rng.poisson(np.exp(np.append(np.full(60, -4), np.linspace(-4, 8, 60))))
        run = bk.ParticleFilter(bk.Model(bk.Motion(1, 0.09), sensor), rng=seed).run(bk.Gaussian(-4, 1), counts)
        assert not run.steps.lost.any()


def test_a_sensor_that_an_input_makes_noisier_raises_no_alarm():
    rng, spread = np.random.default_rng(0), np.repeat([0.1, 1, 0.1, 3], 40)
    path = rng.normal(0, 0.1, (160, 2)).cumsum(axis=0)
    run = bk.ParticleFilter(beacons(), 500, 0).run(bk.Gaussian([0, 0], 0.1), ranges(path, spread, rng), spread=spread)
    assert not run.steps.lost.any()


def test_more_components_in_a_reading_raise_no_alarm():
    rng = np.random.default_rng(0)
    readings = ranges(rng.normal(0, 0.1, (100, 2)).cumsum(axis=0), 5, rng)
    readings[:60, 3:] = np.nan
    assert not bk.ParticleFilter(beacons(), 500, 0).run(bk.Gaussian([0, 0], 0.1), readings, spread=5).steps.lost.any()


def test_a_kidnap_is_noticed_though_each_reading_is_of_another_landmark():
    sensor = bk.Sensor.from_log_likelihood(lambda x, observation, k: -50 * np.square(POSTS[k] - x - observation).sum())
    rng, k = np.random.default_rng(0), np.arange(60) % 24
    readings = POSTS[k] + rng.normal(0, 0.1, (60, 2)) - 5 * (np.arange(60) >= 50)[:, None]
    tracker = bk.ParticleFilter(bk.Model(bk.Motion(np.eye(2), 1e-4), sensor), 500, 0)
    lost = tracker.run(bk.Gaussian([0, 0], 0.1), readings, k=k).steps.lost
    assert lost[50] and not lost[:50].any()


@pytest.mark.parametrize("part", ["motion", "sensor"])
@pytest.mark.parametrize("kind", [bk.ParticleFilter, bk.EnsembleKalmanFilter])
def test_noise_that_stops_being_a_covariance_is_named(part, kind):
    def noise(x):
        return np.array([[1, 0], [0, x[1]]])

    motion = bk.Motion(np.eye(2), noise if part == "motion" else 1)
    model, start = bk.Model(motion, bk.Sensor(np.eye(2), noise if part == "sensor" else 1)), bk.Gaussian([0, 1], 1e-4)
    readings = np.linspace([0, 1], [0, -20], 300)
    with pytest.raises(bk.ModelError, match="noise_cov"):
        kind(model, rng=0).run(start, readings)
