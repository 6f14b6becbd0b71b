"""The particle filter beside its peers, for each particle and step. Every step's mean and covariance is kept.

All resample systematically when the effective sample size falls below half. With `--device cuda`, beliefkit and
cuthbert both run on the GPU.
"""

import argparse
import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
from cuthbert.smc import particle_filter
from cuthbertlib.resampling import adaptive, systematic
from harness import HEADER, bootstrap, race

import beliefkit as bk

jax.config.update("jax_enable_x64", True)
MU, RHO, SIGMA = -1.02, 0.9702, 0.178


class Radar:
    F, noise, sensing = np.eye(4) + np.eye(4, k=2), np.array([0.1, 0.1, 0.05, 0.05]), np.array([1.0, 0.01])
    start = bk.Gaussian([100, 50, 1, 0.5], [1, 1, 0.1, 0.1])

    def move(self, x):
        return self.F @ x

    def sense(self, x, np=np):
        return np.array([np.hypot(x[0], x[1]), np.arctan2(x[1], x[0])])

    def score(self, x, z, np=np):
        distance, bearing = self.sense(x, np)
        turn = (z[1] - bearing + np.pi) % (2 * np.pi) - np.pi
        return -0.5 * (((z[0] - distance) / self.sensing[0]) ** 2 + (turn / self.sensing[1]) ** 2)

    def model(self):
        return bk.Model(bk.Motion(self.move, self.noise**2), bk.Sensor(self.sense, self.sensing**2, angles=[1]))


class Volatility:
    noise, start = np.array([SIGMA]), bk.Gaussian(MU, SIGMA**2 / (1 - RHO**2))

    def move(self, x):
        return MU + RHO * (x - MU)

    def score(self, x, z, np=np):
        return -0.5 * (np.log(2 * np.pi) + x[0] + z[0] ** 2 * np.exp(-x[0]))

    def model(self):
        draw = lambda x, rng: rng.normal(0, np.exp(x / 2))  # noqa: E731
        sensor = bk.Sensor.from_log_likelihood(lambda x, observation: self.score(x, observation), draw)
        return bk.Model(bk.Motion(self.move, SIGMA**2), sensor)


def with_numpy(problem, count, readings):
    rng = np.random.default_rng(0)

    def advance(x, z):
        x = problem.move(x) + problem.noise[:, None] * rng.standard_normal(x.shape)
        return x, problem.score(x, z)

    return bootstrap(problem.start.sample(count, rng).T, readings, advance, rng)[-1][0]


def with_cuthbert(problem, count, readings):
    start, shape = problem.start, problem.noise.shape
    peer = particle_filter.build_filter(
        lambda key: start.mean + start.std * jax.random.normal(key, shape),
        lambda key, x, z: problem.move(x) + problem.noise * jax.random.normal(key, shape),
        lambda _, x, z: problem.score(x, z, jnp),
        count,
        adaptive.ess_decorator(systematic.resampling, 0.5),
    )

    def step(state, given):
        state = peer.filter_combine(state, peer.filter_prepare(given[0], key=given[1]))
        weights = jax.nn.softmax(state.log_weights)
        mean = weights @ state.particles
        return state, (mean, ((state.particles - mean).T * weights) @ (state.particles - mean))

    @jax.jit
    def run(readings):
        state = peer.init_prepare(key=jax.random.key(0))._replace(model_inputs=readings[0])
        return jax.lax.scan(step, state, (readings, jax.random.split(jax.random.key(1), len(readings))))[1]

    return lambda: np.asarray(run(readings)[0])[-1]


def with_particles(count, readings):
    import particles
    from particles import collectors, state_space_models

    model = state_space_models.Bootstrap(state_space_models.StochVol(mu=MU, rho=RHO, sigma=SIGMA), readings[:, 0])
    run = particles.SMC(fk=model, N=count, collect=[collectors.Moments()])
    run.run()
    return [run.summaries.moments[-1]["mean"]]


def compare(name, problem, count, steps, target=None, device="cpu"):
    model = problem.model()
    readings = model.simulate(problem.start, steps, rng=0).observations
    peers = {"cuthbert": with_cuthbert(problem, count, readings)}
    if device == "cpu":
        peers["vectorised NumPy"] = lambda: with_numpy(problem, count, readings)
        if isinstance(problem, Volatility) and importlib.util.find_spec("particles"):
            peers["particles"] = lambda: with_particles(count, readings)
    tracker = bk.ParticleFilter(model, count, rng=0, device=device)
    race(
        f"{name}, {count:,}",
        count * steps,
        lambda: tracker.run(problem.start, readings).mean[-1],
        peers,
        target,
        tolerance=(25 if steps <= 200 else 100) / count**0.5,
    )


def one_at_a_time(count=100, steps=750):
    """So few particles that a step's fixed cost is nearly all of it."""
    problem = Volatility()
    tracker = bk.ParticleFilter(problem.model(), count, rng=0)
    readings = tracker.model.simulate(problem.start, steps, rng=0).observations

    def updates():
        belief = problem.start
        for reading in readings:
            belief = tracker.update(belief, reading)
            _ = belief.mean, belief.cov
        return belief.mean

    peers = {"vectorised NumPy": lambda: with_numpy(problem, count, readings)}
    race(f"Stochastic volatility, one `update` of {count} particles", steps, updates, peers, tolerance=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--quick", action="store_true", help="only the rows that have a target")
    arguments = parser.parse_args()
    print(HEADER)
    if arguments.device != "cpu":
        for count in (100_000, 1_000_000, 10_000_000):
            compare("Range and bearing, 4 states", Radar(), count, 500, device=arguments.device)
            compare("Stochastic volatility", Volatility(), count, 500, device=arguments.device)
    else:
        compare("Range and bearing, 4 states", Radar(), 100_000, 100, 8)
        compare("Stochastic volatility", Volatility(), 100_000, 200, 8)
        compare("Stochastic volatility", Volatility(), 1000, 750, 6)
        compare("Range and bearing, 4 states", Radar(), 100, 100, 2)
        compare("Range and bearing, 4 states", Radar(), 1000, 100, 4)
        one_at_a_time()
        for count, steps in () if arguments.quick else ((10_000, 100), (2_000_000, 10)):
            compare("Range and bearing, 4 states", Radar(), count, steps)
