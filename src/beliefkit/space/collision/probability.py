"""The probability that two objects collide, by a method that holds for the encounter at hand."""

import os
import warnings
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.particles import Particles
from beliefkit.errors import ModelError
from beliefkit.progress import progress
from beliefkit.space.collision import objects
from beliefkit.space.collision.conjunction import Conjunction, EncounterPlane, Window, covariance_root, encounter_plane
from beliefkit.space.collision.counting import SMALLEST_FROM_CLOUDS, TRIALS, cloud_probability, share_of_hits
from beliefkit.space.collision.disc import TOLERANCE, plane_probability
from beliefkit.space.collision.importance import sampled_probability
from beliefkit.space.collision.objects import Body
from beliefkit.space.earth.times import shifted
from beliefkit.space.formats.cdm import read_cdm

METHODS = ("auto", "2d", "square", "3d", "monte-carlo")
_SMALLEST = 1e-290
_NEGLIGIBLE = 1e-10  # A million times under the usual threshold for a manoeuvre.
_MISSED = 10  # Report a pass outside the window only if it is this many times likelier: many recur on each orbit.
_FEWEST_FITTED = 30
_MOST_JOBS = 64


@dataclass(frozen=True, eq=False)
class CollisionProbability:
    """A probability and how it was found.

    Attributes:
        value: The probability, or an upper bound on it if `is_bound`.
        error: Its standard error. For "2d" and "square" asked for by name, only the error of the quadrature. Where
            the default window misses a far likelier collision, the probability of that one.
        method: One of `METHODS`, but never "auto".
        reason: Why that method was used.
        radius: The combined hard-body radius, metres.
        conjunction: The two objects at closest approach.
        plane: The encounter plane, or None where there is no relative velocity.
        value_2d: The classic integral over the disc, or None where there is no plane.
        window: The seconds before and after the given states that were searched; None if a straight line was assumed.
        notes: What was mended or assumed about the input, and any likelier collision outside the default window.
    """

    value: float
    error: float
    method: str
    reason: str
    radius: float
    conjunction: Conjunction
    plane: EncounterPlane | None
    value_2d: float | None
    window: Window | None = None
    is_bound: bool = False
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        size = f"< {self.value:.2g}" if self.is_bound else f"{self.value:.4g}"
        if not self.is_bound or self.error > self.value:
            size += f" +/- {self.error:.1g}"
        return f"CollisionProbability({size} by {self.method}: {self.reason})"


def collision_probability(
    conjunction: Any, radius: float | None = None, method: str = "auto", window: Any = None, rng: Any = 0
) -> CollisionProbability:
    """The probability that two objects come within `radius` metres of each other, under two-body motion.

    `conjunction` is a `Conjunction`, or a pair of beliefs, Gaussian or particle, about inertial position and velocity
    at one instant. `window` is (start, stop) in seconds from that instant; by default half an orbit either way.
    """
    if method not in METHODS:
        raise ModelError(f"method: expected one of {', '.join(METHODS)}, not {method!r}")
    notes: list[str] = []
    if isinstance(conjunction, Conjunction):
        if conjunction.problem:
            raise ModelError(f"conjunction: gives no probability: {conjunction.problem}")
        radius = checked_radius(conjunction.radius if radius is None else radius)
        if not conjunction.covs[:, :3, :3].any():
            raise ModelError("conjunction: gives no probability: neither object has a covariance")
        notes += conjunction.notes
        parts = list(zip(conjunction.states, conjunction.covs, conjunction.names, strict=True))
        if method in ("2d", "square") and window is None:
            return _classic(conjunction, radius, method, notes)
        turn = objects.upright(conjunction.states)
        bodies = [objects.from_gaussian(state, cov, turn, name, notes) for state, cov, name in parts]
    else:
        radius = checked_radius(radius)
        bodies, turn = _from_beliefs(conjunction, notes)
    span = objects.own_window(bodies) if window is None else objects.checked_window(window, bodies)
    is_stated = isinstance(conjunction, Conjunction)
    far = objects.closer_elsewhere(bodies, span) if window is None and not is_stated else None
    if far:
        notes.append(
            f"only {span[0]:.0f} to {span[1]:.0f} s was searched, but the objects pass much closer, "
            f"{far[1]:,.0f} m apart, at {far[0]:.0f} s. Give a window that holds the pass you mean"
        )
        warnings.warn(notes[-1], stacklevel=2)
    closest = 0.0
    if window is not None or not is_stated or not objects.is_passing(bodies):
        closest = objects.closest_approach(bodies, span)
        conjunction = _moved(conjunction, bodies, turn, closest)
    result = replace(_classic(conjunction, radius, method, []), window=span, notes=tuple(notes))
    if method in ("2d", "square"):
        return result
    generator = np.random.default_rng(rng)
    result = _sampled(result, bodies, span, closest, generator)
    is_found = not far and not result.is_bound and result.value > _NEGLIGIBLE
    if window is not None or (is_found and objects.is_fast_pass(bodies)):
        return result
    shifts = [span[0] - span[1], span[1] - span[0]]
    if far:
        shifts.append(far[0])
    return _with_missed_encounter(result, bodies, [(span[0] + shift, span[1] + shift) for shift in shifts], generator)


