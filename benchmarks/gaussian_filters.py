"""The Gaussian filters beside their peers, for each step. Arguments choose groups: linear, large, nonlinear, more.

Our linear series lack a tenth of their rows. A peer that takes no missing rows gets the full series, on which the
answers are compared.
"""

import os
import runpy
import sys
import warnings
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import kalman
import kalman_py
import numpy as np
import simdkalman
import torch
import torch_kf
from dynamax import linear_gaussian_ssm as lgssm
from dynamax import nonlinear_gaussian_ssm as nlgssm
from filterpy import kalman as filterpy
from harness import HEADER, race
from scipy import special
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import beliefkit as bk

jax.config.update("jax_enable_x64", True)
CV = np.eye(4) + np.eye(4, k=2)
CV_NOISE = 0.01 * np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))


class Linear:
    def __init__(self, n, m, steps):
        rng = np.random.default_rng(0)
        self.F, self.Q, self.H, self.R = CV, CV_NOISE, np.eye(2, 4), 4 * np.eye(2)
        if (n, m) != (4, 2):
            self.F, self.H = 0.95 * np.linalg.qr(rng.normal(size=(n, n)))[0], rng.normal(size=(m, n))
            self.Q, self.R = (np.atleast_2d(np.cov(rng.normal(size=(k, 3 * k)))) for k in (n, m))
        self.n, self.m, self.start = n, m, bk.Gaussian(np.zeros(n), 1)
        self.tracker = bk.KalmanFilter(bk.Model(bk.Motion(self.F, self.Q), bk.Sensor(self.H, self.R)))
        self.full = self.tracker.model.simulate(self.start, steps, rng=rng).observations
        self.gappy = np.where(rng.random((steps, 1)) < 0.1, np.nan, self.full)
        self.first = self.tracker.predict(self.start)

    def peers(self, smooth):
        """Each gives the first mean if smoothing, and otherwise the last."""
        F, Q, H, R, z, at = self.F, self.Q, self.H, self.R, self.full, 0 if smooth else -1
        mean, cov = self.first.mean.copy(), self.first.cov.copy()

        def statsmodels(series):
            space = KalmanSmoother(
                self.m, self.n, design=H, obs_cov=R, transition=F, selection=np.eye(self.n), state_cov=Q
            )
            space.bind(series.copy())
            space.initialize_known(mean, cov)
            space.set_smoother_output(3)
            return lambda: (space.smooth().smoothed_state if smooth else space.filter().filtered_state)[:, at]

        gappy, answer = statsmodels(self.gappy), statsmodels(z)()
        params = lgssm.LinearGaussianSSM(self.n, self.m).initialize(
            jax.random.key(0),
            *map(jnp.asarray, (mean, cov, F)),
            dynamics_covariance=Q,
            emission_weights=H,
            emission_covariance=R,
        )[0]
        scan, series = jax.jit(lgssm.lgssm_smoother if smooth else lgssm.lgssm_filter), jnp.asarray(z)
        other = kalman_py.KalmanFilter(F, H, Q, R, x0=np.zeros(self.n), P0=np.eye(self.n))

        def with_kalman_py():
            result = other.filter(series, backend="jax")
            return np.asarray((other.smooth(result) if smooth else result).means)[at]

        def with_dynamax():
            result = jax.block_until_ready(scan(params, series))
            return np.asarray(result.smoothed_means if smooth else result.filtered_means)[at]

        return {"statsmodels": lambda: (gappy(), answer)[1], "dynamax": with_dynamax, "kalman-py": with_kalman_py}

    def race(self, name, target=None, smooth=False, **more):
        verb, at = self.tracker.smooth if smooth else self.tracker.run, 0 if smooth else -1
        expected = verb(self.start, self.full).mean[at]
        race(
            name,
            len(self.full),
            lambda: verb(self.start, self.gappy).cov[at],
            self.peers(smooth) | more,
            target,
            expected,
            1e-4,
        )

    def fast_kalman(self):
        peer = kalman.LinearKalmanFilter(self.n, self.m)
        peer.x, peer.P = [0.0] * self.n, np.eye(self.n).ravel().tolist()
        peer.F, peer.Q, peer.H, peer.R = (matrix.ravel().tolist() for matrix in (self.F, self.Q, self.H, self.R))
        return peer

    def filterpy(self, scale=1):
        peer = filterpy.KalmanFilter(self.n, self.m)
        peer.x, peer.F, peer.Q, peer.H, peer.R = np.zeros(self.n), self.F, scale * self.Q, self.H, self.R
        return peer


def stepping(peer, readings):
    for z in readings:
        peer.predict()
        peer.update(z)
    return peer.x


