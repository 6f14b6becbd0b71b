import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from beliefkit import Gaussian, ModelError, space
from beliefkit.space.element_sets import Sgp4
from beliefkit.space.orbit.elements import cartesian_from, elements_from
from beliefkit.space.orbit.trajectory import Trajectory

START = np.datetime64("2026-01-01", "ns")
LOW = space.ElementSet("LOW", 1, START, 14.5, 1e-3, 98, 10, 20, 30, 1e-4)
SATELLITES = {
    "low": LOW,
    "geostationary": replace(LOW, mean_motion=1.0027, inclination=0.05, eccentricity=2e-4),
    "eccentric": replace(LOW, mean_motion=2.2, inclination=27, eccentricity=0.73, anomaly=330),
    "falling": replace(LOW, mean_motion=16.4, bstar=0.02),
    "stale": replace(LOW, mean_motion=15.5, bstar=3e-3, epoch=START + np.timedelta64(60, "D")),
}
CROSSING = replace(LOW, name="CROSSING", number=2, inclination=60)  # They meet at each node.


def at(seconds):
    return START + np.round(np.multiply(seconds, 1e9)).astype("m8[ns]")


def seconds(approach):
    return (approach.time - START) / np.timedelta64(1, "s")


@pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("kind", SATELLITES)
def test_every_approach_of_a_one_second_search_is_found(kind):
    satellite, rng, t = SATELLITES[kind], np.random.default_rng(len(kind)), np.arange(10_801.0)
    others = []
    for number in range(2, 14):  # Neighbours from metres to hundreds of kilometres away, and orbits that cross.
        anomaly, node, tilt = 10 ** rng.uniform(-4, 0) * rng.standard_normal(3)
        tilt = abs(tilt) + rng.uniform(0, 70) * (number % 3 == 0 and kind != "stale")
        angles = {"anomaly": satellite.anomaly + anomaly, "node": satellite.node + node}
        others.append(replace(satellite, number=number, inclination=satellite.inclination + tilt, **angles))
    sgp4 = Sgp4([satellite, *others], START)
    first, last = sgp4.lifetimes(0, t[-1])
    paths = np.array([sgp4.teme(np.full(len(t), index), t)[:, :3] for index in range(13)])
    paths[(t < first[:, None]) | (t > last[:, None])] = np.nan
    apart = np.nan_to_num(np.linalg.norm(paths[1:] - paths[0], axis=2), nan=np.inf)
    padded = np.pad(apart, [(0, 0), (1, 1)], constant_values=np.inf)
    expected = np.argwhere((apart < 300e3) & (apart < padded[:, :-2]) & (apart <= padded[:, 2:]))
    found = space.screen(satellite, [satellite, *others], START, days=1 / 8, distance=300e3)
    found.sort(key=lambda approach: (approach.secondary.number, approach.time))
    assert len(expected) > 5 and [approach.secondary.number - 2 for approach in found] == expected[:, 0].tolist()
    np.testing.assert_allclose(list(map(seconds, found)), expected[:, 1], atol=2)
    assert np.all([approach.miss_distance for approach in found] <= apart[*expected.T] + 0.01)


def test_an_approach_is_exact_and_is_found_at_the_ends_of_the_window():
    nearest = space.screen(LOW, [CROSSING], START, days=0.1, distance=100e3)[0]
    np.testing.assert_allclose(nearest.states, [s.state(nearest.time) for s in (LOW, CROSSING)], atol=0.01, rtol=0)
    r, v = np.split(nearest.states[1] - nearest.states[0], 2)
    assert abs(r @ v) / (v @ v) < 1e-4 and np.linalg.norm(nearest.miss) == pytest.approx(nearest.miss_distance)
    for offset, is_cut in ((-0.05, False), (0.5, True), (-863.95, False), (-864.5, True)):
        (found,) = space.screen(LOW, [CROSSING], at(seconds(nearest) + offset), days=0.01, distance=100e3)
        assert found.at_edge == is_cut and seconds(found) - seconds(nearest) == pytest.approx(
            is_cut * np.sign(offset) / 2, abs=1e-4
        )


