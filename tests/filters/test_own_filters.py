"""A filter of one's own gets every verb from `predict` and `correct`."""

import numpy as np
import pytest

import beliefkit as bk

MODEL, START = bk.Model(bk.Motion(1, 0.5), bk.Sensor(1, 1)), bk.Gaussian([0], 1)
READINGS = MODEL.simulate(START, 300, rng=0).observations


class Fading(bk.KalmanFilter):
    def predict(self, belief, action=None, **inputs):
        ahead = super().predict(belief, action, **inputs)
        return bk.Gaussian(ahead.mean, 4 * ahead.cov)


class Textbook(bk.Filter, kind="textbook"):
    """The extended filter in NumPy, which says nothing of likelihoods."""

    def predict(self, belief, action=None, **inputs):
        model, x = self.model.compile(), belief.mean
        F, Q = model.motion_jacobian(x, action, **inputs), model.motion_noise(x, action, **inputs)
        return bk.Gaussian(model.move(x, action, **inputs), F @ belief.cov @ F.T + (Q if Q.ndim == 2 else np.diag(Q)))

    def correct(self, belief, observation, action=None, **inputs):
        model, x, P = self.model.compile(), belief.mean, belief.cov
        z, H, R = model.reading(x, observation, **inputs), model.sensor_jacobian(x), model.sensor_noise(x)
        K = P @ H.T @ np.linalg.inv(H @ P @ H.T + (R if R.ndim == 2 else np.diag(R)))
        return bk.Gaussian(x + K @ (z - model.observe(x)), P - K @ H @ P)


class Tempered(bk.ParticleFilter):
    def correct(self, belief, observation, action=None, **inputs):
        return super().correct(belief, observation, action, **inputs)


@pytest.mark.parametrize("make", [Fading, Textbook, lambda model: Tempered(model, 2000, rng=0)])
def test_it_conforms(make):
    assert bk.testing.check_filter(make) is None


def test_the_suite_names_what_a_faulty_filter_breaks():
    class Noisy(Textbook):
        def predict(self, belief, action=None, **inputs):
            return bk.Gaussian(belief.mean + np.random.normal(), belief.cov)

    with pytest.raises(AssertionError, match=r"(?s)run_is_the_loop.*no_time_is_no_motion.*global_random_state"):
        bk.testing.check_filter(Noisy)


def test_an_overridden_verb_reaches_every_way_of_stepping():
    tracker, timeline = Fading(MODEL), bk.Timeline(Fading(MODEL), START, 0, 1)
    results = [tracker.update(START, 1.0), tracker.run(START, [1.0]), tracker.run_many(START, [[1.0]] * 9)]
    results += [tracker.update(bk.Stack([START] * 2), [1.0, 1.0]), timeline.add(1, 1.0)]
    assert np.concatenate([result.cov.ravel() for result in results]) == pytest.approx(6 / 7)
    assert tracker.forecast(START, 2).cov.ravel() == pytest.approx([6, 26])


@pytest.mark.parametrize("stock", [bk.KalmanFilter, bk.UnscentedKalmanFilter, bk.ParticleFilter, bk.DiscreteFilter])
@pytest.mark.parametrize("verb", ["predict", "correct", "update"])
@pytest.mark.parametrize("on_instance", [False, True])
def test_each_verb_of_each_filter_can_be_overridden(stock, verb, on_instance):
    calls, chain = [], bk.DiscreteModel(np.eye(2), [[0.7, 0.3], [0.3, 0.7]])
    model, start = (chain, chain.start) if stock is bk.DiscreteFilter else (MODEL, START)

    def counted(self, *arguments, **inputs):
        calls.append(verb)
        return getattr(stock, verb)(self, *arguments, **inputs)

    tracker = stock(model) if on_instance else type("Counted", (stock,), {verb: counted})(model)
    if on_instance:
        setattr(tracker, verb, counted.__get__(tracker))
    run = tracker.run(start, [0, 1, 1])
    assert len(calls) == 3
    assert run.log_likelihood == pytest.approx(stock(model).run(start, [0, 1, 1]).log_likelihood, abs=0.3)


def test_what_cannot_follow_an_override_refuses():
    with pytest.raises(bk.ModelError, match="smooth: Fading"):
        Fading(MODEL).smooth(START, READINGS)
    with pytest.raises(bk.ModelError, match="override"):
        bk.InteractingFilter([Fading(MODEL)] * 2, np.eye(2))


