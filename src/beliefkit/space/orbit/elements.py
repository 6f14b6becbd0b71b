"""Equinoctial elements: mean motion n (rad/s), eccentricity (ex, ey), node (hx, hy) and mean longitude (rad).

hx + i hy is tan(inclination / 2) exp(i node). Under two-body gravity only the longitude changes, and linearly, so an
error that curves along the orbit stays Gaussian. The functions of separate components use nothing but arithmetic and
NumPy's ufuncs, so the same lines serve arrays, traced models and Numba.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from beliefkit.errors import ModelError
from beliefkit.numerics.spaces import wrap

MU = 3.986004418e14
EARTH_RADIUS = 6378137.0
MOST_ECCENTRIC = 0.98


@register_jitable
def plane_axes(hx: Any, hy: Any) -> tuple[Any, ...]:
    """The components of the unit vectors f and g, which span the orbit's plane."""
    k = 1 / (1 + hx * hx + hy * hy)
    difference, product = hx * hx - hy * hy, 2 * hx * hy
    return (1 + difference) * k, product * k, -2 * hy * k, product * k, (1 - difference) * k, 2 * hx * k


@register_jitable
def in_plane(n: Any, ex: Any, ey: Any, longitude: Any, iterations: int = 5) -> tuple[Any, ...]:
    """Position and velocity along f and g. Kepler's equation is solved by Halley's method, to rounding error in
    5 iterations up to `MOST_ECCENTRIC`."""
    s, c = np.sin(longitude), np.cos(longitude)
    e2 = ex * ex + ey * ey
    lead = (ex * s - ey * c) / np.sqrt(1 - 2 * (ex * c + ey * s) + e2)
    for _ in range(iterations):
        s, c = np.sin(longitude + lead), np.cos(longitude + lead)
        e_sin, derivative = ex * s - ey * c, 1 - ex * c - ey * s
        step = (e_sin - lead) * derivative / (derivative * derivative + 0.5 * (e_sin - lead) * e_sin)
        lead = lead + step
    s, c = s + step * (c - 0.5 * step * s), c - step * (s + 0.5 * step * c)
    a, b = (MU / (n * n)) ** (1 / 3), 1 / (1 + np.sqrt(1 - e2))
    xx, xy, yy = 1 - b * ey * ey, b * ex * ey, 1 - b * ex * ex
    speed = a * n / (1 - ex * c - ey * s)
    return a * (xx * c + xy * s - ex), a * (yy * s + xy * c - ey), speed * (xy * c - xx * s), speed * (yy * c - xy * s)


@register_jitable
def state_of(n: Any, ex: Any, ey: Any, hx: Any, hy: Any, longitude: Any, iterations: int = 5) -> tuple[Any, ...]:
    """The six Cartesian components."""
    x, y, u, v = in_plane(n, ex, ey, longitude, iterations)
    f0, f1, f2, g0, g1, g2 = plane_axes(hx, hy)
    return x * f0 + y * g0, x * f1 + y * g1, x * f2 + y * g2, u * f0 + v * g0, u * f1 + v * g1, u * f2 + v * g2


def cartesian_from(elements: np.ndarray, seconds: Any = 0.0) -> np.ndarray:
    """States (..., 6) from elements (..., 6), after `seconds` of two-body motion."""
    n, ex, ey, hx, hy, longitude = np.moveaxis(elements, -1, 0)
    return np.stack(state_of(n, ex, ey, hx, hy, longitude + n * seconds), axis=-1)


def elements_from(states: np.ndarray, name: str = "state") -> np.ndarray:
    """Elements (..., 6) from states (..., 6). Anything but a closed orbit about the Earth is refused."""
    r, v = states[..., :3], states[..., 3:]
    with np.errstate(all="ignore"):
        distance, momentum = np.linalg.norm(r, axis=-1), np.cross(r, v)
        a = 1 / (2 / distance - np.vecdot(v, v) / MU)
        eccentricity = np.cross(v, momentum) / MU - r / distance[..., None]
        if not np.all((distance > 0.9 * EARTH_RADIUS) & (distance < 1e10)):
            raise ModelError(f"{name}: the position is inside the Earth or beyond its orbits. Is it in metres?")
        if not np.all(np.linalg.norm(eccentricity, axis=-1) < MOST_ECCENTRIC):
            raise ModelError(f"{name}: is not an orbit of eccentricity below {MOST_ECCENTRIC}. Is the velocity in m/s?")
    pole = momentum / np.linalg.norm(momentum, axis=-1, keepdims=True)
    if np.any(pole[..., 2] < -1 + 1e-8):
        raise ModelError(f"{name}: equinoctial elements do not exist at an inclination of 180 degrees")
    hx, hy = -pole[..., 1] / (1 + pole[..., 2]), pole[..., 0] / (1 + pole[..., 2])
    f, g = np.split(np.stack(plane_axes(hx, hy), axis=-1), 2, axis=-1)
    ex, ey = np.vecdot(eccentricity, f), np.vecdot(eccentricity, g)
    e_sin, e_cos = np.vecdot(r, v) / np.sqrt(MU * a), 1 - distance / a
    true_minus_eccentric = 2 * np.arctan2(e_sin, 1 + np.sqrt(1 - ex * ex - ey * ey) - e_cos)
    longitude = np.arctan2(np.vecdot(r, g), np.vecdot(r, f)) - true_minus_eccentric - e_sin
    return np.stack([np.sqrt(MU / a**3), ex, ey, hx, hy, wrap(longitude)], axis=-1)


def jacobian(elements: np.ndarray, seconds: Any = 0.0) -> np.ndarray:
    """The derivative (..., 6, 6) of `cartesian_from` by the elements, exact to rounding by a complex step."""
    step = 1e-30
    return np.swapaxes(cartesian_from(elements[..., None, :] + 1j * step * np.eye(6), seconds).imag / step, -1, -2)
