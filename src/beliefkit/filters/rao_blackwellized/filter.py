"""The Rao-Blackwellized particle filter (Schön, Gustafsson and Nordlund, 2005). For a map, it is FastSLAM.

Each particle is an extended Kalman filter. After each prediction its sampled components are drawn from its Gaussian,
which is then conditioned on them. A reading corrects each Gaussian, and weighs each particle by its likelihood.
"""

import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import continuous
from beliefkit.beliefs.gaussian_particles import Block, GaussianParticles
from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.step import Step
from beliefkit.errors import ModelError
from beliefkit.filters import gating
from beliefkit.filters.base import Filter
from beliefkit.filters.particle.depletion import Families, fewest_independent
from beliefkit.filters.particle.tempering import pick, weigh
from beliefkit.filters.rao_blackwellized import kernel
from beliefkit.models.compiled.binding import check_belief
from beliefkit.models.compiled.diagnosis import check_step, not_finite
from beliefkit.models.compiled.launcher import Launcher
from beliefkit.models.compiled.locality import Locality
from beliefkit.models.compiled.observability import Observability
from beliefkit.models.model import Model
from beliefkit.models.series import Series, elapses, one_track

_DEFAULT_COUNT = 200
_LARGEST_UNROLLED = 7
_MOST_NUMBERS = 1 << 28  # In the covariances that one step touches.


class _Touched(NamedTuple):
    """The components that a step touched, and each particle's mean, covariance root, log-likelihood and NIS there."""

    launcher: Launcher
    components: list[int]
    means: np.ndarray
    roots: np.ndarray
    scores: np.ndarray


