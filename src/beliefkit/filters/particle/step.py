"""One step of the particle filter, in stages: propose, weigh, temper, gate, resample and move."""

import copy
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from beliefkit.beliefs.history import Birth, History
from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.step import Step
from beliefkit.filters import gating
from beliefkit.filters.particle.cloud import Cloud, Totals
from beliefkit.filters.particle.cloud_kernels import MOST_MOMENTS, MOVE, PROPOSE, STEP, WEIGH
from beliefkit.filters.particle.depletion import Families
from beliefkit.filters.particle.gpu import DeviceCloud
from beliefkit.filters.particle.history import Recorder
from beliefkit.filters.particle.injection import draw_into, inject, normalize, roughen, widen
from beliefkit.filters.particle.models import CloudModel, NativeModel
from beliefkit.filters.particle.native_loop import NativeLoop
from beliefkit.filters.particle.readings import as_gaussian, has_fallen
from beliefkit.filters.particle.resampling import KLD, ancestors_of
from beliefkit.filters.particle.rescue import Rescue
from beliefkit.filters.particle.sensors import SensorRecords, plunge
from beliefkit.filters.particle.tempering import Tempered
from beliefkit.filters.particle.upkeep import Upkeep
from beliefkit.numerics.spaces import Space

if TYPE_CHECKING:
    from beliefkit.filters.particle.filter import ParticleFilter

_DEFAULT_COUNT = 1000
_UNGATED = gating.Reading(nis=1, count=1, gain=0.0), 0.0
_COLLAPSED = 3.0  # An effective sample size, in a cloud of 20 times as many or more.
_A_DIRECTION = 8  # With fewer particles for each, resampling flattens a cloud.


@lru_cache(maxsize=64)
def _few(count: int, space: Space) -> float:
    return min(max(2 * math.sqrt(count), _A_DIRECTION * space.dof), count / 5)


class Diagnostics(NamedTuple):
    """The fields of a cloud's `step`."""

    log_likelihood: float
    ess: float
    particles: int
    resampled: bool = False
    refreshed: bool = False
    stages: int = 0
    injected: int = 0
    rejected: bool = False
    lost: bool = False
    depleted: bool = False


@dataclass(slots=True)
class Weighing:
    """One reading on its way through the stages. The cloud holds its weights, which are not yet accepted.

    `nis` is the least squared distance of a particle from the reading, or the estimate that tempering makes.
    `families` are counted only if the cloud is about to be resampled, and may be worn.
    """

    step: int
    sensor: int
    limit: float
    log_likelihood: float
    ess: float
    nis: float
    tempered: Tempered | None = None
    families: Families | None = None


