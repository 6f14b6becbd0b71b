"""Which components of the state each sensor can observe, from what the model's matrices and functions depend on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from beliefkit.models.compiled.bound import Bound
from beliefkit.models.compiled.terms import Constant, StepContext


class Observability(Constant):
    """Structural observability (Lin, 1974), as far as a filter has met the model's parts.

    A sensor *reads* the components that its reading depends on. It *observes* those, and all that the motion feeds
    into them. `reads` and `observes` hold 1 or 0, with a row for each sensor. One not yet met reads everything.
    """

    def __init__(self, size: int, sensors: int, patterns: Mapping[int | None, np.ndarray], known: Any) -> None:
        self.patterns, self._known = patterns, known
        reads = np.array([patterns[i].any(axis=0) if i in patterns else np.ones(size, bool) for i in range(sensors)])
        motion, observes = patterns.get(None, np.zeros((size, size), bool)), reads.copy()
        for row in observes:
            new = row.copy()
            while new.any():
                new = motion[new].any(axis=0) & ~row
                row |= new
        super().__init__(np.vstack([reads, observes]).astype(float))
        self.reads, self.observes = np.split(self.array, 2)

    @classmethod
    def updated(
        cls, known: dict[int, "Observability"], size: int, sensors: int, parts: Mapping[int | None, Sequence[Bound]]
    ) -> "Observability":
        """The entry of `known` for this size, once it covers these parts: each mode's motion, as None, and sensors."""
        patterns = {key: np.any([part.dependence for part in modes], axis=0) for key, modes in parts.items()}
        table = known.get(size)
        old = {} if table is None else table.patterns
        if table is None or not all(np.array_equal(old.get(key, ()), pattern) for key, pattern in patterns.items()):
            table = known[size] = cls(size, sensors, {**old, **patterns}, known)
        return table

    def fresh(self) -> bool:  # type: ignore[override]
        return self._known[self.shape[1]] is self

    def structure(self, looped: bool) -> Any:
        return self.shape

    def get(self, context: StepContext) -> tuple[Any, Any]:
        """In a kernel: `reads` and `observes`."""
        memory, unknown = context.memory(self), np.full(self.reads.shape, np.nan)
        return context.ops.table(memory, unknown), context.ops.table(memory.at(len(self.constants) // 2), unknown)
