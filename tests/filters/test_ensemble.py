"""The ensemble filter against the Kalman filter, and against the figures that DAPPER publishes for Lorenz-96."""

import ast
import inspect
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import beliefkit as bk

pytestmark = pytest.mark.filterwarnings("ignore::beliefkit.CompileWarning")
close = np.testing.assert_allclose


@pytest.mark.parametrize("options", [{}, {"inflation": 1.05, "localization": 2}])
def test_it_conforms(options):
    assert bk.testing.check_filter(lambda model: bk.EnsembleKalmanFilter(model, 200, rng=0, **options)) is None


def test_it_imports_only_public_names():
    tree = ast.parse(inspect.getsource(inspect.getmodule(bk.EnsembleKalmanFilter)))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and "beliefkit" in node.module]
    assert {node.module for node in imports} == {"beliefkit"}
    assert {name.name for node in imports for name in node.names} <= set(bk.__all__)


@pytest.mark.parametrize("noise", [0.5, [0.5, 2, 1e-3], [[2, 1, 0], [1, 2, 0.5], [0, 0.5, 1]]])
@pytest.mark.parametrize("localization", [None, 1e6, np.ones((4, 3))])
def test_with_enough_members_and_no_motion_noise_it_is_the_kalman_filter(noise, localization):
    rng = np.random.default_rng(0)
    model = bk.Model(bk.Motion(rng.normal(size=(4, 4)) / 2), bk.Sensor(rng.normal(size=(3, 4)), noise))
    start = bk.Gaussian([1, 2, 3, 4], np.eye(4) + 0.5)
    z = np.where(rng.random((8, 3)) < 0.3, np.nan, model.simulate(start, 8, rng=0).observations)
    run = bk.EnsembleKalmanFilter(model, 5, localization=localization, rng=0).run(start, z)
    exact = bk.KalmanFilter(model).run(start, z)
    close(run.mean, exact.mean, atol=1e-8)
    close(run.cov, exact.cov, atol=1e-8)
    for name in ("log_likelihood", "nis", "innovation"):
        close(run.steps[name], exact.steps[name], atol=1e-6)


def test_with_motion_noise_it_nears_the_kalman_filter_and_passes_check():
    model, start = bk.Model(bk.Motion.constant_velocity(1, 0.1), bk.Sensor([1, 0], 4)), bk.Gaussian([0, 1], 1)
    truth, z = model.simulate(start, 300, dt=1, rng=0)
    run, exact = (
        each.run(start, z, dt=1) for each in (bk.EnsembleKalmanFilter(model, 2000, rng=0), bk.KalmanFilter(model))
    )
    assert (abs(run.mean - exact.mean) < 0.2 * exact.std).all() and bk.check(run, truth).ok
    close(run.std, exact.std, rtol=0.1)


def test_inflation_multiplies_the_deviations_at_each_step():
    tracker = bk.EnsembleKalmanFilter(bk.Model(bk.Motion(1), bk.Sensor(1, 1)), 10, inflation=1.5, rng=0)
    close(tracker.forecast(bk.Gaussian(3, 4), 3, dt=[1, 0, 1]).std.ravel(), [3, 3, 4.5])


def test_angles_and_exact_readings():
    model = bk.Model(bk.Motion(1, angles=[0]), bk.Sensor(1, 0.01, angles=[0]))
    belief = bk.EnsembleKalmanFilter(model, 20, rng=0).update(bk.Gaussian(3.1, 0.01), -3)
    close([belief.mean[0] % (2 * np.pi), belief.cov[0, 0]], [3.191593, 0.005], atol=1e-6)
    exact = bk.EnsembleKalmanFilter(bk.Model(bk.Motion(1, 1), bk.Sensor(1, 0)), rng=0).run(bk.Gaussian(0, 1), [3, 4])
    close([exact.mean.ravel(), exact.std.ravel()], [[3, 4], [0, 0]], atol=1e-5)


def test_a_reading_corrects_only_what_is_near_it():
    model = bk.Model(bk.Motion(np.eye(40)), bk.Sensor(lambda x: x[[0, 10]], 1))
    before = bk.Gaussian(np.zeros(40), 1).to_particles(6, rng=0)
    moved = bk.EnsembleKalmanFilter(model, localization=1, rng=0).correct(before, [2, 2]).mean - before.mean
    assert np.flatnonzero(abs(moved) > 1e-12).tolist() == [0, 1, 2, 3, 7, 8, 9, 10, 11, 12, 13, 37, 38, 39]
    only = sparse.csr_array(([1.0], ([5], [1])), (40, 2))
    moved = bk.EnsembleKalmanFilter(model, localization=only, rng=0).correct(before, [2, 2]).mean - before.mean
    assert np.flatnonzero(abs(moved) > 1e-12).tolist() == [5]


def lorenz_96(x):
    def rate(x):
        return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8

    a = rate(x)
    b = rate(x + 0.025 * a)
    c = rate(x + 0.025 * b)
    return x + 0.05 / 6 * (a + 2 * b + 2 * c + rate(x + 0.05 * c))


@pytest.mark.parametrize(
    ("size", "steps", "options", "bound"),
    [
        (40, 2000, {"members": 24, "inflation": 1.02}, 0.19),
        (1000, 400, {"members": 7, "inflation": 1.04, "localization": 4}, 0.23),
    ],
)
def test_lorenz_96(size, steps, options, bound):
    model = bk.Model(bk.Motion(lorenz_96), bk.Sensor(lambda x: x, 1))
    truth, z = model.simulate(bk.Gaussian(np.full(size, 8), 1), 300 + steps, rng=0)
    run = bk.EnsembleKalmanFilter(model, rng=0, **options).run(bk.Gaussian(z[299], 1), z[300:])
    assert np.sqrt(np.mean((run.mean - truth[300:]) ** 2, axis=1))[100:].mean() < bound


