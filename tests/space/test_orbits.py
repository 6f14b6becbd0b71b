import json

import erfa
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import beliefkit as bk
from beliefkit import space
from beliefkit.space import (
    ARCSECOND,
    Observations,
    Station,
    determine_orbit,
    orbit_motion,
    to_cartesian,
    to_equinoctial,
)
from beliefkit.space.earth.frames import EME2000_TO_GCRS, rotated
from beliefkit.space.earth.times import shifted, utc
from beliefkit.space.orbit.elements import EARTH_RADIUS, MU

EPOCH = utc("2020-09-16T04:50:00")
G04 = np.array([21823498.896, -9966805.677, 11360508.056, 2185.846389, 1702.400057, -2710.773285])
TRANSFER = np.array([-40541446.0, -9905358, 206777, 759.07, -1476.52, 354.79])
SPREAD = np.repeat([1e3, 0.1], 3)
STATION = Station("", 32.9, -105.5, 2225)


def tracker(kind, motion):
    return kind(bk.Model(motion, bk.Sensor(np.eye(6), noise_cov=1)))


def score(belief, truth):
    """The error of the position, and its squared Mahalanobis distance."""
    error = belief.mean[:3] - truth[:3]
    return np.linalg.norm(error), error @ np.linalg.solve(belief.cov[:3, :3], error)


def test_both_forms_of_motion_match_scipy_and_each_other():
    pole, plain = space.fixed_to_celestial(EPOCH)[:, 2], ("j2", "sun", "moon")

    def rate(t, x):
        r, distance, tt = x[:3], np.linalg.norm(x[:3]), 2459108.5 + (17400 + 69.184 + t) / 86400
        sine = r @ pole / distance
        pull = -MU * r / distance**3
        pull += (
            1.5
            * 1.08262668e-3
            * MU
            * EARTH_RADIUS**2
            / distance**4
            * ((5 * sine**2 - 1) * r / distance - 2 * sine * pole)
        )
        for mu, body in ((1.32712440018e20, -erfa.epv00(tt, 0)[0]["p"]), (4.9028e12, erfa.moon98(tt, 0)["p"])):
            body = body * erfa.DAU
            pull += mu * ((body - r) / np.linalg.norm(body - r) ** 3 - body / np.linalg.norm(body) ** 3)
        return np.append(x[3:], pull)

    truth, prior = (
        solve_ivp(rate, (0, 4e4), TRANSFER, "DOP853", rtol=1e-12).y[:, -1],
        bk.Gaussian(TRANSFER, 1e-6 * SPREAD**2),
    )
    straight, curved = (
        tracker(bk.ExtendedKalmanFilter, orbit_motion(EPOCH, 1, elements, 1e-7, plain)).predict(start, dt=4e4, t=4e4)
        for elements, start in (("cartesian", prior), ("equinoctial", to_equinoctial(prior)))
    )
    assert score(straight, truth)[0] < 3 and score(to_cartesian(curved), truth)[0] < 3
    np.testing.assert_allclose(
        to_cartesian(curved).cov / np.outer(straight.std, straight.std),
        np.corrcoef(straight.sample(100_000, 0).T),
        atol=0.02,
    )
    back = tracker(bk.ExtendedKalmanFilter, orbit_motion(shifted(EPOCH, 4e4), -1, forces=plain)).predict(
        curved, dt=4e4, t=4e4
    )
    assert score(to_cartesian(back), TRANSFER)[0] < 3


@pytest.mark.parametrize("name", ["UnscentedKalmanFilter", "ParticleFilter"])
def test_every_filter_takes_the_motion_natively(name):
    motion, start = orbit_motion(EPOCH, 1), to_equinoctial(bk.Gaussian(G04, SPREAD**2))
    expected = to_cartesian(tracker(bk.ExtendedKalmanFilter, motion).predict(start, dt=3e4, t=3e4))
    other = tracker(getattr(bk, name), motion)
    found = to_cartesian(other.predict(start, dt=3e4, t=3e4))
    assert other.compiled and score(expected, found.mean)[1] < 0.05
    np.testing.assert_allclose(found.std, expected.std, rtol=0.15)


