"""Random numbers inside kernels.

The generator is SplitMix64 (Steele, Lea and Flood, 2014) used by counter: a draw depends on a seed and its own
position alone, so neither threads nor lanes can change it.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from beliefkit.jit.ir.builder import LANES, Builder
from beliefkit.jit.ir.elementary import log_of_normal, sin_and_cos
from beliefkit.jit.ir.graph import Scalar, Value
from beliefkit.jit.ir.ops import apply, sqrt
from beliefkit.jit.runtime import native

_GAMMA = 0x9E3779B97F4A7C15
_ITEM_BITS = 40  # The counter holds the item in its low bits, and the number of the draw above them.


class Draws:
    """The random numbers of one item, such as a particle, under one seed. Both may be lanes."""

    def __init__(self, seed: Value, item: Scalar) -> None:
        self._start = seed + item * _GAMMA
        self._count = 0
        self._spare: Value | None = None

    def _bits(self) -> Value:
        self._count += 1
        z = self._start + (self._count << _ITEM_BITS) * _GAMMA % 2**64
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
        z = (z ^ (z >> 27)) * 0x94D049BB133111EB
        return z ^ (z >> 31)

    def family(self) -> Callable[[Value], "Draws"]:
        """What gives independent draws for each turn of a loop at run time, by its index."""
        return partial(Draws, self._bits())

    @staticmethod
    def _between_one_and_two(bits: Value) -> Value:
        return apply("from_bits", (bits >> 12) | 0x3FF0000000000000)

    def uniform(self) -> Value:
        """Strictly between 0 and 1."""
        return self._between_one_and_two(self._bits()) - (1.0 - 2.0**-53)

    def normal(self) -> Value:
        """Standard normal, by the Box-Muller transform."""
        if self._spare is not None:
            value, self._spare = self._spare, None
            return value
        radius, bits = sqrt(-2.0 * log_of_normal(self.uniform())), self._bits()
        sine, cosine = sin_and_cos(bits, (self._between_one_and_two(bits) - 1.5) * (math.pi / 2))
        self._spare = radius * sine
        return radius * cosine


def _write_normals(k: Builder) -> None:
    out, (_, seed, count, _) = k.array(0), k.arguments
    for i in k.range(0, count, 2 * LANES):
        draws = Draws(seed, i + k.pack(list(range(LANES))))
        out.store(i, draws.normal(), LANES)
        out.store(i + LANES, draws.normal(), LANES)


def normals(count: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normal numbers. Many are drawn in lanes, several times as fast as NumPy draws them."""
    if count < 8000:
        return rng.standard_normal(count)
    drawn = np.empty(count + 2 * LANES)
    native.kernel("normals", _write_normals)((drawn,), int(rng.integers(2**63)), count)
    return drawn[:count]
