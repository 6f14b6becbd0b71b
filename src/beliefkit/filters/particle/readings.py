"""Judging a reading by a cloud: as a Kalman filter would see it, and by what could explain a low likelihood."""

import math
from itertools import islice

import numpy as np

from beliefkit.beliefs.history import FLAGS, SENSOR, WITNESS, History, Layout
from beliefkit.filters import gating
from beliefkit.filters.particle.cloud import Cloud
from beliefkit.filters.particle.cloud_kernels import WEIGH
from beliefkit.filters.particle.models import CloudModel, NativeModel
from beliefkit.filters.particle.replay import forgiving, scores_at
from beliefkit.filters.particle.sensors import LONG_STREAK, SensorRecords, plunge

_EARLIER = 8  # Readings. An alarm takes fewer to build up.
_PROBES, _WIDEST = 2000, 1000.0  # States around the cloud, up to this many times its spread.
_DECISIVE = 10.0  # Nats.
_CONFIRMED = 1000  # The streak that marks a lost state, until a good reading ends it.


def as_gaussian(cloud: Cloud, nearest: float, count: int) -> tuple[gating.Reading, float]:
    """A reading of `count` components whose weights are not yet accepted, and its log-likelihood as a Gaussian's.

    With s = H P H' / R, a particle's squared distance has the mean y' R⁻¹ y + s, and about 4 s times that as its
    variance. The least of those distances is `nearest`.
    """
    before, scores = cloud.log_weights, cloud.scores()
    with np.errstate(all="ignore"):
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


def has_fallen(
    records: SensorRecords, cloud: Cloud, history: History, model: CloudModel, step: int, score: float
) -> bool:
    """Take in a reading's log-likelihood, and give whether it says that the cloud is lost."""
    sensor = model.sensors[step]
    lost, is_long = records.watch(sensor, score, model.numbers[step], plunge(model.width))
    if not (lost or is_long):
        return False
    if type(cloud) is not Cloud or sensor in model.only_draws or not isinstance(model, NativeModel):
        return lost  # There is no way to score other states.
    if lost:
        if not history.was_lost and _inputs_explain(cloud, history, model, step):
            records.set_level(sensor, None)
            return False
        return True
    level = records.level(sensor)
    lost = level.streak >= _CONFIRMED or _is_elsewhere(cloud, model, step, level.bar)
    if lost or level.streak >= 2 * LONG_STREAK:
        records.set_level(sensor, level._replace(streak=_CONFIRMED * lost))
    return lost


def _best_scores(cloud: Cloud, model: NativeModel, step: int) -> list[float]:
    """The highest log-likelihood in the cloud, and that among states at all distances from it."""
    points = cloud.points[np.linspace(0, cloud.count - 1, _PROBES).astype(int)]
    probes, (mean, deviations) = Cloud(cloud.space, 2 * _PROBES), cloud.space.centred(points)
    around = cloud.space.plus(mean, deviations * np.geomspace(1, _WIDEST, _PROBES)[:, None])
    probes.points[:] = np.vstack([points, around])
    probes.settle()
    with forgiving(model):
        scores = np.nan_to_num(model.log_likelihoods(probes, step), nan=-math.inf)
    return scores.reshape(2, -1).max(axis=1).tolist()


def _is_elsewhere(cloud: Cloud, model: NativeModel, step: int, bar: float) -> bool:
    """Whether some state explains a reading far better than any particle does, and nearly as well as the `bar`."""
    within, around = _best_scores(cloud, model, step)
    return around > max(within + _DECISIVE / 2, (within + bar) / 2)


def _inputs_explain(cloud: Cloud, history: History, model: NativeModel, step: int) -> bool:
    """Whether a sensor's log-likelihood fell only because an input, such as its noise, has changed.

    Then the last reading is far likelier with its own inputs than with earlier ones, and no state far outside the
    cloud explains it much better than the cloud does.
    """
    own, sensor = history.last.rule if history.last else None, model.sensors[step]
    if not isinstance(own, Layout) or not own.forms or own.objects:
        return False
    readings = (
        row
        for stretch in history.backwards()
        if isinstance(stretch.rule, Layout) and stretch.rows is not None and stretch.rule.forms == own.forms
        for row in stretch.rows[::-1]
        if row.view(np.int64)[SENSOR] == sensor and row.view(np.int64)[FLAGS] & WEIGH
    )
    latest = list(islice(readings, _EARLIER))
    if len(latest) < 2 or not (length := own.columns(cloud.size) - (WITNESS + 1 + cloud.size + own.width)):
        return False
    rows = np.array([latest[0], latest[0]])
    rows[1, -length:] = latest[-1][-length:]
    scores = scores_at(cloud.points[:: 1 + cloud.count // _PROBES], own, rows, model)
    now, earlier = np.nan_to_num(scores, nan=-math.inf).max(axis=1)
    return bool(now > earlier + _DECISIVE and _best_scores(cloud, model, step)[1] < now + _DECISIVE)
