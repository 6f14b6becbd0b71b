"""The track-oriented marginal multi-Bernoulli filter (Williams, 2015): JIPDA, with a new track for each reading."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import continuous
from beliefkit.beliefs.stack import Stack
from beliefkit.errors import ModelError, warn
from beliefkit.filters.base import Filter
from beliefkit.filters.choose import choose_filter
from beliefkit.filters.gaussian.driver import GaussianFilter
from beliefkit.models.compiled.bound import gate_limit
from beliefkit.models.model import Model
from beliefkit.models.series import Interface, Series, at_step, each_step, elapses, one_track
from beliefkit.progress import progress
from beliefkit.tracking.association import joint, nearest
from beliefkit.tracking.births import Births
from beliefkit.tracking.existence import WORTH_KEEPING, Existence
from beliefkit.tracking.kernels import FrameKernels, OwnVerbs, row_sums
from beliefkit.tracking.scene import Scene
from beliefkit.tracking.search import nearby
from beliefkit.tracking.sets import TrackHistory, TrackSet

_ASSOCIATIONS = {"joint": joint, "nearest": nearest}
_GATE = 1 - 1e-5  # For a sensor with no gate of its own.
_LEAST_TURNOVER = 1e-3  # Objects can arrive even if none is said to leave.
_LARGEST_LOG_RATIO = 200.0
_FRAMES_TO_JUDGE, _MOST_CLUTTER_RATIO = 10, 10  # Before a hint at why no track has been confirmed.


class _Frame(NamedTuple):
    """A frame's readings, with each one's place among those given, and its sensor's place and settings."""

    readings: np.ndarray
    indices: np.ndarray
    inputs: dict[str, Any]
    place: int
    gate: float
    detection: float
    clutter: float | None


class _Pairs(NamedTuple):
    """For each pair of a track and a reading, its probability and the state that it leads to.

    `fresh` is the probability that a reading which no track gave is of a new object.
    """

    track: np.ndarray
    reading: np.ndarray
    chances: np.ndarray
    corrected: np.ndarray
    fresh: float


_NO_PAIRS = _Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty((0, 0)), 0.0)


