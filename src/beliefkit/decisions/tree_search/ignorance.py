"""What it costs not to know a leaf's state, which a `value` of the state alone leaves out.

Without this, only a very deep tree sees that a detour for information pays. So a simulation carries a small cloud of
other states, weighted by its readings. From the leaf on it acts as QMDP does on that cloud, and is charged for each
action that is worse than the one it would take if it knew its state.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.decisions.tree_search.rollouts import MOVING, PICKING, REMEMBERING, SENSING
from beliefkit.decisions.tree_search.scenarios import seed_for
from beliefkit.decisions.tree_search.tree import CLOUD, Problem, Tree, call, call_address, take
from beliefkit.filters.discrete.kernels import inlined
from beliefkit.jit.ir.builder import Buffer, Builder
from beliefkit.jit.ir.ops import call as primitive
from beliefkit.jit.ir.ops import equal, is_finite, minimum, where
from beliefkit.jit.ir.random import Draws
from beliefkit.jit.runtime.native import Kernel
from beliefkit.models.compiled.simulator import Scope, Simulator
from beliefkit.models.compiled.terms import Call

# The cloud has a column for each state, and as rows its components, its weight, and each action's value at it.
# The simulation's own state has the weight 1. It stands in two columns, with different luck: to choose, and to judge.
_CHOOSING, _JUDGING, _OTHERS = range(3)
_NEGLIGIBLE, _HEAVIEST = 0.05, 1e100  # Weights.


def _over_cloud(
    simulator: Simulator, key: Any, write: Callable[[Builder, Callable[[], Scope], Buffer], None]
) -> Kernel:
    """`f(constants, frame, cloud, seed)`. `write` gets what makes a scope for some columns, and where those start."""
    lanes = simulator.lanes

    def whole(k: Builder) -> None:
        (constants, frame, cloud), seed = map(k.memory, k.arguments[:3]), k.arguments[3]
        shared = simulator.scope(k, constants, frame, seed, lanes)
        for first in k.range(0, CLOUD, lanes):
            x = shared.context.ops.array([cloud.load(first + i * CLOUD, lanes) for i in range(simulator.size)])
            column = first + k.pack(list(range(lanes)))
            write(k, lambda: shared._replace(x=x, draws=Draws(seed, column << 32)), cloud.at(first))  # noqa: B023

    return simulator.kernel(key, whole)


def weighing(simulator: Simulator) -> Kernel:
    """Moves the cloud by the frame's action, and weighs it by the frame's reading, whose own score is the answer."""
    n, lanes = simulator.size, simulator.lanes

    def write(k: Builder, scope_of: Callable[[], Scope], cloud: Buffer) -> None:
        scope = scope_of()
        after, _, ended = simulator.moved(scope)
        score = simulator.scored(scope._replace(x=scope.context.ops.array(after)))
        weight = cloud.load(n * CLOUD, lanes) * primitive(
            "exp", minimum(score - scope.frame[simulator.places.answer], 99.0)
        )
        goes_on = equal(ended, 0.0) & is_finite(sum(after, weight))
        for i, (new, old) in enumerate(zip([*after, minimum(weight, _HEAVIEST)], [*scope.x, 0.0], strict=True)):
            cloud.store(i * CLOUD, where(goes_on, new, old), lanes)

    return _over_cloud(simulator, "weighing", write)


def valuing(simulator: Simulator, value: Call, listed: int) -> Kernel:
    """Gives each action's reward plus the discounted `value` after it. The actions follow the frame's answer."""
    width, lanes, discount = simulator.actions.shape[1], simulator.lanes, simulator.model.discount

    def write(k: Builder, scope_of: Callable[[], Scope], cloud: Buffer) -> None:
        for action in k.range(0, listed):
            scope = scope_of()
            ops, row = scope.context.ops, scope.frame.at(simulator.places.answer + listed + action * width)
            scope = scope._replace(context=scope.context.given(action=[row[i] for i in range(width)]))
            after, reward, ended = simulator.moved(scope)
            total = ops.variable(reward)
            with k.when(equal(ended, 0.0)):
                total.value += discount * simulator.numbers(value, scope._replace(x=ops.array(after)), 1)[0]
            cloud.store((simulator.size + 1 + action) * CLOUD, total.value, lanes)

    return _over_cloud(simulator, ("valuing", listed, discount), write)


@inlined
def _on_cloud(problem: Problem, tree: Tree, function: int, seed: Any) -> None:
    if not tree.tally[0].failed:
        call_address(function, problem.constants, tree.frame.ctypes.data, tree.cloud.ctypes.data, seed)


@inlined
def scatter(tree: Tree, starts: np.ndarray, scenario: int) -> None:
    """Start the cloud as other scenarios' states."""
    size = starts.shape[1]
    for column in range(CLOUD):
        start = starts[(1 + scenario + 17 * column) % len(starts)]
        for i in range(size):
            tree.cloud[i, column] = start[i]
        tree.cloud[size, column] = 1.0


@inlined
def weigh(problem: Problem, tree: Tree, depth: int) -> None:
    """Take the cloud through the step that the frame has taken."""
    call(problem, tree, problem.score, np.uint64(0))
    _on_cloud(problem, tree, problem.weighing, seed_for(tree, depth, REMEMBERING))


@inlined
def regret(problem: Problem, tree: Tree, depth: int) -> float:
    """The discounted sum of those charges, from the frame's state on, until the other states hardly count."""
    cloud, size, total, weight = tree.cloud, problem.memory - problem.state, 0.0, 1.0
    for step in range(depth, min(problem.depth, depth + problem.reach)):
        others = 0.0
        for column in range(_OTHERS, CLOUD):
            others += cloud[size, column]
        if others < _NEGLIGIBLE:
            break
        for i in range(size):
            cloud[i, _CHOOSING] = cloud[i, _JUDGING] = tree.frame[problem.state + i]
        cloud[size, _CHOOSING], cloud[size, _JUDGING] = 1.0, 0.0
        _on_cloud(problem, tree, problem.valuing, seed_for(tree, step, PICKING))
        values, chosen, best, highest = cloud[size + 1 :], 0, 0, -math.inf
        for action in range(problem.listed):
            expected = 0.0
            for column in range(CLOUD):
                expected += cloud[size, column] * values[action, column]
            if expected > highest:
                chosen, highest = action, expected
            if values[action, _CHOOSING] > values[best, _CHOOSING]:
                best = action
        charge = values[best, _JUDGING] - values[chosen, _JUDGING]
        if not math.isfinite(charge + highest):
            tree.tally[0].failed = 1
        total += weight * charge
        weight *= problem.discount
        take(problem, tree, chosen)
        call(problem, tree, problem.step, seed_for(tree, step, MOVING))
        if tree.frame[problem.ended] or tree.tally[0].failed:
            break
        call(problem, tree, problem.sense, seed_for(tree, step, SENSING))
        weigh(problem, tree, step)
    return total
