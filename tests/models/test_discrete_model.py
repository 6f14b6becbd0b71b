import numpy as np
import pytest
from scipy import sparse, stats

import beliefkit as bk

MOVES = {"wait": [[0.9, 0.1], [0.2, 0.8]], "toggle": [[0.2, 0.8], [0.7, 0.3]]}
SIGHT = [[0.7, 0.3], [0.4, 0.6]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transition": {"a": [[0.2, 0.7], [0.8, 0.3]]}}, r"transition\['a'\]: row 0 sums to 0.9, .* transposed"),
        ({"transition": sparse.csr_array([[1, 0], [0.5, 0.4]])}, "transition: row 1 sums to 0.9"),
        ({"transition": sparse.coo_matrix([[1, 0], [1.5, -0.5]])}, "transition: row 1 holds -0.5"),
        ({"transition": sparse.csr_array(([1, 1], [0, 7], [0, 1, 2]), (2, 2))}, "transition: "),
        ({"transition": np.full((2, 2, 2), 0.5)}, r"transition: a 3-D array .*dict\(enumerate"),
        ({"transition": [[1, 0], [1]]}, "transition: expected real numbers"),
        ({"transition": [[1, 0, 0], [0, 1, 0]]}, r"transition: has shape \(2, 3\)"),
        ({"transition": {}}, "transition: has the actions"),
        ({"observation": [[np.nan, 1], [0, 1]]}, "observation: row 0 holds nan"),
        ({"observation": np.eye(3)}, "observation.*has shape"),
        ({"observation": {"wait": SIGHT}}, "observation: has the actions"),
        ({"observation": {"wait": SIGHT, "jump": SIGHT}}, "observation: has the actions"),
        ({"states": ["a"]}, "states: has 1 names"),
        ({"states": ["a", "a"]}, "states: 'a' appears twice"),
        ({"observations": "ab"}, "observations: expected a list"),
        ({"reward": np.eye(2)}, "reward: a matrix does not say which axis"),
        ({"reward": [0, np.inf]}, "reward: holds NaN"),
        ({"discount": 1.5}, "discount: "),
        ({"start": [1, 1]}, "start: sums to 2"),
        ({"start": [1]}, "start: has 1 states"),
    ],
)
def test_a_fault_names_its_argument(changes, message):
    with pytest.raises(bk.ModelError, match=f"^{message}"):
        bk.DiscreteModel(**{"transition": MOVES, "observation": SIGHT, **changes})


def test_mappings_are_matched_by_action_not_by_order():
    model = bk.DiscreteModel(MOVES, {"toggle": np.eye(2), "wait": SIGHT}, reward={"toggle": 2, "wait": [0, 1]})
    assert model.actions == ("wait", "toggle")
    assert model.observation["wait"].tolist() == SIGHT
    assert model.rewards.tolist() == [[0, 1], [2, 2]]


@pytest.mark.parametrize("moves_as", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("reward_as", [np.array, sparse.csr_matrix])
def test_a_reward_for_arriving_becomes_its_expectation(moves_as, reward_as):
    model = bk.DiscreteModel({0: moves_as(MOVES["wait"])}, SIGHT, reward={0: reward_as([[0, 10], [0, 5]])})
    assert model.reward[0] == pytest.approx([1, 4])


def test_beliefs_take_the_order_of_the_models_names():
    model = bk.DiscreteModel(MOVES, SIGHT, states=["off", "on"], start={"on": 1})
    assert model.start.probs.tolist() == [0, 1]
    assert model.belief(bk.Categorical({"on": 0.75, "off": 0.25})).probs.tolist() == [0.25, 0.75]
    assert model.replace(discount=0.5).start == model.start
    with pytest.raises(bk.ModelError, match="no state 'dim'"):
        model.belief(bk.Categorical({"on": 0.75, "dim": 0.25}))


def test_simulated_frequencies_match_the_tables():
    model = bk.DiscreteModel(MOVES, SIGHT, observations=["dark", "bright"])
    actions = np.random.default_rng(0).choice(list(MOVES), 60_000)
    states, seen = model.simulate(model.start, len(actions), actions, rng=1)
    for state in (0, 1):
        assert (seen[states == state] == "dark").mean() == pytest.approx(SIGHT[state][0], abs=0.01)
        for action, matrix in MOVES.items():
            after = states[1:][(states[:-1] == state) & (actions[1:] == action)]
            assert after.mean() == pytest.approx(matrix[state][1], abs=0.015)


def test_draws_from_ragged_sparse_rows_have_the_right_frequencies():
    rng = np.random.default_rng(0)
    moves = rng.random((9, 9)) * (rng.random((9, 9)) < 0.5) + np.eye(9)
    moves /= moves.sum(axis=1, keepdims=True)
    model, before = bk.DiscreteModel(sparse.csr_array(moves), np.eye(9)), np.repeat(np.arange(9), 20_000)
    shares = np.bincount(9 * before + model.draw_next(before, rng=rng), minlength=81).reshape(9, 9) / 20_000
    assert shares == pytest.approx(moves, abs=0.012)
    assert ((shares == 0) == (moves == 0)).all()


def test_a_function_needs_a_sampler_to_simulate():
    model = bk.DiscreteModel(np.eye(2), lambda z: stats.norm.logpdf(z, [0, 50]), start=[0, 1])
    with pytest.raises(bk.ModelError, match="^sampler: "):
        model.simulate(model.start, 3)
    model = model.replace(sampler=lambda state, rng, bias: rng.normal(50 * state + bias))
    assert model.simulate(model.start, 400, rng=0, bias=2).observations.mean() == pytest.approx(52, abs=0.2)
