"""Which components of the state each sensor can observe, from what the model's matrices and functions depend on."""

import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from beliefkit.models.compiled.bound import Bound
from beliefkit.models.compiled.terms import Constant, StepContext
from beliefkit.numerics.spaces import Space

Patterns = Mapping[int | None, tuple[int, ...]]  # `Bound.dependence` of each sensor, and of the motion as None.


def bits(mask: int, size: int) -> np.ndarray:
    """Whether each of the lowest bits is set."""
    octets = np.frombuffer(mask.to_bytes(-(-size // 8), "little"), np.uint8)
    return np.unpackbits(octets, count=size, bitorder="little").view(bool)


def _union(masks: Iterable[int]) -> int:
    return reduce(operator.or_, masks, 0)


class Tables(NamedTuple):
    """1 or 0 for each entry of a step of the state, with a row for each sensor. One not yet met reads everything.

    Attributes:
        reads: What its reading depends on.
        observes: That, and all that the motion feeds into it.
        fixed: What it reads if it always looks the same way; nothing if an input, such as a landmark, turns it.
    """

    reads: Any
    observes: Any
    fixed: Any


class Observability(Constant):
    """Structural observability (Lin, 1974), as far as a filter has met the model's parts."""

    def __init__(self, space: Space, sensors: int, patterns: Patterns, fixed: frozenset[int | None]) -> None:
        size = space.size
        self.patterns, self.fixed, motion = patterns, fixed, patterns.get(None, (0,) * size)
        reads, observes = [_union(patterns.get(i, [(1 << size) - 1])) for i in range(sensors)], []
        for observed in reads:
            new = observed
            while new:
                new = _union(motion[i] for i in np.flatnonzero(bits(new, size))) & ~observed
                observed |= new
            observes.append(observed)
        masks = [*reads, *observes, *(mask if i in fixed else 0 for i, mask in enumerate(reads))]
        super().__init__(np.sign(space.pooled(np.array([bits(mask, size) for mask in masks], float))))
        self.tables = Tables(*np.split(self.array, 3))

    @classmethod
    def updated(
        cls, known: dict[int, "Observability"], space: Space, sensors: int, parts: Mapping[int | None, Sequence[Bound]]
    ) -> "Observability":
        """The entry of `known` for this size, once it covers these parts, which are given for each mode."""
        table = known.get(space.size)
        patterns, fixed = (dict(table.patterns), table.fixed) if table else ({}, frozenset())
        for key, modes in parts.items():
            patterns[key] = tuple(map(_union, zip(*(part.dependence for part in modes), strict=True)))
        if table is None or patterns != table.patterns:
            fixed |= {key for key, modes in parts.items() if not any(part.turns for part in modes)}
            table = known[space.size] = cls(space, sensors, patterns, fixed)
        return table

    def structure(self, looped: bool) -> Hashable:
        return self.shape

    def get(self, context: StepContext) -> Tables:
        memory, unknown, step = context.memory(self), np.full(self.tables.reads.shape, np.nan), len(self.constants) // 3
        return Tables(*(context.ops.table(memory.at(i * step), unknown) for i in range(3)))
