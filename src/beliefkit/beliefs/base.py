"""What every belief has in common."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Self, TypeVar

import numpy as np

from beliefkit.beliefs.step import Step
from beliefkit.display import Displayed

BeliefT = TypeVar("BeliefT")


class Belief(Displayed):
    """An immutable distribution over states.

    A subclass that gives `to_arrays` and `from_arrays` can be saved, and loads wherever it has been defined.
    """

    __slots__ = ()
    kinds: ClassVar[dict[str, type["Belief"]]] = {}
    kind: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        if "from_arrays" in vars(cls):
            ours = cls.__module__.startswith("beliefkit.")
            cls.kind = cls.__name__ if ours else f"user.{cls.__qualname__}"
            Belief.kinds[cls.kind] = cls

    if TYPE_CHECKING:

        @property
        def step(self) -> Step | None: ...
    else:
        step = None  # What the correction that led here found. A subclass may set it, or give a property.

    def succeeded_by(self, belief: BeliefT) -> BeliefT:
        """A belief that was made afresh from this one, with what this one remembers of its sensors' gates."""
        return belief

    def to_arrays(self) -> dict[str, np.ndarray]:
        """What a file holds of this belief."""
        raise NotImplementedError

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """The belief that gave these arrays. They come from a file, so check them."""
        raise NotImplementedError
