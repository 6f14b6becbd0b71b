"""UTC times as `datetime64[ns]`, and the SI seconds between them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import erfa
import numpy as np

from beliefkit.errors import ModelError

DAY = 86400.0
_J2000 = np.datetime64("2000-01-01T12:00:00", "ns")
_SECOND = np.timedelta64(1, "s")
_YEARS = range(1957, 2200)
_DAY_OF_YEAR = re.compile(r"(\d{4})-(\d{3})(T.*)?")
AHEAD_OF_TAI = {"TAI": 0.0, "TT": 32.184, "GPS": -19.0}


def parse_time(text: str) -> np.datetime64:
    """An ISO 8601 time, by month and day or by day of year. It is UTC unless it names an offset."""
    try:
        iso = text.strip().upper()
        if match := _DAY_OF_YEAR.fullmatch(iso):
            day = datetime(int(match[1]), 1, 1) + timedelta(int(match[2]) - 1)
            iso = f"{match[1]}-{day:%m-%d}{match[3] or ''}" if day.year == int(match[1]) else ""
        moment = datetime.fromisoformat(iso)
        moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        cause = "falls in a leap second, which is not supported" if ":59:60" in text else "is not an ISO 8601 time"
        raise ValueError(f"{text[:60]!r} {cause}; write it like 2020-09-17T04:19:56.716") from None
    if moment.year not in _YEARS:
        raise ValueError(f"{text[:60]!r} is outside the years {_YEARS[0]} to {_YEARS[-1]}")
    return np.datetime64(moment, "ns")


def utc(times: Any, name: str = "time") -> Any:
    """`datetime64[ns]` values from ISO 8601 text, `datetime`s, `datetime64`s or pandas times, in the same shape."""
    array = np.asarray(times)
    try:
        if array.dtype.kind != "M":
            if array.size and array.dtype.kind not in "OU":
                raise ValueError("expected UTC times, as ISO 8601 text or datetimes, not numbers")
            return np.array([parse_time(str(time)) for time in array.flat], "M8[ns]").reshape(array.shape)[()]
        years = array.astype("M8[Y]").astype(np.int64) + 1970
        if np.any(np.isnat(array) | (years < _YEARS[0]) | (years > _YEARS[-1])):
            raise ValueError(f"a time is missing, or outside the years {_YEARS[0]} to {_YEARS[-1]}")
    except ValueError as error:
        raise ModelError(f"{name}: {error}") from None
    return array.astype("M8[ns]")[()]


def days(times: Any) -> Any:
    """Days on the UTC clock since Julian date 2451545.0."""
    return (times - _J2000) / _SECOND / DAY


def leap_seconds(times: Any) -> Any:
    """TAI minus UTC. Past the end of ERFA's table its last value holds."""
    return erfa.ufunc.dat(*erfa.jd2cal(erfa.DJ00, days(times)))[0]


def terrestrial_time(times: Any) -> tuple[float, Any]:
    """TT as ERFA's two-part Julian date."""
    return erfa.DJ00, days(times) + (leap_seconds(times) + AHEAD_OF_TAI["TT"]) / DAY


def seconds_between(start: Any, stop: Any) -> Any:
    """SI seconds from `start` to `stop`, leap seconds included."""
    start, stop = utc(start, "start"), utc(stop, "stop")
    return (stop - start) / _SECOND + leap_seconds(stop) - leap_seconds(start)


def shifted(times: Any, seconds: Any) -> Any:
    """The times that many seconds later on the clock."""
    return times + np.round(np.multiply(seconds, 1e9)).astype("m8[ns]")


def from_system(times: Any, system: str) -> Any:
    """UTC from times in UTC or in one of `AHEAD_OF_TAI`."""
    if system == "UTC":
        return times
    tai = shifted(times, -AHEAD_OF_TAI[system])
    return shifted(tai, -leap_seconds(shifted(tai, -leap_seconds(tai))))


def iso(times: Any) -> Any:
    """Times as ISO 8601 text, to the microsecond."""
    return np.datetime_as_string(times, "us", "UTC")
