"""Running a Gaussian filter's kernels over series: the arrays, the threads, and what to say when a step fails."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from beliefkit import pages, threads
from beliefkit.beliefs import packed
from beliefkit.beliefs.packed import Layout
from beliefkit.errors import ImpossibleObservation
from beliefkit.filters.gaussian_kernels import Writer
from beliefkit.filters.tracks import filler
from beliefkit.jit.callback import raise_pending
from beliefkit.jit.native import Kernel
from beliefkit.models.binding import series_arrays
from beliefkit.models.diagnosis import explain, not_finite
from beliefkit.models.series import Series
from beliefkit.progress import progress

_STEPS_FOR_A_THREAD = 10_000  # Of a small model; less work is not worth waking one.


class _Failed(Exception):
    pass


def failure(
    writer: Writer, series: Series, x: np.ndarray, track: int, step: int, moves: bool, impossible: bool
) -> ValueError:
    """The error for a step that started from the mean `x`."""
    for mode in range(writer.layout.modes):
        sensors = {index: parts[mode] for index, parts in writer.sensors.items()}
        if error := explain(writer.motions and writer.motions[mode], sensors, x, series, track, step, moves):
            return error
    if not impossible or all(part.definite for parts in writer.sensors.values() for part in parts):
        return not_finite(series, step)
    given = (series.given(name, track, step) for name in ("observation", "action"))
    advice = "It contradicts what the belief knows exactly, and the sensor has no noise."
    return ImpossibleObservation(*given, None if series.single else step, advice)  # type: ignore[call-arg]


def _allocate(shapes: dict[str, tuple[int, ...]], tracks: int, steps: int) -> dict[str, np.ndarray]:
    """Arrays cut from one block, which the system can then back with large pages."""
    block, arrays, start = pages.empty(tracks * steps * sum(map(math.prod, shapes.values()))), {}, 0
    for name, shape in shapes.items():
        arrays[name] = block[start : (start := start + tracks * steps * math.prod(shape))].reshape(
            tracks, steps, *shape
        )
    return arrays


def _drive(
    writer: Writer,
    kernel: Kernel,
    arrays: tuple[Any, ...],
    shape: tuple[int, int],
    predict_first: bool,
    backwards: bool,
) -> None:
    """Cover all tracks and steps in calls that are each short, on threads if the work is long enough."""
    (tracks, steps), lanes = shape, writer.lanes
    groups, halt, caller = -(-tracks // lanes), threading.Event(), threading.get_ident()
    cheap = not writer.looped and writer.constants.compiled and not writer.scheme.model.motion.tolerance
    first = 4096 if cheap else 4

    def work(low: int, high: int) -> None:
        control = np.array([0, 0, predict_first, steps])
        try:
            for start, stop in threads.paced((high - low) * steps, first):
                while start < stop and not halt.is_set():  # Whole groups if there is room, and otherwise part of one.
                    group, begin = divmod(start, steps)
                    count = max(1, (stop - start) // steps) if begin == 0 else 1
                    end = min(steps, begin + stop - start)
                    control[:2] = (steps - end, steps - begin) if backwards else (begin, end)
                    span = (low + group) * lanes, min(tracks, (low + group + count) * lanes)
                    if failed := kernel((writer.constants.values, control, *arrays), *span):
                        raise _Failed(*divmod(failed - 1, steps))
                    start += count * (end - begin)
                if threading.get_ident() == caller:
                    report(stop / ((high - low) * steps))
        except _Failed:
            raise  # Other threads go on, so that the first track to fail is always the one named.
        except BaseException:
            halt.set()
            raise

    cost = steps * max(1, writer.layout.size**3 // 200) * (1 if cheap else 10) * lanes
    with progress("smoothing" if backwards else "filtering", 1) as report:
        threads.split(work, groups, -(-_STEPS_FOR_A_THREAD // max(1, cost)) if writer.constants.compiled else groups)
    raise_pending()


def sweep(
    writer: Writer, series: Series, states: np.ndarray, predict_first: bool, smooth: bool
) -> dict[str, np.ndarray]:
    """The results by name, of shape (tracks, steps, ...). `states` is left holding each track's last belief."""
    layout, scheme, shape = writer.layout, writer.scheme, series.observations.shape[:2]
    summary = {"mean": (layout.size,), "cov": (layout.size,) * 2} | (
        {"probs": (layout.modes,)} if layout.modes > 1 else {}
    )
    reports = layout.report(writer.width)
    if not any(parts[0].gate for parts in writer.sensors.values()):
        del reports["verdict"]
    results, starts = _allocate(summary | reports, *shape), states.copy()
    history = _allocate({"history": (layout.state,)}, *shape) if smooth else {}

    def go(writer: Writer, method: str, arrays: dict[str, np.ndarray], states: np.ndarray) -> None:
        kernel = scheme._kernel(writer, method, tuple(arrays))
        _drive(
            writer,
            kernel,
            (states, *series_arrays(series), *arrays.values()),
            shape,
            predict_first,
            method == "backwards",
        )

    try:
        go(writer, "forwards", {name: results[name] for name in reports} | history if smooth else results, states)
    except _Failed as failed:
        first, step = failed.args
        group = slice(first, first + writer.lanes)
        broken = ~np.isfinite(states[group, 0, : layout.mode(layout.modes)]).all(axis=1)
        broken |= ~np.isfinite(results["log_likelihood"][group, step])
        if "dt" in series.columns:
            dt = np.broadcast_to(series.columns["dt"].values[..., 0], shape)[group, step]
            broken |= ~((dt >= 0) & (dt < math.inf))
        broken |= np.isinf(series.observations[group, step]).any(axis=1)
        track = first + int((broken & (step < series.lengths[group])).argmax())
        before = starts[track, 0] if not step else history["history"][track, step - 1] if smooth else None
        x = results["mean"][track, step - 1] if before is None else before[packed.HEADER :][: layout.size]
        impossible = results["log_likelihood"][track, step] == -math.inf
        try:
            error = failure(writer, series, x, track, step, predict_first or step > 0, impossible)
        except ValueError as raised:
            error = raised
        error.track = track  # type: ignore[attr-defined]
        raise error from error.__cause__
    if smooth:
        go(writer, "backwards", {name: results[name] for name in summary} | history, states.copy())
    results.setdefault("verdict", np.zeros(shape, np.int8))
    if len(series.lengths) > 1 and series.lengths.min() < shape[1]:
        ended = np.arange(shape[1]) >= series.lengths[:, None]
        for name, array in results.items():
            array[ended] = packed.ACCEPTED if name == "verdict" else filler(name, array.dtype)
    return results


class Beliefs(Sequence[Any]):
    """The last beliefs of many tracks, each made only when it is asked for."""

    def __init__(
        self,
        make: Callable[[bytes], Any],
        states: np.ndarray,
        results: dict[str, np.ndarray],
        lengths: np.ndarray,
        layout: Layout,
    ) -> None:
        self.make, self.states, self.layout, self.stepped = make, states, layout, lengths > 0
        last = np.arange(len(lengths)), lengths - 1
        self.last = {name: array[last] for name, array in results.items()} if self.stepped.any() else {}

    def stacked(self) -> dict[str, Any]:
        """The attributes of a `Stack` that are already at hand."""
        if not self.stepped.all():
            return {}
        arrays = {name: array for name, array in self.last.items() if name in ("mean", "cov", "probs")}
        step = packed.as_step({name: self.last[name] for name in self.layout.report(0)})
        return arrays | {"std": np.sqrt(arrays["cov"].diagonal(0, 1, 2)), "step": step}

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, track: Any) -> Any:
        report = [self.last[name][track].ravel() for name in self.layout.report(0) if self.stepped[track]]
        return self.make(np.concatenate([self.states[track], *report]).tobytes())

    def __reduce__(self) -> Any:
        return tuple, (list(self),)