class MultiTracker:
    """Follows an unknown number of objects through unlabelled readings, with misses and false readings.

    Args:
        tracker: The filter for one object: Kalman, extended, unscented, interacting, or your own with Gaussian beliefs.
        birth: `birth(reading)` gives the belief about an object that has been seen once, or None to start no track.
            It also gets those of a frame's inputs that it names, `sensor` included.
        detection: The probability that an object in view gives a reading in a frame.
        clutter: The false readings in a frame, per unit volume of reading. By default it is estimated.
            This and `detection` may be a mapping from each sensor's name.
        survival: The probability that an object is still there a frame later.
        occlusion: The probability in each frame that an object goes out of view, for twenty frames on average.
        association: "joint" weighs all ways to match readings to tracks, and "nearest" takes the best one.
    """

    def __init__(
        self,
        tracker: Filter,
        birth: Callable[..., Any],
        detection: float | Mapping[Any, float] = 0.9,
        clutter: float | Mapping[Any, float | None] | None = None,
        *,
        survival: float = 0.99,
        occlusion: float = 0.01,
        association: str = "joint",
    ) -> None:
        if not isinstance(tracker, Filter):
            raise ModelError(f"tracker: expected a filter, such as KalmanFilter(model), not a {type(tracker).__name__}")
        if not isinstance(tracker.model, Model) or not tracker.model.is_gaussian:
            raise ModelError("tracker: needs a `model` with Gaussian noise, to tell which readings are near a track")
        if association not in list(_ASSOCIATIONS):
            raise ModelError(f"association: expected 'joint' or 'nearest', not {association!r}")
        self.tracker, self.model, self.association = tracker, tracker.model, association
        self._births = Births(birth, self.model.size)
        self.detection = self._by_sensor("detection", detection, _above_zero)
        self.clutter = self._by_sensor("clutter", clutter, _density)
        self.survival, self.occlusion = _above_zero("survival", survival), checks.between("occlusion", occlusion, 0, 1)
        self._stock: Any = tracker if isinstance(tracker, GaussianFilter) else choose_filter(self.model)
        self._doubted: set[int] = set()  # The sensors whose clutter has had its warning.

    def _by_sensor(self, name: str, value: Any, check: Callable[[str, Any], Any]) -> dict[Any, Any]:
        sensors = list(self.model.sensors)
        if isinstance(value, Mapping) and set(value) != set(sensors):
            raise ModelError(f"{name}: has entries for {list(value)}, but the model's sensors are {sensors}")
        return {sensor: check(name, value[sensor] if isinstance(value, Mapping) else value) for sensor in sensors}

    def run(self, tracks: Any, frames: Any, action: Any = None, **inputs: Any) -> TrackHistory:
        """`update` by each frame in turn. Each keyword has one entry per frame, or is a scalar for all."""
        steps, history = each_step(frames, {"action": action, **inputs}), []
        with progress("tracking", len(steps)) as report:
            for step, (readings, given) in enumerate(steps):
                report(step)
                try:
                    history.append(tracks := self.update(tracks, readings, **given))
                except ModelError as error:
                    raise at_step(step, str(error)) from error.__cause__
        if history and not tracks._last_id:
            warn_if_split(Counter(len(self._frame(readings, given).readings) for readings, given in steps))
        return TrackHistory(tuple(history))

    def update(self, tracks: Any, readings: Any, action: Any = None, **inputs: Any) -> TrackSet:
        """The tracks after one more frame, whose readings are rows in any order, all from one sensor.

        `tracks` is None at first, or a list of beliefs about objects that are known to be there. The keywords are as
        for the filter's `update`, and hold for all tracks.
        """
        before = tracks if isinstance(tracks, TrackSet) else self._start(tracks)
        frame, count = self._frame(readings, {"action": action, **inputs}), len(before._beliefs)
        series = self._series(frame)
        moves = "dt" not in series.columns or bool(elapses(series.columns["dt"].values.item()))
        ahead = self._aged(before) if moves else before
        born = (self._births.one(reading, frame.inputs) for reading in frame.readings)
        like = before._beliefs[0] if count else next((belief for belief in born if belief is not None), None)
        if like is None:
            return self._scanned(ahead, frame, len(frame.readings))
        kernels = self._kernels(like, series, moves and count > 0, frame.inputs)
        states = self._stock._stacked(before._beliefs, count)[:, 0] if count else np.empty((0, kernels.layout.state))
        states = kernels.predict(states) if moves and count else states
        pairs = _NO_PAIRS
        if len(frame.readings):
            frame = frame._replace(readings=np.ascontiguousarray(frame.readings[:, : kernels.sensors[0].size]))
            ahead, pairs = self._associated(ahead, states, frame, kernels)
        existence, states = self._corrected(ahead._existence, states, frame, kernels, pairs)
        return self._renewed(ahead, existence.tempered(before._existence), states, frame, kernels, pairs)

    def _aged(self, tracks: TrackSet) -> TrackSet:
        """A frame later. As many objects arrive as leave, and a few more, so that an empty scene can fill."""
        existence, undetected = tracks._existence, tracks._undetected
        if undetected is not None:
            arrivals = max(1 - self.survival, _LEAST_TURNOVER) * (float(existence.probs.sum()) + 1)
            undetected = self.survival * undetected + arrivals
        return replace(tracks, _existence=existence.predicted(self.survival, self.occlusion), _undetected=undetected)

    def _associated(
        self, tracks: TrackSet, states: np.ndarray, frame: _Frame, kernels: FrameKernels
    ) -> tuple[TrackSet, _Pairs]:
        """The tracks with what the readings tell of the scene, and the pairs of a track and a reading."""
        existence, readings, space = tracks._existence, frame.readings, kernels.sensors[0].space
        detectable, gates = existence.detectable(frame.detection), _gates(frame.gate, space.dof)
        expected, reaches = kernels.expect(states, gates[-1])
        scene = tracks._scenes.get(frame.place, Scene()).seeing(readings)
        widths, seen = scene.widths(space, reaches), ~np.isnan(space.pooled(readings))
        new, false = _sources(tracks._undetected, scene, frame, widths.prod(), detectable.sum())
        if frame.clutter and not tracks._last_id:
            self._check_clutter(frame, scene, false)
        tracks = replace(tracks, _undetected=new / frame.detection, _scenes={**tracks._scenes, frame.place: scene})

        (track, reading), limits = nearby(space, readings, expected, reaches), gates[row_sums(seen).astype(int)]
        corrected, scores, nis = kernels.correct(states.take(track, 0), readings.take(reading, 0), limits[reading])
        # ψ = q g(z) / ((1 − q) λ), where λ is the density of the other sources, in the components that were seen
        log_density = math.log(new + false) - seen @ np.log(np.maximum(widths, 1e-300))
        ratios = np.exp(np.minimum(scores - log_density[reading], _LARGEST_LOG_RATIO))
        odds = existence.initiating(track, ratios, nis) * (detectable / (1 - detectable))[track]
        chances = _ASSOCIATIONS[self.association](track, reading, odds) if len(odds) else odds
        # One reading is never enough to tell an object from clutter, however little of that is expected.
        fresh = 1.0 if frame.clutter == 0 else min(new / (new + false), 0.5)
        return tracks, _Pairs(track, reading, chances, corrected, fresh)

    def _check_clutter(self, frame: _Frame, scene: Scene, false: float) -> None:
        """Warn of a density that implies far more `false` readings than frames hold: no track can stand out from it."""
        seen = max(scene.unexplained, len(frame.readings))
        if scene.frames >= _FRAMES_TO_JUDGE and false > _MOST_CLUTTER_RATIO * seen and frame.place not in self._doubted:
            self._doubted.add(frame.place)
            cause = f"{frame.clutter:g} implies {false:.3g} false readings a frame, but about {seen:.3g} are seen"
            advice = "It is per unit volume of reading: divide the count by that volume, or leave it to be estimated"
            warn(f"clutter: {cause}, and no track is confirmed. {advice}", UserWarning)

    def _corrected(
        self, ahead: Existence, states: np.ndarray, frame: _Frame, kernels: FrameKernels, pairs: _Pairs
    ) -> tuple[Existence, np.ndarray]:
        """Each track's existence, and its state given that it exists."""
        track, reading, chances, corrected, _ = pairs
        existence = ahead.corrected(ahead.detectable(frame.detection), np.bincount(track, chances, len(states)))
        shares, likely, matched = chances / existence.probs[track], chances > 0.5, np.full(len(states), -1)
        shares = np.where(self.association == "nearest" or ahead.unsettled[track], shares.round(), shares)
        matched[track[likely]] = frame.indices[reading[likely]]
        return existence._replace(readings=matched), kernels.mix(states, corrected, track, shares)

    def _renewed(
        self, tracks: TrackSet, existence: Existence, states: np.ndarray, frame: _Frame, kernels: Any, pairs: _Pairs
    ) -> TrackSet:
        """Drop the unlikely tracks, start one for each reading that may be new, and confirm the likely ones."""
        unexplained = np.maximum(1 - np.bincount(pairs.reading, pairs.chances, len(frame.readings)), 0)
        kept, (first,) = existence.probs > existence.floors, (unexplained > WORTH_KEEPING).nonzero()
        newborn = self._births.many(kernels, frame.readings.take(first, 0), frame.inputs)
        born = ~np.isnan(newborn[:, 0])
        beliefs = kernels.stack(np.concatenate([states.compress(kept, 0), newborn.compress(born, 0)]))
        first = first[born]
        existence = existence.renewed(kept, pairs.fresh, unexplained[first], frame.indices[first])
        existence, last_id = existence.confirmed(tracks._last_id)
        after = replace(tracks, space=kernels.launcher.space, _beliefs=beliefs, _existence=existence, _last_id=last_id)
        return self._scanned(after, frame, float(unexplained.sum()))

    def _scanned(self, tracks: TrackSet, frame: _Frame, unexplained: float) -> TrackSet:
        """With what a frame tells of the clutter, and of the objects that have no track."""
        if not frame.detection:
            return tracks
        scenes = {**tracks._scenes, frame.place: tracks._scenes.get(frame.place, Scene()).counting(unexplained)}
        undetected = None if tracks._undetected is None else tracks._undetected * (1 - frame.detection)
        return replace(tracks, _undetected=undetected, _scenes=scenes)

    def _start(self, beliefs: Any) -> TrackSet:
        if beliefs is not None and not isinstance(beliefs, Stack | list | tuple):
            raise ModelError(f"tracks: expected None, or what the last update gave, not a {type(beliefs).__name__}")
        known, motion = [continuous("tracks", belief) for belief in beliefs or ()], self.model.motion
        space = motion.space(self.model.size) if self.model.size else checks.space(0)
        shapes = {"mean": (space.size,), "cov": (space.dof, space.dof), "probs": (len(self._stock._modes),)}
        none = {name: np.empty((0, *shape)) for name, shape in shapes.items()}
        stack = Stack(known) if known else Stack._lazy(0, known.__getitem__, lambda: none, None)
        existence = Existence.known(len(known))
        return TrackSet(self.model.states, space, stack, existence, len(known), 0.0 if known else None, {})

    def _frame(self, readings: Any, inputs: dict[str, Any]) -> _Frame:
        inputs = {name: value for name, value in inputs.items() if value is not None}
        try:
            table = one_track(Interface([None], frozenset(), False), [] if readings is None else readings, {})
        except ModelError:
            raise ModelError("readings: expected a row of numbers for each reading in the frame") from None
        rows, sensors = table.observations[0], self.model.sensors
        indices = row_sums(~np.isnan(rows)).nonzero()[0]
        if not len(indices) and len(sensors) > 1 and "sensor" not in inputs:  # No sensor has looked.
            return _Frame(rows[:0], indices, inputs, 0, _GATE, 0.0, None)
        sensor = self.model.sensor_named(inputs.get("sensor"))
        name = inputs.get("sensor", next(iter(sensors)))
        size = sensor.size or rows.shape[1]
        if len(sensors) > 1 and np.isnan(rows[:, size:]).all():  # Padded to another sensor's length.
            rows = rows[:, :size]
        if len(indices) and (rows.shape[1] != size or (table.widths is not None and {*table.widths.flat} - {0, size})):
            raise ModelError(f"readings: expected a row of {size} components for each reading in the frame")
        if np.isinf(rows).any():
            raise ModelError("readings: holds infinity. Use NaN for a missing component")
        place, gate = list(sensors).index(name), sensor.gate or _GATE
        return _Frame(rows.take(indices, 0), indices, inputs, place, gate, self.detection[name], self.clutter[name])

    @property
    def _is_stock(self) -> bool:
        return self._stock._fused and self.tracker is self._stock

    def _series(self, frame: _Frame) -> Series:
        """The frame's inputs, with its first reading. A filter of one's own may take any inputs."""
        interface = self._stock._interface
        accepted = interface.accepted.union(self._births.inputs if self._is_stock else frame.inputs)
        first = frame.readings[0] if len(frame.readings) else None
        return one_track(interface._replace(accepted=accepted), first, frame.inputs, single=True)

    def _kernels(self, like: Any, series: Series, moves: bool, inputs: Mapping[str, Any]) -> FrameKernels:
        if self._is_stock:
            return FrameKernels(self._stock, like, series, moves)
        for_births = self._births.inputs - self._stock._interface.accepted - {"sensor"}
        own = {name: value for name, value in inputs.items() if name not in for_births}
        return OwnVerbs(self.tracker, own, self._stock, like, series, False)

    def __repr__(self) -> str:
        return f"MultiTracker({self.tracker!r})"


