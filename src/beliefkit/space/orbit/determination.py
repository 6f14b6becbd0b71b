"""An orbit from observations: begun from a prior or from the readings, linked, smoothed, and then checked."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.errors import ModelError, expecting_lost_tracks
from beliefkit.space.earth.orientation import EarthOrientation
from beliefkit.space.earth.stations import Station
from beliefkit.space.earth.times import utc
from beliefkit.space.orbit.arc import Arc, Problem, Setting
from beliefkit.space.orbit.faults import likeliest_faults, with_biases
from beliefkit.space.orbit.fit import OrbitFit, fit_of
from beliefkit.space.orbit.forces import USUAL_COEFFICIENTS
from beliefkit.space.orbit.initial import first_orbits
from beliefkit.space.orbit.linking import Guess, begun, differ, linked
from beliefkit.space.orbit.motion import checked_size
from beliefkit.space.orbit.observations import ARCSECOND, KINDS, Observations
from beliefkit.space.orbit.problems import LOOSEST, gross_faults, looseness, problems_of
from beliefkit.space.orbit.propagator import SIZE
from beliefkit.space.orbit.smoothing import ESTIMATED_NOISE, settle, with_positive_coefficients
from beliefkit.space.orbit.tracking import Tracking
from beliefkit.space.orbit.trajectory import (
    COEFFICIENT_STDS,
    DENSITY,
)

NOISE = {"radec": ARCSECOND, "azel": float(np.radians(0.02)), "range": 20.0}
_MOST_STARTS, _MOST_FAULTS = 3, 12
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
        return _finished(linked(guesses))
    return _without_prior(problem, setting)


def _by_kind(name: str, given: Mapping[str, float] | None) -> dict[str, float]:
    if given is not None and not (isinstance(given, Mapping) and set(given) <= set(KINDS)):
        raise ModelError(f"{name}: expected a mapping from some of {', '.join(KINDS)} to standard deviations")
    return {kind: checked_size(size, name, zero=name == "bias") for kind, size in (given or {}).items()}


def _starts(problem: Problem, setting: Setting) -> Iterator[list[Guess]]:
    """Guesses from each promising stretch of readings. Those that their readings barely fix come last."""
    loose = []
    for steps, orbits in first_orbits(problem):
        if not (guesses := begun(problem, steps, orbits, setting)):
            continue
        if looseness(guesses[0].latest) > LOOSEST:
            loose.append(guesses)
        else:
            yield guesses
    yield from sorted(loose, key=lambda guesses: looseness(guesses[0].latest))


def _without_prior(problem: Problem, setting: Setting) -> OrbitFit:
    """The first good fit from a first orbit, or else the best of a few."""
    fits = []
    for guesses in islice(_starts(problem, setting), _MOST_STARTS):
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
    return fit_of(with_positive_coefficients(solution), problems_of(solution, ambiguous))
