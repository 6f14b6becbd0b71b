"""The state of one trace: its graph, the branch decisions in force, its faults and its draws."""

import importlib
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from beliefkit.jit.ir.graph import FLOAT, Graph, Scalar, Value
from beliefkit.jit.ir.ops import apply, negate

_MOST_OPERATIONS, _MOST_DECISIONS = 500_000, 64
# Past these, a trace starts again with the function's branches and loops as regions.
_FEW_OPERATIONS, _FEW_DECISIONS = 4000, 12


class _Active(threading.local):
    recording: Any = None


active = _Active()


def current() -> "Recording":
    return active.recording


def lazily(name: str) -> Any:
    """A module of the tracer that few functions need, and which is imported only for them."""
    return importlib.import_module(f"{__package__}.{name}")


class Untraceable(Exception):
    """The code does something that a kernel cannot. Catching it does not help: the path is left to Python."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        if active.recording is not None:
            active.recording.refusal = active.recording.refusal or self


def certain(error: Exception) -> Exception:
    """Mark an error as being of the class that plain Python raises here, so that a user's handler may catch it."""
    vars(error)["certain"] = True
    return error


def is_certain(error: BaseException) -> bool:
    return vars(error).get("certain") is True


@contextmanager
def as_in_python(*kinds: type[Exception]) -> Iterator[None]:
    """Errors of these classes are `certain`."""
    try:
        yield
    except kinds as error:
        certain(error)
        raise


class Abandon(BaseException):
    """Ends the whole trace, with a reason, or without one to start it again."""


class Effects(NamedTuple):
    """What a path has done besides computing: its count of each kind of draw, and the storages that it has outdated."""

    normal: Any = 0.0
    uniform: Any = 0.0
    stale: frozenset[Any] = frozenset()


class Strategy:
    """What earlier attempts have found: whether regions are needed, and which loops and merges must not be made."""

    def __init__(self) -> None:
        self.regions = False
        self.avoided: set[Hashable] = set()
        self.inlined: set[Hashable] = set()  # Code that is no longer a region, as its results could not be merged.

    def avoid(self, sites: set[Hashable], reason: str) -> Abandon:
        if sites <= self.avoided:
            return Abandon(reason)
        self.avoided |= sites
        return Abandon()

    def need_regions(self) -> None:
        if not self.regions:
            self.regions = True
            raise Abandon


class Recording(Graph):
    """
    Attributes:
        decisions: The truth of each condition on the present path; `reached` is their conjunction.
        planned, made: The choices that the innermost region is to repeat, and those that it has made.
        faults: The conditions under which only Python can give the result.
        obstacles: The exceptions that have ended paths.
        levels: The depth of the innermost loop whose state each value depends on.
        blurred: The merges that have made one number of a Python integer and a NumPy one.
        untyped: The merges that have made one number of any two types.
        watched: The lists and dicts that a merge has copied or made, with what they held and that merge's site.
        foreign: Whether it draws from a generator that is not its `rng`.
        catches: Whether the code may catch exceptions.
    """

    call: Any  # Calls a library's function on arguments that may be traced.

    def __init__(self, strategy: Strategy) -> None:
        super().__init__()
        self.strategy, self.effects, self.work, self.depth = strategy, Effects(), 0, 0
        self.decisions: dict[Value, bool] = {}
        self.reached: Any = True
        self.planned: list[bool] = []
        self.made: list[tuple[Value, bool]] = []
        self.faults: dict[Scalar, None] = {}
        self.obstacles: list[Exception] = []
        self.refusal: Exception | None = None
        self.levels: dict[Value, int] = {}
        self.tables: dict[Hashable, Any] = {}
        self.blurred: set[Hashable] = set()
        self.untyped: set[Hashable] = set()
        self.watched: dict[int, tuple[Any, Any, set[Hashable]]] = {}
        self.foreign = self.catches = False

    def make(self, op: str, *args: Any, kind: str = "", width: int = 0) -> Any:
        self.spend(1)
        value = super().make(op, *args, kind=kind, width=width)
        if self.depth and type(value) is Value and value not in self.levels:
            self.levels[value] = max(map(self.level, value.args))
        return value

    def spend(self, operations: int) -> None:
        self.work += operations
        if self.work > _FEW_OPERATIONS:
            self.strategy.need_regions()
        if self.work > _MOST_OPERATIONS:
            raise Abandon(f"it takes more than {_MOST_OPERATIONS:,} operations on single numbers")

    def level(self, value: object) -> int:
        return self.levels.get(value, 0) if type(value) is Value else 0

    def decide(self, condition: Scalar) -> bool:
        """Take one way. The innermost region later runs again to take the other."""
        if type(condition) is not Value:
            return bool(condition)
        if condition.op == "xor" and condition.args[1] is True:
            return not self.decide(condition.args[0])
        if condition not in self.decisions:
            if len(self.made) >= _FEW_DECISIONS:
                self.strategy.need_regions()
            if len(self.made) >= _MOST_DECISIONS:
                raise Untraceable(f"it decides on traced values more than {_MOST_DECISIONS} times in a row")
            choice = self.planned[len(self.made)] if len(self.made) < len(self.planned) else True
            self.decisions[condition] = choice
            self.made.append((condition, choice))
            self.reached = apply("and", self.reached, condition if choice else negate(condition))
        return self.decisions[condition]

    def fault(self, condition: Scalar) -> None:
        """Leave the result to Python where this path is taken and the condition holds."""
        if (found := apply("and", self.reached, condition)) is not False:
            self.faults[found] = None

    def draw(self, kind: str) -> Value:
        """The next `normal` or `uniform` number."""
        index = getattr(self.effects, kind)
        self.effects = self.effects._replace(**{kind: apply("add", index, 1.0)})
        return self.make(kind, *((0, index) if type(index) is Value else (int(index),)), kind=FLOAT)
