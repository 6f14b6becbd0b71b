"""The unscented Kalman filter."""

import math
from collections.abc import Hashable
from functools import reduce
from typing import Any

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.filters import kalman
from beliefkit.filters.extended import ExtendedKalmanFilter
from beliefkit.filters.gaussian.gate import shift_of
from beliefkit.filters.gaussian.state import Estimate, LoopCarry, Report, ReportCarry, State, Transformed
from beliefkit.filters.gaussian.wide_angles import nodes, with_wide_angles
from beliefkit.filters.iteration import is_poorly_linearized, iterate
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.ops import is_finite, maximum, minimum
from beliefkit.models.compiled.bound import Additive, Linearized
from beliefkit.models.compiled.terms import Constant, StepContext
from beliefkit.models.model import Model
from beliefkit.numerics.factored import Factor, difference, join

_WIDEST_ANGLE = 2.8  # Radians. A sigma point half a turn from the mean would wrap round to the other side.
_VAGUE_ROTATION = 0.5  # A standard deviation in radians, past which corrections are repeated.
_ITERATIONS = 20  # The most, where the filter itself decides to repeat.


def _offset(ops: Arrays, part: Additive, value: Any, centre: Any) -> Any:
    """The step from `centre` to `value`. With singular noise, it is exactly zero where it would be rounding error."""
    change = difference(ops, value, centre[:], not part.definite)
    if not part.space.rotations:
        return part.space.normalize(change, ops)
    return part.space.minus(centre[:] + change, centre, ops)


def _has_vague_rotation(context: StepContext, belief: Estimate) -> Any:
    """One regression over such a rotation is too rough to converge from."""
    if not context.space.rotations:
        return False
    std, turns = belief.std(context.ops), map(context.space.place, context.space.rotations)
    return reduce(maximum, (std[turn + axis] for turn in turns for axis in range(3))) > _VAGUE_ROTATION


