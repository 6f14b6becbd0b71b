"""Integrating an orbit under all the forces, with its transition matrix and process noise, in Numba.

A state is GCRS position and velocity, then the coefficients of drag and of radiation pressure. The transition matrix
allows for the gradients of the point masses and of J2, which is all that a fit needs.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable
from scipy.integrate import DOP853

from beliefkit.jit.runtime.cached import cached
from beliefkit.space.earth.times import DAY
from beliefkit.space.orbit import forces
from beliefkit.space.orbit.elements import EARTH_RADIUS, MU
from beliefkit.space.orbit.forces import MOON_MU, SUN_MU, Environment, dot, inverse_cube

SIZE = 8
# The errors of drag and of radiation pressure, as shares of each: what lasts a radian of the orbit, and a day's random
# walk in the coefficient. The part of drag's error that recurs each revolution changes no energy, so it is put across
# the track. Those of drag are sized to hold orbits under NRLMSISE-00 with real space weather.
_BRIEF_ERRORS, _DAILY_ERRORS, _RECURRING_ERROR = (0.3, 0.2), (0.35, 0.05), 1.5
# In m/s^2 at the ground. The ocean's tides, which have no model here, turn the orbit's plane steadily for a day or so.
_OCEAN_TIDE = 7e-8
_TABLEAU = np.vstack([DOP853.A, DOP853.B]), np.array(DOP853.C)
_LONGEST_STEP = 400.0  # An eclipse must not fall between stages.


class Legs(NamedTuple):
    """Stretches of an orbit, which are NaN from re-entry on.

    Attributes:
        ends: The state at the end of each, shape (n, 8).
        transitions: Its derivative by the state at the start, shape (n, 8, 8).
        force_noise: The covariance that the errors of the force models add, likewise.
        unit_noise: That which a white acceleration of 1 m^2/s^3 adds.
    """

    ends: np.ndarray
    transitions: np.ndarray
    force_noise: np.ndarray
    unit_noise: np.ndarray


def propagate(world: Environment, states: np.ndarray, starts: np.ndarray, stops: np.ndarray, sizes: Any) -> Legs:
    """Carry each of `states` from its start to its stop, in seconds. A row of NaN goes on from the leg before.

    `sizes` are how large the two coefficients may be, which scales the errors of their forces.
    """
    legs = Legs(np.full((len(states), SIZE), np.nan), *np.full((3, len(states), SIZE, SIZE), np.nan))
    arrays = (np.array(each, float, order="C") for each in (states, starts, stops, sizes))
    _integrate(world, *_TABLEAU, *arrays, *legs)
    return legs


@cached(njit, nogil=True, error_model="numpy", fastmath={"contract"})
def _integrate(
    world: Any, weights: Any, nodes: Any, states: Any, starts: Any, stops: Any, sizes: Any, *results: Any
) -> None:
    """Dormand and Prince's eighth-order steps, each short enough for the field's shortest wave."""
    ends, transitions, force_noise, unit_noise = results
    # The first row of `y` is the position and velocity. The others are their derivatives by the 8 states.
    y, trial, rates = np.empty((SIZE + 1, 6)), np.empty((SIZE + 1, 6)), np.empty((len(nodes), SIZE + 1, 6))
    state, step = np.full(SIZE, np.nan), np.eye(SIZE)
    for leg in range(len(states)):
        if not math.isnan(states[leg, 0]):
            state = states[leg].copy()
        t, transition = starts[leg], np.eye(SIZE)
        noise, unit = np.zeros((SIZE, SIZE)), np.zeros((SIZE, SIZE))
        while t != stops[leg] and not math.isnan(state[0]):
            r = state[:3].copy()
            radian = 1 / math.sqrt(MU * inverse_cube(r))
            for i in range(SIZE + 1):
                for j in range(6):
                    y[i, j] = state[j] if i == 0 else 1.0 * (i == j + 1)
            slowing, pushing = _rates(world, t, y, state, rates[0])
            longest = min(radian * min(0.2, 3.5 / world.degree), _LONGEST_STEP, 500 / (1e-9 + slowing * abs(state[6])))
            if not longest > 1.0:  # The air stops it within seconds.
                state[0] = np.nan
                break
            h = (stops[leg] - t) / math.ceil(abs(stops[leg] - t) / longest)
            for stage in range(1, len(nodes) + 1):
                _combine(y, h, weights[stage, :stage], rates, trial)
                if stage < len(nodes):
                    _rates(world, t + nodes[stage] * h, trial, state, rates[stage])
            for j in range(6):
                state[j] = trial[0, j]
                for i in range(SIZE):
                    step[j, i] = trial[i + 1, j]
            brief = (_BRIEF_ERRORS[0] * sizes[0] * slowing) ** 2 + (_BRIEF_ERRORS[1] * sizes[1] * pushing) ** 2
            across = (_RECURRING_ERROR * sizes[0] * slowing) ** 2 * radian
            density = _density(r, y[0, 3:], brief * radian + forces.truncation_density(r, world.degree), across)
            transition = _product(step, transition)
            noise, unit = _spread(noise, step, density, h), _spread(unit, step, np.eye(3), h)
            for i in range(2):
                noise[6 + i, 6 + i] += (_DAILY_ERRORS[i] * sizes[i]) ** 2 * abs(h) / DAY
            t = stops[leg] if h == stops[leg] - t else t + h
            if not world.floor < forces.height_of(state[:3].copy(), forces.surroundings(world, t)[4]) < 1e10:
                state[0] = np.nan
        if not math.isnan(state[0]):
            for i in range(SIZE):
                ends[leg, i] = state[i]
                for j in range(SIZE):
                    transitions[leg, i, j] = transition[i, j]
                    force_noise[leg, i, j], unit_noise[leg, i, j] = noise[i, j], unit[i, j]


@register_jitable
def _rates(world: Any, t: float, y: Any, state: Any, out: Any) -> tuple[float, float]:
    """Fill `out` with the rate of `y`. Gives the sizes of drag and of radiation pressure for coefficients of 1."""
    r, v = y[0, :3], y[0, 3:]
    sun, moon, x_axis, y_axis, pole = forces.surroundings(world, t)
    field = forces.geopotential(r, x_axis, y_axis, pole, world.field, forces.degree_at(r, world.degree))
    by_sun, by_moon = forces.third_body(r, sun, SUN_MU), forces.third_body(r, moon, MOON_MU)
    drag, radiation = forces.drag(r, v, sun, pole, world.air), forces.radiation(r, sun)
    gradient, central = _gradient(r, sun, moon, pole), -MU * inverse_cube(r)
    for j in range(3):
        for i in range(SIZE + 1):
            out[i, j] = y[i, 3 + j]
            out[i, 3 + j] = gradient[j, 0] * y[i, 0] + gradient[j, 1] * y[i, 1] + gradient[j, 2] * y[i, 2]
        surface = state[6] * drag[j] + state[7] * radiation[j]
        out[0, 3 + j] = central * r[j] + field[j] + by_sun[j] + by_moon[j] + surface
        out[7, 3 + j] += drag[j]
        out[8, 3 + j] += radiation[j]
    return math.sqrt(dot(drag, drag)), math.sqrt(dot(radiation, radiation))


@register_jitable
def _gradient(r: Any, sun: Any, moon: Any, pole: Any) -> Any:
    """The derivative (3, 3) by position of the pull of the Earth with J2, the Sun and the Moon."""
    gradient, inverse, z = np.empty((3, 3)), 1 / dot(r, r), dot(r, pole)
    strength, sine2 = -1.5 * forces.J2 * MU * EARTH_RADIUS**2 * inverse * inverse_cube(r), z * z * inverse
    for i in range(3):
        for j in range(3):
            radial = (35 * sine2 - 5) * r[i] * r[j] - 10 * z * (r[i] * pole[j] + pole[i] * r[j])
            gradient[i, j] = strength * ((1 - 5 * sine2) * (i == j) + radial * inverse + 2 * pole[i] * pole[j])
    for mu, line in ((MU, r.copy()), (SUN_MU, r - sun), (MOON_MU, r - moon)):
        strength, inverse = mu * inverse_cube(line), 1 / dot(line, line)
        for i in range(3):
            for j in range(3):
                gradient[i, j] += strength * (3 * line[i] * line[j] * inverse - (i == j))
    return gradient


@register_jitable
def _density(r: Any, v: Any, each_axis: float, across: float) -> Any:
    """The white acceleration (3, 3): `each_axis`, `across` the track, and across the plane the ocean's tides."""
    normal = (r[1] * v[2] - r[2] * v[1], r[2] * v[0] - r[0] * v[2], r[0] * v[1] - r[1] * v[0])
    density, tide = np.empty((3, 3)), DAY * _OCEAN_TIDE**2 * (EARTH_RADIUS**2 / dot(r, r)) ** 4 / dot(normal, normal)
    for i in range(3):
        for j in range(3):
            density[i, j] = (each_axis + across) * (i == j) - across * v[i] * v[j] / dot(v, v)
            density[i, j] += tide * normal[i] * normal[j]
    return density


@register_jitable
def _combine(y: Any, h: float, weights: Any, rates: Any, out: Any) -> None:
    """out = y + h (weights . rates)"""
    for i in range(SIZE + 1):
        for j in range(6):
            out[i, j] = y[i, j]
    for stage, weight in enumerate(weights):
        for i in range(SIZE + 1):
            for j in range(6):
                out[i, j] += h * weight * rates[stage, i, j]


@register_jitable
def _product(a: Any, b: Any) -> Any:
    out = np.zeros((SIZE, SIZE))
    for i in range(SIZE):
        for k in range(SIZE):
            for j in range(SIZE):
                out[i, j] += a[i, k] * b[k, j]
    return out


@register_jitable
def _spread(cov: Any, step: Any, density: Any, h: float) -> Any:
    """F P F' plus what a white acceleration adds in one short step."""
    out = _product(step, _product(step, cov).T.copy())
    for i in range(3):
        for j in range(3):
            added = density[i, j] * abs(h)
            out[i, j] += added * h * h / 3
            out[i, j + 3] += added * h / 2
            out[i + 3, j] += added * h / 2
            out[i + 3, j + 3] += added
    return out