class Stepper:
    """A cloud on its way through a series, under the `settings` of a filter."""

    def __init__(self, settings: "ParticleFilter", model: CloudModel, belief: Any) -> None:
        self.settings, self.model, self.rng = settings, model, settings.rng
        given, count = isinstance(belief, Particles), settings.particles
        if given and belief.rotations != model.space.rotations:
            belief = Particles(belief.states, log_weights=belief.log_weights, rotations=model.space.rotations)
        self.rule = count if isinstance(count, KLD) else None
        self.wanted = count.high if isinstance(count, KLD) else count or (len(belief) if given else _DEFAULT_COUNT)
        shape = model.space, len(belief) if given else self.wanted, self.wanted
        self.cloud = cloud = Cloud(*shape) if settings.device == "cpu" else DeviceCloud(*shape).attach(model)
        if given:
            cloud.points[:] = belief.states
        else:
            draw_into(cloud.points, belief, self.rng)

        self.records = SensorRecords(belief._records if given else (), model.sensor_count)
        self.far = gating.far(model.width)
        self._given = belief.states.T if given else None  # The particles, until they first change.

        known = belief._history if given else None
        self.history = History(is_bare=given) if known is None else known.copy()
        self.recorder: Recorder | None = None
        self.rescue: Rescue | None = None
        if settings.rescue and isinstance(model, NativeModel):
            self.recorder = Recorder(self.history, model, cloud)
            self.rescue = Rescue(self.recorder, cloud, self.rng, settings.device != "cpu")
            if known is None:
                self.recorder.start_from(belief)
        elif model.classes is None:
            self.history.forget()
        elif known is None or known.last is None:
            start = belief if given else Particles(cloud.points)
            self.history = History.started(Birth(start._source()), start.states.T)
        self.upkeep = Upkeep(settings, model, cloud, self.history, self.rescue, self.wanted)
        if not given:  # Only now, since the history needs angles as they were drawn.
            normalize(cloud.points, cloud.space)
        cloud.settle(belief.log_weights if given else None)
        if self.rule is None and cloud.count < self.wanted:  # Copies of a few particles part at the first move.
            cloud.summarize()
            self._copy_particles(self.wanted)
            self._given, self.history.is_bare = None, bool(model.only_draws)  # Then they cannot be moved.

    def with_model(self, model: NativeModel) -> "Stepper":
        """One that goes on with the same cloud, through another series."""
        twin = copy.copy(self)
        twin.model, twin.far = model, gating.far(model.width)
        if self.recorder is not None:
            twin.recorder = Recorder(self.history, model, self.cloud)
            twin.rescue = Rescue(twin.recorder, self.cloud, self.rng, False)
        twin.upkeep = Upkeep(self.settings, model, self.cloud, self.history, twin.rescue, self.wanted)
        return twin

    def prepare(self, step: int) -> int:
        """Before a step's first pass. Gives the step up to which it need not be called again."""
        if self.recorder is None:
            return self.model.steps
        given, self._given = self._given, None
        return min(self.model.steps, step + self.recorder.prepare(step, given))

    def step(self, step: int, totals: Totals | None = None) -> Diagnostics:
        """Do a step, or finish one whose pass gave `totals`. Leaves the moments in the cloud."""
        cloud, sensor, count, history = self.cloud, self.model.sensors[step], self.cloud.count, self.history
        if sensor < 0:
            ess = self._checked(step, totals or self._pass(step, MOVE * self.model.moves[step])).ess
            self.note(step + 1)
            cloud.finish_moments()
            return Diagnostics(0.0, ess, count, depleted=history.rank > 0)

        injected = self._injection(sensor)
        totals = self._checked(step, totals or self.propose(step, injected) or self.weigh(step, injected))
        self.note(step + 1)
        weighing = Weighing(step, sensor, self.model.gate(step), totals.log_total, totals.ess, totals.nearest)
        reading, score = _UNGATED if self.model.observability is None else self._as_gaussian(weighing)
        weighing.families = self.upkeep.survey(totals.ess)
        self.temper(weighing)
        rejected, lost = self.gate(weighing, reading)
        resampled = refreshed = False
        if rejected:
            score = gating.rejected_log_likelihood(score, reading.nis, weighing.limit, reading.count)
        else:
            score, lost = weighing.log_likelihood, self.accept(weighing)
            resampled, refreshed = self.resample(weighing)
        self.upkeep.judge_classes()
        if rejected or resampled:
            cloud.summarize()
        cloud.finish_moments()
        stages, history.was_lost = weighing.tempered.stages if weighing.tempered and not rejected else 0, lost
        return Diagnostics(
            score, totals.ess, cloud.count, resampled, refreshed, stages, injected, rejected, lost, history.rank > 0
        )

    def note(self, end: int) -> None:
        """Add the steps before `end` to the history."""
        if self.recorder is not None:
            self.recorder.add(end)

    def propose(self, step: int, injected: int) -> Totals | None:
        """Move and weigh by the proposal. None if there is none, or if its weights are poor: then nothing moved."""
        cloud = self.cloud
        if injected or not self.model.proposes[step]:
            return None
        totals = self._pass(step, PROPOSE)
        if not (totals.ess >= self._few() and totals.nearest <= self.model.gate(step)):
            return None
        cloud.states, cloud.spare = cloud.spare, cloud.states
        if self.recorder is not None:
            self.recorder.flags[step] = STEP | PROPOSE
        return totals

    def weigh(self, step: int, injected: int) -> Totals:
        """Move by the motion and weigh by the reading, in one pass where nothing comes between them."""
        move, only_draws = MOVE * self.model.moves[step], self.model.sensors[step] in self.model.only_draws
        if injected or only_draws:
            self._checked(step, self._pass(step, move))
            birth = inject(self.cloud, self.settings.inject, injected, self.rng) if injected else None
            if self.recorder is not None and birth is not None and not only_draws:
                self.recorder.add_birth(step, *birth)
            else:
                self._break_off(step + 1)
            return self._by_rejection(step) if only_draws else self._pass(step, WEIGH)
        totals = self._pass(step, move | WEIGH)
        if self.recorder is not None:
            self.recorder.witness(step)
        return totals

    def _break_off(self, end: int) -> None:
        """The steps before `end` cannot be replayed."""
        self.note(end)
        self.history.forget()

    def temper(self, weighing: Weighing) -> None:
        """Apply a reading in stages if it would leave too few particles, or seems too far off for the gate."""
        rescue, history, left = self.rescue, self.history, weighing.ess
        if rescue is None or weighing.log_likelihood == -math.inf:
            return
        if weighing.families is not None and rescue.can_refresh and not history.is_bare:
            left = weighing.families.independent(left, self.cloud.count)
        if not (left < self._few() or weighing.nis > weighing.limit) or self.upkeep.is_fixed():
            return
        has_failed = history.was_lost or self.records.gate._keeps_rejecting(weighing.sensor)
        if has_failed and weighing.nis > self.far and rescue.is_overdrawn:
            return
        # For a linear Gaussian model, the strain and the squared distance that is left add up to the innovation's.
        scaled = weighing.sensor not in self.model.unscaled
        peak = (self.cloud.scores().max() + weighing.nis / 2) if scaled else math.nan
        weighing.tempered = tempered = rescue.temper(min(weighing.limit, self.far))
        if tempered is not None:
            weighing.log_likelihood = tempered.log_likelihood
            weighing.nis = tempered.strain + (2 * float(peak - tempered.chains.now.mean()) if scaled else 0)

    def gate(self, weighing: Weighing, reading: gating.Reading) -> tuple[bool, bool]:
        """Whether the reading is rejected, and whether the gate has locked out the truth. Then the cloud is widened."""
        cloud, records, rejected = self.cloud, self.records, bool(weighing.nis > weighing.limit)
        if self.model.observability is None:
            return False, False
        records.gate, lost, scale = records.gate.after(weighing.sensor, rejected, reading, self.model.observability)
        if rejected and self.recorder is not None:
            self.recorder.reject()
        if scale is not None:
            before, logs = cloud.points.copy(), cloud.log_weights
            source = widen(cloud, scale, self.rng)
            undefined = np.isnan(self.model.log_likelihoods(cloud, weighing.step))
            cloud.points[undefined] = before[undefined]
            cloud.settle(logs)
            if self.recorder is not None:
                self.recorder.start(source, cloud.copy_of_states())
        return rejected, lost

    def accept(self, weighing: Weighing) -> bool:
        """Make the new weights the cloud's. Gives whether the cloud fails to explain the reading."""
        sensor, score = weighing.sensor, weighing.log_likelihood
        if score == -math.inf:
            advice = "No particle can explain it. If it can happen, use more particles or inject some."
            raise self.model.impossible(weighing.step, advice)
        collapsed = weighing.ess < _COLLAPSED < self.cloud.count / 20 and not (
            weighing.tempered or self.upkeep.is_fixed()
        )
        if self.settings.inject is not None:
            self.records.average(sensor, score)
        if weighing.tempered is None:
            self.cloud.accept(score)
        else:
            self.upkeep.move(weighing.tempered.chains)
        watched = sensor in self.model.watched
        fallen = watched and has_fallen(self.records, self.cloud, self.history, self.model, weighing.step, score)
        return fallen or bool(weighing.nis > self.far or collapsed)

    def resample(self, weighing: Weighing) -> tuple[bool, bool]:
        """Gives whether the cloud was resampled, and whether it was found worn down and was moved."""
        cloud, settings, refreshed = self.cloud, self.settings, False
        count = self.wanted if self.rule is None else self._adapted_count(self.rule)
        uneven = weighing.tempered is None and weighing.ess < settings.resample_below * count
        if uneven and count == cloud.count and self.upkeep.is_fixed():
            self.upkeep.judge_fixed(weighing.ess)
            return False, False
        if uneven:
            refreshed = self.upkeep.refresh(weighing.families, weighing.ess)
        if count != cloud.count or (uneven and not refreshed):
            self._copy_particles(count)
        elif not (refreshed or weighing.tempered):
            return False, False
        if settings.roughening and not settings.is_discrete and weighing.tempered is None:
            roughen(cloud, settings.roughening, self.rng)
            self.history.forget()
        return True, refreshed

    def _copy_particles(self, count: int) -> None:
        cloud, scheme = self.cloud, self.settings.resampling
        if scheme == "systematic":
            ancestors = cloud.resample_systematically(count, self.rng.random())
        else:
            cloud.take(ancestors := ancestors_of(np.exp(cloud.log_weights), count, scheme, self.rng))
        if self.recorder is not None:
            self.recorder.resampled(ancestors)

    def belief(self, found: Diagnostics | None, history: History | None = None, final: bool = False) -> Particles:
        """The cloud as a value. The `final` one takes over the buffers, and the history."""
        cloud, step = self.cloud, None if found is None else Step(**found._asdict())
        if final and self.recorder is not None:
            self.recorder.finish(self.settings.device != "cpu")
        points = cloud.points if final and 2 * cloud.count > len(cloud.logs) else cloud.points.copy("K")
        if final:
            history = self.history
            del cloud.spare, cloud.weights, cloud.new_logs
        mean, cov = cloud.copy_of_moments() if self.model.steps else (None, None)
        memory = self.records.table.copy(), history
        return Particles._of(points, cloud.log_weights, cloud.space, mean, cov, step, *memory, self.model.names)

    def native_loop(self, table: np.ndarray) -> NativeLoop | None:
        """What runs uneventful steps natively, if the cloud is small and the settings leave such steps plain."""
        settings, model, cloud = self.settings, self.model, self.cloud
        special = settings.inject or settings.proposal or self.rule or settings.device != "cpu" or not model.plain
        if special or not isinstance(model, NativeModel) or cloud.count != self.wanted:
            return None
        if cloud.blocks >= 2 * model.passes.grain or cloud.size > MOST_MOMENTS:
            return None
        ess = max(self._few(), settings.resample_below * cloud.count, _COLLAPSED)
        bounds = ess, min(self.far, model.tightest_gate), plunge(model.width)
        seeds = np.empty(model.steps, np.uint64) if self.recorder is None else self.recorder.seeds
        return NativeLoop(cloud, model, self.rng, bounds, self.records.levels, seeds, table)

    def passed_natively(self, first: int, end: int) -> None:
        """Bring the sensors' records up to date with steps that the native loop did."""
        observability, records = self.model.observability, self.records
        if self.history.was_lost and max(self.model.sensors[first:end], default=-1) >= 0:
            self.history.was_lost = False
        if observability is not None and self.model.sensor_count > 1:
            for step, sensor in enumerate(self.model.sensors[first:end], first):
                if sensor >= 0:
                    records.gate = records.gate.after(sensor, False, self._unremarkable(step), observability)[0]

    def _unremarkable(self, step: int) -> gating.Reading:
        """A reading that fits, of which nothing more has been worked out."""
        count = self.model.count(step)
        return gating.Reading(nis=count, count=count, gain=0.0)

    def _few(self) -> float:
        """The effective sample size below which a reading is tempered."""
        return _few(self.cloud.count, self.cloud.space) if self.settings.rescue else 0.0

    def _seed(self) -> int:
        bits = self.rng.bit_generator  # The default one gives the same number directly, in a tenth of the time.
        return int(bits.random_raw() if type(bits) is np.random.PCG64 else self.rng.integers(2**64, dtype=np.uint64))

    def _pass(self, step: int, flags: int) -> Totals:
        seed = self._seed() if flags & (MOVE | PROPOSE) else 0
        if seed and self.recorder is not None:
            self.recorder.seeds[step] = seed
        return self.model.advance(self.cloud, step, flags, seed)

    def _checked(self, step: int, totals: Totals) -> Totals:
        if not totals.log_total + totals.check < math.inf and totals.log_total != -math.inf:
            raise self.model.failure(self.cloud, step)
        return totals

    def _injection(self, sensor: int) -> int:
        """How many particles to replace."""
        share = self.settings.inject_share if self.settings.inject is not None else 0.0
        share = self.records.injection_share(sensor) if isinstance(share, str) else share
        return int(self.rng.binomial(self.cloud.count, share)) if share > 0 else 0

    def _by_rejection(self, step: int) -> Totals:
        """Simulate readings from every particle until as many have matched as there are particles."""
        cloud, matches, tries = self.cloud, np.zeros(self.cloud.count), 0
        while tries < self.settings.tries and matches @ np.exp(cloud.log_weights) < 1:
            matches, tries = matches + (self.model.log_likelihoods(cloud, step, self._seed()) == 0), tries + 1
        with np.errstate(divide="ignore"):
            return cloud.summarize(np.log(matches / tries))

    def _as_gaussian(self, weighing: Weighing) -> tuple[gating.Reading, float]:
        """The reading as a Kalman filter would see it, and its log-likelihood there, if a gate may need them."""
        suspect = weighing.nis > weighing.limit or weighing.ess < self._few()
        if self.records.is_clean and not suspect:
            return self._unremarkable(weighing.step), 0.0
        return as_gaussian(self.cloud, weighing.nis, self.model.count(weighing.step))

    def _adapted_count(self, rule: KLD) -> int:
        """The rule's count, unless the present one is near enough."""
        cloud = self.cloud
        count = rule.count(cloud.points[ancestors_of(np.exp(cloud.log_weights), cloud.count, "stratified", self.rng)])
        return cloud.count if count <= cloud.count <= min(1.5 * count, rule.high) else min(int(1.2 * count), rule.high)
