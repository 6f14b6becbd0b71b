"""The forces, and fits with no prior, with outliers and with faulty stations."""

import json
from dataclasses import replace

import erfa
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.signal import lfilter

import beliefkit as bk
from beliefkit import space
from beliefkit.space import Observations, Station, Trajectory, determine_orbit
from beliefkit.space.earth.frames import EME2000_TO_GCRS, rotated
from beliefkit.space.earth.times import DAY, shifted, utc
from beliefkit.space.orbit import forces
from beliefkit.space.orbit.elements import cartesian_from, elements_from
from beliefkit.space.orbit.initial import lambert

EPOCH = utc("2016-12-01")
STATION = Station("Mesa", 35, -105, 1600)
LOW = [7178e3, 0, 0, 0, -1100, 7370]
INSIDE = 16.3  # The 99.9% ellipsoid.


def orbit(state=LOW, drag=0.01, radiation=0.01, epoch=EPOCH):
    """The true states as a function of seconds."""
    known = Trajectory.of(bk.Gaussian([*state, drag, radiation], 1e-12), epoch)
    return lambda seconds: known.at(shifted(epoch, np.atleast_1d(seconds))).mean


def score(belief, truth):
    error = belief.mean[:3] - np.ravel(truth)[:3]
    return np.linalg.norm(error), error @ np.linalg.solve(belief.cov[:3, :3], error)


def observed(truth, seconds, kinds, epoch=EPOCH, earth=None):
    """Readings with the default noise, from the station's passes among `seconds`."""
    seconds = seconds[STATION.visible(truth(seconds), shifted(epoch, seconds), lowest=10, optical=False)]
    rng, times = np.random.default_rng(0), shifted(epoch, seconds)
    site = STATION.site(times, earth)
    delay = erfa.pm(truth(seconds)[:, :3] - site[:, :3]) / erfa.CMPS
    sky = truth(seconds - delay)[:, :3] - site[:, :3]
    east, north, up = np.matvec(site[:, 6:15].reshape(-1, 3, 3), sky + site[:, 3:6] * delay[:, None]).T
    *angles, ranges = erfa.p2s(np.column_stack([north, east, up]))
    values = {
        "radec": np.transpose(erfa.c2s(rng.normal(sky, erfa.pm(sky)[:, None] * space.ARCSECOND))),
        "azel": rng.normal(angles, np.radians(0.02)).T,
        "range": rng.normal(ranges, 20),
    }
    return Observations.joined(Observations(times, values[kind], kind, "Mesa") for kind in kinds)


def final_score(fit, truth, epoch=EPOCH):
    return score(fit.at(), truth(space.seconds_between(epoch, fit.observations.times[-1])))


@pytest.fixture(scope="module")
def radar():
    return observed(orbit(), np.arange(600, DAY, 40), ("azel", "range"))


def test_the_field_and_a_days_motion_match_brahe():
    """The figures are brahe 1.8's, with EGM2008 to degree 50, the Sun and the Moon. It has no solid tides."""
    field = forces.environment(EPOCH, 0, 1).field
    for r, expected in (
        ([3e6, -4e6, 4.6e6], [7.208996455693e-03, -9.210392402901e-03, -5.793382239125e-03]),
        ([0, 0, 6.8e6], [9.878186195111e-05, -2.397527041647e-05, 2.447398383507e-02]),
    ):
        np.testing.assert_allclose(forces.geopotential(np.array(r), *np.eye(3), field, 50), expected, atol=1e-10)
    for state, radiation, expected, allowed in (
        (LOW, 0, [-1644559.0, -1059319.6, 6898305.7], 35),
        ([42164e3, 0, 0, 0, 3074, 50], 0.05, [42156373.9, 799597.0, 10509.8], 6),
        ([6700e3, 0, 0, 0, 9000, 4700], 0, [-27172577.4, 14043574.4, 7232698.1], 25),
    ):
        assert np.linalg.norm(orbit(state, 0, radiation)(DAY)[0, :3] - expected) < allowed


