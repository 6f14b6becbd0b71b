"""Published planning problems, each as a model and the hooks that it is given."""

import numpy as np

import beliefkit as bk

ROCKS = {
    (7, 8): [(2, 0), (0, 1), (3, 1), (6, 3), (2, 4), (3, 4), (5, 5), (1, 6)],
    (11, 11): [(0, 3), (0, 7), (1, 8), (2, 4), (3, 3), (3, 8), (4, 3), (5, 8), (6, 1), (9, 3), (9, 9)],
}
NORTH, SOUTH, EAST, WEST, SAMPLE, CHECK = range(6)


def rock_sample(size, count, rocks=None, half_distance=20):
    """Smith and Simmons (2004). The state is the position, and then 1 for each good rock."""
    rocks = np.array(ROCKS[size, count] if rocks is None else rocks)
    steps = np.array([(0, 1), (0, -1), (1, 0), (-1, 0)] + [(0, 0)] * (1 + count))
    cells = np.indices((size + 1, size)).transpose(1, 2, 0)
    accuracy = (1 + 2 ** (-np.linalg.norm(cells[:, :, None] - rocks, axis=3) / half_distance)) / 2

    def sampled(x, action):
        return (rocks == x[:2]).all(axis=1) & (action == SAMPLE)

    def move(x, action):
        position = np.clip(x[:2] + steps[action], 0, [size, size - 1])
        return np.concatenate([position, np.where(sampled(x, action), 0, x[2:])])

    def chance_of_good_reading(x, action, good):
        right = accuracy[int(x[0]), int(x[1]), max(action - CHECK, 0)]
        return np.where(action < CHECK, 0.0, right if good else 1 - right)

    def read(x, action, rng):
        return rng.random() < chance_of_good_reading(x, action, x[2 + max(action - CHECK, 0)])

    def log_likelihood(x, observation, action):
        chance = chance_of_good_reading(x, action, x[2 + max(action - CHECK, 0)])
        return np.log(chance if observation else 1 - chance)

    def reward(x, action, next_state):
        if action == SAMPLE:
            here = sampled(x, action)
            return 20 * (here @ x[2:]) - 10 if here.any() else -100
        if action < SAMPLE and (next_state[:2] == x[:2]).all():
            return -100
        return 10 if next_state[0] == size else 0

    def remember(x, memory, action, observation):
        """The probability that each rock is good, by Bayes' rule."""
        right = chance_of_good_reading(x, action, observation)
        rock = action - CHECK
        if rock >= 0:
            good, bad = memory[rock] * right, (1 - memory[rock]) * (1 - right)
            memory[rock] = good / (good + bad + 1e-300)
        return np.where(sampled(x, action), 0, memory)

    def preferred(x, memory):
        """Sample a good rock, once sure of it. Else check uncertain rocks and head for hopeful ones, or go east."""
        flags, here = np.zeros(CHECK + count, bool), sampled(x, SAMPLE)
        hopeful, (dx, dy) = memory > 0.35, (rocks - x[:2]).T
        if (here & (memory > 0.9)).any():
            flags[SAMPLE] = True
        elif (here & hopeful).any():
            flags[CHECK:] = here
        else:
            flags[:SAMPLE] = [(hopeful & ahead).any() for ahead in (dy > 0, dy < 0, dx > 0, dx < 0)]
            flags[EAST] |= not hopeful.any()
            flags[CHECK:] = hopeful & (memory < 0.65)
        return flags

    every = (np.arange(2**count)[:, None] >> np.arange(count)) & 1
    model = bk.Model(
        bk.Motion(move),
        bk.Sensor.from_log_likelihood(log_likelihood, sampler=read),
        actions=range(CHECK + count),
        reward=reward,
        terminal=lambda x: x[0] == size,
        discount=0.95,
        start=bk.Particles(np.hstack([np.tile([0, size // 2], (2**count, 1)), every])),
    )
    return model, {"preferred": preferred, "memory": lambda belief: belief.mean[2:], "remember": remember}


def light_dark(light=10, jump=10, limit=60):
    """Sunberg and Kochenderfer (2018). The state is the position, and whether the agent has stopped."""

    def move(x, action):
        return [np.clip(x[0] + action, -limit, limit), action == 0]

    def reward(x, action):
        return -1 if action else 100 if x[0] == 0 else -100

    def value(x):
        """With the position known: jumps to one side of home or the other, and then single steps."""
        jumps, rest = divmod(abs(x[0]), jump)
        weight = 0.95 ** (jumps + min(rest, 1 + jump - rest))
        return 100 * weight - (1 - weight) / 0.05

    model = bk.Model(
        bk.Motion(move),
        bk.Sensor([1, 0], noise_cov=lambda x: (abs(x[0] - light) + 0.0001) ** 2),
        actions=[-jump, -1, 0, 1, jump],
        reward=reward,
        terminal=lambda x: x[1],
        discount=0.95,
        start=bk.Particles([(position, 0) for position in range(-limit // 2, limit // 2 + 1)]),
    )
    return model, {"value": value}


def van_der_pol_tag(mu=2.0, reach=0.1, look_cost=5):
    """Sunberg and Kochenderfer (2018). The state is the agent's position and the target's; an action is look, angle."""

    def rate(p):
        return np.array([mu * (p[0] - p[0] ** 3 / 3 - p[1]), p[0] / mu])

    def drift(p):
        for _ in range(5):
            k1 = rate(p)
            k2 = rate(p + 0.05 * k1)
            k3 = rate(p + 0.05 * k2)
            p = p + 0.1 / 6 * (k1 + 2 * k2 + 2 * k3 + rate(p + 0.1 * k3))
        return p

    def walk(p, angle):
        """Stop just short of a barrier on a half-axis."""
        step, share = 0.5 * np.array([np.cos(angle), np.sin(angle)]), 1.0
        for axis in (0, 1):
            if p[axis] * (p[axis] + step[axis]) < 0:
                crossing = -p[axis] / step[axis]
                if 0.2 <= abs(p[1 - axis] + crossing * step[1 - axis]) <= 3.0:
                    share = min(share, crossing * (1 - 1e-9))
        return p + share * step

    def move(x, action):
        return np.concatenate([walk(x[:2], action[1]), drift(x[2:])])

    def in_beam(x):
        dx, dy = x[2:] - x[:2]
        return np.arange(8) == np.floor(np.arctan2(dy, dx) / (np.pi / 4)) % 8

    def beams(x):
        return np.where(in_beam(x), np.linalg.norm(x[2:] - x[:2]), 1.0)

    def tagged(x):
        return np.linalg.norm(x[2:] - x[:2]) < reach

    model = bk.Model(
        bk.Motion(move, noise_cov=[0, 0, 0.05**2, 0.05**2]),
        bk.Sensor(beams, noise_cov=lambda x, action: np.where(in_beam(x) & (action[0] > 0), 0.1**2, 5.0**2)),
        actions=lambda rng: (rng.integers(2), rng.uniform(0, 2 * np.pi)),
        reward=lambda x, action, next_state: (100 if tagged(next_state) else -1) - look_cost * action[0],
        terminal=tagged,
        discount=0.95,
        start=bk.Uniform([0, 0, -4, -4], [0, 0, 4, 4]),
    )
    return model, {}


def toward_target(x):
    """For Van der Pol tag, as in the published runs: walk to about where the target will be, without looking."""
    velocity = np.array([2 * (x[2] - x[2] ** 3 / 3 - x[3]), x[2] / 2])
    dx, dy = x[2:] + 0.5 * velocity.clip(-2, 2) - x[:2]
    return 0, np.arctan2(dy, dx) % (2 * np.pi)
