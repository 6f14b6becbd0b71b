"""The rule for outliers and lost tracks, which every continuous filter shares.

A gate that keeps rejecting means one of two things: the sensor is faulty, or the belief is wrong and has locked out
the truth. The other sensors decide. A component of the state is *held* if a sensor that observes it is still reporting,
fits the belief, and would have noticed an error as large as the rejected readings claim. The belief gives way only
in components that are not held.

The functions take plain numbers and a kernel's symbolic values alike.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.elementary import call
from beliefkit.jit.ir.ops import apply, equal, is_finite, maximum, minimum, negate, where

PATIENCE = 8.0  # Rejections that make a lock-out. A sound sensor behind a 95% gate gives them once in 1e10 readings.
WIDENING = 4.0  # Each rejection from then on multiplies the variance that the sensor observes by this,
MOST_WIDENINGS = 40.0  # up to 1e12 standard deviations in all, which keeps the covariance finite.
_FIRST_INTERVAL = 100.0  # The readings assumed to lie between two of a sensor's own, until that has been measured.
_FITTING = 4.0  # The running mean of a sound sensor's NIS, which is 1 ± 0.5, stays below this.
_NOTICEABLE = 0.25  # An offset of half a standard deviation in each reading is a 4-sigma result after 64 readings.


class Record(NamedTuple):
    """A sensor's recent readings. Times count the readings of all the sensors.

    Attributes:
        rejections: How many its gate has rejected of late. One that passes divides this by 4.
        since: When those rejections began.
        heard: When it last reported, or 0 if it never has.
        interval: The longest recent wait between its readings.
        misfit: The running mean of its NIS for each component, about 1 when it fits.
        gain: The largest recent `Reading.gain`, or 0 if that is unknown.
    """

    rejections: Any
    since: Any
    heard: Any
    interval: Any
    misfit: Any
    gain: Any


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
    rejections = where(rejected, old.rejections + 1.0, apply("floor", old.rejections * 0.25))
    if len(records) == 1:
        return old._replace(rejections=rejections)
    now = reduce(maximum, (record.heard for record in records)) + 1.0
    interval = where(old.heard > 0.0, maximum(now - old.heard, 0.75 * old.interval), _FIRST_INTERVAL)
    # One wild reading must not discredit a sensor, but a lock-out does.
    misfit = minimum(reading.nis / reading.count, where(rejections >= PATIENCE, 1e300, 4.0 * old.misfit + 4.0))
    return Record(
        rejections=rejections,
        since=where(old.rejections > 0.0, old.since, now),
        heard=now,
        interval=interval,
        misfit=old.misfit + 0.25 * (misfit - old.misfit),
        gain=maximum(reading.gain, 0.5 * old.gain),
    )


def _contradicts(witness: Record, accused: Record, reading: Reading) -> Any:
    """Whether another sensor's readings show that the belief is not as wrong as this reading claims."""
    silence = accused.heard - witness.heard
    reporting = (witness.heard > 0.0) & ((witness.heard > accused.since) | (silence <= PATIENCE * witness.interval))
    # The reading claims an error of nis / gain in the belief's own variances, and the witness would show its share.
    expected = where(witness.gain > 0.0, apply("div", reading.nis * witness.gain, reading.gain), math.inf)
    fits = witness.misfit <= _FITTING + 0.25 * minimum(expected, reading.nis / reading.count)
    return reporting & (expected > _NOTICEABLE) & fits


def giving_way(
    ops: Arrays, records: Sequence[Record], sensor: int, reading: Reading, reads: Any, observes: Any
) -> tuple[Any, Any]:
    """For a sensor that is locked out: whether the belief is to blame, and 1 for each component that must give way.

    `reads` and `observes` have a row for each sensor: 1 for each component that its reading depends on at once, and
    through the motion.
    """
    size = reads.shape[1]
    free = ops.vector(observes[sensor], size)
    for other, witness in enumerate(records):
        if other != sensor:
            holds = where(_contradicts(witness, records[sensor], reading), 1.0, 0.0)
            free[:] = free[:] * (1.0 - holds * observes[other])
    overlap = ops.cell(0.0)
    for i in ops.range(0, size):
        overlap.value += free[i] * reads[sensor, i]
    return negate(equal(overlap.value, 0.0)), free
