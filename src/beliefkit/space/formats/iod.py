"""Amateurs' sightings in the Interactive Orbit Determination (IOD) format, and their list of sites."""

import re
from typing import NamedTuple

import erfa
import numpy as np

from beliefkit.errors import FormatError
from beliefkit.space.earth.stations import Station
from beliefkit.space.earth.times import terrestrial_time
from beliefkit.space.formats.ccsds import Field, each_usable
from beliefkit.space.orbit.observations import Observations

# The object, its designator, the site, the sky's condition, and the columns from the date on.
SIGHTING = re.compile(
    r"^[> \t]*(?:(\w{1,9}) .{0,12}?)?\b(\d{4}) +(?:[A-Z] +)?((?:19|20)\d{10}.*)", re.MULTILINE | re.ASCII
)
SITE = re.compile(r"^ *(\d{4})[ \t]+(?:[^\W\d]\S*[ \t]+)?" + r"([-+]?[\d.]+)(?:[ \t]+|$)" * 3, re.MULTILINE)
_COLUMNS = re.compile(r"([\d ]{17}) ([\d ]{2}) ([1-7])([0-6 ]) (\d[\d ]{6})([-+])(\d[\d ]{5}) ([\d ]{2})", re.ASCII)
# The Besselian years 1855 to 1950, and the Julian years 2000 and 2050. Code 0 or a blank is the equinox of the date.
_EQUINOXES = {code: erfa.epb2jd(year) for code, year in zip("1234", (1855, 1875, 1900, 1950), strict=True)}
_EQUINOXES |= {"5": erfa.epj2jd(2000), "6": erfa.epj2jd(2050)}


class _Format(NamedTuple):
    """Each angle's digits, as hours, degrees, minutes and seconds with their decimals; the uncertainty's unit."""

    first: str
    second: str
    degrees: float


_FORMATS = {
    "1": _Format("HHMMSSs", "DDMMSS", 1 / 3600),
    "2": _Format("HHMMmmm", "DDMMmm", 1 / 60),
    "3": _Format("HHMMmmm", "DDdddd", 1),
    "4": _Format("DDDMMSS", "DDMMSS", 1 / 3600),
    "5": _Format("DDDMMmm", "DDMMmm", 1 / 60),
    "6": _Format("DDDdddd", "DDdddd", 1),
    "7": _Format("HHMMSSs", "DDdddd", 1),
}


def iod_observations(text: str, path: str) -> Observations:
    """The sightings among a text's lines. Other lines, and reports of brightness alone, are passed over."""
    lines = (Field("the sighting", line, "", path, number) for number, line in enumerate(text.split("\n"), 1))
    found = [(line, match) for line in lines if (match := SIGHTING.match(line.text)) and match[3][20:38].strip()]
    if not found:
        raise FormatError(f"{path}: its IOD lines hold no positions")
    times, angles, kinds, sites, targets, noise, time_noise, sources = zip(*each_usable(_sighting, found), strict=True)
    return Observations(np.array(times), angles, kinds, sites, targets, noise, time_noise, sources=sources)


def _sighting(found: tuple[Field, re.Match[str]]) -> tuple[object, ...]:
    line, (target, site, rest) = found[0], found[1].groups("")
    if not (columns := _COLUMNS.match(rest.ljust(41))):
        raise line.error("needs a time, an angle format 1 to 7, an epoch code 0 to 6 and two angles, in IOD's columns")
    clock, time_code, form, equinox, first, sign, second, angle_code = (t.replace(" ", "0") for t in columns.groups())
    time = line._replace(text=f"{clock[:8]}T{clock[8:14]}.{clock[14:]}").time()
    layout = _FORMATS[form]
    degrees = [_angle(first, layout.first), _angle(second, layout.second) * (-1 if sign == "-" else 1)]
    if not (degrees[0] <= 360 and abs(degrees[1]) <= 90):
        raise line.error(f"has the angles {first}{sign}{second}, which do not fit {layout.first}+{layout.second}")
    angles, kind = np.radians(degrees), "radec" if layout.first[0] == "H" else "azel"
    if kind == "radec":
        date = _EQUINOXES.get(equinox) or terrestrial_time(time)
        around, up = erfa.c2s(erfa.s2c(*angles) @ erfa.pmat06(*date))
        angles = np.array([erfa.anp(around), up])
    noise = np.radians(_uncertainty(angle_code) * layout.degrees) or np.nan
    return time, angles, kind, site, target.lstrip("0"), noise, _uncertainty(time_code), line.source


def _angle(digits: str, layout: str) -> float:
    """Degrees, or NaN if the minutes or seconds are over 60."""
    spans = re.finditer("(?:H+|D+|M+|S+)([a-z]*)", layout)
    parts = [int(digits[span.start() : span.end()]) / 10 ** len(span[1]) for span in spans]
    value = sum(part / 60**place for place, part in enumerate(parts)) * (15 if layout[0] == "H" else 1)
    return value if max(parts[1:], default=0) <= 60 else np.nan


def _uncertainty(code: str) -> float:
    """The digits M and X stand for M * 10^(X - 8)."""
    return int(code[0]) * 10.0 ** (int(code[1]) - 8)


def listed_sites(text: str, path: str) -> list[Station]:
    """Lines of a site's number, initials, latitude, east longitude and height in metres. Its name is its number."""
    sites: dict[str, Station] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip()[:1].isdecimal():
            continue
        try:
            if not (match := SITE.match(line)):
                raise ValueError("expected a site's number, initials, latitude, longitude and height")
            site = Station(match[1], *map(float, match.groups()[1:]))
            if sites.setdefault(site.name, site) != site:
                raise ValueError(f"site {site.name} is listed twice")
        except ValueError as error:
            raise FormatError(f"{path}, line {number}: {error}") from None
    return list(sites.values())
