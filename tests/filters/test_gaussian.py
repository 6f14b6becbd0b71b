"""The Gaussian filters against direct conditioning, closed forms and FilterPy."""

import json
import math

import numpy as np
import pytest
from scipy import linalg, optimize, stats

import beliefkit as bk

close = np.testing.assert_allclose


def random_cov(rng, size, rank=None):
    root = rng.normal(size=(size, rank or size + 2))
    return root @ root.T / size


def conditioned(F, Q, H, R, start, z):
    """Every state given every reading, from the joint distribution."""
    steps, n = len(z), len(F)
    powers = [np.linalg.matrix_power(F, k) for k in range(steps + 1)]
    spread = np.block([[powers[t - s] * (s <= t) for s in range(steps + 1)] for t in range(1, steps + 1)])
    mean, cov = spread[:, :n] @ start.mean, spread @ linalg.block_diag(start.cov, *[Q] * steps) @ spread.T
    seen = ~np.isnan(z.ravel())
    look, noise = np.kron(np.eye(steps), H)[seen], np.kron(np.eye(steps), R)[seen][:, seen]
    total = look @ cov @ look.T + noise
    gain = np.linalg.solve(total, look @ cov).T
    blocks = (cov - gain @ look @ cov).reshape(steps, n, steps, n)[range(steps), :, range(steps)]
    log_likelihood = stats.multivariate_normal(look @ mean, total).logpdf(z.ravel()[seen])
    return (mean + gain @ (z.ravel()[seen] - look @ mean)).reshape(steps, n), blocks, log_likelihood


