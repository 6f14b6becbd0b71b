"""The DRQN with its default settings. Each part runs by itself.

python benchmarks/drqn.py table       tiger, T-maze and cheese on three seeds, with the probe
python benchmarks/drqn.py cartpole    CartPole without velocities on three seeds
python benchmarks/drqn.py popgym      POPGym's easy tasks, or those in --models; needs popgym
python benchmarks/drqn.py agents      exact belief, QMDP, DRQN and an agent without memory
python benchmarks/drqn.py race        time to 95% of the optimum, beside sb3-contrib's RecurrentPPO
python benchmarks/drqn.py speed --device cuda    updates a second; needs no model files and no peer
"""

import argparse
import os
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium.vector.utils import batch_space

import beliefkit as bk
from beliefkit.decisions.episodes import Episodes
from beliefkit.decisions.evaluation import default_steps
from beliefkit.neural import DRQN, ModelVectorEnv, Trainer, evaluate, probe, train

MODELS = Path(os.environ.get("BELIEFKIT_DATA", Path(__file__).parents[2] / "shared")) / "data/general/pomdp"
# The optimal value, by SARSOP, and the least that the DRQN should reach.
TARGETS = {"tiger.95": (19.37, 18.9), "tmaze5": (1.9132, 1.90), "cheese.95": (3.486, 3.44)}
COMPARED = [*TARGETS, "paint.95", "4x3.95", "hallway", "heavenhell_3"]
POPGYM = ["RepeatFirst", "RepeatPrevious", "CountRecall"]  # The defaults were chosen on these, and not on the rest.
POPGYM += ["NoisyPositionOnlyCartPole", "HigherLower", "MineSweeper", "MultiarmedBandit", "Battleship"]
POPGYM += ["Autoencode", "Concentration"]
SCORING_SEED = 1000


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    row(*cells)
    row(*["---"] * len(cells))


def shown(score):
    return f"{score.mean:.4g} ± {score.standard_error:.1g}" if score.standard_error > 1e-9 else f"{score.mean:.5g}"


def model_named(name):
    return bk.read_pomdp(MODELS / f"{name}.pomdp")


def table(options):
    heading("Model", "Optimum", "Wanted", "Seed", "Return", "Probe R²", "Untrained R²")
    for name, (optimum, wanted) in TARGETS.items():
        model = model_named(name)
        for seed in options.seeds:
            agent = train(model, rng=seed, **options.settings)
            score, held = evaluate(agent, model, options.episodes, rng=SCORING_SEED), probe(agent, model, rng=seed)
            row(name, optimum, wanted, seed, shown(score), f"{held.trained:.3f}", f"{held.untrained:.3f}")


def cartpole_without_velocities(count):
    positions = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    return gymnasium.wrappers.vector.TransformObservation(
        gymnasium.make_vec("CartPole-v1", count), lambda seen: seen[:, ::2], batch_space(positions, count), positions
    )


def cartpole(options):
    heading("Agent", "Seed", "Steps balanced, of 500")
    for recurrent, seed in [*((True, seed) for seed in options.seeds), (False, options.seeds[0])]:
        agent = train(cartpole_without_velocities(64), recurrent=recurrent, rng=seed, **options.settings)
        score = evaluate(agent, cartpole_without_velocities(256), rng=SCORING_SEED)
        row("DRQN" if recurrent else "No memory", seed, shown(score))


def popgym(options):
    heading("Task", "Seed", "Return", "Random play", "CPU seconds", "Warned")
    for name in options.models or [f"{name}Easy" for name in POPGYM[: 1 if options.quick else None]]:
        task = f"popgym:popgym-{name}-v0"
        baseline = f"{random_return(task):.2f}"
        for seed in options.seeds:
            with warnings.catch_warnings(record=True) as said:
                began = time.process_time()
                agent = train(task, rng=seed, **options.settings)
                seconds = time.process_time() - began
            warned = "yes" if any("random play" in str(warning.message) for warning in said) else "no"
            row(name, seed, shown(evaluate(agent, task, rng=SCORING_SEED)), baseline, f"{seconds:.0f}", warned)


