"""Quaternions in states and readings, against an error-state filter written with SciPy and finite differences."""

import pickle

import numpy as np
import pytest
from scipy import optimize
from scipy.spatial.transform import Rotation

import beliefkit as bk
from beliefkit.numerics.spaces import Space

STEPS, DT = 25, 0.1


def plus(x, step, start):
    turned = Rotation.from_quat(x[start : start + 4]) * Rotation.from_rotvec(step[start : start + 3])
    return np.concatenate([x[:start] + step[:start], turned.as_quat(), x[start + 4 :] + step[start + 3 :]])


def minus(x, origin, start):
    turn = Rotation.from_quat(origin[start : start + 4]).inv() * Rotation.from_quat(x[start : start + 4])
    return np.concatenate([(x - origin)[:start], turn.as_rotvec(), (x - origin)[start + 4 :]])


def slopes(function, size, at=0.0):
    return np.transpose([(function(at + step) - function(at - step)) / 2e-6 for step in 1e-6 * np.eye(size)])


class Body:
    """A spinning body with `before` positions ahead of its attitude and `after` gyro biases behind it.

    A reading is one component of gravity in the body, and then the attitude of a camera that is mounted on it.
    """

    def __init__(self, before, after):
        self.start, self.after, self.dof = before, after, before + 3 + after
        rng = np.random.default_rng(self.dof)
        root = 0.12 * rng.normal(size=(self.dof, self.dof))
        self.belief = bk.Gaussian(rng.normal(size=self.dof + 1), root @ root.T, rotations=[before])
        self.Q, self.M = np.diag(rng.uniform(1e-4, 1e-3, self.dof)), np.array([[4, 1, 0], [1, 2, 0], [0, 0, 9]]) * 1e-2
        self.R = np.diag([0.02, 0.01, 0.04, 0.002])
        self.inputs = {"action": rng.normal(size=(STEPS, 3)), "dt": DT}
        self.states, self.readings = self.model().simulate(self.belief, STEPS, rng=1, **self.inputs)

    def move(self, x, u, dt):
        attitude, biases = Rotation.from_quat(x[self.start : self.start + 4]), x[self.start + 4 :]
        rate = u - np.concatenate([biases, np.zeros(3 - self.after)])
        ahead = np.resize(attitude.apply([dt, 0, 0]), self.start)
        return np.concatenate([x[: self.start] + ahead, (attitude * Rotation.from_rotvec(rate * dt)).as_quat(), biases])

    def see(self, x):
        attitude = Rotation.from_quat(x[self.start : self.start + 4])
        camera = attitude * Rotation.from_rotvec([0.3, -1.0, 0.5])
        return np.append(attitude.inv().apply([0, 0, 1])[0] + np.sum(x[: self.start]), camera.as_quat())

    def model(self, move=None, see=None, **sensor):
        motion = bk.Motion(move or self.move, self.Q, rotations=[self.start], action_noise_cov=self.M)
        return bk.Model(motion, bk.Sensor(see or self.see, self.R, rotations=[1], **sensor))

    def reset(self, x, P, step):
        new = plus(x, step, self.start)
        J = slopes(lambda e: minus(plus(x, e, self.start), new, self.start), self.dof, step)
        return new, J @ P @ J.T

    def predict(self, x, P, u):
        new = self.move(x, u, DT)
        F = slopes(lambda e: minus(self.move(plus(x, e, self.start), u, DT), new, self.start), self.dof)
        V = slopes(lambda w: minus(self.move(x, u + w, DT), new, self.start), 3)
        return new, F @ P @ F.T + V @ self.M @ V.T + self.Q, F

    def correct(self, x, P, z):
        H = slopes(lambda e: minus(self.see(plus(x, e, self.start)), self.see(x), 1), self.dof)
        S, y = H @ P @ H.T + self.R, minus(z, self.see(x), 1)
        K = P @ H.T @ np.linalg.inv(S)
        score = -0.5 * (y @ np.linalg.solve(S, y) + np.linalg.slogdet(2 * np.pi * S)[1])
        return *self.reset(x, P - K @ S @ K.T, K @ y), score

    def filtered(self):
        rows, (x, P) = [], (self.belief.mean.copy(), self.belief.cov)
        for u, z in zip(self.inputs["action"], self.readings, strict=True):
            x, P, score = self.correct(*self.predict(x, P, u)[:2], z)
            rows.append((x, P, score))
        return [np.array(column) for column in zip(*rows, strict=True)]

    def smoothed(self):
        means, covs, _ = self.filtered()
        for t in reversed(range(STEPS - 1)):
            ahead, P_ahead, F = self.predict(means[t], covs[t], self.inputs["action"][t + 1])
            G, later = covs[t] @ F.T @ np.linalg.inv(P_ahead), means[t + 1]
            J = slopes(lambda e: minus(plus(later, e, self.start), ahead, self.start), self.dof)  # noqa: B023
            P = covs[t] + G @ (J @ covs[t + 1] @ J.T - P_ahead) @ G.T
            means[t], covs[t] = self.reset(means[t], P, G @ minus(later, ahead, self.start))
        return means, covs


