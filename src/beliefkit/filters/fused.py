"""The base of the filters whose kernels do a whole step or series at once."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from beliefkit.beliefs.stack import Stack
from beliefkit.filters.base import Filter, remembered
from beliefkit.filters.run import Run
from beliefkit.filters.tracks import Tracks, join_runs

_VERBS = ("predict", "correct", "update")


class FusedFilter(Filter):
    """Its kernels serve only while no verb is overridden. Otherwise the driver in `Filter` calls the verbs."""

    _fused = True

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__(kind)
        cls._fused = all(getattr(cls, verb) is getattr(FusedFilter, verb) for verb in _VERBS)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _VERBS:
            self._fused = False
        super().__setattr__(name, value)

    @abstractmethod
    def _step(self, verb: str, belief: Any, observation: Any, action: Any, inputs: dict[str, Any]) -> Any: ...

    @abstractmethod
    def _run(
        self, belief: Any, observations: Any, predict_first: bool, smooth: bool, inputs: dict[str, Any]
    ) -> Run: ...

    def _run_together(self, tracks: Tracks) -> Run | None:
        """Many tracks in one go, or None if they are not alike enough."""
        return None

    def predict(self, belief: Any, action: Any = None, **inputs: Any) -> Any:
        if self._fused:
            return self._step("predict", belief, None, action, inputs)
        return self._remembered_step("predict", belief, None, action, inputs)

    def correct(self, belief: Any, observation: Any, action: Any = None, **inputs: Any) -> Any:
        if self._fused:
            return self._step("correct", belief, observation, action, inputs)
        return self._remembered_step("correct", belief, observation, action, inputs)

    def _remembered_step(self, verb: str, belief: Any, *rest: Any) -> Any:
        return remembered(lambda belief: self._step(verb, belief, *rest), belief)

    def update(self, belief: Any, observation: Any, action: Any = None, **inputs: Any) -> Any:
        if self._fused:
            return self._step("update", belief, observation, action, inputs)
        return super().update(belief, observation, action, **inputs)

    def _overrides_update(self) -> bool:
        return getattr(self.update, "__func__", None) is not FusedFilter.update

    def _seen(self, belief: Any, observation: Any, inputs: Mapping[str, Any]) -> Any:
        if getattr(self.correct, "__func__", None) is FusedFilter.correct:  # It reports on a missing reading too.
            return self.correct(belief, observation, **inputs)
        return super()._seen(belief, observation, inputs)

    def run(self, belief: Any, observations: Any, action: Any = None, predict_first: bool = True, **inputs: Any) -> Run:
        if self._fused:
            run = self._run(belief, observations, predict_first, False, {"action": action, **inputs})
            return run._labelled(observations)
        return super().run(belief, observations, action, predict_first, **inputs)

    def smooth(
        self, belief: Any, observations: Any, action: Any = None, predict_first: bool = True, **inputs: Any
    ) -> Run:
        if self._fused:
            run = self._run(belief, observations, predict_first, True, {"action": action, **inputs})
            return run._labelled(observations)
        return super().smooth(belief, observations)

    def _run_tracks(self, tracks: Tracks) -> Run:
        if self._fused and type(self).run is FusedFilter.run:
            return self._fused_tracks(tracks)
        return super()._run_tracks(tracks)

    def _fused_tracks(self, tracks: Tracks) -> Run:
        def alone(own: FusedFilter, belief: Any, observations: Any, predict_first: bool, **inputs: Any) -> Run:
            return own._run(belief, observations, predict_first, False, {"action": None, **inputs})

        together = self._run_together(tracks)
        return join_runs(self._each_track(tracks, alone)) if together is None else together

    def _step_stack(self, verb: str, stack: Stack, observations: Any, inputs: dict[str, Any]) -> Any:
        """`predict`, `correct` or `update` for a `Stack`: a run of one step on every track."""
        if not len(stack):
            return stack
        tracks = Tracks.of_one_step(stack, observations, inputs, verb != "correct")
        return self._fused_tracks(self._seeded(tracks)).final
