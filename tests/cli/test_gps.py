import re

import numpy as np
import pandas as pd
import pytest
from pyproj import Geod

EARTH = Geod(ellps="WGS84")
PLACES = {"Istria": (45.3, 13.7), "date line": (-17, 179.99), "north pole": (89.995, 0), "south pole": (-90, 0)}


def journey(kind="car", place=(45.3, 13.7), fixes=600, noise=5.0, outliers=0.0, seed=0):
    """True positions and speeds, and a log of noisy fixes. Speed and course change at random moments."""
    top, gap, turning = {"walk": (2, 1, 30), "car": (25, 1, 18), "ship": (10, 30, 0.2), "airliner": (260, 10, 1.5)}[
        kind
    ]
    rng, parts = np.random.default_rng(seed), 10
    (latitude, longitude), course, speed = place, 80.0, top * 0.8
    truth, goal, turn, dt = [], speed, 0.0, gap / parts
    for fix in range(fixes):
        truth.append((latitude, longitude, speed))
        if rng.random() < 0.03:
            goal, turn = top * rng.uniform(0.7 if kind == "airliner" else 0, 1), turning * rng.choice([-1, 1])
        turn *= rng.random() > 0.2 and fix > 10
        for _ in range(parts):
            speed += np.clip(goal - speed, -0.1 * top / parts, 0.1 * top / parts)
            longitude, latitude, back = EARTH.fwd(longitude, latitude, course + turn * dt, speed * dt)
            course = back + 180
    truth = pd.DataFrame(truth, columns=["latitude", "longitude", "speed"])
    errors = np.where(rng.random(fixes) < outliers, rng.uniform(100, 2000, fixes), rng.rayleigh(noise, fixes))
    lon, lat, _ = EARTH.fwd(truth.longitude, truth.latitude, rng.uniform(0, 360, fixes), errors)
    return truth, pd.DataFrame({"time": gap * np.arange(fixes), "latitude": lat, "longitude": lon})


def distances(a, b):
    return np.array(EARTH.inv(*(np.asarray(x) for x in (a.longitude, a.latitude, b.longitude, b.latitude)))[2])


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def learned_std(outcome):
    return float(re.search(r"learned: position_std ([\d.]+)", outcome.err)[1])


@pytest.mark.parametrize("place", PLACES)
def test_a_drive_anywhere_on_earth_is_nearer_the_truth_than_its_fixes(command, place):
    truth, log = journey(place=PLACES[place])
    outcome = command("track", "gps", "log.csv", files={"log.csv": log})
    filtered, smoothed = outcome.table, command("track", "gps", "log.csv", "--smooth").table
    assert rms(distances(filtered, truth)) < 0.8 * rms(distances(log, truth))
    assert rms(distances(smoothed, truth)) < 0.55 * rms(distances(log, truth))
    assert rms((smoothed.speed - truth.speed)[5:]) < 1.5
    assert learned_std(outcome) == pytest.approx(5, rel=0.1)
    assert np.mean(distances(filtered, truth) < 2.45 * filtered.position_std) > 0.9


@pytest.mark.parametrize("kind", ["walk", "car", "ship", "airliner"])
def test_wild_fixes_are_set_aside(command, kind):
    truth, log = journey(kind, outliers=0.02)
    table = command("track", "gps", "log.csv", "--smooth", files={"log.csv": log}).table
    assert np.quantile(distances(table, truth), 0.99) < 0.1 * np.quantile(distances(log, truth), 0.99)


@pytest.mark.portability
def test_course_is_a_compass_bearing_and_a_forecast_crosses_the_pole(command):
    log = {"Time (s)": 10 * np.arange(10), "Lat": 89.89 + 0.01 * np.arange(10), "Lng": 30}
    table = command("track", "gps", "log.csv", "--forecast", 3, files={"log.csv": log}).table
    np.testing.assert_allclose(table[["latitude", "longitude", "speed"]].iloc[-1], [89.99, -150, 111.69], atol=0.01)
    np.testing.assert_allclose(table.course[[9, 12]], [0, 180], atol=1e-3)


