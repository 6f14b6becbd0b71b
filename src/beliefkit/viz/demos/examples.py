"""The worked examples' models and data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.uniform import Uniform
from beliefkit.filters.discrete.filter import DiscreteFilter
from beliefkit.filters.extended import KalmanFilter
from beliefkit.filters.particle.filter import ParticleFilter
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.sensor import Sensor
from beliefkit.viz.scenario import Scenario

TUNNELS = (3, 4, 5, 9, 11)
_MU = 398600.4418  # km³/s².
_GPS_COLUMNS = {None: ["east", "north"]}
_NEXT = "Press Next again and again: the filter predicts from the model, and then corrects by a reading."


def tram(seed: int = 0) -> Scenario:
    stops = range(1, 13)
    drive = sum(chance * np.roll(np.eye(12), moved, axis=1) for moved, chance in enumerate([0.1, 0.8, 0.1]))
    window = [[0.9, 0.1] if stop in TUNNELS else [0.2, 0.8] for stop in stops]
    model = DiscreteModel(drive, window, states=stops, observations=["dark", "light"])
    truth = [5, 6, 7, 8, 9, 10, 11, 12, 1, 2, 3, 4, 5, 6]
    seen = ["dark" if stop in TUNNELS else "light" for stop in truth]
    title = "A tram on a loop of twelve stops, five of them in tunnels"
    story = (
        "You are on a tram and do not know the stop. At each step it moves one stop on, though one time in ten it "
        "stays and one in ten it skips a stop. The window looks dark nine times in ten in a tunnel, and two in ten "
        f"elsewhere. {_NEXT}"
    )
    words: dict[str, Any] = {"story": story, "names": ["stop"], "landmarks": {"tunnel": TUNNELS}}
    return Scenario(title, DiscreteFilter(model), model.start, {"observations": seen}, False, truth, **words)


def light(seed: int = 0) -> Scenario:
    model = DiscreteModel(
        {"wait": [[0.9, 0.1], [0.2, 0.8]], "toggle": [[0.2, 0.8], [0.7, 0.3]]},
        {"wait": [[0.7, 0.3], [0.3, 0.7]], "toggle": [[0.6, 0.4], [0.4, 0.6]]},
        states=["off", "on"],
        observations=["dark", "bright"],
        reward={"wait": [0, 1], "toggle": [0.5, 0.5]},
    )
    keywords = {"observations": ["bright", "bright", "dark"], "action": ["toggle", "wait", "toggle"]}
    title = "A light with an unreliable switch, and a poor sensor"
    story = (
        "A light is on or off. Toggling its switch mostly changes it, and waiting mostly does not. The sensor tells "
        f"dark from bright only seven times in ten, and six just after a toggle. {_NEXT}"
    )
    return Scenario(title, DiscreteFilter(model), model.start, keywords, story=story)


def orbit_risk(seed: int = 0) -> Scenario:
    signs = ["quiet", "possible conjunction", "manoeuvre sign"]
    model = DiscreteModel(
        [[0.85, 0.13, 0.02, 0], [0.1, 0.7, 0.18, 0.02], [0.05, 0.15, 0.65, 0.15], [0.2, 0.3, 0.3, 0.2]],
        [[0.9, 0.09, 0.01], [0.5, 0.45, 0.05], [0.1, 0.7, 0.2], [0.05, 0.25, 0.7]],
        states=["safe", "approaching", "conjunction", "manoeuvre"],
        observations=signs,
    )
    keywords = {"observations": [signs[i] for i in (0, 0, 1, 1, 2, 1, 2)]}
    title = "A satellite's risk, from daily screening reports"
    story = (
        "A satellite is at one of four levels of risk. From day to day it mostly stays there or goes up by one. "
        f"Each day's report hints at the level, but any report can come from any level. {_NEXT}"
    )
    return Scenario(title, DiscreteFilter(model), model.start, keywords, story=story)


def kayak(seed: int = 0) -> Scenario:
    model = Model(Motion(1, noise_cov=1, control=1), Sensor(1, noise_cov=4), states=["position (m)"])
    rng, start, strokes = np.random.default_rng(seed), Gaussian([0], 9), np.full((25, 1), 2.0)
    tracker = KalmanFilter(model)
    first = tracker.update(start, 3.5, action=2).sample(rng=rng)  # The first reading is the textbook's.
    truth, seen = model.simulate(Gaussian(first, 0), 24, strokes[1:], rng)
    keywords = {"observations": np.append(3.5, seen), "action": strokes}
    title = "A kayak that paddles 2 m a step, with GPS"
    story = (
        "A kayak starts at 0 m, give or take 3. Each stroke moves it 2 m, give or take 1: that is the process noise. "
        f"Then GPS reads its position, give or take 2 m: that is the sensor noise. {_NEXT}"
    )
    return Scenario(title, tracker, start, keywords, truth=np.vstack([first, truth]), story=story)


def buoy(seed: int = 0) -> Scenario:
    sensor = Sensor(np.eye(2, 4), noise_cov=4)
    model = Model(Motion.constant_velocity(2, 0.003), sensor, ["east (m)", "north (m)", "east (m/s)", "north (m/s)"])
    dt = np.ones(60)
    truth, seen = model.simulate(Gaussian([0, 0, 1.0, 0.3], 0), len(dt), rng=seed, dt=dt)
    start, keywords = Gaussian(np.zeros(4), [25, 25, 1, 1]), {"observations": seen, "dt": dt}
    title = "A drifting buoy, seen by GPS once a second"
    story = (
        "A buoy drifts at a velocity that changes slowly. GPS reads its position, give or take 2 m. Nothing reads the "
        f"velocity: the filter learns it from how the position changes, and predicts with it. {_NEXT}"
    )
    return Scenario(title, KalmanFilter(model), start, keywords, truth=truth, story=story, columns=_GPS_COLUMNS)


def _distance(x: np.ndarray) -> float:
    return np.hypot(x[0], x[1])


def rover(seed: int = 0) -> Scenario:
    motion = Motion(np.eye(2), noise_cov=0.01, control=np.eye(2))
    model = Model(motion, Sensor(_distance, noise_cov=0.25), states=["east (m)", "north (m)"])
    moves = np.array([[0, 0]] + 6 * [[1, 0]] + 6 * [[0, 1]], float)
    truth = moves.cumsum(axis=0) + [-4, 3]
    tracker = ParticleFilter(model, particles=5000, rng=seed, keep_clouds=True)
    keywords = {"observations": np.hypot(*truth.T), "action": moves}
    start = Uniform([-10, -10], [10, 10])
    story = (
        "A rover is somewhere in a square field. It knows each move that it makes, give or take 0.1 m, and reads its "
        "distance from a beacon, give or take 0.5 m. One distance leaves a ring, driving straight leaves two mirror "
        f"images, and a turn leaves one place. {_NEXT}"
    )
    words: dict[str, Any] = {"story": story, "landmarks": {"beacon": [(0, 0)]}, "columns": {None: ["range (m)"]}}
    return Scenario("A rover that knows only its range to one beacon", tracker, start, keywords, False, truth, **words)


def _circle(x: np.ndarray) -> np.ndarray:
    return np.array([x[0] + 3600 * np.sqrt(_MU / x[1] ** 3), x[1]])


def satellite(seed: int = 0) -> Scenario:
    motion = Motion(_circle, noise_cov=[1e-4**2, 0.01**2], angles=[0])
    model = Model(motion, Sensor([1, 0], np.radians(0.01) ** 2, angles=[0]), states=["angle (rad)", "radius (km)"])
    start, hours = Gaussian([0.5, 6778], [np.radians(3) ** 2, 25]), np.arange(1, 29)
    rng = np.random.default_rng(seed)
    truth, seen = model.simulate(start, len(hours), rng=rng)
    keywords = {"observations": np.where(hours % 3 == 1, np.ravel(seen), np.nan)}
    tracker = ParticleFilter(model, particles=300, rng=rng)
    title = "A satellite whose angle is seen every third hour"
    story = (
        "A satellite goes about two thirds of the way round its orbit in each hour's step, and faster the lower it "
        "is. A telescope reads its angle very precisely, every third hour. Nothing reads the radius: the filter "
        f"learns it from how far the satellite has gone. Angles run from −π to π. {_NEXT}"
    )
    return Scenario(title, tracker, start, keywords, True, truth, hours, story=story)


EXAMPLES: dict[str, Callable[[int], Scenario]] = {
    example.__name__.replace("_", "-"): example for example in (buoy, tram, light, orbit_risk, kayak, rover, satellite)
}
