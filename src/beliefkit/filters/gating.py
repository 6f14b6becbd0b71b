"""The rule for outliers and lost tracks, which every continuous filter shares.

A gate that keeps rejecting means one of two things: the sensor is faulty, or the belief is wrong and has locked out
the truth. The other sensors decide. A component of the state is *held* if a sensor that observes it is still reporting,
fits the belief, and would have noticed an error as large as the rejected readings claim. The belief gives way only
in components that are not held. Sensors that give fewer numbers than they read, such as one range for a position,
hold those components only while they are not outnumbered.

The functions take plain numbers and a kernel's symbolic values alike.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.ops import apply, call, is_finite, maximum, minimum, where
from beliefkit.models.compiled.bound import gate_limit
from beliefkit.models.compiled.observability import Observability, Tables

if TYPE_CHECKING:
    from beliefkit.models.compiled.batches import CompiledModel

PATIENCE = 8.0  # Rejections that make a lock-out. A sound sensor behind a 95% gate gives them once in 1e10 readings.
_WIDENING = 4.0  # Each rejection from then on multiplies the variance that the sensor observes by this,
_MOST_WIDENINGS = 40.0  # up to 1e12 standard deviations in all, which keeps the covariance finite.
_OUTVOTING = 64.0  # The factor when an outvoted sensor narrows the belief again between rejections.
# A belief can also be wrong yet fit some of a sensor's readings, such as those of one landmark in three. A cumulative
# sum catches that: it drifts up once over 5 in 9 are rejected, and 40% of clutter takes it this high once in 1e4 tries.
_PASS_CREDIT, _MOST_EXCESS = 1.25, 16.0
_FIRST_INTERVAL = 100.0  # The readings assumed to lie between two of a sensor's own, until that has been measured.
_FITTING = 4.0  # The running mean of a sound sensor's NIS, which is 1 ± 0.5, stays below this.
_NOTICEABLE = 0.25  # An offset of half a standard deviation in each reading is a 4-sigma result after 64 readings.


class Record(NamedTuple):
    """A sensor's recent readings. Times count the readings of all the sensors.

    Attributes:
        rejections: How many its gate has rejected of late. One that passes divides this by 4.
        excess: The cumulative sum of 1 for each rejection, less `_PASS_CREDIT` for each that passes.
        since: When those rejections began.
        heard: When it last reported, or 0 if it never has.
        interval: The longest recent wait between its readings.
        misfit: The running mean of its NIS for each component, about 1 when it fits.
        gain: The largest recent `Reading.gain`, or 0 if that is unknown.
        components: The most components that its recent readings had.
    """

    rejections: Any
    excess: Any
    since: Any
    heard: Any
    interval: Any
    misfit: Any
    gain: Any
    components: Any


class Reading(NamedTuple):
    """One reading against the prediction: its NIS, how many components it has, and its `gain`: the share of the
    innovation's variance that is the belief's, H P H' / S, in the innovation's direction."""

    nis: Any
    count: Any
    gain: Any


def far(components: int) -> float:
    """The NIS past which a reading is inexplicable. Chance reaches it less than once in 1e10 steps."""
    return 40.0 + 3.0 * components


def rejected_log_likelihood(log_likelihood: Any, nis: Any, limit: Any, count: Any) -> Any:
    """The score of a rejected reading: the normal density up to the gate's edge, and a Cauchy tail from there."""
    beyond = 0.5 * (nis - limit) - 0.5 * (count + 1.0) * call("log", nis / limit)
    return where(is_finite(nis), log_likelihood + beyond, -0.5 * limit)


def recorded(records: Sequence[Record], sensor: int, rejected: Any, reading: Reading) -> Record:
    """A sensor's record after one more reading."""
    old = records[sensor]
    excess = minimum(maximum(old.excess + where(rejected, 1.0, -_PASS_CREDIT), 0.0), _MOST_EXCESS + 4.0)
    one_more = maximum(old.rejections + 1.0, where(excess >= _MOST_EXCESS, PATIENCE, 0.0))
    rejections = where(rejected, one_more, apply("floor", old.rejections * 0.25))
    if len(records) == 1:
        return old._replace(rejections=rejections, excess=excess)
    now = reduce(maximum, (record.heard for record in records)) + 1.0
    interval = where(old.heard > 0.0, maximum(now - old.heard, 0.75 * old.interval), _FIRST_INTERVAL)
    # One wild reading must not discredit a sensor, but a lock-out does.
    misfit = minimum(reading.nis / reading.count, where(rejections >= PATIENCE, 1e300, 4.0 * old.misfit + 4.0))
    return Record(
        rejections=rejections,
        excess=excess,
        since=where(old.rejections > 0.0, old.since, now),
        heard=now,
        interval=interval,
        misfit=old.misfit + 0.25 * (misfit - old.misfit),
        gain=maximum(reading.gain, 0.5 * old.gain),
        components=maximum(reading.count, old.components - 1 / PATIENCE),
    )


