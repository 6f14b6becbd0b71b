"""The Kalman filter and the extended Kalman filter, which run the equations in `kalman.py`."""

import contextlib
import copy
from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.gaussian import FlexibleGaussian, Gaussian
from beliefkit.beliefs.packed import LARGE
from beliefkit.errors import ModelError
from beliefkit.filters import kalman
from beliefkit.filters.base import Filter
from beliefkit.filters.gaussian.driver import GaussianFilter
from beliefkit.filters.gaussian.state import Estimate, Report, State, Transformed, blank_report
from beliefkit.filters.iteration import iterate
from beliefkit.filters.run import Run
from beliefkit.models.compiled.binding import check_dense, probe
from beliefkit.models.compiled.bound import Additive
from beliefkit.models.compiled.terms import Constant, StepContext
from beliefkit.models.functions import STATE_NAMES, UserFunction
from beliefkit.models.model import Model
from beliefkit.models.series import each_step, elapses, one_track, series_of

if TYPE_CHECKING:
    from beliefkit.models.compiled.locality import Locality


class ExtendedKalmanFilter(GaussianFilter, kind="extended"):
    """For any model with Gaussian noise, linearized at the mean. Derivatives are automatic.

    With `iterations` above 1, a correction is repeated about its own result until it settles, at most that often.
    """

    def __init__(self, model: Model, iterations: int = 1) -> None:
        name = type(self).__name__
        if not isinstance(model, Model):
            advice = ". Use DiscreteFilter or ParticleFilter" if type(model).__name__ == "DiscreteModel" else ""
            raise ModelError(f"model: {name} needs a Model, not {type(model).__name__}{advice}")
        if not model.is_gaussian:
            raise ModelError(f"model: {name} needs Gaussian noise, given as noise_cov. Use ParticleFilter")
        self.iterations: Any = checks.whole("iterations", iterations, 1)
        super().__init__([model], self._tables_for(model))

    def _tables_for(self, model: Model) -> list[Constant]:
        return []

    def _on(self, model: Model, sources: int) -> Self:
        """A filter with the same settings, for the model of a local step."""
        twin = copy.copy(self)
        twin._sources = sources
        GaussianFilter.__init__(twin, [model], self._tables_for(model))
        return twin

    @cached_property
    def _locality(self) -> "Locality":
        from beliefkit.models.compiled.locality import Locality

        return Locality()

    @property
    def compiled(self) -> bool:
        only_local = "_locality" in vars(self) and bool(self._locality._built) and not self.model._bound
        return only_local or super().compiled  # A step is local only if its functions trace.

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_locality"}

    def _checked_step(self, verb: str, key: Any, belief: Any, observation: Any, inputs: dict[str, Any]) -> Any:
        if _may_be_local(belief):
            from beliefkit.filters.gaussian.local import local_step

            series = one_track(self._interface, observation, inputs, single=True)
            if (new := local_step(self, verb, belief, series, inputs)) is not None:
                return new
        return super()._checked_step(verb, key, belief, observation, inputs)

    def _run(self, belief: Any, observations: Any, predict_first: bool, smooth: bool, inputs: dict[str, Any]) -> Run:
        """A step at a time, if the motion is local."""
        if not smooth and _may_be_local(belief):
            observations = series_of(observations)
            if self._moves_locally(belief, each_step(observations, inputs)):
                return Filter.run(self, belief, observations, predict_first=predict_first, **inputs)
        return super()._run(belief, observations, predict_first, smooth, inputs)

    def _moves_locally(self, belief: Gaussian, steps: list[tuple[Any, dict[str, Any]]]) -> bool:
        """Judged at the last step that takes time and has the motion's inputs."""
        for _, inputs in reversed(steps):
            with contextlib.suppress(ModelError):
                series = one_track(self._interface, None, inputs, single=True)
                if elapses(series.row(0, 0).get("dt", 1)).all():
                    return self._locality.plan(self.model, belief, series, True, None) is not None
        return bool(steps)

    def _structure(self) -> Hashable:
        return type(self), self.iterations, self._sources

    def _keeps_groups(self, parts: list[Any]) -> bool:
        return True

    def _start(self, belief: Any) -> bytes:
        if not isinstance(belief, Continuous):
            raise ModelError(f"belief: expected a Gaussian, not {type(belief).__name__}")
        return belief.to_gaussian()._packed

    def _transform(self, context: StepContext, part: Additive, belief: Estimate, about: Estimate) -> Transformed:
        return kalman.linearize(context, part, belief, about)

    def _predict(self, context: StepContext, motions: list[Additive], state: State) -> State:
        return State([kalman.predict(context, motions[0], state.modes[0], self._transform)], [])

    def _most_iterations(self, context: StepContext, belief: Estimate) -> Any:
        return self.iterations

    def _correct(
        self, context: StepContext, sensors: list[Additive], state: State, z: Any, seen: Any
    ) -> tuple[State, Report]:
        (sensor,), (belief,) = sensors, state.modes

        def correct(about: Estimate) -> tuple[Estimate, Report]:
            return kalman.correct(context, sensor, belief, z, seen, self._transform(context, sensor, belief, about))

        most = self._most_iterations(context, belief)
        if (isinstance(most, int) and most == 1) or sensor.affine:
            new, report = correct(belief)
        else:
            new, report, _ = iterate(context, correct, belief, blank_report(context.ops, belief.dof, sensor.dof), most)
        return State([new], []), report

    def _rts_step(self, context: StepContext, motions: list[Additive], state: State, later: State) -> State:
        (motion,), (belief,) = motions, state.modes
        moved = self._transform(context, motion, belief, belief)
        return State([kalman.rts_step(context, belief, moved, later.modes[0], motion.definite)], [])


class KalmanFilter(ExtendedKalmanFilter, kind="kalman"):
    """The exact filter for a linear model: matrices, or functions that prove linear in the state."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        if any(part.rotations for part in model.parts):
            raise ModelError("model: rotations are not linear. Use ExtendedKalmanFilter or UnscentedKalmanFilter")
        for function in (part.mean for part in model.parts):
            if isinstance(function, UserFunction) and function.takes_state() and _is_curved(function, model.size):
                raise _not_linear(function.role)

    def _admit(self, parts: list[Additive]) -> None:
        for part in parts:
            if not part.affine:
                raise _not_linear(part.role)


def _may_be_local(belief: Any) -> bool:
    """Whether its size is large, or changes."""
    if not isinstance(belief, Gaussian) or (type(belief) is Gaussian and len(belief._packed) < 8 * LARGE**2 // 2):
        return False
    check_dense(size := belief.space.size)
    return size >= LARGE or type(belief) is FlexibleGaussian


def _is_curved(function: UserFunction, size: int | None) -> bool:
    """Whether it is already clear, before any input is known, that the function is not linear."""
    trace = probe(function, size)
    if trace is None:  # With a first parameter of another name, only the inputs will tell if it makes a matrix.
        return function.first in STATE_NAMES
    return len(trace.shape) < 2 and not trace.is_affine


def _not_linear(role: str) -> ModelError:
    others = "Use ExtendedKalmanFilter, UnscentedKalmanFilter or ParticleFilter"
    return ModelError(f"model: KalmanFilter needs a linear {role}, and this function is not seen to be one. {others}")
