"""A state with a rotation, in pictures and through the command."""

import numpy as np
import pytest

import beliefkit as bk
from beliefkit.viz import shapes

POSE = """
states = ["height", "qx", "qy", "qz", "qw"]
[motion]
matrix = [[1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1]]
noise_cov = [1, 1e-3, 2e-3, 3e-3]
rotations = ["qx"]
[sensor]
sees = ["qx", "qy", "qz", "qw"]
columns = ["a", "b", "c", "d"]
noise_cov = 0.01
rotations = [0]
[start]
mean = [0, 1, 2, 3, 4]
cov = 0.02
"""
START = bk.Gaussian([0, 1, 2, 3, 4], 0.02, rotations=[1])
MODEL = bk.Model(
    bk.Motion(np.eye(5), [1, 1e-3, 2e-3, 3e-3], rotations=[1]),
    bk.Sensor(np.eye(5)[1:], 0.01, rotations=[0]),
    ["height", "qx", "qy", "qz", "qw"],
)


@pytest.fixture(scope="module")
def flight():
    truth, readings = MODEL.simulate(START, 40, rng=0)
    truth[::2, 1:] *= -1
    return bk.UnscentedKalmanFilter(MODEL).run(START, readings), truth, readings


def test_a_quaternions_band_is_the_spread_of_its_draws_and_the_truth_takes_its_sign(flight):
    run, truth, _ = flight
    draws = run.final.sample(100_000, rng=0)
    assert np.allclose([shapes.component_std(run, i)[-1] for i in range(5)], draws.std(axis=0), rtol=0.03)
    assert np.allclose(
        shapes.by_components(run.final).cov, np.cov(draws.T), rtol=0.03, atol=np.outer(*[0.1 * draws.std(axis=0)] * 2)
    )
    estimate, true = (line.get_ydata() for line in bk.plot_estimate(run, "qw", truth=truth).lines)
    assert np.abs(estimate - true).max() < 0.15


def test_every_picture_takes_a_rotation(flight):
    run, truth, _ = flight
    assert [ax.get_ylabel() for ax in bk.plot(run, truth=truth)] == [*MODEL.states, "NIS"]
    assert bk.plot_track(run, ["qz", "qw"], truth=truth).get_ylabel() == "qw"
    for belief in (run.final, bk.Mixture([run.final, START])):
        assert bk.plot_belief(belief, [3, 4], truth=truth[-2]).dataLim.height < 0.8
        assert bk.plot_belief(belief, 4).get_xlabel() == "x4" and "x4" in belief._repr_html_()
    assert "img" in bk.animate(run, [3, 4], truth=truth, frames=2).to_jshtml()


def test_the_command_writes_four_numbers_and_three_spreads_and_resumes(command, flight):
    run, _, readings = flight
    log = dict(zip("abcd", readings.T, strict=True))
    halves = {f"{i}.csv": {name: column[20 * i : 20 * i + 20] for name, column in log.items()} for i in (0, 1)}
    files = {"pose.toml": POSE, "log.csv": log, **halves}
    table = command("track", "pose.toml", "log.csv", "--covariance", "--report", "report.html", files=files).table
    assert np.allclose(table[list(MODEL.states)], run.mean, atol=1e-5)
    spreads = ["height_std", "qx_angle_std", "qy_angle_std", "qz_angle_std"]
    assert np.allclose(table[spreads], run.std, 1e-4) and np.allclose(run.to_frame()[spreads], run.std)
    assert np.allclose(table["cov_qx_angle_qz_angle"], run.cov[:, 1, 3], 1e-4, 1e-9)
    assert command("track", "pose.toml", "0.csv", "--save", "half.bk").status == 0
    assert np.allclose(
        command("track", "pose.toml", "1.csv", "--resume", "half.bk").table.qw, run.mean[20:, 4], 0, 1e-5
    )
