"""Unit quaternions in the order x, y, z, w, and rotation vectors, each given as a sequence of its components.

A component is a number or an array. In a kernel it is a value, and `ops` is the kernel's.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

Components = Sequence[Any]
_SMALL = 1e-8  # Below this squared angle, two terms of Taylor's series are exact to rounding.


def _call(ops: Any, name: str, *args: Any) -> Any:
    return getattr(np, name)(*args) if ops is None else ops.call(name, *args)


def _where(ops: Any, condition: Any, a: Any, b: Any) -> Any:
    return (np if ops is None else ops).where(condition, a, b)


def dot(a: Components, b: Components) -> Any:
    return sum(one * other for one, other in zip(a, b, strict=True))


def product(p: Components, q: Components) -> list[Any]:
    """Hamilton's product."""
    (a, b, c, d), (x, y, z, w) = p, q
    vector = [d * x + w * a + (b * z - c * y), d * y + w * b + (c * x - a * z), d * z + w * c + (a * y - b * x)]
    return [*vector, d * w - a * x - b * y - c * z]


def unit(q: Components, ops: Any = None) -> list[Any]:
    """Of length 1, or NaN if it has no length."""
    square = dot(q, q)
    scale = 1.0 / _call(ops, "sqrt", _where(ops, square > 0.0, square, np.nan))
    return [scale * component for component in q]


def _half_angle(square: Any, ops: Any) -> tuple[Any, Any]:
    """sin(θ/2) / θ and cos(θ/2), from θ²."""
    small = square < _SMALL
    angle = _call(ops, "sqrt", _where(ops, small, 1.0, square))
    sine, cosine = _call(ops, "sin", 0.5 * angle) / angle, _call(ops, "cos", 0.5 * angle)
    return _where(ops, small, 0.5 - square * (1 / 48), sine), _where(ops, small, 1.0 - square * 0.125, cosine)


def exp(d: Components, ops: Any = None) -> list[Any]:
    """The turn by |d| radians about d."""
    scale, w = _half_angle(dot(d, d), ops)
    return [*(scale * component for component in d), w]


def between(origin: Components, q: Components, ops: Any = None) -> list[Any]:
    """The shortest d for which origin · exp(d) is the rotation q. Neither's sign or length matters."""
    *vector, w = unit(product([-origin[0], -origin[1], -origin[2], origin[3]], q), ops)
    square = dot(vector, vector)
    small = square < _SMALL
    sine = _call(ops, "sqrt", _where(ops, small, 1.0, square))
    scale = _where(ops, small, 2.0 + square * (1 / 3), 2.0 * _call(ops, "atan2", sine, abs(w)) / sine)
    return [_where(ops, w < 0.0, -scale, scale) * component for component in vector]


def axes(q: Components) -> list[list[Any]]:
    """Twice the derivative of q · exp(d) by each component of d, at 0."""
    x, y, z, w = q
    return [[w, z, -y, -x], [-z, w, x, -y], [y, -x, w, -z]]


def right_jacobian(d: Components, ops: Any = None, inverse: bool = False) -> list[list[Any]]:
    """The matrix J for which exp(d + e) is exp(d) · exp(J e), to first order in e."""
    (x, y, z), square = d, dot(d, d)
    small, (sine, cosine) = square < _SMALL, _half_angle(square, ops)
    # J = I + a [d]× + b [d]×²
    a, excess = (0.5, 1.0 - 0.5 * cosine / sine) if inverse else (-2.0 * sine * sine, 1.0 - 2.0 * sine * cosine)
    b = _where(ops, small, 1 / 12 if inverse else 1 / 6, excess / _where(ops, small, 1.0, square))
    cross = [[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]]
    return [[(1.0 - b * square if i == j else a * cross[i][j]) + b * d[i] * d[j] for j in range(3)] for i in range(3)]