def test_the_traced_motion_has_a_fits_forces_and_neither_outlasts_re_entry():
    model = bk.Model(space.orbit_motion(EPOCH, 1, "cartesian", 0), bk.Sensor(np.eye(6), 1))
    low, falling = [6778e3, 0, 0, 0, 4800, 5980], [6778e3, 0, 0, 0, 4700, 5900]
    found = model.simulate(bk.Gaussian(low, 0), 1, t=2e4, dt=2e4, rng=0)[0]
    np.testing.assert_allclose(found, orbit(low, *forces.USUAL_COEFFICIENTS)(2e4), atol=0.5, rtol=0)
    with pytest.raises(bk.ModelError):
        model.simulate(bk.Gaussian(falling, 0), 1, t=6e3, dt=6e3, rng=0)
    decaying = Trajectory.of(bk.Gaussian([6558e3, 0, 0, 0, 4830, 6120], 1), EPOCH)
    assert np.isfinite(decaying.at(shifted(EPOCH, [60, 30 * DAY])).mean[:, 0]).tolist() == [True, False]
    with pytest.raises(bk.ModelError, match="re-entered"):
        decaying.at(shifted(EPOCH, 30 * DAY))


def test_lambert_gives_back_the_orbit():
    rng = np.random.default_rng(0)
    e, angle = rng.uniform(0, 0.7, 200), rng.uniform(-np.pi, np.pi, (2, 200))
    rates = rng.uniform(0.1, 1, 200) * 1e-3 * (1 - e) ** 1.5
    elements = np.column_stack(
        [rates, e * np.cos(angle[0]), e * np.sin(angle[0]), *rng.normal(size=(2, 200)), angle[1]]
    )
    start, stop = cartesian_from(elements), cartesian_from(elements, 4000.0)
    turns = -(np.vecdot(np.cross(start[:, :3], stop[:, :3]), np.cross(start[:, :3], start[:, 3:])) < 0).astype(int)
    np.testing.assert_allclose(lambert(start[:, :3], stop[:, :3], 4000.0, turns), start, atol=1e-3)


@pytest.mark.parametrize("state", [LOW, [6700e3, 0, 0, 0, 9000, 4700], [3e7, -29626e3, 0, 2160, 2187, 90]])
def test_three_short_tracks_a_day_apart_need_no_prior(state):
    truth = orbit(state)
    seen = observed(truth, np.arange(600, 3 * DAY, 30), ["radec"])
    starts = seen.times.searchsorted(seen.times[0] + np.array([0, 20, 44], "m8[h]"))
    fit = determine_orbit(seen[np.add.outer(starts, np.arange(5 if state is LOW else 15)).ravel()], STATION)
    assert fit.good and final_score(fit, truth)[1] < INSIDE
    if state[0] > 1e7:
        assert "too little of the orbit" in determine_orbit(seen[:15], STATION).problems[-1]


def test_short_tracks_of_a_molniya_orbit_are_joined_by_the_right_one():
    truth = orbit([0, -3326e3, -6652e3, 9601, 0, 0])
    seconds = np.add.outer([21000, DAY + 26000, 2 * DAY + 17000], np.arange(0, 70, 10.0)).ravel()
    fit = determine_orbit(observed(truth, seconds, ["radec"]), STATION)
    assert len(fit.observations) == 21 and fit.good and final_score(fit, truth)[1] < INSIDE


def test_fixes_whose_errors_wander_do_not_bend_the_orbit():
    truth, seconds = orbit(), np.arange(0, DAY / 2, 120)
    errors = lfilter([np.sqrt(1 - 0.94**2)], [1, -0.94], np.random.default_rng(0).normal(0, 10, (3, len(seconds)))).T
    fit = determine_orbit(Observations(shifted(EPOCH, seconds), truth(seconds)[:, :3] + errors, "position"))
    error, distance = score(fit.at(shifted(EPOCH, DAY)), truth(DAY))
    assert fit.good and fit.noise_density is None and error < 300 and max(distance, final_score(fit, truth)[1]) < INSIDE


def test_the_radiation_pressure_on_light_debris_is_estimated():
    truth, seconds = orbit([42164e3, 0, 0, 0, 3074, 50], radiation=4), np.arange(0, DAY, 1200)
    fit = determine_orbit(
        Observations(shifted(EPOCH, seconds), np.random.default_rng(0).normal(truth(seconds)[:, :3], 10), "position")
    )
    assert fit.good and fit.coefficients["radiation"][0] == pytest.approx(4, rel=0.1)


