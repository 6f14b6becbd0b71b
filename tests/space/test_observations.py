import contextlib
import warnings

import erfa
import numpy as np
import pytest

from beliefkit import FormatError, ModelError
from beliefkit.space import Observations, fixed_to_celestial, read_elements, read_observations, read_stations, read_tdm

METADATA = {
    "TIME_SYSTEM": "UTC",
    "PARTICIPANT_1": "DISH",
    "PARTICIPANT_2": "SAT",
    "PATH": "1,2,1",
    "ANGLE_TYPE": "AZEL",
}
RECORDS = [("ANGLE_1", 1, 350.0), ("ANGLE_2", 1, 20.0), ("RANGE", 0, 4000.0)]


def at(seconds):
    return np.datetime64("2020-01-01", "ns") + np.round(np.multiply(seconds, 1e9)).astype("m8[ns]")


def kvn(records=RECORDS, **changes):
    settings = [f"{key} = {value}" for key, value in (METADATA | changes).items() if value is not None]
    records = [f"{key} = {at(60 * minute)} {value}" for key, minute, value in records]
    return "\n".join(
        ["CCSDS_TDM_VERS = 2.0", "META_START", *settings, "META_STOP", "DATA_START", *records, "DATA_STOP"]
    )


def xml():
    lines = [
        "<tdm><body><segment>",
        "<metadata>",
        *(f"<{k}>{v}</{k}>" for k, v in METADATA.items()),
        "</metadata><data>",
    ]
    for key, minute, value in RECORDS:
        lines += [
            "<observation>",
            f"<EPOCH>2020-001T00:0{minute}:00</EPOCH>",
            f"<{key}>{value}</{key}>",
            "</observation>",
        ]
    return "\n".join([*lines, "</data></segment></body></tdm>"])


CSV = """Pass 12
Time;Station;Object;Az (deg);El (deg);Range (km)
2020-01-01 00:01;DISH;SAT;350,0;20;
2020-01-01 00:00;DISH;SAT;;;4000"""


@pytest.mark.parametrize("text", [kvn(), xml(), CSV], ids=["kvn", "xml", "csv"])
def test_every_form_gives_the_same_readings_in_order(save, text):
    seen = read_observations(save(text), "one-way")
    np.testing.assert_allclose(seen.values, [[4e6, np.nan], np.radians([350, 20])])
    np.testing.assert_array_equal(seen.times, np.array(["2020-01-01T00:00", "2020-01-01T00:01"], "M8[ns]"))
    assert (seen.kinds.tolist(), set(seen.stations), set(seen.targets)) == (["range", "azel"], {"DISH"}, {"SAT"})


