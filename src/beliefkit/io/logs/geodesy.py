"""Rolling a track on the Earth out onto a plane, and back.

Each leg between two fixes keeps its length and its angle to the leg before (Cartan's development). Unlike a map
projection this has no centre to stray from, so the date line and the poles are places like any other.
"""

import numpy as np
from pyproj import Geod

from beliefkit.io.logs.rows import TrackMemory, running

_EARTH = Geod(ellps="WGS84")


def unroll(memory: TrackMemory, tracks: np.ndarray, fixes: np.ndarray) -> np.ndarray:
    """Anchors for rows that are grouped by track, from their latitudes and longitudes, which may both be NaN.

    A row's anchor is its track's latest fix: latitude, longitude, the fix's x and y on the plane in metres, and the
    compass bearing there of the plane's y axis. A track's first fix is the origin, with y to the north.
    """
    before, latest = memory.carry("fix", tracks, fixes)
    before = np.where(np.isnan(before), latest, before)
    leaving, returning, length = np.nan_to_num(_EARTH.inv(before[:, 1], before[:, 0], latest[:, 1], latest[:, 0]))
    turns = (returning - leaving) % 360 - 180
    turns[(before == latest).all(axis=1) | np.isnan(latest[:, 0])] = 0
    start = np.nan_to_num(memory.of("plane", tracks, (3,))[tracks])
    bearing = running(np.add, tracks, turns, start[:, 2])
    heading = np.radians(returning + 180 - bearing)
    legs = length[:, None] * np.column_stack([np.sin(heading), np.cos(heading)])
    plane = np.column_stack([running(np.add, tracks, legs, start[:, :2]), bearing])
    return np.column_stack([latest, memory.carry("plane", tracks, plane)[1]])


def roll_back(anchors: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The latitude and longitude of places on the plane, and the compass bearing there of the plane's y axis."""
    x, y = (places - anchors[:, 2:4]).T
    heading = np.degrees(np.arctan2(x, y))
    longitude, latitude, returning = _EARTH.fwd(anchors[:, 1], anchors[:, 0], heading + anchors[:, 4], np.hypot(x, y))
    return latitude, longitude, returning + 180 - heading