@pytest.fixture(scope="module", params=[(1, 1), (7, 3)], ids=["unrolled", "looped"])
def body(request):
    return Body(*request.param)


@pytest.fixture(scope="module")
def small():
    return Body(1, 1)


def assert_close(run, mean, cov, tolerance=1e-6):
    assert np.abs(run.space.minus(run.mean, mean)).max() < tolerance
    assert np.abs(run.cov - cov).max() < tolerance * np.abs(cov).max()


def test_steps_in_a_space_are_rotation_vectors_in_the_body():
    rng, space = np.random.default_rng(0), Space(7, (6,), (1,))
    points, steps = space.normalize(rng.normal(size=(40, 7))), rng.uniform(-1.7, 1.7, (40, 6))
    steps[:10] *= 10.0 ** -np.arange(2, 22, 2)[:, None]
    moved = space.plus(points, steps)
    assert np.allclose(moved[:, :6], [plus(*pair, 1)[:6] for pair in zip(points, steps, strict=True)], 0, 1e-14)
    moved[:, 1:5] *= rng.choice([-3, 0.5], (40, 1))
    assert np.allclose(space.minus(moved, points), steps, 0, 1e-14)


def test_the_mean_of_rotations_ignores_their_signs_and_balances_the_steps():
    rng, space = np.random.default_rng(0), Space(4, (), (0,))
    centre, steps = space.normalize([1, 2, 3, 0]), rng.normal(0, 0.6, (50, 3))
    cloud = space.plus(centre, np.vstack([steps, -steps])) * rng.choice([-1, 1], (100, 1))
    mean, deviations = space.centred(cloud)
    assert np.allclose(space.minus(mean, centre), 0) and np.allclose(deviations[:50], steps)


def test_the_extended_filter_is_the_error_state_filter(body):
    tracker, (mean, cov, scores) = bk.ExtendedKalmanFilter(body.model()), body.filtered()
    run = tracker.run(body.belief, body.readings, **body.inputs)
    assert_close(run, mean, cov)
    assert np.allclose(run.steps.log_likelihood, scores, atol=1e-6) and tracker.compiled
    assert run.steps.innovation.shape == (STEPS, 4) and run.steps.gain.shape == (STEPS, body.dof, 4)
    assert_close(tracker.smooth(body.belief, body.readings, **body.inputs), *body.smoothed())
    belief = body.belief
    for u, z in zip(body.inputs["action"], body.readings, strict=True):
        belief = tracker.update(belief, z, u, dt=DT)
    assert np.allclose(belief.mean, run.mean[-1]) and np.allclose(belief.cov, run.cov[-1])
    assert belief.rotations == (body.start,) and np.allclose(belief.step.gain, run.steps.gain[-1])


