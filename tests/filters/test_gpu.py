"""The particle filter on a GPU against the same filter on the processor. The draws are the same on both.

Each test also runs with a stand-in for CuPy, which runs the same CUDA C on the host.
"""

import importlib.util
import sys

import numpy as np
import pytest

import beliefkit as bk
from beliefkit.filters.particle import gpu

HAS_CUPY = importlib.util.find_spec("cupy") is not None
TERRAIN = np.random.default_rng(0).normal(size=(40, 40)).cumsum(0).cumsum(1) / 20


def drive(x, u, dt):
    return x + dt * np.array([u * np.cos(x[2]), u * np.sin(x[2]), 0.3 if x[0] > 0 else 0.1])


def sight(x, landmark):
    dx, dy = landmark - x[:2]
    return np.array([np.hypot(dx, dy), np.arctan2(dy, dx) - x[2], TERRAIN[int(x[0]) % 40, int(x[1]) % 40]])


@pytest.fixture(params=["card", "host"])
def cupy(request, monkeypatch):
    """The real CuPy, or the stand-in."""
    if request.param == "host":
        monkeypatch.setitem(sys.modules, "cupy", request.getfixturevalue("host_cupy"))
        monkeypatch.setattr(gpu, "_MOST_GROUPS", 3)  # So that a thread takes several particles, as in a large cloud.
    elif not HAS_CUPY:
        pytest.skip("needs an NVIDIA GPU and CuPy")
    yield
    gpu._compiled.cache_clear()


@pytest.mark.parametrize("verb", ["run", "smooth"])
@pytest.mark.parametrize(
    ("variance", "options"),
    [
        (1, {}),
        (1e-6, {}),
        (1, {"resampling": "residual", "roughening": 0.1}),
        (1, {"inject": bk.Gaussian([0, 0, 3], 1), "inject_share": 0.01}),
    ],
)
def test_the_card_gives_the_processors_results(verb, variance, options, cupy):
    model = bk.Model(bk.Motion(drive, lambda dt: dt / 50, angles=[2]), bk.Sensor(sight, [variance, 0.1, 1], angles=[1]))
    start, inputs = bk.Gaussian([0, 0, 3], 0.1), {"action": 1, "dt": 0.5, "landmark": [[9.0, 4]] * 8}
    z = model.simulate(start, 8, rng=0, **inputs).observations
    z[2], z[4, 1] = np.nan, np.nan
    host, card = (
        getattr(bk.ParticleFilter(model, 20_001, 0, device=d, **options), verb)(start, z, **inputs)
        for d in ("cpu", "cuda")
    )
    tolerance = 1e-8 if variance == 1 else 0.05  # A rescue's choices magnify rounding.
    np.testing.assert_allclose(card.mean, host.mean, atol=tolerance)
    np.testing.assert_allclose(card.cov, host.cov, atol=tolerance)
    np.testing.assert_allclose(card.steps.log_likelihood, host.steps.log_likelihood, atol=4 * tolerance)
    np.testing.assert_allclose(card.final.weights @ card.final.states[:, :2], card.final.mean[:2])
    assert card.steps.resampled.any()


def on_both(model, call, particles=5001, **options):
    return (call(bk.ParticleFilter(model, particles, 0, device=device, **options)) for device in ("cpu", "cuda"))


PLANE = bk.Motion(np.array([[1, 0.5], [0, 0.9]]), [0.1, 0.2])
START = bk.Gaussian([0, 1], 1)
READINGS = np.array([0.4, 1.3, np.nan, 2.9, 3.1, 40, 4.4, 4.1, 5.5])
SOUND = np.delete(READINGS, 5)


@pytest.mark.filterwarnings("ignore::beliefkit.LostTrackWarning")
@pytest.mark.parametrize(
    ("sensor", "readings", "options"),
    [
        (bk.Sensor([1, 0], 0.5), SOUND, {"keep_clouds": True}),
        (bk.Sensor([1, 0], 0.5), SOUND, {"proposal": "optimal"}),
        (bk.Sensor([1, 0], 0.5), SOUND, {"particles": bk.KLD(0.1, high=5000)}),
        (bk.Sensor([1, 0], 0.5), SOUND, {"particles": 7}),
        (bk.Sensor([1, 0], 0.5, gate=0.999), READINGS, {}),
        (bk.Sensor.from_log_likelihood(lambda x, observation: np.log(1.0 * (abs(x[0] - observation) < 1))), SOUND, {}),
        (bk.Sensor.from_sampler(lambda x, rng: np.floor(x[0] + rng.normal())), np.floor(SOUND), {}),
    ],
)
def test_every_stage_of_a_step_agrees_with_the_processor(sensor, readings, options, cupy):
    host, card = on_both(bk.Model(PLANE, sensor), lambda tracker: tracker.run(START, readings), **options)
    np.testing.assert_allclose(card.mean, host.mean, atol=1e-8)
    np.testing.assert_allclose(card.cov, host.cov, atol=1e-8)
    np.testing.assert_allclose(card.final.states, host.final.states, atol=1e-8)
    np.testing.assert_allclose(card.final.weights, host.final.weights, atol=1e-10)
    for name in ("log_likelihood", "ess", "particles", "resampled", "rejected", "lost"):
        np.testing.assert_allclose(getattr(card.steps, name), getattr(host.steps, name), rtol=1e-7, atol=1e-9)


def test_single_steps_from_a_weighted_cloud_agree_with_the_processor(cupy):
    rng = np.random.default_rng(1)
    cloud = bk.Particles(rng.normal(size=(300, 2)), rng.dirichlet(np.ones(300)))

    def steps(tracker):
        return tracker.update(tracker.correct(tracker.predict(cloud), 0.3), 0.8)

    host, card = on_both(bk.Model(PLANE, bk.Sensor([1, 0], 0.5)), steps, 2000)
    np.testing.assert_allclose(card.states, host.states, atol=1e-10)
    np.testing.assert_allclose(card.weights, host.weights, rtol=1e-9)


def test_a_step_that_fails_on_the_card_is_named(cupy):
    model = bk.Model(PLANE, bk.Sensor(lambda x, limit: np.sqrt(limit - x[0]), 1))
    with pytest.raises(bk.ModelError, match="step 2"):
        bk.ParticleFilter(model, 500, 0, device="cuda").run(START, [10, 10, 10], limit=[100, 100, -100])


def test_a_state_too_large_for_the_card_is_refused(cupy):
    tracker = bk.ParticleFilter(bk.Model(bk.Motion(np.eye(13), 1), bk.Sensor(np.eye(1, 13), 1)), device="cuda")
    with pytest.raises(bk.ModelError, match="at most 12 components"):
        tracker.update(bk.Gaussian(np.zeros(13), 1), 0)


@pytest.mark.skipif(HAS_CUPY, reason="CuPy is installed")
def test_without_cupy_the_error_says_what_to_install():
    tracker = bk.ParticleFilter(bk.Model(bk.Motion(1, 1), bk.Sensor(1, 1)), device="cuda")
    with pytest.raises(bk.ModelError, match=r'pip install "cupy-cuda13x\[ctk\]"'):
        tracker.update(bk.Gaussian(0, 1), 0)
