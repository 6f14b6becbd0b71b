"""A model with finitely many states: a hidden Markov model or a POMDP."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.names import MISSING, Names, checked_indices
from beliefkit.errors import ModelError
from beliefkit.models.discrete.sensor import LogLikelihood
from beliefkit.models.discrete.tables import Sampler, checked_table, dense, is_sparse
from beliefkit.models.functions import UserFunction
from beliefkit.models.series import at_step, check_names, elapses, per_step
from beliefkit.models.simulate import Simulation


class DiscreteModel:
    """States that move by `transition[s, s']` and are seen through `observation[s', o]`.

    Args:
        transition: A matrix, dense or SciPy sparse, or a mapping from action to matrix.
        observation: The same; or `f(observation)`, which gives every state's log-likelihood; or
            `f(state, observation)`, which gives that of one state, by index. Further parameters are bound by name.
        states, actions, observations: Names. Without them, indices serve.
        reward: One number for each state that is left, or a mapping from action to that, to a scalar,
            or to a matrix `[s, s']`.
        discount: From 0 to 1.
        start: The start belief, or a mapping from some states to their probabilities. Uniform unless given.
        sampler: `f(state, rng)`, which lets `simulate` draw a reading when `observation` is a function.

    Attributes:
        states, actions, observations: The names, or a range. `actions` is empty for a model that takes none,
            and `observations` for one with a function.
        transitions, observation_tables: A matrix for each action index, or a single one if there are no actions.
        rewards: Expected rewards of shape (actions, states), or None.
        inputs: The names of the keywords that each step needs, "action" included.
    """

    def __init__(
        self,
        transition: Any,
        observation: Any,
        states: Iterable[Any] | None = None,
        actions: Iterable[Any] | None = None,
        observations: Iterable[Any] | None = None,
        reward: Any = None,
        discount: float | None = None,
        start: Any = None,
        sampler: Callable[..., Any] | None = None,
    ) -> None:
        if actions is None:
            actions = next((list(t) for t in (transition, observation, reward) if isinstance(t, Mapping)), [])
            actions = sorted(actions) if set(actions) == set(range(len(actions))) else actions
        self.action_names = Names("action", actions)
        self.transitions = self._by_action("transition", transition, checked_table)
        size = self.transitions[0].shape[0]
        self._check_shapes("transition", self.transitions, (size, size))
        self.state_names = _names("state", states, size)

        self._function = LogLikelihood(observation, size) if callable(observation) else None
        self.observation_tables = () if self._function else self._by_action("observation", observation, checked_table)
        kinds = 0 if self._function else self.observation_tables[0].shape[1]
        self._check_shapes("observation", self.observation_tables, (size, kinds))
        if (observations if self._function else sampler) is not None:
            raise ModelError("observations= goes only with an observation table, and sampler= only with a function")
        self.observation_names = _names("observation", observations, kinds)
        self._sampler = None if sampler is None else UserFunction("sampler", sampler, positional=True)
        if self._function and "action" in self._function.needs and not self.actions:
            raise ModelError("actions: the observation function takes an action, so the model needs their names")
        needed = frozenset(self._function.needs if self._function else ())
        self.inputs = needed | ({"action"} if len(self.actions) > 1 else set())

        self.rewards = None if reward is None else self._expected_rewards(reward)
        self.discount = None if discount is None else checks.between("discount", discount, 0, 1)
        self.start = self.belief(Categorical.uniform(size) if start is None else start, "start")

    def _by_action(self, name: str, value: Any, check: Callable[[str, Any], Any]) -> tuple[Any, ...]:
        if not isinstance(value, Mapping):
            return (check(name, value),) * max(1, len(self.actions))
        try:
            keys = {self.action_names.index(key): key for key in value}
        except ModelError:
            keys = {}
        if not keys or len(keys) < len(value) or set(keys) != set(range(len(self.actions))):
            raise ModelError(f"{name}: has the actions {list(value)}, but the model's are {list(self.actions)}")
        return tuple(check(f"{name}[{keys[index]!r}]", value[keys[index]]) for index in range(len(keys)))

    def _check_shapes(self, name: str, matrices: Sequence[Any], shape: tuple[int, int]) -> None:
        for index, matrix in enumerate(matrices):
            if matrix.shape != shape:
                where = f"{name}[{self.actions[index]!r}]" if self.actions else name
                raise ModelError(f"{where}: has shape {matrix.shape}, not {shape}, for {shape[0]} states")

    def _expected_rewards(self, reward: Any) -> np.ndarray:
        size = len(self.states)

        def check(name: str, value: Any) -> Any:
            value = value.tocsr().astype(float) if is_sparse(value) else checks.floats(name, value)
            if value.ndim == 2 and not isinstance(reward, Mapping):
                raise ModelError(
                    "reward: a matrix does not say which axis is the action. Give a mapping: "
                    "dict(zip(actions, table)) for [a, s], or dict(zip(actions, table.T)) for [s, a]"
                )
            if value.shape not in ((), (size,), (size, size)):
                raise ModelError(f"{name}: has shape {value.shape}; expected a number for each of the {size} states")
            if not np.isfinite(value.data if is_sparse(value) else value).all():
                raise ModelError(f"{name}: holds NaN or infinity")
            return value

        rewards = np.empty((len(self.transitions), size))
        for index, value in enumerate(self._by_action("reward", reward, check)):
            moves = self.transitions[index]
            if value.ndim == 2:
                value = (value.multiply(moves) if is_sparse(value) else moves * value).sum(axis=1)
            rewards[index] = np.ravel(value)
        rewards.flags.writeable = False
        return rewards

    states = property(lambda self: self.state_names.labels)
    actions = property(lambda self: self.action_names.labels)
    observations = property(lambda self: self.observation_names.labels)

    def _as_given(self, values: Sequence[Any]) -> Any:
        shared = all(value is values[0] for value in values) and len(self.actions) != 1
        return values[0] if shared else dict(zip(self.actions, values, strict=True))

    @property
    def transition(self) -> Any:
        """The matrix, or the mapping from action to matrix."""
        return self._as_given(self.transitions)

    @property
    def observation(self) -> Any:
        """The matrix, the mapping from action to matrix, or the function."""
        return self._function.function if self._function else self._as_given(self.observation_tables)

    @property
    def reward(self) -> Any:
        """The expected reward by state, as a mapping from action if there are actions; or None."""
        return None if self.rewards is None else self._as_given(list(self.rewards))

    def replace(self, **changes: Any) -> "DiscreteModel":
        """A model like this one, but for the given arguments."""
        kept = ("transition", "observation", "states", "actions", "reward", "discount", "start")
        arguments = {name: getattr(self, name) for name in kept}
        if callable(changes.get("observation", self.observation)):
            arguments["sampler"] = self._sampler and self._sampler.function
        elif self.observation_names.named:
            arguments["observations"] = self.observations
        return DiscreteModel(**{**arguments, **changes})

    def belief(self, probs: Any, argument: str = "belief") -> Categorical:
        """A `Categorical` with this model's names, from one without, a vector, or a mapping from some states."""
        if isinstance(probs, Categorical):
            return probs._over(self.state_names, argument)
        if hasattr(probs, "to_categorical"):
            return self.belief(probs.to_categorical(), argument)
        if not hasattr(probs, "__len__") or isinstance(probs, str):
            raise ModelError(f"{argument}: expected a Categorical or a probability for each state, not {probs!r}")
        try:
            if isinstance(probs, Mapping):
                given, probs = probs, np.zeros(len(self.states))
                probs[self.state_indices(list(given))] = checks.floats("probs", list(given.values()))
            checked = Categorical(probs)
        except ModelError as error:
            raise ModelError(f"{argument}: {str(error).removeprefix('probs: ')}") from None
        return checked._over(self.state_names, argument)

    def state_indices(self, states: Iterable[Any]) -> np.ndarray:
        """The indices of some states."""
        indices = np.array([self.state_names.index(state) for state in states], np.int64)
        if (indices == MISSING).any():
            raise ModelError("state: expected a name or an index, not a missing value")
        return indices

    def action_index(self, action: Any, needed: bool = True, step: int | None = None) -> int:
        """The place of an action in `transitions`. None serves where there is no choice, or it is not `needed`."""
        if self.actions and (index := self.action_names.index(action, step)) != MISSING:
            return index
        if action is not None and not self.actions:
            raise at_step(step, f"action: this model takes none, but got {action!r}")
        if needed and len(self.actions) > 1:
            raise at_step(step, f"action: this model needs one of {list(self.actions[:12])}")
        return 0

    def action_indices(self, action: Any, steps: int, first_needed: bool = True) -> np.ndarray:
        """`action_index` for each step of a series, from one action for all or from one for each."""
        if action is None or isinstance(action, str | numbers.Number):
            return np.broadcast_to(np.int64(self.action_index(action, steps > (not first_needed))), steps)
        action = per_step("action", action, steps)
        indices = self.action_names.indices(action) if self.actions else np.full(steps, MISSING)
        for step in np.flatnonzero(indices == MISSING).tolist():
            indices[step] = self.action_index(action[step], first_needed or step > 0, step)
        return indices

    @cached_property
    def sensing_needs_action(self) -> bool:
        """Whether the likelihood of an observation depends on the action before it."""
        if self._function:
            return "action" in self._function.accepts
        first = self.observation_tables[0]
        return any(table is not first and abs(table - first).max() > 0 for table in self.observation_tables)

    @cached_property
    def _accepted(self) -> set[str]:
        return {"dt", *(self._function.accepts if self._function else ())}

    def check_inputs(self, inputs: Iterable[str], needed: bool = True) -> None:
        """Refuse keywords that the model does not take and, if they are `needed`, the lack of any that it does."""
        check_names(inputs, self._accepted)
        if needed and (lacking := self.inputs - {"action"} - set(inputs)):
            raise ModelError(f"{min(lacking)}: the observation function needs this input. Pass it by keyword")

    def log_likelihoods(self, observation: Any, action: Any = None, **inputs: Any) -> np.ndarray | None:
        """log P(observation | state, action) for each state, or None if the observation is missing."""
        self.check_inputs(inputs, observation is not None)
        index = self.action_index(action, self.sensing_needs_action and observation is not None)
        if self._function:
            return self._function.one(observation, {**inputs, "action": self.actions[index] if self.actions else None})
        if (column := self.observation_names.index(observation)) == MISSING:
            return None
        with np.errstate(divide="ignore"):
            return np.log(self.likelihoods(index, [column])[0])

    def likelihoods(self, action: int, observations: Any) -> np.ndarray:
        """Shape (observations, states), for indices into the observation tables."""
        return dense(self._by_observation[action][observations])

    @cached_property
    def _by_observation(self) -> list[Any]:
        flipped = {id(t): t.T.tocsr() if is_sparse(t) else t.T for t in self.observation_tables}
        return [flipped[id(table)] for table in self.observation_tables]

    @cached_property
    def _mover(self) -> Sampler:
        return Sampler(self.transitions)

    @cached_property
    def _observer(self) -> Sampler:
        return Sampler(self.observation_tables)

    def draw_next(self, states: Any, action: Any = None, rng: checks.Seed = None) -> np.ndarray:
        """A next state's index for each index in `states`."""
        return self.move(states, self.action_index(action), rng)

    def move(self, states: Any, actions: Any, rng: checks.Seed = None) -> np.ndarray:
        """As `draw_next`, for one action's index or an array with one for each state."""
        return self._mover.draw(self._rows(states, actions), checks.generator(rng))

    def observe(self, states: Any, actions: Any, rng: checks.Seed = None) -> np.ndarray:
        """An observation's index for each index in `states`, which were reached by the indices `actions`."""
        check_tables(self, "drawing observations by index")
        return self._observer.draw(self._rows(states, actions), checks.generator(rng))

    def _rows(self, states: Any, actions: Any) -> np.ndarray:
        size = len(self.states)
        return checked_indices("actions", actions, len(self.transitions)) * size + checked_indices(
            "states", states, size
        )

    def simulate(
        self, belief: Any, steps: int, action: Any = None, rng: checks.Seed = None, **inputs: Any
    ) -> Simulation:
        """Draw a state from `belief`, then move and observe `steps` times. Gives names where the model has them."""
        checks.whole("steps", steps)
        rng = checks.generator(rng)
        actions = self.action_indices(action, steps)
        offsets = np.where(elapses(per_step("dt", inputs.get("dt", 1), steps)), actions * len(self.states), -1)
        path = self._mover.walk(int(self.belief(belief).sample_indices(1, rng)[0]), offsets, rng)
        if self._function:
            return Simulation(self.state_names.take(path), self.draw_readings(path, actions, rng, inputs))
        self.check_inputs(inputs)
        return Simulation(self.state_names.take(path), self.observation_names.take(self.observe(path, actions, rng)))

    def draw_readings(self, states: np.ndarray, actions: np.ndarray, rng: Any, inputs: Mapping[str, Any]) -> np.ndarray:
        """A reading from `sampler` for each of the indices `states` and `actions`. Keywords are as for a series."""
        if not self._sampler:
            raise ModelError("sampler: a log-likelihood cannot draw readings. Give the model sampler=f(state, rng)")
        self.check_inputs(inputs.keys() - self._sampler.accepts, False)
        known = self.series_inputs(actions, {**inputs, "rng": rng}, self._sampler)
        steps = enumerate(states.tolist())
        return np.array([self._sampler(state, {k: v[t] for k, v in known.items()}) for t, state in steps])

    def series_inputs(self, actions: np.ndarray, inputs: Mapping[str, Any], function: UserFunction) -> dict[str, Any]:
        """What `function` takes besides the state and the reading, with an entry for each step."""
        known = {name: per_step(name, value, len(actions)) for name, value in inputs.items()}
        if self.actions and "action" in function.accepts:
            known["action"] = self.action_names.take(actions)
        if lacking := function.needs - known.keys():
            raise ModelError(f"{min(lacking)}: the {function.role} function needs this input. Pass it by keyword")
        return known

    def __repr__(self) -> str:
        seen = "continuous readings" if self._function else f"{len(self.observations)} observations"
        acts = f"{len(self.actions)} actions, " if self.actions else ""
        return f"DiscreteModel({len(self.states)} states, {acts}{seen})"


def _check_discrete(model: Any, purpose: str) -> None:
    if not isinstance(model, DiscreteModel):
        raise ModelError(f"model: {purpose} needs a DiscreteModel, not a {type(model).__name__}")


def check_tables(model: Any, purpose: str) -> None:
    """Refuse anything but a discrete model with an observation table."""
    _check_discrete(model, purpose)
    if not model.observation_tables:
        raise ModelError(f"model: {purpose} needs an observation table, not a function")


def check_rewards(model: Any, purpose: str) -> tuple[np.ndarray, float]:
    """The rewards and discount of a discrete model, which must have both."""
    _check_discrete(model, purpose)
    for name, value in (("reward", model.rewards), ("discount", model.discount)):
        if value is None:
            raise ModelError(f"{name}: {purpose} needs one, and the model has none")
    return model.rewards, model.discount


def _names(kind: str, labels: Any, size: int) -> Names:
    names = Names(kind, size if labels is None else labels)
    if len(names) != size:
        raise ModelError(f"{kind}s: has {len(names)} names, but the tables have {size} {kind}s")
    return names
