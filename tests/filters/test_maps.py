"""Beliefs that grow and shrink, and steps that touch few components, against the same on the whole state."""

import pickle
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.spatial.transform import Rotation

import beliefkit as bk
from beliefkit.beliefs.gaussian import FlexibleGaussian
from beliefkit.jit.runtime import native

example = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "examples/slam.py"))


def random_belief(size, rotations=(), rank=None, seed=0, scale=0.1):
    rng, dof = np.random.default_rng(seed), size - len(rotations)
    root = scale * rng.normal(size=(dof, rank or dof)) / np.sqrt(rank or dof)
    return bk.Gaussian(3 * rng.normal(size=size), root @ root.T, rotations)


def assert_same(found, wanted, tolerance=1e-9):
    assert found.space == wanted.space and np.abs(found.space.minus(found.mean, wanted.mean)).max() < tolerance
    assert np.allclose(found.std, wanted.std, 0, tolerance**0.5)
    assert np.allclose(found.cov, wanted.cov, 0, tolerance)


@pytest.fixture
def kernels(monkeypatch):
    """The kernels that are compiled from now on."""
    made, compile_one = [], native.Kernel.__init__
    monkeypatch.setattr(native.Kernel, "__init__", lambda *given: made.append(compile_one(*given)))
    return made


@pytest.mark.parametrize("rank", [None, 3])
def test_a_marginal_is_the_rows_and_columns_that_are_kept(rank):
    belief = random_belief(11, [2], rank)
    for components, places, rotations in [
        (slice(2), [0, 1], []),
        ([0, 7, -1], [0, 6, 9], []),
        ([9, 2, 3, 4, 5, 0], [8, 2, 3, 4, 0], [1]),
        (np.arange(11) > 1, range(2, 10), [0]),
    ]:
        wanted = bk.Gaussian(belief.mean[components], belief.cov[np.ix_(places, places)], rotations)
        assert_same(belief.marginal(components), wanted)


def test_augment_adds_an_independent_belief_a_function_of_both_or_a_copy():
    belief, new = random_belief(7, [3]), random_belief(5, [1], seed=1)
    joined = bk.Gaussian([*belief.mean, *new.mean], block_diag(belief.cov, new.cov), [3, 8])
    assert_same(belief.augment(new), joined)
    places = [*range(6), *range(1, 6)]
    copied = bk.Gaussian([*belief.mean, *belief.mean[1:]], belief.cov[np.ix_(places, places)], [3, 9])
    assert_same(belief.augment(function=lambda x: x[1:], rotations=[2]), copied)

    sighting = bk.Gaussian([4, 0, 1], [0.1, 0.2, 0.3])
    grown = belief.augment(sighting, lambda x, z: x[:3] + Rotation.from_quat(x[3:]).apply(z))
    turn = Rotation.from_quat(belief.mean[3:].copy()).as_matrix()
    J = np.vstack([np.eye(6, 9), np.hstack([np.eye(3), turn @ np.cross(sighting.mean, np.eye(3)), turn])])
    mean = [*belief.mean, *belief.mean[:3] + turn @ sighting.mean]
    assert_same(grown, bk.Gaussian(mean, J @ block_diag(belief.cov, sighting.cov) @ J.T, [3]), 1e-8)


def test_a_mixture_grows_and_shrinks_with_its_weights_and_angles():
    mixture = bk.Mixture([random_belief(3), random_belief(3, seed=1)], [1, 3], angles=[2])
    grown = mixture.augment(bk.Gaussian([0, 1], 1), lambda x, z: x[1:] + z, angles=[1])
    assert grown.angles == (2, 4) and np.allclose(grown.cov[3, 3], mixture.cov[1, 1] + 1)
    back = grown.marginal([2, 0])
    assert (
        back.angles == (0,) and np.allclose(back.weights, [0.25, 0.75]) and np.allclose(back.mean, mixture.mean[::-2])
    )


