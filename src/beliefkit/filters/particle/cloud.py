"""The particles that a filter is working on: buffers laid out one component after another, and passes over them."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from beliefkit import memory, threads
from beliefkit.filters.particle import cloud_kernels as kernels
from beliefkit.filters.particle.cloud_kernels import BLOCK, FLAGS, MERGE, SUMMARIZE
from beliefkit.jit.ir.arrays import padded
from beliefkit.jit.ir.builder import LANES
from beliefkit.jit.runtime import parallel
from beliefkit.jit.runtime.native import Kernel
from beliefkit.numerics.spaces import Space

BLOCKS_FOR_A_THREAD = 12
ALONE = sys.maxsize


class Totals(NamedTuple):
    """What a pass found: the log of the sum of the new weights, their effective sample size, the least squared
    distance of a particle from the reading, and a number that is finite only if the moments are."""

    log_total: float
    ess: float
    nearest: float
    check: float


class Cloud:
    """`states` has a row for each component. `logs` less `totals[SHIFT]` are the normalized log weights.

    A pass writes `new_logs`, which `accept` makes current. Each array in `payload` has an entry for each particle,
    which follows it through resampling.
    """

    def __init__(self, space: Space, count: int, room: int = 0) -> None:
        self.space, self.size = space, (size := space.size)
        self.room = max(count, room)
        room = padded(self.room) | 8  # An odd number of cache lines keeps the rows out of each other's way.
        self.states, self.spare = (memory.empty(size * room).reshape(size, room) for _ in range(2))
        self.logs, self.new_logs, self.weights = memory.empty(3 * room).reshape(3, room)
        self.control, self.totals = np.zeros(4, np.uint64), np.zeros(kernels.CULPRITS + LANES * size)
        self.sums = np.zeros((-(-room // BLOCK) + 1, kernels.sums_width(size)))
        self.moments = np.zeros(size + space.dof**2)
        self.payload: dict[str, np.ndarray] = {}
        self.resize(count)

    def resize(self, count: int) -> None:
        self.count, self.blocks, self.control[kernels.COUNT] = count, -(-count // BLOCK), count

    @property
    def points(self) -> np.ndarray:
        """The states as rows, without a copy."""
        return self.states[:, : self.count].T

    @property
    def log_weights(self) -> np.ndarray:
        return self.logs[: self.count] - self.totals[kernels.SHIFT]

    @property
    def culprits(self) -> np.ndarray:
        """After a move that gave NaN: rows, of which one is a state that it was from."""
        return self.totals[kernels.CULPRITS :].reshape(self.size, LANES).T

    def settle(self, log_weights: Any = None) -> None:
        """Take normalized log weights, equal by default, once the states have been written."""
        count, end = self.count, padded(self.count)
        self.logs[:count] = -math.log(count) if log_weights is None else log_weights
        self.totals[kernels.SHIFT] = 0.0
        if end > count:  # Spare lanes hold a real state with no weight.
            self.logs[count:end], self.states[:, count:end] = -np.inf, self.states[:, :1]

    def _over_blocks(
        self, kernel: Kernel, arrays: tuple[Any, ...], code: int, grain: int = BLOCKS_FOR_A_THREAD
    ) -> None:
        if self.blocks < 2 * grain < ALONE:
            kernel(arrays, 0, self.blocks, code)
            return
        for first, end in threads.paced(self.blocks, 20 * grain if 1 < grain < ALONE else 2):
            parallel.share(kernel, arrays, first, end, code, grain)

    def arrays(self, target: np.ndarray, model: tuple[Any, ...] = ()) -> tuple[Any, ...]:
        """What a kernel takes."""
        cloud = self.states, target, self.logs, self.new_logs, self.weights, self.sums, self.moments
        return self.control, self.totals, *cloud, *model

    def sweep(
        self, kernel: Kernel, flags: int, step: int = 0, model: tuple[Any, ...] = (), grain: int = BLOCKS_FOR_A_THREAD
    ) -> Totals:
        """One pass over the cloud, which gives the totals. A proposal writes to `spare`; all else works in place.

        `grain` is the fewest blocks that are worth a thread: 1 for a slow kernel, and `ALONE` for one with callbacks.
        """
        arrays = self.arrays(self.spare if flags & kernels.PROPOSE else self.states, model)
        if self.blocks < 2 * grain and grain != ALONE:
            kernel(arrays, 0, self.blocks, step * FLAGS + flags)
        else:
            self._over_blocks(kernel, arrays, step * FLAGS + (flags & ~MERGE), grain)
            kernel(arrays, 0, 0, flags & MERGE)
        return self._totals()

    def _totals(self) -> Totals:
        return Totals._make(self.totals[: kernels.CHECK + 1].tolist())

    def scores(self) -> np.ndarray:
        """Each particle's log-likelihood, for a reading whose weights are not yet accepted."""
        logs = self.log_weights
        with np.errstate(invalid="ignore"):
            return np.where(logs > -math.inf, self.new_logs[: self.count] - logs, -math.inf)

    def accept(self, log_total: float) -> None:
        self.logs, self.new_logs, self.totals[kernels.SHIFT] = self.new_logs, self.logs, log_total

    def summarize(self, change: Any = None) -> Totals:
        """The totals and moments of the cloud as it is, or with `change` added to its log weights."""
        end = padded(self.count)
        np.subtract(self.logs[:end], self.totals[kernels.SHIFT], out=self.new_logs[:end])
        if change is not None:
            self.new_logs[: self.count] += change
        return self.sweep(kernels.summary_kernel(self.space), SUMMARIZE | MERGE)

    def finish_moments(self) -> None:
        """After a summary of the current weights, leave the mean and then the covariance in `moments`."""
        if self.size > kernels.MOST_MOMENTS or self.totals[kernels.ASTRAY] > kernels.NEGLIGIBLE:
            mean, deviations = self.space.moments(self.points, np.exp(self.log_weights))
            self.moments[:] = np.append(mean, deviations.T @ deviations)

    def take(self, ancestors: np.ndarray) -> None:
        """Replace the cloud by these of its particles, equally weighted."""
        for source, target in zip(self.states, self.spare, strict=True):
            np.take(source, ancestors, out=target[: len(ancestors)], mode="clip")
        self._reborn(ancestors)

    def replace(self, points: np.ndarray, ancestors: np.ndarray) -> None:
        """Replace the cloud by these points, equally weighted, and summarize it."""
        self.spare[:, : len(points)] = points.T
        self._reborn(ancestors)
        self.summarize()

    def sample_of_states(self) -> tuple[np.ndarray, int]:
        """Rows for the components of some particles that include pairs of neighbours, and how many particles."""
        return self.states, self.count

    def copy_of_states(self) -> Any:
        """A row for each component."""
        return self.states[:, : self.count].copy()

    def witness(self, row: np.ndarray) -> None:
        """Write the first particle's gain in log weight, and then its state."""
        row[0] = self.new_logs.item(0) - (self.logs.item(0) - self.totals.item(kernels.SHIFT))
        row[1 : 1 + self.size] = self.states[:, 0]

    def resample_systematically(self, count: int, draw: float) -> np.ndarray:
        """After a summary of the current weights, with `draw` on [0, 1). Gives the ancestors, until the next pass."""
        self.control[kernels.NEW_COUNT], self.totals[kernels.DRAW] = count, draw
        self._over_blocks(kernels.systematic_kernel(self.size), self.arrays(self.spare), 0)
        ancestors = self.new_logs.view(np.int64)[:count]
        self._reborn(ancestors)
        return ancestors

    def _reborn(self, ancestors: np.ndarray) -> None:
        self.states, self.spare = self.spare, self.states
        self.payload = {name: values[ancestors] for name, values in self.payload.items()}
        self.resize(len(ancestors))
        self.settle()

    def copy_of_moments(self) -> tuple[np.ndarray, np.ndarray]:
        flat = self.moments.copy()
        return flat[: self.size], flat[self.size :].reshape(self.space.dof, self.space.dof)
