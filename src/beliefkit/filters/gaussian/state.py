"""Gaussian beliefs and their diagnostics as a kernel sees them."""

from typing import Any, NamedTuple

from beliefkit.beliefs.packed import Layout, load_factor
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Buffer
from beliefkit.models.compiled.terms import StepContext
from beliefkit.numerics.factored import Factor, variances


class Estimate(NamedTuple):
    """A mean and the triangular factor of its covariance."""

    mean: Any
    factor: Factor

    def std(self, ops: Arrays) -> Any:
        return ops.vector(ops.each(ops.sqrt, variances(ops, self.factor)[:]), self.dof)

    @property
    def dof(self) -> int:
        return len(self.factor.weights)

    def scaling(self, context: StepContext) -> StepContext:
        """The context in which differences are taken at this estimate's scale."""
        return context.scaled_by(lambda: context.space.spread(self.std(context.ops), context.ops))


class Transformed(NamedTuple):
    """An estimate carried through a motion or a sensor.

    Row j of `image` is what row j of the estimate's factor becomes. `noise` is all that no row explains.
    """

    mean: Any
    image: Factor
    noise: Factor


class Report(NamedTuple):
    """What a correction found. The gate judges by `least_nis`, that of the mode which fits best."""

    log_likelihood: Any
    nis: Any
    least_nis: Any
    innovation: Any
    innovation_std: Any
    gain: Any


class State(NamedTuple):
    """An estimate for each mode, and the modes' log weights if there are several."""

    modes: list[Estimate]
    log_weights: list[Any]

    @classmethod
    def load(cls, ops: Arrays, memory: Buffer, layout: Layout, coupled: Any = True) -> "State":
        n, modes = layout.size, []
        for mode in range(layout.modes):
            start = memory.at(layout.mode(mode))
            mean, factor = ops.load(start, (n,)), load_factor(ops, start.at(n), layout.dof)
            if coupled is not True:
                factor.rows[~coupled] = 0.0
            modes.append(Estimate(mean, factor))
        return cls(modes, [memory[i] for i in range(layout.mode(layout.modes), layout.starts)])

    def save(self, ops: Arrays, memory: Buffer, layout: Layout) -> None:
        n = layout.size
        for mode, (mean, factor) in enumerate(self.modes):
            rows = ops.stack(factor.rows)
            for j in ops.range(0, layout.dof):
                rows[j, j] = factor.weights[j]
            ops.save(mean, memory.at(layout.mode(mode)))
            ops.save(rows, memory.at(layout.mode(mode) + n))
        for i, log_weight in enumerate(self.log_weights):
            memory[layout.mode(layout.modes) + i] = log_weight


class LoopCarry:
    """A state that loops and branches at run time can replace. Its factor is zero where `coupled` is false."""

    def __init__(self, ops: Arrays, state: State, coupled: Any = True) -> None:
        self._slots = [(ops.slot(x), ops.slot(P.rows, True, coupled), ops.slot(P.weights)) for x, P in state.modes]
        self._log_weights = [ops.variable(log_weight) for log_weight in state.log_weights]

    def get(self) -> State:
        modes = [Estimate(mean.get(), Factor(rows.get(), weights.get())) for mean, rows, weights in self._slots]
        return State(modes, [variable.value for variable in self._log_weights])

    def set(self, state: State) -> None:
        for slots, (mean, factor) in zip(self._slots, state.modes, strict=True):
            for slot, array in zip(slots, (mean, factor.rows, factor.weights), strict=True):
                slot.set(array)
        for variable, log_weight in zip(self._log_weights, state.log_weights, strict=True):
            variable.value = log_weight


class ReportCarry:
    """A report that loops and branches at run time can replace."""

    def __init__(self, ops: Arrays, report: Report) -> None:
        self._numbers, self._arrays = [ops.variable(x) for x in report[:3]], [ops.slot(array) for array in report[3:]]

    def get(self) -> Report:
        return Report(*(variable.value for variable in self._numbers), *(slot.get() for slot in self._arrays))

    def set(self, report: Report) -> None:
        for variable, number in zip(self._numbers, report[:3], strict=True):
            variable.value = number
        for slot, array in zip(self._arrays, report[3:], strict=True):
            slot.set(array)


def blank_report(ops: Arrays, n: int, m: int) -> Report:
    """The report of a step at which nothing was seen."""
    nan = float("nan")
    return Report(0.0, nan, nan, ops.array([nan] * m), ops.array([nan] * m), ops.empty(m, n))
