"""Many objects in clutter: accuracy beside Stone Soup's JPDA, and the time for a frame beside Norfair and Stone Soup.

Norfair pins an old NumPy but runs on a new one, so install it with `pip install --no-deps norfair`.
"""

import datetime

import numpy as np
from harness import HEADER, best_time, duration
from scipy.optimize import linear_sum_assignment

import beliefkit as bk

DETECTION, DENSITY, NOISE, SPEED, CUTOFF = 0.9, 0.01, 0.5, 1.0, 5.0
MODEL = bk.Model(bk.Motion.constant_velocity(2, DENSITY), bk.Sensor(np.eye(4)[:2], noise_cov=NOISE**2))
START = np.array([NOISE, NOISE, SPEED, SPEED]) ** 2
THEIRS = [0, 2, 1, 3]  # Stone Soup's state is x, vx, y, vy.


def birth(z):
    return bk.Gaussian([z[0], z[1], 0, 0], START)


def frames_of(paths, side, false, rng):
    frames = []
    for states in paths:
        seen = states[rng.random(len(states)) < DETECTION, :2]
        clutter = rng.uniform(0, side, (rng.poisson(false), 2))
        frames.append(rng.permutation(np.vstack([rng.normal(seen, NOISE), clutter])))
    return frames


def wandering(starts, steps, rng):
    """Shape (steps, objects, 4)."""
    paths, functions = [starts], MODEL.compile()
    for _ in range(steps):
        paths.append(functions.draw_next(paths[-1], rng=rng, dt=1.0))
    return np.array(paths[1:])


