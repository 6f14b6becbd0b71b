"""The driver that every Gaussian filter shares: it binds the model, finds the kernel and hands it the data."""

import contextlib
import math
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from beliefkit.beliefs import packed
from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.mixture import Mixture
from beliefkit.beliefs.packed import LARGEST_UNROLLED, Layout
from beliefkit.beliefs.stack import Stack
from beliefkit.beliefs.views import views_for
from beliefkit.errors import ModelError
from beliefkit.filters.base import warn_lost
from beliefkit.filters.fused import FusedFilter
from beliefkit.filters.gaussian.kernels import FAILED, GaussianKernels
from beliefkit.filters.gaussian.series import failure, last_beliefs, sweep
from beliefkit.filters.gaussian.state import Estimate, Report, State, Transformed
from beliefkit.filters.run import Run
from beliefkit.filters.tracks import Tracks
from beliefkit.jit.runtime.callback import raise_pending
from beliefkit.models.compiled.binding import check_dense, would_compile
from beliefkit.models.compiled.bound import Additive
from beliefkit.models.compiled.launcher import Launcher, Launchers
from beliefkit.models.compiled.observability import Observability
from beliefkit.models.compiled.shortcut import Shortcut
from beliefkit.models.compiled.terms import Call, Constant, StepContext
from beliefkit.models.model import Model
from beliefkit.models.series import Series, many_tracks, merge, one_track

_FORMS_KEPT = 4
_new = object.__new__


