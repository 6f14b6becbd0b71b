"""The Gaussian filters beside their peers, for each step. Arguments choose groups: linear, large, nonlinear, more.

Our linear series lack a tenth of their rows. A peer that takes no missing rows gets the full series, on which the
answers are compared. The rows against C++ need g++, Eigen, and `baselines/by_hand.cpp` among the outside data.
"""

import ctypes
import io
import os
import runpy
import subprocess
import sys
import tempfile
import warnings
from functools import cache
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
from scipy.io import loadmat, savemat
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import beliefkit as bk

jax.config.update("jax_enable_x64", True)
DATA = Path(os.environ.get("BELIEFKIT_DATA", Path(__file__).parents[2] / "shared"))
CV = np.eye(4) + np.eye(4, k=2)
CV_NOISE = 0.01 * np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))


@cache
def compiled_baseline():
    source = DATA / "baselines/by_hand.cpp"
    if not source.exists():
        return None
    library = Path(tempfile.mkdtemp(), "by_hand.so")
    options = ["-O3", "-march=native", "-DNDEBUG", "-shared", "-fPIC", "-I/usr/include/eigen3"]
    subprocess.run(["g++", *options, source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def against_cpp(name, function, tracker, start, readings, matrices, target):
    """The peer is fixed-size Eigen in the plain covariance form. It keeps each step's mean and covariance."""

    def by_hand():
        means, covs = np.empty((len(readings), len(start.mean))), np.empty((len(readings), *start.cov.shape))
        arrays = [*map(np.asfortranarray, (*matrices, start.mean, start.cov)), readings, means, covs]
        pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        getattr(compiled_baseline(), function)(ctypes.c_long(len(readings)), pointers)
        return covs[-1]

    if compiled_baseline() is not None:
        race(name, len(readings), lambda: tracker.run(start, readings).cov[-1], {"C++": by_hand}, target)


class Linear:
    def __init__(self, n, m, steps, dense=False):
        rng = np.random.default_rng(0)
        self.F, self.Q, self.H, self.R = CV, CV_NOISE, np.eye(2, 4), 4 * np.eye(2)
        if dense or (n, m) != (4, 2):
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

    def against_cpp(self, name, function, target):
        against_cpp(name, function, self.tracker, self.start, self.gappy, (self.F, self.Q, self.H, self.R), target)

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
        _ = peer.x, peer.P
    return peer.x


def linear():
    short = Linear(4, 2, 5000)
    rows, lists, tracker = list(short.full), short.full.tolist(), short.tracker

    def updates():
        belief = short.start
        for z in rows:
            belief = tracker.update(belief, z)
            _ = belief.mean, belief.cov
        return belief.mean

    def apart():
        belief = short.start
        for z in rows:
            belief = tracker.correct(tracker.predict(belief), z)
            _ = belief.mean, belief.cov
        return belief.mean

    def fast_updates():
        peer = short.fast_kalman()
        for z in lists:
            peer.update(z)
            _ = peer.x, peer.P
        return peer.x

    def opencv():
        peer = cv2.KalmanFilter(4, 2, 0, cv2.CV_64F)
        peer.transitionMatrix, peer.processNoiseCov, peer.errorCovPost = CV, CV_NOISE, np.eye(4)
        peer.measurementMatrix, peer.measurementNoiseCov = short.H, short.R
        peer.statePost = np.zeros((4, 1))
        for z in short.full[..., None]:
            peer.predict()
            peer.correct(z)
            _ = peer.statePost, peer.errorCovPost
        return peer.statePost.ravel()

    two_calls = {"OpenCV": opencv, "FilterPy": lambda: stepping(short.filterpy(), rows)}
    race("Kalman, 4 states, 2 seen, one `update` a call", 5000, updates, {"fast-kalman": fast_updates} | two_calls, 2)
    race("same, `predict` and `correct` apart", 5000, apart, two_calls)

    long = Linear(4, 2, 50_000)

    def fast_run():
        peer = long.fast_kalman()
        peer.update_many(long.full)
        return peer.x

    long.race("same, `run` of 50,000 steps", 5, **{"fast-kalman": fast_run})
    long.against_cpp("same, against C++", "kalman_series", 1.5)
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
        25,
        expected,
        1e-4,
    )
    Linear(4, 2, 10).race("same, `run` of 10 steps", 2)


def large():
    Linear(4, 2, 50_000, dense=True).against_cpp("Kalman, 4 dense states, 2 seen", "kalman_series", None)
    Linear(15, 6, 5000).race("Kalman, 15 dense states, 6 seen", 2)
    Linear(15, 6, 5000).against_cpp("same, against C++", "kalman_15", 2.5)
    Linear(100, 30, 300).race("Kalman, 100 dense states, 30 seen", 2)


def drive(x, np=np):
    """The state is x, y, heading and speed."""
    return np.array(
        [x[0] + 0.1 * x[3] * np.cos(x[2]), x[1] + 0.1 * x[3] * np.sin(x[2]), x[2] + 0.02, 0.99 * x[3] + 0.05]
    )


def radar(x, np=np):
    return np.array([np.hypot(x[0], x[1]), np.arctan2(x[1], x[0])])


def nonlinear():
    Q, R = np.diag([0.01, 0.01, 1e-4, 0.01]), np.diag([0.25, 1e-6])
    model = bk.Model(bk.Motion(drive, Q), bk.Sensor(radar, R, angles=[1]))
    start = bk.Gaussian([1000, 100, 0, 5], [1, 1, 0.01, 1])
    z = model.simulate(start, 20_000, rng=0).observations
    first, series = bk.ExtendedKalmanFilter(model).predict(start), jnp.asarray(z)
    params = nlgssm.ParamsNLGSSM(first.mean, first.cov, lambda x: drive(x, jnp), Q, lambda x: radar(x, jnp), R)
    rows = [
        ("Extended, a turning vehicle, 4 states", 12, "ExtendedKalmanFilter", nlgssm.extended_kalman_filter, ()),
        ("Unscented, same", 15, "UnscentedKalmanFilter", nlgssm.unscented_kalman_filter, (nlgssm.UKFHyperParams(),)),
    ]
    for name, target, kind, function, settings in rows:
        tracker, scan = getattr(bk, kind)(model), jax.jit(lambda z, f=function, s=settings: f(params, z, *s))
        other = getattr(kalman_py, kind)(
            lambda x, dt: drive(x, jnp), lambda x: radar(x, jnp), Q=Q, R=R, x0=start.mean, P0=start.cov
        )
        peers = {
            "dynamax": lambda scan=scan: np.asarray(scan(series).filtered_means)[-1],
            "kalman-py": lambda other=other: np.asarray(other.filter(series, dt=1.0, backend="jax").means)[-1],
        }
        race(name, len(z), lambda tracker=tracker: tracker.run(start, z).mean[-1], peers, target, tolerance=1e-2)
    against_cpp("Extended, same, against C++", "extended", bk.ExtendedKalmanFilter(model), start, z, (Q, Q, Q, R), 1.5)
    attitude()


def attitude():
    """A quaternion w, x, y, z and a gyro's bias, corrected by gravity, on arrays that have been through a MAT file."""

    def omega(rate):
        p, q, r = rate
        return np.array([[0, -p, -q, -r], [p, 0, r, -q], [q, -r, 0, p], [r, q, -p, 0]])

    def turn(x, action, dt):
        return np.concatenate([x[:4] + dt / 2 * omega(action - x[4:]) @ x[:4], x[4:]])

    def gravity(x):
        w, i, j, k = x[:4]
        return np.array([2 * (i * k - w * j), 2 * (j * k + w * i), w * w - i * i - j * j + k * k])

    Q, R, start = np.diag([1e-6] * 4 + [1e-9] * 3), 0.01 * np.eye(3), bk.Gaussian(np.eye(7)[0], 1e-3)
    tracker = bk.ExtendedKalmanFilter(bk.Model(bk.Motion(turn, Q), bk.Sensor(gravity, R)))
    gyro, file = np.random.default_rng(0).normal(size=(2000, 3)), io.BytesIO()
    savemat(file, {"gyro": gyro, "accel": tracker.model.simulate(start, 2000, gyro, rng=0, dt=0.01).observations})
    log = loadmat(file)
    rows = list(zip(log["accel"], log["gyro"], strict=True))

    def updates():
        belief = start
        for z, rate in rows:
            belief = tracker.update(belief, z, rate, dt=0.01)
            _ = belief.mean, belief.cov
        return belief.mean

    def by_hand():
        x, P, F, H = start.mean, start.cov, np.eye(7), np.zeros((3, 7))
        for z, rate in rows:
            w, i, j, k = x[:4]
            F[:4, :4] = np.eye(4) + 0.005 * omega(rate - x[4:])
            F[:4, 4:] = -0.005 * np.array([[-i, -j, -k], [w, -k, j], [k, w, -i], [-j, i, w]])
            x, P = np.concatenate([F[:4, :4] @ x[:4], x[4:]]), F @ P @ F.T + Q
            w, i, j, k = x[:4]
            H[:, :4] = 2 * np.array([[-j, k, -w, i], [i, w, k, j], [w, -i, -j, k]])
            K = np.linalg.solve(H @ P @ H.T + R, H @ P).T
            x, P = x + K @ (z - gravity(x)), P - K @ H @ P
        return x

    race("Extended `update`, 7-state attitude, on arrays from `loadmat`", 2000, updates, {"NumPy by hand": by_hand}, 15)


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
    folder = DATA / "data/general/robot/mrclam6_robot1"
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
