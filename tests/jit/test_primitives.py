"""Every record in the table of primitives against mpmath: on plain numbers, in LLVM's scalars and lanes, and in CUDA C.

A new record is compared with the function of mpmath that has its name, and fails if there is none here or there.
"""

import functools
import itertools
import math
import operator
import struct

import mpmath
import numpy as np
import pytest

import beliefkit as bk
from beliefkit.jit.backends.cuda import OPTIONS, emit_cuda
from beliefkit.jit.ir.builder import LANES, Builder
from beliefkit.jit.ir.evaluation import Evaluator
from beliefkit.jit.ir.graph import BOOL, FLOAT, INT, PRIMITIVES, kind_of
from beliefkit.jit.ir.ops import call, where
from beliefkit.jit.ir.program import Instruction, Program
from beliefkit.jit.runtime.native import Kernel
from beliefkit.jit.trace.tracer import STATE, trace
from beliefkit.jit.trace.ufuncs import RULES

COUNT = 64
TARGETS = ["plain", "scalar", "lanes", "cuda"]
SPECIAL = [0.0, -0.0, 1.0, -2.0, 2.5, math.inf, -math.inf, math.nan]


def toward_zero(x):
    return mpmath.floor(x) if x > 0 else mpmath.ceil(x)


EXACT = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "lt", "le", "eq", "ne", "xor")},
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "select": lambda condition, a, b: [b, a][condition],
    "shl": lambda a, b: a * 2**b,
    "lshr": lambda a, b: a % 2**64 // 2**b,
    "ashr": lambda a, b: a // 2**b,
    "float": mpmath.mpf,
    "int": lambda x: int(toward_zero(x)),
    "bits": lambda x: struct.unpack("q", struct.pack("d", x))[0],
    "from_bits": lambda n: struct.unpack("d", struct.pack("q", n))[0],
    "fma": lambda a, b, c: a * b + c,
    "copysign": lambda a, b: abs(a) * mpmath.sign(b),
    "trunc": toward_zero,
    "single": lambda x: mpmath.mpf(float(np.float32(x))) + (x - float(x)),
    "log2": lambda x: mpmath.log(x, 2),
    "rint": mpmath.nint,
    "fmod": lambda a, b: a - b * toward_zero(a / b),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "pow": mpmath.power,
    "lgamma": lambda x: mpmath.log(abs(mpmath.gamma(x))),
}
# The range of the first operand, where that is not from -6 to 6.
DOMAINS = dict.fromkeys(("asin", "acos", "atanh"), (-1, 1)) | dict.fromkeys(
    ("sqrt", "log", "log2", "log10", "pow"), (0, 6)
)
DOMAINS |= {"log1p": (-1, 6), "acosh": (1, 6)}
FORMS = [(name, kind) for name, primitive in PRIMITIVES.items() for kind in primitive.forms]
DIFFERENTIABLE = [name for name, kind in FORMS if kind == FLOAT and PRIMITIVES[name].derivative]


def exact(name):
    return EXACT[name] if name in EXACT else getattr(mpmath, name)


def precisely(row):
    return [mpmath.mpf(x) if type(x) is float else x for x in row]


def rows_of(columns):
    return list(zip(*(column.tolist() for column in columns), strict=True))


