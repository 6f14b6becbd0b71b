"""The driver that every Gaussian filter shares: it binds the model, finds the kernel and hands it the data."""

import contextlib
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from beliefkit.beliefs import checks, packed
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.mixture import Mixture
from beliefkit.beliefs.packed import LARGEST_UNROLLED, Layout
from beliefkit.beliefs.stack import Stack
from beliefkit.errors import ModelError
from beliefkit.filters.base import Filter, warn_lost
from beliefkit.filters.gaussian.kernels import FAILED, Writer
from beliefkit.filters.gaussian.series import Beliefs, failure, sweep
from beliefkit.filters.gaussian.state import Estimate, Report, State
from beliefkit.filters.run import Run
from beliefkit.filters.tracks import Tracks, on_track
from beliefkit.jit.ir.builder import LANES
from beliefkit.jit.runtime import entry, native
from beliefkit.jit.runtime.callback import NUMBERS, WHOLE, raise_pending
from beliefkit.models.compiled.binding import Constants, bind, would_compile
from beliefkit.models.compiled.observability import Observability
from beliefkit.models.compiled.terms import StepContext
from beliefkit.models.model import Model
from beliefkit.models.series import Series, many_tracks, merge, one_track

_FORMS_KEPT = 4
_new = object.__new__


class GaussianFilter(Filter):
    """Subclasses supply the algebra, as methods that write a kernel, with one model for each mode."""

    def __init__(self, models: Sequence[Model], tables: Sequence[Any] = ()) -> None:
        self.model, self._models, self._tables = models[0], models, tables
        accepted = frozenset().union(*(model._interface.accepted for model in models))
        self._interface = self.model._interface._replace(accepted=accepted)
        self._records = len(self.model.sensors) if self.model.is_gated else 0
        self._observability: dict[int, Observability] = {}
        # For each verb and set of keywords: the builtins that last served it, with the reading that stands for None.
        self._fast: dict[Any, list[tuple[Callable[..., bytes | None], Any]]] = {}

    @abstractmethod
    def _structure(self) -> Any:
        """Equal for filters that write the same algebra."""

    @abstractmethod
    def _start(self, belief: Any) -> bytes: ...

    @abstractmethod
    def _predict(self, context: StepContext, motions: list[Any], state: State) -> State: ...

    @abstractmethod
    def _correct(
        self, context: StepContext, sensors: list[Any], state: State, reading: Any, seen: Any
    ) -> tuple[State, Report]: ...

    @abstractmethod
    def _rts_step(self, context: StepContext, motions: list[Any], state: State, later: State) -> State: ...

    @abstractmethod
    def _widen(
        self, context: StepContext, sensors: list[Any], state: State, seen: Any, reads: Any, free: Any
    ) -> State: ...

    def _packed(self, belief: Any) -> bytes:
        return packed.with_records(self._start(belief), self._records)

    def _summary(self, context: StepContext, state: State) -> Estimate:
        return state.modes[0]

    def _admit(self, parts: list[Any]) -> None:
        """Refuse a bound part, given for each mode, that this filter cannot serve."""

    def _angles(self, size: int) -> tuple[int, ...]:
        return checks.indices("angles", self.model.motion.angles, size) if self.model.motion.angles else ()

    def _belief(self, data: bytes) -> Any:
        return Gaussian._of(data) if len(self._models) == 1 else Mixture._of(data, self._angles(Layout.of(data).size))

    @property
    def compiled(self) -> bool:
        return all(map(would_compile, self._models))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fast": {}}

    def _writer(self, data: bytes, series: Series, moves: bool, senses: bool = True, many: bool = False) -> Writer:
        layout, belief = Layout.of(data), self._belief(data)
        bound = [bind(model, belief, layout.size, series, moves, senses) for model in self._models]
        motions = [motion for motion, _ in bound] if moves else None
        sensors = {
            index: [each[index] for _, each in bound]
            for index in bound[0][1]
            if all(index in each for _, each in bound)
        }
        for parts in ([motions] if motions else []) + list(sensors.values()):
            self._admit(parts)
            if len({part.size for part in parts}) > 1:
                raise ModelError("filters: their sensors give readings of different lengths")
        width = series.observations.shape[2]
        looped = max(layout.size, width) > LARGEST_UNROLLED
        parts = [*(motions or ()), *(part for parts in sensors.values() for part in parts), *self._tables]
        sight = None
        if self._records:
            met: dict[int | None, list[Any]] = dict([*sensors.items(), (None, motions)] if motions else sensors.items())
            sight = Observability.updated(self._observability, layout.size, self._records, met)
        constants = Constants.of(self.model, [*parts, sight], looped)
        lanes = LANES if many and not looped and constants.compiled else 1
        return Writer(self, layout, motions, sensors, sight, constants, series.forms, width, looped, lanes)

    def _kernel(self, writer: Writer, method: str, argument: Any) -> native.Kernel:
        shape = writer.layout, writer.motions is None, tuple(writer.sensors), writer.forms, writer.looped, writer.lanes
        model = self._angles(writer.layout.size), len(self.model.sensors) > 1
        key = method, argument, self._structure(), shape, model
        return writer.constants.kernel(key, lambda k: getattr(writer, method)(k, argument))

    def _step(self, verb: str, belief: Any, observation: Any, action: Any, inputs: dict[str, Any]) -> Any:
        """A step like the last of its kind goes straight to the kernel, which refuses anything unusual."""
        sensor, data = None, None
        key: Any = verb
        try:
            if inputs:
                sensor = inputs.pop("sensor", None)
                for call, nothing in self._fast[key := (verb, sensor, *inputs)]:
                    reading = nothing if observation is None else observation
                    if data := call(belief._packed, reading, action, *inputs.values()):
                        break
            else:
                for call, nothing in self._fast[verb]:
                    if data := call(belief._packed, nothing if observation is None else observation, action):
                        break
        except (KeyError, AttributeError, TypeError):
            pass
        if data is None:
            return self._checked_step(verb, key, belief, observation, {"action": action, **inputs, "sensor": sensor})
        if type(belief) is not Gaussian:
            return self._belief(data)
        result = _new(Gaussian)
        result._packed = data
        return result

    def _checked_step(self, verb: str, key: Any, belief: Any, observation: Any, inputs: dict[str, Any]) -> Any:
        if isinstance(belief, Stack):
            action = inputs.pop("action")
            return self._step_stack(verb, belief, observation, action, inputs)
        with contextlib.suppress(Exception):  # What a builtin's callback raised will come again if it is real.
            raise_pending()
        data, moves, senses = self._packed(belief), verb != "correct", verb != "predict"
        series = one_track(self._interface, observation, inputs, single=True)
        writer = self._writer(data, series, moves, senses)
        kernel, layout, constants = self._kernel(writer, "step", senses), writer.layout, writer.constants
        size = layout.state + senses * sum(map(math.prod, layout.report(writer.width).values()))
        values, out = (
            np.concatenate([series.observations[0, 0], *(c.values[0, 0] for c in series.columns.values())]),
            np.empty(size),
        )
        status = kernel.on_pointers(constants.values.ctypes.data, data, values.ctypes.data, out.ctypes.data)
        if status == FAILED or status < 0:
            impossible = senses and out[layout.state] == -math.inf
            raise failure(writer, series, self._belief(data).mean, 0, 0, moves, impossible)
        if status:
            warn_lost(None)
        if all(column.kind in (NUMBERS, WHOLE) for column in series.columns.values()):
            shapes = [
                series.columns[name].shape if name in series.columns else None for name in inputs if name != "sensor"
            ]
            call = entry.bind(
                kernel.address,
                constants.values,
                8 * layout.records,
                size,
                [writer.width or None, *shapes],
                (kernel, constants),
            )
            newest = _guarded(call, constants.guards), [math.nan] * writer.width or None
            self._fast[key] = [newest, *self._fast.get(key, ())][:_FORMS_KEPT]
        return self._belief(out.tobytes())

    def run(self, belief: Any, observations: Any, action: Any = None, predict_first: bool = True, **inputs: Any) -> Run:
        return self._run(belief, observations, {"action": action, **inputs}, predict_first, False)

    def smooth(
        self, belief: Any, observations: Any, action: Any = None, predict_first: bool = True, **inputs: Any
    ) -> Run:
        return self._run(belief, observations, {"action": action, **inputs}, predict_first, True)

    def _run(self, belief: Any, observations: Any, inputs: dict[str, Any], predict_first: bool, smooth: bool) -> Run:
        data, series = self._packed(belief), one_track(self._interface, observations, inputs)
        writer = self._writer(data, series, series.observations.shape[1] > (not predict_first))
        states = np.frombuffer(data, count=writer.layout.state).reshape(1, 1, -1).copy()
        results = {name: array[0] for name, array in sweep(writer, series, states, predict_first, smooth).items()}
        last = [results[name][-1:].ravel() for name in writer.layout.report(0)]
        return self._as_run(writer, results, self._belief(np.concatenate([states[0, 0], *last]).tobytes()))

    def _as_run(self, writer: Writer, results: dict[str, np.ndarray], final: Any) -> Run:
        steps = packed.as_step(*(results[name] for name in writer.layout.report(0)))
        warn_lost(steps.lost)
        angles = self._angles(writer.layout.size)
        return Run(steps, final, results["mean"], results["cov"], results.get("probs"), self.model.states, angles)

    def _run_tracks(self, tracks: Tracks) -> Run:
        count = len(tracks.numbers)
        series = many_tracks(self._interface, tracks.observations, tracks.inputs)
        if series is None:
            series = merge(
                tracks.each(lambda _, __, own, predict_first, **inputs: one_track(self._interface, own, inputs))
            )
        if series is None:
            return super()._run_tracks(tracks)
        states = self._stacked(tracks.belief, count)
        moves = series.observations.shape[1] > (not tracks.predict_first)
        writer = self._writer(states[0].tobytes(), series, moves, many=True)
        try:
            results = sweep(writer, series, states, tracks.predict_first, False)
        except ValueError as error:
            raise on_track(error, tracks.numbers[error.track]) from error.__cause__  # type: ignore[attr-defined, arg-type]
        beliefs = Beliefs(self._belief, states[:, 0], results, series.lengths, writer.layout)
        return self._as_run(writer, results, Stack._view(beliefs, beliefs.stacked))

    def _stacked(self, belief: Any, count: int) -> np.ndarray:
        """Each track's packed start."""
        held = belief._beliefs if isinstance(belief, Stack) else belief
        if isinstance(held, Beliefs) and held.layout[1:] == (len(self._models), self._records):
            return held.states[:, None].copy()
        starts = [self._packed(each) for each in (belief if isinstance(belief, list | tuple | Stack) else [belief])]
        layouts = set(map(Layout.of, starts))
        if len(layouts) > 1:
            raise ModelError("belief: the tracks' beliefs differ in size")
        size = 8 * layouts.pop().state
        states = np.frombuffer(b"".join(start[:size] for start in starts)).reshape(len(starts), 1, -1)
        return np.repeat(states, count // len(starts), axis=0)


def _guarded(call: Callable[..., bytes | None], guards: list[Callable[[], bool]]) -> Callable[..., bytes | None]:
    """The call, refusing once anything that the model's functions read has changed."""
    if not guards:
        return call

    def guarded(*args: Any) -> bytes | None:
        for fresh in guards:
            if not fresh():
                return None
        return call(*args)

    return guarded