def random_return(task, episodes=256):
    env, total = gymnasium.make(task), 0.0
    env.action_space.seed(SCORING_SEED)
    for episode in range(episodes):
        env.reset(seed=episode)
        ended = [False]
        while not any(ended):
            _, reward, *ended, _ = env.step(env.action_space.sample())
            total += reward
    return total / episodes


def agents(options):
    heading("Model", "States", "Exact belief, `solve`", "Exact belief, QMDP", "DRQN", "No memory")
    for name in options.models or (COMPARED[:1] if options.quick else COMPARED):
        model, scoring = model_named(name), {"episodes": options.episodes // 4, "rng": SCORING_SEED}
        scores = [bk.evaluate(model, policy, **scoring) for policy in (bk.solve(model, seconds=5), bk.qmdp(model))]
        for recurrent in (True, False):
            agent = train(model, recurrent=recurrent, rng=options.seeds[0], **options.settings)
            scores.append(evaluate(agent, model, **scoring))
        row(name, len(model.states), *map(shown, scores))


def ours(model, name, seed):
    """Yield a function from observations and memory to actions and memory, after each little piece of training."""
    trainer = Trainer(model, rng=seed)
    while trainer.updates < trainer.settings.updates:
        yield trainer.advance(20).act


def recurrent_ppo(model, name, seed):
    """As `ours`, for the peer. It gets the same vectorised simulator and LSTM width, and settings for each model."""
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    tiger = name == "tiger.95"
    world = ModelVectorEnv(model).world

    class Copies(DummyVecEnv):
        """Stable-Baselines restarts an episode in the step that ends it."""

        def reset(self):
            self.rng, self.ages = np.random.default_rng(seed), np.zeros(self.num_envs, int)
            self.states = model.start.sample_indices(self.num_envs, self.rng)
            return np.full(self.num_envs, world.blank)

        def step_wait(self):
            self.states, seen, rewards, final = world.step(self.states, self.actions, self.rng)
            self.ages += 1
            done, infos = final | (self.ages >= 30), [{} for _ in seen]
            for copy in np.flatnonzero(done):
                infos[copy] = {"terminal_observation": seen[copy], "TimeLimit.truncated": not final[copy]}
            self.states[done] = model.start.sample_indices(done.sum(), self.rng)
            seen[done], self.ages[done] = world.blank, 0
            return seen, rewards * (0.1 if tiger else 1), done, infos

    settings = {"n_steps": 30, "batch_size": 960, "n_epochs": 4, "learning_rate": 1e-2, "ent_coef": 0.15}
    settings |= {"gae_lambda": 0.3, "normalize_advantage": False, "n_epochs": 8, "ent_coef": 0.05} if tiger else {}
    network = {"lstm_hidden_size": 32, "net_arch": [32]}
    copies = Copies([lambda: gymnasium.make("beliefkit/Model-v0", model=model).unwrapped] * 32)
    peer = RecurrentPPO("MlpLstmPolicy", copies, gamma=model.discount, policy_kwargs=network, seed=seed, **settings)
    while True:
        peer.learn(1, reset_num_timesteps=False)
        yield lambda seen, memory: peer.predict(seen, memory, deterministic=True)


def value_of(act, model):
    """One yardstick for both sides: the discounted reward that the exact belief expects, over 400 episodes."""
    episodes = Episodes(bk.DiscreteFilter(model), 400, SCORING_SEED)
    seen, memory, total = np.full(400, len(model.observations)), None, 0.0
    for step in range(default_steps(model.discount)):
        actions, memory = act(seen, memory)
        total += model.discount**step * (episodes.probs * model.rewards[actions]).sum(1).mean()
        seen = episodes.step(actions)
    return total


def seconds_to_reach(goal, learner, model, limit):
    """Processor time spent training until the greedy policy first scores `goal`. Scoring stops the clock."""
    spent, next_look, began = 0.0, 0.2, time.process_time()
    for act in learner:
        spent += time.process_time() - began
        if spent >= min(next_look, limit):
            if value_of(act, model) >= goal:
                return spent
            if spent >= limit:
                break
            next_look = 1.15 * spent
        began = time.process_time()
    return float("inf")


def race(options):
    def listed(times):
        return ", ".join(f"{seconds:.1f}" if seconds < np.inf else f"over {options.limit:g}" for seconds in times)

    heading("Model", "DRQN, s", "RecurrentPPO, s", "Ratio of medians")
    for name in options.models or TARGETS:
        model, times = model_named(name), []
        for side in (ours, recurrent_ppo):
            value_of(next(side(model, name, 0)), model)  # Imports and compiling are not part of the race.
            goal = 0.95 * TARGETS[name][0]
            times.append([seconds_to_reach(goal, side(model, name, s), model, options.limit) for s in options.seeds])
        own, peer = map(statistics.median, times)
        ratio = f"{peer / own:.1f}×" if peer < np.inf else f"over {options.limit / own:.1f}×"
        row(name, *map(listed, times), ratio if own < np.inf else "not reached")


def speed(options):
    same, even = np.eye(2), np.full((2, 2), 0.5)
    tiger = bk.DiscreteModel(
        {"listen": same, "left": even, "right": even},
        {"listen": [[0.85, 0.15], [0.15, 0.85]], "left": even, "right": even},
        reward={"listen": -1, "left": [-100, 10], "right": [10, -100]},
        discount=0.95,
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "run.npz"
        Trainer(tiger, updates=200 if options.quick else 3000, rng=0, device=options.device).advance(100, path)
        agent = Trainer.load(path, tiger, device=options.device).advance(checkpoint=path)
        copy = DRQN.load(path)
    seen = np.random.default_rng(0).integers(2, size=(8, 20))
    here, there = (network(network.encode(seen))[0].numpy(force=True) for network in (copy, agent))
    np.testing.assert_allclose(there, here, atol=0.02 * np.abs(here).max())  # GPUs multiply in TF32.
    print(f"Tiger, trained and resumed on {options.device}: {shown(evaluate(agent, tiger, rng=SCORING_SEED))}\n")

    devices = list(dict.fromkeys(["cpu", options.device]))
    heading("LSTM", "Batch", *(f"Updates a second, {device}" for device in devices))
    for hidden, batch in [(32, 32), (128, 128), (512, 256)][: 1 if options.quick else None]:
        rates = []
        for device in devices:
            trainer = Trainer(tiger, hidden=hidden, batch=batch, updates=10**6, rng=0, device=device)
            trainer.advance(5)
            began = time.perf_counter()
            while time.perf_counter() < began + (1 if options.quick else 4):
                trainer.advance(5).scale.item()  # Reading a number waits for the device.
            rates.append(f"{(trainer.updates - 5) / (time.perf_counter() - began):,.1f}")
        row(hidden, batch, *rates)


def main():
    parts = {part.__name__: part for part in (table, cartpole, popgym, agents, race, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts, nargs="?", default="speed")
    parser.add_argument("--quick", action="store_true", help="one seed and short runs, to check that it works")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--models", nargs="+", help="for popgym, agents and race")
    parser.add_argument("--limit", type=float, default=25, help="seconds for each run of the race")
    parser.add_argument("--device", default="cpu", help="for speed")
    options = parser.parse_args()
    options.settings, options.episodes = {}, 8000
    if options.quick:
        options.seeds, options.limit, options.settings, options.episodes = options.seeds[:1], 2, {"updates": 500}, 400
    if options.part != "speed":
        torch.set_num_threads(1)
    parts[options.part](options)


if __name__ == "__main__":
    main()
