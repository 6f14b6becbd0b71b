"""Localise a real robot on a map from its laser scans, with a likelihood field and by casting rays.

Usage: python examples/laser.py FILE [PICTURE], where FILE is the Intel Research Lab log (Dirk Hähnel) as an `.npz`
of `odometry`, corrected `poses` and `ranges`. The even scans make the map, and the filter sees only the odd ones.
"""

import sys

import numpy as np
from scipy import ndimage

import beliefkit as bk

CELL, NO_RETURN, MARGIN = 0.05, 30.0, 35.0  # In metres. Every beam of a particle near the building ends on the map.
ANGLES = np.radians(np.arange(-90, 90))


class Map:
    def __init__(self, poses, ranges):
        angles, seen = poses[:, 2:] + ANGLES, ranges < NO_RETURN
        ends = (poses[:, None, :2] + ranges[..., None] * np.stack([np.cos(angles), np.sin(angles)], -1))[seen]
        self.corner = ends.min(axis=0) - MARGIN
        cells = ((ends - self.corner) / CELL).astype(int)
        self.occupied = np.zeros(cells.max(axis=0) + int(MARGIN / CELL), bool)
        self.occupied[cells[:, 0], cells[:, 1]] = True
        self.distance = CELL * ndimage.distance_transform_edt(~self.occupied)

    def cell(self, x, y):
        return ((x - self.corner[0]) / CELL).astype(int), ((y - self.corner[1]) / CELL).astype(int)


def drive(x, u, rng):
    """`u` is the odometer's move in the robot's own frame."""
    length = np.hypot(u[0], u[1])
    ahead, left, turn = rng.normal(u, [0.05 + 0.1 * length] * 2 + [0.05 + 0.05 * length + 0.1 * abs(u[2])])
    c, s = np.cos(x[2]), np.sin(x[2])
    return x + np.array([c * ahead - s * left, s * ahead + c * left, turn])


def likelihood_field(world, angles):
    """Each beam scores by the distance from its end to the nearest wall."""

    def score(x, observation):
        seen = observation < NO_RETURN
        reach, bearing = observation[seen], x[2] + angles[seen]
        gap = world.distance[world.cell(x[0] + reach * np.cos(bearing), x[1] + reach * np.sin(bearing))]
        return np.log(0.9 * np.exp(-(gap**2) / (2 * 0.2**2)) + 0.1).sum()

    return score


def ray_casting(world, angles):
    """Each beam scores by the range at which it should have met a wall."""

    def cast(x, y, bearing):
        c, s, reach = np.cos(bearing), np.sin(bearing), 0.0
        while reach < NO_RETURN:
            gap = world.distance[world.cell(x + reach * c, y + reach * s)]
            if gap < CELL:
                break
            reach += max(gap - CELL, CELL / 2)
        return reach

    def score(x, observation):
        misses = observation - np.array([cast(x[0], x[1], x[2] + angle) for angle in angles])
        return np.log(0.9 * np.exp(-(misses**2) / (2 * 0.2**2)) + 0.1)[observation < NO_RETURN].sum()

    return score


def read_log(path, beams):
    """The map, the beams' angles, the start belief, and for the odd scans the ranges, the moves and the true poses."""
    log, used = np.load(path), slice(None, None, len(ANGLES) // beams)
    odometry, poses, ranges = log["odometry"], log["poses"], log["ranges"].astype(float)
    (dx, dy, turn), heading = np.diff(odometry, axis=0).T, odometry[:-1, 2]
    c, s = np.cos(heading), np.sin(heading)
    moves = np.column_stack([c * dx + s * dy, c * dy - s * dx, (turn + np.pi) % (2 * np.pi) - np.pi])
    scans = ranges[1:, used].copy()
    scans[1::2] = np.nan
    return Map(poses[::2], ranges[::2]), ANGLES[used], bk.Gaussian(poses[0], 0.1**2), scans, moves, poses[1:]


def laser_model(score):
    return bk.Model(bk.Motion.from_sampler(drive, angles=[2]), bk.Sensor.from_log_likelihood(score))


def position_error(run, poses):
    """The root mean square at the odd scans."""
    return np.sqrt(np.mean(np.sum((run.mean - poses)[::2, :2] ** 2, axis=1)))


def draw(world, run, poses, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 6), layout="constrained")
    axes, walls = figure.subplots(), world.corner + CELL * np.argwhere(world.occupied)
    axes.plot(*walls.T, ",", color="0.25")
    axes.plot(*poses[:, :2].T, color="0.75", linewidth=3, label="reference")
    axes.plot(*run.mean[:, :2].T, color="C0", linewidth=0.9, label="particle filter")
    axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)", title="A robot tracked by 30 laser beams")
    axes.legend(loc="upper left")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    world, angles, start, scans, moves, poses = read_log(sys.argv[1], beams=30)
    for sensor in (ray_casting, likelihood_field):
        tracker = bk.ParticleFilter(laser_model(sensor(world, angles)), particles=2000, rng=0)
        run = tracker.run(start, scans, action=moves)
        print(f"{sensor.__name__}: position error {position_error(run, poses):.3f} m; compiled: {tracker.compiled}")
    if len(sys.argv) > 2:
        draw(world, run, poses, sys.argv[2])
