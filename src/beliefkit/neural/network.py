"""The deep recurrent Q-network."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.neural import archive
from beliefkit.neural.actions import choices_of, describe, space_from
from beliefkit.neural.features import MOST_FEATURES, Part, encode, parts_of
from beliefkit.neural.settings import MOST_HIDDEN, bounded

# PyTorch's initialisation gives the LSTM weak inputs and a short memory, so scale them up and bias the forget gate.
_INPUT_GAIN, _FORGET_BIAS = 3, 1
# Apart from its reward, an action moves the value less than the history does. At 1, CartPole is learned less reliably.
_ADVANTAGE_GAIN = 0.5


class Memory(NamedTuple):
    """What an agent carries from one step to the next. It is a value, so a planner can branch from it."""

    state: Tensor  # [2, batch, hidden]: the LSTM's output and cell.
    previous: Tensor  # [batch]: the index of the last action, or -1.


class DRQN(nn.Module):
    """Observation and previous action, then an embedding, an LSTM and a dueling head that gives each action's value.

    A space may be given as a number: the length of an observation vector, or the count of actions.
    `recurrent=False` puts a plain layer in the LSTM's place. `rng` seeds the weights.
    `reward_head=True`, which `train` uses, adds a head that predicts each action's reward, as a part of its value.
    `choices[i]` is the action, in the task's own form, whose value has index `i`.
    """

    centre: Tensor
    spread: Tensor
    shift: Tensor
    scale: Tensor
    reward_scale: Tensor

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        hidden: int = 32,
        recurrent: bool = True,
        rng: Any = None,
        reward_head: bool = False,
    ) -> None:
        super().__init__()
        self.parts = _parts(observation_space)
        self.choices = choices_of(action_space)
        self.actions = len(self.choices)
        self.features = bounded("observation_space: its size", sum(part.width for part in self.parts), 1, MOST_FEATURES)
        self.hidden, self.recurrent = bounded("hidden", hidden, 1, MOST_HIDDEN), bool(recurrent)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(checks.generator(rng).integers(2**63)))
            self.embed = nn.Linear(self.features, hidden)
            self.embed_action = nn.Embedding(self.actions + 1, hidden)
            self.core = nn.LSTM(hidden, hidden) if recurrent else nn.Linear(hidden, hidden)
            self.mix = nn.Linear(hidden, 2 * hidden)
            self.head = nn.Linear(2 * hidden, 1 + self.actions)
            nn.init.uniform_(self.embed_action.weight, -0.5, 0.5)
            self.reward_head = nn.Linear(2 * hidden, 1 + self.actions) if reward_head else None
        with torch.no_grad():
            self.embed.weight.mul_(_INPUT_GAIN)
            if recurrent:
                self.core.get_parameter("weight_ih_l0").mul_(_INPUT_GAIN)
                self.core.get_parameter("bias_ih_l0")[hidden : 2 * hidden] += _FORGET_BIAS
            if self.reward_head is not None:
                self.reward_head.weight.zero_()
                self.reward_head.bias.zero_()
        # The layers work in standard units; these convert observations to them, and values from them.
        self.register_buffer("centre", torch.zeros(self.features))
        self.register_buffer("spread", torch.ones(self.features))
        self.register_buffer("shift", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("reward_scale", torch.ones(()) if reward_head else None)

    def forward(
        self, observations: Tensor, previous: Tensor | None = None, state: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Action values `[batch, steps, actions]` in units of reward, and the state after the last step.

        `observations` is `[batch, steps, features]`, as from `encode`. `previous` is `[batch, steps]`: the index of
        the action before each observation, or -1 for none. `state` is `[2, batch, hidden]`, and zero unless given.
        """
        if observations.ndim != 3 or observations.shape[2] != self.features:
            raise ModelError(f"observations: expected [batch, steps, {self.features}], not {list(observations.shape)}")
        if previous is None:
            previous = torch.full(observations.shape[:2], -1, device=observations.device)
        if previous.shape != observations.shape[:2]:
            raise ModelError(f"previous: expected {list(observations.shape[:2])}, not {list(previous.shape)}")
        if state is None:
            state = self.start(len(observations)).state
        values, state = self.unroll(self.standardise(observations).transpose(0, 1), previous.T, state)
        return (self.shift + self.scale * values).transpose(0, 1), state

    def encode(self, observations: Any) -> Tensor:
        """Observations from the task's space, with any leading axes, as `[..., features]` on the agent's device."""
        return torch.tensor(encode(self.parts, observations), device=self.scale.device)

    def start(self, batch: int = 1) -> Memory:
        """The memory at the start of `batch` episodes."""
        device = self.scale.device
        return Memory(self.scale.new_zeros(2, batch, self.hidden), torch.full((batch,), -1, device=device))

    @torch.no_grad()
    def act(self, observation: Any, memory: Memory | None = None) -> tuple[Any, Memory]:
        """The best action and the memory to pass with the next observation. `memory=None` starts an episode.

        A batch of observations, as from a vector environment, gives an array of actions.
        """
        features = self.encode(observation)
        batch = features.reshape(-1, 1, self.features)
        if memory is None:
            memory = self.start(len(batch))
        if not isinstance(memory, Memory):
            raise ModelError(f"memory: expected what the last call of act gave, or None, not {type(memory).__name__}")
        if len(memory.previous) != len(batch):
            raise ModelError(f"memory: is for {len(memory.previous)} observations at a time, not {len(batch)}")
        values, state = self.unroll(self.standardise(batch).transpose(0, 1), memory.previous[None], memory.state)
        best = values[0].argmax(-1)
        actions = self.choices.take(best.numpy(force=True).reshape(features.shape[:-1]), axis=0)
        return actions if actions.ndim else int(actions), Memory(state, best)

    def standardise(self, features: Tensor) -> Tensor:
        """Features in standard units. asinh is linear near the centre and tames heavy tails."""
        return ((features - self.centre) / self.spread).asinh()

    def unroll(self, inputs: Tensor, previous: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """`forward` with steps on the first axis, and with inputs and values in standard units."""
        values, _, state = self.predict(inputs, previous, state)
        return values, state

    def predict(self, inputs: Tensor, previous: Tensor, state: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        """`unroll`, with the rewards that a reward head expects between the values and the state."""
        embedded = (self.embed(inputs) + self.embed_action(previous + 1)).relu()
        if self.recurrent:
            summary, last = self.core(embedded, (state[:1], state[1:]))
            state = torch.cat(last)
        else:
            summary = self.core(embedded).relu()
            state = summary[-1].expand(2, -1, -1).clone()
        mixed = self.mix(summary).relu()
        if self.reward_head is None:
            return _dueling(self.head(mixed)), None, state
        rewards = _dueling(self.reward_head(mixed))
        # Detached, so that the noise of the returns stays out of the rewards.
        values = _dueling(self.head(mixed), _ADVANTAGE_GAIN) + rewards.detach() * (self.reward_scale / self.scale)
        return values, rewards, state

    @torch.no_grad()
    def rescale(self, shift: float, scale: float) -> None:
        """Change the standard units of value, and the head with them, so that no value changes (Pop-Art)."""
        self.head.weight.mul_(self.scale / scale)
        self.head.bias.mul_(self.scale / scale)
        self.head.bias[0] += (self.shift - shift) / scale
        self.shift.fill_(shift)
        self.scale.fill_(scale)

    @torch.no_grad()
    def rescale_rewards(self, scale: float) -> None:
        """As `rescale`, for the reward head if there is one."""
        if self.reward_head is not None:
            for weight in self.reward_head.parameters():
                weight.mul_(self.reward_scale / scale)
            self.reward_scale.fill_(scale)

    @property
    def design(self) -> dict[str, Any]:
        """All but the weights, as plain data."""
        layers = {"hidden": self.hidden, "recurrent": self.recurrent, "reward_head": self.reward_head is not None}
        return {"parts": [list(part) for part in self.parts], **describe(self.choices), **layers}

    def check_fits(self, observation_space: Any, action_space: Any) -> None:
        """Refuse a task whose spaces are not the agent's."""
        same_actions = np.array_equal(choices_of(action_space), self.choices)
        if not same_actions or (observation_space is not None and _parts(observation_space) != self.parts):
            raise ModelError(
                f"task: the agent was made for another, with {self.features} features and {self.actions} actions"
            )

    def save(self, path: archive.Path) -> None:
        """Write the agent as plain arrays."""
        archive.write(path, {"design": self.design}, {"agent": self.state_dict()})

    def restore(self, arrays: archive.Arrays) -> None:
        """`load_state_dict` for NumPy arrays."""
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})

    @classmethod
    def load(cls, path: archive.Path, device: Any = "cpu") -> Self:
        """The agent in a file from `save` or in a training checkpoint. No code in the file is run."""
        device = checked_device(device)
        with archive.reading(path) as (header, group):
            design = header["design"]
            parts, reward_head = [Part(*part) for part in design["parts"]], design.get("reward_head", False)
            agent = cls(parts, space_from(design), design["hidden"], design["recurrent"], reward_head=reward_head)
            agent.restore(group("agent"))
        return agent.to(device)


def _dueling(outputs: Tensor, gain: float = 1.0) -> Tensor:
    """The first output, plus each action's advantage over the mean."""
    advantages = outputs[..., 1:]
    return outputs[..., :1].add(advantages - advantages.mean(-1, keepdim=True), alpha=gain)


def _parts(space: Any) -> list[Part]:
    if isinstance(space, spaces.Space):
        return list(parts_of(space))
    if isinstance(space, list) and all(isinstance(part, Part) for part in space):
        return space
    return [Part([], [bounded("observation_space", space, 1, MOST_FEATURES)], [], [])]


@contextmanager
def suitable_threads(agent: DRQN) -> Iterator[None]:
    """Run a small network on one thread, where more would spend their time waiting for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if agent.hidden <= 128 else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def checked_device(name: Any) -> torch.device:
    """The PyTorch device of that name, if this machine has it."""
    try:
        return torch.ones(1).to(name).cpu().to(name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ModelError(f"device: cannot use {name!r} ({str(error).splitlines()[0][:200]})") from None
