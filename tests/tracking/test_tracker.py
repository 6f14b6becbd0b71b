import pickle

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.stats import multivariate_normal

import beliefkit as bk

H, START = np.eye(4)[:2], np.array([0.25, 0.25, 1, 1])
MOTION, SENSOR = bk.Motion.constant_velocity(2, 0.01), bk.Sensor(H, noise_cov=0.25)
MODEL = bk.Model(MOTION, SENSOR)
KALMAN = bk.KalmanFilter(MODEL)
PATHS = np.array([[10, 10], [10, 60], [80, 20]]) + np.arange(40)[:, None, None] * np.array([[1, 1], [1, -1], [-1, 0.5]])


def birth(z):
    return bk.Gaussian([z[0], z[1], 0, 0], START)


def frames_of(paths=PATHS, false=3, detection=0.95, seed=0):
    rng = np.random.default_rng(seed)
    seen = (rng.normal(row[rng.random(len(row)) < detection], 0.5) for row in paths)
    return [rng.permutation(np.vstack([real, rng.uniform(0, 100, (rng.poisson(false), 2))])) for real in seen]


def assert_follows(history, paths=PATHS):
    """From the tenth frame, each object nearly always has a track close by, and always the same one."""
    owners, rates = [], np.gradient(paths, axis=0)
    for tracks, truth, rate in list(zip(history, paths, rates, strict=True))[10:]:
        gaps = np.linalg.norm(tracks.mean[:, None] * [1, 1, 2, 2] - np.hstack([truth, 2 * rate]), axis=2)
        owners += [(tracks.ids[row], target) for row, target in np.argwhere(gaps < 2.5)]
    assert len(owners) > 0.93 * paths[10:, :, 0].size
    assert len(set(owners)) == paths.shape[1] == len({*np.concatenate([tracks.ids for tracks in history])})


def assert_same(first, second, **tolerance):
    for ours, theirs in zip(first, second, strict=True):
        np.testing.assert_array_equal(ours.ids, theirs.ids)
        np.testing.assert_allclose(ours.mean, theirs.mean, **tolerance or {"rtol": 0})
        np.testing.assert_allclose(ours.cov, theirs.cov, **tolerance or {"rtol": 0})


class ByHand(bk.Filter):
    def predict(self, belief, action=None, dt=None, boost=1):
        F, Q = np.eye(4) + dt * np.eye(4, k=2), 0.01 * np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2))
        return bk.Gaussian(F @ belief.mean, F @ belief.cov @ F.T + boost * Q)

    def correct(self, belief, observation, action=None, **inputs):
        K = belief.cov @ H.T @ np.linalg.inv(H @ belief.cov @ H.T + 0.25 * np.eye(2))
        return bk.Gaussian(belief.mean + K @ (observation - H @ belief.mean), belief.cov - K @ H @ belief.cov)


def switching(density=1.0):
    agile = bk.KalmanFilter(bk.Model(bk.Motion.constant_velocity(2, density), SENSOR))
    return bk.InteractingFilter([KALMAN, agile], [[0.95, 0.05], [0.2, 0.8]])


@pytest.mark.parametrize("association", ["joint", "nearest"])
@pytest.mark.parametrize("clutter", [None, 3e-4])
def test_objects_are_followed_through_misses_and_clutter(association, clutter):
    assert_follows(
        bk.MultiTracker(KALMAN, birth, clutter=clutter, association=association).run(None, frames_of(), dt=1)
    )


@pytest.mark.parametrize("clutter", [None, 1e-3])
def test_a_birth_that_knows_nothing_of_the_speed_serves_too(clutter):
    tracker = bk.MultiTracker(KALMAN, lambda z: bk.Gaussian([*z, 0, 0], [0.25, 0.25, 1e6, 1e6]), clutter=clutter)
    assert_follows(tracker.run(None, frames_of(false=10), dt=1))


