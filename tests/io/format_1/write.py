"""Wrote the other files in this folder, with beliefkit 0.1.0. They stand for users' files, so never write them again.

The tests take the filters and the commands from here, and go on from the files as this script did.
"""

import json
from pathlib import Path

import numpy as np

import beliefkit as bk
from beliefkit.cli import main

MODEL = bk.Model(
    bk.Motion([[1, 1], [0, 1]], noise_cov=0.01),
    bk.Sensor([[1, 0]], noise_cov=1, gate=0.999),
    states=["x", "v"],
)
LIGHT = bk.DiscreteModel([[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.4, 0.6]], states=["off", "on"])
START = bk.Gaussian([0, 0], [1, 0.1])
JUMP = [0.1, -0.4, None, 0.3, 0.2, -0.1, 30.0, 30.2, 29.9, 30.1, 30.3, 29.8, 30.0, 30.4, 29.7, 30.1]
FLICKER = [0, 1, 1, None, 0, 1, 0, 0, 1, 1, 1, 0]
CUT = 8  # Two readings into the run of rejections.
# A filter from its generator, the start belief, and the readings.
FILTERS = {
    "kalman": (lambda rng: bk.KalmanFilter(MODEL), START, JUMP),
    "modes": (lambda rng: bk.InteractingFilter([bk.KalmanFilter(MODEL)] * 2, [[0.9, 0.1], [0.3, 0.7]]), START, JUMP),
    "particles": (lambda rng: bk.ParticleFilter(MODEL, 100, rng), bk.Uniform([-2, -0.5], [2, 0.5]), JUMP),
    "discrete": (lambda rng: bk.DiscreteFilter(LIGHT), LIGHT.start, FLICKER),
    "discrete particles": (lambda rng: bk.ParticleFilter(LIGHT, 100, rng), LIGHT.start, FLICKER),
}
# The model, the log's name and the options of `track`.
COMMANDS = {
    "kalman": ("buoy.toml", "buoy", []),
    "particles": ("buoy.toml", "buoy", ["--particles", "100"]),
    "tracks": ("buoy.toml", "buoy", ["--track", "id"]),
    "particle_tracks": ("buoy.toml", "buoy", ["--track", "id", "--particles", "50"]),
    "discrete": ("tiger.pomdp", "tiger", []),
    "gps": ("gps", "gps", []),
    "fitted_toml": ("fitted.toml", "buoy", []),
    "fitted_python": ("fitted.py", "buoy", []),
}
STATION = ["--station", "32.9,-105.5,2225"]
HEARD = [0, 0, 1, 0, 0, 1]

BUOY = """[motion]
kind = "constant_velocity"
dimensions = 1
noise_density = 0.01

[sensor]
sees = ["x"]
noise_cov = 1
gate = 0.999
columns = "east"

[start]
mean = 0
cov = [4, 0.1]
"""
WALK = """# fmt: off
import beliefkit as bk

parameters = {"drift": 1.0, "noise": 1.0}
columns = {"observation": "east"}


def build(drift, noise):
    return bk.Model(bk.Motion(1, noise_cov=drift), bk.Sensor(1, noise_cov=noise)), bk.Gaussian([0], 4)
"""


def command(*arguments):
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as ending:
        assert ending.code == 0, arguments


def values(subject):
    """What a belief or a run shows, as plain arrays."""
    names = ("mean", "cov", "probs", "states", "weights", "low", "high")
    found = {name: getattr(subject, name, None) for name in names}
    step = subject.steps if isinstance(subject, bk.Run) else getattr(subject, "step", None)
    found |= {f"step.{name}": value for name, value in (step or {}).items()}
    return {name: np.array(value) for name, value in found.items() if np.asarray(value).dtype.kind in "biuf"}


def write_beliefs():
    saved = {}
    for name, (make, start, readings) in FILTERS.items():
        rng = np.random.default_rng(0)
        tracker = make(rng)
        run = tracker.run(start, readings[:CUT])
        bk.save("beliefs.bk", rng)
        saved[name] = {"start": start, "run": run, "final": run.final, "rng": bk.load("beliefs.bk")}
        saved[name]["values"] = {key: values(saved[name][key]) for key in ("start", "run", "final")}
        saved[name]["rest"] = values(tracker.run(run.final, readings[CUT:]))
    many = bk.KalmanFilter(MODEL).run_many(START, [JUMP[:CUT], JUMP[:3]])
    rest = bk.KalmanFilter(MODEL).run_many(many.final, [JUMP[CUT:], JUMP[3:]])
    saved["tracks"] = {"run": many, "values": values(many), "rest": values(rest)}
    bk.save("beliefs.bk", saved)