def linear():
    short = Linear(4, 2, 5000)
    rows, lists, tracker = list(short.full), short.full.tolist(), short.tracker

    def updates():
        belief = short.start
        for z in rows:
            belief = tracker.update(belief, z)
        return belief.mean

    def apart():
        belief = short.start
        for z in rows:
            belief = tracker.correct(tracker.predict(belief), z)
        return belief.mean

    def fast_updates():
        peer = short.fast_kalman()
        for z in lists:
            peer.update(z)
        return peer.x

    def opencv():
        peer = cv2.KalmanFilter(4, 2, 0, cv2.CV_64F)
        peer.transitionMatrix, peer.processNoiseCov, peer.errorCovPost = CV, CV_NOISE, np.eye(4)
        peer.measurementMatrix, peer.measurementNoiseCov = short.H, short.R
        peer.statePost = np.zeros((4, 1))
        for z in short.full[..., None]:
            peer.predict()
            peer.correct(z)
        return peer.statePost.ravel()

    two_calls = {"OpenCV": opencv, "FilterPy": lambda: stepping(short.filterpy(), rows)}
    race("Kalman, 4 states, 2 seen, one `update` a call", 5000, updates, {"fast-kalman": fast_updates} | two_calls, 1.5)
    race("same, `predict` and `correct` apart", 5000, apart, two_calls)

    long = Linear(4, 2, 50_000)

    def fast_run():
        peer = long.fast_kalman()
        peer.update_many(long.full)
        return peer.x

    long.race("same, `run` of 50,000 steps", 5, **{"fast-kalman": fast_run})
    long.race("same, `smooth`", 12, smooth=True)

    full, gappy = (z[:40_000].reshape(400, 100, 2).repeat(5, axis=0) for z in (long.full, long.gappy))
    torch_peer = torch_kf.KalmanFilter(*map(torch.tensor, (CV, long.H, CV_NOISE, long.R)))
    state = torch_kf.GaussianState(torch.zeros(2000, 4, 1).double(), torch.eye(4).double().repeat(2000, 1, 1))
    measures, simd = (
        torch.tensor(full).transpose(0, 1)[..., None].contiguous(),
        simdkalman.KalmanFilter(CV, CV_NOISE, long.H, long.R),
    )
    first = {"initial_value": long.first.mean, "initial_covariance": long.first.cov}
    peers = {
        "torch-kf": lambda: torch_peer.filter(state, measures, update_first=False, return_all=True).mean[-1, :, :, 0],
        "simdkalman": lambda: simd.compute(
            full, 0, **first, filtered=True, smoothed=False, observations=False
        ).filtered.states.mean[:, -1],
    }
    expected = tracker.run_many(long.start, full).final.mean
    race(
        "same, 2,000 tracks of 100 steps",
        200_000,
        lambda: tracker.run_many(long.start, gappy).cov,
        peers,
        12,
        expected,
        1e-4,
    )


def large():
    Linear(15, 6, 5000).race("Kalman, 15 dense states, 6 seen", 2)
    Linear(100, 30, 300).race("Kalman, 100 dense states, 30 seen", 1)


def radar(x, np=np):
    return np.array([np.hypot(x[0], x[1]), np.arctan2(x[1], x[0])])


def nonlinear():
    R, start = np.diag([0.25, 1e-4]), bk.Gaussian([300, 100, 0, 0], 1)
    F = CV * [1, 1, 0.9, 0.9]
    model = bk.Model(bk.Motion(lambda x: F @ x, CV_NOISE), bk.Sensor(radar, R, angles=[1]))
    z = model.simulate(start, 20_000, rng=0).observations
    first, series = bk.ExtendedKalmanFilter(model).predict(start), jnp.asarray(z)
    params = nlgssm.ParamsNLGSSM(first.mean, first.cov, lambda x: F @ x, CV_NOISE, lambda x: radar(x, jnp), R)
    rows = [
        ("Extended, 4 states, range and bearing", 12, "ExtendedKalmanFilter", nlgssm.extended_kalman_filter, ()),
        ("Unscented, same", 6, "UnscentedKalmanFilter", nlgssm.unscented_kalman_filter, (nlgssm.UKFHyperParams(),)),
    ]
    for name, target, kind, function, settings in rows:
        tracker, scan = getattr(bk, kind)(model), jax.jit(lambda z, f=function, s=settings: f(params, z, *s))
        other = getattr(kalman_py, kind)(
            lambda x, dt: F @ x, lambda x: radar(x, jnp), Q=CV_NOISE, R=R, x0=start.mean, P0=start.cov
        )
        peers = {
            "dynamax": lambda scan=scan: np.asarray(scan(series).filtered_means)[-1],
            "kalman-py": lambda other=other: np.asarray(other.filter(series, dt=1.0, backend="jax").means)[-1],
        }
        race(name, len(z), lambda tracker=tracker: tracker.run(start, z).mean[-1], peers, target, tolerance=1e-3)


