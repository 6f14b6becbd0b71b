"""Inertial navigation and mapping, beside NumPy written by hand. Usage: python benchmarks/robots.py"""

import runpy
from pathlib import Path

import numpy as np
from harness import HEADER, race

import beliefkit as bk

inertial, slam = (runpy.run_path(str(Path(__file__).parents[1] / f"examples/{n}.py")) for n in ("inertial", "slam"))


def cross(v):
    return np.array([[0, -v[2], v[1]], [v[2], 0, -v[0]], [-v[1], v[0], 0]])


def exp(v):
    angle, K = np.sqrt(v @ v), cross(v)
    return np.eye(3) + np.sinc(angle / np.pi) * K + 0.5 * np.sinc(angle / (2 * np.pi)) ** 2 * K @ K


def error_state(actions, fixes, dt):
    x, R, P, F, V = np.zeros(15), np.eye(3), 1e-4 * np.eye(15), np.eye(15), np.zeros((15, 6))
    F[:3, 3:6], V[6:9, 3:] = dt * np.eye(3), dt * np.eye(3)
    for u, z in zip(actions, fixes, strict=True):
        force, turn = u[:3] - x[9:12], exp((u[3:] - x[12:]) * dt)
        V[3:6, :3], V[:3, :3], F[3:6, 6:9] = R * dt, R * dt * dt / 2, -R @ cross(force) * dt
        F[:3, 6:9], F[6:9, 6:9], F[:9, 9:] = F[3:6, 6:9] * dt / 2, turn.T, -V[:9]
        acceleration = R @ force - [0, 0, 9.81]
        x[:3] += (x[3:6] + acceleration * dt / 2) * dt
        x[3:6] += acceleration * dt
        R, P = R @ turn, F @ P @ F.T + V * (inertial["IMU"] / dt) @ V.T + np.diag(inertial["DRIFT"] * dt)
        if z[0] == z[0]:
            K = np.linalg.solve(P[:3, :3] + 0.01 * np.eye(3), P[:3]).T
            step, reset = K @ (z - x[:3]), np.eye(15)
            reset[6:9, 6:9] -= cross(step[6:9]) / 2
            x, R, P = x + step, R @ exp(step[6:9]), reset @ (P - K @ P[:3]) @ reset.T
    return x[:3]


def navigation(steps=5000, dt=0.01):
    start = bk.Gaussian(np.eye(16)[9], 1e-4, rotations=[6])
    actions = [0, 0, 9.81, 0, 0, 0.1] + np.sin(np.outer(np.arange(steps) * dt, [1, 2, 3, 4, 5, 6])) / 10
    fixes = inertial["model"].simulate(start, steps, actions, dt=dt, rng=0).observations
    fixes[np.arange(steps) % 100 < 99] = np.nan
    tracker = bk.ExtendedKalmanFilter(inertial["model"])
    race(
        "Extended `run`, inertial navigation with 15 errors",
        steps,
        lambda: tracker.run(start, fixes, actions, dt=dt).mean[-1, :3],
        {"NumPy by hand": lambda: error_state(actions, fixes, dt)},
        tolerance=1e-2,
    )


def sparse_update(x, P, z, u, dt, landmark):
    """On a copy of the covariance, as a belief that is a value needs."""
    G, P, own = np.eye(3), P.copy(), [0, 1, 2, 3 + 2 * landmark, 4 + 2 * landmark]
    G[:2, 2], x = u[0] * dt * np.array([-np.sin(x[2]), np.cos(x[2])]), slam["drive"](x, u, dt)
    P[:3] = G @ P[:3]
    P[:, :3] = P[:, :3] @ G.T
    P[:3, :3] += dt * np.diag([1e-4, 1e-4, 9e-4])
    d = x[own[3:]] - x[:2]
    slopes = np.array([d / np.sqrt(d @ d), [-d[1], d[0]] / (d @ d)])
    H = np.hstack([-slopes, [[0], [-1]], slopes])
    HP = H @ P[own]
    K = np.linalg.solve(HP[:, own] @ H.T + np.diag(slam["R"]), HP).T
    P -= K @ HP
    return x + K @ (z - slam["sight"](x, landmark))


def mapping(landmarks):
    rng, size = np.random.default_rng(0), 3 + 2 * landmarks
    root = rng.normal(size=(size, size)) / np.sqrt(100 * size)
    belief = bk.Gaussian([0, 0, 0, *rng.uniform(1, 9, size - 3)], root @ root.T).marginal(slice(None))
    tracker, u, landmark = bk.ExtendedKalmanFilter(slam["model"]), [0.1, 0.1], landmarks - 1
    z = slam["sight"](belief.mean, landmark)
    race(
        f"EKF-SLAM `update`, {landmarks:,} landmarks",
        1,
        lambda: tracker.update(belief, z, u, dt=0.1, landmark=landmark).mean,
        {"NumPy by hand, sparse Jacobians": lambda: sparse_update(belief.mean, belief.cov, z, u, 0.1, landmark)},
    )


if __name__ == "__main__":
    print(HEADER)
    navigation()
    for count in (15, 250, 500, 998):
        mapping(count)
