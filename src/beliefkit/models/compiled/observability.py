"""Which components of the state each sensor can observe, from what the model's matrices and functions depend on."""

import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from beliefkit.models.compiled.bound import Bound
from beliefkit.models.compiled.terms import Constant, StepContext

Patterns = Mapping[int | None, tuple[int, ...]]  # `Bound.dependence` of each sensor, and of the motion as None.


def bits(mask: int, size: int) -> np.ndarray:
    """Whether each of the lowest bits is set."""
    octets = np.frombuffer(mask.to_bytes(-(-size // 8), "little"), np.uint8)
    return np.unpackbits(octets, count=size, bitorder="little").view(bool)


def _union(masks: Iterable[int]) -> int:
    return reduce(operator.or_, masks, 0)


class Observability(Constant):
    """Structural observability (Lin, 1974), as far as a filter has met the model's parts.

    A sensor *reads* the components that its reading depends on. It *observes* those, and all that the motion feeds
    into them. `reads` and `observes` hold 1 or 0, with a row for each sensor. One not yet met reads everything.
    """

    def __init__(self, size: int, sensors: int, patterns: Patterns) -> None:
        self.patterns, motion = patterns, patterns.get(None, (0,) * size)
        reads, observes = [_union(patterns.get(i, [(1 << size) - 1])) for i in range(sensors)], []
        for observed in reads:
            new = observed
            while new:
                new = _union(motion[i] for i in np.flatnonzero(bits(new, size))) & ~observed
                observed |= new
            observes.append(observed)
        super().__init__(np.array([bits(mask, size) for mask in reads + observes], float))
        self.reads, self.observes = np.split(self.array, 2)

    @classmethod
    def updated(
        cls, known: dict[int, "Observability"], size: int, sensors: int, parts: Mapping[int | None, Sequence[Bound]]
    ) -> "Observability":
        """The entry of `known` for this size, once it covers these parts, which are given for each mode."""
        table = known.get(size)
        patterns = dict(table.patterns) if table else {}
        for key, modes in parts.items():
            patterns[key] = tuple(map(_union, zip(*(part.dependence for part in modes), strict=True)))
        if table is None or patterns != table.patterns:
            table = known[size] = cls(size, sensors, patterns)
        return table

    def structure(self, looped: bool) -> Hashable:
        return self.shape

    def get(self, context: StepContext) -> tuple[Any, Any]:
        """In a kernel: `reads` and `observes`."""
        memory, unknown = context.memory(self), np.full(self.reads.shape, np.nan)
        return context.ops.table(memory, unknown), context.ops.table(memory.at(len(self.constants) // 2), unknown)