def test_time_systems_corrections_and_delays_are_applied_once(save):
    changes = {"TIME_SYSTEM": "TAI", "CORRECTION_ANGLE_1": 11, "CORRECTION_RANGE": 2, "TRANSMIT_DELAY_1": 1e-6}
    raw, done = (
        read_observations(save(kvn(**changes, CORRECTIONS_APPLIED=word)), "round-trip") for word in ("NO", "YES")
    )
    assert raw.times[0] == np.datetime64("2019-12-31T23:59:23")
    assert raw.values[:, 0] == pytest.approx([2001e3 - 149.896229, np.radians(1)], rel=1e-12)
    assert done.values[:, 0] == pytest.approx([2000e3 - 149.896229, np.radians(350)], rel=1e-12)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"TIME_SYSTEM": "TDB"}, "line 3: TIME_SYSTEM is TDB"),
        ({"TIME_SYSTEM": None}, "has no TIME_SYSTEM"),
        ({"ANGLE_TYPE": "XEYN"}, "ANGLE_TYPE is XEYN"),
        ({"ANGLE_TYPE": "RADEC"}, "has no REFERENCE_FRAME"),
        ({"ANGLE_TYPE": "RADEC", "REFERENCE_FRAME": "MCI"}, "REFERENCE_FRAME is MCI"),
        ({"TIMETAG_REF": "TRANSMIT", "PATH": "2,1"}, "TIMETAG_REF is TRANSMIT"),
        ({"MODE": "SINGLE_DIFF"}, "MODE is SINGLE_DIFF"),
        ({"RANGE_UNITS": "RU"}, "RANGE_UNITS is RU"),
        ({"RANGE_MODULUS": 32768}, "ambiguous ranges"),
        ({"PATH": "2,1"}, "is one-way"),
        ({"PATH": "1,2,3", "PARTICIPANT_3": "RELAY"}, "PATH is 1,2,3"),
        ({"CORRECTION_RANGE": 2}, "has no CORRECTIONS_APPLIED"),
        ({"CORRECTION_ABERRATION_YEARLY": 0.005, "CORRECTIONS_APPLIED": "NO"}, "has no direction"),
    ],
)
def test_what_is_not_modelled_parses_and_is_refused_by_name(save, changes, cause):
    message = read_tdm(save(kvn(**changes)))
    with pytest.raises(FormatError, match=cause):
        message.observations("one-way")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (kvn(), "one-way or the round-trip"),
        (kvn().removesuffix("DATA_STOP"), "cut short"),
        (kvn().replace("ANGLE_2 = 2020-01-01T00:01", "ANGLE_2 = 2020-01-01T00:02"), "line 10: ANGLE_1 has no other"),
        ("time,ra_deg,dec_deg\n2020-01-01,10,95", "line 2: dec_deg is '95'"),
        ("time,ra_rad,dec_rad\n2020-01-01,200,1", "line 2: ra_rad is '200'"),
        ("time,ra_deg\n2020-01-01,10", "needs both"),
        ("time,range\n2020-01-01,1000", "has no unit"),
    ],
)
def test_an_unclear_file_is_refused_with_the_cause(save, text, cause):
    with pytest.raises(FormatError, match=cause):
        read_observations(save(text))


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")
@pytest.mark.parametrize("text", [kvn(CORRECTION_ANGLE_1=1, CORRECTIONS_APPLIED="NO"), xml()], ids=["kvn", "xml"])
def test_damaged_messages_give_readings_or_a_clear_error(save, mutations, text):
    answered = 0
    for damaged in mutations(text, 1000):
        try:
            assert np.isfinite(read_tdm(save(damaged)).observations("one-way").values[:, 0]).all()
            answered += 1
        except (FormatError, ModelError):
            pass
    assert 10 < answered < 900


def test_every_real_message_parses(data):
    text, tree, relayed = (read_tdm(data / "tracking/format" / f"TDMExample{n}") for n in ("8.txt", "8.xml", "6.txt"))
    assert [len(segment.records) for segment in text.segments] == [len(s.records) for s in tree.segments] == [9, 12]
    for message, cause in ((text, "XSYE"), (tree, "XSYE"), (relayed, "PATH is 1,2,3,2,1")):
        with pytest.raises(FormatError, match=cause):
            message.observations()
    with warnings.catch_warnings(action="error"):
        seen = read_observations(next((data / "tracking/gps_optical").glob("*.tdm")))
    assert len(seen) == 60 and seen.stations[0] == read_stations(data / "tracking/gps_optical/station.csv")[0].name
    np.testing.assert_allclose(np.degrees(seen.values[0]), [3.248498, 51.543302], atol=2e-5)


def test_a_reading_in_two_files_counts_once(save):
    seen = read_observations(save(kvn()), "one-way")
    elsewhere = read_observations(save(kvn(PARTICIPANT_1="OTHER")), "one-way")
    with pytest.warns(UserWarning, match="2 of 6 readings repeat"):
        joined = Observations.joined([seen, elsewhere, seen])
    assert joined.stations.tolist() == ["DISH", "OTHER"] * 2


def test_an_unsupported_segment_is_named_and_the_rest_is_read(save):
    clock_counts = kvn(TIME_SYSTEM="SCLK").replace("2020-01-01T", "1/").partition("\n")[2]
    with pytest.warns(UserWarning, match="skipped: .*line 15: TIME_SYSTEM is SCLK"):
        assert len(read_observations(save(kvn() + "\n" + clock_counts), "one-way")) == 2


def test_degraded_data_are_warned_of(save):
    with pytest.warns(UserWarning, match="line 8: DATA_QUALITY is DEGRADED"):
        read_observations(save(kvn(DATA_QUALITY="DEGRADED")), "one-way")


def test_a_combined_message_gives_all_its_tracking_data_under_one_name(save):
    other = xml().replace("DISH", "Big_Dish").replace("T00:", "T01:")
    text = f"<ndm>{xml().replace('DISH', 'BIG DISH')}<opm><EPOCH>2020-01-01</EPOCH></opm>{other}</ndm>"
    assert read_observations(save(text), "one-way").stations.tolist() == ["BIG DISH"] * 4


