"""First orbits for a stretch of readings, with no prior.

Two readings are joined by Lambert's problem. Where they are angles, their two ranges are searched over every bound
orbit and then refined against the readings between, as in Gooding's method. Unlike Gauss's, it needs no curvature.
"""

from collections.abc import Callable, Iterator

import numpy as np

from beliefkit.space.earth.times import DAY
from beliefkit.space.orbit.arc import Problem
from beliefkit.space.orbit.elements import EARTH_RADIUS, MU, cartesian_from, elements_from
from beliefkit.space.orbit.forces import USUAL_COEFFICIENTS
from beliefkit.space.orbit.tracking import ANGLES, Tracking

_SPANS = (900.0, 7200.0, DAY / 3, 2 * DAY)  # Seconds: a pass of a low satellite, and longer for sparse readings.
_RANGES = np.geomspace(1.5e5, 4e8, 48)
_SHORTEST_PERIOD = 5000.0
_MOST_ECCENTRIC = 0.95
_MISS = 2e-3  # Radians: about what two-body motion is wrong by, over a pass.
_MOST_READINGS, _MOST_ORBITS = 24, 4
_SHORTEST_HIGH_PERIOD = 20_000.0  # A lower orbit curves enough within one track to be found from that.


def first_orbits(problem: Problem) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Stretches of steps, the most promising first, each with the elements (steps, 8) of the orbits that fit it."""
    tracking = problem.tracking
    located = np.flatnonzero(np.isin(tracking.seen.kinds, (*ANGLES, "position")))
    located = located[np.isfinite(tracking.values[located, :2]).all(axis=1)]
    seconds, tried = problem.seconds[located], set()
    # Three numbers fix a position; a pair of angles gives two of them, and a range or its rate one.
    numbers = np.append(0, np.cumsum(np.count_nonzero(tracking.scales, axis=1)))
    for span in _SPANS if len(located) else ():
        lasts = seconds.searchsorted(seconds + span, "right") - 1
        count = numbers[problem.seconds.searchsorted(seconds[lasts], "right")] - numbers[located]
        merit = (seconds[lasts] - seconds) * np.sqrt(count.clip(0, 20)) * (count >= 6)
        for _ in range(3):
            if merit[first := merit.argmax()] > 0 and (ends := (located[first], located[lasts[first]])) not in tried:
                tried.add(ends)
                since, until = problem.seconds[list(ends)]
                steps = slice(problem.seconds.searchsorted(since), problem.seconds.searchsorted(until, "right"))
                yield steps, _orbits(problem, steps, *ends)
            merit[(lasts == lasts[first]) | (np.arange(len(merit)) == first)] = 0  # Either end may be an outlier.


def _orbits(problem: Problem, steps: slice, first: int, last: int) -> list[np.ndarray]:
    tracking, seconds = problem.tracking, problem.seconds - problem.seconds[first]
    rows = np.unique(np.linspace(steps.start, steps.stop - 1, _MOST_READINGS).round().astype(int))
    origins, directions = _sight_lines(tracking, np.array([first, last]))

    def judged(ranges: np.ndarray, turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The elements for each pair of log-ranges, and their misses, softened against outliers."""
        ends = origins + np.exp(ranges)[..., None] * directions
        states = lambert(ends[:, 0], ends[:, 1], seconds[last], turns)
        valid = np.isfinite(states).all(axis=1)
        elements, misses = np.full(states.shape, np.nan), np.full((len(states), 3 * len(rows)), 1e3)
        elements[valid] = elements_from(states[valid])
        path = cartesian_from(elements[valid, None], seconds[rows])
        misses[valid] = np.arcsinh(tracking.misses(rows, path) / _MISS).reshape(-1, 3 * len(rows))
        return elements, np.nan_to_num(misses, nan=1e3)

    with np.errstate(all="ignore"):
        if directions.any():
            ranges, turns = _searched(judged, seconds[last])
        else:
            most = int(seconds[last] / _SHORTEST_PERIOD) + 1
            ranges, turns = np.zeros((2 * most, 2)), np.arange(-most, most)
        elements, misses = judged(ranges, turns)

    chosen: list[np.ndarray] = []
    costs = np.mean(misses**2, axis=1)
    for orbit in elements[np.argsort(costs)[: np.count_nonzero(costs < min(2.0, 2 * costs.min() + 0.01))]]:
        grounded = (MU / orbit[0] ** 2) ** (1 / 3) * (1 - np.hypot(*orbit[1:3])) < 0.7 * EARTH_RADIUS
        gaps = (np.append(orbit[0] / each[0] - 1, (orbit - each)[1:5]) for each in chosen)
        if not grounded and all(np.abs(gap).max() > 0.2 for gap in gaps):
            chosen.append(orbit)
    drift = np.outer(seconds[steps], np.eye(8)[5])
    return [np.append(orbit, USUAL_COEFFICIENTS) + orbit[0] * drift for orbit in chosen[:_MOST_ORBITS]]


