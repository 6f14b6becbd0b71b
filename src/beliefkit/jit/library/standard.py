"""The functions of `math` that are not primitives, and `copy`."""

import copy
import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from beliefkit.jit.library import replaces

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


@replaces(copy.deepcopy)
def deepcopy(item: Any) -> Any:
    if isinstance(item, list | tuple):
        return type(item)([deepcopy(part) for part in item])
    return {key: deepcopy(part) for key, part in item.items()} if isinstance(item, dict) else shallow_copy(item)


@replaces(copy.copy)
def shallow_copy(item: Any) -> Any:
    return item if np.isscalar(item) or item is None or isinstance(item, tuple) else item.copy()