def test_a_cloud_grows_and_shrinks_as_a_gaussian_does():
    belief, sighting = random_belief(7, [3]), bk.Gaussian([4, 0, 1], 0.01)

    def resized(belief, **options):
        grown = belief.augment(sighting, lambda x, z: x[:3] + Rotation.from_quat(x[3:]).apply(z), **options)
        return grown.augment(random_belief(4, [0]), **options).marginal([*range(7, 14), 0])

    assert_same(resized(belief.to_particles(50_000, 0), rng=np.random.default_rng(1)), resized(belief), 0.03)


def test_mistakes_in_resizing_are_named():
    belief = random_belief(6, [1])
    mistakes = {
        "components: expected distinct indices": lambda: belief.marginal([0, 0]),
        "components: .* not 6": lambda: belief.marginal(6),
        "components: would cut the rotation at 1": lambda: belief.marginal([1, 2, 3]),
        "new: expected a Gaussian, not list": lambda: belief.augment([1, 2]),
        "function: raised IndexError": lambda: belief.augment(function=lambda x: x[9]),
        "function: holds NaN": lambda: belief.augment(function=lambda x: [np.nan]),
        "rotations: are for a function": lambda: belief.augment(belief, rotations=[1]),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(bk.ModelError, match=message):
            mistake()


def fly(x, u, dt):
    """The attitude is at the end of the state, and another rotation stays still at 2."""
    new, attitude = x.copy(), Rotation.from_quat(x[-4:])
    new[0] += attitude.apply([dt, 0, 0])[1] * x[7]
    new[-4:] = (attitude * Rotation.from_rotvec(u * dt)).as_quat()
    return new


def flying():
    noise = np.zeros((13, 13))
    noise[np.ix_([0, 8], [0, 8])] = [[2e-3, 1e-3], [1e-3, 1e-3]]
    sensors = {
        "beacon": bk.Sensor(lambda x, beacon: [np.hypot(x[0], x[int(beacon)])], lambda x: 0.01 * x[0] ** 2, gate=0.999),
        "star": bk.Sensor(np.eye(15)[-4:], 0.01, rotations=[0]),
    }
    model = bk.Model(bk.Motion(fly, noise, rotations=[2, 11], action_noise_cov=0.01), sensors)
    inputs = {"action": np.ones((12, 3)), "dt": [0.1, 0.2, 0] * 4, "beacon": [6.0, 9.0, 1.0, 10.0] * 3}
    return model, random_belief(15, [2, 11]), inputs | {"sensor": ["beacon", "beacon", "star"] * 4}


def linear():
    F, B = np.eye(9), np.eye(9)[:, [4]]
    F[2, 7], F[7, 7] = 0.5, 0.9
    sensor = bk.Sensor(lambda place: np.eye(9)[[place]] - np.eye(9)[[2]], 0)
    model = bk.Model(bk.Motion(F, np.eye(9)[7], B), sensor)
    return model, random_belief(9, rank=6), {"action": np.arange(12), "place": [0, 8, 5] * 4}


@pytest.mark.parametrize("problem", [flying, linear])
def test_local_steps_give_what_steps_on_the_whole_state_do(problem):
    model, start, inputs = problem()
    readings = model.simulate(start, 12, rng=0, **inputs).observations
    readings[3], readings[6, 0] = np.nan, readings[6, 0] + 20 * model.is_gated
    tracker = bk.ExtendedKalmanFilter(model, iterations=3 if problem is linear else 1)
    whole, belief = tracker.run(start, readings, **inputs), start.marginal(slice(None))
    local = tracker.run(belief, readings, **inputs)
    assert np.allclose(local.mean, whole.mean, 0, 1e-9) and np.allclose(local.cov, whole.cov, 0, 1e-9)
    for name, values in whole.steps.items():
        assert np.allclose(np.nan_to_num(local.steps[name]), np.nan_to_num(values)), name
    for t, reading in enumerate(readings):
        reading = None if t == 3 else reading[~np.isnan(reading)]
        belief = tracker.update(belief, reading, **{name: values[t] for name, values in inputs.items()})
    assert_same(belief, whole.final)
    assert type(belief) is FlexibleGaussian and np.allclose(
        belief.to_arrays()["records"], whole.final.to_arrays()["records"]
    )
    assert_same(pickle.loads(pickle.dumps(belief)), belief)


def test_a_step_that_touches_everything_still_works_on_a_belief_that_has_grown():
    tracker = bk.KalmanFilter(bk.Model(bk.Motion(lambda x: 0.5 * x, 1), bk.Sensor(lambda x: x.sum(), 1)))
    start = random_belief(40)
    assert_same(tracker.update(start.marginal(slice(None)), 3.0), tracker.update(start, 3.0))


def test_a_vague_landmark_and_a_precise_sensor_lose_no_digits():
    tracker = bk.ExtendedKalmanFilter(bk.Model(bk.Motion(lambda x: x), bk.Sensor(lambda x, i: x[i] - x[0], 1e-12)))
    belief = bk.Gaussian(0, 1).augment(bk.Gaussian([0, 0], 1e18))
    for i in (2, 1, 2):
        belief = tracker.correct(belief, 5.0 * i, i=i)
    assert tracker.correct(belief, 10.0, i=2).step.innovation_std == pytest.approx(np.sqrt(1.5e-12), rel=1e-6)
    assert np.allclose(belief.mean, [0, 5, 10]) and np.allclose(belief.cov, 1)


def test_a_function_that_changes_is_traced_again():
    places = {"tree": 1}
    tracker = bk.KalmanFilter(bk.Model(bk.Motion(lambda x: x), bk.Sensor(lambda x, name: x[places[name]], 1)))
    belief = bk.Gaussian(0, 1).augment(bk.Gaussian([0, 0], 1))
    assert np.allclose(tracker.correct(belief, 2, name="tree").mean, [0, 1, 0])
    places["tree"] = 2
    assert np.allclose(tracker.correct(belief, 2, name="tree").mean, [0, 0, 1])


@pytest.mark.parametrize("make", [bk.ExtendedKalmanFilter, bk.UnscentedKalmanFilter])
def test_a_growing_map_compiles_nothing_after_its_first_landmarks(make, kernels):
    tracker, belief = make(example.model), bk.Gaussian([0, 0, 0], 0)
    for count in range(8):
        if count == 2:
            kernels.clear()
        belief = tracker.predict(belief, [1.0, 0.1], dt=0.1).augment(bk.Gaussian([5, count], example.R), example.locate)
        for landmark in {0, count}:
            belief = tracker.update(belief, example.sight(belief.mean, landmark), [0.1, 0.1], dt=0.1, landmark=landmark)
    assert belief.cov.shape == (19, 19) and not kernels


def test_a_large_state_takes_local_steps_by_itself():
    start, tracker = random_belief(1003, rank=30), bk.ExtendedKalmanFilter(example.model)
    z, few = example.sight(start.mean, 400) + 0.01, [0, 1, 2, 803, 804, 1002]
    run = tracker.run(start, [z, z], [[0.1, 0.1]] * 2, dt=0.1, landmark=400)
    small = bk.Gaussian([*start.mean[few], 0], np.pad(start.cov[np.ix_(few, few)], (0, 1)))
    wanted = tracker.run(small, [z, z], [[0.1, 0.1]] * 2, dt=0.1, landmark=0)
    assert run.deviations is not None and np.allclose(run.std[:, few], wanted.std[:, :6])
    assert_same(run.final.marginal(few), wanted.final.marginal(slice(6)))


def test_ekf_slam_on_a_real_log_matches_a_filter_in_plain_numpy(shared):
    start, steps, truth, places = example.read_log(shared / "data/general/robot/mrclam6_robot1")
    belief, path, barcodes = example.slam(bk.ExtendedKalmanFilter(example.model), start, steps)
    regular = [barcode is None for _, _, barcode, _ in steps]
    assert example.rmse(path[regular], truth[regular]) == pytest.approx(0.362, abs=1e-3)
    found, true = belief.mean[3:].reshape(-1, 2), [places[code] for code in barcodes]
    assert example.rmse(found, true, aligned=True) == pytest.approx(0.052, abs=1e-3)
