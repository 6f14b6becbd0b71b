"""Binding a model to the arguments of a call, and reading those arguments inside a kernel."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from beliefkit import memory
from beliefkit.errors import ModelError
from beliefkit.jit.ir.arrays import Arrays, padded
from beliefkit.jit.ir.builder import Builder, Memory
from beliefkit.jit.ir.graph import INT
from beliefkit.jit.ir.ops import equal, where
from beliefkit.jit.runtime import native
from beliefkit.jit.runtime.callback import caller
from beliefkit.jit.trace.symbols import Untraceable
from beliefkit.jit.trace.tracer import STATE, Trace, trace
from beliefkit.models.compiled.bound import Additive, Bound
from beliefkit.models.compiled.custom import Custom
from beliefkit.models.compiled.ode import Flow
from beliefkit.models.compiled.terms import Call, Constant, Signature, StepContext
from beliefkit.models.functions import UserFunction
from beliefkit.models.series import Series

if TYPE_CHECKING:
    from beliefkit.models.model import Model

MOST_STATES = 2000
FILTERING, SMOOTHING, SIMULATING = "filtering", "smoothing", "simulating"


def is_fresh(terms: Iterable[Any]) -> bool:
    return all(term.fresh is None or term.fresh() for term in terms)


def signature_of(size: int, belief: Any, series: Series, sensor: int | None) -> Signature:
    """The signature of the motion, or of a sensor. Its sample is the first step that uses it."""

    def sample() -> tuple[Sequence[np.ndarray], Mapping[str, Any]]:
        place = (0, min(1, max(0, int(series.lengths[0]) - 1)))  # The first step's inputs may go unused.
        if sensor is not None and (used := series.readings(sensor)).any():
            place = np.unravel_index(used.argmax(), used.shape)  # type: ignore[assignment]
        ones = {name: np.ones(math.prod(shape)) for name, (shape, _) in series.forms}
        if hasattr(belief, "states"):
            return belief.states[[0, -1]], ones | series.row(*place)
        nudge = np.where(belief.std > 0, belief.std, 1.0) * np.cos(1.0 + np.arange(size)) / 2
        return [belief.mean, belief.mean + nudge], ones | series.row(*place)

    return Signature(size, dict(series.forms), sample)


def _bind(model: "Model", sensor: int | None, size: int, belief: Any, series: Series, purpose: str) -> Bound:
    """A part, traced anew only if something that its functions read has changed."""
    part, width = model.parts[0 if sensor is None else sensor + 1], 0
    if part.scorer is not None and sensor is not None and purpose != SIMULATING:
        width = series.observations.shape[2]
        if series.widths is not None:
            width = int(series.widths[series.readings(sensor)].max(initial=1))
        elif len(model.sensors) > 1 and not series.single:
            width = 1 + int(
                np.flatnonzero(~np.isnan(series.observations[series.readings(sensor)]).all(axis=0)).max(initial=0)
            )
    key = (sensor, size, series.forms, width, purpose if part.mean is None else None)
    bound = model._bound.get(key)
    if bound is None or not is_fresh(bound.terms):
        signature = signature_of(size, belief, series, sensor)
        if part.mean is not None:
            bound = (
                Flow(model.motion, signature)
                if sensor is None and model.motion.tolerance
                else Additive(part, signature)
            )
        elif sensor is None:
            bound = Custom(part, signature, True, purpose == SMOOTHING, 0)
        elif purpose == SIMULATING and part.sampler is None:
            raise ModelError("sampler: a log-likelihood cannot draw readings. Give from_log_likelihood a sampler")
        else:
            bound = Custom(part, signature, purpose == SIMULATING or not part.scorer, purpose != SIMULATING, width)
        for term in bound.terms:
            if isinstance(term, Call):
                term.warn()
        model._bound[key] = bound
    return bound


def bind(
    model: "Model", belief: Any, size: int, series: Series, moves: bool, senses: bool = True, purpose: str = FILTERING
) -> tuple[Any, dict[int, Any]]:
    """The motion, if the series `moves`, and by their places the sensors that it uses. Fits the series to them."""
    if model.size not in (None, size):
        raise ModelError(f"belief: has {size} components, but the model's state has {model.size}")
    if size > MOST_STATES:
        raise ModelError(f"belief: has {size} components, and the limit is {MOST_STATES}")
    caller.objects, sensors = series.objects, {}
    motion = _bind(model, None, size, belief, series, purpose) if moves else None
    for index in range(len(model.sensors) if senses else 0):
        if len(model.sensors) == 1 or (series.which == index).any():
            try:
                sensors[index] = _bind(model, index, size, belief, series, purpose)
            except ModelError:
                if purpose == SIMULATING or series.readings(index).any():
                    raise
    series.fit_readings({index: sensor.size for index, sensor in sensors.items()}, len(model.sensors) > 1)
    return motion, sensors


def too_large_to_unroll(parts: list[Any], thorough: bool = False) -> bool:
    """Whether drawing from these parts and scoring by them would take too long to compile entry by entry. Zeros cost
    nothing, unless the algebra is `thorough` and fills them in."""
    for part in filter(None, parts):
        entries = sum(np.count_nonzero(term.constants) for term in part.terms if isinstance(term, Constant))
        dense = thorough or (isinstance(part, Additive) and not part.noise.diagonal)
        if entries > 3000 or part.size > (24 if dense else 400):
            return True
    return False


class Constants:
    """The constants of some bound parts, end to end."""

    @classmethod
    def of(cls, model: "Model", parts: list[Any], looped: bool) -> "Constants":
        """One of the model's last few, if it is for these very parts."""
        for known in model._constants:
            if known.parts == parts and known.looped == looped:
                return known
        made = cls(parts, looped)
        model._constants = [made, *model._constants[:7]]
        return made

    def __init__(self, parts: list[Any], looped: bool) -> None:
        self.parts, self.looped = parts, looped
        self._kernels: dict[Hashable, native.Kernel] = {}
        self.terms = [term for part in parts if part is not None for term in part.terms]
        self.structure = tuple(part and part.structure(looped) for part in parts)
        sizes = [padded(len(term.constants)) for term in self.terms]
        starts = list(itertools.accumulate(sizes, initial=0))
        self.values = memory.aligned(starts[-1])
        self.offsets = dict(zip(self.terms, starts, strict=False))
        self.structure += (tuple(self.offsets[term] for term in self.terms),)
        for term, start in self.offsets.items():
            self.values[start : start + len(term.constants)] = term.constants
        self.compiled = all(term.compiled for term in self.terms)
        self.guards = [term.fresh for term in self.offsets if term.fresh is not None]

    def kernel(self, key: Hashable, write: Callable[[Builder], None]) -> native.Kernel:
        """`key` holds all that decides the kernel's code besides the parts."""
        if key not in self._kernels:
            self._kernels[key] = native.kernel((key, self.structure), write)
        return self._kernels[key]

    def context(
        self, ops: Arrays, memory: Memory, inputs: Mapping[str, list[Any]], angles: tuple[int, ...]
    ) -> StepContext:
        return StepContext(ops, memory, self.offsets, inputs, angles)


