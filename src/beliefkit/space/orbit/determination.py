"""An orbit from observations: begun from a prior or from the readings, linked, smoothed, and then checked."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.step import Step
from beliefkit.errors import ModelError, expecting_lost_tracks
from beliefkit.filters.run import Run
from beliefkit.numerics.spaces import wrap
from beliefkit.space.earth.orientation import EarthOrientation
from beliefkit.space.earth.stations import Station
from beliefkit.space.earth.times import seconds_between, utc
from beliefkit.space.orbit.arc import Arc, Problem, Setting, cartesian, derivative
from beliefkit.space.orbit.faults import likeliest_faults, with_biases
from beliefkit.space.orbit.forces import USUAL_COEFFICIENTS
from beliefkit.space.orbit.initial import first_orbits
from beliefkit.space.orbit.linking import Guess, begun, differ, linked
from beliefkit.space.orbit.motion import checked_size
from beliefkit.space.orbit.observations import ARCSECOND, KINDS, Observations
from beliefkit.space.orbit.problems import gross_faults, is_loose, problems_of
from beliefkit.space.orbit.propagator import SIZE
from beliefkit.space.orbit.smoothing import ESTIMATED_NOISE, Solution, settle, with_positive_coefficients
from beliefkit.space.orbit.tracking import Tracking
from beliefkit.space.orbit.trajectory import (
    COEFFICIENT_STDS,
    DENSITY,
    Trajectory,
    beliefs_at,
    checked_times,
    gaussian_at,
)

NOISE = {"radec": ARCSECOND, "azel": float(np.radians(0.02)), "range": 20.0}
_ELEMENTS = ("mean_motion", "ex", "ey", "hx", "hy", "longitude")
_COEFFICIENTS = ("drag", "radiation")
_MOST_STARTS, _MOST_FAULTS = 3, 12
_CLEAR_LEAD = 5.0  # In log-likelihood, of one orbit over another.


@dataclass(frozen=True, eq=False, repr=False)
class OrbitFit:
    """The result of `determine_orbit`. Arrays have a row for each of the `observations`.

    Attributes:
        run: The smoothed run: equinoctial elements, then the biases and the coefficients, as in `run.names`.
        residuals: Each reading less the smoothed orbit's, shaped like the readings and in their units. Those of right
            ascension are arcs on the sky.
        innovations: The same against the filter's prediction, before it saw the reading.
        problems: Why the fit is not to be trusted, in words. Empty if it is `good`.
    """

    observations: Observations
    run: Run
    residuals: np.ndarray
    innovations: np.ndarray
    problems: tuple[str, ...]
    _solution: Solution

    @property
    def good(self) -> bool:
        return not self.problems

    @property
    def outliers(self) -> np.ndarray:
        """The indices of the rejected readings. `observations.sources` says where each came from."""
        return np.flatnonzero(self.run.steps.rejected)

    @property
    def noise_density(self) -> float | None:
        """The process noise that was given or that the readings called for, in m^2/s^3; None for the default."""
        return None if self._solution.density == DENSITY else float(self._solution.density)

    @property
    def biases(self) -> dict[str, tuple[float, float]]:
        """The estimate and standard deviation of each bias, in radians, metres and seconds."""
        return self._estimates(slice(6, -2))

    @property
    def coefficients(self) -> dict[str, tuple[float, float]]:
        """Likewise Cd A / m for "drag" and Cr A / m for "radiation", in m^2/kg, at the last reading."""
        return self._estimates(slice(-2, None))

    def _estimates(self, part: slice) -> dict[str, tuple[float, float]]:
        pairs = zip(self.run.final.mean[part].tolist(), self.run.final.std[part].tolist(), strict=True)
        return dict(zip((self.run.names or ())[part], pairs, strict=True))

    def at(self, time: Any = None) -> Any:
        """GCRS position and velocity at any UTC time, given all the readings; by default at the last of them.

        One time gives a `Gaussian`, and is refused after re-entry. A list of times gives a `Stack`, whose `mean`
        (n, 6), `cov` and `std` are NaN there.
        """
        times = self._checked(time)
        return beliefs_at(times, *self._moments(np.ravel(times)))

    def trajectory(self, time: Any = None) -> Trajectory:
        """What is known at one time, with the coefficients, from which it can be predicted without the fit."""
        time = self._checked(time)
        (mean,), (cov,) = self._moments(np.ravel(time))
        return Trajectory(gaussian_at(time, mean, cov), time, self._solution.density)

    def _checked(self, time: Any) -> Any:
        return checked_times(self.observations.times[-1] if time is None else time, self.observations.times[-1])

    @expecting_lost_tracks()
    def _moments(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        solution, problem = self._solution, self._solution.arc.problem
        mean, cov = np.empty((len(times), SIZE)), np.empty((len(times), SIZE, SIZE))
        before, after = times < problem.times[0], times >= problem.times[-1]
        for outside, step in (before, 0), (after, -1):
            if outside.any():
                belief = gaussian_at(problem.times[step], *solution.belief(step))
                mean[outside], cov[outside] = Trajectory(belief, problem.times[step], solution.density).moments(
                    times[outside]
                )
        if (within := ~before & ~after).any():
            seconds, places = np.unique(seconds_between(problem.epoch, times[within]), return_inverse=True)
            arc, added = solution.arc.with_times(seconds)
            used = added.copy()
            used[~added] = solution.used
            run = arc.run(solution.density, used)
            elements = arc.elements[added] + run.mean[added, :SIZE]
            slopes = derivative(elements)
            mean[within] = cartesian(elements)[places]
            cov[within] = (slopes @ run.cov[added, :SIZE, :SIZE] @ slopes.mT)[places]
        return mean, cov

    def __repr__(self) -> str:
        rejected = f", {len(self.outliers)} rejected" if len(self.outliers) else ""
        return f"OrbitFit({len(self.observations)} readings{rejected}: {'; '.join(self.problems) or 'a good fit'})"


@expecting_lost_tracks()  # `problems` says what is wrong with the fit.
def determine_orbit(
    observations: Observations,
    stations: Station | Sequence[Station] | None = None,
    prior: Gaussian | None = None,
    epoch: Any = None,
    earth: EarthOrientation | None = None,
    noise: Mapping[str, float] | None = None,
    bias: Mapping[str, float] | None = None,
    noise_density: float | None = None,
    aberration: bool = False,
    refraction: str = "radio",
) -> OrbitFit:
    """Fit an orbit, with its coefficients of drag and radiation pressure. Position fixes need no `stations`.

    A `prior` is about GCRS position and velocity at `epoch`, by default the first reading's time, and may go on to the
    two coefficients. Only ranges and range rates without any angles need one.
    `noise` maps a kind of reading to its standard deviation, in place of the readings' own or that in `NOISE`; that of
    positions and range rates is otherwise estimated. `bias` likewise gives the prior of each station's constant bias,
    which is estimated with the orbit; by default it is the noise for "radec" and 0 for the rest.
    `noise_density` is a white acceleration beyond the errors of the force models, by default the likeliest.
    `aberration` and `refraction` are as for the sensors; ranges too are delayed, unless `refraction` is "none".
    """
    if not isinstance(observations, Observations):
        raise ModelError("observations: expected Observations, such as read_observations gives")
    if prior is not None and not (isinstance(prior, Gaussian) and len(prior.mean) in (6, SIZE)):
        raise ModelError("prior: expected a Gaussian about position and velocity")
    if len(targets := sorted(set(observations.targets.tolist()) - {""})) > 1:
        raise ModelError(f"observations: are of several satellites ({', '.join(targets[:5])}). Pick one")
    noise, stds = _by_kind("noise", noise), observations.noise.copy()
    for kind, size in (NOISE | noise).items():
        stds[(observations.kinds == kind) & (np.isnan(stds) | (kind in noise))] = size
    bias = {"radec": (NOISE | noise)["radec"]} | _by_kind("bias", bias)
    stations = [stations] if isinstance(stations, Station) else list(stations or ())
    density = None if noise_density is None else checked_size(noise_density, "noise_density", zero=True)
    epoch = observations.times[0] if epoch is None else utc(epoch, "epoch")
    tracking = Tracking(observations, stations, earth, bias, aberration, refraction)
    problem = Problem(tracking, prior, epoch, stds, density)
    usual = {kind: size for kind, (size, _) in ESTIMATED_NOISE.items()}
    setting = Setting(DENSITY, usual, np.hypot(USUAL_COEFFICIENTS, COEFFICIENT_STDS), tracking.biases)
    if problem.prior is not None:
        first = int(problem.rows.argmin())
        orbit = np.tile([*problem.prior.mean, *USUAL_COEFFICIENTS][:SIZE], (3, 1))
        if not (guesses := begun(problem, slice(first, first + 3), [orbit], setting)):
            raise ModelError("prior: is not that of an orbit about the Earth")
        return _finished(linked(guesses))
    return _without_prior(problem, setting)


def _by_kind(name: str, given: Mapping[str, float] | None) -> dict[str, float]:
    if given is not None and not (isinstance(given, Mapping) and set(given) <= set(KINDS)):
        raise ModelError(f"{name}: expected a mapping from some of {', '.join(KINDS)} to standard deviations")
    return {kind: checked_size(size, name, zero=name == "bias") for kind, size in (given or {}).items()}


def _without_prior(problem: Problem, setting: Setting) -> OrbitFit:
    """The first good fit from a first orbit, or else the best of a few. Those that their readings fix go first."""
    fits, loose = [], []

    def starts() -> Any:
        for steps, orbits in first_orbits(problem):
            if guesses := begun(problem, steps, orbits, setting):
                if is_loose(guesses[0].latest):
                    loose.append(guesses)
                else:
                    yield guesses
        yield from sorted(loose, key=lambda guesses: guesses[0].latest.run.std[0, 0] / guesses[0].latest.elements[0, 0])

    for guesses in islice(starts(), _MOST_STARTS):
        with suppress(ModelError):
            fits.append(_finished(linked(guesses)))
            if fits[-1].good:
                return fits[-1]
    if not fits:
        raise ModelError(
            "prior: is needed, since no orbit was found from these readings alone. That takes two position fixes, or "
            "three pairs of angles, or two with ranges, all of one object and near enough in time"
        )
    return max(fits, key=lambda fit: fit._solution.score)


def _finished(guesses: list[Guess]) -> OrbitFit:
    """The fit under all the forces, with any faults of the stations estimated."""
    problem, steps = guesses[0].latest.arc.problem, slice(0, len(guesses[0].elements))
    rivals = []
    for guess in guesses:
        with suppress(ModelError):
            rivals.append(settle(Arc(problem, steps, guess.elements, guess.latest.next_setting(), problem.world)))
    if not rivals:  # The orbit passes through the ground.
        rough = problem.world.rough()
        rivals.append(settle(Arc(problem, steps, guesses[0].elements, guesses[0].latest.next_setting(), rough)))
    solution, *others = sorted(rivals, key=lambda rival: -rival.score)
    ambiguous = any(other.score > solution.score - _CLEAR_LEAD and differ(other, solution) for other in others)
    for _ in range(_MOST_FAULTS):
        faults = [] if gross_faults(solution) else likeliest_faults(solution)
        if not faults or (mended := with_biases(solution, faults)) is solution:
            break
        solution = mended
    return _fit_of(with_positive_coefficients(solution), problems_of(solution, ambiguous))


def _fit_of(solution: Solution, problems: list[str]) -> OrbitFit:
    arc, run, read = solution.arc, solution.run, solution.arc.is_reading
    seen, used = arc.problem.tracking.seen, solution.used[read]
    known = np.where(np.isnan(seen.values), np.nan, 1.0)
    whitened = np.where(used[:, None], run.steps.innovation[read], solution.residuals[read])
    residuals, innovations = (
        np.matvec(arc.roots, each)[:, : known.shape[1]] * known for each in (solution.residuals[read], whitened)
    )
    unwhitening = (3 - arc.counts[read]) * np.log(2 * np.pi) / 2 - np.linalg.slogdet(arc.roots)[1]
    steps = Step(
        log_likelihood=used * (run.steps.log_likelihood[read] + unwhitening),
        nis=np.where(arc.counts[read] > 0, np.where(used, run.steps.nis[read], solution.distances[read]), np.nan),
        innovation=innovations,
        rejected=~used,
        lost=np.zeros_like(used),
    )
    order = np.r_[:6, SIZE : run.mean.shape[1], 6:SIZE]
    mean = np.hstack([solution.elements, run.mean[:, SIZE:]])[read][:, order]
    mean[:, 5], cov = wrap(mean[:, 5]), run.cov[np.ix_(read, order, order)]
    names = [*_ELEMENTS, *(name for bias in arc.setting.biases for name in bias.names), *_COEFFICIENTS]
    whole = Run(steps, Gaussian(mean[-1], cov[-1]), mean, cov, names=names, angles=(5,))
    return OrbitFit(seen, whole, residuals, innovations, tuple(problems), solution)
