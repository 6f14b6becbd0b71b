"""Screening one satellite against the catalogue for a day: its speed, and its agreement with a one-second search.

The catalogue is read from BELIEFKIT_DATA.
"""

import argparse
import os
import warnings
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
from harness import HEADER, best_time, duration
from sgp4.api import WGS72, Satrec, SatrecArray

from beliefkit import space

DATA = Path(os.environ.get("BELIEFKIT_DATA", Path(__file__).parents[2] / "shared")) / "data" / "space" / "catalogue"
START, JULIAN_START, DAY = np.datetime64("2026-04-27", "ns"), 2461157.5, 86400


def record(s):
    epoch = (s.epoch - np.datetime64("1949-12-31")) / np.timedelta64(1, "D")
    angles = np.radians([s.perigee, s.inclination, s.anomaly, s.mean_motion / 4, s.node])
    found = Satrec()
    found.sgp4init(WGS72, "i", 0, epoch, s.bstar, 0, 0, s.eccentricity, *angles)
    return found


def positions(satellite, seconds):
    errors, km, _ = satellite.sgp4_array(np.full(len(seconds), JULIAN_START), seconds / DAY)
    return np.where(np.cumsum(errors)[:, None] > 0, np.nan, 1000 * km)


def one_second_search(own, other, distance):
    """The seconds at which the distance has a minimum under `distance`. No two objects close at 25 km/s."""
    coarse = np.linalg.norm(positions(other, np.arange(0, DAY + 1, 60)) - own[::60], axis=1)
    near = 60 * np.flatnonzero(coarse < distance + 31 * 25e3)
    seconds = np.unique(np.add.outer(near, np.arange(-32, 33)).clip(0, DAY))
    apart = np.full(DAY + 3, np.inf)
    apart[seconds + 1] = np.nan_to_num(np.linalg.norm(positions(other, seconds) - own[seconds], axis=1), nan=np.inf)
    return np.flatnonzero((apart[1:-1] < distance) & (apart[1:-1] < apart[:-2]) & (apart[1:-1] <= apart[2:]))


def compare(satellite, sets, distance):
    found = {}
    for approach in space.screen(satellite, sets, START, distance=distance):
        found.setdefault(approach.secondary, []).append((approach.time - START) / np.timedelta64(1, "s"))
    own = positions(record(satellite), np.arange(DAY + 1))
    searched = [(s, t) for s in sets if s is not satellite for t in one_second_search(own, record(s), distance)]
    missed = [(s.number, int(t)) for s, t in searched if not any(abs(t - ours) <= 2 for ours in found.get(s, ()))]
    count = sum(map(len, found.values()))
    print(f"| {satellite.name} ({satellite.number}) | {len(searched)} | {count} | {missed or 0} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="time only")
    parser.add_argument("--distance-km", type=float, default=100, help="of the comparison")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sets = list({s.number: s for file in sorted(DATA.iterdir()) for s in space.read_elements(file)}.values())
    named = {s.name: s for s in sets}

    everything, minutes = SatrecArray([record(s) for s in sets]), np.arange(1441) / 1440
    peer = best_time(lambda: everything.sgp4(np.full(len(minutes), JULIAN_START), minutes))
    own = best_time(lambda: space.screen(named["SENTINEL-3A"], sets, START))
    name, ratio = f"Screening against {len(sets):,} objects for a day", peer / own
    print(HEADER)
    print(f"| {name} | {duration(own)} | sgp4, all each minute {duration(peer)} | {ratio:.1f}× | 3× |")
    if options.quick:
        return

    print("\n| Satellite | Found each second | Found by `screen` | Missed |\n|---|---|---|---|")
    extremes = [max(sets, key=key) for key in (lambda s: s.eccentricity, lambda s: s.mean_motion, lambda s: s.bstar)]
    for satellite in [*(named[name] for name in ("SENTINEL-3A", "ISS (ZARYA)", "ASTRA 1N")), *extremes]:
        compare(satellite, sets, 1000 * options.distance_km)


if __name__ == "__main__":
    main()
