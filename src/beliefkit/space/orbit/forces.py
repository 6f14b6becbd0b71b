"""The accelerations on a satellite, and the process noise for what they leave out.

The functions of a position use plain loops and arithmetic, so the same lines serve Numba and traced models.
"""

import math
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import erfa
import numpy as np
from numba.extending import register_jitable

from beliefkit.space.earth.frames import EARTH_RATE, fixed_to_celestial
from beliefkit.space.earth.stations import sun_position
from beliefkit.space.earth.times import seconds_between, shifted, terrestrial_time
from beliefkit.space.orbit.elements import EARTH_RADIUS, MU

DEGREE = 50
J2 = 1.08262668e-3
SUN_MU, MOON_MU = 1.32712440018e20, 4.9028e12
RE_ENTRY_HEIGHT = 80e3
# Cd A / m and Cr A / m of a usual satellite, in m^2/kg. The first also takes up the error in the air's density.
USUAL_COEFFICIENTS = (0.02, 0.02)
_FIELD_RADIUS = 6378136.3
_FLATTENING = 1 / 298.257223563
_LOVE_NUMBER = 0.30
_SOLAR_PRESSURE = 1361 / erfa.CMPS * erfa.DAU**2
_SUN_RADIUS = 6.957e8
_TABLE_STEP = 3600.0
_AIR_STEP = 10e3


class Environment(NamedTuple):
    """The tables that the forces read, for a span of seconds from some epoch.

    Attributes:
        sky: A row each hour from `first`: the Sun, the Moon, and the rotation from GCRS to ITRF less its steady spin.
        field: By order and degree: C, S, and the two factors of the recursion over degree.
        air: A row each 10 km from `RE_ENTRY_HEIGHT`: the mean log-density, and the daily bulge's amplitude.
        degree: The highest degree of the field that is used.
        floor: The height below which a satellite has come down.
    """

    first: float
    sky: np.ndarray
    field: np.ndarray
    air: np.ndarray
    degree: int = DEGREE
    floor: float = RE_ENTRY_HEIGHT

    @property
    def span(self) -> tuple[float, float]:
        """The seconds that it covers."""
        return self.first, self.first + (len(self.sky) - 2) * _TABLE_STEP

    def rough(self) -> "Environment":
        """A quicker one for trial orbits, which may dip into the air or the ground without ending."""
        return self._replace(air=np.minimum(self.air, [self.air[8, 0], 1.0]), degree=8, floor=-EARTH_RADIUS / 2)


