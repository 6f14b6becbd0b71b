"""A kernel only says that a step failed. This finds out why, by going through that step in Python."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.jit.runtime.callback import raise_pending
from beliefkit.jit.runtime.interpreter import caller
from beliefkit.models.compiled.terms import Call, StepContext
from beliefkit.models.series import Series, elapses


def sound_dt(context: StepContext) -> tuple[Any, Any]:
    """In a kernel: whether the step's `dt` is valid, and whether the state moves."""
    if "dt" not in context.inputs:
        return True, True
    (dt,) = context.inputs["dt"]
    return (dt >= 0.0) & (dt < math.inf), (dt > 0.0) & (dt < math.inf)


def check_step(series: Series, track: int, step: int, moves: bool) -> None:
    """Raise what a function that was called back raised, or what is wrong with the step's own numbers."""
    try:
        raise_pending()
    except Exception as error:
        raise series.error(step, f"a model function raised {type(error).__name__}: {error}") from error
    inputs = series.row(track, step)
    if moves and "dt" in inputs:
        elapses(inputs["dt"][0], step=None if series.single else step)
    if np.isinf(inputs["observation"]).any():
        name = "observation" if series.single else "observations"
        raise series.error(step, f"{name}: holds infinity. Use NaN or None for a missing reading")


def explain(
    motion: Any, sensors: Mapping[int, Any], x: np.ndarray, series: Series, track: int, step: int, moves: bool
) -> ModelError | None:
    """The error for a step that started from the state `x`, if Python meets one too."""
    check_step(series, track, step, moves)
    caller.objects, inputs = series.objects, series.row(track, step)
    sensor = sensors.get(series.which[track % series.which.shape[0], step % series.which.shape[1]])
    try:
        with np.errstate(all="ignore"):
            if moves and motion is not None and inputs.get("dt", [1])[0]:
                x = motion.python(x, inputs)
            if sensor is not None and not np.isnan(inputs["observation"]).all():
                sensor.python(x, inputs)
        for term in (term for part in (motion, sensor) if part for term in part.terms if isinstance(term, Call)):
            term.check_failure()
    except ModelError as error:
        return series.error(step, str(error))
    return None


def not_finite(series: Series, step: int) -> ModelError:
    causes = "The model may be undefined or too stiff near the belief, or its numbers may have overflowed"
    return series.error(step, f"belief: is no longer finite. {causes}")
