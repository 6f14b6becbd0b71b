"""The planner against closed forms, exact solvers, and its promises about time, memory and errors."""

import _thread
import enum
import pickle
import signal
import threading
import time
import tracemalloc
from functools import cache

import numpy as np
import pytest
from scipy import linalg, stats

import beliefkit as bk
from beliefkit.decisions.tree_search import tree

BLIND = bk.Sensor([[0.0]], 1.0)
STILL = bk.Motion([[1.0]])


def tiger(scale=1.0, **changes):
    """One episode: the state is the tiger's door, and whether a door was opened."""
    model = bk.Model(
        bk.Motion(lambda x, action: [x[0], action != "listen"]),
        bk.Sensor.from_sampler(lambda x, rng: x[0] if rng.random() < 0.85 else 1 - x[0]),
        actions=["listen", "0", "1"],
        reward=lambda x, action: scale * (-1 if action == "listen" else -100 if x[0] == int(action) else 10),
        terminal=lambda x: x[1],
        discount=0.95,
        start=doors(0.5),
    )
    return model.replace(**changes)


def doors(chance):
    return bk.Particles([[0, 0], [1, 0]], [1 - chance, chance])


@cache
def tiger_value(chance, depth=25):
    """By dynamic programming over the belief."""
    heard = 0.85 * chance + 0.15 * (1 - chance)
    after = [(heard, 0.85 * chance / heard), (1 - heard, 0.15 * chance / (1 - heard))]
    listen = -1 + 0.95 * sum(p * tiger_value(round(b, 9), depth - 1) for p, b in after) if depth else -20
    return max(listen, 10 - 110 * chance, 10 - 110 * (1 - chance))


def threshold_policy_value():
    """Of opening a door once one side has been heard twice more than the other. Two steps repeat if they disagree."""
    right, wrong = 0.85**2, 0.15**2
    return (-1.95 + 0.95**2 * (10 * right - 100 * wrong)) / (1 - 0.95**2 * (1 - right - wrong))


def corridor(light=10):
    def value(x):
        tens, ones = divmod(abs(x[0]), 10)
        weight = 0.95 ** (tens + min(ones, 11 - ones))
        return 100 * weight - (1 - weight) / 0.05

    model = bk.Model(
        bk.Motion(lambda x, action: [np.clip(x[0] + action, -60, 60), action == 0]),
        bk.Sensor([1, 0], noise_cov=lambda x: (abs(x[0] - light) + 1e-4) ** 2),
        actions=[-10, -1, 0, 1, 10],
        reward=lambda x, action: -1 if action else 100 if x[0] == 0 else -100,
        terminal=lambda x: x[1],
        discount=0.95,
        start=bk.Particles([(position, 0) for position in range(-30, 31)]),
    )
    return model, value


def test_it_listens_until_it_is_sure_and_nears_the_exact_value():
    planner = bk.Planner(tiger(), simulations=40_000, rng=0)
    assert planner.compiled
    assert [planner.action(doors(chance)) for chance in (0.5, 0.85, 0.995, 0.005)] == ["listen", "listen", "0", "1"]
    plan = planner.plan(doors(0.5))
    assert plan.actions == ("listen", "0", "1") and plan.simulations == 40_000
    assert plan.values[0] == pytest.approx(tiger_value(0.5), abs=2.5)  # Of returns that spread by 20.
    assert plan.values[1:] == pytest.approx(-45, abs=15)


@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_the_scale_of_the_rewards_changes_nothing(scale):
    plain, scaled = (bk.Planner(tiger(s), simulations=3000, rng=1).plan(doors(0.85)) for s in (1.0, scale))
    np.testing.assert_array_equal(scaled.visits, plain.visits)
    np.testing.assert_allclose(scaled.values, scale * plain.values)


def test_a_memory_lets_a_rollout_follow_the_belief():
    def remember(x, memory, observation):
        odds = memory / (1 - memory) * (0.85 / 0.15) ** (2 * observation - 1)
        return odds / (1 + odds)

    hooks = {"memory": lambda belief: belief.mean[0], "remember": remember}
    hooks["rollout"] = lambda x, memory: "0" if memory > 0.96 else "1" if memory < 0.04 else "listen"
    planner = bk.Planner(tiger(), simulations=3, rng=0, **hooks)  # One rollout for each action.
    assert planner.compiled
    returns = [planner.plan(doors(0.5)).values[0] for _ in range(2000)]
    assert np.mean(returns) == pytest.approx(threshold_policy_value(), abs=3 * stats.sem(returns))


