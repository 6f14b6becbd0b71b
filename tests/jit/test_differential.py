"""Random programs with branches, loops, aliases, dtypes and errors, against plain Python."""

import linecache
import math
import random
import textwrap

import numpy as np
import pytest

import beliefkit as bk
from beliefkit.jit.ir.evaluation import Evaluator
from beliefkit.jit.ir.rolling import Rolled
from beliefkit.jit.runtime.mapping import apply_to_rows
from beliefkit.jit.trace import filtered, heap, recording, regions
from beliefkit.jit.trace.tracer import NUMBERS, STATE, trace

TABLE = np.random.default_rng(0).normal(size=(5, 3))
OPENING = """
class Box:
    def __init__(self, v):
        self.v = v

def bump(array, by):
    if by > 0.3:
        array[1] += by
        return by
    array[0] -= 0.25
    return array[2]

def first_above(items, limit):
    for item in items:
        if item > limit:
            return item
    return -0.75

def f(x):
    u, v, w = x[0], float(x[1]), 0.5
    i, j, p, opt = int(x[2] * 2), 1, x[3] > 0, None
    a, b, m = x[:3].copy(), x[1:] * 0.5, np.outer(x[1:], x[:3])
    c, n, mask = a, np.array([1, 2, 3], np.int32), x[1:] > 0
    s, t, d, o, pair = [u, 1.5], [0.25, v], {"k": v, 0: 1.0, 1: u}, Box(u), (u, v)
"""
CLOSING = "[u, v, w, i, j, p, *a, *b, *c, *n, *m[1], s[0], s[-1], t[0], d['k'], o.v, pair[0], opt is None]"
# A capital in braces stands for any form of that kind. F is a float, I an integer, B a truth value, A an array
# of three numbers and K a valid index.
LEAVES = {
    "F": "u; v; w; x[0]; x[3]; a[1]; b[0]; c[2]; s[0]; t[-1]; d['k']; o.v; pair[1]; m[1, 2]; 0.37; -1.21",
    "I": "i; j; 1; 2; 0; -1; n[0]; len(s)",
    "B": "p; u > 0.11; v < 0.23; x[2] > 0.3; x[1] < x[3]; a[0] > b[1] + 0.013; i == 1; opt is None; mask[1]",
    "A": "a; b; c; x[1:]; m[0]; m[:, 1]; a[::-1]",
    "K": "0; 1; -1; i % 2; j % 2; int(p)",
}
FORMS = {
    "F": """({F} + {F}); ({F} - {F}); ({F} * 0.61); math.sin({F} * {F}); np.tanh({F}); abs({F}); ({F} / ({I} + 3));
        ({F} if {B} else {F}); max({F}, {F}); min({F}, 0.9); float({I}); ({I} * 0.3); math.sqrt({F} + 2.1);
        {A}[{K}]; {A}[{I}]; s[{K}]; pair[{K}]; d[{K} % 2]; TABLE[{I}, {K}]; {A}.sum(); ({A} @ {A} / 9); np.max({A});
        {A}[mask].sum(); np.sum(b[{A} > 0.17]); bump({A}, {F}); first_above({A}, {F} + 0.017);
        (opt if opt is not None else {F}); (({B}) * {F}); math.log(abs({F}) + 0.1); sum(e for e in {A} if e > 0.19);
        ({F} % 0.713); round(float({F}) * 1.013, 1); float(np.where({B}, {F}, {I}));
        ({B} and {F} or 0.7); float(np.float32({F}) * 3)""",
    "I": """({I} + {I}); ({I} - 1); ({I} * {I} % 5); ({I} // 2); (7 // ({I} + 2)); int({F} * 1.37 + 0.013); abs({I});
        ({I} if {B} else {I}); int({B}); math.floor({F} * 0.93 + 0.017); np.argmax({A} + TABLE[0]); ({A} > 0.21).sum();
        ({I} & 3); min({I}, 2); int(np.uint8({I} % 4) + np.uint8(253)); int(np.uint8({I} % 4) - 1); np.int32({I});
        n[{K}]; (1 << {I} % 3); (bool({B}) + bool({B})); np.int64({I})""",
    "B": """({F} > {F} + 0.0131); ({I} < {I}); ({I} == {I}); ({B} and {B}); ({B} or {B}); (not {B}); (({B}) & ({B}));
        (-0.51 < {F} < 0.77); ({A} > 0.41).any(); bool({I}); ({I} in (0, 2)); (({B}) != ({B}))""",
    "A": """({A} + {A}); ({A} * 0.7); np.sin({A} * {F}); np.array([{F}, {F}, 0.5]); ({A} if {B} else {A}); {A}.copy();
        m[{K}]; m[:, {K}]; (TABLE[{I}] * 1); np.where({A} > 0.13, {A}, {F}); {A}[[{K}, 0, {K}]]; (a, b)[{K}];
        x[i % 2 : i % 2 + 3]; (n * 0.5); np.clip({A}, -0.8, 0.9); {A}.astype(np.float32).astype(float)""",
}
STATEMENTS = """u = {F}; v = {F}; w += {F}; w = {F}; u, v = v, u; i = {I}; j = {I}; j += 1; p = {B};
    a = {A}; b = {A}; c = {A}; c = {A}; a, b = b, a; a[{K}] = {F}; c[{K}] += {F}; b *= 0.9; c += {A}; a[:2] = b[1:];
    a[{A} > 0.29] = {F}; b[mask] *= 0.5; mask = {A} > 0.07; mask[{K}] = {B}; m[{K}] = {A}; m[{K}, {K}] = {F};
    m[{K}][1] += 0.3; n[{K}] = {F} * 1.37 + 0.013; n += {K}; s[{K}] = {F}; t[0] += {F}; s = [{F}, {F}]; t = s;
    s = t = [{F}, 0.1]; t = [{F}, {F}]; d['k'] = {F}; o.v += {F}; o = Box({F}); pair = ({F}, {F}); pair = pair[::-1];
    bump(c, {F}); opt = {F}; opt = None; late = {F}; w = {F}"""