def _contradicts(witness: Record, accused: Record, reading: Reading) -> Any:
    """Whether another sensor's readings show that the belief is not as wrong as this reading claims."""
    silence = accused.heard - witness.heard
    reporting = (witness.heard > 0.0) & ((witness.heard > accused.since) | (silence <= PATIENCE * witness.interval))
    # The reading claims an error of nis / gain in the belief's own variances, and the witness would show its share.
    expected = where(witness.gain > 0.0, apply("div", reading.nis * witness.gain, reading.gain), math.inf)
    fits = witness.misfit <= _FITTING + 0.25 * minimum(expected, reading.nis / reading.count)
    return reporting & (expected > _NOTICEABLE) & fits


def lock_out(
    ops: Arrays, records: Sequence[Record], sensor: int, reading: Reading, tables: Tables
) -> tuple[Any, Any, Any]:
    """For a sensor that is locked out: whether the belief is to blame, what to multiply its variance by, and 1 for
    each component that gives way."""
    reads, observes, fixed = tables
    size, accusing, holding = reads.shape[1], reading.count, 0.0
    free, loose = ops.vector(observes[sensor], size), ops.vector(0.0 * observes[sensor], size)
    unheld = ops.vector(1.0 + loose[:], size)
    for other, witness in enumerate(records):
        if other != sensor:
            holds = where(_contradicts(witness, records[sensor], reading), 1.0, 0.0)
            unheld[:] = unheld[:] * (1.0 - holds * (observes[other] - fixed[other]))
            loose[:] = ops.each(maximum, loose[:], holds * fixed[other])
            holding += holds * apply("ceil", witness.components)
            accusing += (1.0 - holds) * where(witness.rejections >= PATIENCE, witness.components, 0.0)
    unknowns, shared, overlap = ops.cell(0.0), ops.cell(0.0), ops.cell(0.0)
    for i in ops.range(0, size):
        unknowns.value += loose[i]
        shared.value += loose[i] * free[i]
    outvoted = (shared.value > 0.0) & (holding < unknowns.value) & ((holding < accusing) | (holding <= 1.0))
    # An outvoted sensor ties its components together, so they give way together.
    free[:] = (free[:] * (1.0 - loose[:]) + where(outvoted, 1.0, 0.0) * loose[:]) * unheld[:]
    for i in ops.range(0, size):
        overlap.value += free[i] * reads[sensor, i]
    lost = overlap.value > 0.0
    widens = lost & (records[sensor].rejections < PATIENCE + _MOST_WIDENINGS)
    return lost, where(widens, where(outvoted, _OUTVOTING, _WIDENING), 1.0), free


@dataclass(frozen=True)
class Gate:
    """The rule for outliers and lost tracks, for a filter of one's own. Keep it with the belief.

    `records` has a row for each sensor, and is all that must be saved.
    """

    records: Sequence[Sequence[float]] = ()

    def _keeps_rejecting(self, sensor: int) -> bool:
        """Whether its patience with this sensor has run out."""
        return sensor < len(self.records) and Record(*self.records[sensor]).rejections >= PATIENCE

    def after(
        self, sensor: int, rejected: bool, reading: Reading, observability: Observability
    ) -> tuple["Gate", bool, np.ndarray | None]:
        """One reading on: the gate, whether it has locked out the truth, and what to multiply each component's
        deviations by, or None."""
        blank, count = [0.0] * len(Record._fields), len(observability.tables.reads)
        records = [Record(*record) for record in [*self.records, *[blank] * count][:count]]
        records[sensor] = own = recorded(records, sensor, rejected, reading)
        if not rejected or own.rejections < PATIENCE:
            return Gate(records), False, None
        lost, widening, free = lock_out(Arrays(), records, sensor, reading, observability.tables)
        records[sensor] = own if lost else own._replace(rejections=PATIENCE)
        return Gate(records), bool(lost), np.sqrt(widening) ** free if widening > 1 else None

    def judge(
        self,
        model: "CompiledModel",
        size: int,
        sensor: Any,
        nis: float,
        count: int,
        gain: float,
        log_likelihood: float,
        passed: bool = False,
    ) -> tuple["Gate", dict[str, Any], np.ndarray]:
        """Judge a reading of `count` components from the sensor of this name, for a state of `size` components.

        `gain` is the share H P H' / S of the innovation's variance that is the belief's. `passed` says that the
        filter has screened the components itself. Gives the next gate; the step's `log_likelihood`, `nis`, `rejected`
        and `lost`; and what to multiply each component's deviations by.
        """
        part, scale = model.model.sensor_named(sensor), np.ones(model.space(size).dof)
        limit = math.inf if part.gate is None or passed else float(gate_limit(part.gate, count))
        gate, rejected, lost = self, nis > limit, limit >= nis > far(count)
        if model.model.is_gated:
            index = 0 if sensor is None else list(model.model.sensors).index(sensor)
            gate, locked, wider = self.after(index, rejected, Reading(nis, count, gain), model._observability[size])
            lost, scale = lost or locked, scale if wider is None else wider
        if rejected:
            log_likelihood = rejected_log_likelihood(log_likelihood, nis, limit, count)
        return gate, {"log_likelihood": log_likelihood, "nis": nis, "rejected": rejected, "lost": lost}, scale
