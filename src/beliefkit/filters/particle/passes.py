"""Passes of a bound model over a cloud, with whatever part of them has to run in Python."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.filters.particle import cloud_kernels as layout
from beliefkit.filters.particle.cloud import ALONE, BLOCKS_FOR_A_THREAD, Cloud, Totals
from beliefkit.filters.particle.cloud_kernels import MOVE, PROPOSE, WEIGH
from beliefkit.filters.particle.kernels import ParticleKernels, write_tape
from beliefkit.jit.ir.arrays import padded
from beliefkit.jit.ir.random import keys_of
from beliefkit.jit.ir.tape import Slots
from beliefkit.jit.runtime import native
from beliefkit.jit.runtime.interpreter import caller
from beliefkit.models.compiled.bound import Bound
from beliefkit.models.compiled.custom import Custom
from beliefkit.models.compiled.diagnosis import check_step
from beliefkit.models.compiled.launcher import Launcher
from beliefkit.models.compiled.terms import Call

_UNUSED = np.empty(0)
_PLAIN_COST = 100  # The instructions in a model's functions up to which a thread needs `BLOCKS_FOR_A_THREAD`.
Results = dict[Call, np.ndarray]  # Of vectorized functions, with a row for each particle.


class Passes:
    """`guide` is the proposal: None, "optimal" or a bound motion.

    Attributes:
        evaluated: Whether vectorized functions are called on the whole cloud before each pass.
        is_plain: Whether a pass is one native call, which needs nothing else from Python.
        draws_in_python: Whether a move is by a sampler that runs in Python.
        grain: The fewest blocks that are worth a thread.
    """

    def __init__(self, launcher: Launcher, guide: Bound | str | None, taped: bool = False) -> None:
        self.launcher, self.series, self.guide, constants = launcher, launcher.series, guide, launcher.constants
        self.motion: Bound | None = launcher.motions[0] if launcher.motions else None
        self.parts: dict[int, Bound] = {index: part for index, (part,) in launcher.sensors.items()}
        # A proposal is then drawn twice, and one that is called back might not give the same states again.
        self.evaluated = bool(constants.vectorized) and (guide is None or launcher.is_native(evaluated=True))
        self.kernels = ParticleKernels(launcher, self.motion, self.parts, guide, self.evaluated)
        key = "replay" if taped else "advance", guide == "optimal", self.evaluated, taped and self.slots
        self.kernel = launcher.kernel(
            key, partial(self.kernels.replay, slots=self.slots) if taped else self.kernels.advance
        )
        self.arrays = launcher.arrays

        self._is_slow = bool(launcher.looped or launcher.model.motion.tolerance) or not launcher.is_native(
            self.evaluated
        )
        self.is_plain = not (self._is_slow or self.evaluated)
        self.grain = min(BLOCKS_FOR_A_THREAD, 1 + BLOCKS_FOR_A_THREAD * _PLAIN_COST // (1 + constants.cost))
        if self._is_slow:
            self.grain = 1 if launcher.is_native(self.evaluated) else ALONE
        self.draws_in_python = not constants.compiled and any(
            isinstance(part, Custom) and part.drawing and part.drawing.routine.random and not part.drawing.compiled
            for part in (self.motion, guide)
        )

    @cached_property
    def slots(self) -> Slots:
        """The draws of a move, whether by the motion or by the proposal."""
        slots = Slots() if self.motion is None else self.motion.slots
        if isinstance(self.guide, Bound):
            return slots.union(self.guide.slots)
        return slots.union(slots) if any(slots.noise) and (self.guide or self.launcher.looped) else slots

    def tape_of(self, keys: np.ndarray) -> np.ndarray:
        """The draws that keys of shape (moves, particles) stand for, a row for each slot of each move."""
        (moves, count), slots, looped = keys.shape, self.slots, self.launcher.looped
        tape, spacious = np.empty((moves * slots.length, padded(count))), np.zeros((moves, padded(count)), np.uint64)
        if tape.size:
            spacious[:, :count] = keys
            native.kernel(("tape", slots, looped), partial(write_tape, slots=slots, looped=looped))((spacious, tape))
        return tape[:, :count]

    def lend_draws(self, tape: np.ndarray, keys: np.ndarray) -> None:
        """Give one move's draws to a sampler that runs in Python."""
        from beliefkit.jit.runtime.taped import TapedGenerator

        first, end = sum(self.slots.noise), self.slots.length - self.slots.uniforms
        caller.rng = rng = TapedGenerator(tape[first:end], tape[end:], keys)
        caller.next_rng = rng.next_state

    def sweep(self, cloud: Cloud, step: int, flags: int, seed: int) -> Totals:
        """Move, weigh or propose as the flags say."""
        cloud.control[layout.SEED] = seed
        if self.is_plain:
            return self._pass(cloud, step, flags, self.arrays)
        if self.draws_in_python and flags & (MOVE | PROPOSE):
            keys = keys_of(np.array([seed], np.uint64), np.arange(cloud.count))
            self.lend_draws(self.tape_of(keys), keys[0])
        elif self.launcher.constants.takes_rng:
            caller.rng = np.random.default_rng(seed)
        return self.in_stages(cloud, step, flags)

    def in_stages(self, cloud: Cloud, step: int, flags: int) -> Totals:
        """A pass, with the vectorized functions called before the stage that needs them."""
        try:
            if not self.evaluated:
                return self._pass(cloud, step, flags, self.arrays)
            results: Results = {}
            if flags & PROPOSE:
                results = self._for_proposal(cloud, step)
            if flags & MOVE:
                results = self.evaluate(self.motion, False, cloud.points, step)
            sensor = self.parts[self.sensor_at(step)] if flags & WEIGH else None
            if sensor is not None and sensor.cloud_call(True):
                if flags & MOVE:
                    self._pass(cloud, step, MOVE, self.arrays_with(results))
                results, flags = self.evaluate(sensor, True, cloud.points, step), flags & ~MOVE
            return self._pass(cloud, step, flags, self.arrays_with(results))
        finally:
            caller.next_rng = None

    def sensor_at(self, step: int) -> int:
        return int(self.series.which[0, step % self.series.which.shape[1]])

    def _for_proposal(self, cloud: Cloud, step: int) -> Results:
        """A first pass finds the proposed states, which the same seed gives again in the pass that weighs them."""
        if not isinstance(self.guide, Bound):
            return self.evaluate(self.motion, False, cloud.points, step)
        results = {call: np.zeros((cloud.count, call.routine.size)) for call in self.launcher.constants.vectorized}
        results |= self.evaluate(self.guide, False, cloud.points, step)
        logs = cloud.new_logs.copy()  # In a replay they are the weights themselves.
        self._pass(cloud, step, PROPOSE, self.arrays_with(results))
        proposed, cloud.new_logs[:] = cloud.spare[:, : cloud.count].T, logs
        if isinstance(self.guide, Custom):
            results |= self.evaluate(self.guide, True, cloud.points, step, next_state=proposed)
        results |= self.evaluate(self.motion, True, cloud.points, step, next_state=proposed)
        return results | self.evaluate(self.parts[self.sensor_at(step)], True, proposed, step)

    def evaluate(self, part: Bound | None, scores: bool, states: np.ndarray, step: int, **rows: np.ndarray) -> Results:
        """The results of the function by which a part scores or else draws, if that is vectorized."""
        call = part.cloud_call(scores) if part is not None and self.evaluated else None
        if call is None:
            return {}
        try:
            return {call: call.on_cloud(states, self.series.row(0, step) if call.sources else {}, caller.rng, **rows)}
        except ModelError as error:
            if caller.forgiving or not np.isfinite(states).all():  # Then the motion is to blame, and will be named.
                return {call: np.full((len(states), call.routine.size), math.nan)}
            raise self.series.error(step, str(error)) from error.__cause__

    def arrays_with(self, results: Results) -> tuple[Any, ...]:
        """The kernel's arrays, and then one for each vectorized function. A pass reads only those that it needs."""
        return *self.arrays, *[results.get(call, _UNUSED) for call in self.launcher.constants.vectorized]

    def _pass(self, cloud: Cloud, step: int, flags: int, arrays: tuple[Any, ...]) -> Totals:
        if self._is_slow:
            self.launcher.spread[:] = cloud.points[:: 1 + cloud.count // 256].std(axis=0)
        totals = cloud.sweep(self.kernel, flags, step, arrays, self.grain)
        if caller.error is not None:
            check_step(self.series, 0, step, False)
        return totals
