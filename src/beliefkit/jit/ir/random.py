"""Random numbers inside kernels.

The generator is SplitMix64 (Steele, Lea and Flood, 2014) used by counter: a draw depends on a seed and its own
position alone, so neither threads nor lanes can change it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import LANES, Builder
from beliefkit.jit.ir.elementary import log_of_normal, sin_and_cos
from beliefkit.jit.ir.graph import Scalar, Value
from beliefkit.jit.ir.ops import apply, equal, sqrt, where
from beliefkit.jit.runtime import native

_GAMMA = 0x9E3779B97F4A7C15
_ITEM_BITS = 40  # The counter holds the item in its low bits, and the number of the draw above them.
_STREAM_BITS = 21  # A stream has room for a million draws of each kind.


def _bits(start: Any, number: Any) -> Any:
    z = start + (number << _ITEM_BITS) * _GAMMA
    z = (z ^ apply("lshr", z, 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ apply("lshr", z, 27)) * 0x94D049BB133111EB
    return z ^ apply("lshr", z, 31)


def _between_one_and_two(bits: Any) -> Any:
    return apply("from_bits", apply("lshr", bits, 12) | 0x3FF0000000000000)


def _uniform(bits: Any) -> Any:
    """Strictly between 0 and 1."""
    return _between_one_and_two(bits) - (1.0 - 2.0**-53)


def _normals(first: Any, second: Any) -> tuple[Any, Any]:
    """Two standard normal numbers from two sets of bits, by the Box-Muller transform."""
    radius = sqrt(-2.0 * log_of_normal(_uniform(first)))
    sine, cosine = sin_and_cos(second, (_between_one_and_two(second) - 1.5) * (math.pi / 2))
    return radius * cosine, radius * sine


@dataclass(frozen=True)
class Stream:
    """Draws that are asked for by kind and number, in a kernel or in Python, which can so repeat a kernel's."""

    start: Any
    repeatable: ClassVar[bool] = True  # Whether `start` is all that Python needs.

    def __call__(self, kind: str, index: Scalar) -> Any:
        number = apply("int", index)
        if kind == "uniform":
            return _uniform(_bits(self.start, 2 * number + 1))
        pair = 2 * (number & -2)
        return where(equal(number & 1, 0), *_normals(_bits(self.start, pair), _bits(self.start, pair + 2)))


class Draws:
    """The random numbers of one item, such as a particle, under one seed. Both may be lanes."""

    def __init__(self, seed: Value, item: Scalar) -> None:
        self._start = seed + item * _GAMMA
        self._count = self._streams = 0
        self._spare: Value | None = None

    def _next(self) -> Value:
        self._count += 1
        return _bits(self._start, self._count)

    def family(self) -> Callable[[Value], "Draws"]:
        """What gives independent draws for each turn of a loop at run time, by its index."""
        return partial(Draws, self._next())

    def stream(self) -> Stream:
        """Draws of its own for one call of a function."""
        self._streams += 1
        return Stream(self._start + (self._streams << _STREAM_BITS + _ITEM_BITS) * _GAMMA)

    def uniform(self) -> Value:
        return _uniform(self._next())

    def normal(self) -> Value:
        if self._spare is not None:
            value, self._spare = self._spare, None
        else:
            value, self._spare = _normals(self._next(), self._next())
        return value

    def normals(self, ops: Arrays, count: int) -> Any:
        """A vector of normal numbers."""
        drawn, draws_at = ops.empty(count), self.family() if ops.looped else lambda _: self
        for i in ops.range(0, count):
            drawn[i] = draws_at(i).normal()
        return drawn


def keys_of(seeds: np.ndarray, items: np.ndarray) -> np.ndarray:
    """For each seed and item, the seed under which item 0 has the same draws."""
    return seeds.view(np.uint64)[:, None] + items.astype(np.uint64) * np.uint64(_GAMMA)


def _write_normals(k: Builder) -> None:
    out, (_, seed, count, _) = k.array(0), k.arguments
    for i in k.range(0, count, 2 * LANES):
        draws = Draws(seed, i + k.pack(list(range(LANES))))
        out.store(i, draws.normal(), LANES)
        out.store(i + LANES, draws.normal(), LANES)


def normals(count: int, rng: "np.random.Generator") -> np.ndarray:
    """Standard normal numbers. Many are drawn in lanes, several times as fast as NumPy draws them."""
    if count < 8000:
        return rng.standard_normal(count)
    drawn = np.empty(count + 2 * LANES)
    native.kernel("normals", _write_normals)((drawn,), int(rng.integers(2**63)), count)
    return drawn[:count]
