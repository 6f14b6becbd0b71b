import json

import numpy as np
import pytest
from sgp4.api import WGS72, Satrec
from sgp4.exporter import export_omm
from sgp4.io import fix_checksum

from beliefkit import FormatError, ModelError
from beliefkit.space import ElementSet, catalogue_states, read_elements
from beliefkit.space.earth.frames import teme_to_celestial

LINES = (
    "1 00005U 58002B   00179.78495062  .00000023  00000-0  28098-4 0  4753",
    "2 00005  34.2682 348.7242 1859667 331.7664  19.3264 10.82419157413667",
)
TLE = "\n".join(["VANGUARD 1", *LINES]) + "\n"
OMM = export_omm(Satrec.twoline2rv(*LINES), "VANGUARD 1")
FORMS = {
    "tle": TLE,
    "three lines from Windows": "\ufeff0 " + TLE.replace("\n", "  \r\n"),
    "json": json.dumps([OMM], indent=1),
    "json of text": json.dumps({key: str(value) for key, value in OMM.items()}),
    "kvn": "CCSDS_OMM_VERS = 2.0\n" + "".join(f"{key} = {value}\n" for key, value in OMM.items()),
    "xml": "<ndm><omm>\n" + "".join(f"<{key}>{value}</{key}>\n" for key, value in OMM.items()) + "</omm></ndm>",
    "csv": ",".join(OMM) + "\n" + ",".join(map(str, OMM.values())),
}


@pytest.mark.portability
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_published_sgp4_position(save, form):
    (found,) = read_elements(save(FORMS[form]))
    time = found.epoch + np.timedelta64(360, "m")
    assert (found.name, found.number) == ("VANGUARD 1", 5)
    teme = found.state(time)[:3] @ teme_to_celestial(time)
    np.testing.assert_allclose(teme, [-7154031.20202, -3783176.82504, -3536194.12294], rtol=0, atol=0.05)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TLE.replace("34.2682", "34.2683"), "line 3: .* checksum"),
        (" ".join(LINES[0].split()) + "\n" + LINES[1], "line 1: .* own columns"),
        (LINES[0], "needs its line 2"),
        (FORMS["kvn"].replace("= SGP4", "= DSST"), "MEAN_ELEMENT_THEORY is DSST"),
        (FORMS["json"].replace('"TEME"', '"GCRF"'), "record 1: REF_FRAME is GCRF"),
        ("hello", "holds no two-line elements"),
    ],
)
def test_a_faulty_set_is_refused_with_its_place(save, text, cause):
    with pytest.raises(FormatError, match=cause):
        read_elements(save(text))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_damaged_sets_give_a_state_or_a_clear_error(save, mutations, form):
    refused = 0
    for text in mutations(FORMS[form], 100):
        try:
            assert np.isfinite(read_elements(save(text))[0].state()).all()
        except (FormatError, ModelError):
            refused += 1
    assert refused > 10


def test_the_real_catalogue_reads_alike_in_both_forms(data):
    lines, records = (read_elements(data / f"catalogue/geo.{ending}") for ending in ("tle", "json"))
    first, second = (catalogue_states(sets, "2026-04-27T12:00")[:, 0] for sets in (lines, records))
    assert len(lines) == 574 and np.abs(first - second).max() < 20
    assert sum(s.number > 99999 for s in read_elements(data / "catalogue/analyst.json")) == 363


@pytest.mark.parametrize(
    "change", [{"MEAN_ELEMENT_THEORY": "SGP"}, {"EPHEMERIS_TYPE": 3}, {"EPHEMERIS_TYPE": 4}, {"BTERM": 0.02}]
)
def test_another_theorys_record_is_named_and_skipped(save, change):
    with pytest.warns(UserWarning, match=f"record 1: {next(iter(change))}"):
        assert len(read_elements(save(json.dumps([OMM | change, OMM])))) == 1


def test_another_theorys_lines_are_named_and_skipped(save):
    other = fix_checksum(LINES[0][:62] + "4" + LINES[0][63:])
    with pytest.warns(UserWarning, match="line 1: element set has ephemeris type 4"):
        assert len(read_elements(save(f"{other}\n{LINES[1]}\n{TLE}"))) == 1


def test_an_object_answers_to_its_name_designator_and_number(save):
    lines = [fix_checksum(line.replace("00005", "A0005", 1)) + "   0.0  1440.0" for line in LINES]
    (found,) = read_elements(save("\n".join(["VANGUARD 1", *lines])))
    assert all(map(found.is_called, ("a0005", "100005", "vanguard_1", "1958-002B"))) and not found.is_called("5")


def test_a_combined_message_gives_its_element_sets_with_their_covariance(save, data):
    assert len(read_elements(save(FORMS["xml"].replace("</ndm>", "<opm><EPOCH>2020-001</EPOCH></opm></ndm>")))) == 1
    (found,) = read_elements(data / "standards/examples/omm_g8.kvn")
    assert np.trace(found.cov[:3, :3]) == pytest.approx(333.1349 + 678.2422 + 323.1932)


@pytest.mark.parametrize(
    ("mean_motion", "eccentricity", "bstar"), [(15.8, 1e-4, 1e-2), (15.0, 0.045, 2e-2), (9.0, 0.3467, 0)]
)
def test_an_object_is_gone_from_the_first_failure_of_sgp4(mean_motion, eccentricity, bstar):
    falling = ElementSet("", 1, np.datetime64("2026-01-01", "ns"), mean_motion, eccentricity, 53, 10, 20, 30, bstar)
    record, minutes = Satrec(), np.arange(60 * 1440)
    angles = np.radians([20, 53, 30, mean_motion / 4, 10])
    record.sgp4init(WGS72, "i", 1, 27760, bstar, 0, 0, eccentricity, *angles)
    errors = record.sgp4_array(np.full(len(minutes), 2461041.5), minutes / 1440)[0]
    down = np.flatnonzero(errors)[0]
    probes = [down // 2, max(down - 200, 0), down, *(down + np.flatnonzero(errors[down:] == 0))[[0, -1]]]
    flying = [np.isfinite(catalogue_states([falling], falling.epoch + np.timedelta64(m, "m"))).any() for m in probes]
    assert flying == [True, True, False, False, False]


def test_a_stated_decay_is_final(save):
    (found,) = read_elements(save(json.dumps(OMM | {"DECAY_DATE": "2000-07-01"})))
    assert np.isnan(catalogue_states([found], ["2000-07-01T12:00", "2000-07-03"])[0, :, 0]).tolist() == [False, True]
