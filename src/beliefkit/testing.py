"""What every filter promises, as checks to run on one of your own.

`check_filter(make)` runs them all. With pytest, run each of `CHECKS` on a `Case`.
"""

import copy
import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cloudpickle
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.stack import Stack
from beliefkit.errors import ModelError, expecting_lost_tracks
from beliefkit.filters.base import Filter
from beliefkit.filters.run import Run
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.sensor import Sensor

__all__ = ["CHECKS", "STEPS", "Case", "check_filter"]
STEPS = 12
CHECKS: list[Callable[["Case"], None]] = []


class Case:
    """A filter on a problem. `make(model)` gives a new filter, with the same seed each time if it draws.

    The default problem is linear, with two states and a control. For another, give a `model`, its `start`, and its
    `inputs` with an entry for each of 12 steps.
    """

    def __init__(self, make: Callable[[Any], Filter], model: Any = None, start: Any = None, **inputs: Any) -> None:
        self.is_default = model is None
        if model is None:
            motion = Motion([[0.9, 0.1], [0, 0.9]], 0.2, control=[1, 1])
            model, start = Model(motion, Sensor(np.eye(2), [[2, 1], [1, 2]])), Gaussian([0, 0], 1)
            inputs = {"action": np.arange(STEPS) % 3}
        self.make, self.model, self.start = make, model, start
        self.inputs: dict[str, Any] = {
            name: np.asarray(values) for name, values in ({"dt": np.ones(STEPS)} | inputs).items()
        }
        self.observations = np.array(model.simulate(start, STEPS, rng=1, **self.inputs).observations, float)
        self.observations[4] = np.nan

    def _new(self) -> Filter:
        return self.make(self.model)

    def _at(self, steps: int | slice) -> dict[str, Any]:
        return {name: values[steps] for name, values in self.inputs.items()}

    def _value(self, result: Any) -> np.ndarray:
        return np.asarray(result.mean if isinstance(self.model, Model) else result.probs)

    def _run(self, **options: Any) -> Run:
        return self._new().run(self.start, self.observations, **self.inputs, **options)

    def _same(self, first: Any, second: Any) -> None:
        assert_allclose(self._value(first), self._value(second), rtol=1e-11, atol=1e-12)

    def _like_the_run(self, values: np.ndarray, steps: int | slice) -> None:
        """Equal to it; or within a standard deviation, for a filter whose tracks draw from their own streams."""
        run = self._run()
        slack = 1e-8 if self._new().rng is None else 0.6 if run.std is None else run.std[steps].max(initial=0)
        wanted = np.broadcast_to(self._value(run)[steps], values.shape)
        assert_allclose(run.space.aligned(values, wanted) if run.rotations else values, wanted, atol=slack)


def check_filter(make: Callable[[Any], Filter], model: Any = None, start: Any = None, **inputs: Any) -> None:
    """Run every check on `Case(make, model, start, **inputs)`. An `AssertionError` lists those that fail."""
    case, failures = Case(make, model, start, **inputs), {}
    for check in CHECKS:
        try:
            check(case)
        except Exception as error:
            failures[check.__name__] = error
    if failures:
        lines = (f"{name}: {type(error).__name__}: {error}" for name, error in failures.items())
        raise AssertionError("\n".join(lines)) from next(iter(failures.values()))


def _check(check: Callable[[Case], None]) -> Callable[[Case], None]:
    CHECKS.append(check)
    return check


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _refused(words: str, call: Callable[..., Any], *args: Any, **keywords: Any) -> None:
    try:
        call(*args, **keywords)
    except ModelError as error:
        _require(all(word in str(error) for word in words.split(",")), f"the error does not name {words}: {error}")
    else:
        raise AssertionError(f"a bad {words} raised no ModelError")


@_check
def run_is_the_loop_of_update(case: Case) -> None:
    run, tracker, belief = case._run(), case._new(), case.start
    for t, observation in enumerate(case.observations):
        belief = tracker.update(belief, observation, **case._at(t))
        assert_allclose(case._value(belief), case._value(run)[t], rtol=1e-11, atol=1e-12)
        for name, value in (getattr(belief, "step", None) or {}).items():
            assert_allclose(value, run.steps[name][t], rtol=1e-11, atol=1e-12, err_msg=name)
        if run.cov is not None:
            assert_allclose(belief.cov, run.cov[t], rtol=1e-11, atol=1e-12)
    case._same(run.final, belief)
    _require(np.isfinite(run.log_likelihood), "the run has no log-likelihood")


@_check
def update_is_predict_then_correct(case: Case) -> None:
    tracker, inputs, observation = case._new(), case._at(0), case.observations[0]
    predicted = tracker.predict(case.start, **inputs)
    _require(getattr(predicted, "step", None) is None, "a predicted belief has a step")
    case._same(tracker.correct(predicted, observation, **inputs), case._new().update(case.start, observation, **inputs))


@_check
def a_reading_moves_the_belief_and_leaves_the_old_one_as_it_was(case: Case) -> None:
    tracker = case._new()
    before = tracker.predict(case.start, **case._at(0))
    kept = case._value(before).copy()
    after = tracker.correct(before, case.observations[0], **case._at(0))
    tracker.predict(before, **case._at(2))
    assert_array_equal(case._value(before), kept)
    _require((case._value(after) != kept).any(), "the reading changed nothing")


@_check
def predict_first_false_starts_with_a_correction(case: Case) -> None:
    first = case._new().correct(case.start, case.observations[0], **case._at(0))
    assert_allclose(case._value(case._run(predict_first=False))[0], case._value(first), rtol=1e-11, atol=1e-12)


