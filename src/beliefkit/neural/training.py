"""A training run: its schedule and its checkpoints."""

import time
import warnings
from copy import deepcopy
from dataclasses import asdict, fields, replace
from typing import Any, Self

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.decisions.evaluation import default_steps
from beliefkit.errors import ModelError
from beliefkit.neural import archive
from beliefkit.neural.acting import Actor
from beliefkit.neural.interrupts import uninterrupted
from beliefkit.neural.learner import Learner
from beliefkit.neural.network import DRQN, checked_device, suitable_threads
from beliefkit.neural.replay import Replay
from beliefkit.neural.selection import keep_best, lack_of_skill
from beliefkit.neural.settings import Settings
from beliefkit.neural.tasks import borrowed, discount_of, vectorised
from beliefkit.progress import progress

_WARM_UP_STEPS = 64
_CHECKPOINT_SECONDS = 30


class Trainer:
    """Trains `agent` on `task`, a part at a time. The arguments are those of `train`.

    `updates` counts the updates done so far.
    """

    def __init__(self, task: Any, *, rng: Any = None, device: Any = "cpu", **settings: Any) -> None:
        chosen, device, self._rng = _settings(settings), checked_device(device), checks.generator(rng)
        self.copies = copies = vectorised(task, chosen.environments)
        discount = discount_of(copies, 0.99) if chosen.discount is None else chosen.discount
        if discount == 1 and chosen.discount is None:
            raise ModelError("discount: the task's is 1, so its values may have no bound. Give one, such as 0.95")
        self.settings = replace(chosen, discount=discount, environments=copies.num_envs)
        spaces = copies.single_observation_space, copies.single_action_space
        self.agent = DRQN(*spaces, chosen.hidden, chosen.recurrent, self._rng, reward_head=True).to(device)
        self.updates = 0
        self._exploration = chosen.exploration ** np.linspace(1, 0.2, copies.num_envs)
        self._learner = Learner(self.agent, discount)
        burn_in = chosen.sequence // 2 if chosen.burn_in is None else chosen.burn_in
        self._replay = Replay(copies.num_envs, self.agent.features, chosen.hidden, chosen.sequence, burn_in)
        self._actor: Actor | None = None
        self._earlier: dict[str, archive.Arrays] = {}
        self._selection_due = False

    def advance(self, updates: int | None = None, checkpoint: archive.Path | None = None) -> DRQN:
        """Do `updates` more, or all that remain, and give the agent.

        `checkpoint` is written at the start, every 30 seconds, at the end and on Ctrl-C, which waits for a gradient
        step or a write to finish, but not for the task.
        """
        total = self.settings.updates
        stop = total if updates is None else min(total, self.updates + checks.whole("updates", updates))
        saved, warning = -float("inf"), None
        try:
            with progress("Training", total) as report, suitable_threads(self.agent):
                while self.updates < stop:
                    if checkpoint and time.monotonic() > saved + _CHECKPOINT_SECONDS:
                        self.save(checkpoint)
                        saved = time.monotonic()
                    self._update()
                    report(self.updates)
                if self._selection_due and self.updates == total:
                    warning = self._select()
            if checkpoint:
                self.save(checkpoint)
        except KeyboardInterrupt:
            self._actor = None  # The task may have taken a step that the replay lacks.
            if checkpoint:
                self.save(checkpoint)
            raise
        if self.updates == total and not self._learner.unit:
            warning = "task: random play met no reward, so the agent has learned nothing"
        if warning:
            warnings.warn(warning, stacklevel=2)
        return self.agent

    def _update(self) -> None:
        chosen, learner, replay = self.settings, self._learner, self._replay
        self._actor = actor = self._actor or Actor(self.agent, self.copies, replay, self._rng)
        if learner.unit:
            actor.step(self._exploration)
        else:
            for _ in range(max(1, _WARM_UP_STEPS - replay.time)):
                actor.step(1.0)
        with uninterrupted():
            if learner.unit:
                done = self.updates / chosen.updates
                learner.update(replay.sample(chosen.batch, self._rng), chosen.learning_rate * (1 - done))
            elif replay.rewards.any():
                learner.calibrate(replay)
            self.updates += 1
            if learner.unit:
                self._keep_candidate()
                self._selection_due = self.updates == chosen.updates

    def _keep_candidate(self) -> None:
        """Copy the weights at five points in the run's second half."""
        for tenths in range(5, 10):
            if self.updates == self.settings.updates * tenths // 10:
                weights = self.agent.state_dict().items()
                self._earlier[str(tenths)] = {name: value.numpy(force=True).copy() for name, value in weights}

    def _select(self) -> str | None:
        """End the run with the best of those weights and the last, and give a warning if they show no skill."""
        total, discount, warning = self.settings.updates, self._learner.discount, None
        if (steps := default_steps(discount) or total) <= total:  # Or else an episode may outlast the run.
            seed, self._actor = int(self._rng.integers(2**31)), None  # Its episodes are about to be cut short.
            keep_best(self.agent, list(self._earlier.values()), self.copies, discount, steps, seed)
            warning = lack_of_skill(self.agent, self.copies, discount, steps, seed)
        self._selection_due = False
        return warning

    @uninterrupted()
    def save(self, path: archive.Path) -> None:
        """Write a checkpoint of plain arrays. `DRQN.load` reads the agent from it too."""
        header = {
            "design": self.agent.design,
            "settings": asdict(self.settings),
            "updates": self.updates,
            "seed": deepcopy(self._rng).integers(2**63),
            "earlier": list(self._earlier),
            "selection_due": self._selection_due,
        }
        groups = {**self._learner.to_arrays(), "replay": self._replay.to_arrays(), **self._earlier}
        archive.write(path, header, groups)

    @classmethod
    def load(cls, path: archive.Path, task: Any, *, updates: int | None = None, device: Any = "cpu") -> Self:
        """The run in a checkpoint, on fresh episodes of `task`. `updates` gives it a new total."""
        agent = DRQN.load(path)
        with archive.reading(path) as (header, _):
            if "settings" not in header:
                raise ModelError("holds only an agent, and resuming needs a checkpoint")
            settings, seed = asdict(_settings(header["settings"])), checks.whole("seed", header["seed"])
        trainer = cls(task, rng=seed, device=device, **settings | ({} if updates is None else {"updates": updates}))
        agent.check_fits(trainer.copies.single_observation_space, trainer.copies.single_action_space)
        if trainer.copies.num_envs != settings["environments"]:
            raise ModelError(f"task: has {trainer.copies.num_envs} copies, but the run had {settings['environments']}")
        trainer.agent = agent.to(trainer.agent.scale.device)  # The run goes on with its own design of network.
        trainer._learner = Learner(trainer.agent, trainer._learner.discount)
        with archive.reading(path) as (header, group):
            trainer._learner.restore(group("agent"), group("target"), group("learner"))
            trainer._replay.restore(group("replay"))
            trainer._earlier = {name: group(name) for name in header["earlier"]}
            trainer._selection_due = bool(header.get("selection_due"))
            trainer.updates = checks.whole("updates", header["updates"])
        return trainer


def _settings(given: dict[str, Any]) -> Settings:
    known = [field.name for field in fields(Settings)]
    if unknown := set(given) - set(known):
        raise ModelError(f"{min(unknown)}: there is no such setting. They are {', '.join(known)}")
    return Settings(**given)


def train(
    task: Any, *, rng: Any = None, device: Any = "cpu", checkpoint: archive.Path | None = None, **settings: Any
) -> DRQN:
    """An agent trained on `task`.

    Args:
        task: A model with rewards, or a Gymnasium task with `Discrete` or `MultiDiscrete` actions: an id,
            an environment, a function that makes one, or a vector environment.
        rng: A seed or a Generator. On the CPU one seed gives one agent.
        device: Where the network runs, such as "cuda".
        checkpoint: A file to keep up to date, which `Trainer.load` resumes.
        settings: The fields of `Settings`, such as `updates`, `discount` and `hidden`; and a model's inputs.
    """
    inputs = {name: settings.pop(name) for name in list(settings) if name in getattr(task, "inputs", ())}
    with borrowed(task, _settings(settings).environments, **inputs) as copies:
        return Trainer(copies, rng=rng, device=device, **settings).advance(checkpoint=checkpoint)
