import copy
import itertools
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse
from scipy.special import logsumexp
from scipy.stats import poisson

import beliefkit as bk
from beliefkit.models.discrete.sensor import LogLikelihood

pytestmark = pytest.mark.filterwarnings("error")


def table(rng, rows, columns, density=1.0, decades=0):
    weights = rng.random((rows, columns)) * 10.0 ** -(decades * rng.random((rows, columns)))
    weights *= rng.random((rows, columns)) < density
    weights[np.arange(rows), rng.integers(columns, size=rows)] = 1
    return weights / weights.sum(axis=1, keepdims=True)


def random_model(rng, size, density=1.0, decades=0, form=np.array):
    moves = {action: form(table(rng, size, size, density, decades)) for action in range(2)}
    sights = {action: form(table(rng, size, 3, 1.0, decades)) for action in range(2)}
    return bk.DiscreteModel(moves, sights, start=table(rng, 1, size, density, decades)[0])


def log(matrix):
    with np.errstate(divide="ignore"):
        return np.log(matrix.toarray() if sparse.issparse(matrix) else matrix)


def series(rng, steps):
    return [None if rng.random() < 0.2 else int(rng.integers(3)) for _ in range(steps)], rng.integers(2, size=steps)


@pytest.mark.parametrize("decades", [0, 40, 300])
@pytest.mark.parametrize(("size", "density"), [(1, 1), (2, 0.3), (5, 0.3), (17, 0.1), (33, 1), (70, 0.03), (70, 0.5)])
def test_filtering_and_smoothing_match_a_recursion_in_logarithms(size, density, decades):
    rng = np.random.default_rng([size, decades])
    model = random_model(rng, size, density, decades, sparse.csc_array if density < 0.2 else np.array)
    seen, actions = series(rng, 40)
    moves = [log(model.transition[action]) for action in actions]
    sights = [0 if z is None else log(model.observation[a])[:, z] for z, a in zip(seen, actions, strict=True)]
    forward, backward = [model.start.log_probs], [np.zeros(size)]
    for t in range(40):
        forward.append(logsumexp(forward[-1][:, None] + moves[t], axis=0) + sights[t])
        backward.insert(0, logsumexp(moves[39 - t] + sights[39 - t] + backward[0], axis=1))
    total, tracker = logsumexp(forward[-1]), bk.DiscreteFilter(model)
    run, smoothed = tracker.run(model.start, seen, actions), tracker.smooth(model.start, seen, actions)
    assert run.log_likelihood == smoothed.log_likelihood == pytest.approx(total, rel=1e-12)
    assert run.final.log_probs == pytest.approx(forward[-1] - total, rel=1e-11, abs=1e-10)
    assert run.probs == pytest.approx(np.exp(forward - logsumexp(forward, axis=1, keepdims=True))[1:], abs=1e-10)
    assert smoothed.probs == pytest.approx(np.exp(np.add(forward, backward) - total)[1:], abs=1e-10)
    belief = apart = model.start
    for observation, action in zip(seen, actions, strict=True):
        belief = tracker.update(belief, observation, action)
        apart = tracker.correct(tracker.predict(apart, action), observation, action)
    assert belief == run.final
    assert belief.step == run.final.step
    assert apart.log_probs == pytest.approx(belief.log_probs, rel=1e-11, abs=1e-10)


