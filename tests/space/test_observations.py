import warnings

import numpy as np
import pytest

from beliefkit import FormatError, ModelError
from beliefkit.space import Observations, read_observations, read_stations, read_tdm

METADATA = {
    "TIME_SYSTEM": "UTC",
    "PARTICIPANT_1": "DISH",
    "PARTICIPANT_2": "SAT",
    "PATH": "1,2,1",
    "ANGLE_TYPE": "AZEL",
}
RECORDS = [("ANGLE_1", 1, 350.0), ("ANGLE_2", 1, 20.0), ("RANGE", 0, 4000.0)]


def kvn(**changes):
    settings = [f"{key} = {value}" for key, value in (METADATA | changes).items() if value is not None]
    records = [f"{key} = 2020-01-01T00:0{minute}:00 {value}" for key, minute, value in RECORDS]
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


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*only angles and ranges")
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
