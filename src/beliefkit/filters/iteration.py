"""Repeating a Gaussian filter's correction about its own result, and telling when that is needed."""

from collections.abc import Callable
from typing import Any

from beliefkit.filters.gaussian.state import Estimate, LoopCarry, Report, ReportCarry, State, Transformed
from beliefkit.jit.ir.ops import maximum
from beliefkit.models.compiled.bound import Additive, residual
from beliefkit.models.compiled.terms import StepContext
from beliefkit.numerics.factored import combine, distance, masked, solve, triangularize, variances

Correction = Callable[[Estimate], tuple[Estimate, Report]]  # Of one belief, linearized about the given estimate.

_SETTLED = 1e-4  # Iteration stops once the mean moves by less than this many standard deviations.
_FOLDED = 1 / 8  # Ω / H P H' for a parabola that turns two standard deviations from the mean.
_CONTRADICTED = 4.0**2  # A squared distance under R + Ω. For a parabola, Ω alone hardly ever falls so far short.
_ROUNDING = 1e-12  # Of H P H', in place of the noise of an exact sensor.


def iterate(
    context: StepContext, correct: Correction, start: Estimate, report: Report, most: Any
) -> tuple[Estimate, Report, Any]:
    """Correct up to `most` times, about `start` and then about each result.

    Also gives how far the last result moved, in its standard deviations.
    """
    ops = context.ops
    result, kept = LoopCarry(ops, State([start], [])), ReportCarry(ops, report)
    left, moved = ops.variable(most), ops.variable(0.0)
    with ops.builder.repeat_while(lambda: left.value > 0):
        (about,), _ = result.get()
        new, report = correct(about)
        change, std, furthest = context.space.minus(new.mean, about.mean, ops), new.std(ops), ops.cell(0.0)
        for i in ops.range(0, len(change)):
            furthest.value = maximum(abs(change[i]) * ops.reciprocal(std[i]), furthest.value)
        left.value, moved.value = ops.where(furthest.value > _SETTLED, left.value - 1, 0), furthest.value
        result.set(State([new], []))
        kept.set(report)
    return result.get().modes[0], kept.get(), moved.value


def is_poorly_linearized(
    context: StepContext, sensor: Additive, belief: Estimate, expected: Transformed, new: Estimate, seen: Any
) -> Any:
    """Whether the regression that took `belief` to `new` misses the sensor there by more than its noise R.

    It is tried at one typical state of `new`. The mean would not do, since a wrong slope does not show there.

    A component that folds back within the belief, as x² does about 0, may have two explanations, and repeating would
    settle on one. Its miss counts only if it also contradicts Ω, the regression's own account of its error.
    """
    ops, space, n = context.ops, context.space, belief.dof
    reach = ops.vector(ops.each(ops.sqrt, new.factor.weights[:] * min(1.0, 3 / n)), n)  # No further than sigma points.
    x = space.plus(new.mean, combine(ops, 0.0, reach, new.factor.rows), ops)
    along_rows = solve(ops, belief.factor, space.minus(x, belief.mean, ops))
    linear = sensor.space.plus(expected.mean, combine(ops, 0.0, along_rows, expected.image.rows), ops)
    value, noise = sensor.expect(belief.scaling(context), x)
    miss, _ = residual(ops, value, linear, seen, sensor)

    R, HPH, R_and_omega = (variances(ops, factor) for factor in (noise, expected.image, expected.noise))
    total, unfolded = ops.cell(0.0), ops.cell(0.0)
    for i in ops.range(0, sensor.dof):
        square = miss[i] * miss[i] * ops.reciprocal(R[i] + _ROUNDING * HPH[i])
        total.value += square
        unfolded.value += ops.where(R_and_omega[i] - R[i] < _FOLDED * HPH[i], square, 0.0)
    poor = ops.variable(unfolded.value > 1.0)
    with ops.builder.when(total.value > _CONTRADICTED):
        admitted = triangularize(ops, masked(ops, expected.noise, seen))
        poor.value = poor.value | (distance(ops, admitted, miss) > _CONTRADICTED)
    return poor.value
