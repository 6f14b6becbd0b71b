"""The readings that do not fit the others, and where in the log they are."""

from collections.abc import Iterator

import numpy as np

from beliefkit.beliefs.step import Step
from beliefkit.filters.run import Run
from beliefkit.learning.innovations import find_outliers
from beliefkit.viz.scenario import Scenario

_RECOVERY = 10  # Steps in which a track that is lost again is taken to be still recovering.


def _flags(run: Run, field: str) -> np.ndarray:
    return np.broadcast_to(run.steps.get(field, False), len(run)).astype(bool)


def _squared_scores(run: Run) -> np.ndarray | None:
    """Shape (steps, reading): each innovation in its own standard deviations, squared."""
    if not {"nis", "innovation", "innovation_std"} <= run.steps.keys():
        return None
    with np.errstate(all="ignore"):
        squares = np.reshape(run.steps.innovation / run.steps.innovation_std, (len(run), -1)) ** 2
    return np.where(np.isfinite(squares), squares, np.nan)


def marked(run: Run, scenario: Scenario) -> Run:
    """The run with `steps.outlier`. The readings after one that threw the belief off are not blamed for it."""
    rejected, lost, squares = _flags(run, "rejected"), _flags(run, "lost"), _squared_scores(run)
    wild = lost & (np.convolve(lost, np.ones(_RECOVERY))[: len(lost)] == 1)
    if "outlier" in scenario.modes:
        wild = (run.probs[:, list(scenario.modes).index("outlier")] > 0.5) & scenario.seen[: len(run)]
    elif squares is not None and (seen := np.flatnonzero(~np.isnan(squares).all(axis=1))).size:
        sensors = np.asarray(scenario.keywords.get("sensor", np.zeros(len(run))))[seen]
        outlying, disturbed = find_outliers(squares[seen], sensors, rejected[seen], lost[seen])
        wild[seen] = outlying & ~disturbed
    return run._with(steps=Step(**{**run.steps, "outlier": wild | rejected}))


def described(run: Run, scenario: Scenario, most: int) -> Iterator[str]:
    """A sentence for each of a marked run's first outliers, and one for the rest."""
    steps, squares, rejected = np.flatnonzero(run.steps.outlier), _squared_scores(run), _flags(run, "rejected")
    for step in steps[:most].tolist():
        values = scenario.reading(step)
        if squares is not None and scenario.cells is None:  # Otherwise the log's columns are not the sensor's.
            values = [values[np.nan_to_num(squares[step]).argmax()]]
        fate = "the filter used it"
        if rejected[step] or "outlier" in scenario.modes:
            fate = "the gate rejected it" if rejected[step] else "it was taken as an outlier"
        yield f"{scenario.where(step)}: {', '.join(values)}; {fate}."
    if len(steps) > most:
        yield f"There are {len(steps) - most:,} more."
