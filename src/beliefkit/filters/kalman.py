"""The Kalman filter and the extended Kalman filter, on factored covariances.

These functions run once, on symbols, to write a kernel. `project` carries an estimate through a motion or sensor:
along its linearize here, and by sigma points in the unscented filter.
"""

from collections.abc import Callable
from typing import Any

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import Continuous
from beliefkit.errors import ModelError
from beliefkit.filters.gating import WIDENING
from beliefkit.filters.gaussian.driver import GaussianFilter
from beliefkit.filters.gaussian.state import Estimate, LoopCarry, Projection, Report, ReportCarry, State, blank_report
from beliefkit.jit.ir.ops import maximum, minimum
from beliefkit.models.compiled.binding import probe
from beliefkit.models.compiled.bound import LOG_TAU, Additive, residual
from beliefkit.models.compiled.terms import StepContext
from beliefkit.models.functions import STATE_NAMES, UserFunction
from beliefkit.models.model import Model
from beliefkit.numerics.factored import (
    Factor,
    combine,
    condition,
    distance,
    normalizer,
    transform,
    triangularize,
    variances,
)

Project = Callable[[StepContext, Additive, Estimate, Estimate], Projection]
_SETTLED = 1e-4  # Iteration stops once the mean moves by less than this many standard deviations.


def propagate(
    context: StepContext, part: Additive, belief: Estimate, about: Estimate, value: Any, jacobian: Any, noise: Factor
) -> Projection:
    """The belief through the linear map that has this value and these jacobian at `about`."""
    ops = context.ops
    if about is not belief:
        offset = ops.wrapped(belief.mean[:] - about.mean[:], len(belief.mean), context.angles)
        value = combine(ops, value[:], offset, jacobian)
    return Projection(value, transform(ops, belief.factor, jacobian, clean=not part.definite), noise)


def linearize(context: StepContext, part: Additive, belief: Estimate, about: Estimate) -> Projection:
    return propagate(
        context, part, belief, about, *part.linearize(context, about.mean, lambda: belief.std(context.ops))
    )


def predict(context: StepContext, motion: Additive, belief: Estimate, project: Project) -> Estimate:
    """x = f(x), P = F P F' + Q."""
    ops = context.ops
    mean, image, noise = project(context, motion, belief, belief)
    return Estimate(
        ops.wrapped(mean[:], len(mean), context.angles), triangularize(ops, image, noise, clean=not motion.definite)
    )


def correct(
    context: StepContext, sensor: Additive, belief: Estimate, reading: Any, seen: Any, view: Projection
) -> tuple[Estimate, Report]:
    """x = x + K (z - h(x)), P = P - K S K', for the components of the reading that were seen."""
    ops, m = context.ops, sensor.size
    innovation, scale = residual(ops, reading, view.mean, seen, sensor)
    factor, gain, innovation_cov = condition(ops, belief.factor, view.image, view.noise, seen, not sensor.definite)
    mean = ops.wrapped(combine(ops, belief.mean[:], innovation, gain)[:], len(belief.mean), context.angles)

    nis = distance(ops, innovation_cov, innovation, scale)
    log_det, rank = normalizer(ops, innovation_cov)
    std = ops.each(ops.sqrt, variances(ops, view.image)[:] + variances(ops, view.noise)[:])
    shown = ops.each(lambda entry, flag: ops.where(flag > 0.0, entry, float("nan")), innovation[:], seen[:])
    log_likelihood = -0.5 * (nis + log_det + rank * LOG_TAU)
    return Estimate(mean, factor), Report(log_likelihood, nis, nis, ops.vector(shown, m), ops.vector(std, m), gain)


def iterate(
    context: StepContext, sensor: Additive, belief: Estimate, reading: Any, seen: Any, project: Project, iterations: int
) -> tuple[Estimate, Report]:
    """Correct the same belief again and again, each time linearizing about the last result."""
    ops, n = context.ops, len(belief.mean)
    result, report = LoopCarry(ops, State([belief], [])), ReportCarry(ops, blank_report(ops, n, sensor.size))
    left = ops.variable(iterations)
    with ops.builder.repeat_while(lambda: left.value > 0):
        (about,), _ = result.get()
        new, found = correct(context, sensor, belief, reading, seen, project(context, sensor, belief, about))
        change, std, excess = ops.wrapped(new.mean[:] - about.mean[:], n, context.angles), new.std(ops), ops.cell(0.0)
        for i in ops.range(0, n):
            excess.value = maximum(abs(change[i]) - _SETTLED * std[i], excess.value)
        left.value = ops.where(excess.value > 0.0, left.value - 1, 0)
        result.set(State([new], []))
        report.set(found)
    return result.get().modes[0], report.get()


