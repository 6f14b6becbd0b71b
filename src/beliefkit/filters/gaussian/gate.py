"""The rule in `gating.py`, inside a Gaussian filter's kernel."""

import itertools
import math
from functools import reduce
from typing import TYPE_CHECKING, Any

from beliefkit.beliefs import packed
from beliefkit.filters import gating
from beliefkit.filters.gating import PATIENCE, Record
from beliefkit.filters.gaussian.state import Estimate, LoopCarry, Report, State, Transformed
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Buffer
from beliefkit.jit.ir.ops import apply, call, maximum, negate, where
from beliefkit.models.compiled.terms import StepContext
from beliefkit.numerics.factored import Factor, combine, condition, distance, triangularize

if TYPE_CHECKING:
    from beliefkit.filters.gaussian.kernels import GaussianKernels


class GatedCarry(LoopCarry):
    """A packed belief that a kernel carries from step to step: its state, and its sensors' records."""

    def __init__(self, kernels: "GaussianKernels", ops: Arrays, memory: Buffer) -> None:
        self.kernels, self.ops, self.layout = kernels, ops, kernels.layout
        self.records = [Record(*(ops.variable(0.0) for _ in Record._fields)) for _ in range(self.layout.sensors)]
        with ops.builder.when(memory[packed.SENSORS] > 0.0):
            for place, variable in enumerate(itertools.chain(*self.records), self.layout.records):
                variable.value = memory[place]
        super().__init__(ops, State.load(ops, memory, self.layout), kernels.launcher.coupled)

    def save(self, memory: Buffer) -> None:
        for place, number in enumerate(self.layout.header):
            memory[place] = float(number)
        memory.at(self.layout.starts).write(list(map(float, self.layout.rotations)))
        memory.at(self.layout.records).write([variable.value for variable in itertools.chain(*self.records)])
        self.get().save(self.ops, memory, self.layout)

    def offer(
        self, context: StepContext, index: int, new: State, report: Report, seen: Any, count: Any
    ) -> tuple[Report, Any]:
        """Keep or refuse a correction by the sensor at `index`. Gives the report and the verdict."""
        ops, k, launcher, nis = self.ops, self.ops.builder, self.kernels.launcher, report.least_nis
        sensors = launcher.sensors[index]
        gate = sensors[0].gate
        limit = math.inf if gate is None else context.memory(gate)[apply("int", count)]
        rejected = gate is not None and nis > limit
        verdict = where(nis > gating.far(sensors[0].dof), packed.INEXPLICABLE, packed.ACCEPTED)
        if self.records:
            records = [Record(*(variable.value for variable in record)) for record in self.records]
            shift = shift_of(context, self.get(), new, self.kernels.tracker._sources)
            reading = gating.Reading(nis, count, shift * ops.reciprocal(nis))
            records[index] = own = gating.recorded(records, index, rejected, reading)
            for variable, value in zip(self.records[index], own, strict=True):
                variable.value = value
        with k.when(negate(rejected)):
            self.set(new)
        if gate is None or launcher.observability is None:
            return report, verdict

        verdict = ops.variable(where(rejected, packed.REJECTED, verdict))
        with k.when(rejected & (own.rejections >= PATIENCE)):
            tables = launcher.observability.get(context)
            lost, widening, free = gating.lock_out(ops, records, index, reading, tables)
            verdict.value = where(lost, packed.LOCKED_OUT, packed.REJECTED)
            self.records[index].rejections.value = where(lost, own.rejections, PATIENCE)
            with k.when(widening > 1.0):
                state, wider = self.get(), []
                for tracker, sensor, mode in zip(self.kernels.tracker._modes, sensors, state.modes, strict=True):
                    expected = tracker._transform(context, sensor, mode, mode)
                    wider.append(_widened(ops, mode, expected, seen, tables.reads[index], free[:], widening))
                self.set(state._replace(modes=wider))
        tail = gating.rejected_log_likelihood(report.log_likelihood, nis, limit, count)
        return report._replace(log_likelihood=where(rejected, tail, report.log_likelihood)), verdict.value


def shift_of(context: StepContext, old: State, new: State, sources: int) -> Any:
    """The squared Mahalanobis distance by which a correction moves the mean, in the mode that it moves most.

    The last components, the `sources` of a local step, follow the others. They could only add rounding error.
    """
    ops, shifts = context.ops, []
    for (x, P), (moved, _) in zip(old.modes, new.modes, strict=True):
        if sources:
            P = Factor(P.rows, ops.array(ops.entries(P.weights)[:-sources] + [0.0] * sources))
        shifts.append(distance(ops, P, context.space.minus(moved, x, ops)))
    return reduce(maximum, shifts)


def _widened(
    ops: Arrays, belief: Estimate, expected: Transformed, seen: Any, reads: Any, free: Any, widening: Any
) -> Estimate:
    """Multiply the variance that a sensor observes by `widening`, in the components where `free` is 1.

    Among those that it `reads`, only the part P H' (H P H')⁻¹ H P grows, which an exact reading would settle.
    Those that the motion feeds into them, such as a velocity, are scaled whole.
    """
    (n, m), P = expected.image.rows.shape, belief.factor
    _, K, HPH = condition(ops, P, expected.image, Factor(ops.empty(1, m), ops.empty(1), 1), seen, True)
    settled, scaled = ops.empty(m, n), ops.empty(n, n)
    for i in ops.range(0, m):
        settled[i] = combine(ops, 0.0, ops.vector(HPH.rows[i], m), K)[:] * (free * reads)
    for j in ops.range(0, n):
        scaled[j] = P.rows[j] * (1.0 + (call("sqrt", widening) - 1.0) * free * (1.0 - reads))
    added = Factor(settled, ops.vector((widening - 1.0) * HPH.weights[:], m), m)
    return Estimate(belief.mean, triangularize(ops, added, Factor(scaled, P.weights)))
