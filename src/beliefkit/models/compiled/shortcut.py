"""The way from a call of `update` straight to its kernel, for a step that is like an earlier one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from beliefkit.jit.ir.evaluation import any_of
from beliefkit.jit.ir.ops import apply
from beliefkit.jit.runtime import entry
from beliefkit.jit.runtime.arguments import Argument
from beliefkit.jit.runtime.native import Kernel
from beliefkit.jit.trace.tracer import CELL, NUMBERS, OBJECTS, TRUTHS, WHOLE
from beliefkit.models.compiled.binding import is_named
from beliefkit.models.compiled.launcher import Launcher
from beliefkit.models.compiled.terms import StepContext
from beliefkit.models.series import Column

Call = Callable[..., bytes | None]


class Shortcut:
    """`call(state, reading, action, *inputs)` runs a kernel as `entry.bind` does, or gives None if anything is unusual.

    `names` are those of the action and the inputs. `nothing` is the reading that stands for None, and `kept` is for the
    filter's own use.
    """

    __slots__ = ("call", "nothing", "source", "kept")

    def __init__(
        self, launcher: Launcher, kernel: Kernel, state_bytes: int, size: int, names: Sequence[str], kept: Any = None
    ) -> None:
        series, constants, width = launcher.series, launcher.constants, launcher.series.observations.shape[2]
        self.source, self.nothing, self.kept = (kernel, constants), [math.nan] * width or None, kept
        reading = Argument((width,) if width else None, is_reading=True)
        arguments = [reading, *(_argument(series.columns.get(name)) for name in names)]
        call = entry.bind(kernel.address, constants.values, state_bytes, size, arguments, self.source)
        call = _by_place(call, series.objects["action"]) if is_named(launcher.model, series) else call
        self.call = _guarded(call, constants.guards) if constants.guards else call

    @staticmethod
    def can_serve(launcher: Launcher) -> bool:
        """Whether every input travels as numbers."""
        series = launcher.series
        objects = [name for name, column in series.columns.items() if column.kind == OBJECTS]
        return not objects or (objects == ["action"] and is_named(launcher.model, series))


def is_fractional(launcher: Launcher, context: StepContext) -> Any:
    """In its kernel: whether an input is not whole, though the code was traced for whole numbers."""
    wholes = [context.inputs[name] for name, (_, kind) in launcher.series.forms if kind in (WHOLE, CELL)]
    return any_of([abs(entry - apply("rint", entry)) > 0.0 for row in wholes for entry in row])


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
