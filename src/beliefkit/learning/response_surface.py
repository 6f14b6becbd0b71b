"""Response-surface search, for a log-likelihood that is not smooth, as a particle filter's or a gated filter's.

Resampling, or a reading that crosses the gate, makes it jump, so differences say nothing. Instead a quadratic is
fitted to points spread over a few standard errors, and the points follow its maximum.
"""

from collections.abc import Callable

import numpy as np

from beliefkit.learning.bhhh import Objective, Optimum, Point, highest

_MAX_ROUNDS = 40
_SETTLED_ROUNDS = 3
_MAX_STEP = 2.0
_MAX_SCATTER = 3.0
_JUMPS = (
    "the likelihood jumps by about {:.0f} between nearby values, so these are only the top of its trend. "
    "If a gate rejects many readings, a wider one makes it smoother"
)


def _quadratic(offsets: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The gradient, the negated Hessian, the gradient's covariance and the values' scatter, by least squares."""
    count = offsets.shape[1]
    i, j = np.triu_indices(count)
    design = np.column_stack([np.ones(len(offsets)), offsets, offsets[:, i] * offsets[:, j]])
    solver = np.linalg.pinv(design)
    coefficients = solver @ (values - values.mean())
    variance = np.sum((values - values.mean() - design @ coefficients) ** 2) / (len(values) - len(coefficients))
    upper = np.zeros((count, count))
    upper[i, j] = coefficients[1 + count :]
    linear = solver[1 : 1 + count]
    return coefficients[1 : 1 + count], -(upper + upper.T), variance * linear @ linear.T, float(np.sqrt(variance))


def maximise_noisy(objective: Objective, here: Point, noise_at: Callable[[np.ndarray], float] | None = None) -> Optimum:
    """The maximum of the trend uphill from `here`.

    `noise_at(z)` is the standard deviation of the log-likelihood over random seeds. Without it the jumps belong to
    the likelihood itself. Their size is then taken from the scatter about the quadratics, and the uncertainty that
    they leave about the maximum goes into its covariance.
    """
    rng = np.random.default_rng(0)
    z, count, first = here.z, len(here.z), here.value
    spread = np.diag(np.where(objective.bounded | (z == 0), 0.2, 0.1 * np.abs(z)))
    settled: list[Point] = []
    pairs = (count + 1) * (count + 2) // 2 + 2  # Antithetic pairs: two more than a quadratic has coefficients.
    aim, scatter = 2.0, 1.0
    for _ in range(_MAX_ROUNDS):
        # `aim` is the curvature, in units of the spread, that stands clear of the noise.
        if not settled and noise_at:
            aim = max(1.0, 2 * noise_at(z))
        elif not settled:
            aim = max(2.0, np.sqrt(aim * 2 * scatter))
        moves = rng.standard_normal((pairs, count))
        moves *= np.sqrt(count) * rng.uniform(0.3, 1.5, (pairs, 1)) / np.linalg.norm(moves, axis=1, keepdims=True)
        points = [objective.at(z + spread @ move) for move in (*moves, *-moves)]
        here = highest(here, *points)
        if min(point.value for point in points) == -np.inf:
            spread, z, settled = spread / 2, here.z, []
            continue
        settled += points
        offsets = np.linalg.solve(spread, np.array([point.z - z for point in settled]).T).T
        gradient, curvature, gradient_cov, scatter = _quadratic(offsets, np.array([point.value for point in settled]))
        eigenvalues, axes = np.linalg.eigh(curvature)
        rotated_gradient = axes.T @ gradient
        step = rotated_gradient / np.maximum(eigenvalues, np.abs(rotated_gradient) / _MAX_STEP + 1e-9)
        z = z + spread @ axes @ step
        if np.abs(step).max() > 0.7 or eigenvalues[0] < aim / 3 or eigenvalues[-1] > aim * 3:
            spread = spread @ axes * np.clip(np.sqrt(aim / np.maximum(eigenvalues, 1e-9)), 0.3, 2)
            spread /= np.where(objective.bounded, np.linalg.norm(spread, axis=1), 0).clip(min=1)[:, None]
            settled = []
        elif len(settled) >= _SETTLED_ROUNDS * len(points) and (top := objective.at(z)).value > -np.inf:
            inverse = (axes / eigenvalues) @ axes.T
            # The position of the maximum is itself uncertain by half a standard error.
            noisy = np.trace(inverse @ gradient_cov) > 0.25 * count
            failure = "the likelihood is too noisy to place its top. Use more particles or members" if noisy else ""
            if not noise_at:
                if top.value < first - count - 3 * scatter:  # The start was higher than chance explains.
                    break
                failure = _JUMPS.format(scatter) if scatter > _MAX_SCATTER else ""
                inverse += inverse @ gradient_cov @ inverse
            none = np.zeros(count, bool)
            return Optimum(top, failure, spread @ inverse @ spread.T, none, none)
    return Optimum.failed(here, "no clear top was found: a parameter may be at its bound, or the likelihood too rough")
