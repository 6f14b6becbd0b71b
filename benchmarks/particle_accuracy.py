"""How far the particle filter is from exact answers, with its moves and without, on problems that wear a cloud down.

An error is the root mean square, over steps and components, of the mean's distance from the exact one, in exact
standard deviations. Each row gives its median and its worst over the seeds, and in how many seeds a step was marked
`depleted` or `lost`. Usage: python benchmarks/particle_accuracy.py [--seeds N] [--first SEED] [PROBLEM...]
"""

import argparse
import time
import warnings
from types import SimpleNamespace

import numpy as np
from scipy import signal, stats

import beliefkit as bk

PROBLEMS = {}


def problem(function):
    """It takes a seed and gives a model, a start, readings, inputs, the exact mean and spread, and a cloud's size."""
    PROBLEMS[function.__name__] = function
    return function


def by_kalman(model, start, steps, seed, count=1000, given=None, kind=bk.KalmanFilter, **inputs):
    readings = model.simulate(start, steps, rng=seed, **inputs).observations
    return model, given or start, readings, inputs, kind(model).run(start, readings, **inputs), count


def on_grid(points, log_weights):
    """The moments after each of a series of log weights, over points as rows."""
    means, stds = [], []
    for logs in log_weights:
        weights = np.exp(logs - logs.max())
        means.append(mean := weights @ points / weights.sum())
        stds.append(np.sqrt(weights @ (points - mean) ** 2 / weights.sum()))
    return SimpleNamespace(mean=np.array(means), std=np.array(stds))


def coasting(density):
    return bk.Model(bk.Motion.constant_velocity(1, density), bk.Sensor([1, 0], 1))


@problem
def satellite(seed):
    """A 3° prior, a 0.01° sensor every third step, and 300 particles."""
    motion = bk.Motion(lambda x: [x[0] + 3600 * np.sqrt(398600.4418 / x[1] ** 3), x[1]], [1e-8, 1e-4])
    model = bk.Model(motion, bk.Sensor([1, 0], np.radians(0.01) ** 2))
    start = bk.Gaussian([0.5, 6778], [np.radians(3) ** 2, 25])
    readings = model.simulate(start, 28, rng=seed).observations
    readings[np.arange(28) % 3 > 0] = np.nan
    return model, start, readings, {}, bk.UnscentedKalmanFilter(model).run(start, readings), 300


@problem
def little_noise(seed):
    """Constant velocity with a noise density of 1e-6, for 1,000 steps, with 300 particles."""
    return by_kalman(coasting(1e-6), bk.Gaussian([0, 0], [100, 1]), 1000, seed, 300, dt=1)


@problem
def no_noise(seed):
    """The same with no noise, for 10,000 steps."""
    return by_kalman(coasting(0), bk.Gaussian([0, 0], [100, 1]), 10_000, seed, 300, dt=1)


@problem
def plane(seed):
    """Constant velocity in a plane, with a density of 1e-4 and a wide start."""
    model = bk.Model(bk.Motion.constant_velocity(2, 1e-4), bk.Sensor(np.eye(2, 4), 4))
    return by_kalman(model, bk.Gaussian(np.zeros(4), [1e4, 1e4, 25, 25]), 500, seed, dt=1)


@problem
def twelve_states(seed):
    """A random stable system of 12 states, with little noise and three sharp readings a step."""
    rng = np.random.default_rng(0)
    motion = bk.Motion(0.98 * np.linalg.qr(rng.normal(size=(12, 12)))[0], 1e-3)
    return by_kalman(
        bk.Model(motion, bk.Sensor(rng.normal(size=(3, 12)), 0.01)), bk.Gaussian(np.zeros(12), 1), 60, seed
    )


@problem
def pendulum(seed):
    """A pendulum with almost no noise, whose angle is read for 300 steps."""
    motion = bk.Motion(lambda x: [x[0] + 0.05 * (x[1] - 0.49 * np.sin(x[0])), x[1] - 0.49 * np.sin(x[0])], [1e-8, 1e-6])
    start, model = bk.Gaussian([1, 0], [0.01, 0.1]), bk.Model(motion, bk.Sensor([1, 0], 0.02**2))
    return by_kalman(model, start, 300, seed, kind=bk.UnscentedKalmanFilter)


@problem
def product(seed):
    """Two constants of which only the product is read, 200 times."""
    model, start = bk.Model(bk.Motion(np.eye(2)), bk.Sensor(lambda x: x[0] * x[1], 0.1**2)), bk.Gaussian([2, 1], 0.25)
    readings = model.simulate(start, 200, rng=seed).observations[:, 0]
    a, b = np.meshgrid(np.linspace(-0.5, 4.5, 701), np.linspace(-1.5, 3.5, 701))
    points, products = np.column_stack([a.ravel(), b.ravel()]), (a * b).ravel()
    near = np.abs(products - readings[0]) < 0.7
    points, products, prior = points[near], products[near], -2 * np.square(points[near] - [2, 1]).sum(axis=1)
    logs = (prior - 50 * n * (products - readings[:n].mean()) ** 2 for n in range(1, 201))
    return model, start, readings, {}, on_grid(points, logs), 1000


