"""Reading Earth orientation from the IERS's files."""

import os
import re
from functools import cache

import astropy_iers_data
import numpy as np

from beliefkit.errors import FormatError, ModelError
from beliefkit.forks import uses_polars
from beliefkit.io.text import read_text
from beliefkit.space.earth.orientation import EarthOrientation

_NUMBER = r"\s*(-?\d*\.\d+)"
_FINALS_START = r"[ \d]{6} (\d{5}\.\d\d)"
# Each gives the date, x, y, a flag that is P for a prediction, and UT1 - UTC.
_ROWS = (
    re.compile(rf"{_FINALS_START} [IP]{_NUMBER}\s*\S+{_NUMBER}\s*\S+\s+([IP]){_NUMBER}\s"),
    # C04, with or without the hour, and CelesTrak's text, which copies it.
    re.compile(rf"\s*\d{{4}}(?:\s+\d\d?){{2,3}}\s+(\d{{5}}(?:\.\d*)?){_NUMBER}{_NUMBER}(){_NUMBER}(?:\s|$)"),
)
_DATE_ALONE = re.compile(rf"{_FINALS_START}\s*")
_COLUMNS = [
    ("mjd_utc", "mjd"),
    ("xp_arcsec", "x_pole", "x"),
    ("yp_arcsec", "y_pole", "y"),
    ("ut1_minus_utc_s", "ut1-utc"),
]


@cache
def packaged_orientation() -> EarthOrientation:
    """The table from 1973 that astropy-iers-data installs, with a year of predictions."""
    return EarthOrientation(*_text_table(astropy_iers_data.IERS_A_FILE), held=True)  # type: ignore[misc]


def read_earth_orientation(path: str | os.PathLike[str]) -> EarthOrientation:
    """A finals, finals2000A or C04 file, as text or CSV; CelesTrak's; or a CSV with the columns mjd_utc, xp_arcsec,
    yp_arcsec and ut1_minus_utc_s."""
    try:
        return EarthOrientation(*(_text_table(path) or _csv_table(path)))
    except ModelError as error:
        raise FormatError(f"{path}: {error}") from None


def _in_order(columns: np.ndarray, predicted: np.ndarray) -> tuple:
    measured_until = columns[0, predicted].min(initial=np.inf) - 1
    return *columns[:, np.unique(columns[0], return_index=True)[1]], measured_until


def _text_table(path: str | os.PathLike[str]) -> tuple:
    """The arguments of `EarthOrientation`, or none if this is not one of the text forms."""
    with open(path, "rb") as stream:
        head = stream.read(20_000).decode("latin-1").splitlines()
    form = next((form for form in _ROWS if any(map(form.match, head))), None)
    if form is None:
        return ()
    rows, predicting = [], False
    for number, line in enumerate(read_text(path, 50).splitlines(), 1):
        predicting |= line.startswith("BEGIN PREDICTED")
        if match := form.match(line):
            rows.append((*map(float, match.group(1, 2, 3, 5)), predicting or match[4] == "P"))
        elif rows and line.strip()[:1].isdigit() and not _DATE_ALONE.fullmatch(line):
            raise FormatError(f"{path}, line {number}: expected a date, polar motion and UT1-UTC, as on the others")
    columns = np.transpose(rows)
    return _in_order(columns[:4], columns[4] > 0)


@uses_polars
def _csv_table(path: str | os.PathLike[str]) -> tuple:
    from beliefkit.io.tables.delimited import read_table

    table = read_table(path, _COLUMNS)
    names = [table.find(*spellings) or "" for spellings in _COLUMNS]
    table = table.take(np.isfinite(table.numbers(names[3])))  # IERS files end in dates alone.
    columns = np.array([table.numbers(name) for name in names])
    for name, column in zip(names, columns, strict=True):
        table.refuse(np.isnan(column), name, "but a number is needed")
    flag = table.find("type", "data_type")  # The IERS repeats this name; the first is for polar motion.
    flags = table.cells.to_series(table.columns.index(flag)).to_list() if flag else [""] * len(table)
    return _in_order(columns, np.isin(flags, ("P", "prediction")))