@pytest.mark.parametrize("verb", ["run", "smooth"])
def test_the_unscented_filter_agrees_with_it_to_first_order(body, verb):
    run = getattr(bk.UnscentedKalmanFilter(body.model()), verb)(body.belief, body.readings, **body.inputs)
    assert_close(run, *(body.filtered() if verb == "run" else body.smoothed())[:2], tolerance=0.12)


def test_sigma_points_find_the_mean_that_draws_do_and_a_jacobian_misses(small):
    model, inputs = small.model(), {"action": [0.1, 0.2, 0.3], "dt": 1.0}
    wanted = small.belief.space.mean(model.compile().draw_next(small.belief.sample(200_000, 0), rng=1, **inputs))[0]
    unscented, extended = (
        make(model).predict(small.belief, **inputs).mean[0]
        for make in (bk.UnscentedKalmanFilter, bk.ExtendedKalmanFilter)
    )
    assert abs(unscented - wanted) < 0.1 * abs(extended - wanted)


@pytest.mark.parametrize("localization", [None, 1e3])
def test_an_ensemble_agrees_with_it_whatever_the_signs(small, localization, tmp_path):
    tracker = bk.EnsembleKalmanFilter(small.model(), 300 if localization else 3000, localization=localization, rng=0)
    signs = np.where([0, 1, 1, 1, 1], (-1.0) ** np.arange(STEPS)[:, None], 1)
    inputs = {"action": small.inputs["action"][:6], "dt": DT}
    run, (mean, cov, _) = tracker.run(small.belief, (signs * small.readings)[:6], **inputs), small.filtered()
    assert_close(run, mean[:6], cov[:6], tolerance=0.15)
    assert np.abs(run.space.minus(run.mean, mean[:6]) / run.std).max() < 0.4
    bk.save(tmp_path / "members.bk", run.final)
    assert bk.load(tmp_path / "members.bk").rotations == (1,)


def test_modes_that_are_alike_give_the_same_as_one(small):
    modes = bk.InteractingFilter([bk.ExtendedKalmanFilter(small.model())] * 2, [[0.9, 0.1], [0.3, 0.7]])
    assert_close(modes.run(small.belief, small.readings, **small.inputs), *small.filtered()[:2])
    assert_close(modes.smooth(small.belief, small.readings, **small.inputs), *small.smoothed())


def test_a_mixture_has_the_moments_of_its_draws_and_of_its_run(small):
    still = bk.Model(bk.Motion(lambda x, u, dt: -x * [-1, 1, 1, 1, 1, -1], 1e-3, rotations=[1]), small.model().sensor)
    modes = bk.InteractingFilter(map(bk.ExtendedKalmanFilter, [small.model(), still]), np.eye(2))
    run = modes.forecast(bk.Gaussian(small.belief.mean, small.belief.cov / 4, [1]), 5, [[1, -1, 0.5]] * 5, dt=DT)
    assert np.allclose(run.final.space.minus(run.final.mean, run.mean[-1]), 0, atol=1e-5)
    assert np.allclose(run.final.cov, run.cov[-1], atol=1e-5)
    _, steps = run.space.centred(run.final.sample(200_000, rng=0))
    assert np.allclose(np.cov(steps.T), run.cov[-1], rtol=0.02, atol=5e-4)


@pytest.mark.parametrize("make", [bk.ExtendedKalmanFilter, bk.UnscentedKalmanFilter])
def test_the_sign_and_length_of_a_quaternion_do_not_matter(small, make):
    def move(x, u, dt):
        return small.move(x, u, dt) * np.where([0, 1, 1, 1, 1, 0], -2 - x[0] ** 2, 1)

    readings = small.readings.copy()
    readings[:, 1:] *= np.random.default_rng(0).choice([-1, 1, -0.5], (STEPS, 1))
    plain = make(small.model()).run(small.belief, small.readings, **small.inputs)
    assert_close(make(small.model(move)).run(small.belief, readings, **small.inputs), plain.mean, plain.cov, 1e-9)