RARE = """s.append({F}); assert {F} < 1.9; w = late; w += opt; w = 1 / float({I}); w = a[{I} * 2];
    if {F} > 1.3: raise ValueError; w = [e := {F} for _ in range(2)][0] + e"""


class Writer:
    """Writes the source of a random function `f` of four numbers."""

    def __init__(self, seed):
        self.rng, self.loops = random.Random(seed), 0

    def fill(self, forms, depth=2):
        """One of the forms, with each of its gaps filled."""
        first, *rest = self.rng.choice(forms.split(";")).strip().split("{")
        return first + "".join(self.expression(part[0], depth - 1) + part[2:] for part in rest)

    def expression(self, kind, depth=1):
        is_leaf = kind not in FORMS or depth < 0 or self.rng.random() < 0.45
        return self.fill(LEAVES[kind] if is_leaf else FORMS[kind], depth)

    def block(self, depth, in_loop, most=3):
        return ["    " + line for _ in range(self.rng.randint(1, most)) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        chance = self.rng.random()
        if chance < 0.03:
            return [self.fill(RARE)]
        if chance < 0.11:
            jump = self.rng.choice([f"return {CLOSING}", *["break", "continue"] * (2 * in_loop)])
            return [self.fill("if {B}:"), "    " + jump]
        if chance < 0.55 or not depth:
            return [self.fill(STATEMENTS)]
        if chance < 0.58:
            handler = self.fill("except ValueError:; except (IndexError, ZeroDivisionError):; except Exception:")
            return ["try:", *self.block(depth - 1, in_loop), "    " + self.fill(RARE), handler, *self.block(0, in_loop)]
        if chance < 0.82:
            lines = [self.fill("if {B}:"), *self.block(depth - 1, in_loop)]
            if self.rng.random() < 0.3:
                lines += [self.fill("elif {B}:"), *self.block(depth - 1, in_loop)]
        else:
            lines = [*self.loop(), *self.block(depth - 1, True, 4)]
        return [*lines, "else:", *self.block(depth - 1, in_loop)] if self.rng.random() < 0.4 else lines

    def loop(self):
        self.loops += 1
        count = f"turns{self.loops}"
        if self.rng.random() < 0.6:
            return [self.fill("for j in range(2):; for j in range({I} % 5):; for w in {A}:; for _ in range(14):")]
        test = self.fill("{F} + 2.013; 4 and {B}; 3 + i % 3")
        return [f"{count} = 0", f"while {count} < 6 and {count} < {test}:", f"    {count} += 1"]

    def source(self, blocks=3):
        body = [line for _ in range(blocks) for line in self.block(2, False, 2)]
        return OPENING + "\n".join([*body, f"    return {CLOSING}\n"])


LIST_STATEMENTS = """q.append({F}); q.append({F}); q.append({F}); q += [{F}, 0.3]; r.append(Box({F})); r.append(o);
    z.append({A}); z.append({A}.copy()); q.extend(g if g is not q else t); g = q; g = [e * {F} for e in q];
    g = [e for e in {A} if e > {F} + 0.013]; g = [e + k for e in t for k in range(2) if {B}]; q = []; w = sum(q);
    w = max(g, default=0.2); j = len(g); w = q[{K}] if len(q) > 1 else 0.1; w = float(np.sum(np.array(g) ** 2));
    w = min(r, key=lambda e: e.v).v if r else 0.4; w = sum([e.v for e in r]); a = np.sum(z, 0) if z else a;
    b = z[-1] if z else b; w = sum(e[0] for e in z); r and setattr(r[0], 'v', {F});
    w = float(len([e for e in zip(q, g)])); u = u * 0 + 0 * np.log({F}) + 0 / {F}"""


class ListWriter(Writer):
    """Its functions also grow lists under conditions, and use them."""

    def statement(self, depth, in_loop):
        chance = self.rng.random()
        if chance < 0.3:
            return [self.fill("if {B}:"), "    " + self.fill(LIST_STATEMENTS)]
        if chance < 0.4 and depth:
            return [
                self.fill("for w in g[:]:; for w in [e for e in q]:; for _ in [e for e in r]:"),
                *self.block(0, True),
            ]
        return [self.fill(LIST_STATEMENTS)] if chance < 0.7 else super().statement(depth, in_loop)

    def source(self, blocks=3):
        source = super().source(blocks).replace(OPENING, OPENING + "    q, g, r, z = [], [], [], []\n")
        return source.replace(CLOSING, f"[*{CLOSING}, len(q), sum(q), sum(g), len(z), sum([e.v for e in r])]")


def defined(source, findable=True):
    name, scope = f"<program {hash(source)} {findable}>", {"np": np, "math": math, "TABLE": TABLE, "__name__": "user"}
    if findable:
        linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), scope)
    return scope["f"]


