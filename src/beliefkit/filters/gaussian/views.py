"""A Gaussian belief as a sensor sees it, through a filter's own linearisation or sigma points."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.packed import LARGEST_UNROLLED, Layout
from beliefkit.errors import ModelError
from beliefkit.filters.extended import ExtendedKalmanFilter
from beliefkit.filters.gaussian.state import State
from beliefkit.jit.ir.builder import Array, Builder
from beliefkit.jit.runtime.callback import raise_pending
from beliefkit.models.compiled.binding import SIMULATING
from beliefkit.models.compiled.launcher import Launcher, Reader
from beliefkit.models.series import one_track
from beliefkit.numerics.factored import compose, triangularize
from beliefkit.numerics.spaces import Space

_ROUNDING = 1e-12


class View(NamedTuple):
    """The expected reading. Its covariance is `signal.T @ signal`, which the state explains, plus `noise`."""

    mean: np.ndarray
    signal: np.ndarray
    noise: np.ndarray
    space: Space

    def to_gaussian(self) -> Gaussian:
        return Gaussian(self.mean, self.signal.T @ self.signal + self.noise, self.space.rotations)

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
    model, n = tracker.model, belief.space.dof
    inputs = {name: value for name, value in inputs.items() if name == "sensor" or name in model._interface.accepted}
    series = one_track(model._interface, 0.0, inputs, single=True)
    series.observations = np.empty((1, 1, 0))
    launcher = Launcher([model], belief, series, False, purpose=SIMULATING, largest_unrolled=LARGEST_UNROLLED)
    launcher.extras += tracker._tables
    ((sensor,),) = launcher.sensors.values()

    def write(k: Builder, arrays: dict[str, Array], read: Callable[..., Reader]) -> None:
        ops = launcher.ops(k)
        (estimate,) = State.load(ops, arrays["belief"], Layout.of(belief._packed)).modes
        mean, image, noise = tracker._transform(read(ops).context(0), sensor, estimate, estimate)
        ops.save(mean, arrays["mean"])
        ops.save(image.rows, arrays["rows"])
        ops.save(image.weights, arrays["weights"])
        ops.save(compose(ops, triangularize(ops, noise)), arrays["noise"])

    m = sensor.dof
    results = {
        "mean": np.empty(sensor.size),
        "rows": np.empty((n, m)),
        "weights": np.empty(n),
        "noise": np.empty((m, m)),
    }
    launcher.launch(("view", tracker._structure()), write, belief=np.frombuffer(belief._packed), **results)()
    raise_pending()
    if not all(np.isfinite(array).all() for array in results.values()):
        sensor.python(belief.mean, series.row(0, 0))
        raise ModelError("sensor: gives NaN or infinity near the belief's mean")
    return View(results["mean"], np.sqrt(results["weights"])[:, None] * results["rows"], results["noise"], sensor.space)