def test_process_noise_in_elements_is_a_white_acceleration_over_steps_however_short():
    moving, rng = tracker(bk.ExtendedKalmanFilter, orbit_motion(EPOCH, 1, noise_density=1e-7)), np.random.default_rng(0)
    for dt in 10 ** rng.uniform(-6, 1.5, 200):
        exact = bk.Gaussian([1.6e-4, 0.7 * rng.random(), 0.1, *rng.normal(0, 0.5, 2), rng.uniform(-3, 3)], 0)
        cov = to_cartesian(moving.predict(exact, dt=dt, t=dt)).cov
        np.testing.assert_allclose(cov[3:, 3:] / (1e-7 * dt), np.eye(3), atol=1e-3)


def test_the_sun_and_moon_are_not_held_past_their_table():
    with pytest.raises(bk.ModelError):
        tracker(bk.ExtendedKalmanFilter, orbit_motion(EPOCH, 1, "cartesian")).predict(bk.Gaussian(G04, 1), dt=1, t=2e5)


def test_a_singular_belief_converts_there_and_back():
    rng = np.random.default_rng(0)
    for root in rng.normal(size=(100, 6, 3)) * SPREAD[:, None] * (rng.random((100, 6, 1)) < 0.8):
        back = to_cartesian(to_equinoctial(bk.Gaussian(G04, root @ root.T)))
        np.testing.assert_allclose((back.cov - root @ root.T) / np.outer(SPREAD, SPREAD), 0, atol=1e-9)


def test_a_belief_in_the_wrong_coordinates_is_refused():
    belief = bk.Gaussian(G04, SPREAD**2)
    np.testing.assert_allclose(to_cartesian(to_equinoctial(belief)).cov, belief.cov, atol=1e-6)
    with pytest.raises(bk.ModelError, match="already Cartesian"):
        to_cartesian(belief)
    with pytest.raises(bk.ModelError, match="inside the Earth"):
        to_equinoctial(to_equinoctial(belief))


def reading(sensor, state, **inputs):
    quiet = bk.ExtendedKalmanFilter(bk.Model(bk.Motion(np.eye(6)), sensor))
    zero = np.zeros(1 if "ranging" in inputs and inputs.pop("ranging") else 2)
    return -quiet.correct(bk.Gaussian(state, 0), zero, **inputs).step.innovation


def test_azimuth_elevation_and_refraction_match_erfa():
    site = STATION.site(EPOCH, space.EarthOrientation(59108, 0, 0, 0))
    star = np.append(1e17 * erfa.s2c(5.0, 0.2), np.zeros(3))
    ra, dec = erfa.c2s(erfa.c2i06a(2459108.5, 0.2022) @ star[:3])
    for refraction, pressure in (("none", 0), ("optical", 773)):
        place = np.radians([STATION.longitude, STATION.latitude])
        azimuth, zenith = erfa.atio13(ra, dec, 2459108.5, 17400 / 86400, 0, *place, 2225, 0, 0, pressure, 0, 0.5, 0.55)[
            :2
        ]
        found = reading(space.az_el(1, "cartesian", refraction), star, site=site)
        assert erfa.seps(*found, azimuth, np.pi / 2 - zenith) < (2 if pressure else 0.02) * ARCSECOND


def test_range_is_half_the_round_trip_of_light():
    down = up = 0.0
    for _ in range(4):
        bounce = G04[:3] - G04[3:] * down
        down = np.linalg.norm(bounce - STATION.site(EPOCH)[:3]) / erfa.CMPS
        up = np.linalg.norm(bounce - STATION.site(shifted(EPOCH, -down - up))[:3]) / erfa.CMPS
    found = reading(space.two_way_range(1, "cartesian"), G04, site=STATION.site(EPOCH), ranging=True)
    assert found == pytest.approx(erfa.CMPS * (down + up) / 2, abs=0.02)