def in_python(function, x):
    """None for an error."""
    try:
        with np.errstate(all="ignore"):
            return np.array(function(x.copy()), float)
    except Exception:
        return None


def states(count):
    return np.random.default_rng(1).normal(size=(count, 4)) * 0.8


def agree(found, expected):
    return np.allclose(found, expected, rtol=1e-6, atol=1e-6, equal_nan=True)


def share_without_faults(function, count=16):
    """Check the traced program. Gives the share of Python's results that it gives too: 0 if there is no program."""
    expected = [in_python(function, x) for x in states(count)]
    valid, given = sum(result is not None for result in expected), 0
    try:
        traced = trace(function, {STATE: ((4,), NUMBERS)})
    except Exception:
        return 0 if valid else 1
    for x, result in zip(states(count), expected, strict=True):
        with np.errstate(all="ignore"):
            swept = Evaluator(traced.constants).sweep(traced.program, x.tolist())
        found = np.array(swept.outputs, float)
        if not swept.fault and not np.isnan(found).any():
            assert result is not None, f"Python raises at {x}"
            assert agree(found, result), f"at {x}: {found} is not {result}"
            given += 1
    return given / valid if valid else 1


@pytest.fixture(autouse=True)
def giving_up_early(monkeypatch):
    monkeypatch.setattr(recording, "_MOST_OPERATIONS", 25_000)
    monkeypatch.setattr(regions, "_MOST_ITEMS", 50)


