"""One step of the particle filter: move, inject, weigh, rescue if need be, and resample."""

import math
from typing import Any

import numpy as np

from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.step import Step
from beliefkit.beliefs.uniform import Uniform
from beliefkit.errors import ImpossibleObservation
from beliefkit.filters import gating
from beliefkit.filters.particle.cloud import BLOCKS_FOR_A_THREAD, Cloud
from beliefkit.filters.particle.cloud_kernels import (
    CHECK,
    CLOSEST,
    ESS,
    LOG_TOTAL,
    MERGE,
    MOST_MOMENTS,
    MOVE,
    PROPOSE,
    SUMMARIZE,
    WEIGH,
)
from beliefkit.filters.particle.clusters import bounds_of
from beliefkit.filters.particle.gpu import DeviceCloud
from beliefkit.filters.particle.injection import History, draw_into, inject, roughen, widen
from beliefkit.filters.particle.moves import is_depleted, refresh
from beliefkit.filters.particle.native_loop import NativeLoop
from beliefkit.filters.particle.resampling import KLD, ancestors_of
from beliefkit.filters.particle.tempering import Tempered, temper
from beliefkit.jit.ir.arrays import Arrays

FIELDS = {"log_likelihood": float, "ess": float, "particles": int, "resampled": bool, "refreshed": bool}
FIELDS |= {"stages": int, "injected": int, "rejected": bool, "lost": bool}
_DEFAULT_COUNT = 1000
_TOTALS = SUMMARIZE | MERGE
UNREMARKABLE = gating.Reading(nis=1.0, count=1.0, gain=0.0)
_COLLAPSED = 3.0  # An effective sample size, in a cloud of 20 times as many or more.


def _limits(belief: Any, points: np.ndarray) -> np.ndarray:
    """The lower and upper bounds that the very first belief had: its box or its crowded edges, or else 0 and 1."""
    if isinstance(belief, Uniform):
        return np.array([belief.low, belief.high])
    if isinstance(belief, Particles) and belief._limits is not None:
        return np.array(belief._limits)
    low, high = points.min(axis=0), points.max(axis=0)
    signs = np.array(
        [np.where(low >= 0, 0, -np.inf), np.where(high <= 0, 0, np.where((low >= 0) & (high <= 1), 1, np.inf))]
    )
    edges = bounds_of(points) if isinstance(belief, Particles) else signs
    return np.where(np.isfinite(edges), edges, signs)


