"""The one way from a model to a kernel: binding, the choice to unroll, cache keys, and the kernel's arguments."""

import ctypes
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from beliefkit import memory
from beliefkit.beliefs.continuous import Continuous
from beliefkit.errors import ModelError
from beliefkit.jit.ir.arrays import Arrays, padded
from beliefkit.jit.ir.builder import LANES, Array, Buffer, Builder
from beliefkit.jit.ir.graph import FLOAT, INT
from beliefkit.jit.ir.looped import LoopedArrays
from beliefkit.jit.ir.ops import equal, is_nan, where
from beliefkit.jit.runtime import native
from beliefkit.models.compiled.binding import FILTERING, attach, bind, check_belief, is_named, used_sensors
from beliefkit.models.compiled.bound import Bound
from beliefkit.models.compiled.diagnosis import explain
from beliefkit.models.compiled.observability import Observability
from beliefkit.models.compiled.separation import coupled
from beliefkit.models.compiled.terms import Call, StepContext, Term
from beliefkit.models.series import Series
from beliefkit.numerics.spaces import Space

if TYPE_CHECKING:
    from beliefkit.models.model import Model

_KEPT = 8
_LARGEST_SEPARATED, _MOST_SEPARATED_WORK = 18, 2 * 6**3  # Components, and the sum of the cubes of the groups' sizes.
_VALUES = operator.attrgetter("values")


class Constants:
    """The numbers of some bound parts and other terms, end to end, and the kernels that have read them."""

    def __init__(self, members: list[Bound | Term], looped: bool) -> None:
        self.members, self.looped = members, looped
        self.kernels: dict[Hashable, native.Kernel] = {}
        self.layouts: dict[Hashable, Any] = {}  # How a particle filter notes their steps.
        terms = [term for member in members for term in (member.terms if isinstance(member, Bound) else [member])]
        starts = list(itertools.accumulate((padded(len(term.constants)) for term in terms), initial=0))
        self.offsets, self.values = dict(zip(terms, starts, strict=False)), memory.aligned(starts[-1])
        for term, start in self.offsets.items():
            self.values[start : start + len(term.constants)] = term.constants
        self.structure = tuple(member.structure(looped) for member in members), tuple(map(self.offsets.get, terms))
        self.compiled = all(term.compiled for term in terms)
        self.vectorized = [term for term in terms if isinstance(term, Call) and term.function.vectorized]
        self.compiled_or_vectorized = all(term.compiled or term in self.vectorized for term in terms)
        self.guards = [term.fresh for term in self.offsets if term.fresh is not None]

    @cached_property
    def cost(self) -> int:
        """About how many operations the compiled functions take."""
        traces = (term.routine.trace for term in self.offsets if isinstance(term, Call))
        steps = (instruction for trace in traces if trace for instruction in trace.program.instructions)
        return sum(len(place.instructions) if op == "loop" else 1 for op, _, place in steps)

    @cached_property
    def takes_rng(self) -> bool:
        """Whether a function that runs in Python needs a generator."""
        return any(isinstance(term, Call) and term.routine.random and not term.compiled for term in self.offsets)

    @property
    def is_sealed(self) -> bool:
        """Whether nothing can change what its kernels give."""
        return self.compiled and not any(term.looked_up for term in self.offsets)

    def relocated(self, upload: Callable[[np.ndarray], Any]) -> tuple[np.ndarray, list[Any]]:
        """The values for a device, on which `upload` puts the bytes of each table; and those copies, to keep alive."""
        values, copies = self.values.copy(), []
        for term, start in self.offsets.items():
            for place, table in term.looked_up.items():
                low, high = np.lib.array_utils.byte_bounds(table)
                copies.append(upload(np.frombuffer(ctypes.string_at(low, high - low), np.uint8)))
                values[start + place] += copies[-1].data.ptr - low
        return values, copies


class Launch(NamedTuple):
    """A kernel with its arrays. Call it with up to three integers."""

    kernel: native.Kernel
    arrays: tuple[np.ndarray, ...]

    def __call__(self, *integers: int) -> int:
        return self.kernel(self.arrays, *integers)