@pytest.fixture(scope="module")
def low_passes():
    """A day of telescope readings of a low satellite that follows SGP4, which knows more forces than the filter."""
    truth = space.ElementSet("", 1, EPOCH, 15.2, 0.001, 53, 40, 10, 20, 1e-4)
    times = shifted(EPOCH, np.arange(0, 86400, 30))
    times = times[STATION.visible(truth.state(times), times, optical=False)]
    line = truth.state(times)[:, :3] - STATION.site(times)[:, :3]
    line -= truth.state(times)[:, 3:] * np.linalg.norm(line, axis=1, keepdims=True) / erfa.CMPS
    angles = np.transpose(erfa.c2s(line)) + np.random.default_rng(0).normal(0, ARCSECOND / 2, (len(times), 2))
    return truth, Observations(times, angles)


def test_a_low_orbit_is_found_from_a_later_prior_and_is_known_at_any_time(low_passes):
    truth, seen = low_passes
    prior = space.orbit_prior(truth.state(seen.times[-1]) + [900, -900, 900, 1, -1, 1], 1000)
    fit = determine_orbit(seen, STATION, prior, seen.times[-1])
    assert fit.good and np.abs(fit.residuals).max() < 3 * ARCSECOND
    for time in (*shifted(seen.times[[0, 3, -1]], [-600, 10, 600]), seen.times[-1]):
        error, distance = score(fit.at(time), truth.state(time))
        assert error < 500 and distance < 14


def test_another_satellites_prior_is_not_a_good_fit(low_passes):
    truth, seen = low_passes
    wrong = space.orbit_prior(truth.state(shifted(seen.times[0], 20)), 1000)
    assert not determine_orbit(seen, STATION, wrong, seen.times[0]).good


@pytest.mark.parametrize(
    "bad", [{"noise": 1e-6}, {"noise": {"radec": 0}}, {"bias": {"ra": 1}}, {"epoch": 5}, {"prior": G04}]
)
def test_a_bad_argument_is_named(low_passes, bad):
    with pytest.raises(bk.ModelError, match=f"^{next(iter(bad))}:"):
        determine_orbit(low_passes[1], STATION, **{"prior": space.orbit_prior(G04), "epoch": EPOCH} | bad)


def gps_fit(data, designator, prior, epoch, **options):
    folder = data / "tracking/gps_optical"
    rows = [row for path in folder.glob(f"*{designator}*.json") for row in json.loads(path.read_text())]
    seen = Observations([row["Time"] for row in rows], [[row["RightAscension"], row["Declination"]] for row in rows])
    stations, earth = (
        space.read_stations(folder / "station.csv"),
        space.read_earth_orientation(folder / "earth_orientation.csv"),
    )
    return determine_orbit(seen, stations, prior, epoch, earth, {"radec": 0.6 * ARCSECOND}, **options), stations[0]


@pytest.mark.parametrize(("km", "allowed"), [(1, 6e3), (10, 25e3), (100, 25e3)])
def test_g04_is_held_across_two_days(data, km, allowed):
    fit, _ = gps_fit(data, "18109A", bk.Gaussian(G04 + km * SPREAD * [1, -1, 1, -1, 1, -1], (km * SPREAD) ** 2), EPOCH)
    error, distance = score(fit.at("2020-09-17T11:59:42"), [-26466706.244, 806780.887, 2330159.135])
    assert fit.good and error < allowed and distance < 11.34 and 1.3 < fit.run.steps.nis.mean() < 2.2
    assert np.sqrt(np.mean(fit.innovations[np.r_[5:77, 82:149]] ** 2, axis=0)).max() < 0.6 * ARCSECOND


def test_g28_is_predicted_from_one_track(data):
    prior = bk.Gaussian([17141795.074, -18069893.933, 9582528.666, 967.111905, 2352.878379, 2897.568706], SPREAD**2)
    fit, station = gps_fit(data, "00040A", prior, "2020-09-17T06:59:42")
    time, truth = "2020-09-17T07:14:42", np.array([17863749.966, -15804424.926, 12100959.529])
    (error, distance), line = score(fit.at(time), truth), truth - station.site(time)[:3]
    assert error < 300 and distance < 11.34
    assert np.linalg.norm(np.cross(fit.at(time).mean[:3] - truth, line / np.linalg.norm(line))) < 80


