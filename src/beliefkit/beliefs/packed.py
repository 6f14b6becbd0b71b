"""Gaussian beliefs as the bytes that kernels read and write, so that a step copies and checks nothing.

The doubles are: a header; for each mode its mean and its factor, as a matrix with the weights on the diagonal; the
modes' log weights, if there are several; where each rotation starts; a record for each sensor, if the belief has been
through a gate; and the step's diagnostics, if it came from a correction.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.step import Step
from beliefkit.errors import ModelError
from beliefkit.numerics.factored import Factor

SIZE, MODES, SENSORS, ROTATIONS, HEADER = range(5)
RECORD = 8  # The numbers that a gate remembers of each sensor. The first is its count of rejections.
_STORED_HEADER = 4  # In a file: the size, the modes, a count of rejections, and the sensor that made them.
REPORT = ("log_likelihood", "nis", "verdict", "innovation", "innovation_std", "gain")
LARGEST_UNROLLED = 6
LARGE = 200  # From this size on, the cube of it outweighs some Python in each step.
# The verdict on a reading. Both of the last two mark the track as lost: behind a gate, and without one.
ACCEPTED, REJECTED, LOCKED_OUT, INEXPLICABLE = 0.0, 1.0, 2.0, -2.0


class Layout(NamedTuple):
    size: int
    modes: int = 1
    sensors: int = 0
    rotations: tuple[int, ...] = ()

    @classmethod
    def of(cls, packed: bytes) -> "Layout":
        layout = _layout(packed[: 8 * HEADER])
        if not layout.rotations:
            return layout
        starts = memoryview(packed).cast("d")[layout.starts : layout.records]
        return layout._replace(rotations=tuple(map(int, starts)))

    @property
    def dof(self) -> int:
        return self.size - len(self.rotations)

    @property
    def header(self) -> tuple[int, ...]:
        return self.size, self.modes, self.sensors, len(self.rotations)

    def pack(self, estimates: list[Any], rest: bytes = b"") -> bytes:
        """From arrays that hold the modes and their log weights, and what follows the rotations."""
        arrays = (np.ascontiguousarray(part, float).data for part in (self.header, *estimates, self.rotations))
        return b"".join([*arrays, rest])

    def mode(self, index: int) -> int:
        """Where a mode starts. The log weights start where one more mode would."""
        return HEADER + index * (self.size + self.dof**2)

    @property
    def starts(self) -> int:
        """Where the rotations are listed."""
        return self.mode(self.modes) + (self.modes if self.modes > 1 else 0)

    @property
    def records(self) -> int:
        """Where the sensors' records start."""
        return self.starts + len(self.rotations)

    @property
    def state(self) -> int:
        """The number of doubles before the diagnostics."""
        return self.records + self.sensors * RECORD

    def outside(self, coupled: Any) -> np.ndarray:
        """The places of the first factor's entries for the pairs of components that are not `coupled`."""
        return HEADER + self.size + np.flatnonzero(np.triu(~np.broadcast_to(coupled, (self.dof, self.dof))))

    def report(self, readings: int) -> dict[str, tuple[int, ...]]:
        """The diagnostics in order, with their shapes."""
        return dict(zip(REPORT, [(), (), (), (readings,), (readings,), (readings, self.dof)], strict=True))


@lru_cache(maxsize=256)
def _layout(header: bytes) -> Layout:
    """With 0 for where each rotation starts."""
    size, modes, sensors, rotations = map(int, memoryview(header).cast("d"))
    return Layout(size, modes, sensors, (0,) * rotations)


def load_factor(ops: Any, memory: Any, n: int) -> Factor:
    """In a kernel: the factor that is packed at `memory`."""
    rows, weights = ops.load(memory, (n, n)), ops.empty(n)
    for j in ops.range(0, n):
        weights[j], rows[j, j] = rows[j, j], 1.0
    return Factor(ops.triangular(rows), weights)