def test_a_clock_that_is_seconds_out_and_noisy_angles_are_named_for_what_they_are():
    seen = observed(orbit(), np.arange(600, DAY, 90), ["radec"])
    prior, late = space.orbit_prior(LOW), np.arange(len(seen)) < 7
    two = replace(seen, times=shifted(seen.times, 5.0 * late), stations=np.where(late, "Late", "Mesa"))
    fit = determine_orbit(two, [STATION, replace(STATION, name="Late")], prior, EPOCH)
    assert "clock" in fit.problems[0] and not len(fit.outliers) and final_score(fit, orbit())[1] < INSIDE
    assert fit.biases["Late clock"][0] == pytest.approx(5, abs=0.05)
    fit = determine_orbit(seen, STATION, prior, EPOCH, noise={"radec": space.ARCSECOND / 10})
    assert "radec errors are about 0.8" in fit.problems[0] and final_score(fit, orbit())[1] < INSIDE


def test_outliers_are_named_and_move_nothing(radar):
    rows, values = np.flatnonzero(radar.kinds == "range")[[0, 20, -1]], radar.values.copy()
    values[rows, 0] += [3e5, 5000, 250]
    fit = determine_orbit(replace(radar, values=values, sources=None), STATION, refraction="none")
    assert fit.good and fit.observations.sources[fit.outliers].tolist() == [f"row {row}" for row in rows]
    error, distance = final_score(fit, orbit())
    assert error < 100 and distance < INSIDE


def test_a_misplaced_station_is_named_with_its_offset(radar):
    fit = determine_orbit(radar, replace(STATION, latitude=35.02), refraction="none")
    assert not fit.good and "Mesa north" in fit.problems[0] and fit.noise_density is None
    assert fit.biases["Mesa north"][0] == pytest.approx(-2219, abs=3 * fit.biases["Mesa north"][1])


def test_past_the_table_of_earth_orientation_the_truth_is_still_inside():
    epoch, earth = utc("2060-01-01"), space.EarthOrientation([73459, 73462], [0.1, 0.1], [0.4, 0.4], [0.6, 0.6])
    truth = orbit(epoch=epoch)
    fit = determine_orbit(
        observed(truth, np.arange(600, DAY, 60), ["azel", "range"], epoch, earth), STATION, refraction="none"
    )
    error, distance = final_score(fit, truth, epoch)
    assert fit.good and 100 < error < 1000 and distance < INSIDE


def test_ranges_and_rates_timed_at_transmission_match_the_light_times(radar):
    times = radar.times[radar.kinds == "range"][::2]
    elements = elements_from(orbit()(space.seconds_between(EPOCH, times)))

    def round_trip(row, start):
        """Half of its length, and the time of its return, for a signal that leaves `start` seconds after a time."""

        def leg(bounce, end):
            line = cartesian_from(elements[row], bounce)[:3] - STATION.site(shifted(times[row], end))[:3]
            return np.linalg.norm(line) / erfa.CMPS - abs(end - bounce)

        bounce = brentq(leg, start, start + 1, (start,), 1e-12)
        return brentq(lambda end: leg(bounce, end), bounce, bounce + 1, xtol=1e-12)

    starts = np.array([-0.05, 0, 0.05])
    returns = np.array([[round_trip(row, start) for start in starts] for row in range(len(times))])
    ranges = (returns - starts) * erfa.CMPS / 2
    rates = (ranges[:, 2] - ranges[:, 0]) / (returns[:, 2] - returns[:, 0])
    parts = (Observations(times, *part, transmitted=True) for part in ((ranges[:, 1], "range"), (rates, "range_rate")))
    fit = determine_orbit(Observations.joined(parts), STATION, space.orbit_prior(LOW), EPOCH, refraction="none")
    assert fit.good and final_score(fit, orbit())[0] < 2
    assert np.abs(fit.residuals[fit.observations.kinds == "range_rate", 0]).max() < 0.01
    with pytest.raises(bk.ModelError, match="^prior: is needed"):
        determine_orbit(fit.observations, STATION)


