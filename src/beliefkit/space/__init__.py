"""Satellites: orbits from ground observations, manoeuvres, telescope scheduling and collision probability."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

if not (find_spec("erfa") and find_spec("sgp4") and find_spec("astropy_iers_data")):
    raise ImportError("satellites need the space extra: pip install pyerfa sgp4 astropy-iers-data")

_NAMES = {
    "formats.catalogue": ("read_elements",),
    "element_sets": ("ElementSet", "catalogue_states"),
    "ephemeris": ("Ephemeris",),
    "formats.odm": ("read_ephemerides", "write_oem", "write_opm"),
    "formats.cdm": ("read_cdm", "read_cdms"),
    "collision.probability": ("CollisionProbability", "collision_probabilities", "collision_probability"),
    "collision.conjunction": ("Conjunction",),
    "orbit.determination": ("determine_orbit",),
    "orbit.fit": ("OrbitFit",),
    "collision.disc": ("plane_probability",),
    "earth.frames": ("fixed_to_celestial", "from_fixed"),
    "earth.orientation": ("EarthOrientation",),
    "earth.iers": ("read_earth_orientation",),
    "orbit.manoeuvres": ("Manoeuvre", "find_manoeuvres"),
    "orbit.observations": ("ARCSECOND", "Observations"),
    "orbit.motion": ("orbit_motion", "orbit_prior", "to_cartesian", "to_equinoctial"),
    "formats.results": ("read_orbit", "read_trajectory"),
    "orbit.trajectory": ("Trajectory",),
    "screening.approaches": ("Approach", "screen"),
    "scheduling": ("BeliefScheduler", "RoundRobin", "Sky", "score_scheduler"),
    "orbit.sensors": ("az_el", "ra_dec", "two_way_range"),
    "earth.stations": ("Station",),
    "formats.tables": ("read_observations", "read_stations"),
    "formats.tdm": ("read_tdm",),
    "earth.times": ("seconds_between",),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