def series_arrays(series: Series) -> tuple[np.ndarray, ...]:
    """What a `Reader` reads."""
    return series.lengths, series.which, series.observations, *(column.values for column in series.columns.values())


class Reader:
    """A series inside a kernel, whose arrays start at `position` among the kernel's."""

    def __init__(self, k: Builder, position: int, forms: Sequence[tuple[str, Any]], track: Any) -> None:
        self.length = k.array(position, INT)[track]
        self._which, self._observations = by_step(k, position + 1, track, INT), by_step(k, position + 2, track)
        self._columns = {
            name: (by_step(k, position + 3 + i, track), math.prod(shape)) for i, (name, (shape, _)) in enumerate(forms)
        }
        self.end = position + 3 + len(forms)

    def which(self, step: Any) -> Any:
        return self._which(step)[0]

    def observation(self, step: Any) -> Memory:
        return self._observations(step)

    def inputs(self, step: Any) -> dict[str, list[Any]]:
        return {name: [row(step)[i] for i in range(size)] for name, (row, size) in self._columns.items()}


def by_step(k: Builder, position: int, track: Any, kind: str = "double") -> Callable[[Any], Memory]:
    """What gives a step's row of an array of (tracks, steps, ...), where an axis of length 1 serves for all."""
    array = k.array(position, kind)
    across, along = (where(equal(array.shape[axis], 1), 0, array.stride(axis)) for axis in (0, 1))
    start = array.at(track * across)
    return lambda step: start.at(step * along)


def probe(function: UserFunction, size: int | None) -> Trace | None:
    """A trace made before any belief or input is known, by trying likely shapes. None if it does not trace."""
    names = [name for name in function.parameters() if function.required[name]]
    sizes = [size] if size else [*range(1, 13), 15] if function.takes_state() else [0]
    choices = itertools.product([(), (2,), (3,), (1,), (4,), (6,)], repeat=len(names))
    for shapes, n in itertools.islice(((shapes, n) for shapes in choices for n in sizes), 1000):
        state = {STATE: (n,)} if function.takes_state() else {}
        try:
            return trace(function.function, state | dict(zip(names, shapes, strict=True)), "rng" in function.required)
        except Untraceable:
            break
        except Exception:
            continue
    return None


def would_compile(model: "Model") -> bool:
    """Whether every function traces: as it did when last used, or else as far as a probe can tell."""
    calls = [term for bound in list(model._bound.values()) for term in bound.terms if isinstance(term, Call)]
    known = {call.function: call.compiled for call in calls}
    for part in model.parts:
        unused = (
            part.sampler if part.role == "sensor" and part.scorer else part.scorer if part.role == "motion" else None
        )
        for function in part.functions:
            if function is not unused and not (known[function] if function in known else probe(function, model.size)):
                return False
    return True