def operands(name, kind):
    """A column for each operand."""
    rng, primitive, columns = np.random.default_rng(0), PRIMITIVES[name], []
    for place in range(primitive.arity):
        if kind == BOOL or place < primitive.conditions:
            columns.append(rng.random(COUNT) < 0.5)
        elif kind == FLOAT:
            columns.append(rng.uniform(*DOMAINS.get(name, (-6, 6)) if place == 0 else (-6, 6), COUNT))
        elif place and name in ("shl", "lshr", "ashr"):
            columns.append(rng.permutation(64))
        else:  # Large ones overflow, and small ones tie.
            columns.append(np.append(rng.integers(-(2**62), 2**62, COUNT // 2) * 2, rng.integers(-2, 3, COUNT // 2)))
    return columns


def special_operands(name):
    primitive = PRIMITIVES[name]
    pairs = np.array(list(itertools.product(SPECIAL, SPECIAL))).T
    return [pairs[0] > 0] * primitive.conditions + [*pairs, pairs[0][::-1]][: primitive.arity - primitive.conditions]


@pytest.fixture(scope="module", params=TARGETS)
def evaluate(request):
    """What gives the results of jobs `(function, columns, constants)` by key, as a column for each output."""
    target, width = request.param, LANES if request.param == "lanes" else 1
    cupy = request.getfixturevalue("host_cupy") if target == "cuda" else None

    def plainly(jobs):
        return {
            key: list(zip(*(function(row, constants) for row in rows_of(columns)), strict=True))
            for key, (function, columns, constants) in jobs.items()
        }

    def natively(jobs):
        k, words, places = Builder(), [], {}

        def put(numbers, kind):
            words.extend(np.asarray(numbers, float if kind == FLOAT else np.int64).view(np.int64))
            return k.memory(k.arguments[1], kind).at(len(words) - len(numbers))

        def read(column, i):
            value = put(column, FLOAT if column.dtype == float else INT).load(i, width)
            return value > 0 if column.dtype == bool else value

        for i in [k.statement("thread", kind=INT)] if cupy else k.range(0, COUNT, width):
            for key, (function, columns, constants) in jobs.items():
                places[key] = []
                for result in function([read(column, i) for column in columns], put(constants, FLOAT)):
                    result = where(result, 1, 0) if kind_of(result) == BOOL else result
                    places[key].append((len(words), float if kind_of(result) == FLOAT else np.int64))
                    put(np.full(COUNT, -77), kind_of(result)).store(i, result, width)
        memory = np.array(words, np.int64)
        if cupy:
            on_card, zero = cupy.asarray(memory), np.int64(0)
            cupy.RawKernel(emit_cuda(k), "kernel", OPTIONS)((2,), (COUNT // 2,), (zero, on_card, zero, zero))
            memory = on_card.get()
        else:
            Kernel(k)((), memory.ctypes.data)
        return {key: [memory[at : at + COUNT].view(dtype).tolist() for at, dtype in own] for key, own in places.items()}

    return plainly if target == "plain" else natively


def value_job(name, columns):
    return lambda row, _: [call(name, *row)], columns, np.empty(0)


def alone(name):
    """A program that is one primitive of its inputs."""
    arity = PRIMITIVES[name].arity
    inputs = [Instruction("input", (), place) for place in range(arity)]
    return Program((*inputs, Instruction(name, tuple(range(arity)))), (arity,))


def jacobian(program, row, constants):
    return Evaluator(constants).differentiate(program, row, len(row)).jacobian(len(row))[:, 0]


def derivative_job(name, columns):
    return lambda row, constants: jacobian(alone(name), row, constants), columns, np.empty(0)


@pytest.fixture(scope="module")
def values(evaluate):
    jobs = {(name, kind): value_job(name, operands(name, kind)) for name, kind in FORMS}
    floats = [name for name, kind in FORMS if kind == FLOAT and name != "int"]  # C leaves int(NaN) undefined.
    return evaluate(jobs | {name: value_job(name, special_operands(name)) for name in floats})


@pytest.mark.parametrize(("name", "kind"), FORMS)
def test_a_primitive_has_its_exact_value(name, kind, values):
    (found,) = values[name, kind]
    with mpmath.workprec(200):
        expected = [exact(name)(*precisely(row)) for row in rows_of(operands(name, kind))]
    if (PRIMITIVES[name].result or kind) == FLOAT:
        # Some processors round the product in `fma`, and `lgamma` is not relatively exact near its roots.
        slack = 1e-14 if name in ("fma", "lgamma") else 0
        assert all(type(x) is float for x in found)
        np.testing.assert_allclose(found, np.array(expected, float), rtol=2e-15, atol=slack)
    else:
        assert [x % 2**64 for x in found] == [int(x) % 2**64 for x in expected]


@pytest.mark.parametrize("name", [name for name, kind in FORMS if kind == FLOAT and name not in ("int", "bits")])
def test_ties_zeros_infinities_and_nan_give_the_plain_value(name, values):
    with np.errstate(all="ignore"):
        expected = [PRIMITIVES[name].plain(*row) for row in rows_of(special_operands(name))]
    np.testing.assert_allclose(np.array(values[name][0], float), np.array(expected, float), rtol=2e-15, atol=1e-15)


# Points at which a careless formula gives 0/0, overflows or cancels, with the true partial derivatives.
DELICATE = [
    ("pow", (0.0, 1.0), (1, 0)),
    ("pow", (0.0, 2.5), (0, 0)),
    ("pow", (-2.0, 3.0), (12, math.nan)),
    ("copysign", (5e-324, -1.0), (-1, 0)),
    ("copysign", (-math.inf, -0.0), (1, 0)),
    ("fmod", (0.7, 0.1), (1, -6)),
    ("expm1", (-50.0,), (math.exp(-50),)),
    ("lgamma", (1.0,), (-np.euler_gamma,)),
    *(("lgamma", (x,), (float(mpmath.digamma(x)),)) for x in (1e-9, -1e-9, -3 + 1e-7, -1e6 - 0.25, 1e12)),
    ("select", (True, 1.0, math.nan), (0, 1, 0)),
    # And kinks, where the derivative is taken to be 0.
    *((name, (0.0,), (0,)) for name in ("fabs", "sqrt", "cbrt")),
    *((name, (1.0,), (0,)) for name in ("asin", "acos", "acosh")),
    *((name, (0.0, 0.0), (0, 0)) for name in ("hypot", "atan2", "copysign", "pow")),
]


@pytest.fixture(scope="module")
def derivatives(evaluate):
    jobs = {name: derivative_job(name, operands(name, FLOAT)) for name in DIFFERENTIABLE}
    delicate = {(name, at): derivative_job(name, [np.full(COUNT, x) for x in at]) for name, at, _ in DELICATE}
    return evaluate(jobs | delicate)


@functools.cache
def central_differences(name, place):
    step, differences = mpmath.mpf(2) ** -70, []
    with mpmath.workprec(300):
        for row in map(precisely, rows_of(operands(name, FLOAT))):
            up, down = (exact(name)(*row[:place], row[place] + h, *row[place + 1 :]) for h in (step, -step))
            differences.append(float((up - down) / (2 * step)))
    return differences


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_a_derivative_is_the_limit_of_differences(name, derivatives):
    for place in range(PRIMITIVES[name].conditions, PRIMITIVES[name].arity):
        slack = {"tanh": 1e-15, "lgamma": 1e-14}.get(name, 0)
        np.testing.assert_allclose(derivatives[name][place], central_differences(name, place), rtol=1e-13, atol=slack)


@pytest.mark.parametrize(("name", "at", "expected"), DELICATE)
def test_a_derivative_holds_at_delicate_points(name, at, expected, derivatives):
    np.testing.assert_allclose(np.array(derivatives[name, at])[:, 0], expected, rtol=1e-13)


@pytest.mark.parametrize("name", sorted(PRIMITIVES.keys() - DIFFERENTIABLE))
def test_a_derivative_is_zero_on_whole_numbers_and_raises_if_it_is_missing(name):
    differentiate = functools.partial(jacobian, alone(name), [1] * PRIMITIVES[name].arity, np.empty(0))
    if PRIMITIVES[name].derivative is None:
        with pytest.raises(NotImplementedError, match=f"{name} has no derivative"):
            differentiate()
    else:
        assert not differentiate().any()


def test_folding_a_literal_operand_changes_no_value(evaluate):
    def job(name, literal, order):
        return lambda row, _: [call(name, *[row[0], literal][::order])], [x], np.empty(0)

    x, names = operands("add", FLOAT)[0], [name for name in DIFFERENTIABLE if PRIMITIVES[name].arity == 2]
    cases = itertools.product(names, (0.0, 1.0, -1.0, 2.5), (1, -1))
    for (name, literal, order), (found,) in evaluate({case: job(*case) for case in cases}).items():
        with np.errstate(all="ignore"):
            expected = PRIMITIVES[name].plain(*[x, literal][::order])
        np.testing.assert_allclose(np.array(found, float), expected, rtol=2e-15, err_msg=f"{name} with {literal}")


def traced_values(function, columns):
    traced = trace(lambda x: function(*x), {STATE: ((len(columns),), "f")})
    return [Evaluator(traced.constants).sweep(traced.program, row).outputs[0] for row in rows_of(columns)]


@pytest.mark.parametrize("name", [name for name in PRIMITIVES if hasattr(math, name)])
def test_the_function_of_math_with_a_primitives_name_traces(name):
    function, columns = getattr(math, name), operands(name, FLOAT)
    expected = [function(*row) for row in rows_of(columns)]
    np.testing.assert_allclose(traced_values(lambda *x: function(*x), columns), expected, rtol=1e-13)


@pytest.mark.parametrize("ufunc", RULES, ids=lambda ufunc: ufunc.__name__)
def test_a_traced_ufunc_gives_numpys_values(ufunc):
    on_bits = "d" not in "".join(ufunc.types)
    function = (
        (lambda *x: ufunc(*[np.int64(np.fmax(abs(entry), 0) * 3) for entry in x]))
        if on_bits
        else (lambda *x: ufunc(*x))
    )
    ties = np.transpose(list(itertools.product([-1, 0, 0.5, 2, np.nan], repeat=3)))
    columns = np.hstack([operands("fma", FLOAT), ties])[: ufunc.nin]
    with np.errstate(all="ignore"):
        expected = function(*columns).astype(float)
    compared = np.isfinite(expected) | np.isnan(columns).any(axis=0)
    np.testing.assert_allclose(np.array(traced_values(function, columns))[compared], expected[compared], rtol=1e-13)


GRID = np.arange(10.0, 22).reshape(3, 4)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i4", "i2", "i1", "u4", "u1", "?"])
def test_a_look_up_reads_its_table_in_place_and_outside_it_is_a_fault(evaluate, dtype):
    table = (GRID * 11 - 130).astype(int).astype(dtype)[::-1].T

    def python(i, j):
        try:
            return 7.0 * table[int(i), int(j)] + 3
        except (IndexError, ValueError, OverflowError):
            return math.nan

    def job(row, constants):
        swept = Evaluator(constants).sweep(traced.program, row)
        return [where(swept.fault, math.nan, swept.outputs[0])]

    traced = trace(lambda x: 7.0 * table[int(x[0]), int(x[1])] + 3, {STATE: ((2,), "f")})
    pairs = np.transpose(
        list(itertools.product([-5, -4, -1, 0, 3, 4, 5, np.inf], [-4, -3, -0.5, 1, 2.9, 3, 1e18, np.nan]))
    )
    table[0, 1] = 0
    found = evaluate({"traced": (job, pairs, traced.constants)})
    np.testing.assert_array_equal(found["traced"][0], [python(*row) for row in rows_of(pairs)])
    assert traced.fresh()


def test_a_filter_that_leaves_a_table_names_the_step():
    model = bk.Model(bk.Motion(lambda x: x + GRID[0, int(x[0])] / 10), bk.Sensor(1, 1))
    with pytest.raises(bk.ModelError, match="step 4.*out of bounds"):
        bk.ExtendedKalmanFilter(model).forecast(bk.Gaussian(0, 1e-4), 9)
