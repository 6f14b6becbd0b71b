"""A step that touches few components of a large or growing state, as in mapping.

Tracing tells which components the step reads or changes. The filter then runs, as compiled as ever, on a model of
those alone, whose kernel is the same whatever the state's size. `resizing.Split` carries the result to the rest.
"""

import copy
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from beliefkit.beliefs import checks, packed, resizing
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.packed import Layout
from beliefkit.errors import ModelError
from beliefkit.jit.ir.program import Instruction
from beliefkit.jit.runtime.callback import restored
from beliefkit.jit.runtime.interpreter import caller
from beliefkit.models.compiled.binding import signature_of
from beliefkit.models.compiled.terms import Call
from beliefkit.models.functions import UserFunction
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.part import Part, noise_of
from beliefkit.models.sensor import Sensor
from beliefkit.models.series import Series, elapses
from beliefkit.numerics.spaces import Space

if TYPE_CHECKING:
    from beliefkit.filters.extended import ExtendedKalmanFilter

_FEW, _SMALL_SHARE = 32, 1 / 8  # A step is local if it touches no more components than either.
_MOST_KEPT = 2048
_NOTHING_SEEN = (0.0, math.nan, packed.ACCEPTED)


class Reach(NamedTuple):
    """The components that a part touches, and its functions of the whole state, by the attribute that each replaces."""

    components: frozenset[int]
    functions: Mapping[str, UserFunction]
    guards: Sequence[Callable[[], bool]]


class Plan(NamedTuple):
    """A local step: the whole state's space, the components that it touches, and the motion's `noise_cov`."""

    space: Space
    components: list[int]
    reaches: Mapping[Part, Reach]
    noise: np.ndarray


