"""A Gaussian belief as a sensor sees it, through a filter's own linearisation or sigma points."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.packed import LARGEST_UNROLLED, Layout
from beliefkit.errors import ModelError
from beliefkit.filters.gaussian.state import State
from beliefkit.filters.kalman import ExtendedKalmanFilter
from beliefkit.jit.ir.arrays import Arrays
from beliefkit.jit.ir.builder import Builder
from beliefkit.jit.ir.looped import LoopedArrays
from beliefkit.jit.runtime.callback import raise_pending
from beliefkit.models.compiled.binding import SIMULATING, Constants, Reader, bind, series_arrays
from beliefkit.models.series import one_track
from beliefkit.numerics.factored import compose, triangularize

_ROUNDING = 1e-12


class View(NamedTuple):
    """The expected reading. Its covariance is `signal.T @ signal`, which the state explains, plus `noise`."""

    mean: np.ndarray
    signal: np.ndarray
    noise: np.ndarray
    angles: tuple[int, ...]

    def to_gaussian(self) -> Gaussian:
        return Gaussian(self.mean, self.signal.T @ self.signal + self.noise)

    def information(self) -> float:
        """Half the log of det(signal + noise) / det(noise); infinite if some signal comes with no noise."""
        std = np.sqrt(self.noise.diagonal())
        scale = np.where(std > 0, std, 1.0)
        variances, axes = np.linalg.eigh(self.noise / scale / scale[:, None])
        signal, noisy = self.signal / scale, variances > _ROUNDING
        if (abs(signal @ axes) > math.sqrt(_ROUNDING) * (abs(signal) @ abs(axes)))[:, ~noisy].any():
            return math.inf
        ratios = np.linalg.svd(signal @ axes[:, noisy] / np.sqrt(variances[noisy]), compute_uv=False)
        return float(np.log1p(ratios**2).sum() / 2)


def view(tracker: ExtendedKalmanFilter, belief: Gaussian, inputs: Mapping[str, Any]) -> View:
    """The view of the sensor that `inputs` choose. Inputs that this model does not take are left out."""
    model, n = tracker.model, len(belief.mean)
    inputs = {name: value for name, value in inputs.items() if name == "sensor" or name in model._interface.accepted}
    series = one_track(model._interface, 0.0, inputs, single=True)
    series.observations = np.empty((1, 1, 0))
    (sensor,) = bind(model, belief, n, series, False, purpose=SIMULATING)[1].values()
    looped, angles = max(n, sensor.size) > LARGEST_UNROLLED, tracker._angles(n)
    constants = Constants.of(model, [sensor], looped)

    def write(k: Builder) -> None:
        ops = LoopedArrays(k) if looped else Arrays(k)
        context = constants.context(ops, k.array(0), Reader(k, 6, series.forms, 0).inputs(0), angles)
        (estimate,) = State.load(ops, k.array(1), Layout(n)).modes
        mean, image, noise = tracker._project(context, sensor, estimate, estimate)
        noise_cov = compose(ops, triangularize(ops, noise))
        for place, array in enumerate((mean, image.rows, image.weights, noise_cov), 2):
            ops.save(array, k.array(place))

    kernel = constants.kernel(("view", n, angles, tracker._structure(), series.forms), write)
    mean, rows, weights, noise = results = [np.empty(s) for s in (sensor.size, (n, sensor.size), n, (sensor.size,) * 2)]
    kernel((constants.values, np.frombuffer(belief._packed), *results, *series_arrays(series)))
    raise_pending()
    if not all(np.isfinite(array).all() for array in results):
        sensor.python(belief.mean, series.row(0, 0))
        raise ModelError("sensor: gives NaN or infinity near the belief's mean")
    return View(mean, np.sqrt(weights)[:, None] * rows, noise, sensor.angles)
