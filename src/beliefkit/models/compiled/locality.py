"""Finding the few components of a large or growing state that a step touches, and the model of those alone.

Tracing tells which components a part reads or changes. The small model's kernel is the same at any size.
"""

import copy
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs.continuous import Continuous
from beliefkit.jit.ir.program import Instruction, Program
from beliefkit.jit.runtime.callback import restored
from beliefkit.jit.runtime.interpreter import caller
from beliefkit.models.compiled.binding import check_belief, signature_of
from beliefkit.models.compiled.custom import score_call
from beliefkit.models.compiled.terms import Call
from beliefkit.models.functions import UserFunction
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.part import Part, noise_of
from beliefkit.models.sensor import Sensor
from beliefkit.models.series import Series, elapses
from beliefkit.numerics.spaces import Space

_FEW, _SMALL_SHARE = 32, 1 / 8  # A step is local if it touches no more components than either.
_MOST_KEPT = 2048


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

    def inputs(self, inputs: Mapping[str, Any], small: Model, components: Sequence[int], spare: int) -> dict[str, Any]:
        """A step's inputs for the model of these components, and of so many `spare` ones that nothing touches."""
        accepted, places = small._interface.accepted, self.space.places(components)
        inputs = {name: value for name, value in inputs.items() if name in accepted or name == "sensor"}
        if "_noise" in accepted:
            noise = np.zeros((len(places) + spare,) * self.noise.ndim)
            noise[(slice(len(places)),) * noise.ndim] = self.noise[np.ix_(*[places] * noise.ndim)]
            inputs["_noise"] = noise.ravel()
        return inputs


