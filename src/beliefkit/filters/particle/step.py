"""One step of the particle filter, in stages: propose, weigh, temper, gate, resample and move."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.step import Step
from beliefkit.filters import gating
from beliefkit.filters.particle.cloud import BLOCKS_FOR_A_THREAD, Cloud, Totals
from beliefkit.filters.particle.cloud_kernels import MOST_MOMENTS, MOVE, PROPOSE, WEIGH
from beliefkit.filters.particle.clusters import limits_of
from beliefkit.filters.particle.gpu import DeviceCloud
from beliefkit.filters.particle.history import History
from beliefkit.filters.particle.injection import draw_into, inject, roughen, widened
from beliefkit.filters.particle.models import CloudModel
from beliefkit.filters.particle.moves import is_depleted, refresh
from beliefkit.filters.particle.native_loop import NativeLoop
from beliefkit.filters.particle.resampling import KLD, ancestors_of
from beliefkit.filters.particle.tempering import Tempered, temper

if TYPE_CHECKING:
    from beliefkit.filters.particle.filter import ParticleFilter

_DEFAULT_COUNT = 1000
_COLLAPSED = 3.0  # An effective sample size, in a cloud of 20 times as many or more.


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


@dataclass
class Weighing:
    """One reading on its way through the stages. The cloud holds its weights, which are not yet accepted.

    `nis` is the least squared distance of a particle from the reading, or the estimate that tempering makes.
    """

    step: int
    sensor: int
    limit: float
    log_likelihood: float
    ess: float
    nis: float
    tempered: Tempered | None = None


class Stepper:
    """A cloud on its way through a series, under the `settings` of a filter."""

    def __init__(self, settings: "ParticleFilter", model: CloudModel, belief: Any) -> None:
        self.settings, self.model, self.rng = settings, model, settings.rng
        given, count = isinstance(belief, Particles), settings.particles
        self.rule = count if isinstance(count, KLD) else None
        self.wanted = count.high if isinstance(count, KLD) else count or (len(belief) if given else _DEFAULT_COUNT)
        shape = model.space, len(belief) if given else self.wanted, self.wanted
        self.cloud = cloud = Cloud(*shape) if settings.device == "cpu" else DeviceCloud(*shape).attach(model)
        if given:
            cloud.points[:] = belief.states
        else:
            draw_into(cloud.points, belief, cloud.space, self.rng)
        cloud.settle(belief.log_weights if given else None)

        self.history = History(belief._history if given else (), model.sensor_count)
        self.limits = limits_of(belief, cloud.points)
        self.far = gating.far(model.width)
        # A log-likelihood sensor has no distance to judge by, so a fall in its likelihood tells that the state is lost.
        self.fall = self.far / 2 + 10 if model.unscaled else math.inf

    def step(self, step: int, totals: Totals | None = None) -> Diagnostics:
        """Do a step, or finish one whose pass gave `totals`. Leaves the moments in the cloud."""
        cloud, sensor, count = self.cloud, self.model.sensors[step], self.cloud.count
        if sensor < 0:
            ess = self._checked(step, totals or self._pass(step, MOVE * self.model.moves[step])).ess
            cloud.finish_moments()
            return Diagnostics(0.0, ess, count)

        injected = self._injection(sensor)
        totals = self._checked(step, totals or self.propose(step, injected) or self.weigh(step, injected))
        weighing = Weighing(step, sensor, self.model.gate(step), totals.log_total, totals.ess, totals.nearest)
        reading, score = self._as_gaussian(weighing)
        self.temper(weighing)
        rejected, lost = self.gate(weighing, reading)
        if rejected:
            score = gating.rejected_log_likelihood(score, reading.nis, weighing.limit, reading.count)
            cloud.summarize()
            cloud.finish_moments()
            return Diagnostics(score, totals.ess, count, injected=injected, rejected=True, lost=lost)

        lost, stages = self.accept(weighing), weighing.tempered.stages if weighing.tempered else 0
        resampled, depleted = self.resample(weighing)
        if resampled:
            self.move(depleted)
        cloud.finish_moments()
        found = Diagnostics(weighing.log_likelihood, totals.ess, cloud.count, resampled or stages > 0, depleted)
        return found._replace(stages=stages, injected=injected, lost=lost)

    def propose(self, step: int, injected: int) -> Totals | None:
        """Move and weigh by the proposal. None if there is none, or if its weights are poor: then nothing moved."""
        cloud = self.cloud
        if injected or not self.model.proposes[step]:
            return None
        totals = self._pass(step, PROPOSE)
        if not (totals.ess >= self._few() and totals.nearest <= self.model.gate(step)):
            return None
        cloud.states, cloud.spare = cloud.spare, cloud.states
        return totals

    def weigh(self, step: int, injected: int) -> Totals:
        """Move by the motion and weigh by the reading, in one pass where nothing comes between them."""
        move, only_draws = MOVE * self.model.moves[step], self.model.sensors[step] in self.model.only_draws
        if not (injected or only_draws):
            return self._pass(step, move | WEIGH)
        self._checked(step, self._pass(step, move))
        if injected:
            inject(self.cloud, self.settings.inject, injected, self.rng)
        return self._by_rejection(step) if only_draws else self._pass(step, WEIGH)

    def temper(self, weighing: Weighing) -> None:
        """Apply a reading in stages if it would leave too few particles, or seems too far off for the gate."""
        cloud, model, few, trial = self.cloud, self.model, self._few(), None
        sharp = weighing.ess < few or weighing.nis > weighing.limit
        if not (sharp and few and weighing.log_likelihood > -math.inf) or weighing.sensor in model.only_draws:
            return

        def score(cloud: Cloud) -> tuple[np.ndarray, float]:
            scores, nearest = model.log_likelihoods(cloud, weighing.step)
            return np.where(scores < math.inf, scores, -math.inf), nearest

        def score_points(points: np.ndarray) -> tuple[np.ndarray, float]:
            nonlocal trial
            trial = trial or Cloud(cloud.space, len(points))
            trial.points[:] = points
            trial.settle()
            return score(trial)

        prior = cloud.points, cloud.log_weights, score(cloud)[0]
        reach, scaled = min(weighing.limit, self.far), weighing.sensor not in model.unscaled
        weighing.tempered = result = temper(*prior, score_points, cloud.space, self.limits, reach, scaled, self.rng)
        weighing.log_likelihood, weighing.nis = result.log_likelihood, result.misfit

    def gate(self, weighing: Weighing, reading: gating.Reading) -> tuple[bool, bool]:
        """Whether the reading is rejected, and whether the gate has locked out the truth. Then the cloud is widened."""
        cloud, history, rejected = self.cloud, self.history, bool(weighing.nis > weighing.limit)
        if self.model.observability is None:
            return False, False
        history.gate, lost, scale = history.gate.after(weighing.sensor, rejected, reading, self.model.observability)
        if scale is not None:
            before, logs = cloud.points.copy(), cloud.log_weights
            cloud.points[:] = widened(cloud, scale)
            cloud.settle(logs)
            undefined = np.isnan(self.model.log_likelihoods(cloud, weighing.step)[0])
            cloud.points[undefined] = before[undefined]
            cloud.settle(logs)
        return rejected, lost

    def accept(self, weighing: Weighing) -> bool:
        """Make the new weights the cloud's. Gives whether the cloud fails to explain the reading."""
        history, sensor, tempered, score = self.history, weighing.sensor, weighing.tempered, weighing.log_likelihood
        if score == -math.inf:
            advice = "No particle can explain it. If it can happen, use more particles or inject some."
            raise self.model.impossible(weighing.step, advice)
        collapsed = weighing.ess < _COLLAPSED < self.cloud.count / 20 and not (tempered and tempered.moved)
        fallen = sensor in self.model.unscaled and history.last[sensor] - score > self.fall
        lost = bool(weighing.nis > self.far or collapsed or fallen)
        if not lost:
            history.last[sensor] = score
        if self.settings.inject is not None:
            history.average(sensor, score)
        if tempered is None:
            self.cloud.accept(score)
        else:
            self.cloud.replace(tempered.points, tempered.ancestors)
        return lost

    def resample(self, weighing: Weighing) -> tuple[bool, bool]:
        """Gives whether it was time to, and whether the cloud was found to be a few families of near copies."""
        cloud, settings, plain = self.cloud, self.settings, weighing.tempered is None
        count = self.wanted if self.rule is None else self._adapted_count(self.rule)
        if count == cloud.count and not (plain and weighing.ess < settings.resample_below * count):
            return False, False
        depleted = settings.rescue and plain and is_depleted(*cloud.sample_of_states(), cloud.count, cloud.space)
        if settings.resampling == "systematic":
            cloud.resample_systematically(count, self.rng.random())
        else:
            cloud.take(ancestors_of(np.exp(cloud.log_weights), count, settings.resampling, self.rng))
        return True, depleted

    def move(self, depleted: bool) -> None:
        """Spread out the copies that resampling made."""
        cloud, settings = self.cloud, self.settings
        if depleted:
            refresh(cloud.points, cloud.space, self.limits, self.rng)
        if settings.roughening and not settings.is_discrete:
            roughen(cloud, settings.roughening, self.rng)
        cloud.summarize()

    def belief(self, found: Diagnostics | None, final: bool = False) -> Particles:
        """The cloud as a value. The `final` one takes over the buffers."""
        cloud, step = self.cloud, None if found is None else Step(**found._asdict())
        points = cloud.points if final and 2 * cloud.count > len(cloud.logs) else cloud.points.copy("K")
        if final:
            del cloud.spare, cloud.weights, cloud.new_logs
        mean, cov = cloud.copy_of_moments() if self.model.steps else (None, None)
        memory = self.history.table.copy(), self.limits.copy()
        return Particles._of(points, cloud.log_weights, cloud.space.angles, mean, cov, step, *memory, self.model.names)

    def native_loop(self, table: np.ndarray) -> NativeLoop | None:
        """What runs uneventful steps natively, if the cloud is small and the settings leave such steps plain."""
        settings, model, cloud = self.settings, self.model, self.cloud
        special = settings.inject or settings.proposal or self.rule or settings.device != "cpu" or not model.plain
        small = cloud.blocks < 2 * BLOCKS_FOR_A_THREAD and cloud.size <= MOST_MOMENTS
        if special or not small or cloud.count != self.wanted:
            return None
        ess = max(self._few(), settings.resample_below * cloud.count, _COLLAPSED)
        bounds = ess, min(self.far, model.tightest_gate), self.fall
        return NativeLoop(cloud, model, self.rng, bounds, self.history.last, table)

    def passed_natively(self, first: int, end: int) -> None:
        """Bring the sensors' records up to date with steps that the native loop did."""
        observability, history = self.model.observability, self.history
        if observability is not None and self.model.sensor_count > 1:
            for step, sensor in enumerate(self.model.sensors[first:end], first):
                if sensor >= 0:
                    history.gate = history.gate.after(sensor, False, self._unremarkable(step), observability)[0]

    def _unremarkable(self, step: int) -> gating.Reading:
        """A reading that fits, of which nothing more has been worked out."""
        count = 1 if self.model.observability is None else self.model.count(step)
        return gating.Reading(nis=count, count=count, gain=0.0)

    def _few(self) -> float:
        """The effective sample size below which a reading is tempered."""
        return min(2 * math.sqrt(self.cloud.count), self.cloud.count / 5) if self.settings.rescue else 0.0

    def _seed(self) -> int:
        return int(self.rng.integers(2**64, dtype=np.uint64))

    def _pass(self, step: int, flags: int) -> Totals:
        return self.model.advance(self.cloud, step, flags, self._seed() if flags & (MOVE | PROPOSE) else 0)

    def _checked(self, step: int, totals: Totals) -> Totals:
        if not totals.log_total + totals.check < math.inf and totals.log_total != -math.inf:
            raise self.model.failure(self.cloud, step)
        return totals

    def _injection(self, sensor: int) -> int:
        """How many particles to replace."""
        share = self.settings.inject_share if self.settings.inject is not None else 0.0
        share = self.history.injection_share(sensor) if isinstance(share, str) else share
        return int(self.rng.binomial(self.cloud.count, share)) if share > 0 else 0

    def _by_rejection(self, step: int) -> Totals:
        """Simulate readings from every particle until as many have matched as there are particles."""
        cloud, matches, tries = self.cloud, np.zeros(self.cloud.count), 0
        while tries < self.settings.tries and matches @ np.exp(cloud.log_weights) < 1:
            matches, tries = matches + (self.model.log_likelihoods(cloud, step, self._seed())[0] == 0), tries + 1
        with np.errstate(divide="ignore"):
            return cloud.summarize(np.log(matches / tries))

    def _as_gaussian(self, weighing: Weighing) -> tuple[gating.Reading, float]:
        """The reading as a Kalman filter would see it, and its log-likelihood there, if a gate may need them.

        With s = H P H' / R, a particle's squared distance has the mean y' R⁻¹ y + s, and about 4 s times that as its
        variance.
        """
        cloud, suspect = self.cloud, weighing.nis > weighing.limit or weighing.ess < self._few()
        if self.model.observability is None or (self.history.is_clean and not suspect):
            return self._unremarkable(weighing.step), 0.0
        before, count = cloud.log_weights, self.model.count(weighing.step)
        with np.errstate(all="ignore"):
            scores = cloud.new_logs[: cloud.count] - before
            possible = np.isfinite(scores)
            if not possible.any():
                return gating.Reading(math.inf, count, 0.0), -math.inf
            scores, weights = scores[possible], np.exp(before[possible] - before[possible].max())
            peak = scores.max() + weighing.nis / 2
            distances = 2 * (peak - scores)
            mean = np.average(distances, weights=weights)
            s = np.nan_to_num(np.average((distances - mean) ** 2, weights=weights) / (4 * mean), posinf=0)
        nis = float(mean / (1 + s))
        return gating.Reading(nis, count, float(s / (1 + s))), float(peak - (nis + math.log1p(s)) / 2)

    def _adapted_count(self, rule: KLD) -> int:
        """The rule's count, unless the present one is near enough."""
        cloud = self.cloud
        count = rule.count(cloud.points[ancestors_of(np.exp(cloud.log_weights), cloud.count, "stratified", self.rng)])
        return cloud.count if count <= cloud.count <= min(1.5 * count, rule.high) else min(int(1.2 * count), rule.high)