@pytest.mark.parametrize("predict_first", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_the_most_likely_path_is_the_best_of_all_paths(seed, predict_first):
    rng = np.random.default_rng(seed)
    model, (seen, actions) = random_model(rng, 3, 0.7), series(rng, 5)
    first = model.start.probs @ model.transition[actions[0]] if predict_first else model.start.probs

    def chance(path):
        moves = [model.transition[actions[t]][path[t - 1], path[t]] for t in range(1, 5)]
        sights = [model.observation[actions[t]][path[t], seen[t]] for t in range(5) if seen[t] is not None]
        return first[path[0]] * math.prod(moves + sights)

    path = bk.DiscreteFilter(model).most_likely_path(model.start, seen, actions, predict_first)
    assert chance(path) == pytest.approx(max(map(chance, itertools.product(range(3), repeat=5))))


def test_a_series_cut_into_many_native_calls_gives_the_same_answers():
    rng = np.random.default_rng(0)
    model, (seen, actions) = random_model(rng, 4), series(rng, 50)
    whole, cut = bk.DiscreteFilter(model), bk.DiscreteFilter(model)
    cut._steps_per_call = 7
    assert (cut.smooth(model.start, seen, actions).probs == whole.smooth(model.start, seen, actions).probs).all()
    assert (
        cut.most_likely_path(model.start, seen, actions) == whole.most_likely_path(model.start, seen, actions)
    ).all()


@pytest.fixture
def lamp():
    moves = {"wait": np.eye(2), "toggle": [[0, 1], [1, 0]]}
    return bk.DiscreteFilter(bk.DiscreteModel(moves, [[1, 0], [0.25, 0.75]], ["off", "on"], None, ["dark", "bright"]))


@pytest.mark.parametrize(
    "seen",
    [
        ["dark", None, "bright"],
        (0, math.nan, 1.0),
        np.array([0, np.nan, 1], np.float32),
        np.array([[0], [np.nan], [1]]),
        np.ma.array([0, 9, 1], mask=[0, 1, 0]),
        np.array([1.0, 7, np.nan, 7, 0])[::-2],
        pd.Series([0, pd.NA, 1], dtype="Int64", index=[5, 6, 7]),
        pd.Series(["dark", None, "bright"], dtype="category"),
        pd.DataFrame({"seen": ["dark", None, "bright"]}),
    ],
)
def test_every_spelling_of_a_series_gives_the_same_run(lamp, seen):
    run = lamp.run(lamp.model.start, seen, "wait")
    assert run.probs[:, 1] == pytest.approx([0.2, 0.2, 1])
    assert run.steps.log_likelihood.tolist() == pytest.approx([math.log(0.625), 0, math.log(0.15)])


def test_series_of_no_steps_and_of_one_work(lamp):
    start = lamp.model.start
    for verb in (lamp.run, lamp.smooth):
        empty = verb(start, [], [])
        assert (empty.probs.shape, empty.log_likelihood, empty.final) == ((0, 2), 0, start)
        assert verb(start, ["dark"], ["wait"]).final == lamp.update(start, "dark", "wait")
    assert len(lamp.most_likely_path(start, [])) == 0


def test_no_time_and_no_first_prediction_are_no_motion(lamp):
    on = lamp.model.belief([0, 1])
    assert lamp.run(on, [None] * 3, "toggle", dt=[0, 2.5, 0]).probs[:, 1].tolist() == [1, 0, 0]
    assert lamp.run(on, [None] * 2, [None, "toggle"], predict_first=False).probs[:, 1].tolist() == [1, 0]
    assert [lamp.predict(on, "toggle", dt=dt)["on"] for dt in (1, 0, 1)] == [0, 1, 0]
    assert lamp.forecast(on, 2, "toggle").probs[:, 1].tolist() == [0, 1]


def test_an_impossible_observation_names_its_step_and_spares_the_belief(lamp):
    off = lamp.model.belief([1, 0])
    for verb in (lamp.run, lamp.smooth, lamp.most_likely_path):
        with pytest.raises(bk.ImpossibleObservation, match="step 1: observation 'bright' after action 'wait'"):
            verb(off, ["dark", "bright"], "wait")
    for _ in range(2):
        with pytest.raises(bk.ImpossibleObservation, match="^observation 'bright' after action 'wait'"):
            lamp.update(off, "bright", "wait")
    with pytest.raises(bk.ImpossibleObservation, match="step 0: .*Track 1"):
        lamp.run_many(off, np.array([[0, 0], [1, 0]]), "wait")
    assert lamp.update(off, "bright", "toggle")["on"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observations": [0, 2]}, "step 1: observation: 2 is not"),
        ({"observations": [0, -1]}, "step 1: observation: -1 is not"),
        ({"observations": np.array([0.5, 0])}, "step 0: observation: 0.5 is not"),
        ({"observations": np.array([0, np.inf])}, "step 1: observation: inf is not"),
        ({"observations": np.array(["dark", "dim"])}, "step 1: observation: 'dim' is not"),
        ({"observations": "dark"}, "observations: expected a series"),
        ({"action": None}, "action: this model needs"),
        ({"action": ["wait", None]}, "step 1: action: this model needs"),
        ({"action": ["wait"]}, "action: has 1 entries for 2 steps"),
        ({"dt": [1, -1]}, "step 1: dt: "),
        ({"speed": 1}, "speed: the model has no input"),
        ({"belief": bk.Categorical([1])}, "belief: has 1 states"),
        ({"belief": None}, "belief: expected a Categorical"),
    ],
)
def test_bad_input_names_its_argument_and_step(lamp, arguments, message):
    with pytest.raises(bk.ModelError, match=f"^{message}"):
        lamp.run(**{"belief": lamp.model.start, "observations": [0, 0], "action": "wait", **arguments})