def test_delays_move_tags_to_the_antenna_and_count_only_on_the_path(save):
    delays = {"TRANSMIT_DELAY_1": 1e-5, "RECEIVE_DELAY_1": 2e-5, "PARTICIPANT_3": "OTHER", "RECEIVE_DELAY_3": 1}
    received, sent = (read_observations(save(kvn(**delays, TIMETAG_REF=tag)), "one-way") for tag in (None, "TRANSMIT"))
    distance = 4e6 - 3e-5 * erfa.CMPS / 2
    assert received.values[0, 0] == sent.values[0, 0] == pytest.approx(distance)
    np.testing.assert_array_equal(received.times, at([-2e-5, 60 - 2e-5]))
    np.testing.assert_array_equal(sent.times, at([1e-5 + 2 * distance / erfa.CMPS, 60 + 1e-5]))
    assert sent.transmitted.tolist() == [False, True]


def test_a_stations_clock_is_corrected(save):
    clock = kvn([("CLOCK_BIAS", 0, 0.25), ("CLOCK_DRIFT", 0, 1e-4)], PARTICIPANT_2="UTC-NIST", PATH=None)
    with warnings.catch_warnings(action="error"):
        seen = read_observations(save(kvn() + "\n" + clock), "one-way")
    np.testing.assert_array_equal(seen.times, at([0.25, 60.256]))


def test_a_doppler_count_gives_the_range_rate_at_its_middle(save):
    def distance(t):
        return np.hypot(600e3, 7500 * t)

    ends = np.arange(-100.0, 101, 10)
    records = [("DOPPLER_INTEGRATED", t / 60, 2 * (distance(t) - distance(t - 10)) / 10e3) for t in ends]
    path = save(kvn(records, INTEGRATION_INTERVAL=10, INTEGRATION_REF="END"))
    seen = read_observations(path, "round-trip")
    np.testing.assert_array_equal(seen.times, at(ends - 5))
    np.testing.assert_allclose(seen.values[:, 0], 7500**2 * (ends - 5) / distance(ends - 5), atol=0.1)  # Means: 4 m/s.
    with pytest.raises(FormatError, match="one-way or the round-trip"):
        read_observations(path)
    text = kvn([("DOPPLER_INSTANTANEOUS", 0, -2.5)], PATH="2,1", CORRECTION_DOPPLER=0.1, CORRECTIONS_APPLIED="NO")
    assert read_observations(save(text)).values[0, 0] == pytest.approx(-2400)


def test_angles_of_date_are_turned_to_the_icrf(save):
    ra, dec = erfa.c2s(erfa.pnm06a(2458849.5, 0) @ erfa.s2c(1.0, -0.5))
    records = [("ANGLE_1", 0, np.degrees(ra)), ("ANGLE_2", 0, np.degrees(dec) + 360)]
    seen = read_observations(save(kvn(records, ANGLE_TYPE="RADEC", REFERENCE_FRAME="TOD_EARTH")))
    np.testing.assert_allclose(seen.values, [[1.0, -0.5]], atol=1e-7)


SP3 = """#dP2020  1  1  0  0  0.00000000       2 ORBIT IGS14 FIT  TEST
%c M  cc GPS ccc cccc cccc cccc cccc ccccc ccccc ccccc ccccc
*  2020  1  1  0  0 18.00000000
PG01  26000.000000      0.000000-100000.000000     35.950909
VG01      1.000000      2.000000      3.000000      0.000000
PL02      0.000000      0.000000      0.000000 999999.999999
*  2020  1  1  0  1 18.00000000
PL02   7000.000000      1.000000      2.000000 999999.999999
EOF
"""


@pytest.mark.parametrize(("system", "offset"), [("GPS", 0), ("ccc", 0), ("UTC", 18), ("TAI", -19), ("BDT", 14)])
def test_sp3_positions_are_celestial_and_on_utc(save, system, offset):
    seen = read_observations(save(SP3.replace("GPS", system)))
    np.testing.assert_array_equal(seen.times, at([offset, 60 + offset]))
    fixed = erfa.trxp(fixed_to_celestial(seen.times), seen.values)
    np.testing.assert_allclose(fixed, [[26e6, 0, -1e8], [7e6, 1e3, 2e3]], atol=1e-6)
    assert (seen.targets.tolist(), seen.sources[1]) == (["G01", "L02"], "message.txt, line 8")