def _sampled(
    result: CollisionProbability, bodies: list[Body], span: Window, closest: float, rng: np.random.Generator
) -> CollisionProbability:
    """The classic `result`, for the pass at `closest` seconds, confirmed or replaced by sampling over the `span`."""
    method, radius = result.method, result.radius
    if method == "monte-carlo":
        return _counted(result, bodies, span, rng)
    if min(body.size for body in bodies) < _FEWEST_FITTED:
        return _counted(replace(result, reason="too few distinct particles to fit"), bodies, span, rng)
    if any(body.points is not None for body in bodies):
        value, error, (first, second) = cloud_probability(bodies, radius, span, rng)
        if not value:
            return _bound(result, SMALLEST_FROM_CLOUDS, "3d", "even the tails of mixtures fitted to the particles miss")
        reason = f"particles, fitted by {first} and {second} Gaussians"
        return replace(result, value=value, error=error, method="3d", reason=reason)
    pair = np.array([body.blurred(radius) for body in bodies])
    value, error, time, duration = sampled_probability(pair, radius, span, rng)
    if value < _SMALLEST:
        return _bound(result, _SMALLEST, "3d", "no colliding orbits were found within 36 standard deviations")
    if method == "auto" and value * TRIALS * (error / value) ** 2 > 2 and error > 0.04 * value:
        return _counted(replace(result, reason="hits are common enough to count"), bodies, span, rng)
    if method == "3d":
        return replace(result, value=value, error=error)
    period = objects.period(bodies)
    instant = objects.INSTANT * period
    if result.plane is None or result.plane.duration + radius / result.plane.speed > instant:
        reason = "the encounter is slow"
    elif (gap := abs(result.value - value)) <= min(3 * error, 0.06 * value):
        reason = "sampling confirms the straight-line integral"
        return replace(result, error=max(error, gap), method="2d", reason=reason)
    elif duration > period / 4:
        reason = "the objects may meet more than once"
    elif min(closest - span[0], span[1] - closest) < instant:
        reason = "the window does not hold the whole pass"
    else:
        reason = "the uncertainty curves along the orbit"
    if abs(time - closest) > instant:
        side = "after" if time > closest else "before"
        reason += f"; the risk is centred {abs(time - closest):,.0f} s {side} closest approach"
    return replace(result, value=value, error=error, method="3d", reason=reason)


def _with_missed_encounter(
    result: CollisionProbability, bodies: list[Body], windows: list[Window], rng: np.random.Generator
) -> CollisionProbability:
    """Where one of the other `windows` holds far more probability, that becomes the error, and a note says so."""
    least = max(_MISSED * result.value, _NEGLIGIBLE)
    if least >= 1:
        return result
    sigmas = np.sqrt(-2 * np.log(least)) + 1  # The tail beyond is under exp(-sigmas^2 / 2), with room for many passes.
    pair = np.array([body.blurred(result.radius) for body in bodies])
    other = max(sampled_probability(pair, result.radius, window, rng, sigmas) for window in windows)
    if other.value <= least:
        return result
    note = (
        f"the probability is {other.value:.2g} around {other.time:,.0f} s, outside the default window, "
        "and is given as the error. Give a window that holds that time to count it"
    )
    return replace(result, error=other.value, notes=(*result.notes, note))


