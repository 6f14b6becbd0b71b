"""Kernels over a cloud that need no model: weights and moments, and systematic resampling.

A cloud is cut into fixed blocks that fit the nearest cache. Each is summed by itself and the sums are merged in
order, so that no result depends on how threads share the blocks.
"""

import math
from functools import lru_cache, reduce
from typing import Any

from beliefkit.jit.ir import elementary
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import LANES, Buffer, Builder, Variable
from beliefkit.jit.ir.graph import INT
from beliefkit.jit.ir.ops import apply, equal, maximum, minimum, where
from beliefkit.jit.runtime import native
from beliefkit.numerics.spaces import Space

BLOCK = 512
MOST_MOMENTS = 12  # For larger states BLAS is faster.
# A kernel's arrays, in order. CONTROL holds the count, the seed, the new count and the step at which a replay ends.
# TOTALS holds what the merge found, and from CULPRITS on a group of states, one of whose moves gave NaN.
CONTROL, TOTALS, STATES, TARGET, LOGS, NEW_LOGS, WEIGHTS, SUMS, MOMENTS, MODEL = range(10)
COUNT, SEED, NEW_COUNT, END = range(4)
LOG_TOTAL, ESS, CLOSEST, CHECK, ASTRAY, DRAW, SHIFT, CULPRITS = range(8)
# A block's sums start with these, and go on with its heaviest particle and the moments about that.
TOP, TOTAL, SQUARES, STRAYS, NEAREST, SCALE, BEFORE, CENTRE = range(8)
SUMMARIZE, MERGE, MOVE, WEIGH, PROPOSE = 1, 2, 4, 8, 16
FLAGS = STEP = 32  # In a history, STEP marks the first row of each step.
# Angles are unwrapped about each block's centre. That agrees with unwrapping about the mean, unless some weight strays
# further than the first of these from its centre, or a centre further than the second from the mean.
STRAY_PARTICLE, STRAY_CENTRE, NEGLIGIBLE = 2.0, 1.1, 1e-13
_MOST_ROUNDS, _SETTLED = 10, 1e-7  # Of the search for a mean rotation, and its last step in radians.


def pairs(size: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(size) for j in range(i, size)]


def sums_width(size: int) -> int:
    return CENTRE + 2 * size + size * (size + 1) // 2 if size <= MOST_MOMENTS else CENTRE


def flag(k: Builder, bit: int) -> Any:
    return (k.arguments[3] & bit) > 0


def rows_of(k: Builder, position: int, size: int) -> list[Buffer]:
    array = k.array(position)
    stride = array.stride(0)
    return [array.at(j * stride) for j in range(size)]


def lane_numbers(k: Builder, first: Any, lanes: int) -> Any:
    return first + k.pack(list(range(lanes)))


def blocks(k: Builder, size: int) -> Any:
    """Each block of the range that the kernel was given: its first particle, its end, and its sums."""
    count, sums = k.array(CONTROL, INT)[COUNT], k.array(SUMS)
    for block in k.range(k.arguments[1], k.arguments[2]):
        yield block * BLOCK, minimum(block * BLOCK + BLOCK, count), sums.at(block * sums_width(size))