def test_functions_that_run_in_python_give_the_same(small):
    def move(x, u, dt):
        return small.move(pickle.loads(pickle.dumps(x)), u, dt)

    with pytest.warns(bk.CompileWarning):
        run = bk.ExtendedKalmanFilter(small.model(move)).run(small.belief, small.readings, **small.inputs)
    assert_close(run, *small.filtered()[:2], tolerance=1e-5)


def turned_by_hand(x, u, dt):
    rate = u - x[4:]
    speed = np.linalg.norm(rate)
    if speed < 1e-12:
        return x
    turn = np.append(np.sin(speed * dt / 2) * rate / speed, np.cos(speed * dt / 2))
    return np.append((Rotation.from_quat(x[:4]) * Rotation.from_quat(turn)).as_quat(), x[4:])


def turned_by_scipy(x, u, dt):
    return np.append((Rotation.from_quat(x[:4]) * Rotation.from_rotvec((u - x[4:]) * dt)).as_quat(), x[4:])


def turned_in_a_space(x, u, dt):
    return Space(7, (), (0,)).plus(x, np.append((u - x[4:]) * dt, np.zeros(3)))


@pytest.mark.parametrize("move", [turned_by_hand, turned_by_scipy, turned_in_a_space])
def test_at_zero_rate_the_bias_and_the_gyros_noise_still_turn_the_body(move):
    tracker = bk.ExtendedKalmanFilter(
        bk.Model(bk.Motion(move, rotations=[0], action_noise_cov=0.04), bk.Sensor(np.eye(7)[:4], 1, rotations=[0]))
    )
    belief = tracker.predict(bk.Gaussian([0, 0, 0, 1, 0, 0, 0], 0.01, rotations=[0]), np.zeros(3), dt=0.5)
    expected = np.kron([[0.01 + 0.25 * (0.01 + 0.04), -0.005], [-0.005, 0.01]], np.eye(3))
    assert np.allclose(belief.cov, expected, atol=1e-6) and tracker.compiled


def test_iterations_find_the_most_probable_attitude_from_far_off():
    def see(x):
        return Rotation.from_quat(x).inv().apply([[0, 0, 1], [1, 0, 0]]).ravel()

    start, std = bk.Gaussian([0, 0, 0, 1], [1, 0.5, 2], rotations=[0]), np.sqrt([1, 0.5, 2, *[0.01] * 6])
    z = see(Rotation.from_rotvec([1, -0.8, 1.2]).as_quat())

    def residuals(x):
        return np.append(minus(x, start.mean.copy(), 0), see(x) - z) / std

    best = plus(np.eye(4)[3], optimize.least_squares(lambda d: residuals(plus(np.eye(4)[3], d, 0)), np.zeros(3)).x, 0)
    J = slopes(lambda e: residuals(plus(best, e, 0)), 3)
    model = bk.Model(bk.Motion(np.eye(4), rotations=[0]), bk.Sensor(see, 0.01))
    for tracker, tolerance in ((bk.ExtendedKalmanFilter(model, 30), 1e-4), (bk.UnscentedKalmanFilter(model, 30), 1e-2)):
        belief = tracker.correct(start, z)
        assert np.abs(belief.space.minus(belief.mean, best)).max() < tolerance
        assert np.allclose(belief.cov, np.linalg.inv(J.T @ J), atol=tolerance * 0.1)


def test_the_unscented_filter_finds_an_attitude_that_is_entirely_unknown():
    sensor = bk.Sensor(lambda x: Rotation.from_quat(x).inv().apply([[0, 0, 1], [0.6, 0, -0.8]]).ravel(), 0.01)
    model, start = bk.Model(bk.Motion(np.eye(4), 1e-5, rotations=[0]), sensor), bk.Gaussian([0, 0, 0, 1], 4, [0])
    truth, readings = map(np.array, zip(*(model.simulate(start, 20, rng=seed) for seed in range(50)), strict=True))
    runs = bk.UnscentedKalmanFilter(model).run_many(start, readings)
    assert 0.7 < np.mean((runs.space.minus(truth, runs.mean) / runs.std)[:, -1] ** 2) < 1.3


