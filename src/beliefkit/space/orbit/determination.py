"""An orbit from observations: begun from a prior or from the readings, linked, smoothed, and then checked."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.errors import ModelError, expecting_lost_tracks
from beliefkit.space.earth.orientation import EarthOrientation
from beliefkit.space.earth.stations import Station
from beliefkit.space.earth.times import utc
from beliefkit.space.orbit.arc import Arc, Problem, Setting
from beliefkit.space.orbit.faults import mended
from beliefkit.space.orbit.fit import OrbitFit, fit_of
from beliefkit.space.orbit.forces import USUAL_COEFFICIENTS
from beliefkit.space.orbit.initial import first_orbits
from beliefkit.space.orbit.linking import TRACK, Guess, begun, differ, linked
from beliefkit.space.orbit.motion import checked_size
from beliefkit.space.orbit.observations import ARCSECOND, KINDS, Observations
from beliefkit.space.orbit.problems import LOOSEST, looseness, problems_of
from beliefkit.space.orbit.propagator import SIZE
from beliefkit.space.orbit.smoothing import ESTIMATED_NOISE, Solution, settle, with_positive_coefficients
from beliefkit.space.orbit.tracking import Tracking
from beliefkit.space.orbit.trajectory import COEFFICIENT_STDS, DENSITY

NOISE = {"radec": ARCSECOND, "azel": float(np.radians(0.02)), "range": 20.0}
_MOST_STARTS = 3
_FEW_TRACKS, _LONG_GAP = 8, 7200.0
_GREAT_DENSITY = 1e-7  # In m^2/s^3. It moves an orbit by kilometres in a day.
_CLEAR_LEAD = 5.0  # In log-likelihood, of one orbit over another.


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
        return _finished(_settled(linked(guesses)))
    return _without_prior(problem, setting)


def _by_kind(name: str, given: Mapping[str, float] | None) -> dict[str, float]:
    if given is not None and not (isinstance(given, Mapping) and set(given) <= set(KINDS)):
        raise ModelError(f"{name}: expected a mapping from some of {', '.join(KINDS)} to standard deviations")
    return {kind: checked_size(size, name, zero=name == "bias") for kind, size in (given or {}).items()}


def _without_prior(problem: Problem, setting: Setting) -> OrbitFit:
    """The first good fit from a stretch of readings that fixes the orbit, or else the best from several starts."""
    rivals: list[Solution] = []
    doubtful, tries = [], 0
    for steps, orbits in first_orbits(problem):
        if not (guesses := begun(problem, steps, orbits, setting)):
            continue
        if looseness(guesses[0].latest) > LOOSEST or _is_sparse(problem.seconds[steps]):
            doubtful.append(guesses)
            continue
        with suppress(ModelError):
            found = _settled(linked(guesses))
            again = any(abs(old.score - found[0].score) < 1 for old in rivals)
            if (fit := _finished(rivals := rivals + found)).good or again:
                return fit
        if (tries := tries + 1) == _MOST_STARTS:
            break
    for guesses in sorted(doubtful, key=lambda guesses: looseness(guesses[0].latest))[: 2 * (_MOST_STARTS - tries)]:
        with suppress(ModelError):
            rivals += _settled(linked(guesses))
    if not rivals:
        raise ModelError(
            "prior: is needed, since no orbit was found from these readings alone. That takes two position fixes, or "
            "three pairs of angles, or two with ranges, all of one object and near enough in time. If there are that "
            "many, check the times, the frame, and the signs of the station's latitude and longitude"
        )
    fit = _finished(rivals)
    if _is_sparse(problem.seconds) and problem.noise_density is None and (fit.noise_density or 0) >= _GREAT_DENSITY:
        doubt = "so few tracks, joined only by an unknown force, may give a wrong orbit or be of two objects"
        return replace(fit, problems=(*fit.problems, doubt))
    return fit


def _is_sparse(seconds: np.ndarray) -> bool:
    """Whether these are a few tracks hours apart, which wrong orbits can also join."""
    return np.diff(seconds).max(initial=0) > _LONG_GAP and len(np.unique(seconds // TRACK)) <= _FEW_TRACKS


def _settled(guesses: list[Guess]) -> list[Solution]:
    """The solutions for all the steps, under all the forces."""
    problem, steps = guesses[0].latest.arc.problem, slice(0, len(guesses[0].elements))
    rivals = []
    for guess in guesses:
        with suppress(ModelError):
            rivals.append(settle(Arc(problem, steps, guess.elements, guess.latest.next_setting(), problem.world)))
    if not rivals:  # The orbit passes through the ground.
        rough = problem.world.rough()
        rivals.append(settle(Arc(problem, steps, guesses[0].elements, guesses[0].latest.next_setting(), rough)))
    return rivals


def _finished(rivals: list[Solution]) -> OrbitFit:
    """The fit of the best solution, with any faults of the stations estimated."""
    solution, *others = sorted(rivals, key=lambda rival: -rival.score)
    ambiguous = any(other.score > solution.score - _CLEAR_LEAD and differ(other, solution) for other in others)
    solution = mended(solution)
    return fit_of(with_positive_coefficients(solution), problems_of(solution, ambiguous))
