import numpy as np
import pytest

from beliefkit import FormatError
from beliefkit.io.tables.gpx import read_gpx
from beliefkit.io.tables.times import read_dates


@pytest.mark.parametrize("name", ["Mojstrovka", "around-visnjan-with-car", "korita-zbevnica"])
def test_real_files_read_as_gpxpy_reads_them(shared, name):
    data = (shared / f"data/general/gps/{name}.gpx").read_bytes()
    points = list(pytest.importorskip("gpxpy").parse(data.decode()).walk(only_points=True))
    tables = list(read_gpx((data[i : i + 997] for i in range(0, len(data), 997)), name))
    for column in ("latitude", "longitude", "elevation"):
        assert np.concatenate([table.numbers(column) for table in tables]).tolist() == [
            getattr(p, column) for p in points
        ]
    times = np.concatenate([read_dates(table, "time") for table in tables])
    assert times.tolist() == [point.time and point.time.replace(tzinfo=None) for point in points]


def test_a_time_inside_an_extension_is_not_the_points_time():
    point = '<trkpt lat="1" lon="2"><time>2024-01-01</time><extensions><a:time>9</a:time></extensions></trkpt>'
    (table,) = read_gpx([f"<gpx><trk><trkseg>{point}</trkseg></trk></gpx>".encode()], "a.gpx")
    assert table.text("time").to_list() == ["2024-01-01"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<gpx>\n<trk><trkseg><trkpt lat="1" lon="2"/>', "line 2.*ends early"),
        ('<gpx><wpt lat="1" lon="2"/></gpx>', "no track points"),
        ("<kml/>", "not GPX"),
        ('<!DOCTYPE gpx [<!ENTITY a "b">]><gpx/>', "entities"),
    ],
)
def test_what_is_not_a_gpx_track_is_refused(text, message):
    with pytest.raises(FormatError, match=message):
        list(read_gpx([text.encode()], "a.gpx"))
