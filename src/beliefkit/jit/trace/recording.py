"""The state of one trace: its graph, the branch decisions in force, its faults and its draws."""

import importlib
import math
import threading
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from beliefkit.jit.ir.graph import BOOL, FLOAT, INT, Graph, Scalar, Value
from beliefkit.jit.ir.ops import apply, as_number, is_finite, negate, where

_MOST_OPERATIONS, _MOST_DECISIONS = 500_000, 64
_MOST_REPLAYS = 20  # It leaves room for a path for each likely value of an index.
_LONG_PATH = 4000  # In operations. A shorter path costs little to try again.
# Past these, a trace starts again with the function's branches and loops as regions.
_FEW_OPERATIONS, _FEW_DECISIONS = 4000, 12
# What is finite if its operands are, but for an overflow of a sum or product.
_FINITE = {"input", "normal", "uniform", "table", "add", "sub", "mul", "fma", "neg", "fabs", "select", "float", "int"}
_FINITE |= {"sin", "cos", "tan", "atan", "atan2", "hypot", "tanh", "floor", "ceil", "trunc", "rint", "copysign"}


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
    """What a path has done besides computing: its count of each kind of draw, and the storages that it has outdated.

    It is `muted` while it makes the arguments of a message that is not logged.
    """

    normal: Any = 0.0
    uniform: Any = 0.0
    stale: frozenset[Any] = frozenset()
    muted: bool = False


class Strategy:
    """What earlier attempts have found: whether regions are needed, and which loops and merges must not be made."""

    def __init__(self) -> None:
        self.regions = False
        self.folds_zeros = True  # Whether 0 times a doubtful value is 0, with a fault where it would be NaN.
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
        faults: The conditions under which only Python can give the result, each with its exception if it has one.
        obstacles: The exceptions that have ended paths.
        levels: The depth of the innermost loop whose state each value depends on.
        blurred: The merges that have made one number of a Python integer and a NumPy one.
        untyped: The merges that have made one number of any two types.
        watched: The lists and dicts that a merge has copied or made, with what they held and that merge's site.
        lists: By id, each list that the code made empty, with its site and the lengths at which it could not be merged.
        counted: The mask whose true entries each of these values counts.
        foreign: Whether it draws from a generator that is not its `rng`.
        catches: Whether the code may catch exceptions.
        doubtful: The values that may be NaN or infinite.
        folded, discards: Whether a product of 0 and such a value has been folded; whether a mask may discard one.
    """

    call: Any  # Calls a library's function on arguments that may be traced.

    def __init__(self, strategy: Strategy) -> None:
        super().__init__()
        self.strategy, self.effects, self.work, self.depth = strategy, Effects(), 0, 0
        self.decisions: dict[Value, bool] = {}
        self.reached: Any = True
        self.planned: list[bool] = []
        self.made: list[tuple[Value, bool]] = []
        self.faults: dict[Scalar, Exception | None] = {}
        self.obstacles: list[Exception] = []
        self.refusal: Exception | None = None
        self.levels: dict[Value, int] = {}
        self.tables: dict[Hashable, Any] = {}
        self.blurred: set[Hashable] = set()
        self.untyped: set[Hashable] = set()
        self.watched: dict[int, tuple[Any, Any, set[Hashable]]] = {}
        self.lists: dict[int, tuple[list[Any], Hashable, set[int]]] = {}
        self.counted: dict[Scalar, Any] = {}
        self.doubtful: set[Value] = set()
        self.foreign = self.catches = self.folded = self.discards = False

    def make(self, op: str, *args: Any, kind: str = "", width: int = 0) -> Any:
        self.spend(1)
        value = super().make(op, *args, kind=kind, width=width)
        if self.depth and type(value) is Value and value not in self.levels:
            self.levels[value] = max(map(self.level, value.args))
        if type(value) is not Value:
            return self._zero(op, *args) if op in ("mul", "div") else value
        if value.kind != BOOL and self._may_not_be_finite(value):
            self.doubtful.add(value)
        return value

    def _may_not_be_finite(self, value: Value) -> bool:
        scales = value.op == "div" and type(value.args[1]) is not Value and value.args[1] != 0
        return not (value.op in _FINITE or scales) or any(
            arg in self.doubtful or (type(arg) is float and not math.isfinite(arg)) for arg in value.args
        )

    def _zero(self, op: str, a: Scalar, b: Scalar) -> Scalar:
        """A constant 0 times or over a value. Folding it keeps sparse matrices sparse, but 0 × ∞ and 0 / 0 are NaN."""
        value: Any = a if type(a) is Value else b
        if op == "mul" and value not in self.doubtful:
            return 0 if value.kind == INT else 0.0
        defined = is_finite(value) if op == "mul" else abs(value) > 0.0
        if not self.strategy.folds_zeros:
            return where(defined, 0.0, math.nan)
        self.folded = True
        self.fault(negate(defined))
        return 0.0

    def may_discard(self, values: Iterable[Any]) -> None:
        """A mask picks among these. Code that masks NaN expects it, so a fault for each would be too slow."""
        self.discards = self.discards or not self.doubtful.isdisjoint(values)

    def spend(self, operations: int) -> None:
        self.work += operations
        if self.work > _FEW_OPERATIONS:
            self.strategy.need_regions()
        if self.work > _MOST_OPERATIONS:
            raise Abandon(f"it takes more than {_MOST_OPERATIONS:,} operations on single numbers")

    def check_replays(self, work: int) -> None:
        """Give up early on a growing chain of decisions, if running its long path again for each will cost too much."""
        ahead = work * (_MOST_DECISIONS - len(self.made))
        if len(self.made) > _MOST_REPLAYS and work > _LONG_PATH and self.work + ahead > _MOST_OPERATIONS:
            raise Abandon(f"it has more than {_MOST_REPLAYS} branches in a row that cannot be merged")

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

    def fault(self, condition: Scalar, cause: Exception | None = None) -> None:
        """Leave the result to Python where this path is taken and the condition holds."""
        if (found := apply("and", self.reached, condition)) is not False:
            self.faults[found] = cause

    def draw(self, kind: str, taken: Scalar = True) -> Value:
        """The next `normal` or `uniform` number. Unless it is `taken`, it is still the next."""
        index = getattr(self.effects, kind)
        self.effects = self.effects._replace(**{kind: apply("add", index, as_number(taken))})
        return self.make(kind, *((0, index) if type(index) is Value else (int(index),)), kind=FLOAT)
