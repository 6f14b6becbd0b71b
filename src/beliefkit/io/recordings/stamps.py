"""The time of each message: when it says that it was measured, or else when the recorder received it."""

import warnings
from collections.abc import Mapping

import numpy as np
import polars as pl

from beliefkit.io.recordings.recording import RECEIVED

_MOST_LATENCY = 2 * 10**9  # In nanoseconds. Stamps that disagree by more are not of one clock.
_MOST_PACE = 2  # Stamps that run more than this many times as fast as the receipts do not keep pace with them.


def _whole(field: str) -> pl.Expr:
    return pl.col(field).cast(pl.Int64, strict=False)


# When a message says that it was measured, in nanoseconds: by ROS's header, or in PX4's or Foxglove's way.
STAMP = pl.coalesce(
    _whole("header.stamp.sec") * 10**9 + _whole("header.stamp.nanosec"),
    _whole("timestamp_sample") * 1000,
    _whole("timestamp.seconds") * 10**9 + _whole("timestamp.nanos"),
    _whole("timestamp.sec") * 10**9 + _whole("timestamp.nsec"),
).replace(0, None)


def message_times(path: str, frames: Mapping[str, pl.DataFrame], received: bool) -> dict[str, np.ndarray]:
    """Nanoseconds by topic: the stamps, if they are all of one clock that runs, or else the times of receipt.

    A message with no stamp is put before its receipt by its topic's usual delay.
    """
    receipts, stamps = {}, {}
    for topic, frame in frames.items():
        receipt, stamp = frame[RECEIVED].cast(pl.Int64), frame.select(STAMP).to_series()
        delay = int((receipt - stamp).median() or 0)  # type: ignore[arg-type]
        receipts[topic], stamps[topic] = receipt.to_numpy(), stamp.fill_null(receipt - delay).to_numpy()
    if received:
        return receipts
    if fault := _fault(stamps, receipts):
        warnings.warn(f"{path}: {fault}, so each message is timed by when it was received", stacklevel=1)
    return receipts if fault else stamps


def _jump(stamps: np.ndarray, receipts: np.ndarray) -> float:
    """The most that the stamps gain in one step on receipts that otherwise keep pace with them.

    Receipts that do not, as in a converted log or a fast simulation, tell nothing about a gap in the stamps.
    """
    steps, waits = np.diff(stamps), np.diff(receipts)
    if not len(steps) or np.median(steps) > _MOST_PACE * np.median(waits):
        return 0.0
    sudden = steps > _MOST_PACE * np.maximum(waits, np.median(waits))
    return float((steps - waits)[sudden].max(initial=0))


def _fault(stamps: Mapping[str, np.ndarray], receipts: Mapping[str, np.ndarray]) -> str | None:
    """Delays are compared at equal times of receipt, since a simulator's clock may run slower than the recorder's."""
    busiest = max(stamps, key=lambda topic: len(stamps[topic]))
    order = np.argsort(receipts[busiest], kind="stable")
    for topic, stamp in stamps.items():
        if (np.maximum.accumulate(stamp) - stamp).max() > _MOST_LATENCY:
            return f"the stamps of {topic} go back"
        if not np.ptp(stamp) and np.ptp(receipts[topic]) and len(stamp) > 2:
            return f"the stamps of {topic} stand still"
        if (jump := _jump(stamp, receipts[topic])) > _MOST_LATENCY:
            return f"the stamps of {topic} jump {jump / 1e9:.6g} s ahead"
    for topic, stamp in stamps.items():
        usual = np.interp(receipts[topic], receipts[busiest][order], (receipts[busiest] - stamps[busiest])[order])
        if (apart := abs(np.median(receipts[topic] - stamp - usual))) > _MOST_LATENCY:
            return f"the clocks of {busiest} and {topic} are {apart / 1e9:.6g} s apart"
    return None