def more():
    for n, m, steps in [
        (1, 1, 50_000),
        (2, 1, 50_000),
        (6, 3, 20_000),
        (7, 3, 20_000),
        (9, 3, 10_000),
        (30, 10, 1500),
        (200, 60, 80),
    ]:
        Linear(n, m, steps).race(f"Kalman `run`, {n} dense states, {m} seen")
    Linear(30, 10, 1000).race("Kalman `smooth`, 30 dense states, 10 seen", smooth=True)
    Linear(4, 2, 10).race("Kalman, 4 states, `run` of 10 steps")

    problem, switch = Linear(4, 2, 1000), np.array([[0.95, 0.05], [0.1, 0.9]])
    modes = [bk.KalmanFilter(bk.Model(bk.Motion(CV, q * CV_NOISE), problem.tracker.model.sensor)) for q in (1, 100)]
    mixed = bk.InteractingFilter(modes, switch)
    peer = {
        "FilterPy": lambda: stepping(
            filterpy.IMMEstimator([problem.filterpy(q) for q in (1, 100)], [0.5, 0.5], switch), problem.full
        )
    }
    race("Mode switching, two 4-state modes", 1000, lambda: mixed.run(problem.start, problem.full).mean[-1], peer)

    def fx(x, dt=1):
        return CV @ x * special.expit(50 + memoryview(x)[2])

    def hx(x):
        return x[:2] * special.expit(50 + memoryview(x)[3])

    model = bk.Model(bk.Motion(fx, CV_NOISE), bk.Sensor(hx, problem.R))

    def unscented():
        peer = filterpy.UnscentedKalmanFilter(4, 2, 1, hx, fx, filterpy.MerweScaledSigmaPoints(4, 0.8, 2, 0))
        peer.Q, peer.R = CV_NOISE, problem.R
        return stepping(peer, problem.full)

    with warnings.catch_warnings(action="ignore", category=bk.CompileWarning):
        for kind in (bk.UnscentedKalmanFilter, bk.ExtendedKalmanFilter):
            name, tracker = f"`{kind.__name__}`, functions that do not compile", kind(model)
            race(
                name,
                1000,
                lambda t=tracker: t.run(problem.start, problem.full).mean[-1],
                {"FilterPy unscented": unscented},
                1,
                tolerance=0.1,
            )
    robot()


def robot():
    root = Path(__file__).parents[1]
    example = runpy.run_path(root / "examples/robot.py")
    folder = Path(os.environ.get("BELIEFKIT_DATA", root.parent / "shared"), "data/general/robot/mrclam6_robot1")
    if not folder.is_dir():
        return
    (start, readings, inputs, _), tracker = (
        example["read_log"](folder),
        bk.ExtendedKalmanFilter(example["robot_model"]()),
    )

    def slopes(x, landmark):
        dx, dy = landmark - x[:2]
        square = dx * dx + dy * dy
        return np.array([[-dx / square**0.5, -dy / square**0.5, 0], [dy / square, -dx / square, -1]])

    def difference(a, b):
        return np.array([a[0] - b[0], (a[1] - b[1] + np.pi) % (2 * np.pi) - np.pi])

    def with_filterpy():
        peer, noise = filterpy.ExtendedKalmanFilter(3, 2), np.diag([4e-4, 4e-4, 2.5e-3])
        peer.x, peer.P, peer.R = start.mean, start.cov, np.diag([0.25, 2.5e-3])
        for z, dt, u, landmark in zip(readings, inputs["dt"], inputs["action"], inputs["landmark"], strict=True):
            peer.F[:2, 2], peer.Q = (-dt * u[0] * np.sin(peer.x[2]), dt * u[0] * np.cos(peer.x[2])), dt * noise
            moved = example["drive"](peer.x, u, dt)
            peer.predict()
            peer.x = moved
            if z[0] == z[0]:
                peer.update(z, slopes, example["sight"], args=(landmark,), hx_args=(landmark,), residual=difference)
        return peer.x[:2]

    race(
        "The real robot log, extended, three inputs a step",
        len(readings),
        lambda: tracker.run(start, readings, **inputs).mean[-1, :2],
        {"FilterPy": with_filterpy},
        20,
    )


if __name__ == "__main__":
    print(HEADER)
    for group in sys.argv[1:] or ["linear", "large", "nonlinear", "more"]:
        globals()[group]()
