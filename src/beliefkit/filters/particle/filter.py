"""The particle filter: its settings and its verbs. One step is in `step.py`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import continuous
from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.stack import Stack
from beliefkit.beliefs.step import Step
from beliefkit.errors import LostTrackWarning, ModelError, warn
from beliefkit.filters.base import warn_depleted, warn_lost
from beliefkit.filters.fused import FusedFilter
from beliefkit.filters.particle.models import NativeModel, TableModel
from beliefkit.filters.particle.resampling import KLD, check_scheme
from beliefkit.filters.particle.session import Session
from beliefkit.filters.particle.smoothing import Genealogy
from beliefkit.filters.particle.step import Diagnostics, Stepper
from beliefkit.filters.run import Run
from beliefkit.models.compiled.observability import Observability
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.progress import progress

MOST_PARTICLES = 200_000_000
_FEWEST_PATHS = 5
_RECORD = np.dtype(list(Diagnostics.__annotations__.items()))


class ParticleFilter(FusedFilter, kind="particle"):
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

    rng: np.random.Generator

    def __init__(
        self,
        model: Any,
        particles: int | KLD | None = None,
        rng: checks.Seed = None,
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
        self.is_discrete = isinstance(model, DiscreteModel)
        if not isinstance(model, Model | DiscreteModel):
            raise ModelError(f"model: expected a Model or a DiscreteModel, not {type(model).__name__}")
        self.model, self.rng = model, checks.generator(rng)
        self.particles = (
            particles if particles is None or isinstance(particles, KLD) else checks.whole("particles", particles, 1)
        )
        if (particles.high if isinstance(particles, KLD) else particles or 0) > MOST_PARTICLES:
            raise ModelError(f"particles: the limit is {MOST_PARTICLES:,}")
        self.resampling = check_scheme("resampling", resampling)
        self.resample_below = checks.between("resample_below", resample_below, 0, 1)
        if not isinstance(rescue, bool | np.bool_):
            raise ModelError(f"rescue: expected True or False, not {rescue!r}")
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
        if isinstance(proposal, Motion) and len(self.model.sensors) > 1:
            raise ModelError("proposal: your own needs a model with one sensor")
        if device not in ("cpu", "cuda") or (device == "cuda" and self.is_discrete):
            raise ModelError(f'device: expected "cpu" or, for a continuous model, "cuda", not {device!r}')
        self.device = device
        self.proposal, self.tries = proposal, checks.whole("tries", tries, 1)
        self._observability: dict[int, Observability] = {}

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
            return belief
        return self.model.belief(belief, name) if self.is_discrete else continuous(name, belief)

    def _stepper(
        self, verb: str, belief: Any, observations: Any, inputs: Mapping[str, Any], predict_first: bool
    ) -> Stepper:
        belief, series = self._checked("belief", belief), (observations, inputs, verb, predict_first)
        if self.is_discrete:
            return Stepper(self, TableModel(self.model, *series), belief)
        if self.inject is not None and (size := self.inject.space.size) != belief.space.size:
            raise ModelError(f"inject: has {size} components, but the state has {belief.space.size}")
        return Stepper(self, NativeModel(self.model, belief, *series, self.proposal, self._observability), belief)

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).pop("_session", None)  # It has the old settings.
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def _resumed(self, session: Session, verb: str, belief: Any, observation: Any, action: Any, inputs: Any) -> Stepper:
        sensor = inputs.pop("sensor", None)
        key = verb, sensor if type(sensor) is str else repr(sensor), *inputs
        if (stepper := session.loaded(key, observation, action, inputs.values())) is not None:
            return stepper
        given = {"action": action, **inputs, "sensor": sensor}
        series = observation, given, verb, verb != "correct", self.proposal, self._observability
        bare = Particles._of(belief.states, belief.log_weights, belief.space)  # The model keeps it, and so no history.
        return session.joined(key, NativeModel(self.model, bare, *series), ["action", *inputs])

    def _step(self, verb: str, belief: Any, observation: Any, action: Any, inputs: dict[str, Any]) -> Any:
        session = vars(self).pop("_session", None)  # No other thread can then use it.
        if session is not None and session.last is belief:
            stepper = self._resumed(session, verb, belief, observation, action, inputs)
        elif isinstance(belief, Stack):
            return self._step_stack(verb, belief, observation, {"action": action, **inputs})
        else:
            stepper = self._stepper(verb, belief, observation, {"action": action, **inputs}, verb != "correct")
            session = Session(stepper) if Session.suits(stepper) else None
        stepper.prepare(0)
        found = stepper.step(0)
        if found.lost:
            warn_lost(None)
        if found.depleted and not stepper.history.has_warned:
            self._warn_depleted(stepper, None)
        if session is None:
            return stepper.belief(None if verb == "predict" else found, final=True)
        session.last = new = stepper.belief(None if verb == "predict" else found, stepper.history.copy())
        vars(self)["_session"] = session
        return new

    def _warn_depleted(self, stepper: Stepper, marks: np.ndarray | None) -> None:
        history, cure = stepper.history, self._cure
        if self.is_discrete:
            cure = "Use more particles, or DiscreteFilter, which is exact"
        elif not self.rescue:
            cure = "Use more particles, or rescue=True"
        elif history.is_fixed:
            cure = "Use more particles, or start from a Gaussian, Uniform or Mixture, from which more can be drawn"
        elif history.is_opaque:
            cure = "Use more particles, or let the motion draw from its rng, one state at a time"
        history.has_warned = True
        warn_depleted(marks, cure)

    def _run(self, belief: Any, observations: Any, predict_first: bool, smooth: bool, inputs: dict[str, Any]) -> Run:
        stepper = self._stepper("smooth" if smooth else "run", belief, observations, inputs, predict_first)
        return self._smooth(stepper) if smooth else self._forwards(stepper)

    def _forwards(self, stepper: Stepper, genealogy: Genealogy | None = None) -> Run:
        model, cloud, size, step = stepper.model, stepper.cloud, stepper.cloud.size, 0
        table = np.empty((model.steps, len(self.model.states) if self.is_discrete else len(cloud.moments)))
        clouds: Any = [] if self.keep_clouds or genealogy else None
        records, eventful = np.zeros(model.steps, _RECORD), np.zeros(model.steps, bool)
        native = stepper.native_loop(table) if clouds is None else None
        with progress("filtering", model.steps) as report:
            while step < model.steps:
                report(step)
                end, totals = min(stepper.prepare(step), model.steps - 1), None
                if native is not None and step < end and (model.observability is None or stepper.records.is_clean):
                    first, (step, totals) = step, native(step, end)
                    stepper.passed_natively(first, step)
                    if stepper.history.rank:
                        records["depleted"][first:step] = True
                    if totals is None:
                        stepper.note(step)
                        continue
                records[step] = found = stepper.step(step, totals)
                table[step] = stepper.belief(found).probs if self.is_discrete else cloud.moments
                if clouds is not None:
                    clouds.append(stepper.belief(found))
                if genealogy is not None:
                    genealogy.add(clouds[-1])
                eventful[step], step = True, step + 1
        if native is not None:
            quiet: dict[str, Any] = {
                "log_likelihood": native.scores[:, 0],
                "ess": native.scores[:, 1],
                "particles": cloud.count,
            }
            for name, values in quiet.items():
                np.copyto(records[name], values, where=~eventful)
        steps = Step(**{name: records[name].copy() for name in Diagnostics._fields})
        warn_lost(steps.lost)
        if steps.depleted.any():
            self._warn_depleted(stepper, steps.depleted)
        final = stepper.belief(Diagnostics._make(records[-1].item()) if model.steps else None, final=True)
        described = {"names": self.model.states, "angles": cloud.space.angles, "clouds": clouds}
        if self.is_discrete:
            return Run(steps, final, probs=table, **described)
        mean, cov = table[:, :size].copy(), table[:, size:].reshape(-1, cloud.space.dof, cloud.space.dof).copy()
        return Run(steps, final, mean, cov, rotations=cloud.space.rotations, **described)

    def _smooth(self, stepper: Stepper) -> Run:
        """It holds every step's cloud while it works."""
        genealogy = Genealogy(stepper.cloud)
        if stepper.rescue is not None:
            stepper.rescue.rewritten = genealogy.rewrite
        run, fewest = self._forwards(stepper, genealogy), (math.inf, 0)
        clouds = list(run.clouds or ())
        for step, cloud, effective in genealogy.backward_sample(stepper.model, self.rng):
            for name in ("probs",) if self.is_discrete else ("mean", "cov"):
                getattr(run, name)[step] = getattr(cloud, name)
            clouds[step], fewest = cloud if self.keep_clouds else None, min(fewest, (effective, -step))
        if fewest[0] < min(_FEWEST_PATHS, len(run.final) / 20):
            message = f"smoothing kept only {fewest[0]:.0f} particles at step {-fewest[1]}, so its spread is too small."
            advice = "Use more particles or a Gaussian filter; a motion from a sampler may need its log_density"
            warn(f"{message} {advice}", LostTrackWarning)
        return replace(run, clouds=clouds if self.keep_clouds else None)