def test_a_cut_sp3_file_does_not_pass_as_whole(save):
    with pytest.warns(UserWarning, match="1 of the 2 epochs"):
        read_observations(save(SP3[: SP3.rindex("*")]))
    with pytest.raises(FormatError, match="line 8"):
        read_observations(save(SP3[:-22]))


@pytest.mark.parametrize(
    ("text", "is_fixed"),
    [
        ("time,x_m,y_m,z_m\n2020-01-01,7e6,0,1e3", False),
        ("Time;X;Y;Z\n2020-01-01;7000;0;1", False),
        ("time,x (km),y (km),z (km),frame\n2020-01-01,7000,0,1,ITRF2014", True),
        ("time,ecef_x_m,ecef_y_m,ecef_z_m\n2020-01-01,7e6,0,1e3", True),
    ],
)
def test_position_fixes_in_a_table(save, text, is_fixed):
    seen = read_observations(save(text))
    turn = fixed_to_celestial(at(0)) if is_fixed else np.eye(3)
    np.testing.assert_allclose(seen.values[0], turn @ [7e6, 0, 1e3])
    assert (seen.kinds[0], seen.earth_fixed[0]) == ("position", is_fixed)


IOD = "12345 98 123A   0433 G 20081122112233444 56 {} 39 S"


@pytest.mark.parametrize(
    ("columns", "kind", "degrees", "noise"),
    [
        ("15 1122334-002233", "radec", [15 * (11 + 22 / 60 + 33.4 / 3600), -(22 / 60 + 33 / 3600)], 30 / 3600),
        ("25 1122   +1122  ", "radec", [15 * (11 + 22 / 60), 11 + 22 / 60], 0.5),
        ("35 1122334+112233", "radec", [15 * (11 + 22.334 / 60), 11.2233], 30),
        ("4  1122334+112233", "azel", [112 + 23 / 60 + 34 / 3600, 11 + 22 / 60 + 33 / 3600], 30 / 3600),
        ("5  1122334+112233", "azel", [112 + 23.34 / 60, 11 + 22.33 / 60], 0.5),
        ("6  1122334+112233", "azel", [112.2334, 11.2233], 30),
        ("75 1122334+112233", "radec", [15 * (11 + 22 / 60 + 33.4 / 3600), 11.2233], 30),
        ("14 1226333+021943", "radec", [187.27792, 2.05239], 30 / 3600),  # 3C 273, from B1950 to J2000.
    ],
)
def test_every_iod_angle_format(save, columns, kind, degrees, noise):
    seen = read_observations(save(f"Clear skies.\n{IOD.format(columns)}\n{IOD[:43]}{'B-005 05':>30}\n-- Ann"))
    assert (len(seen), seen.kinds[0], seen.stations[0], seen.targets[0]) == (1, kind, "0433", "12345")
    assert seen.times[0] == np.datetime64("2008-11-22T11:22:33.444")
    np.testing.assert_allclose(np.degrees(seen.values[0]), degrees, atol=6e-4 if columns[1] == "4" else 1e-5, rtol=0)
    assert (np.degrees(seen.noise[0]), seen.time_noise[0]) == pytest.approx((noise, 0.05))


def test_a_faulty_sighting_is_named_and_skipped(save):
    with pytest.warns(UserWarning, match="line 2: the sighting has the angles"):
        assert len(read_observations(save("\n".join(IOD.format(f"25 11{m}334+112233") for m in (22, 77))))) == 1


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")
@pytest.mark.parametrize("text", [SP3, (IOD.format("20 1122334+112233") + "\n") * 2], ids=["sp3", "iod"])
def test_damaged_files_give_readings_or_a_clear_error(save, mutations, text):
    answered = 0
    for damaged in mutations(text, 150):
        with contextlib.suppress(FormatError):
            answered += np.isfinite(read_observations(save(damaged)).values).all()
    assert 10 < answered < 150


def test_real_sightings_agree_with_their_element_set(data):
    folder = data / "tracking/amateur_iod"
    seen, (orbit,) = read_observations(folder / "24680.txt"), read_elements(folder / "24680.txt")
    sites = {site.name: site for site in read_stations(folder / "stations.txt")}
    places = [sites[name].site(time)[:3] for name, time in zip(seen.stations, seen.times, strict=True)]
    errors = np.degrees(erfa.sepp(orbit.state(seen.times)[:, :3] - places, erfa.s2c(*seen.values.T)))
    assert len(seen) == 36 and np.median(errors) < 0.06 and errors.max() < 0.6
