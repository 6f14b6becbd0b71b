"""Arithmetic on strips of a vector in SIMD registers, which Numba's own loops do not manage for short vectors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
_DOUBLE, _INDEX = ir.DoubleType(), ir.IntType(32)
_STRIP, _MASK = ir.VectorType(_DOUBLE, LANES), ir.VectorType(ir.IntType(1), LANES)
_TURNS = 4  # So many sums take turns, so that additions overlap.


class _Writer:
    """Writes an intrinsic, whose `arguments` have their arrays opened."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def splat(self, number: Any) -> Any:
        first = self.builder.insert_element(ir.VectorType(number.type, LANES)(None), number, _INDEX(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def at(self, array: Any, start: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(array.data, [start]), _STRIP.as_pointer())

    def masked(self, array: Any, start: Any, mask: Any) -> Any:
        return self.call("llvm.masked.load.v16f64.p0", _STRIP, self.at(array, start), _INDEX(8), mask, _STRIP(None))

    @contextmanager
    def each_strip(self, array: Any) -> Iterator[tuple[Any, Any]]:
        """A loop that gives where each strip starts, and which of its lanes lie in the array."""
        count = array.nitems
        with cgutils.for_range_slice(self.builder, count.type(0), count, count.type(LANES)) as (start, _):
            left = self.splat(self.builder.trunc(self.builder.sub(count, start), _INDEX))
            yield start, self.builder.icmp_signed(">", left, ir.VectorType(_INDEX, LANES)(list(range(LANES))))


def _written(signature: Any, write: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    def emit(*given: Any) -> Any:
        writer = _Writer(*given)
        return write(writer, writer.builder, *writer.arguments)

    return signature, emit


@intrinsic
def _strip_product(_: Any, x: Any, strip: Any, out: Any) -> Any:
    def write(w: _Writer, builder: Any, x: Any, strip: Any, out: Any) -> None:
        sums = [cgutils.alloca_once_value(builder, _STRIP(None)) for _ in range(_TURNS)]
        with cgutils.for_range(builder, x.nitems) as loop:
            weight = w.splat(builder.load(builder.gep(x.data, [loop.index])))
            weight = builder.select(builder.fcmp_ordered(">", weight, _STRIP(None)), weight, _STRIP(None))
            row = builder.load(w.at(strip, builder.mul(loop.index, loop.index.type(LANES))), align=8)
            first, *rest = map(builder.load, sums)
            for place, total in zip(
                sums, [*rest, w.call("llvm.fmuladd.v16f64", _STRIP, weight, row, first)], strict=True
            ):
                builder.store(total, place)
        a, b, c, d = map(builder.load, sums)
        builder.store(builder.fadd(builder.fadd(a, b), builder.fadd(c, d)), w.at(out, _INDEX(0)), align=8)

    return _written(types.void(x, strip, out), write)


@intrinsic
def _plain_dot(_: Any, x: Any, weights: Any, least: Any, out: Any) -> Any:
    def write(w: _Writer, builder: Any, x: Any, weights: Any, least: Any, out: Any) -> Any:
        zeros, compare = _STRIP(None), builder.fcmp_ordered
        totals, faint = cgutils.alloca_once_value(builder, zeros), cgutils.alloca_once_value(builder, _MASK(None))
        with w.each_strip(out) as (start, mask):
            a, b = w.masked(x, start, mask), w.masked(weights, start, mask)
            builder.store(builder.fadd(builder.load(totals), product := builder.fmul(a, b)), totals)
            small = compare("<", product, w.splat(least))
            lost = builder.and_(small, builder.and_(compare("!=", a, zeros), compare("!=", b, zeros)))
            negative = builder.or_(compare("<", a, zeros), compare("<", b, zeros))
            builder.store(builder.or_(builder.load(faint), builder.or_(lost, negative)), faint)
        total = builder.load(totals)
        while (half := total.type.count // 2) > 0:  # In a fixed order, so that every caller rounds alike.
            lanes = (ir.VectorType(_INDEX, half)(list(range(first, first + half))) for first in (0, half))
            total = builder.fadd(*(builder.shuffle_vector(total, total, each) for each in lanes))
        is_faint = w.call("llvm.vector.reduce.or.v16i1", _MASK.element, builder.load(faint))
        return cgutils.pack_array(
            builder, [builder.extract_element(total, _INDEX(0)), builder.uitofp(is_faint, _DOUBLE)]
        )

    return _written(types.UniTuple(types.float64, 2)(x, weights, least, out), write)


@intrinsic
def _scaled_product(_: Any, x: Any, weights: Any, scale: Any, out: Any) -> Any:
    def write(w: _Writer, builder: Any, x: Any, weights: Any, scale: Any, out: Any) -> None:
        with w.each_strip(out) as (start, mask):
            product = builder.fmul(w.masked(x, start, mask), w.masked(weights, start, mask))
            scaled = builder.fmul(product, w.splat(scale))
            w.call("llvm.masked.store.v16f64.p0", ir.VoidType(), scaled, w.at(out, start), _INDEX(8), mask)

    return _written(types.void(x, weights, scale, out), write)


# out[:LANES] = max(x, 0) @ strip
strip_product: Any = _strip_product
# x @ weights over the length of `out`; and 1 if an entry is negative, or if a product is below `least` and no factor 0.
plain_dot: Any = _plain_dot
# out = x * weights * scale
scaled_product: Any = _scaled_product
