"""Orbit fits against truth: made-up orbits that brahe propagates, and real ones from BELIEFKIT_DATA.

brahe's truth has EGM2008 to degree 70, solid tides, NRLMSISE-00 with the recorded space weather, and coefficients
that the fit is not told. No fit is given a prior.
"""

import argparse
import os
from dataclasses import fields, replace
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import astropy_iers_data
import brahe as bh
import erfa
import numpy as np
from harness import HEADER, race
from scipy.interpolate import CubicHermiteSpline
from scipy.optimize import least_squares

import beliefkit as bk
from beliefkit import space
from beliefkit.space.earth.times import DAY, shifted
from beliefkit.space.orbit.elements import EARTH_RADIUS, MU, cartesian_from

DATA = Path(os.environ.get("BELIEFKIT_DATA", Path(__file__).parents[2] / "shared")) / "data" / "space"
STATION = space.Station("site", 35.0, -105.0, 1600.0)
HEIGHTS = {  # Of perigee and apogee in km, and the range of inclinations in degrees.
    "400 km": (400, 420, (40, 98)),
    "550 km": (550, 560, (40, 98)),
    "800 km": (780, 820, (40, 98)),
    "300 by 1,500 km": (300, 1500, (40, 98)),
    "GPS": (20000, 20400, (50, 60)),
    "Transfer": (250, 35800, (5, 28)),
    "Geostationary": (35770, 35800, (0, 5)),
}


def brahe_states(epoch, state, seconds, drag=None, radiation=None, degree=70):
    value, start = bh.ParameterSource.value, bh.Epoch(f"{np.datetime64(epoch, 'us')}Z")
    forces = bh.ForceModelConfig(
        bh.GravityConfiguration.spherical_harmonic(degree, degree),
        drag and bh.DragConfiguration(bh.AtmosphericModel.NRLMSISE00, value(drag), value(1.0)),
        radiation and bh.SolarRadiationPressureConfiguration(value(radiation), value(1.0), bh.EclipseModel.CONICAL),
        [
            bh.ThirdBodyConfiguration(body, bh.EphemerisSource.LowPrecision)
            for body in (bh.ThirdBody.SUN, bh.ThirdBody.MOON)
        ],
        mass=value(1.0),
        tides=bh.TidesConfiguration(bh.PermanentTideConfig.AUTO, bh.SolidTideConfig(True, True)),
    )
    steps = bh.NumericalPropagationConfig(
        bh.IntegrationMethod.RKN1210, bh.IntegratorConfig.adaptive(1e-5, 1e-11), bh.VariationalConfig()
    )
    propagator, states = bh.NumericalOrbitPropagator(start, np.array(state), steps, forces, None), []
    for second in seconds:
        propagator.propagate_to(start + float(second))
        states.append(propagator.current_state())
    return np.array(states)


def made_up(name, rng):
    """An epoch from 2012 to 2023, and the true state as a function of seconds, for four days."""
    low, high, inclinations = HEIGHTS[name]
    epoch = np.datetime64("2012-01-01", "ns") + np.timedelta64(rng.integers(4380), "D")
    axis, (perigee, node, longitude) = EARTH_RADIUS + 500 * (low + high), rng.uniform(-np.pi, np.pi, 3)
    e, tilt = 500 * (high - low) / axis, np.tan(np.radians(rng.uniform(*inclinations)) / 2)
    if name == "Geostationary":
        longitude += erfa.c2s(STATION.site(epoch)[:3])[0] - 0.8 * longitude
    shape = e * np.cos(perigee), e * np.sin(perigee), tilt * np.cos(node), tilt * np.sin(node)
    state, t = cartesian_from(np.array([np.sqrt(MU / axis**3), *shape, longitude])), np.arange(60, 4.05 * DAY, 60)
    ratio = np.exp(rng.uniform(np.log(0.003), np.log(0.04)))  # Area over mass.
    states = brahe_states(epoch, state, t, 2.2 * ratio if low < 2000 else None, 1.3 * ratio, 70 if low < 2000 else 12)
    path = CubicHermiteSpline(t, states[:, :3], states[:, 3:])
    return epoch, lambda seconds: np.hstack([path(seconds), path(seconds, 1)])