def _searched(judged: Callable[..., tuple[np.ndarray, np.ndarray]], seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """The best pair of log-ranges near each of `_RANGES`, for each count of `turns` either way round, and those."""
    reach = np.minimum(np.sqrt(2 * MU / np.hypot(_RANGES, EARTH_RADIUS)) * seconds / _RANGES, 10.0)
    far = _RANGES[:, None] * np.exp(np.arcsinh(reach[:, None] * np.linspace(-1, 1, 21)))
    grid = np.log(np.stack(np.broadcast_arrays(_RANGES[:, None], far), axis=-1))
    most = int(seconds / _SHORTEST_HIGH_PERIOD) + 1
    grid, turns = np.tile(grid, (2 * most, 1, 1)), np.arange(-most, most).repeat(len(_RANGES))
    costs = np.sum(judged(grid.reshape(-1, 2), turns.repeat(21))[1] ** 2, axis=1).reshape(len(grid), -1)
    best = costs.min(axis=1).argsort()[: 2 * len(_RANGES)]
    ranges, turns, damping = grid[best, costs[best].argmin(axis=1)], turns[best], np.full(len(best), 1e-4)
    for _ in range(25):  # Levenberg-Marquardt, from every start at once.
        nudged = (ranges + 1e-7 * np.eye(3, 2, -1)[:, None]).reshape(-1, 2)
        misses, *others = judged(nudged, np.tile(turns, 3))[1].reshape(3, len(ranges), -1)
        slopes = np.stack([other - misses for other in others], axis=1) / 1e-7
        normal = slopes @ slopes.mT + damping[:, None, None] * np.eye(2)
        step = np.matvec(np.linalg.pinv(normal, hermitian=True), np.matvec(slopes, misses))
        better = np.sum(judged(ranges - step, turns)[1] ** 2 - misses**2, axis=1) < 0
        ranges, damping = ranges - step * better[:, None], damping * np.where(better, 0.1, 30)
    return ranges, turns


def _sight_lines(tracking: Tracking, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each reading starts and which way it points. A position fix points nowhere."""
    (first, second, _), sites, kinds = tracking.values[rows].T, tracking.sites[rows], tracking.seen.kinds[rows, None]
    unit = np.column_stack([np.cos(second) * np.cos(first), np.cos(second) * np.sin(first), np.sin(second)])
    local = np.vecmat(unit[:, [1, 0, 2]], sites[:, 6:15].reshape(-1, 3, 3))
    directions = np.select([kinds == "radec", kinds == "azel"], [unit, local])
    return np.where(kinds == "position", tracking.values[rows], sites[:, :3]), directions


def lambert(start: np.ndarray, stop: np.ndarray, seconds: float, turns: np.ndarray) -> np.ndarray:
    """The states (n, 6) at `start` of the closed orbits that reach `stop` in `seconds`, or NaN where there is none.

    Each goes through the angle between the two plus `turns` whole turns, which if negative is the other way round.
    The unknown is the eccentricity across the chord (Avanzini, 2008), found by Newton's method from a circle.
    """
    near, far, chord = (np.linalg.norm(each, axis=1, keepdims=True) for each in (start, stop, stop - start))
    sense, normal = np.where(turns < 0, -1, 1)[:, None], np.cross(start, stop)
    sine = np.linalg.norm(normal, axis=1, keepdims=True)
    angle = np.abs(np.arctan2(sine, np.vecdot(start, stop)[:, None]) + 2 * np.pi * turns[:, None])
    pole, along = sense * normal / sine, (stop - start) / chord
    fixed, side = (near - far) / chord * along, np.cross(pole, along)
    units, most = np.stack([start / near, stop / far]), np.sqrt(_MOST_ECCENTRIC**2 - ((near - far) / chord) ** 2)

    def lateness(across: np.ndarray) -> np.ndarray:
        e = fixed + across * side
        shape = np.sqrt(1 - np.vecdot(e, e))[:, None]
        e_cos, e_sin = np.vecdot(e, units)[..., None], np.vecdot(np.cross(e, units), pole)[..., None]
        lead = 2 * np.arctan2(e_sin, 1 + shape + e_cos) + shape * e_sin / (1 + e_cos)  # True less mean anomaly.
        return np.log((angle - lead[1] + lead[0]) * np.sqrt((near * (1 + e_cos[0])) ** 3 / MU) / shape**3 / seconds)

    across = np.zeros_like(near)
    for _ in range(12):
        late, nudged = lateness(across), lateness(across + 1e-7)
        across = np.clip(across - late * 1e-7 / (nudged - late), (across - most) / 2, (across + most) / 2)
    e = fixed + across * side
    velocity = np.sqrt(MU / (near + np.vecdot(e, start)[:, None])) * np.cross(pole, e + units[0])
    valid = (np.abs(lateness(across)) < 1e-9) & (near > EARTH_RADIUS) & (near < 1e9) & (pole[:, 2:] > -0.999999)
    return np.where(valid, np.hstack([start, velocity]), np.nan)
