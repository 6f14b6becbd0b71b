"""The planner: its settings, its budget, and what it found."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import Continuous, continuous
from beliefkit.beliefs.stock import as_stock
from beliefkit.decisions.mdp import UnderlyingMDP
from beliefkit.decisions.tree_search.hooks import Hooks
from beliefkit.decisions.tree_search.horizon import with_best_depth
from beliefkit.decisions.tree_search.searcher import Searcher
from beliefkit.decisions.tree_search.tree import Tree
from beliefkit.errors import ModelError, warn
from beliefkit.models.compiled.simulator import check_task
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.discrete.simulation import as_cloud, as_model, on_indices
from beliefkit.models.functions import UserFunction, user_function
from beliefkit.models.model import Model

_DEFAULT_SIMULATIONS, _ENDLESS = 10_000, 2**40
_NEGLIGIBLE_WEIGHT = 0.01  # Where the default depth ends, as in POMCP.
_MOST_DEFAULT_DEPTH, _MOST_DEPTH = 1000, 1_000_000
_MOST_SINGLE_READINGS = 200
_TRIAL_SHARE, _FEWEST_IN_TRIAL, _MOST_IN_TRIAL, _TRIAL_SECONDS = 10, 50, 200, 3.0
_SECONDS_TO_SOLVE = 10.0  # For the values of a discrete model's states.


@dataclass(frozen=True, eq=False)
class Plan:
    """The chosen `action`, and for each of the `actions` its estimated value and its visits.

    The actions are the model's list, or those that were drawn. One with no visit has the value NaN.
    """

    action: Any
    actions: tuple[Any, ...]
    values: np.ndarray
    visits: np.ndarray

    @property
    def simulations(self) -> int:
        return int(self.visits.sum())

    def __repr__(self) -> str:
        most = np.argsort(-self.visits, kind="stable")[:12]
        rows = [f"\n  {self.actions[i]!r}: value {self.values[i]:.4g}, {self.visits[i]:,} visits" for i in most]
        return f"Plan(action={self.action!r}, after {self.simulations:,} simulations){''.join(rows)}"


class Planner:
    """Chooses an action by Monte Carlo tree search from a belief, for a `Model` or a `DiscreteModel` with rewards.

    Each hook takes a simulation's state first, and may take `memory`, `rng` and the model's inputs by name.

    Args:
        seconds, simulations: The budget of each search, which ends with whichever is spent first. By default 10,000
            simulations. With `simulations` alone, one `rng` gives one result.
        value: Estimates the discounted return from a state. It scores a leaf, or else the end of a `rollout`.
        rollout: Gives the action for a simulation to take beyond the tree.
        preferred: Gives the actions that are worth trying first, or a truth value for each. If the actions are drawn,
            it gives one. With no `value` or `rollout`, it also steers the rollouts.
        rng: A seed or a `numpy.random.Generator`.
        memory: A vector that the hooks keep along a simulation, or a function that makes it from the belief.
        remember: `f(x, memory, action, observation)` gives the memory after a step that led to `x`.
        depth: How many steps to look ahead. By default, until the discount has fallen to 0.01, but at most 1,000; and
            100 with no discounting. With no `value` or `memory`, trial episodes may choose less.
        exploration: Multiplies the confidence bounds, which follow the spread of the returns.
    """

    def __init__(
        self,
        model: Model | DiscreteModel,
        seconds: float | None = None,
        simulations: int | None = None,
        value: Callable[..., Any] | None = None,
        rollout: Callable[..., Any] | None = None,
        preferred: Callable[..., Any] | None = None,
        rng: checks.Seed = None,
        *,
        memory: Any = None,
        remember: Callable[..., Any] | None = None,
        depth: int | None = None,
        exploration: float = 1.0,
    ) -> None:
        if not isinstance(model, Model | DiscreteModel):
            raise ModelError(f"model: expected a Model or a DiscreteModel, not {type(model).__name__}")
        check_task(model, "planning", "actions", "reward", "discount")
        self.model, self.rng = model, checks.generator(rng)
        self._memory = UserFunction("memory", memory, positional=True) if callable(memory) else memory
        self.seconds, self.simulations = _budget(seconds, simulations)
        self.depth, self.exploration = _depth(depth, model.discount), checks.between("exploration", exploration, 0, 1e6)
        self._may_shorten = depth is None
        given = {"value": value, "rollout": rollout, "preferred": preferred, "remember": remember}
        self._hooks = {name: user_function(name, function) for name, function in given.items()}
        for hook in filter(None, self._hooks.values()):
            if memory is None and (hook.role == "remember" or hook.required.get("memory")):
                raise ModelError(f"memory: {hook.role} needs one. Give a vector, or a function of the belief")
        self._searchers: list[Searcher] = []  # The last one, which `with_rng` shares.
        if model.start is not None and not self._needs_inputs():
            self._bind(model.start, {})

    def _needs_inputs(self) -> bool:
        model, hooks = self._task
        functions = [model.reward, model.terminal, *hooks, *(each for part in model.parts for each in part.functions)]
        needs = set(model.inputs).union(*(function.needs for function in functions if function is not None))
        return bool(needs - {"action", "next_state", "memory"})

    @cached_property
    def _task(self) -> tuple[Model, Hooks]:
        """With no hook, a discrete model's leaves have the values of the fully observable problem."""
        model = self.model
        if isinstance(model, Model):
            return model, Hooks(**self._hooks, draw=model.actions if isinstance(model.actions, UserFunction) else None)
        hooks = {name: hook and on_indices(hook, model) for name, hook in self._hooks.items()}
        if not (hooks["value"] or hooks["rollout"]) and model.discount != 1:
            values = UnderlyingMDP(model).upper(time.monotonic() + _SECONDS_TO_SOLVE).max(axis=0)
            hooks["value"] = UserFunction("value", lambda x: values[int(x[0])])
        return as_model(model), Hooks(**hooks, draw=None)

    def _bind(self, belief: Any, inputs: Mapping[str, Any]) -> tuple[Searcher, Continuous, np.ndarray]:
        """Also gives the belief over the states that the searcher takes, and the memory."""
        is_discrete = isinstance(self.model, DiscreteModel)
        belief = self.model.belief(belief) if isinstance(self.model, DiscreteModel) else belief
        memory = self._memory.function(belief) if isinstance(self._memory, UserFunction) else self._memory
        memory = np.empty(0) if memory is None else checks.finite("memory", memory)
        belief = as_cloud(belief) if is_discrete else continuous("belief", as_stock(belief))
        searcher = next((each for each in self._searchers if each.serves(belief, inputs, memory)), None)
        if searcher is None:
            names = self.model.actions if is_discrete else ()
            searcher = Searcher(*self._task, names, belief, inputs, memory, self.depth, self.exploration)
            if self._may_shorten and not (self._task[1].value or memory.size) and searcher.simulator.compiled:
                searcher = self._shortened(searcher, belief)
            self._searchers[:] = [searcher]
        return searcher, belief, memory

    def _shortened(self, searcher: Searcher, belief: Continuous) -> Searcher:
        simulations = min((self.simulations or _ENDLESS) // _TRIAL_SHARE, _MOST_IN_TRIAL)
        deadline = time.perf_counter() + max(_TRIAL_SECONDS, 20 * (self.seconds or math.inf))
        start = belief if self._task[0].start is None else self._task[0].start
        return with_best_depth(searcher, start, simulations, deadline) if simulations >= _FEWEST_IN_TRIAL else searcher

    @property
    def compiled(self) -> bool:
        """Whether the model and the hooks run natively. It is known from the model's start, or after a search."""
        return any(searcher.simulator.compiled for searcher in self._searchers)

    def action(self, belief: Any, **inputs: Any) -> Any:
        """The best action that the search finds. Keywords are inputs such as `dt`, which hold at every step ahead."""
        return self.plan(belief, **inputs).action

    def plan(self, belief: Any, **inputs: Any) -> Plan:
        """As `action`, with each action's value and visits."""
        before, began = list(self._searchers), time.perf_counter()
        searcher, belief, memory = self._bind(belief, inputs)
        deadline = (began if searcher in before else time.perf_counter()) + (self.seconds or math.inf)
        return self._plan(searcher.grow(belief, memory, self.simulations or _ENDLESS, deadline, self.rng), searcher)

    def continuing(self, belief: Any, **inputs: Any) -> Any:
        """The belief, given that the episode has not ended. Only a cloud can hold that: its terminal states go."""
        return self._bind(belief, inputs)[0].simulator.continuing(belief)

    def _plan(self, tree: Tree, searcher: Searcher) -> Plan:
        root, is_listed = tree.nodes[0], searcher.problem.listed > 0
        edges = tree.edges[root["first"] :][: root["count"]]
        if root["visits"] < (root["favoured"] if is_listed else 2):
            problem = f"{root['visits']} simulations cannot try each action"
            warn(f"the plan is a guess: {problem}. Give it more seconds or simulations", RuntimeWarning)
        if not searcher.problem.score and edges["children"].sum() == edges["draws"].sum() > _MOST_SINGLE_READINGS:
            cure = "Give the sensor a likelihood, by Sensor.from_log_likelihood, or round its readings"
            warn(f"the plan cannot value a reading, since none repeats. {cure}", RuntimeWarning)
        best, edges = edges["action"][root["best"]], edges[edges["action"].argsort()]
        drawn = (searcher.simulator.action_of(tree.actions[row]) for row in edges["action"])
        actions = tuple(self.model.actions if is_listed else drawn)
        values = np.where(edges["visits"] > 0, edges["mean"], math.nan)
        return Plan(actions[edges["action"].searchsorted(best)], actions, values, edges["visits"].copy())

    def with_rng(self, rng: "np.random.Generator") -> Self:
        """The same planner, drawing from another generator."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), rng=rng)
        return twin

    def with_budget(self, seconds: float | None = None, simulations: int | None = None) -> Self:
        """The same planner, with another budget."""
        twin = self.with_rng(self.rng)
        twin.seconds, twin.simulations = _budget(seconds, simulations)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_searchers": []}

    def __repr__(self) -> str:
        budget = {"seconds": self.seconds, "simulations": self.simulations}
        return f"Planner({self.model!r}, {', '.join(f'{name}={most}' for name, most in budget.items() if most)})"


def _budget(seconds: float | None, simulations: int | None) -> tuple[float | None, int | None]:
    if seconds is None:
        return None, _DEFAULT_SIMULATIONS if simulations is None else checks.whole("simulations", simulations, 1)
    seconds = checks.between("seconds", seconds, 0, math.inf, ends=False)
    return seconds, None if simulations is None else checks.whole("simulations", simulations, 1)


def _depth(depth: int | None, discount: Any) -> int:
    if depth is not None:
        if checks.whole("depth", depth, 1) > _MOST_DEPTH:
            raise ModelError(f"depth: the limit is {_MOST_DEPTH:,}")
        return int(depth)
    if discount == 1:
        return 100
    steps = math.ceil(math.log(_NEGLIGIBLE_WEIGHT) / math.log(discount)) if discount else 1
    return min(steps, _MOST_DEFAULT_DEPTH)