def warn_if_split(sizes: Counter[int]) -> None:
    """For frames that confirmed no track, given how many had each number of readings."""
    if sizes[1] >= 2 * _FRAMES_TO_JUDGE and max(sizes) == 1 and sizes[1] > sizes[0]:
        advice = "If a scan's readings have slightly different times, round those, or number the frames"
        warn(f"no track is confirmed, and no frame holds more than one reading. {advice}", UserWarning)


def _sources(undetected: float | None, scene: Scene, frame: _Frame, volume: float, due: float) -> tuple[float, float]:
    """The expected numbers of readings from new objects and of false ones, where `due` are expected from tracks.

    In the first frame the objects are those readings that clutter does not account for: half, if it is unknown.
    """
    count = len(frame.readings)
    false = count / 2 if frame.clutter is None else frame.clutter * float(volume)
    new = max(count - false, 1.0) if undetected is None else max(undetected, _LEAST_TURNOVER) * frame.detection
    return new, false if frame.clutter is not None else max(scene.unexplained - new, count - due - new, new)


@cache
def _gates(probability: float, dof: int) -> np.ndarray:
    """The largest NIS that passes, for each number of components seen."""
    return np.append(0.0, gate_limit(probability, np.arange(1, dof + 1)))


def _above_zero(name: str, value: Any) -> float:
    if not (probability := checks.between(name, value, 0, 1)):
        raise ModelError(f"{name}: expected a probability above 0")
    return probability


def _density(name: str, value: Any) -> float | None:
    if value is not None and checks.between(name, value, 0, math.inf) == math.inf:
        raise ModelError(f"{name}: expected a finite density")
    return None if value is None else float(value)
