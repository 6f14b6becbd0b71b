import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import beliefkit as bk
from beliefkit.neural import DRQN

NESTED = spaces.Dict(
    camera=spaces.Box(-1, 1, (2, 3)),
    rest=spaces.Tuple(
        [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 4], start=[1, 0]), spaces.MultiBinary(2)]
    ),
    seed=0,
)


@pytest.mark.parametrize("recurrent", [True, False])
def test_one_step_at_a_time_equals_the_whole_sequence(recurrent):
    agent, seen = DRQN(4, 3, recurrent=recurrent, rng=0), 3 * np.random.default_rng(0).normal(size=(5, 12, 4))
    memory, actions = None, [np.full(5, -1)]
    for step in range(12):
        action, memory = agent.act(seen[:, step], memory)
        actions.append(action)
    taken = torch.tensor(np.array(actions).T)
    values, state = agent(agent.encode(seen), taken[:, :-1])
    assert values.shape == (5, 12, 3) and (values.argmax(-1) == taken[:, 1:]).all()
    torch.testing.assert_close(state, memory.state)


def test_only_the_recurrent_network_remembers():
    seen = torch.zeros(2, 3, 1)
    seen[0, 0] = 1
    for recurrent in (True, False):
        last = DRQN(1, 2, recurrent=recurrent, rng=0)(seen)[0][:, -1]
        assert bool((last[0] - last[1]).abs().max() > 1e-5) == recurrent


def test_rescaling_changes_no_value():
    agent, seen = DRQN(2, 3, rng=0), torch.ones(1, 4, 2)
    before = agent(seen)[0]
    agent.rescale(7.0, 30.0)
    torch.testing.assert_close(agent(seen)[0], before)


def test_observations_are_encoded_as_gymnasium_flattens_them():
    agent, batch = DRQN(NESTED, 2), gymnasium.vector.utils.batch_space(NESTED, 4).sample()
    singles = list(gymnasium.vector.utils.iterate(gymnasium.vector.utils.batch_space(NESTED, 4), batch))
    np.testing.assert_allclose(agent.encode(batch), [spaces.flatten(NESTED, single) for single in singles])


@pytest.mark.portability
def test_a_saved_agent_acts_the_same(tmp_path):
    agent, seen = DRQN(NESTED, spaces.Discrete(3, start=5), hidden=8, rng=0), NESTED.sample()
    agent.save(tmp_path / "agent")
    (action, memory), (same, again) = agent.act(seen), DRQN.load(tmp_path / "agent").act(seen)
    assert action == same and action in (5, 6, 7) and torch.equal(memory.state, again.state)


@pytest.mark.portability
@pytest.mark.parametrize(
    "space",
    [
        spaces.MultiDiscrete([3]),
        spaces.MultiDiscrete([2, 3], start=[-1, 5]),
        spaces.MultiDiscrete([[2, 1], [3, 2]], np.int8),
        spaces.MultiDiscrete([1] * 100 + [2]),
    ],
)
def test_each_combination_of_a_multidiscrete_space_is_one_action(space, tmp_path):
    DRQN(2, space, rng=0).save(tmp_path / "agent")
    agent = DRQN.load(tmp_path / "agent")
    assert all(action in space for action in agent.choices)
    assert len(np.unique(agent.choices, axis=0)) == agent.actions == space.nvec.prod()
    action, _ = agent.act([0, 1])
    assert action in space and agent.act(np.zeros((5, 2)))[0] in gymnasium.vector.utils.batch_space(space, 5)
    action += 100
    assert agent.act([0, 1])[0] in space
    with pytest.raises(bk.ModelError, match="made for another"):
        agent.check_fits(2, spaces.Discrete(agent.actions))


def test_too_many_combinations_are_refused():
    with pytest.raises(bk.ModelError, match="action_space: its number of combinations"):
        DRQN(2, spaces.MultiDiscrete([2] * 64))


def test_loading_runs_no_code_and_names_a_damaged_file(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    path = tmp_path / "agent.npz"
    DRQN(2, 2).save(path)
    whole = path.read_bytes()
    np.savez(path, header=np.array(Trap(), object))
    for content in (path.read_bytes(), pickle.dumps(Trap()), b"", whole[:-40], whole[:400] + bytes(99) + whole[499:]):
        path.write_bytes(content)
        with pytest.raises(bk.FormatError, match="agent.npz"):
            DRQN.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("space", "observation"),
    [(3, [1, 2]), (3, [1, 2, np.nan]), (3, "abc"), (spaces.Discrete(3), 3), (spaces.Discrete(3), 0.5), (NESTED, {})],
)
def test_an_observation_outside_the_space_is_refused(space, observation):
    with pytest.raises(bk.ModelError, match="observation"):
        DRQN(space, 2).act(observation)


def test_without_the_extra_a_message_says_what_to_install():
    script = "import sys; sys.modules['gymnasium'] = None; import beliefkit.neural"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install torch gymnasium" in result.stderr
