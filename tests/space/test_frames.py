from datetime import datetime, timedelta, timezone
from pathlib import Path

import astropy_iers_data as iers
import erfa
import numpy as np
import pytest

from beliefkit import FormatError, ModelError
from beliefkit.space import EarthOrientation, Station, fixed_to_celestial, read_earth_orientation, seconds_between
from beliefkit.space.earth.frames import teme_to_celestial
from beliefkit.space.earth.iers import packaged_orientation
from beliefkit.space.earth.stations import sun_position
from beliefkit.space.earth.times import from_system, utc
from beliefkit.space.orbit.elements import MU, cartesian_from, elements_from


def test_elapsed_time_counts_leap_seconds():
    assert seconds_between("2016-12-31T23:59:59", "2017-01-01T00:00:00") == 2
    assert from_system(utc("2020-09-17T00:00:00"), "GPS") == np.datetime64("2020-09-16T23:59:42")
    assert utc(datetime(2020, 1, 1, 2, tzinfo=timezone(timedelta(hours=2)))) == np.datetime64("2020-01-01")


@pytest.mark.parametrize("bad", [59107.5, "yesterday", "2016-12-31T23:59:60", np.datetime64("NaT"), "3020-01-01"])
def test_what_is_not_a_time_is_refused(bad):
    with pytest.raises(ModelError, match="^epoch:"):
        utc(bad, "epoch")


@pytest.mark.portability
def test_frames_match_vallados_worked_example():
    """Vallado, Crawford, Hujsak and Kelso, "Revisiting Spacetrack Report #3", 6 April 2004."""
    time, earth = utc("2004-04-06T07:51:28.386009"), EarthOrientation(53101, -0.140682, 0.333309, -0.4399619)
    celestial = [5102508.958, 6123011.401, 6378136.928]
    np.testing.assert_allclose(
        fixed_to_celestial(time, earth) @ [-1033479.383, 7901295.275, 6380356.596], celestial, rtol=0, atol=0.1
    )
    np.testing.assert_allclose(
        teme_to_celestial(time) @ [5094180.162, 6127644.660, 6380344.533], celestial, rtol=0, atol=0.1
    )


def test_earth_orientation_is_smooth_across_a_leap_second_and_is_not_extrapolated():
    earth = EarthOrientation([57753, 57754], [0, 0], [0, 0], [-0.4, 0.6])
    assert earth.at(utc("2016-12-31T12:00"))[2] == pytest.approx(-0.4)
    with pytest.raises(ModelError, match="covers MJD 57753 to 57754"):
        earth.at(utc("2017-01-05"))


def test_elements_keep_the_constants_of_two_body_motion_and_convert_back():
    rng = np.random.default_rng(0)
    e, angle = rng.uniform(0, 0.979, 5000), rng.uniform(-np.pi, np.pi, (2, 5000))
    a = 7e6 / (1 - e)
    elements = np.column_stack(
        [np.sqrt(MU / a**3), e * np.cos(angle[0]), e * np.sin(angle[0]), rng.normal(size=(5000, 2)), angle[1]]
    )
    r, v = np.split(states := cartesian_from(elements), 2, axis=1)
    np.testing.assert_allclose(np.vecdot(v, v) / 2 - MU / np.linalg.norm(r, axis=1), -MU / (2 * a), rtol=1e-11)
    np.testing.assert_allclose(
        (cartesian_from(elements, 0.05) - cartesian_from(elements, -0.05))[:, :3] / 0.1, v, atol=1e-3
    )
    np.testing.assert_allclose(elements_from(states), elements, rtol=1e-9, atol=1e-11)


def test_a_telescope_needs_the_object_up_and_lit_and_the_sky_dark():
    station, times = Station("", 0, 0), utc(["2024-03-20T00:07", "2024-03-20T03:00", "2024-03-20T12:00"])
    overhead = station.site(times)[:, :6] * (42164 / 6378)
    assert erfa.sepp(overhead[0, :3], -sun_position(times[0])) < 0.01  # Local midnight at the equinox: an eclipse.
    assert station.visible(overhead, times).tolist() == [False, True, False]
    assert station.visible(overhead, times, optical=False).all() and not station.visible(-overhead, times).any()


def test_the_installed_table_is_the_default_and_knows_less_past_its_end():
    time, table = utc("2004-04-06T07:51:28.386009"), packaged_orientation()
    found = fixed_to_celestial(time) @ [-1033479.383, 7901295.275, 6380356.596]
    np.testing.assert_allclose(found, [5102508.958, 6123011.401, 6378136.928], rtol=0, atol=0.5)  # Vallado's.
    assert not table.error(time).any()
    for outside in utc(["1965-01-01", "2150-01-01"]):
        assert abs(table.at(outside)[2]) < 0.9 and table.error(outside)[2] * 6378e3 > 200


def test_iers_files_are_read_as_downloaded(save):
    finals, c04 = (read_earth_orientation(path) for path in (iers.IERS_A_FILE, iers.IERS_B_FILE))
    times = utc("2005-01-01") + np.arange(0, 6000, 7).astype("m8[D]")
    np.testing.assert_allclose(fixed_to_celestial(times, finals), fixed_to_celestial(times, c04), rtol=0, atol=2e-8)
    assert finals.mjd[-1] - finals.measured_until > 300
    for text in (
        "  Date  MJD  x  y  UT1-UTC\n\n2016  12   1  57723   0.129000  -0.267000  -0.3697000   0.0014\n",
        "MJD;Year;Type;x_pole;y_pole;Type;UT1-UTC\n57723;2016;final;0.129;-0.267;final;-0.3697\n57724;2016;;;;;\n",
        "DATE,MJD,X,Y,UT1-UTC,DATA_TYPE\n2016-12-01,57723,0.129,-0.267,-0.3697,O\n",
    ):
        table = read_earth_orientation(save(text))
        assert [*table.mjd, *table.xp, *table.yp, *table.ut1_minus_utc] == [57723, 0.129, -0.267, -0.3697]
    with pytest.raises(FormatError, match="line 3"):
        read_earth_orientation(save(Path(iers.IERS_A_FILE).read_text()[: 2 * 188 + 62]))
