"""A cloud on an NVIDIA GPU, through CuPy.

Moving, weighing, summing and systematic resampling happen on the card. Anything else asks for the host's arrays,
which brings the cloud back, and is then done by the same code as without a card.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.filters.particle import cloud_kernels as layout
from beliefkit.filters.particle.cloud import BLOCKS_FOR_A_THREAD, Cloud, Totals
from beliefkit.filters.particle.kernels import ParticleKernels
from beliefkit.jit.backends.cuda import GROUP, OPTIONS, emit_cuda
from beliefkit.jit.ir import ops
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Array, Builder, Variable
from beliefkit.jit.ir.graph import FLOAT, INT, Scalar, Value
from beliefkit.jit.ir.random import Draws
from beliefkit.jit.runtime.native import Kernel
from beliefkit.models.compiled.launcher import Reader

_HOST_ARRAYS = ("states", "spare", "logs", "new_logs", "weights")
_MOST_GROUPS = 512  # CUDA blocks in a launch. In a larger cloud each thread takes several particles.


def cupy() -> Any:
    try:
        import cupy
    except ImportError:
        advice = 'pip install "cupy-cuda13x[ctk]", or 12x for an older driver'
        raise ModelError(f'device: "cuda" needs an NVIDIA GPU and CuPy: {advice}') from None
    return cupy


class _Builder(Builder):
    """Argument 0 is a table of the model's arrays: the address, two lengths and two strides of each."""

    on_host = False

    def array(self, position: int, kind: str = FLOAT) -> Array:
        row = self.memory(self.arguments[0], INT).at(5 * position)
        return Array(self, row[0], row.at(1), row.at(3), kind)

    def items(self, count: Value) -> Iterator[Value]:
        """A grid-stride loop."""
        place = Variable(self, self.statement("thread", kind=INT))
        with self.repeat_while(lambda: place.value < count):
            yield place.value
            place.value += self.statement("threads", kind=INT)


@lru_cache(maxsize=32)
def _compiled(source: str) -> Any:
    return cupy().RawKernel(source, "kernel", OPTIONS)


def _write_pass(kernels: ParticleKernels) -> Builder:
    """Move and weigh as the flags say. Each group of threads then writes the sums of a block, for the host to merge."""
    k, space = _Builder(10), kernels.launcher.space
    _, count, step, flags, seed, shift, *addresses = k.arguments
    states, logs, new_logs, sums = map(k.memory, addresses)
    arrays, size = Arrays(k), space.size
    reader = Reader(kernels.launcher, 0, arrays)
    context, which = reader.context(step), reader.which(step)
    sample = kernels.motion and kernels.motion.sampler(context)
    weighers = {
        index: kernels.weigher(context, sensor, reader.observation(step)) for index, sensor in kernels.sensors.items()
    }

    def state(i: Value) -> list[Value]:
        return [states[j * count + i] for j in range(size)]

    def over_group(op: str, value: Scalar) -> Value:
        return k.statement(f"group_{op}", value, kind=FLOAT)

    nearest, top, place = Variable(k, math.inf), Variable(k, -1e308), Variable(k, 0)
    for i in k.items(count):
        x, log = arrays.slot(arrays.array(state(i))), Variable(k, logs[i] - ops.apply("from_bits", shift))
        if sample:
            with k.when((flags & layout.MOVE) > 0):
                x.set(sample(x.get(), Draws(seed, i)))
                for j, entry in enumerate(x.get()):
                    states[j * count + i] = entry
        for index, weigh in weighers.items():
            with k.when(((flags & layout.WEIGH) > 0) & ops.equal(which, index) & (log.value > -math.inf)):
                _, change, distance = weigh(x.get(), Draws(seed, i))
                log.value, nearest.value = log.value + change, ops.minimum(distance, nearest.value)
        new_logs[i] = log.value
        place.value, top.value = ops.where(log.value > top.value, i, place.value), ops.maximum(log.value, top.value)

    best = over_group("max", top.value)
    heaviest = over_group("max", ops.where(ops.equal(top.value, best), ops.apply("float", place.value), 0.0))
    centre = state(ops.apply("int", heaviest))
    totals = [Variable(k, 0.0) for _ in range(3 + size + len(layout.pairs(size)))]
    for i in k.items(count):
        layout.add_moments(k, totals, ops.apply("exp", new_logs[i] - best), state(i), centre, space)
    own = sums.at(k.statement("group", kind=INT) * layout.sums_width(size))
    own[layout.NEAREST] = -over_group("max", -nearest.value)
    layout.save_sums(own, best, centre, [over_group("sum", total.value) for total in totals])
    return k


