"""The model and the series that a set of observations makes."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any
from unicodedata import normalize

import numpy as np
from scipy.linalg import block_diag

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.errors import ModelError
from beliefkit.filters.extended import ExtendedKalmanFilter
from beliefkit.filters.run import Run
from beliefkit.models.model import Model
from beliefkit.models.sensor import Sensor
from beliefkit.space.earth.frames import EarthOrientation
from beliefkit.space.earth.stations import Station
from beliefkit.space.earth.times import DAY, iso, seconds_between
from beliefkit.space.orbit.motion import MOST_DAYS, orbit_motion
from beliefkit.space.orbit.observations import Observations
from beliefkit.space.orbit.sensors import az_el, ra_dec, two_way_range

_ITERATIONS = 20
_MOST_BIASES = 60
_ELEMENTS = ("mean_motion", "ex", "ey", "hx", "hy", "longitude")
PARTS = {"radec": ("ra", "dec"), "azel": ("az", "el"), "range": ("range",)}


class Tracking:
    """Observations ready for a filter. `noise` and `bias` are standard deviations by kind of reading."""

    def __init__(
        self,
        seen: Observations,
        stations: Sequence[Station],
        earth: EarthOrientation | None,
        noise: Mapping[str, float],
        bias: Mapping[str, float],
        noise_density: float | None,
        aberration: bool,
        refraction: str,
    ) -> None:
        makers: dict[str, Callable[..., Sensor]] = {
            "radec": partial(ra_dec, aberration=aberration),
            "azel": partial(az_el, refraction=refraction),
            "range": two_way_range,
        }
        self.times, self.noise_density = seen.times, noise_density
        self.sensors: dict[str, Sensor] = {}
        self.biases: dict[str, float] = {}
        names, sites, values = np.empty(len(seen), object), np.empty((len(seen), 19)), seen.values.copy()
        labels = np.unique(seen.stations).tolist()
        for label, kind in dict.fromkeys(zip(seen.stations.tolist(), seen.kinds.tolist(), strict=True)):
            rows, station = (seen.stations == label) & (seen.kinds == kind), _station(label, labels, stations)
            sites[rows] = station.site(seen.times[rows], earth)
            known = {"azel": np.radians([station.azimuth_bias, station.elevation_bias]), "range": station.range_bias}
            values[rows] -= known.get(kind, 0.0)
            names[rows] = name = f"{station.name} {kind}" if bias[kind] else kind
            if name not in self.sensors:
                self.sensors[name] = makers[kind](noise[kind], bias=6 + len(self.biases) if bias[kind] else None)
                if bias[kind]:
                    self.biases |= {f"{station.name} {part}".strip(): bias[kind] for part in PARTS[kind]}
        if len(self.biases) > _MOST_BIASES:
            raise ModelError(f"bias: adds {len(self.biases)} states, past the limit of {_MOST_BIASES}. Set it to 0")
        self.values = values[:, : max(len(PARTS[kind]) for kind in set(seen.kinds))]
        self.cos_dec = np.cos(np.where(seen.kinds == "radec", np.nan_to_num(values[:, 1]), 0.0))
        self.inputs = {"sensor": names.astype(str), "site": sites}
        if "radec" in seen.kinds:
            self.inputs["cos_dec"] = self.cos_dec

    def with_noise_density(self, density: float) -> "Tracking":
        other = copy(self)
        other.noise_density = density
        return other

    def with_biases(self, orbit: Gaussian) -> Gaussian:
        """The belief about an orbit, followed by the prior of each bias."""
        spread = np.array(list(self.biases.values()))
        return Gaussian(np.append(orbit.mean, 0 * spread), block_diag(orbit.cov, np.diag(spread**2)))

    def _model(self, epoch: np.datetime64, seconds: float) -> Model:
        if abs(seconds) > (MOST_DAYS - 1) * DAY:
            raise ModelError(f"time: the prior, the readings and the result must lie within {MOST_DAYS - 1} days")
        days = seconds / DAY + np.copysign(0.01, seconds)
        motion = orbit_motion(epoch, days, noise_density=self.noise_density, constants=len(self.biases))
        return Model(motion, self.sensors, states=[*_ELEMENTS, *self.biases])

    def moved(self, belief: Gaussian, start: np.datetime64, stop: np.datetime64) -> Gaussian:
        """The belief carried to another time, earlier or later."""
        if not (seconds := float(seconds_between(start, stop))):
            return belief
        return ExtendedKalmanFilter(self._model(start, seconds)).predict(belief, dt=abs(seconds), t=abs(seconds))

    def smooth(self, belief: Gaussian, epoch: np.datetime64, also: Sequence[np.datetime64] = ()) -> Run:
        """The run over the readings and the further times `also`, none before `epoch`."""
        times = np.append(self.times, np.array(also, "M8[ns]"))
        order = np.argsort(times, kind="stable")
        t, rows = seconds_between(epoch, times[order]), np.minimum(order, len(self.times) - 1)
        values = np.where((order == rows)[:, None], self.values[rows], np.nan)
        inputs: dict[str, Any] = {name: column[rows] for name, column in self.inputs.items()}
        tracker = ExtendedKalmanFilter(self._model(epoch, t[-1]), iterations=_ITERATIONS)
        try:
            return tracker.smooth(belief, values, dt=np.diff(t, prepend=0), t=t, **inputs)
        except ModelError as error:
            if error.step is None:
                raise
            raise ModelError(
                f"observations: by {iso(times[order][error.step])} no closed orbit fits. "
                "Check that they, the station and the prior belong together, and that the noise is not set too low"
            ) from error

    def smoothed_at(self, belief: Gaussian, epoch: np.datetime64, time: np.datetime64) -> Gaussian:
        """The belief at `time`, which is not before `epoch`, given all the readings."""
        run, step = self.smooth(belief, epoch, [time]), self.times.searchsorted(time, "right")
        return Gaussian(run.mean[step], run.cov[step])

    def residuals(self, run: Run) -> np.ndarray:
        """Each reading less what the smoothed state predicts, shaped like `values`."""
        model, residuals = self._model(self.times[0], 0.0).compile(), self.values.copy()
        for row, state in enumerate(run.mean):
            inputs = {name: column[row] for name, column in self.inputs.items()}
            expected = model.observe(state, **inputs)
            space = self.sensors[inputs["sensor"]].space(len(expected))
            residuals[row, : space.size] = space.minus(self.values[row, : space.size], expected)
        return residuals


def _station(label: str, labels: list[str], stations: Sequence[Station]) -> Station:
    key = normalize("NFKC", label).casefold()
    named = [station for station in stations if normalize("NFKC", station.name).casefold() == key]
    if len(stations) == len(labels) == 1 and not (label and stations[0].name):
        return stations[0]
    if len(named) != 1:
        known = ", ".join(repr(station.name) for station in stations[:10])
        raise ModelError(f"stations: expected one called {label!r}, as in the observations, among {known}")
    return named[0]
