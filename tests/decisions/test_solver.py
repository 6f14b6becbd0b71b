import csv
import pickle
import time
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import beliefkit as bk
from beliefkit.decisions.point_based import solver

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def own_clock(monkeypatch):
    """Give the solver its seconds in processor time, so that a busy machine fails no test."""
    monkeypatch.setattr(time, "monotonic", time.thread_time)


def tiger(discount=0.95, scale=1.0):
    anew = np.full((2, 2), 0.5)
    return bk.DiscreteModel(
        {"listen": np.eye(2), "left": anew, "right": anew},
        {"listen": [[0.85, 0.15], [0.15, 0.85]], "left": anew, "right": anew},
        reward={"listen": -scale, "left": [-100 * scale, 10 * scale], "right": [10 * scale, -100 * scale]},
        discount=discount,
    )


def test_bounds_agree_with_sarsop_and_come_within_a_percent_where_it_converged(shared):
    folder = shared / "data/general/pomdp"
    for row in csv.DictReader((folder / "reference.csv").read_text().splitlines()):
        if row["sarsop_lower"]:
            lower, upper = float(row["sarsop_lower"]), float(row["sarsop_upper"])
            model, known = bk.read_pomdp(folder / row["file"]), upper - lower <= 1e-3 * abs(lower)
            policy, printed = bk.solve(model, 5 if known else 0.2), 1e-5 * abs(lower)
            assert policy.lower <= upper + printed, row["file"]
            assert policy.upper >= lower - printed, row["file"]
            assert policy.value(model.start) == pytest.approx(policy.lower)
            if known:
                assert (policy.lower, policy.upper) == pytest.approx((lower, upper), rel=0.01), row["file"]


@pytest.mark.parametrize(
    ("name", "goals", "target"),
    [("hallway", range(56, 60), 0.50), ("hallway2", range(68, 72), 0.34), ("tag_avoid", (), -6.3)],
)
def test_large_problems_reach_their_published_returns(shared, name, goals, target):
    model = bk.read_pomdp(shared / f"data/general/pomdp/{name}.pomdp")
    score = bk.evaluate(model, bk.solve(model, 1.5), 1000, 100, rng=0, stop=goals)
    assert score.mean + 2 * score.standard_error >= target


@pytest.mark.parametrize("seed", range(25))
def test_bounds_enclose_the_value_found_by_searching_the_whole_tree(seed):
    rng, discount, depth = np.random.default_rng(seed), 0.4, 9
    size = rng.integers(1, 7)
    moves, sights = (rng.multinomial(5, rng.dirichlet(np.ones(n), (2, size))) / 5 for n in (size, 2))
    rewards, start = rng.normal(size=(2, size)), rng.dirichlet(np.ones(size))
    levels = [start[None]]
    for _ in range(depth):
        levels.append(np.einsum("bat,ato->baot", np.einsum("bs,ast->bat", levels[-1], moves), sights).reshape(-1, size))
    low, high = (levels[-1].sum(axis=1) * extreme / (1 - discount) for extreme in (rewards.min(), rewards.max()))
    for level in levels[-2::-1]:
        low, high = ((level @ rewards.T + discount * v.reshape(-1, 2, 2).sum(axis=2)).max(axis=1) for v in (low, high))
    tables = [dict(enumerate(table)) for table in (moves, sights)]
    model = bk.DiscreteModel(*tables, reward=dict(enumerate(rewards)), discount=discount, start=start)
    for seconds in (0, 0.1):
        policy = bk.solve(model, seconds)
        assert policy.lower <= high[0] + 1e-12
        assert policy.upper >= low[0] - 1e-12
    assert policy.upper - policy.lower < 1e-3
    assert policy.upper <= bk.qmdp(model).upper + 1e-12


@pytest.mark.parametrize("scale", [1e-9, 1, 1e12])
def test_the_tiger_is_solved_in_any_units(scale):
    policy = pickle.loads(pickle.dumps(bk.solve(tiger(scale=scale))))
    assert (policy.lower / scale, policy.upper / scale) == pytest.approx((19.3716, 19.3716), abs=3e-3)
    assert policy.action(bk.Categorical([0.85, 0.15])) == "listen"
    assert policy.action(bk.Stack([bk.Categorical([0.99, 0.01]), bk.Categorical([0, 1])])).tolist() == ["right", "left"]


