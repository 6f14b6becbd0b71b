import operator
from functools import reduce

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from beliefkit.errors import FormatError
from beliefkit.io.logs.sources import _sniff
from beliefkit.io.tables.nmea import read_nmea

pytest.importorskip("pynmeagps")
pytestmark = [pytest.mark.portability, pytest.mark.filterwarnings("error::UserWarning")]


def sentence(body):
    return f"${body}*{reduce(operator.xor, body.encode()):02X}\r\n"


def gga(time, talker="GP", quality=1):
    return sentence(f"{talker}GGA,{time},4807.038,S,01131.000,W,{quality},08,0.9,545.4,M,46.9,M,,")


def rmc(time, day="311223", status="A"):
    return sentence(f"GNRMC,{time},{status},4807.038,S,01131.000,W,36.0,084.4,{day},,,A")


def fixes(*texts, size=1 << 20):
    data = "".join(texts).encode("latin-1")
    tables = list(read_nmea((data[i : i + size] for i in range(0, len(data), size)), "a.txt"))
    return pl.concat(table.cells.with_columns(line=table.lines) for table in tables)


def times(*texts, **options):
    return fixes(*texts, **options)["time"].dt.to_string("%F %T").to_list()


def test_the_sentences_of_one_time_make_one_row():
    errors = sentence("GNGST,120000.25,1,2,1,0,1.0,7.0,3")
    (row,) = fixes(gga("120000.25"), gga("120000.25", "GL"), rmc("120000.25"), errors).rows(named=True)
    assert row.pop("time").isoformat() == "2023-12-31T12:00:00.250000+00:00"
    place = {"latitude": -48.1173, "longitude": -(11 + 31 / 60), "altitude": 545.4, "fix_std": 5, "line": 1}
    assert row == pytest.approx(place | {"speed": 18.52, "course": 84.4, "hdop": 0.9, "satellites": 8, "quality": 1})


@pytest.mark.parametrize("size", [1, 7, 1 << 20])
def test_fixes_with_no_date_take_a_neighbours_across_midnight_and_pauses(size):
    log = [gga("235959"), rmc("000000", "010124"), gga("000001"), gga("230000"), rmc("230001", "050124")]
    days = ["2023-12-31 23:59:59", "2024-01-01 00:00:00", "2024-01-01 00:00:01", "2024-01-05 23:00:00"]
    assert times(*log, size=size) == [*days, "2024-01-05 23:00:01"]
    assert fixes(*log, size=size)["line"].to_list() == [1, 2, 3, 4, 5]


def test_zda_dates_a_fix():
    assert times(gga("235959"), sentence("GPZDA,000000.1,01,03,2024,,")) == ["2024-02-29 23:59:59"]


def test_a_log_with_no_date_goes_on_past_midnight(read, tmp_path):
    (path := tmp_path / "a.log").write_text(gga("235959.5") + gga("000001") + gga("000009"), newline="")
    assert_array_equal(np.diff(read(path, "latitude")[0]) / np.timedelta64(1, "s"), [1.5, 8])


@pytest.mark.parametrize(
    "change",
    [
        lambda line: line.replace("\r", ""),
        lambda line: line.replace("\n", ""),
        lambda line: line[:-5] + "\n",
        lambda line: line[:-4] + line[-4:].lower(),
        lambda line: f"NMEA,{line.strip()},1700000000000\n",
        lambda line: f"\xb5b\x01$\x00\xff{line}",
        lambda line: line.strip(),
    ],
)
@pytest.mark.parametrize("size", [3, 1 << 20])
def test_what_stands_around_a_sentence_does_not_matter(change, size):
    log = [gga("120000"), rmc("120000"), sentence("PGRMC,A,,100"), rmc("120001")]
    assert fixes(*map(change, log), size=size).drop("line").equals(fixes(*log).drop("line"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (gga("120001").replace("4807", "4907"), r"damaged sentences \(1, the first on line 2"),
        (gga("120001").replace("GGA", "G\xffA"), "damaged"),
        (gga("120001")[:30], "damaged"),
        (gga("120001", quality="x"), "damaged"),
        (gga("120001", quality=0), "no fix"),
        (rmc("120001", "060180", "V"), "no fix"),
        (gga("115959", "II"), "older than the fix before"),
        (gga(""), "no time"),
    ],
)
def test_what_is_left_out_is_counted(line, cause):
    with pytest.warns(UserWarning, match=cause):
        assert times(rmc("120000"), line, gga("120002")) == ["2023-12-31 12:00:00", "2023-12-31 12:00:02"]


def test_a_log_with_no_fix_is_an_error():
    with pytest.raises(FormatError, match="no GGA, RMC, GLL or GNS sentence holds a fix"):
        fixes(rmc("120001", status="V"))


def test_a_live_receiver_is_answered_a_fix_later_and_its_last_fix_is_kept():
    def receiver():
        yield (rmc("120000") + gga("120001")).encode()
        raise KeyboardInterrupt

    tables = read_nmea(receiver(), "pipe")
    assert [next(tables).lines.tolist(), next(tables).lines.tolist()] == [[1], [2]]
    with pytest.raises(KeyboardInterrupt):
        next(tables)


def test_a_pipe_may_begin_in_mid_sentence_and_a_table_may_quote_sentences():
    assert _sniff(iter([b"31.000,W*4", b"7\r\n$GP", b"GGA,12"]), "pipe", ["lat"])[0] == "nmea"
    assert _sniff(iter([f'lat,raw\n1,"{gga("120000")}"'.encode()]), "a.txt", ["lat"])[0] == "csv"


@pytest.fixture
def walk(shared):
    return shared.resolve() / "data/robots/logs/AMOD_AGL3080_20121104_134730.txt"


def test_a_real_logger(walk, read, command):
    cells = [line.split(",") for line in walk.read_text().splitlines() if line.startswith("$GPRMC")]
    times, values = read(walk, "latitude", "speed")
    assert times[0] == np.datetime64("2012-11-04T13:47:30.361") and len(cells) == 603
    from_rmc = values[~np.isnan(values[:, 1])]
    assert_allclose(from_rmc[:, 0], [55 + float(row[3][2:]) / 60 for row in cells], atol=1e-9, rtol=0)
    table = command("track", "gps", stdin=walk.read_text()).table
    assert len(table) == 623 and np.abs(table.latitude - values[:, 0]).median() < 2e-5
