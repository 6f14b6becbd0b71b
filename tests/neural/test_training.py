import gymnasium
import numpy as np
import pytest
import torch

import beliefkit as bk
from beliefkit.cli import main
from beliefkit.neural import DRQN, BeliefObservation, ModelEnv, ModelVectorEnv, Trainer, evaluate, probe, train
from beliefkit.neural.selection import keep_best, lack_of_skill

SMALL = {"hidden": 8, "environments": 4, "batch": 8}


class Steady(gymnasium.Env):
    """Pays the same at every step, and ends after three."""

    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(1, start=4)

    def __init__(self, terminates=False, reward=1.0):
        self.terminates, self.reward = terminates, reward

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return 0, {}

    def step(self, action):
        assert action == 4
        self.age += 1
        return 0, self.reward, self.age == 3 and self.terminates, self.age == 3 and not self.terminates, {}


class Target(gymnasium.Env):
    """Shows one of two cells of a grid whose corner is (1, -1), and pays for naming it."""

    observation_space, action_space = (
        gymnasium.spaces.Discrete(2),
        gymnasium.spaces.MultiDiscrete([2, 3], start=[1, -1]),
    )
    cells = [[1, 1], [2, -1]]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = int(self.np_random.integers(2))
        return self.shown, {}

    def step(self, action):
        assert action in self.action_space
        return 0, float(action.tolist() == self.cells[self.shown]), True, False, {}


def weights(agent):
    return torch.cat([weight.detach().ravel() for weight in agent.parameters()])


def always(action):
    agent = DRQN(gymnasium.spaces.Discrete(3), 3, rng=0)
    agent.head.bias.data[1 + action] = 100
    return agent


@pytest.mark.filterwarnings("error")
def test_it_learns_to_remember_a_cue(corridor):
    agent = train(corridor, updates=400, rng=0)
    assert evaluate(agent, corridor, rng=0).mean == pytest.approx(0.9**3)
    assert probe(agent, corridor, rng=0).trained > 0.98


class Echo(gymnasium.vector.VectorEnv):
    """Pays 1 for naming the symbol shown two steps ago, and charges 1 otherwise. An episode has 50 steps."""

    num_envs = 32
    single_observation_space = single_action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown, self.age = self.np_random.integers(4, size=(51, self.num_envs)), 0
        return self.shown[0], {}

    def step(self, actions):
        never = np.zeros(self.num_envs, bool)
        if self.age == 50:
            return self.reset()[0], np.zeros(self.num_envs), never, never, {}
        rewards = np.where(actions == self.shown[self.age - 2], 1.0, -1.0) * (self.age >= 2)
        self.age += 1
        return self.shown[self.age], rewards, never | (self.age == 50), never, {}


def test_one_step_of_reward_is_not_lost_in_a_long_return():
    assert evaluate(train(Echo(), updates=700, rng=0), Echo(), 32, rng=1).mean > 0.95 * 48


def test_it_learns_multidiscrete_actions_across_a_checkpoint(tmp_path):
    Trainer(Target(), updates=150, learning_rate=0.02, rng=0, **SMALL).advance(20, tmp_path / "run.npz")
    agent = Trainer.load(tmp_path / "run.npz", Target()).advance()
    assert agent.act([0, 1])[0].tolist() == Target.cells and evaluate(agent, Target(), 8).mean == 1


@pytest.mark.parametrize(("terminates", "expected"), [(True, [1.75, 1.5, 1]), (False, [2, 2, 2])])
def test_values_bootstrap_through_truncation_but_not_termination(terminates, expected):
    agent = train(Steady(terminates), updates=500, discount=0.5, learning_rate=0.01, rng=0, **SMALL)
    values, _ = agent(agent.encode([[0, 0, 0]]), torch.tensor([[-1, 0, 0]]))
    np.testing.assert_allclose(values.detach().ravel(), expected, atol=0.1)


@pytest.mark.parametrize("factor", [2.0**-30, 2.0**30])
def test_the_units_of_reward_do_not_matter(tiger, factor):
    scaled = tiger.replace(reward=dict(zip(tiger.actions, factor * tiger.rewards, strict=True)))
    one, other = (train(model, updates=30, rng=0, **SMALL) for model in (tiger, scaled))
    torch.testing.assert_close(weights(one), weights(other))
    assert other.scale.item() == pytest.approx(factor * one.scale.item())


def test_a_seed_fixes_the_agent_and_global_state_is_untouched(tiger):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    one, same, other = (weights(train(tiger, updates=10, rng=seed, **SMALL)) for seed in (1, 1, 2))
    assert torch.equal(one, same) and not torch.equal(one, other)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()


@pytest.mark.parametrize("done", [0, 25])
def test_a_checkpoint_holds_the_whole_run_and_resumes(tiger, tmp_path, done):
    first, second = tmp_path / "first.npz", tmp_path / "second.npz"
    trainer = Trainer(tiger, updates=40, rng=0, **SMALL)
    trainer.advance(done, checkpoint=first)
    resumed = Trainer.load(first, tiger)
    resumed.save(second)
    with np.load(first) as one, np.load(second) as other:
        np.testing.assert_equal(dict(one) | {"header": 0}, dict(other) | {"header": 0})
    assert (resumed.updates, resumed.settings) == (done, trainer.settings)
    assert torch.equal(weights(DRQN.load(first)), weights(trainer.agent))
    assert not torch.equal(weights(resumed.advance()), weights(trainer.agent)) and resumed.updates == 40
    with pytest.raises(bk.ModelError, match="made for another"):
        Trainer.load(first, Steady())


