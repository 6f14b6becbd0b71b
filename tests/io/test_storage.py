import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import beliefkit as bk

MODEL = bk.Model(bk.Motion(np.eye(2), noise_cov=0.5), bk.Sensor([[1, 1]], noise_cov=1, gate=0.999), states=["a", "b"])
COIN = bk.DiscreteModel([[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.4, 0.6]], states=["off", "on"])
START = bk.Gaussian([0, 0], [1, 2])
CASES = {
    "kalman": (lambda rng: bk.KalmanFilter(MODEL), START),
    "particle": (lambda rng: bk.ParticleFilter(MODEL, particles=300, rng=rng), bk.Uniform([-2, -2], [2, 2])),
    "modes": (lambda rng: bk.InteractingFilter([bk.KalmanFilter(MODEL)] * 2, [[0.9, 0.1], [0.3, 0.7]]), START),
    "discrete": (lambda rng: bk.DiscreteFilter(COIN), COIN.start),
}


@pytest.fixture
def again(tmp_path):
    def round_trip(value):
        bk.save(tmp_path / "saved.bk", value)
        return bk.load(tmp_path / "saved.bk")

    return round_trip


@pytest.mark.parametrize("case", CASES)
def test_a_saved_filter_goes_on_exactly(again, case):
    make, start = CASES[case]
    seen = [0, 1, 1, None, 0, 1, 0, 0]
    whole, tracker = make(0).run(start, seen), make(0)
    first = tracker.run(again(start), seen[:3])
    saved = again({"run": first, "rng": getattr(tracker, "rng", None)})
    rest = make(saved["rng"]).run(saved["run"].final, seen[3:])
    assert saved["run"].to_frame().equals(first.to_frame())
    assert saved["run"].final.step.log_likelihood == first.final.step.log_likelihood
    np.testing.assert_array_equal(rest.to_frame().astype(float), whole.to_frame()[3:].astype(float))


def test_many_tracks_come_back_as_a_stack(again):
    run = bk.KalmanFilter(MODEL).run_many(START, [[1.0, 2.0], [3.0]])
    np.testing.assert_array_equal(again(run).final.cov, run.final.cov)


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.Philox, np.random.MT19937, np.random.SFC64])
def test_a_generator_goes_on_with_the_same_numbers(again, bits):
    rng = np.random.Generator(bits(5))
    rng.integers(9, size=3, dtype=np.uint32)
    assert again(rng).random(5).tolist() == rng.random(5).tolist()


def test_a_file_of_format_1_still_loads():
    saved = bk.load(Path(__file__).with_name("format_1.bk"))
    np.testing.assert_allclose([saved["gaussian"].mean[0], saved["gaussian"].cov[0, 0]], [2, 2 / 3])
    np.testing.assert_allclose(saved["run"].mean, [[2]])
    assert saved["categorical"]["on"] == 0.75
    assert saved["particles"].mean == pytest.approx([2.5])
    assert saved["uniform"].mean == pytest.approx([1])
    assert saved["mixture"].mean == pytest.approx([3])
    assert saved["rng"].random() == np.random.Generator(np.random.PCG64(1)).random()


@pytest.mark.portability
def test_what_cannot_be_saved_leaves_the_old_file_whole(again, tmp_path):
    again([1, "a"])
    with pytest.raises(bk.ModelError, match="save the belief"):
        again([START, bk.KalmanFilter(MODEL)])
    assert bk.load(tmp_path / "saved.bk") == [1, "a"]


def archive(path, manifest, **arrays):
    with open(path, "wb") as stream:
        np.savez(stream, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)
    return path


def test_pickles_unknown_kinds_and_later_formats_are_refused(tmp_path):
    path = tmp_path / "other.bk"
    with pytest.raises(bk.FormatError, match="other.bk.*[Oo]bject arrays"):
        bk.load(archive(path, {"beliefkit": 1, "value": {"array": "a"}}, a=np.array([{}])))
    with pytest.raises(bk.FormatError, match="unknown kind"):
        bk.load(archive(path, {"beliefkit": 1, "value": {"Path": []}}))
    with pytest.raises(bk.FormatError, match="has format 2"):
        bk.load(archive(path, {"beliefkit": 2}))
    path.write_bytes(pickle.dumps(START))
    with pytest.raises(bk.FormatError, match="not a file from"):
        bk.load(path)


def test_a_damaged_file_is_refused_or_unharmed(tmp_path):
    path, rng = tmp_path / "saved.bk", np.random.default_rng(0)
    bk.save(path, START)
    data, refused = path.read_bytes(), 0
    for place in rng.integers(len(data), size=150):
        path.write_bytes(data[:place] + (b"" if place % 3 == 0 else bytes([data[place] ^ 0x10]) + data[place + 1 :]))
        try:
            np.testing.assert_array_equal(bk.load(path).cov, START.cov)
        except bk.FormatError:
            refused += 1
    assert refused > 75


def test_a_lone_date_is_refused_and_not_turned_into_a_number(tmp_path):
    with pytest.raises(bk.ModelError, match="datetime64"):
        bk.save(tmp_path / "date.bk", np.datetime64("2025-01-01", "ns"))


def test_a_subclass_is_not_saved_without_its_own_attributes(again):
    class Aged(bk.Gaussian):
        def __init__(self, mean, cov, age):
            super().__init__(mean, cov)
            self.age = age

    with pytest.raises(bk.ModelError, match="Aged cannot be saved. Give its class to_arrays"):
        again(Aged([0], 1, 3))
