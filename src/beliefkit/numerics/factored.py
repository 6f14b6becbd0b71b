"""The algebra of covariances in factored form, which can give no negative variance.

A covariance is a weighted sum of squares of rows, `sum(weights[k] * outer(rows[k], rows[k]))`. It is *triangular*
when there are as many rows as columns and row k is 0 before entry k and 1 at it: the LDL form.

Each function takes `ops`, which supplies the arrays and the loops. So one text serves for plain numbers, for
kernels unrolled over a model's zeros and ones, and for looped kernels on large states. Inputs are never changed.
"""

import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

_ROUNDING = 2.0**-49  # A difference this much smaller than its terms is rounding error.
_TINY = sys.float_info.min
TOLERANCE = 1e-6  # How far from symmetric and semidefinite a covariance may be, in correlations: float32 passes.


class Factor(NamedTuple):
    """The first `dense` rows are arbitrary. Any after them are triangular.

    `normalizer` and `distance` also take a diagonal covariance, as its variances with None for the rows.
    """

    rows: Any
    weights: Any
    dense: int = 0


class Formed(Factor):
    """A factor whose covariance `matrix` is already at hand."""

    matrix: Any


def join(ops: Any, *factors: Factor) -> Factor:
    """The sum of covariances."""
    dense = sum(len(factor.rows) for factor in factors[:-1]) + factors[-1].dense
    return Factor(ops.stack(*(f.rows for f in factors)), ops.stack(*(f.weights for f in factors)), dense)


def _reach(factor: Factor, column: Any) -> Any:
    """How many of the rows can be other than zero in this column."""
    return len(factor.rows) if factor.dense == len(factor.rows) else factor.dense + column + 1


def decompose(ops: Any, cov: Any, strict: bool = True) -> Factor:
    """The triangular factor of a matrix. If `strict` and it is not symmetric and semidefinite, a weight is NaN."""
    n = len(cov)
    rest, rows, weights = ops.stack(cov), ops.empty(n, n), ops.empty(n)
    for j in ops.pivots(n):
        # A small pivot magnifies rounding error. Rounding each one up keeps the later ones from going negative.
        pivot, rounding = rest[j, j], n * _ROUNDING * cov[j, j]
        weight = ops.where(pivot > rounding, pivot + rounding * 0.125, 0.0)
        rows[j, j:] = rest[j, j:] * ops.reciprocal(weight)
        rows[j, j] = 1.0
        valid = ops.cell(pivot >= -TOLERANCE * cov[j, j])
        for k in ops.range(j + 1, n):
            scale, skew, entry = TOLERANCE * cov[j, j] * cov[k, k], cov[j, k] - cov[k, j], rest[j, k]
            explained = (weight > 0.0) | (entry * entry <= scale)
            valid.value = valid.value & explained & (skew * skew <= TOLERANCE * scale)
            rest[k, j:] -= rest[k, j] * rows[j, j:]
        weights[j] = ops.where(valid.value, weight, math.nan) if strict else weight
    return Factor(rows, weights)


def _upper_half(ops: Any, factor: Factor) -> Any:
    """The covariance matrix, from its diagonal on."""
    count, n = factor.rows.shape
    scaled = ops.empty(count, n)
    for k in ops.range(0, count):
        scaled[k] = factor.weights[k] * factor.rows[k]
    return ops.product(lambda i, k: scaled[k, i], n, factor.rows, lambda _, last: (0, _reach(factor, last)), upper=True)


def compose(ops: Any, factor: Factor) -> Any:
    """The covariance matrix, exactly symmetric."""
    cov, n = _upper_half(ops, factor), factor.rows.shape[1]
    for i in ops.range(1, n):
        for j in ops.range(0, i):
            cov[i, j] = cov[j, i]
    return cov


def variances(ops: Any, factor: Factor) -> Any:
    """The covariance's diagonal."""
    count, n = factor.rows.shape
    total = ops.accumulator(n)
    for k in ops.range(0, count):
        total[:] += factor.weights[k] * factor.rows[k] * factor.rows[k]
    return ops.vector(total[:], n)


def _variance(ops: Any, factor: Factor, column: Any) -> Any:
    total = ops.cell(0.0)
    for k in ops.range(0, _reach(factor, column)):
        total.value += factor.weights[k] * factor.rows[k, column] * factor.rows[k, column]
    return total.value


def combine(ops: Any, start: Any, coefficients: Any, rows: Any) -> Any:
    """`start + coefficients @ rows`, where `start` is a row."""
    count, n = rows.shape
    total = ops.accumulator(n)
    for k in ops.range(0, count):
        total[:] += coefficients[k] * rows[k]
    return ops.vector(start + total[:], n)


def difference(ops: Any, a: Any, b: Any, clean: bool) -> Any:
    """a - b for rows. If `clean`, exactly zero where only rounding error is left."""
    if not clean:
        return a - b
    return ops.each(lambda a, b: ops.where(abs(a - b) <= _ROUNDING * abs(b), 0.0, a - b), a, b)