def test_an_interrupted_run_leaves_its_checkpoint(tmp_path):
    class Interrupted(ModelVectorEnv):
        def step(self, actions):
            if trainer.updates == 5:
                raise KeyboardInterrupt
            return super().step(actions)

    model = bk.DiscreteModel(np.eye(2), np.eye(2), reward=[1, 2])
    trainer = Trainer(Interrupted(model, 4), **SMALL)
    with pytest.raises(KeyboardInterrupt):
        trainer.advance(checkpoint=tmp_path / "run.npz")
    assert Trainer.load(tmp_path / "run.npz", model).updates == 5


def test_clearly_better_earlier_weights_replace_the_last(tiger):
    for last, earlier in ((1, 0), (0, 1)):
        agent, arrays = always(last), {name: value.numpy() for name, value in always(earlier).state_dict().items()}
        keep_best(agent, [arrays], ModelVectorEnv(tiger, 16), 0.95, 20, 0)
        assert agent.act(2)[0] == 0


def test_scores_match_closed_forms(tiger):
    assert evaluate(always(1), tiger, 10).mean == pytest.approx(-45 / 0.05, rel=1e-3)
    paid = evaluate(always(1), ModelVectorEnv(tiger, 300, steps=2), 1000, rng=0)
    assert paid.mean == pytest.approx(-45 * 1.95, abs=4 * paid.standard_error)
    assert paid.standard_error == pytest.approx(55 * np.hypot(1, 0.95) / 1000**0.5, rel=0.1)


def test_the_probe_finds_little_in_an_agent_without_memory(tiger):
    agent = DRQN(gymnasium.spaces.Discrete(3), 3, recurrent=False, rng=0)
    agent.head.bias.data[1] = 100
    assert 0.3 < probe(agent, tiger, rng=0).trained < 0.8 < probe(always(0), tiger, rng=0).trained


def test_any_way_of_naming_a_task_trains(tiger):
    def beliefs():
        return BeliefObservation(ModelEnv(tiger))

    for task in ("CartPole-v1", "Blackjack-v1", gymnasium.make("CartPole-v1"), beliefs):
        agent = train(task, updates=3, rng=0, **SMALL)
        assert evaluate(agent, task, 2, steps=5).returns.shape == (2,)
    assert evaluate(agent, tiger, 2, steps=1).mean in (-1, -45)


def test_a_task_that_never_pays_is_reported():
    with pytest.warns(UserWarning, match="no reward"):
        train(Steady(reward=0.0), updates=3, **SMALL)


def test_an_agent_no_better_than_random_play_is_reported(tiger):
    with pytest.warns(UserWarning, match="not clearly better than random play"):
        train(Echo(), updates=20, discount=0.5, recurrent=False, rng=0, **SMALL)
    assert lack_of_skill(always(0), ModelVectorEnv(tiger, 16), 0.95, 20, 0) is None
    assert "random play" in lack_of_skill(always(1), ModelVectorEnv(tiger, 16), 0.95, 20, 0)


@pytest.mark.portability
@pytest.mark.parametrize(
    ("task", "keywords", "name"),
    [
        ("Pendulum-v1", {}, "Discrete or MultiDiscrete actions"),
        ("Nowhere-v0", {}, "task"),
        (3, {}, "task"),
        (Steady(reward=np.nan), {}, "reward"),
        (Steady(), {"hidden": 10**6}, "hidden"),
        (Steady(), {"burn_in": 64}, "burn_in"),
        (Steady(), {"discount": 1.5}, "discount"),
        (Steady(), {"gamma": 0.9}, "gamma"),
        (Steady(), {"device": "abacus"}, "device"),
        (gymnasium.vector.SyncVectorEnv([Steady], autoreset_mode="SameStep"), {}, "NEXT_STEP"),
    ],
)
def test_bad_input_is_named(task, keywords, name):
    with pytest.raises(bk.ModelError, match=name):
        train(task, updates=2, environments=2, **keywords)


def test_the_command_trains_resumes_and_scores(corridor, tmp_path, capsys, monkeypatch):
    def run(line):
        with pytest.raises(SystemExit) as exit:
            main(["train", *line.split()])
        return exit.value.code, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    bk.write_pomdp(corridor, "corridor.pomdp")
    assert run("corridor.pomdp --updates 5 --checkpoint run.npz --episodes 0")[0] == 0
    assert "--resume" in run("corridor.pomdp --checkpoint run.npz")[1]
    code, text = run("corridor.pomdp --updates 8 --checkpoint run.npz --resume -o agent.npz")
    assert code == 0 and "3 updates" in text and "untrained" in text
    assert run("corridor.pomdp --agent agent.npz") == (0, text.split("\n", 1)[1])
    assert "needs a checkpoint" in run("corridor.pomdp --checkpoint agent.npz --resume")[1]
