"""The closed forms behind the built-in motions."""

import math
from typing import Any

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.models.functions import UserFunction
from beliefkit.models.part import Given


def _blocks(pattern: list[list[Any]], block: Any) -> Any:
    """The Kronecker product."""
    return np.array([[factor * entry for factor in factors for entry in row] for factors in pattern for row in block])


def _integrated(order: int, dt: Any) -> list[list[Any]]:
    """The covariance over `dt` of unit white noise, integrated `order` times down to once."""
    ranks = range(order - 1, -1, -1)
    scale = [[(i + j + 1) * math.factorial(i) * math.factorial(j) for j in range(order)] for i in range(order)]
    return [[dt ** (i + j + 1) * (1 / scale[i][j]) for j in ranks] for i in ranks]


def transition(order: int, dimensions: int) -> UserFunction:
    def kinematic(dt: Any) -> Any:
        taylor = [
            [dt ** (j - i) / math.factorial(j - i) if j >= i else 0.0 for j in range(order)] for i in range(order)
        ]
        return _blocks(taylor, np.eye(dimensions))

    return UserFunction("motion", kinematic, constant=True)


def noise(order: int, dimensions: int, density: Given) -> UserFunction:
    if isinstance(density, np.ndarray):
        block = checks.covariance("noise_density", density, dimensions)
        fixed = UserFunction("noise_density", lambda dt: _blocks(_integrated(order, dt), block), True, constant=True)
        fixed.definite = bool(checks.factorize("noise_density", block, dimensions).weights.all())
        fixed.densities = {"noise_density": density}
        return fixed
    function, takes_dt = density.function, "dt" in density.required

    def noise_cov(*state: Any, dt: Any, **inputs: Any) -> Any:
        block = np.asarray(function(*state, **inputs, **({"dt": dt} if takes_dt else {})))
        return _blocks(_integrated(order, dt), block if block.ndim == 2 else block * np.eye(dimensions))

    combined = UserFunction("noise_density", noise_cov, optional=True)
    combined.required, combined.first = {**density.required, "dt": True}, density.first
    return combined


def _arc(x: Any, dt: Any) -> Any:
    vx, vy, rate = x[2:]
    half = rate * dt / 2
    chord = dt * np.where(abs(half) < 1e-3, 1 - half**2 / 6 + half**4 / 120, np.sin(half) / np.where(half, half, 1.0))
    cos, sin = np.cos(half), np.sin(half)
    midway = cos * vx - sin * vy, sin * vx + cos * vy
    velocity = cos * midway[0] - sin * midway[1], sin * midway[0] + cos * midway[1]
    return np.array([x[0] + chord * midway[0], x[1] + chord * midway[1], *velocity, rate])


def turn(noise_density: float, turn_density: float) -> tuple[UserFunction, UserFunction]:
    def noise_cov(dt: Any) -> Any:
        cov = np.zeros((5, 5))
        cov[:4, :4], cov[4, 4] = _blocks(_integrated(2, dt), noise_density * np.eye(2)), turn_density * dt
        return cov

    noise = UserFunction("noise_density", noise_cov, True, constant=True)
    noise.densities = {"noise_density": noise_density, "turn_density": turn_density}
    return UserFunction("motion", _arc, constant=True), noise
