from datetime import UTC, datetime

import numpy as np
import pytest

from beliefkit import FormatError
from beliefkit.io.tables.table import from_frame
from beliefkit.io.tables.times import Clock, read_dates


def column(*cells):
    return from_frame({"t": list(cells)})


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31T14:30:00Z",
        "2024-01-31 14:30",
        "2024-01-31 14:30:00,000",
        "2024-01-31T20:00:00+05:30",
        "2024-01-31 09:30:00 -0500",
        "2024-01-31T15:30:00+01",
        "2024-01-31 14:30:00 UTC",
        "2024/1/31 14:30:00",
        "2024-031T14:30:00.000000000",
        "20240131T143000Z",
        "31.01.2024 14:30",
        "31/01/2024 14:30:00",
        "1/31/24 2:30 PM",
        "1/31/2024, 2:30:00pm",
        "31 Jan 2024 14:30",
        "31-JAN-24 14:30:00",
        "January 31, 2024 14:30",
    ],
)
def test_spellings_of_one_instant_agree(cell):
    assert Clock().read(column(cell), "t")[0] == datetime(2024, 1, 31, 14, 30, tzinfo=UTC).timestamp() * 1e6


def test_one_column_may_drop_its_fractions_seconds_and_midnights():
    cells = ["2024-01-31", "2024-01-31T00:01", None, "2024-01-31T00:01:02", "2024-01-31T00:01:02.25"]
    np.testing.assert_array_equal(read_dates(column(*cells), "t"), np.array(cells, "datetime64[us]"))


def test_a_date_and_a_time_of_day_may_have_a_column_each():
    table = from_frame({"day": ["2024-01-31"], "clock": ["14:30:01.5"]})
    assert read_dates(table, ["day", "clock"])[0] == np.datetime64("2024-01-31T14:30:01.5")
    assert Clock().read(table, "clock")[0] == 52201.5e6


def test_day_and_month_are_never_guessed():
    with pytest.raises(FormatError, match="day or the month first"):
        read_dates(column("01/02/2024", "02/02/2024"), "t")
    assert read_dates(column("01/02/2024", "13/02/2024"), "t")[0] == np.datetime64("2024-02-01")
    stated = read_dates(column("01/02/2024 00:00:01.5"), "t", "%m/%d/%Y %H:%M:%S.%f")
    assert stated[0] == np.datetime64("2024-01-02T00:00:01.5")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-01-31", "2024-02-30"], "'2024-02-30', which does not read as a time"),
        (["2024-01-31T10:00:00Z", "2024-01-31T11:00:00"], "each earlier time is a date with a zone"),
        (["2024-01-31 10:00 EST"], "does not read as a time"),
        (["12", "noon"], "not a plain number"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "'01/15/2024', which does not"),
    ],
)
def test_a_time_that_cannot_be_trusted_is_refused(cells, message):
    with pytest.raises(FormatError, match=message):
        Clock().read(column(*cells), "t")


@pytest.mark.parametrize("cells", [["1871", "1872.5"], ["1901-12-13T20:45:52.207Z"], ["23:59:59.500"]])
def test_times_are_shown_as_they_were_read(cells):
    clock = Clock()
    assert clock.show(clock.read(column(*cells), "t")).to_list() == cells