def test_a_continuous_reading_has_the_worth_that_the_normal_distribution_gives_it():
    """Look for 0.1, or guess the sign of a hidden ±1. The reading's noise is 1."""
    model = bk.Model(
        bk.Motion(lambda x, action: [x[0], action != 0]),
        bk.Sensor([1, 0], 1.0),
        actions=[0, -1, 1],
        reward=lambda x, action: action * x[0] if action else -0.1,
        terminal=lambda x: x[1],
        discount=1,
    )
    planner, start = bk.Planner(model, simulations=4000, depth=2, rng=0), bk.Particles([[-1, 0], [1, 0]])
    plans = [planner.plan(start) for _ in range(30)]
    assert {plan.action for plan in plans} == {0}
    assert np.mean([plan.values[0] for plan in plans]) == pytest.approx(2 * stats.norm.cdf(1) - 1 - 0.1, abs=0.05)


@pytest.mark.parametrize("light", [10, -20])
def test_given_only_the_value_of_a_known_state_it_still_walks_to_the_light(light):
    model, value = corridor(light)
    score = bk.evaluate(model, bk.Planner(model, simulations=1500, value=value), episodes=6, steps=30, rng=0)
    assert score.returns.min() > 10 and score.mean > 40


def test_drawn_actions_close_in_on_the_best():
    model = bk.Model(
        STILL,
        BLIND,
        actions=lambda rng: rng.uniform([-5, -500], [5, 500]),
        reward=lambda x, action: -((action[0] - x[0]) ** 2) - (action[1] / 100 + 2) ** 2,
        discount=0,
    )
    planner = bk.Planner(model, simulations=20_000, rng=0)
    misses = [np.abs(planner.action(bk.Gaussian([1], 0.01)) / [1, 100] - [1, -2]).max() for _ in range(9)]
    assert np.median(misses) < 0.3


def test_a_function_that_draws_few_actions_gives_each_once_and_a_preferred_one_is_tried():
    model = bk.Model(STILL, BLIND, actions=lambda rng: rng.integers(3), reward=lambda x, u: u, discount=0)
    plan = bk.Planner(model, simulations=500, preferred=lambda x: 7, rng=0).plan(bk.Gaussian([0], 1))
    assert sorted(plan.actions) == [0, 1, 2, 7] and plan.action == 7 and type(plan.action) is int


class Move(enum.Enum):
    LEFT, STAY, RIGHT = -1, 0, 1


@pytest.mark.parametrize(
    ("actions", "shift"),
    [
        ([-1, 0, 1], lambda action: action),
        ([(-1, 0), (0, 0), (1, 0)], lambda action: action[0]),
        (np.array([[-1.0], [0.0], [1.0]]), lambda action: action[0]),
        (["left", "stay", "right"], lambda action: {"left": -1, "stay": 0, "right": 1}[action]),
        (Move, lambda action: action.value),
        ([-1, "stay", 1], lambda action: 0 if action == "stay" else action),
    ],
    ids=["numbers", "tuples", "array", "names", "enum", "mixed"],
)
def test_actions_of_any_kind_compile_and_come_back_as_given(actions, shift):
    motion = bk.Motion(lambda x, action: x + shift(action), 1e-6)
    model = bk.Model(motion, BLIND, actions=actions, reward=lambda x, next_state: -abs(next_state[0]), discount=0.5)
    planner = bk.Planner(model, simulations=300, rollout=lambda x: model.actions[1], rng=0)
    assert planner.action(bk.Gaussian([-3], 0.01)) is model.actions[2] and planner.compiled
    tracker = bk.ExtendedKalmanFilter(model)
    run = tracker.run(bk.Gaussian([0], 1), [None] * 3, [model.actions[i] for i in (2, 2, 0)])
    assert run.mean[:, 0].tolist() == [1, 2, 1] and tracker.compiled


