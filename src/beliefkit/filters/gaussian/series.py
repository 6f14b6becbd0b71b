"""Running a Gaussian filter's kernels over series: the arrays, the threads, and what to say when a step fails."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from beliefkit import memory, threads
from beliefkit.beliefs import packed
from beliefkit.beliefs.packed import Layout
from beliefkit.errors import ImpossibleObservation
from beliefkit.filters.gaussian.kernels import Writer
from beliefkit.filters.tracks import filler
from beliefkit.jit.runtime import parallel
from beliefkit.jit.runtime.callback import raise_pending
from beliefkit.models.compiled.binding import series_arrays
from beliefkit.models.compiled.diagnosis import explain, not_finite
from beliefkit.models.series import Series
from beliefkit.progress import progress

_STEPS_AT_FIRST, _STEPS_FOR_A_THREAD = 50_000, 500  # Of a small model.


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
    return dict(zip(shapes, memory.arrays([(tracks, steps, *shape) for shape in shapes.values()]), strict=True))


def _drive(
    writer: Writer, method: str, series: Series, states: np.ndarray, results: dict[str, np.ndarray], predict_first: bool
) -> tuple[int, int] | None:
    """Cover all tracks and steps in calls that are each short. Gives the first track to fail, if any, and its step."""
    kernel, (tracks, steps) = writer.scheme._kernel(writer, method, tuple(results)), series.observations.shape[:2]
    control, failures = np.array([0, 0, predict_first]), np.full(tracks, -1)
    arrays = writer.constants.values, control, failures, states, *series_arrays(series), *results.values()
    groups, first, compiled = -(-tracks // writer.lanes), 0, writer.constants.compiled
    cheap = compiled and not writer.looped and not writer.scheme.model.motion.tolerance
    pace, side_by_side = (
        threads.Pace(_STEPS_AT_FIRST if cheap else 4),
        threads.count() if compiled and groups > 1 else 1,
    )
    with progress("smoothing" if method == "backwards" else "filtering", groups * steps) as report:
        while first < groups and steps:
            end, begin = min(groups, first + max(side_by_side, pace.amount // steps)), 0
            while begin < steps:
                stop = min(steps, begin + max(1, pace.amount // (end - first)))
                control[:2] = (steps - stop, steps - begin) if method == "backwards" else (begin, stop)
                grain = -(-(_STEPS_FOR_A_THREAD if cheap else 20) // (stop - begin)) if compiled else groups
                parallel.share(kernel, arrays, first, end, 0, grain)
                if failures[failures.argmax()] >= 0:
                    return (track := int((failures >= 0).argmax())), int(failures[track])
                pace.did((end - first) * (stop - begin))
                report(first * steps + (end - first) * stop)
                begin = stop
            first = end
    raise_pending()
    return None


def sweep(
    writer: Writer, series: Series, states: np.ndarray, predict_first: bool, smooth: bool
) -> dict[str, np.ndarray]:
    """The results by name, of shape (tracks, steps, ...). `states` is left holding each track's last belief."""
    layout, shape = writer.layout, series.observations.shape[:2]
    summary = {"mean": (layout.size,), "cov": (layout.size,) * 2}
    if layout.modes > 1:
        summary["probs"] = (layout.modes,)
    reports = layout.report(writer.width)
    results, means = _allocate(summary | reports, *shape), slice(packed.HEADER, packed.HEADER + layout.size)
    history, starts = _allocate({"history": (layout.state,)}, *shape) if smooth else {}, states[:, 0, means].copy()
    wanted = {name: results[name] for name in reports} | history if smooth else results
    if failed := _drive(writer, "forwards", series, states, wanted, predict_first):
        track, step = failed
        earlier = history["history"][..., means] if smooth else results["mean"]
        x, impossible = (
            earlier[track, step - 1] if step else starts[track],
            results["log_likelihood"][failed] == -math.inf,
        )
        try:
            error = failure(writer, series, x, track, step, predict_first or step > 0, impossible)
        except ValueError as raised:
            error = raised
        error.track = track  # type: ignore[attr-defined]
        raise error from error.__cause__
    if smooth:
        _drive(writer, "backwards", series, states.copy(), {name: results[name] for name in summary} | history, False)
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
        self._results, self._places = results, (np.arange(len(lengths)), lengths - 1)

    @cached_property
    def last(self) -> dict[str, np.ndarray]:
        return {name: array[self._places] for name, array in self._results.items()}

    def stacked(self) -> dict[str, Any]:
        """The attributes of a `Stack` that are already at hand."""
        if not self.stepped.all():
            return {}
        arrays = {name: array for name, array in self.last.items() if name in ("mean", "cov", "probs")}
        step = packed.as_step(*(self.last[name] for name in self.layout.report(0)))
        return arrays | {"std": np.sqrt(arrays["cov"].diagonal(0, 1, 2)), "step": step}

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, track: Any) -> Any:
        report = [self.last[name][track].ravel() for name in self.layout.report(0) if self.stepped[track]]
        return self.make(np.concatenate([self.states[track], *report]).tobytes())