def test_a_pipe_learns_as_it_goes_however_its_rows_arrive(command, monkeypatch):
    text = journey(noise=20)[1].to_csv(index=False)
    whole = command("track", "gps", stdin=text)
    monkeypatch.setattr("beliefkit.io.tables.delimited.BLOCK_BYTES", 701)
    assert command("track", "gps", stdin=text).out == whole.out
    assert learned_std(whole) == pytest.approx(20, rel=0.1)


def test_fitted_noise_is_a_model_file_with_which_a_log_resumes_exactly(command):
    log = journey()[1]
    command("fit", "gps", "all.csv", "-o", "car.toml", files={"all.csv": log, "a.csv": log[:200], "b.csv": log[200:]})
    whole = command("track", "gps", "all.csv").out.splitlines()
    assert len(whole) == 601
    command("track", "car.toml", "a.csv", "--save", "state.bk")
    assert command("track", "car.toml", "b.csv", "--resume", "state.bk").out.splitlines()[1:] == whole[201:]


def test_a_fleet_shares_its_noise_and_each_vehicle_keeps_its_own_place(command):
    journeys = {name: journey(place=place, fixes=150, seed=len(name)) for name, place in PLACES.items()}
    fleet = pd.concat([log.assign(id=name) for name, (_, log) in journeys.items()]).sort_values("time", kind="stable")
    table = command("track", "gps", "log.csv", "--track", "id", files={"log.csv": fleet}).table
    for name, (truth, log) in journeys.items():
        assert rms(distances(table[table.track == name], truth)) < 0.85 * rms(distances(log, truth))


def test_unix_milliseconds_and_fixes_of_zero_are_understood(command):
    truth, log = journey(fixes=100)
    log.loc[40:59, ["latitude", "longitude"]] = 0
    outcome = command("track", "gps", "log.csv", files={"log.csv": log.assign(time=1.7e12 + 1000 * log.time)})
    assert np.median(np.abs(outcome.table.speed - truth.speed)) < 2
    assert distances(outcome.table, truth).max() < 1000
    assert "20 fixes are exactly 0, 0" in outcome.err


def test_the_sound_real_file_gives_a_row_near_each_fix(command, shared):
    path = shared / "data/general/gps/around-visnjan-with-car.gpx"
    points = pytest.importorskip("gpxpy").parse(path.read_text()).tracks[0].segments[0].points
    fixes = pd.DataFrame({"latitude": [p.latitude for p in points], "longitude": [p.longitude for p in points]})
    table = command("track", "gps", path).table
    assert len(table) == 104
    assert distances(table, fixes).max() < 8
    legs = [a.speed_between(b) for a, b in zip(points, points[1:], strict=False)]
    assert np.corrcoef(table.speed[1:], legs)[0, 1] > 0.95


def test_real_fixes_with_no_time_are_copied_and_counted(command, shared):
    outcome = command("track", "gps", shared / "data/general/gps/korita-zbevnica.gpx")
    assert (len(outcome.table), outcome.table.speed.isna().sum(), outcome.table.latitude[0]) == (871, 358, 45.380600095)
    assert "358 fixes have no time" in outcome.err
    assert 0.5 < outcome.table.speed.median() < 2


def test_a_real_broken_clock_is_named_and_a_fixed_step_gets_round_it(command, shared):
    path = shared / "data/general/gps/Mojstrovka.gpx"
    assert "the clock is broken" in command("track", "gps", path).error
    assert len(command("track", "gps", path, "--dt", 30).table) == 184


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("time,lat,lon\n0,120,45\n", "line 2: the fix is [120.0, 45.0], but a latitude is"),
        ("time,lat,lon\n0,1,\n1,1,\n", "no row has both"),
        ("time,lat,lon\n" + "".join(f"12{i // 60:02}{i % 60:02},1,1\n" for i in range(40, 80)), "%H%M%S"),
        ("lat,lon\n1,1\n", "needs each row's time"),
        ("time,lat,lon\n,1,1\n,1,1\n", "no fix has a time"),
        ("time,lat,lon\n" + "".join(f"{9 - i},1,1\n" for i in range(9)), "newest to oldest"),
        ("time,lat,lon\n" + "".join(f"{45000 + i / 86400},{1 + i / 1e4},1\n" for i in range(9)), "--time-unit"),
    ],
)
def test_a_log_that_cannot_be_a_track_is_refused(command, log, message):
    assert message in command("track", "gps", "log.csv", files={"log.csv": log}).error


