import json

import numpy as np
import pytest
from sgp4.api import Satrec
from sgp4.exporter import export_omm

from beliefkit import FormatError, ModelError
from beliefkit.space import catalogue_states, read_elements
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