def test_fixes_give_the_drag_and_the_same_belief_at_one_time_or_many_or_from_the_file(save, shell, tmp_path):
    truth, seconds = orbit([6778e3, 0, 0, 0, 4800, 5980], drag=0.05), np.arange(0, DAY / 2, 120)
    fixes = np.random.default_rng(0).normal(truth(seconds)[:, :3], 30)
    fixes[100, 0] += 1000
    fit = determine_orbit(Observations(shifted(EPOCH, seconds), fixes, "position"))
    assert fit.good and fit.coefficients["drag"][0] == pytest.approx(0.05, rel=0.15)
    asked = np.array([DAY, 1000.5, -3000, 1010, 0, DAY])
    many = fit.at(shifted(EPOCH, asked))
    for second, belief in zip(asked, many, strict=True):
        one = fit.at(shifted(EPOCH, second))
        assert score(one, belief.mean)[0] < 0.1 and score(one, truth(second))[1] < INSIDE
        np.testing.assert_allclose(one.std, belief.std, rtol=0.01)

    rows = [f"{time},{x},{y},{z}" for time, (x, y, z) in zip(fit.observations.times, fixes, strict=True)]
    log, result, ephemeris = (
        save("\n".join(["time,x_m,y_m,z_m", *rows]), "fixes.csv"),
        tmp_path / "o.json",
        tmp_path / "o.oem",
    )
    status, _, err = shell("orbit", log, "-o", result, "--oem", ephemeris, "--days", 0.6)
    assert status == 0 and "fixes.csv, line 102" in err and len(json.loads(result.read_text())["outliers"]) == 1
    stored, (written,) = space.read_trajectory(result).at(shifted(EPOCH, DAY)), space.read_ephemerides(ephemeris)
    assert score(stored, many.mean[0])[0] < 0.1 and score(stored, written.state(shifted(EPOCH, DAY)))[0] < 0.1
    np.testing.assert_allclose(stored.std, many.std[0], rtol=0.01)


def test_sentinel_3a_and_jason_2_are_predicted_a_day_on(data):
    for path in sorted((data / "precise").glob("*.sp3")):
        truth = space.read_observations(path)
        fixes = Observations(truth.times[:1440], np.random.default_rng(0).normal(truth.values[:1440], 5), "position")
        belief = determine_orbit(fixes).at(truth.times[2879])
        error, distance = score(belief, truth.values[2879])
        assert error < 100 and distance < 11.34 and np.linalg.norm(belief.std[:3]) < 1000


@pytest.mark.parametrize("spoilt", [[], [10, 50, 94]])
def test_lageos_2_matches_orekit(data, spoilt):
    stations = [
        Station("7090", -29.046495, 115.346744, 245.088),
        Station("7825", -35.316140, 149.009881, 804.975),
        Station("7119", 20.706489, -156.256923, 3056.97),
        Station("7941", 40.648672, 16.704613, 536.98),
    ]
    headers, rows = {}, []
    for key, *words in map(str.split, (data / "tracking/laser/lageos2_20160214.npt").read_text().lower().splitlines()):
        headers[key] = words
        if key == "11":
            day = utc("{}-{:0>2}-{:0>2}".format(*headers["h4"][1:4]))
            rows.append((shifted(day, float(words[0])), float(words[1]) * erfa.CMPS / 2 + 0.251, headers["h2"][1]))
    times, ranges, names = map(np.array, zip(*rows, strict=True))
    ranges[spoilt] += 3000
    truth = rotated(EME2000_TO_GCRS, np.array([7526994.072, -9646309.832, 1464110.239, 3033.794, 1715.265, -4447.659]))
    prior, epoch = space.orbit_prior(truth + [3000, -3000, 1000, 1, -1, 1]), "2016-02-13T16:00"
    fit = determine_orbit(Observations(times, ranges, "range", names, transmitted=True), stations, prior, epoch)
    assert fit.good and len(fit.outliers) == len(spoilt) and score(fit.at(epoch), truth)[0] < 3


def test_amateur_sightings_fit_with_no_prior_and_agree_with_their_element_set(data):
    folder = data / "tracking/amateur_iod"
    fit = determine_orbit(space.read_observations(folder / "24680.txt"), space.read_stations(folder / "stations.txt"))
    assert fit.good and not len(fit.outliers)
    assert score(fit.at(), space.read_elements(folder / "24680.txt")[0].state(fit.observations.times[-1]))[0] < 3000