def across(k: Builder, value: Any, combine: Any = lambda a, b: a + b) -> Any:
    """The lanes combined as a tree."""
    parts = k.lanes(value)
    while len(parts) > 1:
        parts = [combine(a, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _minus(k: Builder, space: Space, x: list[Any], origin: list[Any]) -> list[Any]:
    ops = Arrays(k)
    return list(space.minus(ops.array(x), ops.array(origin), ops))


def _summed(space: Space) -> Space:
    """The part of the state whose moments each block sums: all of it, or none."""
    return space if space.size <= MOST_MOMENTS and not space.rotations else Space(0)


def add_moments(k: Builder, totals: list[Variable], weight: Any, x: list[Any], centre: list[Any], space: Space) -> None:
    """Add a particle to the sums of the weights, their squares, the stray weights, and the moments about `centre`."""
    offsets = _minus(k, space, x, centre)
    weighted = [weight * offset for offset in offsets]
    turns = [*map(space.place, space.angles), *(space.place(j) + axis for j in space.rotations for axis in range(3))]
    strays = sum((where(abs(offsets[j]) > STRAY_PARTICLE, weight, 0.0) for j in turns), 0.0)
    terms = [weight, weight * weight, strays, *weighted, *(weighted[a] * offsets[b] for a, b in pairs(space.dof))]
    for total, term in zip(totals, terms, strict=True):
        total.value += term


def save_sums(sums: Buffer, top: Any, centre: list[Any], totals: list[Any]) -> None:
    sums[TOP], sums[TOTAL], sums[SQUARES], sums[STRAYS] = top, *totals[:3]
    for place, value in enumerate([*centre, *totals[3:]], CENTRE):
        sums[place] = value


def summarize(k: Builder, start: Any, end: Any, sums: Buffer, space: Space) -> None:
    """A block's weights, relative to its heaviest, and its sums. Log weights past the last particle are -inf."""
    space = _summed(space)
    size = space.size
    logs, weights, rows = k.array(NEW_LOGS), k.array(WEIGHTS), rows_of(k, TARGET, size)
    tops, places = Variable(k, -math.inf, LANES), Variable(k, start, LANES)
    for i in k.range(start, end, LANES):
        heavier = logs.load(i, LANES) > tops.value
        tops.value, places.value = where(heavier, logs.load(i, LANES), tops.value), where(heavier, i, places.value)
    top = across(k, tops.value, maximum)
    heaviest = across(k, where(equal(tops.value, top), lane_numbers(k, places.value, LANES), end - 1), minimum)
    centre, top = [row[heaviest] for row in rows], maximum(top, -1e308)
    totals = [Variable(k, 0.0, LANES) for _ in range(3 + size + len(pairs(size)))]
    for i in k.range(start, end, LANES):
        weights.store(i, elementary.exp_of_negative(logs.load(i, LANES) - top), LANES)
    for i in k.range(start, end, LANES):
        add_moments(k, totals, weights.load(i, LANES), [row.load(i, LANES) for row in rows], centre, space)
    save_sums(sums, top, centre, [across(k, total.value) for total in totals])


def merge(k: Builder, space: Space) -> None:
    """The whole cloud's totals, mean and covariance, and each block's place along the cumulative weight."""
    whole, width, space = space, sums_width(space.size), _summed(space)
    size, sums, totals = space.size, k.array(SUMS), k.array(TOTALS)
    count = (k.array(CONTROL, INT)[COUNT] + (BLOCK - 1)) >> (BLOCK.bit_length() - 1)
    top, best, nearest = Variable(k, -math.inf), Variable(k, 0), Variable(k, math.inf)
    for block in k.range(0, count):
        own = sums.at(block * width)
        best.value, top.value = where(own[TOP] > top.value, block, best.value), maximum(own[TOP], top.value)
        nearest.value = minimum(own[NEAREST], nearest.value)
    centre = [sums[best.value * width + CENTRE + j] for j in range(size)]
    total, squares, *parts = (Variable(k, 0.0) for _ in range(2 + size + len(pairs(size))))
    for block in k.range(0, count):
        own = sums.at(block * width)
        scale = elementary.exp_of_negative(own[TOP] - top.value)
        own[SCALE], own[BEFORE] = scale, total.value
        total.value, squares.value = total.value + scale * own[TOTAL], squares.value + scale * scale * own[SQUARES]
        gaps = _minus(k, space, [own[CENTRE + j] for j in range(size)], centre)
        firsts = [own[CENTRE + size + j] for j in range(size)]
        shifted = [first + own[TOTAL] * gap for first, gap in zip(firsts, gaps, strict=True)]
        seconds = [
            own[CENTRE + 2 * size + p] + shifted[a] * gaps[b] + gaps[a] * firsts[b]
            for p, (a, b) in enumerate(pairs(size))
        ]
        for part, term in zip(parts, shifted + seconds, strict=True):
            part.value += scale * term
    sums[count * width + BEFORE] = total.value
    means = [part.value * (1.0 / total.value) for part in parts]
    mean = _write_moments(k, space, centre, means)
    strays = Variable(k, 0.0)
    if space.angles:
        for block in k.range(0, count):
            own = sums.at(block * width)
            gaps = _minus(k, space, [own[CENTRE + j] for j in range(size)], mean)
            gap = reduce(maximum, (abs(gaps[j]) for j in space.angles))
            strays.value += own[SCALE] * where(gap > STRAY_CENTRE, own[TOTAL], own[STRAYS])
    totals[ASTRAY] = strays.value / total.value
    totals[LOG_TOTAL], totals[CLOSEST] = top.value + apply("log", total.value), nearest.value
    totals[ESS], totals[CHECK] = total.value * total.value / squares.value, reduce(lambda a, b: a + b, means, 0.0)
    if whole.rotations and whole.size <= MOST_MOMENTS:
        _karcher_moments(k, whole, best.value * BLOCK, total.value)


def _write_moments(k: Builder, space: Space, centre: list[Any], means: list[Any]) -> list[Any]:
    """From the means of the steps from `centre` and of their products. Gives the mean."""
    ops, moments, size, dof = Arrays(k), k.array(MOMENTS), space.size, space.dof
    mean = list(space.plus(ops.array(centre), ops.array(means[:dof]), ops))
    moments.write(mean)
    for (a, b), second in zip(pairs(dof), means[dof:], strict=True):
        entry = second - means[a] * means[b]
        moments[size + a * dof + b] = moments[size + b * dof + a] = maximum(0.0, entry) if a == b else entry
    return mean


def _karcher_moments(k: Builder, space: Space, first: Any, total: Any) -> None:
    """Steps between rotations do not add, so they are summed again about each better mean, from particle `first`.

    If that does not settle, the cloud counts as astray.
    """
    rows, weights, sums, moments = rows_of(k, TARGET, space.size), k.array(WEIGHTS), k.array(SUMS), k.array(MOMENTS)
    count, totals, rounds, shift = k.array(CONTROL, INT)[COUNT], k.array(TOTALS), Variable(k, 0), Variable(k, math.inf)
    moments.write([row[first] for row in rows])
    with k.repeat_while(lambda: (shift.value > _SETTLED) & (rounds.value < _MOST_ROUNDS)):
        centre = [moments[j] for j in range(space.size)]
        parts = [Variable(k, 0.0, LANES) for _ in range(3 + space.dof + len(pairs(space.dof)))]
        for i in k.range(0, count, LANES):
            scale = sums[(i >> (BLOCK.bit_length() - 1)) * sums_width(space.size) + SCALE]
            add_moments(k, parts, scale * weights.load(i, LANES), [row.load(i, LANES) for row in rows], centre, space)
        strays, *means = (across(k, part.value) / total for part in parts[2:])
        _write_moments(k, space, centre, means)
        shift.value = sum(abs(means[space.place(start) + axis]) for start in space.rotations for axis in range(3))
        totals[ASTRAY], totals[CHECK] = where(shift.value > _SETTLED, 1.0, strays), sum(means)
        rounds.value += 1


def finish(k: Builder, space: Space, each_block: Any = lambda *_: None) -> None:
    """A kernel that does `each_block`, and then the summary and the merge as its flags say."""
    for start, end, sums in blocks(k, space.size):
        each_block(start, end, sums)
        with k.when(flag(k, SUMMARIZE)):
            summarize(k, start, end, sums, space)
    with k.when(flag(k, MERGE)):
        merge(k, space)


@lru_cache(maxsize=32)
def summary_kernel(space: Space) -> native.Kernel:
    return native.kernel(("summary", space), lambda k: finish(k, space))


@lru_cache(maxsize=32)
def systematic_kernel(size: int) -> native.Kernel:
    """Systematic resampling of a range of blocks, into the target. The new logs' room takes the ancestors.

    Nothing branches on a weight: each particle marks the place of its
    first child, a later mark overwrites that of a childless one, and a running maximum fills the gaps.
    """

    def write(k: Builder) -> None:
        control, weights, ancestors = k.array(CONTROL, INT), k.array(WEIGHTS), k.array(NEW_LOGS, INT)
        states, target, sums, draw = k.array(STATES), k.array(TARGET), k.array(SUMS), k.array(TOTALS)[DRAW]
        count, children, width = control[COUNT], control[NEW_COUNT], sums.stride(0)
        total = sums[((count + (BLOCK - 1)) >> (BLOCK.bit_length() - 1)) * width + BEFORE]
        density, spare = apply("float", children) / total, k.memory(k.scratch(1).address, INT)

        strides, components = (states.stride(0), target.stride(0)), range if size <= MOST_MOMENTS else k.range

        def edge(before: Any) -> Any:
            return where(
                before < total, minimum(apply("int", apply("ceil", before * density - draw)), children), children
            )

        for block in k.range(k.arguments[1], k.arguments[2]):
            own = sums.at(block * width)
            first, end, scale = edge(own[BEFORE]), edge(own[width + BEFORE]), own[SCALE] * density
            position = Variable(k, own[BEFORE] * density - draw)
            k.call("memset", ancestors.at(first).address, 0, (end - first) * 8)
            for i in k.range(block * BLOCK, minimum(block * BLOCK + BLOCK, count)):
                child, weight = apply("int", apply("ceil", position.value)), weights[i]
                k.memory(where((child < end) & (weight > 0.0), ancestors.at(child).address, spare.address), INT)[0] = i
                position.value += apply("mul", weight, scale)
            parent = Variable(k, 0)
            for child in k.range(first, end):
                ancestors[child] = index = parent.value = maximum(ancestors[child], parent.value)
                for j in components(0, size):
                    target[j * strides[1] + child] = states[j * strides[0] + index]

    return native.kernel(("systematic", size), write)
