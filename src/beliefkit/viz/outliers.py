"""The readings that do not fit the others, and where in the log they are."""

from collections.abc import Iterator

import numpy as np

from beliefkit.beliefs.step import Step
from beliefkit.filters.run import Run
from beliefkit.learning.checking import wild_readings
from beliefkit.viz.scenario import Scenario

_RECOVERY = 10  # Steps in which a track that is lost again is taken to be still recovering.
_FAR = 4  # In standard deviations: a column this far off is named beside the worst.


def _flags(run: Run, field: str) -> np.ndarray:
    return np.broadcast_to(run.steps.get(field, False), len(run)).astype(bool)


def _unlikely(run: Run, seen: np.ndarray) -> np.ndarray:
    """Readings far less likely than the others. For a normal one, that is 7 assumed and 4.6 true deviations off."""
    scores = run.steps.log_likelihood
    if run.mean is not None or not seen.any():  # A continuous state's filter says itself when it is lost.
        return np.zeros_like(seen)
    usual = np.median(scores[seen])
    return seen & (scores < usual - 25 - 50 * np.median(np.abs(scores[seen] - usual)))


def marked(run: Run, scenario: Scenario) -> Run:
    """The run with `steps.outlier`. The readings after one that threw the belief off are not blamed for it."""
    sensors = scenario.series(0, len(run)).get("sensor")
    if "outlier" in scenario.modes:
        wild = (run.probs[:, list(scenario.modes).index("outlier")] > 0.5) & scenario.seen[: len(run)]
    elif (wild := wild_readings(run, sensors)) is None:
        lost = _flags(run, "lost") | _unlikely(run, scenario.seen[: len(run)])
        wild = lost & (np.convolve(lost, np.ones(_RECOVERY))[: len(lost)] == 1)
    return run._with(steps=Step(**{**run.steps, "outlier": wild | _flags(run, "rejected")}))


def worst_first(run: Run) -> list[int]:
    """The steps of a marked run's outliers, from the farthest."""
    steps = np.flatnonzero(run.steps.outlier)
    distances = run.steps.get("nis", -run.steps.log_likelihood)[steps]
    return steps[np.argsort(-distances, kind="stable")].tolist()


def described(run: Run, scenario: Scenario, most: int) -> Iterator[str]:
    """A sentence for each of a marked run's worst outliers, and one for the rest."""
    steps, rejected = worst_first(run), _flags(run, "rejected")
    for step in steps[:most]:
        values = scenario.reading(step)
        if {"innovation", "innovation_std"} <= run.steps.keys() and scenario.innovation_names(scenario.sensor(step)):
            with np.errstate(all="ignore"):
                scores = np.nan_to_num(np.abs(run.steps.innovation[step] / run.steps.innovation_std[step])).ravel()
            values = [values[place] for place in np.flatnonzero(scores >= min(_FAR, scores.max()))]
        fate = "the filter used it"
        if rejected[step] or "outlier" in scenario.modes:
            fate = "the gate rejected it" if rejected[step] else "it was taken as an outlier"
        yield f"{scenario.where(step)}: {', '.join(values)}; {fate}."
    if len(steps) > most:
        yield f"There are {len(steps) - most:,} more."