def observed(sensor, epoch, truth, rng):
    """A day of fixes with 5 m of noise; a day of radar; or a telescope's track on each of three days."""
    t = np.arange(600.0, 3 * DAY, 20)
    if sensor == "Fixes":
        t = t[t < DAY][::3]
        return space.Observations(shifted(epoch, t), rng.normal(truth(t)[:, :3], 5), "position")
    t = t[STATION.visible(truth(t), shifted(epoch, t), lowest=10, optical=False)]
    if sensor == "Radar":
        t = t[t < t[0] + DAY]
        t = t[:: 1 + len(t) // 200]
    else:
        starts = [rng.choice(day) for day in np.array_split(t, 3)]
        length = 60 if np.linalg.norm(truth(t)[:, :3], axis=1).max() < 1e7 else 600
        t = t[np.abs(t[:, None] - starts).min(axis=1) <= length]
    times = shifted(epoch, t)
    site = STATION.site(times)
    delay = np.linalg.norm(truth(t)[:, :3] - site[:, :3], axis=1) / erfa.CMPS
    sky = truth(t - delay)[:, :3] - site[:, :3]
    if sensor == "Telescope":
        return space.Observations(times, np.transpose(erfa.c2s(rng.normal(sky, erfa.pm(sky)[:, None] * erfa.DAS2R))))
    east, north, up = np.matvec(site[:, 6:15].reshape(-1, 3, 3), sky + site[:, 3:6] * delay[:, None]).T
    *angles, ranges = erfa.p2s(np.column_stack([north, east, up]))
    parts = (rng.normal(angles, np.radians(0.02)).T, "azel"), (rng.normal(ranges, 20), "range")
    return space.Observations.joined(space.Observations(times, *part) for part in parts)


def judged(fit, time, position):
    """The error, the standard deviation and the squared Mahalanobis distance."""
    belief = fit.at(time)
    error, cov = belief.mean[:3] - position, belief.cov[:3, :3]
    return np.linalg.norm(error), np.sqrt(np.trace(cov)), error @ np.linalg.solve(cov, error)


def row(name, count, results):
    error, std, distance = np.reshape(results, (-1, 3)).T
    cells = f"{np.median(error):,.0f} m", f"{np.median(std):,.0f} m", f"{np.sum(distance < 11.34)}"
    print(f"| {name} | {len(error)} of {count} |", *(f"{cell} |" for cell in cells), flush=True)


def calibration(count):
    for seed, name in enumerate(HEIGHTS):
        rng, results = np.random.default_rng(seed), {"Fixes": [], "Radar": [], "Telescope": []}
        for epoch, truth in (made_up(name, rng) for _ in range(count)):
            for sensor, found in results.items():
                seen = observed(sensor, epoch, truth, rng)
                later = space.seconds_between(epoch, seen.times[-1:]) + DAY
                if (fit := space.determine_orbit(seen, STATION, refraction="none")).good:
                    found.append(judged(fit, shifted(epoch, later[0]), truth(later)[0, :3]))
        for sensor, found in results.items():
            row(f"{name}, {sensor.lower()}", count, found)


def precise_orbits():
    for name, pattern in ("Sentinel-3A", "ssas3a*"), ("Jason-2", "grgja2*"):
        (path,), results = (DATA / "precise").glob(pattern), []
        truth = space.read_observations(path)
        for start in (starts := range(0, len(truth) - 2879, 1440)):
            day = truth[start : start + 1440]
            fixes = space.Observations(day.times, np.random.default_rng(start).normal(day.values, 5), "position")
            if (fit := space.determine_orbit(fixes)).good:
                results.append(judged(fit, truth.times[start + 2879], truth.values[start + 2879]))
        row(f"{name}, real, fixes", len(starts), results)


def sightings():
    """Each of the last nights of the amateur sightings, predicted from those before by a fit and by SGP4."""
    folder = DATA / "tracking/amateur_iod"
    seen, (start,) = space.read_observations(folder / "24680.txt"), space.read_elements(folder / "24680.txt")
    stations = {station.name: station for station in space.read_stations(folder / "stations.txt")}
    sites = np.array([stations[name].site(time)[:3] for name, time in zip(seen.stations, seen.times, strict=True)])
    names = [field.name for field in fields(start)][3:10]  # The six elements and the drag term.

    def misses(states, rows):
        return (erfa.pn(states[:, :3] - sites[rows])[1] - erfa.s2c(*seen.values[rows].T)).ravel()

    def sgp4_misses(values, rows, weights=1):
        return weights * misses(replace(start, **dict(zip(names, values, strict=True))).state(seen.times[rows]), rows)

    print("\n| Withheld from | Sightings | beliefkit, RMS | SGP4 least squares | Weighted |\n|---|---|---|---|---|")
    stds = np.hypot(seen.noise, 0.007 * seen.time_noise)  # It crosses the sky at about 0.007 rad/s.
    for cut in np.datetime64("2010-03-27T12") + np.array([0, 24, 48, 72, 96, 108]):
        before, night = seen.times < cut, (seen.times >= cut) & (seen.times < cut + 24)
        fit, guess = space.determine_orbit(seen[before], list(stations.values())), [getattr(start, n) for n in names]
        scales = [1e-5, 1e-5, 1e-3, 1e-3, 1e-2, 1e-2, 1e-6]
        found = [misses(fit.at(seen.times[night]).mean, night)]
        for weights in 1, 1e-3 / stds[before].repeat(3):
            peer = least_squares(sgp4_misses, guess, x_scale=scales, diff_step=1e-7, args=(before, weights)).x
            found.append(sgp4_misses(peer, night))
        cells = (f"{60 * np.degrees(np.sqrt(each @ each / night.sum())):.1f}′ |" for each in found)
        print(f"| {cut} | {night.sum()} |", *cells)


def prediction():
    """Gravity to degree 50, the Sun, the Moon and the solid tides. Only beliefkit also gives covariances."""
    epoch, state, t = np.datetime64("2016-12-01", "ns"), [7178e3, 0, 0, 0, -1100, 7370], 60.0 * np.arange(1, 1441)
    trajectory = space.Trajectory.of(bk.Gaussian([*state, 0, 0], 1e-6), epoch)
    peers = {"brahe": lambda: brahe_states(epoch, state, t, degree=50)}
    print("", HEADER, sep="\n")
    race("A low orbit for a day, a state", len(t), lambda: trajectory.at(shifted(epoch, t)).mean, peers, tolerance=50)


def use_packaged_tables():
    bh.set_global_eop_provider(bh.FileEOPProvider.from_standard_file(astropy_iers_data.IERS_A_FILE, True, "Hold"))
    bh.set_global_space_weather_provider(bh.FileSpaceWeatherProvider.from_default_file())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one orbit of each kind, in place of five")
    quick = parser.parse_args().quick
    use_packaged_tables()
    print("| A day after the last reading | Good fits | Median error | Median σ | Inside 99% |\n|---|---|---|---|---|")
    if DATA.is_dir():
        precise_orbits()
    calibration(1 if quick else 5)
    if DATA.is_dir():
        sightings()
    prediction()