def mapped(ops: Any, factor: Factor, matrix: Any, clean: bool = False) -> Factor:
    """The covariance of `x @ matrix`, row for row with the triangular factor of x."""
    n, m = matrix.shape
    if not clean:
        return Factor(
            ops.product(lambda j, i: factor.rows[j, i], n, matrix, lambda first, _: (first, n)), factor.weights, n
        )
    rows = ops.empty(n, m)
    for j in ops.range(0, n):
        total = ops.accumulator(m)
        total[:] = matrix[j]
        for i in ops.range(j + 1, n):
            total[:] = difference(ops, total[:], -factor.rows[j, i] * matrix[i], True)
        rows[j] = total[:]
    return Factor(rows, factor.weights, n)


def triangularize(ops: Any, *factors: Factor, clean: bool = False) -> Factor:
    """The triangular factor of a sum of covariances.

    A looped one is first tried by forming the matrix and factoring that, which takes a third of the time. That result
    stands only if no pivot has lost more than four digits.
    """
    n = factors[0].rows.shape[1]
    result = Factor(ops.empty(n, n), ops.empty(n))
    if not ops.looped:
        _gram_schmidt(ops, join(ops, *factors), result, clean, ops.pivots(n))
        return result
    matrices = [each.matrix if isinstance(each, Formed) else _upper_half(ops, each) for each in factors]
    with ops.builder.when(~_cholesky(ops, matrices, result)):
        _gram_schmidt(ops, join(ops, *factors), result, clean, ops.pivots(n))
    return result


def transported(ops: Any, factor: Factor, blocks: Mapping[int, Any]) -> Factor:
    """The triangular factor of J P J', where J is the identity but for square blocks, given by where they start.

    Only the rows that start within a block have to be made triangular again.
    """
    if not blocks:
        return factor
    n, result = len(factor.weights), Factor(ops.stack(factor.rows), ops.stack(factor.weights))
    for start, block in blocks.items():
        inside = range(start, start + len(block))
        for k in ops.range(0, inside.stop):
            old = [result.rows[k, j] for j in inside]
            for j, coefficients in zip(inside, block, strict=True):
                result.rows[k, j] = sum(a * b for a, b in zip(coefficients, old, strict=True))
        spoiled = Factor(ops.empty(len(block), n), ops.array([result.weights[j] for j in inside]), len(block))
        for k, j in enumerate(inside):
            spoiled.rows[k] = result.rows[j]
            result.rows[j] = 0.0
        _gram_schmidt(ops, spoiled, result, True, inside)
    return result


def _cholesky(ops: Any, terms: list[Any], result: Factor) -> Any:
    """Factor the sum of some matrices into `result`, and tell whether that was accurate."""
    (rows, weights, _), n, accurate = result, len(result.weights), ops.cell(True)
    weighted = ops.empty(n, n)
    for j in ops.pivots(n):
        total = ops.accumulator(n)
        total[j:] = sum(term[j, j:] for term in terms)
        for k in ops.range(0, j):
            total[j:] -= weighted[k, j] * rows[k, j:]
        weighted[j, j:] = total[j:]
        weights[j] = pivot = weighted[j, j]
        accurate.value = accurate.value & (pivot > 1e-4 * sum(term[j, j] for term in terms)) & (pivot > _TINY)
        rows[j, j:] = ops.unit_row(total[j:] * (1.0 / pivot), j)
    return accurate.value


def _gram_schmidt(ops: Any, joined: Factor, result: Factor, clean: bool, pivots: Iterable[Any]) -> None:
    """Thornton's prediction: weighted Gram-Schmidt, which never subtracts variances. It uses up `joined`."""
    rest, (rows, weights, _), n = joined.rows, result, len(result.weights)
    for j in pivots:
        total, weight = ops.accumulator(n), ops.cell(0.0)
        for k in ops.range(_reach(joined, j) - 1, -1, -1):
            weighted = joined.weights[k] * rest[k, j]
            weight.value += weighted * rest[k, j]
            total[j:] += weighted * rest[k, j:]
        weights[j] = weight.value
        rows[j, j:] = total[j:] * ops.reciprocal(weight.value)
        rows[j, j] = 1.0
        direction = rows[j, j:]
        for k in ops.range(0, _reach(joined, j)):
            rest[k, j:] = difference(ops, rest[k, j:], rest[k, j] * direction, clean)


def solve(ops: Any, factor: Factor, vector: Any) -> Any:
    """The coefficients that combine a triangular factor's rows into `vector`."""
    n = len(vector)
    rest, coefficients = ops.stack(vector), ops.empty(n)
    for j in ops.pivots(n):
        coefficients[j] = rest[j]
        rest[j:] -= coefficients[j] * factor.rows[j, j:]
    return coefficients


