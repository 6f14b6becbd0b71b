"""How a cloud came about: enough to replay each particle's recent path from its random numbers."""

import gc
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs.source import Source
from beliefkit.jit.trace.tracer import OBJECTS

# A step's row starts with three integers. Then come a log-likelihood and the state that it is of, or NaN: a witness,
# by which a replay tells that the sensor is still the same. The reading and the inputs follow.
SEED, FLAGS, SENSOR, WITNESS = range(4)


@dataclass(eq=False)
class Layout:
    """What the rows of some steps hold.

    Attributes:
        width: The room for a reading.
        forms: The name, shape and kind of each input.
        sizes: By each sensor's place in the model, the length of its readings.
        moves: Whether the motion was bound.
        bound: The model that took the steps. A file does not hold it.
        objects: By name, the inputs that are not numbers. A row holds an index into them.
        object_size: The bytes of those of one step.
    """

    width: int
    forms: tuple[tuple[str, tuple[tuple[int, ...], str]], ...]
    sizes: dict[int, int]
    moves: bool
    bound: Any = None
    objects: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    object_size: int = 0

    @property
    def can_be_saved(self) -> bool:
        """Whether all its inputs are numbers or text."""
        return all(each is None or type(each) is str for objects in self.objects.values() for each in objects)

    @property
    def is_sound(self) -> bool:
        """Whether a file could rightly have held it."""
        lengths = [self.width, *(length for _, (shape, _) in self.forms for length in shape)]
        named = all(name in self.objects for name, (_, kind) in self.forms if OBJECTS in kind)
        return min(lengths) >= 0 and named and self.can_be_saved

    def columns(self, size: int) -> int:
        """The length of a row, for a state of this size."""
        return WITNESS + 1 + size + self.width + sum(math.prod(shape) for _, (shape, _) in self.forms)

    def tick_size(self, rows: np.ndarray) -> int:
        """The bytes that a move or a reading counts for. It is rounded up, for the objects around a row."""
        return -(-8 * rows.shape[1] // 256) * 256 + self.object_size


def held_size(item: object, depth: int = 4) -> int:
    """About how many bytes an input keeps alive."""
    if isinstance(item, np.ndarray):
        return item.nbytes
    inner = [] if callable(item) or isinstance(item, ModuleType) or not depth else gc.get_referents(item)
    some = inner[:: 1 + len(inner) // 16]
    return sys.getsizeof(item) + sum(held_size(each, depth - 1) for each in some) * len(inner) // max(1, len(some))


@dataclass(eq=False)
class Birth:
    """Particles are drawn from a source: all of them at the start, and some when they are injected.

    `is_tested` is false for bare samples, until they have been tested for being normal.
    """

    source: Source
    is_start: bool = True
    is_tested: bool = True

    @cached_property
    def is_exhaustive(self) -> bool:
        """Whether its states are every combination of some ranges of whole numbers: a full list, and not a sample."""
        states = self.source.centres
        combinations = math.prod((np.ptp(states, axis=0) + 1).tolist())
        return combinations <= len(states) and not (states % 1).any() and combinations == len(np.unique(states, axis=0))

    def stretch(self, states: Any, draws: np.ndarray | None = None) -> "Stretch":
        """This birth, which gave these states or took these draws."""
        size = self.source.centres.nbytes + draws.nbytes if draws is not None else 8 * math.prod(states.shape)
        return Stretch(None, None, states, self, draws=draws, size=size)


class Stretch(NamedTuple):
    """A birth, or some steps with no resampling between them. Arrays have a column for each particle.

    Attributes:
        before: The stretch before this one.
        ancestors: Each particle's place in that stretch, if the cloud was resampled in between.
        states: The particles before these steps, if they were kept. For the start, the particles that it gave.
        rows: A row for each step.
        draws, keys: Random numbers as standard normal ones, and a key for each move, where no seed gives them.
        ticks, numbers, size: How many moves and readings, how many random numbers for a particle, and how many bytes.
    """

    before: "Stretch | None"
    ancestors: np.ndarray | None
    states: np.ndarray | None
    rule: Layout | Birth
    rows: np.ndarray | None = None
    draws: np.ndarray | None = None
    keys: np.ndarray | None = None
    ticks: int = 0
    numbers: int = 0
    size: int = 0

    @property
    def is_anchor(self) -> bool:
        """Whether a replay can begin with it."""
        return self.states is not None or (isinstance(self.rule, Birth) and self.rule.is_start)


def linked(stretches: Iterable[Stretch], before: Stretch | None = None) -> Stretch | None:
    """The last of these stretches, each following the one before."""
    for stretch in stretches:
        before = Stretch(before, *stretch[1:])
    return before


@dataclass(slots=True)
class History:
    """A filter works on a copy, and never changes a stretch. Time is counted in ticks: one a move and one a reading.

    Attributes:
        last: The latest stretch.
        ancestors: Each particle's place in it, if the cloud has been resampled since.
        numbers, size: The sums of the stretches'.
        ticks: The time now.
        kept_at, kept_numbers: `ticks` and `numbers` when the particles were last kept.
        is_due: Whether they are to be kept before the next move.
        is_fragile: Whether a replay may fail, so that they are kept before every move.
        is_opaque: Whether one has failed.
        has_moved, is_noisy: Whether there was a move since the start, and whether it was random.
        is_fixed: Whether the start is only bare samples, once that has been asked.
        paid_until, idle_until: When the moves so far will be paid for, and when to look for a window again.
        window: The ticks that the last window took.
        rank: If the cloud is depleted, in how many directions it was spread before, and otherwise 0.
        is_bare: Whether the particles are still in the order in which they were given.
        was_lost, has_warned: Whether the last reading was lost, and whether depletion has been reported.
    """

    last: Stretch | None = field(default=None, repr=False)
    ancestors: np.ndarray | None = field(default=None, repr=False)
    numbers: int = 0
    size: int = 0
    ticks: int = 0
    kept_at: int = 0
    kept_numbers: int = 0
    is_due: bool = False
    is_fragile: bool = False
    is_opaque: bool = False
    has_moved: bool = False
    is_noisy: bool = False
    is_fixed: bool | None = None
    paid_until: int = 0
    idle_until: int = 0
    window: int = 0
    rank: int = 0
    is_bare: bool = False
    was_lost: bool = False
    has_warned: bool = False

    @classmethod
    def started(cls, birth: Birth, states: np.ndarray) -> "History":
        """That of particles, as columns, which have just been drawn."""
        stretch = birth.stretch(states)
        return cls(stretch, size=stretch.size)

    def copy(self) -> "History":
        return History(*_FIELDS(self))

    def forget(self) -> None:
        """The particles were changed in a way that cannot be replayed."""
        self.last = self.ancestors = None
        self.numbers = self.size = self.kept_numbers = self.window = 0
        self.kept_at, self.is_due = self.ticks, True

    def backwards(self) -> Iterator[Stretch]:
        stretch = self.last
        while stretch is not None:
            yield stretch
            stretch = stretch.before


_FIELDS = attrgetter(*History.__slots__)
