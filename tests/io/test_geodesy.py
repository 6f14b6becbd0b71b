import numpy as np
import pytest
from pyproj import Geod

from beliefkit.io.logs.geodesy import roll_back, unroll
from beliefkit.io.logs.rows import TrackMemory

EARTH = Geod(ellps="WGS84")


@pytest.mark.parametrize(
    ("latitude", "longitude", "bearing"), [(45, 14, 30), (-17, 179.9, 90), (89, 0, 0), (-89.9, 5, 179)]
)
def test_a_geodesic_of_any_length_unrolls_to_a_straight_line(latitude, longitude, bearing):
    along = np.linspace(0, 3e7, 500)
    lon, lat, _ = EARTH.fwd(*np.broadcast_arrays(float(longitude), float(latitude), float(bearing), along))
    anchors = unroll(TrackMemory(), np.zeros(500, int), np.column_stack([lat, lon]))
    direction = [np.sin(np.radians(bearing)), np.cos(np.radians(bearing))]
    np.testing.assert_allclose(anchors[:, 2:4], np.outer(along, direction), atol=0.01)


def test_a_walk_over_the_pole_itself_is_straight():
    fixes = np.array([[89.998, 10], [89.999, 10], [90, 0], [90, 77], [89.999, -170], [89.998, -170]])
    plane = unroll(TrackMemory(), np.zeros(6, int), fixes)[:, 2:4]
    np.testing.assert_allclose(plane, np.outer([0, 1, 2, 2, 3, 4], [0, 111.694]), atol=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_each_fix_is_found_again_from_the_one_before_however_the_rows_are_cut(seed):
    rng = np.random.default_rng(seed)
    fixes = np.column_stack([rng.uniform(60, 90, 40), rng.uniform(-180, 180, 40)])
    fixes[10] = fixes[9]
    tracks, memory = np.zeros(40, int), TrackMemory()
    anchors = unroll(TrackMemory(), tracks, fixes)
    parts = [unroll(memory, tracks[part], fixes[part]) for part in np.array_split(np.arange(40), 7)]
    np.testing.assert_array_equal(np.concatenate(parts), anchors)
    latitude, longitude, _ = roll_back(anchors[:-1], anchors[1:, 2:4])
    assert EARTH.inv(longitude, latitude, fixes[1:, 1], fixes[1:, 0])[2].max() < 1e-4
