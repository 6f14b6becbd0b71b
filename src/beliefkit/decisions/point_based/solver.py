"""An anytime point-based POMDP solver that keeps a lower and an upper bound on the best value."""

import math
import numbers
import time
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from beliefkit.decisions.mdp import UnderlyingMDP
from beliefkit.decisions.point_based import bounds, trials
from beliefkit.errors import ModelError
from beliefkit.models.discrete.model import DiscreteModel, check_tables
from beliefkit.models.discrete.policy import Policy
from beliefkit.models.discrete.tables import Rows
from beliefkit.progress import progress

_MOST_BYTES = 1 << 30  # For the vectors, the beliefs and the solver's copy of the tables together.
_BELIEF_SHARE = 1 / 32  # Of the memory, what the vectors leave for the beliefs to grow into.
_FIRST_POINTS, _SLOTS, _LONGEST_TRIAL = 256, 1 << 19, 2000
_LEAST_WORK, _MOST_WORK = 100_000, 200_000_000  # In multiplications. The clock is read between calls.
_SETUP_SHARE = 0.1
_COPIED_AT_ONCE = 1 << 16


def solve(model: DiscreteModel, seconds: float = 10.0, tolerance: float = 1e-4) -> Policy:
    """The best policy found in `seconds`. Its `lower` and `upper` enclose the best possible value at `model.start`.

    The search ends early once `upper - lower` is within `tolerance` of their size. Loading the solver's compiled code
    does not count towards the time.
    """
    for name, value in (("seconds", seconds), ("tolerance", tolerance)):
        if not isinstance(value, numbers.Real) or not value >= 0:
            raise ModelError(f"{name}: expected a number, 0 or more, not {value!r}")
    check_tables(model, "planning by solve, unlike Planner or qmdp,")
    mdp = UnderlyingMDP(model)
    _load_kernels()
    began = time.monotonic()
    with progress("Solving", seconds if seconds < math.inf else None) as report:
        solver = _Solver(model, mdp, began, seconds)
        del mdp  # Frees its copy of the transitions.
        while solver.advance(tolerance) and time.monotonic() < began + seconds:
            report(time.monotonic() - began)
        return solver.policy()


@cache
def _load_kernels() -> None:
    model = DiscreteModel([[1]], [[1]], reward=[0], discount=0.5)
    solver = _Solver(model, UnderlyingMDP(model), time.monotonic(), math.inf)
    solver.advance(0)
    solver._prune()


def _bytes(*stores: Iterable[Any]) -> int:
    return sum(array.nbytes for store in stores for array in store)


def _resize(size: int, *arrays: np.ndarray) -> None:
    """Change the arrays' length in place, so that an old and a new one are not held at once. None may have views."""
    for array in arrays:
        array.resize((size, *array.shape[1:]), refcheck=False)


def _copy_columns(source: np.ndarray, columns: np.ndarray, target: np.ndarray) -> None:
    """`target[:, :len(columns)] = source[:, columns]` with no large temporary, even if both begin at one address."""
    rows = 1 + _COPIED_AT_ONCE // len(columns)
    starts = range(0, len(source), rows)
    for start in reversed(starts) if target.size > source.size else starts:
        target[start : start + rows, : len(columns)] = source[start : start + rows].take(columns, axis=1)


def _undominated(values: np.ndarray) -> np.ndarray:
    """The columns that no other beats in every row, or all if finding out is slow. Of equal ones the first stays."""
    count = values.shape[1]
    if count * values.size > _MOST_WORK // 20:
        return np.arange(count)
    beaten = np.ones((count, count), bool)
    for row in values:
        beaten &= row[:, None] <= row
    return np.flatnonzero(~(beaten & (~beaten.T | np.tri(count, k=-1, dtype=bool))).any(axis=1))