def test_a_large_state_takes_no_dense_covariance(tmp_path):
    size, model = 5000, bk.Model(bk.Motion(lorenz_96, 0.01), bk.Sensor(lambda x: x[::2], np.ones(2500)))
    tracemalloc.start()
    try:
        start, tracker = bk.Gaussian(np.full(size, 8), 1), bk.EnsembleKalmanFilter(model, 8, localization=3, rng=0)
        run = tracker.run(start, model.simulate(start, 3, rng=0).observations)
        bk.save(tmp_path / "run", run)
        shapes = bk.load(tmp_path / "run").std.shape, run.final.std.shape
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert shapes == ((3, size), (size,)) and peak < 8 * size**2 / 4
    with pytest.raises(bk.ModelError, match="limit is 2000. Use EnsembleKalmanFilter"):
        bk.ExtendedKalmanFilter(model).predict(start)


def test_the_default_size_gives_an_honest_spread_or_a_warning():
    field = bk.Model(bk.Motion(lambda x: x + 0.1 * (np.roll(x, 1) - x), 0.01), bk.Sensor(lambda x: x[::2], 0.1))
    start = bk.Gaussian(np.zeros(80), 1)
    truth, z = field.simulate(start, 40, rng=0)
    run = bk.EnsembleKalmanFilter(field, rng=0).run(start, z)
    assert np.mean((run.mean - truth)[20:] ** 2) / np.mean(run.std[20:] ** 2) == pytest.approx(1, abs=0.15)
    for options in ({"inflation": 1.02}, {"localization": 2}, {"members": 100}):
        assert len(bk.EnsembleKalmanFilter(field, **options).predict(start)) == 100
    with pytest.warns(UserWarning, match="localization: without it, 100 members"):
        bk.EnsembleKalmanFilter(field).predict(bk.Gaussian(np.zeros(600), 1))


def test_by_default_readings_leave_alone_what_they_say_nothing_about():
    model = bk.Model(bk.Motion(np.eye(20), np.repeat([1, 0], 10)), bk.Sensor(np.eye(10, 20), 1))
    start = bk.Gaussian(np.zeros(20), 1)
    run = bk.EnsembleKalmanFilter(model, rng=0).run(start, model.simulate(start, 50, rng=0).observations)
    close(run.std[-1, 10:], 1)
    close(run.mean[-1, 10:], 0, atol=1e-9)


@pytest.mark.filterwarnings("error")
def test_a_motion_may_draw_some_of_its_noise_itself():
    model = bk.Model(bk.Motion(lambda x: x + np.random.normal(), 1), bk.Sensor(1, 1))
    run = bk.EnsembleKalmanFilter(model, rng=0).run(bk.Gaussian(0, 1), np.zeros(100))
    assert np.mean(run.std[10:] ** 2) == pytest.approx(3**0.5 - 1, abs=0.02)


def test_the_covariance_is_there_when_asked_for():
    tracker = bk.EnsembleKalmanFilter(bk.Model(bk.Motion(np.eye(9), 1), bk.Sensor(np.eye(9), 1)), 4, rng=0)
    run = tracker.run_many(bk.Gaussian(np.zeros(9), 1), [np.zeros((2, 9))] * 2)
    close(run.cov[1, -1], np.cov(run.final[1].states.T, ddof=0), atol=1e-12)


@pytest.mark.parametrize(
    "options", [{"members": 1}, {"inflation": 0}, {"localization": -1}, {"localization": np.ones((2, 2))}, {"rng": "a"}]
)
def test_bad_settings_are_named(options):
    with pytest.raises(bk.ModelError, match=f"^{next(iter(options))}"):
        bk.EnsembleKalmanFilter(bk.Model(bk.Motion(1), bk.Sensor(1, 1)), **options).update(bk.Gaussian(0, 1), 0)


@pytest.mark.parametrize(
    ("sensor", "inputs"), [(lambda H: H, {"H": np.eye(40)[[20]]}), (lambda x, i: x[int(i)], {"i": 20})]
)
def test_localization_follows_the_input_that_picks_what_is_read(sensor, inputs):
    tracker = bk.EnsembleKalmanFilter(bk.Model(bk.Motion(np.eye(40)), bk.Sensor(sensor, 1)), localization=1, rng=0)
    before = bk.Gaussian(np.zeros(40), 1).to_particles(6, rng=0)
    moved = tracker.correct(before, 2, **inputs).mean - before.mean
    assert np.flatnonzero(abs(moved) > 1e-12).tolist() == list(range(17, 24))


def test_a_localized_gate_leaves_out_single_components():
    model = bk.Model(bk.Motion(lambda x: 0.9 * x, 1), bk.Sensor(lambda x: x, 1, gate=0.999))
    truth, z = model.simulate(start := bk.Gaussian(np.zeros(2500), 1), 10, rng=0)
    z[5, 7] = 9999
    run = bk.EnsembleKalmanFilter(model, 20, localization=0.2, rng=0).run(start, z)
    assert not run.steps.rejected.any() and np.std(run.mean - truth) < 0.85 and abs(run.mean[5, 7]) < 9


@pytest.mark.filterwarnings("error::beliefkit.CompileWarning")
@pytest.mark.parametrize("size", [40, 1000])
def test_a_long_state_compiles(size):
    states = np.random.default_rng(0).normal(size=(11, size))
    model = bk.Model(bk.Motion(lorenz_96), bk.Sensor(lambda x: x[:1], 1))
    moved = bk.EnsembleKalmanFilter(model, rng=0).predict(bk.Particles(states)).states
    np.testing.assert_allclose(moved, [lorenz_96(x) for x in states], atol=1e-12)