@pytest.mark.parametrize(("n", "m"), [(1, 1), (2, 3), (4, 2), (6, 6), (7, 2), (3, 9), (17, 5), (41, 19)])
@pytest.mark.parametrize("singular", [False, True])
def test_smoothing_agrees_with_direct_conditioning(n, m, singular):
    rng = np.random.default_rng(n)
    F, H = rng.normal(size=(n, n)) / n**0.5, rng.normal(size=(m, n))
    rank = max(1, n // 2) if singular else None
    Q, R, start = (
        random_cov(rng, n, rank),
        random_cov(rng, m),
        bk.Gaussian(rng.normal(size=n), random_cov(rng, n, rank)),
    )
    z = np.where(rng.random((8, m)) < 0.3, np.nan, rng.normal(size=(8, m)))
    mean, cov, log_likelihood = conditioned(F, Q, H, R, start, z)
    run = bk.KalmanFilter(bk.Model(bk.Motion(F, Q), bk.Sensor(H, R))).smooth(start, z)
    close(run.mean, mean, atol=1e-8)
    close(run.cov, cov, atol=1e-8)
    assert run.log_likelihood == pytest.approx(log_likelihood)


def test_smoothing_stays_right_when_noiseless_modes_die_away():
    F, H, start = np.array([[0.9, 0.4], [0.1, 0.6]]), np.array([[1.0, 0.2]]), bk.Gaussian([1, -2], 4)
    z = np.random.default_rng(0).normal(3, 1, size=(150, 1))
    mean, cov, _ = conditioned(F, np.zeros((2, 2)), H, np.eye(1), start, z)
    run = bk.KalmanFilter(bk.Model(bk.Motion(F, 0), bk.Sensor(H, 1))).smooth(start, z)
    close(run.mean, mean, atol=1e-5)
    close(run.cov, cov, atol=1e-5)


@pytest.mark.parametrize("n", [3, 9])
def test_diagnostics_are_the_textbooks(n):
    rng = np.random.default_rng(0)
    H, R, P, z = rng.normal(size=(3, n)), random_cov(rng, 3), random_cov(rng, n), rng.normal(size=3)
    step = bk.KalmanFilter(bk.Model(bk.Motion(np.eye(n)), bk.Sensor(H, R))).correct(bk.Gaussian(np.zeros(n), P), z).step
    S = H @ P @ H.T + R
    close(step.gain, P @ H.T @ np.linalg.inv(S))
    close([*step.innovation, *step.innovation_std, step.nis], [*z, *np.sqrt(np.diag(S)), z @ np.linalg.solve(S, z)])


@pytest.mark.parametrize("n", [3, 8])
@pytest.mark.parametrize("settings", [(1, 2, 0), (0.3, 2, 1), (1, 0, 1)])
def test_the_unscented_transform_is_filterpys(n, settings):
    kalman = pytest.importorskip("filterpy.kalman")

    def function(x):
        return np.sin(x) + x[::-1] * x / 3

    rng = np.random.default_rng(0)
    mean, cov, points = rng.normal(size=n), random_cov(rng, n), kalman.MerweScaledSigmaPoints(n, *settings)
    images = np.array([function(x) for x in points.sigma_points(mean, cov)])
    expected = kalman.unscented_transform(images, points.Wm, points.Wc, 0.1 * np.eye(n))
    tracker = bk.UnscentedKalmanFilter(bk.Model(bk.Motion(function, 0.1), bk.Sensor(np.ones(n), 1)), 1, *settings)
    belief = tracker.predict(bk.Gaussian(mean, cov))
    close(belief.mean, expected[0], atol=1e-12)
    close(belief.cov, expected[1], atol=1e-12)


@pytest.mark.parametrize("kind", [bk.ExtendedKalmanFilter, bk.UnscentedKalmanFilter])
def test_iterating_finds_the_most_probable_state(kind):
    def sense(x):
        return np.array([np.hypot(*x), np.arctan2(x[1], x[0])])

    z, start = np.array([5.0, 1.3]), bk.Gaussian([4, 1], 4)
    best = optimize.least_squares(lambda x: np.append((sense(x) - z) / 0.01, (x - start.mean) / 2), start.mean).x
    model = bk.Model(bk.Motion(np.eye(2)), bk.Sensor(sense, 1e-4))
    close(kind(model, iterations=30).correct(start, z).mean, best, atol=1e-3)
    assert abs(kind(model).correct(start, z).mean - best).max() > 0.3


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_results_do_not_depend_on_units(unit):
    def run(s):
        motion = bk.Motion.from_ode(lambda x: np.array([x[1], -s * np.sin(x[0] / s)]), [0, 0.1 * s * s])
        model = bk.Model(motion, bk.Sensor(lambda x: np.hypot(x[0], s), 0.01 * s * s))
        return bk.UnscentedKalmanFilter(model, 5).smooth(
            bk.Gaussian([s, 0], 0.1 * s * s), [1.3 * s, 1.1 * s, 1.2 * s], dt=0.7
        )

    close(run(unit).mean / unit, run(1.0).mean, rtol=1e-8)


def test_switching_agrees_with_filterpy():
    kalman = pytest.importorskip("filterpy.kalman")
    F, H, switch = np.array([[1, 1], [0, 1.0]]), np.array([[1.0, 0]]), np.array([[0.95, 0.05], [0.2, 0.8]])
    peers = [kalman.KalmanFilter(2, 1) for _ in range(2)]
    for peer, q in zip(peers, (0.01, 2), strict=True):
        peer.F, peer.H, peer.Q, peer.x = F, H, q * np.eye(2), np.zeros(2)
    peer = kalman.IMMEstimator(peers, np.array([0.7, 0.3]), switch)
    ours = bk.InteractingFilter(
        [bk.KalmanFilter(bk.Model(bk.Motion(F, q), bk.Sensor(H, 1))) for q in (0.01, 2)], switch
    )
    z = np.random.default_rng(0).normal(size=40).cumsum()
    run = ours.run(bk.Mixture([bk.Gaussian([0, 0], 1)] * 2, [0.7, 0.3]), z)
    for t, reading in enumerate(z):
        peer.predict()
        peer.update(reading)
        close([*run.mean[t], *run.cov[t].ravel(), *run.probs[t]], [*peer.x, *peer.P.ravel(), *peer.mu], atol=1e-10)


def test_switching_beats_each_of_its_models_on_a_turning_target_and_smoothing_beats_that():
    rates = np.tile(np.repeat([0, 0.15, 0, -0.2], [50, 12, 50, 10]), 4)
    truth = np.cumsum(10 * np.column_stack([np.cos(rates.cumsum()), np.sin(rates.cumsum())]), axis=0)
    z, sensor = truth + np.random.default_rng(0).normal(0, 5, truth.shape), bk.Sensor(np.eye(2, 5), 25)
    straight = bk.Motion(lambda x, dt: np.array([*(x[:2] + dt * x[2:4]), *x[2:4], 0]), [0, 0, 1e-3, 1e-3, 1e-2])
    filters = [bk.UnscentedKalmanFilter(bk.Model(m, sensor)) for m in (straight, bk.Motion.coordinated_turn(0.1, 1e-3))]
    mixed = bk.InteractingFilter(filters, [[0.98, 0.02], [0.1, 0.9]])
    start = bk.Gaussian([0, 0, 10, 0, 0], [25, 25, 1, 1, 1e-2])
    runs = [tracker.run(start, z, dt=1) for tracker in (*filters, mixed)] + [mixed.smooth(start, z, dt=1)]
    errors = [np.sqrt(np.mean((run.mean[:, :2] - truth) ** 2)) for run in runs]
    assert errors[3] < 0.7 * errors[2] and errors[2] < 0.95 * min(errors[:2])
    assert np.mean((runs[3].probs[:, 1] > 0.5) == (rates != 0)) > 0.9


@pytest.mark.parametrize("quiet", [0, 1e-6, 1e-2])
def test_smoothing_halves_the_error_even_if_a_mode_has_no_noise(quiet):
    rng = np.random.default_rng(0)
    truth = np.repeat(rng.normal(size=60), 50).cumsum()
    modes = [bk.KalmanFilter(bk.Model(bk.Motion.constant_velocity(1, q), bk.Sensor([1, 0], 25))) for q in (quiet, 1)]
    tracker, z = bk.InteractingFilter(modes, [[0.97, 0.03], [0.2, 0.8]]), truth + rng.normal(0, 5, 3000)
    run, smoothed = (verb(bk.Gaussian([0, 0], 100), z, dt=1) for verb in (tracker.run, tracker.smooth))
    errors = [np.sqrt(np.mean((each.mean[:, 0] - truth) ** 2)) for each in (run, smoothed)]
    assert errors[1] < 0.6 * errors[0] and 0.7 < errors[1] / smoothed.std[:, 0].mean() < 1.2


@pytest.mark.parametrize("dt", [1e-6, 0.3, 40])
@pytest.mark.parametrize("prior", [0, 1])
def test_an_ode_matches_the_matrix_exponential_over_any_gap(dt, prior):
    A, density = np.array([[0, 1, 0], [-2, -0.1, 1], [0, 0, -0.05]]), np.diag([0, 0, 0.5])
    blocks = linalg.expm(np.block([[-A, density], [0 * A, A.T]]) * dt)
    F, Q = blocks[3:, 3:].T, blocks[3:, 3:].T @ blocks[:3, 3:]
    model, start = (
        bk.Model(bk.Motion.from_ode(lambda x: A @ x, density), bk.Sensor(np.eye(3), 1)),
        bk.Gaussian([1, 0, 2], prior),
    )
    belief, cloud = (
        bk.KalmanFilter(model).predict(start, dt=dt),
        bk.ParticleFilter(model, 4000, 0).predict(start, dt=dt),
    )
    close(belief.mean, F @ start.mean, atol=1e-7)
    close(belief.cov, prior * F @ F.T + Q, rtol=1e-6, atol=1e-7 * belief.cov.max())
    close(cloud.std, belief.std, rtol=0.05, atol=1e-15)


def test_an_ode_sees_the_running_time():
    model = bk.Model(bk.Motion.from_ode(lambda x, t: np.cos(t)), bk.Sensor(1, 1))
    run = bk.KalmanFilter(model).forecast(bk.Gaussian(0, 1), 2, dt=[1, 9], t=[1, 10])
    close(run.mean.ravel(), np.sin([1, 10]), atol=1e-7)


def test_an_ode_that_blows_up_is_an_error():
    tracker = bk.ExtendedKalmanFilter(bk.Model(bk.Motion.from_ode(lambda x: x**2), bk.Sensor(1, 1)))
    with pytest.raises(bk.ModelError, match="no longer finite"):
        tracker.predict(bk.Gaussian(1, 1), dt=2)


def test_built_in_motions_match_their_differential_equations():
    def turning(x):
        return np.array([x[2], x[3], -x[4] * x[3], x[4] * x[2], 0])

    pairs = [
        (bk.Motion.constant_velocity(2, [1, 2]), bk.Motion.from_ode(lambda x: np.append(x[2:], [0, 0]), [0, 0, 1, 2])),
        (
            bk.Motion.constant_acceleration(1, lambda q: q),
            bk.Motion.from_ode(lambda x: np.append(x[1:], 0), lambda q: [0, 0, q]),
        ),
        (bk.Motion.coordinated_turn(0, 0), bk.Motion.from_ode(turning)),
    ]
    for (built_in, ode), rate in ((pair, rate) for pair in pairs for rate in (0, 0.4)):
        start, inputs = bk.Gaussian([1, 2, 3, -1, rate][: built_in.size], 0.1), {"q": 3} if built_in.size == 3 else {}
        sensor = bk.Sensor(np.eye(built_in.size), 1)
        a, b = (bk.ExtendedKalmanFilter(bk.Model(m, sensor)).predict(start, dt=2.5, **inputs) for m in (built_in, ode))
        close([a.mean, *a.cov], [b.mean, *b.cov], atol=1e-6)


def two_sensors(**gate):
    sensors = {
        "gps": bk.Sensor(np.eye(2, 4), 4, **gate),
        "speed": bk.Sensor(lambda x, bias: np.hypot(*x[2:]) + bias, 0.1),
    }
    return bk.Model(bk.Motion.constant_velocity(2, 0.01), sensors), bk.Gaussian([0, 0, 3, 1], [4, 4, 0.1, 0.1])


@pytest.mark.parametrize("make", [bk.UnscentedKalmanFilter, lambda model: bk.ParticleFilter(model, rng=0)])
def test_several_sensors_in_one_run_and_late_readings_give_the_beliefs_of_orderly_updates(make):
    (model, start), rng = two_sensors(), np.random.default_rng(0)
    names, times = rng.choice(["gps", "speed"], 30), rng.random(30).cumsum()
    gaps, biases = np.diff(times, prepend=0), [0.2 if name == "speed" else None for name in names]
    padded = model.simulate(start, 30, rng=0, dt=gaps, sensor=names, bias=biases).observations
    ragged = [row[~np.isnan(row)] for row in padded]
    tracker, belief, timeline = make(model), start, bk.Timeline(make(model), start, 0, window=5)
    for t in range(30):
        belief = tracker.update(belief, ragged[t], sensor=names[t], dt=gaps[t], bias=biases[t])
    for t in np.argsort(times + 4 * rng.random(30)):
        timeline.add(times[t], ragged[t], sensor=names[t], bias=biases[t])
    runs = [make(model).run(start, z, sensor=names, dt=gaps, bias=biases) for z in (padded, ragged)]
    close([timeline.belief.mean, *(run.final.mean for run in runs)], [belief.mean] * 3, rtol=1e-12)
    with pytest.raises(bk.ModelError, match="window"):
        timeline.add(times[-1] - 6, [0, 0], sensor="gps")
    with pytest.raises(bk.ModelError, match="step 1.*2 components.*gives 1"):
        tracker.run(start, [[1, 2], [1, 2]], sensor=["gps", "speed"], dt=1, bias=0)
    with pytest.raises(bk.ModelError, match="sensor: 'radar' is unknown"):
        tracker.update(start, 1, sensor="radar", dt=1)


@pytest.mark.parametrize("make", [bk.UnscentedKalmanFilter, lambda model: bk.ParticleFilter(model, 3000, rng=0)])
def test_a_gate_rejects_outliers_and_recovers_from_locking_out_the_truth(make):
    model, start = two_sensors(gate=0.999)
    inputs = {"dt": 0.5, "sensor": ["gps", "speed"] * 100, "bias": 0}
    truth, z = model.simulate(start, 200, rng=3, **inputs)
    spoiled, gappy, jumped = z.copy(), z.copy(), z.copy()
    spoiled[40:50:2] += 100
    gappy[40:50:2] = np.nan
    run = make(model).run(start, spoiled, **inputs)
    assert np.flatnonzero(run.steps.rejected).tolist() == [40, 42, 44, 46, 48] and not run.steps.lost.any()
    close(run.mean, make(model).run(start, gappy, **inputs).mean, atol=1.5)
    jumped[60::2] += 30
    with pytest.warns(bk.LostTrackWarning, match=r"step 7\d"):
        run = make(model).run(start, jumped, **inputs)
    close(run.mean[-1, :2], truth[-1, :2] + 30, atol=6)


def test_a_gate_passes_sound_readings_at_its_stated_rate_whatever_is_missing():
    model, start = (
        bk.Model(bk.Motion(np.zeros((3, 3)), 1), bk.Sensor(np.eye(3), 1, gate=0.9)),
        bk.Gaussian(np.zeros(3), 1),
    )
    z = model.simulate(start, 20_000, rng=0).observations
    z[::2, 1:] = np.nan
    assert bk.KalmanFilter(model).run(start, z).steps.rejected.reshape(-1, 2).mean(axis=0) == pytest.approx(
        0.1, abs=0.01
    )


def test_an_error_among_many_tracks_names_the_track_and_step():
    model, z = bk.Model(bk.Motion(1, 1), bk.Sensor(1, 1)), np.zeros((30, 6))
    z[19, 4] = np.inf
    with pytest.raises(bk.ModelError, match="track 19: step 4: observations: holds infinity"):
        bk.KalmanFilter(model).run_many(bk.Gaussian(0, 1), z)


@pytest.mark.filterwarnings("ignore::beliefkit.errors.CompileWarning")
def test_an_ode_shortens_a_step_that_leaves_its_domain_and_can_be_kept_from_missing_a_pulse():
    decay = bk.Motion.from_ode(lambda x: [-x[0] * math.log(json.loads(str(x[0])))], 0.01)
    pulse = bk.Motion.from_ode(lambda x, t: np.exp(-(((t - 5.5) / 0.3) ** 2)), max_step=0.5)
    ends = [
        bk.ExtendedKalmanFilter(bk.Model(motion, bk.Sensor(1, 1))).predict(bk.Gaussian(5, 1e-4), dt=10, **clock).mean[0]
        for motion, clock in ((decay, {}), (pulse, {"t": 10}))
    ]
    close(ends, [5 ** math.exp(-10), 5 + 0.3 * math.sqrt(math.pi)], rtol=1e-6)