def test_one_frame_agrees_with_the_textbook_ipda():
    prior, readings, clutter = bk.Gaussian([0, 0, 1, 0], 1), np.array([[1.5, 0.5], [0, -1], [40, 40]]), 0.05
    tracker = bk.MultiTracker(KALMAN, birth, 0.8, clutter, survival=0.999, occlusion=0)
    tracks = tracker.update([prior], readings, dt=1)

    ahead = ByHand().predict(prior, dt=1)
    density = multivariate_normal(H @ ahead.mean, H @ ahead.cov @ H.T + 0.25 * np.eye(2)).pdf(readings)
    weights = 0.999 * np.append(0.2, 0.8 * density / clutter)
    mixture = bk.Mixture([ahead, *(ByHand().correct(ahead, z) for z in readings)], weights)
    np.testing.assert_allclose(1 - tracks.existence, [0.001 / (0.001 + weights.sum())], rtol=1e-3)
    np.testing.assert_allclose(tracks.mean[0], mixture.mean, atol=1e-5)
    np.testing.assert_allclose(tracks.cov[0], mixture.cov, atol=1e-5)


@pytest.mark.parametrize("tracker", [KALMAN, switching()], ids=["kalman", "interacting"])
def test_a_lone_object_that_is_always_seen_gets_the_filters_own_beliefs(tracker):
    readings = np.array(frames_of(PATHS[:15, :1], false=0, detection=1))
    objects = bk.MultiTracker(tracker, birth, 1, 0, survival=1, occlusion=0).run(None, readings, dt=1)
    alone = tracker.run(birth(readings[0, 0]), readings[1:, 0], dt=1)
    np.testing.assert_allclose([tracks.mean[0] for tracks in objects[1:]], alone.mean, atol=1e-8)
    np.testing.assert_allclose([tracks.cov[0] for tracks in objects[1:]], alone.cov, atol=1e-8)
    np.testing.assert_allclose(objects.final.probs[0], 1 if alone.probs is None else alone.probs[-1], atol=1e-8)
    np.testing.assert_allclose(objects.final.beliefs.mean, objects.final.mean)


@pytest.mark.parametrize("tracker", [ByHand(MODEL), bk.UnscentedKalmanFilter(MODEL), switching(0.01)], ids=repr)
def test_filters_that_agree_on_one_object_agree_on_many(tracker):
    ours, kalman = (bk.MultiTracker(each, birth).run(None, frames_of(), dt=1) for each in (tracker, KALMAN))
    assert_same(ours, kalman, atol=1e-6)


def test_a_filter_of_ones_own_gets_its_own_inputs():
    usual, boosted = (bk.MultiTracker(ByHand(MODEL), birth).run(None, frames_of()[:9], dt=1, boost=b) for b in (1, 9))
    assert boosted.final.std.min() > usual.final.std.min()


@pytest.mark.parametrize("unit", [1e-6, 1e5])
def test_the_units_of_length_and_time_change_nothing(unit):
    scale = unit * np.array([1, 1, 1e-3, 1e-3])
    model = bk.Model(bk.Motion.constant_velocity(2, 1e-11 * unit**2), bk.Sensor(H, noise_cov=0.25 * unit**2))
    tracker = bk.MultiTracker(bk.KalmanFilter(model), lambda z: bk.Gaussian([*z, 0, 0], START * scale**2))
    scaled = tracker.run(None, [unit * frame for frame in frames_of()], dt=1000)
    for ours, plain in zip(scaled, bk.MultiTracker(KALMAN, birth).run(None, frames_of(), dt=1), strict=True):
        np.testing.assert_array_equal(ours.ids, plain.ids)
        np.testing.assert_allclose(ours.mean / scale, plain.mean, atol=1e-6)


def test_the_order_of_a_frames_readings_does_not_matter():
    tracker, frames = bk.MultiTracker(KALMAN, birth, clutter=3e-4), frames_of()
    forwards, backwards = (tracker.run(None, [frame[::way] for frame in frames], dt=1).final for way in (1, -1))
    np.testing.assert_allclose(np.sort(forwards.mean, axis=0), np.sort(backwards.mean, axis=0), atol=1e-4)
    np.testing.assert_allclose(frames[-1][forwards.reading], forwards.mean[:, :2], atol=2)


@pytest.mark.parametrize(("false", "clutter"), [(1, None), (20, None), (20, 2e-3)])
def test_clutter_alone_makes_no_tracks(false, clutter):
    frames = frames_of(np.empty((200, 0, 2)), false)
    assert not any(map(len, bk.MultiTracker(KALMAN, birth, clutter=clutter).run(None, frames, dt=1)))


def test_an_object_that_stands_alone_is_confirmed_with_no_clutter_given():
    history = bk.MultiTracker(KALMAN, birth).run(None, frames_of(np.zeros((10, 1, 2)), 0, 1), dt=1)
    assert [tracks.ids.tolist() for tracks in history[2:]] == [[1]] * 8


