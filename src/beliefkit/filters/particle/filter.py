"""The particle filter: its settings and its verbs. One step is in `particle_step.py`."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.stack import Stack
from beliefkit.beliefs.step import Step
from beliefkit.errors import LostTrackWarning, ModelError, warn
from beliefkit.filters.base import Filter, warn_lost
from beliefkit.filters.particle.models import Compiled, Tabled
from beliefkit.filters.particle.resampling import KLD, check_scheme
from beliefkit.filters.particle.smoothing import backward_sample
from beliefkit.filters.particle.step import FIELDS, Stepper
from beliefkit.filters.run import Run
from beliefkit.filters.tracks import Tracks, join_runs
from beliefkit.models.compiled.binding import would_compile
from beliefkit.models.compiled.observability import Observability
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.progress import progress

MOST_PARTICLES = 200_000_000
_FEWEST_PATHS = 5


class ParticleFilter(Filter):
    """For any model, from any belief.

    Args:
        particles: How many, or a `KLD` rule. By default a cloud keeps its size, and any other belief gets 1,000.
        rng: A seed or a `numpy.random.Generator`.
        resampling: "systematic", "stratified", "multinomial" or "residual".
        resample_below: Resample when the effective sample size falls below this share of the particles.
        rescue: Keep the cloud from collapsing. False gives the plain bootstrap filter.
        roughening: After resampling, jitter each component by this times its range times particles^(-1/dimensions).
        inject: A belief to draw fresh particles from, so that a lost state is found again.
        inject_share: The share to replace at each reading, or "adaptive": as the likelihood falls below its average.
        proposal: "optimal" for linear Gaussian sensors, or a `Motion` whose functions may take `observation`.
        tries: The most readings to simulate from each particle, for a sensor that can only draw them.
        keep_clouds: Keep every step's particles, in `run.clouds`.
        device: "cuda" moves, weighs and resamples on an NVIDIA GPU, which pays from about a million particles.
    """

    def __init__(
        self,
        model: Any,
        particles: int | KLD | None = None,
        rng: Any = None,
        resampling: str = "systematic",
        resample_below: float = 0.5,
        rescue: bool = True,
        roughening: float = 0.0,
        inject: Any = None,
        inject_share: float | str = "adaptive",
        proposal: Motion | str | None = None,
        tries: int = 100,
        keep_clouds: bool = False,
        device: str = "cpu",
    ) -> None:
        self.is_discrete = not isinstance(model, Model)
        if self.is_discrete and not hasattr(model, "draw_next"):
            raise ModelError(f"model: expected a Model or a DiscreteModel, not {type(model).__name__}")
        self.model, self.rng = model, checks.generator(rng)
        self.particles = (
            particles if particles is None or isinstance(particles, KLD) else checks.whole("particles", particles, 1)
        )
        if (getattr(particles, "high", particles) or 0) > MOST_PARTICLES:  # type: ignore[operator]
            raise ModelError(f"particles: the limit is {MOST_PARTICLES:,}")
        self.resampling = check_scheme("resampling", resampling)
        self.resample_below = checks.between("resample_below", resample_below, 0, 1)
        self.rescue, self.keep_clouds = rescue and not self.is_discrete, keep_clouds
        self.roughening = checks.between("roughening", roughening, 0, 100)
        self.inject = None if inject is None else self._checked("inject", inject)
        self.inject_share = (
            inject_share if inject_share == "adaptive" else checks.between("inject_share", inject_share, 0, 1)
        )
        if inject is None and inject_share not in ("adaptive", 0):
            raise ModelError("inject_share: needs inject, the belief to draw from")
        if not (proposal in (None, "optimal") or isinstance(proposal, Motion)) or (proposal and self.is_discrete):
            raise ModelError('proposal: expected "optimal" or a Motion, for a continuous model')
        if isinstance(proposal, Motion) and len(model.sensors) > 1:
            raise ModelError("proposal: your own needs a model with one sensor")
        if device not in ("cpu", "cuda") or (device == "cuda" and self.is_discrete):
            raise ModelError(f'device: expected "cpu" or, for a continuous model, "cuda", not {device!r}')
        self.device = device
        self.proposal, self.tries = proposal, checks.whole("tries", tries, 1)
        self._observability: dict[int, Observability] = {}

    @property
    def compiled(self) -> bool:
        if not self.is_discrete:
            return would_compile(self.model)
        from beliefkit.filters.discrete.filter import DiscreteFilter

        return DiscreteFilter(self.model).compiled

    def _checked(self, name: str, belief: Any) -> Any:
        if self.is_discrete and isinstance(belief, Particles):
            states = belief.states
            if (
                states.shape[1] > 1
                or (states % 1).any()
                or not 0 <= states.min() <= states.max() < len(self.model.states)
            ):
                raise ModelError(
                    f"{name}: a discrete model's particles are indices from 0 to {len(self.model.states) - 1}"
                )
        elif self.is_discrete:
            return self.model.belief(belief, name)
        elif not isinstance(belief, Continuous):
            raise ModelError(f"{name}: expected a Gaussian, Uniform, Mixture or Particles, not {type(belief).__name__}")
        return belief

    def _stepper(
        self, verb: str, belief: Any, observations: Any, inputs: Mapping[str, Any], predict_first: bool
    ) -> Stepper:
        belief = self._checked("belief", belief)
        applied: Any
        if self.is_discrete:
            applied = Tabled(self.model, observations, inputs, verb)
        else:
            applied = Compiled(self.model, belief, observations, inputs, verb, self.proposal)
        applied.prepare(predict_first)
        return Stepper(self, applied, belief)

    def _step(self, verb: str, belief: Any, observation: Any, action: Any, inputs: dict[str, Any]) -> Any:
        if isinstance(belief, Stack):
            return self._step_stack(verb, belief, observation, action, inputs)
        stepper = self._stepper(verb, belief, observation, {"action": action, **inputs}, verb != "correct")
        record = stepper.step(0)
        result = stepper.belief(None if verb == "predict" else record, final=True)
        if result.step is not None and result.step.lost:
            warn_lost(None)
        return result

    def run(self, belief: Any, observations: Any, action: Any = None, predict_first: bool = True, **inputs: Any) -> Run:
        return self._forwards(self._stepper("run", belief, observations, {"action": action, **inputs}, predict_first))

    def _forwards(self, stepper: Stepper, lineages: list[np.ndarray] | None = None) -> Run:
        applied, cloud, size = stepper.applied, stepper.cloud, stepper.cloud.size
        table = np.empty((applied.steps, len(applied.names) if self.is_discrete else size * (size + 1)))
        clouds: Any = [] if self.keep_clouds or lineages is not None else None
        records, step = np.zeros(applied.steps, list(FIELDS.items())), 0
        coast, eventful = stepper.native_loop(table) if clouds is None else None, np.zeros(applied.steps, bool)
        with progress("filtering", applied.steps) as report:
            while step < applied.steps:
                report(step)
                totals = None
                if coast is not None and not (applied.gated and stepper.history.rejections.any()):
                    first, (step, totals) = step, coast(step)
                    stepper.coasted(first, step)
                    if totals is None:
                        continue
                if lineages is not None:
                    cloud.lineage = np.arange(cloud.count, dtype=np.int32)
                records[step] = record = stepper.step(step, totals)
                table[step] = stepper.belief(record).probs if self.is_discrete else cloud.moments
                if clouds is not None:
                    clouds.append(stepper.belief(record))
                    if lineages is not None and cloud.lineage is not None:
                        lineages.append(cloud.lineage)
                eventful[step], step = True, step + 1
        if coast is not None:
            for name, values in zip(
                ("log_likelihood", "ess", "particles"), (*coast.scores.T, cloud.count), strict=True
            ):
                np.copyto(records[name], values, where=~eventful)
        last = records[-1].item() if applied.steps else None
        steps = Step(**{name: records[name].copy() for name in FIELDS})
        warn_lost(steps.lost)
        run = Run(steps, stepper.belief(last, final=True), names=self.model.states, angles=cloud.angles, clouds=clouds)
        if self.is_discrete:
            return replace(run, probs=table)
        return replace(run, mean=table[:, :size].copy(), cov=table[:, size:].reshape(-1, size, size).copy())

    def smooth(
        self, belief: Any, observations: Any, action: Any = None, predict_first: bool = True, **inputs: Any
    ) -> Run:
        """As `run`, but each step has seen all the observations. It holds every step's cloud while it works."""
        stepper = self._stepper("smooth", belief, observations, {"action": action, **inputs}, predict_first)
        lineages: list[np.ndarray] = []
        run, fewest = self._forwards(stepper, lineages), (math.inf, 0)
        clouds = list(run.clouds or ())
        for step, cloud, distinct in (
            backward_sample(stepper.applied, run.clouds or (), lineages, self.rng) if clouds else ()
        ):
            for name in ("probs",) if self.is_discrete else ("mean", "cov"):
                getattr(run, name)[step] = getattr(cloud, name)
            clouds[step], fewest = cloud if self.keep_clouds else None, min(fewest, (distinct, -step))
        if fewest[0] < min(_FEWEST_PATHS, len(run.final) / 20):
            message = f"smoothing kept only {fewest[0]} particles at step {-fewest[1]}, so its spread is too small."
            advice = "Use more particles or a Gaussian filter; a motion from a sampler may need its log_density"
            warn(f"{message} {advice}", LostTrackWarning)
        return replace(run, clouds=clouds if self.keep_clouds else None)

    def _tracks(self, *arguments: Any) -> Tracks:  # type: ignore[override]
        return replace(super()._tracks(*arguments), seed=int(self.rng.integers(2**63)))

    def _run_tracks(self, tracks: Tracks) -> Run:
        def run(number: int, *series: Any, **keywords: Any) -> Run:
            own = copy.copy(self)
            own.rng = np.random.default_rng([tracks.seed, number])
            return own.run(*series, **keywords)

        return join_runs(tracks.each(run))