@pytest.fixture
def regions_at_once(monkeypatch):
    monkeypatch.setattr(recording, "_FEW_OPERATIONS", 0)


@pytest.mark.usefixtures("regions_at_once")
def test_programs_give_pythons_result_or_a_fault():
    shares = [share_without_faults(defined(Writer(seed).source())) for seed in range(30)]
    assert np.mean(np.array(shares) > 0) > 0.7
    assert np.mean(shares) > 0.65


@pytest.mark.usefixtures("regions_at_once")
def test_programs_with_filtered_lists_give_pythons_result_or_a_fault(monkeypatch):
    for module in (heap, filtered):
        monkeypatch.setattr(module, "FEW_CONDITIONS", 0)
    assert np.mean([share_without_faults(defined(ListWriter(seed).source(4))) for seed in range(25)]) > 0.6


def test_programs_without_source_give_pythons_result_or_a_fault():
    shares = [share_without_faults(defined(Writer(seed).source(1), findable=False)) for seed in range(100, 115)]
    assert np.mean(shares) > 0.5


# Each is the body of a function, between `OPENING` and `CLOSING`.
SUBTLE = {
    "a list with two names on one path": "if p: s = t = [u, v]\nelse: s, t = [v, 1.0], [u, 2.0]\ns[0] += 1",
    "a list merged under one name only": "if p: s = t = [u, v]\nelse: s = [v, 1.0]\ns[0] += 1",
    "an outdated array, picked again": "c = a if p else b\nif u > 0: a += 1; b = c\nelse: b = b * 2\nc = x[1:]",
    "a view taken in a loop": "for _ in range(i + 4):\n a[0] += v\n b = a[::-1]",
    "an array changed and then replaced": "a = c = a * 1\nfor _ in range(i + 4):\n b[0] += v\n b = b * 0.9",
    "a change on the last turn": "c = a if p else b\nfor j in range(i + 4):\n w += c[0]\n a[0] += j > 1\nc = a",
    "a list replaced in a loop": "for _ in range(i % 4):\n t[0] += 1\n t = [t[1], t[0]]",
    "a captured array picked in a loop": "for j in range(i + 3):\n b = TABLE[0] if j * u > 0.5 else a * v",
    "a mask changed after use": "picked = a[mask]\nmask[0] = False\nw = picked.sum()",
    "a row of a picked array": "z = m if p else m * 2\nc = z[i % 2]\nm += 1",
    "a column copied to a row": "m[1] = m[:, 2]",
    "a row of a row": "z = np.stack([m, m])\nc = z[i % 2][int(p)]\nz += 1",
    "a loop in a loop's else": "for j in range(i):\n if j > 1: break\nelse:\n for j in range(2): w += u",
    "an iterator left unfinished": "z = iter([1, 2, 3, 4])\nfor j in z:\n if j > i or j == 3: break\nw = next(z)",
    "an endless iterator": "import itertools\nfor j in itertools.count():\n if j > u: break",
    "a merged truth value": "z = False\nif p: z = True\nif z is True: w = 2\nif z is not False: v = 3",
    "the identity of a picked array": "c = a if p else b\nw = 2 if c is a else 3",
    "an assignment in a comprehension": "if p: s = [e := k * u for k in (1, 2)]\nif p: w = e",
    "a number too large for its array": "z = np.uint8(i % 3)\nif p: j = z + 300",
    "a whole number of either kind": "z = 200 if p else np.int64(200)\nj = z + np.uint8(i % 3 + 100)",
    "a negative power as an index": "w = TABLE[np.int64(9) * 2 ** np.int64(i) % 5, 2]",
    "a decimal tie": "w = round(2.675 if p else 0.015 if u > 0 else v, 2)",
    "a truth value as an index": "try: w = a[p].sum()\nexcept IndexError: w = 9",
    "a shape set on one path": "z = x.copy()\nif u > 1: z.shape = (2, 2)\nj = z.ndim",
    "a whole array on one path": "z = np.array([1, 2]) if p else x[:2] * 2\nz[0] = 0.5\nw = z[0]",
    "a whole number on one path": "z = np.array([1 if p else u, 2])\nz[0] = 0.5\nw = z[0]",
    "a sum that is whole on one path": "z = 0\nif p: z += u\nz = np.array([z + 1, 2]) * 2\nz[1] = v\nw = z[1]",
    "objects replaced many times": "for j in range(30):\n if j * u > v: o, t = Box(o.v + j), [t[1], t[0] + u]",
    "objects replaced in a long loop": "for j in range(i + 90):\n o, d = Box(o.v + u), {**d, 'k': d['k'] * 0.9}",
    "a dict whose keys change in a loop": "for j in range(i + 3):\n d = {'k': d['k'] * 0.9}",
    "a picked object that is changed": "z = Box(v)\ny = z if p else o\ny.v += 1\nw = z.v",
    "the identity of a picked list": "z = s if p else t\nw = 2 if z is s else 3",
}