def as_step(log_likelihood: Any, nis: Any, verdict: Any, innovation: Any, innovation_std: Any, gain: Any) -> Step:
    """The public form of the diagnostics in `Layout.report`, for one step or many."""
    vectors = {"innovation": innovation, "innovation_std": innovation_std, "gain": gain.swapaxes(-1, -2)}
    rejected, lost = verdict > ACCEPTED, abs(verdict) == LOCKED_OUT
    return Step(log_likelihood=log_likelihood, nis=nis, **vectors, rejected=rejected, lost=lost)


def step_of(packed: bytes) -> Step | None:
    layout = Layout.of(packed)
    rest = np.frombuffer(packed, float, -1, 8 * layout.state)
    if not rest.size:
        return None
    m, (log_likelihood, nis, verdict) = (rest.size - 3) // (layout.dof + 2), rest[:3].tolist()
    vectors = rest[3 : 3 + m], rest[3 + m : 3 + 2 * m], rest[3 + 2 * m :].reshape(m, layout.dof)
    return as_step(log_likelihood, nis, verdict, *vectors)


def with_records(packed: bytes, sensors: int) -> bytes:
    """The same belief with a record for just this many sensors. New records are blank."""
    layout = Layout.of(packed)
    if layout.sensors == sensors:
        return packed
    data, kept = np.zeros(layout._replace(sensors=sensors).state), layout._replace(sensors=min(sensors, layout.sensors))
    data[: kept.state] = np.frombuffer(packed, count=kept.state)
    data[SENSORS] = sensors
    return data.tobytes() + packed[8 * layout.state :]


def inheriting(packed: bytes, earlier: bytes) -> bytes:
    """The belief with the records of an earlier one, if it has none of its own."""
    layout, old = Layout.of(packed), Layout.of(earlier)
    if layout.sensors or not old.sensors:
        return packed
    data, place = with_records(packed, old.sensors), 8 * layout.records
    return data[:place] + earlier[8 * old.records : 8 * old.state] + packed[place:]


def to_arrays(packed: bytes) -> dict[str, np.ndarray]:
    """What a file holds of a belief."""
    layout, data = Layout.of(packed), np.frombuffer(packed)
    stored = np.concatenate([[layout.size, layout.modes, 0, 0], data[HEADER : layout.starts], data[layout.state :]])
    arrays = {"packed": stored, "records": data[layout.records : layout.state].reshape(-1, RECORD)}
    return arrays | ({"rotations": np.array(layout.rotations, np.int64)} if layout.rotations else {})


def from_arrays(arrays: Mapping[str, np.ndarray], mixture: bool) -> bytes:
    """The inverse of `to_arrays`, if they are a valid belief."""
    invalid, data = ModelError("packed: is not a Gaussian belief"), checks.floats("packed", arrays["packed"])
    if data.ndim != 1 or len(data) <= _STORED_HEADER:
        raise invalid
    header, body = data[:_STORED_HEADER], data[_STORED_HEADER:]
    if not ((header >= (1, 1, 0, 0)) & (header < (2**31, 2**31, 2**53, 2**16)) & (header == np.floor(header))).all():
        raise invalid
    size, modes, rejections, sensor = map(int, header)
    records = np.zeros((sensor + 1 if rejections else 0, RECORD))
    records[-1:, 0] = rejections
    records = checks.floats("records", arrays.get("records", records))
    space = checks.space(size, rotations=arrays.get("rotations"))
    layout = Layout(size, modes, len(np.atleast_1d(records)), space.rotations)
    belief, report = np.split(body, [layout.starts - HEADER])
    if len(belief) < layout.starts - HEADER or records.shape[1:] != (RECORD,) or (modes > 1 and not mixture):
        raise invalid
    if len(report) and (len(report) < 3 or (len(report) - 3) % (layout.dof + 2)):
        raise invalid
    estimates, logs = np.split(belief, [layout.mode(modes) - HEADER])
    means, factors = np.split(estimates.reshape(modes, -1), [size], axis=1)
    weights = factors[:, :: layout.dof + 1]
    total = np.exp(np.minimum(logs, 1)).sum() if modes > 1 else 1
    if not (np.isfinite(estimates).all() and weights.min() >= 0 and abs(total - 1) < 1e-9):
        raise invalid
    if not np.allclose(checks.points("packed", means, space), means):
        raise invalid
    return layout.pack([belief], np.append(records, report).tobytes())
