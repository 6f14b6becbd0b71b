"""The verbs that every filter shares."""

from abc import ABC, abstractmethod
from concurrent.futures import Executor
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.errors import LostTrackWarning, warn
from beliefkit.filters.run import Run
from beliefkit.filters.tracks import Tracks, join_runs, spread_over


def warn_lost(lost: np.ndarray | None) -> None:
    """Warn of the steps that are marked, or, given None, of this one step."""
    if lost is not None and not lost.any():
        return
    where = "at this step"
    if lost is not None:
        *track, step = np.argwhere(lost)[0].tolist()
        where = f"at step {step}" + "".join(f" of track {n}" for n in track) + f" ({lost.sum()} in all; see steps.lost)"
    message = f"the belief does not explain the readings {where}: the state may be lost, or the noise set too low"
    warn(message, LostTrackWarning)


class Filter(ABC):
    """Moves a belief through actions and observations. Beliefs are values, so a filter holds none."""

    model: Any

    @property
    @abstractmethod
    def compiled(self) -> bool:
        """Whether the model runs natively, with no call back into Python."""

    def predict(self, belief: Any, action: Any = None, **inputs: Any) -> Any:
        """The belief after acting."""
        return self._step("predict", belief, None, action, inputs)

    def correct(self, belief: Any, observation: Any, action: Any = None, **inputs: Any) -> Any:
        """The belief after seeing `observation`. None, NaN and masked components are missing."""
        return self._step("correct", belief, observation, action, inputs)

    def update(self, belief: Any, observation: Any, action: Any = None, **inputs: Any) -> Any:
        """Predict, then correct."""
        return self._step("update", belief, observation, action, inputs)

    @abstractmethod
    def _step(self, verb: str, belief: Any, observation: Any, action: Any, inputs: dict[str, Any]) -> Any: ...

    @abstractmethod
    def run(self, belief: Any, observations: Any, action: Any = None, predict_first: bool = True, **inputs: Any) -> Run:
        """Update by each observation in turn. Each keyword has one entry per step, or is a scalar for all steps.

        `predict_first=False` says that the belief already holds at the first observation.
        """

    @abstractmethod
    def smooth(
        self, belief: Any, observations: Any, action: Any = None, predict_first: bool = True, **inputs: Any
    ) -> Run:
        """As `run`, but each step's belief has seen all the observations."""

    def forecast(self, belief: Any, steps: int, action: Any = None, **inputs: Any) -> Run:
        """The beliefs over the next `steps` steps, with nothing observed."""
        return self.run(belief, [None] * checks.whole("steps", steps), action, **inputs)

    def run_many(
        self,
        belief: Any,
        observations: Any,
        action: Any = None,
        predict_first: bool = True,
        executor: Executor | None = None,
        **inputs: Any,
    ) -> Run:
        """`run` for independent tracks, which lie along the first axis of `observations` and of every keyword.

        `belief` is one start for all tracks, or a sequence with one for each. Tracks may differ in length: past a
        track's end its beliefs are NaN and its log-likelihood is 0. An `executor`, such as a Dask client's,
        shares out the tracks and gives the same result.
        """
        tracks = self._tracks(belief, observations, action, predict_first, inputs)
        return self._run_tracks(tracks) if executor is None else spread_over(executor, self._run_tracks, tracks)

    def _tracks(self, belief: Any, observations: Any, action: Any, predict_first: bool, inputs: Any) -> Tracks:
        return Tracks.checked(belief, observations, {"action": action, **inputs}, predict_first)

    def _run_tracks(self, tracks: Tracks) -> Run:
        return join_runs(tracks.each(lambda _, *series, **keywords: self.run(*series, **keywords)))

    def _step_stack(self, verb: str, stack: Any, observations: Any, action: Any, inputs: dict[str, Any]) -> Any:
        """`predict`, `correct` or `update` for a `Stack`: a run of one step on every track."""
        tracks = Tracks.of_one_step(stack, observations, {"action": action, **inputs}, verb != "correct")
        return self.run_many(stack, tracks.observations, predict_first=tracks.predict_first, **tracks.inputs).final

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r})"
