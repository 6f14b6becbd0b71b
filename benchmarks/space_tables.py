"""Makes the two tables in `beliefkit/space/earth/data`. Needs pymsis, and EGM2008 as an ICGEM file.

python benchmarks/space_tables.py EGM2008.gfc
"""

import sys
from pathlib import Path

import erfa
import numpy as np
import pymsis

FOLDER = Path(__file__).parents[1] / "src/beliefkit/space/earth/data"
DEGREE = 50
GRAVITY = """EGM2008, fully normalised and tide free, for GM = 3.986004415e14 m^3/s^2 and a radius of 6378136.3 m.
Pavlis, Holmes, Kenyon and Factor; US National Geospatial-Intelligence Agency. A work of the US government.
degree, order, C, S"""
ATMOSPHERE = """Fitted to a year of NRLMSISE-00 (Picone, Hedin, Drob and Aikin; US Naval Research Laboratory)
from pymsis, at F10.7 = 130 and Ap = 12. The log of the density in kg/m^3 is
mean + bulge * cos(angle from the daily bulge), which lies 30 degrees east of the Sun.
height in km, mean, bulge"""


def gravity(path):
    lines = (line.lower().replace("d", "e").split() for line in Path(path).read_text().splitlines())
    rows = np.array([words[1:5] for words in lines if words[:1] == ["gfc"]], float)
    rows = rows[(rows[:, 0] >= 2) & (rows[:, 0] <= DEGREE)]
    np.savetxt(FOLDER / "egm2008.txt", rows, ["%d", "%d", "%.10e", "%.10e"], header=GRAVITY)


def atmosphere(count=4000):
    rng, rows = np.random.default_rng(0), []
    days, longitude = rng.uniform(0, 365.25, count), rng.uniform(-np.pi, np.pi, count)
    latitude, ones = np.arcsin(rng.uniform(-1, 1, count)), np.ones(count)
    times = np.datetime64("2000-01-01T12:00:00") + (days * 86400).astype("m8[s]")
    sun_ra, sun_dec = erfa.c2s(-erfa.epv00(erfa.DJ00, days)[0]["p"])
    cosine = np.cos(erfa.seps(longitude + erfa.era00(erfa.DJ00, days), latitude, sun_ra + np.pi / 6, sun_dec))
    for height in range(80, 2001, 10):
        place = np.degrees(longitude), np.degrees(latitude), height * ones
        density = pymsis.calculate(times, *place, 130 * ones, 130 * ones, np.full((count, 7), 12), version=0)[:, 0]
        rows.append([height, *np.polyfit(cosine, np.log(density.astype(float)), 1)[::-1]])
    np.savetxt(FOLDER / "nrlmsise00.txt", rows, ["%d", "%.4f", "%.4f"], header=ATMOSPHERE)


if __name__ == "__main__":
    gravity(sys.argv[1])
    atmosphere()
