"""The way from a call of `update` straight to its kernel, for a step that is like an earlier one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from beliefkit.beliefs.packed import Layout
from beliefkit.beliefs.views import views_for
from beliefkit.jit.runtime import entry
from beliefkit.jit.runtime.arguments import Argument
from beliefkit.jit.runtime.native import Kernel
from beliefkit.jit.trace.tracer import CELL, NUMBERS, OBJECTS, TRUTHS
from beliefkit.models.compiled.binding import is_named
from beliefkit.models.compiled.launcher import Launcher
from beliefkit.models.series import Column

Call = Callable[..., bytes | None]


class Shortcut:
    """`call(packed, reading, action, *inputs)` gives the new packed belief, or None if anything is unusual.

    `nothing` is the reading that stands for None, and `views` read the new belief if it is a Gaussian.
    """

    __slots__ = ("call", "nothing", "views", "source")

    def __init__(self, launcher: Launcher, kernel: Kernel, layout: Layout, size: int, names: Sequence[str]) -> None:
        series, constants, width = launcher.series, launcher.constants, launcher.series.observations.shape[2]
        self.source, self.nothing = (kernel, constants), [math.nan] * width or None
        self.views = views_for(layout.size, layout.dof) if layout.modes == 1 else None
        reading = Argument((width,) if width else None, is_reading=True)
        arguments = [reading, *(_argument(series.columns.get(name)) for name in names)]
        call = entry.bind(kernel.address, constants.values, 8 * layout.records, size, arguments, self.source)
        call = _by_place(call, series.objects["action"]) if is_named(launcher.model, series) else call
        self.call = _guarded(call, constants.guards) if constants.guards else call

    @staticmethod
    def can_serve(launcher: Launcher) -> bool:
        """Whether every input travels as numbers."""
        series = launcher.series
        objects = [name for name, column in series.columns.items() if column.kind == OBJECTS]
        return not objects or (objects == ["action"] and is_named(launcher.model, series))


def _argument(column: Column | None) -> Argument:
    if column is None:
        return Argument(None)
    is_tuple = None if column.kind == NUMBERS else column.kind == CELL
    return Argument(column.shape, is_truth=column.kind == TRUTHS, is_tuple=is_tuple)


def _by_place(call: Call, actions: Sequence[Any]) -> Call:
    """The call, given one of the model's named actions and not its place."""
    places = {each if type(each) is str else id(each): place for place, each in enumerate(actions)}

    def named(packed: bytes, reading: Any, action: Any, *inputs: Any) -> bytes | None:
        return call(packed, reading, places.get(action if type(action) is str else id(action)), *inputs)

    return named


def _guarded(call: Call, guards: list[Callable[[], bool]]) -> Call:
    """The call, refusing once anything that the model's functions read has changed."""

    def guarded(*args: Any) -> bytes | None:
        for fresh in guards:
            if not fresh():
                return None
        return call(*args)

    return guarded