class DeviceCloud(Cloud):
    """While the cloud is on the card, the host's arrays are put away, and asking for one brings it back."""

    def attach(self, model: Any) -> "DeviceCloud":
        cp = cupy()
        if not model.passes.is_plain or self.size > layout.MOST_MOMENTS or self.space.rotations:
            limit = f"at most {layout.MOST_MOMENTS} components, functions that compile, and no ODE or rotation"
            raise ModelError(f'device: "cuda" needs a model with {limit}')
        self._kernel = _compiled(emit_cuda(_write_pass(model.passes.kernels)))
        constants, self._tables = model.launcher.constants.relocated(cp.asarray)
        self._held = [cp.asarray(array) for array in (constants, *model.passes.arrays[1:])]
        rows = [(held.data.ptr, *(*held.shape, 0)[:2], *(*held.strides, 0)[:2]) for held in self._held]
        self._table, self._merge = cp.asarray(rows, np.int64), layout.summary_kernel(self.space)
        groups = min(_MOST_GROUPS, math.ceil(len(self.logs) / GROUP))  # By its room, since a cloud may grow.
        self._sums = cp.zeros((groups + 1, layout.sums_width(self.size)))
        self._blocks = np.array([groups * layout.BLOCK])
        return self

    def __getattr__(self, name: str) -> Any:
        if name not in _HOST_ARRAYS or "_host" not in vars(self):
            raise AttributeError(name)
        vars(self).update(vars(self).pop("_host"))
        states, logs, new_logs = (array.get() for array in vars(self).pop("_card"))
        self.points[:], shift = states.T, self.totals[layout.SHIFT]
        self.settle(logs)
        self.totals[layout.SHIFT], self.new_logs[:] = shift, -math.inf
        self.new_logs[: self.count] = new_logs
        return getattr(self, name)

    def _on_card(self) -> list[Any]:
        """The states, the logs and the new logs."""
        if "_host" not in vars(self):
            cp, count = cupy(), self.count
            self._card = [cp.asarray(array[..., :count]) for array in (self.states, self.logs, self.new_logs)]
            self._host = {name: vars(self).pop(name) for name in _HOST_ARRAYS}
        return self._card

    def sweep(
        self, kernel: Kernel, flags: int, step: int = 0, model: tuple[Any, ...] = (), grain: int = BLOCKS_FOR_A_THREAD
    ) -> Totals:
        if flags & layout.PROPOSE or not flags & layout.MERGE or not model:
            return super().sweep(kernel, flags, step, model, grain)
        return self._pass(flags, step)

    def _pass(self, flags: int, step: int) -> Totals:
        numbers = self.count, step, flags, self.control[layout.SEED], self.totals.view(np.uint64)[layout.SHIFT]
        arguments = self._table, *map(np.uint64, numbers), *self._on_card(), self._sums
        self._kernel((len(self._sums) - 1,), (GROUP,), arguments)
        self._merge((self._blocks, self.totals, *[self.totals] * 5, self._sums.get(), self.moments), 0, 0, layout.MERGE)
        return self._totals()

    def accept(self, log_total: float) -> None:
        if "_host" in vars(self):
            self._card[1], self._card[2], self.totals[layout.SHIFT] = self._card[2], self._card[1], log_total
        else:
            super().accept(log_total)

    def summarize(self, change: Any = None) -> Totals:
        return self._pass(0, 0) if change is None and "_host" in vars(self) else super().summarize(change)

    def sample_of_states(self) -> tuple[np.ndarray, int]:
        pairs, stride = min(self.count // 2, 1024), max(2, self.count // 1024)
        places = (np.arange(pairs)[:, None] * stride + np.arange(2)).ravel()
        return cupy().take(self._on_card()[0], cupy().asarray(places), axis=1).get(), len(places)

    def copy_of_states(self) -> Any:
        return self._card[0].copy() if "_host" in vars(self) else super().copy_of_states()

    @property
    def culprits(self) -> np.ndarray:
        """The card does not note them, but a particle that has not failed may still show the cause."""
        return self.points[np.isfinite(self.points).all(axis=1).argsort()[-1:]]

    def witness(self, row: np.ndarray) -> None:
        """It is not worth bringing the cloud back for."""

    def resample_systematically(self, count: int, draw: float) -> np.ndarray:
        cp, (states, logs, _) = cupy(), self._on_card()
        edges = cp.cumsum(cp.exp(logs - self.totals[layout.SHIFT]))
        points = cp.arange(draw, count + draw - 0.5) * (edges[-1] / count)
        ancestors = cp.minimum(cp.searchsorted(edges, points, "right"), cp.searchsorted(edges, edges[-1:]))
        self._card = [cp.take(states, ancestors, axis=1), cp.full(count, -math.log(count)), cp.empty(count)]
        self.totals[layout.SHIFT] = 0.0
        self.resize(count)
        self.payload = {name: values[ancestors.get()] for name, values in self.payload.items()}
        return ancestors
