"""Gaussian beliefs as the bytes that kernels read and write, so that a step copies and checks nothing.

The doubles are: a header; for each mode its mean and its factor, as a matrix with the weights on the diagonal; the
modes' log weights, if there are several; and the step's diagnostics, if the belief came from a correction.
"""

from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.step import Step
from beliefkit.errors import ModelError
from beliefkit.numerics.factored import Factor

# The header. DOUBT counts a gate's recent rejections, and DOUBTER is the sensor that made the last.
SIZE, MODES, DOUBT, DOUBTER, HEADER = range(5)
LARGEST_UNROLLED = 6
ACCEPTED, REJECTED, LOST = 0.0, 1.0, 2.0


class Layout(NamedTuple):
    size: int
    modes: int = 1

    @classmethod
    def of(cls, packed: bytes) -> "Layout":
        size, modes = memoryview(packed).cast("d")[:2]
        return cls(int(size), int(modes))

    def mode(self, index: int) -> int:
        """Where a mode starts. The log weights start where one more mode would."""
        return HEADER + index * self.size * (self.size + 1)

    @property
    def state(self) -> int:
        """The number of doubles before the diagnostics."""
        return self.mode(self.modes) + (self.modes if self.modes > 1 else 0)

    def report(self, readings: int) -> dict[str, tuple[int, ...]]:
        """The diagnostics in order, with their shapes."""
        vectors = {"innovation": (readings,), "innovation_std": (readings,), "gain": (readings, self.size)}
        return {"log_likelihood": (), "nis": (), "verdict": (), **vectors}


def load_factor(ops: Any, memory: Any, n: int) -> Factor:
    """In a kernel: the factor that is packed at `memory`."""
    rows, weights = ops.load(memory, (n, n)), ops.empty(n)
    for j in ops.range(0, n):
        weights[j], rows[j, j] = rows[j, j], 1.0
    return Factor(ops.triangular(rows), weights)


def as_step(log_likelihood: Any, nis: Any, verdict: Any, innovation: Any, innovation_std: Any, gain: Any) -> Step:
    """The public form of the diagnostics in `Layout.report`, for one step or many."""
    vectors = {"innovation": innovation, "innovation_std": innovation_std, "gain": gain.swapaxes(-1, -2)}
    return Step(log_likelihood=log_likelihood, nis=nis, **vectors, rejected=verdict > ACCEPTED, lost=verdict == LOST)


def step_of(packed: bytes) -> Step | None:
    layout = Layout.of(packed)
    rest = np.frombuffer(packed, float, -1, 8 * layout.state)
    if not rest.size:
        return None
    m, (log_likelihood, nis, verdict) = (rest.size - 3) // (layout.size + 2), rest[:3].tolist()
    vectors = rest[3 : 3 + m], rest[3 + m : 3 + 2 * m], rest[3 + 2 * m :].reshape(m, layout.size)
    return as_step(log_likelihood, nis, verdict, *vectors)


def checked(array: np.ndarray, mixture: bool) -> bytes:
    """Stored doubles, if they are a valid belief."""
    data = checks.floats("packed", array)
    header = data[:HEADER] if data.ndim == 1 and len(data) > HEADER else np.zeros(HEADER)
    if np.isfinite(header).all() and (header == header // 1).all() and min(header[:DOUBT]) >= 1:
        layout = Layout.of(data.tobytes())
        extra = len(data) - layout.state
        fits = extra == 0 or (extra >= 3 and (extra - 3) % (layout.size + 2) == 0)
        if fits and (mixture or layout.modes == 1):
            modes = data[HEADER : layout.mode(layout.modes)].reshape(layout.modes, -1, layout.size)
            weights = np.exp(np.minimum(data[layout.mode(layout.modes) : layout.state], 1))
            total = weights.sum() if weights.size else 1
            if np.isfinite(modes).all() and modes[:, 1:].diagonal(0, 1, 2).min() >= 0 and abs(total - 1) < 1e-9:
                return data.tobytes()
    raise ModelError("packed: is not a Gaussian belief")
