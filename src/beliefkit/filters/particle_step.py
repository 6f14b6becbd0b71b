"""One step of the particle filter: move, inject, weigh, rescue if need be, and resample."""

import math
from typing import Any

import numpy as np

from beliefkit.beliefs.continuous import wrap
from beliefkit.beliefs.particles import HISTORY_FIELDS, Particles
from beliefkit.beliefs.step import Step
from beliefkit.errors import ImpossibleObservation, ModelError
from beliefkit.filters.cloud import Cloud
from beliefkit.filters.cloud_kernels import MERGE, MOVE, PROPOSE, SUMMARIZE, WEIGH
from beliefkit.filters.gaussian_kernels import PATIENCE
from beliefkit.filters.particle_gpu import DeviceCloud
from beliefkit.filters.resampling import KLD, ancestors_of
from beliefkit.filters.rescue import rescue
from beliefkit.numerics.clusters import discrete_components

FIELDS = {"log_likelihood": float, "ess": float, "particles": int, "resampled": bool}
FIELDS |= {"stages": int, "injected": int, "rejected": bool, "lost": bool}
_DEFAULT_COUNT = 1000
_TOTALS = SUMMARIZE | MERGE
_SLOW, _FAST = 0.02, 0.3  # The rates of the likelihood's averages.
_FAR = 40.0  # A squared distance, or twice a fall in log-likelihood, that chance reaches once in billions of steps.
_DRAWN_AT_ONCE = 1 << 18


def _draw(belief: Any, target: np.ndarray, rng: Any) -> None:
    for start in range(0, len(target), _DRAWN_AT_ONCE):
        part = target[start : start + _DRAWN_AT_ONCE]
        discrete = hasattr(belief, "sample_indices")
        drawn = belief.sample_indices(len(part), rng)[:, None] if discrete else belief.sample(len(part), rng)
        if drawn.shape != part.shape:
            raise ModelError(f"inject: has {drawn.shape[1]} components, but the state has {part.shape[1]}")
        part[:] = drawn


def _toward(average: float, new: float, rate: float) -> float:
    """A running average of numbers that are held as their logarithms."""
    if new > average:
        return new + math.log(rate + (1 - rate) * math.exp(average - new))
    return average + math.log(1 - rate + rate * math.exp(new - average))