@pytest.mark.usefixtures("regions_at_once")
@pytest.mark.parametrize("case", SUBTLE)
def test_merging_keeps_aliases_and_types(case):
    body = textwrap.indent(f"{SUBTLE[case]}\nreturn {CLOSING}\n", "    ")
    assert share_without_faults(defined(OPENING + body)) > 0 or case == "a truth value as an index"


def in_lanes(function, points):
    model = bk.Model(bk.Motion(function), bk.Sensor(np.eye(points.shape[1])[:1], 1))
    return bk.ParticleFilter(model, rng=0).predict(bk.Particles(points)).states


def check_kernels(function):
    """Whether there were states enough to check. The result is folded into four numbers, to serve as a motion."""
    points = np.array([x for x in states(40) if in_python(function, x) is not None])
    if len(points) < 20:
        return False
    weights = np.random.default_rng(0).normal(size=(4, in_python(function, points[0]).size))

    def motion(x):
        return weights @ np.array(function(x), float)

    expected = np.array([in_python(motion, x) for x in points])
    assert agree(apply_to_rows(motion, points), expected)
    assert agree(in_lanes(motion, points), expected)
    return True


@pytest.mark.usefixtures("regions_at_once")
@pytest.mark.filterwarnings("ignore::beliefkit.CompileWarning")
def test_kernels_give_pythons_result():
    assert sum(check_kernels(defined(Writer(seed).source())) for seed in range(200, 205)) >= 3


def repeated(function):
    return lambda x: sum(np.array(function(x * scale), float) for scale in np.linspace(0.9, 1.1, 8))


@pytest.mark.usefixtures("regions_at_once")
@pytest.mark.filterwarnings("ignore::beliefkit.CompileWarning")
def test_programs_rolled_into_loops_give_pythons_result():
    for seed in (2004, 2007):
        function = repeated(defined(Writer(seed).source(1)))
        traced = trace(function, {STATE: ((4,), NUMBERS)})
        assert Rolled.of(traced.program, 4, traced.constants) is not None
        assert check_kernels(function)


def check_jacobian(function):
    """The count of states at which the function is smooth, so that central differences can be compared."""
    try:
        traced, count = trace(function, {STATE: ((4,), NUMBERS)}), 0
    except Exception:
        return 0
    for x in states(4):
        near = [in_python(function, x + sign * step) for sign in (1, -1) for step in 1e-6 * np.eye(4)]
        with np.errstate(all="ignore"):
            swept = Evaluator(traced.constants).differentiate(traced.program, x.tolist(), 4)
        if swept.fault or any(result is None for result in near):
            continue
        ahead, behind = np.array(near[:4]) - swept.outputs, swept.outputs - np.array(near[4:])
        if np.allclose(ahead, behind, rtol=1e-3, atol=1e-10):
            np.testing.assert_allclose(swept.jacobian(4).astype(float), (ahead + behind) / 2e-6, rtol=1e-3, atol=1e-4)
            count += 1
    return count


@pytest.mark.usefixtures("regions_at_once")
def test_jacobians_are_those_of_central_differences():
    sources = [Writer(seed).source().replace("float32", "float64") for seed in range(300, 308)]
    assert sum(check_jacobian(defined(source)) for source in sources) > 12
