"""Reading observations, stations and Earth orientation from CSV."""

import os
from collections.abc import Sequence

import numpy as np

from beliefkit.errors import FormatError, ModelError
from beliefkit.forks import uses_polars
from beliefkit.io.tables.delimited import read_table
from beliefkit.io.tables.table import TextTable
from beliefkit.io.tables.times import read_dates
from beliefkit.space.earth.frames import EarthOrientation
from beliefkit.space.earth.stations import Station
from beliefkit.space.formats.tdm import read_tdm
from beliefkit.space.orbit.observations import Observations

_TIME = ("time", "time_utc", "utc", "epoch", "epoch_utc", "timestamp")
_ANGLE_UNITS = {"_deg": np.pi / 180, "_rad": 1.0, "": np.pi / 180}
_ANGLES = {
    "radec": (("ra", "right_ascension"), ("dec", "declination")),
    "azel": (("az", "azimuth"), ("el", "elevation")),
}


def _filled(table: TextTable, names: Sequence[str], limit: float = np.inf) -> np.ndarray:
    column = table.find(*names) or names[0]
    values = table.numbers(column)
    table.refuse(np.isnan(values), column, "but a number is needed")
    table.refuse(np.abs(values) > limit, column, f"which is beyond {limit:g}")
    return values


@uses_polars
def read_earth_orientation(path: str | os.PathLike[str]) -> EarthOrientation:
    """A CSV with the columns mjd_utc, xp_arcsec, yp_arcsec and ut1_minus_utc_s, or the IERS's own names for them."""
    names = [
        ("mjd_utc", "mjd"),
        ("xp_arcsec", "x_pole", "x"),
        ("yp_arcsec", "y_pole", "y"),
        ("ut1_minus_utc_s", "ut1-utc"),
    ]
    table = read_table(path, names)
    table = table.take(np.isfinite(table.numbers(table.find(*names[3]) or "")))  # IERS files end in dates alone.
    columns = np.array([_filled(table, column) for column in names])
    try:
        return EarthOrientation(*columns[:, np.unique(columns[0], return_index=True)[1]])
    except ModelError as error:
        raise FormatError(f"{path}: {error}") from None


@uses_polars
def read_stations(path: str | os.PathLike[str]) -> list[Station]:
    """A CSV with the columns name, latitude_deg, longitude_deg (east) and height_m.

    Known biases may follow, as azimuth_bias_deg, elevation_bias_deg and range_bias_m.
    """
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
def read_observations(path: str | os.PathLike[str], range_is: str | None = None) -> Observations:
    """The readings in a CCSDS TDM, for which see `TrackingData.observations`, or in a CSV.

    A CSV has a time (UTC), perhaps a station, and any of ra_deg and dec_deg, az_deg and el_deg, and range_km.
    """
    with open(path, "rb") as stream:
        start = stream.read(4000).upper()
    if b"CCSDS_" in start or b"<TDM" in start:
        return read_tdm(path).observations(range_is)
    table = read_table(path, [_TIME])
    time = table.find(*_TIME) or ""
    times = read_dates(table, time)
    readings = {kind: pair for kind, names in _ANGLES.items() if (pair := _angles(table, names)) is not None}
    if column := table.find("range_km", "range_m"):
        unit = 1000 if table.find("range_km") else 1
        metres = table.numbers(column) * unit / (2 if range_is == "round-trip" else 1)
        table.refuse((metres <= 0) | (metres > 1e10), column, "which is not the distance to an Earth satellite")
        readings["range"] = np.column_stack([metres, np.full(len(table), np.nan)])
    elif table.find("range"):
        raise FormatError(f"{path}: the range column has no unit. Call it range_km or range_m")
    stations, targets = (
        table.text(column).fill_null("").to_numpy() if (column := table.find(*names)) else np.full(len(table), "")
        for names in (("station", "site"), ("object", "satellite", "target"))
    )
    parts = []
    for kind, values in readings.items():
        if (seen := ~np.isnan(values).all(axis=1)).any():
            table.refuse(seen & np.isnat(times), time, "but the row has a reading")
            parts.append(Observations(times[seen], values[seen], kind, stations[seen], targets[seen]))
    if not parts:
        raise FormatError(f"{path}: has no readings under ra_deg and dec_deg, az_deg and el_deg, or range_km")
    return Observations.joined(parts)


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
