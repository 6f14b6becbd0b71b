"""The uncertain orbit of one object in a close approach, in equinoctial elements: a Gaussian or a cloud."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from beliefkit.errors import ModelError
from beliefkit.numerics.spaces import Space
from beliefkit.space.collision.clouds import moments
from beliefkit.space.collision.conjunction import Window, covariance_root
from beliefkit.space.earth.frames import rotated
from beliefkit.space.orbit.elements import MU, cartesian_from, elements_from, jacobian

INSTANT = 1 / 200  # Of an orbit: the velocity turns by under 2 degrees, so the motion is nearly straight.
_FAST = 0.1  # Of the orbital speed: between passes the objects part by about that share of the orbit's radius.
_MOST_ORBITS = 30
_BLUR = 1e-4  # Of the radius: a spread added to every position, so that a singular covariance has a density.


@dataclass(frozen=True, eq=False)
class Body:
    """A mean (6,) and a root of the covariance (6, 6); for a cloud also its distinct `points` and their `weights`."""

    mean: np.ndarray
    root: np.ndarray
    points: Any = None
    weights: Any = None

    @property
    def size(self) -> float:
        """The effective number of independent samples behind it."""
        return np.inf if self.points is None else 1 / (self.weights @ self.weights)

    @cached_property
    def state(self) -> np.ndarray:
        """The position and velocity (6,) of the mean orbit at time 0."""
        return cartesian_from(self.mean)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self.points is None:
            return self.mean + rng.standard_normal((count, 6)) @ self.root.T
        return self.points[rng.choice(len(self.points), count, p=self.weights)]

    def cartesian(self, seconds: float) -> tuple[np.ndarray, np.ndarray]:
        """The state and its linearised covariance after `seconds`."""
        root = jacobian(self.mean, seconds) @ self.root
        return cartesian_from(self.mean, seconds), root @ root.T

    def blurred(self, radius: float) -> np.ndarray:
        """One half of a `pair` for the kernels of `encounters`."""
        blur = np.linalg.inv(jacobian(self.mean))[:, :3] * _BLUR * radius
        return np.column_stack([np.linalg.qr(np.hstack([self.root, blur]).T).R.T, self.mean])


def upright(states: np.ndarray) -> np.ndarray:
    """A rotation after which neither orbit is near 180 degrees of inclination, where the elements fail."""
    poles = np.cross(states[:, :3], states[:, 3:])
    turns = np.array([np.roll(np.eye(3), shift, axis=0) for shift in range(3)])
    lowest = np.min(turns[:, 2] @ poles.T / np.linalg.norm(poles, axis=1).clip(1), axis=1)
    return turns[np.argmax(lowest > -0.8)]


def from_gaussian(state: np.ndarray, cov: np.ndarray, turn: np.ndarray, name: str, notes: list[str]) -> Body:
    mean = elements_from(rotated(turn, state), name)
    root = rotated(turn, covariance_root(state, cov, name, notes).T).T
    return Body(mean, np.linalg.solve(jacobian(mean), root))


def from_cloud(states: np.ndarray, weights: np.ndarray, turn: np.ndarray, name: str) -> Body:
    states, copies = np.unique(states[weights > 0], axis=0, return_inverse=True)
    weights = np.bincount(copies.ravel(), weights[weights > 0]) / weights.sum()
    points = elements_from(rotated(turn, states), name)
    mean, steps = Space(6, (5,)).centred(points, weights)
    points = mean + steps  # The longitudes are unwrapped about their mean.
    return Body(*moments(points, weights), points, weights)


def checked_window(window: Any, bodies: list[Body]) -> Window:
    """(start, stop) in seconds, from such a pair."""
    try:
        start, stop = map(float, window)
    except (TypeError, ValueError):
        raise ModelError(f"window: expected (start, stop) in seconds, not {window!r}") from None
    if not start < stop:
        raise ModelError(f"window: its start, {start:g}, must come before its stop, {stop:g}")
    if stop - start > _MOST_ORBITS * period(bodies) or max(-start, stop) > 1e8:
        raise ModelError(f"window: spans more than the limit of {_MOST_ORBITS} orbits, or lies years away")
    return start, stop


def own_window(bodies: list[Body]) -> Window:
    """Half an orbit either way. The means are no guide to a shorter one: they may part while likely orbits meet.

    Orbits of one period that cross at time 0 also cross at the opposite node, just at both ends of that window. After
    a fast pass those are conjunctions of their own, so the window stops short of them.
    """
    half = period(bodies) * (0.49 if is_fast_pass(bodies) else 0.5)
    return -half, half


def is_passing(bodies: list[Body]) -> bool:
    """Whether the distance of the means has a minimum at time 0, to within an `INSTANT` or 1% of that distance."""
    r, v = np.split(bodies[1].state - bodies[0].state, 2)
    first, second = (-MU * body.state[:3] / np.linalg.norm(body.state[:3]) ** 3 for body in bodies)
    is_level = abs(r @ v) <= INSTANT * period(bodies) * (v @ v) + 0.01 * np.sqrt((r @ r) * (v @ v))
    return bool(is_level and v @ v + r @ (second - first) >= 0)


def is_fast_pass(bodies: list[Body]) -> bool:
    """Whether the objects pass at time 0, and so fast that their other passes are separate conjunctions."""
    first, second = (body.state[3:] for body in bodies)
    return bool(np.linalg.norm(second - first) > _FAST * np.linalg.norm(first)) and is_passing(bodies)


def closest_approach(bodies: list[Body], window: Window) -> float:
    """The time in the window at which the means are closest."""
    times = np.linspace(*window, 8 + int(48 * (window[1] - window[0]) / period(bodies)))
    distance = np.pad(_separation(times, bodies), 1, constant_values=np.inf)
    dips = np.flatnonzero((distance[1:-1] < distance[:-2]) & (distance[1:-1] <= distance[2:]))
    edges = np.pad(times, 1, mode="edge")
    found = [
        minimize_scalar(lambda t: _separation(t, bodies) ** 2, bounds=edges[[dip, dip + 2]], method="bounded")
        for dip in dips[np.argsort(distance[dips + 1])[: 2 * _MOST_ORBITS]]
    ]
    return float(min(found, key=lambda result: result.fun).x)


def closer_elsewhere(bodies: list[Body], window: Window) -> tuple[float, float] | None:
    """The time and distance of a pass of the means, some orbits either way, twice as close as any in the window."""
    step = period(bodies) / 16
    times = step * np.arange(-8 * _MOST_ORBITS, 8 * _MOST_ORBITS + 1)
    for _ in range(5):  # Each time slides to the nearest pass, as if the motion were straight.
        r, v = np.split(cartesian_from(bodies[1].mean, times) - cartesian_from(bodies[0].mean, times), 2, axis=1)
        times -= np.clip(np.vecdot(r, v) / (np.vecdot(v, v) + 1e-100), -step, step)
    distance = _separation(times, bodies)
    inside, best = (window[0] <= times) & (times <= window[1]), distance.argmin()
    if 2 * (distance[best] + 1) < distance[inside].min(initial=_separation(0.0, bodies)):
        return float(times[best]), float(distance[best])
    return None


def period(bodies: list[Body]) -> float:
    """The shorter of the two, in seconds."""
    return 2 * np.pi / max(body.mean[0] for body in bodies)


def _separation(times: float | np.ndarray, bodies: list[Body]) -> Any:
    first, second = (cartesian_from(body.mean, times)[..., :3] for body in bodies)
    return np.linalg.norm(second - first, axis=-1)