def test_a_docked_object_is_listed_once_and_an_older_element_set_not_at_all():
    docked = replace(LOW, name="DOCKED", number=3)
    (found,) = space.screen(LOW, [docked, replace(docked, epoch=at(-1)), replace(LOW, anomaly=30.001)], START)
    assert (found.secondary, found.miss_distance, found.at_edge) == (docked, 0, True)


def test_what_was_not_screened_is_said():
    with pytest.warns(UserWarning, match=r"1 object decayed.*: LOW \(1\)"):
        space.screen(CROSSING, [SATELLITES["falling"]], START)
    old = space.Ephemeris("2020-01-01", [7e6, 0, 0, 0, 7546, 0], name="OLD")
    with pytest.warns(UserWarning, match="skipped: OLD cannot be predicted"):
        assert space.screen(LOW, [old, CROSSING], START, distance=100e3)
    with pytest.raises(ModelError, match="known for none of the window"):
        space.screen(SATELLITES["falling"], [CROSSING], at(5 * 86400))


@pytest.fixture
def encounter(tmp_path):
    """Two OEMs whose objects cross at right angles after 1,000 s, 20 m apart, with 10 m on every axis."""
    t, paths = np.arange(0, 2000, 60), []
    for name, state in (("A", [7e6, 0, 0, 0, 7546, 0]), ("B", [7e6 + 20, 0, 0, 0, 0, 7546])):
        states = cartesian_from(elements_from(np.array(state)), t - 1000)
        beliefs = SimpleNamespace(mean=states, cov=np.tile(np.diag([100.0] * 3 + [1e-6] * 3), (len(t), 1, 1)))
        space.write_oem(path := tmp_path / f"{name}.oem", at(t), beliefs, name)
        paths.append(path)
    return paths


def test_two_ephemerides_give_the_probability_of_their_encounter(encounter, shell):
    options = "--object", "a", "--days", 0.02, "--format", "json"
    status, out, err = shell("screen", *encounter, *options, "--radius", 5)
    (row,) = json.loads(out)
    assert (status, row["object"], row["tca"][:19]) in ((0, "B", f"2026-01-01T00:16:{s}") for s in (39, 40))
    assert (row["radial_m"], row["speed_mps"]) == pytest.approx((20, 7546 * 2**0.5), abs=0.01)
    assert row["probability"] == pytest.approx(0.022985, rel=0.005)  # Marcum's Q, for a variance of 200 on each axis.
    status, out, err = shell("screen", *encounter, *options)
    assert json.loads(out)[0]["probability"] is None and "Give the radius" in err


def test_the_command_names_what_it_cannot_use(encounter, shell, save):
    status, out, err = shell("screen", encounter[1], save("hello"), "--orbit", encounter[0], "--days", 0.02)
    assert status == 1 and out.split()[-1] == "B" and "message.txt: holds no" in err
    assert "0 objects called 'C'" in shell("screen", *encounter, "--object", "C")[2]


def test_single_states_are_predicted_with_their_covariance(tmp_path, shell):
    """Two objects that meet 20 m apart are written down 40 minutes earlier, as an OPM and as a fitted orbit."""
    states, spread = ([7.4e6, 0, 0, 0, 7340, 0], [7.4e6 + 20, 0, 0, 0, 0, 7340]), [1.0] * 3 + [1e-4] * 3
    earlier = [Gaussian(Trajectory.of(Gaussian(state, 0), at(2400)).at(START).mean, spread) for state in states]
    space.write_opm(tmp_path / "a.opm", START, earlier[0], "A")
    record = {"format": "beliefkit orbit 1", "good_fit": True, "epoch": str(START), "object": "B"}
    (tmp_path / "b.json").write_text(
        json.dumps(record | {"state": [*earlier[1].mean], "covariance": np.diag(spread).tolist()})
    )
    options = "--days", 0.04, "--radius", 5, "--format", "json"
    status, out, err = shell("screen", tmp_path / "a.opm", "--orbit", tmp_path / "b.json", *options)
    (row,) = json.loads(out)
    assert (status, row["object"], row["miss_m"]) == (0, "A", pytest.approx(20, abs=0.1)) and err.startswith("B: 1 ")
    beliefs = [Trajectory.of(belief, START).at(at(2400)) for belief in earlier]
    assert row["probability"] == pytest.approx(space.collision_probability(beliefs, 5).value, rel=0.05)