@pytest.mark.parametrize(
    "preferred",
    [
        lambda x: [2, 3],
        lambda x: np.array([False, False, True, True]),
        lambda x: np.array([0.0, 0, 1, 1]),
        lambda x: [action for action in range(4) if action > x[0] + 1.5],
        lambda x: {0: False, 2: True, 3: True},
        lambda x: 0 if x[0] == 0 else (2, 3),
        lambda x: [0, 0, 1, 1],
        lambda x: {2, 3},
    ],
    ids=["list", "truths", "weights", "computed list", "mapping", "one or some", "flags", "set"],
)
def test_preferred_actions_come_first_and_yet_a_clearly_better_one_wins(preferred):
    model = bk.Model(STILL, BLIND, actions=range(4), reward=lambda x, action: -action, discount=0.5)
    planner, belief = bk.Planner(model, simulations=4, preferred=preferred, rng=0), bk.Gaussian([0], 1e-4)
    assert planner.plan(belief).visits[:2].sum() == 0 and planner.compiled
    assert planner.with_budget(simulations=500).action(belief) == 0


def test_inputs_and_changed_globals_are_seen_and_every_sensor_is_read():
    weight = [1.0]
    model = bk.Model(
        bk.Motion.from_ode(lambda x, action: [action]),
        {"near": bk.Sensor([[1]], 1, degrees_of_freedom=4), "far": bk.Sensor([[1], [2]], 9)},
        actions=[-1.0, 1.0],
        reward=lambda x, next_state, goal: -weight[0] * abs(next_state[0] - goal),
        discount=0,
    )
    planner, belief = bk.Planner(model, simulations=100, rng=0), bk.Particles([0.0])
    assert planner.plan(belief, dt=2, goal=5).values == pytest.approx([-7, -3])
    assert planner.plan(belief, dt=3, goal=-5).values == pytest.approx([-2, -8])
    weight[0] = -1.0
    assert planner.plan(belief, dt=3, goal=-5).values == pytest.approx([2, 8])
    deeper = bk.Planner(model.replace(discount=0.5), simulations=500, rng=0)
    assert deeper.action(belief, dt=1, goal=-5) == 1 and deeper.compiled


def test_states_that_would_have_ended_the_episode_are_left_out():
    model = bk.Model(STILL, BLIND, actions=[0], reward=lambda x: x[0], terminal=lambda x: x[0] > 5, discount=0)
    assert bk.Planner(model, simulations=99).plan(bk.Particles([1.0, 9.0])).values == [1]


def test_a_discrete_model_is_planned_nearly_as_well_as_by_the_exact_solver():
    either = np.full((2, 2), 0.5)
    model = bk.DiscreteModel(
        {"test": np.eye(2), "ship": either, "scrap": either},
        {"test": [[0.8, 0.2], [0.3, 0.7]], "ship": either, "scrap": either},
        reward={"test": -0.2, "ship": [5, -20], "scrap": [-5, 0]},
        discount=0.9,
    )
    exact, planner = bk.solve(model, seconds=1), bk.Planner(model, simulations=3000, rng=0)
    for belief in ([0.001, 0.999], [0.5, 0.5], [0.7, 0.3], [0.999, 0.001]):
        chosen, tracker = planner.action(belief), bk.DiscreteFilter(model)
        seen = bk.observation_distribution(model, belief, chosen).probs
        then = sum(p * exact.value(tracker.update(belief, reading, chosen)) for reading, p in enumerate(seen))
        regret = exact.value(belief) - bk.expected_reward(model, belief)[chosen] - 0.9 * then
        assert regret < 0.3  # One needless test costs 0.27, and any other mistake more.
    hooked = bk.Planner(model, simulations=50, depth=2, rollout=lambda state: "scrap", value=lambda state: 0.0)
    assert hooked.action([1, 0]) == "ship" and hooked.compiled


def test_a_hook_gives_an_action_of_any_shape_and_never_its_letters():
    def model(actions):
        return bk.Model(STILL, BLIND, actions=actions, reward=lambda x, action: len(action), discount=0.5)

    settings, belief = {"simulations": 2, "depth": 2}, bk.Particles([0.0])
    plan = bk.Planner(model([(-1,), (1, 0)]), rollout=lambda x: (1, 0), **settings).plan(belief)
    assert plan.values == pytest.approx([2, 3])
    with pytest.raises(bk.ModelError, match="'rr' is not one of"):
        bk.Planner(model(["l", "r"]), rollout=lambda x: "rr", **settings).plan(belief)


@pytest.mark.parametrize("names", [["dark", "lit"], [1, 2]])
def test_a_discrete_model_s_memory_gets_each_observation_by_name(names):
    lamp = bk.DiscreteModel(
        {"a": np.eye(2), "b": np.eye(2)}, np.eye(2), observations=names, reward={"a": [1, 0], "b": [0, 1]}, discount=0.5
    )
    hooks = {
        "remember": lambda state, memory, observation: observation == names[1],
        "rollout": lambda state, memory: "b" if memory else "a",
    }
    assert bk.Planner(lamp, simulations=2, depth=2, memory=0.0, **hooks).plan([0, 1]).values == pytest.approx(
        [0.5, 1.5]
    )


