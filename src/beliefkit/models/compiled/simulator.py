"""A model with actions and rewards, as native functions that play one state forwards."""

import itertools
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.particles import Particles
from beliefkit.errors import ModelError
from beliefkit.jit.ir.builder import Buffer, Builder
from beliefkit.jit.ir.ops import equal, is_finite, negate, where
from beliefkit.jit.ir.random import Draws
from beliefkit.jit.runtime import native
from beliefkit.jit.runtime.callback import restored
from beliefkit.jit.runtime.interpreter import caller
from beliefkit.jit.trace.tracer import NUMBERS, OBJECTS
from beliefkit.models.actions import place_of
from beliefkit.models.compiled.binding import SIMULATING, check_belief, signature_of
from beliefkit.models.compiled.bound import Bound
from beliefkit.models.compiled.diagnosis import check_step
from beliefkit.models.compiled.launcher import Launcher
from beliefkit.models.compiled.terms import Call, Signature, StepContext
from beliefkit.models.functions import UserFunction
from beliefkit.models.series import Series, elapses, one_track

if TYPE_CHECKING:
    from beliefkit.models.model import Model

_TRIAL_DRAWS = 32  # Of actions, to learn their shape and whether they are whole numbers.
_LARGEST_IN_LANES = 64
_NEGLIGIBLE = 1e-4  # A share of a cloud that is not worth the loss of its history.
_IMPOSSIBLE = -1e300  # Stands for the logarithm of 0, since every result must be finite.


class Frame(NamedTuple):
    """Where each part starts in the vector that a simulator's functions read and change. The readings start it, and
    the other inputs follow the action.
    """

    action: int
    spread: int
    state: int
    memory: int
    reward: int
    ended: int
    answer: int


class Scope(NamedTuple):
    """What a function of the frame is written with."""

    context: StepContext
    frame: Buffer
    x: Any
    draws: Draws


class Outcomes(NamedTuple):
    """One step of many episodes. A row of `readings` holds every sensor's, end to end."""

    states: np.ndarray
    readings: np.ndarray
    rewards: np.ndarray
    ended: np.ndarray


def check_task(model: Any, purpose: str, *needed: str) -> None:
    """Refuse a model that lacks one of these."""
    for name in needed:
        if (value := getattr(model, name)) is None or (name == "actions" and not value):
            raise ModelError(f"{name}: {purpose} needs a model with {name}=, and this one has none")


def _student_scale(freedom: float) -> UserFunction:
    return UserFunction("sensor", lambda rng: np.sqrt(freedom / rng.chisquare(freedom)))


