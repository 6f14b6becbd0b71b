"""What a search works on: the problem's native functions, and the arrays that hold the tree."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from beliefkit.decisions.tree_search.rollouts import RANDOM
from beliefkit.filters.discrete.kernels import inlined

MOST_BYTES = 256 << 20
CLOUD = 16  # The states that a simulation carries, for `ignorance.py`.
GAMMA = np.uint64(0x9E3779B97F4A7C15)  # The step of SplitMix64's counter.

# A history. `total` is its value times its `visits`, and `leaf` was its first estimate. It has `count` edges from
# `first` on, of which so many are `favoured`, and its `best` has the highest floor. Its reading has been drawn `draws`
# times and has the hash `key`, whose bits lead to it through `low` and `high`. `score` is the log-likelihood of the
# state in its row. Node 0 is the root, so as a link 0 stands for none.
NODE = np.dtype(
    [(name, np.float64) for name in ("total", "leaf", "score")]
    + [("key", np.uint64), ("visits", np.int64), ("draws", np.int64)]
    + [(name, np.int32) for name in ("first", "count", "favoured", "best", "sibling", "low", "high")],
    align=True,
)
# An action after a history. `mean` is its value, with the standard `error` and a `handicap` if it is not favoured.
# `earned` and `squares` are the mean and the squared deviations of the returns. `tries` are its visits, with those that
# still wait for a rollout. It has `children` nodes from `child` on.
EDGE = np.dtype(
    [(name, np.float64) for name in ("mean", "error", "handicap", "earned", "squares")]
    + [(name, np.int64) for name in ("tries", "visits", "draws")]
    + [(name, np.int32) for name in ("action", "child", "children", "is_weighted")],
    align=True,
)
PATH = np.dtype(
    [("reward", np.float64), ("node", np.int32), ("edge", np.int32)]
)  # `edge` counts from the node's first.
# How much of each array is used; whether a native function `failed`; the root's edges' squared deviations, pooled.
TALLY = np.dtype(
    [(name, np.int64) for name in ("nodes", "edges", "actions", "failed", "freedom")]
    + [(name, np.uint64) for name in ("seed", "scenarios", "scenario")]
    + [("squares", np.float64)]
)


class Problem(NamedTuple):
    """A `Simulator` and its hooks, as addresses, with 0 for a function that there is not; and places in its frame.

    Attributes:
        listed: How many actions there are, or 0 if they are drawn.
        is_blind: Whether there is no hook.
        repeated: What a rollout with no hook does: one action, or `RANDOM`.
        reach, rate: A rollout takes at most `reach` steps, and each later one up to `depth` earns `rate`.
    """

    constants: int
    step: int
    sense: int
    score: int
    terminal: int
    rollouts: int
    weighing: int
    valuing: int
    preferred: int
    remember: int
    draw: int
    action: int
    state: int
    memory: int
    reward: int
    ended: int
    answer: int
    listed: int
    depth: int
    discount: float
    exploration: float
    is_blind: bool
    reach: int
    repeated: int = RANDOM
    rate: float = 0.0


class Tree(NamedTuple):
    """`rows` has each node's reading and one of its states. `scales` has the spread of each entry of an action.

    Several simulations share a call of the rollouts. Each has a row of `leaves`, and in `paths` each of its steps.
    """

    tally: np.ndarray
    frame: np.ndarray
    memory: np.ndarray
    nodes: np.ndarray
    edges: np.ndarray
    rows: np.ndarray
    actions: np.ndarray
    scales: np.ndarray
    leaves: np.ndarray
    paths: np.ndarray
    cloud: np.ndarray


def new_tree(
    problem: Problem,
    frame: np.ndarray,
    memory: np.ndarray,
    actions: np.ndarray,
    leaves: np.ndarray,
    simulations: int,
    seeds: np.ndarray,
) -> Tree:
    """With room for so many simulations, or else with `MOST_BYTES` in all. Memory is touched only as it is used."""

    def room(needed: int, size: int, share: float) -> int:
        return max(1, min(needed, int(share * MOST_BYTES) // size))

    width = problem.action + problem.reward - problem.state if problem.score else 0
    nodes = np.empty(room(simulations + 1, NODE.itemsize + 8 * width, 0.4), NODE)
    drawn = simulations * problem.depth  # Each step may add one, and its node's edges may move to twice the room.
    edges = np.empty(max(problem.listed, room(problem.listed * simulations or 4 * drawn, EDGE.itemsize, 0.5)), EDGE)
    spread, tally = actions.std(axis=0), np.zeros(1, TALLY)
    if not problem.listed:
        actions = np.empty((room(drawn, actions[0].nbytes, 0.1), actions.shape[1]))
    nodes[:1], tally["nodes"], (tally["seed"], tally["scenarios"]) = np.zeros(1, NODE), 1, seeds
    rows, scales = np.empty((len(nodes), width)), np.where(spread > 0, spread, 1.0)
    cloud = np.empty((problem.memory - problem.state + 1 + problem.listed, CLOUD))
    paths = np.empty((len(leaves), problem.depth + 1), PATH)
    return Tree(tally, frame, memory, nodes, edges, rows, actions, scales, leaves, paths, cloud)


@intrinsic
def _call_address(context: Any, address: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        function = builder.inttoptr(arguments[0], ir.FunctionType(word, [word] * 4).as_pointer())
        return builder.call(function, arguments[1:])

    return types.int64(address, first, second, third, fourth), write


call_address: Any = _call_address  # Calls a C function of four 64-bit integers.


@inlined
def mix(z: Any) -> Any:
    """SplitMix64's hash."""
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


@inlined
def fresh_seed(tree: Tree) -> Any:
    tally = tree.tally[0]
    tally.seed += GAMMA
    return tally.seed


@inlined
def uniform(seed: Any) -> float:
    return np.int64(mix(seed) >> np.uint64(11)) * 2.0**-53


@inlined
def call(problem: Problem, tree: Tree, function: int, seed: Any) -> None:
    """After one has failed, none is called."""
    tally = tree.tally[0]
    if not tally.failed:
        tally.failed = call_address(function, problem.constants, tree.frame.ctypes.data, seed, np.int64(0))


@inlined
def copy(source: np.ndarray, start: int, target: np.ndarray, place: int, count: int) -> None:
    for i in range(count):
        target[np.uint64(place + i)] = source[np.uint64(start + i)]


@inlined
def take(problem: Problem, tree: Tree, action: int) -> None:
    """Put a row of `tree.actions` in the frame."""
    copy(tree.actions[action], 0, tree.frame, problem.action, tree.actions.shape[1])
