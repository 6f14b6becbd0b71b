"""The particle filter on a GPU against the same filter on the processor. The draws are the same on both."""

import importlib.util

import numpy as np
import pytest

import beliefkit as bk

HAS_CUPY = importlib.util.find_spec("cupy") is not None
TERRAIN = np.random.default_rng(0).normal(size=(40, 40)).cumsum(0).cumsum(1) / 20


def drive(x, u, dt):
    return x + dt * np.array([u * np.cos(x[2]), u * np.sin(x[2]), 0.3 if x[0] > 0 else 0.1])


def sight(x, landmark):
    dx, dy = landmark - x[:2]
    return np.array([np.hypot(dx, dy), np.arctan2(dy, dx) - x[2], TERRAIN[int(x[0]) % 40, int(x[1]) % 40]])


@pytest.mark.skipif(not HAS_CUPY, reason="needs an NVIDIA GPU and CuPy")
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
def test_the_card_gives_the_processors_results(verb, variance, options):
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


@pytest.mark.skipif(HAS_CUPY, reason="CuPy is installed")
def test_without_cupy_the_error_says_what_to_install():
    tracker = bk.ParticleFilter(bk.Model(bk.Motion(1, 1), bk.Sensor(1, 1)), device="cuda")
    with pytest.raises(bk.ModelError, match=r'pip install "cupy-cuda13x\[ctk\]"'):
        tracker.update(bk.Gaussian(0, 1), 0)
