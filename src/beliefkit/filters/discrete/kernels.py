"""The discrete filter's arithmetic, on the packed probabilities that `Categorical` describes.

Each operation works on plain probabilities, and turns to logarithms only for the entries that a float would lose.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from beliefkit.beliefs.categorical import LOG_TINY, TINY
from beliefkit.jit.runtime.cached import cached
from beliefkit.memory import aligned
from beliefkit.models.discrete.tables import Rows, dense

LANES = 16
_UNDERFLOW = 1e-300
SAFE = 1e-250  # A sum this large owes nothing to the terms below TINY that it left out.

# These functions allocate nothing, so they need not count references to the arrays that they pass around.
_jit: Any = partial(njit, nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)
kernel = cached(_jit)
inner = _jit(no_cpython_wrapper=True)
inlined = _jit(no_cpython_wrapper=True, forceinline=True)


class Moves(NamedTuple):
    """A matrix M for each action, laid out for the product x M."""

    starts: np.ndarray  # With `sources` and `values`, the nonzero entries column by column.
    sources: np.ndarray
    values: np.ndarray
    blocks: np.ndarray  # The same as dense strips of shape (actions, strips, states, LANES), or empty if sparse.
    floor: float  # No product of an entry with a probability above this underflows. 0 if every sum is safe.

    @classmethod
    def of(cls, matrices: Sequence[Any]) -> "Moves":
        columns = Rows.of([matrix.T for matrix in matrices])
        size = matrices[0].shape[0]
        strips = -(-size // LANES)
        worthwhile = size <= 2 * LANES or len(columns.values) * 6 > len(matrices) * size * size
        shape = len(matrices) if worthwhile else 0, strips, size, LANES
        blocks = aligned(math.prod(shape)).reshape(shape)
        blocks[:, -1] = 0
        for block, matrix in zip(blocks, matrices, strict=False):
            for strip, start in zip(block, range(0, size, LANES), strict=True):
                strip[:, : size - start] = dense(matrix[:, start : start + LANES])
        least, full = float(columns.values.min()), len(columns.values) == len(matrices) * size * size
        return cls(*columns, blocks, 0.0 if full and least > 2 * SAFE else _UNDERFLOW / least)


@intrinsic
def _strip_product(_: Any, x: Any, strip: Any, out: Any) -> Any:
    """out[:LANES] = max(x, 0) @ strip, summed in vector registers, which Numba's own loops do not do."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        x, strip, out = (
            context.make_array(t)(context, builder, a) for t, a in zip(signature.args, arguments, strict=True)
        )
        lanes, index, zero = ir.VectorType(ir.DoubleType(), LANES), ir.IntType(32), ir.DoubleType()(0)
        total, other = (cgutils.alloca_once_value(builder, lanes(None)) for _ in range(2))
        with cgutils.for_range(builder, x.nitems) as loop:
            weight = builder.load(builder.gep(x.data, [loop.index]))
            weight = builder.select(builder.fcmp_ordered(">", weight, zero), weight, zero)
            weights = builder.insert_element(lanes(None), weight, index(0))
            weights = builder.shuffle_vector(weights, weights, ir.VectorType(index, LANES)(None))
            row = builder.load(builder.gep(builder.bitcast(strip.data, lanes.as_pointer()), [loop.index]), align=8)
            added = builder.fadd(builder.load(total), builder.fmul(weights, row))
            builder.store(builder.load(other), total)  # The two sums take turns, so that additions overlap.
            builder.store(added, other)
        both = builder.fadd(builder.load(total), builder.load(other))
        builder.store(both, builder.bitcast(out.data, lanes.as_pointer()), align=8)

    return types.void(x, strip, out), emit


@inner
def _log(packed: float) -> float:
    return packed if packed < 0 else math.log(packed) if packed > 0 else -math.inf


@inner
def _pack(log: float) -> float:
    return math.exp(log) if log >= LOG_TINY else log if log > -math.inf else 0.0


@inlined
def _log_term(packed: float, factor: float) -> float:
    """The logarithm of a product, but for a factor that can safely be applied afterwards."""
    return _log(packed) if factor >= SAFE else _log(packed) + math.log(factor)


@inner
def _repair(moves: Moves, action: int, x: np.ndarray, out: np.ndarray) -> None:
    """Redo in logarithms the entries of x M that may have lost something to underflow."""
    size, faint = len(x), False
    for i in range(size):
        faint |= (x[i] != 0) & (x[i] < moves.floor)
    if not faint:
        return
    negligible = math.log(_UNDERFLOW / moves.floor) - 45  # Below this, not even the largest entry of M counts.
    for j in range(size):
        if out[j] >= SAFE:
            continue
        entries = range(moves.starts[action * size + j], moves.starts[action * size + j + 1])
        top, total = -math.inf, 0.0
        for k in entries:
            top = max(top, _log_term(x[moves.sources[k]], moves.values[k]))
        if top == -math.inf:
            continue
        for k in entries:
            term = _log_term(x[moves.sources[k]], moves.values[k]) - top
            if term > negligible:
                total += math.exp(term) * (moves.values[k] if moves.values[k] >= SAFE else 1.0)
        out[j] = _pack(top + math.log(total))


@inlined
def _product(moves: Moves, action: int, x: np.ndarray, out: np.ndarray) -> None:
    """out = x M. `out` has room for a whole number of strips."""
    size, underflows = len(x), False
    if len(moves.blocks):
        for strip in range(moves.blocks.shape[1]):
            _strip_product(x, moves.blocks[action, strip], out[strip * LANES :])  # type: ignore[call-arg]
    else:
        starts = moves.starts[action * size :]
        for j in range(size):
            total = 0.0
            for k in range(starts[j], starts[j + 1]):
                total += max(x[moves.sources[k]], 0.0) * moves.values[k]
            out[j] = total
    if moves.floor:
        for j in range(size):
            underflows |= out[j] < SAFE
    if underflows:
        _repair(moves, action, x, out)