def collision_probabilities(
    conjunctions: Iterable[Any],
    radius: float | None = None,
    method: str = "auto",
    window: Any = None,
    rng: int = 0,
    executor: Executor | None = None,
) -> list[CollisionProbability | ValueError | OSError]:
    """`collision_probability` for each conjunction, pair of beliefs or path of a CDM, in order.

    One that fails gives its exception in place of a result. Each starts from the seed `rng`, so an `executor`, such
    as a Dask client's, shares out the work and gives the same results.
    """
    if not isinstance(rng, int | np.integer):
        raise ModelError(f"rng: expected a whole number as the seed of every conjunction, not {rng!r}")
    items, radius = list(conjunctions), None if radius is None else checked_radius(radius)
    size = max(1, -(-len(items) // _MOST_JOBS))
    groups = [items[start : start + size] for start in range(0, len(items), size)]
    work = partial(_each, radius=radius, method=method, window=window, rng=rng)
    results: list[Any] = []
    with progress("Conjunctions", len(items)) as report:
        for group in map(work, groups) if executor is None else executor.map(work, groups):
            results += group
            report(len(results))
    return results


def _each(items: list[Any], **options: Any) -> list[Any]:
    results: list[Any] = []
    for item in items:
        try:
            conjunction = read_cdm(item) if isinstance(item, str | os.PathLike) else item
            results.append(item if isinstance(item, Exception) else collision_probability(conjunction, **options))
        except (ValueError, OSError) as error:
            results.append(error.with_traceback(None))
    return results


def checked_radius(radius: Any) -> float:
    if radius is None:
        raise ModelError("radius: is not stated. Give the sum of the two objects' hard-body radii, in metres")
    if not isinstance(radius, Real) or not 1e-3 <= float(radius) <= 1e5:
        raise ModelError(f"radius: expected metres from 0.001 to 100,000, not {radius!r}")
    return float(radius)


def _from_beliefs(beliefs: Any, notes: list[str]) -> tuple[list[Body], np.ndarray]:
    is_pair = isinstance(beliefs, tuple | list) and len(beliefs) == 2
    if not (is_pair and all(isinstance(belief, Continuous) and belief.space.size == 6 for belief in beliefs)):
        raise ModelError("conjunction: expected a Conjunction, or a pair of beliefs about position and velocity")
    turn = objects.upright(np.array([belief.mean for belief in beliefs]))
    bodies = []
    for belief, name in zip(beliefs, ("first", "second"), strict=True):
        if isinstance(belief, Particles):
            bodies.append(objects.from_cloud(belief.states, belief.weights, turn, name))
        elif isinstance(belief, Gaussian):
            bodies.append(objects.from_gaussian(belief.mean, belief.cov, turn, name, notes))
        else:
            raise ModelError(f"{name}: expected Gaussian or Particles. Use Particles(belief.sample(10_000))")
    return bodies, turn


def _moved(given: Any, bodies: list[Body], turn: np.ndarray, seconds: float) -> Conjunction:
    back = np.kron(np.eye(2), turn.T)
    states, covs = map(np.array, zip(*(body.cartesian(seconds) for body in bodies), strict=True))
    states, covs = states @ back.T, back @ covs @ back.T
    if not isinstance(given, Conjunction):
        return Conjunction(states, covs)
    return replace(given, states=states, covs=covs, time=given.time and shifted(given.time, seconds))


def _classic(conjunction: Conjunction, radius: float, method: str, notes: list[str]) -> CollisionProbability:
    parts = zip(conjunction.states, conjunction.covs, conjunction.names, strict=True)
    roots = np.array([covariance_root(*part, notes) for part in parts])
    plane = encounter_plane(conjunction.states, roots @ roots.mT)
    if plane is None and method in ("2d", "square"):
        raise ModelError(f"method: {method!r} needs a relative velocity, and these objects have none. Use 'auto'")
    disc = None if plane is None else float(plane_probability(plane.miss, plane.cov, radius))
    value = float(plane_probability(plane.miss, plane.cov, radius, True)) if plane and method == "square" else disc or 0
    error = max(TOLERANCE * value, _SMALLEST)
    return CollisionProbability(value, error, method, "as asked", radius, conjunction, plane, disc, notes=tuple(notes))


def _bound(result: CollisionProbability, bound: float, method: str, reason: str) -> CollisionProbability:
    return replace(result, value=bound, error=bound, method=method, reason=reason, is_bound=True)


def _counted(
    result: CollisionProbability, bodies: list[Body], span: Window, rng: np.random.Generator
) -> CollisionProbability:
    """The Monte Carlo estimate. Draws from a cloud repeat, so its effective size limits the independent trials."""
    value = share_of_hits(bodies, result.radius, span, rng)
    independent = 1 / (1 / TRIALS + sum(1 / body.size for body in bodies))
    if not value:
        bound = -np.expm1(np.log(0.05) / independent)
        return _bound(result, float(bound), "monte-carlo", f"no hit in {TRIALS:,} pairs; the bound is at 95%")
    error = np.sqrt(value * max(1 - value, 1 / independent) / independent)
    return replace(result, value=value, error=float(min(error, 1.0)), method="monte-carlo")
