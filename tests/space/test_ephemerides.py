from types import SimpleNamespace

import numpy as np
import pytest

from beliefkit import FormatError, Gaussian, ModelError, space
from beliefkit.space.earth.frames import fixed_to_celestial, orbital_axes
from beliefkit.space.orbit.elements import cartesian_from, jacobian

EPOCH = np.datetime64("2024-03-01", "ns")
ELEMENTS = np.array([1.05e-3, 0.01, 0.02, 0.3, 0.9, 1.0])
SECONDS = np.arange(0, 1800, 120)
TIMES = EPOCH + SECONDS.astype("m8[s]")
ROOTS = np.array([jacobian(ELEMENTS, t) * [1e-10, 1e-6, 1e-6, 1e-6, 1e-6, 1e-5] for t in SECONDS])
BELIEFS = SimpleNamespace(mean=cartesian_from(ELEMENTS, SECONDS), cov=ROOTS @ ROOTS.mT)
FIRST = Gaussian(BELIEFS.mean[0], BELIEFS.cov[0])


@pytest.fixture
def oem(tmp_path):
    space.write_oem(tmp_path / "orbit.oem", TIMES, BELIEFS, "SAT 1", "2020-001A")
    return tmp_path / "orbit.oem"


@pytest.fixture
def opm(tmp_path):
    space.write_opm(tmp_path / "orbit.opm", EPOCH, FIRST, "SAT 1")
    return tmp_path / "orbit.opm"


def test_a_written_ephemeris_reads_back_and_interpolates_to_a_centimetre(oem):
    (found,) = space.read_ephemerides(oem)
    assert (found.name, found.designator) == ("SAT 1", "2020-001A")
    np.testing.assert_allclose(found.covs, BELIEFS.cov, rtol=1e-12)
    between = np.arange(0, SECONDS[-1] + 1, 7)
    np.testing.assert_allclose(found.state(EPOCH + between.astype("m8[s]")), cartesian_from(ELEMENTS, between), 0, 0.01)
    assert np.isnan(found.state(EPOCH - np.timedelta64(1, "s"))).all()


def test_an_independent_reader_accepts_both_messages(oem, opm, save):
    peer = pytest.importorskip("ccsds_ndm")
    ephemeris, single = peer.from_file(str(oem)), peer.from_file(str(opm))
    data = ephemeris.segments[0].data
    assert data.state_vector[3].y_dot == pytest.approx(BELIEFS.mean[3, 4] / 1e3)
    assert data.covariance_matrix[3].cy_dot_z == pytest.approx(BELIEFS.cov[3, 4, 2] / 1e6)
    assert single.segment.data.covariance_matrix.cz_y == pytest.approx(FIRST.cov[2, 1] / 1e6)
    for message, count in ((ephemeris, len(TIMES)), (single, 1)):
        (found,) = space.read_ephemerides(save(message.to_str("xml")))
        np.testing.assert_allclose(found.states, BELIEFS.mean[:count], rtol=1e-12)
        np.testing.assert_allclose(found.covs, BELIEFS.cov[:count], rtol=1e-9)


def test_a_name_stays_one_line_of_text(tmp_path):
    space.write_opm(tmp_path / "a.opm", EPOCH, FIRST, "Pléiades [1]\nX = 5\0" + "9" * 300)
    (found,) = space.read_ephemerides(tmp_path / "a.opm")
    assert found.name.startswith("Pleiades (1) X = 5?9") and found.states[0] == pytest.approx(FIRST.mean)
    assert max(map(len, (tmp_path / "a.opm").read_text("ascii").split("\n"))) < 255


def test_a_refused_write_leaves_the_old_file(oem):
    before = oem.read_text()
    with pytest.raises(ModelError, match="each of the 3 times"):
        space.write_oem(oem, TIMES[:3], BELIEFS)
    assert oem.read_text() == before


def test_an_ephemeris_ends_at_re_entry(oem):
    fallen = SimpleNamespace(mean=np.where(SECONDS[:, None] < 600, BELIEFS.mean, np.nan), cov=BELIEFS.cov)
    with pytest.warns(UserWarning, match="no state at 2024-03-01T00:10"):
        space.write_oem(oem, TIMES, fallen)
    assert space.read_ephemerides(oem)[0].times[-1] == TIMES[4]


def test_other_frames_and_time_systems_are_turned(opm, save):
    text = opm.read_text()
    (local,) = space.read_ephemerides(save(text.replace("COV_REF_FRAME = GCRF", "COV_REF_FRAME = RTN")))
    axes = orbital_axes(FIRST.mean)
    np.testing.assert_allclose(axes.T @ local.covs[0, :3, :3] @ axes, FIRST.cov[:3, :3], atol=1e-6)
    (along,) = space.read_ephemerides(save(text.replace("COV_REF_FRAME = GCRF", "COV_REF_FRAME = TNW")))
    v = FIRST.mean[3:]
    assert v @ along.covs[0, :3, :3] @ v / (v @ v) == pytest.approx(FIRST.cov[0, 0])
    (fixed,) = space.read_ephemerides(save(text.replace("GCRF", "ITRF2000").replace("UTC", "TAI")))
    assert fixed.times[0] == EPOCH - np.timedelta64(37, "s")
    np.testing.assert_allclose(fixed.states[0, :3], fixed_to_celestial(fixed.times[0]) @ FIRST.mean[:3])


def test_an_unusable_segment_is_named_and_skipped(oem, save):
    text = oem.read_text()
    with pytest.warns(UserWarning, match="CENTER_NAME is MARS"):
        assert len(space.read_ephemerides(save(text + text[text.index("META_START") :].replace("EARTH", "MARS")))) == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[: text.index("COVARIANCE_START") - 50], "has no Y_DOT"),
        (lambda text: "\n".join(text.split("\n")[:15] + text.split("\n")[25:]), "too long to interpolate"),
        (lambda text: text.replace("e+03", "e+09"), "not one of an Earth satellite"),
    ],
)
def test_a_faulty_ephemeris_is_refused_with_the_cause(oem, save, change, cause):
    with pytest.raises(FormatError, match=cause):
        space.read_ephemerides(save(change(oem.read_text())))


def test_a_planned_manoeuvre_is_not_ignored(opm, save):
    with pytest.raises(FormatError, match="plans a manoeuvre"):
        space.read_ephemerides(save(opm.read_text() + "MAN_EPOCH_IGNITION = 2024-03-01T01:00:00\n"))


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")
def test_damaged_messages_give_states_or_a_clear_error(oem, opm, save, mutations):
    refused = 0
    for text in (*mutations(oem.read_text(), 60), *mutations(opm.read_text(), 150)):
        try:
            assert np.isfinite(space.read_ephemerides(save(text))[0].states).all()
        except FormatError:
            refused += 1
    assert 10 < refused < 205