class Launcher:
    """A model, or one for each mode, bound to a belief's size and to the series of one call.

    Args:
        moves, senses: Whether the motion is needed, and whether the sensors that the series uses are.
        largest_unrolled: For kernels that do algebra on covariances, the largest size to write entry by entry.
        known: Where a filter keeps the `observability` of a gated model.

    Attributes:
        motions: The motion of each mode, or an empty list.
        sensors: By each sensor's place in the model, that sensor in each mode.
        sizes, width: The length of each sensor's readings, and that of the longest innovation.
        coupled: Which pairs of components may be correlated: all, except in a `separated` launcher.
        sparse: For a filter to keep that launcher, and the places in a packed belief that it needs to be zero.
        extras: What else the kernel reads. Add to it before the first kernel.
    """

    def __init__(
        self,
        models: Sequence["Model"],
        belief: Continuous,
        series: Series,
        moves: bool,
        senses: bool = True,
        purpose: str = FILTERING,
        largest_unrolled: int | None = None,
        known: dict[int, Observability] | None = None,
    ) -> None:
        self.model, self.series, size = models[0], series, belief.space.size
        self.space, self.spread = check_belief(self.model, belief), np.zeros(size)
        spaces = [self.space, *(check_belief(model, belief) for model in models[1:])]
        modes = [
            bind(model, belief, own, series, moves, senses, purpose) for model, own in zip(models, spaces, strict=True)
        ]
        self.motions: list[Any] = [motion for motion, _ in modes] if moves else []
        self.sensors: dict[int, list[Any]] = {index: [sensor] for index, sensor in modes[0][1].items()}
        for _, sensors in modes[1:]:
            self.sensors = {
                index: [*parts, sensors[index]] for index, parts in self.sensors.items() if index in sensors
            }
        self.senses, self.sizes = senses, {index: parts[0].size for index, parts in self.sensors.items()}
        self.width = max((parts[0].dof for parts in self.sensors.values()), default=0)
        self.parts: list[Bound] = [*self.motions, *itertools.chain(*self.sensors.values())]
        if largest_unrolled is None:
            self.looped = any(part.too_large_to_unroll for part in self.parts)
        else:
            self.looped = max(size, series.observations.shape[2]) > largest_unrolled
        self._kernels: dict[Hashable, native.Kernel] = {}
        self.coupled: Any = True
        self.sparse: tuple[Launcher, np.ndarray] | None = None
        self.extras: list[Bound | Term] = []
        self.observability: Observability | None = None
        if known is not None and self.model.is_gated:
            met = {key: parts for key, parts in [(None, self.motions), *self.sensors.items()] if parts}
            self.observability = Observability.updated(known, self.space, len(self.model.sensors), met)

    def on(self, series: Series) -> "Launcher":
        """The same parts, for another series of the same forms."""
        twin = object.__new__(Launcher)
        twin.__dict__ = vars(self) | {"series": series, "spread": self.spread.copy(), "constants": self.constants}
        return twin

    def separated(self) -> "Launcher | None":
        """The same for a covariance in groups, if the model keeps it so and they are small enough to unroll."""
        small = max(self.space.size, self.width) <= _LARGEST_SEPARATED and not self.space.rotations
        pairs = coupled(self.space.size, self.parts) if small else None
        if pairs is None or (pairs.sum(axis=1) ** 2).sum() > _MOST_SEPARATED_WORK:
            return None
        twin = self.on(self.series)
        del twin.constants
        twin.coupled, twin.looped, twin._kernels = pairs, False, {}
        return twin

    def is_fresh(self) -> bool:
        """Whether nothing that the model's functions read has changed since they were traced."""
        return all(map(operator.call, self.constants.guards))

    @cached_property
    def constants(self) -> Constants:
        """One of the model's last few, if it is for these very parts."""
        members = [*self.parts, *self.extras]
        for constants in self.model._constants:
            if constants.members == members and constants.looped == self.looped:
                return constants
        constants = Constants(members, self.looped)
        self.model._constants = [constants, *self.model._constants][:_KEPT]
        return constants

    def is_native(self, evaluated: bool = False) -> bool:
        """Whether a kernel never calls Python back, given whether vectorized functions are `evaluated` before it."""
        return self.constants.compiled or (evaluated and self.constants.compiled_or_vectorized)

    def lanes(self, evaluated: bool = False) -> int:
        """How many states a kernel can work on at once."""
        return LANES if self.is_native(evaluated) and not self.looped else 1

    def ops(self, k: Builder, lanes: int = 1) -> Arrays:
        return LoopedArrays(k) if self.looped else Arrays(k, lanes)

    def kernel(self, key: Hashable, write: Callable[[Builder], None]) -> native.Kernel:
        """The kernel that `write` describes. `key` holds all that decides its code besides the model and the series."""
        if (found := self._kernels.get(key)) is not None:
            return found
        constants, series = self.constants, self.series
        parts = len(self.motions), tuple(self.sensors), len(self.model.sensors) > 1
        whole = key, self.space, self.coupled is True, parts, series.forms, series.observations.shape[2]
        if whole not in constants.kernels:
            constants.kernels[whole] = native.kernel((whole, self.looped, constants.structure), write)
        found = self._kernels[key] = constants.kernels[whole]
        return found

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """What a `Reader` reads. They come after a kernel's own arrays."""
        series, inputs = self.series, map(_VALUES, self.series.columns.values())
        return self.constants.values, self.spread, series.lengths, series.which, series.observations, *inputs

    def launch(self, key: Hashable, write: "Write", **arrays: np.ndarray) -> Launch:
        """A kernel on named arrays. `write(k, arrays, reader)` gets them by name, and what makes a `Reader`."""
        key = key, *arrays
        kernel = self._kernels.get(key) or self.kernel(key, partial(self._with_names, write, arrays))
        return Launch(kernel, (*arrays.values(), *self.arrays))

    def _with_names(self, write: "Write", arrays: dict[str, np.ndarray], k: Builder) -> None:
        kinds = {name: FLOAT if array.dtype.kind == "f" else INT for name, array in arrays.items()}
        named = {name: k.array(place, kind) for place, (name, kind) in enumerate(kinds.items())}
        write(k, named, partial(Reader, self, len(arrays)))

    def flat_inputs(self) -> np.ndarray:
        """The first step's reading and then its inputs, as `flat_context` reads them."""
        series = self.series
        return np.concatenate([series.observations[0, 0], *(column.values[0, 0] for column in series.columns.values())])

    def flat_context(self, ops: Arrays, constants: Buffer, values: Buffer) -> StepContext:
        inputs, place = {}, self.series.observations.shape[2]
        for name, (shape, _) in self.series.forms:
            inputs[name] = [values[place + i] for i in range(math.prod(shape))]
            place += math.prod(shape)
        return StepContext(ops, constants, self.constants.offsets, inputs, self.space)

    def explain(self, x: np.ndarray, step: int, moves: bool, track: int = 0) -> ModelError | None:
        """The error that plain Python meets in a step that starts from the state `x`, if it meets one."""
        for mode in range(max(map(len, [self.motions, *self.sensors.values()]))):
            motion = self.motions[mode] if self.motions else None
            sensors = {index: parts[mode] for index, parts in self.sensors.items()}
            if error := explain(motion, sensors, x, self.series, track, step, moves):
                return error
        return None


