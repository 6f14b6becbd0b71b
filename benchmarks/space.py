"""Orbit filters against brahe, collision probability against NumPy, and the telescope schedulers against each other.

The real messages and the geostationary catalogue are read from BELIEFKIT_DATA, and left out where it is missing.
"""

import argparse
import csv
import json
import os
import time
from pathlib import Path

os.environ.setdefault("BELIEFKIT_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("RAYON_NUM_THREADS", "1")

import numpy as np
from scipy.special import erfc

import beliefkit as bk
from beliefkit import space
from beliefkit.space.scheduling import FIVE_OBJECTS

DATA = Path(os.environ.get("BELIEFKIT_DATA", Path(__file__).parents[2] / "shared")) / "data" / "space"


def best(work, repeats):
    """The least of several timings, in seconds."""
    timings = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        timings.append(time.perf_counter() - start)
    return min(timings)


def table(header, rows):
    print(*("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]), "", sep="\n")


def orbit_filters(repeats):
    """1,000 position fixes, 10 s apart, of a low orbit under J2. Both keep every step's belief."""
    import brahe as bh

    bh.set_global_eop_provider(bh.StaticEOPProvider.from_zero())
    start, cov, q = np.array([6878e3, 0, 0, 0, 4700.0, 5990.0]), np.diag([1e4] * 3 + [1.0] * 3), 1e-6
    t, epoch = 10.0 * np.arange(1, 1001), bh.Epoch(2000, 1, 1, 0, 0, 0.0)  # Here the pole of date is the z axis.
    motion = space.orbit_motion("2000-01-01", 1, "cartesian", q, forces=("j2",))
    model = bk.Model(motion, bk.Sensor(np.eye(3, 6), noise_cov=100.0))
    fixes = model.simulate(bk.Gaussian(start, cov), len(t), rng=0, dt=10.0, t=t).observations
    records = [bh.Observation(epoch + seconds, fix.copy()) for seconds, fix in zip(t, fixes, strict=True)]
    gravity = bh.GravityConfiguration.earth_zonal(bh.ZonalHarmonicsDegree.J2)
    forces = bh.ForceModelConfig(gravity, frame_transform=bh.FrameTransformationModel.EARTH_ROTATION_ONLY)
    steps = bh.NumericalPropagationConfig(
        bh.IntegrationMethod.RK4, bh.IntegratorConfig.fixed_step(10.0), bh.VariationalConfig()
    )
    noise = bh.ProcessNoiseConfig(q * np.kron([[1000 / 3, 50], [50, 10]], np.eye(3)))
    rows = []
    for name, settings in (("ExtendedKalmanFilter", bh.EKFConfig), ("UnscentedKalmanFilter", bh.UKFConfig)):

        def peer(name=name, settings=settings):
            sensors = [bh.InertialPositionMeasurementModel(10.0)]
            other = getattr(bh, name)(epoch, start, cov, steps, forces, sensors, settings(process_noise=noise))
            other.process_observations(records)
            return other

        def ours(tracker=getattr(bk, name)(model)):  # noqa: B008
            return tracker.run(bk.Gaussian(start, cov), fixes, dt=10.0, t=t).final

        np.testing.assert_allclose((peer().current_state() - ours().mean) / ours().std, 0, atol=0.1)
        np.testing.assert_allclose(np.sqrt(np.diag(peer().current_covariance())), ours().std, rtol=0.01)
        rows.append((f"{name}, a measurement", "brahe", best(peer, repeats) / 1000, best(ours, repeats) / 1000))
    return rows


def chebyshev(miss, cov, radius):
    """The disc integral by 64-node Gauss-Chebyshev quadrature, using the symmetry of its nodes."""
    a, b, c = cov[:, 0, 0], cov[:, 0, 1], cov[:, 1, 1]
    turn, gap = np.arctan2(2 * b, a - c) / 2, np.hypot((a - c) / 2, b)
    wide, narrow = (np.sqrt(2 * ((a + c) / 2 + sign * gap))[:, None] for sign in (1, -1))
    y = np.abs(miss[:, 0] * np.cos(turn) + miss[:, 1] * np.sin(turn))[:, None]
    x = (miss[:, 1] * np.cos(turn) - miss[:, 0] * np.sin(turn))[:, None]
    angles = np.arange(1, 33) * np.pi / 65
    along, half = radius[:, None] * np.cos(angles), radius[:, None] * np.sin(angles)
    density = np.exp(-(((along - x) / narrow) ** 2)) + np.exp(-(((along + x) / narrow) ** 2))
    strips = erfc((y - half) / wide) - erfc((y + half) / wide)
    return np.sum(density * strips * half, axis=1) * np.sqrt(np.pi) / (130 * narrow[:, 0])


def discs(repeats):
    rng, count = np.random.default_rng(0), 5000
    root = np.linalg.qr(rng.normal(size=(count, 2, 2))).Q * 10 ** rng.uniform([0.5, 1.5], [2.5, 4], (count, 2))[:, None]
    cases = (root @ rng.normal(0, 1.5, (count, 2, 1)))[..., 0], root @ root.mT, rng.uniform(2, 20, count)
    np.testing.assert_allclose(space.plane_probability(*cases), chebyshev(*cases), rtol=1e-6)
    times = (best(lambda work=work: work(*cases), repeats) / count for work in (chebyshev, space.plane_probability))
    return [("2-D collision probability, a case of 5,000", "Gauss-Chebyshev in NumPy", *times)]


def messages(repeats):
    folder, times, ratios = DATA / "conjunctions", [], []
    for row in csv.DictReader((folder / "expected.csv").read_text().splitlines()):
        if row["file"].startswith("cara_real"):
            found = space.read_cdm(folder / row["file"])
            value = space.collision_probability(found).value
            ratios.append(value / np.clip(value, float(row["pc_monte_carlo_lo"]), float(row["pc_monte_carlo_hi"])))
            times.append(1000 * best(lambda found=found: space.collision_probability(found), repeats))
    worst = f"{np.abs(np.subtract(ratios, 1)).max():.1%}"
    table(
        ["Default collision probability", "Median", "Slowest", "Furthest outside NASA's interval"],
        [[f"{len(times)} real messages", f"{np.median(times):.1f} ms", f"{max(times):.1f} ms", worst]],
    )
    rows = []
    for case in json.loads((folder / "alfano_2009.json").read_text()):
        objects, half = (case["tca"]["primary"], case["tca"]["secondary"]), case["half_window_s"]
        covs = np.array([part["covariance"] for part in objects])
        states = [part["position_m"] + part["velocity_mps"] for part in objects]
        found = space.Conjunction(states, (covs + covs.mT) / 2, case["hbr_m"])
        result = space.collision_probability(found, window=(-half, half))
        values = case["pc_monte_carlo"], result.value, result.error, result.value_2d or np.nan
        rows.append([str(case["case"]), result.method, *(f"{value:.3g}" for value in values)])
    table(["Alfano's case", "Method", "Published", "Ours", "Error", "2-D"], rows)


class Agent:
    """A trained network as a scheduler."""

    def __init__(self, network, episodes):
        self.network, self.memory, self.seen = network, None, np.zeros((episodes, 7), np.float32)

    def priorities(self):
        actions, self.memory = self.network.act(self.seen, self.memory)
        return np.eye(len(FIVE_OBJECTS))[actions]

    def observe(self, residuals):
        from beliefkit.space.telescope import observation_of

        self.seen = observation_of(residuals)


def schedulers(quick, seed=0):
    from beliefkit.neural import train
    from beliefkit.space.telescope import TelescopeVectorEnv

    (episodes, updates), start = (300, 200) if quick else (4000, 8000), time.perf_counter()
    network = train(
        TelescopeVectorEnv(shaped=True), discount=0.85, hidden=64, exploration=0.03, updates=updates, rng=seed
    )
    entrants = {
        f"DRQN, {updates:,} updates in {time.perf_counter() - start:.0f} s": Agent(network, episodes),
        "Belief-based": space.BeliefScheduler(episodes=episodes),
        "Round-robin": space.RoundRobin(episodes=episodes),
    }
    errors = {name: space.score_scheduler(each, space.Sky(episodes=episodes, rng=1)) for name, each in entrants.items()}
    report(f"Five objects, {episodes:,} episodes", errors)


def belt(quick):
    sets, episodes = space.read_elements(DATA / "catalogue/geo.json"), 4 if quick else 40
    times = np.datetime64("2026-04-27T00") + np.arange(72)
    visible = space.Station("", 32.9, -105.5, 2225).visible(space.catalogue_states(sets, times), times)
    noise, ever = np.resize(FIVE_OBJECTS, len(sets)), visible.any(axis=1)
    errors = {}
    for name, kind in (("Belief-based", space.BeliefScheduler), ("Round-robin", space.RoundRobin)):
        sky = space.Sky(noise, episodes, rng=1)
        errors[name] = space.score_scheduler(kind(noise, episodes), sky, looks=20, visible=visible)[:, ever]
    report(f"{ever.sum()} visible of {len(sets)} geostationary objects, {episodes} episodes", errors)


def report(title, errors):
    turns = errors["Round-robin"].mean()
    rows = [[name, f"{error.mean():.2f}", f"{error.mean() / turns:.3f}"] for name, error in errors.items()]
    table([title, "Error, arcsec", "Against round-robin"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="few repeats, and a network too briefly trained to be good"
    )
    quick = parser.parse_args().quick
    repeats = 2 if quick else 15
    rows = [
        [name, peer, f"{theirs * 1e6:.2f} µs", f"{ours * 1e6:.2f} µs", f"{theirs / ours:.1f}×"]
        for name, peer, theirs, ours in orbit_filters(repeats) + discs(repeats)
    ]
    table(["Workload", "Peer", "Peer's time", "beliefkit", "Speed-up"], rows)
    if DATA.is_dir():
        messages(1 if quick else 5)
        belt(quick)
    schedulers(quick)


if __name__ == "__main__":
    main()