def test_it_keeps_listening_while_a_poor_sensor_leaves_it_in_doubt():
    """By dynamic programming, listening at 0.8 is worth 1.0, and opening a door -12."""
    planner = bk.Planner(tiger(sensor=bk.Sensor([1, 0], 1.0)), rng=0)
    assert [planner.action(doors(0.8)) for _ in range(10)].count("listen") >= 9


def test_with_no_hook_it_steers_nearly_as_well_as_the_linear_quadratic_regulator():
    A, B = np.array([[1, 0.5], [0, 1]]), np.array([0.125, 0.5])
    P = linalg.solve_discrete_are(A * 0.95**0.5, B[:, None] * 0.95**0.5, np.eye(2), 0.1)
    gain = 0.95 * B @ P @ A / (0.1 + 0.95 * B @ P @ B)
    model = bk.Model(
        bk.Motion(lambda x, action: A @ x + B * action, 0.01),
        bk.Sensor([1, 0], 0.05),
        actions=lambda rng: rng.uniform(-3, 3),
        reward=lambda x, action: -(x @ x + 0.1 * action**2),
        discount=0.95,
        start=bk.Gaussian([3, 0], 0.1),
    )
    policies = bk.Planner(model, simulations=2000), lambda belief: np.clip(-gain @ belief.mean, -3, 3)
    planned, best = (bk.evaluate(model, policy, episodes=4, steps=15, rng=0).mean for policy in policies)
    assert planned > 1.25 * best


def test_with_no_hook_it_still_sees_a_distant_prize_past_a_near_one():
    model = bk.Model(
        bk.Motion(lambda x, action: x + action),
        bk.Sensor(1, 0.01),
        actions=[-1, 1],
        reward=lambda x, next_state: 100 if next_state[0] == 30 else 5 if next_state[0] == -2 else -0.1,
        terminal=lambda x: not -2 < x[0] < 30,
        discount=0.95,
    )
    assert bk.Planner(model, simulations=1000, rng=0).action(bk.Particles([0.0])) == 1


def test_a_constant_added_to_the_rewards_changes_no_drawn_action():
    def actions(shift):
        model = bk.Model(
            bk.Motion(lambda x, action: x + action, 0.1),
            bk.Sensor(1, 0.1),
            actions=lambda rng: rng.uniform(-3, 3),
            reward=lambda x, action: shift - x[0] ** 2 - action**2,
            discount=0.9,
        )
        planner = bk.Planner(model, simulations=400, rng=0)
        return [planner.action(bk.Gaussian(3, 0.1)) for _ in range(5)]

    assert actions(1e4) == actions(0.0)


def test_noise_that_follows_the_time_step_compiles():
    motion, sensor = bk.Motion.constant_velocity(1, 1.0), bk.Sensor([1, 0], 0.1)
    model = bk.Model(motion, sensor, actions=[-1, 1], reward=lambda x, action: action * x[0], discount=0.5)
    planner = bk.Planner(model, simulations=100, rng=0)
    assert planner.action(bk.Gaussian([5, 0], 0.01), dt=0.1) == 1 and planner.compiled


def test_readings_that_never_repeat_and_have_no_likelihood_are_warned_of():
    model = tiger(sensor=bk.Sensor.from_sampler(lambda x, rng: rng.random()))
    with pytest.warns(RuntimeWarning, match="none repeats"):
        bk.Planner(model, simulations=1000, value=lambda x: 10.0).plan(model.start)


@pytest.mark.filterwarnings("error")
def test_an_episode_that_goes_on_tells_the_belief_so():
    boxes = bk.Model(
        bk.Motion(lambda x, action: [x[0], x[0] == action]),
        bk.Sensor.from_sampler(lambda x, rng: rng.random() < 0.5),
        actions=range(3),
        reward=lambda x, action: 10 if x[0] == action else -1,
        terminal=lambda x: x[1],
        discount=1,
        start=bk.Particles([[0, 0], [1, 0], [2, 0]], [0.5, 0.3, 0.2]),
    )

    def likeliest(belief):
        return int(np.bincount(belief.states[:, 0].astype(int), belief.weights).argmax())

    assert set(bk.evaluate(boxes, likeliest, episodes=20, steps=9, rng=0).returns) == {10, 9, 8}
    after = bk.ParticleFilter(boxes, rng=0).predict(boxes.start, 0)
    assert bk.Planner(boxes, simulations=9).continuing(after).mean == pytest.approx([1.4, 0])