class Launchers:
    """A filter's last few launchers, so that a call like an earlier one binds nothing."""

    def __init__(self, model: "Model") -> None:
        self.model = model
        self._kept: dict[Hashable, Launcher] = {}

    def clear(self) -> None:
        self._kept = {}

    def on(self, series: Series, key: Hashable, make: Callable[[], Launcher]) -> Launcher:
        """What `make` gives. `key` holds all that decides it besides the series."""
        used, named = used_sensors(self.model, series), is_named(self.model, series)
        key = key, series.forms, series.observations.shape[2], used, named
        if (known := self._kept.get(key)) is not None and known.is_fresh():
            attach(self.model, series, known.sizes)
            return known.on(series)
        launcher = make()
        if tuple(launcher.sensors) == used or not launcher.senses:  # With no readings, a sensor need not bind.
            self._kept = dict(list(self._kept.items())[-_KEPT:]) | {key: launcher.on(Series.empty())}
        return launcher


class Reader:
    """One track of a launcher's series inside a kernel, whose own arrays number `position`."""

    def __init__(self, launcher: Launcher, position: int, ops: Arrays, track: Any = 0) -> None:
        k, self.launcher, self.ops = ops.builder, launcher, ops
        self._constants, self._spread = k.array(position), k.array(position + 1)
        self.length = k.array(position + 2, INT)[track]
        self._which = by_step(k.array(position + 3, INT), track)
        self.observation = by_step(k.array(position + 4), track)
        self._columns = {
            name: (by_step(k.array(place), track), math.prod(shape))
            for place, (name, (shape, _)) in enumerate(launcher.series.forms, position + 5)
        }

    def which(self, step: Any) -> Any:
        """The place of the step's sensor."""
        return self._which(step)[0] if len(self.launcher.model.sensors) > 1 else 0

    def context(self, step: Any) -> StepContext:
        launcher, ops = self.launcher, self.ops
        inputs = {name: [row(step)[i] for i in range(size)] for name, (row, size) in self._columns.items()}
        spread = partial(ops.load, self._spread, (launcher.space.size,))
        return StepContext(ops, self._constants, launcher.constants.offsets, inputs, launcher.space, spread)


Write = Callable[[Builder, dict[str, Array], Callable[..., Reader]], None]


def by_step(array: Array, track: Any) -> Callable[[Any], Buffer]:
    """What gives a step's row of an array of (tracks, steps, ...), where an axis of length 1 serves for all."""
    across, along = (where(equal(array.shape[axis], 1), 0, array.stride(axis)) for axis in (0, 1))
    start = array.at(track * across)
    return lambda step: start.at(step * along)


def reading(ops: Arrays, values: Buffer, space: Space) -> tuple[Any, Any, Any]:
    """In a kernel: a reading, 1 or 0 for whether each degree of freedom was seen, and how many were.

    A quaternion is seen whole or not at all.
    """
    entries, seen, count = ops.load(values, (space.size,)), ops.empty(space.dof), ops.cell(0.0)
    pooled = space.pooled(entries, ops)
    for i in ops.range(0, space.dof):
        seen[i] = flag = where(is_nan(pooled[i]), 0.0, 1.0)
        count.value += flag
    return entries, seen, count.value