def test_a_differential_equation_turns_a_quaternion_as_its_closed_form_does():
    def rates(x, u):
        (*vector, w), spin = x[:4], u - x[4:]
        return np.concatenate([(w * spin + np.cross(vector, spin)) / 2, [-np.dot(vector, spin) / 2], np.zeros(3)])

    start, sensor = bk.Gaussian([1, 2, 3, 4, 0.1, 0, 0], np.arange(1, 7) * 1e-3, [0]), bk.Sensor(np.eye(7)[4], 1)
    motions = (
        bk.Motion.from_ode(rates, [0.01, 0.01, 0.01, 0, 0, 0], rotations=[0]),
        bk.Motion(turned_by_scipy, [0.02, 0.02, 0.02, 0, 0, 0], rotations=[0]),
    )
    found, exact = (
        bk.ExtendedKalmanFilter(bk.Model(m, sensor)).forecast(start, 1, [[1, -2, 0.5]], dt=2) for m in motions
    )
    assert_close(found, exact.mean, exact.cov)


def test_a_quaternion_is_missing_whole_and_counts_as_three_for_a_gate(small):
    tracker, z = bk.ExtendedKalmanFilter(small.model(gate=0.999)), small.readings[0].copy()
    partly, wholly = (tracker.correct(small.belief, z * mask) for mask in ([1, 1, 1, 1, np.nan], [1, *[np.nan] * 4]))
    assert partly == wholly != small.belief and np.isnan(partly.step.innovation[1:]).all()
    wrong = bk.Gaussian(small.belief.space.plus(small.belief.mean, [0, 2, 0, 0, 0]), 1e-4, rotations=[1])
    with pytest.warns(bk.LostTrackWarning):
        run = tracker.run(wrong, small.readings, **small.inputs)
    assert run.steps.rejected[:8].all() and not run.steps.rejected[-1]
    assert np.abs(run.space.minus(run.mean, small.states)[-1, 1:4]).max() < 0.5


def test_many_tracks_and_stacks_give_what_each_does_alone(body):
    tracker, (mean, cov, _) = bk.ExtendedKalmanFilter(body.model()), body.filtered()
    runs = tracker.run_many(body.belief, [body.readings[:-1]] * 3, [body.inputs["action"][:-1]] * 3, dt=DT)
    assert_close(runs, mean[:-1], cov[:-1])
    stack = tracker.update(runs.final, [body.readings[-1]] * 3, [body.inputs["action"][-1]] * 3, dt=DT)
    assert np.allclose(stack.cov, cov[-1]) and stack[2].rotations == (body.start,) and stack.std.shape == (3, body.dof)


def test_a_compiled_model_has_jacobians_and_noise_by_steps(small):
    model, x, u = small.model().compile(), small.belief.mean.copy(), small.inputs["action"][0]
    new, Q, F = small.predict(x, np.zeros((5, 5)), u)
    assert np.allclose(model.motion_jacobian(x, u, dt=DT), F) and np.allclose(model.motion_noise(x, u, dt=DT), Q)
    assert model.sensor_jacobian(x).shape == (4, 5) and np.array_equal(model.motion_jacobian(x, u, dt=0), np.eye(5))
    steps = model.space(6).minus(model.draw_next(np.tile(x, (50_000, 1)), u, rng=0, dt=DT), new)
    assert np.allclose(np.cov(steps.T), Q, atol=3e-5)
    assert np.isclose(model.log_likelihood(x, small.readings[0]), small.correct(x, 0 * Q, small.readings[0])[2])


