"""A model and its hooks, compiled; and a search with them that keeps to its budget."""

import copy
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from beliefkit.beliefs.continuous import Continuous
from beliefkit.decisions.tree_search.hooks import Hooks, bound
from beliefkit.decisions.tree_search.ignorance import valuing, weighing
from beliefkit.decisions.tree_search.rollouts import RANDOM, leaf_size, rollouts
from beliefkit.decisions.tree_search.scenarios import keep_unended, try_blind
from beliefkit.decisions.tree_search.search import search
from beliefkit.decisions.tree_search.tree import Problem, Tree, new_tree
from beliefkit.jit.runtime.native import Kernel
from beliefkit.models.compiled.simulator import Simulator
from beliefkit.models.model import Model
from beliefkit.threads import Pace

_FIRST_STARTS, _LARGEST_BATCH, _MOST_STARTS, _MOST_START_ENTRIES = 256, 4096, 1 << 16, 1 << 22
_BLIND_SCENARIOS, _BLIND_SHARE = 16, 0.1  # For choosing a rollout; and the most of the budget that this may take.


def _pieces(first: int, stop: int, unit: int, deadline: float, pace: Pace) -> Iterator[tuple[int, int]]:
    """Ranges that take a small part of a second, so that Ctrl-C is heard, and at most half of the time that is left.

    All but the last are whole units.
    """
    while first < stop and (left := deadline - time.perf_counter()) > 0:
        count = min(stop - first, unit * max(1, pace.within(left / 2) // unit))
        yield first, first + count
        pace.did(count)
        first += count


class Searcher:
    """For states like the belief's, inputs of these forms, and a memory of this shape."""

    def __init__(
        self,
        model: Model,
        hooks: Hooks,
        names: Sequence[Any],
        belief: Continuous,
        inputs: Mapping[str, Any],
        memory: np.ndarray,
        depth: int,
        exploration: float,
    ) -> None:
        self.simulator = simulator = Simulator(model, belief, inputs, memory.size)
        self._memory_shape = memory.shape
        calls, places = bound(hooks, simulator, memory, names), simulator.places
        listed, rolls = 0 if hooks.draw else len(model.actions), hooks.rollout is not None or hooks.value is None
        self._lanes = simulator.lanes if rolls else 1

        def alone(name: str, place: int, count: int) -> Kernel | None:
            """A hook as a function of the frame."""
            if name not in calls:
                return None
            key = name, tuple(calls), count
            return simulator.function(key, lambda scope: {place: simulator.numbers(calls[name], scope, count)})

        # Calling Python for a whole cloud would leave hardly any simulations, and a memory already stands for a belief.
        charges = not rolls and listed and simulator.score and simulator.lanes > 1 and not memory.size
        choice = (places.answer, listed) if listed else (places.action, simulator.actions.shape[1])
        self._kernels = {name: getattr(simulator, name) for name in ("step", "sense", "score", "terminal")} | {
            "rollouts": rollouts(simulator, calls, listed, rolls, self._lanes),
            "weighing": weighing(simulator) if charges else None,
            "valuing": valuing(simulator, calls["value"], listed) if charges else None,
            "preferred": alone("preferred", *choice),
            "draw": alone("draw", *choice),
            "remember": alone("remember", places.memory, memory.size),
        }
        assert model.discount is not None
        self.problem = Problem(
            constants=simulator.constants.ctypes.data,
            **{name: 0 if kernel is None else kernel.address for name, kernel in self._kernels.items()},
            **{name: place for name, place in places._asdict().items() if name != "spread"},
            listed=listed,
            depth=depth,
            discount=model.discount,
            exploration=exploration,
            is_blind=not (hooks.value or hooks.rollout or hooks.preferred),
            reach=math.ceil(1 / max(1 - model.discount, 1 / depth)) if charges else depth,
        )
        self._load(belief, memory)

    def _load(self, belief: Continuous, memory: np.ndarray) -> None:
        """Have Numba load or compile its functions, which a search should not wait for."""
        tree, none = self._tree(belief, memory, 1, np.random.default_rng(0)), np.empty((0, self.simulator.size))
        keep_unended(self.problem, tree, none)
        try_blind(self.problem, tree, none, none, 0, 0)
        search(self.problem, tree, none, 0)

    def with_depth(self, depth: int) -> "Searcher":
        twin = copy.copy(self)
        twin.problem = self.problem._replace(depth=depth, reach=min(depth, self.problem.reach))
        return twin

    def serves(self, belief: Continuous, inputs: Mapping[str, Any], memory: np.ndarray) -> bool:
        return memory.shape == self._memory_shape and self.simulator.serves(belief, inputs)

    def _tree(self, belief: Continuous, memory: np.ndarray, simulations: int, rng: np.random.Generator) -> Tree:
        simulator, listed = self.simulator, self.problem.listed
        frame = np.append(simulator.frame(belief, max(1, listed)), simulator.actions[:listed])
        leaves, seeds = np.empty((self._lanes, leaf_size(simulator))), rng.integers(2**63, size=2)
        return new_tree(self.problem, frame, memory.flatten(), simulator.actions.copy(), leaves, simulations, seeds)

    def _check(self, tree: Tree) -> None:
        if tree.tally["failed"][0]:
            raise self.simulator.explain(tree.frame)

    def _starts(self, tree: Tree, belief: Continuous, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws from the belief. Since an action is asked for, the episode has not ended, unless it has in them all."""
        states = np.array(belief.sample(count, rng), order="C")
        if self.problem.terminal:
            states = states[: keep_unended(self.problem, tree, states) or count]
            self._check(tree)
        return states

    def _with_blind_rollout(self, tree: Tree, starts: np.ndarray, simulations: int, deadline: float) -> Problem:
        """With no hook, a rollout repeats the action that does best from the belief, unless random ones do as well.

        Random actions soon tell nothing of where they began, so such a rollout is cut short, and its rest is worth what
        a whole one is.
        """
        problem, kinds = self.problem, 1 + self.problem.listed
        returns = np.full((min(_BLIND_SCENARIOS, max(1, int(_BLIND_SHARE * simulations) // kinds)), kinds), -math.inf)
        done = 0
        for first, done in _pieces(0, returns.size, self._lanes, deadline, Pace(1)):
            try_blind(problem, tree, starts, returns, first, done)
            self._check(tree)
        if not done:
            return problem
        returns = returns[: max(1, done // kinds), :done]
        gains = returns - returns[:, :1]
        best = int(np.argmax(gains.mean(axis=0) - gains.std(axis=0) / math.sqrt(len(gains))))
        if best or problem.discount == 1:
            return problem._replace(repeated=RANDOM + best)
        reach = math.ceil(0.5 / (1 - problem.discount))
        if 2 * reach >= problem.depth:
            return problem
        rate = returns[:, 0].mean() * (1 - problem.discount) / (1 - problem.discount**problem.depth)
        return problem._replace(reach=reach, rate=float(rate))

    def grow(
        self, belief: Continuous, memory: np.ndarray, simulations: int, deadline: float, rng: np.random.Generator
    ) -> Tree:
        """The tree after so many simulations, or at the deadline. The clock decides nothing but when to stop."""
        tree, problem, size = self._tree(belief, memory, simulations, rng), self.problem, self.simulator.size
        self.simulator.share(np.random.default_rng(rng.integers(2**63)))
        starts = np.empty((max(_FIRST_STARTS, min(simulations, _MOST_STARTS, _MOST_START_ENTRIES // size)), size))
        drawn, done, pace = 0, 0, Pace(1)
        while done < simulations and (not done or time.perf_counter() < deadline):
            stage = min(max(_FIRST_STARTS, min(done, _LARGEST_BATCH)), simulations - done)
            if count := min(max(stage, _FIRST_STARTS), len(starts) - drawn):
                batch = self._starts(tree, belief, count, rng)
                starts[drawn : drawn + len(batch)] = batch
                drawn += len(batch)
            if not done:
                if problem.is_blind:
                    soon = (1 - _BLIND_SHARE) * time.perf_counter() + _BLIND_SHARE * deadline
                    problem = self._with_blind_rollout(tree, starts[:drawn], simulations, soon)
                search(problem, tree, starts[:drawn], min(self._lanes, stage))
                self._check(tree)
            for first, stop in _pieces(max(done, self._lanes), done + stage, self._lanes, deadline, pace):
                search(problem, tree, starts[:drawn], stop - first)
                self._check(tree)
            done += stage
        return tree