class Stepper:
    """A cloud on its way through a series. `settings` is the filter, and `applied` its model with the series."""

    def __init__(self, settings: Any, applied: Any, belief: Any) -> None:
        self.settings, self.applied, self.rng = settings, applied, settings.rng
        self.seed = self.rng.bit_generator.random_raw
        self.rule = settings.particles if isinstance(settings.particles, KLD) else None
        given = isinstance(belief, Particles)
        self.wanted = self.rule.high if self.rule else settings.particles or (len(belief) if given else _DEFAULT_COUNT)
        shape = applied.size, len(belief) if given else self.wanted, applied.angles, self.wanted
        self.cloud = cloud = Cloud(*shape) if settings.device == "cpu" else DeviceCloud(*shape).attach(applied)
        if given:
            cloud.points[:] = belief.states
        else:
            _draw(belief, cloud.points, self.rng)
            self._wrap(cloud.points)
        cloud.settle(belief.log_weights if given else None)
        sensors = len(getattr(settings.model, "sensors", [None]))
        known = belief._history if given and len(belief._history) == sensors else [[0.0] * HISTORY_FIELDS] * sensors
        self.history = [list(each) for each in known]

    def _wrap(self, points: np.ndarray) -> None:
        for i in self.cloud.angles:
            points[:, i] = wrap(points[:, i])

    def belief(self, record: Any, final: bool = False) -> Particles:
        """The cloud as a value. The `final` one takes over the buffers."""
        cloud, step = self.cloud, None if record is None else Step(**dict(zip(FIELDS, record, strict=True)))
        points = cloud.points if final and 2 * cloud.count > len(cloud.logs) else cloud.points.copy("K")
        if final:
            del cloud.spare, cloud.weights, cloud.new_logs
        moments = cloud.copy_of_moments() if self.applied.steps else None
        history = [list(each) for each in self.history]
        return Particles._of(points, cloud.log_weights, cloud.angles, moments, step, history, self.applied.names)

    def _pass(self, step: int, flags: int) -> list[float]:
        totals: list[float] = self.applied.advance(
            self.cloud, step, flags | _TOTALS, self.seed() if flags & MOVE else 0
        )
        if not totals[0] + totals[3] < math.inf and totals[0] != -math.inf:
            raise self.applied.failure(self.cloud, step)
        return totals

    def step(self, step: int) -> tuple[Any, ...]:
        """Do a step, leave the moments in the cloud, and give the `FIELDS`."""
        applied, cloud, settings = self.applied, self.cloud, self.settings
        sensor, move, count = applied.sensors[step], MOVE * applied.moves[step], cloud.count
        if sensor < 0:
            ess = self._pass(step, move)[1]
            cloud.mean_and_cov()
            return 0.0, ess, count, False, 0, 0, False, False

        history = self.history[sensor]
        seen, slow, fast, misses = history
        few = min(2 * math.sqrt(count), count / 5) * settings.rescue
        injected = 0 if settings.inject is None else self._injection(fast - slow)
        totals = self._weigh(step, sensor, move, injected, few)
        log_likelihood, ess, nearest = totals[:3]
        limit = applied.gate(step) if applied.gated and misses < PATIENCE else math.inf
        far = _FAR + 3 * applied.width
        rescued, lost = None, False
        if (
            (ess < few or (nearest > limit and settings.rescue))
            and log_likelihood > -math.inf
            and not applied.only_draws(sensor)
        ):
            rescued = self._rescue(step, min(limit, far))
            log_likelihood, nearest, lost = rescued.log_likelihood, min(nearest, rescued.nearest), rescued.stranded
        if limit < math.inf and (lost or nearest > limit):
            history[3] += 1
            cloud.summarize()
            cloud.mean_and_cov()
            return (slow if seen else 0.0) - limit / 2, ess, count, False, 0, injected, True, False
        if log_likelihood == -math.inf:
            advice = "No particle can explain it. If it can happen, use more particles or inject some."
            raise ImpossibleObservation(*applied.given(step), advice)  # type: ignore[call-arg]

        lost = (
            lost
            or nearest > far
            or misses >= PATIENCE
            or (seen > 2 and not nearest and 2 * (slow - log_likelihood) > far + 20)
        )
        seen += 1
        if seen == 1:
            slow = fast = log_likelihood
        else:
            slow, fast = (
                _toward(slow, log_likelihood, max(_SLOW, 1 / seen)),
                _toward(fast, log_likelihood, max(_FAST, 1 / seen)),
            )
        history[:] = (
            seen,
            slow,
            fast,
            misses if misses and misses >= PATIENCE and nearest > applied.gate(step) else misses // 4,
        )

        if rescued is None:
            cloud.accept(log_likelihood)
        else:
            cloud.resize(len(rescued.points))
            cloud.points[:], cloud.lineage = (
                rescued.points,
                None if cloud.lineage is None else cloud.lineage[rescued.ancestors],
            )
            cloud.settle()
            cloud.summarize()
        wanted = self.wanted if self.rule is None else self._adapted_count()
        resampled = wanted != cloud.count or (rescued is None and ess < settings.resample_below * count)
        if resampled:
            self._resample(wanted)
        cloud.mean_and_cov()
        return (
            log_likelihood,
            ess,
            cloud.count,
            resampled or rescued is not None,
            rescued.stages if rescued else 0,
            injected,
            False,
            bool(lost),
        )

    def _weigh(self, step: int, sensor: int, move: int, injected: int, few: float) -> list[float]:
        """Move and weigh, in one pass where nothing comes between them. Gives the totals."""
        applied, cloud = self.applied, self.cloud
        if applied.proposes[step] and not injected:
            totals = applied.advance(cloud, step, PROPOSE | _TOTALS, self.seed())
            if totals[1] >= few and totals[2] <= applied.gate(step):  # Otherwise start again, as the bootstrap does.
                cloud.states, cloud.spare = cloud.spare, cloud.states
                return totals
        if not (injected or applied.rejects):
            return self._pass(step, move | WEIGH)
        self._pass(step, move)
        if injected:
            self._inject(injected)
        return self._by_rejection(step) if applied.only_draws(sensor) else self._pass(step, WEIGH)

    def _by_rejection(self, step: int) -> list[float]:
        """Simulate readings from every particle until as many have matched as there are particles."""
        cloud, matches, tries = self.cloud, np.zeros(self.cloud.count), 0
        while tries < self.settings.tries and matches @ np.exp(cloud.log_weights) < 1:
            matches, tries = matches + (self.applied.log_likelihoods(cloud, step, self.seed())[0] == 0), tries + 1
        with np.errstate(divide="ignore"):
            return cloud.summarize(np.log(matches / tries))

    def _injection(self, fall: float) -> int:
        """How many particles to replace. A likelihood that stays above half its average calls for none."""
        share = self.settings.inject_share
        share = min(0.5, 1 - 2 * math.exp(min(fall, 0))) if share == "adaptive" else share
        return int(self.rng.binomial(self.cloud.count, share)) if share > 0 else 0

    def _inject(self, count: int) -> None:
        """Replace particles at random, and give the new ones their share of the weight."""
        cloud, fresh = self.cloud, np.empty((count, self.cloud.size))
        _draw(self.settings.inject, fresh, self.rng)
        self._wrap(fresh)
        places, logs = self.rng.choice(cloud.count, count, replace=False), cloud.log_weights
        cloud.points[places], logs[places] = fresh, -math.inf
        if logs.max() > -math.inf:
            logs += math.log1p(-count / cloud.count) - np.logaddexp.reduce(logs)
        logs[places] = -math.log(cloud.count if logs.max() > -math.inf else count)
        cloud.settle(logs)

    def _rescue(self, step: int, reach: float) -> Any:
        cloud, trial = self.cloud, None

        def score(points: np.ndarray) -> tuple[np.ndarray, float]:
            nonlocal trial
            trial = trial or Cloud(cloud.size, len(points), cloud.angles)
            trial.points[:] = points
            trial.settle()
            scores, nearest = self.applied.log_likelihoods(trial, step)
            return np.where(scores < math.inf, scores, -math.inf), nearest

        scores = self.applied.log_likelihoods(cloud, step)[0]
        scores[~(scores < math.inf)] = -math.inf
        return rescue(cloud.points, cloud.log_weights, scores, score, cloud.angles, reach, self.rng)

    def _adapted_count(self) -> int:
        """The rule's count, unless the present one is near enough."""
        cloud = self.cloud
        assert self.rule is not None
        count = self.rule.count(
            cloud.points[ancestors_of(np.exp(cloud.log_weights), cloud.count, "stratified", self.rng)]
        )
        return (
            cloud.count
            if count <= cloud.count <= min(1.5 * count, self.rule.high)
            else min(int(1.2 * count), self.rule.high)
        )

    def _resample(self, count: int) -> None:
        cloud, settings = self.cloud, self.settings
        if settings.resampling == "systematic":
            cloud.resample_systematically(count, self.rng.random())
        else:
            cloud.take(ancestors_of(np.exp(cloud.log_weights), count, settings.resampling, self.rng))
        if settings.roughening and not settings.is_discrete:
            self._roughen(settings.roughening)
        cloud.summarize()

    def _roughen(self, strength: float) -> None:
        """Gordon, Salmond and Smith's jitter, sparing discrete components."""
        cloud, points = self.cloud, self.cloud.points
        on_grid = discrete_components(points[:: 1 + cloud.count // 2000], few=0)
        for j in np.flatnonzero(~on_grid):
            extent = np.ptp(wrap(points[:, j] - points[0, j]) if j in cloud.angles else points[:, j])
            points[:, j] += self.rng.normal(0, strength * extent * cloud.count ** (-1 / cloud.size), cloud.count)
        self._wrap(points)
