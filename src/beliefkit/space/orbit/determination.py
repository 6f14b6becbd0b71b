"""An orbit from ground observations: equinoctial elements under an iterated filter, smoothed, and then checked."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtri

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.errors import ModelError, expecting_lost_tracks
from beliefkit.filters.extended import KalmanFilter
from beliefkit.filters.run import Run
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.sensor import Sensor
from beliefkit.numerics.spaces import Space
from beliefkit.space.earth.frames import EarthOrientation
from beliefkit.space.earth.stations import Station
from beliefkit.space.earth.times import utc
from beliefkit.space.orbit.elements import MU
from beliefkit.space.orbit.motion import checked_size, default_density, to_cartesian, to_equinoctial
from beliefkit.space.orbit.observations import ARCSECOND, Observations
from beliefkit.space.orbit.tracking import Tracking

NOISE = {"radec": ARCSECOND, "azel": float(np.radians(0.02)), "range": 20.0}
KINDS = tuple(NOISE)
_MOST_PASSES = 10
_LOOSENING = 100.0
_DENSITIES = (1e-8, 1e-7, 1e-6, 1e-5, 1e-4)
_CLEAR_GAIN = 10.0  # In log-likelihood.
_FALSE_ALARM = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class OrbitFit:
    """The result of `determine_orbit`. Arrays have a row for each of the `observations`.

    Attributes:
        run: The smoothed run: equinoctial elements, then the bias states, as in `run.names`.
        residuals: Each reading less the smoothed orbit's, shape (n, 2), in radians or metres. Those of right
            ascension are arcs on the sky.
        innovations: The same against the filter's prediction, before it saw the reading.
        problems: Why the fit is not to be trusted, in words. Empty if it is `good`.
    """

    observations: Observations
    run: Run
    residuals: np.ndarray
    innovations: np.ndarray
    problems: tuple[str, ...]
    _tracking: Tracking
    _start: tuple[Gaussian, np.datetime64]

    @property
    def good(self) -> bool:
        return not self.problems

    @property
    def noise_density(self) -> float | None:
        """The one used, in m^2/s^3; None for the default of `orbit_motion`."""
        return self._tracking.noise_density

    @property
    def biases(self) -> dict[str, tuple[float, float]]:
        """The estimate and standard deviation of each bias, in radians or metres."""
        pairs = zip(self.run.final.mean[6:].tolist(), self.run.final.std[6:].tolist(), strict=True)
        return dict(zip(self._tracking.biases, pairs, strict=True))

    @expecting_lost_tracks()
    def at(self, time: Any = None) -> Gaussian:
        """GCRS position and velocity at any UTC time, given all the readings; by default at the last of them."""
        times, (start, epoch) = self.observations.times, self._start
        time = times[-1] if time is None else utc(time)
        if time >= times[-1]:
            belief = self._tracking.moved(self.run.final, times[-1], time)
        else:
            known = max(time, epoch)
            belief = self._tracking.moved(self._tracking.smoothed_at(start, epoch, known), known, time)
        return to_cartesian(Gaussian(belief.mean[:6], belief.cov[:6, :6]))

    def __repr__(self) -> str:
        return f"OrbitFit({len(self.observations)} readings: {'; '.join(self.problems) or 'a good fit'})"


@expecting_lost_tracks()  # `problems` says what is wrong with the fit.
def determine_orbit(
    observations: Observations,
    stations: Station | Sequence[Station],
    prior: Gaussian,
    epoch: Any,
    earth: EarthOrientation | None = None,
    noise: Mapping[str, float] | None = None,
    bias: Mapping[str, float] | None = None,
    noise_density: float | None = None,
    aberration: bool = False,
    refraction: str = "radio",
) -> OrbitFit:
    """Fit an orbit, starting from a `prior` about GCRS position and velocity at `epoch`.

    `noise` maps a kind of reading to its standard deviation, in radians or metres, in place of that in `NOISE`.
    `bias` likewise gives the prior of each station's constant bias, which is estimated with the orbit; by default it
    is the noise for "radec" and 0 for the rest. The other arguments are those of `orbit_motion` and the sensors,
    but without a `noise_density` a larger one than the default is taken where the readings clearly call for it.
    """
    if not isinstance(observations, Observations):
        raise ModelError("observations: expected Observations, such as read_observations gives")
    if not isinstance(prior, Gaussian) or len(prior.mean) != 6:
        raise ModelError("prior: expected a Gaussian about position and velocity")
    if len(targets := sorted(set(observations.targets.tolist()) - {""})) > 1:
        raise ModelError(f"observations: are of several satellites ({', '.join(targets[:5])}). Pick one")
    if not set(observations.kinds) <= set(KINDS) or observations.transmitted.any():
        raise ModelError("observations: only angles and ranges, timed at their arrival, can be fitted")
    noise = _by_kind("noise", NOISE, noise)
    bias = _by_kind("bias", dict.fromkeys(KINDS, 0.0) | {"radec": noise["radec"]}, bias)
    stations = [stations] if isinstance(stations, Station) else list(stations)
    tracking = Tracking(observations, stations, earth, noise, bias, noise_density, aberration, refraction)
    epoch = utc(epoch, "epoch")
    first = min(epoch, observations.times[0])
    orbit = tracking.with_biases(to_equinoctial(prior))
    given = tracking.moved(orbit, epoch, first)
    start, estimate, settled = _iterate_smoother(tracking, given, first)
    run = tracking.smooth(start, first)
    if noise_density is None and settled:
        best, score = tracking, run.log_likelihood + _CLEAR_GAIN
        usual = default_density((MU / estimate.mean[0] ** 2) ** (2 / 3))
        for looser in (tracking.with_noise_density(density) for density in _DENSITIES if density > usual):
            with suppress(ModelError):
                if (likelihood := looser.smooth(start, first).log_likelihood) > score:
                    best, score = looser, likelihood
        if best is not tracking:
            tracking, given = best, best.moved(orbit, epoch, first)
            start, estimate, settled = _iterate_smoother(tracking, given, first)
            run = tracking.smooth(start, first)

    problems = [] if settled else ["the fit moves each time it is linearised again, so the prior is too wide"]
    if _mahalanobis(estimate.mean, given) > chdtri(len(given.mean), _FALSE_ALARM):
        problems.append("the fit lies far outside the prior, which is too narrow or is another satellite's")
    for kind in KINDS:
        rows = observations.kinds == kind
        nis, count = np.nansum(run.steps.nis[rows]), np.isfinite(observations.values[rows]).sum()
        if count and nis > max(2 * count, chdtri(count, _FALSE_ALARM)):
            problems.append(f"the {kind} innovations are {np.sqrt(nis / count):.3g} times what the noise explains")
    on_sky = np.column_stack([tracking.cos_dec, np.where(observations.kinds == "range", np.nan, 1.0)])
    residuals, innovations = tracking.residuals(run) * on_sky, run.steps.innovation * on_sky
    return OrbitFit(observations, run, residuals, innovations, tuple(problems), tracking, (start, first))


def _by_kind(name: str, defaults: dict[str, float], given: Mapping[str, float] | None) -> dict[str, float]:
    if given is not None and not (isinstance(given, Mapping) and set(given) <= set(KINDS)):
        raise ModelError(f"{name}: expected a mapping from some of {', '.join(KINDS)} to standard deviations")
    return {kind: checked_size(size, name, zero=name == "bias") for kind, size in {**defaults, **(given or {})}.items()}


def _iterate_smoother(tracking: Tracking, prior: Gaussian, epoch: np.datetime64) -> tuple[Gaussian, Gaussian, bool]:
    """Smooth again from near the last answer until that changes nothing.

    Gives the start to filter from, the smoothed belief at `epoch`, and whether it did settle.
    """
    start, estimate = prior, tracking.smoothed_at(prior, epoch, epoch)
    for _ in range(_MOST_PASSES):
        damped = _damped(prior, estimate)
        again = tracking.smoothed_at(damped, epoch, epoch)
        if _mahalanobis(estimate.mean, again) < 1:
            return start, estimate, True
        start, estimate = damped, again
    return start, estimate, False


def _damped(prior: Gaussian, estimate: Gaussian) -> Gaussian:
    """The prior, drawn towards a loosened copy of the last pass's answer, as in Levenberg-Marquardt damping.

    The next pass then linearises near the answer from its first step, and counts the readings only 1% twice.
    """
    identity = np.eye(len(prior.mean))
    sensor = Sensor(identity, noise_cov=_LOOSENING * estimate.cov, angles=[5])
    return KalmanFilter(Model(Motion(identity, angles=[5]), sensor)).correct(prior, estimate.mean)


def _mahalanobis(state: np.ndarray, belief: Gaussian) -> float:
    """The squared distance of a state from the belief's mean."""
    offset, cov, scale = Space(len(state), (5,)).minus(state, belief.mean), belief.cov, belief.std.clip(1e-150)
    return float(offset / scale @ np.linalg.pinv(cov / np.outer(scale, scale), hermitian=True) @ (offset / scale))
