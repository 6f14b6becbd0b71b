"""One record for each primitive: its value, its derivative, and its code for LLVM and for CUDA.

Tracing reaches a primitive through its plain value, if that is a ufunc, and through the function of `math` that has
its name. Where a derivative is infinite or undefined, as for a norm at the origin, it is taken to be 0.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from beliefkit.jit.ir.elementary import atan2, cos, digamma, exp, expm1, hypot, lgamma, log, log1p, sin, tan, tanh
from beliefkit.jit.ir.graph import BOOL, FLOAT, INT, PRIMITIVES, Derivative, Form, Primitive, Scalar, Tangent
from beliefkit.jit.ir.ops import apply, call, divide, equal, sqrt, where

Partials = Callable[..., tuple[Scalar, ...]]  # From the result r and the operands, a derivative for each operand.


def chain(partials: Partials) -> Derivative:
    def derivative(result: Scalar, operands: Sequence[Scalar], tangents: Sequence[Tangent]) -> Tangent:
        total: Tangent = {}
        for partial, tangent in zip(partials(result, *operands), tangents, strict=True):
            if not total and type(partial) is float and partial == 1:  # A long sum then takes linear time to write.
                total = dict(tangent)
            else:
                total |= {i: total.get(i, 0.0) + partial * inner for i, inner in tangent.items()}
        return total

    return derivative


def _zero(result: Scalar, operands: Sequence[Scalar], tangents: Sequence[Tangent]) -> Tangent:
    """The derivative of a function that is constant between its jumps."""
    return {}


def _chosen(result: Scalar, operands: Sequence[Scalar], tangents: Sequence[Tangent]) -> Tangent:
    """Choosing, unlike multiplying by zero, keeps out a NaN in the branch not taken."""
    _, a, b = tangents
    return {i: where(operands[0], a.get(i, 0.0), b.get(i, 0.0)) for i in a | b}


def _inverse(x: Scalar) -> Scalar:
    return where(equal(x, 0.0), 0.0, divide(1.0, x))


def _sign(x: Scalar) -> Scalar:
    return where(x > 0.0, 1.0, where(x < 0.0, -1.0, 0.0))


def _other_leg(x: Scalar) -> Scalar:
    """√(1 - x²), without cancellation near ±1."""
    return sqrt((1.0 - x) * (1.0 + x))


def _pow_partials(r: Scalar, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    at_zero = equal(a, 0.0)
    return where(at_zero, where(equal(b, 1.0), 1.0, 0.0), b * divide(r, a)), where(at_zero, 0.0, r * call("log", a))


def _atan2_partials(r: Scalar, y: Scalar, x: Scalar) -> tuple[Scalar, Scalar]:
    scale = _inverse(x * x + y * y)
    return x * scale, -y * scale


def _lgamma(x: float) -> float:
    return math.inf if x <= 0 and x == np.floor(x) else math.lgamma(x)


def _infix(instruction: str, sign: str, cast: str = "") -> Form:
    return Form(f"{instruction} {{T}} {{0}}, {{1}}", f"{cast}{{0}} {sign} {cast}{{1}}")


def _arithmetic(instruction: str, sign: str) -> dict[str, Form]:
    """Integers are unsigned in C, so that they wrap round."""
    return {FLOAT: _infix("f" + instruction, sign), INT: _infix(instruction, sign, "(u64)")}


def _bitwise(instruction: str, sign: str) -> dict[str, Form]:
    return dict.fromkeys((INT, BOOL), _infix(instruction, sign))


def _comparison(plain: Callable[..., Any], on_floats: str, on_integers: str, sign: str) -> Primitive:
    forms = {FLOAT: _infix(f"fcmp {on_floats}", sign), INT: _infix(f"icmp {on_integers}", sign)}
    return Primitive(2, plain, _zero, forms, BOOL)


def _cast(instruction: str, function: str) -> Form:
    return Form(f"{instruction} {{T}} {{0}} to {{R}}", f"{function}({{0}})")


def _function(name: str, arity: int, plain: Any, partials: Partials | None, llvm: str = "", **options: Any) -> None:
    """Record a function of the C library, or of LLVM's own. It is a step function if `partials` is None."""
    form = Form("@" + (llvm or name), f"{name}({', '.join(f'{{{i}}}' for i in range(arity))})")
    PRIMITIVES[name] = Primitive(arity, plain, chain(partials) if partials else _zero, {FLOAT: form}, **options)


_NEGATE = {FLOAT: Form("fneg {T} {0}", "-{0}"), INT: Form("sub {T} zeroinitializer, {0}", "-(u64){0}")}
_SELECT = dict.fromkeys((FLOAT, INT, BOOL), Form("select {B} {0}, {T} {1}, {T} {2}", "{0} ? {1} : {2}"))
_ROUND_TO_SINGLE = Form("fptrunc {T} {0} to {S}\nfpext {S} {last} to {T}", "(double)(float){0}")
_TO_FLOAT = {INT: _cast("sitofp", "(double)"), BOOL: _cast("uitofp", "(double)")}