def northward(**columns):
    """A fix a second, at 11.1 m/s."""
    return {**columns, "lat": 48 + 1e-4 * np.arange(20), "lng": 11}


MOMENTS = pd.date_range("2025-03-14 23:59:50", periods=20, freq="s")


@pytest.mark.parametrize(
    "clock",
    [
        {"Timestamp (UTC)": MOMENTS},
        {"recorded_at": MOMENTS},
        {"time": MOMENTS.time},
        {"date": MOMENTS.date, "clock": MOMENTS.time},
        {"time_ms": 1000 * np.arange(20)},
        {"Time [min]": np.arange(20) / 60},
    ],
    ids=lambda clock: " ".join(clock),
)
def test_a_clock_is_found_and_read_in_seconds_whatever_it_is_called(command, clock):
    outcome = command("track", "gps", "log.csv", files={"log.csv": northward(**clock)})
    assert outcome.table.speed.iloc[-1] == pytest.approx(11.12, abs=0.02)
    assert "warning" not in outcome.err


def test_times_that_may_be_milliseconds_are_pointed_out(command):
    files = {"log.csv": northward(time=51234 + 1000 * np.arange(20))}
    assert "--time-unit ms" in command("track", "gps", *files, files=files).err
    assert "warning" not in command("track", "gps", *files, "--time-unit", "s").err


def test_half_a_fix_is_no_fix(command):
    log = pd.DataFrame(northward(time=np.arange(20)))
    log.loc[15, "lat"] = np.nan
    outcome = command("track", "gps", "log.csv", files={"log.csv": log})
    assert outcome.table.latitude[15] == pytest.approx(48.0015, abs=1e-5)
    assert "1 fixes lack a latitude or a longitude" in outcome.err


@pytest.mark.parametrize("kind", ["walk", "ship", "airliner"])
def test_learned_noise_passes_its_own_check(command, kind):
    files = {"log.csv": journey(kind, outliers=0.02)[1]}
    assert "looks tuned" in command("track", "gps", "log.csv", "--check", files=files).err


@pytest.mark.parametrize("name", ["around-visnjan-with-car.gpx", "korita-zbevnica.gpx"])
def test_noise_fitted_to_a_real_log_passes_the_check(command, shared, name):
    path = shared / "data/general/gps" / name
    command("fit", "gps", path, "-o", "fitted.toml")
    assert "looks tuned" in command("track", "fitted.toml", path, "--check").err


@pytest.mark.parametrize(("stated", "fault"), [(2, "too small"), (20, "too large")])
def test_the_advice_on_a_wrong_noise_raises_the_likelihood_and_passes(command, stated, fault):
    files = {"m.toml": f"[gps]\nposition_std = {stated}\n", "log.csv": journey()[1]}
    before = command("track", *files, "--check", files=files).err
    assert f"sensor noise looks {fault}" in before
    advice = "\n".join(re.findall(r"\w+ = [\d.e+-]*\d", before))
    after = command("track", *files, "--check", files={"m.toml": f"[gps]\n{advice}\n"}).err
    old, new = (float(re.search(r"log-likelihood (-[\d.]+)", text)[1]) for text in (before, after))
    assert new > old + 50
    assert "looks tuned" in after


def test_a_receiver_that_worsens_after_the_noise_is_learned_fails_the_check(command):
    good, bad = (journey(fixes=3500, noise=noise)[1] for noise in (3, 15))
    outcome = command("track", "gps", "log.csv", "--check", files={"log.csv": pd.concat([good[:2100], bad[2100:]])})
    assert "does not look tuned" in outcome.err