def test_a_subclass_changes_no_stock_filter():
    class Frozen(bk.ExtendedKalmanFilter):
        def _predict(self, context, motions, state):
            return state

    model = bk.Model(bk.Motion(lambda x: 0.7 * np.sinh(x), 0.1), bk.Sensor(1, 1))
    variances = [kind(model).predict(START).cov[0, 0] for kind in (Frozen, bk.ExtendedKalmanFilter)]
    assert variances == pytest.approx([1, 0.7**2 + 0.1])


def test_a_filter_that_gives_no_likelihood_is_scored_by_its_predictions_and_can_be_fitted():
    def fitted(kind):
        def build(q):
            return kind(bk.Model(bk.Motion(1, q), MODEL.sensor)), START

        return bk.fit(build, {"q": 2}, READINGS[:60])

    own, stock = fitted(Textbook), fitted(bk.KalmanFilter)
    assert own.converged and own.parameters["q"] == pytest.approx(stock.parameters["q"], rel=1e-3)
    assert own.log_likelihood == pytest.approx(stock.log_likelihood)


def test_an_error_names_its_step_and_a_lost_track_warns_once():
    with pytest.raises(bk.ModelError, match="step 1: observation") as caught:
        Textbook(MODEL).run(START, [0, np.inf])
    assert caught.value.step == 1
    with pytest.warns(bk.LostTrackWarning, match="step 1") as warned:
        Fading(MODEL).run(START, [0, 1e3, -1e3])
    assert len(warned) == 1


def test_padded_readings_of_several_sensors_reach_an_override():
    model = bk.Model(bk.Motion(np.eye(2), 1), {"both": bk.Sensor(np.eye(2), 1), "one": bk.Sensor([1, 0], 1)})
    run = Fading(model).run(bk.Gaussian([0, 0], 1), [[1, 2], [3, np.nan], None], sensor=["both", "one", None])
    assert np.isnan(run.steps.innovation).tolist() == [[False, False], [False, True], [True, True]]


def test_a_belief_of_ones_own_runs_and_is_saved(tmp_path):
    class Point(bk.Belief):
        def __init__(self, x):
            self.mean, self.cov, self.step = np.array(x, float), np.eye(1), None

        def to_arrays(self):
            return {"x": self.mean}

        @classmethod
        def from_arrays(cls, arrays):
            return cls(arrays["x"])

    class Halfway(bk.Filter):
        def predict(self, belief, action=None, **inputs):
            return belief

        def correct(self, belief, observation, action=None, **inputs):
            return Point((belief.mean + observation) / 2)

    run = Halfway(MODEL).run(Point([0]), [4, None, 6])
    bk.save(tmp_path / "run", run)
    assert run.mean.ravel().tolist() == [2, 2, 4] and bk.load(tmp_path / "run").final.mean == 4
    assert run.steps.log_likelihood[:2] == pytest.approx([-4 - np.log(4 * np.pi) / 2, 0])


@pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
@pytest.mark.parametrize("verb", ["predict", "correct"])
@pytest.mark.parametrize("stock", [bk.KalmanFilter, bk.ParticleFilter, bk.EnsembleKalmanFilter])
def test_a_belief_that_an_override_makes_afresh_keeps_its_gates_memory(stock, verb):
    def afresh(belief):
        if isinstance(belief, bk.Gaussian):
            return bk.Gaussian(belief.mean, belief.cov)
        return bk.Particles(belief.states, log_weights=belief.log_weights)

    def rebuilt(self, belief, *arguments, **inputs):
        return afresh(getattr(stock, verb)(self, afresh(belief), *arguments, **inputs))

    tracker = type("Rebuilding", (stock,), {verb: rebuilt})(bk.Model(bk.Motion(1, 0.01), bk.Sensor(1, 1, gate=0.999)))
    tracker = tracker.with_rng(np.random.default_rng(0))
    assert tracker.run(START, np.repeat([0, 50], [20, 40])).final.mean == pytest.approx([50], abs=0.5)


def test_an_overridden_update_acts_once_on_a_stack():
    class Feet(bk.KalmanFilter):
        def update(self, belief, observation, action=None, **inputs):
            return super().update(belief, 0.3048 * np.asarray(observation), action, **inputs)

    tracker = Feet(MODEL)
    assert tracker.update(bk.Stack([START] * 2), [5, 5]).mean.ravel() == pytest.approx([0.6 * 1.524] * 2)
