"""The kernels that move and weigh particles, several at a time in vector lanes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from beliefkit.filters import kalman
from beliefkit.filters.gaussian.state import Estimate
from beliefkit.filters.particle import cloud_kernels as layout
from beliefkit.filters.particle.cloud_kernels import across, blocks, lane_numbers, rows_of
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import LANES, Buffer, Builder
from beliefkit.jit.ir.graph import INT
from beliefkit.jit.ir.looped import LoopedArrays
from beliefkit.jit.ir.ops import equal, is_finite, minimum, negate, where
from beliefkit.jit.ir.random import Draws
from beliefkit.jit.ir.tape import Slots, Tape
from beliefkit.models.compiled.bound import Bound, draw_noise
from beliefkit.models.compiled.custom import Custom
from beliefkit.models.compiled.launcher import Launcher, Reader, reading
from beliefkit.models.compiled.terms import Call, StepContext

# From a state: the proposed state or None, the change in its log weight, and its squared distance from the reading.
Weigher = Callable[[Any, Draws], tuple[Any, Any, Any]]


@dataclass
class ParticleKernels:
    """`guide` is the proposal: None, "optimal" or a bound motion.

    If vectorized functions are `evaluated` before a pass, their results are the kernel's last arrays.
    """

    launcher: Launcher
    motion: Any
    sensors: dict[int, Bound]
    guide: Any
    evaluated: bool = False
    _place: Any = None  # That of the group of particles whose code is being written.

    def _open(self, k: Builder) -> tuple[Reader, Any]:
        """Arguments: the cloud's arrays and then the launcher's; a range of blocks; the step and the flags."""
        reader = Reader(self.launcher, layout.MODEL, self.launcher.ops(k, self.launcher.lanes(self.evaluated)))
        return reader, k.arguments[3] >> (layout.FLAGS.bit_length() - 1)

    def _context(self, reader: Reader, step: Any, own_arrays: int = 0) -> StepContext:
        k, first = reader.ops.builder, layout.MODEL + len(self.launcher.arrays) + own_arrays

        def evaluated(call: Call, shape: tuple[int, ...]) -> Any:
            results = k.array(first + self.launcher.constants.vectorized.index(call))
            last = k.array(layout.CONTROL, INT)[layout.COUNT] - 1
            rows = k.pack([minimum(self._place + lane, last) for lane in range(reader.ops.lanes)])
            return reader.ops.load(results.at(rows * math.prod(shape)), shape)

        return reader.context(step)._replace(evaluated=evaluated if self.evaluated else None)

    def _particles(self, context: StepContext, start: Any, end: Any, *positions: int) -> Iterator[Any]:
        """Each group of particles: its place, and its state in each of the arrays."""
        k, lanes = context.ops.builder, context.ops.lanes
        arrays = [rows_of(k, place, context.space.size) for place in positions]
        for i in k.range(start, end, lanes):
            self._place = i
            yield i, *(context.ops.array([row.load(i, lanes) for row in rows]) for rows in arrays)

    def weigher(self, context: StepContext, sensor: Bound, observation: Buffer) -> Weigher:
        z, seen, _ = reading(context.ops, observation, sensor.space)
        if not isinstance(sensor, Custom) or sensor.scoring is not None:
            score = sensor.scorer(context, seen)
            return lambda x, draws: (None, *score(x, z))
        sample = sensor.sampler(context)

        def by_rejection(x: Any, draws: Draws) -> tuple[Any, Any, Any]:
            drawn, matches = sample(x, draws), True
            for i in range(sensor.size):
                matches = matches & (equal(drawn[i], z[i]) | equal(seen[sensor.space.place(i)], 0.0))
            return None, where(matches, 0.0, -math.inf), 0.0

        return by_rejection

    def _proposer(self, context: StepContext, sensor: Any, observation: Buffer) -> Weigher:
        ops, space = context.ops, context.space
        z, seen, _ = reading(ops, observation, sensor.space)

        def optimal(x: Any, draws: Draws) -> tuple[Any, Any, Any]:
            """The Kalman correction of the motion's own Gaussian."""
            moved = Estimate(*self.motion.expect(context, x))
            expected = kalman.linearize(context, sensor, moved, moved)
            best, report = kalman.correct(context, sensor, moved, z, seen, expected)
            return space.plus(best.mean, draw_noise(ops, best.factor, draws), ops), report.log_likelihood, report.nis

        if self.guide == "optimal":
            return optimal
        informed, weigh = context.given(observation=ops.entries(z)), self.weigher(context, sensor, observation)
        sample, proposed = self.guide.sampler(informed), self.guide.scorer(informed, None)
        natural = self.motion.scorer(context, None)

        def guided(x: Any, draws: Draws) -> tuple[Any, Any, Any]:
            new = space.normalize(sample(x, draws), ops)
            _, log_likelihood, distance = weigh(new, draws)
            return new, log_likelihood + natural(x, new)[0] - proposed(x, new)[0], distance

        return guided

    def _step(
        self, context: StepContext, reader: Reader, step: Any, flags: Any, draws_at: Callable[[Any], Draws]
    ) -> Callable[[Any, Any, Buffer], None]:
        """What moves, weighs or proposes a block, as the flags say."""
        ops, k, lanes = context.ops, context.ops.builder, context.ops.lanes
        targets, totals = rows_of(k, layout.TARGET, context.space.size), k.array(layout.TOTALS)
        logs, new_logs, shift = k.array(layout.LOGS), k.array(layout.NEW_LOGS), totals[layout.SHIFT]
        weighers = {layout.WEIGH: self.weigher} | ({layout.PROPOSE: self._proposer} if self.guide else {})

        def put(i: Any, x: Any, new: Any) -> None:
            for j, row in enumerate(targets):
                row.store(i, new[j], lanes)
            with k.when(negate(is_finite(sum(ops.entries(new))))):
                for j in range(len(targets)):
                    totals.store(layout.CULPRITS + j * LANES, x[j], lanes)

        def weigh(start: Any, end: Any, sums: Buffer, weigher: Weigher) -> None:
            nearest = ops.variable(math.inf)
            for i, x in self._particles(context, start, end, layout.STATES):
                proposed, change, distance = weigher(x, draws_at(i))
                old = logs.load(i, lanes)
                alive = old > -math.inf
                new_logs.store(i, where(alive, old - shift + change, old), lanes)
                nearest.value = minimum(where(alive, distance, math.inf), nearest.value)
                if proposed is not None:
                    put(i, x, proposed)
            sums[layout.NEAREST] = across(k, nearest.value, minimum)

        def each_block(start: Any, end: Any, sums: Buffer) -> None:
            if self.motion is not None:
                with k.when(flags & layout.MOVE > 0):
                    sample = self.motion.sampler(context)
                    for i, x in self._particles(context, start, end, layout.STATES):
                        put(i, x, sample(x, draws_at(i)))
            with k.when(equal(flags & (layout.WEIGH | layout.PROPOSE), 0)):
                for i in k.range(start, end, LANES):
                    new_logs.store(i, logs.load(i, LANES) - shift, LANES)
            if lanes == 1:  # One at a time, the spare lanes of the last group are never reached.
                last = (end - 1) & -LANES
                new_logs.store(last, logs.load(last, LANES) - shift, LANES)
                if self.guide:
                    for source, target in zip(rows_of(k, layout.STATES, len(targets)), targets, strict=True):
                        target.store(last, source.load(last, LANES), LANES)
            for index, sensor in self.sensors.items():
                for bit, make in weighers.items():
                    with k.when((flags & bit > 0) & equal(reader.which(step), index)):
                        weigh(start, end, sums, make(context, sensor, reader.observation(step)))

        return each_block

    def advance(self, k: Builder) -> None:
        """One step, with draws from the seed."""
        reader, step = self._open(k)
        context, seed = self._context(reader, step), k.array(layout.CONTROL, INT)[layout.SEED]

        def draws_at(i: Any) -> Draws:
            return Draws(seed, lane_numbers(k, i, context.ops.lanes))

        layout.finish(k, context.space, self._step(context, reader, step, k.arguments[3], draws_at))

    def replay(self, k: Builder, slots: Slots) -> None:
        """Many steps, with draws from a tape. Three arrays follow the launcher's: a plan, the tape and the keys.

        The plan has a row for each step: its flags, and its first row in each of the others.
        """
        (reader, first), position = self._open(k), layout.MODEL + len(self.launcher.arrays)
        plan, tape, keys = k.array(position, INT), k.array(position + 1), k.array(position + 2, INT)
        lanes, stride = reader.ops.lanes, tape.stride(0)
        for block in blocks(k, self.launcher.space.size):
            for step in k.range(first, k.array(layout.CONTROL, INT)[layout.END]):
                flags, row, key_row = (plan[3 * step + column] for column in range(3))

                def draws_at(i: Any, row: Any = row, key_row: Any = key_row) -> Draws:
                    key = keys.load(key_row * keys.stride(0) + i, lanes) if slots.keyed else lane_numbers(k, i, lanes)
                    return Tape(key, slots, tape.at(row * stride + i), stride, lanes)

                self._step(self._context(reader, step, 3), reader, step, flags & k.arguments[3], draws_at)(*block)

    def transitions(self, k: Builder) -> None:
        """The log density of moving from each state to its target, in the new logs."""
        context = self._context(*self._open(k))
        score, results = self.motion.scorer(context, None), k.array(layout.NEW_LOGS)
        for start, end, _ in blocks(k, context.space.size):
            for i, x, target in self._particles(context, start, end, layout.STATES, layout.TARGET):
                results.store(i, score(x, target)[0], context.ops.lanes)


def write_tape(k: Builder, slots: Slots, looped: bool) -> None:
    """From keys, with a row for each move and a column for each particle, the tape of their draws."""
    keys, tape, ops = k.array(0, INT), k.array(1), LoopedArrays(k) if looped else Arrays(k, LANES)
    count = keys.shape[1]
    for move in k.range(0, keys.shape[0]):
        for i in k.range(0, count, ops.lanes):
            rows = tape.at(move * slots.length * count + i)
            Tape(keys.load(move * count + i, ops.lanes), slots, rows, count, ops.lanes).record(ops)
