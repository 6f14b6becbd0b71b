"""The kernels that every Gaussian filter runs in: one step, a series forwards, and a series backwards."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from beliefkit.beliefs import packed
from beliefkit.beliefs.packed import Layout
from beliefkit.filters.gaussian.gate import GatedCarry
from beliefkit.filters.gaussian.state import Report, ReportCarry, State, blank_report
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Array, Buffer, Builder
from beliefkit.jit.ir.ops import equal, is_finite, minimum, negate, where
from beliefkit.models.compiled.diagnosis import sound_dt
from beliefkit.models.compiled.launcher import Launcher, Reader, by_step, reading
from beliefkit.models.compiled.shortcut import is_fractional
from beliefkit.models.compiled.terms import StepContext
from beliefkit.numerics.factored import compose

if TYPE_CHECKING:
    from beliefkit.filters.gaussian.driver import GaussianFilter

FAILED, WARNED = 1, 2
FIRST_STEP, END_STEP, PREDICT_FIRST = range(3)  # The entries of `control`.


class _Group(NamedTuple):
    """As many tracks as there are lanes. `rows[name](t)` is where step t of an array lies."""

    reader: Reader
    belief: GatedCarry
    rows: dict[str, Callable[[Any], Buffer]]
    failure: Buffer


@dataclass
class GaussianKernels:
    """`tracker` writes the algebra, and this puts it in loops over steps and tracks."""

    tracker: "GaussianFilter"
    launcher: Launcher
    layout: Layout
    lanes: int

    def _padded(self, ops: Arrays, report: Report) -> Report:
        """The report of a sensor with fewer components than the widest."""
        spare = self.launcher.width - len(report.innovation)
        if not spare:
            return report
        blank = blank_report(ops, self.layout.dof, spare)
        return Report(*report[:3], *(ops.stack(own, rest) for own, rest in zip(report[3:], blank[3:], strict=True)))

    def _advance(
        self, context: StepContext, belief: GatedCarry, moves: Any, live: Any, which: Any, readings: Buffer
    ) -> tuple[dict[str, Any], Any]:
        """Predict and correct. Gives the diagnostics, and whether the step failed."""
        ops, k, launcher = context.ops, context.ops.builder, self.launcher
        valid, moving = sound_dt(context)
        if launcher.motions:
            with k.when(live & moves & moving):
                belief.set(self.tracker._predict(context, launcher.motions, belief.get()))
        kept = ReportCarry(ops, blank_report(ops, self.layout.dof, launcher.width))
        verdict = ops.variable(packed.ACCEPTED)
        failed = moves & negate(valid)
        for index, sensors in launcher.sensors.items():
            z, seen, count = reading(ops, readings, sensors[0].space)
            used = live & (which is None or equal(which, index))
            with k.when(used & (count > 0.0)):
                new, report = self.tracker._correct(context, sensors, belief.get(), z, seen)
                report, verdict.value = belief.offer(context, index, new, report, seen, count)
                kept.set(self._padded(ops, report))
            if sensors[0].gate:  # It would reject an infinite reading, which is an error.
                for entry in ops.entries(z):
                    failed = failed | used & equal(abs(entry), math.inf)
        report = kept.get()
        total = ops.cell(report.log_likelihood)
        for mean, factor in belief.get().modes:
            for i in ops.range(0, self.layout.dof):
                total.value += mean[i] + factor.weights[i]
            for i in range(self.layout.dof, self.layout.size):
                total.value += mean[i]
        failed = live & (failed | negate(is_finite(total.value)))
        return {**report._asdict(), "verdict": verdict.value}, failed

    def step(self, k: Builder, reports: bool) -> None:
        """Arguments: the constants; a packed belief; the reading and then the inputs; room for the new belief."""
        ops, (constants, state, values, out) = self.launcher.ops(k), map(k.memory, k.arguments)
        k.result.value = FAILED
        size, modes, sensors, rotations = (equal(state[i], float(n)) for i, n in enumerate(self.layout.header))
        fits = size & modes & rotations & (sensors | equal(state[packed.SENSORS], 0.0) | (not self.layout.sensors))
        for place, start in enumerate(self.layout.rotations, self.layout.starts):
            fits = fits & equal(state[place], float(start))
        for place in self.layout.outside(self.launcher.coupled).tolist():
            fits = fits & equal(state[place], 0.0)
        with k.when(fits):
            belief, context = GatedCarry(self, ops, state), self.launcher.flat_context(ops, constants, values)
            report, failed = self._advance(context, belief, bool(self.launcher.motions), True, None, values)
            belief.save(out)
            if reports:
                place = self.layout.state
                for name, shape in self.layout.report(self.launcher.width).items():
                    _save(ops, report[name], out.at(place))
                    place += math.prod(shape)
            failed = failed | is_fractional(self.launcher, context)
            k.result.value = where(failed, FAILED, where(abs(report["verdict"]) >= packed.LOCKED_OUT, WARNED, 0))

    def _each_group(self, k: Builder, arrays: dict[str, Array], read: Callable[..., Reader]) -> Iterator[_Group]:
        """The kernel's integers are a range of groups. Its arrays are `control`, each track's packed belief in
        `states`, the number of its failed step, from 1, in `failures`, and the results."""
        ops, failures = self.launcher.ops(k, self.lanes), arrays["failures"]
        for group in k.range(k.arguments[1], k.arguments[2]):
            track = k.pack([minimum(group * self.lanes + lane, failures.shape[0] - 1) for lane in range(self.lanes)])
            rows = {name: by_step(array, track) for name, array in arrays.items() if array.kind == "double"}
            belief = GatedCarry(self, ops, rows["states"](0))
            yield _Group(read(ops, track), belief, rows, failures.at(track))
            belief.save(rows["states"](0))

    def _save_summary(self, context: StepContext, state: State, group: _Group, t: Any) -> None:
        ops, (mean, factor) = context.ops, self.tracker._summary(context, state)
        ops.save(mean, group.rows["mean"](t))
        ops.save(compose(ops, factor), group.rows["cov"](t))
        for mode, log_weight in enumerate(state.log_weights):
            group.rows["probs"](t)[mode] = ops.call("exp", log_weight)

    def forwards(self, k: Builder, arrays: dict[str, Array], read: Callable[..., Reader]) -> None:
        """Keeps each step's summary; or, given a `history`, its whole state."""
        control = arrays["control"]
        for group in self._each_group(k, arrays, read):
            reader, belief, rows, failure = group
            end = minimum(reader.length, control[END_STEP]) if self.lanes == 1 else control[END_STEP]
            predict_first = control[PREDICT_FIRST] > 0
            for t in k.range(control[FIRST_STEP], end):
                context, live, moves = reader.context(t), self.lanes == 1 or t < reader.length, predict_first | (t > 0)
                report, failed = self._advance(context, belief, moves, live, reader.which(t), reader.observation(t))
                for name in (name for name in rows if name in report):
                    _save(context.ops, report[name], rows[name](t))
                if "history" in rows:
                    belief.get().save(context.ops, rows["history"](t), self.layout)
                else:
                    self._save_summary(context, belief.get(), group, t)
                with k.when(k.any(failed)):
                    failure[0] = where(failed, t + 1, 0)
                k.stop_if(failed)

    def backwards(self, k: Builder, arrays: dict[str, Array], read: Callable[..., Reader]) -> None:
        """From the beliefs at the last step of the range, which it leaves at the first."""
        control, motions = arrays["control"], self.launcher.motions
        for group in self._each_group(k, arrays, read):
            final, belief = group.reader.length - 1, group.belief
            for t in k.range(control[END_STEP] - 1, control[FIRST_STEP] - 1, -1):
                context = group.reader.context(minimum(t + 1, final))
                if motions:
                    with k.when((t < final) & sound_dt(context)[1]):
                        filtered = State.load(context.ops, group.rows["history"](t), self.layout, self.launcher.coupled)
                        belief.set(self.tracker._rts_step(context, motions, filtered, belief.get()))
                self._save_summary(context, belief.get(), group, t)


def _save(ops: Arrays, value: Any, memory: Buffer) -> None:
    if getattr(value, "shape", ()):
        ops.save(value, memory)
    else:
        memory[0] = value
