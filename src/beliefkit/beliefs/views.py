"""The mean and the covariance of a packed belief, as read-only arrays."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from beliefkit.beliefs import packed
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.ir.looped import LoopedArrays
from beliefkit.jit.runtime import entry, native
from beliefkit.numerics.factored import compose

View = Callable[[bytes], np.ndarray]


class Views:
    """Builtins for beliefs of one size, each compiled when it is first used. A filter gives them to its beliefs."""

    def __init__(self, size: int, dof: int) -> None:
        self.size, self.dof = size, dof

    @cached_property
    def mean(self) -> View:
        return entry.viewer((self.size,), packed.HEADER)

    @cached_property
    def cov(self) -> View:
        """It is computed just as in a run."""

        def write(k: Builder) -> None:
            ops = LoopedArrays(k) if self.size > packed.LARGEST_UNROLLED else Arrays(k)
            factor = packed.load_factor(ops, k.memory(k.arguments[1]).at(packed.HEADER + self.size), self.dof)
            ops.save(compose(ops, factor), k.memory(k.arguments[3]))

        return entry.viewer((self.dof, self.dof), kernel=native.kernel(("covariance", self.size, self.dof), write))


views_for = lru_cache(maxsize=32)(Views)


class _AnySize(Views):
    """They first find the belief's size."""

    def __init__(self) -> None:
        self.mean = lambda data: np.frombuffer(data, float, packed.Layout.of(data).size, 8 * packed.HEADER)
        self.cov = lambda data: views_for((layout := packed.Layout.of(data)).size, layout.dof).cov(data)


ANY_SIZE = _AnySize()