def _labels(part: Part, given: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs that may pick components, such as a landmark's number: text, and whole numbers."""
    names = {name for function in part.functions for name in function.accepts} - {"dt", "t", "action"}
    found = {name: value for name, value in given.items() if name in names}
    return {name: value for name, value in found.items() if isinstance(value, str) or _is_whole(np.asarray(value))}


def _is_whole(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and bool((array == np.rint(array)).all())


def _reach(part: Part, belief: Gaussian, series: Series, labels: Mapping[str, Any]) -> Reach | None:
    """None if that cannot be told."""
    size, moves, forms = len(belief.mean), isinstance(part, Motion), dict(series.forms)
    if part.tolerance or isinstance(part.control, UserFunction) or any(each.vectorized for each in part.functions):
        return None
    touched = set() if part.control is None else set(np.flatnonzero(part.control.any(axis=1)).tolist())
    if isinstance(part.mean, np.ndarray):
        changes = part.mean != np.eye(size) if moves else part.mean != 0
        touched |= set(np.flatnonzero(changes.any(axis=0) | (moves and changes.any(axis=1))).tolist())
    functions, guards = {}, list[Callable[[], bool]]()
    for name in ("mean", "action_noise" if moves else "noise"):
        function = getattr(part, name)
        if not isinstance(function, UserFunction) or not (name == "mean" or function.takes_state(forms)):
            continue
        functions[name] = function.of_state(forms, labels)
        trace = Call(functions[name], signature_of(belief, size, series, None)).routine.trace
        if trace is None or trace.refusals or (moves and name == "mean" and math.prod(trace.shape) != size):
            return None
        program, outputs = trace.program, list(trace.program.outputs)
        if moves and name == "mean":
            changed = [i for i in range(size) if program.instructions[outputs[i]] != Instruction("input", (), i)]
            touched, outputs = touched.union(changed), [outputs[i] for i in changed]
        needed = (program.instructions[i] for i in program.needed_by([*outputs, *program.faults]))
        touched |= {place for op, _, place in needed if op == "input" and place < size}
        guards += filter(None, [trace.fresh])
    return Reach(frozenset(touched), functions, guards)


def _on_few(function: UserFunction, size: int, components: list[int], is_move: bool) -> UserFunction:
    """The same function of `Split.few`."""
    of_whole, count = function.function, len(components)

    def of_few(few: Any, /, **inputs: Any) -> Any:
        x = np.zeros(size)
        x[components] = few[:count]
        result = of_whole(x, **inputs)
        return np.concatenate([np.ravel(result)[components], few[count:]]) if is_move else result

    return function.replaced(of_few)


def _restricted(part: Any, reach: Reach, size: int, components: list[int], few: Space) -> Any:
    """The motion or sensor for `Split.few`. A motion's noise is the input `_noise`."""
    twin, moves, spare = copy.copy(part), isinstance(part, Motion), few.size - len(components)
    for name, function in reach.functions.items():
        setattr(twin, name, _on_few(function, size, components, moves and name == "mean"))
    if isinstance(part.mean, np.ndarray):
        twin.mean = np.pad(part.mean[:, components], [(0, 0), (0, spare)])
        if moves:
            twin.mean = np.vstack([twin.mean[components], np.eye(few.size)[len(components) :]])
    if moves:
        twin.noise = noise_of("noise_cov", lambda _noise: _noise.reshape(-1, few.dof).squeeze())
        twin.control = None if part.control is None else np.pad(part.control[components], [(0, spare), (0, 0)])
        twin.angles, twin.rotations, twin.names = few.angles, few.rotations, None
    return twin


class LocalSteps:
    """What a filter remembers of the local steps that it has taken."""

    def __init__(self) -> None:
        self._reaches: dict[Hashable, Reach | None] = {}
        self._trackers: dict[Hashable, tuple[list[Reach], ExtendedKalmanFilter]] = {}

    def _reach(self, part: Part, belief: Gaussian, series: Series, given: Mapping[str, Any]) -> Reach | None:
        labels = _labels(part, given)
        key = part, len(belief.mean), series.forms, tuple(np.asarray(label).tobytes() for label in labels.values())
        reach = self._reaches.get(key)
        if key not in self._reaches or (reach and not all(fresh() for fresh in reach.guards)):
            if len(self._reaches) > _MOST_KEPT:
                self._reaches.clear()
                self._trackers.clear()
            try:
                reach = self._reaches[key] = _reach(part, belief, series, labels)
            except ModelError:  # The step on the whole state will name it.
                return None
        return reach

    def plan(self, model: Model, belief: Gaussian, series: Series, moves: bool, sensor: Sensor | None) -> Plan | None:
        """None if the step is not local."""
        size, _, rotations = belief.space
        _, angles, declared = space = model.motion.space(size)
        if model.size not in (None, size) or not set(declared) <= set(rotations):
            return None
        caller.objects, space = (
            series.objects,
            space if declared == rotations else checks.space(size, angles, rotations),
        )
        given = restored(dict(series.forms), series.row(0, 0))
        parts: list[Part] = [part for part in (model.motion if moves else None, sensor) if part is not None]
        reaches = {part: reach for part in parts if (reach := self._reach(part, belief, series, given))}
        noise = _noise(model.motion, belief, given) if moves and elapses(given.get("dt", 1)).all() else np.zeros(())
        if len(reaches) < len(parts) or noise is None or noise.shape not in ((), (space.dof,), (space.dof,) * 2):
            return None
        noise = np.full(space.dof, noise) if noise.ndim < 2 else noise
        noisy = np.flatnonzero(noise if noise.ndim == 1 else noise.any(axis=0) | noise.any(axis=1))
        touched = set((np.take(space.components, noisy) if rotations else noisy).tolist())
        touched.update(*(reach.components for reach in reaches.values()))
        for start in rotations:
            if touched.intersection(range(start, start + 4)):
                touched.update(range(start, start + 4))
        if len(touched) > max(_FEW, _SMALL_SHARE * size):
            return None
        return Plan(space, sorted(touched) or list(range(4 if 0 in rotations else 1)), reaches, noise)

    def step(
        self, tracker: "ExtendedKalmanFilter", verb: str, belief: Gaussian, series: Series, inputs: dict[str, Any]
    ) -> Gaussian | None:
        """None if the step is not local."""
        model, reading, moves = tracker.model, series.observations[0, 0], verb != "correct"
        senses = verb != "predict" and not np.isnan(reading).all()
        sensor = model.sensor_named(inputs.get("sensor")) if senses else None
        if (plan := self.plan(model, belief, series, moves, sensor)) is None:
            return None
        space, components, reaches, noise = plan
        layout, split = Layout.of(belief._packed), resizing.Split(belief._moments()._replace(space=space), components)
        few = Gaussian._from_moments(split.few, belief._packed[8 * layout.records : 8 * layout.state], layout.sensors)
        if reaches:
            small = self._tracker(tracker, space, components, reaches, split.few.space)
            inputs = {name: value for name, value in inputs.items() if name in {"sensor", *small._interface.accepted}}
            if moves:
                places = space.places(components)
                padded = np.zeros((2 * len(places),) * noise.ndim)
                padded[(slice(len(places)),) * noise.ndim] = noise[np.ix_(*[places] * noise.ndim)]
                inputs["_noise"] = padded.ravel()
            verb_on_few = "update" if moves and senses else "predict" if moves else "correct"
            few = small._step(verb_on_few, few, reading if senses else None, inputs.pop("action", None), inputs)

        layout = Layout.of(few._packed)
        rest = np.frombuffer(few._packed, offset=8 * layout.records)
        if senses:
            gain = few.step.gain.T  # type: ignore[union-attr]
            rest = np.append(rest[: -gain.size], split.widened(gain))
        elif verb != "predict":
            rest = np.append(rest, _NOTHING_SEEN)
        return Gaussian._from_moments(split.joined(few._moments()), rest.tobytes(), layout.sensors, flexible=True)

    def _tracker(
        self, tracker: Any, space: Space, components: list[int], reaches: Mapping[Part, Reach], few: Space
    ) -> "ExtendedKalmanFilter":
        """The same filter, on the model of `Split.few`."""
        key, model = (space, tuple(components), tuple(map(id, reaches.values()))), tracker.model
        if key not in self._trackers:
            parts = {part: _restricted(part, reach, space.size, components, few) for part, reach in reaches.items()}
            motion = parts.get(model.motion) or Motion(np.eye(few.size), angles=few.angles, rotations=few.rotations)
            # The other sensors keep their places, for the gate's records.
            sensors = {
                name: parts.get(sensor) or Sensor(np.zeros(few.size), 1, gate=sensor.gate)
                for name, sensor in model.sensors.items()
            }
            small = tracker._on(Model(motion, sensors.get(None, sensors)), few.dof // 2)
            self._trackers[key] = list(reaches.values()), small  # The reaches are kept, so that their ids stay theirs.
        return self._trackers[key][1]


def _noise(motion: Motion, belief: Gaussian, given: Mapping[str, Any]) -> np.ndarray | None:
    """The motion's `noise_cov` at the mean, or None if that fails. The step on the whole state will say why."""
    if not isinstance(function := motion.noise, UserFunction):
        return function
    inputs = {name: given[source] for name, source in function.parameters(given).items() if source in given}
    try:
        return np.asarray(function.function(*[belief.mean.copy()] * function.takes_state(given), **inputs), float)
    except Exception:
        return None
