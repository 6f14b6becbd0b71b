"""Many independent tracks: checking their series, sharing them out, and joining their runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from beliefkit.beliefs.stack import Stack
from beliefkit.errors import ImpossibleObservation, ModelError
from beliefkit.filters.run import Run, stacked
from beliefkit.models.series import is_scalar

if TYPE_CHECKING:
    from concurrent.futures import Executor

_MOST_JOBS = 32


def _by_track(name: str, value: Any, count: int) -> Any:
    if is_scalar(value):
        return value
    if len(value) != count:
        raise ModelError(f"{name}: has {len(value)} entries for {count} tracks. Give one per track, or a scalar")
    return value.to_numpy() if hasattr(value, "to_numpy") else value


@dataclass(frozen=True)
class Tracks:
    """The arguments of `run_many`. `numbers` are the tracks' places in the caller's own order."""

    belief: Any
    observations: Any
    inputs: dict[str, Any]
    predict_first: bool
    numbers: range
    seed: int = 0

    @classmethod
    def checked(cls, belief: Any, observations: Any, inputs: dict[str, Any], predict_first: bool) -> "Tracks":
        if is_scalar(observations) or not len(observations):
            raise ModelError("observations: expected one series for each track, and at least one track")
        count = len(observations)
        observations = _by_track("observations", observations, count)
        if getattr(observations, "ndim", 1) < 2 and any(is_scalar(series) for series in observations):
            raise ModelError("observations: expected one series for each track. For a single series use run")
        if isinstance(belief, list | tuple | Stack):
            _by_track("belief", belief, count)
        inputs = {name: _by_track(name, value, count) for name, value in inputs.items()}
        return cls(belief, observations, inputs, predict_first, range(count))

    @classmethod
    def of_one_step(cls, stack: Stack, observations: Any, inputs: dict[str, Any], predict_first: bool) -> "Tracks":
        def series(name: str, value: Any) -> Any:
            value = _by_track(name, value, len(stack))
            if is_scalar(value):
                return value
            return value[:, None] if isinstance(value, np.ndarray) else [[entry] for entry in value]

        if is_scalar(observations):
            if observations is not None:
                raise ModelError(f"observation: expected one for each of the {len(stack)} tracks")
            observations = [None] * len(stack)
        inputs = {name: series(name, value) for name, value in inputs.items()}
        return cls.checked(stack, series("observation", observations), inputs, predict_first)

    def _pick(self, index: int | slice) -> tuple[Any, Any, dict[str, Any]]:
        belief = self.belief[index] if isinstance(self.belief, list | tuple | Stack) else self.belief
        inputs = {name: value if is_scalar(value) else value[index] for name, value in self.inputs.items()}
        return belief, self.observations[index], inputs

    def part(self, rows: slice) -> "Tracks":
        return Tracks(*self._pick(rows), self.predict_first, self.numbers[rows], self.seed)

    def each(self, work: Callable[..., Any]) -> list[Any]:
        """`work(number, belief, observations, **keywords)` for each track. An error names the track."""
        results = []
        for index, number in enumerate(self.numbers):
            belief, observations, inputs = self._pick(index)
            try:
                results.append(work(number, belief, observations, predict_first=self.predict_first, **inputs))
            except (ModelError, ImpossibleObservation) as error:
                raise on_track(error, number) from None
        return results


def on_track(error: ModelError | ImpossibleObservation, number: int) -> ValueError:
    """The same error, naming the track."""
    if isinstance(error, ModelError):
        return ModelError(f"track {number}: {error}", error.step)
    return ImpossibleObservation(error.observation, error.action, error.step, f"(Track {number}.) {error.advice}")


def join_runs(runs: Sequence[Run]) -> Run:
    """One run from the runs of single tracks, or of groups of tracks, padded to the longest."""
    grouped = isinstance(runs[0].final, Stack)

    def gather(values: list[Any]) -> list[Any]:
        return [value for group in values for value in group] if grouped else values

    return Run._combined(
        runs,
        lambda name, arrays: stacked(name, arrays if grouped else [array[None] for array in arrays]),
        final=Stack(gather([run.final for run in runs])),
        clouds=None if runs[0].clouds is None else gather([run.clouds for run in runs]),
    )


def spread_over(executor: "Executor", work: Callable[[Tracks], Run], tracks: Tracks) -> Run:
    """Run groups of tracks as separate jobs."""
    count = len(tracks.numbers)
    size = -(-count // _MOST_JOBS)
    jobs = [executor.submit(work, tracks.part(slice(start, start + size))) for start in range(0, count, size)]
    return join_runs([job.result() for job in jobs])
