"""The unscented Kalman filter."""

import math
from functools import reduce
from typing import Any

from beliefkit.beliefs import checks
from beliefkit.errors import ModelError
from beliefkit.filters.gaussian.state import Estimate, Projection
from beliefkit.filters.gaussian.wide_angles import WIDE, nodes, through_angles
from beliefkit.filters.kalman import ExtendedKalmanFilter, linearize, propagate
from beliefkit.jit.ir.ops import maximum, minimum
from beliefkit.models.compiled.bound import Additive
from beliefkit.models.compiled.terms import Constant, StepContext
from beliefkit.models.model import Model
from beliefkit.numerics.factored import Factor, difference, join, triangularize, variances

_WIDEST_ANGLE = 2.8  # Radians. A sigma point half a turn from the mean would wrap round to the other side.


def unscented_transform(
    context: StepContext,
    part: Additive,
    about: Estimate,
    spread: Any,
    excess: float,
    angle_nodes: Constant | None = None,
) -> Projection:
    """By sigma points, except for angles that are too wide for them."""
    ops, n, m = context.ops, len(about.mean), part.size
    centre, noise = part.expect(context, about.mean, lambda: about.std(ops))
    if angle_nodes is None:
        return sigma_points(context, part, about, centre, noise, spread, excess)
    variance, rows = variances(ops, about.factor), ops.stack(about.factor.rows)
    wide = reduce(maximum, (variance[i] for i in context.angles)) > WIDE
    for j in ops.range(0, n):
        for i in context.angles:
            rows[j, i] = ops.where(wide, 0.0, rows[j, i])
    shift, image = ops.slot(ops.empty(m)), ops.slot(ops.empty(n, m))
    noise_rows, noise_weights = ops.slot(noise.rows, triangular=True), ops.slot(noise.weights)
    with ops.builder.when(wide):
        turned = through_angles(context, part, about, centre, angle_nodes)
        total = triangularize(ops, turned.noise, noise)
        shift.set(turned.mean)
        image.set(turned.image.rows)
        noise_rows.set(total.rows)
        noise_weights.set(total.weights)
    narrow = Estimate(about.mean, about.factor._replace(rows=rows))
    view = sigma_points(context, part, narrow, centre, Factor(noise_rows.get(), noise_weights.get()), spread, excess)
    for j in ops.range(0, n):
        view.image.rows[j] += image.get()[j]
    return view._replace(mean=ops.vector(view.mean[:] + shift.get()[:], m))


def sigma_points(
    context: StepContext, part: Additive, about: Estimate, centre: Any, noise: Factor, spread: Any, excess: float
) -> Projection:
    """The scaled unscented transform, with points `sqrt(spread)` standard deviations out; `excess` is beta - alpha².

    Each pair of points gives a slope and a bend. The usual weighted sum, whose central weight may be negative, is
    rearranged into squares of these, so the covariance cannot lose definiteness.
    """
    ops, (mean, (rows, weights, _)), n, m = context.ops, about, len(about.mean), part.size
    widest = ops.cell(0.0)
    for j in ops.range(0, n):
        for i in context.angles:
            widest.value = maximum(weights[j] * rows[j, i] * rows[j, i], widest.value)
    spread = minimum(ops.call("div", _WIDEST_ANGLE**2, widest.value), spread)

    points, reach = ops.empty(2 * n, n), ops.empty(n)
    for j in ops.range(0, n):
        reach[j] = ops.sqrt(spread * weights[j])
        points[j], points[n + j] = mean[:] + reach[j] * rows[j], mean[:] - reach[j] * rows[j]
    values = part.values(context, points, lambda: about.std(ops))

    jacobian, curvature, total = ops.empty(n, m), ops.empty(n, m), ops.accumulator(m)
    for j in ops.range(0, n):
        up, down = (
            ops.wrapped(difference(ops, values[i], centre[:], not part.definite), m, part.angles)[:] for i in (j, n + j)
        )
        jacobian[j], curvature[j] = (up - down) * (0.5 * ops.reciprocal(reach[j])), (up + down) * 0.5
        total[:] += curvature[j]
    shift = total[:] * (1.0 / spread)
    centring = spread / n * (1.0 - ops.sqrt(maximum(1.0 + n * excess / spread, 0.0)))
    for j in ops.range(0, n):
        curvature[j] -= centring * shift
    rest = join(ops, Factor(curvature, ops.array([1.0 / spread] * n), n), noise)
    return Projection(ops.vector(centre[:] + shift, m), Factor(jacobian, weights, n), rest)


class UnscentedKalmanFilter(ExtendedKalmanFilter):
    """For any model with Gaussian noise, by sigma points. On a linear model it is the Kalman filter.

    `alpha`, `beta` and `kappa` are those of the scaled unscented transform. By default the points lie at most √3
    standard deviations out, however large the state. With `iterations` above 1, a correction is repeated with points
    drawn from its own result (posterior linearization) until it settles, at most that often.
    """

    def __init__(
        self, model: Model, iterations: int = 1, alpha: float | None = None, beta: float = 2.0, kappa: float = 0.0
    ) -> None:
        self.alpha = None if alpha is None else checks.between("alpha", alpha, 0, math.inf, ends=False)
        self.beta = checks.between("beta", beta, -math.inf, math.inf, ends=False)
        self.kappa = checks.between("kappa", kappa, -math.inf, math.inf, ends=False)
        super().__init__(model, iterations)
        self._tables = [nodes(len(model.motion.angles))] if model.motion.angles else []

    def _structure(self) -> Any:
        return "sigma points", self.iterations, self.alpha, self.beta, self.kappa

    def _project(self, context: StepContext, part: Additive, belief: Estimate, about: Estimate) -> Projection:
        if part.affine:
            return linearize(context, part, belief, about)
        ops, n = context.ops, len(belief.mean)
        square = min(1.0, 3 / n) if self.alpha is None else self.alpha**2
        if n + self.kappa <= 0 or square * self.kappa + n * self.beta < 0:
            raise ModelError(
                f"kappa: with this alpha and beta, {self.kappa} allows negative variances. Raise kappa or beta"
            )
        transform: tuple[Any, ...] = square * (n + self.kappa), self.beta - square, *self._tables
        if about is belief:
            return unscented_transform(context, part, belief, *transform)
        # A direction that the last result knows exactly still needs a slope.
        weights = ops.vector(about.factor.weights[:] + 1e-10 * belief.factor.weights[:], n)
        value, (jacobian, _, _), noise = unscented_transform(
            context, part, Estimate(about.mean, about.factor._replace(weights=weights)), *transform
        )
        for j in ops.range(n - 2, -1, -1):  # From jacobian along the factor's rows to jacobian along the axes.
            for i in ops.range(j + 1, n):
                jacobian[j] -= about.factor.rows[j, i] * jacobian[i]
        return propagate(context, part, belief, about, value, jacobian, noise)
