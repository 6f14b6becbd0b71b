"""Gaussian beliefs as the bytes that kernels read and write, so that a step copies and checks nothing.

The doubles are: a header; for each mode its mean and its factor, as a matrix with the weights on the diagonal; the
modes' log weights, if there are several; and the step's diagnostics, if the belief came from a correction.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.step import Step
from beliefkit.errors import ModelError

# The header. DOUBT counts a gate's recent rejections, and DOUBTER is the sensor that made the last.
SIZE, MODES, DOUBT, DOUBTER, HEADER = range(5)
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


def as_step(report: Mapping[str, np.ndarray]) -> Step:
    """The public form of diagnostics that are laid out as `Layout.report` says, for one step or many."""
    fields = {name: array for name, array in report.items() if name != "verdict"}
    fields |= {"gain": report["gain"].swapaxes(-1, -2), "rejected": report["verdict"] > ACCEPTED}
    fields["lost"] = report["verdict"] == LOST
    return Step(**{name: array if array.ndim else array.item() for name, array in fields.items()})


def step_of(packed: bytes) -> Step | None:
    layout = Layout.of(packed)
    rest = np.frombuffer(packed)[layout.state :]
    if not rest.size:
        return None
    m = (rest.size - 3) // (layout.size + 2)
    parts = (
        rest[0],
        rest[1],
        rest[2],
        rest[3 : 3 + m],
        rest[3 + m : 3 + 2 * m],
        rest[3 + 2 * m :].reshape(m, layout.size),
    )
    return as_step(dict(zip(layout.report(m), parts, strict=True)))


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
