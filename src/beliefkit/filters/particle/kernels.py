"""The kernels that move and weigh particles, several at a time in vector lanes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from beliefkit.filters import kalman
from beliefkit.filters.gaussian.state import Estimate
from beliefkit.filters.particle import cloud_kernels as layout
from beliefkit.filters.particle.cloud_kernels import across, blocks, flag, lane_numbers, rows_of
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import LANES, Builder, Memory
from beliefkit.jit.ir.graph import INT
from beliefkit.jit.ir.looped import LoopedArrays
from beliefkit.jit.ir.ops import equal, is_nan, minimum, where
from beliefkit.jit.ir.random import Draws
from beliefkit.models.compiled.binding import Constants, Reader
from beliefkit.models.compiled.bound import add_noise
from beliefkit.models.compiled.custom import Custom
from beliefkit.models.compiled.terms import StepContext


@dataclass
class Writer:
    """`guide` is the proposal: None, "optimal" or a bound motion."""

    size: int
    angles: tuple[int, ...]
    motion: Any
    sensors: dict[int, Any]
    guide: Any
    constants: Constants
    forms: Any
    looped: bool

    def _open(self, k: Builder) -> tuple[StepContext, Reader, Any, Callable[[], Any]]:
        """Arguments: the cloud's arrays, then the constants, the spread and the series; blocks; the step and flags."""
        ops = LoopedArrays(k) if self.looped else Arrays(k, LANES if self.constants.compiled else 1)
        reader, step = Reader(k, layout.MODEL + 2, self.forms, 0), k.arguments[3] >> (layout.FLAGS.bit_length() - 1)
        spread = ops.load(k.array(layout.MODEL + 1), (self.size,))
        return (
            self.constants.context(ops, k.array(layout.MODEL), reader.inputs(step), self.angles),
            reader,
            step,
            lambda: spread,
        )

    def _particles(self, context: StepContext, start: Any, end: Any, *positions: int) -> Iterator[Any]:
        """Each group of particles: its place, its draws, and its state in each of the arrays."""
        k, lanes = context.ops.builder, context.ops.lanes
        seed, arrays = k.array(layout.CONTROL, INT)[layout.SEED], [rows_of(k, place, self.size) for place in positions]
        for i in k.range(start, end, lanes):
            states = (context.ops.array([row.load(i, lanes) for row in rows]) for rows in arrays)
            yield i, Draws(seed, lane_numbers(k, i, lanes)), *states

    def reading(self, context: StepContext, memory: Memory, size: int) -> tuple[Any, Any]:
        entries = [memory[i] for i in range(size)]
        return context.ops.array(entries), context.ops.array([where(is_nan(entry), 0.0, 1.0) for entry in entries])

    def scorer(
        self, context: StepContext, sensor: Any, reading: Any, seen: Any, spread: Any
    ) -> Callable[[Any, Draws], Any]:
        """What gives a state's log-likelihood and squared distance."""
        if not isinstance(sensor, Custom) or sensor.scoring is not None:
            score = sensor.scorer(context, seen)
            return lambda x, draws: score(x, spread, reading)
        sample = sensor.sampler(context)

        def by_rejection(x: Any, draws: Draws) -> tuple[Any, Any]:
            drawn, matches = sample(x, spread, draws), True
            for i in range(sensor.size):
                matches = matches & (equal(drawn[i], reading[i]) | equal(seen[i], 0.0))
            return where(matches, 0.0, -math.inf), 0.0

        return by_rejection

    def _proposer(
        self, context: StepContext, sensor: Any, reading: Any, seen: Any, spread: Any
    ) -> Callable[[Any, Draws], Any]:
        """What gives the next state, its log importance weight and its squared distance."""
        ops = context.ops

        def optimal(x: Any, draws: Draws) -> tuple[Any, Any, Any]:
            """The Kalman correction of the motion's own Gaussian."""
            moved = Estimate(*self.motion.expect(context, x, spread))
            view = kalman.linearize(context, sensor, moved, moved)
            best, report = kalman.correct(context, sensor, moved, reading, seen, view)
            return (
                ops.wrapped(add_noise(ops, *best, draws)[:], self.size, self.angles),
                report.log_likelihood,
                report.nis,
            )

        if self.guide == "optimal":
            return optimal
        informed, weigh = (
            context.given(observation=ops.entries(reading)),
            self.scorer(context, sensor, reading, seen, spread),
        )
        sample, proposed, natural = (
            self.guide.sampler(informed),
            self.guide.scorer(informed, None),
            self.motion.scorer(context, None),
        )

        def guided(x: Any, draws: Draws) -> tuple[Any, Any, Any]:
            new = ops.wrapped(sample(x, spread, draws)[:], self.size, self.angles)
            log_likelihood, distance = weigh(new, draws)
            return new, log_likelihood + natural(x, spread, new)[0] - proposed(x, spread, new)[0], distance

        return guided

    def advance(self, k: Builder) -> None:
        context, reader, step, spread = self._open(k)
        ops, lanes, targets = context.ops, context.ops.lanes, rows_of(k, layout.TARGET, self.size)
        logs, new_logs, shift = k.array(layout.LOGS), k.array(layout.NEW_LOGS), k.array(layout.TOTALS)[layout.SHIFT]

        def put(i: Any, x: Any) -> None:
            for j, row in enumerate(targets):
                row.store(i, x[j], lanes)

        def weigh(start: Any, end: Any, sums: Memory, work: Callable[[Any, Draws], Any]) -> None:
            nearest = ops.variable(math.inf)
            for i, draws, x in self._particles(context, start, end, layout.STATES):
                *new, change, distance = work(x, draws)
                old = logs.load(i, lanes)
                alive = old > -math.inf
                new_logs.store(i, where(alive, old - shift + change, old), lanes)
                nearest.value = minimum(where(alive, distance, math.inf), nearest.value)
                for state in new:
                    put(i, state)
            sums[layout.NEAREST] = across(k, nearest.value, minimum)

        def each_block(start: Any, end: Any, sums: Memory) -> None:
            if self.motion is not None:
                with k.when(flag(k, layout.MOVE)):
                    sample = self.motion.sampler(context)
                    for i, draws, x in self._particles(context, start, end, layout.STATES):
                        put(i, sample(x, spread, draws))
            last = (end - 1) & -LANES  # The last group's spare lanes are never weighed one at a time.
            with k.when(equal(k.arguments[3] & (layout.WEIGH | layout.PROPOSE), 0)):
                for i in k.range(start, end, LANES):
                    new_logs.store(i, logs.load(i, LANES) - shift, LANES)
            if lanes == 1:
                new_logs.store(last, logs.load(last, LANES) - shift, LANES)
                for source, target in (
                    zip(rows_of(k, layout.STATES, self.size), targets, strict=True) if self.guide else ()
                ):
                    target.store(last, source.load(last, LANES), LANES)
            for index, sensor in self.sensors.items():
                for bit, make in [(layout.WEIGH, self.scorer)] + [(layout.PROPOSE, self._proposer)] * bool(self.guide):
                    with k.when(flag(k, bit) & equal(reader.which(step), index)):
                        weigh(
                            start,
                            end,
                            sums,
                            make(
                                context, sensor, *self.reading(context, reader.observation(step), sensor.size), spread
                            ),
                        )

        layout.finish(k, self.size, self.angles, each_block)

    def transitions(self, k: Builder) -> None:
        """The log density of moving from each state to its target, in the new logs."""
        context, _, _, spread = self._open(k)
        score, results = self.motion.scorer(context, None), k.array(layout.NEW_LOGS)
        for start, end, _ in blocks(k, self.size):
            for i, _, x, target in self._particles(context, start, end, layout.STATES, layout.TARGET):
                results.store(i, score(x, spread, target)[0], context.ops.lanes)
