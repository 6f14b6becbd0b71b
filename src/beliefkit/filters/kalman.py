"""The Kalman filter's equations: predict, correct and the Rauch-Tung-Striebel step.

These functions run once, on symbols, to write a kernel. P, Q and R are held as LDL factors (`numerics/factored.py`),
so no variance can go negative. A matrix has a row for each thing that it multiplies: F' for F, and K' for K.
`transform` carries the belief through the motion or the sensor. Here it does so by the Jacobian, which is exact for a
linear model and gives the extended filter otherwise. The unscented filter does it by sigma points.

With rotations this is the error-state filter: + and − are those of the state's `Space`, and P is the covariance of a
step from x. So when x moves, P is carried along with it.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from beliefkit.filters.gaussian.state import Estimate, Report, Transformed
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.ops import minimum
from beliefkit.models.compiled.bound import LOG_TAU, Additive, Linearized, residual
from beliefkit.models.compiled.terms import StepContext
from beliefkit.numerics.factored import (
    Factor,
    combine,
    condition,
    distance,
    mapped,
    normalizer,
    transported,
    triangularize,
    variances,
)

Transform = Callable[[StepContext, Additive, Estimate, Estimate], Transformed]


def _chained(ops: Arrays, matrix: Any, blocks: Mapping[int, Any]) -> Any:
    """The linear map that applies `Space.transport` first."""
    result = ops.stack(matrix) if blocks else matrix
    for start, block in blocks.items():
        for i in range(3):
            result[start + i] = sum(block[k][i] * matrix[start + k] for k in range(3))
    return result


def shifted(context: StepContext, x: Any, P: Factor, step: Any) -> Estimate:
    """The estimate whose steps from x have the mean `step` and the covariance P: the covariance reset."""
    ops, space = context.ops, context.space
    return Estimate(space.plus(x, step, ops), transported(ops, P, space.transport(step, ops)))


def propagate(context: StepContext, part: Additive, belief: Estimate, about: Estimate, near: Linearized) -> Transformed:
    """The belief through the linear map that the part is `near` the mean of `about`."""
    ops, (x, P), (value, F, Q) = context.ops, belief, near
    if about is not belief:
        # f(x) ≈ f(a) + F (x − a)
        value = part.space.plus(value, combine(ops, 0.0, context.space.minus(x, about.mean, ops), F), ops)
        # F takes steps from a, and P holds steps from x.
        F = _chained(ops, F, context.space.transport(context.space.minus(about.mean, x, ops), ops))
    # f(x), F P F', Q
    return Transformed(value, mapped(ops, P, F, clean=not part.definite), Q)


def linearize(context: StepContext, part: Additive, belief: Estimate, about: Estimate) -> Transformed:
    """The belief through the part's Jacobian at the mean of `about`, which is usually the belief itself."""
    near = part.linearize(belief.scaling(context), about.mean)
    return propagate(context, part, belief, about, near)


def predict(context: StepContext, motion: Additive, belief: Estimate, transform: Transform) -> Estimate:
    ops = context.ops
    fx, FPF, Q = transform(context, motion, belief, belief)
    # x = f(x)
    x = context.space.normalize(fx, ops)
    # P = F P F' + Q
    P = triangularize(ops, FPF, Q, clean=not motion.definite)
    return Estimate(x, P)


def correct(
    context: StepContext, sensor: Additive, belief: Estimate, z: Any, seen: Any, expected: Transformed
) -> tuple[Estimate, Report]:
    """By the components of the reading z for which `seen` is 1."""
    ops, m, (x, P), (hx, HPH, R) = context.ops, sensor.dof, belief, expected
    # y = z − h(x)
    y, rounding = residual(ops, z, hx, seen, sensor)
    # S = H P H' + R
    # K = P H' S⁻¹
    # P = P − K S K'
    P, K, S = condition(ops, P, HPH, R, seen, clean=not sensor.definite)
    # x = x + K y
    corrected = shifted(context, x, P, combine(ops, 0.0, y, K))

    # NIS = y' S⁻¹ y
    nis = distance(ops, S, y, rounding)
    # log p(z) = −½ (NIS + log det S + m log 2π)
    log_det, rank = normalizer(ops, S)
    log_likelihood = -0.5 * (nis + log_det + rank * LOG_TAU)
    innovation = ops.each(lambda entry, flag: ops.where(flag > 0.0, entry, math.nan), y[:], seen[:])
    std = ops.each(ops.sqrt, variances(ops, HPH)[:] + variances(ops, R)[:])
    return corrected, Report(log_likelihood, nis, nis, ops.vector(innovation, m), ops.vector(std, m), K)


def rts_step(context: StepContext, belief: Estimate, moved: Transformed, later: Estimate, definite: bool) -> Estimate:
    """The smoothed belief, from the filtered one and the next step's smoothed one.

    It is a correction in which the motion is the sensor and the next state is the reading.
    """
    ops, space, (x, P), (fx, FPF, Q), (x_next, P_next) = context.ops, context.space, belief, moved, later
    floors = None
    if not definite:  # A noiseless mode can die away until only rounding is left, which the gain would magnify.
        magnitude = space.pooled(x_next, ops)
        rounding = 1e-22 * magnitude[:] * magnitude[:] + 1e-18 * variances(ops, P_next)[:]
        floors = ops.vector(ops.each(minimum, rounding, 1e-10 * variances(ops, FPF)[:]), space.dof)
    # G = P F' (F P F' + Q)⁻¹
    # P = P − G (F P F' + Q) G'
    P, G, _ = condition(ops, P, FPF, Q, None, False, floors)
    gap = space.minus(x_next, fx, ops)
    # P = P + G P_next G'
    P = triangularize(ops, mapped(ops, P_next, _chained(ops, G, space.transport(gap, ops, inverse=True))), P)
    # x = x + G (x_next − f(x))
    return shifted(context, x, P, combine(ops, 0.0, gap, G))