def _labels(part: Part, given: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs that may pick components, such as a landmark's number: text, and whole numbers."""
    names = {name for function in part.functions for name in function.accepts} - {"dt", "t", "action"}
    found = {name: value for name, value in given.items() if name in names}
    return {name: value for name, value in found.items() if isinstance(value, str) or _is_whole(np.asarray(value))}


def _is_whole(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and bool((array == np.rint(array)).all())


def _reach(
    part: Part, belief: Continuous, series: Series, labels: Mapping[str, Any], traces_noise: bool
) -> Reach | None:
    """None if that cannot be told."""
    size, moves, forms = belief.space.size, isinstance(part, Motion), dict(series.forms)
    if part.tolerance or isinstance(part.control, UserFunction) or any(each.vectorized for each in part.functions):
        return None
    touched = set() if part.control is None else set(np.flatnonzero(part.control.any(axis=1)).tolist())
    if isinstance(part.mean, np.ndarray):
        changes = part.mean != np.eye(size) if moves else part.mean != 0
        touched |= set(np.flatnonzero(changes.any(axis=0) | (moves and changes.any(axis=1))).tolist())
    names = ["mean", "sampler", "action_noise"] if moves else ["mean", "scorer"]
    functions, guards = {}, list[Callable[[], bool]]()
    for name in [*names, "noise"] if traces_noise or not moves else names:
        function = getattr(part, name)
        if not isinstance(function, UserFunction) or not (name == "mean" or function.takes_state(forms)):
            continue
        functions[name], signature = function.of_state(forms, labels), signature_of(belief, size, series, None)
        if name == "scorer":
            trace = score_call(functions[name], signature, "observation", series.observations.shape[2]).routine.trace
        else:
            trace = Call(functions[name], signature).routine.trace
        gives_state = moves and name in ("mean", "sampler")
        if trace is None or trace.refusals or (gives_state and math.prod(trace.shape) != size):
            return None
        program, outputs = trace.program, list(trace.program.outputs)
        if gives_state:
            changed = [i for i in range(size) if program.instructions[outputs[i]] != Instruction("input", (), i)]
            touched, outputs = touched.union(changed), [outputs[i] for i in changed]
        elif moves and name == "noise":
            if trace.shape not in ((belief.space.dof,), (belief.space.dof,) * 2):
                return None
            touched |= _noisy(~program.zeros().reshape(trace.shape), belief.space)
        touched |= _read(program, outputs, size)
        guards += filter(None, [trace.fresh])
    return Reach(frozenset(touched), functions, guards)


def _read(program: Program, outputs: Sequence[int], size: int) -> set[int]:
    """The components of the state that these outputs, or any error, depend on."""
    needed = (program.instructions[i] for i in program.needed_by([*outputs, *program.faults]))
    return {place for op, _, place in needed if op == "input" and place < size}


def _noisy(noise: np.ndarray, space: Space) -> set[int]:
    """The components to which a vector of variances or a covariance matrix adds anything."""
    places = np.flatnonzero(noise if noise.ndim == 1 else noise.any(axis=0) | noise.any(axis=1))
    return set((np.take(space.components, places) if space.rotations else places).tolist())


def _on_few(function: UserFunction, size: int, components: list[int], cut: Callable[[Any, Any], Any]) -> UserFunction:
    """The same function of a vector that starts with these components. `cut` takes its result and the vector's rest."""
    of_whole, count = function.function, len(components)

    def of_few(few: Any, /, **inputs: Any) -> Any:
        x = np.zeros(size)
        x[components] = few[:count]
        return cut(of_whole(x, **inputs), few[count:])

    return function.replaced(of_few)


def _restricted(part: Any, reach: Reach, space: Space, components: list[int], few: Space) -> Any:
    """The motion or sensor for the few. Unless it was traced, a motion's noise is the input `_noise`."""
    twin, moves, spare = copy.copy(part), isinstance(part, Motion), few.size - len(components)
    places = space.places(components)

    def state(result: Any, rest: Any) -> Any:
        return np.concatenate([np.ravel(result)[components], rest])

    def noise(result: Any, _: Any) -> Any:
        return np.asarray(result)[np.ix_(*[places] * np.ndim(result))]

    cuts = {"mean": state, "sampler": state, "noise": noise} if moves else {}
    for name, function in reach.functions.items():
        setattr(twin, name, _on_few(function, space.size, components, cuts.get(name, lambda result, _: result)))
    if isinstance(part.mean, np.ndarray):
        twin.mean = np.pad(part.mean[:, components], [(0, 0), (0, spare)])
        if moves:
            twin.mean = np.vstack([twin.mean[components], np.eye(few.size)[len(components) :]])
    if moves:
        if part.noise is not None and "noise" not in reach.functions:
            twin.noise = noise_of("noise_cov", lambda _noise: _noise.reshape(-1, few.dof).squeeze())
        twin.control = None if part.control is None else np.pad(part.control[components], [(0, spare), (0, 0)])
        twin.angles, twin.rotations, twin.names, twin.scorer = few.angles, few.rotations, None, None
    return twin


def _noise(motion: Motion, belief: Continuous, given: Mapping[str, Any]) -> np.ndarray | None:
    """The motion's `noise_cov` at the mean, or None if that fails. The step on the whole state will say why."""
    if not isinstance(function := motion.noise, UserFunction):
        return np.zeros(()) if function is None else function
    inputs = {name: given[source] for name, source in function.parameters(given).items() if source in given}
    try:
        return np.asarray(function.function(*[belief.mean.copy()] * function.takes_state(given), **inputs), float)
    except Exception:
        return None


class Locality:
    """What a filter remembers of its local steps.

    Args:
        traces_noise: Whether a motion's noise that depends on the state is found for each state, and not at the mean.
    """

    def __init__(self, traces_noise: bool = False) -> None:
        self.traces_noise = traces_noise
        self._reaches: dict[Hashable, Reach | None] = {}
        self._built: dict[Hashable, tuple[list[Reach], Any]] = {}

    def _reach(self, part: Part, belief: Continuous, series: Series, given: Mapping[str, Any]) -> Reach | None:
        labels = _labels(part, given)
        key = part, belief.space.size, series.forms, tuple(np.asarray(label).tobytes() for label in labels.values())
        reach = self._reaches.get(key)
        if key not in self._reaches or (reach and not all(fresh() for fresh in reach.guards)):
            if len(self._reaches) > _MOST_KEPT:
                self._reaches.clear()
                self._built.clear()
            reach = self._reaches[key] = _reach(part, belief, series, labels, self.traces_noise)
        return reach

    def plan(self, model: Model, belief: Continuous, series: Series, moves: bool, sensor: Sensor | None) -> Plan | None:
        """None if the step is not local."""
        size, _, rotations = space = check_belief(model, belief)
        caller.objects = series.objects
        given = restored(dict(series.forms), series.row(0, 0))
        parts: list[Part] = [part for part in (model.motion if moves else None, sensor) if part is not None]
        reaches = {part: reach for part in parts if (reach := self._reach(part, belief, series, given))}
        if len(reaches) < len(parts):
            return None
        is_added = moves and "noise" not in reaches[model.motion].functions and elapses(given.get("dt", 1)).all()
        noise = _noise(model.motion, belief, given) if is_added else np.zeros(())
        if noise is None or noise.shape not in ((), (space.dof,), (space.dof,) * 2):
            return None
        noise = np.full(space.dof, noise) if noise.ndim < 2 else noise
        touched = _noisy(noise, space).union(*(reach.components for reach in reaches.values()))
        for start in rotations:
            if touched.intersection(range(start, start + 4)):
                touched.update(range(start, start + 4))
        if len(touched) > max(_FEW, _SMALL_SHARE * size):
            return None
        return Plan(space, sorted(touched) or list(range(4 if 0 in rotations else 1)), reaches, noise)

    def restricted(
        self, model: Model, plan: Plan, components: list[int], few: Space, build: Callable[[Model], Any]
    ) -> Any:
        """What `build` made of the model for the space `few`, which starts with these components."""
        key = plan.space, tuple(components), tuple(map(id, plan.reaches.values()))
        if key not in self._built:
            parts = {part: _restricted(part, each, plan.space, components, few) for part, each in plan.reaches.items()}
            motion = parts.get(model.motion) or Motion(np.eye(few.size), angles=few.angles, rotations=few.rotations)
            # The other sensors keep their places, for the gate's records.
            sensors = {
                name: parts.get(sensor) or Sensor(np.zeros(few.size), 1, gate=sensor.gate)
                for name, sensor in model.sensors.items()
            }
            small = Model(motion, sensors.get(None, sensors))
            self._built[key] = list(plan.reaches.values()), build(small)  # The reaches keep their ids while they live.
        return self._built[key][1]
