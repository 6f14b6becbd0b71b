"""The kernels that every Gaussian filter runs in: one step, a series forwards, and a series backwards."""

import itertools
import math
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from beliefkit.beliefs import packed
from beliefkit.beliefs.packed import Layout
from beliefkit.filters import gating
from beliefkit.filters.gating import Record
from beliefkit.filters.gaussian.state import LoopCarry, Report, ReportCarry, State, blank_report
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Builder, Memory
from beliefkit.jit.ir.graph import INT
from beliefkit.jit.ir.looped import LoopedArrays
from beliefkit.jit.ir.ops import apply, equal, is_finite, is_nan, maximum, minimum, negate, where
from beliefkit.models.compiled.binding import Constants, Reader, by_step
from beliefkit.models.compiled.diagnosis import sound_dt
from beliefkit.models.compiled.observability import Observability
from beliefkit.models.compiled.terms import StepContext
from beliefkit.numerics.factored import compose, distance

FAILED, WARNED = 1, 2


@dataclass
class Writer:
    """`scheme` is the filter, whose methods write the algebra. Its parts are lists with an entry for each mode."""

    scheme: Any
    layout: Layout
    motions: list[Any] | None
    sensors: dict[int, list[Any]]
    observability: Observability | None
    constants: Constants
    forms: Any
    width: int
    looped: bool
    lanes: int

    def _arrays(self, k: Builder) -> Arrays:
        return LoopedArrays(k) if self.looped else Arrays(k, self.lanes)

    def _padded(self, ops: Arrays, report: Report) -> Report:
        """The report of a sensor with fewer components than the widest."""
        spare = self.width - len(report.innovation)
        if not spare:
            return report
        blank = blank_report(ops, self.layout.size, spare)
        return Report(*report[:3], *(ops.stack(own, rest) for own, rest in zip(report[3:], blank[3:], strict=True)))

    def _pull(self, context: StepContext, old: State, new: State) -> Any:
        """The squared Mahalanobis distance by which a correction moves the mean, in the mode that it moves most."""
        ops, pulls = context.ops, []
        for before, after in zip(old.modes, new.modes, strict=True):
            shift = ops.wrapped(after.mean[:] - before.mean[:], self.layout.size, context.angles)
            pulls.append(distance(ops, before.factor, shift))
        return reduce(maximum, pulls)

    def _gate(
        self,
        context: StepContext,
        index: int,
        carry: LoopCarry,
        kept: list[Record],
        new: State,
        report: Report,
        flags: list[Any],
    ) -> tuple[Report, Any]:
        """Keep or refuse a correction, by the rule in `gating.py`. Gives the report and the verdict."""
        ops, k, sensors, count = context.ops, context.ops.builder, self.sensors[index], sum(flags)
        nis, gate = report.least_nis, sensors[0].gate
        limit = math.inf if gate is None else context.memory(gate)[apply("int", count)]
        rejected = gate is not None and nis > limit
        verdict = where(nis > gating.far(sensors[0].size), packed.INEXPLICABLE, packed.ACCEPTED)
        if kept:
            records = [Record(*(variable.value for variable in record)) for record in kept]
            reading = gating.Reading(nis, count, self._pull(context, carry.get(), new) * ops.reciprocal(nis))
            records[index] = own = gating.recorded(records, index, rejected, reading)
            for variable, value in zip(kept[index], own, strict=True):
                variable.value = value
        with k.when(negate(rejected)):
            carry.set(new)
        if gate is None:
            return report, verdict

        assert self.observability is not None
        verdict = ops.variable(where(rejected, packed.REJECTED, verdict))
        with k.when(rejected & (own.rejections >= gating.PATIENCE)):
            reads, observes = self.observability.get(context)
            lost, free = gating.giving_way(ops, records, index, reading, reads, observes)
            verdict.value = where(lost, packed.LOCKED_OUT, packed.REJECTED)
            kept[index].rejections.value = where(lost, own.rejections, gating.PATIENCE)
            with k.when(lost & (own.rejections < gating.PATIENCE + gating.MOST_WIDENINGS)):
                carry.set(self.scheme._widen(context, sensors, carry.get(), ops.array(flags), reads[index], free[:]))
        tail = gating.rejected_log_likelihood(report.log_likelihood, nis, limit, count)
        return report._replace(log_likelihood=where(rejected, tail, report.log_likelihood)), verdict.value

    def _advance(
        self,
        context: StepContext,
        carry: LoopCarry,
        records: list[Record],
        moves: Any,
        live: Any,
        which: Any,
        readings: Memory,
    ) -> tuple[dict[str, Any], Any]:
        """Predict and correct. Gives the diagnostics, and whether the step failed."""
        ops, k = context.ops, context.ops.builder
        valid, moving = sound_dt(context)
        if self.motions is not None:
            with k.when(live & moves & moving):
                carry.set(self.scheme._predict(context, self.motions, carry.get()))
        kept, verdict = ReportCarry(ops, blank_report(ops, self.layout.size, self.width)), ops.variable(packed.ACCEPTED)
        failed = moves & negate(valid)
        for index, sensors in self.sensors.items():
            entries = [readings[i] for i in range(sensors[0].size)]
            flags = [where(is_nan(entry), 0.0, 1.0) for entry in entries]
            count, used = sum(flags), live & (equal(which, index) if which is not None else True)
            with k.when(used & (count > 0.0)):
                new, report = self.scheme._correct(context, sensors, carry.get(), ops.array(entries), ops.array(flags))
                report, verdict.value = self._gate(context, index, carry, records, new, report, flags)
                kept.set(self._padded(ops, report))
            for entry in entries if sensors[0].gate else ():
                failed = failed | used & equal(abs(entry), math.inf)
        report = kept.get()
        total = ops.cell(report.log_likelihood)
        for mean, factor in carry.get().modes:
            for i in ops.range(0, self.layout.size):
                total.value += mean[i] + factor.weights[i]
        failed = live & (failed | negate(is_finite(total.value)))
        return {**report._asdict(), "verdict": verdict.value}, failed

    def _save(self, ops: Arrays, value: Any, memory: Memory) -> None:
        if hasattr(value, "shape"):
            ops.save(value, memory)
        else:
            memory[0] = value

    def _save_state(self, ops: Arrays, carry: LoopCarry, records: list[Record], memory: Memory) -> None:
        for place, number in enumerate(self.layout):
            memory[place] = float(number)
        memory.at(self.layout.records).write([variable.value for record in records for variable in record])
        carry.get().save(ops, memory, self.layout)

    def _load_state(self, ops: Arrays, memory: Memory) -> tuple[LoopCarry, list[Record]]:
        records = [Record(*(ops.variable(0.0) for _ in Record._fields)) for _ in range(self.layout.sensors)]
        with ops.builder.when(memory[packed.SENSORS] > 0.0):
            for place, variable in enumerate(itertools.chain(*records), self.layout.records):
                variable.value = memory[place]
        return LoopCarry(ops, State.load(ops, memory, self.layout)), records

    def step(self, k: Builder, reports: bool) -> None:
        """Arguments: the constants; a packed belief; the reading and then the inputs; room for the new belief."""
        ops, (constants, state, values, out) = self._arrays(k), map(k.memory, k.arguments)
        k.result.value = FAILED
        size, modes, sensors = (equal(state[place], float(number)) for place, number in enumerate(self.layout))
        with k.when(size & modes & (sensors | equal(state[packed.SENSORS], 0.0) | (not self.layout.sensors))):
            inputs, place = {}, self.width
            for name, (shape, _) in self.forms:
                inputs[name] = [values[place + i] for i in range(math.prod(shape))]
                place += math.prod(shape)
            carry, records = self._load_state(ops, state)
            context = self.constants.context(ops, constants, inputs, self.scheme._angles(self.layout.size))
            report, failed = self._advance(context, carry, records, self.motions is not None, True, None, values)
            self._save_state(ops, carry, records, out)
            place = self.layout.state
            for name, shape in self.layout.report(self.width).items() if reports else ():
                self._save(ops, report[name], out.at(place))
                place += math.prod(shape)
            k.result.value = where(failed, FAILED, where(abs(report["verdict"]) >= packed.LOCKED_OUT, WARNED, 0))

    def _each_group(self, k: Builder, names: list[str]) -> Any:
        """Arguments: the arrays, and a range of groups of tracks. The arrays: the constants; a range of steps,
        and whether step 0 predicts; each track's failed step; its packed belief; the series; the named results."""
        ops, control, failures = self._arrays(k), k.array(1, INT), k.array(2, INT)
        for group in k.range(k.arguments[1], k.arguments[2]):
            track = k.pack([minimum(group * self.lanes + lane, failures.shape[0] - 1) for lane in range(self.lanes)])
            state, reader = by_step(k, 3, track)(0), Reader(k, 4, self.forms, track)
            results = {name: by_step(k, reader.end + i, track) for i, name in enumerate(names)}
            carry, records = self._load_state(ops, state)
            yield (
                partial(self._context, ops, k.array(0), reader),
                control,
                reader,
                results,
                carry,
                records,
                failures.at(track),
            )
            self._save_state(ops, carry, records, state)

    def _save_summary(self, context: StepContext, state: State, results: dict[str, Any], t: Any) -> None:
        ops, (mean, factor) = context.ops, self.scheme._summary(context, state)
        ops.save(mean, results["mean"](t))
        ops.save(compose(ops, factor), results["cov"](t))
        for mode, log_weight in enumerate(state.log_weights):
            results["probs"](t)[mode] = ops.call("exp", log_weight)

    def _context(self, ops: Arrays, constants: Memory, reader: Reader, t: Any) -> StepContext:
        return self.constants.context(ops, constants, reader.inputs(t), self.scheme._angles(self.layout.size))

    def forwards(self, k: Builder, names: list[str]) -> None:
        for context_at, control, reader, results, carry, records, failure in self._each_group(k, names):
            predict_first = control[2] > 0
            for t in k.range(control[0], minimum(reader.length, control[1]) if self.lanes == 1 else control[1]):
                context, live = context_at(t), self.lanes == 1 or t < reader.length
                which = reader.which(t) if len(self.scheme.model.sensors) > 1 else None
                moves = predict_first | (t > 0)
                report, failed = self._advance(context, carry, records, moves, live, which, reader.observation(t))
                for name in (name for name in names if name in report):
                    self._save(context.ops, report[name], results[name](t))
                if "history" in names:
                    carry.get().save(context.ops, results["history"](t), self.layout)
                else:
                    self._save_summary(context, carry.get(), results, t)
                with k.when(k.any(failed)):
                    failure[0] = where(failed, t, -1)
                k.stop_if(failed)

    def backwards(self, k: Builder, names: list[str]) -> None:
        """From the beliefs at the last step of the range, which it leaves at the first."""
        for context_at, control, reader, results, carry, _, _ in self._each_group(k, names):
            final = reader.length - 1
            for t in k.range(control[1] - 1, control[0] - 1, -1):
                context = context_at(minimum(t + 1, final))
                if self.motions is not None:
                    with k.when((t < final) & sound_dt(context)[1]):
                        filtered = State.load(context.ops, results["history"](t), self.layout)
                        carry.set(self.scheme._rts_step(context, self.motions, filtered, carry.get()))
                self._save_summary(context, carry.get(), results, t)
