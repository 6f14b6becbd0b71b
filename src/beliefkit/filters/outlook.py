"""What a sensor is expected to read, under any filter's belief."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.mixture import Mixture
from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.step import Step
from beliefkit.beliefs.stock import as_stock
from beliefkit.errors import ModelError, expecting_lost_tracks
from beliefkit.filters.base import Filter
from beliefkit.filters.choose import choose_filter
from beliefkit.filters.ensemble import EnsembleKalmanFilter
from beliefkit.filters.gaussian.driver import GaussianFilter
from beliefkit.filters.gaussian.views import View, view
from beliefkit.filters.particle.filter import ParticleFilter
from beliefkit.filters.run import stacked
from beliefkit.models.discrete.model import DiscreteModel
from beliefkit.models.model import Model

_FORECAST_SAMPLES = 10_000  # Their mean is within 1% of a standard deviation.


class Outlook:
    """A predicted belief and the observation that comes next. `tracker` is the stock filter that suits them."""

    def __init__(
        self, tracker: Filter, predicted: Any, inputs: dict[str, Any], samples: int, rng: np.random.Generator
    ) -> None:
        self.tracker, self.model, self.inputs, self.samples, self.rng = tracker, tracker.model, inputs, samples, rng
        self.belief: Any = as_stock(predicted)
        if is_discrete := isinstance(self.model, DiscreteModel):
            self.belief = self.model.belief(self.belief)
        if is_discrete or not isinstance(tracker, GaussianFilter | EnsembleKalmanFilter | ParticleFilter):
            self.tracker = choose_filter(self.model, self.belief, rng)
        if isinstance(self.tracker, GaussianFilter):  # An overridden `predict` may give any kind of belief.
            self.belief = self.tracker._belief(self.tracker._packed(self.belief))

    def table(self) -> Any:
        if isinstance(self.model, Model) or not self.model.observation_tables:
            return None
        index = self.model.action_index(self.inputs.get("action"), self.model.sensing_needs_action)
        return self.model.observation_tables[index]

    def views(self) -> list[View]:
        """One for each mode of a Gaussian filter, and none for any other filter."""
        if not isinstance(self.tracker, GaussianFilter):
            return []
        filters: Any = self.tracker._modes
        beliefs = self.belief.components if isinstance(self.belief, Mixture) else [self.belief]
        return [view(tracker, belief, self.inputs) for tracker, belief in zip(filters, beliefs, strict=True)]

    def readings(self) -> np.ndarray:
        if isinstance(self.model, Model):
            states = self.belief.sample(self.samples, self.rng)
            return self.model.compile().draw_observation(states, rng=self.rng, **self.inputs)
        states = self.belief.sample_indices(self.samples, self.rng)
        each = {name: [value] * self.samples for name, value in {"action": None, **self.inputs}.items()}
        if "dt" not in self.model.inputs:
            each.pop("dt", None)
        actions = self.model.action_indices(each.pop("action"), self.samples, self.model.sensing_needs_action)
        return self.model.draw_readings(states, actions, self.rng, each)

    def distribution(self) -> Categorical | Continuous:
        if (table := self.table()) is not None:
            return Categorical._of(self.belief.probs @ table, self.model.observation_names)
        if views := self.views():
            parts = [each.to_gaussian() for each in views]
            return parts[0] if len(parts) == 1 else Mixture(parts, self.belief.weights, views[0].space.angles)
        if not isinstance(self.model, Model):
            return Particles(self.readings())
        sensor = self.model.sensor_named(self.inputs.get("sensor"))
        return Particles(self.readings(), angles=sensor.angles, rotations=sensor.rotations)

    def summary(self) -> dict[str, np.ndarray]:
        """`probs`, or `mean` and `std`. Noise that has a `noise_cov` is added, and not drawn."""
        sensor = self.model.sensor_named(self.inputs.get("sensor")) if isinstance(self.model, Model) else None
        if sensor is None or sensor.mean is None or isinstance(self.tracker, GaussianFilter):
            seen = self.distribution()
            return {"probs": seen.probs} if isinstance(seen, Categorical) else {"mean": seen.mean, "std": seen.std}
        cloud = self.belief if isinstance(self.belief, Particles) else self.belief.to_particles(self.samples, self.rng)
        model = self.model.compile().over(cloud)
        exact = model.observe(cloud.states, **self.inputs)
        seen = Particles(exact, cloud.weights, sensor.angles, rotations=sensor.rotations)
        noise = np.tensordot(cloud.weights, model.sensor_noise(cloud.states, **self.inputs), 1)
        variances = noise if noise.ndim == 1 else noise.diagonal()
        if freedom := sensor.degrees_of_freedom:
            variances = variances * freedom / (freedom - 2) if freedom > 2 else np.where(variances, np.inf, 0)
        return {"mean": seen.mean, "std": np.sqrt(seen.std**2 + variances)}


def expected_readings(tracker: Filter, belief: Any, steps: Iterable[Mapping[str, Any]]) -> Step:
    """The summary of each step's reading, where nothing is observed. `steps` has the keywords of `update`."""
    if not isinstance(tracker.model, Model | DiscreteModel):
        raise ModelError(f"readings: this {type(tracker).__name__} has no `model`, whose sensor would predict them")
    summaries, rng = [], np.random.default_rng(0)
    with expecting_lost_tracks():
        for inputs in steps:
            belief = tracker.update(belief, None, **inputs)
            summaries.append(Outlook(tracker, belief, dict(inputs), _FORECAST_SAMPLES, rng).summary())
    if not summaries:
        raise ModelError("readings: the forecast has no steps")
    return Step(**{name: stacked(name, [each[name][None] for each in summaries]) for name in summaries[0]})