def test_the_command_fits_w3b_from_five_stations_and_picks_its_own_process_noise(data, save, shell):
    folder, lines = data / "tracking/w3b", ["time,station,az_deg,el_deg,range_km"]
    for time, kind, station, *values in (line.split() for line in (folder / "W3B.aer").open() if line[0] == "2"):
        lines.append(",".join([time, station, *(["", "", *values] if kind == "RANGE" else [*values, ""])]))
    guess, truth = rotated(
        EME2000_TO_GCRS, np.loadtxt(folder / "orbits.csv", delimiter=",", skiprows=1, usecols=range(3, 9))
    )
    status, out, err = shell(
        *("orbit", save("\n".join(lines)), "--station", folder / "stations.csv", "--range-offset", 5969),
        *("--state", ",".join(map(str, guess)), "--position-std", 1e5, "--velocity-std", 10),
        *("--epoch", "2010-11-02T02:56:15.690", "--at", "2010-11-02T02:56:15.690"),
        *("--earth-orientation", folder / "earth_orientation.csv"),
    )
    assert status == 0, err
    record = json.loads(out)
    error, distance = score(bk.Gaussian(record["state"], record["covariance"]), truth)
    assert error < 600 and distance < 11.34 and record["noise_density"] == 1e-7 and len(record["residuals"]) == 521


def test_the_command_matches_the_real_tdm_to_the_precise_orbit_only_once_corrected(data, shell, tmp_path):
    folder, result = data / "tracking/gps_optical", tmp_path / "orbit.json"
    common = "orbit", *folder.glob("*.tdm"), "--station", folder / "station.csv", "--angle-bias-std", 0
    common += "--earth-orientation", folder / "earth_orientation.csv"
    precise = (
        "--state",
        "17171140.9,-4118933.5,19471690.6,-774.0908,3547.6340,1460.9433",
        "--epoch",
        "2020-09-17T04:14:42",
    )
    status, out, err = shell(*common, *precise, "--position-std", 1)
    assert status == 1 and "not a good fit" in err and not json.loads(out)["good_fit"]
    corrected = *common, "--aberration", "--time-shift", 0.21
    assert shell(*corrected, *precise, "--position-std", 1, "-o", result, "--residuals", tmp_path / "left.csv")[0] == 0
    assert max(json.loads(result.read_text())["rms"].values()) < 0.8
    assert np.abs(np.loadtxt(tmp_path / "left.csv", delimiter=",", skiprows=1, usecols=(2, 3))).max() < 3
    status, _, err = shell(*corrected, "--prior", result)
    assert status == 0 and "count twice" in err


def test_the_command_starts_from_an_element_set(low_passes, save, shell):
    truth, seen = low_passes
    keys = [
        "MEAN_MOTION",
        "ECCENTRICITY",
        "INCLINATION",
        "RA_OF_ASC_NODE",
        "ARG_OF_PERICENTER",
        "MEAN_ANOMALY",
        "BSTAR",
    ]
    stale = dict(zip(keys, [15.2001, 0.001, 53.002, 40, 10, 20.02, 0], strict=True)) | {"EPOCH": str(EPOCH)}
    prior = save(
        json.dumps([stale | {"NORAD_CAT_ID": 7}, stale | {"NORAD_CAT_ID": 8, "MEAN_ANOMALY": 99}]), "sets.json"
    )
    rows = [f"{time},{ra},{dec}" for time, (ra, dec) in zip(seen.times, np.degrees(seen.values), strict=True)]
    common = "orbit", save("\n".join(["time,ra,dec", *rows])), "--station", "32.9,-105.5,2225", "--prior", prior
    assert "Pick one with --object" in shell(*common)[2]
    record = json.loads(shell(*common, "--object", 7)[1])
    assert np.linalg.norm(record["state"][:3] - truth.state(seen.times[-1])[:3]) < 200
    save("\n".join(["object,time,ra,dec", *(f"00007,{row}" for row in rows)]))
    assert json.loads(shell(*common)[1])["state"] == record["state"]