class UnscentedKalmanFilter(ExtendedKalmanFilter, kind="unscented"):
    """For any model with Gaussian noise, by sigma points. On a linear model it is the Kalman filter.

    `alpha`, `beta` and `kappa` are those of the scaled unscented transform. By default the points lie at most √3
    standard deviations out, however large the state. With `iterations` above 1, a correction is repeated with points
    drawn from its own result (posterior linearization) until it settles, at most that often.
    With `"auto"` it is repeated only where the sensor is too curved for one pass. It always is while a rotation is
    uncertain by more than 0.5 rad.
    """

    def __init__(
        self, model: Model, iterations: int | str = 1, alpha: float | None = None, beta: float = 2.0, kappa: float = 0.0
    ) -> None:
        self.alpha = None if alpha is None else checks.between("alpha", alpha, 0, math.inf, ends=False)
        self.beta = checks.between("beta", beta, -math.inf, math.inf, ends=False)
        self.kappa = checks.between("kappa", kappa, -math.inf, math.inf, ends=False)
        if isinstance(iterations, str) and iterations != "auto":
            raise ModelError(f"iterations: expected a whole number, 1 or more, or 'auto', not {iterations!r}")
        super().__init__(model, 1 if isinstance(iterations, str) else iterations)
        if isinstance(iterations, str):
            self.iterations = iterations

    def _tables_for(self, model: Model) -> list[Constant]:
        return [nodes(len(model.motion.angles))] if model.motion.angles else []

    def _keeps_groups(self, parts: list[Any]) -> bool:
        return all(part.affine for part in parts)

    def _structure(self) -> Hashable:
        return super()._structure(), self.alpha, self.beta, self.kappa

    def _most_iterations(self, context: StepContext, belief: Estimate) -> Any:
        most = 1 if self.iterations == "auto" else self.iterations
        if not context.space.rotations or most >= _ITERATIONS:
            return most
        return context.ops.where(_has_vague_rotation(context, belief), _ITERATIONS, most)

    def _correct(
        self, context: StepContext, sensors: list[Additive], state: State, z: Any, seen: Any
    ) -> tuple[State, Report]:
        ops, k, (sensor,), (belief,) = context.ops, context.ops.builder, sensors, state.modes
        if self.iterations != "auto" or sensor.affine:
            return super()._correct(context, sensors, state, z, seen)

        def correct(about: Estimate) -> tuple[Estimate, Report]:
            return kalman.correct(context, sensor, belief, z, seen, self._transform(context, sensor, belief, about))

        expected = self._transform(context, sensor, belief, belief)
        first, report = kalman.correct(context, sensor, belief, z, seen, expected)
        once, vague = State([first], []), _has_vague_rotation(context, belief)
        result, kept, poor = LoopCarry(ops, once), ReportCarry(ops, report), ops.variable(False)
        # A gated outlier leads far from the belief, where the sensor need not even be defined.
        limit = None if sensor.gate is None else context.memory(sensor.gate)[sensor.dof]
        with k.when(limit is None or shift_of(context, state, once, self._sources) <= limit):
            poor.value = is_poorly_linearized(context, sensor, belief, expected, first, seen)
        with k.when(poor.value | vague):
            new, report, moved = iterate(context, correct, first, report, _ITERATIONS - 1)
            with k.when(((moved < 1.0) & is_finite(report.nis)) | vague):  # Else it has failed, and one pass stands.
                result.set(State([new], []))
                kept.set(report)
        return result.get(), kept.get()

    def _transform(self, context: StepContext, part: Additive, belief: Estimate, about: Estimate) -> Transformed:
        if part.affine:
            return kalman.linearize(context, part, belief, about)
        if about is belief:
            return self._unscented(context, part, belief)
        # A direction that the last result knows exactly still needs a derivative.
        ops, n = context.ops, belief.dof
        weights = ops.vector(about.factor.weights[:] + 1e-10 * belief.factor.weights[:], n)
        value, image, noise = self._unscented(context, part, Estimate(about.mean, Factor(about.factor.rows, weights)))
        jacobian = image.rows
        for j in ops.range(n - 2, -1, -1):  # From derivatives along the factor's rows to derivatives along the axes.
            for i in ops.range(j + 1, n):
                jacobian[j] -= about.factor.rows[j, i] * jacobian[i]
        return kalman.propagate(context, part, belief, about, Linearized(value, jacobian, noise))

    def _unscented(self, context: StepContext, part: Additive, belief: Estimate) -> Transformed:
        context = belief.scaling(context)
        centre, noise = part.expect(context, belief.mean)
        if self._tables:
            listed = self.model.motion.space(context.space.size).angles  # The table has no nodes for others.
            context = context._replace(space=context.space._replace(angles=listed))
            return with_wide_angles(context, part, belief, centre, noise, self._tables[0], self._sigma_points)
        return self._sigma_points(context, part, belief, centre, noise)

    def _sigma_points(
        self, context: StepContext, part: Additive, belief: Estimate, centre: Any, noise: Factor
    ) -> Transformed:
        """The scaled unscented transform, given the result at the mean.

        Each opposite pair of points gives a first and a second difference. The usual weighted sum, whose central
        weight may be negative, is rearranged into squares of these, so the covariance cannot lose definiteness.
        """
        ops, (mean, (rows, weights, _)), n, m = context.ops, belief, belief.dof, part.dof
        # Only rotations bend a step. Angles are left unwrapped, so that a function need not be periodic.
        states, results = context.space._replace(angles=()), part.space._replace(angles=())
        angles, turns = list(map(states.place, context.space.angles)), list(map(states.place, states.rotations))
        alpha_squared = min(1.0, 3 / n) if self.alpha is None else self.alpha**2
        if n + self.kappa <= 0 or alpha_squared * self.kappa + n * self.beta < 0:
            raise ModelError(
                f"kappa: with this alpha and beta, {self.kappa} allows negative variances. Raise kappa or beta"
            )
        widest = ops.cell(0.0)
        for j in ops.range(0, n):
            variances = (weights[j] * rows[j, i] * rows[j, i] for i in angles)
            widest.value = reduce(maximum, variances, widest.value)
        # The points lie √(n + λ) standard deviations out, where n + λ = α² (n + κ).
        spread = minimum(ops.call("div", _WIDEST_ANGLE**2, widest.value), alpha_squared * (n + self.kappa))
        points, reach = ops.empty(2 * n, states.size), ops.empty(n)
        for j in ops.range(0, n):
            # A vaguer rotation is no more spread out than one whose points are nearly half a turn away.
            squares = (sum(rows[j, i] * rows[j, i] for i in range(turn, turn + 3)) for turn in turns)
            limits = (ops.call("div", _WIDEST_ANGLE**2, square) for square in squares)
            reach[j] = ops.sqrt(reduce(minimum, limits, spread * weights[j]))
            points[j], points[n + j] = (states.plus(mean, side * reach[j] * rows[j], ops)[:] for side in (1.0, -1.0))
        values = part.values(context, points)

        first, second, total = ops.empty(n, m), ops.empty(n, m), ops.accumulator(m)
        for j in ops.range(0, n):
            up, down = (_offset(ops, part, values[i], centre) for i in (j, n + j))
            first[j], second[j] = (up[:] - down[:]) * (0.5 * ops.reciprocal(reach[j])), (up[:] + down[:]) * 0.5
            total[:] += second[j]
        shift = total[:] * (1.0 / spread)
        # Taking this share of the shift from each second difference makes their squares sum to the usual covariance.
        centring = spread / n * (1.0 - ops.sqrt(maximum(1.0 + n * (self.beta - alpha_squared) / spread, 0.0)))
        for j in ops.range(0, n):
            second[j] -= centring * shift
        rest = join(ops, Factor(second, ops.array([1.0 / spread] * n), n), noise)
        return Transformed(results.plus(centre, shift, ops), Factor(first, weights, n), rest)