@inner
def _weigh_exactly(x: np.ndarray, weights: np.ndarray, out: np.ndarray) -> float:
    total, shift = 0.0, 0.0
    for j in range(len(out)):
        a, b = x[j], weights[j]
        out[j] = abs(a * b) if (a > 0 and a * b >= TINY) or a == 0 or b == 0 else _pack(_log(a) + _log(b))
        total += max(out[j], 0.0)
    if total < SAFE:
        total, shift = 0.0, -math.inf
        for j in range(len(out)):
            shift = max(shift, _log(out[j]))
        if shift == -math.inf:
            return shift
        for j in range(len(out)):
            out[j] = _pack(_log(out[j]) - shift)
            total += max(out[j], 0.0)
    log_total = math.log(total)
    for j in range(len(out)):
        out[j] = out[j] / total if out[j] >= 0 else _pack(out[j] - log_total)
    return shift + log_total


@inlined
def _weigh(x: np.ndarray, weights: np.ndarray, out: np.ndarray) -> float:
    """out = x * weights / total. Gives log(total), which is -inf if nothing is left. `out` overlaps neither."""
    total, other, underflows = 0.0, 0.0, False  # As above, two sums take turns.
    for j in range(len(out)):
        a, b = x[j], weights[j]
        total, other = other, total + a * b
        if min(a, a * b) < TINY:
            underflows |= min(a, b) != 0
    total += other
    if underflows or total == 0:
        return _weigh_exactly(x, weights, out)
    scale = 1 / total
    for j in range(len(out)):
        out[j] = x[j] * weights[j] * scale
    return math.log(total)


@inlined
def step(
    moves: Moves, action: int, likelihoods: np.ndarray, x: np.ndarray, out: np.ndarray, scratch: np.ndarray
) -> float:
    """Predict, unless `action` is negative, and correct. Gives the log-likelihood."""
    if action >= 0:
        _product(moves, action, x, scratch)
        x = scratch
    return _weigh(x, likelihoods, out)


@kernel
def forward(
    moves: Moves,
    actions: np.ndarray,
    table: np.ndarray,
    rows: np.ndarray,
    beliefs: np.ndarray,
    scores: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Filter tracks from `beliefs[:, 0]`. Gives the flat index in `rows` of an impossible observation, or else -1.

    Step t of track k moves by `actions[k, t]`, corrects by `table[rows[k, t]]` and fills `beliefs[k, t + 1]`.
    The table's first row is all ones, for a missing observation.
    """
    for k in range(rows.shape[0]):
        for t in range(rows.shape[1]):
            score = step(moves, actions[k, t], table[rows[k, t]], beliefs[k, t], beliefs[k, t + 1], scratch)
            if score == -math.inf:
                return k * rows.shape[1] + t
            scores[k, t] = score if rows[k, t] else 0.0
    return -1


@kernel
def backward(
    back: Moves,
    actions: np.ndarray,
    table: np.ndarray,
    rows: np.ndarray,
    beliefs: np.ndarray,
    counts: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Smooth in place. `beliefs[t]` is the one before step t, and `back` holds the transposed transitions.

    `scratch[0]` carries the likelihood of all later observations from call to call. Unless `counts` is empty,
    the expected number of times that each entry of `back.values` was taken is added to it.
    """
    size = beliefs.shape[1]
    later, ahead, filtered = scratch[0], scratch[1, :size], scratch[2, :size]
    for t in range(len(rows) - 1, -1, -1):
        _weigh(later, table[rows[t]], ahead)
        for i in range(size):
            filtered[i], later[i] = beliefs[t, i], ahead[i]
        if actions[t] >= 0:
            _product(back, actions[t], ahead, later)
        _weigh(filtered, later, beliefs[t])
        if not len(counts) or actions[t] < 0:
            continue
        for i in range(size):
            if beliefs[t, i] <= 0:
                continue
            entries = range(back.starts[actions[t] * size + i], back.starts[actions[t] * size + i + 1])
            if later[i] >= SAFE:
                share = beliefs[t, i] / later[i]
                for k in entries:
                    counts[k] += share * back.values[k] * max(ahead[back.sources[k]], 0.0)
            else:
                for k in entries:
                    log = math.log(back.values[k]) + _log(ahead[back.sources[k]]) - _log(later[i])
                    counts[k] += beliefs[t, i] * math.exp(log)


@kernel
def viterbi(
    moves: Moves,
    logs: np.ndarray,
    actions: np.ndarray,
    table: np.ndarray,
    rows: np.ndarray,
    best: np.ndarray,
    origins: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Advance `best`, the log-probability of the best path to each state, and give the number of steps done.

    `logs` are those of `moves.values`, and `table` holds logarithms too.
    """
    size = len(best)
    for t in range(len(rows)):
        top = -math.inf
        for j in range(size):
            score, origin = best[j], j
            if actions[t] >= 0:
                score = -math.inf
                for k in range(moves.starts[actions[t] * size + j], moves.starts[actions[t] * size + j + 1]):
                    if best[moves.sources[k]] + logs[k] > score:
                        score, origin = best[moves.sources[k]] + logs[k], moves.sources[k]
            scratch[j], origins[t, j] = score + table[rows[t], j], origin
            top = max(top, scratch[j])
        if top == -math.inf:
            return t
        for j in range(size):
            best[j] = scratch[j] - top
    return len(rows)


@kernel
def trace_back(origins: np.ndarray, state: int, path: np.ndarray) -> None:
    for t in range(len(path) - 1, -1, -1):
        path[t] = state
        state = origins[t, state]
