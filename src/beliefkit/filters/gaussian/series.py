"""Running a Gaussian filter's kernels over series: the arrays, the threads, and what to say when a step fails."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from beliefkit import memory, threads
from beliefkit.beliefs import packed
from beliefkit.beliefs.packed import Layout
from beliefkit.beliefs.stack import Stack
from beliefkit.errors import ImpossibleObservation, ModelError
from beliefkit.filters.gaussian.kernels import END_STEP, FIRST_STEP, GaussianKernels
from beliefkit.filters.run import filler
from beliefkit.filters.tracks import on_track
from beliefkit.jit.runtime import parallel
from beliefkit.jit.runtime.callback import raise_pending
from beliefkit.models.compiled.diagnosis import not_finite
from beliefkit.models.compiled.launcher import Launch, Launcher
from beliefkit.progress import progress

_STEPS_AT_FIRST, _STEPS_FOR_A_THREAD = 50_000, 500  # Of a small model.
Results = dict[str, np.ndarray]
Failure = ModelError | ImpossibleObservation


def failure(launcher: Launcher, x: np.ndarray, track: int, step: int, moves: bool, impossible: bool) -> Failure:
    """The error for a step that started from the mean `x`."""
    series = launcher.series
    try:
        if error := launcher.explain(x, step, moves, track):
            return error
    except ModelError as raised:
        return raised
    if not impossible or all(part.definite for parts in launcher.sensors.values() for part in parts):
        return not_finite(series, step)
    advice = "It contradicts what the belief knows exactly, and the sensor has no noise."
    return series.impossible(track, step, advice)


@lru_cache(maxsize=64)
def _shapes(layout: Layout, width: int) -> dict[str, tuple[int, ...]]:
    """Those of a step's results."""
    probs = {"probs": (layout.modes,)} if layout.modes > 1 else {}
    return {"mean": (layout.size,), "cov": (layout.dof,) * 2} | probs | layout.report(width)


def _drive(
    kernels: GaussianKernels, backwards: bool, states: np.ndarray, results: Results, predict_first: bool
) -> tuple[int, int] | None:
    """Cover all tracks and steps. Gives the first track to fail, if any, and its step."""
    launcher, (tracks, steps) = kernels.launcher, kernels.launcher.series.observations.shape[:2]
    control, failures = np.array((0, steps, predict_first), np.int64), np.zeros(tracks, np.int64)
    key = kernels.tracker._structure(), kernels.layout, kernels.lanes, backwards
    write = kernels.backwards if backwards else kernels.forwards
    launch = launcher.launch(key, write, control=control, failures=failures, states=states, **results)
    cheap = launcher.constants.compiled and not launcher.looped and not launcher.model.motion.tolerance
    if tracks == 1 and steps <= (_STEPS_AT_FIRST if cheap else 4):
        launch(0, 1)
    else:
        _in_pieces(kernels, launch, control, failures, cheap, backwards)
    if np.count_nonzero(failures):
        return (track := int(failures.nonzero()[0][0])), int(failures[track]) - 1
    raise_pending()
    return None


def _in_pieces(
    kernels: GaussianKernels, launch: Launch, control: np.ndarray, failures: np.ndarray, cheap: bool, backwards: bool
) -> None:
    """In calls that are each short, on as many threads as are of use, until one fails."""
    compiled, (tracks, steps) = kernels.launcher.constants.compiled, kernels.launcher.series.observations.shape[:2]
    groups, first, pace = -(-tracks // kernels.lanes), 0, threads.Pace(_STEPS_AT_FIRST if cheap else 4)
    side_by_side = threads.count() if compiled and groups > 1 else 1
    with progress("smoothing" if backwards else "filtering", groups * steps) as report:
        while first < groups and steps:
            end, begin = min(groups, first + max(side_by_side, pace.amount // steps)), 0
            while begin < steps:
                stop = min(steps, begin + max(1, pace.amount // (end - first)))
                control[FIRST_STEP], control[END_STEP] = (steps - stop, steps - begin) if backwards else (begin, stop)
                grain = -(-(_STEPS_FOR_A_THREAD if cheap else 20) // (stop - begin)) if compiled else groups
                parallel.share(*launch, first, end, 0, grain)
                if np.count_nonzero(failures):
                    return
                pace.did((end - first) * (stop - begin))
                report(first * steps + (end - first) * stop)
                begin = stop
            first = end


def sweep(
    kernels: GaussianKernels,
    starts: np.ndarray,
    predict_first: bool,
    smooth: bool,
    numbers: range | None = None,
) -> tuple[Results, np.ndarray]:
    """The results by name, of shape (tracks, steps, ...), and each track's last packed state.

    `starts` has the shape (tracks, 1, state). An error names its track by `numbers`, if there are any.
    """
    layout, series, states = kernels.layout, kernels.launcher.series, starts.copy()
    shape = series.observations.shape[:2]
    forwards = results = memory.arrays(shape, _shapes(layout, kernels.launcher.width))
    if smooth:
        history = memory.arrays(shape, {"history": (layout.state,)})
        forwards = {name: results[name] for name in packed.REPORT} | history
    if failed := _drive(kernels, False, states, forwards, predict_first):
        (track, step), means = failed, slice(packed.HEADER, packed.HEADER + layout.size)
        earlier = history["history"][..., means] if smooth else results["mean"]
        x = earlier[track, step - 1] if step else starts[track, 0, means].copy()
        impossible = results["log_likelihood"][failed] == -math.inf
        error = failure(kernels.launcher, x, track, step, predict_first or step > 0, impossible)
        raise (error if numbers is None else on_track(error, numbers[track])) from error.__cause__
    if smooth:
        summary = {name: array for name, array in results.items() if name not in packed.REPORT}
        _drive(kernels, True, states.copy(), summary | history, False)
    if len(series.lengths) > 1 and series.lengths.min() < shape[1]:
        ended = np.arange(shape[1]) >= series.lengths[:, None]
        for name, array in results.items():
            array[ended] = packed.ACCEPTED if name == "verdict" else filler(name, array.dtype)
    return results, states


def last_beliefs(make: Callable[[bytes], Any], states: np.ndarray, results: Results, lengths: np.ndarray) -> Stack:
    """Each track's packed state with its last report, as a belief that is made only when it is asked for."""

    @cache
    def last() -> Results:
        return {name: array[np.arange(len(lengths)), lengths - 1] for name, array in results.items()}

    def belief(track: int) -> Any:
        report = [last()[name][track].ravel() for name in packed.REPORT] if lengths[track] else []
        return make(np.concatenate([states[track], *report]).tobytes())

    def attributes() -> dict[str, Any]:
        if not lengths.all():
            return {}
        arrays = {name: array for name, array in last().items() if name not in packed.REPORT}
        step = packed.as_step(*map(last().get, packed.REPORT))
        return arrays | {"std": np.sqrt(arrays["cov"].diagonal(0, 1, 2)), "step": step}

    return Stack._lazy(len(states), belief, attributes, states)
