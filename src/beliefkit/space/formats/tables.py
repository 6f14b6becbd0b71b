"""Reading observations and stations, from CSV or from a file in another format."""

import os
import re
from collections.abc import Sequence
from itertools import product

import numpy as np

from beliefkit.errors import FormatError
from beliefkit.forks import uses_polars
from beliefkit.io.tables.delimited import read_table
from beliefkit.io.tables.table import TextTable
from beliefkit.io.tables.times import read_dates
from beliefkit.io.text import read_text
from beliefkit.space.earth.orientation import EarthOrientation
from beliefkit.space.earth.stations import Station
from beliefkit.space.earth.times import utc
from beliefkit.space.formats import iod, sp3
from beliefkit.space.formats.ccsds import Field
from beliefkit.space.formats.frames import is_fixed, rotation
from beliefkit.space.formats.tdm import range_share, read_tdm
from beliefkit.space.orbit.observations import Observations

_MOST_MEGABYTES = 100
_TIME = ("time", "time_utc", "utc", "epoch", "epoch_utc", "timestamp")
_ANGLE_UNITS = {"_deg": np.pi / 180, "_rad": 1.0, "": np.pi / 180}
_ANGLES = {
    "radec": (("ra", "right_ascension"), ("dec", "declination")),
    "azel": (("az", "azimuth"), ("el", "elevation")),
}
_RANGES = {"range_km": 1000.0, "range_m": 1.0}
_RATES = {"range_rate_km_s": 1000.0, "range_rate_kmps": 1000.0, "range_rate_m_s": 1.0, "range_rate_mps": 1.0}
_FRAMES = ("", "gcrs", "gcrf", "j2000", "eme2000", "teme", "itrf", "ecef")


def _filled(table: TextTable, names: Sequence[str], limit: float = np.inf) -> np.ndarray:
    column = table.find(*names) or names[0]
    values = table.numbers(column)
    table.refuse(np.isnan(values), column, "but a number is needed")
    table.refuse(np.abs(values) > limit, column, f"which is beyond {limit:g}")
    return values


@uses_polars
def read_stations(path: str | os.PathLike[str]) -> list[Station]:
    """A CSV with the columns name, latitude_deg, longitude_deg (east) and height_m.

    Known biases may follow, as azimuth_bias_deg, elevation_bias_deg and range_bias_m. The amateur observers' list of
    sites is read too, and a site's name is then its number.
    """
    text = _spaced_text(path)
    if iod.SITE.search(text) and not re.search(
        r"^(?!#).*\b(name|station)\b.*\blat", text, re.IGNORECASE | re.MULTILINE
    ):
        return iod.listed_sites(text, str(path))
    names = [
        ("name", "station"),
        ("latitude_deg", "latitude", "lat"),
        ("longitude_deg_east", "longitude_deg", "longitude", "lon"),
        ("height_m", "height", "altitude_m"),
    ]
    table = read_table(path, names)
    labels = [label or "" for label in table.text(table.find(*names[0]) or "")]
    columns = [_filled(table, column, limit) for column, limit in zip(names[1:], (90, 360, 10_000), strict=True)]
    for bias in ("azimuth_bias_deg", "elevation_bias_deg", "range_bias_m"):
        found = table.find(bias, f"fitted_{bias}")
        columns.append(np.nan_to_num(table.numbers(found)) if found else np.zeros(len(table)))
    for row, label in enumerate(labels):
        if label.casefold() in map(str.casefold, labels[:row]):
            table.fail(row, f"station {label!r} is listed twice")
    return [Station(label, *row) for label, row in zip(labels, np.transpose(columns).tolist(), strict=True)]


@uses_polars
def read_observations(
    path: str | os.PathLike[str], range_is: str | None = None, earth: EarthOrientation | None = None
) -> Observations:
    """The readings in a CCSDS TDM (see `TrackingData.observations`), an SP3 orbit, lines of IOD, or a CSV.

    A CSV has a time (UTC), perhaps a station, and any of ra_deg and dec_deg, az_deg and el_deg, range_km,
    range_rate_m_s, and x_m, y_m and z_m. Those are in GCRS, unless a frame column or a name such as x_itrf_m says
    otherwise. `earth` serves to turn Earth-fixed positions into GCRS.
    """
    share = range_share(range_is) or 1.0
    with open(path, encoding="utf-8-sig", errors="replace") as stream:
        start = stream.read(100_000).replace("\N{NO-BREAK SPACE}", " ")
    if re.search(r"CCSDS_|<(\w+:)?[TN]DM", start[:4000], re.IGNORECASE):
        return read_tdm(path).observations(range_is)
    if sp3.HEADER.match(start):
        return sp3.sp3_observations(read_text(path, _MOST_MEGABYTES), str(path), earth)
    if iod.SIGHTING.search(start):
        return iod.iod_observations(_spaced_text(path), str(path))
    return _table_observations(read_table(path, [_TIME]), share, earth)