class Stepper:
    """A cloud on its way through a series. `settings` is the filter, and `applied` its model with the series."""

    def __init__(self, settings: Any, applied: Any, belief: Any) -> None:
        self.settings, self.applied, self.rng = settings, applied, settings.rng
        self.rule = settings.particles if isinstance(settings.particles, KLD) else None
        given = isinstance(belief, Particles)
        self.wanted = self.rule.high if self.rule else settings.particles or (len(belief) if given else _DEFAULT_COUNT)
        shape = applied.size, len(belief) if given else self.wanted, applied.angles, self.wanted
        self.cloud = cloud = Cloud(*shape) if settings.device == "cpu" else DeviceCloud(*shape).attach(applied)
        if given:
            cloud.points[:] = belief.states
        else:
            draw_into(cloud.points, belief, cloud.angles, self.rng)
        cloud.settle(belief.log_weights if given else None)

        self.history = History(belief._history if given else (), len(getattr(settings.model, "sensors", [None])))
        self.observability: Any = applied.observability(settings._observability) if applied.gated else None
        self.limits = _limits(belief, cloud.points)
        self.far = gating.far(applied.width)
        self.fall = self.far / 2 + 10 if applied.unscaled else math.inf  # With no distance to judge by, a fall tells.

    def seed(self) -> int:
        return int(self.rng.integers(2**64, dtype=np.uint64))

    def _few(self) -> float:
        """The effective sample size below which a reading is applied in stages."""
        return float(min(2 * math.sqrt(self.cloud.count), self.cloud.count / 5) * self.settings.rescue)

    def native_loop(self, table: np.ndarray) -> NativeLoop | None:
        """What runs uneventful steps natively, if the cloud is small and the settings leave such steps plain."""
        settings, applied, cloud = self.settings, self.applied, self.cloud
        special = settings.inject or settings.proposal or self.rule or settings.device != "cpu" or not applied.plain
        if (
            special
            or cloud.count != self.wanted
            or cloud.blocks >= 2 * BLOCKS_FOR_A_THREAD
            or cloud.size > MOST_MOMENTS
        ):
            return None
        ess = max(self._few(), settings.resample_below * cloud.count, _COLLAPSED)
        return NativeLoop(
            cloud, applied, self.rng, (ess, min(self.far, applied.tightest_gate), self.fall), self.history.last, table
        )

    def coasted(self, first: int, end: int) -> None:
        """Bring the sensors' records up to date with steps that ran natively."""
        if self.applied.gated and len(self.history.rejections) > 1:
            for sensor in self.applied.sensors[first:end]:
                if sensor >= 0:
                    self.history.record(sensor, False, UNREMARKABLE)

    def belief(self, record: Any, final: bool = False) -> Particles:
        """The cloud as a value. The `final` one takes over the buffers."""
        cloud, step = self.cloud, None if record is None else Step(**dict(zip(FIELDS, record, strict=True)))
        points = cloud.points if final and 2 * cloud.count > len(cloud.logs) else cloud.points.copy("K")
        if final:
            del cloud.spare, cloud.weights, cloud.new_logs
        moments = cloud.copy_of_moments() if self.applied.steps else None
        memory = self.history.table.copy(), self.limits.copy()
        return Particles._of(points, cloud.log_weights, cloud.angles, moments, step, *memory, self.applied.names)

    def step(self, step: int, totals: list[float] | None = None) -> tuple[Any, ...]:
        """Do a step, or finish one whose pass gave `totals`. Leaves the moments in the cloud; gives the `FIELDS`."""
        applied, cloud, settings = self.applied, self.cloud, self.settings
        sensor, move, count = applied.sensors[step], MOVE * applied.moves[step], cloud.count
        if sensor < 0:
            ess = (self._checked(totals, step) if totals else self._pass(step, move))[ESS]
            cloud.mean_and_cov()
            return 0.0, ess, count, False, False, 0, 0, False, False

        history, few = self.history, self._few()
        injected = 0 if settings.inject is None else self._injection(sensor)
        totals = self._checked(totals, step) if totals else self._weigh(step, sensor, move, injected, few)
        log_likelihood, ess, misfit = totals[: CLOSEST + 1]
        gate, rescued = applied.gate(step) if applied.gated else math.inf, None
        # While no gate has rejected anything, no sensor has to vouch for the belief, and so nothing is worked out.
        doubted = applied.gated and (misfit > gate or ess < few or history.rejections.any())
        reading, normal_score = self._reading(step, misfit) if doubted else (UNREMARKABLE, 0.0)
        if (ess < few or misfit > gate) and few and log_likelihood > -math.inf and not applied.only_draws(sensor):
            rescued = self._rescue(step, min(gate, self.far))
            log_likelihood, misfit = rescued.log_likelihood, rescued.misfit
        if applied.gated:
            history.record(sensor, misfit > gate, reading)
        if misfit > gate:
            score = gating.rejected_log_likelihood(normal_score, reading.nis, gate, reading.count)
            lost = history.rejections[sensor] >= gating.PATIENCE and self._give_way(step, reading)
            cloud.summarize()
            cloud.mean_and_cov()
            return score, ess, count, False, False, 0, injected, True, bool(lost)
        if log_likelihood == -math.inf:
            advice = "No particle can explain it. If it can happen, use more particles or inject some."
            raise ImpossibleObservation(*applied.given(step), advice)  # type: ignore[call-arg]

        lost = misfit > self.far or (ess < _COLLAPSED < count / 20 and not (rescued and rescued.moved))
        lost = lost or (sensor in applied.unscaled and bool(history.last[sensor] - log_likelihood > self.fall))
        if not lost:
            history.last[sensor] = log_likelihood
        if settings.inject is not None:
            history.average(sensor, log_likelihood)

        if rescued is None:
            cloud.accept(log_likelihood)
        else:
            cloud.replace(rescued.points, rescued.ancestors)
        wanted = self.wanted if self.rule is None else self._adapted_count(self.rule)
        resampled = wanted != cloud.count or (rescued is None and ess < settings.resample_below * count)
        refreshed = resampled and self._resample(wanted, settings.rescue and rescued is None)
        cloud.mean_and_cov()
        stages = rescued.stages if rescued else 0
        return log_likelihood, ess, cloud.count, resampled or stages > 0, refreshed, stages, injected, False, lost

    def _reading(self, step: int, nearest: float) -> tuple[gating.Reading, float]:
        """After weighing: the reading as a Kalman filter would see it, and its log-likelihood there.

        With s = H P H' / R, a particle's squared distance has the mean v' R⁻¹ v + s, and about 4 s times that as its
        variance.
        """
        cloud, count = self.cloud, self.applied.count(step)
        before = cloud.log_weights
        with np.errstate(all="ignore"):
            scores = cloud.new_logs[: cloud.count] - before
            possible = np.isfinite(scores)
            if not possible.any():
                return gating.Reading(math.inf, count, 0.0), -math.inf
            scores, weights = scores[possible], np.exp(before[possible] - before[possible].max())
            peak = scores.max() + nearest / 2
            distances = 2 * (peak - scores)
            mean = np.average(distances, weights=weights)
            s = np.nan_to_num(np.average((distances - mean) ** 2, weights=weights) / (4 * mean), posinf=0)
        nis = float(mean / (1 + s))
        return gating.Reading(nis, count, float(s / (1 + s))), float(peak - (nis + math.log1p(s)) / 2)

    def _give_way(self, step: int, reading: gating.Reading) -> bool:
        """In a lock-out: widen the cloud unless the sensor is to blame. Gives whether the track is lost."""
        sensor, rejections, sight = self.applied.sensors[step], self.history.rejections, self.observability
        lost, free = gating.giving_way(Arrays(), self.history.records, sensor, reading, sight.reads, sight.observes)
        if not lost:
            rejections[sensor] = gating.PATIENCE
        elif rejections[sensor] < gating.PATIENCE + gating.MOST_WIDENINGS:
            cloud, logs = self.cloud, self.cloud.log_weights
            before = cloud.points.copy()
            widen(cloud, np.flatnonzero(free).tolist())
            cloud.settle(logs)
            undefined = np.isnan(self.applied.log_likelihoods(cloud, step)[0])
            cloud.points[undefined] = before[undefined]
            cloud.settle(logs)
        return bool(lost)

    def _pass(self, step: int, flags: int) -> list[float]:
        seed = self.seed() if flags & MOVE else 0
        return self._checked(self.applied.advance(self.cloud, step, flags | _TOTALS, seed), step)

    def _checked(self, totals: list[float], step: int) -> list[float]:
        if not totals[LOG_TOTAL] + totals[CHECK] < math.inf and totals[LOG_TOTAL] != -math.inf:
            raise self.applied.failure(self.cloud, step)
        return totals

    def _weigh(self, step: int, sensor: int, move: int, injected: int, few: float) -> list[float]:
        """Move and weigh, in one pass where nothing comes between them. Gives the totals."""
        applied, cloud = self.applied, self.cloud
        if applied.proposes[step] and not injected:
            totals = applied.advance(cloud, step, PROPOSE | _TOTALS, self.seed())
            if totals[ESS] >= few and totals[CLOSEST] <= applied.gate(step):  # Or else start again, as the bootstrap.
                cloud.states, cloud.spare = cloud.spare, cloud.states
                return totals
        if not (injected or applied.rejects):
            return self._pass(step, move | WEIGH)
        self._pass(step, move)
        if injected:
            inject(cloud, self.settings.inject, injected, self.rng)
        return self._by_rejection(step) if applied.only_draws(sensor) else self._pass(step, WEIGH)

    def _by_rejection(self, step: int) -> list[float]:
        """Simulate readings from every particle until as many have matched as there are particles."""
        cloud, matches, tries = self.cloud, np.zeros(self.cloud.count), 0
        while tries < self.settings.tries and matches @ np.exp(cloud.log_weights) < 1:
            matches, tries = matches + (self.applied.log_likelihoods(cloud, step, self.seed())[0] == 0), tries + 1
        with np.errstate(divide="ignore"):
            return cloud.summarize(np.log(matches / tries))

    def _injection(self, sensor: int) -> int:
        share = self.settings.inject_share
        share = self.history.injection_share(sensor) if share == "adaptive" else share
        return int(self.rng.binomial(self.cloud.count, share)) if share > 0 else 0

    def _rescue(self, step: int, reach: float) -> Tempered:
        cloud, trial = self.cloud, None

        def score(cloud: Cloud) -> tuple[np.ndarray, float]:
            scores, nearest = self.applied.log_likelihoods(cloud, step)
            return np.where(scores < math.inf, scores, -math.inf), nearest

        def score_points(points: np.ndarray) -> tuple[np.ndarray, float]:
            nonlocal trial
            trial = trial or Cloud(cloud.size, len(points), cloud.angles)
            trial.points[:] = points
            trial.settle()
            return score(trial)

        prior = cloud.points, cloud.log_weights, score(cloud)[0]
        scaled = self.applied.sensors[step] not in self.applied.unscaled
        return temper(*prior, score_points, cloud.angles, self.limits, reach, scaled, self.rng)

    def _adapted_count(self, rule: KLD) -> int:
        """The rule's count, unless the present one is near enough."""
        cloud = self.cloud
        count = rule.count(cloud.points[ancestors_of(np.exp(cloud.log_weights), cloud.count, "stratified", self.rng)])
        return cloud.count if count <= cloud.count <= min(1.5 * count, rule.high) else min(int(1.2 * count), rule.high)

    def _resample(self, count: int, watchful: bool) -> bool:
        """Gives whether the cloud also had to be refreshed."""
        cloud, settings = self.cloud, self.settings
        depleted = watchful and is_depleted(*cloud.sample_of_states(), cloud.count, cloud.angles)
        if settings.resampling == "systematic":
            cloud.resample_systematically(count, self.rng.random())
        else:
            cloud.take(ancestors_of(np.exp(cloud.log_weights), count, settings.resampling, self.rng))
        if depleted:
            refresh(cloud.points, cloud.angles, self.limits, self.rng)
        if settings.roughening and not settings.is_discrete:
            roughen(cloud, settings.roughening, self.rng)
        cloud.summarize()
        return depleted
