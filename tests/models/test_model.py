"""Declaring a model: what is accepted, and how mistakes are named."""

import numpy as np
import pytest

import beliefkit as bk

TWO = bk.Gaussian([0, 0], 1)
SENSOR = bk.Sensor(np.eye(2), 1)


def update(motion=None, sensor=SENSOR, observation=(0, 0), **inputs):
    return bk.ExtendedKalmanFilter(bk.Model(motion or bk.Motion(np.eye(2)), sensor)).update(TWO, observation, **inputs)


@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: lambda dt: value])
@pytest.mark.parametrize(
    ("given", "matrix"), [([1, 4], [[1, 0], [0, 4]]), (3, [[3, 0], [0, 3]]), ([[1, 2], [2, 4]],) * 2]
)
def test_a_scalar_is_that_variance_and_a_vector_the_diagonal(wrap, given, matrix):
    belief = update(bk.Motion(np.zeros((2, 2)), wrap(given)), observation=None, dt=1)
    np.testing.assert_allclose(belief.cov, matrix)


BAD = [[[1, 4]], np.eye(3), -1, [1, -1], [[1, 0.5], [0, 1]], [[1, 2], [2, 1]], [[0, 1], [1, 1]], np.nan, "wide"]


@pytest.mark.parametrize("cov", BAD)
def test_a_bad_covariance_is_named(cov):
    with pytest.raises(bk.ModelError, match="^cov"):
        bk.Gaussian([0, 0], cov)
    for part in (bk.Motion, bk.Sensor):
        with pytest.raises(bk.ModelError, match="^noise_cov"):
            part(np.eye(2), cov)
    with pytest.raises(bk.ModelError, match="noise_cov"):
        update(bk.Motion(np.eye(2), lambda dt: np.multiply(cov, dt)), dt=1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: bk.Motion([[1, 2]]), "motion.*not square"),
        (lambda: bk.Motion(np.eye(2), control=np.eye(3)), "control"),
        (lambda: bk.Motion(np.eye(2), angles=[2]), "angles"),
        (lambda: bk.Motion(lambda x, rng: x), "from_sampler"),
        (lambda: bk.Sensor(1), "noise_cov"),
        (lambda: bk.Sensor(1, 1, gate=3), "gate"),
        (lambda: bk.Sensor.from_log_likelihood(lambda x, z: 0), "named observation"),
        (lambda: bk.Model(bk.Motion(np.eye(3)), SENSOR), "sensor.*2 components.*3"),
        (lambda: update(bk.Motion(lambda x: x[:1])), r"motion.*shape \(1,\); expected \(2,\)"),
        (lambda: update(bk.Motion(lambda x: None)), "returned None"),
        (lambda: update(bk.Motion(lambda x, dt: x)), "^dt.*needs this input"),
        (lambda: update(bk.Motion(lambda x, wind: x + wind), wind=np.nan), "^wind: is missing"),
        (lambda: update(bk.Motion(np.eye(2), control=[1, 1]), action=[1, 2]), "^action: expected 1"),
        (lambda: update(action=1), "^action: the model takes none"),
        (lambda: update(observation=1), "^observation: has 1 components"),
        (lambda: update(observation=["a", "b"]), "^observation: expected real"),
        (lambda: update(observation=[1j, 0]), "^observation: expected real"),
        (lambda: bk.KalmanFilter(bk.Model(bk.Motion(lambda x: x**2), SENSOR)), "Use ExtendedKalmanFilter"),
        (
            lambda: bk.UnscentedKalmanFilter(bk.Model(bk.Motion.from_sampler(lambda x, rng: x), SENSOR)),
            "ParticleFilter",
        ),
        (lambda: bk.KalmanFilter(bk.DiscreteModel(np.eye(2), np.eye(2))), "DiscreteFilter"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(bk.ModelError, match=message):
        mistake()


def test_matrices_may_be_functions_of_the_inputs_and_linear_functions_suit_the_kalman_filter():
    def coast(dt):
        return np.array([[1, dt], [0, 1]])

    as_matrices = bk.Model(bk.Motion(coast, 1, lambda dt: [dt**2 / 2, dt]), bk.Sensor(lambda row: row[None], 1))
    as_functions = bk.Model(
        bk.Motion(lambda x, u, dt, spare=0: coast(dt) @ x + u * np.array([dt**2 / 2, dt]) + spare, 1),
        bk.Sensor(lambda state, row: row @ state, 1),
    )
    inputs = {"action": [1, -1], "dt": [2, 3], "row": [[1, 0], [1, 2]]}
    a, b = (bk.KalmanFilter(model).run(TWO, [1, 2], **inputs) for model in (as_matrices, as_functions))
    np.testing.assert_allclose(a.mean, b.mean)
    assert a.mean[0] == pytest.approx([2 - 6 / 7, 2 - 2 / 7])


def test_noise_may_depend_on_the_state():
    model = bk.Model(bk.Motion(1, lambda x: x[0] ** 2), bk.Sensor(1, 1))
    for tracker in (bk.ExtendedKalmanFilter(model), bk.ParticleFilter(model, 50_000, 0)):
        assert tracker.predict(bk.Gaussian(3, 0)).std[0] == pytest.approx(3, rel=0.02)


@pytest.mark.parametrize("seed", range(30))
def test_a_singular_covariance_is_accepted_whatever_its_rounding(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(6, 3)) * 10 ** rng.uniform(-5, 5, (6, 1))
    root[1] = root[0] * (1 + 10 ** rng.uniform(-8, -1) * rng.normal(size=3))
    model, cov = (
        bk.Model(bk.Motion(np.zeros((6, 6)), lambda root: root @ root.T), bk.Sensor(np.ones(6), 1)),
        root @ root.T,
    )
    scale = np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))
    found = bk.KalmanFilter(model).predict(bk.Gaussian(np.zeros(6), cov.astype(np.float32)), root=root).cov
    np.testing.assert_allclose(found / scale, cov / scale, atol=3e-7)


def test_simulation_has_the_models_moments_and_repeats_with_its_seed():
    model = bk.Model(bk.Motion(0.5, 3, control=1), bk.Sensor(lambda x: [x[0], 2 * x[0]], [[1, 0.5], [0.5, 1]]))
    states, observations = model.simulate(bk.Gaussian(2, 4), 50_000, action=1, rng=0)
    assert (states.mean(), states.var()) == pytest.approx((2, 4), rel=0.03)
    np.testing.assert_allclose(np.cov((observations - states * [1, 2]).T), [[1, 0.5], [0.5, 1]], atol=0.03)
    assert (model.simulate(bk.Gaussian(2, 4), 9, action=1, rng=0).states == states[:9]).all()


def test_simulate_names_a_noise_that_fails_at_the_drawn_state():
    model = bk.Model(bk.Motion(np.eye(2), 1), bk.Sensor(np.eye(2), lambda x: np.diag([1, x[1]])))
    with pytest.raises(bk.ModelError, match="noise_cov: variance 1 is negative"):
        model.simulate(bk.Gaussian([0, 5], 0), 3000, rng=1)
