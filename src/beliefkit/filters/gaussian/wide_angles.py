"""Carrying angles that are too uncertain for sigma points through a motion or a sensor.

Sigma points fit a parabola, which no cosine follows for more than about a radian: the mean of a step along a vague
heading would be far behind the start. So such angles are integrated by a quasi-Monte Carlo rule instead. Its weights
are all positive, so the mean is one that the function can reach, however many angles there are.
"""

import math
from collections.abc import Callable
from functools import cache, reduce
from statistics import NormalDist
from typing import Any

import numpy as np

from beliefkit.filters.gaussian.state import Estimate, Transformed
from beliefkit.jit.ir.arrays import padded
from beliefkit.jit.ir.ops import apply, maximum, minimum
from beliefkit.models.compiled.bound import Additive
from beliefkit.models.compiled.terms import Constant, StepContext
from beliefkit.numerics.factored import Factor, decompose, solve, triangularize, variances
from beliefkit.numerics.spaces import Space, wrap

_WIDE = 0.64  # The variance, in radians squared, at which sigma points can miss the mean of a cosine by 0.03.
_UNIFORM = 36.0  # A wrapped normal with this variance is uniform to 1e-7, and more would only need more nodes.


@cache
def nodes(angles: int) -> Constant:
    """Standard normal points in opposite pairs: stratified in one coordinate, Kronecker's sequence in the rest."""
    half = 64 << min(angles, 3)
    primes = [p for p in range(2, 20 * angles) if all(p % q for q in range(2, math.isqrt(p) + 1))]
    shares = np.outer(np.arange(half) + 0.5, [0.5 / half, *np.sqrt(primes[: angles - 1])]) % 1
    points = np.vectorize(NormalDist().inv_cdf)(shares)
    return Constant(np.vstack([points, -points]) / np.sqrt(np.mean(points**2, axis=0)))


def with_wide_angles(
    context: StepContext,
    part: Additive,
    belief: Estimate,
    centre: Any,
    noise: Factor,
    table: Constant,
    sigma_points: Callable[[StepContext, Additive, Estimate, Any, Factor], Transformed],
) -> Transformed:
    """By sigma points, which leave the angles to this rule if one is wide. `centre` is the result at the mean."""
    ops, n, m, angles = context.ops, belief.dof, part.dof, list(map(context.space.place, context.space.angles))
    variance, rows = variances(ops, belief.factor), ops.stack(belief.factor.rows)
    wide = reduce(maximum, (variance[i] for i in angles)) > _WIDE
    for j in ops.range(0, n):
        for i in angles:
            rows[j, i] = ops.where(wide, 0.0, rows[j, i])
    shift, image = ops.slot(ops.empty(m)), ops.slot(ops.empty(n, m))
    noise_rows, noise_weights = ops.slot(noise.rows, triangular=True), ops.slot(noise.weights)
    with ops.builder.when(wide):
        turned = _through_angles(context, part, belief, centre, table)
        total = triangularize(ops, turned.noise, noise)
        shift.set(turned.mean)
        image.set(turned.image.rows)
        noise_rows.set(total.rows)
        noise_weights.set(total.weights)
    narrow = Estimate(belief.mean, Factor(rows, belief.factor.weights))
    result = sigma_points(context, part, narrow, centre, Factor(noise_rows.get(), noise_weights.get()))
    for j in ops.range(0, n):
        result.image.rows[j] += image.get()[j]
    return result._replace(mean=part.space._replace(angles=()).plus(result.mean, shift.get(), ops))


def _through_angles(context: StepContext, part: Additive, about: Estimate, centre: Any, table: Constant) -> Transformed:
    """What the angles alone add to `centre`, the result at the mean, with the other components held at theirs.

    The regression is on the wrapped angles. On unwrapped ones it would vanish as they grow vague, and no reading could
    ever find a heading again.
    """
    ops, k, angles = context.ops, context.ops.builder, context.space.angles
    n, m, a, count = about.dof, part.dof, len(angles), len(table.array)
    columns = ops.empty(n, a)
    for j in ops.range(0, n):
        for i, angle in enumerate(angles):
            columns[j, i] = about.factor.rows[j, context.space.place(angle)]
    spread = triangularize(ops, Factor(columns, about.factor.weights, n))
    unwrapped, steps = part.space._replace(angles=()), Space(m, tuple(map(part.space.place, part.space.angles)))
    stds = [ops.sqrt(minimum(spread.weights[i], _UNIFORM)) for i in range(a)]

    def change(turns: Any) -> Any:
        """A row for each row of angles: how the result changes when they are added to the mean."""
        points = ops.empty(len(turns), context.space.size)
        for row, turn in enumerate(turns):
            points[row] = about.mean[:]
            for angle, amount in zip(angles, turn, strict=True):
                points[row, angle] += amount
        values = part.values(context, points)
        return [unwrapped.minus(values[row], centre, ops)[:] for row in range(len(turns))]

    # An angle of the result may go round with an angle of the state. That part is linear, and is kept exactly.
    winding = ops.empty(a, m)
    if part.space.angles:
        for i, row in enumerate(change(np.eye(a).tolist())):
            for output in steps.angles:
                winding[i, output] = apply("rint", wrap(ops.vector(row, m)[output]))

    first, second, cross = (ops.slot(ops.empty(*shape)) for shape in ((m,), (m, m), (a, m)))
    squares = [ops.variable(0.0) for _ in angles]
    for node in k.range(0, count):
        free = [std * context.memory(table)[node * padded(table.shape[1]) + i] for i, std in enumerate(stds)]
        turn = [sum(free[h] * spread.rows[h, i] for h in range(i + 1)) for i in range(a)]
        y = steps.minus(change([turn])[0], sum(turn[i] * winding[i] for i in range(a)), ops)
        first.set(ops.vector(first.get()[:] + y[:], m))
        _add_outer(second, y.__getitem__, ops.range(0, m), y)
        _add_outer(cross, lambda i: wrap(free[i]), range(a), y)  # noqa: B023
        for square, amount in zip(squares, free, strict=True):
            square.value += wrap(amount) * wrap(amount)

    mean, explained, rest = ops.vector(first.get()[:] * (1.0 / count), m), ops.empty(a, m), ops.empty(m, m)
    for i, square in enumerate(squares):  # The change in the result for one standard deviation of each free angle.
        explained[i] = cross.get()[i] * ops.reciprocal(ops.sqrt(count * square.value))
    for i in ops.range(0, m):
        known = mean[i] * mean[:] + sum(explained[h, i] * explained[h] for h in range(a))
        rest[i] = second.get()[i] * (1.0 / count) - known
    image = ops.empty(n, m)
    for j in ops.range(0, n):
        parts = solve(ops, spread, ops.vector(columns[j], a))
        image[j] = sum(
            parts[i] * ops.reciprocal(ops.sqrt(spread.weights[i])) * explained[i] + columns[j, i] * winding[i]
            for i in range(a)
        )
    return Transformed(mean, Factor(image, about.factor.weights, n), decompose(ops, rest, strict=False))


def _add_outer(total: Any, left: Callable[[Any], Any], rows: Any, right: Any) -> None:
    matrix = total.get()
    for i in rows:
        matrix[i] += left(i) * right[:]
    total.set(matrix)