@_check
def a_missing_reading_is_a_prediction_however_it_is_spelled(case: Case) -> None:
    predicted, shape = case._new().predict(case.start, **case._at(0)), case.observations.shape[1:]
    for nothing in (None, np.full(shape, np.nan), np.ma.masked_all(shape)):
        belief = case._new().update(case.start, nothing, **case._at(0))
        case._same(belief, predicted)
        _require((getattr(belief, "step", None) or {}).get("log_likelihood", 0) == 0, "nothing has a likelihood")


@_check
def no_time_is_no_motion_and_time_cannot_go_back(case: Case) -> None:
    tracker = case._new()
    belief = tracker.update(case.start, case.observations[0], **case._at(0))
    case._same(tracker.predict(belief, **case._at(0) | {"dt": 0}), belief)
    _refused("dt", tracker.predict, belief, **case._at(0) | {"dt": -1})
    backwards = np.where(np.arange(STEPS) == 7, -1, 1)
    _refused("step 7,dt", tracker.run, belief, case.observations, **case.inputs | {"dt": backwards})


@_check
def short_series_work_like_any_other(case: Case) -> None:
    for length in range(4):
        run = case._new().run(case.start, case.observations[:length], **case._at(slice(length)))
        _require(len(run) == len(run.to_frame()) == len(case._value(run)) == length, f"{length} steps were miscounted")
        assert_allclose(run.log_likelihood, case._run().steps.log_likelihood[:length].sum(), rtol=1e-11, atol=1e-12)
        _require(np.isfinite(case._value(run.final)).all(), "the last belief is not finite")


@_check
def any_array_like_gives_the_same_and_is_not_changed(case: Case) -> None:
    import pandas as pd

    z = case.observations
    inputs: dict[str, Any] = {name: list(values) for name, values in case.inputs.items()}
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
        case._same(case._new().run(case.start, form, **inputs), case._run())
    assert_array_equal(strided, z)


@_check
def bad_arguments_are_named(case: Case) -> None:
    tracker, observation, inputs = case._new(), case.observations[0], case._at(0)
    for name, values in case.inputs.items():
        _refused(name, tracker.run, case.start, case.observations, **case.inputs | {name: values[:5]})
    _refused("landmrak", tracker.update, case.start, observation, landmrak=1, **inputs)
    _refused("observation", tracker.update, case.start, observation + np.inf, **inputs)
    _refused("observation", tracker.update, case.start, np.append(observation, [0, 1]), **inputs)
    _refused("belief", tracker.update, Gaussian(np.zeros(len(case._value(case.start)) + 3), 1), observation, **inputs)


@_check
def copies_continue_with_the_same_results(case: Case) -> None:
    for clone in copy.deepcopy, lambda item: pickle.loads(cloudpickle.dumps(item)):
        tracker = case._new()
        run = tracker.run(case.start, case.observations[:5], **case._at(slice(5)))
        for each, first in clone((tracker, run)), (tracker, run):
            rest = each.run(first.final, case.observations[5:], **case._at(slice(5, None)))
            assert_allclose(case._value(rest), case._value(case._run())[5:], rtol=1e-11, atol=1e-12)


@_check
def many_tracks_of_different_lengths_are_each_their_own_run(case: Case) -> None:
    lengths = [STEPS, 3, 0, 7, *[5] * 7]
    series = [case.observations[:n] for n in lengths]
    inputs: dict[str, Any] = {name: [values[:n] for n in lengths] for name, values in case.inputs.items()}
    many = case._new().run_many(case.start, series, **inputs)
    with ThreadPoolExecutor(2) as pool:
        case._same(case._new().run_many(case.start, series, executor=pool, **inputs), many)
    for track, (values, n) in enumerate(zip(case._value(many), lengths, strict=True)):
        case._like_the_run(values[:n], slice(n))
        _require(np.isnan(values[n:]).all(), "a track has beliefs past its end")
        if n:
            assert_allclose(case._value(many.final[track]), values[n - 1], atol=1e-12)


@_check
def a_stack_steps_together(case: Case) -> None:
    tracker, stack = case._new(), Stack([case.start] * 3)
    for t in range(3):
        inputs: dict[str, Any] = {name: np.array([value] * 3) for name, value in case._at(t).items()}
        stack = tracker.update(stack, np.array([case.observations[t]] * 3), **inputs)
    case._like_the_run(case._value(stack), 2)


@_check
def a_gate_that_has_locked_out_the_truth_gives_way(case: Case) -> None:
    if case.is_default:
        tracker = case.make(Model(Motion(np.eye(2), 0.01), Sensor(np.eye(2), 1, gate=0.999)))
        with expecting_lost_tracks():
            run = tracker.run(case.start, np.repeat([[0, 0], [50, 50]], [20, 60], axis=0))
        _require(not run.steps.get("rejected", [False])[-1], "it forgets its rejections. Keep the belief's gate")


@_check
def a_quaternion_and_its_negative_are_one_reading(case: Case) -> None:
    if isinstance(case.model, Model) and len(case.model.sensors) == 1 and case.model.parts[1].rotations:
        flipped = case.observations.copy()
        for start in case.model.parts[1].rotations:
            flipped[::2, start : start + 4] *= -1
        case._same(case._new().run(case.start, flipped, **case.inputs), case._run())


@_check
def global_random_state_is_untouched(case: Case) -> None:
    before = pickle.dumps(np.random.get_state())
    case._run()
    _require(pickle.dumps(np.random.get_state()) == before, "it drew from np.random. Draw from self.rng")
