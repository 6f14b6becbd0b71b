"""Checking what a plot is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.names import MISSING, Names
from beliefkit.errors import ModelError
from beliefkit.filters.run import Run
from beliefkit.numerics.spaces import Space


def checked_run(run: Any) -> Run:
    if not isinstance(run, Run):
        raise ModelError(f"run: expected the result of a filter's run, not a {type(run).__name__}")
    if not run.steps.log_likelihood.size:
        raise ModelError("run: has no steps to draw")
    return run


def part_of(run: Run, index: Any) -> Run:
    """The run with `index` applied to each of its arrays."""
    return Run._combined([run], lambda _, arrays: arrays[0][index])


def one_track(run: Any, track: int | None) -> Run:
    """The run, or one track of a run from `run_many`."""
    shape = checked_run(run).steps.log_likelihood.shape
    tracks = shape[0] if len(shape) == 2 else 1
    if (track is None and tracks > 1) or checks.whole("track", track or 0) >= tracks:
        raise ModelError(f"track: choose one of the run's tracks, from 0 to {tracks - 1}")
    return run if len(shape) == 1 else part_of(run, track or 0)


def names_of(names: Sequence[Any] | None, size: int) -> Sequence[Any]:
    """The components' names, by default x0, x1, ...."""
    if names is not None and len(names) != size:
        raise ModelError(f"names: has {len(names)} entries for {size} components")
    return [f"x{i}" for i in range(size)] if names is None else names


def component_names(run: Run) -> Sequence[Any]:
    if run.mean is None:
        raise ModelError("run: its state is discrete, so it has no mean. Use plot_probs")
    return names_of(run.names, run.mean.shape[-1])


def places(components: Any, names: Sequence[Any], counts: Sequence[int]) -> list[int]:
    """The indices of components that are given by name or index; by default the first ones."""
    if components is None:
        components = range(min(len(names), max(counts)))
    given = [components] if np.ndim(components) == 0 else components
    found = [Names("component", names).index(component) for component in given]
    if len(found) not in counts or MISSING in found:
        raise ModelError(f"components: expected {' or '.join(map(str, counts))} of the state's {len(names)}")
    return found


def by_step(name: str, values: Any, mean: np.ndarray, space: Space, chosen: list[int]) -> np.ndarray:
    """The `chosen` columns of values that have either all of the mean's components or only those.

    Whole quaternions take the mean's signs.
    """
    shape = np.shape(mean)
    if isinstance(values, list) and any(row is None for row in values):
        blank = np.full(np.shape(next((row for row in values if row is not None), 0)), np.nan)
        values = [blank if row is None else row for row in values]
    array = checks.floats(name, np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else values)
    array = array[..., None] if array.shape == shape[:-1] else array
    if array.shape == shape:
        return space.aligned(array, mean)[..., chosen]
    if array.shape != (*shape[:-1], len(chosen)):
        expected = f"{shape}, for the whole state, or {(*shape[:-1], len(chosen))}, for what is drawn"
        raise ModelError(f"{name}: has shape {array.shape}; expected {expected}")
    return array


def checked_times(times: Any, steps: int) -> np.ndarray | None:
    """Numbers, or dates as `datetime64`, in UTC if they have a zone."""
    if times is None:
        return None
    array = np.asarray(times)
    if array.dtype.kind == "O" and array.size and hasattr(array.flat[0], "year"):
        import pandas as pd

        array = pd.to_datetime(array, utc=True).tz_localize(None).to_numpy()
    if array.dtype.kind == "m":
        array = array / np.timedelta64(1, "s")
    if array.shape != (steps,):
        raise ModelError(f"times: has shape {array.shape}; expected a number or a date for each of the {steps} steps")
    array = array if array.dtype.kind == "M" else checks.floats("times", array)
    if not np.isfinite(array).all():
        raise ModelError(f"times: step {np.isfinite(array).argmin()} has none")
    return array