class Simulator:
    """A model bound to states like the belief's, and to inputs that hold at every step.

    Every sensor is read at each step, unless the input `sensor` picks one. Each native function is
    `int64 f(double *constants, double *frame, int64 seed)`, and gives 1 if it met a number that is not
    finite: `explain` then tells why.

    Attributes:
        actions: A row of numbers for each listed action, or for a few that were drawn.
        places: The parts of a frame, which has room for `memory` numbers beside the state.
        readings: The part of a frame that each sensor fills, by name.
    """

    def __init__(self, model: "Model", belief: Continuous, inputs: Mapping[str, Any], memory: int = 0) -> None:
        self.model, self._belief = model, belief
        self._names = [inputs["sensor"]] if inputs.get("sensor") is not None else list(model.sensors)
        is_listed = isinstance(model.actions, tuple)
        self._listed = model.actions if is_listed else self.drawn(_TRIAL_DRAWS, inputs, np.random.default_rng(0))
        self.series = series = self._series(inputs)
        self._launcher = launcher = Launcher([model], belief, series, True, purpose=SIMULATING)
        self.actions = series.columns["action"].values[0, : len(self._listed)]
        self._sensors = [launcher.sensors[list(model.sensors).index(name)][0] for name in self._names]
        ends = list(itertools.accumulate((sensor.size for sensor in self._sensors), initial=0))
        self.readings = dict(zip(self._names, map(slice, ends, ends[1:]), strict=False))

        self.size, self._slices, place = launcher.space.size, {}, ends[-1]
        for name, (shape, _) in series.forms:  # The action is first.
            self._slices[name], place = slice(place, place + math.prod(shape)), place + math.prod(shape)
        self.places = Frame(ends[-1], *itertools.accumulate([place, self.size, self.size, memory, 1, 1]))
        self._slices |= {"observation": slice(0, ends[-1]), "memory": slice(self.places.memory, self.places.reward)}

        assert model.reward is not None
        self._reward = self.bind(model.reward, next_state=belief._typical_states()[-1])
        self._terminal = None if model.terminal is None else self.bind(model.terminal)
        if self._terminal is not None and "action" in self._terminal.sources.values():
            raise ModelError("terminal: is a function of the state alone. Let the motion set a component that it reads")
        freedoms = [model.sensors[name].degrees_of_freedom for name in self._names]
        self._scales = [self.bind(_student_scale(freedom)) if freedom else None for freedom in freedoms]
        self._scorers = [self._scorer(name) for name in self._names]
        launcher.extras += [scorer for scorer in self._scorers if scorer not in launcher.parts]

    def drawn(self, count: int, inputs: Mapping[str, Any], rng: "np.random.Generator") -> list[Any]:
        """Actions from the model's function, called in Python, at states from the belief if it takes one."""
        draw = self.model.actions
        given = {name: inputs[name] for name in draw.parameters() if name in inputs}
        given |= {"rng": rng} if "rng" in draw.required else {}
        states = np.array(self._belief.sample(count, rng))[:, None] if draw.takes_state() else [()] * count
        try:
            return [draw.function(*state, **given) for state in states]
        except Exception as error:
            raise ModelError(f"actions: {draw!r} raised {type(error).__name__}: {error}") from error

    def _series(self, inputs: Mapping[str, Any]) -> Series:
        """Steps that between them take every action and read every sensor."""
        if "action" in inputs:
            raise ModelError("action: is chosen at each step, so it is not an input here")
        steps = max(len(self._listed), len(self._names))
        columns = {"action": self._listed} | {name: [value] for name, value in inputs.items() if value is not None}
        columns["sensor"] = self._names
        columns = {name: list(itertools.islice(itertools.cycle(each), steps)) for name, each in columns.items()}
        if self._names == [None]:
            del columns["sensor"]
        series = one_track(self.model._interface, np.zeros((steps, 1)), columns)
        series.observations, series.single = np.empty((1, steps, 0)), True
        if isinstance(self.model.actions, UserFunction) and series.columns["action"].kind == OBJECTS:
            raise ModelError(f"actions: a function must draw numbers of one shape, not {self._listed[0]!r}. List them")
        if not elapses(series.row(0, 0).get("dt", [1.0])[0]):
            raise ModelError("dt: a step of an episode must take some time")
        return series

    def _scorer(self, name: Any) -> Bound:
        """A sensor, bound so as to give the density of a reading."""
        index, part = list(self.model.sensors).index(name), self.readings[name]
        blank = np.zeros((*self.series.observations.shape[:2], part.stop - part.start))
        series = replace(self.series, observations=blank, which=np.full((1, 1), index))
        return Launcher([self.model], self._belief, series, False).sensors[index][0]

    def bind(self, function: UserFunction, **samples: Any) -> Call:
        """A function of the state, the inputs, and other arrays like these. Bind all before the first kernel."""
        plain = signature_of(self._belief, self.size, self.series, None)
        states, inputs = plain.sample
        inputs = {**inputs, **{name: np.ravel(sample) for name, sample in samples.items()}}
        forms = {**plain.forms, **{name: (np.shape(sample), NUMBERS) for name, sample in samples.items()}}
        named = self.model._interface.named_actions
        call = Call(function, Signature(plain.space, forms, lambda: (states, inputs), named))
        call.warn()
        self._launcher.extras.append(call)
        return call

    def serves(self, belief: Continuous, inputs: Mapping[str, Any]) -> bool:
        """Take these inputs instead, if they have the same forms and nothing that the functions read has changed."""
        if check_belief(self.model, belief) != self._launcher.space:
            return False
        series = self._series(inputs) if inputs or len(self.series.columns) > 1 else self.series
        names = [inputs["sensor"]] if inputs.get("sensor") is not None else list(self.model.sensors)
        if names != self._names or series.forms != self.series.forms:
            return False
        self.series = series
        return self._launcher.is_fresh()

    @property
    def compiled(self) -> bool:
        return self._launcher.constants.compiled

    @property
    def constants(self) -> np.ndarray:
        return self._launcher.constants.values

    def frame(self, belief: Continuous, answer: int = 1) -> np.ndarray:
        """One with the inputs filled in, and with room for an answer of so many numbers."""
        frame = np.zeros(self.places.answer + answer)
        for name, column in self.series.columns.items():
            frame[self._slices[name]] = column.values[0, 0]
        if self.model.motion.tolerance:
            frame[self.places.spread : self.places.state] = self._launcher.space.spread(belief.std)
        return frame

    @property
    def lanes(self) -> int:
        """How many frames a kernel can work on at once. A large one would gain little, and be slow to compile."""
        return self._launcher.lanes() if self.places.reward - self.places.state <= _LARGEST_IN_LANES else 1

    def kernel(self, key: Hashable, write: Callable[[Builder], None]) -> native.Kernel:
        sensors = tuple(map(list(self.model.sensors).index, self._names))
        return self._launcher.kernel(("simulator", key, self.places, sensors, self._terminal is None), write)

    def scope(self, k: Builder, constants: Buffer, frame: Buffer, seed: Any, lanes: int = 1) -> Scope:
        launcher, ops = self._launcher, self._launcher.ops(k, lanes)
        inputs = {name: [frame[i] for i in range(part.start, part.stop)] for name, part in self._slices.items()}
        spread = partial(ops.load, frame.at(self.places.spread), (self.size,))
        context = StepContext(ops, constants, launcher.constants.offsets, inputs, launcher.space, spread)
        return Scope(context, frame, ops.load(frame.at(self.places.state), (self.size,)), Draws(seed, 0))

    def function(self, key: Hashable, write: Callable[[Scope], Mapping[int, Any]]) -> native.Kernel:
        """A native function. `write` gives its results: for places in the frame, the numbers to put there."""

        def whole(k: Builder) -> None:
            frame = k.memory(k.arguments[1])
            results = write(self.scope(k, k.memory(k.arguments[0]), frame, k.arguments[2]))
            with k.when(negate(is_finite(sum(itertools.chain(*results.values()), 0.0)))):
                k.result.value = 1
            with k.when(equal(k.result.value, 0)):
                for place, numbers in results.items():
                    frame.at(place).write(numbers)

        return self.kernel(key, whole)

    def numbers(self, call: Call, scope: Scope, count: int) -> list[Any]:
        """In a kernel: what a bound function gives."""
        if math.prod(call.shape) != count:
            expected = "one number" if count == 1 else f"{count} numbers"
            raise ModelError(f"{call.function.role}: {call.function!r} gives shape {call.shape}; expected {expected}")
        found = call.use("value", scope.context, scope.x, shape=(count,), draws=scope.draws)
        return scope.context.ops.entries(found)

    def moved(self, scope: Scope) -> tuple[list[Any], Any, Any]:
        """In a kernel: the next state, the reward, and a number that is 0 unless the episode ended."""
        after = self._launcher.motions[0].sampler(scope.context)(scope.x, scope.draws)
        entries = scope.context.ops.entries(after)
        (reward,) = self.numbers(self._reward, scope._replace(context=scope.context.given(next_state=entries)), 1)
        (ended,) = self.numbers(self._terminal, scope._replace(x=after), 1) if self._terminal else [0.0]
        return entries, reward, ended

    def sensed(self, scope: Scope) -> list[Any]:
        """In a kernel: a draw of every sensor's reading, end to end."""
        readings = []
        for sensor, scale in zip(self._sensors, self._scales, strict=True):
            sample = sensor.sampler(scope.context, *(self.numbers(scale, scope, 1) if scale else ()))
            readings += scope.context.ops.entries(sample(scope.x, scope.draws))
        return readings

    def scored(self, scope: Scope) -> Any:
        """In a kernel: the log density of the frame's readings."""
        total: Any = 0.0
        for sensor, part in zip(self._scorers, self.readings.values(), strict=True):
            reading = scope.context.ops.load(scope.frame.at(part.start), (sensor.size,))
            total += sensor.scorer(scope.context, None)(scope.x, reading)[0]
        return where(total < _IMPOSSIBLE, _IMPOSSIBLE, total)

    @cached_property
    def step(self) -> native.Kernel:
        """Takes the frame's action. Gives the next state, the reward and whether the episode ended."""

        def write(scope: Scope) -> dict[int, Any]:
            after, reward, ended = self.moved(scope)
            return {self.places.state: after, self.places.reward: [reward], self.places.ended: [ended]}

        return self.function("step", write)

    @cached_property
    def sense(self) -> native.Kernel:
        """Draws the readings of the frame's state."""
        return self.function("sense", lambda scope: {0: self.sensed(scope)})

    @cached_property
    def score(self) -> native.Kernel | None:
        """Answers with the log density of the frame's readings at its state. None if they have no density."""
        if not all(sensor.has_density for sensor in self._scorers):
            return None
        return self.function("score", lambda scope: {self.places.answer: [self.scored(scope)]})

    @cached_property
    def terminal(self) -> native.Kernel | None:
        """Tells whether the frame's state is terminal. None if no state is."""
        if (terminal := self._terminal) is None:
            return None
        return self.function("terminal", lambda scope: {self.places.ended: self.numbers(terminal, scope, 1)})

    def continuing(self, belief: Any) -> Any:
        """A cloud, given that the episode has not ended. No other kind of belief can hold that."""
        if (terminal := self._terminal) is None or not isinstance(belief, Particles):
            return belief

        def write(k: Builder) -> None:
            (constants, frame, states), count = map(k.memory, k.arguments[:3]), k.arguments[3]
            scope = self.scope(k, constants, frame, 0)
            for row in k.range(0, count):
                x = scope.context.ops.load(states.at(row * self.size), (self.size,))
                states[row * self.size] = self.numbers(terminal, scope._replace(x=x), 1)[0]

        states, frame = np.array(belief.states, order="C"), self.frame(belief)
        self.share(None)
        addresses = (array.ctypes.data for array in (self.constants, frame, states))
        self.kernel("ended", write).on_pointers(*addresses, len(states))
        if np.isnan(ended := states[:, 0]).any():
            frame[self.places.state : self.places.memory] = belief.states[np.isnan(ended).argmax()]
            raise self.explain(frame)
        logs = np.where(ended == 0, belief.log_weights, -np.inf)
        if not 0 < (left := np.exp(logs).sum()) < 1 - _NEGLIGIBLE:
            return belief
        kept = {"step": belief.step, "records": belief._records}
        return Particles._of(belief.states, logs - math.log(left), belief.space, **kept)

    def share(self, rng: "np.random.Generator | None") -> None:
        """Give the functions that run in Python what they need from this thread."""
        caller.rng, caller.objects = rng, self.series.objects

    def play(self, states: np.ndarray, actions: np.ndarray, rng: "np.random.Generator") -> Outcomes:
        """One step from each row of `states`, by the same row of `actions`."""
        places, constants = self.places, self.constants.ctypes.data
        frames = np.tile(self.frame(self._belief), (len(states), 1))
        frames[:, self._slices["action"]], frames[:, places.state : places.memory] = actions, states
        self.share(rng)
        addresses = range(frames.ctypes.data, frames.ctypes.data + frames.nbytes, frames.strides[0])
        for kernel in (self.step, self.sense):
            seeds = rng.integers(2**63, size=len(frames)).tolist()
            for row, (address, seed) in enumerate(zip(addresses, seeds, strict=True)):
                if kernel.on_pointers(constants, address, seed, 0):
                    raise self.explain(frames[row])
        after, readings = frames[:, places.state : places.memory], frames[:, : places.action]
        return Outcomes(after, readings, frames[:, places.reward], frames[:, places.ended] != 0)

    def by_sensor(self, readings: np.ndarray) -> dict[Any, np.ndarray]:
        """One row of `Outcomes.readings`, by the sensors' names."""
        return {name: readings[part] for name, part in self.readings.items()}

    def numbers_of(self, action: Any) -> np.ndarray:
        """An action as a row of `actions`."""
        if isinstance(self.model.actions, tuple):
            if (place := place_of(self.model.actions, action)) is None:
                raise ModelError(f"action: {action!r} is not one of the model's actions")
            return self.actions[place]
        numbers = checks.finite("action", action).ravel()
        if len(numbers) != self.actions.shape[1]:
            raise ModelError(f"action: expected {self.actions.shape[1]} numbers, as the model draws, not {action!r}")
        return numbers

    def action_of(self, numbers: np.ndarray) -> Any:
        """The numbers of a drawn action, as the model's functions get it."""
        return restored(dict(self.series.forms), {"action": numbers})["action"]

    def explain(self, frame: np.ndarray) -> ModelError:
        """Why a native function failed on this frame, found by calling the model's functions in Python."""
        check_step(self.series, 0, 0, False)
        calls = [term for term in self._launcher.constants.offsets if isinstance(term, Call)]
        for call in calls:
            call.check_failure()
        x = frame[self.places.state : self.places.memory].copy()
        inputs = {name: frame[part].copy() for name, part in self._slices.items()}
        with np.errstate(all="ignore"):
            inputs["next_state"] = self._launcher.motions[0].python(x, inputs)
            for sensor, scorer, part in zip(self._sensors, self._scorers, self.readings.values(), strict=True):
                own = inputs | {
                    "observation": inputs["observation"][part] if frame[part].any() else np.ones(sensor.size)
                }
                sensor.python(x, own), scorer.python(x, own)
            for call in (extra for extra in self._launcher.extras if isinstance(extra, Call)):
                for state in (x, inputs["next_state"]) if call is self._terminal else (x,):
                    if not np.isfinite(result := call.python(state, inputs)).all():
                        problem = f"gave {result.tolist()} at the state {state.tolist()}; expected finite numbers"
                        return ModelError(f"{call.function.role}: {call.function!r} {problem}")
        return ModelError(f"model: a step from the state {x.tolist()} gave a number that is not finite")