def rts_step(context: StepContext, belief: Estimate, view: Projection, later: Estimate, definite: bool) -> Estimate:
    """The Rauch-Tung-Striebel step: correct the belief by the next state, then average over that state."""
    ops, n, (predicted, image, noise) = context.ops, len(belief.mean), view
    floors = None
    if not definite:  # A noiseless mode can die away until only rounding is left, which the gain would magnify.
        rounding = 1e-22 * later.mean[:] * later.mean[:] + 1e-18 * variances(ops, later.factor)[:]
        floors = ops.vector(ops.each(minimum, rounding, 1e-10 * variances(ops, image)[:]), n)
    given_next, gain, _ = condition(ops, belief.factor, image, noise, None, False, floors)
    surprise = ops.wrapped(later.mean[:] - predicted[:], n, context.angles)
    mean = ops.wrapped(combine(ops, belief.mean[:], surprise, gain)[:], n, context.angles)
    return Estimate(mean, triangularize(ops, transform(ops, later.factor, gain), given_next))


def widen(context: StepContext, belief: Estimate, view: Projection, seen: Any, reads: Any, free: Any) -> Estimate:
    """Multiply the variance that a sensor observes by `WIDENING`, in the components where `free` is 1.

    Among those that it `reads`, only the part P H' (H P H')⁻¹ H P grows, which an exact reading would settle.
    Those that the motion feeds into them, such as a velocity, are scaled whole.
    """
    ops, (n, m) = context.ops, view.image.rows.shape
    _, gain, reading = condition(ops, belief.factor, view.image, Factor(ops.empty(1, m), ops.empty(1), 1), seen, True)
    settled, scaled = ops.empty(m, n), ops.empty(n, n)
    for i in ops.range(0, m):
        settled[i] = combine(ops, 0.0, ops.vector(reading.rows[i], m), gain)[:] * (free * reads)
    for j in ops.range(0, n):
        scaled[j] = belief.factor.rows[j] * (1.0 + (WIDENING**0.5 - 1.0) * free * (1.0 - reads))
    added = Factor(settled, ops.vector((WIDENING - 1.0) * reading.weights[:], m), m)
    return Estimate(belief.mean, triangularize(ops, added, Factor(scaled, belief.factor.weights)))


class ExtendedKalmanFilter(GaussianFilter):
    """For any model with Gaussian noise, linearized at the mean. Derivatives are automatic.

    With `iterations` above 1, a correction is repeated about its own result until it settles, at most that often.
    """

    def __init__(self, model: Model, iterations: int = 1) -> None:
        name = type(self).__name__
        if not isinstance(model, Model):
            advice = ". Use DiscreteFilter or ParticleFilter" * (type(model).__name__ == "DiscreteModel")
            raise ModelError(f"model: {name} needs a Model, not {type(model).__name__}{advice}")
        if not model.is_gaussian:
            raise ModelError(f"model: {name} needs Gaussian noise, given as noise_cov. Use ParticleFilter")
        self.iterations = checks.whole("iterations", iterations, 1)
        super().__init__([model])

    def _project(self, context: StepContext, part: Additive, belief: Estimate, about: Estimate) -> Projection:
        return linearize(context, part, belief, about)

    def _structure(self) -> Any:
        return "linearize", self.iterations

    def _start(self, belief: Any) -> bytes:
        if not isinstance(belief, Continuous):
            raise ModelError(f"belief: expected a Gaussian, not {type(belief).__name__}")
        return belief.to_gaussian()._packed

    def _predict(self, context: StepContext, motions: list[Additive], state: State) -> State:
        return State([predict(context, motions[0], state.modes[0], self._project)], [])

    def _correct(
        self, context: StepContext, sensors: list[Additive], state: State, reading: Any, seen: Any
    ) -> tuple[State, Report]:
        (sensor,), (belief,) = sensors, state.modes
        if self.iterations > 1 and not sensor.affine:
            new, report = iterate(context, sensor, belief, reading, seen, self._project, self.iterations)
        else:
            new, report = correct(
                context, sensor, belief, reading, seen, self._project(context, sensor, belief, belief)
            )
        return State([new], []), report

    def _widen(
        self, context: StepContext, sensors: list[Additive], state: State, seen: Any, reads: Any, free: Any
    ) -> State:
        (sensor,), (belief,) = sensors, state.modes
        return State([widen(context, belief, self._project(context, sensor, belief, belief), seen, reads, free)], [])

    def _rts_step(self, context: StepContext, motions: list[Additive], state: State, later: State) -> State:
        (motion,), (belief,) = motions, state.modes
        view = self._project(context, motion, belief, belief)
        return State([rts_step(context, belief, view, later.modes[0], motion.definite)], [])


class KalmanFilter(ExtendedKalmanFilter):
    """The exact filter for a linear model: matrices, or functions that prove linear in the state."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        for function in (part.mean for part in model.parts):
            if isinstance(function, UserFunction) and function.takes_state():
                found = probe(function, model.size)
                # With a first parameter of another name, only the inputs will tell if it makes a matrix.
                if function.first in STATE_NAMES if found is None else len(found.shape) < 2 and not found.is_affine:
                    raise _not_linear(function.role)

    def _admit(self, parts: list[Any]) -> None:
        for part in parts:
            if not part.affine:
                raise _not_linear(part.role)


def _not_linear(role: str) -> ModelError:
    others = "Use ExtendedKalmanFilter, UnscentedKalmanFilter or ParticleFilter"
    return ModelError(f"model: KalmanFilter needs a linear {role}, and this function is not seen to be one. {others}")