class RaoBlackwellizedFilter(Filter[GaussianParticles], kind="rao_blackwellized"):
    """Particles for some components, and in each particle a Gaussian for the rest. It has no smoother.

    Args:
        sampled: The indices of the components to sample: those that the model is far from linear in.
        particles: How many. By default a cloud keeps its size, and any other belief gets 200.
        rng: A seed or a `numpy.random.Generator`.
    """

    rng: np.random.Generator
    _cure = "Use more particles, sample fewer components, or use a Gaussian filter"

    def __init__(self, model: Model, sampled: Any, particles: int | None = None, rng: checks.Seed = None) -> None:
        if not isinstance(model, Model):
            raise ModelError(f"model: RaoBlackwellizedFilter needs a Model, not {type(model).__name__}")
        if any(sensor.mean is None and sensor.scorer is None for sensor in model.sensors.values()):
            raise ModelError("model: a sensor that only draws has no likelihood. Use ParticleFilter")
        super().__init__(model)
        self.sampled, self.rng = tuple(sorted(checks.indices("sampled", sampled, model.size))), checks.generator(rng)
        if not self.sampled:
            raise ModelError("sampled: expected at least one component. With none, use ExtendedKalmanFilter")
        self.particles = None if particles is None else checks.whole("particles", particles, 1)
        self._observability: dict[int, Observability] = {}

    @cached_property
    def _locality(self) -> Locality:
        return Locality(traces_noise=True)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_locality"}

    def predict(self, belief: Any, action: Any = None, **inputs: Any) -> GaussianParticles:
        belief, inputs = self._resampled(self._start(belief)), {"action": action, **inputs}
        series = one_track(self.model._interface, None, inputs, single=True)
        check_step(series, 0, 0, True)
        if "dt" in series.columns and not elapses(series.row(0, 0)["dt"]).all():
            return belief
        touched = self._touch(belief, series, inputs, None)
        if len(touched.components) == belief.space.size:
            belief = belief._with(_founders=np.arange(len(belief)))
        return self._joined(belief, touched, belief.cloud.log_weights, None)

    def correct(self, belief: Any, observation: Any, action: Any = None, **inputs: Any) -> GaussianParticles:
        belief, inputs = self._resampled(self._start(belief)), {"action": action, **inputs}
        series = one_track(self.model._interface, observation, inputs, single=True)
        check_step(series, 0, 0, False)
        if np.isnan(series.observations).all():
            return belief
        touched, logs = self._touch(belief, series, inputs, observation), belief.cloud.log_weights
        (scores, distances), ((index, (part,)),) = touched.scores.T, touched.launcher.sensors.items()
        if (logs + scores).max() == -math.inf:
            raise series.impossible(0, 0, "No particle can explain it. If it can happen, use more particles.")
        weights, log_likelihood, ess = weigh(logs + scores)
        count = part.count_seen(touched.launcher.series.observations[0, 0])
        nis, limit = distances.min(), math.inf if part.gate is None else part.gate.array[count]
        gate, rejected, lost, scale = gating.Gate(belief._gate), bool(nis > limit), bool(nis > gating.far(count)), None
        if touched.launcher.observability is not None:
            reading = gating.Reading(nis, count, 0.0)
            gate, locked, scale = gate.after(index, rejected, reading, touched.launcher.observability)
            lost = locked if rejected else lost
        if rejected:
            touched = self._widened(belief, touched, 1.0 if scale is None else scale)
            log_likelihood = gating.rejected_log_likelihood(log_likelihood, nis, limit, count)
        else:
            logs = logs + scores - log_likelihood
        depleted = self._is_depleted(belief, weights, ess) and not rejected
        step = Step(
            log_likelihood=float(log_likelihood), ess=float(ess), rejected=rejected, lost=lost, depleted=depleted
        )
        return self._joined(belief, touched, logs, step)._with(_gate=gate.records)

    def _advance(self, belief: Any, observation: Any, inputs: dict[str, Any], moves: bool) -> tuple[Any, Any]:
        return super()._advance(self._start(belief), observation, inputs, moves)

    def _start(self, belief: Any) -> GaussianParticles:
        if isinstance(belief, GaussianParticles) and belief.sampled == self.sampled:
            return belief if self.particles in (None, len(belief)) else self._taken(belief, self.particles)
        belief = continuous("belief", belief)
        space = check_belief(self.model, belief)
        checks.indices("sampled", self.sampled, space.size)
        count = self.particles or (len(belief) if isinstance(belief, Particles) else _DEFAULT_COUNT)
        if any(0 < len({*range(start, start + 4)} & {*self.sampled}) < 4 for start in space.rotations):
            raise ModelError(f"sampled: {list(self.sampled)} holds part of a rotation. Give all four of its components")
        return GaussianParticles._drawn(belief, self.sampled, space, count, self.rng)

    def _resampled(self, belief: GaussianParticles) -> GaussianParticles:
        """The same belief, with equal weights if its effective sample size has fallen below half."""
        return self._taken(belief, len(belief)) if belief.cloud.ess < len(belief) / 2 else belief

    def _taken(self, belief: GaussianParticles, count: int) -> GaussianParticles:
        ancestors = pick(belief.weights, count, self.rng)
        cloud = Particles._of(belief.cloud.states[ancestors], np.full(count, -math.log(count)), belief.space)
        blocks = [Block(components, roots[ancestors]) for components, roots in belief._blocks]
        return belief._with(cloud=cloud, _blocks=blocks, _founders=belief._founders[ancestors])

    def _is_depleted(self, belief: GaussianParticles, weights: np.ndarray, ess: float) -> bool:
        """Whether too few independent particles are left. Near copies are counted only before resampling."""
        count, states = len(belief), belief.cloud.states[:, self.sampled]
        if ess < count / 2:
            ess = min(ess, Families.of(states, belief.space.select(self.sampled)).fewest)
        # A Gaussian that never moves, such as a landmark, never forgets the path that it came by.
        ess = min(ess, 1 / np.square(np.bincount(belief._founders, weights)).sum())
        for values in states.T[(states[1:] == states[:-1]).any(axis=0)]:  # A constant, whose copies lie side by side.
            if len(starts := np.flatnonzero(np.diff(values, prepend=math.inf))) > 1 and (values % 1).any():
                ess = min(ess, 1 / np.square(np.add.reduceat(weights, starts)).sum())
        return bool(ess < fewest_independent(count))

    def _touch(
        self, belief: GaussianParticles, series: Series, inputs: Mapping[str, Any], observation: Any
    ) -> _Touched:
        """Predict, or else correct by the observation, on as few components as that takes."""
        model, moves, components = self.model, observation is None, list(range(belief.space.size))
        sensor, known = None if moves else model.sensor_named(inputs.get("sensor")), self._observability
        if (plan := self._locality.plan(model, belief.cloud, series, moves, sensor)) is not None:
            components = sorted(
                {*plan.components, *(i for each, _ in belief._blocks_of(plan.components) for i in each)}
            )
            few = plan.space.select(components)
            model, known = self._locality.restricted(model, plan, components, few, lambda small: (small, {}))
            series = one_track(model._interface, observation, plan.inputs(inputs, model, components, 0), single=True)
        if len(belief) * len(components) ** 2 > _MOST_NUMBERS:
            raise ModelError(f"particles: {len(belief):,} covariances of {len(components):,} components are too many")

        means, roots = belief.cloud.states[:, components].copy("C"), belief._roots(components)
        cloud = Particles._of(belief.cloud.states[:2, components], np.zeros(2), belief.space.select(components))
        launcher = Launcher([model], cloud, series, moves, not moves, largest_unrolled=_LARGEST_UNROLLED, known=known)
        sampled, scores = tuple(k for k, i in enumerate(components) if i in self.sampled), np.zeros((len(belief), 2))
        (part,) = launcher.parts
        others = ~sum(1 << k for k in sampled)
        if not (moves or kernel.is_gaussian(part)) and any(mask & others for mask in part.dependence):
            raise ModelError("sampled: must hold every component that a sensor without Gaussian noise reads")
        write = partial(kernel.write, launcher, sampled)
        launch = launcher.launch(("each particle", sampled), write, means=means, roots=roots, scores=scores)
        launch(len(belief), int(self.rng.integers(2**62)) if moves else 0)
        check_step(series, 0, 0, False)
        sound = np.isfinite(means.sum(axis=1) + roots.sum(axis=(1, 2))) & (scores[:, 0] < math.inf)
        if not sound.all():
            raise launcher.explain(belief.cloud.states[sound.argmin(), components], 0, moves) or not_finite(series, 0)
        return _Touched(launcher, components, means, roots, scores)

    def _widened(self, belief: GaussianParticles, touched: _Touched, scale: Any) -> _Touched:
        """As it was before the reading, with each deviation multiplied by its `scale`."""
        space, means = touched.launcher.space, belief.cloud.states[:, touched.components]
        if np.any(scale != 1):
            mean, deviations = space.centred(means, belief.weights)
            means = space.plus(mean, deviations * scale)
        return touched._replace(means=means, roots=belief._roots(touched.components) * scale)

    def _joined(
        self, belief: GaussianParticles, touched: _Touched, log_weights: np.ndarray, step: Step | None
    ) -> GaussianParticles:
        """The belief with these components replaced. Those that are not sampled become one block."""
        states, replaced = belief.cloud.states.copy(), set(touched.components)
        states[:, touched.components] = touched.means
        blocks = [block for block in belief._blocks if block.components[0] not in replaced]
        if own := [k for k, i in enumerate(touched.components) if i not in self.sampled]:
            places = np.array(touched.launcher.space.places(own))
            block = Block(tuple(touched.components[k] for k in own), touched.roots[:, places[:, None], places])
            blocks.append(block)
        return belief._with(cloud=Particles._of(states, log_weights, belief.space, step=step), _blocks=blocks)
