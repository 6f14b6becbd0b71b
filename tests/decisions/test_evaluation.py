"""Scoring policies on any model, and using that model in an environment and from the command."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import beliefkit as bk
from beliefkit.cli.app import app

SOURCE = """
import beliefkit as bk
model = bk.Model(
    bk.Motion(lambda x, action: x + action, 0.01),
    bk.Sensor([[1]], 0.25),
    actions=[-1, 0, 1],
    reward=lambda x, next_state: 10 if abs(next_state[0]) < 0.6 else -1,
    terminal=lambda x: abs(x[0]) < 0.6,
    discount=0.9,
    start=bk.Uniform([2], [4]),
)
"""


def homing():
    exec(SOURCE, names := {})
    return names["model"]


def guessing(by_state):
    """Name a hidden state that flips a tenth of the time, from readings with a standard deviation of 1."""
    means = np.array([-1.0, 1.0])
    functions = {
        True: lambda state, observation: stats.norm.logpdf(observation, means[state]),
        False: lambda reading: -0.5 * (reading - means) ** 2,
    }
    return bk.DiscreteModel(
        [[0.9, 0.1], [0.1, 0.9]],
        functions[by_state],
        reward={"low": [1, 0], "high": [0, 1]},
        discount=0.5,
        sampler=lambda state, rng: rng.normal(means[state]),
    )


def test_the_return_of_a_regulator_is_that_of_the_closed_form():
    """The action cancels the estimate, so the next state's variance is the filter's plus the motion's."""
    model = bk.Model(
        bk.Motion([[1]], 0.5, control=[[1]]),
        bk.Sensor([[1]], 1.0),
        actions=lambda rng: rng.normal(size=1),
        reward=lambda x, next_state, price: -price * next_state[0] ** 2,
        discount=0.5,
        start=bk.Gaussian([3], 0.5),  # The steady state of the Riccati equation.
    )
    score = bk.evaluate(model, lambda belief: -belief.mean, episodes=400, steps=8, rng=0, price=2)
    assert score.mean == pytest.approx(-2 * 1.0 * (2 - 0.5**7), abs=3 * score.standard_error)
    assert score.standard_error < 0.25


@pytest.mark.parametrize("by_state", [True, False])
def test_qmdp_and_the_planner_take_an_observation_function(by_state):
    model = guessing(by_state)
    right = 0.5 + 0.5 * stats.norm.cdf(1)  # A blind guess, and then one from a single reading.
    score = bk.evaluate(model, bk.qmdp(model), episodes=4000, steps=2, rng=0)
    assert score.mean == pytest.approx(right, abs=3 * score.standard_error)
    planner = bk.Planner(model, simulations=2000, depth=2, value=lambda state: 0, rng=0)
    readings = np.linspace(-8, 8, 1601)
    then = np.maximum(0.26 * stats.norm.pdf(readings, -1), 0.74 * stats.norm.pdf(readings, 1)).sum() * 0.01
    values = [planner.plan([0.2, 0.8]).values[1] for _ in range(10)]
    assert planner.compiled and np.mean(values) == pytest.approx(0.8 + 0.5 * then, abs=0.05)
    with pytest.raises(bk.ModelError, match="needs an observation table"):
        bk.solve(model)


def test_an_executor_gives_the_same_returns():
    model = homing()
    planner, spawn = bk.Planner(model, simulations=100), multiprocessing.get_context("spawn")
    for policy, executor in (planner, ThreadPoolExecutor(2)), (lambda belief: -1, ProcessPoolExecutor(1, spawn)):
        with executor:
            shared = bk.evaluate(model, policy, episodes=4, steps=9, rng=5, executor=executor)
        np.testing.assert_array_equal(shared.returns, bk.evaluate(model, policy, episodes=4, steps=9, rng=5).returns)
        assert shared.mean > 3


def test_an_action_that_the_model_lacks_and_a_lost_filter_are_reported():
    model = homing()
    with pytest.raises(bk.ModelError, match="action: 0.5 is not one of"):
        bk.evaluate(model, lambda belief: 0.5)
    wrong = bk.ParticleFilter(model.replace(motion=bk.Motion(lambda x, action: x - 9 * action)), 200)
    with pytest.warns(bk.LostTrackWarning, match="lost the state in 2 of 2 episodes"):
        bk.evaluate(model, lambda belief: 1, episodes=2, steps=12, rng=0, tracker=wrong)


def test_the_command_plans_for_a_python_model(tmp_path):
    (file := tmp_path / "homing.py").write_text(SOURCE + "planner = bk.Planner(model, simulations=77)")
    result = CliRunner().invoke(app, ["solve", str(file), "--episodes", "3"])
    assert "77 simulations" in result.output and "First action  -1" in result.output and "3 episodes" in result.output
    result = CliRunner().invoke(app, ["solve", str(file), "--simulations", "50", "--episodes", "0"])
    assert "50 simulations" in result.output and "Simulated" not in result.output


@pytest.mark.filterwarnings("ignore:.*(render modes|Box observation space|symmetric and normalized)")
def test_an_environment_follows_the_model_and_an_agent_learns_it():
    pytest.importorskip("torch")
    check_env = pytest.importorskip("gymnasium.utils.env_checker").check_env
    from beliefkit import neural

    model = homing()
    for each in (model, model.replace(actions=lambda rng: rng.uniform(-1, 1))):
        check_env(neural.BeliefObservation(neural.ModelEnv(each)).unwrapped)
    env = neural.BeliefObservation(neural.ModelEnv(model))
    start = env.reset(seed=0)[1]["state"]
    belief, reward, ended, _, info = env.step(0)
    assert info["state"] == pytest.approx(start - 1, abs=0.4) and (reward, ended) == (-1, False)
    assert belief[0] == pytest.approx(info["state"][0], abs=1.2)
    learnt = neural.evaluate(neural.train(model, updates=150, rng=0), model, rng=0)
    planned = bk.evaluate(model, lambda belief: -np.sign(belief.mean[0]), rng=0)
    assert learnt.mean == pytest.approx(planned.mean, abs=0.6)