ANYTHING = st.recursive(
    st.none()
    | st.integers(-2, 3)
    | st.integers()
    | st.floats()
    | st.sampled_from(["wait", "dark", ""])
    | arrays.arrays(
        st.sampled_from(["i1", "u8", ">i4", "f4", "?", "c16", "U2"]), arrays.array_shapes(min_dims=0, min_side=0)
    ),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(ANYTHING, st.just("wait") | ANYTHING, st.just(1) | ANYTHING)
def test_any_input_gives_a_distribution_or_a_clear_error(seen, action, dt):
    tracker = bk.DiscreteFilter(bk.DiscreteModel({"wait": np.eye(2), "go": np.eye(2)}, np.eye(2)))
    for verb in (tracker.update, tracker.smooth, tracker.run_many):
        try:
            probs = verb(tracker.model.start, seen, action, dt=dt).probs
        except (bk.ModelError, bk.ImpossibleObservation):
            continue
        assert np.nan_to_num(probs.sum(axis=-1), nan=1) == pytest.approx(1)


@pytest.mark.parametrize("predict_first", [True, False])
@pytest.mark.parametrize("lengths", [(6, 6, 6), (6, 0, 2)])
def test_many_tracks_equal_their_own_runs(lengths, predict_first):
    rng = np.random.default_rng(0)
    tracker = bk.DiscreteFilter(random_model(rng, 4))
    starts = [bk.Categorical(row) for row in table(rng, 3, 4)]
    seen, actions = zip(*(series(rng, length) for length in lengths), strict=True)
    with ThreadPoolExecutor(2) as pool:
        for executor in (None, pool):
            many = tracker.run_many(starts, seen, actions, predict_first, executor)
            for k, length in enumerate(lengths):
                own = tracker.run(starts[k], seen[k], actions[k], predict_first)
                assert (many.probs[k, :length] == own.probs).all()
                assert (many.final[k], many.log_likelihood[k]) == (own.final, own.log_likelihood)


def test_a_stack_steps_like_its_beliefs(lamp):
    stack = bk.Stack([lamp.model.start, lamp.model.belief([0.1, 0.9])])
    for seen, actions in [(["dark", None], ["toggle", "wait"]), (np.array([1, 0]), np.array([0, 1]))]:
        alone = [lamp.update(*step) for step in zip(stack, seen, actions, strict=True)]
        stack = lamp.update(stack, seen, actions)
        assert list(stack) == alone
        assert stack.step.log_likelihood.tolist() == [belief.step.log_likelihood for belief in alone]
    assert lamp.predict(stack, "toggle").probs == pytest.approx(stack.probs[:, ::-1])


def test_copies_and_threads_continue_with_the_same_results(lamp):
    def follow(tracker):
        belief = lamp.model.start
        for step in range(500):
            belief = tracker.update(belief, "dark", "toggle" if step % 3 else "wait")
        return belief

    expected = follow(lamp)
    with ThreadPoolExecutor(4) as pool:
        trackers = [lamp, lamp, copy.deepcopy(lamp), pickle.loads(pickle.dumps(lamp))]
        assert list(pool.map(follow, trackers)) == [expected] * 4


MEANS = np.array([0.0, 3.0, 100.0])


@pytest.mark.parametrize(
    "function",
    [
        lambda z, scale: -0.5 * ((z - MEANS) / scale) ** 2,
        lambda state, observation, scale=1: -0.5 * math.pow((observation - MEANS[state]) / scale, 2),
        lambda observation, scale: -0.5 * ((observation - MEANS) / scale) ** 2 - 0 * np.max(observation),
        lambda observation, scale: -0.5 * ((observation - MEANS) / np.min(scale)) ** 2,
    ],
)
def test_a_function_gives_the_same_answer_in_a_run_as_one_reading_at_a_time(function):
    rng = np.random.default_rng(0)
    moves, scales, seen = table(rng, 3, 3), rng.uniform(0.5, 2, 60), rng.choice([0.5, 2, 99, np.nan], 60)
    tracker, logs = bk.DiscreteFilter(bk.DiscreteModel(moves, function)), np.log(np.full(3, 1 / 3))
    belief = tracker.model.start
    for z, scale in zip(seen, scales, strict=True):
        logs = logsumexp(logs[:, None] + log(moves), axis=0) - 0.5 * np.nan_to_num((z - MEANS) / scale) ** 2
        belief = tracker.update(belief, z, scale=scale)
    run = tracker.run(tracker.model.start, seen, scale=scales)
    assert run.log_likelihood == pytest.approx(logsumexp(logs))
    assert run.final.log_probs == pytest.approx(logs - logsumexp(logs))
    assert belief.log_probs == pytest.approx(run.final.log_probs)
    assert not tracker.compiled
    for twin in (copy.deepcopy(tracker), pickle.loads(pickle.dumps(tracker))):
        assert twin.run(twin.model.start, seen, scale=scales).final == run.final


def unplugged(observation):
    return np.zeros(3) if np.all(observation == 2) else -0.5 * (observation - MEANS) ** 2


def remembering():
    last = [0.0]

    def score(observation):
        change, last[0] = observation - last[0], observation + 1
        return -0.5 * (change - MEANS) ** 2

    return score


COUNTS = np.arange(40) * 7 % 5 + np.eye(40, dtype=int)[3] * 4
SERIES = {
    "a special value": (lambda: unplugged, COUNTS + 0.0, {}),
    "a list with gaps": (lambda: unplugged, [None, *COUNTS.tolist()], {}),
    "masked": (lambda: unplugged, np.ma.masked_equal(COUNTS, 1), {}),
    "scipy": (lambda: lambda z: poisson.logpmf(z, MEANS + 1), COUNTS, {}),
    "bytes": (lambda: lambda z: -abs(z - 3) * MEANS, COUNTS.astype(np.uint8), {}),
    "numpy's truth": (lambda: lambda z, k: (~(z > 1) + ~(k > 1)) * MEANS, COUNTS, {"k": COUNTS / 2}),
    "python's truth": (lambda: lambda z: ((z > 1) + (z > 2)) * MEANS, COUNTS.tolist(), {}),
    "vectors": (lambda: lambda z: -np.nanmax(z) * MEANS, np.c_[COUNTS, np.where(COUNTS, 2, np.nan)], {}),
    "labels": (lambda: lambda z, to: {"up": z, "down": -z}[to] * MEANS, COUNTS, {"to": ["up", "down"] * 20}),
    "a side effect": (remembering, COUNTS + 0.0, {}),
}


@pytest.mark.parametrize("name", SERIES)
def test_a_run_scores_every_reading_as_update_does_and_natively(name, monkeypatch):
    make, seen, inputs = SERIES[name]
    looped, whole = (bk.DiscreteFilter(bk.DiscreteModel(0.1 + 0.7 * np.eye(3), make())) for _ in range(2))
    beliefs = [looped.model.start]
    for step, z in enumerate(seen):
        beliefs.append(looped.update(beliefs[-1], z, **{key: values[step] for key, values in inputs.items()}))
    if name not in ("vectors", "a side effect"):
        monkeypatch.delattr(LogLikelihood, "one")
    run = whole.run(whole.model.start, seen, **inputs)
    np.testing.assert_allclose(run.probs, [belief.probs for belief in beliefs[1:]], rtol=1e-9)


def test_a_run_sees_an_edit_to_what_its_function_reads():
    means = [0.0, 3.0]
    tracker = bk.DiscreteFilter(bk.DiscreteModel(np.eye(2), lambda z: -((z - np.array(means)) ** 2)))
    assert tracker.run(tracker.model.start, np.zeros(20)).final.most_likely == 0
    means.reverse()
    assert tracker.run(tracker.model.start, np.zeros(20)).final.most_likely == 1


def test_a_function_sees_its_action_and_partly_missing_vectors():
    def function(observation, u):
        return np.nansum(observation) * np.array([0, 1 if u == "near" else 2])

    tracker = bk.DiscreteFilter(bk.DiscreteModel(np.eye(2), function, actions=["near", "far"]))
    run = tracker.run(tracker.model.start, [[1, None], [None, None], None, [1, 1]], ["near", "far", "far", "far"])
    assert np.diff(run.final.log_probs) == pytest.approx([5])


@pytest.mark.parametrize(
    ("function", "reading", "message"),
    [
        (lambda z: [0, 0, 0], 1.0, "gave shape"),
        (lambda z: [0, math.nan], 1.0, "gave nan"),
        (lambda z: [0, 0], math.inf, "is infinite"),
    ],
)
def test_a_functions_faults_name_the_step(function, reading, message):
    tracker = bk.DiscreteFilter(bk.DiscreteModel(np.eye(2), function))
    with pytest.raises(bk.ModelError, match=f"^step 20: observation: .*{message}"):
        tracker.run(tracker.model.start, [None] * 20 + [reading] * 20)


def test_a_million_sparse_states_with_as_many_observations():
    size = 1_000_000
    stay = sparse.eye_array(size, format="csr")
    blur = 0.75 * stay + 0.25 * stay[np.roll(np.arange(size), -1)]
    tracker = bk.DiscreteFilter(bk.DiscreteModel(blur, blur))
    belief = tracker.update(tracker.model.start, 500_000)
    assert (belief[499_999], belief[500_000]) == pytest.approx((0.25, 0.75))
    assert tracker.smooth(tracker.model.start, [500_000, 500_002]).probs[0, 500_000] == 1


def test_a_million_steps_do_not_drift():
    model = bk.DiscreteModel([[0.9, 0.1], [0.3, 0.7]], np.eye(2))
    run = bk.DiscreteFilter(model).run(model.start, np.full(1_000_000, np.nan))
    assert run.final.probs == pytest.approx([0.75, 0.25], rel=1e-14)


@pytest.mark.machine_code
@pytest.mark.parametrize("states", [1, 5, 17, 40])
def test_runs_of_any_length_give_what_the_forward_algorithm_does_again_and_again(states):
    rng = np.random.default_rng(states)
    moves = rng.dirichlet(np.ones(states), (2, states)) * (rng.random((states, states)) < 4 / states) + np.eye(states)
    moves /= moves.sum(axis=2, keepdims=True)
    sights = rng.dirichlet(np.ones(3), (2, states))
    model = bk.DiscreteModel(dict(zip("ab", moves, strict=True)), dict(zip("ab", sights, strict=True)))
    tracker = bk.DiscreteFilter(model)
    for steps, predict_first in [(6, True), (6, False), (200, True)] * 3:
        seen, belief, probs, scores = rng.integers(3, size=steps), model.start.probs, [], []
        for step, each in enumerate(seen):
            belief = (belief @ moves[1] if step or predict_first else belief) * sights[1][:, each]
            scores.append(np.log(belief.sum()))
            probs.append(belief := belief / belief.sum())
        run = tracker.run(model.start, seen, "b", predict_first)
        assert run.probs == pytest.approx(np.array(probs), rel=1e-12) and run.probs.flags.writeable
        assert run.steps.log_likelihood == pytest.approx(scores) and run.final.probs == pytest.approx(belief)
        assert run.final.step.log_likelihood == pytest.approx(scores[-1])
    assert tracker.run(model.start, [0, 1, None, 1, 0, 2], "b").steps.log_likelihood[2] == 0
    with pytest.raises(bk.ModelError, match="step 5"):
        tracker.run(model.start, [0, 1, 2, 1, 0, 3], "b")