def test_a_track_outlasts_an_occlusion_and_ends_with_its_object():
    frames = frames_of(PATHS[:, :1], 0, 1) + [None] * 80
    frames[20:30] = [[], np.empty((0, 2)), None, [[np.nan, np.nan]], [None]] * 2
    history = bk.MultiTracker(KALMAN, birth).run(None, [[]] + frames, dt=1)
    assert history[0].mean.shape == history.final.mean.shape == (0, 4)
    assert [history[step].ids.tolist() for step in (20, 22, 28, 32, 45)] == [[1], [1], [], [1], []]
    assert repr(history.final) == "TrackSet(0 confirmed of 0)"


@pytest.mark.parametrize("kind", [bk.ExtendedKalmanFilter, bk.UnscentedKalmanFilter])
def test_a_moving_radar_follows_objects_across_its_cut_in_bearing(kind):
    def seen(x, site):
        return np.array([np.hypot(x[0] - site[0], x[1] - site[1]), np.arctan2(x[1] - site[1], x[0] - site[0])])

    def born(z, site):
        return bk.Gaussian([site[0] + z[0] * np.cos(z[1]), site[1] + z[0] * np.sin(z[1]), 0, 0], 2)

    sites = np.column_stack([np.linspace(120, 130, 40), np.full(40, 30)])
    frames = [np.array([seen(z, site) for z in frame]) for frame, site in zip(frames_of(), sites, strict=True)]
    radar = bk.Model(MOTION, bk.Sensor(seen, noise_cov=[0.25, 0.006**2], angles=[1]))
    assert_follows(bk.MultiTracker(kind(radar), born).run(None, frames, dt=1, site=sites))


def test_named_sensors_share_the_tracks():
    model = bk.Model(MOTION, {"camera": SENSOR, "fence": bk.Sensor(H[0], noise_cov=0.01)})
    tracker = bk.MultiTracker(
        bk.KalmanFilter(model),
        lambda z, sensor: birth(z) if sensor == "camera" else None,
        detection={"camera": 0.9, "fence": 0.99},
    )
    paths = PATHS[:, ::2]
    frames = [scan for frame, truth in zip(frames_of(paths), paths, strict=True) for scan in (frame, truth[:, 0])]
    history = tracker.run(None, frames, dt=[1, 0] * 40, sensor=["camera", "fence"] * 40)
    assert_follows(history[1::2], paths)
    assert (history.final.std[:, 0] < 0.1).all()
    assert tracker.update(history.final, [], dt=1).existence.min() > 0.98  # No sensor has looked.


