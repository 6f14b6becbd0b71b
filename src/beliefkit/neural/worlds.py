"""A model's rules for arrays of episodes, in Gymnasium's terms."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from beliefkit.beliefs import checks
from beliefkit.beliefs.names import checked_indices
from beliefkit.errors import ModelError
from beliefkit.models.compiled.simulator import Simulator, check_task
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model

_LARGEST = np.finfo(float).max / 2


def unbounded(shape: tuple[int, ...]) -> spaces.Box:
    """Any finite numbers."""
    return spaces.Box(-_LARGEST, _LARGEST, shape, np.float64)


class DiscreteWorld:
    """States, actions and observations are indices.

    Nothing is observed at the start of an episode, so it shows `blank`: the index after the model's last observation,
    or zeros for continuous readings.
    """

    def __init__(self, model: DiscreteModel, inputs: Mapping[str, Any] | None = None) -> None:
        if model.rewards is None:
            raise ModelError("reward: an environment needs one, and the model has none")
        self.model, self.rewards, self.inputs = model, model.rewards, inputs or {}
        model.check_inputs(self.inputs, False)
        self.action_space = spaces.Discrete(len(model.transitions))
        stays = np.all([matrix.diagonal() == 1 for matrix in model.transitions], 0)
        self.final = stays & ~self.rewards.any(0)  # Nothing more can happen or be earned in these states.
        self.observation_space: spaces.Space[Any]
        if model.observation_tables:
            self.blank: Any = len(model.observations)
            self.observation_space = spaces.Discrete(self.blank + 1)
        else:
            self.blank = np.zeros_like(self._readings(np.zeros(1, int), np.zeros(1, int), np.random.default_rng(0))[0])
            self.observation_space = unbounded(self.blank.shape)

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.model.start.sample_indices(count, rng)

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """The next states, the observations, the rewards, and which episodes ended."""
        after = self.model.move(states, actions, rng)
        observe = self.model.observe if self.model.observation_tables else self._readings
        return after, observe(after, actions, rng), self.rewards[actions, states], self.final[after]

    def _readings(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        inputs = {name: [value] * len(states) for name, value in self.inputs.items()}
        return self.model.draw_readings(states, actions, rng, inputs).astype(float).reshape(len(states), -1)


class _Drawn(spaces.Box):
    """Actions that a model's function draws, which `sample` does too."""

    def __init__(self, world: "ContinuousWorld") -> None:
        super().__init__(-_LARGEST, _LARGEST, world.simulator.actions.shape[1:], np.float64)
        self._world = world

    def sample(self, mask: None = None, probability: None = None) -> Any:
        (action,) = self._world.simulator.drawn(1, self._world.inputs, self.np_random)
        return np.ravel(action).astype(float)


class ContinuousWorld:
    """A state is a vector, and an observation is every sensor's reading, end to end; `blank` is zeros.

    An action is an index into the model's list, or else the numbers of one.
    """

    def __init__(self, model: Model, inputs: Mapping[str, Any]) -> None:
        check_task(model, "an environment", "actions", "reward", "start")
        self.model, self.inputs, self.is_listed = model, inputs, isinstance(model.actions, tuple)
        self.blank = np.zeros(self.simulator.places.action)
        self.observation_space = unbounded(self.blank.shape)
        self.action_space = spaces.Discrete(len(model.actions)) if self.is_listed else _Drawn(self)

    @cached_property
    def simulator(self) -> Simulator:
        assert self.model.start is not None
        return Simulator(self.model, self.model.start, self.inputs)

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        assert self.model.start is not None
        if "simulator" in vars(self) and not self.simulator.serves(self.model.start, self.inputs):
            del self.simulator
        return np.array(self.model.start.sample(count, rng))

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """As for a `DiscreteWorld`."""
        if self.is_listed:
            actions = self.simulator.actions[checked_indices("action", actions, len(self.model.actions))]
        return self.simulator.play(states, checks.finite("action", actions), rng)

    def action_of(self, action: Any) -> Any:
        """As the model's functions take it."""
        if self.is_listed:
            return self.model.actions[np.asarray(action).item()]
        return self.simulator.action_of(np.ravel(action).astype(float))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "simulator"}


def world_of(model: Any, inputs: Mapping[str, Any]) -> DiscreteWorld | ContinuousWorld:
    if isinstance(model, Model):
        return ContinuousWorld(model, inputs)
    if not isinstance(model, DiscreteModel):
        raise ModelError(f"model: an environment needs a Model or a DiscreteModel, not a {type(model).__name__}")
    return DiscreteWorld(model, inputs)