def test_a_discount_of_zero_takes_the_best_reward_now():
    policy = bk.solve(tiger(0))
    assert (policy.lower, policy.upper) == (-1, -1)


def test_a_large_sparse_model_returns_when_time_or_memory_is_up(monkeypatch):
    rng, size = np.random.default_rng(0), 3000
    stay = sparse.eye_array(size, format="csr")
    moves = {action: 0.5 * stay + 0.5 * stay[rng.permutation(size)] for action in range(2)}
    rewards = dict(enumerate(rng.random((2, size))))
    model = bk.DiscreteModel(moves, rng.dirichlet(np.ones(3), size), reward=rewards, discount=0.8)
    bk.solve(tiger())
    began = time.monotonic()
    policy = bk.solve(model, 0.3)
    monkeypatch.setattr(solver, "_MOST_BYTES", 5_000_000)
    cramped = bk.solve(model, 60)
    assert time.monotonic() - began < 3
    score = bk.evaluate(model, policy, 100, rng=0)
    assert policy.lower - 4 * score.standard_error < score.mean < min(policy.upper, cramped.upper)


def test_the_search_and_its_policy_stay_within_the_memory_limit(monkeypatch):
    rng, size, limit = np.random.default_rng(0), 20_000, 24_000_000
    stay = sparse.eye_array(size, format="csr")
    moves = {action: stay[rng.permutation(size)] for action in range(2)}
    rewards, start = dict(enumerate(rng.random((2, size)))), dict.fromkeys(range(50), 0.02)
    model = bk.DiscreteModel(moves, rng.dirichlet(np.ones(2), size), reward=rewards, discount=0.9, start=start)
    bk.solve(tiger())
    monkeypatch.setattr(solver, "_MOST_BYTES", limit)
    tracemalloc.start()
    policy = bk.solve(model, 60)
    value = policy.value(model.start)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert limit / 2 < policy.vectors.nbytes < peak < 1.1 * limit
    assert value == pytest.approx(policy.lower)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"discount": 1}, "discount"),
        ({"discount": None}, "discount"),
        ({"reward": None}, "reward"),
        ({"observation": lambda z: [0, 0]}, "model"),
    ],
)
def test_a_model_that_cannot_be_planned_for_says_why(changes, message):
    for plan in (bk.solve,) if "observation" in changes else (bk.solve, bk.qmdp):  # QMDP needs no table.
        with pytest.raises(bk.ModelError, match=f"^{message}: planning"):
            plan(tiger().replace(**changes))


def test_simulation_recovers_the_optimal_value_within_its_standard_error():
    model = tiger(0.75)
    policy = bk.solve(model)
    scores = [bk.evaluate(model, policy, 2000, rng=seed) for seed in range(20)]
    means = [score.mean for score in scores]
    assert np.mean(means) == pytest.approx(1.933439, abs=3 * scores[0].standard_error / np.sqrt(20))
    assert np.std(means, ddof=1) == pytest.approx(scores[0].standard_error, rel=0.4)


def test_any_function_is_a_policy_and_episodes_can_stop_at_a_goal():
    assert bk.evaluate(tiger(0.5), lambda belief: "listen", 2, 3).returns.tolist() == [-1.75, -1.75]
    model = bk.DiscreteModel([[0.75, 0.25], [0, 1]], [[1], [1]], ["out", "home"], reward=1, discount=1, start=[1, 0])
    score = bk.evaluate(model, lambda belief: None, 3000, 200, rng=0, stop=["home"])
    assert score.mean == pytest.approx(4, abs=3 * score.standard_error)
    with pytest.raises(bk.ModelError, match="^steps: "):
        bk.evaluate(model, lambda belief: None)


def test_qmdp_earns_its_known_return_in_the_hallway(shared):
    model = bk.read_pomdp(shared / "data/general/pomdp/hallway.pomdp")
    assert bk.evaluate(model, bk.qmdp(model), rng=0, stop=range(56, 60)).mean == pytest.approx(0.25, abs=0.03)