class GaussianFilter(FusedFilter):
    """Subclasses supply the algebra, as methods that write a kernel, with one model for each mode."""

    model: Model
    _sources = 0  # In a local step, how many components at the end stand for the rest of the state.

    def __init__(self, models: Sequence[Model], tables: Sequence[Constant] = ()) -> None:
        self.model, self._models, self._tables = models[0], models, tables
        accepted = frozenset().union(*(model._interface.accepted for model in models))
        self._interface = self.model._interface._replace(accepted=accepted)
        self._records = len(self.model.sensors) if self.model.is_gated else 0
        self._observability: dict[int, Observability] = {}
        self._launchers = Launchers(self.model)
        self._fast: dict[Any, list[Shortcut]] = {}  # For each verb and set of keywords, those that last served it.

    @abstractmethod
    def _structure(self) -> Hashable:
        """Equal for filters that write the same algebra, and so only for those of one class."""

    @abstractmethod
    def _start(self, belief: Any) -> bytes: ...

    @abstractmethod
    def _predict(self, context: StepContext, motions: list[Additive], state: State) -> State: ...

    @abstractmethod
    def _correct(
        self, context: StepContext, sensors: list[Additive], state: State, z: Any, seen: Any
    ) -> tuple[State, Report]: ...

    @abstractmethod
    def _rts_step(self, context: StepContext, motions: list[Additive], state: State, later: State) -> State: ...

    def _transform(self, context: StepContext, part: Additive, belief: Estimate, about: Estimate) -> Transformed:
        """In a filter of one mode: the belief carried through a motion or a sensor."""
        raise NotImplementedError

    @property
    def _modes(self) -> Sequence["GaussianFilter"]:
        """The filter of each mode."""
        return [self]

    def _summary(self, context: StepContext, state: State) -> Estimate:
        return state.modes[0]

    def _admit(self, parts: list[Additive]) -> None:
        """Refuse a bound part, given for each mode, that this filter cannot serve."""

    def _keeps_groups(self, parts: list[Any]) -> bool:
        """Whether its algebra correlates only components that these parts couple."""
        return False

    def _packed(self, belief: Any) -> bytes:
        if type(belief) is not Gaussian and isinstance(belief, Continuous):
            check_dense(belief.space.size)
        return packed.with_records(self._start(belief), self._records)

    def _belief(self, data: bytes, gained: tuple[int, ...] = ()) -> Any:
        if len(self._models) == 1:
            return Gaussian._of(data)
        angles = self.model.motion.space(Layout.of(data).size).angles
        return Mixture._of(data, tuple(sorted(angles + gained)) if gained else angles)

    def _gained(self, belief: Any) -> tuple[int, ...]:
        """A mixture's angles that the motion does not list. The modes must be mixed round the circle in those too."""
        if len(self._models) == 1 or not isinstance(belief, Mixture) or belief.angles == self.model.motion.angles:
            return ()
        return tuple(sorted({*belief.angles} - {*self.model.motion.space(belief.space.size).angles}))

    @property
    def compiled(self) -> bool:
        return all(map(would_compile, self._models))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fast": {}, "_launchers": Launchers(self.model)}

    def _kernels(
        self,
        data: bytes,
        series: Series,
        moves: bool,
        senses: bool = True,
        gained: tuple[int, ...] = (),
        starts: np.ndarray | None = None,
        many: bool = False,
    ) -> GaussianKernels:
        """Given the packed `starts` along a last axis, it uses any zeros of theirs that the model keeps."""
        layout = Layout.of(data)
        make = partial(self._launcher, data, series, moves, senses, gained)
        launcher = self._launchers.on(series, (layout, gained, moves, senses), make)
        if starts is not None and launcher.sparse and not np.count_nonzero(starts.take(launcher.sparse[1], -1)):
            launcher = launcher.sparse[0].on(series)
        return GaussianKernels(self, launcher, layout, launcher.lanes() if many else 1)

    def _launcher(self, data: bytes, series: Series, moves: bool, senses: bool, gained: tuple[int, ...]) -> Launcher:
        layout, belief, known = Layout.of(data), self._belief(data, gained), self._observability
        check_dense(layout.size)
        before = known.get(layout.size)
        launcher = Launcher(self._models, belief, series, moves, senses, largest_unrolled=LARGEST_UNROLLED, known=known)
        for parts in filter(None, [launcher.motions, *launcher.sensors.values()]):
            self._admit(parts)
            for call in (term for part in parts for term in part.terms if isinstance(term, Call)):
                call.refuse_draws()
            if len({(part.size, part.space.rotations) for part in parts}) > 1:
                raise ModelError("filters: their sensors give readings of different lengths, or with other rotations")
        launcher.extras += self._tables
        launcher.extras += [each.noise.formed for each in launcher.motions if launcher.looped and not each.noise.call]
        if launcher.observability is not None:
            launcher.extras.append(launcher.observability)
            if launcher.observability is not before:
                self._fast.clear()  # They hold the old table.
                self._launchers.clear()
        if moves and senses and self._keeps_groups(launcher.parts) and (separated := launcher.separated()):
            launcher.sparse = separated.on(Series.empty()), layout.outside(separated.coupled)
        return launcher

    def _step(self, verb: str, belief: Any, observation: Any, action: Any, inputs: dict[str, Any]) -> Any:
        """A step like the last of its kind goes straight to the kernel, which refuses anything unusual."""
        sensor, data = None, None
        key: Any = verb
        try:
            if inputs:
                sensor = inputs.pop("sensor", None)
                for shortcut in self._fast[key := (verb, sensor, *inputs)]:
                    reading = shortcut.nothing if observation is None else observation
                    if data := shortcut.call(belief._packed, reading, action, *inputs.values()):
                        break
            else:
                for shortcut in self._fast[verb]:
                    reading = shortcut.nothing if observation is None else observation
                    if data := shortcut.call(belief._packed, reading, action):
                        break
        except (KeyError, AttributeError, TypeError):
            pass
        if data and type(belief) is Gaussian and shortcut.kept:
            result = _new(Gaussian)
            result._packed, result._views, result._cov = data, shortcut.kept, None
            return result
        if data and not self._gained(belief):  # The builtins know no gained angles.
            return self._belief(data)
        return self._checked_step(verb, key, belief, observation, {"action": action, **inputs, "sensor": sensor})

    def _checked_step(self, verb: str, key: Any, belief: Any, observation: Any, inputs: dict[str, Any]) -> Any:
        if isinstance(belief, Stack):
            return self._step_stack(verb, belief, observation, inputs)
        with contextlib.suppress(Exception):  # What a builtin's callback raised will come again if it is real.
            raise_pending()
        data, moves, senses = self._packed(belief), verb != "correct", verb != "predict"
        series = one_track(self._interface, observation, inputs, single=True)
        kernels = self._kernels(data, series, moves, senses, gained := self._gained(belief), np.frombuffer(data))
        launcher, layout, constants = kernels.launcher, kernels.layout, kernels.launcher.constants
        kernel = launcher.kernel((self._structure(), layout, senses), partial(kernels.step, reports=senses))
        size = layout.state + (sum(map(math.prod, layout.report(launcher.width).values())) if senses else 0)
        values, out = launcher.flat_inputs(), np.empty(size)
        status = kernel.on_pointers(constants.values.ctypes.data, data, values.ctypes.data, out.ctypes.data)
        if status == FAILED:
            impossible = senses and out[layout.state] == -math.inf
            raise failure(launcher, self._belief(data).mean, 0, 0, moves, impossible)
        if status:
            warn_lost(None)
        earlier = self._fast.get(key, [])
        if not gained and Shortcut.can_serve(launcher) and all(each.source != (kernel, constants) for each in earlier):
            views = views_for(layout.size, layout.dof) if layout.modes == 1 else None
            names = [name for name in inputs if name != "sensor"]
            newest = Shortcut(launcher, kernel, 8 * layout.records, size, names, views)
            self._fast[key] = [newest, *earlier][:_FORMS_KEPT]
        return self._belief(out.tobytes(), gained)

    def _run(self, belief: Any, observations: Any, predict_first: bool, smooth: bool, inputs: dict[str, Any]) -> Run:
        data, series = self._packed(belief), one_track(self._interface, observations, inputs)
        start, gained = np.ndarray((1, 1, Layout.of(data).state), float, data), self._gained(belief)
        kernels = self._kernels(data, series, series.moves(predict_first), True, gained, start)
        results, state = sweep(kernels, start, predict_first, smooth)
        results = {name: array[0] for name, array in results.items()}
        last = [results[name][-1:].tobytes() for name in packed.REPORT]
        return self._as_run(kernels, results, self._belief(b"".join([state.tobytes(), *last]), gained))

    def _as_run(self, kernels: GaussianKernels, results: dict[str, np.ndarray], final: Any) -> Run:
        steps, (_, angles, rotations) = packed.as_step(*map(results.pop, packed.REPORT)), kernels.launcher.space
        warn_lost(steps.lost)
        return Run._of(steps=steps, final=final, names=self.model.states, angles=angles, rotations=rotations, **results)

    def _run_together(self, tracks: Tracks) -> Run | None:
        def alone(number: int, belief: Any, observations: Any, predict_first: bool, **inputs: Any) -> Series:
            return one_track(self._interface, observations, inputs)

        series = many_tracks(self._interface, tracks.observations, tracks.inputs) or merge(tracks.each(alone))
        if series is None:
            return None
        states = self._stacked(tracks.belief, len(tracks.numbers))
        gained = self._gained(tracks.belief[0] if isinstance(tracks.belief, list | tuple | Stack) else tracks.belief)
        moves = series.moves(tracks.predict_first)
        kernels = self._kernels(states[0].tobytes(), series, moves, True, gained, states, many=True)
        results, states = sweep(kernels, states, tracks.predict_first, False, tracks.numbers)
        final = last_beliefs(partial(self._belief, gained=gained), states[:, 0], results, series.lengths)
        return self._as_run(kernels, dict(results), final)

    def _stacked(self, belief: Any, count: int) -> np.ndarray:
        """Each track's packed start."""
        if isinstance(belief, Stack) and isinstance(held := belief._packed, np.ndarray):
            layout = Layout.of(held[0].tobytes())
            if (layout.modes, layout.sensors) == (len(self._models), self._records):
                return held[:, None]
        starts = [self._packed(each) for each in (belief if isinstance(belief, list | tuple | Stack) else [belief])]
        layouts = set(map(Layout.of, starts))
        if len(layouts) > 1:
            raise ModelError("belief: the tracks' beliefs differ in size or in their rotations")
        size = 8 * layouts.pop().state
        states = np.frombuffer(b"".join(start[:size] for start in starts)).reshape(len(starts), 1, -1)
        return np.repeat(states, count // len(starts), axis=0)
