"""An SIR epidemic with binomial draws and a Poisson likelihood, beside a vectorised NumPy bootstrap filter.

Times are for each particle and step. Both resample systematically when the effective sample size falls below half.
"""

import numpy as np
from harness import HEADER, bootstrap, race
from scipy import special

import beliefkit as bk

CONTACT, RECOVERY, REPORTED = 0.3, 0.1, 0.1


def spread(x, rng):
    """One day. This serves one state, or a row for each component."""
    susceptible, infected, recovered = x
    new = rng.binomial(susceptible.astype(int), -np.expm1(-CONTACT * infected / (susceptible + infected + recovered)))
    cured = rng.binomial(infected.astype(int), RECOVERY)
    return np.array([susceptible - new, infected + new - cured, recovered + cured])


def score(x, observation):
    expected = REPORTED * x[1] + 0.1
    return observation * np.log(expected) - expected - special.gammaln(observation + 1)


def with_numpy(start, readings):
    rng = np.random.default_rng(0)

    def advance(x, z):
        x = spread(x, rng)
        return x, score(x, z)

    return bootstrap(start.T, readings, advance, rng)[-1][0]


def compare(people, count, days, target=None):
    rng, first = np.random.default_rng(0), np.array([0.99, 0.01, 0]) * people
    x, readings = first, []
    for _ in range(days):
        x = spread(x, rng)
        readings.append(rng.poisson(REPORTED * x[1] + 0.1))
    start, readings = np.tile(first, (count, 1)), np.array(readings, float)
    model = bk.Model(bk.Motion.from_sampler(spread), bk.Sensor.from_log_likelihood(score))
    tracker = bk.ParticleFilter(model, count, rng=0)
    race(
        f"Epidemic among {people:,}, {count:,}",
        count * days,
        lambda: tracker.run(bk.Particles(start), readings).mean[-1],
        {"vectorised NumPy": lambda: with_numpy(start, readings)},
        target,
        tolerance=people**0.5,
    )


if __name__ == "__main__":
    print(HEADER)
    for people in (1000, 10_000, 1_000_000):
        compare(people, 20_000, 80, 3)