def crossing(seed, count=5, steps=50, side=100.0, false=10):
    """Objects that all pass the middle of the square at about the middle step."""
    rng = np.random.default_rng(seed)
    headings = rng.uniform(0, 2 * np.pi, count)
    middle = np.column_stack([rng.normal(side / 2, 1, (count, 2)), SPEED * np.cos(headings), SPEED * np.sin(headings)])
    back = [1, 1, -1, -1]
    earlier = wandering(middle * back, steps // 2, rng)[::-1] * back
    paths = np.concatenate([earlier, [middle], wandering(middle, steps - steps // 2 - 1, rng)])
    return paths, frames_of(paths, side, false, rng), false / side**2


def crowd(count, steps=30):
    """At one density whatever the count, with a false reading for every two objects."""
    rng, side = np.random.default_rng(0), 50 * count**0.5
    paths = wandering(np.hstack([rng.uniform(0, side, (count, 2)), rng.normal(0, SPEED / 2, (count, 2))]), steps, rng)
    return paths, frames_of(paths, side, count / 2, rng), count / 2 / side**2


def gospa(estimates, paths):
    """The mean over the frames, with p = 1 and alpha = 2 (Rahmathullah, García-Fernández and Svensson, 2017)."""
    total = 0.0
    for found, states in zip(estimates, paths, strict=True):
        costs = np.minimum(np.linalg.norm(np.reshape(found, (-1, 1, 2)) - states[:, :2], axis=2), CUTOFF)
        total += costs[linear_sum_assignment(costs)].sum() + CUTOFF / 2 * abs(len(found) - len(states))
    return total / len(paths)


def with_beliefkit(frames, clutter, known=None, **options):
    tracker = bk.MultiTracker(bk.KalmanFilter(MODEL), birth, DETECTION, clutter, **options)

    def work():
        start = None if known is None else [bk.Gaussian(state, START) for state in known]
        return [tracks.mean[:, :2] for tracks in tracker.run(start, frames, dt=1.0)]

    return work


def with_norfair(frames):
    from norfair import Detection, Tracker

    tracker = Tracker("euclidean", distance_threshold=8 * NOISE, hit_counter_max=5, initialization_delay=2)
    return [[each.estimate[0] for each in tracker.update([Detection(z[None]) for z in frame])] for frame in frames]


def with_stone_soup(frames, clutter, known=None, joint=True):
    """Given the `known` starts, it neither starts nor ends tracks."""
    from stonesoup.dataassociator.neighbour import GNNWith2DAssignment
    from stonesoup.dataassociator.probability import JPDAwithEHM2
    from stonesoup.deleter.error import CovarianceBasedDeleter
    from stonesoup.deleter.time import UpdateTimeStepsDeleter
    from stonesoup.hypothesiser.distance import DistanceHypothesiser
    from stonesoup.hypothesiser.probability import PDAHypothesiser
    from stonesoup.initiator.simple import MultiMeasurementInitiator
    from stonesoup.measures import Mahalanobis
    from stonesoup.models.measurement.linear import LinearGaussian
    from stonesoup.models.transition.linear import CombinedLinearGaussianTransitionModel, ConstantVelocity
    from stonesoup.predictor.kalman import KalmanPredictor
    from stonesoup.tracker.simple import MultiTargetMixtureTracker, MultiTargetTracker
    from stonesoup.types.detection import Detection
    from stonesoup.types.state import GaussianState
    from stonesoup.types.track import Track
    from stonesoup.updater.kalman import KalmanUpdater

    sensor = LinearGaussian(4, (0, 2), NOISE**2 * np.eye(2))
    predictor = KalmanPredictor(CombinedLinearGaussianTransitionModel([ConstantVelocity(DENSITY)] * 2))
    updater, cov = KalmanUpdater(sensor), np.diag(START[THEIRS])
    nearest = GNNWith2DAssignment(DistanceHypothesiser(predictor, updater, Mahalanobis(), missed_distance=3))
    jpda = JPDAwithEHM2(PDAHypothesiser(predictor, updater, clutter, DETECTION, prob_gate=0.9999))
    prior, tentative = GaussianState(np.zeros(4), cov), UpdateTimeStepsDeleter(2)
    initiator = MultiMeasurementInitiator(prior, tentative, nearest, updater, measurement_model=sensor, min_points=4)
    deleter = CovarianceBasedDeleter(5 if known is None else np.inf)
    times = [datetime.datetime(2000, 1, 1) + datetime.timedelta(seconds=step) for step in range(len(frames) + 1)]
    scans = [(t, {Detection(z, t, sensor) for z in frame}) for t, frame in zip(times[1:], frames, strict=True)]
    kind, associator = (MultiTargetMixtureTracker, jpda) if joint else (MultiTargetTracker, nearest)
    tracker = kind(initiator=initiator, deleter=deleter, detector=scans, data_associator=associator, updater=updater)
    if known is not None:
        initiator.initiate = lambda *_, **__: set()
        tracker._tracks = {Track([GaussianState(state[THEIRS], cov, times[0])]) for state in known}
    return [[np.ravel(track.state_vector)[[0, 2]].astype(float) for track in tracks] for _, tracks in tracker]


def accuracy(seeds=10):
    print("| Five crossing objects, mean GOSPA | beliefkit | Stone Soup's JPDA |\n|---|---|---|")
    for false in (10, 40):
        for label in ("known", "unknown"):
            scores = []
            for seed in range(seeds):
                paths, frames, clutter = crossing(seed, false=false)
                known, frames = paths[0] if label == "known" else None, frames[1:]
                both = with_beliefkit(frames, clutter, known)(), with_stone_soup(frames, clutter, known)
                scores.append([gospa(estimates, paths[1:]) for estimates in both])
            ours, theirs = np.mean(scores, axis=0)
            print(f"| {false} false readings a frame, starts {label} | {ours:.2f} | {theirs:.2f} |", flush=True)


def speed():
    print(HEADER)
    paths, frames, clutter = crowd(200)
    ours, few = with_beliefkit(frames, clutter), frames[:3]  # Stone Soup takes seconds for a frame.
    assert gospa(ours(), paths) < gospa(with_norfair(frames), paths)
    own = best_time(ours) / len(frames)
    norfair = best_time(lambda: with_norfair(frames)) / len(frames)
    stone_soup = best_time(lambda: with_stone_soup(few, clutter, joint=False)) / len(few)
    ratio, peers = min(norfair, stone_soup) / own, f"Norfair {duration(norfair)}; Stone Soup {duration(stone_soup)}"
    goal = "20×" + " **missed**" * (ratio < 20)
    print(f"| 200 objects in clutter, a frame | {duration(own)} | {peers} | {ratio:.1f}× | {goal} |\n")
    for count in (100, 1000, 10_000):
        _, frames, clutter = crowd(count)
        print(f"{count:,} objects: {duration(best_time(with_beliefkit(frames, clutter)) / len(frames))} a frame")


if __name__ == "__main__":
    speed()
    print()
    accuracy()
