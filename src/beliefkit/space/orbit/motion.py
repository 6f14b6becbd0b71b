"""Orbital motion about the Earth, and beliefs about an orbit in either set of coordinates.

A state is GCRS position and velocity in metres and seconds ("cartesian"), or the elements of `elements`
("equinoctial"). Constant states, such as sensor biases, may follow the first six.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.particles import Particles
from beliefkit.errors import ModelError
from beliefkit.models.motion import Motion
from beliefkit.space.earth.times import DAY, utc
from beliefkit.space.orbit.elements import (
    MU,
    cartesian_from,
    elements_from,
    in_plane,
    jacobian,
    plane_axes,
    state_of,
)
from beliefkit.space.orbit.forces import (
    DEGREE,
    MOON_MU,
    SUN_MU,
    USUAL_COEFFICIENTS,
    Environment,
    degree_at,
    dot,
    drag,
    environment,
    geopotential,
    height_of,
    inverse_cube,
    oblateness,
    radiation,
    surroundings,
    third_body,
    truncation_density,
)

MOST_DAYS = 400
_FORCES = ("gravity", "j2", "sun", "moon", "drag", "radiation")
_Orbit = TypeVar("_Orbit", Gaussian, Particles)


def checked_size(value: Any, name: str, zero: bool = False) -> float:
    """A number that must be positive, or may also be `zero`."""
    if np.ndim(value) or np.asarray(value).dtype.kind not in "fiu" or not (0 < value < np.inf or (zero and value == 0)):
        raise ModelError(f"{name}: expected a positive number{' or 0' if zero else ''}, not {value!r}")
    return float(value)


def cartesian_reader(elements: str) -> Callable[[Any], Any]:
    """The model function from a state to position and velocity."""
    if elements not in ("equinoctial", "cartesian"):
        raise ModelError(f"elements: expected 'equinoctial' or 'cartesian', not {elements!r}")
    return (lambda x: x[:6]) if elements == "cartesian" else (lambda x: np.array(state_of(*x[:6])))


def orbit_motion(
    epoch: Any,
    days: float = 30.0,
    elements: str = "equinoctial",
    noise_density: float | None = None,
    forces: tuple[str, ...] = ("gravity", "sun", "moon", "drag", "radiation"),
    constants: int = 0,
    coefficients: tuple[float, float] = USUAL_COEFFICIENTS,
) -> Motion:
    """Two-body motion with `forces`, for any filter. It needs `dt`, and `t`, the seconds since `epoch` at a step's end.

    The Sun and Moon are tabulated for `days`; with negative `days`, `t` and `dt` count backwards in time. "j2" is a
    quicker force than "gravity". `coefficients` are Cd A / m for drag and Cr A / m for radiation, in m^2/kg.
    `noise_density` is that of a white acceleration on each axis, in m^2/s^3. By default it is 1e-9, rising near the
    Earth to cover the drag and the rest of the field. `constants` more states follow the orbit's six.
    A step that comes within 80 km of the ground is refused.
    """
    cartesian_reader(elements)
    if not 0 < abs(days) <= MOST_DAYS:
        raise ModelError(f"days: expected a span of at most {MOST_DAYS} days, not {days!r}")
    if not set(forces) <= set(_FORCES):
        raise ModelError(f"forces: expected a tuple of some of {', '.join(_FORCES)}, not {forces!r}")
    if np.shape(coefficients) != (2,) or not np.isfinite(coefficients).all():
        raise ModelError(f"coefficients: expected two numbers, for drag and for radiation, not {coefficients!r}")
    fixed = None if noise_density is None else checked_size(noise_density, "noise_density", zero=True)
    world, sign = environment(utc(epoch, "epoch"), *sorted([0, days * DAY])), float(np.sign(days))
    perturbation = _perturbation(world, forces, coefficients)
    still, size, degree = [0.0] * constants, 6 + constants, DEGREE if "gravity" in forces else 2
    sun, _, _, _, pole = surroundings(world, 0.0)

    def density(r: Any, v: Any) -> Any:
        if fixed is not None:
            return fixed
        slowing = coefficients[0] * drag(r, v, sun, pole, world.air)  # As if it were all wrong for a day.
        return 1e-9 + truncation_density(r, degree) + DAY * dot(slowing, slowing)

    def cartesian_rate(x: Any, t: Any) -> Any:
        r, v = x[:3], x[3:6]
        return sign * np.array([*v, *(perturbation(r, v, sign * t) - MU * inverse_cube(r) * r), *still])

    def cartesian_noise(x: Any) -> Any:
        return density(x[:3], x[3:6]) * np.array([0.0, 0.0, 0.0, 1.0, 1.0, 1.0, *still])

    def equinoctial_rate(x: Any, t: Any) -> Any:
        r, v, axes, response = _gauss(x)
        return sign * np.array([*(response @ (axes @ perturbation(r, v, sign * t)) + x[0] * np.eye(6)[5]), *still])

    def equinoctial_noise(x: Any) -> Any:
        r, v, _, response = _gauss(x)
        response = np.eye(size, 6) @ response
        return density(r, v) * (response @ response.T)

    if elements == "cartesian":
        return Motion.from_ode(cartesian_rate, noise_density=None if fixed == 0 else cartesian_noise)
    return Motion.from_ode(equinoctial_rate, noise_density=None if fixed == 0 else equinoctial_noise, angles=[5])


def _perturbation(world: Environment, forces: tuple[str, ...], coefficients: tuple[float, float]) -> Callable[..., Any]:
    """The acceleration beyond two-body gravity, which is NaN past the tables and after re-entry."""
    first, last = world.span
    middle_pole = surroundings(world, (first + last) / 2)[4]

    def acceleration(r: Any, v: Any, t: Any) -> Any:
        sun, moon, x_axis, y_axis, pole = surroundings(world, min(max(t, first), last))
        total = np.where((t >= first) & (t <= last) & (height_of(r, middle_pole) > world.floor), np.zeros(3), np.nan)
        if "gravity" in forces:
            total = total + geopotential(r, x_axis, y_axis, pole, world.field, degree_at(r, DEGREE))
        elif "j2" in forces:
            total = total + oblateness(r, middle_pole)
        if "sun" in forces:
            total = total + third_body(r, sun, SUN_MU)
        if "moon" in forces:
            total = total + third_body(r, moon, MOON_MU)
        if "drag" in forces:
            total = total + coefficients[0] * drag(r, v, sun, pole, world.air)
        if "radiation" in forces:
            total = total + coefficients[1] * radiation(r, sun)
        return total

    return acceleration


def _gauss(x: Any) -> tuple[Any, Any, Any, Any]:
    """Gauss's equations: position, velocity, the axes f, g and w as rows, and the elements' derivative (6, 3) by the
    velocity along those axes."""
    n, ex, ey, hx, hy, longitude = x[:6]
    px, py, vx, vy = in_plane(n, ex, ey, longitude)
    f0, f1, f2, g0, g1, g2 = plane_axes(hx, hy)
    axes = np.array([[f0, f1, f2], [g0, g1, g2], [f1 * g2 - f2 * g1, f2 * g0 - f0 * g2, f0 * g1 - f1 * g0]])
    momentum, shape = px * vy - py * vx, np.sqrt(1 - ex * ex - ey * ey)
    k, tilt, node = shape / momentum, (hx * py - hy * px) / momentum, (1 + hx * hx + hy * hy) / (2 * momentum)
    d_ex = np.array([-py * vy / MU, (2 * px * vy - vx * py) / MU, -ey * tilt])
    d_ey = np.array([(2 * vx * py - px * vy) / MU, -px * vx / MU, ex * tilt])
    d_longitude = np.array([-2 * k * px, -2 * k * py, shape * tilt]) + (ex * d_ey - ey * d_ex) / (1 + shape)
    rows = [-3 * k * vx, -3 * k * vy, 0.0], d_ex, d_ey, [0.0, 0.0, node * px], [0.0, 0.0, node * py], d_longitude
    return px * axes[0] + py * axes[1], vx * axes[0] + vy * axes[1], axes, np.array([list(row) for row in rows])


def orbit_prior(state: Any, position_std: float = 10e3, velocity_std: float | None = None) -> Gaussian:
    """A Cartesian belief about a state that came with no covariance, as from an element set.

    By default the velocity's error is the one that goes with `position_std` along the orbit.
    """
    if np.shape(state) != (6,):
        raise ModelError(f"state: expected position and velocity, shape (6,), not {np.shape(state)}")
    position_std, rate = checked_size(position_std, "position_std"), elements_from(np.array(state, float))[0]
    velocity_std = checked_size(position_std * rate if velocity_std is None else velocity_std, "velocity_std")
    return Gaussian(state, np.repeat([position_std, velocity_std], 3) ** 2)


def _mapped(belief: Gaussian, orbit: np.ndarray, derivative: np.ndarray) -> Gaussian:
    """Through a square root, since a singular covariance would come out of the plain product indefinite."""
    root = belief._root.T.copy()
    root[:6] = derivative @ root[:6]
    return Gaussian(np.append(orbit, belief.mean[6:]), root @ root.T)


def to_equinoctial(belief: _Orbit) -> _Orbit:
    """A Cartesian belief in equinoctial elements: a Gaussian linearised at its mean, or each particle exactly."""
    orbit = elements_from(_orbit_part(belief), "belief")
    if isinstance(belief, Particles):
        return Particles(np.hstack([orbit, belief.states[:, 6:]]), belief.weights, angles=[5])
    return _mapped(belief, orbit, np.linalg.inv(jacobian(orbit)))


def to_cartesian(belief: _Orbit) -> _Orbit:
    """The reverse of `to_equinoctial`."""
    orbit = _orbit_part(belief)
    n, ex, ey = orbit.T[:3]
    if not np.all((n > 0) & (n < 0.01) & (np.hypot(ex, ey) < 1)):
        raise ModelError("belief: does not hold the equinoctial elements of a closed orbit. Is it already Cartesian?")
    if isinstance(belief, Particles):
        return Particles(np.hstack([cartesian_from(orbit), belief.states[:, 6:]]), belief.weights)
    return _mapped(belief, cartesian_from(orbit), jacobian(orbit))


def _orbit_part(belief: object) -> np.ndarray:
    """The first six components of the mean, or of each particle."""
    if not isinstance(belief, Gaussian | Particles) or belief.space.size < 6:
        raise ModelError("belief: expected Gaussian or Particles, with at least the six states of an orbit")
    return belief.states[:, :6] if isinstance(belief, Particles) else belief.mean[:6]
