"""The hook by which a notebook shows a belief or a run."""

from collections.abc import Callable
from typing import ClassVar


class Displayed:
    """A value that a notebook shows as a picture. The package sets `draw`, since drawing lives in a layer above."""

    __slots__ = ()
    draw: ClassVar[Callable[[object], str]]

    def _repr_html_(self) -> str:
        return Displayed.draw(self)