class _Solver:
    """Owns the search's memory, and does what needs the clock."""

    def __init__(self, model: DiscreteModel, mdp: UnderlyingMDP, began: float, seconds: float) -> None:
        self.model, self.deadline = model, began + seconds
        size, actions, kinds = len(model.states), len(model.transitions), len(model.observations)
        tables = Rows.of(model.transitions), Rows.of(model.observation_tables)
        self.problem = bounds.Problem(*tables, mdp.rewards, mdp.discount)
        entries = int(np.diff(tables[1].starts[::size]).max())
        self.branches = bounds.Branches(
            observations=np.empty(kinds, np.int64),
            starts=np.zeros(kinds + 1, np.int64),
            states=np.empty(entries, np.uint32),
            weights=np.empty(entries),
            probs=np.empty(kinds),
            reached=np.empty(size, np.int64),
            spread=np.zeros(size),
            tally=np.zeros(kinds, np.int64),
        )
        self.search = trials.Search(
            np.zeros(1, trials.WALK),
            np.zeros(_LONGEST_TRIAL, np.int64),
            np.empty(kinds),
            np.empty((2, kinds), np.int64),
            np.empty(size),
        )
        self.resolution = 1e-12 * abs(mdp.rewards).max() / (1 - mdp.discount)
        self.search.walk["depth"] = -1
        blind = mdp.blind(began + _SETUP_SHARE * seconds)
        informed = mdp.upper(began + 3 * _SETUP_SHARE * seconds)
        self._inform(informed, began + 4 * _SETUP_SHARE * seconds)
        self.points = bounds.Points(
            filled=np.zeros(1, np.int64),
            starts=np.zeros(_FIRST_POINTS + 1, np.int64),
            states=np.empty(2 * size, np.uint32),
            weights=np.empty(2 * size),
            keys=np.empty(_FIRST_POINTS, np.uint64),
            uppers=np.empty((_FIRST_POINTS, actions)),
            drops=np.empty(_FIRST_POINTS),
            links=np.empty(_FIRST_POINTS, np.int64),
            heads=np.full(size, -1),
            slots=np.zeros(_SLOTS, np.int32),
            informed=informed,
            corners=informed.max(axis=0),
        )
        trials.visit(self.points, np.arange(size, dtype=np.uint32), model.start.probs.copy(), 1.0)
        fixed = _bytes(*tables, self.branches, self.search)
        self.most_bytes = max(_MOST_BYTES - fixed, _MOST_BYTES // 2)  # For the vectors and the beliefs.
        self.memory, self.written = np.empty(0), 0  # Where the vectors lie, and how much of it they have ever filled.
        self._keep_vectors(blind.T, np.arange(actions), np.arange(actions))
        self.lower, self.upper, self.work = 0.0, 0.0, _LEAST_WORK

    def _inform(self, informed: np.ndarray, deadline: float) -> None:
        """Tighten the action values until a sweep hardly changes them, within a fixed amount of work."""
        size, entries = informed.shape[1], len(self.problem.transitions.values)
        work = 50 * entries * len(informed) * len(self.problem.emissions.values) // informed.size + 1
        chunk, first = 1 + size * _MOST_WORK // work, 0.0
        for _ in range(min(1000, 1 + 10 * _MOST_WORK // work)):
            change = 0.0
            for start in range(0, size, chunk):
                if time.monotonic() > deadline:
                    return
                states = np.arange(start, min(size, start + chunk), dtype=np.uint32)
                change = max(change, bounds.inform(self.problem, informed, states, np.ones(1), self.branches))
            first = first or change
            if change <= 1e-3 * first + self.resolution:
                return

    def _keep_vectors(self, values: np.ndarray, actions: np.ndarray, kept: np.ndarray) -> None:
        """Keep some columns of `values`, with room for more."""
        size, count = len(values), len(kept)
        most = max(self.written, (int(self.most_bytes * (1 - _BELIEF_SHARE)) - _bytes(self.points)) // 8)
        room = min(count + count // 2 + 32, most // size - 1) | 1  # An odd stride keeps rows out of one cache set.
        room = max(room, count)
        if size * room > len(self.memory):
            # Once a second copy would matter, all is reserved and the vectors move in place. Unwritten pages are free.
            self.memory = np.empty(size * room if size * room < most // 8 else max(size * room, most))
        self.written = max(self.written, size * room)
        moved = self.memory[: size * room].reshape(size, room)
        _copy_columns(values, kept, moved)
        self.alphas = bounds.AlphaVectors(
            np.array([count]), moved, np.resize(actions[kept], room), np.zeros(room, bool), np.empty(room)
        )

    def _prune(self) -> None:
        """Drop the alpha vectors that are best at no point and that no backup has used since the last pruning."""
        count, alphas = int(self.points.filled[0]), self.alphas
        chunk = 1 + count * _MOST_WORK // (int(self.points.starts[count] + 6 * count) * len(alphas.actions))
        for start in range(0, count, chunk):
            if time.monotonic() > self.deadline:
                return
            trials.mark_best(self.points, alphas, start, min(count, start + chunk))
        kept = np.flatnonzero(alphas.used[: alphas.filled[0]])
        self._keep_vectors(alphas.values, alphas.actions, kept)
        trials.rebuild_sawtooth(self.points)

    def _make_room(self) -> bool:
        points = self.points
        count, size = int(points.filled[0]), len(self.model.states)
        if count == len(points.keys):
            _resize(count + count // 4, points.keys, points.uppers, points.drops, points.links)
            _resize(len(points.keys) + 1, points.starts)
        if (needed := int(points.starts[count]) + size) > len(points.states):
            _resize(needed + needed // 8, points.states, points.weights)
        if self.alphas.filled[0] == len(self.alphas.actions):
            self._prune()
        has_room = self.alphas.filled[0] < len(self.alphas.actions)
        return has_room and 8 * self.written + _bytes(points) < self.most_bytes

    def advance(self, tolerance: float) -> bool:
        """Search for a moment. False once the bounds have met or the memory is used up."""
        goal = tolerance * min(abs(self.lower), abs(self.upper)) + self.resolution
        self.search.walk["least_gain"] = goal * (1 - self.problem.discount) / 10
        stores = self.problem, self.points, self.alphas, self.search, self.branches
        self.lower, self.upper = trials.advance(*stores, self.work, goal)
        self.work = min(_MOST_WORK, self.work * 5 // 4)
        goal = tolerance * min(abs(self.lower), abs(self.upper)) + self.resolution
        return self.upper - self.lower > goal and self._make_room()

    def policy(self) -> Policy:
        """The result. It takes over the vectors' memory, so the search cannot go on."""
        size, count = len(self.alphas.values), self.alphas.filled[0]
        kept = _undominated(self.alphas.values[:, :count])
        _copy_columns(self.alphas.values, kept, self.memory[: size * len(kept)].reshape(size, -1))
        actions = self.alphas.actions[kept]
        del self.alphas
        _resize(size * len(kept), self.memory)
        vectors = self.memory.reshape(size, -1).T
        return Policy._of(self.model, vectors, actions, self.lower, max(self.lower, self.upper))
