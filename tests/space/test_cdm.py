import json
import re

import numpy as np
import pytest
from scipy.stats import ncx2

from beliefkit import FormatError, ModelError
from beliefkit.space import collision_probability, read_cdm, read_cdms

EXACT = ncx2.cdf(10**2 / 200, 2, 20**2 / 200)


def as_xml(kvn):
    fields = re.findall(r"^(\w+) =? ?(.*?)(?: \[(km.*)\])?$", kvn, re.MULTILINE)[1:]
    return "\n".join(["<cdm>", *(f'<{key} units="{unit}">{text}</{key}>' for key, text, unit in fields), "</cdm>"])


@pytest.mark.parametrize(
    "respell",
    [
        str,
        as_xml,
        str.lower,
        lambda text: "\ufeff\n" + text.replace("\n", " \r\n\r\n").replace(" = ", "\t="),
        lambda text: text.replace("2024-03-01T12:00:00.000", "2024-061T12:00:00Z"),
        lambda text: text.replace("TCA", "RELATIVE_SPEED = NaN [m\nMASS =\nTCA"),
    ],
)
def test_every_spelling_of_a_message_gives_the_closed_form(cdm, save, respell):
    conjunction = read_cdm(save(respell(cdm)))
    assert conjunction.time == np.datetime64("2024-03-01T12:00")
    assert collision_probability(conjunction, method="2d").value == pytest.approx(EXACT, rel=1e-7)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("GCRF", "TEME", "line 7: REF_FRAME is TEME"),
        ("SAT 2\nREF_FRAME = GCRF", "SAT 2\nREF_FRAME = ITRF", "frame of OBJECT1"),
        ("OBJECT_NAME = SAT 1", "ORBIT_CENTER = MOON", "only EARTH"),
        ("X = 7000 [km]", "X = 7000000 [m]", r"line 8: X is in \[m\]"),
        ("CT_T = 100", "CT_T = NaN", "CT_T is 'NaN'"),
        ("CT_T = 100", "CT_T = -100", "cannot be negative"),
        ("CT_T = 100", "CT_T = 100 [km**2]", r"requires \[m\*\*2\]"),
        ("CR_R = 100", "ALT_COV_TYPE = XYZ", "only the RTN covariance"),
        ("CR_R = 100", "COV_REF_FRAME = TVN\nCR_R = 100", "COV_REF_FRAME is TVN"),
        ("TCA", "TIME_SYSTEM = TAI\nTCA", "requires UTC"),
        ("Y = 0 [km]\n", "", "OBJECT1 has no Y"),
        ("Y = 0 [km]\n", "Y = 0\nY = 1\n", "already given on line 9"),
        ("10 [m]", "10 [km]", r"HBR is in \[km\]"),
        ("2024-03-01T", "2023-366T", "not an ISO 8601 time"),
        ("CCSDS_CDM", "CCSDS_OPM", "not a CCSDS CDM"),
        ("OBJECT2", "OBJECT1", "once each"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(cdm, save, old, new, cause):
    with pytest.raises(FormatError, match=cause):
        read_cdm(save(cdm.replace(old, new)))


def test_entities_and_huge_files_are_refused(cdm, save):
    with pytest.raises(FormatError, match="DOCTYPE"):
        read_cdm(save('<!DOCTYPE cdm [<!ENTITY a "b">]>' + as_xml(cdm)))
    with pytest.raises(FormatError, match="limit of 1 MB"):
        read_cdm(save(cdm + "\n" * 2**20))


def test_the_radius_is_never_assumed(cdm, save):
    bare = cdm.replace("COMMENT HBR = 10 [m]\n", "")
    with pytest.raises(ModelError, match="radius: is not stated"):
        collision_probability(read_cdm(save(bare)))
    assert read_cdm(save(bare.replace("REF_FRAME", "COMMENT Exclusion Volume Radius = 3 [m]\nREF_FRAME"))).radius == 6


@pytest.mark.parametrize(
    ("comments", "radius"), [((None, 3, 4), 7), ((10, 3, 4), 10), ((None, 3, None), 3), ((None, None, 4), 4)]
)
def test_an_hbr_comment_with_each_object_is_summed(cdm, save, comments, radius):
    text = cdm.replace("COMMENT HBR = 10 [m]\n", "")
    for before, size in zip(("TCA", "OBJECT_NAME = SAT 1", "OBJECT_NAME = SAT 2"), comments, strict=True):
        text = text.replace(before, f"COMMENT HBR = {size} [m]\n{before}") if size else text
    assert read_cdm(save(text)).radius == radius


def test_velocities_that_contradict_the_relative_speed_give_no_probability(cdm, save):
    stated = cdm.replace("TCA", "RELATIVE_SPEED = 10672 [m/s]\nTCA")
    assert read_cdm(save(stated)).problem is None
    with pytest.raises(ModelError, match="RELATIVE_SPEED"):
        collision_probability(read_cdm(save(stated.replace("7.546 [km/s]", "7546"))), method="2d")


@pytest.mark.parametrize("method", ["auto", "2d"])
def test_a_placeholder_covariance_is_flagged(cdm, save, method):
    lost = read_cdm(save(cdm.replace(" = 100\n", " = 4.07e15\n", 3)))
    assert "SAT 1 has a covariance as wide as its orbit" in collision_probability(lost, method=method).notes[0]


def test_a_covariance_is_mended_aloud_or_refused(cdm, save):
    slightly = read_cdm(save(cdm.replace("CT_R = 0", "CT_R = 100.0001", 1)))
    assert "SAT 1 has a covariance that is not positive" in collision_probability(slightly).notes[0]
    with pytest.raises(ModelError, match="SAT 1: .* far from positive"):
        collision_probability(read_cdm(save(cdm.replace("CT_R = 0", "CT_R = 200", 1))))


def test_a_zeroed_state_parses_and_gives_no_probability(cdm, save):
    conjunction = read_cdm(save(cdm.replace("X = 7000 ", "X = 0 ")))
    with pytest.raises(ModelError, match="a state is zero"):
        collision_probability(conjunction)


def test_every_real_message_parses_and_blanked_ones_are_refused(data):
    files = list((data / "conjunctions").glob("*/*"))
    problems = {path.name for path in files if read_cdm(path).problem}
    assert len(files) == 66 and problems == {"CDMExample_issue1319.xml", "CDMExample_issue1458.xml"}
    kvn, xml = (read_cdm(data / f"conjunctions/format/CDMExample1.{ending}") for ending in ("txt", "xml"))
    np.testing.assert_array_equal(kvn.states, xml.states)
    np.testing.assert_array_equal(kvn.covs, xml.covs)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spell", [str, as_xml])
def test_damaged_messages_give_a_probability_or_a_clear_error(cdm, save, mutations, spell):
    answered = 0
    for text in mutations(spell(cdm), 400):
        try:
            assert 0 <= collision_probability(read_cdm(save(text))).value <= 1
            answered += 1
        except (FormatError, ModelError):
            pass
    assert 10 < answered < 390


def space_track_record(cdm):
    record, prefix = {"CDM_ID": "1"}, ""
    for line in cdm.splitlines():
        key, text = (part.strip() for part in line.split("=", 1))
        prefix = f"SAT{text[-1]}_" if key == "OBJECT" else prefix
        if not key.startswith("COMMENT"):
            value, _, unit = text.rstrip("]").partition(" [")
            record |= {prefix + key: value, f"{prefix}{key}_UNIT": unit or None}
    radii = {f"SAT{n}_COMMENT_SCREENING_RADIUS": "Exclusion Volume Radius = 5 [m]" for n in "12"}
    return record | radii | {"TCA": "2024-03-01 12:00:00", "TCA_FRACTION": "42"}


def test_json_gives_the_same_conjunction(save, cdm):
    expected, found = read_cdm(save(cdm)), read_cdm(save(json.dumps([space_track_record(cdm)])))
    np.testing.assert_array_equal(found.states, expected.states)
    np.testing.assert_array_equal(found.covs, expected.covs)
    assert (found.radius, found.names, found.time - expected.time) == (10, expected.names, np.timedelta64(42, "ms"))


def test_each_message_in_a_list_is_ranked_or_named(save, cdm, shell):
    record = space_track_record(cdm)
    path = save(json.dumps([record, record | {"SAT2_X_UNIT": "m"}, record | {"SAT1_COVARIANCE_METHOD": "DEFAULT"}]))
    with pytest.warns(UserWarning, match=r"record 2: X is in \[m\]"):
        assert len(read_cdms(path)) == 2
    status, out, err = shell("conjunction", path, "--method", "2d", "--format", "json")
    assert [row["file"][-8:] for row in json.loads(out)[:2]] == ["record 1", "record 3"]
    assert status == 1 and "record 2: X" in err and "SAT 1 has a default covariance" in err


def test_a_zero_variance_discounts_its_row_and_column(save, cdm):
    text = cdm.replace("CN_N = 100", "CN_N = 0", 1).replace("CN_R = 0", "CN_R = 50", 1)
    assert not read_cdm(save(text)).covs[0, 2].any()


def test_nested_json_gives_the_same_conjunction(save, cdm):
    flat = space_track_record(cdm)
    parts = {f"object{n}": {k[5:].lower(): v for k, v in flat.items() if k.startswith(f"SAT{n}")} for n in "12"}
    parts["object1"]["x"] = {"value": 7000, "units": "km"}
    for record in (parts, {"body": {"segments": list(parts.values())}}):
        found = read_cdm(save(json.dumps({"HBR": 8} | record | {"TCA": "2024-03-01T12:00:00"})))
        assert (found.radius, found.miss_distance) == pytest.approx((8, 20))
