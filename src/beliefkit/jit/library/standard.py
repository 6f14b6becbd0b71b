"""The functions of `math` that are not primitives, `copy`, `warnings`, and builtins on a filtered list."""

import copy
import math
import operator
import warnings
from functools import reduce
from typing import Any

import numpy as np

from beliefkit.jit.library import replaces

_FACTORIALS = np.array([math.factorial(n) for n in range(19)])  # Those that a double holds exactly.

replaces(math.degrees)(lambda x: float(x) * (180 / math.pi))
replaces(math.radians)(lambda x: float(x) * (math.pi / 180))
replaces(math.exp2)(lambda x: math.pow(2, x))
replaces(math.isnan)(lambda x: bool(np.isnan(x)))
replaces(math.isinf)(lambda x: bool(np.isinf(x)))
replaces(math.isfinite)(lambda x: bool(np.isfinite(x)))
replaces(math.fsum)(lambda items: float(sum(items)))
replaces(math.prod)(lambda items, start=1: reduce(operator.mul, items, start))
replaces(math.dist)(lambda a, b: math.hypot(*(p - q for p, q in zip(a, b, strict=True))))
replaces(math.remainder)(lambda a, b: float(a - b * round(float(a) / float(b))))
replaces(math.hypot)(lambda *sides: float(reduce(np.hypot, sides[1:], abs(sides[0]))))


@replaces(math.log)
def log(x: float, base: float | None = None) -> float:
    if x <= 0:
        raise ValueError("math domain error")
    return float(np.log(float(x))) if base is None else log(x) / math.log(base)


@replaces(math.isclose)
def isclose(a: float, b: float, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    gap = np.abs(a - b)
    return bool((a == b) | (gap < math.inf) & (gap <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)))


@replaces(math.modf)
def modf(x: float) -> tuple[float, float]:
    fraction, whole = np.modf(float(x))
    return float(fraction), float(whole)


@replaces(math.ldexp)
def ldexp(x: float, i: int) -> float:
    return _finite(float(np.ldexp(float(x), i)))


@replaces(math.gamma)
def gamma(x: float) -> float:
    """Γ(x + 1) = x Γ(x) brings x between 1 and 2, so that the factorials are exact."""
    if not abs(x) < 170:
        raise OverflowError("math range error")
    x, factor = float(x), 1.0
    while x > 2:
        x = x - 1
        factor = factor * x
    while x < 1:
        factor = factor / x
        x = x + 1
    return _finite(factor * math.exp(math.lgamma(x)))


def _finite(x: float) -> float:
    if not math.isfinite(x):
        raise OverflowError("math range error")
    return x


def _count(n: Any) -> int:
    if not isinstance(n, (int, np.integer)) or n < 0:
        raise ValueError("a count is a whole number, and not negative")
    return int(n)


replaces(math.factorial)(lambda n: int(_FACTORIALS[_count(n)]))
replaces(math.isqrt)(lambda n: _whole_root(_count(n)))
replaces(math.gcd)(lambda *numbers: int(reduce(np.gcd, numbers, 0)))
replaces(math.lcm)(lambda *numbers: int(reduce(np.lcm, numbers, 1)))


def _whole_root(n: int) -> int:
    root = int(math.sqrt(n))
    return root - (root * root > n)


@replaces(math.comb)
def comb(n: int, k: int) -> int:
    n, k, ways = _count(n), _count(k), 1
    for i in range(min(k, n - k)):
        ways = ways * (n - i) // (i + 1)
    return ways if k <= n else 0


@replaces(math.perm)
def perm(n: int, k: int | None = None) -> int:
    n, ways = _count(n), 1
    for i in range(n if k is None else min(_count(k), n + 1)):
        ways = ways * (n - i)
    return ways


def total(items: Any, start: Any) -> Any:
    for item in items:
        start = start + item
    return start


def total_of(items: Any, results: Any, start: Any) -> Any:
    for item in items:
        start = sum(results(item), start)
    return start


def extremum(items: Any, key: Any, better: Any, **options: Any) -> Any:
    if not items:
        return min((), **options)
    best = items[0]
    score = best if key is None else key(best)
    for item in items:
        own = item if key is None else key(item)
        if better(own, score):
            best, score = item, own
    return best


@replaces(warnings.warn)
def warn(message: Any, category: Any = UserWarning, stacklevel: int = 1) -> None:
    """A deprecation is about the code and not the state, and Python has its say while a trace is checked."""
    if not issubclass(category, (DeprecationWarning, PendingDeprecationWarning, FutureWarning)):
        raise TypeError("a warning has no compiled form")


@replaces(warnings.catch_warnings)
class Unwarned:
    """Compiled code issues no warning, so there is none to hide."""

    def __init__(self, *, action: str = "ignore", category: Any = Warning) -> None:
        self.action = action

    def __enter__(self) -> None:
        hide(self.action)

    def __exit__(self, *error: Any) -> None:
        pass


@replaces(warnings.simplefilter, warnings.filterwarnings)
def hide(action: str, *args: Any, **options: Any) -> None:
    if action != "ignore":
        raise TypeError("only a filter that ignores warnings has a compiled form")


@replaces(copy.copy)
def shallow_copy(item: Any) -> Any:
    if _is_atom(item) or isinstance(item, tuple):
        return item
    if hasattr(item, "__copy__"):
        return item.__copy__()
    if type(item) in (list, dict, set):
        return type(item)(item)
    made = _blank(item)
    vars(made).update(vars(item))
    return made


@replaces(copy.deepcopy)
def deepcopy(item: Any) -> Any:
    return _deep_copy(item, [])


def _deep_copy(item: Any, copies: list[tuple[Any, Any]]) -> Any:
    """`copies` pairs each thing with its copy, so that what was shared stays shared."""
    if _is_atom(item):
        return item
    known = [made for original, made in copies if original is item]
    if known:
        return known[0]
    if hasattr(item, "__deepcopy__"):
        made = item.__deepcopy__({})
    elif type(item) is dict:
        made = {key: _deep_copy(part, copies) for key, part in item.items()}
    elif type(item) in (list, tuple, set):
        made = type(item)([_deep_copy(part, copies) for part in item])
    elif isinstance(item, tuple):
        made = type(item)(*[_deep_copy(part, copies) for part in item])
    else:
        made = _blank(item)
        vars(made).update({name: _deep_copy(part, copies) for name, part in vars(item).items()})
    copies.append((item, made))
    return made


def _is_atom(item: Any) -> bool:
    return item is None or isinstance(item, (str, int, float, np.generic, frozenset))


def _blank(item: Any) -> Any:
    """An object of the same class with no attributes, if its attributes are all that there is to copy."""
    kind = type(item)
    if hasattr(kind, "__setstate__") or kind.__module__.partition(".")[0] in ("beliefkit", "numpy", "scipy"):
        raise TypeError(f"a copy of a {kind.__name__} has no compiled form")
    return kind() if kind.__module__ == "types" else object.__new__(kind)
