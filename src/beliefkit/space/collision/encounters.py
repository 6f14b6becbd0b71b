"""Native kernels for two objects in two-body motion.

A `pair` has shape (2, 6, 7): for each object, a square root of its covariance in equinoctial elements, and then the
mean as a last column. Twelve standard normal numbers `z` pick one orbit for each.
"""

import math

import numba
import numpy as np

from beliefkit.jit.runtime.cached import cached
from beliefkit.space.orbit.elements import MU, state_of

_native = cached(numba.njit, nogil=True, error_model="numpy")


@_native
def _orbits(pair: np.ndarray, z: np.ndarray, orbits: np.ndarray) -> None:
    for k in range(2):
        for i in range(6):
            offset = 0.0
            for j in range(6):
                offset += pair[k, i, j] * z[6 * k + j]
            orbits[k, i] = pair[k, i, 6] + offset


@_native
def _state(orbit: np.ndarray, t: float) -> tuple[float, ...]:
    e2 = orbit[1] ** 2 + orbit[2] ** 2
    iterations = 1 if e2 < 1e-3 else 2 if e2 < 0.25 else 5
    return state_of(orbit[0], orbit[1], orbit[2], orbit[3], orbit[4], orbit[5] + orbit[0] * t, iterations)


@_native
def relative_states(pair: np.ndarray, z: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The second object's state from the first's, shape (n, m, 6), for `z` (n, m, 12) at `times` (n,)."""
    out, orbits = np.empty((z.shape[0], z.shape[1], 6)), np.empty((2, 6))
    for i in range(z.shape[0]):
        for j in range(z.shape[1]):
            _orbits(pair, z[i, j], orbits)
            first, second = _state(orbits[0], times[i]), _state(orbits[1], times[i])
            for k in range(6):
                out[i, j, k] = second[k] - first[k]
    return out


@_native
def _orthogonalise(rows: np.ndarray) -> None:
    """Turn three rows until their first 12 columns are orthogonal: one-sided Jacobi, exact for short rows."""
    for _ in range(8):
        settled = True
        for p, q in ((0, 1), (0, 2), (1, 2)):
            pp = pq = qq = 0.0
            for j in range(12):
                pp, pq, qq = pp + rows[p, j] ** 2, pq + rows[p, j] * rows[q, j], qq + rows[q, j] ** 2
            if pq * pq > 1e-20 * pp * qq or pp > qq:
                angle = math.atan2(2 * pq, qq - pp) / 2  # This root leaves the shorter row first.
                c, s, settled = math.cos(angle), math.sin(angle), False
                for j in range(rows.shape[1]):
                    rows[p, j], rows[q, j] = c * rows[p, j] - s * rows[q, j], s * rows[p, j] + c * rows[q, j]
        if settled:
            break


@_native
def likeliest_collisions(pair: np.ndarray, radius: float, times: np.ndarray) -> tuple[np.ndarray, ...]:
    """At each time, the shortest `z` that puts the objects within `radius`, by Gauss-Newton steps.

    Also the derivative of the miss vector by `z` there, as axes (3, 3) in columns, standard deviations (3,) from the
    narrowest, and directions (3, 12) in rows. Last, for the means: their distance, their relative speed, and the root
    of the total variance of the miss vector.
    """
    count = len(times)
    found, axes, directions = np.zeros((count, 12)), np.zeros((count, 3, 3)), np.zeros((count, 3, 12))
    stds, means = np.ones((count, 3)), np.zeros((count, 3))
    orbits, moved, z, mean = np.empty((2, 6)), np.empty(6), np.empty(12), np.empty(3)
    rows = np.empty((3, 16))  # The derivative, the miss vector, and the identity, which all turn together.
    for i in range(count):
        z[:] = 0.0
        for iteration in range(12):
            _orbits(pair, z, orbits)
            rows[:] = 0.0
            states = _state(orbits[0], times[i]), _state(orbits[1], times[i])
            for j in range(12):
                k = j // 6
                size = abs(pair[k, 0, j % 6]) * (abs(times[i]) + 1 / pair[k, 0, 6]) + 1e-100
                for m in range(1, 6):
                    size += abs(pair[k, m, j % 6])
                step = 3e-8 / size
                for m in range(6):
                    moved[m] = orbits[k, m] + step * pair[k, m, j % 6]
                state = _state(moved, times[i])
                for m in range(3):
                    rows[m, j] = (2 * k - 1) * (state[m] - states[k][m]) / step
            for m in range(3):
                rows[m, 12], rows[m, 13 + m] = states[1][m] - states[0][m], 1.0
            if not abs(rows.sum()) < np.inf:
                break
            _orthogonalise(rows)
            for m in range(3):
                mean[m], variance = rows[m, 12], 1e-100
                for j in range(12):
                    mean[m], variance = mean[m] - rows[m, j] * z[j], variance + rows[m, j] ** 2
                stds[i, m] = math.sqrt(variance)
                for j in range(12):
                    directions[i, m, j] = rows[m, j] / stds[i, m]
                for j in range(3):
                    axes[i, j, m] = rows[m, 13 + j]
                if iteration == 0:
                    means[i, 0] = math.hypot(means[i, 0], rows[m, 12])
                    means[i, 1] = math.hypot(means[i, 1], states[1][m + 3] - states[0][m + 3])
                    means[i, 2] = math.hypot(means[i, 2], stds[i, m])
            multiplier = _lagrange_multiplier(mean, stds[i], radius)
            change = length = 0.0
            for j in range(12):
                found[i, j] = 0.0
                for m in range(3):
                    found[i, j] -= rows[m, j] * mean[m] * multiplier / (1 + multiplier * stds[i, m] ** 2)
                change, length = change + (found[i, j] - z[j]) ** 2, length + found[i, j] ** 2
                z[j] += (found[i, j] - z[j]) * (1.0 if iteration < 5 else 0.5)
            if change < 1e-3 + 1e-5 * length or means[i, 0] > radius + 100 * means[i, 2]:
                break
    return found, axes, stds, directions, means


@_native
def _lagrange_multiplier(mean: np.ndarray, stds: np.ndarray, radius: float) -> float:
    """The Lagrange multiplier for which mean / (1 + multiplier stds^2) is the likeliest point of the sphere."""
    multiplier = 0.0
    for _ in range(40):
        size = derivative = 0.0
        for m in range(3):
            shrink = 1 / (1 + multiplier * stds[m] ** 2)
            size, derivative = size + (mean[m] * shrink) ** 2, derivative + (mean[m] * shrink * stds[m]) ** 2 * shrink
        if size <= radius**2 * (1 + 1e-9):
            break
        multiplier += (math.sqrt(size) / radius - 1) * size / derivative
    return multiplier


@_native
def time_within(orbits: np.ndarray, radius: float, begin: np.ndarray, start: float, stop: float) -> np.ndarray:
    """Seconds from `start` to `stop` that each of the pairs of `orbits` (n, 2, 6) spends within `radius`.

    Each is followed both ways from its time in `begin`. The tide bounds the relative acceleration by w^2 times the
    distance, which gives a step that cannot skip a hit. Near the sphere the steps are short, straight lines.
    """
    out = np.zeros(len(orbits))
    for i in range(len(orbits)):
        w = 0.0
        for k in range(2):
            a = (MU / orbits[i, k, 0] ** 2) ** (1 / 3)
            w = max(w, math.sqrt(2.2 * MU / max(a * (1 - math.hypot(orbits[i, k, 1], orbits[i, k, 2])), 5e6) ** 3))
        for sign, span in ((1.0, stop - begin[i]), (-1.0, begin[i] - start)):
            t = 0.0
            while t < span:
                first, second = _state(orbits[i, 0], begin[i] + sign * t), _state(orbits[i, 1], begin[i] + sign * t)
                rr = rv = vv = 0.0
                for k in range(3):
                    r, v = second[k] - first[k], sign * (second[k + 3] - first[k + 3])
                    rr, rv, vv = rr + r * r, rv + r * v, vv + v * v
                if not rr + vv < np.inf:
                    break
                vv = max(vv, 1e-200)
                height = max(math.sqrt(first[0] ** 2 + first[1] ** 2 + first[2] ** 2), 5e6)
                line = max(min(0.035 * math.sqrt(height**3 / MU), 3 * radius / math.sqrt(vv)), 1e-7)
                if rr > radius**2:
                    d, rate = math.sqrt(rr), rv / math.sqrt(rr) / w
                    safe = (math.atan2(rate, d) + math.acos(radius / math.hypot(d, rate))) / w
                    if safe > line / 3:
                        t += safe
                        continue
                half_chord = math.sqrt(max(rv * rv - vv * (rr - radius**2), 0.0))
                out[i] += max(min((half_chord - rv) / vv, line, span - t) - max((-half_chord - rv) / vv, 0.0), 0.0)
                t += line
    return out