def write_log(name, header, rows, cut):
    for part, own in enumerate((rows[:cut], rows[cut:]), 1):
        Path(f"{name}_{part}.csv").write_text("\n".join([header, *own, ""]))


def write_models():
    even = np.full((2, 2), 0.5)
    tiger = bk.DiscreteModel(
        {"listen": np.eye(2), "left": even, "right": even},
        {"listen": [[0.85, 0.15], [0.15, 0.85]], "left": even, "right": even},
        reward={"listen": -1, "left": [-100, 10], "right": [10, -100]},
        discount=0.95,
    )
    bk.write_pomdp(tiger, "tiger.pomdp")
    for name in ("tiger.alpha", "tiger.policy"):
        command("solve", "tiger.pomdp", "-o", name, "--episodes", 0)
    rng = np.random.default_rng(0)
    east = np.cumsum(rng.normal(0, 0.4, 52)) + rng.normal(0, 1, 52)
    east[38:42] += 40  # Outliers on both sides of the cut.
    write_log("buoy", "time,id,east", [f"{t},{'ab'[t % 2]},{z:.2f}" for t, z in enumerate(east)], 40)
    write_log("tiger", "action,observation", [f"listen,{heard}" for heard in HEARD], 3)
    fixes = [45, 14] + np.arange(52)[:, None] * 1e-4 + rng.normal(0, 3e-5, (52, 2))
    write_log(
        "gps", "time,lat,lon", [f"2024-05-01T10:00:{t:02}Z,{a:.6f},{b:.6f}" for t, (a, b) in enumerate(fixes)], 44
    )
    Path("buoy.toml").write_text(BUOY)
    Path("fitted.py").write_text(WALK)
    Path("calm.csv").write_text("\n".join(Path("buoy_1.csv").read_text().splitlines()[:-2]))
    command("fit", "buoy.toml", "calm.csv", "-o", "fitted.toml")
    command("fit", "fitted.py", "calm.csv", "-o", "fitted.py")
    Path("calm.csv").unlink()
    for name, (model, log, options) in COMMANDS.items():
        command("track", model, f"{log}_1.csv", *options, "--save", f"{name}.bk", "-o", f"{name}.csv")
        command("track", model, f"{log}_2.csv", *options, "--resume", f"{name}.bk", "-o", f"{name}.csv")


def memories(agent):
    """The agent's action and its memory after each of `HEARD`."""
    memory, found = None, []
    for heard in HEARD:
        action, memory = agent.act(heard, memory)
        found.append([int(action), *memory.state.flatten().tolist()])
    return found


def write_agents():
    from beliefkit.neural import Trainer

    tiger = bk.read_pomdp("tiger.pomdp")
    trainer = Trainer(tiger, rng=0, updates=16, hidden=4, environments=2, batch=2, sequence=4)
    trainer.advance(12).save("agent.npz")
    trainer.save("checkpoint.npz")
    found = {"agent": memories(trainer.agent), "resumed": memories(Trainer.load("checkpoint.npz", tiger).advance())}
    Path("agents.json").write_text(json.dumps(found))


def write_orbits():
    """A geostationary satellite seen in right ascension and declination, with an arcsecond of noise."""
    from beliefkit import space

    epoch, rng = np.datetime64("2024-03-21T07:00:00", "us"), np.random.default_rng(0)
    state = [-42164170.0, 0, 0, 0, -3074.66, 0]
    seen = bk.Sensor(np.eye(6), noise_cov=1)
    tracker = bk.ExtendedKalmanFilter(bk.Model(space.orbit_motion(epoch, elements="cartesian"), seen))
    seconds = 300.0 * np.arange(1, 13)
    path = tracker.forecast(bk.Gaussian(state, 1), 12, dt=300.0, t=seconds).mean
    rows = []
    for second, place in zip(seconds, path, strict=True):
        time = epoch + np.timedelta64(int(second), "s")
        x, y, z = place[:3] - space.Station("", 32.9, -105.5, 2225).site(time)[:3]
        angles = np.degrees([np.arctan2(y, x) % (2 * np.pi), np.arctan2(z, np.hypot(x, y))])
        rows.append("{},{:.6f},{:.6f}".format(time, *angles + rng.normal(0, 1 / 3600, 2)))
    write_log("sky", "time,ra,dec", rows, 8)
    prior = ["--state", ",".join(map(str, state)), "--epoch", epoch]
    command("orbit", "sky_1.csv", *STATION, *prior, "-o", "orbit.json")
    command("orbit", "sky_2.csv", *STATION, "--prior", "orbit.json", "-o", "orbit_2.json")


if __name__ == "__main__":
    write_beliefs()
    write_models()
    write_agents()
    write_orbits()
