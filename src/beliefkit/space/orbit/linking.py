"""From an orbit at a few steps to one at all of them, near enough for Gauss-Newton.

The fitted stretch grows over the readings that it predicts closely. Where it predicts none, it takes the next track,
and tries each count of revolutions in the gap that its uncertainty allows. Later tracks decide between the counts.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from beliefkit.errors import ModelError
from beliefkit.space.earth.times import DAY, iso
from beliefkit.space.orbit.arc import Arc, Problem, Setting, cartesian, derivative, equinoctial, minus
from beliefkit.space.orbit.smoothing import Solution, settle
from beliefkit.space.orbit.trajectory import carried, onward

_CLOSE = 0.03  # The error of a prediction, as a share of its range, within which a reading is nearly linear.
TRACK = 600.0  # Seconds.
_MEMORY = 20  # The tracks that are solved together as the stretch grows, so that time stays linear in its length.
_MOST_COUNTS, _MOST_RIVALS, _PASSES = 21, 6, 10
_OUT_OF_THE_RUNNING = 15.0  # In log-likelihood.


class Guess(NamedTuple):
    """An orbit for a stretch of steps.

    Attributes:
        elements: Shape (all steps, 8), NaN outside the stretch.
        ends: The latest solutions that reach its first and its last step.
        latest: The one of them that was found last.
    """

    elements: np.ndarray
    ends: tuple[Solution, Solution]
    latest: Solution


class _Forecast(NamedTuple):
    """Predictions for the steps beyond one end, nearest first: elements, and errors in longitude and over range."""

    steps: np.ndarray
    elements: np.ndarray
    phase_std: np.ndarray
    looseness: np.ndarray


def begun(problem: Problem, steps: slice, orbits: list[np.ndarray], setting: Setting) -> list[Guess]:
    """The guesses, best first, that these first orbits for some steps lead to."""
    guesses = []
    for orbit in orbits:
        with suppress(ModelError):
            solution = settle(Arc(problem, steps, orbit, setting, problem.world.rough()))
            elements = np.full((len(problem.rows), orbit.shape[1]), np.nan)
            elements[steps] = solution.elements
            guesses.append(Guess(elements, (solution, solution), solution))
    return _leaders(guesses)


def linked(guesses: list[Guess]) -> list[Guess]:
    """The guesses, best first, that these grow into over all the steps."""
    problem = guesses[0].latest.arc.problem
    while np.isnan(guesses[0].elements).any():
        before, after = guesses[0].ends[0].arc.steps.start, guesses[0].ends[1].arc.steps.stop
        sides = [side for side, is_open in enumerate([before > 0, after < len(problem.rows)]) if is_open]
        forecasts = {side: _forecast(guesses[0], side) for side in sides}
        side = min(sides, key=lambda side: forecasts[side].looseness[0])
        steps, _, _, looseness = forecasts[side]
        count = np.argmin(np.append(looseness < _CLOSE, False))
        track = np.count_nonzero(np.abs(problem.seconds[steps] - problem.seconds[steps[0]]) <= TRACK)
        grown = []
        for guess in guesses:
            with suppress(ModelError):
                grown += _grown(guess, side, forecasts[side] if guess is guesses[0] else None, int(count or track))
        if not (guesses := _leaders(grown)):
            raise ModelError(
                f"observations: no closed orbit was found that links the reading at {iso(problem.times[steps[0]])} to "
                "the rest. They may be of two objects, or the prior, a station or the noise may be wrong"
            )
    return guesses


def _forecast(guess: Guess, side: int, count: int | None = None) -> _Forecast:
    """By default for as long again as has been solved, and at least a day past the next step."""
    solution = guess.ends[side]
    arc, problem = solution.arc, solution.arc.problem
    steps = np.arange(arc.steps.stop, len(problem.rows)) if side else np.arange(arc.steps.start)[::-1]
    ahead = np.abs(problem.seconds[steps] - problem.seconds[steps[0]])
    steps = steps[:count] if count else steps[ahead <= DAY + np.ptp(arc.seconds)]
    mean, cov = solution.belief(-side)
    legs = onward(arc.world, mean, arc.seconds[-side], problem.seconds[steps], arc.setting.sizes)
    elements, covs = equinoctial(legs.ends), carried(cov, legs, solution.density)
    phase = np.linalg.inv(derivative(elements))[:, 5]
    ranges = problem.tracking.distances(problem.rows[steps], legs.ends)
    looseness = np.sqrt(np.trace(covs[:, :3, :3], axis1=1, axis2=2)) / ranges
    return _Forecast(steps, elements, np.sqrt(np.vecdot(phase, np.matvec(covs, phase))), looseness)


def _grown(guess: Guess, side: int, forecast: _Forecast | None, count: int) -> list[Guess]:
    """The guesses that take in `count` more steps on one side."""
    solution, elements = guess.ends[side], guess.elements.copy()
    problem, setting = solution.arc.problem, solution.next_setting()
    steps, predicted, phase_std, looseness = (each[:count] for each in forecast or _forecast(guess, side, count))
    shift, windings = 0.0, [0.0]
    if looseness[0] > _CLOSE:
        reach, some = 4 * phase_std[0], slice(None, None, 1 + count // 20)
        shifts = np.linspace(-1, 1, 1001) * min(reach, np.pi)
        states = cartesian(predicted[some] + shifts[:, None, None] * np.eye(8)[5])[..., :6]
        misses = np.linalg.norm(problem.tracking.misses(problem.rows[steps[some]], states), axis=-1)
        shift = shifts[misses.sum(axis=1).argmin()]
        turns = 2 * np.pi * (np.arange(_MOST_COUNTS) - _MOST_COUNTS // 2)
        windings = turns[np.abs(shift + turns) <= reach].tolist()
    elements[steps] = predicted + shift * np.eye(8)[5]
    known = np.flatnonzero(np.isfinite(elements[:, 0]))
    tracks = problem.seconds[known] // TRACK
    old = np.unique(problem.seconds[np.setdiff1d(known, steps)] // TRACK)
    recent = known[tracks >= old[-_MEMORY:][0]] if side else known[tracks <= old[:_MEMORY][-1]]
    window, grown = slice(recent[0], recent[-1] + 1), []
    for winding in windings:
        with suppress(ModelError):
            arc = Arc(problem, window, elements[window], setting, solution.arc.world)
            arc.motion["jump"][steps[0] + 1 - side - window.start, 5] += winding * (-1 if side else 1)
            new, whole = settle(arc, _PASSES), elements.copy()
            whole[window] = new.elements
            first = new if window.start == known[0] else guess.ends[0]
            grown.append(Guess(whole, (first, new if window.stop > known[-1] else guess.ends[1]), new))
    return grown


def _leaders(guesses: list[Guess]) -> list[Guess]:
    """The best few that differ, best first."""
    leaders: list[Guess] = []
    for guess in sorted(guesses, key=lambda guess: -guess.latest.score):
        if leaders and guess.latest.score < leaders[0].latest.score - _OUT_OF_THE_RUNNING:
            break
        if all(differ(guess.latest, leader.latest) for leader in leaders):
            leaders.append(guess)
    return leaders[:_MOST_RIVALS]


def differ(one: Solution, other: Solution) -> bool:
    """Whether two solutions for the same steps are different orbits."""
    return bool(np.any(np.abs(minus(one.elements, other.elements))[:, :6] > 3 * other.run.std[:, :6]))