PRIMITIVES |= {
    "add": Primitive(2, operator.add, chain(lambda r, a, b: (1.0, 1.0)), _arithmetic("add", "+")),
    "sub": Primitive(2, operator.sub, chain(lambda r, a, b: (1.0, -1.0)), _arithmetic("sub", "-")),
    "mul": Primitive(2, operator.mul, chain(lambda r, a, b: (b, a)), _arithmetic("mul", "*")),
    "div": Primitive(
        2, np.divide, chain(lambda r, a, b: (divide(1.0, b), -r * divide(1.0, b))), {FLOAT: _infix("fdiv", "/")}
    ),
    "neg": Primitive(1, operator.neg, chain(lambda r, a: (-1.0,)), _NEGATE),
    "select": Primitive(3, lambda condition, a, b: a if condition else b, _chosen, _SELECT, conditions=1),
    "lt": _comparison(operator.lt, "olt", "slt", "<"),
    "le": _comparison(operator.le, "ole", "sle", "<="),
    "eq": _comparison(operator.eq, "oeq", "eq", "=="),
    "ne": _comparison(operator.ne, "une", "ne", "!="),
    "and": Primitive(2, operator.and_, _zero, _bitwise("and", "&")),
    "or": Primitive(2, operator.or_, _zero, _bitwise("or", "|")),
    "xor": Primitive(2, operator.xor, _zero, _bitwise("xor", "^")),
    "shl": Primitive(2, operator.lshift, _zero, {INT: _infix("shl", "<<", "(u64)")}),
    "lshr": Primitive(2, lambda a, b: a % 2**64 >> b, _zero, {INT: _infix("lshr", ">>", "(u64)")}),
    "ashr": Primitive(2, operator.rshift, _zero, {INT: _infix("ashr", ">>")}),
    "float": Primitive(1, float, _zero, _TO_FLOAT, FLOAT),
    "int": Primitive(1, int, _zero, {FLOAT: _cast("fptosi", "(long long)")}, INT),
    "single": Primitive(1, lambda x: float(np.float32(x)), chain(lambda r, a: (1.0,)), {FLOAT: _ROUND_TO_SINGLE}),
    "bits": Primitive(
        1, lambda x: np.float64(x).view(np.int64), None, {FLOAT: _cast("bitcast", "__double_as_longlong")}, INT
    ),
    "from_bits": Primitive(
        1, lambda n: np.uint64(n % 2**64).view(float), None, {INT: _cast("bitcast", "__longlong_as_double")}, FLOAT
    ),
}
_function("fma", 3, lambda a, b, c: float(np.longdouble(a) * b + c), lambda r, a, b, c: (b, a, 1.0), "llvm.fmuladd")
_function("fabs", 1, np.fabs, lambda r, a: (_sign(a),), "llvm.fabs")
_function("copysign", 2, np.copysign, lambda r, a, b: (_sign(a) * apply("copysign", 1.0, b), 0.0), "llvm.copysign")
_function("floor", 1, np.floor, None, "llvm.floor")
_function("ceil", 1, np.ceil, None, "llvm.ceil")
_function("trunc", 1, np.trunc, None, "llvm.trunc")
_function("rint", 1, np.rint, None, "llvm.rint")
_function("fmod", 2, np.fmod, lambda r, a, b: (1.0, apply("rint", divide(r - a, b))))
_function("sqrt", 1, np.sqrt, lambda r, a: (0.5 * _inverse(r),), "llvm.sqrt")
_function("cbrt", 1, np.cbrt, lambda r, a: (_inverse(3.0 * r * r),))
_function("pow", 2, np.float_power, _pow_partials)
_function("exp", 1, np.exp, lambda r, a: (r,), inlined=exp)
_function("expm1", 1, np.expm1, lambda r, a: (call("exp", a),), inlined=expm1)
_function("log", 1, np.log, lambda r, a: (divide(1.0, a),), inlined=log)
_function("log2", 1, np.log2, lambda r, a: (divide(1 / math.log(2), a),))
_function("log10", 1, np.log10, lambda r, a: (divide(1 / math.log(10), a),))
_function("log1p", 1, np.log1p, lambda r, a: (divide(1.0, 1.0 + a),), inlined=log1p)
_function("sin", 1, np.sin, lambda r, a: (call("cos", a),), inlined=sin, always_inline=True)
_function("cos", 1, np.cos, lambda r, a: (-call("sin", a),), inlined=cos, always_inline=True)
_function("tan", 1, np.tan, lambda r, a: (1.0 + r * r,), inlined=tan)
_function("asin", 1, np.asin, lambda r, a: (_inverse(_other_leg(a)),), inlined=lambda x: atan2(x, _other_leg(x)))
_function("acos", 1, np.acos, lambda r, a: (-_inverse(_other_leg(a)),), inlined=lambda x: atan2(_other_leg(x), x))
_function("atan", 1, np.atan, lambda r, a: (1.0 / (1.0 + a * a),), inlined=lambda x: atan2(x, 1.0))
_function("sinh", 1, np.sinh, lambda r, a: (call("cosh", a),))
_function("cosh", 1, np.cosh, lambda r, a: (call("sinh", a),))
_function("tanh", 1, np.tanh, lambda r, a: (1.0 - r * r,), inlined=tanh)
_function("asinh", 1, np.asinh, lambda r, a: (1.0 / call("hypot", a, 1.0),))
_function("acosh", 1, np.acosh, lambda r, a: (_inverse(sqrt((a - 1.0) * (a + 1.0))),))
_function("atanh", 1, np.atanh, lambda r, a: (divide(1.0, (1.0 - a) * (1.0 + a)),))
_function("erf", 1, math.erf, lambda r, a: (2 / math.sqrt(math.pi) * call("exp", -a * a),))
_function("erfc", 1, math.erfc, lambda r, a: (-2 / math.sqrt(math.pi) * call("exp", -a * a),))
_function("lgamma", 1, _lgamma, lambda r, a: (digamma(a),), inlined=lgamma)
_function("atan2", 2, np.atan2, _atan2_partials, inlined=atan2, always_inline=True)
_function("hypot", 2, np.hypot, lambda r, a, b: (a * _inverse(r), b * _inverse(r)), inlined=hypot, always_inline=True)