def test_readings_with_a_missing_component_correct_the_rest():
    frames = frames_of()
    for step in range(8, 40, 2):
        frames[step][:, step // 2 % 2] = np.nan
    history = bk.MultiTracker(KALMAN, birth).run(None, frames, dt=1)
    assert_follows(history)
    seen = history[36].reading >= 0
    assert seen.any() and (history[36].std[seen, 1] < history[35].std[seen, 1]).all()
    assert (history[36].std[:, 0] > history[35].std[:, 0]).all()


def test_objects_at_one_place_are_told_apart_by_their_rotations():
    rng, truth = np.random.default_rng(0), Rotation.random(12, rng=1)
    same = bk.Sensor(lambda x: x, noise_cov=1e-3, rotations=[1])
    model = bk.Model(bk.Motion(lambda x: x, noise_cov=1e-6, rotations=[1]), same)
    turned = (truth * Rotation.from_rotvec(rng.normal(0, 0.03, (12, 3))) for _ in range(12))
    frames = [np.hstack([np.zeros((12, 1)), each.as_quat() * rng.choice([-1, 1], (12, 1))]) for each in turned]
    history = bk.MultiTracker(bk.ExtendedKalmanFilter(model), lambda z: bk.Gaussian(z, 1e-3, [1])).run(None, frames)
    final = pickle.loads(pickle.dumps(history.final))
    assert final.cov.shape == (12, 4, 4) and "x1_angle_std" in history.to_frame()
    assert (Rotation.from_quat(final.mean[:, 1:].copy()) * truth[final.reading].inv()).magnitude().max() < 0.04


@pytest.mark.parametrize("tracker", [KALMAN, switching()], ids=["kalman", "interacting"])
def test_tracks_are_values_that_go_on_exactly_after_a_file_or_a_pickle(tracker, tmp_path):
    objects, frames = bk.MultiTracker(tracker, lambda z: birth(z)), [[], *frames_of()]
    whole = objects.run(None, frames, dt=1)
    bk.save(tmp_path / "tracks.bk", whole[:20])
    loaded, twin = bk.load(tmp_path / "tracks.bk"), pickle.loads(pickle.dumps(objects))
    assert_same(loaded, whole[:20])
    for tracks in (whole[19], loaded.final, pickle.loads(pickle.dumps(whole[19]))):
        assert_same(twin.run(tracks, frames[20:], dt=1), whole[20:])
    with pytest.raises(ValueError, match="read-only"):
        whole.final.mean[0] = 0
    with pytest.raises(AttributeError):
        whole.final.ids = []
    np.testing.assert_array_equal(whole.to_frame().loc[40, ["x", "y"]], whole.final.mean[:, :2])


def test_a_birth_runs_natively_and_still_sees_changes_and_has_its_effects():
    spread, calls, frames = START.copy(), [], frames_of()

    def noted(z):
        calls.append(z)
        return bk.Gaussian([*z, 0, 0], spread)

    native, python = (bk.MultiTracker(KALMAN, each) for each in (lambda z: bk.Gaussian([*z, 0, 0], spread), noted))
    for _ in range(2):
        assert_same(native.run(None, frames, dt=1), python.run(None, frames, dt=1), atol=1e-9)
        spread[2:] *= 3
    assert all(native._births._compiled.values()) and len(calls) > 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tracker": MODEL}, "tracker: expected a filter"),
        ({"tracker": ByHand()}, "tracker: needs a `model`"),
        ({"tracker": bk.ParticleFilter(MODEL, 50)}, "tracker: needs Gaussian beliefs"),
        ({"birth": birth([0, 0])}, "birth: expected a function"),
        ({"birth": lambda z: z}, "step 0: birth: expected it to give a Gaussian"),
        ({"birth": lambda z: bk.Gaussian(z, 1)}, "birth: .*2 components"),
        ({"birth": lambda z: bk.Gaussian([*z, 0, 0], 80 - z[0])}, "birth: .*negative"),
        ({"detection": 0}, "detection: expected a probability above 0"),
        ({"detection": {"radar": 0.9}}, "detection: has entries for"),
        ({"clutter": -1}, "clutter: expected"),
        ({"association": "best"}, "association: expected"),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises(bk.ModelError, match=message):
        bk.MultiTracker(**{"tracker": KALMAN, "birth": birth} | options).run(None, frames_of(), dt=1)


@pytest.mark.parametrize(
    ("readings", "inputs", "message"),
    [
        ([1, 2], {"dt": 1}, "readings: expected a row of 2"),
        ([[1, 2], [3]], {"dt": 1}, "readings: expected a row of 2"),
        ([["a", "b"]], {"dt": 1}, "readings: expected a row of numbers"),
        ([[1, np.inf]], {"dt": 1}, "readings: holds infinity"),
        ([[1, 2]], {"dt": -1}, "dt: is -1"),
        ([[1, 2]], {}, "dt: .*needs this input"),
        ([[1, 2]], {"dt": 1, "wind": 3}, "wind: the model has no input"),
        ([[1, 2]], {"dt": 1, "sensor": "radar"}, "sensor: expected"),
    ],
)
def test_a_bad_frame_is_named(readings, inputs, message):
    tracker = bk.MultiTracker(KALMAN, birth)
    with pytest.raises(bk.ModelError, match=message):
        tracker.update(tracker.update(None, [[0, 0]]), readings, **inputs)


def test_a_count_given_as_the_clutters_density_is_pointed_out_once():
    with pytest.warns(UserWarning, match="clutter: 3 implies .* per unit volume") as caught:
        bk.MultiTracker(KALMAN, birth, clutter=3).run(None, frames_of(), dt=1)
    assert len(caught) == 1


def test_scans_that_are_split_into_single_readings_are_pointed_out():
    singles = [[reading] for frame in frames_of(false=10)[:6] for reading in frame]
    with pytest.warns(UserWarning, match="no frame holds more than one reading"):
        bk.MultiTracker(KALMAN, birth).run(None, singles, dt=0.1)