def environment(epoch: np.datetime64, start: float, stop: float) -> Environment:
    """The tables from `start` to `stop` seconds after `epoch`."""
    seconds = np.arange(start // _TABLE_STEP - 1, stop // _TABLE_STEP + 3) * _TABLE_STEP
    times = shifted(epoch, seconds)
    times = shifted(times, seconds - seconds_between(epoch, times))  # The clock stands still in a leap second.
    despun = erfa.rz(-EARTH_RATE * seconds, fixed_to_celestial(times).mT)
    moon = erfa.moon98(*terrestrial_time(times))["p"] * erfa.DAU
    return Environment(float(seconds[0]), np.hstack([sun_position(times), moon, despun.reshape(-1, 9)]), *_tables())


@cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    folder = files("beliefkit.space.earth") / "data"
    gravity, air = (np.loadtxt((folder / name).read_text().splitlines()) for name in ("egm2008.txt", "nrlmsise00.txt"))
    field = np.zeros((DEGREE + 1, DEGREE + 2, 4))
    field[gravity[:, 1].astype(int), gravity[:, 0].astype(int), :2] = gravity[:, 2:]
    m, n = np.triu_indices(DEGREE + 1, 1, DEGREE + 2)
    field[m, n, 2] = np.sqrt((2 * n + 1) * (2 * n - 1) / (n * n - m * m))
    field[m, n, 3] = np.sqrt((2 * n + 1) * ((n - 1) ** 2 - m * m) / (np.abs(2 * n - 3) * (n * n - m * m)))
    return field, air[:, 1:].copy()


@register_jitable
def dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@register_jitable
def _interpolated(table: Any, place: Any) -> Any:
    row = int(place)
    return table[row] + (place - row) * (table[row + 1] - table[row])


@register_jitable
def surroundings(world: Any, t: Any) -> tuple[Any, Any, Any, Any, Any]:
    """The Sun, the Moon and the Earth's x, y and z axes, in GCRS."""
    row = _interpolated(world.sky, (t - world.first) / _TABLE_STEP)
    cos, sin = math.cos(EARTH_RATE * t), math.sin(EARTH_RATE * t)
    return row[:3], row[3:6], cos * row[6:9] + sin * row[9:12], cos * row[9:12] - sin * row[6:9], row[12:]


@register_jitable
def height_of(r: Any, pole: Any) -> Any:
    """Metres above the ellipsoid."""
    squared = dot(r, r)
    return math.sqrt(squared) - EARTH_RADIUS * (1 - _FLATTENING * dot(r, pole) ** 2 / squared)


@register_jitable
def degree_at(r: Any, most: int) -> Any:
    """The degree, up to `most`, past which a term of the field is under about 1e-10 m/s^2."""
    squared = dot(r, r) / EARTH_RADIUS**2
    return min(most, 8 + 12 * (squared < 3**2) + (DEGREE - 20) * (squared < 1.5**2))


@register_jitable
def geopotential(r: Any, x_axis: Any, y_axis: Any, pole: Any, field: Any, degree: Any) -> Any:
    """The pull of the field's harmonics from degree 2, by Pines's method, which has no singularity at the poles."""
    distance = math.sqrt(dot(r, r))
    s, t, u = dot(r, x_axis) / distance, dot(r, y_axis) / distance, dot(r, pole) / distance
    ratio = _FIELD_RADIUS / distance
    along_s = along_t = along_u = outward = 0.0
    sectoral, real, imaginary, last_real, last_imaginary = 1.0, 1.0, 0.0, 0.0, 0.0  # Powers of s + it.
    for m in range(degree + 1):
        # a is ratio^n times the m-th derivative of the Legendre polynomial, normalised; da is its derivative by u.
        a, last_a, da, last_da = sectoral, 0.0, 0.0, 0.0
        c_sum = s_sum = by_u = by_r = 0.0
        for n in range(m, degree + 1):
            cosine, sine = field[m, n, 0], field[m, n, 1]
            term = cosine * real + sine * imaginary
            c_sum, s_sum, by_u, by_r = c_sum + a * cosine, s_sum + a * sine, by_u + da * term, by_r + (n + 1) * a * term
            alpha, beta = field[m, n + 1, 2] * ratio, field[m, n + 1, 3] * ratio * ratio
            da, last_da = alpha * u * da + (alpha * a - beta * last_da), da
            a, last_a = alpha * u * a - beta * last_a, a
        along_s += m * (c_sum * last_real + s_sum * last_imaginary)
        along_t += m * (s_sum * last_real - c_sum * last_imaginary)
        along_u, outward = along_u + by_u, outward - by_r
        last_real, last_imaginary, real, imaginary = real, imaginary, s * real - t * imaginary, s * imaginary + t * real
        sectoral *= ratio * math.sqrt((2 * m + 3) / max(1, 2 * m + 2 * min(m, 1)))
    outward -= s * along_s + t * along_t + u * along_u
    return MU / distance**2 * (along_s * x_axis + along_t * y_axis + along_u * pole + outward / distance * r)


@register_jitable
def oblateness(r: Any, pole: Any) -> Any:
    """The pull of J2 alone."""
    inverse, z = 1 / dot(r, r), dot(r, pole)
    strength = -1.5 * J2 * MU * EARTH_RADIUS**2 * inverse * inverse * math.sqrt(inverse)
    return strength * (1 - 5 * z * z * inverse) * r + 2 * strength * z * pole


@register_jitable
def inverse_cube(r: Any) -> Any:
    squared = dot(r, r)
    return 1 / (squared * math.sqrt(squared))


@register_jitable
def third_body(r: Any, body: Any, mu: float) -> Any:
    """The pull of the Sun or Moon less its pull on the Earth, and that of its tide in the solid Earth."""
    line, squared, along, far = body - r, dot(r, r), dot(r, body), inverse_cube(body)
    tide = 1.5 * _LOVE_NUMBER * EARTH_RADIUS**5 * far * inverse_cube(r) / squared
    share = along / dot(body, body)
    on_body, on_r = 2 * tide * share - far, tide * (1 - 5 * share * along / squared)
    return mu * (inverse_cube(line) * line + on_body * body + on_r * r)


@register_jitable
def drag(r: Any, v: Any, sun: Any, pole: Any, air: Any) -> Any:
    """The acceleration for a Cd A / m of 1 m^2/kg, in air that turns with the Earth."""
    place = min(max(height_of(r, pole) - RE_ENTRY_HEIGHT, 0.0) / _AIR_STEP, len(air) - 1.001)
    mean, bulge = _interpolated(air, place)
    cos, sin = math.cos(math.pi / 6), math.sin(math.pi / 6)
    apex = (cos * sun[0] - sin * sun[1], sin * sun[0] + cos * sun[1], sun[2])
    density = math.exp(mean + bulge * dot(r, apex) / math.sqrt(dot(r, r) * dot(sun, sun)))
    wind = np.array([v[0] + EARTH_RATE * r[1], v[1] - EARTH_RATE * r[0], v[2]])
    return -0.5 * density * (place < len(air) - 1.001) * math.sqrt(dot(wind, wind)) * wind


@register_jitable
def radiation(r: Any, sun: Any) -> Any:
    """The acceleration for a Cr A / m of 1 m^2/kg. Sunlight fades evenly as the Earth's limb crosses the Sun's disc."""
    line, distance = r - sun, math.sqrt(dot(r, r))
    far = math.sqrt(dot(line, line))
    apart = math.acos(min(max(dot(r, line) / (distance * far), -0.999999), 0.999999))
    clear = (apart - math.asin(min(EARTH_RADIUS / distance, 0.999999))) * far / _SUN_RADIUS
    return _SOLAR_PRESSURE * min(max(0.5 + 0.5 * clear, 0.0), 1.0) / far**3 * line


@register_jitable
def truncation_density(r: Any, degree: Any) -> Any:
    """White noise in m^2/s^3 for the field past `degree`: its variance by Kaula's rule, times one wave's time.

    It is cut to a tenth, since the field conserves energy and so causes little drift.
    """
    squared = max(dot(r, r), 1.02 * EARTH_RADIUS**2)
    fall, rate = EARTH_RADIUS**2 / squared, math.sqrt(MU / squared**1.5)
    variance = (2e-5 * MU / squared) ** 2 * fall ** (degree + 1.0) / (degree * (1 - fall))
    return 0.1 * variance / 3 * 2 / (degree * rate)