def _spaced_text(path: str | os.PathLike[str]) -> str:
    """Columns that were copied from an e-mail or a web page are padded with no-break spaces."""
    return read_text(path, _MOST_MEGABYTES).replace("\N{NO-BREAK SPACE}", " ")


def _table_observations(table: TextTable, share: float, earth: EarthOrientation | None) -> Observations:
    time = table.find(*_TIME) or ""
    times = read_dates(table, time)
    readings = {kind: _angles(table, names) for kind, names in _ANGLES.items()}
    readings["range"] = _measure(table, "range", _RANGES, share, (0, 1e10))
    readings["range_rate"] = _measure(table, "range_rate", _RATES, share, (-2e4, 2e4))
    readings["position"], fixed = _positions(table, times, earth)
    stations, targets = _labels(table, "station", "site"), _labels(table, "object", "satellite", "target")
    sources = np.char.add(f"{os.path.basename(table.source)}, line ", table.lines.astype(str))
    parts = []
    for kind, values in readings.items():
        if values is not None and (seen := ~np.isnan(values).all(axis=1)).any():
            table.refuse(seen & np.isnat(times), time, "but the row has a reading")
            labels = {"stations": stations[seen], "targets": targets[seen], "sources": sources[seen]}
            parts.append(Observations(times[seen], values[seen], kind, earth_fixed=fixed[seen], **labels))
    if not parts:
        raise FormatError(
            f"{table.source}: has no readings under ra_deg and dec_deg, az_deg and el_deg, range_km, range_rate_m_s, "
            "or x_m, y_m and z_m"
        )
    return Observations.joined(parts)


def _labels(table: TextTable, *names: str) -> np.ndarray:
    column = table.find(*names)
    return table.text(column).fill_null("").to_numpy().astype(str) if column else np.full(len(table), "")


def _measure(
    table: TextTable, name: str, units: dict[str, float], share: float, limits: tuple[float, float]
) -> np.ndarray | None:
    """The first of the columns in `units` that is there, in metres and seconds, with shape (n, 1)."""
    for column, size in units.items():
        if table.find(column):
            values = table.numbers(column) * size * share
            table.refuse((values <= limits[0]) | (values > limits[1]), column, "which no Earth satellite has")
            return values[:, None]
    if table.find(name):
        raise FormatError(f"{table.source}: the {name} column has no unit. Call it {' or '.join(units)}")
    return None


def _positions(
    table: TextTable, times: np.ndarray, earth: EarthOrientation | None
) -> tuple[np.ndarray | None, np.ndarray]:
    """Position fixes in GCRS, and which were Earth-fixed. With no unit, their size tells kilometres from metres."""
    fixed = np.zeros(len(table), bool)
    for frame, unit in product(_FRAMES, ("m", "km", "")):
        columns = [table.find(f"{axis} {frame} {unit}", f"{frame} {axis} {unit}") or "" for axis in "xyz"]
        if all(columns):
            break
    else:
        return None, fixed
    values = np.column_stack([table.numbers(column) for column in columns])
    seen, distance = ~np.isnan(values).all(axis=1), np.linalg.norm(values, axis=1)
    size = 1000 if unit == "km" or (not unit and not np.any(distance > 6.3e6)) else 1
    above = (distance * size > 6.3e6) & (distance * size < 1e10)
    table.refuse(seen & ~above, columns[0], "but x, y and z are not all there, or not a position above the Earth")
    frames = _labels(table, "frame", "ref_frame", "reference_frame")
    for name in np.unique(frames[seen]):
        rows = seen & (frames == name) & ~np.isnat(times)
        field = Field("frame", name or frame or "GCRS", "", table.source, table.lines[rows.argmax()])
        values[rows] = np.einsum("nij,nj->ni", rotation(field, utc(times[rows]), earth), values[rows])
        fixed[rows] = is_fixed(field)
    return values * size, fixed


def _angles(table: TextTable, names: tuple[tuple[str, ...], ...]) -> np.ndarray | None:
    angles = []
    for spellings, limit in zip(names, (2 * np.pi, np.pi / 2), strict=True):
        units = {name + suffix: size for name in spellings for suffix, size in _ANGLE_UNITS.items()}
        if key := next((key for key in units if table.find(key)), None):
            angles.append(table.numbers(key) * units[key])
            table.refuse(np.abs(angles[-1]) > limit + 1e-9, key, f"which is beyond {limit / units[key]:.4g}")
    if len(angles) == 1:
        raise FormatError(f"{table.source}: needs both {names[0][0]}_deg and {names[1][0]}_deg, or both in _rad")
    return np.column_stack(angles) if angles else None