def masked(ops: Any, factor: Factor, seen: Any) -> Factor:
    """A copy in which the components whose entry of `seen` is 0 have no variance."""
    rows = ops.empty(*factor.rows.shape)
    for k in ops.range(0, len(rows)):
        rows[k] = ops.each(lambda entry, flag: ops.where(flag > 0.0, entry, 0.0), factor.rows[k], seen[:])
    return Factor(rows, ops.stack(factor.weights), factor.dense)


def normalizer(ops: Any, factor: Factor) -> tuple[Any, Any]:
    """The logarithm of the product of a triangular factor's positive weights, and how many there are."""
    log_det, rank = ops.cell(0.0), ops.cell(0.0)
    for j in ops.range(0, len(factor.weights)):
        weight = factor.weights[j]
        positive = weight > _TINY
        log_det.value += ops.where(positive, ops.log(weight), 0.0) + (weight - weight)  # NaN stays NaN.
        rank.value += ops.where(positive, 1.0, 0.0)
    return log_det.value, rank.value


def distance(ops: Any, factor: Factor, offset: Any, scale: Any = None) -> Any:
    """The squared Mahalanobis length of `offset` under a triangular factor.

    For a factor that may be singular, give `scale`, the size of the numbers that were subtracted to make `offset`:
    the length is infinite if more than their rounding error lies in a direction with no variance.
    """
    parts, total = offset if factor.rows is None else solve(ops, factor, offset), ops.cell(0.0)
    for j in ops.range(0, len(offset)):
        total.value += parts[j] * parts[j] * ops.reciprocal(factor.weights[j])
        if scale is not None:
            contradiction = ops.equal(factor.weights[j], 0.0) & (abs(parts[j]) > 1e-9 * scale[j])
            total.value += ops.where(contradiction, math.inf, 0.0)
    return total.value


class Conditioned(NamedTuple):
    """What is known of x once y is seen."""

    factor: Factor  # The covariance of x given y.
    gain: Any  # The change in the mean of x for a unit change in y, with a row for each component of y.
    reading: Factor  # The covariance of y. An unseen component has weight zero.


def condition(
    ops: Any, prior: Factor, image: Factor, noise: Factor, seen: Any, clean: bool, floors: Any = None
) -> Conditioned:
    """Bierman's correction, a component of y at a time.

    Row j of `image` is what row j of `prior` adds to y, and `noise` is the rest of y. `seen` holds 1 or 0 for each
    component, or is None for all. Carrying the noise as rows lets components be correlated and missing at once.
    Set `clean` if the noise may be singular, so that a direction which is known exactly stays so. A component whose
    variance, given the earlier ones, is below its entry of `floors` is taken to tell nothing new.
    """
    n, m = image.rows.shape
    image, noise = (join(ops, factor) if seen is None else masked(ops, factor, seen) for factor in (image, noise))
    rows, weights = ops.stack(prior.rows), image.weights
    gain, reading = ops.empty(m, n), Factor(ops.empty(m, m), ops.empty(m))

    def absorb(factor: Factor, k: Any, i: Any, with_y: Any, variance: Any, inverse: Any) -> tuple[Any, Any]:
        """Take row k into the variance of component i, and take out of it what the earlier rows explain."""
        part = ops.where(telling, factor.rows[k, i], 0.0)
        weighted, before, share = factor.weights[k] * part, variance.value, part * inverse.value
        variance.value = after = before + weighted * part
        inverse.value = ops.reciprocal(after)
        factor.weights[k] *= ops.where(after > before, before * inverse.value, 1.0)
        explained = share * with_y[i:]
        with_y[i:] += weighted * factor.rows[k, i:]
        factor.rows[k, i:] = difference(ops, factor.rows[k, i:], explained, clean)
        return weighted, share

    for i in ops.pivots(m):
        telling = floors is None or _variance(ops, image, i) + _variance(ops, noise, i) > floors[i]
        with_x, with_y = ops.accumulator(n), ops.accumulator(m)
        variance, inverse = ops.cell(0.0), ops.cell(0.0)
        for k in ops.range(_reach(noise, i) - 1, -1, -1):
            absorb(noise, k, i, with_y, variance, inverse)
        for j in ops.pivots(n, backwards=True):
            weighted, share = absorb(image, j, i, with_y, variance, inverse)
            explained = share * with_x[j:]
            with_x[j:] += weighted * rows[j, j:]
            rows[j, j:] = difference(ops, rows[j, j:], explained, clean)
        gain[i] = with_x[:] * inverse.value
        reading.rows[i, i:] = with_y[i:] * inverse.value
        reading.rows[i, i], reading.weights[i] = 1.0, variance.value
    for i in ops.range(m - 2, -1, -1):
        for k in ops.range(i + 1, m):
            gain[i] -= reading.rows[i, k] * gain[k]
    return Conditioned(Factor(rows, weights), gain, reading)