def test_beliefs_keep_their_rotations_in_files_and_pickles(small, tmp_path):
    belief = bk.ExtendedKalmanFilter(small.model(gate=0.99)).correct(small.belief, small.readings[0])
    for original in (belief, bk.Mixture([belief, small.belief], angles=[5])):
        bk.save(tmp_path / "belief.bk", original)
        for copy in (bk.load(tmp_path / "belief.bk"), pickle.loads(pickle.dumps(original))):
            assert copy.space == original.space and copy._packed == original._packed
    assert bk.Gaussian([0, 0, 1, 0], 1, [0]) == bk.Gaussian([0, 0, -2, 0], 1, [0]) != bk.Gaussian([0, 0, 1, 0], 1)


def test_mistakes_with_rotations_are_named(small):
    tracker, unit = bk.ExtendedKalmanFilter(small.model()), [0, 0, 0, 1]
    tracker.correct(small.belief, small.readings[0])
    mistakes = {
        "cov: .* three places": lambda: bk.Gaussian(unit, np.eye(4), rotations=[0]),
        "noise_cov: .* three places": lambda: bk.Motion(np.eye(4), np.eye(4), rotations=[0]),
        "mean: the quaternion at 0 has no length": lambda: bk.Gaussian(np.zeros(4), 1, rotations=[0]),
        r"rotations: \[1\] does not fit": lambda: bk.Gaussian(unit, 1, rotations=[1]),
        r"rotations: \[0\] does not fit": lambda: bk.Motion(np.eye(5), angles=[2], rotations=[0]),
        r"belief: has rotations=\[\]": lambda: tracker.correct(bk.Gaussian(np.ones(6), 1), small.readings[0]),
        r"belief: has rotations=\[2\]": lambda: tracker.correct(bk.Gaussian(np.ones(6), 1, [2]), small.readings[0]),
        "observation: the quaternion at 1": lambda: tracker.correct(small.belief, np.zeros(5)),
        "rotations are not linear": lambda: bk.KalmanFilter(small.model()),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(bk.ModelError, match=message):
            mistake()


@pytest.mark.parametrize(
    "make", [bk.ExtendedKalmanFilter, bk.UnscentedKalmanFilter, lambda model: bk.EnsembleKalmanFilter(model, rng=0)]
)
def test_the_filters_conform(small, make):
    bk.testing.check_filter(make, small.model(), small.belief, action=small.inputs["action"][:12], dt=np.full(12, DT))


def test_check_and_fit_find_the_true_noise_and_a_run_keeps_its_rotations(small, tmp_path):
    def build(gyro):
        motion = bk.Motion(small.move, small.Q, rotations=[1], action_noise_cov=gyro * small.M)
        return bk.ExtendedKalmanFilter(bk.Model(motion, small.model().sensor)), small.belief

    inputs = {"action": np.random.default_rng(0).normal(size=(1500, 3)), "dt": DT}
    truth, readings = build(20)[0].model.simulate(small.belief, 1500, rng=2, **inputs)
    truth[::3, 1:5] *= -1
    fitted = bk.fit(build, {"gyro": 1.0}, readings, **inputs)
    assert abs(fitted.parameters["gyro"] - 20) < 3 * fitted.standard_errors["gyro"] < 3
    bk.save(tmp_path / "run.bk", fitted.tracker.run(small.belief, readings, **inputs))
    assert bk.check(bk.load(tmp_path / "run.bk"), truth).ok
    assert bk.check(build(2)[0].run(small.belief, readings, **inputs), truth).nees > 1.5


def test_late_readings_give_the_belief_that_they_would_in_order(small):
    timeline = bk.Timeline(bk.ExtendedKalmanFilter(small.model()), small.belief, 0.0, window=1.0)
    for t in (0, 2, 1, 4, 3):
        timeline.add(DT * (t + 1), small.readings[t], small.inputs["action"][t])
    assert np.allclose(timeline.belief.cov, small.filtered()[1][4])