@pytest.mark.filterwarnings("error")
def test_a_few_listed_states_are_not_taken_for_a_depleted_cloud():
    score = bk.evaluate(tiger(), lambda belief: "listen", episodes=2, steps=8, rng=0)
    assert score.mean == pytest.approx(-(1 - 0.95**8) / 0.05)


def test_a_seed_gives_one_series_of_plans_wherever_it_runs():
    model, value = corridor()
    planners = [bk.Planner(model, simulations=1001, value=value, rng=3) for _ in range(2)]
    planners.append(pickle.loads(pickle.dumps(planners[0])))
    first, *others = ([each.plan(model.start).values.tolist() for _ in range(2)] for each in planners)
    assert others == [first, first] and first[0] != first[1]


def test_the_clock_ends_a_search_and_so_does_ctrl_c(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    planner = bk.Planner(tiger(), seconds=0.05, simulations=10**10, rng=0)
    assert 0 < planner.plan(doors(0.5)).simulations < 10**7
    threading.Timer(0.05, _thread.interrupt_main).start()
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        planner.with_budget(seconds=60).action(doors(0.5))
    assert time.monotonic() - began < 20


def test_a_full_tree_stops_growing_and_still_chooses_well(monkeypatch):
    planner = bk.Planner(tiger(), simulations=50_000, rng=0)
    monkeypatch.setattr(tree, "MOST_BYTES", 20_000)
    tracemalloc.start()
    plan = planner.plan(doors(0.5))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert plan.action == "listen" and plan.simulations == 50_000 and peak < 2e6


def test_functions_that_do_not_compile_still_plan():
    def reward(x, action):
        return float(np.fft.fft([-1 if action == "listen" else -100 if x[0] == int(action) else 10, x[0]]).real.mean())

    with pytest.warns(bk.CompileWarning, match="reward"):
        planner = bk.Planner(tiger(reward=reward), simulations=200, depth=5, rng=0)
    assert not planner.compiled
    assert [planner.action(doors(chance)) for chance in (0.5, 1)] == ["listen", "0"]


def test_too_small_a_budget_says_so():
    with pytest.warns(RuntimeWarning, match="guess"):
        bk.Planner(tiger(), simulations=2).action(doors(0.5))


def deep(x):
    if x[0] > 6:
        raise KeyError("off the map")
    return 0.0


@pytest.mark.parametrize(
    ("changes", "hooks", "message"),
    [
        ({"reward": deep}, {}, r"reward: deep raised KeyError.*at the state \[7"),
        ({"reward": lambda x: np.log(7 - x[0])}, {}, r"reward: <lambda> gave -inf"),
        ({"reward": lambda x: [1, 2]}, {}, r"reward: .* expected one number"),
        ({"terminal": deep}, {}, "terminal: deep raised KeyError"),
        ({"terminal": lambda x, action: action}, {}, "terminal: is a function of the state alone"),
        ({}, {"value": deep}, "value: deep raised KeyError"),
        ({}, {"rollout": lambda x: 1 if x[0] < 5 else 9}, "rollout: .* not one of the model's actions"),
        ({}, {"rollout": lambda x: None}, "rollout: .* not one of the model's actions"),
        ({}, {"preferred": lambda x, memory: [1]}, "memory: preferred needs one"),
        ({"discount": None}, {}, "discount: planning needs"),
        ({"actions": ()}, {}, "actions: planning needs"),
        ({"actions": lambda rng: "up"}, {}, "actions: a function must draw numbers"),
        ({"sensor": bk.Sensor.from_log_likelihood(lambda x, observation: 0.0)}, {}, "sampler: "),
        ({}, {"seconds": -1}, "seconds: "),
    ],
)
def test_a_fault_is_named(changes, hooks, message):
    model = bk.Model(bk.Motion(lambda x, action: x + action), BLIND, actions=[1], reward=lambda x: 1, discount=0.9)
    with pytest.raises(bk.ModelError, match=message):
        bk.Planner(model.replace(**changes), simulations=500, rng=0, **hooks).action(bk.Particles([0.0]))
