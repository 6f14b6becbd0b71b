"""What every filter promises."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import beliefkit as bk

pytestmark = pytest.mark.filterwarnings("error")
STEPS = 12


def drive(x, u, dt):
    return x + dt * np.array([u * np.cos(x[2]), u * np.sin(x[2]), 0.3])


def sight(x, landmark):
    dx, dy = landmark - x[:2]
    return np.array([np.hypot(dx, dy), np.arctan2(dy, dx) - x[2]])


def robot():
    model = bk.Model(
        bk.Motion(drive, lambda dt: dt * np.eye(3) / 50, angles=[2]), bk.Sensor(sight, [1, 0.1], angles=[1])
    )
    inputs = {
        "action": np.linspace(0, 2, STEPS),
        "dt": np.tile([0.5, 0, 1], 4),
        "landmark": np.tile([9.0, 4], (STEPS, 1)),
    }
    return model, bk.Gaussian([0, 0, 3], 0.1), inputs


def linear(size=2, noise=0.2):
    matrix = 0.9 * np.eye(size) + 0.1 * np.eye(size, k=1)
    model = bk.Model(bk.Motion(matrix, noise, control=np.ones(size)), bk.Sensor(np.eye(2, size), [[2, 1], [1, 2]]))
    return model, bk.Gaussian(np.zeros(size), 1), {"action": np.arange(STEPS) % 3, "dt": np.tile([1, 0, 1], 4)}


def spring():
    motion = bk.Motion.from_ode(lambda x, u: np.array([x[1], u - np.sin(x[0])]), [0, 0.1])
    return (
        bk.Model(motion, bk.Sensor(np.eye(2), 1)),
        bk.Gaussian([1, 0], 0.1),
        {**linear()[2], "action": np.full(STEPS, 0.1)},
    )


def discrete():
    model = bk.DiscreteModel({0: [[0.9, 0.1], [0.2, 0.8]], 1: [[0.2, 0.8], [0.7, 0.3]]}, [[0.7, 0.3], [0.3, 0.7]])
    return model, model.start, {"action": np.arange(STEPS) % 2, "dt": np.tile([1, 0, 1], 4)}


def switching(model):
    return bk.InteractingFilter(
        [bk.ExtendedKalmanFilter(model), bk.UnscentedKalmanFilter(model)], [[0.9, 0.1], [0.3, 0.7]]
    )


def particles(model):
    return bk.ParticleFilter(model, 1501, rng=0)


SETUPS = {
    "discrete": (bk.DiscreteFilter, discrete),
    "kalman": (bk.KalmanFilter, linear),
    "kalman looped": (bk.KalmanFilter, lambda: linear(11)),
    "extended": (bk.ExtendedKalmanFilter, robot),
    "iterated": (lambda model: bk.ExtendedKalmanFilter(model, 5), robot),
    "unscented": (bk.UnscentedKalmanFilter, robot),
    "unscented ode": (bk.UnscentedKalmanFilter, spring),
    "switching": (switching, robot),
    "particles": (particles, robot),
    "particles ode": (particles, spring),
    "particles looped": (particles, lambda: linear(30, 0.2 * np.eye(30) + 0.01)),
    "particles discrete": (particles, discrete),
}


class Case:
    def __init__(self, make, problem):
        self.model, self.start, self.inputs = problem()
        self.new = lambda: make(self.model)
        self.observations = np.array(self.model.simulate(self.start, STEPS, rng=1, **self.inputs).observations, float)
        self.observations[4] = np.nan
        self.field = "probs" if problem is discrete else "mean"
        self.random = make is particles

    def at(self, steps):
        return {name: values[steps] for name, values in self.inputs.items()}

    def value(self, result):
        return getattr(result, self.field)

    def run(self, **options):
        return self.new().run(self.start, self.observations, **self.inputs, **options)


@pytest.fixture(scope="module", params=SETUPS)
def case(request):
    return Case(*SETUPS[request.param])


def same(a, b):
    np.testing.assert_allclose(a, b, rtol=1e-11, atol=1e-12)


def test_run_is_the_loop_of_update(case):
    run, tracker, belief = case.run(), case.new(), case.start
    for t, observation in enumerate(case.observations):
        belief = tracker.update(belief, observation, **case.at(t))
        same(case.value(belief), case.value(run)[t])
        for name, value in belief.step.items():
            same(value, run.steps[name][t])
        if case.field == "mean":
            same(belief.cov, run.cov[t])
    same(case.value(run.final), case.value(belief))
    assert run.log_likelihood == pytest.approx(run.steps.log_likelihood.sum())
    assert tracker.compiled


def test_update_is_predict_then_correct(case):
    tracker, inputs = case.new(), case.at(0)
    predicted = tracker.predict(case.start, **inputs)
    apart = tracker.correct(predicted, case.observations[0], **inputs)
    together = case.new().update(case.start, case.observations[0], **inputs)
    assert predicted.step is None
    np.testing.assert_allclose(case.value(apart), case.value(together), atol=1e-12)


def test_predict_first_false_starts_with_a_correction(case):
    first = case.new().correct(case.start, case.observations[0], **case.at(0))
    same(case.value(case.run(predict_first=False))[0], case.value(first))


def test_a_missing_reading_is_a_prediction_however_it_is_spelled(case):
    predicted, shape = case.new().predict(case.start, **case.at(0)), case.observations.shape[1:]
    for nothing in (None, np.full(shape, np.nan), np.ma.masked_all(shape)):
        belief = case.new().update(case.start, nothing, **case.at(0))
        same(case.value(belief), case.value(predicted))
        assert belief.step.log_likelihood == 0


def test_no_time_is_no_motion_and_time_cannot_go_back(case):
    tracker = case.new()
    belief = tracker.update(case.start, case.observations[0], **case.at(0))
    same(case.value(tracker.predict(belief, **case.at(0) | {"dt": 0})), case.value(belief))
    with pytest.raises(bk.ModelError, match="dt"):
        tracker.predict(belief, **case.at(0) | {"dt": -1})
    with pytest.raises(bk.ModelError, match="step 7.*dt"):
        tracker.run(belief, case.observations, **case.inputs | {"dt": 1 - 2 * (np.arange(STEPS) == 7)})


@pytest.mark.parametrize("length", [0, 1, 2, 3])
@pytest.mark.parametrize("verb", ["run", "smooth"])
def test_short_series_work_like_any_other(case, verb, length):
    run = getattr(case.new(), verb)(case.start, case.observations[:length], **case.at(slice(length)))
    assert len(run) == len(run.to_frame()) == len(case.value(run)) == length
    same(run.log_likelihood, case.run().steps.log_likelihood[:length].sum())
    assert np.isfinite(case.value(run.final)).all()


def test_any_array_like_gives_the_same_and_is_not_changed(case):
    expected, z = case.value(case.run()), case.observations
    strided, frozen = np.repeat(z, 2, axis=0)[::2], z.copy()
    frozen.flags.writeable = False
    table = pd.DataFrame(z) if z.ndim > 1 else pd.Series(z)
    gaps = [None if np.isnan(row).all() else row.tolist() for row in z]
    for form in (
        z.tolist(),
        gaps,
        strided,
        frozen,
        np.asfortranarray(z),
        np.ma.masked_invalid(z),
        table,
        z.astype(">f8"),
    ):
        inputs = {name: list(values) for name, values in case.inputs.items()}
        same(case.value(case.new().run(case.start, form, **inputs)), expected)
    np.testing.assert_array_equal(strided, z)


def test_bad_arguments_are_named(case):
    tracker = case.new()
    with pytest.raises(bk.ModelError, match="action"):
        tracker.run(case.start, case.observations, **case.inputs | {"action": case.inputs["action"][:5]})
    with pytest.raises(bk.ModelError, match="landmrak"):
        tracker.update(case.start, case.observations[0], landmrak=1, **case.at(0))
    with pytest.raises(bk.ModelError, match="observation"):
        tracker.update(case.start, case.observations[0] + np.inf, **case.at(0))
    with pytest.raises(bk.ModelError, match="observation"):
        tracker.update(case.start, [1, 0, 1], **case.at(0))
    with pytest.raises(bk.ModelError, match="belief"):
        tracker.update(bk.Gaussian(np.zeros(5), 1), case.observations[0], **case.at(0))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
def test_copies_continue_with_the_same_results(case, clone):
    tracker = case.new()
    run = tracker.run(case.start, case.observations[:5], **case.at(slice(5)))
    twin, twin_run = clone((tracker, run))
    ends = [
        t.run(r.final, case.observations[5:], **case.at(slice(5, None))) for t, r in ((tracker, run), (twin, twin_run))
    ]
    np.testing.assert_array_equal(*map(case.value, ends))
    same(case.value(ends[0]), case.value(case.run())[5:])


def test_smoothing_ends_where_filtering_does(case):
    run, smoothed = case.run(), case.new().smooth(case.start, case.observations, **case.inputs)
    same(case.value(smoothed)[-1], case.value(run)[-1])
    same(smoothed.log_likelihood, run.log_likelihood)
    assert case.field == "probs" or smoothed.std[:, :2].mean() < run.std[:, :2].mean()


def test_many_tracks_of_different_lengths_are_each_their_own_run(case):
    lengths = [STEPS, 3, 0, 7, *[5] * 7]
    series = [case.observations[:n] for n in lengths]
    inputs = {name: [values[:n] for n in lengths] for name, values in case.inputs.items()}
    many, alone = case.new().run_many(case.start, series, **inputs), case.run()
    with ThreadPoolExecutor(2) as pool:
        shared_out = case.new().run_many(case.start, series, executor=pool, **inputs)
    same(case.value(shared_out), case.value(many))
    for track, n in enumerate(lengths):
        np.testing.assert_allclose(
            case.value(many)[track, :n], case.value(alone)[:n], atol=0.6 if case.random else 1e-8
        )
        assert np.isnan(case.value(many)[track, n:]).all()
        assert n == 0 or case.value(many.final[track]) == pytest.approx(case.value(many)[track, n - 1])


def test_a_stack_steps_together(case):
    tracker, stack = case.new(), bk.Stack([case.start] * 3)
    for t in range(3):
        inputs = {name: np.array([value] * 3) for name, value in case.at(t).items()}
        stack = tracker.update(stack, np.array([case.observations[t]] * 3), **inputs)
    np.testing.assert_allclose(case.value(stack), [case.value(case.run())[2]] * 3, atol=0.6 if case.random else 1e-8)
    assert stack.step.log_likelihood.shape == (3,)


def test_global_random_state_is_untouched(case):
    before = np.random.get_state()[1].copy(), np.random.get_state()[2]
    case.run()
    assert (np.random.get_state()[1] == before[0]).all() and np.random.get_state()[2] == before[1]