def by_convolution(grid, prior, kernel, likelihoods):
    """The exact filter for one component whose moves add independent noise."""
    for likelihood in likelihoods:
        prior = np.maximum(signal.oaconvolve(prior, kernel, "same"), 0) * likelihood
        prior /= prior.sum()
        yield np.log(prior + 1e-300)


@problem
def jumps(seed):
    """A level that drifts, and one step in twenty jumps up by an exponential amount."""

    def step(x, rng):
        return x + rng.normal(0, 0.02) + (rng.random() < 0.05) * rng.exponential(1)

    model, start = bk.Model(bk.Motion.from_sampler(step), bk.Sensor(1, 0.03**2)), bk.Gaussian(0, 1)
    readings = model.simulate(start, 100, rng=seed).observations[:, 0]
    grid, offsets = np.arange(-6, readings.max() + 2, 0.004), 0.004 * np.arange(-3000, 3001)
    kernel = 0.95 * stats.norm.pdf(offsets, 0, 0.02) + 0.05 * stats.exponnorm.pdf(offsets, 50, 0, 0.02)
    logs = by_convolution(grid, stats.norm.pdf(grid), kernel, (stats.norm.pdf(z, grid, 0.03) for z in readings))
    return model, start, readings, {}, on_grid(grid[:, None], logs), 1000


@problem
def two_modes(seed):
    """A slow random walk of which only the square is read, from a start that favours one sign."""
    model, start = bk.Model(bk.Motion(1, 0.002**2), bk.Sensor(lambda x: x**2, 0.05**2)), bk.Gaussian(0.3, 1)
    readings = model.simulate(bk.Gaussian(1, 0.01), 200, rng=seed).observations[:, 0]
    grid, kernel = np.arange(-3, 3, 0.0005), stats.norm.pdf(0.0005 * np.arange(-30, 31), 0, 0.002)
    logs = by_convolution(grid, stats.norm.pdf(grid, 0.3), kernel, (stats.norm.pdf(z, grid**2, 0.05) for z in readings))
    return model, start, readings, {}, on_grid(grid[:, None], logs), 1000


@problem
def births(seed):
    """A count that gains a Poisson number each step, read with a spread of 1."""
    motion = bk.Motion.from_sampler(lambda x, rng: x + rng.poisson(400))
    model, start = bk.Model(motion, bk.Sensor(1, 1)), bk.Particles(np.zeros(1))
    readings = model.simulate(start, 40, rng=seed).observations[:, 0]
    grid, kernel = np.arange(18_000.0), stats.poisson.pmf(np.arange(-700, 701), 400)
    logs = by_convolution(grid, 1.0 * (grid == 0), kernel, (stats.norm.pdf(z, grid) for z in readings))
    return model, start, readings, {}, on_grid(grid[:, None], logs), 1000


@problem
def bare_normal(seed):
    """Constant velocity with a density of 1e-4, from a cloud of normal samples that does not know its source."""
    start = bk.Gaussian([0, 0], [100, 1])
    return by_kalman(coasting(1e-4), start, 200, seed, given=bk.Particles(start.sample(1000, seed + 1)), dt=1)


def in_a_box(seed, bare):
    model, box = coasting(1e-4), bk.Uniform([-20, -2], [20, 2])
    readings = model.simulate(bk.Uniform([-10, -0.5], [10, 0.5]), 200, dt=1, rng=seed).observations
    exact = bk.KalmanFilter(model).run(bk.Gaussian([0, 0], 1e6), readings, dt=1)
    exact.std[:5] = np.inf  # Until then the box matters.
    return (
        model,
        bk.Particles(box.sample(1000, seed + 1)) if bare else box.to_particles(1000, seed + 1),
        readings,
        {"dt": 1},
        exact,
        1000,
    )


@problem
def from_a_box(seed):
    """The same, from `Uniform.to_particles`."""
    return in_a_box(seed, False)


@problem
def bare_uniform(seed):
    """The same, from uniform samples that do not know their source."""
    return in_a_box(seed, True)


@problem
def constant(seed):
    """A constant drift beside a state with much noise, for 1,000 steps."""
    model = bk.Model(bk.Motion([[1, 1], [0, 1]], [1, 0]), bk.Sensor([1, 0], 1))
    return by_kalman(model, bk.Gaussian([0, 0], 1), 1000, seed)


def row(name, seeds):
    cells = []
    for rescue in (True, False):
        errors, marked, seconds = [], 0, []
        for seed in seeds:
            model, start, readings, inputs, exact, count = PROBLEMS[name](seed)
            began = time.perf_counter()
            run = bk.ParticleFilter(model, count, 10**6 + seed, rescue=rescue).run(start, readings, **inputs)
            seconds.append(time.perf_counter() - began)
            errors.append(np.sqrt(np.mean(((run.mean - exact.mean) / exact.std) ** 2)))
            marked += bool(run.steps.depleted.any() or run.steps.lost.any())
        cells += [f"{np.median(errors):.3g}", f"{max(errors):.3g}", marked, f"{1000 * np.median(seconds):.0f} ms"]
    return "| " + " | ".join(map(str, [name, *cells])) + " |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bk.LostTrackWarning)
    print("| Problem | Median | Worst | Marked | Time | `rescue=False`: median | Worst | Marked | Time |")
    print("|---" * 9 + "|")
    for name in arguments.problems:
        print(row(name, range(arguments.first, arguments.first + arguments.seeds)), flush=True)
